//! Calls, the branches and loops that are made of functions, and lists.

use super::{assert_fails, function, graph, ints};

fn two_calls() -> String {
    graph(
        "x = INT32
         first = PartitionedCall x | f { func { name: 'outer' } }
         second = outer first",
    ) + &function("outer", "a", "inner = twice a\n one = 1\n sum = AddV2 inner:r0:0 one:output:0", "sum:z:0")
        + &function("twice", "b", "sum = AddV2 b b\n unused = NoSuchOperator b", "sum:z:0")
}

#[test]
fn tensors_inside_calls_can_be_fetched_and_fed() {
    let table = [
        (("x", 3), "second", 15),
        (("x", 3), "first/inner/sum", 6),
        (("x", 3), "second/inner/sum:0", 14),
        (("first/inner/sum", 10), "second", 23),
        (("second/a", 2), "second", 5),
    ];
    for (feed, fetch, expected) in table {
        assert_eq!(ints(&two_calls(), &[feed], fetch).unwrap(), [expected], "{fetch}");
    }
    assert_fails(ints(&two_calls(), &[("x", 3)], "first/inner/sun"), &["no tensor", "`first/inner/sum`"]);
}

#[test]
fn a_function_names_outputs_and_takes_attributes_from_its_caller() {
    let body = "parts = Pack a a a | axis { placeholder: 'along' }\n found = Unique parts:output:0";
    let text = graph("x = INT32\n call = f x | along { i: 0 }") + &function("f", "a", body, "found:idx:0 found:y:0");
    assert_eq!(ints(&text, &[("x", 7)], "call").unwrap(), [0, 0, 0]);
    assert_eq!(ints(&text, &[("x", 7)], "call:1").unwrap(), [7]);
}

#[test]
fn recursion_and_deep_calls_are_refused() {
    let main = graph("x = INT32\n y = f0 x");
    let calls = |from: usize, to: usize| function(&format!("f{from}"), "a", &format!("next = f{to} a"), "next:r0:0");
    assert_fails(ints(&(main.clone() + &calls(0, 1) + &calls(1, 0)), &[("x", 1)], "y"), &["`f0` calls itself"]);
    let chain: String = (0..100).map(|level| calls(level, level + 1)).collect();
    assert_fails(ints(&(main + &chain), &[("x", 1)], "y"), &["nested over 64 deep"]);
}

#[test]
fn a_control_output_runs_and_an_assertion_shows_its_data() {
    let body = "zero = 0
                fine = Greater a zero:output:0
                text = Const | value { tensor { dtype: DT_STRING string_val: 'not positive:' } }
                check = Assert fine:z:0 text:output:0 a";
    let text = graph("x = INT32\n y = f x") + &function("f", "a", body, "a ^check");
    assert_eq!(ints(&text, &[("x", 1)], "y").unwrap(), [1]);
    assert_fails(ints(&text, &[("x", -4)], "y"), &["`y/check`", "assertion failed: [not positive:] [-4]"]);
}

fn arms() -> String {
    function("same", "a", "", "a")
        + &function("negate", "a", "out = Neg a", "out:y:0")
        + &function("square", "a", "out = Square a", "out:y:0")
}

#[test]
fn any_type_is_a_condition_and_an_index_out_of_range_takes_the_last_case() {
    let text = graph(
        "x = INT32
         five = 5
         either = If x five | then_branch { func { name: 'negate' } } | else_branch { func { name: 'same' } }
         case = Case x five | branches { list { func [{ name: 'same' }, { name: 'negate' }, { name: 'square' }] } }
         only = Case x five | branches { list { func { name: 'negate' } } }",
    ) + &arms();
    for (x, either, case) in [(0, 5, 5), (1, -5, -5), (2, -5, 25), (3, -5, 25), (-1, -5, 25)] {
        let results = ["either", "case", "only"].map(|fetch| ints(&text, &[("x", x)], fetch).unwrap()[0]);
        assert_eq!(results, [either, case, -5]);
    }
    assert_fails(ints(&text, &[("x", 1)], "either/out"), &["inside a loop or a branch"]);
}

#[test]
fn a_branch_that_does_not_fit_its_input_fails_only_when_it_is_taken() {
    let text =
        graph("x = INT32\n y = If x x | then_branch { func { name: 'bad' } } | else_branch { func { name: 'same' } }")
            + &function("bad", "a", "out = Unpack a | num { i: 1 }", "out:output:0")
            + &arms();
    assert_eq!(ints(&text, &[("x", 0)], "y").unwrap(), [0]);
    assert_fails(ints(&text, &[("x", 1)], "y"), &["`y/out`", "axis 0"]);
}

#[test]
fn a_loop_appends_to_a_list_and_leaves_out_state_that_nothing_uses() {
    let text = graph(
        "n = INT32
         zero = 0
         any = -1
         empty = EmptyTensorList any any | element_dtype { type: DT_INT32 }
         loop = While zero n empty zero | cond { func { name: 'test' } } | body { func { name: 'step' } }
         squares = TensorListStack loop:2 any | element_dtype { type: DT_INT32 }
         popped = TensorListPopBack loop:2 any | element_dtype { type: DT_INT32 }",
    ) + &function("test", "i n list junk", "more = Less i n", "more:z:0")
        + &function(
            "step",
            "i n list junk",
            "one = 1
             next = AddV2 i one:output:0
             square = Square i
             longer = TensorListPushBack list square:y:0
             other = NoSuchOperator junk",
            "next:z:0 n longer:output_handle:0 other:y:0",
        );
    assert_eq!(ints(&text, &[("n", 4)], "squares").unwrap(), [0, 1, 4, 9]);
    assert_eq!(ints(&text, &[("n", 0)], "squares").unwrap(), [0; 0]);
    assert_eq!(ints(&text, &[("n", 4)], "popped:1").unwrap(), [9]);
    assert_fails(ints(&text, &[("n", 0)], "popped:1"), &["out of range for a list of 0"]);
    assert_fails(ints(&text, &[("n", 4)], "loop:3"), &["NoSuchOperator", "`loop/other`"]);
}

#[test]
fn an_item_that_was_never_set_reads_as_zeros() {
    let text = graph(
        "i = INT32
         three = 3
         any = -1
         reserved = TensorListReserve any three | element_dtype { type: DT_INT32 }
         set = TensorListSetItem reserved i three
         all = TensorListStack set any | element_dtype { type: DT_INT32 }
         shapeless = TensorListGetItem reserved i any | element_dtype { type: DT_INT32 }",
    );
    assert_eq!(ints(&text, &[("i", 1)], "all").unwrap(), [0, 3, 0]);
    assert_fails(ints(&text, &[("i", -1)], "all"), &["index -1 is out of range"]);
    assert_fails(ints(&text, &[("i", 1)], "shapeless"), &["never set"]);
}

#[test]
fn a_loop_may_not_nest_lists_without_end() {
    let text = graph(
        "n = INT32
         none = OptionalNone
         loop = While n none | cond { func { name: 'test' } } | body { func { name: 'wrap' } }
         y = OptionalHasValue loop:1",
    ) + &function("test", "n inner", "", "n")
        + &function("wrap", "n inner", "outer = OptionalFromValue inner", "n outer:optional:0");
    assert_fails(ints(&text, &[("n", 1)], "y"), &["lists are nested over 64 deep"]);
}

#[test]
fn the_rows_of_a_ragged_tensor_pass_through_a_list() {
    let text = graph(
        "x = INT32
         zero = 0
         any = -1
         three = 3
         splits = Pack zero x three
         values = Pack three x any
         rows = RaggedTensorToVariant splits values | batched_input { b: true }
         count = Shape rows
         list = TensorListFromTensor rows any | element_dtype { type: DT_VARIANT }
         first = TensorListGetItem list zero any | element_dtype { type: DT_VARIANT }
         longer = TensorListPushBack list first
         all = TensorListStack longer any | element_dtype { type: DT_VARIANT }
         y = RaggedTensorFromVariant all | output_ragged_rank { i: 1 } | Tvalues { type: DT_INT32 }",
    );
    for (fetch, expected) in [("count", &[2][..]), ("y", &[0, 2, 3, 5]), ("y:1", &[3, 2, -1, 3, 2])] {
        assert_eq!(ints(&text, &[("x", 2)], fetch).unwrap(), expected);
    }
}

#[test]
fn a_small_file_that_stands_for_a_vast_graph_is_refused() {
    let twice = |level: usize| {
        let body = format!("once = f{0} a\n twice = f{0} once:r0:0", level + 1);
        function(&format!("f{level}"), "a", &body, "twice:r0:0")
    };
    let calls =
        graph("x = INT32\n y = f0 x") + &(0..40).map(twice).collect::<String>() + &function("f40", "a", "", "a");
    assert_fails(ints(&calls, &[("x", 1)], "y"), &["node `y`", "Limits::nodes"]);
    let parts: String = (0..60).map(|at| format!("p{} = Unpack p{at} | num {{ i: 100000 }}\n", at + 1)).collect();
    assert_fails(ints(&graph(&format!("p0 = INT32\n{parts}")), &[("p0", 1)], "p60"), &["Limits::nodes"]);
}

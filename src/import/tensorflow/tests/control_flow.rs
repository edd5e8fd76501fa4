//! TensorFlow 1's switches, merges and frames.

use super::{assert_fails, graph, ints};

/// The sum of the even numbers below `n`: a branch in a loop.
const SUM_OF_EVENS: &str = "
    n = INT32
    zero = 0
    enter_i = Enter zero | frame_name { s: 'loop' }
    enter_sum = Enter zero | frame_name { s: 'loop' }
    limit = Enter n | frame_name { s: 'loop' } | is_constant { b: true }
    i = Merge enter_i next_i
    sum = Merge enter_sum next_sum
    more = Less i limit
    test = LoopCond more
    switch_i = Switch i test
    switch_sum = Switch sum test
    body = Identity switch_i:1
    one = 1 ^body
    two = 2 ^body
    rest = FloorMod body two
    is_even = Less rest one
    arm_sum = Switch switch_sum:1 is_even
    arm_i = Switch body is_even
    added = AddV2 arm_sum:1 arm_i:1
    either = Merge arm_sum added
    later = AddV2 body one
    next_i = NextIteration later
    next_sum = NextIteration either
    result = Exit switch_sum";

#[test]
fn a_branch_in_a_loop_runs() {
    for (n, expected) in [(0, 0), (1, 0), (7, 12)] {
        assert_eq!(ints(&graph(SUM_OF_EVENS), &[("n", n)], "result").unwrap(), [expected]);
    }
}

#[test]
fn a_loop_is_one_node_of_the_outline() {
    let model = crate::Model::from_bytes(graph(&format!("twice = AddV2 result result {SUM_OF_EVENS}"))).unwrap();
    let outline = model.source().outline(&[], &["twice:0".to_owned()]).unwrap();
    let line = |node: &crate::import::FileNode| {
        let mut inputs = node.inputs.clone();
        inputs.sort();
        format!("{} = {}({})", node.outputs.join(" "), node.operator, inputs.join(" "))
    };
    let mut lines: Vec<String> = outline.nodes.iter().map(line).collect();
    lines[..2].sort();
    assert_eq!(
        lines,
        ["n = Placeholder()", "zero = Const()", "result = While(n zero)", "twice = AddV2(result result)"]
    );
    assert_eq!(outline.results, ["twice"]);
}

#[test]
fn a_tensor_inside_a_loop_can_be_neither_fetched_nor_fed() {
    let text = graph(SUM_OF_EVENS);
    assert_fails(ints(&text, &[("n", 3)], "added"), &["`added` is inside a loop or a branch"]);
    assert_fails(ints(&text, &[("n", 3), ("later", 9)], "result"), &["`later` is inside a loop or a branch"]);
}

#[test]
fn a_constant_condition_hides_the_other_branch() {
    let text = graph(
        "x = INT32
         no = Const | value { tensor { dtype: DT_BOOL bool_val: false } }
         training = PlaceholderWithDefault no | dtype { type: DT_BOOL }
         switch = Switch x training
         dropped = NoSuchOperator switch:1
         y = Merge dropped switch",
    );
    assert_eq!(ints(&text, &[("x", 5)], "y").unwrap(), [5]);
    assert_eq!(ints(&text, &[("x", 5)], "y:1").unwrap(), [1]);
}

#[test]
fn two_choices_on_one_condition_may_follow_each_other() {
    let text = graph(
        "x = INT32
         zero = 0
         p = Less x zero
         first = Switch x p
         negated = Neg first:1
         size = Merge first negated
         second = Switch size p
         squared = Square second:1
         y = Merge second squared",
    );
    assert_eq!([-3, 3].map(|x| ints(&text, &[("x", x)], "y").unwrap()[0]), [9, 3]);
}

#[test]
fn control_flow_without_structure_is_explained() {
    let start = "x = INT32\n p = Less x x\n q = Equal x x\n a = Switch x p\n b = Switch x q\n";
    for lines in
        ["y = Merge a b:1", "y = Merge a x", "y = AddV2 a a:1", "y = Exit x", "n = NextIteration y\n y = Merge x n"]
    {
        assert_fails(
            ints(&graph(&format!("{start}{lines}")), &[("x", 1)], "y"),
            &["has no structure", "feed a tensor"],
        );
    }
}

#[test]
fn a_very_deep_graph_needs_no_deep_stack() {
    let chain: String = (1..=20_000).map(|index| format!("n{index} = Identity n{}\n", index - 1)).collect();
    assert_eq!(ints(&graph(&format!("n0 = INT32\n{chain}")), &[("n0", 2)], "n20000").unwrap(), [2]);
}

#[test]
fn a_tensor_array_keeps_writes_that_only_control_edges_order() {
    for (operator, flow) in [("V3", "array:1"), ("V2", "start")] {
        let text = graph(&format!(
            "x = INT32
             start = 0
             zero = 0
             one = 1
             array = TensorArray{operator} one | dtype {{ type: DT_INT32 }} | dynamic_size {{ b: true }}
             first = TensorArrayWrite{operator} array zero x {flow}
             second = TensorArrayWrite{operator} array one one {flow}
             all = Pack zero one
             both = TensorArrayGather{operator} array all second ^first | dtype {{ type: DT_INT32 }}
             chained = TensorArrayRead{operator} array zero first | dtype {{ type: DT_INT32 }}"
        ));
        assert_eq!(ints(&text, &[("x", 8)], "both").unwrap(), [8, 1]);
        assert_eq!(ints(&text, &[("x", 8)], "chained").unwrap(), [8]);
    }
}

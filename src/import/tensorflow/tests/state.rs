//! Variables, tables and their initialisers.

use super::{assert_fails, function, graph, ints, run};
use crate::{Model, Options, Tensor};

pub(super) fn with_initialiser(graph: &str) -> String {
    format!(
        "graph_def {{ {graph} }} collection_def {{ key: 'legacy_init_op' value {{ node_list {{ value: 'init' }} }} }}"
    )
}

#[test]
fn an_assigned_variable_lasts_as_long_as_its_session() {
    let by_reference = graph(
        "x = INT32
         ten = 10
         v = VariableV2 | dtype { type: DT_INT32 } | shape { shape {} }
         init = Assign v ten
         y = AssignAdd v x",
    );
    let by_handle = graph(
        "x = INT32
         ten = 10
         v = VarHandleOp | dtype { type: DT_INT32 } | shape { shape {} }
         init = AssignVariableOp v ten
         y = add v x",
    ) + &function(
        "add",
        "v x",
        "add = AssignAddVariableOp v x\n read = ReadVariableOp v ^add",
        "read:value:0 ^add",
    );
    for text in [by_reference, by_handle] {
        let model = Model::from_bytes(with_initialiser(&text)).unwrap();
        for optimize in [false, true] {
            let mut session = model.session(Options::default().outputs(["y"]).optimize(optimize));
            let sums = [1, 2, 3].map(|x| session.run([("x", Tensor::scalar(x))]).unwrap()[0].int().unwrap());
            assert_eq!(sums, [11, 13, 16]);
        }
    }
}

#[test]
fn scatters_change_rows_of_a_variable() {
    for (operator, expected) in
        [("Update", [2, 20]), ("Add", [16, 20]), ("Sub", [8, 20]), ("Mul", [48, 20]), ("Div", [3, 20])]
    {
        let text = graph(&format!(
            "first = Const | value {{ tensor {{ dtype: DT_INT32 tensor_shape {{ dim {{ size: 2 }} }} int_val: [12, 20] }} }}
             v = VariableV2 | dtype {{ type: DT_INT32 }}
             init = Assign v first
             x = INT32
             zero = 0
             twice = Pack zero zero
             y = Scatter{operator} v twice x"
        ));
        assert_eq!(ints(&with_initialiser(&text), &[("x", 2)], "y").unwrap(), expected, "{operator}");
    }
}

#[test]
fn a_variable_without_a_value_can_be_fed() {
    for (variable, read) in [("VariableV2", "Identity"), ("VarHandleOp", "ReadVariableOp")] {
        let text = graph(&format!("v = {variable} | dtype {{ type: DT_INT32 }}\n y = {read} v"));
        assert_fails(ints(&text, &[], "y"), &["the variable `v` has no value", "LoadOptions::checkpoint", "feed"]);
        assert_eq!(ints(&text, &[("v", 4)], "y").unwrap(), [4]);
    }
}

#[test]
fn a_frozen_graph_initialises_its_tables() {
    let text = graph(
        "x = INT32
         one = 1
         two = 2
         keys = Pack one two
         values = Pack two one
         table = HashTableV2 | key_dtype { type: DT_INT32 } | value_dtype { type: DT_INT32 }
         fill = InitializeTableV2 table keys values
         y = LookupTableFindV2 table x x",
    );
    assert_eq!([1, 2, 7].map(|x| ints(&text, &[("x", x)], "y").unwrap()[0]), [2, 1, 7]);
}

#[test]
fn numerics_are_checked_with_the_graphs_message() {
    let text = graph("x = Placeholder | dtype { type: DT_FLOAT }\n y = CheckNumerics x | message { s: 'logits' }");
    let check = |x: f32| run(&text, &[("x", Tensor::vector(&[1.0, x]))], "y");
    assert_eq!(check(2.0).unwrap(), Tensor::vector(&[1f32, 2.0]));
    assert_fails(check(f32::NAN), &["logits: the tensor has NaN"]);
    assert_fails(check(f32::NEG_INFINITY), &["logits: the tensor has infinite"]);
}

#[test]
fn files_and_python_are_refused_only_when_an_output_needs_them() {
    for (operator, reason) in [("ReadFile", "reads files"), ("WriteFile", "writes files"), ("PyFunc", "calls Python")] {
        let text = graph(&format!("x = INT32\n risky = {operator} x\n y = Neg x"));
        assert_eq!(ints(&text, &[("x", 1)], "y").unwrap(), [-1]);
        assert_fails(ints(&text, &[("x", 1)], "risky"), &[&format!("{operator} is refused"), reason]);
    }
}

#[test]
fn a_snapshot_of_a_reference_variable_sees_an_assignment_that_comes_before_its_reader() {
    let text = graph(
        "x = INT32
         ten = 10
         v = VariableV2 | dtype { type: DT_INT32 }
         init = Assign v ten
         v/read = Identity v
         set = Assign v x ^v/read
         y = Neg v/read ^set",
    );
    assert_eq!(ints(&with_initialiser(&text), &[("x", 2)], "y").unwrap(), [-2]);
}

#[test]
fn containers_keep_equal_names_apart() {
    let pair = |kind: &str| {
        let node =
            |name: &str| format!("{name} = {kind} | shared_name {{ s: 'same' }} | container {{ s: '{name}' }}\n");
        node("a") + &node("b") + "one = 1\n"
    };
    let tables = pair("MutableHashTableV2 | key_dtype { type: DT_INT32 } | value_dtype { type: DT_INT32 }");
    let text = graph(&(tables + "insert = LookupTableInsertV2 a one one\n y = LookupTableSizeV2 b ^insert"));
    assert_eq!(ints(&text, &[], "y").unwrap(), [0]);
    let variables = pair("VariableV2 | dtype { type: DT_INT32 }");
    let text = graph(&(variables + "first = Assign a one\n y = Assign b first"));
    assert_fails(ints(&text, &[], "y"), &["two containers"]);
}

#[test]
fn a_change_to_a_variable_does_not_broadcast() {
    let text = graph(
        "one = 1
         pair = Pack one one
         v = VariableV2 | dtype { type: DT_INT32 }
         first = Assign v pair
         y = AssignAdd first one",
    );
    assert_fails(ints(&text, &[], "y"), &["same shape"]);
}

#[test]
fn a_list_keeps_an_item_shape_that_only_the_run_knows() {
    let text = graph(
        "n = INT32
        open = -1
        zero = 0
        sizes = Pack n n
        empty = EmptyTensorList sizes open | element_dtype { type: DT_INT32 }
        told = TensorListElementShape empty | shape_type { type: DT_INT32 }
        none = TensorListStack empty open | element_dtype { type: DT_INT32 }
        of_none = Shape none
        grown = TensorListResize empty n
        unset = TensorListGetItem grown zero open | element_dtype { type: DT_INT32 }
        square = Fill sizes n
        rows = TensorListFromTensor square open
        zeroed = ZerosLike rows
        zeros = TensorListStack zeroed open | element_dtype { type: DT_INT32 }",
    );
    let fetch = |name| ints(&text, &[("n", 2)], name).unwrap();
    assert_eq!((fetch("told"), fetch("of_none")), (vec![2, 2], vec![0, 2, 2]));
    assert_eq!((fetch("unset"), fetch("zeros")), (vec![0; 4], vec![0; 4]));
}

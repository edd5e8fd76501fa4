//! Gradients by the tensors of a file, and through what the walk handles.

use super::{assert_fails, function, graph};
use crate::{Model, Options, Result, Tensor};

const X: &str = "x = Placeholder | dtype { type: DT_FLOAT }\n";
const THREE: &str = "w = Const | value { tensor { dtype: DT_FLOAT float_val: 3 } }\n";

/// The gradients at `x = 2`, with and without the optimiser, which must agree.
fn slopes(model: &Model, of: &str, wrt: &[&str]) -> Result<Vec<f64>> {
    let gradient = model.gradient(of, wrt.iter().copied())?;
    let [plain, optimized] = [false, true].map(|optimize| -> Result<Vec<f64>> {
        let outputs = gradient.session(Options::default().optimize(optimize)).run([("x", Tensor::scalar(2f32))])?;
        outputs.iter().map(|(_, slope)| Ok((slope.float()? * 1e4).round() / 1e4)).collect()
    });
    assert_eq!(plain.as_ref().ok(), optimized.as_ref().ok());
    plain
}

fn model(lines: &str) -> Model {
    Model::from_bytes(graph(&format!("{X}{THREE}{lines}"))).unwrap()
}

#[test]
fn gradients_by_inputs_weights_and_inner_tensors_are_total() {
    let model = model("nine = Square w\n inner = Mul x nine\n y = Mul inner x\n apart = Neg x");
    assert_eq!(slopes(&model, "y", &["x", "w", "nine", "inner", "y", "apart"]).unwrap(), [36., 24., 4., 2., 1., 0.]);
    assert_eq!(slopes(&model.gradient("y", ["x"]).unwrap(), "x", &["x", "w"]).unwrap(), [18., 24.]);
}

#[test]
fn a_variable_has_a_gradient_inside_a_function_too() {
    let by_reference =
        "v = VariableV2 | dtype { type: DT_FLOAT } | shape { shape {} }\n init = Assign v w\n y = scale v x";
    let by_handle =
        "v = VarHandleOp | dtype { type: DT_FLOAT } | shape { shape {} }\n init = AssignVariableOp v w\n y = scale v x";
    for (lines, read) in [(by_reference, "Identity"), (by_handle, "ReadVariableOp")] {
        let scale = function("scale", "v x", &format!("r = {read} v\n a = Mul r:z:0 x\n b = Mul a:z:0 r:z:0"), "b:z:0");
        let text = super::state::with_initialiser(&(graph(&format!("{X}{THREE}{lines}")) + &scale));
        assert_eq!(slopes(&Model::from_bytes(text).unwrap(), "y", &["v", "x"]).unwrap(), [12., 9.]);
    }
}

#[test]
fn a_gradient_goes_through_a_node_that_is_imported_during_the_run() {
    let model =
        model("pair = Pack x w\n place = ArgMin pair zero\n zero = 0\n sums = Cumprod pair place\n y = Sum sums place");
    assert_eq!(slopes(&model, "y", &["x", "w"]).unwrap(), [4., 2.]);
    assert_eq!(slopes(&model.gradient("y", ["x"]).unwrap(), "x", &["x", "w"]).unwrap(), [0., 1.]);
}

#[test]
fn a_custom_gradient_is_refused_unless_it_is_known() {
    let custom = "_gradient_op_type { s: 'CustomGradient-7' }";
    let model = model(&format!(
        "gate = Sigmoid x\n product = Mul x gate\n swish = IdentityN product x | {custom}
         floor = Floor x\n own = IdentityN floor x | {custom}
         straight = Floor x | _gradient_op_type {{ s: 'Identity' }}"
    ));
    assert_eq!(slopes(&model, "swish", &["x"]).unwrap(), [1.0908]);
    assert_eq!(slopes(&model, "straight", &["x"]).unwrap(), [1.]);
    assert_fails(slopes(&model, "own", &["x"]), &["node `own`", "CustomGradient-7"]);
}

#[test]
fn a_function_with_a_gradient_function_is_refused() {
    let library =
        function("f", "x", "y = Floor x", "y:y:0") + "library { gradient { function_name: 'f' gradient_func: 'g' } }";
    let model = Model::from_bytes(graph(&format!("{X} y = f x")) + &library).unwrap();
    assert_fails(slopes(&model, "y", &["x"]), &["node `y`", "`g`"]);
}

//! Gradients where a function has no slope, or where a composite brings its own. The values are TensorFlow's.

use defrost_kernels::Team;

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::grad::gradients;
use crate::graph::{Action, Fact};
use crate::ops::gradient::GradientList;
use crate::ops::{Dequantize, MatMul, fused::PackedLayer};
use crate::tensor::{DType, Tensor};
use crate::testing::optimize;
use crate::testing::{Case, assert_close, onnx, random, run, tensor, tensorflow};

fn floats<const N: usize>(values: [f32; N]) -> Tensor {
    tensor([N], values)
}

/// The gradients of the sum of a node's first output by its float inputs, in a row.
fn gradients_of(case: &Case, inputs: &[Tensor]) -> Result<Tensor> {
    let builder = Builder::new();
    let values: Vec<Value> = inputs.iter().map(|input| builder.input(Fact::form_of(input))).collect();
    let wrt: Vec<Value> = values.iter().copied().filter(|x| x.dtype().is_float()).collect();
    let found = gradients(case.import(&builder, &values)?[0], None, &wrt)?;
    let row = builder.concat(&found.into_iter().map(Value::flatten).collect::<Vec<_>>(), 0);
    Ok(run(&builder.finish(&[row])?, inputs, 1)?.swap_remove(0))
}

#[test]
fn ties_kinks_and_straight_through_rules_follow_the_format() {
    let tf = tensorflow;
    let int = Tensor::scalar::<i32>;
    let float = Tensor::scalar::<f32>;
    let pair = || vec![floats([1., 2., 3.]), floats([2., 2., 2.])];
    let pool = |name, size: [i64; 5]| tf(name).attr("ksize", size).attr("strides", [1; 5]).attr("padding", "VALID");
    let dilation = tf("Dilation2D").attr("strides", [1; 4]).attr("rates", [1; 4]).attr("padding", "VALID");
    let table: Vec<(Case, Vec<Tensor>, &[f32])> = vec![
        (tf("Maximum"), pair(), &[0., 1., 1., 1., 0., 0.]),
        (tf("Minimum"), pair(), &[1., 1., 0., 0., 0., 1.]),
        (onnx("Max", 13), pair(), &[0., 1., 1., 1., 1., 0.]),
        (tf("Max"), vec![floats([3., 1., 3.]), int(0)], &[0.5, 0., 0.5]),
        (tf("NthElement"), vec![floats([3., 1., 3.]), int(1)], &[0.5, 0., 0.5]),
        (tf("SegmentMax"), vec![floats([3., 3., 1.]), tensor([3], [0, 0, 0])], &[0.5, 0.5, 0.]),
        (pool("MaxPool3D", [1, 3, 1, 1, 1]), vec![tensor([1, 3, 1, 1, 1], [2f32, 1., 2.])], &[1., 0., 1.]),
        (dilation, vec![tensor([1, 2, 1, 1], [1f32, 1.]), tensor([2, 1, 1], [0f32, 0.])], &[1., 0., 1., 0.]),
        (tf("Prod"), vec![floats([2., 0., 3.]), int(0)], &[0., 6., 0.]),
        (tf("Cumprod"), vec![floats([2., 0., 3., 0.]), int(0)], &[1., 8., 0., 0.]),
        (
            tf("UnsortedSegmentProd"),
            vec![floats([2., 0., 0., 0.]), tensor([4], [0, 0, 1, 1]), int(2)],
            &[0., 2., 0., 0.],
        ),
        (tf("Relu"), vec![floats([-1., 0., 1.])], &[0., 0., 1.]),
        (tf("Relu6"), vec![floats([0., 3., 6.])], &[0., 1., 0.]),
        (tf("LeakyRelu"), vec![floats([0., 1.])], &[0.2, 1.]),
        (tf("Elu"), vec![floats([0., 200.])], &[1., 1.]),
        (tf("Abs"), vec![floats([-1., 0.])], &[-1., 0.]),
        (tf("Pow"), vec![floats([0., -2.]), floats([2., 2.])], &[0., -4., 0., 0.]),
        (tf("DivNoNan"), vec![floats([1., 1.]), floats([0., 2.])], &[0., 0.5, 0., -0.25]),
        (tf("Xlogy"), vec![floats([0., 0.]), floats([0., 2.])], &[f32::NEG_INFINITY, std::f32::consts::LN_2, 0., 0.]),
        (tf("RGBToHSV"), vec![floats([0., 0., 0.])], &[1., 0., 0.]),
        (tf("SoftmaxCrossEntropyWithLogits"), vec![tensor([1, 1], [5f32]), tensor([1, 1], [3f32])], &[-2., 0.]),
        (
            tf("FakeQuantWithMinMaxVars"),
            vec![floats([-2., 0.3, 0.4, 5., 6.]), float(-1.), float(1.)],
            &[0., 1., 1., 0., 0., 1., 2.],
        ),
        (tf("StopGradient"), vec![floats([1.])], &[0.]),
        (tf("Floor"), vec![floats([1.5])], &[0.]),
        (tf("ArgMax"), vec![floats([1., 2.]), int(0)], &[0., 0.]),
        (tf("Less"), pair(), &[0.; 6]),
    ];
    for (case, inputs, expected) in table {
        assert_close(&gradients_of(&case, &inputs).unwrap(), &Tensor::vector(expected));
    }
}

#[test]
fn a_gradient_that_we_lack_is_an_error_that_names_the_node() {
    let table = [
        (tensorflow("PreventGradient").attr("message", "not here"), vec![floats([1.])], "not here"),
        (tensorflow("Bitcast").attr("type", DType::F16), vec![floats([1.])], "has no gradient"),
        (tensorflow("Mfcc"), vec![random([1, 2, 9], 0), Tensor::scalar(8000)], "not implemented"),
    ];
    for (case, inputs, cause) in table {
        let message = gradients_of(&case, &inputs).unwrap_err().to_string();
        assert!(message.contains("node `tested`") && message.contains(cause), "{message}");
    }
}

#[test]
fn the_scale_of_quantised_values_has_a_gradient() {
    let builder = Builder::new();
    let scale = builder.input(Fact::scalar(DType::F32));
    let bytes = builder.constant(tensor([2], [3u8, 9]));
    let found = gradients(builder.apply(Dequantize, &[bytes, scale, bytes.alike(4)]), None, &[scale]).unwrap();
    assert_close(&run(&builder.finish(&found).unwrap(), &[Tensor::scalar(2f32)], 1).unwrap()[0], &Tensor::scalar(4f32));
}

#[test]
fn a_backward_loop_keeps_only_the_product_of_the_recurrence_and_tapes_no_weights() {
    let builder = Builder::new();
    let x = random([5, 2, 3], 0);
    let input = builder.input(Fact::form_of(&x));
    let steps = input.to_list(0);
    let first = [builder.int(0), builder.zeros(DType::F32, [2, 4])];
    let last = builder.repeat(
        &first,
        |state| Ok(state[0].less(4)),
        |state| {
            let [own, recurrent] = [3, 4].map(|rows| builder.constant(random([rows, 4], rows as u64)));
            Ok(vec![state[0] + 1, (steps.list_get(state[0]).matmul(own) + state[1].matmul(recurrent)).tanh()])
        },
    );
    let graph = builder.finish(&gradients(last.unwrap()[1], None, &[input]).unwrap()).unwrap();
    let plain = run(&graph, std::slice::from_ref(&x), 1).unwrap();
    let graph = optimize(graph, &Team::new(1)).unwrap();
    assert_close(&run(&graph, &[x], 1).unwrap()[0], &plain[0]);

    let backward = graph.body.nodes.iter().rfind(|node| matches!(node.action, Action::Loop(_))).unwrap();
    let nodes = &backward.action.blocks().last().unwrap().nodes;
    let count = |test: fn(&crate::graph::Node) -> bool| nodes.iter().filter(|node| test(node)).count();
    assert_eq!(
        [count(|node| node.op::<PackedLayer>().is_some()), count(|node| node.op::<MatMul>().is_some())],
        [1, 0],
        "{graph}"
    );
    assert_eq!(count(|node| matches!(node.op(), Some(GradientList::Read(facts)) if facts.len() == 2)), 1, "{graph}");
}

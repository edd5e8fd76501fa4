//! Fits a network with one hidden layer to a sine wave, by gradient descent.
//!
//!     cargo run --example fit

use defrost::ndarray::{Array1, Axis};
use defrost::{DType, Expr, Graph, Model, Options, Result, Tensor};

const HIDDEN: usize = 12;
const LEARNING_RATE: f32 = 0.05;
const STEPS: usize = 2000;
const PARAMETERS: [&str; 3] = ["slopes", "offsets", "weights"];

/// One step of the descent: from samples and parameters to better parameters, and then the loss before the step.
fn training_step() -> Result<Model> {
    let graph = Graph::new();
    let x = graph.placeholder("x", DType::F32, ("samples", 1))?;
    let y = graph.placeholder("y", DType::F32, ["samples"])?;
    let [slopes, offsets, weights] = PARAMETERS.map(|name| graph.placeholder(name, DType::F32, [HIDDEN]));
    let parameters @ [slopes, offsets, weights] = [slopes?, offsets?, weights?];

    let predicted = (x * slopes + offsets)?.tanh()?.matmul(weights)?;
    let loss = (predicted - y)?.pow(2)?.mean(..)?;

    let mut outputs: Vec<(String, Expr)> = Vec::new();
    for ((name, parameter), gradient) in PARAMETERS.iter().zip(parameters).zip(loss.gradients(&parameters)?) {
        outputs.push((format!("next {name}"), (parameter - gradient * LEARNING_RATE)?));
    }
    outputs.push(("loss".to_owned(), loss));
    graph.finish(outputs)
}

fn main() -> Result<()> {
    let x = Array1::linspace(-3f32, 3., 64);
    let samples = [("y", Tensor::from(x.sin())), ("x", Tensor::from(x.insert_axis(Axis(1))))];
    let first = [Array1::linspace(0.5f32, 1.5, HIDDEN), Array1::linspace(-3., 3., HIDDEN), Array1::zeros(HIDDEN)];
    let mut parameters = first.map(Tensor::from);
    let mut loss = f32::INFINITY;

    let mut session = training_step()?.session(Options::default());
    for step in 0..=STEPS {
        let outputs = session.run(samples.clone().into_iter().chain(PARAMETERS.into_iter().zip(parameters)))?;
        parameters = std::array::from_fn(|index| outputs[index].clone());
        loss = outputs[PARAMETERS.len()].as_slice::<f32>()?[0];
        if step % 400 == 0 {
            println!("step {step:4}: mean squared error {loss:.5}");
        }
    }
    assert!(loss < 1e-3, "the descent has not converged");
    Ok(())
}

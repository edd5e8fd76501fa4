//! Runs a model that uses an operator which defrost lacks.
//!
//!     cargo run --example custom_operator

use defrost::ndarray::array;
use defrost::{Attributes, DType, LoadOptions, Model, Operator, OperatorError, Tensor, TensorType};

/// A TensorFlow graph in text form. A model in any other form or format is loaded in the same way.
const MODEL: &str = r#"
node {
  name: "samples" op: "Placeholder"
  attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: -1 } dim { size: 3 } } } }
}
node { name: "upsampled" op: "RepeatEach" input: "samples" attr { key: "times" value { i: 2 } } }
node { name: "magnitudes" op: "Abs" input: "upsampled" }
"#;

/// Repeats each value along the last axis.
struct RepeatEach {
    times: usize,
}

impl RepeatEach {
    fn new(attributes: &Attributes) -> Result<Self, OperatorError> {
        Ok(Self { times: attributes.int("times")?.unwrap_or(1).try_into()? })
    }
}

impl Operator for RepeatEach {
    fn infer(&self, inputs: &[TensorType]) -> Result<Vec<TensorType>, OperatorError> {
        let [x @ TensorType { dtype: DType::F32, .. }] = inputs else {
            return Err("it takes one float32 tensor".into());
        };
        let Some(mut sizes) = x.shape.sizes().map(<[_]>::to_vec) else { return Ok(vec![x.clone()]) };
        let last = sizes.pop().ok_or("its input must have an axis")?;
        sizes.push(last * self.times);
        Ok(vec![TensorType::new(x.dtype, sizes)])
    }

    fn eval(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, OperatorError> {
        let x = inputs[0].as_slice::<f32>()?;
        let mut shape = inputs[0].shape().to_vec();
        *shape.last_mut().expect("`infer` has checked the rank") *= self.times;
        let repeated: Vec<f32> = x.iter().flat_map(|&value| std::iter::repeat_n(value, self.times)).collect();
        Ok(vec![Tensor::new(&shape, &repeated)?])
    }
}

fn main() -> defrost::Result<()> {
    let model = Model::from_bytes_with(MODEL, LoadOptions::default().operator("RepeatEach", RepeatEach::new))?;
    println!("{}", model.outputs()[0]);

    let outputs = model.run([("samples", array![[1f32, -2., 3.]])])?;
    println!("{}", outputs[0].view::<f32>()?);
    assert_eq!(outputs[0].as_slice::<f32>()?, [1., 1., 2., 2., 3., 3.]);
    Ok(())
}

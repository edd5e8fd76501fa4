//! Classify and Regress: signatures that take `tf.Example`s and have outputs of fixed names.

use std::sync::Arc;

use bytes::Bytes;
use defrost::{DType, Tensor};

use crate::call::Call;
use crate::error::{Result, invalid, of_library};
use crate::models::Signature;
use crate::proto::{Class, ClassificationResult, Classifications, ExampleList, Regression, RegressionResult};
use crate::tensors::STRING_BYTES;

/// The outputs of a run on some examples.
pub(crate) struct Results {
    /// The memory that they take.
    pub(crate) bytes: usize,
    examples: usize,
    outputs: Vec<(String, Tensor)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Task {
    Classify,
    Regress,
}

impl Task {
    /// The name of its gRPC method.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Classify => "Classify",
            Self::Regress => "Regress",
        }
    }

    pub(crate) async fn run(self, call: &mut Call, signature: &Arc<Signature>, list: ExampleList) -> Result<Results> {
        let mut names = match self {
            Self::Classify => vec!["classes", "scores"],
            Self::Regress => vec!["outputs"],
        };
        let wanted = names.join("` or `");
        names.retain(|&name| signature.ports.outputs.iter().any(|output| output == name));
        if names.is_empty() {
            return Err(invalid(format_args!("the signature `{}` has no output `{wanted}`", signature.name)));
        }
        let input = signature.ports.input("inputs")?;
        let examples = list.examples.len();
        if examples == 0 {
            return Err(invalid("the request has no examples"));
        }

        let own: usize = list.examples.iter().map(Bytes::len).sum();
        let bytes = examples.saturating_mul(list.context.len() + STRING_BYTES).saturating_add(own);
        call.afford(bytes)?;
        let records = call.convert(bytes, move || records(&list)).await?;
        let job = signature.ports.job(vec![(input, records)], &names)?;
        let names = signature.ports.output_names(&job);
        let (outputs, bytes) = call.run(signature, job).await?;
        Ok(Results { bytes, examples, outputs: names.into_iter().zip(outputs).collect() })
    }
}

/// Messages that follow each other are merged when they are parsed, and the later one's features win.
fn records(list: &ExampleList) -> Result<Tensor> {
    let records = list.examples.iter().map(|example| [&list.context[..], example].concat());
    Tensor::from_strings(&[list.examples.len()], records).map_err(of_library)
}

impl Results {
    pub(crate) fn classifications(&self) -> Result<ClassificationResult> {
        let width = self.outputs[0].1.shape().get(1).copied().unwrap_or(1);
        let shapes: [&[usize]; 1] = [&[self.examples, width]];
        let labels = self.output("classes", DType::String, &shapes)?.map(Tensor::as_strings).transpose();
        let mut labels = labels.map_err(of_library)?.into_iter().flatten();
        let scores = self.output("scores", DType::F32, &shapes)?.map(Tensor::as_slice::<f32>).transpose();
        let mut scores = scores.map_err(of_library)?.into_iter().flatten();
        let mut class = || Class {
            label: labels.next().map(Bytes::copy_from_slice).unwrap_or_default(),
            score: scores.next().copied().unwrap_or_default(),
        };
        let row = |_| Classifications { classes: (0..width).map(|_| class()).collect() };
        Ok(ClassificationResult { classifications: (0..self.examples).map(row).collect() })
    }

    pub(crate) fn regressions(&self) -> Result<RegressionResult> {
        let values = self.output("outputs", DType::F32, &[&[self.examples], &[self.examples, 1]])?;
        let values = values.map_or(Ok(&[][..]), Tensor::as_slice::<f32>).map_err(of_library)?;
        Ok(RegressionResult { regressions: values.iter().map(|&value| Regression { value }).collect() })
    }

    /// The output, if the signature has it. It must have one of the shapes.
    fn output(&self, name: &str, dtype: DType, shapes: &[&[usize]]) -> Result<Option<&Tensor>> {
        let found = self.outputs.iter().find(|(own, _)| *own == name).map(|(_, tensor)| tensor);
        match found {
            Some(tensor) if tensor.dtype() != dtype || !shapes.contains(&tensor.shape()) => Err(invalid(format_args!(
                "the output `{name}` must be {dtype} {:?}, but is {} {:?}",
                shapes[0],
                tensor.dtype(),
                tensor.shape()
            ))),
            _ => Ok(found),
        }
    }
}

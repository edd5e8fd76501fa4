//! Gradients within a graph.

use super::Expr;
use crate::error::Result;
use crate::grad;

/// Gradients, which are tensors of the graph like any other, and can be differentiated again.
impl Expr<'_> {
    /// The gradient of the sum of this tensor's elements by `wrt`, which is any float tensor of the graph.
    ///
    /// ```
    /// use defrost::{DType, Graph, ndarray::array};
    ///
    /// let graph = Graph::new();
    /// let x = graph.placeholder("x", DType::F32, ["n"])?;
    /// let slope = x.pow(3)?.gradient(x)?;
    /// let outputs = graph.finish([("slope", slope), ("curve", slope.gradient(x)?)])?.run([("x", array![1f32, 2.])])?;
    /// assert_eq!(outputs[0].as_slice::<f32>()?, [3., 12.]);
    /// assert_eq!(outputs[1].as_slice::<f32>()?, [6., 12.]);
    /// # Ok::<(), defrost::Error>(())
    /// ```
    pub fn gradient(self, wrt: Self) -> Result<Self> {
        Ok(self.gradients(&[wrt])?[0])
    }

    /// Like [`Self::gradient`] for each of `wrt`, in one backward pass.
    pub fn gradients(self, wrt: &[Self]) -> Result<Vec<Self>> {
        let gradients = self.graph.add("gradient", &[&[self], wrt].concat(), |_, inputs| {
            inputs[1..].iter().try_for_each(|x| grad::check_type(x.dtype()))?;
            grad::gradients(inputs[0], None, &inputs[1..])
        })?;
        self.graph.steps.borrow_mut().watched.extend(wrt.iter().map(|x| x.tensor));
        Ok(gradients)
    }

    /// The same values, through which no gradient flows.
    pub fn stop_gradient(self) -> Result<Self> {
        self.map("stop_gradient", |x| Ok(x.stop_gradient()))
    }
}

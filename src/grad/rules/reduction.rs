//! Reductions and scans.

use super::{Backward, BackwardStep, Rule, rule};
use crate::builder::Value;
use crate::error::Result;
use crate::ops::gradient::SumTo;
use crate::ops::{Reduce, Reducer, Running, Scan, Transpose};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[rule::<Reduce>, rule::<Scan>, rule::<SumTo>];

impl Backward for Reduce {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [x, y, dy] = step.main();
        let marks = self.marks(x.rank()?)?;
        let axes: Vec<i64> = (0..).zip(&marks).filter_map(|(axis, &is_reduced)| is_reduced.then_some(axis)).collect();
        let [y, dy] = [y, dy].map(|part| if self.keep_axes { part } else { part.unsqueeze(&axes) });
        step.give(0, || match self.reducer {
            Reducer::Sum => dy.broadcast(x.shape()),
            Reducer::Mean => {
                let count = x.shape().gather(&axes[..], 0).reduce_all(Reducer::Product);
                divided(dy, count).broadcast(x.shape())
            }
            Reducer::Product => dy * product_of_others(x, &marks).conjugate(),
            // As in TensorFlow, equal extremes share the gradient.
            Reducer::Max | Reducer::Min => {
                let is_extreme = x.equal(y);
                let count = is_extreme.cast(DType::I32).reduce(Reducer::Sum, &axes, true);
                is_extreme.cast(x.dtype()) * divided(dy, count)
            }
        });
        Ok(())
    }
}

/// A count may be too large for a short float.
pub(super) fn divided<'b>(x: Value<'b>, count: Value<'b>) -> Value<'b> {
    (x.widened() / count.cast(x.widened().dtype())).cast(x.dtype())
}

/// Dividing the whole product would fail at zeros.
fn product_of_others<'b>(x: Value<'b>, is_reduced: &[bool]) -> Value<'b> {
    let mut order: Vec<usize> = (0..is_reduced.len()).collect();
    order.sort_by_key(|&axis| is_reduced[axis]);
    let moved = x.transpose(&order);
    let kept = is_reduced.iter().filter(|&&is_reduced| !is_reduced).count();
    let rows = moved.merge_axes(kept as i64, order.len() as i64);
    let [before, after] =
        [false, true].map(|reverse| rows.apply(Scan { kind: Running::Product, axis: -1, exclusive: true, reverse }));
    (before * after).reshape(moved.shape()).transpose(&Transpose(order).inverse().0)
}

impl Backward for Scan {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [x, y, dy] = step.main();
        step.give(0, || match self.kind {
            Running::Sum => dy.apply(Self { reverse: !self.reverse, ..*self }),
            Running::Product => through_product(*self, x.conjugate(), y.conjugate(), dy),
            Running::LogSumExp => through_log_sum(*self, x.widened(), y.widened(), dy.widened()).cast(x.dtype()),
        });
        Ok(())
    }
}

/// Each factor is divided out of the products that it is in. For the first zero of a row they are made without it; a
/// later one changes none.
fn through_product<'b>(scan: Scan, x: Value<'b>, y: Value<'b>, dy: Value<'b>) -> Value<'b> {
    let sum = Scan { kind: Running::Sum, ..scan };
    let is_zero = x.equal(0.0);
    let is_first_zero = is_zero & is_zero.cast(DType::I64).apply(Scan { exclusive: true, ..sum }).equal(0);
    let later = |products: Value<'b>| (products * dy).apply(Scan { reverse: !scan.reverse, ..sum });
    let one = x.alike(1.0);
    is_first_zero.select(later(is_first_zero.select(one, x).apply(scan)), later(y) / is_zero.select(one, x))
}

/// Sums `dy * exp(x - y)` in logarithms, so the two signs go separately.
fn through_log_sum<'b>(scan: Scan, x: Value<'b>, y: Value<'b>, dy: Value<'b>) -> Value<'b> {
    // Stands for the logarithm of 0, which would turn the gradient of this gradient into NaN.
    const FAINT: f64 = -1e30;
    let part = |dy: Value<'b>| {
        let counts = dy.greater(0.0) & y.greater(FAINT);
        let terms = counts.select(counts.select(dy, 1.0).log() - counts.select(y, 0.0), FAINT);
        (terms.apply(Scan { reverse: !scan.reverse, ..scan }) + x).exp()
    };
    part(dy) - part(-dy)
}

impl Backward for SumTo {
    fn backward(&self, step: &BackwardStep) -> Result<()> {
        let [x, _, dy] = step.main();
        step.give(0, || dy.broadcast(x.shape()));
        Ok(())
    }
}

//! Einstein summation, as transposes, sums and one matrix product for each further operand.

use super::{Builder, Value};
use crate::error::{Error, Result, ensure};
use crate::graph::Dim;
use crate::ops::Reducer;

/// The name of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of those that an ellipsis stands for, counted back from its end by negative numbers.
    Broadcast(i64),
    Letter(char),
}

/// A value with a label for each axis.
#[derive(Clone)]
struct Term<'b> {
    value: Value<'b>,
    labels: Vec<Label>,
}

impl Builder {
    /// The equation is as NumPy takes it. A label that the result has twice makes a diagonal. Only operands with an
    /// ellipsis need a known rank.
    pub(crate) fn einsum<'b>(&'b self, equation: &str, operands: &[Value<'b>]) -> Result<Value<'b>> {
        let (terms, wanted) = parse(equation, operands).map_err(|error| error.at(format_args!("{equation:?}")))?;
        let terms: Vec<Term> = terms.into_iter().map(Term::diagonals).collect();
        let last_use = |label: &Label| terms.iter().rposition(|term| term.labels.contains(label));
        let last_uses: Vec<(Label, Option<usize>)> = distinct(terms.iter().flat_map(|term| &term.labels))
            .into_iter()
            .map(|label| (label, last_use(&label)))
            .collect();
        let mut product = terms[0].clone();
        for (index, next) in terms.iter().enumerate().skip(1) {
            let later = last_uses.iter().filter(|(_, last)| *last > Some(index)).map(|(label, _)| label);
            product = product.times(next.clone(), &distinct(wanted.iter().chain(later)));
        }
        let result = product.sum_all_but(|label| wanted.contains(label)).inflated(&wanted).cast(operands[0].dtype());
        // A sum of no terms is 0, even if it was taken early and has met an infinite factor since.
        let sums_nothing = |term: &Term| term.labels.iter().any(|own| term.dim(own).is(0) && !wanted.contains(own));
        Ok(if terms.iter().any(sums_nothing) { self.zeros(result.dtype(), result.shape()) } else { result })
    }
}

fn distinct<'a>(labels: impl IntoIterator<Item = &'a Label>) -> Vec<Label> {
    let mut seen = Vec::new();
    for label in labels {
        if !seen.contains(label) {
            seen.push(*label);
        }
    }
    seen
}

/// The operands with their labels, and the labels of the result.
fn parse<'b>(equation: &str, operands: &[Value<'b>]) -> Result<(Vec<Term<'b>>, Vec<Label>)> {
    let equation = equation.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&equation[..], None), |(left, right)| (left, Some(right)));
    let count = left.split(',').count();
    ensure!(count == operands.len(), "it is for {count} operands, but there are {}", operands.len());
    let mut terms = Vec::new();
    for (text, &operand) in left.split(',').zip(operands) {
        let labels = read_labels(text, |letters| Ok(operand.rank()?.saturating_sub(letters)))?;
        let fits = operand.fact().rank().is_none_or(|rank| rank == labels.len());
        ensure!(fits, "{text:?} does not fit {}", operand.fact());
        terms.push(Term { value: operand.of_rank(labels.len()).widened(), labels });
    }
    let all = || terms.iter().flat_map(|term| &term.labels);
    let mut known = distinct(all());
    known.sort();
    let is_broadcast = |label: &Label| matches!(label, Label::Broadcast(_));
    let is_single = |label: &Label| all().filter(|own| *own == label).count() == 1;
    let wanted = match right {
        Some(text) => read_labels(text, |_| Ok(known.iter().filter(|label| is_broadcast(label)).count()))?,
        None => known.iter().copied().filter(|label| is_broadcast(label) || is_single(label)).collect(),
    };
    ensure!(wanted.iter().all(|label| known.contains(label)), "the result has a label that no operand has");
    Ok((terms, wanted))
}

/// `ellipsis` says how many axes an ellipsis stands for beside some number of letters.
fn read_labels(text: &str, ellipsis: impl Fn(usize) -> Result<usize>) -> Result<Vec<Label>> {
    let letters = |text: &str| -> Result<Vec<Label>> {
        ensure!(text.len() <= crate::limits::RANK, "there are more labels than a tensor can have axes");
        let misfit = |other| Error::invalid(format_args!("{other:?} is not a label"));
        text.chars().map(|c| if c.is_alphanumeric() { Ok(Label::Letter(c)) } else { Err(misfit(c)) }).collect()
    };
    let Some((before, after)) = text.split_once("...") else { return letters(text) };
    let before = letters(before)?;
    let after = letters(after)?;
    let count = ellipsis(before.len() + after.len())? as i64;
    Ok(before.into_iter().chain((-count..0).map(Label::Broadcast)).chain(after).collect())
}

impl<'b> Term<'b> {
    fn axis(&self, label: &Label) -> Option<usize> {
        self.labels.iter().position(|own| own == label)
    }

    fn dim(&self, label: &Label) -> Dim {
        self.axis(label).map_or(Dim::Unknown, |axis| self.value.fact().dim(axis as i64))
    }

    fn labels_where(&self, test: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(test).collect()
    }

    /// The value with its axes in this order, and one of size 1 for each label that it lacks.
    fn arranged(&self, labels: &[Label]) -> Value<'b> {
        let order: Vec<usize> = labels.iter().filter_map(|label| self.axis(label)).collect();
        let missing: Vec<i64> =
            (0..).zip(labels).filter(|(_, label)| self.axis(label).is_none()).map(|(at, _)| at).collect();
        self.value.transpose(&order).unsqueeze(&missing)
    }

    /// Takes the diagonal of axes with the same label.
    fn diagonals(self) -> Self {
        let pair = |second: usize| Some((self.axis(&self.labels[second]).filter(|&first| first < second)?, second));
        let Some((first, second)) = (0..self.labels.len()).find_map(pair) else { return self };
        let others = (0..self.labels.len()).filter(|&axis| axis != first && axis != second);
        let order: Vec<usize> = [first, second].into_iter().chain(others).collect();
        let square = self.value.transpose(&order);
        let builder = self.value.builder();
        builder.require(square.size(0).equal(square.size(1)), "axes with the same label have different sizes");
        let places = builder.stack(&[builder.iota(square.size(0)); 2], -1);
        let value = square.gather_nd(places);
        Self { value, labels: order[1..].iter().map(|&axis| self.labels[axis]).collect() }.diagonals()
    }

    /// The value with these labels, which are its own in any order. It is zero off the diagonals of repeated ones.
    fn inflated(&self, labels: &[Label]) -> Value<'b> {
        let builder = self.value.builder();
        let first = |axis: usize| labels.iter().position(|label| *label == labels[axis]).filter(|&first| first < axis);
        let repeats: Vec<(usize, usize)> = (0..labels.len()).filter_map(|axis| Some((first(axis)?, axis))).collect();
        let new_axes: Vec<i64> = repeats.iter().map(|&(_, axis)| axis as i64).collect();
        repeats.iter().fold(self.arranged(&distinct(labels)).unsqueeze(&new_axes), |value, &(first, second)| {
            let [a, b] =
                [first, second].map(|axis| builder.iota(value.size(first as i64)).with_rank(labels.len() - axis));
            a.equal(b).select(value, 0.0)
        })
    }

    fn sum_all_but(self, keeps: impl Fn(&Label) -> bool) -> Self {
        let axes: Vec<i64> = (0..).zip(&self.labels).filter(|(_, label)| !keeps(label)).map(|(axis, _)| axis).collect();
        let value = if axes.is_empty() { self.value } else { self.value.reduce(Reducer::Sum, &axes, false) };
        Self { value, labels: self.labels_where(keeps) }
    }

    /// The product, summed over the labels that are not needed later.
    fn times(self, other: Self, needed: &[Label]) -> Self {
        // An axis of size 1 broadcasts, so each side can be summed over that label by itself.
        let is_shared = |label: &Label| {
            let ours = self.dim(label);
            let theirs = other.dim(label);
            self.axis(label).and(other.axis(label)).is_some() && !ours.is(1) && !theirs.is(1)
        };
        let summed = self.labels_where(|label| !needed.contains(label) && is_shared(label));
        let [a, b] =
            [self, other].map(|term| term.sum_all_but(|label| needed.contains(label) || summed.contains(label)));
        if summed.is_empty() {
            let labels = distinct(a.labels.iter().chain(&b.labels));
            return Self { value: a.arranged(&labels) * b.arranged(&labels), labels };
        }
        a.contract(&b, &summed)
    }

    fn contract(&self, other: &Self, summed: &[Label]) -> Self {
        let batch = self.labels_where(|label| other.axis(label).is_some() && !summed.contains(label));
        let rows = self.labels_where(|label| other.axis(label).is_none());
        let columns = other.labels_where(|label| self.axis(label).is_none());
        let transpose_b = other.labels.last().is_some_and(|label| summed.contains(label));
        let builder = self.value.builder();
        let sizes = |term: &Self, labels: &[Label]| {
            let axes: Vec<i64> = labels.iter().filter_map(|label| Some(term.axis(label)? as i64)).collect();
            term.value.shape().gather(&axes[..], 0)
        };
        if summed.len() > 1 {
            builder.require(
                sizes(self, summed).equal(sizes(other, summed)),
                "axes with the same label have different sizes",
            );
        }
        let matrices = |term: &Self, first: &[Label], second: &[Label]| {
            let start = batch.len() as i64;
            let middle = (batch.len() + first.len()) as i64;
            term.arranged(&[&batch, first, second].concat())
                .merge_axes(middle, middle + second.len() as i64)
                .merge_axes(start, middle)
        };
        let b = if transpose_b { matrices(other, &columns, summed) } else { matrices(other, summed, &columns) };
        let product = matrices(self, &rows, summed).matmul_transposed(b, false, transpose_b);
        let shape = builder.vector(&[product.shape().slice(0, 0, -2), sizes(self, &rows), sizes(other, &columns)]);
        Self { value: product.pinned_to(shape), labels: [batch, rows, columns].concat() }
    }
}

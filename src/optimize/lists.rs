//! Removes lists that only hold the slices of a tensor, on their way into a loop or out of it.

use super::editor::Rule;
use super::term::Term;
use crate::builder::Value;
use crate::graph::{Dim, Fact};
use crate::ops::{Cast, Gather, List, Range};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[Rule::One(lists), Rule::One(gather_of_all)];

fn lists(term: Term) -> Option<Value> {
    match term.op()? {
        List::Scatter { .. } => {
            let reserved = term.input(0);
            let count = unstacked(term.input(2))?.fact().dim(0);
            reserved
                .op::<List>()
                .filter(|&op| *op == List::Resize && element(reserved.input(1)) == Some(count.clone()))?;
            (is_empty(reserved.input(0)) && counts_to(term.input(1), &count)).then(|| term.input(2).value())
        }
        List::Extend => {
            let x = unstacked(term.input(1)).filter(|_| is_empty(term.input(0)))?;
            // Without items, the sizes would be those that the empty list was made for.
            let has_same_sizes = x.fact().dim(0).is_at_least(1) || term.input(0).fact().item().shape().is_some();
            has_same_sizes.then(|| term.input(1).value())
        }
        List::Len => Some(unstacked(term.input(0))?.value().size(0)),
        List::Pick => counts_to(term.input(1), &unstacked(term.input(0))?.fact().dim(0)).then(|| term.input(0).value()),
        List::Join { axis: 0, new_axis: true, item } => {
            let x = unstacked(term.input(0))?;
            let own = term.input(0).fact().item();
            (item.admits(&own) && fits_hint(&own, &term.input(1).fact())).then(|| x.value())
        }
        _ => None,
    }
}

fn gather_of_all(term: Term) -> Option<Value> {
    let &Gather { axis, batch_axes: 0 } = term.op()? else { return None };
    counts_to(term.input(1), &term.input(0).fact().dim(axis)).then(|| term.input(0).value())
}

fn unstacked(list: Term) -> Option<Term> {
    (list.op() == Some(&List::Unstack { axis: 0 })).then(|| list.input(0))
}

fn is_empty(list: Term) -> bool {
    matches!(list.op(), Some(List::Make(..))) && list.inputs().next().is_none()
}

fn element(number: Term) -> Option<Dim> {
    number.fact().element().ok().filter(|size| *size != Dim::Unknown)
}

/// Whether a vector holds the numbers from 0 up to `count`.
fn counts_to(indices: Term, count: &Dim) -> bool {
    if let Some(known) = indices.known().filter(|known| known.rank() == 1 && count.size() == Some(known.len())) {
        return known.ints().is_ok_and(|known| known.iter().copied().eq(0..known.len() as i64));
    }
    let range = uncast(indices);
    range.op::<Range>().is_some()
        && [0, 2].map(|input| range.input(input).number()) == [Some(0.0), Some(1.0)]
        && element(uncast(range.input(1))).as_ref() == Some(count)
}

/// Looks through a cast between the two types of sizes.
fn uncast(term: Term) -> Term {
    if matches!(term.op(), Some(Cast(DType::I32 | DType::I64))) { term.input(0) } else { term }
}

/// Whether an item is sure to have the shape that a list's node asks for.
fn fits_hint(item: &Fact, hint: &Fact) -> bool {
    let fits = |(size, wanted): (&Dim, &Dim)| size == wanted || wanted.known().is_some_and(|wanted| wanted < 0);
    match (hint.rank(), hint.elements(), &item.dims) {
        (Some(0), ..) => true,
        (Some(1), Ok(Some(wanted)), Some(dims)) => wanted.len() == dims.len() && dims.iter().zip(&wanted).all(fits),
        _ => false,
    }
}

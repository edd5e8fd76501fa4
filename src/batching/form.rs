//! How a value in the run on a batch follows from its values in the runs on the single items.

use crate::graph::{Dim, Fact, Symbol};
use crate::tensor::Tensor;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Form {
    /// The same value in all runs. Under a fixed batch size, `repeated` lists axes along which all its slices are equal:
    /// such a value, like the zeros that a recurrence starts from, can stand in for one with a part for each item.
    Shared { repeated: Vec<usize> },
    /// A list in which no item is set, and which is the same in all runs.
    Vacant,
    /// The items' values, joined along one axis.
    Rows(Rows),
    /// A small tensor that is computed from shapes, and depends on the batch size but not on the items.
    Sizes(Vec<Element>),
    /// A list of the same length in all runs, whose items all have this form.
    List(Rows),
    /// A sequence with an entry for each item.
    Entries,
    /// Whether a condition holds for all items. Only an assertion may use it.
    ForAll,
}

/// Where the items lie in a tensor.
///
/// For one item the axis has `size` entries, in `outer` equal groups. For a batch it has the first group of each item,
/// then the second group of each, and so on. So `[batch, seq]` flattened has 1 group, and `[seq, batch]` has `seq`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rows {
    pub(super) axis: usize,
    pub(super) outer: Dim,
    pub(super) size: Dim,
}

/// An element of [`Form::Sizes`].
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Element {
    Shared,
    /// The batch size times this number.
    Scaled(Dim),
    Other,
}

impl Rows {
    /// One entry of the first axis for each item.
    pub(super) fn first() -> Self {
        Self { axis: 0, outer: Dim::Known(1), size: Dim::Known(1) }
    }

    /// `None` unless the groups are sure to divide the size. So no field is ever unknown, and `==` proves equality.
    pub(super) fn new(axis: usize, outer: Dim, size: Dim) -> Option<Self> {
        quotient(&size, &outer)?;
        Some(Self { axis, outer, size })
    }

    pub(super) fn along(&self, axis: usize) -> Self {
        Self { axis, ..self.clone() }
    }

    /// Whether it means the same in each round of a loop, where an inner symbol may stand for another size each time.
    fn is_steady(&self) -> bool {
        let mut symbols = self.outer.symbols().into_iter().chain(self.size.symbols());
        !symbols.any(|symbol| matches!(symbol, Symbol::Inner(_)))
    }
}

/// The quotient, if it is a whole number in every run.
pub(super) fn quotient(size: &Dim, divisor: &Dim) -> Option<Dim> {
    if *size == Dim::Unknown {
        return None;
    }
    let quotient = if size == divisor { Dim::Known(1) } else { size.div_exact(divisor) };
    (quotient != Dim::Unknown).then_some(quotient)
}

impl Form {
    pub(super) const SHARED: Self = Self::Shared { repeated: Vec::new() };

    pub(super) fn of_constant(tensor: &Tensor, count: &Dim) -> Self {
        let mut repeated = Vec::new();
        if let Some(count) = count.size() {
            for (axis, size) in tensor.shape().iter().enumerate() {
                if size.is_multiple_of(count) && repeats_along(tensor, axis) {
                    repeated.push(axis);
                }
            }
        }
        Self::Shared { repeated }
    }

    pub(super) fn of_elements(elements: Vec<Element>) -> Self {
        if elements.iter().all(|element| *element == Element::Shared) { Self::SHARED } else { Self::Sizes(elements) }
    }

    pub(super) fn is_shared(&self) -> bool {
        matches!(self, Self::Shared { .. } | Self::Vacant)
    }

    /// Whether it may be carried from one round of a loop to the next.
    pub(super) fn is_steady(&self) -> bool {
        match self {
            Self::Rows(rows) | Self::List(rows) => rows.is_steady(),
            Self::Sizes(elements) => elements.iter().all(|element| match element {
                Element::Scaled(size) => Rows { size: size.clone(), ..Rows::first() }.is_steady(),
                Element::Shared | Element::Other => true,
            }),
            Self::Shared { .. } | Self::Vacant | Self::Entries | Self::ForAll => true,
        }
    }
}

fn repeats_along(tensor: &Tensor, axis: usize) -> bool {
    if tensor.is_empty() || tensor.dtype().width().is_none() {
        return false;
    }
    let bytes = tensor.bytes();
    let block_len = bytes.len() / tensor.shape()[..axis].iter().product::<usize>();
    let slice_len = block_len / tensor.shape()[axis];
    bytes.chunks(block_len).all(|block| block.chunks(slice_len).all(|slice| *slice == block[..slice_len]))
}

/// A value with all that is known of it.
#[derive(Clone, Copy)]
pub(super) struct BatchedInput<'a> {
    pub(super) fact: &'a Fact,
    pub(super) form: &'a Form,
}

impl<'a> BatchedInput<'a> {
    pub(super) fn rows(self) -> Option<&'a Rows> {
        match self.form {
            Form::Rows(rows) => Some(rows),
            _ => None,
        }
    }

    pub(super) fn dim(self, axis: usize) -> Dim {
        self.fact.dim(axis as i64)
    }

    pub(super) fn is_repeated_along(self, axis: usize) -> bool {
        matches!(self.form, Form::Shared { repeated } if repeated.contains(&axis))
    }

    /// Whether the value has this form, or gives each item an equal part where the form has the items.
    pub(super) fn fits(self, rows: &Rows, count: &Dim) -> bool {
        match self.form {
            Form::Rows(own) => own == rows,
            _ => self.is_repeated_along(rows.axis) && self.dim(rows.axis) == count * &rows.size,
        }
    }

    pub(super) fn is_vacant(self) -> bool {
        *self.form == Form::Vacant
    }

    /// How each element of a small tensor depends on the batch size.
    pub(super) fn elements(self) -> Option<Vec<Element>> {
        match self.form {
            Form::Sizes(elements) => Some(elements.clone()),
            Form::Shared { .. } => Some(vec![Element::Shared; few_elements(self.fact)?]),
            _ => None,
        }
    }

    /// The formula of one element of a small integer tensor.
    pub(super) fn number(self, index: usize) -> Dim {
        let numbers = self.fact.elements().ok().flatten();
        numbers.and_then(|numbers| numbers.get(index).cloned()).unwrap_or(Dim::Unknown)
    }

    /// The form of a value that is either this one or the other, by a choice that is the same in all runs.
    pub(super) fn join(self, other: Self, count: &Dim) -> Option<Form> {
        match (self.form, other.form) {
            (ours, theirs) if ours == theirs => Some(ours.clone()),
            (Form::Shared { repeated }, Form::Shared { .. }) => {
                let repeated = repeated.iter().copied().filter(|&axis| other.is_repeated_along(axis));
                Some(Form::Shared { repeated: repeated.collect() })
            }
            (ours, theirs) if ours.is_shared() && theirs.is_shared() => Some(Form::SHARED),
            (Form::Rows(rows), _) => other.fits(rows, count).then(|| self.form.clone()),
            (Form::List(_), _) => other.is_vacant().then(|| self.form.clone()),
            (_, Form::Rows(_) | Form::List(_)) => other.join(self, count),
            _ => None,
        }
    }
}

/// The number of elements, if it is known and no larger than a shape's or a list of paddings' can be.
pub(super) fn few_elements(fact: &Fact) -> Option<usize> {
    fact.known_len().filter(|&len| len <= 2 * crate::limits::RANK)
}

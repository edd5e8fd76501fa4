//! Sizes that may be unknown until the model runs, and arithmetic on them.

mod derived;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

use self::derived::Derived;

/// Larger formulas are given up as unknown, which keeps inference linear in the size of the graph.
const MOST_TERMS: usize = 8;

/// The size of an axis, or any other integer that is computed from sizes.
///
/// `==` compares formulas. The facts of a graph hold no `Unknown`, so there it proves that two sizes are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Dim {
    Known(i64),
    Formula(Arc<Polynomial>),
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Symbol {
    /// An open size of a fed tensor. It is at least 1, since empty tensors are prepared for with their exact shapes.
    Input { id: usize, name: Option<Arc<str>> },
    /// A size that inference could not express. It may be 0.
    Inner(usize),
    /// A size that follows from others.
    Derived(Arc<Derived>),
}

/// A sum of products of symbols, each with its factor.
type Polynomial = BTreeMap<Vec<Symbol>, i64>;

impl Dim {
    pub(crate) fn symbol(symbol: Symbol) -> Self {
        Self::from_terms([(vec![symbol], 1)].into())
    }

    /// A size that a model declares by its name.
    pub(crate) fn named(name: &str) -> Self {
        Self::symbol(Symbol::Input { id: 0, name: Some(name.into()) })
    }

    /// The open sizes that this one depends on.
    pub(crate) fn symbols(&self) -> Vec<&Symbol> {
        fn within(terms: &Polynomial) -> Vec<&Symbol> {
            let symbols = terms.keys().flatten();
            symbols
                .flat_map(|own| {
                    own.derived().map_or(vec![own], |derived| derived.parts().iter().flat_map(within).collect())
                })
                .collect()
        }
        if let Self::Formula(terms) = self { within(terms) } else { Vec::new() }
    }

    pub(crate) fn known(&self) -> Option<i64> {
        match self {
            Self::Known(value) => Some(*value),
            _ => None,
        }
    }

    /// The known value as a size.
    pub(crate) fn size(&self) -> Option<usize> {
        self.known().and_then(|value| value.try_into().ok())
    }

    pub(crate) fn is(&self, value: i64) -> bool {
        self.known() == Some(value)
    }

    /// The quotient, if it is a whole number in every run.
    pub(crate) fn div_exact(&self, divisor: &Dim) -> Dim {
        if let (Some(a), Some(b)) = (self.known(), divisor.known()) {
            return if a.checked_rem(b) == Some(0) { Self::Known(a / b) } else { Self::Unknown };
        }
        let quotient = || {
            let mut divisor = divisor.terms()?;
            let (shared, by) = divisor.pop_first().filter(|_| divisor.is_empty())?;
            let divide = |(mut symbols, factor): (Vec<Symbol>, i64)| {
                for symbol in &shared {
                    symbols.remove(symbols.iter().position(|own| own == symbol)?);
                }
                (factor.checked_rem(by)? == 0).then(|| (symbols, factor / by))
            };
            self.terms()?.into_iter().map(divide).collect::<Option<Polynomial>>()
        };
        quotient().map_or(Self::Unknown, Self::from_terms)
    }

    /// The quotient rounded up, for a positive divisor.
    pub(crate) fn div_ceil(&self, divisor: i64) -> Dim {
        (self + divisor - 1).div_floor(divisor)
    }

    /// The size that two sizes share if they must be equal; `None` if they can't be.
    pub(crate) fn unify(&self, other: &Dim) -> Option<Dim> {
        match (self, other) {
            (Self::Known(a), Self::Known(b)) if a != b => None,
            (_, Self::Known(_)) | (Self::Unknown, _) => Some(other.clone()),
            _ => Some(self.clone()),
        }
    }

    /// The size that two sizes broadcast to; `None` if they can't.
    pub(crate) fn broadcast(&self, other: &Dim) -> Option<Dim> {
        match (self, other) {
            (Self::Known(1), size) | (size, Self::Known(1)) => Some(size.clone()),
            (Self::Known(_), _) | (_, Self::Known(_)) => self.unify(other),
            _ if self == other => Some(self.clone()),
            // They are equal, or the less is 1.
            _ if self.is_at_least(1) && other.is_at_least(1) => Some(self.max(other)),
            _ => Some(Self::Unknown),
        }
    }

    pub(crate) fn product<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Dim {
        dims.into_iter().fold(Self::Known(1), |product, dim| product * dim)
    }

    fn terms(&self) -> Option<Polynomial> {
        match self {
            Self::Known(value) => Some([(Vec::new(), *value)].into()),
            Self::Formula(terms) => Some(Polynomial::clone(terms)),
            Self::Unknown => None,
        }
    }

    fn from_terms(mut terms: Polynomial) -> Self {
        terms.retain(|_, factor| *factor != 0);
        if terms.keys().all(Vec::is_empty) {
            Self::Known(terms.into_values().sum())
        } else if terms.len() > MOST_TERMS || terms.keys().any(|symbols| symbols.len() > MOST_TERMS) {
            Self::Unknown
        } else {
            Self::Formula(terms.into())
        }
    }

    fn plus(&self, other: &Dim) -> Dim {
        if let (Some(a), Some(b)) = (self.known(), other.known()) {
            return a.checked_add(b).into();
        }
        let sum = || other.terms()?.into_iter().try_fold(self.terms()?, add_term);
        sum().map_or(Self::Unknown, Self::from_terms)
    }

    fn minus(&self, other: &Dim) -> Dim {
        self.plus(&other.times(&Self::Known(-1)))
    }

    fn times(&self, other: &Dim) -> Dim {
        match (self.known(), other.known()) {
            (Some(a), Some(b)) => return a.checked_mul(b).into(),
            (Some(0), _) | (_, Some(0)) => return Self::Known(0),
            (Some(1), _) => return other.clone(),
            (_, Some(1)) => return self.clone(),
            _ => {}
        }
        let product = || {
            let mut product = Polynomial::new();
            let right = other.terms()?;
            for (symbols, factor) in self.terms()? {
                for (more, by) in &right {
                    let mut symbols = [&symbols[..], more].concat();
                    symbols.sort();
                    product = add_term(product, (symbols, factor.checked_mul(*by)?))?;
                }
            }
            Some(product)
        };
        product().map_or(Self::Unknown, Self::from_terms)
    }
}

fn add_term(mut terms: Polynomial, (symbols, factor): (Vec<Symbol>, i64)) -> Option<Polynomial> {
    let total = terms.entry(symbols).or_default();
    *total = total.checked_add(factor)?;
    Some(terms)
}

/// Arithmetic that overflows gives `Unknown`.
macro_rules! arithmetic {
    ($($trait:ident $method:ident $operation:ident),*) => {$(
        impl<T: Into<Dim>> $trait<T> for &Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$operation(&other.into())
            }
        }
        impl<T: Into<Dim>> $trait<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                self.$operation(&other.into())
            }
        }
    )*};
}
arithmetic!(Add add plus, Sub sub minus, Mul mul times);

impl From<i64> for Dim {
    fn from(value: i64) -> Self {
        Self::Known(value)
    }
}

impl From<i32> for Dim {
    fn from(value: i32) -> Self {
        Self::Known(value.into())
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        i64::try_from(size).ok().into()
    }
}

impl From<Option<i64>> for Dim {
    fn from(value: Option<i64>) -> Self {
        value.map_or(Self::Unknown, Self::Known)
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

/// A number, a formula such as `2*seq+1`, or `?`.
impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Known(value) => write!(f, "{value}"),
            Self::Formula(terms) => f.write_str(text(terms).as_deref().unwrap_or("?")),
            Self::Unknown => f.write_str("?"),
        }
    }
}

/// `None` if a size in it has no name.
fn text(terms: &Polynomial) -> Option<String> {
    let term = |(symbols, &factor): (&Vec<Symbol>, &i64)| {
        let names = symbols.iter().map(|symbol| match symbol {
            Symbol::Input { name, .. } => name.as_deref().map(str::to_owned),
            Symbol::Inner(_) => None,
            Symbol::Derived(derived) => derived.text(),
        });
        let number =
            (factor.unsigned_abs() != 1 || symbols.is_empty()).then(|| Some(factor.unsigned_abs().to_string()));
        let product = number.into_iter().chain(names).collect::<Option<Vec<_>>>()?.join("*");
        Some(format!("{}{product}", if factor < 0 { '-' } else { '+' }))
    };
    let sum: String = terms.iter().rev().map(term).collect::<Option<_>>()?;
    Some(if sum.is_empty() { "0" } else { sum.strip_prefix('+').unwrap_or(&sum) }.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(id: usize, name: &str) -> Dim {
        Dim::symbol(Symbol::Input { id, name: Some(name.into()) })
    }

    #[test]
    fn formulas_simplify() {
        let batch = named(0, "batch");
        let seq = named(1, "seq");
        for (dim, text) in [
            (&seq + &seq + 1, "2*seq+1"),
            (&seq - 3, "seq-3"),
            ((&seq + 4) - &seq, "4"),
            ((&batch * &seq * 384).div_exact(&(&batch * 32)), "12*seq"),
            ((&seq * 2 + 1).div_floor(2), "seq"),
            ((&seq * 2 + 1).div_ceil(2), "seq+1"),
            (seq.div_floor(2), "floor(seq/2)"),
            (Dim::Known(3) - &seq, "-seq+3"),
            (Dim::Known(i64::MAX) + 1, "?"),
        ] {
            assert_eq!(dim.to_string(), text);
        }
    }

    #[test]
    fn only_sizes_of_inputs_are_known_to_be_positive() {
        assert!(named(0, "batch").is_at_least(1));
        assert!(!(named(0, "batch") - 1).is_at_least(1));
        assert!(Dim::symbol(Symbol::Inner(0)).is_at_least(0));
        assert!(!Dim::symbol(Symbol::Inner(0)).is_at_least(1));
    }

    #[test]
    fn a_size_that_may_be_zero_broadcasts_to_an_unknown_one() {
        assert_eq!(named(0, "a").broadcast(&Dim::symbol(Symbol::Inner(0))), Some(Dim::Unknown));
        assert_eq!(named(0, "a").broadcast(&Dim::Known(3)), Some(Dim::Known(3)));
        assert_eq!(Dim::Known(2).broadcast(&Dim::Known(3)), None);
    }
}

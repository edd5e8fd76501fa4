//! Sizes that are no polynomials: quotients that are rounded down, minima and maxima. Each is a symbol of its own, so
//! equal ones still compare equal.

use std::sync::Arc;

use super::{Dim, Polynomial, Symbol, text};

/// A derived size that mentions more symbols than this is given up as unknown, which bounds the work on each.
const MOST_SYMBOLS: usize = 6;
/// How many derived sizes one proof of a bound may take apart in a row.
const PROOF_DEPTH: usize = 4;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Derived {
    /// The divisor is over 1.
    Quotient(Polynomial, i64),
    Min([Polynomial; 2]),
    Max([Polynomial; 2]),
}

impl Dim {
    /// The quotient rounded down, for a positive divisor.
    pub(crate) fn div_floor(&self, divisor: i64) -> Dim {
        if let Some(value) = self.known() {
            return value.checked_div_euclid(divisor).into();
        }
        let Some(terms) = self.terms().filter(|_| divisor > 0) else { return Self::Unknown };
        let mut whole = Polynomial::new();
        let mut rest = Polynomial::new();
        for (symbols, factor) in terms {
            let times = if symbols.is_empty() || factor % divisor == 0 { factor.div_euclid(divisor) } else { 0 };
            rest.insert(symbols.clone(), if times == 0 { factor } else { factor.rem_euclid(divisor) });
            whole.insert(symbols, times);
        }
        Self::from_terms(whole) + Self::from_terms(rest).quotient(divisor)
    }

    pub(crate) fn min(&self, other: &Dim) -> Dim {
        self.ordered(other).map_or_else(|| self.extreme(other, Derived::Min), |[less, _]| less.clone())
    }

    pub(crate) fn max(&self, other: &Dim) -> Dim {
        self.ordered(other).map_or_else(|| self.extreme(other, Derived::Max), |[_, more]| more.clone())
    }

    /// Whether the value is at least `bound` in every run.
    pub(crate) fn is_at_least(&self, bound: i64) -> bool {
        self.known().map_or_else(|| self.proves(bound, PROOF_DEPTH), |value| value >= bound)
    }

    /// The size with others in place of its symbols.
    pub(crate) fn given(&self, value: &dyn Fn(&Symbol) -> Dim) -> Dim {
        let Self::Formula(terms) = self else { return self.clone() };
        let part = |terms: &Polynomial| dim(terms).given(value);
        let factor = |symbol: &Symbol| match symbol.derived() {
            Some(Derived::Quotient(terms, divisor)) => part(terms).div_floor(*divisor),
            Some(Derived::Min([a, b])) => part(a).min(&part(b)),
            Some(Derived::Max([a, b])) => part(a).max(&part(b)),
            None => value(symbol),
        };
        let term =
            |(symbols, &by): (&Vec<Symbol>, &i64)| symbols.iter().map(factor).fold(Self::Known(by), |a, b| a * b);
        terms.iter().map(term).fold(Self::Known(0), |sum, term| sum + term)
    }

    /// For a size whose constant term is from 0 up to the divisor.
    fn quotient(&self, divisor: i64) -> Dim {
        let Self::Formula(terms) = self else { return self.div_floor(divisor) };
        let constant = terms.get(&Vec::new()).copied().unwrap_or(0);
        let open: Vec<_> = terms.iter().filter(|(symbols, _)| !symbols.is_empty()).collect();
        if let [(symbols, &factor)] = open[..] {
            if factor < 0 && factor > i64::MIN {
                return (self * -1).div_ceil(divisor) * -1;
            }
            if factor > 1 && divisor % factor == 0 {
                return (Self::from_terms([(symbols.clone(), 1)].into()) + constant / factor)
                    .div_floor(divisor / factor);
            }
            if let ([only], 1) = (&symbols[..], factor)
                && let Some(Derived::Quotient(inner, first)) = only.derived()
                && let Some(both) = first.checked_mul(divisor)
            {
                return (dim(inner) + constant * first).div_floor(both);
            }
        }
        Derived::Quotient(Polynomial::clone(terms), divisor).into()
    }

    /// The two from the less to the greater, if that order holds in every run.
    fn ordered<'a>(&'a self, other: &'a Dim) -> Option<[&'a Dim; 2]> {
        let holds = |[less, more]: &[&Dim; 2]| match less.known().zip(more.known()) {
            Some((less, more)) => less <= more,
            None => (*more - *less).is_at_least(0),
        };
        [[self, other], [other, self]].into_iter().find(holds)
    }

    fn extreme(&self, other: &Dim, kind: fn([Polynomial; 2]) -> Derived) -> Dim {
        let Some(mut both) = self.terms().zip(other.terms()).map(<[_; 2]>::from) else { return Self::Unknown };
        for terms in &mut both {
            terms.retain(|_, factor| *factor != 0);
        }
        both.sort_by(|a, b| (a.keys().all(Vec::is_empty), a).cmp(&(b.keys().all(Vec::is_empty), b)));
        kind(both).into()
    }

    /// Where the least values of the terms don't show it, tries what is known of a derived size in its place.
    fn proves(&self, bound: i64, depth: usize) -> bool {
        let Self::Formula(terms) = self else { return self.known().is_some_and(|value| value >= bound) };
        if least(terms).is_some_and(|least| least >= bound) {
            return true;
        }
        if terms.keys().flatten().all(|symbol| symbol.derived().is_none()) {
            // With each symbol counted from its least value, `2*n*n-n` has no negative term left.
            let shifted = || self.given(&|symbol| Self::symbol(symbol.clone()) + symbol.least()) - bound;
            let is_positive = |terms: Polynomial| terms.values().all(|&factor| factor >= 0);
            return terms.keys().any(|symbols| symbols.len() > 1) && shifted().terms().is_some_and(is_positive);
        }
        let derived = terms.iter().filter_map(|(symbols, &factor)| match &symbols[..] {
            [only] => Some((only, only.derived()?, factor)),
            _ => None,
        });
        // The choice that must hold for both sides comes first, so that each side can make its own later choices.
        let is_choice = |derived: &Derived, factor: i64| matches!(derived, Derived::Max(_)) == (factor > 0);
        let first = derived.min_by_key(|&(_, derived, factor)| is_choice(derived, factor));
        let Some((symbol, derived, factor)) = first.filter(|_| depth > 0) else { return false };
        let rest = self - Self::symbol(symbol.clone()) * factor - bound;
        let holds_with = |side: &Polynomial| (&rest + dim(side) * factor).proves(0, depth - 1);
        match derived {
            Derived::Quotient(terms, divisor) => {
                let lost = if factor > 0 { divisor - 1 } else { 0 };
                (&rest * *divisor + (dim(terms) - lost) * factor).proves(1 - divisor, depth - 1)
            }
            Derived::Min(sides) | Derived::Max(sides) if is_choice(derived, factor) => sides.iter().any(holds_with),
            Derived::Min(sides) | Derived::Max(sides) => sides.iter().all(holds_with),
        }
    }
}

fn dim(terms: &Polynomial) -> Dim {
    Dim::from_terms(terms.clone())
}

/// A value that the sum is never below.
fn least(terms: &Polynomial) -> Option<i64> {
    let term = |(symbols, &factor): (&Vec<Symbol>, &i64)| match &symbols[..] {
        [] => Some(factor),
        _ if factor < 0 => None,
        [only] => only.least()?.checked_mul(factor),
        _ => symbols
            .iter()
            .try_fold(factor, |product, symbol| product.checked_mul(symbol.least().filter(|&least| least >= 0)?)),
    };
    terms.iter().try_fold(0i64, |sum, next| sum.checked_add(term(next)?))
}

impl Symbol {
    pub(super) fn derived(&self) -> Option<&Derived> {
        match self {
            Self::Derived(derived) => Some(derived),
            _ => None,
        }
    }

    fn least(&self) -> Option<i64> {
        match self.derived() {
            Some(Derived::Quotient(terms, divisor)) => Some(least(terms)?.div_euclid(*divisor)),
            Some(Derived::Min([a, b])) => Some(least(a)?.min(least(b)?)),
            Some(Derived::Max([a, b])) => least(a).max(least(b)),
            None => Some(matches!(self, Self::Input { .. }).into()),
        }
    }
}

impl Derived {
    pub(super) fn parts(&self) -> &[Polynomial] {
        match self {
            Self::Quotient(terms, _) => std::slice::from_ref(terms),
            Self::Min(sides) | Self::Max(sides) => sides,
        }
    }

    /// `None` if a size in it has no name.
    pub(super) fn text(&self) -> Option<String> {
        let operand =
            |terms: &Polynomial| Some(if terms.len() > 1 { format!("({})", text(terms)?) } else { text(terms)? });
        Some(match self {
            Self::Quotient(terms, divisor) if terms.get(&Vec::new()) == Some(&(divisor - 1)) => {
                format!("ceil({}/{divisor})", operand(&(dim(terms) - (divisor - 1)).terms()?)?)
            }
            Self::Quotient(terms, divisor) => format!("floor({}/{divisor})", operand(terms)?),
            Self::Min([a, b]) => format!("min({}, {})", text(a)?, text(b)?),
            Self::Max([a, b]) => format!("max({}, {})", text(a)?, text(b)?),
        })
    }

    /// The number of symbols in it, at any depth, with itself.
    fn weight(&self) -> usize {
        let symbols = self.parts().iter().flat_map(Polynomial::keys).flatten();
        1 + symbols.map(|symbol| symbol.derived().map_or(1, Self::weight)).sum::<usize>()
    }
}

impl From<Derived> for Dim {
    fn from(derived: Derived) -> Self {
        if derived.weight() > MOST_SYMBOLS { Self::Unknown } else { Self::symbol(Symbol::Derived(Arc::new(derived))) }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[test]
    fn derived_sizes_simplify() {
        let h = Dim::named("h");
        let seq = Dim::named("seq");
        let positions = seq.min(&512.into());
        for (dim, text) in [
            (h.div_ceil(2).div_ceil(2).div_ceil(8), "ceil(h/32)"),
            ((&h - 3).div_floor(2) + 1, "ceil(h/2)-1"),
            ((&h * 2 + 1).div_floor(4), "floor(h/2)"),
            ((&h + 1).div_floor(4), "floor((h+1)/4)"),
            (positions.clone(), "min(seq, 512)"),
            (positions.broadcast(&seq).unwrap(), "seq"),
            (h.broadcast(&seq).unwrap().broadcast(&h).unwrap(), "max(h, seq)"),
            ((h.div_ceil(32) * 2).broadcast(&h.div_ceil(16)).unwrap(), "2*ceil(h/32)"),
            ((&h * -1).div_floor(2), "-ceil(h/2)"),
            ((&h * &h * 2 - &h).max(&1.into()), "2*h*h-h"),
            (h.div_floor(2).min(&h), "floor(h/2)"),
        ] {
            assert_eq!(dim.to_string(), text);
        }
    }

    /// A random formula, and its value where the symbols have these.
    fn formula(rng: &mut Rng, depth: usize, symbols: &[(Symbol, i64)]) -> (Dim, i64) {
        if depth == 0 {
            let number = rng.i64(-4..9);
            let (symbol, value) = rng.choice(symbols).unwrap();
            return if rng.u8(..3) == 0 { (number.into(), number) } else { (Dim::symbol(symbol.clone()), *value) };
        }
        let [(a, x), (b, y)] = [depth - 1, rng.usize(..depth)].map(|depth| formula(rng, depth, symbols));
        let divisor = rng.i64(1..7);
        match rng.u8(..8) {
            0 => (a + b, x + y),
            1 => (a - b, x - y),
            2 => (a * b, x * y),
            3 => (a.min(&b), x.min(y)),
            4 => (a.max(&b), x.max(y)),
            5 => (a * divisor, x * divisor),
            6 => (a.div_floor(divisor), x.div_euclid(divisor)),
            _ => (a.div_ceil(divisor), (x + divisor - 1).div_euclid(divisor)),
        }
    }

    #[test]
    fn formulas_and_their_bounds_hold_for_any_sizes() {
        let rng = &mut Rng::with_seed(1);
        for round in 0..5000 {
            let symbols = [(Symbol::Input { id: 0, name: None }, rng.i64(1..12)), (Symbol::Inner(0), rng.i64(0..4))];
            let (dim, value) = formula(rng, 1 + round % 4, &symbols);
            let found =
                dim.given(&|symbol| symbols.iter().find(|(own, _)| own == symbol).map(|(_, value)| *value).into());
            assert!(dim == Dim::Unknown || found.is(value), "{dim:?} is {found}, not {value}");
            assert!(!dim.is_at_least(value + 1) && !(&dim * -1).is_at_least(1 - value), "{dim:?} can be {value}");
        }
    }
}

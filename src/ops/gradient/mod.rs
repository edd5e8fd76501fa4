//! The operators that gradients need beyond the ordinary ones.

mod fit;
mod ledger;
mod steer;

pub(crate) use self::fit::{SumTo, Upstream};
pub(crate) use self::ledger::Ledger;
pub(crate) use self::steer::Steer;

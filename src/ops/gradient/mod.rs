//! The operators that gradients need beyond the ordinary ones.

mod fit;
mod list;
mod mark;

pub(crate) use self::fit::{SumTo, Upstream};
pub(crate) use self::list::GradientList;
pub(crate) use self::mark::GradientMark;

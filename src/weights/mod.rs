//! A model's weights, which all its prepared graphs, sessions and gradients share.
//!
//! Each preparation imports the graph anew, so the [`WeightStore`] knows weights by an [`Id`] that is the same every
//! time. Under it, the store keeps whatever has been made of them: packed forms, and what rules have found out about
//! their values. A large [`Constant`] is computed only if the store lacks what is wanted of it.

mod constant;
mod store;

pub(crate) use self::constant::Constant;
pub(crate) use self::store::{Id, WeightStore};

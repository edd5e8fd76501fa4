//! The walk from the fetches to our graph, in four steps:
//!
//! 1. `inline` collects what the fetches need into one flat graph. It inlines calls, and spells `If`, `Case` and `While`
//!    as TensorFlow 1 does, with switches and merges, so that one mechanism serves both.
//! 2. `structure` finds the branch or loop that each node is in.
//! 3. `schedule` orders the nodes and constructs of each block.
//! 4. `emit` applies the rules.

mod arrays;
mod calls;
mod emit;
#[cfg(feature = "cli")]
mod excerpt;
mod flat;
mod gradients;
mod inline;
mod outline;
mod pipeline;
mod schedule;
mod special;
mod structure;
mod survey;
mod trace;
mod variables;

pub(super) use self::calls::{Address, Part};
pub(super) use self::emit::{Emitter, Scheduled};
#[cfg(feature = "cli")]
pub(super) use self::excerpt::excerpt;
pub(super) use self::flat::{Flat, FlatNode, Kind};
pub(super) use self::inline::inline;
pub(super) use self::outline::outline;
pub(super) use self::pipeline::pipeline_fact;
pub(super) use self::structure::Structure;
pub(super) use self::trace::Tracer;
pub(super) use self::variables::{Variables, is_variable};

//! Builds `tf.Example` records by the features that a model's graph parses.

mod encode;
mod json;
mod schema;

pub(crate) use self::encode::{Values, storable};
pub(crate) use self::schema::{Feature, Schema, Schemas};

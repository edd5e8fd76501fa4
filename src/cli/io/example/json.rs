//! Records from JSON objects, whose keys are features.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde_json::value::RawValue;

use super::{Feature, Schema, Values};
use crate::cli::io::literal;
use crate::error::Error;
use crate::graph::Fact;

impl Schema {
    /// Keys that are no features are left aside, as a label or an identifier would be.
    pub(crate) fn encode_object(&self, object: &RawValue) -> Result<Bytes> {
        let entries = literal::entries(object).context("a record is written as an object")?;
        ensure!(
            entries.is_empty() || entries.keys().any(|key| self.has(key)),
            Error::input("none of the object's keys is a feature of the model")
                .with_hint("`defrost inspect` lists them")
        );
        self.encode(|_, feature| entries.get(&feature.name).map_or(Ok(None), |json| feature.values_in(json)))
    }
}

impl Feature {
    /// One value, an array of them, or `null` for none. A list with steps is an array of values or of arrays.
    pub(crate) fn values_in(&self, json: &RawValue) -> Result<Values> {
        let steps = match json.get() {
            "null" => return Ok(None),
            _ if self.has_steps => literal::items(json).context("its steps are written as an array")?,
            _ => vec![json],
        };
        steps.into_iter().map(|step| literal::decode(step, &Fact::any(self.dtype))).collect::<Result<_>>().map(Some)
    }
}

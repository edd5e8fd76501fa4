//! Serialises records.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use fastrand::Rng;
use prost::Message;

use super::{Feature, Schema};
use crate::cli::io::random;
use crate::graph::Dim;
use crate::tensor::{DType, Tensor};

mod proto {
    include!("../../../../proto/generated/example.rs");
}

/// A feature's values in one record: one tensor, or one for each step. `None` leaves the feature out.
pub(crate) type Values = Option<Vec<Tensor>>;

impl Schema {
    /// One record, with what `values_of` gives for each feature and its index.
    pub(crate) fn encode(&self, mut values_of: impl FnMut(usize, &Feature) -> Result<Values>) -> Result<Bytes> {
        let mut record = proto::Record { features: Some(Default::default()), lists: None };
        for (index, feature) in self.0.iter().enumerate() {
            let added = values_of(index, feature).and_then(|values| add(&mut record, feature, values));
            added.with_context(|| format!("the feature `{}` ({})", feature.name, feature.fact()))?;
        }
        Ok(record.encode_to_vec().into())
    }

    /// Records in which each feature has a value, and a list has one step.
    pub(crate) fn random(&self, shape: &[usize], rng: &mut Rng) -> Result<Tensor> {
        let mut draw = |_, feature: &Feature| {
            let shape: Vec<usize> = feature.dims.iter().map(|dim| dim.size().unwrap_or(1)).collect();
            Ok(Some(vec![random::tensor(&feature.name, feature.dtype, &shape, rng)?]))
        };
        let count = crate::tensor::checked_len(DType::String, shape)?;
        Ok(Tensor::from_shared_strings(shape, (0..count).map(|_| self.encode(&mut draw)).collect::<Result<_>>()?)?)
    }
}

fn add(record: &mut proto::Record, feature: &Feature, values: Values) -> Result<()> {
    let Some(values) = values else {
        ensure!(!feature.is_required, "it has no value, and the model has no default for it");
        return Ok(());
    };
    let count = Dim::product(&feature.dims[..]).size();
    let mut steps = Vec::new();
    for values in &values {
        ensure!(count.is_none_or(|count| count == values.len()), "it is given {} values", values.len());
        steps.push(message(values)?);
    }
    let name = feature.name.clone();
    if feature.has_steps {
        record.lists.get_or_insert_default().by_key.insert(name, proto::FeatureList { steps });
    } else {
        record.features.get_or_insert_default().by_key.extend(steps.pop().map(|values| (name, values)));
    }
    Ok(())
}

fn message(values: &Tensor) -> Result<proto::Feature> {
    use proto::feature::{Floats, Integers, Kind, Strings};

    let kind = match values.dtype() {
        DType::String => Kind::Strings(Strings { values: values.strings()?.to_vec() }),
        DType::F32 => Kind::Floats(Floats { values: values.values().to_vec() }),
        _ => Kind::Integers(Integers { values: values.ints()? }),
    };
    Ok(proto::Feature { kind: Some(kind) })
}

/// The records in a form that NumPy's files can keep, which drop the zero bytes at a string's end. A record that ends
/// in one gains a last feature that no model reads.
pub(crate) fn storable(records: &Tensor) -> Result<Tensor> {
    let by_key = [("defrost/end".to_owned(), message(&Tensor::vector(&[1i64]))?)].into();
    let end = proto::Record { features: Some(proto::Features { by_key }), lists: None }.encode_to_vec();
    let closed = |record: &[u8]| if record.ends_with(&[0]) { [record, &end].concat() } else { record.to_vec() };
    Ok(Tensor::from_strings(records.shape(), records.as_strings()?.map(closed))?)
}

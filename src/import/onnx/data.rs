//! Decodes files that hold one value, as those of ONNX's test data do.

use bytes::Bytes;
use prost::Message;

use super::external::ExternalFiles;
use super::proto::{MapProto, SequenceProto, TensorProto};
use super::tensor::{sparse_tensor, tensor};
use super::types::dtype;
use crate::error::{Error, Result, ensure};
use crate::tensor::{DType, Tensor};

/// Gives the value's name too. The file does not say which message it holds, so the expected type has to.
pub(crate) fn decode_value(bytes: Bytes, expected: DType) -> Result<(String, Tensor)> {
    match expected {
        DType::Sequence | DType::Optional => {
            let proto = SequenceProto::decode(bytes).map_err(Error::invalid)?;
            container(expected, &proto).map(|value| (proto.name, value))
        }
        DType::Map => {
            let proto = MapProto::decode(bytes).map_err(Error::invalid)?;
            map(&proto).map(|value| (proto.name, value))
        }
        _ => {
            let proto = TensorProto::decode(bytes).map_err(Error::invalid)?;
            tensor(&proto, &ExternalFiles::default()).map(|value| (proto.name, value))
        }
    }
}

fn items(proto: &SequenceProto) -> Result<Vec<Tensor>> {
    let files = ExternalFiles::default();
    (proto.tensor_values.iter().map(|item| tensor(item, &files)))
        .chain(proto.sparse_tensor_values.iter().map(|item| sparse_tensor(item, &files)))
        .chain(proto.sequence_values.iter().map(|item| container(DType::Sequence, item)))
        .chain(proto.map_values.iter().map(map))
        .chain(proto.optional_values.iter().map(|item| container(DType::Optional, item)))
        .collect()
}

fn container(kind: DType, proto: &SequenceProto) -> Result<Tensor> {
    let items = items(proto)?;
    ensure!(kind == DType::Sequence || items.len() <= 1, "an optional holds {} values", items.len());
    Ok(Tensor::container(kind, items))
}

fn map(proto: &MapProto) -> Result<Tensor> {
    let keys = match dtype(proto.key_type)? {
        DType::String => Tensor::from_shared_strings(&[proto.string_keys.len()], proto.string_keys.clone())?,
        integer => Tensor::vector(&proto.keys).cast(integer)?,
    };
    let values = proto.values.as_ref().map_or(Ok(Vec::new()), items)?;
    let dtype = values.first().map_or(DType::F32, Tensor::dtype);
    let shape = [keys.len()];
    let is_alike = |value: &Tensor| value.dtype() == dtype && value.len() == 1;
    ensure!(values.iter().all(is_alike), "the values of a map must be single elements of one type");
    let values = match dtype {
        DType::String => {
            Tensor::from_shared_strings(&shape, values.iter().flat_map(Tensor::strings).flatten().cloned().collect())?
        }
        _ => Tensor::from_bytes(dtype, &shape, values.iter().flat_map(Tensor::bytes).copied().collect())?,
    };
    Ok(Tensor::container(DType::Map, vec![keys, values]))
}

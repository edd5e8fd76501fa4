//! Decodes TensorFlow's element types, tensors and attributes.

use bytes::Bytes;
use half::{bf16, f16};
use prost::Message;

use super::proto::attr_value::{ListValue, Value};
use super::proto::{AttrValue, TensorProto, TensorShapeProto};
use crate::error::{Error, Result, ensure};
use crate::import::attributes::{Attribute, fixed_shape};
use crate::limits;
use crate::tensor::{DType, Element, Tensor, checked_len};

pub(super) fn dtype(code: i32) -> Result<DType> {
    // The type of a reference to a variable is its value's plus 100, and a quantised type is stored as its integer.
    Ok(match code % 100 {
        1 => DType::F32,
        2 => DType::F64,
        3 | 13 => DType::I32,
        4 | 12 => DType::U8,
        5 | 15 => DType::I16,
        6 | 11 => DType::I8,
        7 => DType::String,
        8 => DType::C64,
        9 => DType::I64,
        10 => DType::Bool,
        14 => DType::BF16,
        16 | 17 => DType::U16,
        18 => DType::C128,
        19 => DType::F16,
        // A handle is the name of its variable or table.
        20 => DType::String,
        // A variant is a list or an optional.
        21 => DType::Unknown,
        22 => DType::U32,
        23 => DType::U64,
        _ => return Err(Error::unsupported(format_args!("TensorFlow's element type {code} is not supported"))),
    })
}

pub(super) fn shape(proto: &TensorShapeProto) -> Option<Vec<i64>> {
    (!proto.unknown_rank).then(|| proto.dim.iter().map(|dim| dim.size).collect())
}

/// The shape of a tensor whose values are in a file. A scalar's may be left out.
pub(super) fn stored_shape(proto: Option<&TensorShapeProto>) -> Result<Vec<usize>> {
    fixed_shape(proto.map_or(Some(Vec::new()), shape))
}

/// Decodes a file that holds one `TensorProto`.
pub(crate) fn decode_tensor(bytes: Bytes) -> Result<Tensor> {
    tensor(&TensorProto::decode(bytes).map_err(Error::invalid)?)
}

fn tensor(proto: &TensorProto) -> Result<Tensor> {
    let shape = stored_shape(proto.tensor_shape.as_ref())?;
    let dtype = dtype(proto.dtype)?;
    if !proto.tensor_content.is_empty() {
        return match dtype {
            DType::String => Tensor::from_shared_strings(&shape, packed_strings(proto, checked_len(dtype, &shape)?)?),
            _ => Tensor::from_bytes(dtype, &shape, proto.tensor_content.clone()),
        };
    }
    let bits = || proto.half_val.iter().map(|&bits| bits as u16);
    let listed = match dtype {
        DType::String => return fill_strings(&proto.string_val, &shape),
        DType::F32 => Tensor::vector(&proto.float_val),
        DType::F64 => Tensor::vector(&proto.double_val),
        DType::I64 => Tensor::vector(&proto.int64_val),
        DType::U32 => Tensor::vector(&proto.uint32_val),
        DType::U64 => Tensor::vector(&proto.uint64_val),
        DType::Bool => Tensor::vector(&proto.bool_val),
        DType::F16 => Tensor::vector(&bits().map(f16::from_bits).collect::<Vec<_>>()),
        DType::BF16 => Tensor::vector(&bits().map(bf16::from_bits).collect::<Vec<_>>()),
        DType::C64 => pairs(&proto.scomplex_val, dtype)?,
        DType::C128 => pairs(&proto.dcomplex_val, dtype)?,
        _ => Tensor::vector(&proto.int_val).cast(dtype)?,
    };
    fill(&listed, &shape)
}

fn pairs<T: Element>(parts: &[T], dtype: DType) -> Result<Tensor> {
    Tensor::vector(parts).reinterpreted(dtype, &[parts.len() / 2])
}

/// A short list's last value repeats, and an empty list means zeros.
fn fill(listed: &Tensor, shape: &[usize]) -> Result<Tensor> {
    if listed.len() >= checked_len(listed.dtype(), shape)? {
        return listed.window(0, shape);
    }
    let mut tensor = Tensor::zeros(listed.dtype(), shape)?;
    if !listed.is_empty() {
        let last = listed.window(listed.len() - 1, &[])?;
        let (start, rest) = tensor.bytes_mut().split_at_mut(listed.bytes().len());
        start.copy_from_slice(listed.bytes());
        rest.chunks_mut(last.bytes().len()).for_each(|slot| slot.copy_from_slice(last.bytes()));
    }
    Ok(tensor)
}

fn fill_strings(listed: &[Bytes], shape: &[usize]) -> Result<Tensor> {
    let mut strings = listed.to_vec();
    let len = checked_len(DType::String, shape)?;
    limits::afford(len * size_of::<Bytes>())?;
    strings.resize(len, listed.last().cloned().unwrap_or_default());
    Tensor::from_shared_strings(shape, strings)
}

/// All the lengths, as varints, and then all the bytes.
fn packed_strings(proto: &TensorProto, count: usize) -> Result<Vec<Bytes>> {
    let mut rest = proto.tensor_content.clone();
    let lengths: Result<Vec<_>, _> = (0..count).map(|_| prost::decode_length_delimiter(&mut rest)).collect();
    let take = |length: usize| {
        ensure!(length <= rest.len(), "a string runs past the end of its tensor");
        Ok(rest.split_to(length))
    };
    lengths.map_err(Error::invalid)?.into_iter().map(take).collect()
}

pub(super) fn attribute(proto: &AttrValue) -> Attribute {
    match &proto.value {
        Some(Value::List(list)) => Attribute::List(items(list)),
        Some(Value::S(bytes)) => Attribute::Bytes(bytes.clone()),
        Some(Value::I(number)) => Attribute::Int(*number),
        Some(Value::F(number)) => Attribute::Float((*number).into()),
        Some(Value::B(truth)) => Attribute::Int((*truth).into()),
        Some(Value::Type(code)) => dtype(*code).map(Attribute::Type).into(),
        Some(Value::Shape(proto)) => Attribute::Shape(shape(proto)),
        Some(Value::Tensor(proto)) => tensor(proto).map(Attribute::Tensor).into(),
        Some(Value::Func(_) | Value::Placeholder(_)) => Attribute::Broken(Error::unsupported("it is a function")),
        None => Attribute::List(Vec::new()),
    }
}

fn items(list: &ListValue) -> Vec<Attribute> {
    let mut items: Vec<Attribute> = list.s.iter().cloned().map(Attribute::Bytes).collect();
    items.extend(list.i.iter().map(|&number| Attribute::Int(number)));
    items.extend(list.f.iter().map(|&number| Attribute::Float(number.into())));
    items.extend(list.b.iter().map(|&truth| Attribute::Int(truth.into())));
    items.extend(list.r#type.iter().map(|&code| Attribute::from(dtype(code).map(Attribute::Type))));
    items.extend(list.shape.iter().map(|proto| Attribute::Shape(shape(proto))));
    items.extend(list.tensor.iter().map(|proto| Attribute::from(tensor(proto).map(Attribute::Tensor))));
    items
}

#[cfg(feature = "cli")]
pub(super) fn type_code(wanted: DType) -> Result<i32> {
    // The plain types are preferred to the quantised ones that are stored like them.
    let code = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 14, 17, 18, 19, 22, 23]
        .into_iter()
        .find(|&code| dtype(code).ok() == Some(wanted));
    code.ok_or_else(|| Error::unsupported(format_args!("TensorFlow has no tensors of {wanted}")))
}

#[cfg(feature = "cli")]
pub(super) fn shape_proto(tensor: &Tensor) -> TensorShapeProto {
    let dim = |&size: &usize| super::proto::tensor_shape_proto::Dim { size: size as i64 };
    TensorShapeProto { dim: tensor.shape().iter().map(dim).collect(), unknown_rank: false }
}

#[cfg(feature = "cli")]
pub(super) fn tensor_proto(tensor: &Tensor) -> Result<TensorProto> {
    Ok(TensorProto {
        dtype: type_code(tensor.dtype())?,
        tensor_shape: Some(shape_proto(tensor)),
        tensor_content: tensor.as_bytes().map(Bytes::copy_from_slice).unwrap_or_default(),
        string_val: tensor.strings().unwrap_or_default().to_vec(),
        ..TensorProto::default()
    })
}

//! ONNX's element types, and the types that a file declares for its values.

use super::proto::{TypeProto, tensor_shape_proto};
use crate::error::{Error, Result};
use crate::graph::{Dim, Fact};
use crate::tensor::DType;

pub(super) fn dtype(code: i32) -> Result<DType> {
    Ok(match code {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        8 => DType::String,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        14 => DType::C64,
        15 => DType::C128,
        16 => DType::BF16,
        17 => DType::F8E4M3FN,
        18 => DType::F8E4M3FNUZ,
        19 => DType::F8E5M2,
        20 => DType::F8E5M2FNUZ,
        21 => DType::U4,
        22 => DType::I4,
        23 => DType::F4E2M1,
        24 => DType::F8E8M0,
        25 => DType::U2,
        26 => DType::I2,
        27 => DType::F6E2M3,
        28 => DType::F6E3M2,
        _ => return Err(Error::unsupported(format_args!("ONNX's element type {code} is not supported"))),
    })
}

/// What a declared type says; anything, if there is none.
pub(super) fn fact(proto: Option<&TypeProto>) -> Fact {
    let container = |kind, item: Option<&TypeProto>| Fact::container(kind, &fact(item));
    let tensor = match proto {
        Some(TypeProto { tensor_type: Some(tensor), .. } | TypeProto { sparse_tensor_type: Some(tensor), .. }) => {
            tensor
        }
        Some(TypeProto { sequence_type: Some(list), .. }) => {
            return container(DType::Sequence, list.elem_type.as_deref());
        }
        Some(TypeProto { optional_type: Some(list), .. }) => {
            return container(DType::Optional, list.elem_type.as_deref());
        }
        Some(TypeProto { map_type: Some(_), .. }) => return Fact::scalar(DType::Map),
        _ => return Fact::any(DType::Unknown),
    };
    let dim = |dim: &tensor_shape_proto::Dimension| match dim.dim_value {
        Some(size @ 0..) => Dim::Known(size),
        _ if dim.dim_param.is_empty() => Dim::Unknown,
        _ => Dim::named(&dim.dim_param),
    };
    let dims = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(dim).collect());
    Fact::with_dims(dtype(tensor.elem_type).unwrap_or(DType::Unknown), dims)
}

/// The type that an attribute gives by its number, if it is a supported one.
pub(crate) fn type_of_code(code: i64) -> Option<DType> {
    dtype(code.try_into().ok()?).ok()
}

/// A declared type in ONNX's notation, such as `seq(tensor(float))`.
pub(super) fn type_name(proto: &TypeProto) -> Option<String> {
    let element = |code| {
        Some(match dtype(code).ok()? {
            DType::F32 => "float".to_owned(),
            DType::F64 => "double".to_owned(),
            DType::F8E8M0 => "float8e8m0".to_owned(),
            DType::F4E2M1 => "float4e2m1".to_owned(),
            other => other.to_string().replace('_', ""),
        })
    };
    let inner = |proto: &Option<Box<TypeProto>>| type_name(proto.as_ref()?);
    Some(match proto {
        TypeProto { tensor_type: Some(tensor), .. } => format!("tensor({})", element(tensor.elem_type)?),
        TypeProto { sparse_tensor_type: Some(tensor), .. } => format!("sparse_tensor({})", element(tensor.elem_type)?),
        TypeProto { sequence_type: Some(list), .. } => format!("seq({})", inner(&list.elem_type)?),
        TypeProto { optional_type: Some(list), .. } => format!("optional({})", inner(&list.elem_type)?),
        TypeProto { map_type: Some(map), .. } => format!("map({},{})", element(map.key_type)?, inner(&map.value_type)?),
        _ => return None,
    })
}

/// Declares a tensor like this one.
#[cfg(feature = "cli")]
pub(super) fn type_proto(like: &crate::Tensor) -> Result<TypeProto> {
    use super::proto::{TensorShapeProto, type_proto};

    let code = (1..i32::from(u8::MAX)).find(|&code| dtype(code).is_ok_and(|dtype| dtype == like.dtype()));
    let elem_type = code.ok_or_else(|| Error::unsupported(format_args!("{like:?} is no tensor")))?;
    let dim = |&size: &usize| tensor_shape_proto::Dimension { dim_value: Some(size as i64), dim_param: String::new() };
    let shape = Some(TensorShapeProto { dim: like.shape().iter().map(dim).collect() });
    Ok(TypeProto { tensor_type: Some(type_proto::Tensor { elem_type, shape }), ..TypeProto::default() })
}

//! Between `TensorProto` and the library's tensors.

use bytes::{Buf, Bytes};
use defrost::{DType, Tensor};
use tonic::Status;

use crate::error::{Result, invalid, of_library};
use crate::proto::tensor_shape_proto::Dim;
use crate::proto::{DataType, TensorProto, TensorShapeProto};

/// What a string takes in memory besides its bytes.
pub(crate) const STRING_BYTES: usize = 64;

/// With the bytes of one element. A quantised type is held as its integer type, which comes before it here.
const TYPES: [(DataType, DType, usize); 23] = [
    (DataType::DtFloat, DType::F32, 4),
    (DataType::DtDouble, DType::F64, 8),
    (DataType::DtHalf, DType::F16, 2),
    (DataType::DtBfloat16, DType::BF16, 2),
    (DataType::DtFloat8E5m2, DType::F8E5M2, 1),
    (DataType::DtFloat8E4m3fn, DType::F8E4M3FN, 1),
    (DataType::DtInt8, DType::I8, 1),
    (DataType::DtInt16, DType::I16, 2),
    (DataType::DtInt32, DType::I32, 4),
    (DataType::DtInt64, DType::I64, 8),
    (DataType::DtUint8, DType::U8, 1),
    (DataType::DtUint16, DType::U16, 2),
    (DataType::DtUint32, DType::U32, 4),
    (DataType::DtUint64, DType::U64, 8),
    (DataType::DtBool, DType::Bool, 1),
    (DataType::DtString, DType::String, STRING_BYTES),
    (DataType::DtComplex64, DType::C64, 8),
    (DataType::DtComplex128, DType::C128, 16),
    (DataType::DtQint8, DType::I8, 1),
    (DataType::DtQuint8, DType::U8, 1),
    (DataType::DtQint16, DType::I16, 2),
    (DataType::DtQuint16, DType::U16, 2),
    (DataType::DtQint32, DType::I32, 4),
];

pub(crate) fn data_type(dtype: DType) -> Option<DataType> {
    TYPES.iter().find(|row| row.1 == dtype).map(|row| row.0)
}

/// The memory of a tensor, as if none of its axes were empty: JSON spells out every empty row.
pub(crate) fn weight(tensor: &Tensor) -> usize {
    if let Ok(items) = tensor.items() {
        return items.iter().map(|item| weight(item).saturating_add(STRING_BYTES)).fold(0, usize::saturating_add);
    }
    let width = TYPES.iter().find(|row| row.1 == tensor.dtype()).map_or(1, |row| row.2);
    let text: usize = tensor.as_strings().map_or(0, |strings| strings.map(<[u8]>::len).sum());
    let rows = tensor.shape().iter().take_while(|&&size| size > 0);
    rows.fold(width, |bytes, &size| bytes.saturating_mul(size)).saturating_add(text)
}

/// A `TensorProto` whose type and shape are sound.
pub(crate) struct Incoming {
    proto: TensorProto,
    dtype: DType,
    width: usize,
    shape: Vec<usize>,
    len: usize,
}

impl Incoming {
    pub(crate) fn new(proto: TensorProto) -> Result<Self> {
        let known = TYPES.iter().find(|row| row.0 == proto.dtype());
        let &(_, dtype, width) =
            known.ok_or_else(|| invalid(format_args!("its dtype {} can't be fed", proto.dtype)))?;
        let declared = proto.tensor_shape.as_ref();
        let sizes = declared.iter().flat_map(|shape| &shape.dim).map(|dim| usize::try_from(dim.size).ok());
        let has_unknown_rank = declared.is_some_and(|shape| shape.unknown_rank);
        let shape = match sizes.collect::<Option<Vec<usize>>>() {
            Some(shape) if !has_unknown_rank => shape,
            _ => return Err(invalid("its shape is not fully known")),
        };
        let len = shape.iter().fold(1, |len: usize, &size| len.saturating_mul(size));
        Ok(Self { proto, dtype, width, shape, len })
    }

    /// The memory that decoding will take. A few values may stand for many.
    pub(crate) fn new_bytes(&self) -> usize {
        let repeated = self.proto.string_val.last().filter(|_| self.len > self.proto.string_val.len());
        match self.dtype {
            DType::String => self.len.saturating_mul(self.width + repeated.map_or(0, Bytes::len)),
            _ if self.proto.tensor_content.is_empty() => self.len.saturating_mul(self.width),
            _ => 0,
        }
    }

    /// Call it only if [`Self::new_bytes`] can be afforded.
    pub(crate) fn decode(self) -> Result<Tensor> {
        let tensor = match self.dtype {
            DType::String => Tensor::from_strings(&self.shape, self.strings()?),
            _ if self.proto.tensor_content.is_empty() => Tensor::over_bytes(self.dtype, &self.shape, self.packed()?),
            _ => Tensor::over_bytes(self.dtype, &self.shape, self.proto.tensor_content),
        };
        tensor.map_err(of_library)
    }

    fn strings(&self) -> Result<Vec<Bytes>> {
        let mut content = self.proto.tensor_content.clone();
        if content.is_empty() {
            let mut strings = self.proto.string_val.clone();
            self.check_count(strings.len())?;
            strings.resize(self.len, strings.last().cloned().unwrap_or_default());
            return Ok(strings);
        }
        // All lengths come first, and then all bytes.
        let misfit = || invalid("its tensor_content does not hold as many strings as its shape says");
        let lengths = (0..self.len).map(|_| prost::decode_length_delimiter(&mut content).map_err(|_| misfit()));
        let lengths: Vec<usize> = lengths.collect::<Result<_>>()?;
        if lengths.iter().try_fold(0, |sum: usize, &length| sum.checked_add(length)) != Some(content.remaining()) {
            return Err(misfit());
        }
        Ok(lengths.into_iter().map(|length| content.split_to(length)).collect())
    }

    /// The list of values as little-endian bytes, filled up with the last one.
    fn packed(&self) -> Result<Vec<u8>> {
        let proto = &self.proto;
        let mut bytes = match self.dtype {
            DType::F32 => pack(&proto.float_val, f32::to_le_bytes),
            DType::F64 => pack(&proto.double_val, f64::to_le_bytes),
            DType::C64 => pack(&proto.scomplex_val, f32::to_le_bytes),
            DType::C128 => pack(&proto.dcomplex_val, f64::to_le_bytes),
            DType::I32 => pack(&proto.int_val, i32::to_le_bytes),
            DType::I64 => pack(&proto.int64_val, i64::to_le_bytes),
            DType::U32 => pack(&proto.uint32_val, u32::to_le_bytes),
            DType::U64 => pack(&proto.uint64_val, u64::to_le_bytes),
            DType::Bool => pack(&proto.bool_val, |flag| [u8::from(flag)]),
            DType::I8 => pack(&narrow(&proto.int_val)?, i8::to_le_bytes),
            DType::U8 => narrow(&proto.int_val)?,
            DType::I16 => pack(&narrow(&proto.int_val)?, i16::to_le_bytes),
            DType::U16 => pack(&narrow(&proto.int_val)?, u16::to_le_bytes),
            DType::F16 | DType::BF16 => pack(&narrow(&proto.half_val)?, u16::to_le_bytes),
            _ => proto.float8_val.to_vec(),
        };
        if !bytes.len().is_multiple_of(self.width) {
            return Err(invalid("its last complex number lacks the imaginary part"));
        }
        let count = bytes.len() / self.width;
        self.check_count(count)?;
        let last = bytes.rchunks(self.width).next().map_or_else(|| vec![0; self.width], <[u8]>::to_vec);
        bytes.extend(last.repeat(self.len - count));
        Ok(bytes)
    }

    fn check_count(&self, count: usize) -> Result<()> {
        if count > self.len {
            return Err(invalid(format_args!("it has {count} values, but its shape is {:?}", self.shape)));
        }
        // Values in the list of another type would silently become zeros.
        if count == 0 && self.has_values() {
            return Err(invalid(format_args!(
                "its values are not in the list for {}",
                self.proto.dtype().as_str_name()
            )));
        }
        Ok(())
    }

    fn has_values(&self) -> bool {
        let header =
            TensorProto { dtype: self.proto.dtype, tensor_shape: self.proto.tensor_shape.clone(), ..<_>::default() };
        self.proto != header
    }
}

fn pack<T: Copy, const N: usize>(values: &[T], to_bytes: impl Fn(T) -> [u8; N]) -> Vec<u8> {
    values.iter().map(|&value| to_bytes(value)).collect::<Vec<_>>().into_flattened()
}

fn narrow<T: TryFrom<i32>>(values: &[i32]) -> Result<Vec<T>> {
    let narrow = |&value| T::try_from(value).map_err(|_| invalid(format_args!("{value} does not fit its type")));
    values.iter().map(narrow).collect()
}

/// The values go into the list of their type, since clients read TensorFlow Serving's from there.
pub(crate) fn encode(tensor: &Tensor) -> Result<TensorProto> {
    let dtype = data_type(tensor.dtype()).ok_or_else(|| {
        Status::unimplemented(format!("a TensorProto can't hold a {}: leave it out with output_filter", tensor.dtype()))
    })?;
    let dim = tensor.shape().iter().map(|&size| Dim { size: size as i64, name: String::new() }).collect();
    let tensor_shape = Some(TensorShapeProto { dim, unknown_rank: false });
    let mut proto = TensorProto { dtype: dtype.into(), tensor_shape, ..TensorProto::default() };
    if let Ok(strings) = tensor.as_strings() {
        proto.string_val = strings.map(Bytes::copy_from_slice).collect();
        return Ok(proto);
    }
    let bytes = tensor.as_bytes().map_err(of_library)?;
    match tensor.dtype() {
        DType::F32 => proto.float_val = unpack(bytes, f32::from_le_bytes),
        DType::F64 => proto.double_val = unpack(bytes, f64::from_le_bytes),
        DType::C64 => proto.scomplex_val = unpack(bytes, f32::from_le_bytes),
        DType::C128 => proto.dcomplex_val = unpack(bytes, f64::from_le_bytes),
        DType::I32 => proto.int_val = unpack(bytes, i32::from_le_bytes),
        DType::I64 => proto.int64_val = unpack(bytes, i64::from_le_bytes),
        DType::U32 => proto.uint32_val = unpack(bytes, u32::from_le_bytes),
        DType::U64 => proto.uint64_val = unpack(bytes, u64::from_le_bytes),
        DType::Bool => proto.bool_val = unpack(bytes, |[byte]| byte != 0),
        DType::I8 => proto.int_val = unpack(bytes, |bytes| i8::from_le_bytes(bytes).into()),
        DType::U8 => proto.int_val = unpack(bytes, |[byte]| byte.into()),
        DType::I16 => proto.int_val = unpack(bytes, |bytes| i16::from_le_bytes(bytes).into()),
        DType::U16 => proto.int_val = unpack(bytes, |bytes| u16::from_le_bytes(bytes).into()),
        DType::F16 | DType::BF16 => proto.half_val = unpack(bytes, |bytes| u16::from_le_bytes(bytes).into()),
        _ => proto.float8_val = Bytes::copy_from_slice(bytes),
    }
    Ok(proto)
}

fn unpack<T, const N: usize>(bytes: &[u8], from_bytes: impl Fn([u8; N]) -> T) -> Vec<T> {
    bytes.as_chunks().0.iter().map(|&element| from_bytes(element)).collect()
}

//! Element types.

use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `bool`.
    Bool,
    /// `i8`.
    I8,
    /// `i16`.
    I16,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// `u8`.
    U8,
    /// `u16`.
    U16,
    /// `u32`.
    U32,
    /// `u64`.
    U64,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    BF16,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// A complex number of two `f32`.
    C64,
    /// A complex number of two `f64`.
    C128,
    /// A signed integer of 4 bits. Types of under 8 bits take a byte for each element.
    I4,
    /// An unsigned integer of 4 bits.
    U4,
    /// A signed integer of 2 bits.
    I2,
    /// An unsigned integer of 2 bits.
    U2,
    /// An 8-bit float with 4 bits of exponent, and no infinity.
    F8E4M3FN,
    /// An 8-bit float with 4 bits of exponent, and no infinity or negative zero.
    F8E4M3FNUZ,
    /// An 8-bit float with 5 bits of exponent.
    F8E5M2,
    /// An 8-bit float with 5 bits of exponent, and no infinity or negative zero.
    F8E5M2FNUZ,
    /// An 8-bit power of two.
    F8E8M0,
    /// A 6-bit float with 2 bits of exponent.
    F6E2M3,
    /// A 6-bit float with 3 bits of exponent.
    F6E3M2,
    /// A 4-bit float with 2 bits of exponent.
    F4E2M1,
    /// A string of bytes.
    String,
    /// A list of tensors: an ONNX sequence, or a TensorFlow list or tensor array.
    Sequence,
    /// One value or none.
    Optional,
    /// Keys and their values, as two vectors.
    Map,
    /// Not known before the model runs. No tensor has this type.
    Unknown,
}

impl DType {
    /// The bytes that one element takes, for the types that are stored packed.
    pub(crate) fn width(self) -> Option<usize> {
        match self {
            Self::Bool | Self::I8 | Self::U8 => Some(1),
            Self::I4 | Self::U4 | Self::I2 | Self::U2 | Self::F4E2M1 | Self::F6E2M3 | Self::F6E3M2 => Some(1),
            Self::F8E4M3FN | Self::F8E4M3FNUZ | Self::F8E5M2 | Self::F8E5M2FNUZ | Self::F8E8M0 => Some(1),
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => Some(2),
            Self::I32 | Self::U32 | Self::F32 => Some(4),
            Self::I64 | Self::U64 | Self::F64 | Self::C64 => Some(8),
            Self::C128 => Some(16),
            Self::String | Self::Sequence | Self::Optional | Self::Map | Self::Unknown => None,
        }
    }

    pub(crate) fn is_integer(self) -> bool {
        self.is_unsigned() || matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub(crate) fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    pub(crate) fn is_float(self) -> bool {
        self.is_short_float() || matches!(self, Self::F32 | Self::F64)
    }

    /// A float of 16 bits.
    pub(crate) fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// A float that is computed through `f32`.
    pub(crate) fn is_short_float(self) -> bool {
        self.is_half() || self.is_narrow_float()
    }

    /// The binary digits after the point of a float, or of a complex number's parts.
    pub(crate) fn fraction_digits(self) -> Option<u32> {
        match self.real_part() {
            Self::BF16 => Some(7),
            Self::F16 => Some(10),
            Self::F32 => Some(23),
            Self::F64 => Some(52),
            _ => None,
        }
    }

    pub(crate) fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// An integer or a float.
    pub(crate) fn is_real(self) -> bool {
        self.is_integer() || self.is_float()
    }

    pub(crate) fn is_number(self) -> bool {
        self.is_real() || self.is_complex()
    }

    /// Whether a gradient may flow through values of this type.
    pub(crate) fn has_gradient(self) -> bool {
        self.is_float() || self.is_complex() || self.is_container() || self == Self::Unknown
    }

    /// A value that holds other tensors.
    pub(crate) fn is_container(self) -> bool {
        matches!(self, Self::Sequence | Self::Optional | Self::Map)
    }

    /// The type of a complex number's parts; any other type as it is.
    pub(crate) fn real_part(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }
}

/// Types go by NumPy's names.
impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Bool => "bool",
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::U8 => "uint8",
            Self::U16 => "uint16",
            Self::U32 => "uint32",
            Self::U64 => "uint64",
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::C64 => "complex64",
            Self::C128 => "complex128",
            Self::I4 => "int4",
            Self::U4 => "uint4",
            Self::I2 => "int2",
            Self::U2 => "uint2",
            Self::F8E4M3FN => "float8_e4m3fn",
            Self::F8E4M3FNUZ => "float8_e4m3fnuz",
            Self::F8E5M2 => "float8_e5m2",
            Self::F8E5M2FNUZ => "float8_e5m2fnuz",
            Self::F8E8M0 => "float8_e8m0fnu",
            Self::F6E2M3 => "float6_e2m3fn",
            Self::F6E3M2 => "float6_e3m2fn",
            Self::F4E2M1 => "float4_e2m1fn",
            Self::String => "string",
            Self::Sequence => "sequence",
            Self::Optional => "optional",
            Self::Map => "map",
            Self::Unknown => "unknown",
        })
    }
}

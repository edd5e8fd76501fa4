//! NumPy's file of one array.

use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use ndarray::ArrayView;
use npyz::{Endianness, NpyHeader, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};

use crate::error::Error;
use crate::interchange::numpy::{as_stored, stored_dtype, unpadded};
use crate::tensor::{DType, Tensor, checked_len};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const LONGEST_HEADER: usize = 10_000;

const PACKED_TYPES: [(DType, TypeChar); 14] = [
    (DType::Bool, TypeChar::Bool),
    (DType::I8, TypeChar::Int),
    (DType::I16, TypeChar::Int),
    (DType::I32, TypeChar::Int),
    (DType::I64, TypeChar::Int),
    (DType::U8, TypeChar::Uint),
    (DType::U16, TypeChar::Uint),
    (DType::U32, TypeChar::Uint),
    (DType::U64, TypeChar::Uint),
    (DType::F16, TypeChar::Float),
    (DType::F32, TypeChar::Float),
    (DType::F64, TypeChar::Float),
    (DType::C64, TypeChar::Complex),
    (DType::C128, TypeChar::Complex),
];

/// NumPy pads byte strings with zeros to the length of the longest, and so can't tell a string's own last zeros from these.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Padding {
    /// Refuse an array in which even the longest string is followed by zeros, since they may be its own.
    #[default]
    Needed,
    /// Take all zeros at the ends for padding. This serves references, which are compared [`as_stored`].
    Any,
}

fn type_char(dtype: DType) -> Option<TypeChar> {
    PACKED_TYPES.iter().find(|(own, _)| *own == dtype).map(|&(_, kind)| kind)
}

pub(crate) fn load(path: &Path) -> Result<Tensor> {
    super::read(path, |bytes| read(&bytes[..], bytes.len() as u64, Padding::Any))
}

/// Reads an array that takes `file_len` bytes with its header.
pub(crate) fn read(mut reader: impl Read, file_len: u64, padding: Padding) -> Result<Tensor> {
    let (header, header_len) = read_header(&mut reader)?;
    let (dtype, element) = element_type(&header)?;
    let shape = header.shape().iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>()?;
    let len = checked_len(dtype, &shape)?;
    let width = element.num_bytes().filter(|&width| width > 0 || len == 0).context("its elements have no size")?;
    let wanted = (len as u64).saturating_mul(width as u64);
    let held = file_len.saturating_sub(header_len as u64);
    ensure!(wanted == held, "its header says {dtype} {shape:?}, which takes {wanted} bytes, but {held} follow");
    let mut data = Vec::new();
    reader.take(wanted + 1).read_to_end(&mut data)?;
    ensure!(data.len() as u64 == wanted, "it is truncated or damaged");
    if len == 0 {
        return Ok(Tensor::zeros(dtype, &shape)?);
    }

    let is_unicode = element.type_char() == TypeChar::UnicodeStr;
    if element.endianness() == Endianness::Big {
        let word = if is_unicode { size_of::<char>() } else { dtype.real_part().width().unwrap_or(1) };
        data.chunks_exact_mut(word).for_each(<[u8]>::reverse);
    }
    if header.order() == Order::Fortran {
        data = to_row_major(&data, &shape, width)?;
    }
    let data = Bytes::from(data);
    if dtype != DType::String {
        return Ok(Tensor::from_bytes(dtype, &shape, data)?);
    }
    // An array of empty strings has a width of 1 too.
    if padding == Padding::Needed && !is_unicode && width > 1 {
        ensure!(
            data.chunks_exact(width).any(|cell| !cell.ends_with(&[0])),
            Error::input("all its strings end in a zero byte, which may be their own or NumPy's padding").with_hint(
                "to drop the zeros, save `numpy.array(array.tolist())`; to keep them, use NAME=@FILE or JSON"
            )
        );
    }
    let decode = |cell| Ok(unpadded(if is_unicode { to_utf8(cell)? } else { data.slice_ref(cell) }));
    Ok(Tensor::from_shared_strings(&shape, data.chunks_exact(width).map(decode).collect::<Result<_>>()?)?)
}

/// Gives the header and its length. Its parser would trust the stated length, and recurse on any nesting.
fn read_header(reader: &mut impl Read) -> Result<(NpyHeader, usize)> {
    const TRUNCATED: &str = "its header is truncated";
    let mut header = vec![0; 12];
    reader.read_exact(&mut header).context(TRUNCATED)?;
    let (start, text_len) = match header.strip_prefix(MAGIC) {
        Some(&[1, _, a, b, ..]) => (10, u16::from_le_bytes([a, b]).into()),
        Some(&[_, _, a, b, c, d]) => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => bail!("it is not a NumPy array"),
    };
    ensure!((2..=LONGEST_HEADER).contains(&text_len), "its header claims to take {text_len} bytes");
    header.resize(start + text_len, 0);
    reader.read_exact(&mut header[12..]).context(TRUNCATED)?;
    let brackets = header[start..].iter().filter(|byte| b"{[(".contains(byte)).count();
    ensure!(brackets <= 2, "it is not an array of plain numbers or strings");
    Ok((NpyHeader::from_reader(&header[..]).context("its header is damaged")?, header.len()))
}

fn element_type(header: &NpyHeader) -> Result<(DType, TypeStr)> {
    let npyz::DType::Plain(element) = header.dtype() else { bail!("arrays of records are not supported") };
    let packed = |(dtype, kind): &&(DType, _)| *kind == element.type_char() && dtype.width() == element.num_bytes();
    let dtype = match element.type_char() {
        TypeChar::ByteStr | TypeChar::UnicodeStr => DType::String,
        TypeChar::Object => bail!(
            Error::unsupported("it holds pickled Python objects")
                .with_hint("for strings, save `array.astype(bytes)` or `array.astype(str)`")
        ),
        _ => PACKED_TYPES.iter().find(packed).with_context(|| format!("NumPy's type {element} is not supported"))?.0,
    };
    Ok((dtype, element))
}

fn to_row_major(data: &[u8], shape: &[usize], width: usize) -> Result<Vec<u8>> {
    let stored: Vec<usize> = shape.iter().rev().copied().chain([width]).collect();
    let axes: Vec<usize> = (0..shape.len()).rev().chain([shape.len()]).collect();
    Ok(ArrayView::from_shape(stored, data)?.permuted_axes(axes).iter().copied().collect())
}

fn to_utf8(utf32: &[u8]) -> Result<Bytes> {
    let text: Option<String> =
        utf32.as_chunks().0.iter().map(|&code| char::from_u32(u32::from_le_bytes(code))).collect();
    Ok(text.context("one of its strings is not valid Unicode")?.into())
}

/// The bytes that an element takes in a file.
pub(crate) fn stored_width(tensor: &Tensor) -> usize {
    let longest = || tensor.strings().unwrap_or_default().iter().map(Bytes::len).fold(1, usize::max);
    stored_dtype(tensor.dtype()).width().unwrap_or_else(longest)
}

pub(crate) fn write(mut writer: impl Write, tensor: &Tensor) -> Result<()> {
    ensure!(
        !tensor.strings().unwrap_or_default().iter().any(|string| string.ends_with(&[0])),
        Error::unsupported("one of its strings ends in a zero byte, which NumPy's files can't keep")
            .with_hint("save text to a .json file, and take other bytes from the library or from Python")
    );
    let width = stored_width(tensor);
    let tensor = as_stored(tensor)?;
    let kind = type_char(tensor.dtype()).unwrap_or(TypeChar::ByteStr);
    let byte_order = if width == 1 || kind == TypeChar::ByteStr { '|' } else { '<' };
    let element = npyz::DType::Plain(format!("{byte_order}{}{width}", kind.to_str()).parse()?);
    let shape: Vec<u64> = tensor.shape().iter().map(|&size| size as u64).collect();
    WriteOptions::new_header_only().dtype(element).shape(&shape).writer(&mut writer).write_header_only()?;
    if kind != TypeChar::ByteStr {
        return Ok(writer.write_all(tensor.bytes())?);
    }
    let padding = vec![0; width];
    for string in tensor.strings()? {
        writer.write_all(string)?;
        writer.write_all(&padding[string.len()..])?;
    }
    Ok(())
}

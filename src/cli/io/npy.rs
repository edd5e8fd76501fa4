//! NumPy's file of one array.

use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use ndarray::ArrayView;

pub(crate) use super::npy_header::MAGIC;
use super::npy_header::{Element, Header};
use crate::error::Error;
use crate::interchange::numpy::{as_stored, stored_dtype, unpadded};
use crate::tensor::{DType, Tensor, checked_len};

/// With NumPy's letter for each.
const PACKED_TYPES: [(DType, char); 14] = [
    (DType::Bool, 'b'),
    (DType::I8, 'i'),
    (DType::I16, 'i'),
    (DType::I32, 'i'),
    (DType::I64, 'i'),
    (DType::U8, 'u'),
    (DType::U16, 'u'),
    (DType::U32, 'u'),
    (DType::U64, 'u'),
    (DType::F16, 'f'),
    (DType::F32, 'f'),
    (DType::F64, 'f'),
    (DType::C64, 'c'),
    (DType::C128, 'c'),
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

fn type_char(dtype: DType) -> Option<char> {
    PACKED_TYPES.iter().find(|(own, _)| *own == dtype).map(|&(_, kind)| kind)
}

pub(crate) fn load(path: &Path) -> Result<Tensor> {
    super::read(path, |bytes| read(&bytes[..], bytes.len() as u64, Padding::Any))
}

/// Reads an array that takes `file_len` bytes with its header.
pub(crate) fn read(mut reader: impl Read, file_len: u64, padding: Padding) -> Result<Tensor> {
    let (Header { element, is_column_major, shape }, header_len) = Header::read(&mut reader)?;
    let dtype = element_type(element)?;
    let len = checked_len(dtype, &shape)?;
    let width = element.bytes();
    ensure!(width > 0 || len == 0, "its elements have no size");
    let wanted = (len as u64).saturating_mul(width as u64);
    let held = file_len.saturating_sub(header_len as u64);
    ensure!(wanted == held, "its header says {dtype} {shape:?}, which takes {wanted} bytes, but {held} follow");
    let mut data = Vec::new();
    reader.take(wanted + 1).read_to_end(&mut data)?;
    ensure!(data.len() as u64 == wanted, "it is truncated or damaged");
    if len == 0 {
        return Ok(Tensor::zeros(dtype, &shape)?);
    }

    let is_unicode = element.kind == 'U';
    if element.is_big_endian {
        let word = if is_unicode { size_of::<char>() } else { dtype.real_part().width().unwrap_or(1) };
        data.chunks_exact_mut(word).for_each(<[u8]>::reverse);
    }
    if is_column_major {
        data = to_row_major(&data, &shape, width)?;
    }
    let data = Bytes::from(data);
    if dtype != DType::String {
        return Ok(Tensor::from_bytes(dtype, &shape, data)?);
    }
    // An array of empty strings has a width of 1 too.
    if padding == Padding::Needed && !is_unicode && width > 1 {
        ensure!(
            data.chunks_exact(width).any(|cell| !cell.ends_with(&[0]))
                || data.chunks_exact(width).all(|cell| is_whole_example(&unpadded(data.slice_ref(cell)))),
            Error::input("all its strings end in a zero byte, which may be their own or NumPy's padding").with_hint(
                "to drop the zeros, save `numpy.array(array.tolist())`; to keep them, use NAME=@FILE or JSON"
            )
        );
    }
    let decode = |cell| Ok(unpadded(if is_unicode { to_utf8(cell)? } else { data.slice_ref(cell) }));
    Ok(Tensor::from_shared_strings(&shape, data.chunks_exact(width).map(decode).collect::<Result<_>>()?)?)
}

/// Whether a string is a serialised `tf.Example` that ends just where its stated lengths say.
fn is_whole_example(string: &[u8]) -> bool {
    /// The key of an Example's only field, which may come several times.
    const FEATURES: u8 = 0x0a;
    let mut rest = string;
    while let Some(mut field) = rest.strip_prefix(&[FEATURES]) {
        match prost::decode_length_delimiter(&mut field) {
            Ok(len) if len <= field.len() => rest = &field[len..],
            _ => return false,
        }
    }
    !string.is_empty() && rest.is_empty()
}

fn element_type(element: Element) -> Result<DType> {
    let packed = |&&(dtype, kind): &&(DType, char)| kind == element.kind && dtype.width() == Some(element.size);
    Ok(match element.kind {
        'S' | 'a' | 'U' => DType::String,
        'O' => bail!(
            Error::unsupported("it holds pickled Python objects")
                .with_hint("for strings, save `array.astype(bytes)` or `array.astype(str)`")
        ),
        _ => PACKED_TYPES.iter().find(packed).with_context(|| format!("NumPy's type {element} is not supported"))?.0,
    })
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
    let kind = type_char(tensor.dtype()).unwrap_or('S');
    let element = Element { is_big_endian: false, kind, size: width };
    writer.write_all(&Header { element, is_column_major: false, shape: tensor.shape().to_vec() }.to_bytes()?)?;
    if kind != 'S' {
        return Ok(writer.write_all(tensor.bytes())?);
    }
    let padding = vec![0; width];
    for string in tensor.strings()? {
        writer.write_all(string)?;
        writer.write_all(&padding[string.len()..])?;
    }
    Ok(())
}

//! The tensors of a `:predict` request.

use defrost::half::{bf16, f16};
use defrost::{DType, Tensor};
use jiter::Peek;
use tonic::Status;

use super::request::{Envelope, Reader, float, integer};
use crate::error::{Result, about, invalid, of_library};
use crate::models::Ports;
use crate::tensors::STRING_BYTES;

/// The library's default limit.
const MOST_AXES: usize = 32;

/// How a request has its tensors, and its answer will.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layout {
    /// `instances`: a list with one item's values at a time.
    Rows,
    /// `inputs`: whole tensors.
    Columns,
}

/// Gives each tensor with its input's index.
pub(crate) fn read(envelope: &Envelope, ports: &Ports, limit: usize) -> Result<(Layout, Vec<(usize, Tensor)>)> {
    let mut inputs: Vec<Values> = ports.inputs.iter().map(|input| Values::new(input.dtype)).collect();
    let (layout, rows) = match (&envelope.instances, &envelope.inputs) {
        (Some(json), None) => {
            let mut reader = Reader::new(json, limit);
            let mut row = 0;
            let rows = reader.items("`instances`", |reader| {
                row += 1;
                read_row(reader, ports, &mut inputs, row - 1)
            })?;
            (Layout::Rows, rows)
        }
        (None, Some(json)) => {
            read_row(&mut Reader::new(json, limit), ports, &mut inputs, 0)?;
            (Layout::Columns, 1)
        }
        _ => return Err(invalid("the request must have either `instances` or `inputs`")),
    };
    if rows == 0 {
        return Err(invalid("`instances` is empty"));
    }

    let mut feeds = Vec::new();
    for (index, values) in inputs.into_iter().enumerate().filter(|(_, values)| values.rows > 0) {
        let name = &ports.inputs[index].name;
        if values.rows != rows {
            return Err(invalid(format_args!("only some instances have `{name}`")));
        }
        feeds.push((index, values.into_tensor(layout).map_err(about(name))?));
    }
    Ok((layout, feeds))
}

/// Reads an object with a value for each input, or the only input's value.
fn read_row(reader: &mut Reader, ports: &Ports, inputs: &mut [Values], row: usize) -> Result<()> {
    let mut read_input = |reader: &mut Reader, index: usize| {
        let name = &ports.inputs[index].name;
        let values = &mut inputs[index];
        if values.rows > row {
            return Err(invalid(format_args!("`{name}` is given twice")));
        }
        if values.rows < row {
            return Err(invalid(format_args!("only some instances have `{name}`")));
        }
        values.rows += 1;
        values.read(reader, 0).map_err(about(name))
    };
    if reader.has_names()? {
        reader.entries("an instance", |reader, name| read_input(reader, ports.input(name)?))
    } else {
        read_input(reader, ports.only_input()?)
    }
}

/// The elements of one input, row after row.
struct Values {
    dtype: DType,
    rows: usize,
    /// The sizes of a row's axes. Each is set by the first array of its depth that ends.
    sizes: Vec<Option<usize>>,
    /// The depth of the elements, once one has been read.
    rank: Option<usize>,
    packed: Vec<u8>,
    strings: Vec<Vec<u8>>,
}

impl Values {
    fn new(dtype: DType) -> Self {
        Self { dtype, rows: 0, sizes: Vec::new(), rank: None, packed: Vec::new(), strings: Vec::new() }
    }

    fn read(&mut self, reader: &mut Reader, depth: usize) -> Result<()> {
        let uneven = || invalid("its arrays are not all nested equally deep");
        if reader.peek()? != Peek::Array {
            if *self.rank.get_or_insert(depth) != depth || self.sizes.len() != depth {
                return Err(uneven());
            }
            return self.read_element(reader);
        }
        if self.rank.is_some_and(|rank| depth >= rank) {
            return Err(uneven());
        }
        if depth == MOST_AXES {
            return Err(invalid(format_args!("it has over {MOST_AXES} axes")));
        }
        if depth == self.sizes.len() {
            self.sizes.push(None);
        }
        let length = reader.items("a tensor", |reader| self.read(reader, depth + 1))?;
        match *self.sizes[depth].get_or_insert(length) {
            size if size == length => Ok(()),
            size => Err(invalid(format_args!("an array has {length} items, where an earlier one has {size}"))),
        }
    }

    fn read_element(&mut self, reader: &mut Reader) -> Result<()> {
        let packed = &mut self.packed;
        let before = packed.len();
        match self.dtype {
            DType::String => {
                let string = reader.string()?;
                reader.count(string.len() + STRING_BYTES)?;
                self.strings.push(string);
            }
            DType::Bool => packed.push(reader.flag()?.into()),
            DType::F32 => packed.extend(float(reader.number()?, |x: &f32| x.is_infinite())?.to_le_bytes()),
            DType::F64 => packed.extend(float(reader.number()?, |x: &f64| x.is_infinite())?.to_le_bytes()),
            DType::F16 => packed.extend(float(reader.number()?, |x: &f16| x.is_infinite())?.to_le_bytes()),
            DType::BF16 => packed.extend(float(reader.number()?, |x: &bf16| x.is_infinite())?.to_le_bytes()),
            DType::I8 => packed.extend(integer::<i8>(reader.number()?)?.to_le_bytes()),
            DType::I16 => packed.extend(integer::<i16>(reader.number()?)?.to_le_bytes()),
            DType::I32 => packed.extend(integer::<i32>(reader.number()?)?.to_le_bytes()),
            DType::I64 => packed.extend(integer::<i64>(reader.number()?)?.to_le_bytes()),
            DType::U8 => packed.extend(integer::<u8>(reader.number()?)?.to_le_bytes()),
            DType::U16 => packed.extend(integer::<u16>(reader.number()?)?.to_le_bytes()),
            DType::U32 => packed.extend(integer::<u32>(reader.number()?)?.to_le_bytes()),
            DType::U64 => packed.extend(integer::<u64>(reader.number()?)?.to_le_bytes()),
            other => return Err(Status::unimplemented(format!("JSON can't hold an input of {other}"))),
        }
        reader.count(packed.len() - before)
    }

    fn into_tensor(self, layout: Layout) -> Result<Tensor> {
        let batch = (layout == Layout::Rows).then_some(self.rows);
        let shape: Vec<usize> = batch.into_iter().chain(self.sizes.into_iter().flatten()).collect();
        let tensor = match self.dtype {
            DType::String => Tensor::from_strings(&shape, self.strings),
            dtype => Tensor::over_bytes(dtype, &shape, self.packed),
        };
        tensor.map_err(of_library)
    }
}

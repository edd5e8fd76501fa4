//! Lookup tables, which live in the run state. The first input of each operator is a handle: the table's name.

use std::collections::HashMap;

use bytes::Bytes;
use smallvec::{SmallVec, smallvec};

use super::lookup::{cells, from_cells};
use super::text::parse_numbers;
use crate::error::{Error, Result, bail, ensure};
use crate::graph::{Context, Fact, Facts, Handling, Op, Tensors, exactly, one};
use crate::limits::Charge;
use crate::tensor::{DType, Tensor, checked_len};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum TableOp {
    /// Makes the table, unless it exists and is not `fresh`. Inputs, for a dense table only: its marker keys.
    Declare {
        form: TableForm,
        fresh: bool,
    },
    /// Inputs: keys and values, which replace the contents.
    Import,
    /// Input: the contents of a file with one entry a line.
    ImportText(TextLayout),
    /// Inputs: keys and values.
    Insert,
    /// Input: keys.
    Remove,
    /// Inputs: keys, and the value for missing ones: one for all, or one for each.
    Find,
    Size,
    /// Gives all keys and their values, which have these types.
    Export(DType, DType),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TableForm {
    pub(crate) keys: DType,
    pub(crate) values: DType,
    pub(crate) value_shape: Vec<usize>,
    /// A mutable table starts empty. Any other can't be read until it is filled, and is then fixed.
    pub(crate) is_mutable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TextLayout {
    pub(crate) key: Field,
    pub(crate) value: Field,
    pub(crate) delimiter: u8,
    /// The number of lines to read, if not all.
    pub(crate) lines: Option<usize>,
    /// What is added to line numbers, and to what is read as `int32`. TensorFlow leaves other types as they are.
    pub(crate) offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Field {
    WholeLine,
    LineNumber,
    Column(usize),
}

#[derive(Default)]
struct Tables(HashMap<Bytes, Table>);

struct Table {
    form: TableForm,
    is_ready: bool,
    /// The keys by which a dense table marks empty buckets and deleted entries. Other tables have none.
    markers: Vec<Bytes>,
    entries: HashMap<Bytes, SmallVec<[Bytes; 1]>>,
    charge: Charge,
}

impl Op for TableOp {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let is_handle = |fact: &Fact| fact.admits(&Fact::scalar(DType::String));
        ensure!(inputs.first().is_some_and(is_handle), "input 0 must be the handle of a table");
        let operands = &inputs[1..];
        match self {
            Self::Declare { .. } => Ok(Facts::new()),
            Self::Import | Self::Insert => exactly::<_, 2>(operands).map(|_| Facts::new()),
            Self::ImportText(_) | Self::Remove => exactly::<_, 1>(operands).map(|_| Facts::new()),
            Self::Find => {
                let [keys, default] = exactly(operands)?;
                one(if default.rank() == Some(0) { keys.retyped(default.dtype) } else { Fact::any(default.dtype) })
            }
            Self::Size => one(Fact::scalar(DType::I64)),
            Self::Export(keys, values) => Ok(smallvec![Fact::any(*keys), Fact::any(*values)]),
        }
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let (tables, name) = (&mut cx.state.store::<Tables>().0, &inputs[0].strings()?[0]);
        if let Self::Declare { form, fresh } = self
            && (*fresh || !tables.contains_key(name))
        {
            tables.insert(name.clone(), Table::new(form, &inputs[1..])?);
        }
        let outputs = tables.get_mut(name).ok_or_else(never_filled).and_then(|table| self.apply(table, &inputs[1..]));
        outputs.map_err(|error| error.at(format_args!("the table {:?}", String::from_utf8_lossy(name))))
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }

    fn has_effects(&self) -> bool {
        true
    }
}

fn never_filled() -> Error {
    Error::invalid("it was never initialised").with_hint(
        "a frozen graph loses the step that fills its tables: load the SavedModel, or feed the result of the lookup",
    )
}

impl TableOp {
    fn apply(&self, table: &mut Table, operands: &[Tensor]) -> Result<Tensors> {
        match self {
            Self::Declare { form, .. } => {
                ensure!(*form == table.form, "another table of that name has other types");
            }
            Self::Import => table.import(&operands[0], &operands[1])?,
            Self::ImportText(layout) => {
                let [contents] = operands[0].strings()? else { bail!("the file's contents must be one string") };
                let (keys, values) = layout.read(contents, &table.form)?;
                table.import(&keys, &values)?;
            }
            Self::Insert | Self::Remove if !table.form.is_mutable => bail!("it is not mutable"),
            Self::Insert => table.insert(&operands[0], &operands[1])?,
            Self::Remove => table.keys(&operands[0])?.iter().for_each(|key| drop(table.entries.remove(key))),
            Self::Size => return one(Tensor::scalar(table.entries.len() as i64)),
            Self::Find | Self::Export(..) if !table.is_ready => return Err(never_filled()),
            Self::Find => return one(table.find(&operands[0], &operands[1])?),
            Self::Export(keys, values) => {
                ensure!((*keys, *values) == (table.form.keys, table.form.values), "it has other types");
                return table.export();
            }
        }
        Ok(Tensors::new())
    }
}

impl Table {
    fn new(form: &TableForm, marker_keys: &[Tensor]) -> Result<Self> {
        let mut markers = Vec::new();
        for key in marker_keys {
            markers.extend(cells(key.expect(form.keys).map_err(|error| error.at("the empty or deleted key"))?)?);
        }
        Ok(Self {
            form: form.clone(),
            is_ready: form.is_mutable,
            markers,
            entries: HashMap::new(),
            charge: Charge::default(),
        })
    }

    fn is_dense(&self) -> bool {
        !self.markers.is_empty()
    }

    fn keys_or_markers(&self, keys: &Tensor) -> Result<Vec<Bytes>> {
        cells(keys.expect(self.form.keys).map_err(|error| error.at("its keys"))?)
    }

    fn keys(&self, keys: &Tensor) -> Result<Vec<Bytes>> {
        let keys = self.keys_or_markers(keys)?;
        ensure!(!keys.iter().any(|key| self.markers.contains(key)), "its empty or deleted key can't be used as a key");
        Ok(keys)
    }

    fn values(&self, values: &Tensor) -> Result<Vec<Bytes>> {
        cells(values.expect(self.form.values).map_err(|error| error.at("its values"))?)
    }

    /// The shape of the values for these keys, and the length of one value.
    fn values_shape(&self, keys: &[usize]) -> Result<(Vec<usize>, usize)> {
        let shape = [keys, &self.form.value_shape].concat();
        checked_len(DType::String, &shape)?;
        Ok((shape, self.form.value_shape.iter().product()))
    }

    fn import(&mut self, keys: &Tensor, values: &Tensor) -> Result<()> {
        self.entries.clear();
        let result = if self.is_dense() { self.insert_buckets(keys, values) } else { self.insert(keys, values) };
        self.is_ready = result.is_ok() || self.form.is_mutable;
        result
    }

    fn insert(&mut self, keys: &Tensor, values: &Tensor) -> Result<()> {
        let (shape, _) = self.values_shape(keys.shape())?;
        ensure!(values.shape() == shape, "the values must have the shape {shape:?}, but they are {values:?}");
        self.insert_cells(self.keys(keys)?, &self.values(values)?)
    }

    /// A dense table is saved with a row for each bucket, also for those that hold no entry.
    fn insert_buckets(&mut self, keys: &Tensor, values: &Tensor) -> Result<()> {
        let (_, len) = self.values_shape(&[keys.len()])?;
        ensure!(values.len() == keys.len() * len, "the values, {values:?}, don't fit {} buckets", keys.len());
        self.insert_cells(self.keys_or_markers(keys)?, &self.values(values)?)
    }

    fn insert_cells(&mut self, keys: Vec<Bytes>, values: &[Bytes]) -> Result<()> {
        let (_, len) = self.values_shape(&[])?;
        self.entries.reserve(keys.len());
        for (index, key) in keys.into_iter().enumerate() {
            if self.markers.contains(&key) {
                continue;
            }
            let value = &values[index * len..][..len];
            let earlier = self.entries.insert(key, value.into());
            let agrees = self.form.is_mutable || earlier.is_none_or(|earlier| earlier[..] == *value);
            ensure!(agrees, "key {index} repeats an earlier one with another value");
        }
        self.charge.resize(self.entries.capacity() * (2 + len) * size_of::<Bytes>());
        Ok(())
    }

    fn find(&self, keys: &Tensor, default: &Tensor) -> Result<Tensor> {
        let (shape, len) = self.values_shape(keys.shape())?;
        let is_shared = default.shape() == self.form.value_shape;
        ensure!(is_shared || default.shape() == shape, "the default, {default:?}, doesn't have the shape of a value");
        let (defaults, step) = (self.values(default)?, if is_shared { 0 } else { len });
        let mut found = Vec::new();
        for (index, key) in self.keys(keys)?.iter().enumerate() {
            found.extend_from_slice(self.entries.get(key).map_or(&defaults[index * step..][..len], |value| value));
        }
        from_cells(self.form.values, &shape, found)
    }

    /// TensorFlow leaves the order open. Ours is that of the keys' bytes, so that runs repeat.
    fn export(&self) -> Result<Tensors> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_unstable();
        let keys = entries.iter().map(|(key, _)| Bytes::clone(key)).collect();
        let values = entries.iter().flat_map(|(_, value)| value.iter().cloned()).collect();
        let count = entries.len();
        let (shape, len) = self.values_shape(&[count])?;
        // A dense table gives two matrices, with a row for each bucket. Ours has no bucket to spare.
        let (keys_shape, values_shape) =
            if self.is_dense() { (vec![count, 1], vec![count, len]) } else { (vec![count], shape) };
        Ok(smallvec![
            from_cells(self.form.keys, &keys_shape, keys)?,
            from_cells(self.form.values, &values_shape, values)?
        ])
    }
}

impl TextLayout {
    fn read(&self, contents: &Bytes, form: &TableForm) -> Result<(Tensor, Tensor)> {
        let lines = contents.split_inclusive(|&byte| byte == b'\n').take(self.lines.unwrap_or(usize::MAX));
        let lines: Vec<&[u8]> = lines.map(without_line_end).collect();
        let wanted = self.lines.unwrap_or(lines.len());
        ensure!(lines.len() == wanted, "the file should have {wanted} lines, but it has {}", lines.len());
        if let Some(blank) = lines.iter().position(|line| line.is_empty()) {
            bail!("line {} of the file is empty", blank + 1);
        }
        let field = |field: Field, dtype| -> Result<Tensor> {
            let text = lines.iter().enumerate().map(|(index, line)| self.field(field, index, line));
            let text = Tensor::from_strings(&[lines.len()], text.collect::<Result<Vec<_>>>()?)?;
            let mut values = if dtype == DType::String { text } else { parse_numbers(&text, dtype)? };
            if dtype == DType::I32 && !matches!(field, Field::LineNumber) {
                values.values_mut::<i32>().iter_mut().for_each(|value| *value = value.wrapping_add(self.offset as i32));
            }
            Ok(values)
        };
        Ok((field(self.key, form.keys)?, field(self.value, form.values)?))
    }

    fn field(&self, field: Field, index: usize, line: &[u8]) -> Result<Vec<u8>> {
        match field {
            Field::WholeLine => Ok(line.to_vec()),
            Field::LineNumber => Ok(self.offset.wrapping_add(index as i64).to_string().into()),
            Field::Column(column) => match line.split(|&byte| byte == self.delimiter).nth(column) {
                Some(text) => Ok(text.to_vec()),
                None => bail!("line {} of the file has no column {column}", index + 1),
            },
        }
    }
}

fn without_line_end(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

//! Lookup tables, which live in a session's state. The first input of each operator is a handle: the table's name.

use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

use super::lookup::{borrowed_cells, cells, from_cells};
use super::text::parse_numbers;
use crate::error::{Error, Result, bail, ensure};
use crate::graph::{Context, Effect, Fact, Facts, Handling, Op, SessionState, Tensors, exactly, one};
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

/// A session's tables.
#[derive(Default)]
pub(crate) struct Tables(HashMap<Bytes, Slot>);

enum Slot {
    /// As the model's initialisers left it. Sessions share it, and read it side by side.
    Initial(Arc<Table>),
    /// The session's own, which is read and changed under the session's lock.
    Changed(Table),
}

pub(crate) struct Table {
    form: TableForm,
    is_ready: bool,
    /// The keys by which a dense table marks empty buckets and deleted entries. Other tables have none.
    markers: Vec<Bytes>,
    entries: HashMap<Bytes, SmallVec<[Bytes; 1]>>,
    charge: Charge,
}

impl Tables {
    /// Takes all tables out, for sessions to share.
    pub(crate) fn take_all(&mut self) -> Vec<(Bytes, Arc<Table>)> {
        let shared = |slot| match slot {
            Slot::Initial(table) => table,
            Slot::Changed(table) => Arc::new(table),
        };
        self.0.drain().map(|(name, slot)| (name, shared(slot))).collect()
    }

    /// Adds the table, unless there is one of its name.
    pub(crate) fn initialise(&mut self, name: &Bytes, table: &Arc<Table>) {
        self.0.entry(name.clone()).or_insert_with(|| Slot::Initial(table.clone()));
    }

    fn for_change(&mut self, name: &Bytes) -> Result<&mut Table> {
        let slot = self.0.get_mut(name).ok_or_else(never_filled)?;
        loop {
            match slot {
                Slot::Initial(table) => *slot = Slot::Changed(table.copy()),
                Slot::Changed(table) => return Ok(table),
            }
        }
    }
}

impl Op for TableOp {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [handle, operands @ ..] = inputs else { bail!("the handle of the table is missing") };
        check_handle(handle)?;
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
        let name = &inputs[0].strings()?[0];
        let operands = &inputs[1..];
        let session = &cx.state.session;
        let outputs = match self {
            Self::Declare { form, fresh } => session.with(|tables| declare(tables, name, form, *fresh, operands)),
            Self::Find => read(session, name, |table| one(table.ready()?.find(&operands[0], &operands[1])?)),
            Self::Size => read(session, name, |table| one(Tensor::scalar(table.entries.len() as i64))),
            Self::Export(keys, values) => read(session, name, |table| table.ready()?.export(*keys, *values)),
            Self::Import => change(session, name, |table| table.import(&operands[0], &operands[1])),
            Self::ImportText(layout) => import_text(session, name, layout, &operands[0]),
            Self::Insert => change(session, name, |table| table.mutable()?.insert(&operands[0], &operands[1])),
            Self::Remove => change(session, name, |table| table.mutable()?.remove(&operands[0])),
        };
        outputs.map_err(|error| error.at(format_args!("the table {:?}", String::from_utf8_lossy(name))))
    }

    fn handling(&self) -> Handling {
        Handling::Exact
    }

    fn effect(&self) -> Effect {
        match self {
            Self::Declare { fresh: false, .. } | Self::Find | Self::Size | Self::Export(..) => Effect::ReadsState,
            Self::Declare { .. } | Self::Import | Self::ImportText(_) | Self::Insert | Self::Remove => {
                Effect::ChangesState
            }
        }
    }
}

pub(super) fn check_handle(handle: &Fact) -> Result<()> {
    ensure!(handle.admits(&Fact::scalar(DType::String)), "expected the handle of a table, but found {handle}");
    Ok(())
}

fn never_filled() -> Error {
    Error::invalid("it was never initialised").with_hint(
        "a frozen graph loses the step that fills its tables: load the SavedModel, or feed the result of the lookup",
    )
}

fn declare(tables: &mut Tables, name: &Bytes, form: &TableForm, fresh: bool, markers: &[Tensor]) -> Result<Tensors> {
    let earlier = match tables.0.get(name).filter(|_| !fresh) {
        Some(Slot::Initial(table)) => &table.form,
        Some(Slot::Changed(table)) => &table.form,
        None => {
            tables.0.insert(name.clone(), Slot::Changed(Table::new(form, markers)?));
            form
        }
    };
    ensure!(earlier == form, "another table of that name has other types");
    Ok(Tensors::new())
}

pub(super) fn read<T>(session: &SessionState, name: &Bytes, work: impl Fn(&Table) -> Result<T>) -> Result<T> {
    let outcome = session.with(|tables: &mut Tables| match tables.0.get(name) {
        Some(Slot::Initial(table)) => ControlFlow::Continue(table.clone()),
        Some(Slot::Changed(table)) => ControlFlow::Break(work(table)),
        None => ControlFlow::Break(Err(never_filled())),
    });
    match outcome {
        ControlFlow::Continue(shared) => work(&shared),
        ControlFlow::Break(result) => result,
    }
}

fn change(session: &SessionState, name: &Bytes, work: impl FnOnce(&mut Table) -> Result<()>) -> Result<Tensors> {
    session.with(|tables: &mut Tables| work(tables.for_change(name)?))?;
    Ok(Tensors::new())
}

fn import_text(session: &SessionState, name: &Bytes, layout: &TextLayout, file: &Tensor) -> Result<Tensors> {
    let [contents] = file.strings()? else { bail!("the file's contents must be one string") };
    let form = read(session, name, |table| Ok(table.form.clone()))?;
    let (keys, values) = layout.read(contents, &form)?;
    change(session, name, |table| table.import(&keys, &values))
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
            entries: HashMap::default(),
            charge: Charge::default(),
        })
    }

    fn copy(&self) -> Self {
        let mut copy = Self {
            form: self.form.clone(),
            is_ready: self.is_ready,
            markers: self.markers.clone(),
            entries: self.entries.clone(),
            charge: Charge::default(),
        };
        copy.recount();
        copy
    }

    fn recount(&mut self) {
        let value_len = self.entries.values().next().map_or(0, SmallVec::len);
        self.charge.resize(self.entries.capacity() * (2 + value_len) * size_of::<Bytes>());
    }

    fn ready(&self) -> Result<&Self> {
        if self.is_ready { Ok(self) } else { Err(never_filled()) }
    }

    /// The table, if it is filled and maps tokens to their ids.
    pub(super) fn as_vocabulary(&self) -> Result<&Self> {
        let TableForm { keys, values, .. } = self.form;
        ensure!((keys, values) == (DType::String, DType::I64), "a vocabulary can't be a table from {keys} to {values}");
        self.ready()
    }

    /// Whether a vocabulary has the token. The id -1 counts as none.
    pub(super) fn has_token(&self, token: &[u8]) -> bool {
        self.entries.get(token).and_then(|value| value.first()).is_some_and(|id| id[..] != (-1i64).to_ne_bytes())
    }

    fn mutable(&mut self) -> Result<&mut Self> {
        ensure!(self.form.is_mutable, "it is not mutable");
        Ok(self)
    }

    fn remove(&mut self, keys: &Tensor) -> Result<()> {
        for key in self.keys(keys)? {
            self.entries.remove(&key);
        }
        Ok(())
    }

    fn is_dense(&self) -> bool {
        !self.markers.is_empty()
    }

    fn checked_keys<'a>(&self, keys: &'a Tensor) -> Result<&'a Tensor> {
        keys.expect(self.form.keys).map_err(|error| error.at("its keys"))
    }

    fn refuse_marker(&self, key: &[u8]) -> Result<()> {
        ensure!(self.markers.iter().all(|marker| marker != key), "its empty or deleted key can't be used as a key");
        Ok(())
    }

    fn keys(&self, keys: &Tensor) -> Result<Vec<Bytes>> {
        let keys = cells(self.checked_keys(keys)?)?;
        for key in &keys {
            self.refuse_marker(key)?;
        }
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
        self.insert_cells(cells(self.checked_keys(keys)?)?, &self.values(values)?)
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
        self.recount();
        Ok(())
    }

    fn find(&self, keys: &Tensor, default: &Tensor) -> Result<Tensor> {
        let (shape, len) = self.values_shape(keys.shape())?;
        let is_shared = default.shape() == self.form.value_shape;
        ensure!(is_shared || default.shape() == shape, "the default, {default:?}, doesn't have the shape of a value");
        let defaults = self.values(default)?;
        let step = if is_shared { 0 } else { len };
        let mut found: Vec<&Bytes> = Vec::with_capacity(keys.len() * len);
        for (index, key) in borrowed_cells(self.checked_keys(keys)?)?.into_iter().enumerate() {
            self.refuse_marker(key)?;
            found.extend(self.entries.get(key).map_or(&defaults[index * step..][..len], |value| value));
        }
        from_cells(self.form.values, &shape, &found)
    }

    /// TensorFlow leaves the order open. Ours is that of the keys' bytes, so that runs repeat.
    fn export(&self, keys: DType, values: DType) -> Result<Tensors> {
        ensure!((keys, values) == (self.form.keys, self.form.values), "it has other types");
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_unstable();
        let keys: Vec<&Bytes> = entries.iter().map(|&(key, _)| key).collect();
        let values: Vec<&Bytes> = entries.iter().flat_map(|&(_, value)| value).collect();
        let count = entries.len();
        let (shape, len) = self.values_shape(&[count])?;
        // A dense table gives two matrices, with a row for each bucket. Ours has no bucket to spare.
        let (keys_shape, values_shape) =
            if self.is_dense() { (vec![count, 1], vec![count, len]) } else { (vec![count], shape) };
        Ok(smallvec![
            from_cells(self.form.keys, &keys_shape, &keys)?,
            from_cells(self.form.values, &values_shape, &values)?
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

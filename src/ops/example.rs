//! Parses TensorFlow's `Example` and `SequenceExample` records.

use bytes::Bytes;
use prost::Message;

use self::proto::feature::Kind;
use self::proto::{Feature, Record};
use super::rows::{sparse_layout, splits_of};
use super::text::check_strings;
use crate::error::{Error, Result, bail, ensure};
use crate::graph::{Context, Dim, Dims, Fact, Facts, Op, Tensors};
use crate::tensor::{DType, Tensor, checked_len};

mod proto {
    include!("../../proto/generated/example.rs");
}

/// Inputs: a vector of records, and the defaults of the `Fixed` and `Padded` fields. Gives each field's outputs in turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ParseExamples(pub(crate) Vec<Field>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    pub(crate) key: String,
    pub(crate) dtype: DType,
    pub(crate) form: Form,
}

/// The last three read a list of features, with one for each step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// Gives `[records, shape...]`. An empty default means that the feature must be there.
    Fixed(Vec<usize>),
    /// Gives `[records, most, shape...]`, padded with the default.
    Padded(Vec<usize>),
    /// Gives indices, values and a shape.
    Sparse,
    /// Gives values and row splits.
    Ragged,
    /// Gives `[records, most steps, shape...]`, padded with zeros, and the numbers of steps.
    FixedSteps {
        shape: Vec<usize>,
        is_optional: bool,
    },
    SparseSteps,
    /// Gives values, the splits of the records and those of the steps.
    RaggedSteps,
}

impl Op for ParseExamples {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let defaults = self.0.iter().filter(|field| field.form.has_default());
        ensure!(inputs.len() == 1 + defaults.clone().count(), "each dense feature needs one default");
        for (field, default) in defaults.zip(&inputs[1..]) {
            ensure!(default.dtype == field.dtype, "the default of {:?} must be {}", field.key, field.dtype);
        }
        let records = check_strings(&inputs[0])?.dims_of_rank(1, "the records")?.swap_remove(0);
        Ok(self.0.iter().flat_map(|field| field.facts(&records)).collect())
    }

    fn eval(&self, _: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let decode = |(index, bytes): (usize, &Bytes)| {
            Record::decode(bytes.clone())
                .map_err(|error| Error::invalid(format_args!("record {index} is no Example: {error}")))
        };
        let records = inputs[0].strings()?.iter().enumerate().map(decode).collect::<Result<Vec<_>>>()?;
        let mut defaults = inputs[1..].iter();
        let mut outputs = Tensors::new();
        for field in &self.0 {
            let default = if field.form.has_default() { defaults.next() } else { None };
            let parsed = field.parse(&records, default);
            outputs.extend(parsed.map_err(|error| error.at(format_args!("the feature {:?}", field.key)))?);
        }
        Ok(outputs)
    }
}

impl Form {
    fn has_default(&self) -> bool {
        matches!(self, Self::Fixed(_) | Self::Padded(_))
    }

    pub(crate) fn output_count(&self) -> usize {
        match self {
            Self::Fixed(_) | Self::Padded(_) => 1,
            Self::Ragged | Self::FixedSteps { .. } => 2,
            Self::Sparse | Self::SparseSteps | Self::RaggedSteps => 3,
        }
    }
}

impl Field {
    fn facts(&self, records: &Dim) -> Vec<Fact> {
        let dense = |leading: &[Dim], shape: &[usize]| {
            Fact::new(
                self.dtype,
                leading.iter().cloned().chain(shape.iter().map(|&size| size.into())).collect::<Dims>(),
            )
        };
        let values = Fact::of_rank(self.dtype, 1);
        let splits = Fact::new(DType::I64, [records + 1]);
        let sparse = |rank: usize| {
            let mut sizes = vec![Dim::Unknown; rank];
            sizes[0] = records.clone();
            let shape = Fact::new(DType::I64, [rank]).holding(&sizes);
            vec![Fact::new(DType::I64, [Dim::Unknown, rank.into()]), values.clone(), shape]
        };
        let padded = [records.clone(), Dim::Unknown];
        match &self.form {
            Form::Fixed(shape) => vec![dense(&padded[..1], shape)],
            Form::Padded(shape) => vec![dense(&padded, shape)],
            Form::Sparse => sparse(2),
            Form::Ragged => vec![values, splits],
            Form::FixedSteps { shape, .. } => vec![dense(&padded, shape), Fact::new(DType::I64, [records])],
            Form::SparseSteps => sparse(3),
            Form::RaggedSteps => vec![values, splits, Fact::of_rank(DType::I64, 1)],
        }
    }

    fn parse(&self, records: &[Record], default: Option<&Tensor>) -> Result<Vec<Tensor>> {
        if matches!(self.form, Form::FixedSteps { .. } | Form::SparseSteps | Form::RaggedSteps) {
            return self.parse_steps(records);
        }
        let read = |record: &Record| self.values(record.features.as_ref().and_then(|all| all.by_key.get(&self.key)));
        let rows = records.iter().map(read).collect::<Result<Vec<_>>>()?;
        let lengths: Vec<usize> = rows.iter().map(|row| row.as_ref().map_or(0, Tensor::len)).collect();
        Ok(match (&self.form, default) {
            (Form::Fixed(shape), Some(default)) => {
                let len = checked_len(self.dtype, shape)?;
                let mut filled = Vec::new();
                for (index, row) in rows.iter().enumerate() {
                    let found = row.as_ref().or(Some(default).filter(|_| !default.is_empty() || len == 0));
                    let Some(row) = found else { bail!("record {index} lacks it, and it has no default") };
                    ensure!(row.len() == len, "record {index} has {} values for the shape {shape:?}", row.len());
                    filled.push(row);
                }
                vec![self.joined(&filled, &[&[rows.len()], &shape[..]].concat())?]
            }
            (Form::Padded(shape), Some(default)) => {
                ensure!(default.len() == 1, "its default pads it, and must be one value");
                let rows: Vec<&[Tensor]> = rows.iter().map(Option::as_slice).collect();
                vec![self.padded(&rows, shape, default)?]
            }
            (Form::Sparse, _) => {
                let (indices, shape) = sparse_layout(&lengths)?;
                vec![indices, self.flat(rows.iter().flatten())?, shape]
            }
            _ => vec![self.flat(rows.iter().flatten())?, splits_of(lengths)],
        })
    }

    fn parse_steps(&self, records: &[Record]) -> Result<Vec<Tensor>> {
        let is_required = matches!(self.form, Form::FixedSteps { is_optional: false, .. });
        let read = |(index, record): (usize, &Record)| {
            let list = record.lists.as_ref().and_then(|all| all.by_key.get(&self.key));
            ensure!(list.is_some() || !is_required, "record {index} lacks it");
            let step = |step| self.values(Some(step))?.map_or_else(|| Tensor::zeros(self.dtype, &[0]), Ok);
            list.iter().flat_map(|list| &list.steps).map(step).collect()
        };
        let rows: Vec<Vec<Tensor>> = records.iter().enumerate().map(read).collect::<Result<_>>()?;
        let steps = || rows.iter().flatten();
        Ok(match &self.form {
            Form::FixedSteps { shape, .. } => {
                let len = checked_len(self.dtype, shape)?;
                ensure!(steps().all(|step| step.len() == len), "each step must have the {len} values of {shape:?}");
                let lengths: Vec<i64> = rows.iter().map(|row| row.len() as i64).collect();
                let rows: Vec<&[Tensor]> = rows.iter().map(Vec::as_slice).collect();
                vec![self.padded(&rows, shape, &Tensor::zeros(self.dtype, &[])?)?, Tensor::vector(&lengths)]
            }
            Form::SparseSteps => {
                let mut indices = Vec::new();
                for (row, record) in rows.iter().zip(0..) {
                    for (values, step) in row.iter().zip(0..) {
                        indices.extend((0..values.len() as i64).flat_map(|index| [record, step, index]));
                    }
                }
                let shape = [Some(rows.len()), rows.iter().map(Vec::len).max(), steps().map(Tensor::len).max()];
                let shape = Tensor::vector(&shape.map(|size| size.unwrap_or(0) as i64));
                vec![Tensor::new(&[indices.len() / 3, 3], &indices)?, self.flat(steps())?, shape]
            }
            _ => vec![self.flat(steps())?, splits_of(rows.iter().map(Vec::len)), splits_of(steps().map(Tensor::len))],
        })
    }

    fn values(&self, feature: Option<&Feature>) -> Result<Option<Tensor>> {
        let values = match feature.and_then(|feature| feature.kind.as_ref()) {
            None => return Ok(None),
            Some(Kind::Strings(list)) => Tensor::from_shared_strings(&[list.values.len()], list.values.clone())?,
            Some(Kind::Floats(list)) => Tensor::vector(&list.values),
            Some(Kind::Integers(list)) => Tensor::vector(&list.values),
        };
        values.expect(self.dtype)?;
        Ok(Some(values))
    }

    /// Each row is the values of some tensors, which fill whole blocks of the given shape.
    fn padded(&self, rows: &[&[Tensor]], block: &[usize], fill: &Tensor) -> Result<Tensor> {
        let len = |row: &[Tensor]| row.iter().map(Tensor::len).sum::<usize>();
        let block_len = checked_len(self.dtype, block)?;
        let longest = rows.iter().map(|row| len(row)).max().unwrap_or(0);
        let are_whole = rows.iter().all(|row| len(row).is_multiple_of(block_len));
        ensure!(are_whole, "the number of its values must be a multiple of {block_len}");
        let shape = [&[rows.len(), longest / block_len.max(1)], block].concat();
        checked_len(DType::String, &shape)?;
        let parts = rows.iter().flat_map(|row| row.iter().chain(std::iter::repeat_n(fill, longest - len(row))));
        self.joined(&parts.collect::<Vec<_>>(), &shape)
    }

    fn flat<'a>(&self, parts: impl Iterator<Item = &'a Tensor>) -> Result<Tensor> {
        let parts: Vec<_> = parts.collect();
        self.joined(&parts, &[parts.iter().map(|part| part.len()).sum()])
    }

    fn joined(&self, parts: &[&Tensor], shape: &[usize]) -> Result<Tensor> {
        checked_len(self.dtype, shape)?;
        if self.dtype == DType::String {
            let strings = parts.iter().map(|part| part.strings()).collect::<Result<Vec<_>>>()?;
            return Tensor::from_shared_strings(shape, strings.concat());
        }
        Tensor::from_byte_vec(self.dtype, shape, parts.iter().map(|part| part.bytes()).collect::<Vec<_>>().concat())
    }
}

//! Parses TensorFlow's `Example` and `SequenceExample` records.

mod records;

use bytes::Bytes;
use defrost_kernels::Team;
use foldhash::HashMap;

use self::records::{Section, Values, for_each_entry, for_each_step};
use super::rows::{sparse_layout, splits_of};
use super::text::check_strings;
use crate::error::{Result, bail, ensure};
use crate::graph::{Context, Dim, Dims, Fact, Facts, Op, Tensors};
use crate::limits;
use crate::tensor::{DType, Tensor, checked_len};

/// The work of reading one byte of a record, in the units of `Team::tasks_for`.
const BYTE_COST: usize = 32;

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

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let columns = self.read(cx.team, inputs[0].strings()?)?;
        let mut defaults = inputs[1..].iter();
        let mut outputs = Tensors::new();
        for (field, column) in self.0.iter().zip(columns) {
            let default = if field.form.has_default() { defaults.next() } else { None };
            let parsed = column.and_then(|column| field.outputs(column, default));
            outputs.extend(parsed.map_err(|error| error.at(format_args!("the feature {:?}", field.key)))?);
        }
        Ok(outputs)
    }
}

/// One field's features in all records.
struct Column {
    values: Values,
    /// How many values each record has, or for a list how many steps. `None` if it lacks the feature.
    lengths: Vec<Option<usize>>,
    /// For a list, how many values each step has.
    step_lengths: Vec<usize>,
}

impl ParseExamples {
    /// Threads share the records to find their features, and then the fields to read them.
    fn read(&self, team: &Team, records: &[Bytes]) -> Result<Vec<Result<Column>>> {
        let mut places = HashMap::default();
        for field in &self.0 {
            let next = places.len();
            places.entry(field.name()).or_insert(next);
        }
        let tasks = team.tasks_for(records.iter().map(Bytes::len).sum::<usize>().saturating_mul(BYTE_COST));
        let width = places.len().max(1);
        let mut found = vec![None; checked_len(DType::String, &[records.len(), width])?];
        let records_in_task = records.len().div_ceil(tasks).max(1);
        let parts = records.chunks(records_in_task).zip(found.chunks_mut(records_in_task * width));
        let mut parts: Vec<_> = parts.map(|(records, found)| (records, found, Ok(()))).collect();
        team.for_chunks(&mut parts, 1, |task, part| {
            let (records, found, outcome) = &mut part[0];
            *outcome = find_features(records, task * records_in_task, &places, found);
        });
        parts.into_iter().try_for_each(|(_, _, outcome)| outcome)?;

        let mut columns: Vec<_> = self.0.iter().map(|_| None).collect();
        let fields_in_task = self.0.len().div_ceil(tasks);
        team.for_chunks(&mut columns, fields_in_task, |task, columns| {
            for (column, field) in columns.iter_mut().zip(&self.0[task * fields_in_task..]) {
                let features = found.iter().copied().skip(places[&field.name()]).step_by(width);
                *column = Some(field.read(records.iter().zip(features)));
            }
        });
        Ok(columns.into_iter().flatten().collect())
    }
}

/// Fills a row of `found` for each record with its encoded features, each at the place of its name.
fn find_features<'a>(
    records: &'a [Bytes],
    first_index: usize,
    places: &HashMap<(Section, &'a [u8]), usize>,
    found: &mut [Option<&'a [u8]>],
) -> Result<()> {
    for ((record, row), index) in records.iter().zip(found.chunks_mut(places.len().max(1))).zip(first_index..) {
        let note = |section, key, feature| {
            if let Some(&place) = places.get(&(section, key)) {
                row[place] = Some(feature);
            }
        };
        for_each_entry(record, note).map_err(|error| error.at(format_args!("record {index} is no Example")))?;
    }
    Ok(())
}

impl Form {
    fn has_steps(&self) -> bool {
        matches!(self, Self::FixedSteps { .. } | Self::SparseSteps | Self::RaggedSteps)
    }

    pub(crate) fn has_default(&self) -> bool {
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

    fn name(&self) -> (Section, &[u8]) {
        (if self.form.has_steps() { Section::Lists } else { Section::Features }, self.key.as_bytes())
    }

    /// Reads the encoded feature, or list of features, of each record.
    fn read<'a>(&self, features: impl Iterator<Item = (&'a Bytes, Option<&'a [u8]>)>) -> Result<Column> {
        let count = features.size_hint().0;
        let mut values = Values::new(self.dtype, count)?;
        let mut lengths = Vec::with_capacity(count);
        let mut step_lengths = Vec::new();
        for (index, (record, feature)) in features.enumerate() {
            let length = match feature {
                None => Ok(None),
                Some(list) if self.form.has_steps() => {
                    let earlier = step_lengths.len();
                    let read_step = |step| values.read(record, step).map(|len| step_lengths.push(len.unwrap_or(0)));
                    for_each_step(list, read_step).map(|()| Some(step_lengths.len() - earlier))
                }
                Some(feature) => values.read(record, feature),
            };
            lengths.push(length.map_err(|error| error.at(format_args!("record {index}")))?);
        }
        Ok(Column { values, lengths, step_lengths })
    }

    fn outputs(&self, column: Column, default: Option<&Tensor>) -> Result<Vec<Tensor>> {
        let lengths: Vec<usize> = column.lengths.iter().map(|len| len.unwrap_or(0)).collect();
        let flat_shape = [column.values.len()];
        Ok(match (&self.form, default) {
            (Form::Fixed(shape), Some(default)) => vec![self.fixed(column, shape, default)?],
            (Form::Padded(shape), Some(default)) => {
                ensure!(default.len() == 1, "its default pads it, and must be one value");
                vec![self.padded(&column.values, &lengths, shape, default)?]
            }
            (Form::Sparse, _) => {
                let (indices, shape) = sparse_layout(&lengths)?;
                vec![indices, column.values.into_tensor(&flat_shape)?, shape]
            }
            (Form::FixedSteps { shape, is_optional }, _) => {
                if let (false, Some(index)) = (is_optional, column.lengths.iter().position(Option::is_none)) {
                    bail!("record {index} lacks it");
                }
                let len = checked_len(self.dtype, shape)?;
                let are_whole = column.step_lengths.iter().all(|&step| step == len);
                ensure!(are_whole, "each step must have the {len} values of {shape:?}");
                let steps: Vec<i64> = lengths.iter().map(|&steps| steps as i64).collect();
                let lengths: Vec<usize> = lengths.iter().map(|steps| steps * len).collect();
                let zero = Tensor::zeros(self.dtype, &[])?;
                vec![self.padded(&column.values, &lengths, shape, &zero)?, Tensor::vector(&steps)]
            }
            (Form::SparseSteps, _) => {
                let (indices, shape) = sparse_steps_layout(&lengths, &column.step_lengths)?;
                vec![indices, column.values.into_tensor(&flat_shape)?, shape]
            }
            (Form::RaggedSteps, _) => {
                vec![column.values.into_tensor(&flat_shape)?, splits_of(lengths), splits_of(column.step_lengths)]
            }
            _ => vec![column.values.into_tensor(&flat_shape)?, splits_of(lengths)],
        })
    }

    fn room_for(&self, shape: &[usize]) -> Result<Values> {
        let len = checked_len(self.dtype, shape)?;
        limits::afford(len * self.dtype.width().unwrap_or(size_of::<Bytes>()))?;
        Values::new(self.dtype, len)
    }

    /// A record that lacks the feature gets the default.
    fn fixed(&self, column: Column, shape: &[usize], default: &Tensor) -> Result<Tensor> {
        let len = checked_len(self.dtype, shape)?;
        for (index, found) in column.lengths.iter().enumerate() {
            ensure!(
                found.is_some() || !default.is_empty() || len == 0,
                "record {index} lacks it, and it has no default"
            );
            let found = found.unwrap_or(default.len());
            ensure!(found == len, "record {index} has {found} values for the shape {shape:?}");
        }
        let shape = [&[column.lengths.len()], shape].concat();
        if column.lengths.iter().all(Option::is_some) {
            return column.values.into_tensor(&shape);
        }
        let default = Values::of(default)?;
        let mut filled = self.room_for(&shape)?;
        let mut start = 0;
        for found in &column.lengths {
            if found.is_some() {
                filled.extend_from(&column.values, start, len);
                start += len;
            } else {
                filled.extend_from(&default, 0, len);
            }
        }
        filled.into_tensor(&shape)
    }

    /// The values make rows of these lengths, which fill whole blocks of the given shape.
    fn padded(&self, values: &Values, lengths: &[usize], block: &[usize], fill: &Tensor) -> Result<Tensor> {
        let block_len = checked_len(self.dtype, block)?;
        let are_whole = lengths.iter().all(|len| len.is_multiple_of(block_len));
        ensure!(are_whole, "the number of its values must be a multiple of {block_len}");
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let shape = [&[lengths.len(), longest / block_len.max(1)], block].concat();
        let fill = Values::of(fill)?;
        let mut padded = self.room_for(&shape)?;
        let mut start = 0;
        for &len in lengths {
            padded.extend_from(values, start, len);
            start += len;
            for _ in len..longest {
                padded.extend_from(&fill, 0, 1);
            }
        }
        padded.into_tensor(&shape)
    }
}

/// The indices and the shape of a sparse tensor whose records have these numbers of steps, and those these lengths.
fn sparse_steps_layout(steps: &[usize], step_lengths: &[usize]) -> Result<(Tensor, Tensor)> {
    let places = steps.iter().zip(0..).flat_map(|(&steps, record)| (0..steps as i64).map(move |step| [record, step]));
    let mut indices = Vec::new();
    for ([record, step], &len) in places.zip(step_lengths) {
        indices.extend((0..len as i64).flat_map(|index| [record, step, index]));
    }
    let most = |lengths: &[usize]| lengths.iter().copied().max().unwrap_or(0) as i64;
    let shape = Tensor::vector(&[steps.len() as i64, most(steps), most(step_lengths)]);
    Ok((Tensor::new(&[indices.len() / 3, 3], &indices)?, shape))
}

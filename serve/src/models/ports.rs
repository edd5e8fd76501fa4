//! The inputs and outputs of a signature. A request can name these, and no other tensor of the graph.

use defrost::{DType, Shape, Tensor};

use crate::error::{Result, invalid};

pub(crate) struct Ports {
    pub(crate) inputs: Vec<Input>,
    pub(crate) outputs: Vec<String>,
}

pub(crate) struct Input {
    pub(crate) name: String,
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
    /// Whether any output depends on it.
    pub(crate) is_used: bool,
    /// Whether the graph can't run without it.
    pub(crate) is_required: bool,
    /// What the signature feeds if a request doesn't.
    pub(crate) default: Option<Tensor>,
}

/// What to run. Inputs and outputs go by their indices, in rising order, so that equal requests share a prepared graph.
#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) feeds: Vec<(usize, Tensor)>,
    pub(crate) fetches: Vec<usize>,
}

impl Ports {
    pub(crate) fn input(&self, name: &str) -> Result<usize> {
        let found = self.inputs.iter().position(|input| input.name == name);
        found.ok_or_else(|| invalid(format_args!("the signature has no input `{name}`, but {}", self.input_names())))
    }

    /// The input that a value without a name is for.
    pub(crate) fn only_input(&self) -> Result<usize> {
        let is_candidate = |input: &Input| self.inputs.len() == 1 || (input.is_required && input.default.is_none());
        let candidates: Vec<usize> =
            (0..self.inputs.len()).filter(|&index| is_candidate(&self.inputs[index])).collect();
        match candidates[..] {
            [only] => Ok(only),
            _ => Err(invalid(format_args!("give an object with the signature's inputs, {}", self.input_names()))),
        }
    }

    /// With an empty filter, all outputs are computed.
    pub(crate) fn job(&self, mut given: Vec<(usize, Tensor)>, filter: &[impl AsRef<str>]) -> Result<Job> {
        let mut feeds = Vec::new();
        for (index, input) in self.inputs.iter().enumerate().filter(|(_, input)| input.is_used) {
            let position = given.iter().position(|&(own, _)| own == index);
            match position.map(|position| given.swap_remove(position).1).or_else(|| input.default.clone()) {
                Some(tensor) => feeds.push((index, tensor)),
                None if input.is_required => {
                    return Err(invalid(format_args!("the input `{}` is missing", input.name)));
                }
                None => {}
            }
        }
        let mut fetches = Vec::new();
        for name in filter.iter().map(AsRef::as_ref) {
            let found = self.outputs.iter().position(|output| output == name);
            let unknown = || invalid(format_args!("the signature has no output `{name}`, but {:?}", self.outputs));
            let output = found.ok_or_else(unknown)?;
            if fetches.contains(&output) {
                return Err(invalid(format_args!("output_filter names `{name}` twice")));
            }
            fetches.push(output);
        }
        if filter.is_empty() {
            fetches.extend(0..self.outputs.len());
        }
        fetches.sort_unstable();
        Ok(Job { feeds, fetches })
    }

    /// The names of the job's outputs, in the order in which a run gives them.
    pub(crate) fn output_names(&self, job: &Job) -> Vec<String> {
        job.fetches.iter().map(|&output| self.outputs[output].clone()).collect()
    }

    fn input_names(&self) -> String {
        format!("{:?}", self.inputs.iter().map(|input| &input.name).collect::<Vec<_>>())
    }
}

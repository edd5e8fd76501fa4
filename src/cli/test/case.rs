//! Runs one case.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::Test;
use crate::cli::io::{self, case, npy, npz, proto};
use crate::compare::{Reference, Tolerance};
use crate::graph::Fact;
use crate::interchange::convert::conform;
use crate::interchange::numpy::stored_dtype;
use crate::model::{Model, Options, Outputs};
use crate::tensor::{DType, Tensor};

/// Fails with the reason why the case does.
pub(super) fn check(test: &Test, folder: &Path) -> Result<()> {
    let settings = case::settings(folder)?;
    let model = test.loading.load_signature(&case::model(folder)?, settings.signature.as_deref())?;
    let is_onnx_test = !folder.join(case::EXPECTED).exists();
    let tolerance = Tolerance { rtol: settings.rtol, atol: settings.atol, is_onnx_test };
    let runner = Runner { test, model, tolerance };
    if !is_onnx_test {
        return runner.check_archives(folder, settings.gradient_of.as_deref());
    }
    match &case::data_sets(folder)?[..] {
        [] => bail!("it has neither {} nor test_data_set_N folders", case::EXPECTED),
        [only] => runner.check_data_set(only),
        sets => sets.iter().try_for_each(|set| runner.check_data_set(set).with_context(|| set.display().to_string())),
    }
}

/// Only what NumPy had to widen is converted: a case's types must be the model's.
fn is_widened(stored: DType, wanted: DType) -> bool {
    stored == stored_dtype(wanted)
}

/// The `Const` nodes of floats that a TensorFlow graph's fetches depend on, and that could be fed instead.
fn float_constants(model: &Model, inputs: &[(String, Tensor)], fetches: &[String]) -> Result<Vec<(String, Tensor)>> {
    let fed: Vec<&str> = inputs.iter().map(|(name, _)| name.as_str()).collect();
    let nodes = model.source().outline(&fed, fetches)?.nodes.into_iter();
    let names: Vec<String> = nodes.filter(|node| node.operator == "Const").flat_map(|node| node.outputs).collect();
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let constants = model.session(Options::default().optimize(false)).fetch(Vec::<(&str, Tensor)>::new(), names)?;
    Ok(constants.into_iter().filter(|(_, value)| value.dtype().is_float()).collect())
}

struct Runner<'a> {
    test: &'a Test,
    model: Model,
    tolerance: Tolerance,
}

impl Runner<'_> {
    fn check_archives(&self, folder: &Path, gradient_of: Option<&str>) -> Result<()> {
        let read = |name| io::read(&folder.join(name), |bytes| npz::read(&bytes, &self.model));
        let mut inputs = if folder.join(case::INPUTS).exists() { read(case::INPUTS)? } else { Vec::new() };
        for (name, tensor) in &mut inputs {
            *tensor = conform(tensor, &self.model.expected(name)?, is_widened)?;
        }
        let expected = read(case::EXPECTED)?.into_iter();
        let references: Vec<_> =
            expected.map(|(name, tensor)| Reference { name, tensor, is_from_numpy: true }).collect();
        let fetches: Vec<String> = references.iter().map(|reference| reference.name.clone()).collect();
        let model = gradient_of.map_or_else(|| Ok(self.model.clone()), |of| self.model.gradient(of, &fetches))?;
        if gradient_of.is_some() && folder.join(case::UPSTREAM).exists() {
            let name = self.model.upstream_name();
            let upstream = npy::load(&folder.join(case::UPSTREAM))?;
            let upstream = conform(&upstream, &model.expected(&name)?, is_widened)?;
            inputs.push((name, upstream));
        }
        let outputs = self.run(&model, inputs, fetches)?;
        self.check_outputs(&outputs, &references)
    }

    /// The files go with the graph's inputs and outputs by their order.
    fn check_data_set(&self, folder: &Path) -> Result<()> {
        let input_files = case::numbered_files(folder, "input");
        let output_files = case::numbered_files(folder, "output");
        let ports = self.model.onnx_header().map_or(&[][..], |header| &header.inputs);
        let mut fetches = self.model.source().outputs();
        ensure!(input_files.len() <= ports.len(), "it has more input files than the model has inputs");
        ensure!(output_files.len() <= fetches.len(), "it has more output files than the model has outputs");
        fetches.truncate(output_files.len());
        let read = |path: &Path, fact: &Fact| io::read(path, |bytes| proto::decode_onnx(bytes, fact));

        let mut inputs = Vec::new();
        for (file, port) in input_files.iter().zip(ports) {
            let (_, tensor) = read(file, &self.model.expected(&port.name)?)?;
            inputs.push((port.name.clone(), tensor));
        }
        let outputs = self.run(&self.model, inputs, fetches)?;
        let mut references = Vec::new();
        for (file, (name, got)) in output_files.iter().zip(outputs.iter()) {
            let (_, tensor) = read(file, &Fact::form_of(got))?;
            references.push(Reference { name: name.to_owned(), tensor, is_from_numpy: false });
        }
        self.check_outputs(&outputs, &references)
    }

    fn run(&self, model: &Model, mut inputs: Vec<(String, Tensor)>, fetches: Vec<String>) -> Result<Outputs> {
        ensure!(!fetches.is_empty(), "it expects no tensor");
        if self.test.constants_as_inputs {
            let constants = float_constants(model, &inputs, &fetches)?;
            constants.iter().for_each(|(name, _)| tracing::debug!("feeding the constant `{name}`"));
            inputs.extend(constants);
        }
        let _watchdog = self.test.running.watchdog()?;
        if self.test.check_shapes {
            model.check_shapes(&inputs, &fetches, self.test.running.seed)?;
        }
        Ok(model.session(self.test.running.options().outputs(fetches)).run(inputs)?)
    }

    fn check_outputs(&self, outputs: &Outputs, references: &[Reference]) -> Result<()> {
        for (reference, (_, got)) in references.iter().zip(outputs.iter()) {
            let comparisons = reference.compare(got, &self.tolerance)?;
            let Some(failed) = comparisons.iter().find(|comparison| !comparison.passed) else { continue };
            match failed.differences.as_ref().map(|differences| differences.max_abs_error).filter(|&error| error > 0.0)
            {
                Some(largest) => bail!("`{}`: {failed}; largest error {largest:.2e}", failed.name),
                None => bail!("`{}`: {failed}", failed.name),
            }
        }
        Ok(())
    }
}

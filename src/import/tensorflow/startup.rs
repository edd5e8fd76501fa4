//! How a model's variables and tables get their first values: from its restore operation and its initialisers.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::assets::Assets;
use super::checkpoint::{Checkpoint, Saved};
use super::program::Program;
use super::walk::{Address, Flat, Tracer, inline, is_variable};
use crate::error::{Error, Result};
use crate::tensor::Tensor;

#[derive(Default)]
pub(super) struct Startup {
    /// Where the restore operation takes each variable's value from.
    saved_as: HashMap<String, Saved>,
    /// The other nodes that set a variable or a table, in the order in which they run.
    writers: Vec<Address>,
    /// The numbers of each variable's or table's writers.
    writers_of: HashMap<String, Vec<usize>>,
}

/// All that an import needs to give variables their values.
pub(super) struct Store<'a> {
    /// See [`VariableId::model`](crate::ops::VariableId::model).
    pub(super) model: u64,
    pub(super) startup: &'a Startup,
    pub(super) checkpoint: Option<&'a Checkpoint>,
    pub(super) assets: &'a Arc<Assets>,
}

pub(super) fn initialises_table(operator: &str) -> bool {
    operator.starts_with("InitializeTable") || operator.starts_with("LookupTableImport")
}

fn is_resource(operator: &str) -> bool {
    is_variable(operator) || operator.contains("HashTable")
}

/// The names of the variables and tables in a graph.
pub(super) fn resources(flat: &Flat) -> BTreeSet<String> {
    (0..flat.nodes.len())
        .filter(|&node| is_resource(flat.operator(node)))
        .map(|node| flat.resource_name(node))
        .collect()
}

impl Startup {
    pub(super) fn new(program: &Program, restore: Option<&Address>, initialisers: &[Address]) -> Result<Self> {
        let mut startup = Self::default();
        if let Some(restore) = restore {
            let flat = inline(program, &[], std::slice::from_ref(restore))?;
            // Older operators restore from a format that is not read; variables are then looked up by name.
            if (0..flat.nodes.len()).any(|node| flat.operator(node) == "RestoreV2") {
                startup.add(&flat)?;
            }
        }
        startup.add(&inline(program, &[], initialisers)?)?;
        Ok(startup)
    }

    fn add(&mut self, flat: &Flat) -> Result<()> {
        let mut tracer = Tracer::new(flat);
        let mut restored = HashMap::new();
        tracer.look_outwards(flat);
        for &node in &flat.order {
            let operator = flat.operator(node);
            let inputs = &flat.nodes[node].inputs;
            let mut source = |number: usize| inputs.get(number).map(|&input| tracer.source(input));
            if operator == "RestoreV2" {
                let mut constant = |number| flat.attribute(source(number)?.0, "value")?.to::<Tensor>().ok();
                if let (Some(keys), Some(slices)) = (constant(0), constant(1)) {
                    restored.insert(node, Saved::listed(&keys, &slices)?);
                }
            }
            let writes = initialises_table(operator)
                || ["Assign", "Scatter", "Insert"].iter().any(|word| operator.contains(word));
            let Some((resource, _)) = source(0).filter(|target| writes && is_resource(flat.operator(target.0))) else {
                continue;
            };
            let name = flat.resource_name(resource);
            let value = source(1).filter(|_| matches!(operator, "Assign" | "AssignVariableOp"));
            match value.and_then(|(restore, output)| restored.get(&restore)?.get(output)) {
                Some(saved) => {
                    self.writers_of.remove(&name);
                    self.saved_as.insert(name, Saved::clone(saved));
                }
                None => {
                    self.writers_of.entry(name).or_default().push(self.writers.len());
                    self.writers.push(flat.address(node));
                }
            }
        }
        Ok(())
    }

    /// The nodes that set up these variables and tables.
    pub(super) fn writers(&self, resources: &BTreeSet<String>) -> Vec<Address> {
        let numbers: BTreeSet<usize> =
            resources.iter().filter_map(|name| self.writers_of.get(name)).flatten().copied().collect();
        numbers.into_iter().map(|number| self.writers[number].clone()).collect()
    }
}

impl Store<'_> {
    /// A variable's value in the checkpoint: under the key that the graph restores it from, or else, unless
    /// an initialiser sets it, by its name.
    pub(super) fn value_of(&self, variable: &str) -> Result<Option<Tensor>> {
        let Some(checkpoint) = self.checkpoint else { return Ok(None) };
        let declared = self.startup.saved_as.get(variable).filter(|saved| checkpoint.has(saved)).cloned();
        let by_name = || checkpoint.find(variable).filter(|_| !self.startup.writers_of.contains_key(variable));
        declared.or_else(by_name).map(|saved| checkpoint.read(&saved)).transpose()
    }

    pub(super) fn restore(&self, saved: &Saved) -> Result<Tensor> {
        let missing =
            || Error::input("it needs a checkpoint").with_hint("pass the model's checkpoint (LoadOptions::checkpoint)");
        self.checkpoint.ok_or_else(missing)?.read(saved)
    }
}

//! A loaded TensorFlow model: its names, its inputs, and the import of what lies between feeds and fetches.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::assets::Assets;
use super::checkpoint::Checkpoint;
use super::outputs::likely_outputs;
use super::program::{Edge, Program, is_placeholder, needs_no_value};
use super::proto::NodeDef;
use super::signature::{Endpoint, Keys};
use super::startup::{Startup, Store, initialises_table, resources};
use super::walk::{
    Address, Emitter, Flat, FlatNode, Kind, Part, Scheduled, Structure, Variables, inline, is_variable, outline,
    pipeline_fact,
};
use crate::builder::{Builder, Value};
use crate::error::{Error, Result};
use crate::exec::{InitialValues, Initialise};
use crate::graph::{Fact, Origin};
use crate::import::names::{check_fed, given_twice, no_such_tensor};
#[cfg(feature = "cli")]
use crate::import::{Excerpt, ValueOf};
use crate::import::{Input, Outline, Source};
use crate::limits;
use crate::sync::Once;
use crate::tensor::{DType, Tensor};
use crate::weights::Id;

/// The graph under the keys of one signature, or of none.
pub(super) struct TensorFlowModel {
    pub(super) parts: Arc<Parts>,
    pub(super) keys: Option<Keys>,
}

/// What all signatures of a model share.
pub(super) struct Parts {
    /// Differs from that of every other loaded model.
    id: u64,
    pub(super) program: Program,
    pub(super) checkpoint: Option<Checkpoint>,
    pub(super) assets: Arc<Assets>,
    /// The node that restores the variables.
    restore: Option<String>,
    /// `None` if the file does not say; all that initialise a table are then taken.
    initialisers: Option<Vec<String>>,
    startup: Once<Startup>,
    initial_values: Arc<InitialValues>,
}

impl Parts {
    pub(super) fn new(
        program: Program,
        checkpoint: Option<Checkpoint>,
        assets: Assets,
        restore: Option<String>,
        initialisers: Option<Vec<String>>,
    ) -> Self {
        static LOADED: AtomicU64 = AtomicU64::new(0);
        Self {
            id: LOADED.fetch_add(1, Ordering::Relaxed),
            program,
            checkpoint,
            assets: assets.into(),
            restore,
            initialisers,
            startup: Once::default(),
            initial_values: Arc::default(),
        }
    }

    fn node_address(&self, name: &str) -> Result<Address> {
        Address::of(&self.program, &format!("^{}", Edge::parse(name).node))
    }

    fn asset_addresses(&self) -> Result<Vec<Address>> {
        self.assets.files.iter().map(|(tensor, _)| Address::of(&self.program, tensor)).collect()
    }

    /// The file names that the assets' tensors are fed, in the order of [`Self::asset_addresses`].
    fn asset_names<'b>(&self, builder: &'b Builder) -> Result<Vec<Value<'b>>> {
        let name = |(_, file): &(String, String)| Ok(builder.constant(Tensor::from_strings(&[], [file.as_str()])?));
        self.assets.files.iter().map(name).collect()
    }

    fn startup(&self) -> Result<&Startup> {
        let find = || {
            let restore = self.restore.as_ref().map(|name| self.node_address(name)).transpose()?;
            let nodes = &self.program.main.nodes;
            let initialisers = match &self.initialisers {
                Some(names) => names.iter().map(|name| self.node_address(name)).collect::<Result<_>>()?,
                None => (0..nodes.len())
                    .filter(|&node| initialises_table(&nodes[node].op))
                    .map(Address::of_main_node)
                    .collect::<Vec<_>>(),
            };
            Startup::new(&self.program, restore.as_ref(), &initialisers)
        };
        self.startup.get_or_make(find).map_err(|error| error.at("initialising the model"))
    }

    /// What sets up these variables and tables, and those that it needs in turn, which are added.
    fn setup(&self, startup: &Startup, needed: &mut BTreeSet<String>) -> Result<Option<Scheduled<'_>>> {
        let mut writers = startup.writers(needed);
        let deepest = limits::current().nesting;
        for _ in 0..=deepest {
            if writers.is_empty() {
                return Ok(None);
            }
            let flat = inline(&self.program, &self.asset_addresses()?, &writers)?;
            needed.extend(resources(&flat));
            let more = startup.writers(needed);
            if more.len() == writers.len() {
                return Scheduled::new(flat).map(Some);
            }
            writers = more;
        }
        Err(limits::over("Limits::nesting", format_args!("initialisers need each other over {deepest} deep")))
    }
}

impl TensorFlowModel {
    fn signature_inputs(&self) -> &[Endpoint] {
        self.keys.as_ref().map_or(&[], |keys| &keys.inputs)
    }

    fn signature_outputs(&self) -> &[Endpoint] {
        self.keys.as_ref().map_or(&[], |keys| &keys.outputs)
    }

    /// Finds a tensor by a signature's key or by its name. An input and an output may have the same key.
    fn address(&self, name: &str, is_fed: bool) -> Result<Address> {
        let inputs = self.signature_inputs();
        let outputs = self.signature_outputs();
        let mut endpoints = if is_fed { inputs.iter().chain(outputs) } else { outputs.iter().chain(inputs) };
        let tensor = endpoints.find(|endpoint| endpoint.key == name).map_or(name, |endpoint| &endpoint.tensor);
        match Address::of(&self.parts.program, tensor) {
            Ok(Address { part: Part::Node(_), .. }) => {
                Err(Error::input(format_args!("`{name}` is a node, not a tensor")))
            }
            Err(_) if !tensor.contains('/') => {
                let keys = inputs.iter().chain(outputs).map(|endpoint| endpoint.key.as_str());
                Err(no_such_tensor(
                    tensor,
                    keys.chain(self.parts.program.main.nodes.iter().map(|node| node.name.as_str())),
                ))
            }
            found => found,
        }
    }

    /// What the fetches need, and the inputs in it. Its feeds are those given, and then the assets.
    fn prune(&self, fed: &[&str], fetches: &[String]) -> Result<(Flat<'_>, Vec<Input>)> {
        let mut cuts = fed.iter().map(|name| self.address(name, true)).collect::<Result<Vec<_>>>()?;
        let mut seen = HashSet::new();
        if let Some(twice) = cuts.iter().position(|address| !seen.insert(address)) {
            return Err(given_twice(fed[twice]));
        }
        cuts.extend(self.parts.asset_addresses()?);
        // A signature's input may be any tensor, such as the output of a training pipeline.
        let first_required = cuts.len();
        let mut required = Vec::new();
        let mut optional = Vec::new();
        for endpoint in self.signature_inputs() {
            let address = Address::of(&self.parts.program, &endpoint.tensor)?;
            match address.node(&self.parts.program).filter(|node| node.op == "PlaceholderWithDefault") {
                Some(node) => optional.push((node, endpoint)),
                None => {
                    cuts.push(address);
                    required.push(endpoint);
                }
            }
        }
        let roots = fetches.iter().map(|name| self.address(name, false)).collect::<Result<Vec<_>>>()?;
        let flat = inline(&self.parts.program, &cuts, &roots)?;
        let input = |(index, node): (usize, &FlatNode)| {
            let has_default = flat.operator(index) == "PlaceholderWithDefault";
            let endpoint = match node.kind {
                Kind::Fed(number) => Some(required[number.checked_sub(first_required)?]),
                _ if has_default => optional.iter().find(|(def, _)| std::ptr::eq(*def, node.def)).map(|pair| pair.1),
                _ if is_placeholder(flat.operator(index)) && !needs_no_value(node.def) => None,
                _ => return None,
            };
            Some(match endpoint {
                Some(Endpoint { key, fact, .. }) => (0, Input { name: key.clone(), fact: fact.clone(), has_default }),
                None => (
                    1 + node.index,
                    Input {
                        name: flat.origin(index).name.to_string(),
                        fact: self.parts.program.declared_by(node.def),
                        has_default,
                    },
                ),
            })
        };
        let mut inputs: Vec<_> = flat.nodes.iter().enumerate().filter_map(input).collect();
        inputs.sort_by(|a, b| (a.0, &a.1.name).cmp(&(b.0, &b.1.name)));
        Ok((flat, inputs.into_iter().map(|(_, input)| input).collect()))
    }
}

impl Source for TensorFlowModel {
    fn outputs(&self) -> Vec<String> {
        match &self.keys {
            Some(keys) => keys.outputs.iter().map(|output| output.key.clone()).collect(),
            None => likely_outputs(&self.parts.program.main),
        }
    }

    /// The tensors that an input pipeline would give count as inputs, since the caller has to feed them.
    fn inputs(&self, fed: &[&str], fetches: &[String]) -> Result<Vec<Input>> {
        let (flat, inputs) = self.prune(fed, fetches)?;
        let ends: Vec<String> = flat.pipeline_ends().into_iter().map(|outlet| flat.tensor_name(outlet)).collect();
        if ends.is_empty() {
            return Ok(inputs);
        }
        let fed: Vec<&str> = fed.iter().copied().chain(ends.iter().map(String::as_str)).collect();
        // A pipeline inside a loop can't be replaced. The import will say so.
        let Ok((_, others)) = self.prune(&fed, fetches) else { return Ok(inputs) };
        let mut inputs = Vec::new();
        for name in ends {
            let fact = self.declared(&name)?.unwrap_or(Fact::any(DType::Unknown));
            inputs.push(Input { name, fact, has_default: false });
        }
        Ok([inputs, others].concat())
    }

    fn declared(&self, name: &str) -> Result<Option<Fact>> {
        let address = self.address(name, true)?;
        let is_it =
            |endpoint: &&Endpoint| Address::of(&self.parts.program, &endpoint.tensor).is_ok_and(|own| own == address);
        if let Some(endpoint) = self.signature_inputs().iter().find(is_it) {
            return Ok(Some(endpoint.fact.clone()));
        }
        let is_declared = |node: &&NodeDef| node.op.starts_with("Placeholder") || is_variable(&node.op);
        if let Some(node) = address.node(&self.parts.program).filter(is_declared) {
            return Ok(matches!(address.part, Part::Output(_, 0)).then(|| self.parts.program.declared_by(node)));
        }
        if let (Some(node), Part::Output(_, output)) = (address.node(&self.parts.program), address.part)
            && let Some(fact) = pipeline_fact(node, output)
        {
            return Ok(Some(fact));
        }
        // Feeding a tensor is the way round whatever is wrong before it, so only its being inside something counts.
        if let Ok(flat) = inline(&self.parts.program, &[], &[address])
            && let Ok(structure) = Structure::of(&flat)
        {
            structure.check_at_top(&flat, flat.roots[0], name)?;
        }
        Ok(None)
    }

    fn outline(&self, fed: &[&str], fetches: &[String]) -> Result<Outline> {
        let inputs = self.inputs(fed, fetches)?;
        let required = inputs.iter().filter(|input| !input.has_default).map(|input| input.name.as_str());
        let fed: Vec<&str> = fed.iter().copied().chain(required).collect();
        let keys = self.signature_inputs().iter().chain(self.signature_outputs()).map(|endpoint| endpoint.key.as_str());
        outline(&self.prune(&fed, fetches)?.0, &fed, keys.collect())
    }

    fn import<'b>(
        &self,
        builder: &'b Builder,
        feeds: &[(&str, Value<'b>)],
        fetches: &[String],
        watched: &[String],
    ) -> Result<Vec<Value<'b>>> {
        let fetches = &[fetches, watched].concat();
        let (names, mut values): (Vec<&str>, Vec<Value>) = feeds.iter().copied().unzip();
        let (flat, inputs) = self.prune(&names, fetches)?;
        let graph = Scheduled::new(flat)?;
        for (&root, name) in graph.flat.roots.iter().zip(fetches) {
            graph.structure.check_at_top(&graph.flat, root, name)?;
        }
        let parts = &*self.parts;
        // The operators without a rule that are allowed: a graph may read its assets, and its setup the checkpoint too.
        let for_graph: &[&str] = if parts.assets.files.is_empty() { &[] } else { &["ReadFile"] };
        let for_setup = &[for_graph, &["RestoreV2"]].concat();
        graph.check_supported(for_graph)?;
        check_fed(&inputs)?;

        let mut needed = resources(&graph.flat);
        let nothing = Startup::default();
        let startup = if needed.is_empty() { &nothing } else { parts.startup()? };
        let setup = parts.setup(startup, &mut needed)?;
        if let Some(setup) = &setup {
            setup.check_supported(for_setup)?;
        }
        values.extend(parts.asset_names(builder)?);
        let store = Store { model: parts.id, startup, checkpoint: parts.checkpoint.as_ref(), assets: &parts.assets };
        let variables = Variables::new(&store, builder);
        variables.settle(|| {
            if let Some(setup) = &setup {
                let apart = Builder::new();
                Emitter::new(&apart, setup, &variables, &parts.asset_names(&apart)?, for_setup).run()?;
                let id = Id::of((parts.id, &needed));
                builder.set_origin(Origin::new("initialisers", "NoOp"));
                builder.emit(Initialise::new(id, &apart.finish(&[])?, parts.initial_values.clone()), &[])?;
            }
            let watched = &graph.flat.roots[fetches.len() - watched.len()..];
            let emitter = Emitter::new(builder, &graph, &variables, &values, for_graph).watching(watched);
            emitter.run()?;
            emitter.fetched()
        })
    }

    #[cfg(feature = "cli")]
    fn excerpt(&self, feeds: &[(&str, &Tensor)], fetch: (&str, &Tensor), value_of: ValueOf) -> Result<Excerpt> {
        let feeds = feeds.iter().map(|&(name, tensor)| Ok((name, self.address(name, true)?, tensor)));
        let fetch = self.address(fetch.0, false)?;
        super::walk::excerpt(&self.parts.program, &feeds.collect::<Result<Vec<_>>>()?, &fetch, value_of)
    }
}

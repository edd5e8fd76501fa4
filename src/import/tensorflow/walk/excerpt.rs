//! Writes the nodes between some tensors as a graph of their own, with calls inlined and variables as constants.

use std::collections::{HashMap, HashSet};

use prost::Message;

use super::calls::{Address, Calls, MAIN, Part, Use};
use super::variables::is_variable;
use crate::error::{Result, bail};
use crate::import::tensorflow::program::Program;
use crate::import::tensorflow::proto::attr_value::Value;
use crate::import::tensorflow::proto::{AttrValue, GraphDef, NodeDef, VersionDef};
use crate::import::tensorflow::tensor::{shape_proto, tensor_proto, type_code};
use crate::import::{Excerpt, ValueOf};
use crate::tensor::Tensor;

/// A tensor or a node, and the call that it is in.
type Place = (usize, Part);

struct Writer<'p> {
    calls: Calls<'p>,
    fed: HashMap<Place, String>,
    /// The nodes that have been asked for, each with its call.
    wanted: HashSet<(usize, usize)>,
    pending: Vec<(usize, usize)>,
}

pub(crate) fn excerpt(
    program: &Program,
    feeds: &[(&str, Address, &Tensor)],
    fetch: &Address,
    value_of: ValueOf,
) -> Result<Excerpt> {
    let mut writer =
        Writer { calls: Calls::new(program), fed: HashMap::new(), wanted: HashSet::new(), pending: Vec::new() };
    let mut nodes = Vec::new();
    let mut names = HashSet::new();
    for (name, address, tensor) in feeds {
        let mut name = format!("fed/{}", name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"));
        // Tensors such as `split:1` and `split_1` would get the same name.
        while !names.insert(name.clone()) {
            name.push('_');
        }
        let place = writer.place(address)?;
        writer.fed.insert(place, name.clone());
        nodes.push(leaf(name, "Placeholder", tensor, ("shape", Value::Shape(shape_proto(tensor))))?);
    }
    let inputs = nodes.iter().map(|node| node.name.clone()).collect();
    let place = writer.place(fetch)?;
    let output = writer.refer(place)?;
    while let Some((call, index)) = writer.pending.pop() {
        nodes.push(writer.node(call, index, value_of)?);
    }
    let versions = Some(VersionDef { producer: program.producer as i32 });
    let graph = GraphDef { node: nodes, library: None, versions };
    Ok(Excerpt { file_name: "model.pb", contents: graph.encode_to_vec(), inputs, output })
}

/// A placeholder or a constant.
fn leaf(name: String, operator: &str, like: &Tensor, (key, value): (&str, Value)) -> Result<NodeDef> {
    let attributes = [("dtype", Value::Type(type_code(like.dtype())?)), (key, value)];
    let attr = attributes.map(|(key, value)| (key.to_owned(), AttrValue { value: Some(value) })).into();
    Ok(NodeDef { name, op: operator.to_owned(), input: Vec::new(), attr })
}

impl Writer<'_> {
    fn place(&mut self, address: &Address) -> Result<Place> {
        let call = address.path.iter().try_fold(MAIN, |call, &site| self.calls.enter(call, site))?;
        Ok((call, address.part))
    }

    /// The text by which a node of the excerpt reads this. Arguments and results lead on to where they come from.
    fn refer(&mut self, mut place: Place) -> Result<String> {
        // The model has run, so its calls don't go round in a circle.
        loop {
            if let Some(name) = self.fed.get(&place) {
                return Ok(name.clone());
            }
            let (call, index, output) = match place {
                (call, Part::Output(index, output)) => (call, index, Some(output)),
                (call, Part::Node(index)) => (call, index, None),
                (call, Part::Argument(number)) => {
                    let (caller, (index, _)) = self.calls.get(call).caller.expect("only functions have arguments");
                    place = (caller, self.calls.part(caller, &self.calls.node(caller, index).input[number])?);
                    continue;
                }
            };
            let node = self.calls.node(call, index);
            if let (Some(Use::Call), Some(output)) = (self.calls.use_of_functions(call, node), output) {
                let callee = self.calls.enter(call, (index, 0))?;
                place = (callee, self.calls.part(callee, &self.calls.get(callee).body.results[output].1)?);
                continue;
            }
            if self.wanted.insert((call, index)) {
                self.pending.push((call, index));
            }
            let name = self.calls.origin(call, node).name;
            return Ok(match output {
                Some(0) => name.to_string(),
                Some(output) => format!("{name}:{output}"),
                None => format!("^{name}"),
            });
        }
    }

    fn node(&mut self, call: usize, index: usize, value_of: ValueOf) -> Result<NodeDef> {
        let node = self.calls.node(call, index);
        let origin = self.calls.origin(call, node);
        let name = origin.name.to_string();
        if node.op == "ReadVariableOp" || (is_variable(&node.op) && node.op != "VarHandleOp") {
            let value = value_of(&name)?;
            return leaf(name, "Const", &value, ("value", Value::Tensor(tensor_proto(&value)?.into())));
        }
        let is_resource = node.op == "VarHandleOp" || node.op.contains("HashTable");
        if is_resource || self.calls.use_of_functions(call, node).is_some() {
            bail!("it needs {origin}, which depends on the rest of the file");
        }
        // Among switches, an edge that only orders is what ties a constant to its branch.
        let keeps_order = self.calls.get(call).body.has_switches;
        let mut input = Vec::new();
        for text in node.input.iter().filter(|text| keeps_order || !text.starts_with('^')) {
            input.push(self.refer((call, self.calls.part(call, text)?))?);
        }
        let public = node.attr.iter().filter(|(key, _)| !key.starts_with('_'));
        let attr = public.filter_map(|(key, value)| Some((key.clone(), self.calls.resolve(call, value)?.clone())));
        Ok(NodeDef { name, op: node.op.clone(), input, attr: attr.collect() })
    }
}

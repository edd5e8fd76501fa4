//! `defrost test --check-shapes`: holds what inference says of every value against what a run computes.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use defrost_kernels::Team;

use super::Model;
use super::feeds::{self, Feed, Symbols};
use crate::error::{Result, ensure};
use crate::exec::{Frame, Plan};
use crate::graph::{
    Action, Block, Content, Context, Dim, Fact, Facts, Graph, Handling, Node, Op, Origin, RunState, Symbol, Tensors,
    Wire, Wires, equal_by_identity,
};
use crate::ops::Streams;
use crate::tensor::{DType, Tensor};

/// How much inference is told of the inputs' shapes.
#[derive(Clone, Copy, PartialEq)]
enum Told {
    Declared,
    Ranks,
    Nothing,
}

impl Model {
    /// Runs the graph as imported, and fails at the first node whose result contradicts its inferred type, shape or
    /// value. It does so with the sizes that the model declares, with all sizes open, and with the ranks open too.
    pub(crate) fn check_shapes(&self, inputs: &[(String, Tensor)], fetches: &[String], seed: u64) -> Result<()> {
        let _scope = self.scope().enter();
        for (told, place) in [
            (Told::Declared, "with the declared shapes"),
            (Told::Ranks, "with dynamic sizes"),
            (Told::Nothing, "with unknown ranks"),
        ] {
            let graph = self.feeds(inputs, told).and_then(|feeds| self.import(&feeds, fetches));
            let mut state = RunState::default();
            Streams::restart(&state.session, seed);
            let tensors = inputs.iter().map(|(_, tensor)| tensor.clone()).collect();
            match graph.and_then(|graph| check(graph, tensors, &mut state)).map_err(|error| error.at(place)) {
                // A model may need what it declares: TensorFlow tells a grouped convolution by its input's channels.
                Err(error) if told != Told::Declared && !state.cache::<Sizes>().are_contradicted => {
                    tracing::warn!("{}", self.locate(error));
                }
                checked => checked?,
            }
        }
        Ok(())
    }

    fn feeds(&self, inputs: &[(String, Tensor)], told: Told) -> Result<Vec<Feed>> {
        let mut symbols = Symbols::default();
        let feed = |(name, tensor): &(String, Tensor)| {
            let declared = feeds::wanted(&self.expected(name)?, tensor);
            let open = Fact::any(tensor.dtype());
            let fact = match told {
                Told::Ranks if !tensor.dtype().is_container() => symbols.generalize(&open, tensor),
                Told::Nothing if !tensor.dtype().is_container() => open,
                _ => symbols.generalize(&declared, tensor),
            };
            Ok(Feed { name: name.clone(), fact })
        };
        inputs.iter().map(feed).collect()
    }
}

fn check(mut graph: Graph, inputs: Vec<Tensor>, state: &mut RunState) -> Result<()> {
    let mut placer = Placer { facts: &graph.facts, seen: HashSet::new(), scoped: Vec::new() };
    let first = placer.verify(&graph.inputs, &Origin::new("inputs", "Input"));
    placer.place(&mut graph.body, Some(first));
    Plan::new(&graph).run(&mut Context::new(&Team::new(1), state), &mut Frame::default(), inputs, None).map(drop)
}

/// Puts a [`Verify`] wherever values come into being.
struct Placer<'a> {
    facts: &'a [Fact],
    seen: HashSet<&'a Symbol>,
    /// The same symbols, in the order in which they were met.
    scoped: Vec<&'a Symbol>,
}

impl Placer<'_> {
    fn place(&mut self, block: &mut Block, first: Option<Node>) {
        for mut node in std::mem::replace(&mut block.nodes, first.into_iter().collect()) {
            let outer = self.scoped.len();
            let mut state = match &node.action {
                Action::Loop(repeat) => Some(self.verify(&repeat.state, &node.origin)),
                _ => None,
            };
            // A loop's first block is its test, which sees every state.
            for inner in node.action.blocks_mut() {
                self.place(inner, state.take());
            }
            // A gradient's loop takes up the symbols of a forward loop again, round by round.
            for symbol in self.scoped.drain(outer..) {
                self.seen.remove(symbol);
            }
            let verify = (!matches!(node.action, Action::Const(_))).then(|| self.verify(&node.outputs, &node.origin));
            block.nodes.extend([node].into_iter().chain(verify));
        }
    }

    fn verify(&mut self, wires: &[Wire], origin: &Origin) -> Node {
        let all = self.facts;
        let facts = wires.iter().map(|wire| &all[wire.0]);
        let symbols = facts.clone().flat_map(sizes_in).flat_map(Dim::symbols);
        let first = self.scoped.len();
        self.scoped.extend(symbols.filter(|&symbol| self.seen.insert(symbol)));
        let new = self.scoped[first..].iter().copied().cloned().collect();
        let action = Action::Op(Arc::new(Verify { facts: facts.cloned().collect(), new }));
        Node { action, inputs: wires.into(), outputs: Wires::new(), origin: origin.clone() }
    }
}

fn sizes_in(fact: &Fact) -> impl Iterator<Item = &Dim> {
    let held = match &fact.content {
        Content::Sizes(sizes) => &sizes[..],
        Content::Items(_, count) | Content::Vacant(_, count) => std::slice::from_ref(count),
        _ => &[],
    };
    fact.dims.iter().flatten().chain(held)
}

/// Fails unless its inputs fit these facts.
struct Verify {
    facts: Vec<Fact>,
    /// The symbols that get their values here, anew in each round of a loop.
    new: Vec<Symbol>,
}

/// What the symbols have turned out to be.
#[derive(Default)]
struct Sizes {
    values: HashMap<Symbol, i64>,
    are_contradicted: bool,
}

impl Sizes {
    fn fit(&mut self, fact: &Fact, tensor: &Tensor) -> bool {
        let fits_shape = |sizes: &mut Self, dims: &[Dim]| {
            dims.len() == tensor.rank()
                && dims.iter().zip(tensor.shape()).all(|(dim, &size)| sizes.are(dim, size as i64))
        };
        let items = tensor.items().unwrap_or_default();
        (fact.dtype == tensor.dtype() || fact.dtype == DType::Unknown)
            && fact.dims.as_ref().is_none_or(|dims| fits_shape(self, dims))
            && self.are(&fact.item_count(), items.len() as i64)
            && match &fact.content {
                Content::Unknown => true,
                Content::Value(value) => value == tensor,
                Content::Sizes(dims) => tensor.ints().is_ok_and(|values| {
                    values.len() == dims.len() && dims.iter().zip(values).all(|(dim, value)| self.are(dim, value))
                }),
                Content::Items(values, _) if fact.dtype == DType::Map => {
                    items.last().is_none_or(|all| self.fit(values, all))
                }
                Content::Items(each, _) => items.iter().all(|item| is_unset(item) || self.fit(each, item)),
                Content::Vacant(..) => items.iter().all(is_unset),
            }
    }

    fn are(&mut self, dim: &Dim, value: i64) -> bool {
        if let [only] = dim.symbols()[..]
            && *dim == Dim::symbol(only.clone())
        {
            self.values.entry(only.clone()).or_insert(value);
        }
        dim.given(&|symbol| self.values.get(symbol).copied().into()).unify(&value.into()).is_some()
    }
}

/// A list's item that was reserved and never set is an optional.
fn is_unset(item: &Tensor) -> bool {
    item.dtype() == DType::Optional
}

equal_by_identity!(Verify);

impl Op for Verify {
    fn infer(&self, _: &[Fact]) -> Result<Facts> {
        Ok(Facts::new())
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let sizes = cx.state.cache::<Sizes>();
        for symbol in &self.new {
            sizes.values.remove(symbol);
        }
        for (fact, tensor) in self.facts.iter().zip(inputs) {
            sizes.are_contradicted = !sizes.fit(fact, tensor);
            ensure!(!sizes.are_contradicted, "the run's {tensor:?} contradicts the inferred {fact}, or its values");
        }
        Ok(Tensors::new())
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }
}

impl fmt::Debug for Verify {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Verify")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builder::Builder;
    use crate::testing::random;

    #[test]
    fn a_wrong_fact_is_caught_at_its_node() {
        let n = Dim::named("n");
        let wrong = [
            Fact::new(DType::F64, [&n * 2]),
            Fact::new(DType::F32, [&n * 2, 1.into()]),
            Fact::new(DType::F32, [&n]),
            Fact::new(DType::F32, [&n * 3]),
            Fact::of(&random([6], 1)),
        ];
        for planted in wrong.into_iter().map(Some).chain([None]) {
            let builder = Builder::new();
            let x = builder.input(Fact::new(DType::F32, [&n]));
            builder.set_origin(Origin::new("joined", "Concat"));
            let joined = builder.concat(&[x, x], 0);
            let mut graph = builder.finish(&[joined]).unwrap();
            for fact in planted.iter() {
                graph.facts[joined.wire().0] = fact.clone();
            }
            let caught =
                check(graph, vec![random([3], 0)], &mut RunState::default()).err().map(|error| error.to_string());
            assert_eq!(caught.map(|text| text.starts_with("node `joined` (Concat): the run's")), planted.map(|_| true));
        }
    }
}

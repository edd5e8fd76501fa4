//! Recurrent layers.

use super::named_activation::NamedActivation;
use crate::builder::{Gates, LstmCell, Quantization, Recurrence, Value};
use crate::error::{Result, ensure};
use crate::graph::{Dim, Fact};
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule_many};
use crate::ops::Parts;
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule_many(&["RNN"], |node| layer(node, &Kind { gates: 1, states: 1, activations: &["Tanh"], run: rnn })),
    rule_many(&["GRU"], |node| layer(node, &Kind { gates: 3, states: 1, activations: &["Sigmoid", "Tanh"], run: gru })),
    rule_many(&["LSTM", "com.microsoft.DynamicQuantizeLSTM"], |node| {
        layer(node, &Kind { gates: 4, states: 2, activations: &["Sigmoid", "Tanh", "Tanh"], run: lstm })
    }),
];

struct Kind {
    gates: usize,
    /// The hidden state, and for an LSTM its memory.
    states: usize,
    activations: &'static [&'static str],
    /// Gives the hidden states of all steps, and then the last states.
    run: for<'a> fn(&Direction<'a>) -> Result<Values<'a>>,
}

/// One of a layer's passes, with its own part of each weight.
struct Direction<'a> {
    node: Node<'a>,
    index: i64,
    reverse: bool,
    size: usize,
    x: Value<'a>,
    weights: Weights<'a>,
    recurrent: Weights<'a>,
    /// Those that go with the input's weights, and with the recurrent ones.
    biases: Option<[Value<'a>; 2]>,
    first: Values<'a>,
    lengths: Option<Value<'a>>,
    activations: Vec<NamedActivation>,
    clip: Option<f64>,
}

#[derive(Clone, Copy)]
struct Weights<'a> {
    /// `[inputs, gates * size]`
    matrix: Value<'a>,
    quantization: Option<Quantization<'a>>,
}

impl<'a> Weights<'a> {
    /// The weights at input 1 or 2, which must be `[directions, gates * size, inputs]` unless they are quantised.
    fn of(node: Node<'a>, input: usize, direction: i64, [directions, outputs, inputs]: [Dim; 3]) -> Result<Self> {
        let all = node.input(input)?;
        let what = ["W", "R"][input - 1];
        if node.operator() != "com.microsoft.DynamicQuantizeLSTM" {
            let own = all.expect_dims(what, &[directions, outputs, inputs])?.gather(direction, 0);
            return Ok(Self { matrix: own.widened().transpose(&[1, 0]), quantization: None });
        }
        let matrix = all.expect_dims(what, &[directions, inputs, outputs])?.gather(direction, 0);
        let all = Quantization { scale: node.input(6 + 2 * input)?, zero_point: node.input(7 + 2 * input)? };
        Ok(Self { matrix, quantization: Some(all.map(|part| Ok(part.gather(direction, 0)))?) })
    }

    fn times(self, x: Value<'a>) -> Result<Value<'a>> {
        let Some(theirs) = self.quantization else { return Ok(x.matmul_transposed(self.matrix, false, false)) };
        let (x, ours) = x.quantize_dynamically()?;
        x.quantized_matmul(self.matrix, [ours, theirs])
    }
}

fn layer<'a>(node: Node<'a>, kind: &Kind) -> Result<Values<'a>> {
    let builder = node.builder();
    let x = node.input(0)?;
    [4, 3, 3].into_iter().for_each(|rank| node.declare(Fact::of_rank(x.dtype(), rank)));
    node.ignore("output_sequence");
    let reversals: &[bool] = node
        .choice("direction", &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])])?;
    let activations = activations(node, kind, reversals.len())?;
    let passes = (0..).zip(activations.chunks(kind.activations.len()));
    let passes = passes.map(|(index, own)| (kind.run)(&Direction::new(node, kind, reversals, index, own)?));
    let passes = passes.collect::<Result<Vec<_>>>()?;
    let is_batch_first = node.attr_or("layout", false)?;
    let output = |index: usize| {
        let parts: Values = passes.iter().map(|outputs| outputs[index].cast(x.dtype())).collect();
        match (index, is_batch_first) {
            (0, true) => builder.stack(&parts, 1).transpose(&[2, 0, 1, 3]),
            (0, false) | (_, true) => builder.stack(&parts, 1),
            (_, false) => builder.stack(&parts, 0),
        }
    };
    Ok((0..=kind.states).map(output).collect())
}

fn activations(node: Node, kind: &Kind, directions: usize) -> Result<Vec<NamedActivation>> {
    let usual = kind.activations.repeat(directions).into_iter().map(str::to_owned).collect();
    let (names, wanted): (Vec<String>, _) = (node.attr_or("activations", usual)?, kind.activations.len() * directions);
    // The standard's default for an RNN has two names, whatever the direction.
    let fits = names.len() == wanted || (wanted == 1 && names.len() == 2);
    ensure!(fits, "there must be {wanted} activations, but there are {}", names.len());
    let mut alphas = node.attr_or::<Vec<f32>>("activation_alpha", vec![])?.into_iter();
    let mut betas = node.attr_or::<Vec<f32>>("activation_beta", vec![])?.into_iter();
    names[..wanted].iter().map(|name| NamedActivation::new(name, &mut alphas, &mut betas)).collect()
}

impl<'a> Direction<'a> {
    fn new(
        node: Node<'a>,
        kind: &Kind,
        reversals: &[bool],
        index: usize,
        activations: &[NamedActivation],
    ) -> Result<Self> {
        let builder = node.builder();
        let is_batch_first = node.attr_or("layout", false)?;
        let time_first = |x: Value<'a>| if is_batch_first { x.transpose(&[1, 0, 2]) } else { x };
        let x = time_first(node.input(0)?.widened());
        let size = node.attr_optional("hidden_size")?.map_or_else(|| node.input(2)?.known_size(-1), Ok)?;
        let dims = x.fact().dims_of_rank(3, "X")?;
        let directions = Dim::from(reversals.len());
        let reverse = reversals[index];
        let index = index as i64;
        let outputs = Dim::from(size) * kind.gates;
        let weights =
            |input, inputs: Dim| Weights::of(node, input, index, [directions.clone(), outputs.clone(), inputs]);
        let biases = |all: Value<'a>| -> Result<_> {
            let own = all.expect_dims("B", &[directions.clone(), &outputs * 2])?.gather(index, 0);
            own.widened().split(0, Parts::Equal(2)).map(|halves| [halves[0], halves[1]])
        };
        let first = |input: usize| -> Result<_> {
            let shape = [directions.clone(), dims[1].clone(), size.into()];
            let given = node.optional(input).map(|all| time_first(all).expect_dims("an initial state", &shape));
            let own = builder.vector(&[x.size(1), builder.int(size as i64)]);
            let pick = |all: Value<'a>| all.gather(index, 0).widened().pinned_to(own);
            Ok(given.transpose()?.map_or_else(|| builder.zeros(x.dtype(), own), pick))
        };
        let lengths = node.optional(4).map(|lengths| lengths.cast(DType::I64).expect_along("`sequence_lens`", x, 1));
        let lengths = lengths.transpose()?.inspect(|lengths| {
            let fit = lengths.greater(-1) & lengths.less_equal(x.size(0));
            builder.require(fit, "each of `sequence_lens` must be from 0 to the input's length");
        });
        let clip = node.attr_optional::<f64>("clip")?;
        ensure!(clip.is_none_or(|limit| limit > 0.0), "`clip` must be positive");
        Ok(Self {
            node,
            index,
            reverse,
            size,
            x,
            weights: weights(1, dims[2].clone())?,
            recurrent: weights(2, size.into())?,
            biases: node.optional(3).map(biases).transpose()?,
            first: (5..5 + kind.states).map(first).collect::<Result<_>>()?,
            lengths,
            activations: activations.to_vec(),
            clip,
        })
    }

    /// The weighted inputs of all steps, with both biases.
    fn inputs(&self) -> Result<Value<'a>> {
        let products = self.weights.times(self.x)?;
        Ok(self.biases.map_or(products, |[own, recurrent]| products + (own + recurrent)))
    }

    fn activate(&self, which: usize, sums: Value<'a>) -> Value<'a> {
        self.activations[which].apply(self.clip.map_or(sums, |limit| sums.clamp(-limit, limit)))
    }

    /// `step` takes the states and one step of each sequence, and gives the next states.
    fn run(
        &self,
        sequences: &[Value<'a>],
        step: impl Fn(&[Value<'a>], &[Value<'a>]) -> Result<Values<'a>>,
    ) -> Result<Values<'a>> {
        let first = &self.first[..];
        let lengths = self.lengths;
        let pass = Recurrence { sequences, first, outputs_like: &first[..1], lengths, reverse: self.reverse };
        let (last, all) = self.node.builder().recur(pass, |state, inputs| {
            let next = step(state, inputs)?;
            Ok([&next[..], &next[..1]].concat())
        })?;
        // The standard leaves the last state of an empty sequence open. ONNX Runtime gives zeros.
        let cleared =
            |state: Value<'a>| lengths.map_or(state, |lengths| lengths.greater(0).unsqueeze(&[1]).select(state, 0.0));
        Ok(all.into_iter().chain(last.into_iter().map(cleared)).collect())
    }
}

fn rnn<'a>(pass: &Direction<'a>) -> Result<Values<'a>> {
    pass.run(&[pass.inputs()?], |state, inputs| Ok(vec![pass.activate(0, pass.recurrent.times(state[0])? + inputs[0])]))
}

fn gru<'a>(pass: &Direction<'a>) -> Result<Values<'a>> {
    let boundary = 2 * pass.size as i64;
    let halves = |x: Value<'a>| [x.slice(-1, 0, boundary), x.slice(-1, boundary, i64::MAX)];
    let gates = |sums: Value<'a>| pass.activate(0, sums).split(1, Parts::Equal(2));
    let [gate_weights, weights] = halves(pass.recurrent.matrix).map(|matrix| Weights { matrix, ..pass.recurrent });
    if !pass.node.attr_or("linear_before_reset", false)? {
        return pass.run(&halves(pass.inputs()?), |state, inputs| {
            let gates = gates(gate_weights.times(state[0])? + inputs[0])?;
            let candidate = pass.activate(1, weights.times(gates[1] * state[0])? + inputs[1]);
            Ok(vec![state[0].gru_update(gates[0], candidate)])
        });
    }
    let biased = |sums: Value<'a>, which: usize| pass.biases.map_or(sums, |biases| sums + biases[which]);
    pass.run(&halves(biased(pass.weights.times(pass.x)?, 0)), |state, inputs| {
        let [gate_sums, sums] = halves(biased(pass.recurrent.times(state[0])?, 1));
        let gates = gates(gate_sums + inputs[0])?;
        Ok(vec![state[0].gru_update(gates[0], pass.activate(1, gates[1] * sums + inputs[1]))])
    })
}

fn lstm<'a>(pass: &Direction<'a>) -> Result<Values<'a>> {
    let peepholes = |all: Value<'a>| -> Result<_> {
        let own = all.expect_dims("P", &[Dim::Unknown, Dim::from(pass.size) * 3])?.gather(pass.index, 0);
        own.widened().split(0, Parts::Equal(3)).map(|parts| [parts[0], parts[2], parts[1]])
    };
    let cell = LstmCell {
        activations: [&|x| pass.activate(0, x), &|x| pass.activate(1, x), &|x| pass.activations[2].apply(x)],
        peepholes: pass.node.optional(7).map(peepholes).transpose()?,
        coupled: pass.node.attr_or("input_forget", false)?,
        memory_limit: None,
    };
    pass.run(&[pass.inputs()?], |state, inputs| {
        let sums = (pass.recurrent.times(state[0])? + inputs[0]).split(1, Parts::Equal(4))?;
        let step = cell.step(Gates { input: sums[0], output: sums[1], forget: sums[2], candidate: sums[3] }, state[1]);
        Ok(vec![step.hidden, step.memory])
    })
}

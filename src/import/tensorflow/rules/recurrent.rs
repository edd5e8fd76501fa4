//! Fused recurrent cells, and the decoders of their scores.

use crate::builder::{Gates, LstmCell, Recurrence, Value};
use crate::error::Result;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule_many};
use crate::ops::{CtcSearch, DecodeCtc, Parts};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule_many(&["LSTMBlockCell"], lstm_block_cell),
    rule_many(&["BlockLSTM", "BlockLSTMV2"], block_lstm),
    rule_many(&["GRUBlockCell"], gru_block_cell),
    rule_many(&["CTCGreedyDecoder"], |node| {
        decode(node, CtcSearch::Greedy { blank: node.attr_or("blank_index", -1)? }, false)
    }),
    rule_many(&["CTCBeamSearchDecoder"], |node| {
        decode(node, CtcSearch::Beam { width: node.attr("beam_width")?, paths: node.attr("top_paths")? }, true)
    }),
];

struct BlockCell<'a> {
    cell: LstmCell<'a, 'a>,
    forget_bias: f64,
    /// Whether the forget gate's weights come before the candidate's.
    forgets_first: bool,
}

impl<'a> BlockCell<'a> {
    fn new(node: Node<'a>, peepholes: [Value<'a>; 3]) -> Result<Self> {
        let is_v2 = node.operator() == "BlockLSTMV2";
        let cell = LstmCell {
            activations: [&Value::sigmoid, &Value::tanh, &Value::tanh],
            peepholes: node.attr_or("use_peephole", false)?.then(|| peepholes.map(Value::widened)),
            coupled: false,
            memory_limit: Some(node.attr_or("cell_clip", if is_v2 { 0.0 } else { 3.0 })?).filter(|&limit| limit > 0.0),
        };
        Ok(Self {
            cell,
            forget_bias: if is_v2 { 0.0 } else { node.attr_or("forget_bias", 1.0)? },
            forgets_first: is_v2,
        })
    }

    /// The operator's seven outputs.
    fn step(&self, sums: Value<'a>, memory: Value<'a>) -> Result<Values<'a>> {
        let parts = sums.split(1, Parts::Equal(4))?;
        let (forget, candidate) = if self.forgets_first { (parts[1], parts[2]) } else { (parts[2], parts[1]) };
        let forget = if self.forget_bias == 0.0 { forget } else { forget + self.forget_bias };
        let step = self.cell.step(Gates { input: parts[0], forget, candidate, output: parts[3] }, memory);
        let Gates { input, forget, candidate, output } = step.gates;
        Ok(vec![input, step.memory, forget, output, candidate, step.squashed, step.hidden])
    }
}

fn lstm_block_cell(node: Node) -> Result<Values> {
    let [x, memory, hidden, weights, input, forget, output, bias] = node.inputs()?.map(Value::widened);
    let sums = affine(x, hidden, weights, bias);
    let outputs = BlockCell::new(node, [input, forget, output])?.step(sums, memory)?;
    narrowed(node, outputs)
}

fn block_lstm(node: Node) -> Result<Values> {
    let [steps, x, memory, hidden, weights, input, forget, output, bias] = node.inputs()?.map(Value::widened);
    let builder = node.builder();
    let steps = steps.cast(DType::I64);
    let cell = BlockCell::new(node, [input, forget, output])?;
    x.fact().dims_of_rank(3, "the input")?;
    builder
        .require(steps.greater(-1) & steps.less_equal(x.size(0)), "`seq_len_max` must be from 0 to the input's length");
    let own = weights.slice(0, 0, x.size(2));
    let recurrent = weights.slice(0, x.size(2), i64::MAX);
    let sequences = &[x.slice(0, 0, steps).matmul_transposed(own, false, false) + bias];
    let pass =
        Recurrence { sequences, first: &[memory, hidden], outputs_like: &[memory; 7], lengths: None, reverse: false };
    let (_, outputs) = builder.recur(pass, |state, inputs| {
        let outputs = cell.step(state[1].matmul_transposed(recurrent, false, false) + inputs[0], state[0])?;
        Ok([outputs[1], outputs[6]].into_iter().chain(outputs).collect())
    })?;
    let padding = builder.vector(&[builder.ints(&[0; 3]), x.size(0) - steps, builder.ints(&[0; 2])]);
    narrowed(node, outputs.into_iter().map(|output| output.pad(padding)).collect())
}

fn gru_block_cell(node: Node) -> Result<Values> {
    let [x, hidden, gate_weights, weights, gate_bias, bias] = node.inputs()?.map(Value::widened);
    let gates = affine(x, hidden, gate_weights, gate_bias).sigmoid().split(1, Parts::Equal(2))?;
    let candidate = affine(x, hidden * gates[0], weights, bias).tanh();
    narrowed(node, vec![gates[0], gates[1], candidate, hidden.gru_update(gates[1], candidate)])
}

fn affine<'a>(x: Value<'a>, hidden: Value<'a>, weights: Value<'a>, bias: Value<'a>) -> Value<'a> {
    x.builder().concat(&[x, hidden], 1).matmul_transposed(weights, false, false) + bias
}

fn narrowed<'a>(node: Node<'a>, outputs: Values<'a>) -> Result<Values<'a>> {
    let dtype = node.input(1)?.dtype();
    Ok(outputs.into_iter().map(|output| output.cast(dtype)).collect())
}

fn decode(node: Node, search: CtcSearch, merges_by_default: bool) -> Result<Values> {
    let merge_repeated = node.attr_or("merge_repeated", merges_by_default)?;
    node.builder().emit(DecodeCtc { search, merge_repeated }, &node.inputs::<2>()?)
}

#[cfg(test)]
mod tests {
    use crate::tensor::Tensor;
    use crate::testing::{assert_close, tensor, tensorflow, wave};

    /// An LSTM's inputs after the first.
    fn state_and_weights() -> [Tensor; 7] {
        [wave([1, 1], 1), wave([1, 1], 1), wave([3, 4], 3), wave([1], 1), wave([1], 1), wave([1], 1), wave([4], 7)]
    }

    #[test]
    fn cells_give_all_their_gates() {
        let lstm = tensorflow("LSTMBlockCell").attr("use_peephole", true).attr("cell_clip", 0.3);
        let lstm = lstm.many(7, [wave([1, 2], 5)].into_iter().chain(state_and_weights())).unwrap();
        let gru = [wave([1, 2], 5), wave([1, 1], 1), wave([3, 2], 3), wave([3, 1], 7), wave([2], 2), wave([1], 1)];
        let gru = tensorflow("GRUBlockCell").many(4, gru).unwrap();
        let expected =
            [0.5f32, -0.25625, 0.4225, 0.54771, 0.015624, -0.25079, -0.13736, 0.31405, 0.5813, -0.038075, -0.37926];
        lstm.iter().chain(&gru).zip(expected).for_each(|(got, value)| assert_close(got, &tensor([1, 1], [value])));
    }

    #[test]
    fn block_lstms_stop_at_the_given_length() {
        for (operator, hidden) in
            [("BlockLSTM", [-0.10054f32, -0.016243, 0.0]), ("BlockLSTMV2", [-0.30451, -0.31301, 0.0])]
        {
            let inputs = [Tensor::scalar(2i64), wave([3, 1, 2], 5)].into_iter().chain(state_and_weights());
            assert_close(&tensorflow(operator).many(7, inputs).unwrap()[6], &tensor([3, 1, 1], hidden));
        }
    }

    #[test]
    fn decoders_give_sparse_paths_and_their_scores() {
        let inputs = |length| [wave([5, 2, 3], 7), tensor([2], [length, 2])];
        let greedy = tensorflow("CTCGreedyDecoder").attr("merge_repeated", true);
        let best = greedy.many(4, inputs(5)).unwrap();
        assert_close(&best[0], &tensor([5, 2], [0i64, 0, 0, 1, 0, 2, 1, 0, 1, 1]));
        assert_close(&best[1], &tensor([5], [1i64, 0, 0, 1, 0]));
        assert_close(&best[2], &tensor([2], [2i64, 3]));
        assert_close(&best[3], &tensor([2, 1], [-2.75f32, -1.625]));
        let beam = tensorflow("CTCBeamSearchDecoder").attr("beam_width", 3).attr("top_paths", 2);
        let likeliest = beam.attr("merge_repeated", false).many(7, inputs(5)).unwrap();
        assert_close(&likeliest[2], &tensor([3], [1i64, 0, 1]));
        assert_close(&likeliest[3], &best[1]);
        assert_close(&likeliest[6], &tensor([2, 2], [-1.8013f32, -2.5312, -1.1582, -1.2126]));
        assert!(greedy.one(inputs(6)).unwrap_err().to_string().contains("there are 5 steps"));
    }
}

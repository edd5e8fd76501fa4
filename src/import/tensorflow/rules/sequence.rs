//! Operators that work along one axis: scans, reversal, stacking and the index of an extreme.

use crate::builder::Value;
use crate::error::{Error, Result, ensure};
use crate::graph::Fact;
use crate::import::common::{self, scan};
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{ArgExtreme, ReverseSequence, Running, TraceBeams};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["GatherTree", "Addons>GatherTree"], |node| node.emit(TraceBeams)),
    rule(&["Cumsum"], |node| scan(node, Running::Sum)),
    rule(&["Cumprod"], |node| scan(node, Running::Product)),
    rule(&["CumulativeLogsumexp"], |node| scan(node, Running::LogSumExp)),
    rule(&["ReverseSequence"], reverse_sequence),
    rule(&["Pack", "Stack"], pack),
    rule_many(&["Unpack"], unpack),
    rule(&["ArgMax"], |node| arg_extreme(node, true)),
    rule(&["ArgMin"], |node| arg_extreme(node, false)),
];

fn reverse_sequence(node: Node) -> Result<Value> {
    let time_axis = node.attr("seq_dim|seq_axis")?;
    let batch_axis = node.attr_or("batch_dim|batch_axis", 0)?;
    node.emit(ReverseSequence { time_axis, batch_axis })
}

fn pack(node: Node) -> Result<Value> {
    if node.operator() == "Stack" && node.optional(0).is_none() {
        return Err(Error::unsupported("without inputs it is the stack resource that gradients of loops use"));
    }
    let inputs = node.all_inputs()?;
    let count = node.attr_or("N", inputs.len())?;
    ensure!(count == inputs.len(), "it should have {count} inputs, but it has {}", inputs.len());
    Ok(node.builder().stack(&inputs, node.attr_or("axis", 0)?))
}

fn unpack(node: Node) -> Result<Values> {
    node.input(0)?.unstack(node.attr_or("axis", 0)?, node.attr("num")?)
}

fn arg_extreme(node: Node, largest: bool) -> Result<Value> {
    let x = node.input(0)?;
    let dtype = node.attr_or("output_type", DType::I64)?;
    ensure!(dtype.is_integer(), "an index can't be {dtype}");
    node.declare(Fact::of_rank(dtype, x.fact().rank().and_then(|rank| rank.checked_sub(1))));
    let search = ArgExtreme { axis: node.known(1)?, largest, last: false, nan_wins: false };
    Ok(common::arg_extreme(x, search, false).cast(dtype))
}

//! Operators that work along one axis: scans, reversal and the index of an extreme.

use crate::builder::Value;
use crate::error::Result;
use crate::import::common::{self, scan};
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::{ArgExtreme, ReverseSequence, Running, Scan};

pub(super) const RULES: &[Rule] = &[
    rule(&["CumSum"], |node| scan(node, Running::Sum)),
    rule(&["CumProd"], |node| scan(node, Running::Product)),
    rule(&["LogCumSumExp"], log_cum_sum_exp),
    rule(&["ReverseSequence"], reverse_sequence),
    rule(&["ArgMax"], |node| arg_extreme(node, true)),
    rule(&["ArgMin"], |node| arg_extreme(node, false)),
];

fn log_cum_sum_exp(node: Node) -> Result<Value> {
    node.emit(Scan { kind: Running::LogSumExp, axis: node.attr_or("axis", 0)?, exclusive: false, reverse: false })
}

fn reverse_sequence(node: Node) -> Result<Value> {
    node.emit(ReverseSequence { time_axis: node.attr_or("time_axis", 0)?, batch_axis: node.attr_or("batch_axis", 1)? })
}

fn arg_extreme(node: Node, largest: bool) -> Result<Value> {
    let axis = node.attr_or("axis", 0)?;
    let last = node.attr_or("select_last_index", false)?;
    let search = ArgExtreme { axis, largest, last, nan_wins: true };
    Ok(common::arg_extreme(node.input(0)?, search, node.attr_or("keepdims", true)?))
}

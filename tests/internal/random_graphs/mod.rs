//! Seeded random graphs must give one result, optimised or plain and on each instruction set.
//!
//! `DEFROST_SEEDS=0..20000` chooses other graphs than the usual ones.

mod accuracy;
mod arithmetic;
mod draw;
mod layers;
mod movement;
mod narrow;
mod quantized;
mod rounding;

use std::collections::BTreeSet;
use std::ops::Range;

use defrost_kernels::{Level, Team};

use self::draw::{Recipe, Sample};
use super::optimize;
use crate::error::Result;
use crate::exec::{Frame, Plan};
use crate::graph::{Action, Block, Context, Graph, RunState};
use crate::tensor::Tensor;

const USUAL_SEEDS: Range<u64> = 0..300;

/// What the rewrites make. If one of these is never seen, the graphs have stopped provoking it.
const FUSED: &[&str] = &[
    "Attention",
    "ByteTable",
    "ConvLayer",
    "DenseLayer",
    "DepthwiseBlock",
    "GatedConvLayer",
    "GatheringLayer",
    "IntegerLayer",
    "JoinedLayers",
    "LayerNorm",
    "Pointwise",
    "QuantizedBinary",
    "Recurrent",
    "Rotary",
];

#[test]
fn neither_rewrites_nor_instruction_sets_change_a_result() {
    let mut seen = BTreeSet::new();
    let mut failed = Vec::new();
    for seed in seeds() {
        let recipe = Recipe::random(seed);
        if disagreement(&recipe, &mut seen).is_some() {
            let smallest = recipe.shrunk(|smaller| disagreement(smaller, &mut BTreeSet::new()).is_some());
            eprintln!("seed {seed}: {}\n", disagreement(&smallest, &mut seen).unwrap_or_default());
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "the graphs of these seeds disagree: {failed:?}");
    let unseen: Vec<_> = FUSED.iter().filter(|name| !seen.contains(**name)).collect();
    assert!(unseen.is_empty() || seeds() != USUAL_SEEDS, "no graph led to {unseen:?}");
}

fn seeds() -> Range<u64> {
    let chosen =
        |text: String| text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    std::env::var("DEFROST_SEEDS").map_or(USUAL_SEEDS, |text| chosen(text).expect("seeds are given as START..END"))
}

/// How some way to run the graph differs from the plain, portable one. Notes the operators of the optimised graph.
fn disagreement(recipe: &Recipe, seen: &mut BTreeSet<String>) -> Option<String> {
    let sample = recipe.sample();
    let expected = run(&sample.graph(), &sample, &Team::with_level(1, Level::Portable));
    let mut levels = vec![Level::Portable, Level::Avx2.min(Level::detect()), Level::detect()];
    levels.dedup();
    let ways = levels.into_iter().flat_map(|level| [(level, true), (level, false)]);
    ways.filter(|&way| way != (Level::Portable, false)).find_map(|(level, optimizes)| {
        let team = Team::with_level(1, level);
        let plain = sample.graph();
        let graph = if optimizes { optimize(plain, &team).unwrap() } else { plain };
        note_operators(&graph.body, seen);
        let difference = match (&expected, run(&graph, &sample, &team)) {
            (Ok(expected), Ok(got)) => rounding::difference(&sample, expected, &got)?,
            (Ok(_), Err(error)) => format!("it fails: {error}"),
            (Err(error), _) => format!("the plain graph fails: {error}"),
        };
        Some(format!("{level:?}, {difference}\non {:?}, from\n{}to\n{graph}", sample.inputs, sample.graph()))
    })
}

fn run(graph: &Graph, sample: &Sample, team: &Team) -> Result<Vec<Tensor>> {
    let mut state = RunState::default();
    Plan::new(graph).run(&mut Context::new(team, &mut state), &mut Frame::default(), sample.inputs.clone(), None)
}

fn note_operators(block: &Block, seen: &mut BTreeSet<String>) {
    for node in &block.nodes {
        if let Action::Op(op) = &node.action {
            seen.insert(op.name().to_owned());
        }
        node.action.blocks().for_each(|inner| note_operators(inner, seen));
    }
}

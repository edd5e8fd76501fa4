//! Picks the likely outputs of a graph, which declares none.

use super::program::{Body, Edge, is_placeholder, needs_no_value};
use super::proto::NodeDef;

/// Which nodes read each node's values, and which it reads.
struct Links {
    readers: Vec<Vec<usize>>,
    sources: Vec<Vec<usize>>,
}

/// The nodes whose results nothing reads, once all that serves saving, initialising, training or logging is set aside.
pub(super) fn likely_outputs(body: &Body) -> Vec<String> {
    let nodes = &body.nodes;
    let links = Links::of(body);
    let marked = |test: &dyn Fn(&NodeDef) -> bool| nodes.iter().map(test).collect::<Vec<bool>>();
    let is_input = marked(&is_source_of_data);
    let follows_input = spread(is_input.clone(), &links.readers, &[]);
    let mut is_aside = spread(marked(&is_housekeeping), &links.readers, &[]);
    if nodes.iter().any(is_training) {
        // An input that reaches no layer holds labels, and what follows from them is a loss or a metric.
        let reaches_layer = spread(marked(&is_layer), &links.sources, &is_aside);
        let is_label: Vec<bool> = (0..nodes.len()).map(|node| is_input[node] && !reaches_layer[node]).collect();
        if (0..nodes.len()).any(|node| is_input[node] && reaches_layer[node]) {
            let is_loss = (0..nodes.len()).map(|node| is_aside[node] || is_label[node] || is_loss(&nodes[node]));
            is_aside = spread(is_loss.collect(), &links.readers, &[]);
            is_aside = links.without_preparations(nodes, is_aside);
        }
    }
    let is_ordered = ordered_after(body, &is_aside);
    let is_end = |&node: &usize| {
        !is_aside[node] && !is_ordered[node] && links.readers[node].iter().all(|&reader| is_aside[reader])
    };
    let ends: Vec<usize> = (0..nodes.len()).filter(is_end).filter(|&node| gives_result(&nodes[node])).collect();
    let is_leftover = |node: usize| links.is_leftover(nodes, node);
    // A frozen function's results are `Identity`, `Identity_1` and so on, and all else that is unread lies in a scope.
    let is_result = |node: usize| unnumbered(&nodes[node].name) == "Identity";
    let is_function = ends.iter().all(|&node| is_result(node) || is_input[node] || nodes[node].name.contains('/'));
    let tiers: [&dyn Fn(usize) -> bool; 5] = [
        &|node| is_function && is_result(node),
        &|node| follows_input[node] && !is_input[node] && !is_leftover(node),
        &|node| !links.sources[node].is_empty() && !is_leftover(node),
        &|node| !links.sources[node].is_empty(),
        &|_| true,
    ];
    let pick = |fits: &dyn Fn(usize) -> bool| -> Vec<String> {
        ends.iter().filter(|&&node| fits(node)).map(|&node| nodes[node].name.clone()).collect()
    };
    tiers.into_iter().map(pick).find(|names| !names.is_empty()).unwrap_or_default()
}

impl Links {
    fn of(body: &Body) -> Self {
        let mut links =
            Self { readers: vec![Vec::new(); body.nodes.len()], sources: vec![Vec::new(); body.nodes.len()] };
        for (reader, node) in body.nodes.iter().enumerate() {
            let edges = node.input.iter().map(|input| Edge::parse(input)).filter(|edge| edge.output.is_some());
            for source in edges.filter_map(|edge| body.find(edge.node)) {
                links.readers[source].push(reader);
                links.sources[reader].push(source);
            }
        }
        links
    }

    /// Also sets aside the steps by which a loss or a metric prepares the model's output.
    fn without_preparations(&self, nodes: &[NodeDef], mut is_aside: Vec<bool>) -> Vec<bool> {
        const SCOPES: [&str; 4] = ["loss", "entropy", "accuracy", "metric"];
        const STEPS: [&str; 8] = ["Log", "LogSoftmax", "ArgMax", "Cast", "Shape", "Rank", "Size", "ClipByValue"];
        let prepares = |index: usize| {
            let NodeDef { name, op, .. } = &nodes[index];
            let (scope, own) = name.rsplit_once('/').unwrap_or(("", name));
            let is_unnamed_step =
                STEPS.contains(&op.as_str()) && unnumbered(own) == op && !self.readers[index].is_empty();
            is_unnamed_step || SCOPES.iter().any(|word| scope.to_lowercase().contains(word))
        };
        let mut unread: Vec<usize> =
            self.readers.iter().map(|all| all.iter().filter(|&&reader| !is_aside[reader]).count()).collect();
        let mut pending: Vec<usize> = (0..nodes.len()).collect();
        while let Some(node) = pending.pop() {
            if !is_aside[node] && unread[node] == 0 && prepares(node) {
                is_aside[node] = true;
                self.sources[node].iter().for_each(|&source| unread[source] -= 1);
                pending.extend(&self.sources[node]);
            }
        }
        is_aside
    }

    /// Whether a node is one that TensorFlow adds to each loop, branch or slice, be it used or not.
    fn is_leftover(&self, nodes: &[NodeDef], node: usize) -> bool {
        let is_plumbing = |&node: &usize| {
            ["Switch", "Exit", "Enter", "TensorArrayV"].iter().any(|word| nodes[node].op.contains(word))
        };
        let is_scoped_copy = nodes[node].op == "Identity" && nodes[node].name.contains('/');
        is_plumbing(&node)
            || nodes[node].op == "Shape"
            || (is_scoped_copy && self.sources[node].iter().any(is_plumbing))
    }
}

/// Marks all that follows from the marked nodes along the links, but for the `barred` nodes.
fn spread(mut marks: Vec<bool>, links: &[Vec<usize>], barred: &[bool]) -> Vec<bool> {
    let is_open = |&node: &usize| barred.get(node) != Some(&true);
    let mut pending: Vec<usize> = (0..marks.len()).filter(|&node| marks[node]).filter(is_open).collect();
    while let Some(node) = pending.pop() {
        pending.extend(
            links[node].iter().copied().filter(is_open).filter(|&next| !std::mem::replace(&mut marks[next], true)),
        );
    }
    marks
}

/// The nodes that others of the model wait for: they are there for their effects.
fn ordered_after(body: &Body, is_aside: &[bool]) -> Vec<bool> {
    let mut is_ordered = vec![false; body.nodes.len()];
    let waiting = body.nodes.iter().zip(is_aside).filter(|(_, is_aside)| !**is_aside).flat_map(|(node, _)| &node.input);
    waiting.filter_map(|input| body.find(input.strip_prefix('^')?)).for_each(|node| is_ordered[node] = true);
    is_ordered
}

fn unnumbered(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('_')
}

fn is_source_of_data(node: &NodeDef) -> bool {
    (is_placeholder(&node.op) && !needs_no_value(node))
        || ["PlaceholderWithDefault", "IteratorGetNext"].contains(&&*node.op)
}

fn gives_result(node: &NodeDef) -> bool {
    const WITHOUT: [&str; 7] = ["NoOp", "Assert", "PrintV2", "Assign", "ResourceScatter", "Initialize", "LookupTableI"];
    !WITHOUT.iter().any(|prefix| node.op.starts_with(prefix)) && !needs_no_value(node)
}

fn is_layer(node: &NodeDef) -> bool {
    ["MatMul", "Conv", "Einsum", "LSTM", "GRU"].iter().any(|word| node.op.contains(word))
}

fn is_loss(node: &NodeDef) -> bool {
    node.op.contains("CrossEntropy") || node.op.contains("Loss")
}

fn is_training(node: &NodeDef) -> bool {
    is_loss(node) || node.op.contains("Apply") || node.name.split('/').any(|scope| unnumbered(scope) == "gradients")
}

fn is_housekeeping(node: &NodeDef) -> bool {
    const OPERATORS: [&str; 7] =
        ["Save", "Restore", "Apply", "Summary", "IsInitialized", "IsVariableInit", "MergeV2Checkpoints"];
    const SCOPES: [&str; 3] = ["save", "gradients", "report_uninitialized_variables"];
    OPERATORS.iter().any(|word| node.op.contains(word))
        || node.name.rsplit('/').skip(1).any(|scope| SCOPES.contains(&unnumbered(scope)))
        || node.name == "saver_filename"
}

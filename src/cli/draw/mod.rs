//! Draws a model's graph: an overview with its scopes collapsed, and on a page a view of each scope too.

mod layers;
mod scopes;
mod svg;
mod tile;

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail};
use maud::{Markup, html};

use self::scopes::{Group, Scopes};
use super::page::{document, plain, write};
use crate::cli::io::ending;
use crate::import::{Outline, Role};
use crate::model::Model;

/// More inputs or outputs than this are collapsed like other nodes.
const MOST_PORTS: usize = 8;

/// What a comparison says of a node. A group shows the gravest of its nodes'.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mark {
    Unchecked,
    Passed,
    Harmless,
    Failed,
    First,
}

impl Mark {
    pub(super) fn class(self) -> &'static str {
        ["unchecked", "passed", "harmless", "failed", "first"][self as usize]
    }
}

pub(super) struct Diagram<'a> {
    outline: &'a Outline,
    /// The type and the shape of each node's first output, where they are known.
    forms: Vec<Option<String>>,
    marks: Option<&'a [Mark]>,
    is_output: Vec<bool>,
    is_shown: Vec<bool>,
    readers: Vec<Vec<usize>>,
    /// The overview comes first.
    views: Vec<View>,
}

struct View {
    title: String,
    parent: Option<usize>,
    /// Each group of several nodes has the number of its own view.
    groups: Vec<(Group, Option<usize>)>,
}

/// `inspect --draw`
pub(super) fn draw(model: &Model, model_path: &Path, fetches: &[String], path: &Path) -> Result<()> {
    let outline = model.source().outline(&[], fetches).map_err(|error| model.locate(error))?;
    let diagram = Diagram::new(model, &outline, None);
    let title = model_path.display().to_string();
    let markup = match ending(path).as_str() {
        "svg" => diagram.picture(),
        "html" | "htm" => {
            let header = html! {
                header { h1 { (plain(&title)) } p.facts { (model.format()) ", " (outline.nodes.len()) " nodes" } }
            };
            document(&title, html! { (header) (diagram.explorer()) })
        }
        _ => bail!("can't draw {}: the name must end in .svg or .html", path.display()),
    };
    write(path, markup)
}

impl<'a> Diagram<'a> {
    /// Constants are left out, unless they differ or are all that there is.
    pub(super) fn new(model: &Model, outline: &'a Outline, marks: Option<&'a [Mark]>) -> Self {
        let count = outline.nodes.len();
        let is_constant = outline.constant_nodes();
        let mut is_output = vec![false; count];
        let mut readers = vec![Vec::new(); count];
        (0..count).for_each(|node| outline.sources(node).for_each(|source| readers[source].push(node)));
        for result in outline.results.iter().filter_map(|name| outline.producer(name)) {
            is_output[result] = marks.is_none() || readers[result].is_empty();
        }
        let has_data = outline.nodes.iter().any(|node| node.role == Role::Input);
        let differs = |node: usize| marks.is_some_and(|marks| marks[node] > Mark::Passed);
        // A node with no edge, such as a NoOp, only orders others.
        let is_idle = |node: usize| outline.nodes[node].inputs.is_empty() && outline.nodes[node].outputs.is_empty();
        let is_hidden =
            |node: usize| is_idle(node) || (has_data && is_constant[node] && !is_output[node] && !differs(node));
        let is_shown = (0..count).map(|node| !is_hidden(node));
        let forms = forms(model, outline);
        let is_shown = is_shown.collect();
        let mut diagram = Self { outline, forms, marks, is_output, is_shown, readers, views: Vec::new() };
        diagram.add_views();
        diagram
    }

    fn add_views(&mut self) {
        let scopes = Scopes::new(self.outline);
        let shown = || (0..self.is_shown.len()).filter(|&node| self.is_shown[node]);
        let inputs: Vec<usize> = shown().filter(|&node| self.outline.nodes[node].role == Role::Input).collect();
        let outputs: Vec<usize> = shown().filter(|&node| self.is_output[node]).collect();
        let ports: HashSet<usize> =
            [inputs, outputs].into_iter().filter(|ports| ports.len() <= MOST_PORTS).flatten().collect();
        let (ports, inner): (Vec<usize>, Vec<usize>) = shown().partition(|node| ports.contains(node));
        let mut top: Vec<Group> =
            ports.into_iter().map(|node| scopes.single(node)).chain(scopes.groups(&inner)).collect();
        top.sort_by_key(|group| group.members[0]);
        let view = |title: &str, parent, groups: Vec<Group>| View {
            title: title.to_owned(),
            parent,
            groups: groups.into_iter().map(|group| (group, None)).collect(),
        };
        let mut views = vec![view("Overview", None, top)];
        let mut next = 0;
        while next < views.len() {
            for index in 0..views[next].groups.len() {
                let (Group { label, members }, _) = &views[next].groups[index];
                if members.len() > 1 {
                    let inside = view(label, Some(next), scopes.groups(members));
                    views[next].groups[index].1 = Some(views.len());
                    views.push(inside);
                }
            }
            next += 1;
        }
        self.views = views;
    }

    pub(super) fn shows(&self, node: usize) -> bool {
        self.is_shown[node]
    }

    /// All views, of which the page's script shows one at a time.
    pub(super) fn explorer(&self) -> Markup {
        html! {
            section #graph .card {
                div.bar {
                    h2 { "Graph" }
                    input #find type="search" placeholder="Find a node, then Enter" aria-label="Find a node";
                }
                div.explorer {
                    div.views {
                        @for number in 0..self.views.len() {
                            div.view id={ "view-" (number) } hidden[number > 0] {
                                (self.trail(number))
                                div.canvas { (self.svg(number, true)) }
                            }
                        }
                    }
                    pre #details { "No node is selected\n\nA click on a node shows its attributes and inputs, and one on a stack opens it. Constants are not drawn." }
                }
            }
        }
    }

    fn trail(&self, number: usize) -> Markup {
        let mut outer: Vec<usize> =
            std::iter::successors(self.views[number].parent, |&view| self.views[view].parent).collect();
        outer.reverse();
        html! {
            nav {
                @for view in outer { a href={ "#view-" (view) } { (plain(&self.views[view].title)) } " › " }
                b { (plain(&self.views[number].title)) }
            }
        }
    }
}

/// A model that can't be imported is still drawn, without shapes.
fn forms(model: &Model, outline: &Outline) -> Vec<Option<String>> {
    let firsts: Vec<String> = outline.nodes.iter().filter_map(|node| node.outputs.first()).cloned().collect();
    let mut facts = model.infer(&firsts).unwrap_or_default().into_iter();
    let mut form = || facts.next().filter(|fact| fact.dims.is_some()).map(|fact| fact.to_string());
    outline.nodes.iter().map(|node| node.outputs.first().and_then(|_| form())).collect()
}

//! Writes one view as SVG.

use std::collections::{BTreeSet, HashMap};

use maud::{Markup, PreEscaped, html};

use super::Diagram;
use super::layers::{Layers, Link, Slot};
use super::tile::{Kind, Tile};
use crate::cli::page::GRAPH_STYLE;

const BOX_HEIGHT: f64 = 42.0;
const ROW_GAP: f64 = 28.0;
const MARGIN: f64 = 18.0;
const PADDING: f64 = 11.0;
const NARROWEST: f64 = 150.0;
const WIDEST: f64 = 330.0;
/// The width of a character of the heading, and of the smaller text. Both fonts are monospaced.
const LARGE: f64 = 7.3;
const SMALL: f64 = 6.1;
const LONGEST_SHAPE: usize = 22;
/// A page shrinks a wide view this far, and then scrolls it.
const SMALLEST_SCALE: f64 = 0.75;

impl Diagram<'_> {
    /// The overview as a file of its own.
    pub(super) fn picture(&self) -> Markup {
        self.svg(0, false)
    }

    pub(super) fn svg(&self, view: usize, is_on_page: bool) -> Markup {
        let tiles = self.tiles(view);
        let box_width = tiles.iter().map(wanted_width).fold(NARROWEST, f64::max).min(WIDEST).ceil();
        let layers = Layers::new(&self.sources(&tiles), box_width);
        let width = (layers.width + 2.0 * MARGIN).ceil();
        let height = (top(layers.rows) - ROW_GAP + MARGIN).max(MARGIN);
        html! {
            svg.graph xmlns="http://www.w3.org/2000/svg" width=(width) height=(height) style=[is_on_page.then(|| format!("min-width: {:.0}px", width * SMALLEST_SCALE))] viewBox={ "0 0 " (width) " " (height) } {
                @if !is_on_page {
                    style { (PreEscaped(GRAPH_STYLE)) }
                    rect width="100%" height="100%" fill="#fff" {}
                }
                @for link in &layers.links { (edge(&layers, link, box_width)) }
                @for (tile, slot) in tiles.iter().zip(&layers.slots) {
                    @let drawn = draw_tile(tile, slot, box_width);
                    @match tile.kind {
                        _ if !is_on_page => (drawn),
                        Kind::Node => a id={ "node-" (tile.members[0]) } href={ "#node-" (tile.members[0]) } { (drawn) },
                        Kind::Neighbour => a href={ "#node-" (tile.members[0]) } { (drawn) },
                        Kind::Stack(view) => a href={ "#view-" (view) } { (drawn) },
                    }
                }
            }
        }
    }

    fn sources(&self, tiles: &[Tile]) -> Vec<BTreeSet<usize>> {
        let placed =
            tiles.iter().enumerate().flat_map(|(index, tile)| tile.members.iter().map(move |&node| (node, index)));
        let tile_of: HashMap<usize, usize> = placed.collect();
        let sources = |(index, tile): (usize, &Tile)| {
            let read =
                tile.members.iter().flat_map(|&node| self.outline.sources(node)).filter_map(|node| tile_of.get(&node));
            let is_drawn = |&other: &usize| other != index && [tile.kind, tiles[other].kind] != [Kind::Neighbour; 2];
            read.copied().filter(is_drawn).collect()
        };
        tiles.iter().enumerate().map(sources).collect()
    }
}

fn top(row: usize) -> f64 {
    MARGIN + row as f64 * (BOX_HEIGHT + ROW_GAP)
}

fn wanted_width(tile: &Tile) -> f64 {
    let count = |text: &str, most: usize| text.chars().count().min(most) as f64;
    let first_line = count(&tile.heading, usize::MAX) * LARGE + (count(&tile.shape, LONGEST_SHAPE) + 2.0) * SMALL;
    first_line.max(count(&tile.caption, 30) * SMALL) + 2.0 * PADDING
}

fn draw_tile(tile: &Tile, slot: &Slot, width: f64) -> Markup {
    let room = width - 2.0 * PADDING;
    let heading = without_end(&tile.heading, (room / LARGE) as usize);
    let spare = (room - heading.chars().count() as f64 * LARGE) / SMALL - 1.0;
    let shape = if spare < 6.0 && (tile.shape.chars().count() as f64) > spare {
        String::new()
    } else {
        without_start(&tile.shape, spare as usize)
    };
    let is_stack = matches!(tile.kind, Kind::Stack(_));
    let caption = if is_stack { without_end } else { without_start }(&tile.caption, (room / SMALL) as usize);
    let left = (MARGIN + slot.x - width / 2.0).round();
    html! {
        g class=(tile.classes) transform={ "translate(" (left) "," (top(slot.row)) ")" } {
            title { (tile.details) }
            @if is_stack { rect x="4" y="4" width=(width) height=(BOX_HEIGHT) rx="7" {} }
            rect width=(width) height=(BOX_HEIGHT) rx="7" {}
            text.heading x=(PADDING) y="18" { (heading) }
            text.shape x=(width - PADDING) y="18" { (shape) }
            text x=(PADDING) y="33" { (caption) }
        }
    }
}

fn edge(layers: &Layers, link: &Link, box_width: f64) -> Markup {
    let upper = &layers.slots[link.upper];
    let lower = &layers.slots[link.lower];
    // An edge meets a box on the side that it comes from.
    let meeting = |own: &Slot, other: &Slot| {
        let reach = if own.is_box { box_width / 2.0 - 16.0 } else { 0.0 };
        (MARGIN + own.x + ((other.x - own.x) * 0.4).clamp(-reach, reach)).round()
    };
    let x1 = meeting(upper, lower);
    let y1 = top(upper.row) + BOX_HEIGHT;
    let x2 = meeting(lower, upper);
    let y2 = top(lower.row);
    let middle = y1.midpoint(y2);
    let has_head = if link.runs_upwards { upper.is_box } else { lower.is_box };
    let (bend, end) = if lower.is_box { (y2 - 5.0, y2) } else { (y2, y2 + BOX_HEIGHT) };
    let (x, y, back) = if link.runs_upwards { (x1, y1, 6) } else { (x2, y2, -6) };
    html! {
        path.edge.upwards[link.runs_upwards] d=(format!("M{x1} {y1}C{x1} {middle} {x2} {} {x2} {bend}V{end}", middle - 4.0)) {}
        @if has_head { path.head d=(format!("M{x} {y}l-3.5 {back}h7z")) {} }
    }
}

fn without_end(text: &str, most: usize) -> String {
    if text.chars().count() <= most {
        text.to_owned()
    } else {
        text.chars().take(most.saturating_sub(1)).chain(['…']).collect()
    }
}

fn without_start(text: &str, most: usize) -> String {
    let count = text.chars().count();
    if count <= most {
        text.to_owned()
    } else {
        ['…'].into_iter().chain(text.chars().skip(count + 1 - most)).collect()
    }
}

//! Places boxes of one size in rows, so that edges run downwards and seldom cross.
//!
//! All edges from one box share a lane through the rows that they pass, which keeps the work within boxes × rows.

use std::collections::{BTreeSet, HashMap};

const BOX_GAP: f64 = 24.0;
const LANE_GAP: f64 = 12.0;
const SWEEPS: usize = 8;
/// How much more a box resists being moved than a lane does.
const BOX_WEIGHT: f64 = 10_000.0;

/// A box, or a lane's passage through one row. The boxes come first, in the caller's order.
#[derive(Default)]
pub(super) struct Slot {
    pub(super) row: usize,
    /// Of its middle. The leftmost edge of all is at 0.
    pub(super) x: f64,
    pub(super) is_box: bool,
    above: Vec<usize>,
    below: Vec<usize>,
}

/// Joins slots of neighbouring rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Link {
    pub(super) upper: usize,
    pub(super) lower: usize,
    /// Collapsed scopes may read each other.
    pub(super) runs_upwards: bool,
}

pub(super) struct Layers {
    pub(super) slots: Vec<Slot>,
    pub(super) links: BTreeSet<Link>,
    pub(super) rows: usize,
    pub(super) width: f64,
    box_width: f64,
}

impl Layers {
    /// `sources` lists for each box the other boxes that it reads.
    pub(super) fn new(sources: &[BTreeSet<usize>], box_width: f64) -> Self {
        let (order, edges) = without_cycles(sources);
        let slots = rows(&order, &edges).into_iter().map(|row| Slot { row, is_box: true, ..Slot::default() });
        let mut layers = Self { slots: slots.collect(), links: BTreeSet::new(), rows: 0, width: 0.0, box_width };
        layers.rows = layers.slots.iter().map(|slot| slot.row + 1).max().unwrap_or(0);
        layers.add_lanes(&edges);
        layers.arrange();
        layers
    }

    fn add_lanes(&mut self, edges: &[Link]) {
        let mut lanes = HashMap::new();
        for edge in edges {
            let mut upper = edge.upper;
            for row in self.slots[edge.upper].row + 1..self.slots[edge.lower].row {
                let lower = *lanes.entry((edge.upper, edge.runs_upwards, row)).or_insert_with(|| {
                    self.slots.push(Slot { row, ..Slot::default() });
                    self.slots.len() - 1
                });
                self.links.insert(Link { upper, lower, ..*edge });
                upper = lower;
            }
            self.links.insert(Link { upper, ..*edge });
        }
        for link in &self.links {
            self.slots[link.upper].below.push(link.lower);
            self.slots[link.lower].above.push(link.upper);
        }
    }

    /// Sweeps down and up, moving each slot towards its neighbours in the row before. The last sweeps only straighten.
    fn arrange(&mut self) {
        let mut rows = vec![Vec::new(); self.rows];
        (0..self.slots.len()).for_each(|slot| rows[self.slots[slot].row].push(slot));
        for sweep in 0..=SWEEPS {
            let goes_down = sweep % 2 == 0;
            let straightens = sweep + 3 > SWEEPS;
            for step in 0..self.rows {
                let row = &mut rows[if goes_down { step } else { self.rows - 1 - step }];
                let mut wishes: Vec<_> =
                    row.iter().map(|&slot| (slot, self.wish(slot, goes_down, straightens))).collect();
                if !straightens {
                    wishes.sort_by(|a, b| a.1.total_cmp(&b.1));
                }
                *row = wishes.iter().map(|wish| wish.0).collect();
                self.place(&wishes);
            }
        }
        let left = self.slots.iter().map(|slot| slot.x - self.half_width(slot)).fold(f64::INFINITY, f64::min);
        self.slots.iter_mut().for_each(|slot| slot.x -= left);
        self.width = self.slots.iter().map(|slot| slot.x + self.half_width(slot)).fold(0.0, f64::max);
    }

    /// To straighten, boxes line up with boxes and lanes with lanes, where they can.
    fn wish(&self, slot: usize, goes_down: bool, straightens: bool) -> f64 {
        let own = &self.slots[slot];
        let neighbours = if goes_down { &own.above } else { &own.below }.iter().map(|&other| &self.slots[other]);
        let is_choosy = straightens && neighbours.clone().any(|other| other.is_box == own.is_box);
        let counts = |other: &&Slot| !is_choosy || other.is_box == own.is_box;
        let places: Vec<f64> = neighbours.filter(counts).map(|other| other.x).collect();
        if places.is_empty() { own.x } else { places.iter().sum::<f64>() / places.len() as f64 }
    }

    /// Gives a row the places nearest to its wishes that keep its order and its gaps, by pooling those that collide.
    fn place(&mut self, wishes: &[(usize, f64)]) {
        // With the least distances taken out, the places need only be in order. A pool has a size, a weight and a place.
        let mut offsets = Vec::new();
        let mut pools = Vec::<(usize, f64, f64)>::new();
        let mut edge = 0.0;
        for &(slot, wish) in wishes {
            let slot = &self.slots[slot];
            let room = self.half_width(slot) + if slot.is_box { BOX_GAP } else { LANE_GAP } / 2.0;
            offsets.push(edge + room);
            let mut pool = (1, if slot.is_box { BOX_WEIGHT } else { 1.0 }, wish - edge - room);
            while let Some((size, weight, place)) = pools.pop_if(|earlier| earlier.2 > pool.2) {
                pool = (size + pool.0, weight + pool.1, (weight * place + pool.1 * pool.2) / (weight + pool.1));
            }
            pools.push(pool);
            edge += 2.0 * room;
        }
        let places = pools.into_iter().flat_map(|(size, _, place)| std::iter::repeat_n(place, size));
        for ((&(slot, _), offset), place) in wishes.iter().zip(offsets).zip(places) {
            self.slots[slot].x = place + offset;
        }
    }

    fn half_width(&self, slot: &Slot) -> f64 {
        if slot.is_box { self.box_width / 2.0 } else { 0.0 }
    }
}

/// An order of the boxes, and the edges turned so that all follow it.
fn without_cycles(sources: &[BTreeSet<usize>]) -> (Vec<usize>, Vec<Link>) {
    let mut order = Vec::new();
    let mut places = vec![None; sources.len()];
    loop {
        let waiting = (0..sources.len()).filter(|&index| places[index].is_none());
        let is_ready = |index: &usize| sources[*index].iter().all(|&source| places[source].is_some());
        let Some(next) = waiting.clone().find(is_ready).or(waiting.min()) else { break };
        places[next] = Some(order.len());
        order.push(next);
    }
    let edge = |source: usize, reader: usize| match places[source] < places[reader] {
        true => Link { upper: source, lower: reader, runs_upwards: false },
        false => Link { upper: reader, lower: source, runs_upwards: true },
    };
    let edges = sources.iter().enumerate().flat_map(|(reader, own)| own.iter().map(move |&source| (source, reader)));
    (order, edges.map(|(source, reader)| edge(source, reader)).collect())
}

/// Each box goes just below its lowest source, and one without any just above its highest reader.
fn rows(order: &[usize], edges: &[Link]) -> Vec<usize> {
    let mut rows = vec![0; order.len()];
    for &index in order {
        rows[index] =
            edges.iter().filter(|edge| edge.lower == index).map(|edge| rows[edge.upper] + 1).max().unwrap_or(0);
    }
    for index in 0..rows.len() {
        if rows[index] == 0 {
            let readers = edges.iter().filter(|edge| edge.upper == index);
            rows[index] = readers.map(|edge| rows[edge.lower] - 1).min().unwrap_or(0);
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boxes_never_overlap_and_links_join_neighbouring_rows() {
        let mut rng = fastrand::Rng::with_seed(0);
        for count in 0..40 {
            let mut some_others =
                |own| (0..rng.usize(..4)).map(|_| rng.usize(..count)).filter(|&other| other != own).collect();
            let Layers { slots, links, width, .. } =
                Layers::new(&(0..count).map(&mut some_others).collect::<Vec<_>>(), 100.0);
            assert!(links.iter().all(|link| slots[link.upper].row + 1 == slots[link.lower].row));
            for (index, a) in slots[..count].iter().enumerate() {
                assert!((49.9..width - 49.9).contains(&a.x));
                let is_clear = |b: &Slot| a.row != b.row || (a.x - b.x).abs() > if b.is_box { 100.0 } else { 50.0 };
                assert!(slots[index + 1..].iter().all(is_clear));
            }
        }
    }
}

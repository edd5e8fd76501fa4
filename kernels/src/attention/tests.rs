//! Both kernels against the definition, on random sizes, layouts, masks and ranges of keys.

use std::ops::Range;

use fastrand::Rng;

use super::{Attention, Heads, Zeroing};
use crate::rows::tests::plain_softmax;
use crate::testing::{assert_close, random_values, teams};

/// An array with its axes in some order in memory.
struct Array {
    values: Vec<f32>,
    shape: [usize; 4],
    strides: [usize; 4],
}

impl Array {
    fn random(rng: &mut Rng, shape: [usize; 4]) -> Self {
        let order = rng.choice([[0, 1, 2, 3], [0, 1, 2, 3], [0, 2, 1, 3], [2, 0, 1, 3], [2, 0, 1, 3], [0, 1, 3, 2]]);
        Self::in_order(rng, shape, order.unwrap())
    }

    /// The values are multiples of 1/64, which float16 holds exactly.
    fn in_order(rng: &mut Rng, shape: [usize; 4], order: [usize; 4]) -> Self {
        let mut strides = [0; 4];
        let mut len = 1;
        for axis in order.into_iter().rev() {
            strides[axis] = len;
            len *= shape[axis];
        }
        let values = random_values(rng, len).iter().map(|value| (value * 64.0).round() / 64.0).collect();
        Self { values, shape, strides }
    }

    fn at(&self, place: [usize; 4]) -> f32 {
        self.values[place.iter().zip(self.strides).map(|(index, stride)| index * stride).sum::<usize>()]
    }

    fn heads(&self) -> Heads<'_> {
        Heads::new(&self.values, self.shape, self.strides)
    }

    fn halves(&self) -> Vec<u16> {
        let half = |value: &f32| {
            let sign = (value.to_bits() >> 16) as u16 & 0x8000;
            let rest = match value.abs() {
                0.0 => 0,
                size if size.is_nan() => 0x7e00,
                size => (size.to_bits() >> 13) - (112 << 10),
            };
            sign | rest as u16
        };
        self.values.iter().map(half).collect()
    }
}

struct Problem {
    queries: Array,
    keys: Array,
    values: Array,
    mask: Option<Array>,
    /// For each sample and query.
    visible: Vec<Vec<Range<usize>>>,
    zeroing: Zeroing,
}

impl Problem {
    fn random(rng: &mut Rng) -> Self {
        let [batch, key_heads, group] = [2, 2, 4].map(|most| rng.usize(1..=most));
        let heads = key_heads * group;
        let queries = if rng.bool() { rng.usize(1..=4) } else { rng.usize(5..60) };
        let keys = if rng.bool() { rng.usize(1..20) } else { rng.usize(20..150) };
        let [depth, width] = [(); 2].map(|()| rng.choice([1, 3, 8, 17, 32, 70]).unwrap());
        let value_heads = if rng.u8(..8) == 0 { heads } else { key_heads };
        let mut problem = Self {
            queries: Array::random(rng, [batch, heads, queries, depth]),
            keys: Array::random(rng, [batch, key_heads, keys, depth]),
            values: Array::random(rng, [batch, value_heads, keys, width]),
            mask: rng.bool().then(|| random_mask(rng, [batch, heads, queries, keys])),
            visible: vec![vec![0..keys; queries]; batch],
            zeroing: rng.choice([Zeroing::Never, Zeroing::Hidden, Zeroing::Always]).unwrap(),
        };
        if rng.bool() {
            for sample in &mut problem.visible {
                let [first, window, len] = [keys, 2 * keys, keys + 5].map(|most| rng.usize(..=most));
                for (position, range) in (first..).zip(sample) {
                    *range = position.saturating_sub(window).min(len)..position.min(len).min(keys);
                }
            }
        } else if rng.bool() {
            // A mask does not keep a NaN from reaching the result.
            let arrays = [&mut problem.queries, &mut problem.keys, &mut problem.values];
            let array = rng.choice(arrays).unwrap();
            *rng.choice(array.values.iter_mut()).unwrap() = f32::NAN;
        }
        problem
    }

    fn result(&self, [sample, head, query]: [usize; 3]) -> Vec<f32> {
        let [_, heads, _, depth] = self.queries.shape;
        let [key_head, value_head] = [&self.keys, &self.values].map(|array| head * array.shape[1] / heads);
        let keys = self.visible[sample][query].clone();
        let term = |key| self.mask.as_ref().map_or(0.0, |mask| mask.at([sample, head, query, key]));
        let score = |key| {
            let product = |at| self.queries.at([sample, head, query, at]) * self.keys.at([sample, key_head, key, at]);
            (0..depth).map(product).sum::<f32>() * 0.5 + term(key)
        };
        let mut weights = plain_softmax(&keys.clone().map(score).collect::<Vec<_>>());
        let is_zeroed = match self.zeroing {
            Zeroing::Never => false,
            Zeroing::Hidden => keys.clone().all(|key| term(key) == f32::NEG_INFINITY),
            Zeroing::Always => weights.iter().any(|weight| weight.is_nan()),
        };
        if is_zeroed {
            weights.fill(0.0);
        }
        let mix =
            |at| keys.clone().zip(&weights).map(|(key, w)| w * self.values.at([sample, value_head, key, at])).sum();
        (0..self.values.shape[3]).map(mix).collect()
    }
}

/// Each row hides some keys at either end, and now and then all.
fn random_mask(rng: &mut Rng, shape: [usize; 4]) -> Array {
    let mut mask = Array::in_order(rng, shape, [0, 1, 2, 3]);
    let hiding = if rng.bool() { f32::NEG_INFINITY } else { f32::MIN };
    let keys = shape[3];
    let start = rng.usize(..=keys / 2);
    let end = rng.usize(start..=keys);
    for row in mask.values.chunks_mut(keys) {
        row[..start].fill(hiding);
        row[rng.usize(start..=end)..].fill(hiding);
    }
    mask
}

#[test]
fn attention_matches_its_definition_at_any_thread_count() {
    let mut rng = Rng::with_seed(5);
    let teams = teams();
    for round in 0..80 {
        let problem = Problem::random(&mut rng);
        let [batch, heads, queries, _] = problem.queries.shape;
        let place = |row: usize| [row / heads / queries, row % heads, row / heads % queries];
        let expected: Vec<f32> = (0..batch * queries * heads).flat_map(|row| problem.result(place(row))).collect();
        let single = Attention {
            queries: problem.queries.heads(),
            keys: problem.keys.heads(),
            values: problem.values.heads(),
            mask: problem.mask.as_ref().map(Array::heads),
            visible: &|sample, query| problem.visible[sample][query].clone(),
            scale: 0.5,
            zeroing: problem.zeroing,
        };
        let halves = [problem.keys.halves(), problem.values.halves()];
        let half = Attention {
            queries: single.queries,
            keys: Heads::new(&halves[0], problem.keys.shape, problem.keys.strides),
            values: Heads::new(&halves[1], problem.values.shape, problem.values.strides),
            mask: single.mask,
            visible: single.visible,
            scale: single.scale,
            zeroing: single.zeroing,
        };
        let mut on_one_thread = Vec::new();
        for team in &teams {
            let mut out = vec![7.0; expected.len()];
            single.run(team, &mut out);
            assert_close(&out, &expected, 1e-4, 1e-5, (team, round));
            if team.threads() == 1 {
                on_one_thread.clone_from(&out);
            }
            assert_close(&out, &on_one_thread, 0.0, 0.0, ("thread counts differ", team, round));
            if half.reads_in_place() {
                out.fill(7.0);
                half.run(team, &mut out);
                assert_close(&out, &on_one_thread, 0.0, 0.0, ("float16 differs", team, round));
            }
        }
    }
}

//! Changes a model so that it still decodes, and mostly still imports.

mod array;
mod onnx;
mod tensorflow;

use std::sync::LazyLock;

use fastrand::Rng;
use prost::Message;

static OPERATORS: LazyLock<[Vec<String>; 2]> = LazyLock::new(defrost::fuzzing::operators);

#[rustfmt::skip]
const EDGE_INTEGERS: &[i64] = &[
    7, 8, 16, 17, 31, 32, 33, 64, 65, 255, 256, -128, 1000, 65_535, 65_536, 1 << 20, 1 << 30, i32::MAX as i64,
    i32::MIN as i64, 1 << 31, 1 << 32, -(1 << 32), 1 << 40, 1 << 55, 1 << 62, i64::MAX - 1, i64::MAX, i64::MIN + 1, i64::MIN,
];
#[rustfmt::skip]
const EDGE_FLOATS: &[f32] = &[
    0.0, -0.0, 0.5, 1.0, -1.0, 2.5, 1e-3, 1e-20, 1e-44, 1e4, -1e4, 3e9, -3e9, 1e19, -1e19, f32::MAX, f32::MIN, f32::NAN,
    f32::INFINITY, f32::NEG_INFINITY,
];
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", "SAME", "VALID", "EXPLICIT", "NCHW", "NHWC", "NCDHW", "SAME_UPPER", "SAME_LOWER", "NOTSET", "linear", "nearest",
    "cubic", "reflect", "edge", "wrap", "REFLECT", "SYMMETRIC", "reverse", "bidirectional", "align_corners",
    "tf_crop_and_resize", "add", "max", "sum", "ij,jk->ik", "...ii->...i", "é\u{1f600}", "-1", "1e999", "a,\"b", "(a*)*",
];

/// The model with a few changes, if it decodes.
pub fn mutate(data: &[u8], seed: u32) -> Option<Vec<u8>> {
    fn edit<M: Message + Default>(
        data: &[u8],
        rng: &mut Rng,
        change: fn(&mut M, &mut Rng) -> Option<()>,
    ) -> Option<Vec<u8>> {
        let (mut model, wanted) = (M::decode(data).ok()?, 1 + rng.usize(..5) / 3);
        let made = (0..20).filter_map(|_| change(&mut model, rng)).take(wanted).count();
        (made > 0).then(|| model.encode_to_vec())
    }
    let rng = &mut Rng::with_seed(seed.into());
    if is_onnx(data) { edit(data, rng, onnx::change) } else { edit(data, rng, tensorflow::change) }
}

/// The names of the main graph's constants.
pub(crate) fn constants(data: &[u8]) -> Vec<String> {
    if is_onnx(data) { onnx::constants(data) } else { tensorflow::constants(data) }.unwrap_or_default()
}

fn is_onnx(data: &[u8]) -> bool {
    data.starts_with(&[1 << 3])
}

fn pick<'a, T>(items: &'a mut [T], rng: &mut Rng) -> Option<&'a mut T> {
    rng.choice(items.iter_mut())
}

fn integer(old: i64, rng: &mut Rng) -> i64 {
    match rng.u8(..6) {
        0 => old.wrapping_add(rng.i64(-1..=1)),
        1 | 2 => EDGE_INTEGERS[rng.usize(..EDGE_INTEGERS.len())],
        _ => rng.i64(-3..=5),
    }
}

fn float(rng: &mut Rng) -> f32 {
    EDGE_FLOATS[rng.usize(..EDGE_FLOATS.len())]
}

fn text(old: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut text = old.to_vec();
    match rng.u8(..3) {
        0 => text = WORDS[rng.usize(..WORDS.len())].into(),
        _ => _ = list(&mut text, rng, |_, rng| if rng.bool() { rng.u8(b' '..=b'z') } else { rng.u8(..) }),
    }
    text
}

/// Changes one item or all, or the list's length or order.
fn list<T: Clone + Default>(items: &mut Vec<T>, rng: &mut Rng, change: impl Fn(T, &mut Rng) -> T) -> Option<()> {
    if items.is_empty() {
        items.push(change(T::default(), rng));
        return Some(());
    }
    let (at, other) = (rng.usize(..items.len()), rng.usize(..items.len()));
    match rng.u8(..12) {
        0 => drop(items.remove(at)),
        1 => items.insert(at, items[other].clone()),
        2 => items.swap(at, other),
        3 => items.truncate(at),
        4 => *items = vec![change(items[at].clone(), rng); items.len()],
        _ => items[at] = change(items[at].clone(), rng),
    }
    Some(())
}

//! Transposes that cancel, and copies that are spared.

use super::{remaining, same, weights};
use crate::builder::Value;
use crate::ops::{Coordinates, Interpolation, Parts, Reducer, Resize, Softmax, Target};

#[test]
fn transposes_between_convolutions_cancel() {
    fn channels_first<'b>(x: Value<'b>, filter: [usize; 4]) -> Value<'b> {
        same(x.transpose(&[0, 2, 3, 1]), filter, 1).transpose(&[0, 3, 1, 2])
    }
    let names = remaining(&[2, 3, 5, 4], |x| {
        let y = channels_first(x, [3, 3, 3, 6]) * weights(x, &[6, 1, 1]);
        let halves = y.pad([0, 0, 1, 0, 0, 0, 0, 2]).split(1, Parts::Equal(2)).unwrap();
        let y = x.builder().concat(&[halves[1].slice(1, 0, 2), halves[0].apply(Softmax { axis: 1, log: false })], -3);
        channels_first(y, [1, 1, 5, 2]).reduce(Reducer::Max, &[2, 3], false)
    });
    assert_eq!(names.iter().filter(|name| *name == "Transpose").count(), 1);
}

#[test]
fn transposes_of_three_axes_settle() {
    let names = remaining(&[4, 4, 4], |x| x.transpose(&[0, 2, 1]) + x.tanh());
    assert_eq!(names, ["Transpose", "Pointwise"]);
    let names = remaining(&[4, 4, 4], |x| x.builder().concat(&[x.transpose(&[0, 2, 1]), x.tanh()], 1));
    assert_eq!(names, ["Transpose", "Unary", "Concat"]);
}

#[test]
fn a_shuffle_of_channels_stays_channels_last() {
    let names = remaining(&[2, 3, 4, 6], |x| {
        let grouped = x.transpose(&[0, 3, 1, 2]).reshape([-1, 2, 3, 3, 4]);
        grouped.transpose(&[0, 2, 1, 3, 4]).reshape([-1, 6, 3, 4]).transpose(&[0, 2, 3, 1])
    });
    assert_eq!(names, ["Gather"]);
}

#[test]
fn groups_that_are_not_the_channels_of_an_empty_tensor_are_no_shuffle() {
    let names = remaining(&[2, 3, 4, 7], |x| {
        let empty = x.slice(2, 0, 0).transpose(&[0, 3, 1, 2]);
        empty.reshape(x.size(0).concat_with([2, 3, 3, 0])).transpose(&[0, 2, 1, 3, 4]).reshape(empty.shape())
    });
    assert!(!names.contains(&"Gather".to_owned()), "{names:?}");
}

#[test]
fn parts_are_reduced_before_they_are_joined() {
    let names = remaining(&[2, 3, 4], |x| x.builder().concat(&[x, x.tanh()], 2).reduce(Reducer::Sum, &[1], false));
    assert_eq!(names, ["Unary", "Reduce", "Reduce", "Concat"]);
}

#[test]
fn transposes_cancel_across_a_resize() {
    let names = remaining(&[2, 3, 4, 5], |x| {
        let resize = Resize {
            axes: vec![3, 2],
            target: Target::Sizes,
            coordinates: Coordinates::HalfPixel,
            interpolation: Interpolation::Linear,
            antialias: false,
            excludes_outside: false,
        };
        x.builder().apply(resize, &[x.channels_first(2), x.builder().ints(&[7, 2])]).channels_last(2)
    });
    assert_eq!(names, ["Resize"]);
}

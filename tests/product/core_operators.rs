//! The core operators, on arrays and in graphs, against their definitions.

use std::fmt::Debug;

use defrost::ndarray::{Array1, Array2, ArrayD, ArrayViewD, Axis, Dimension, IxDyn, arr0, array};
use defrost::{Axes, Element, ErrorKind, Expr, Graph, Result, Scan, SequenceAxes, Size, Tensor, eager};
use fastrand::Rng;
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

/// Makes an element from a small whole number, so that sums are exact and ties are common.
type Make<T> = fn(i8) -> T;

/// Calls a generic check with each real type.
macro_rules! for_each_type {
    ($check:ident) => {
        $check::<f16>(|n| f16::from_f32(n.into()));
        $check::<bf16>(|n| bf16::from_f32(n.into()));
        $check::<f32>(From::from);
        $check::<f64>(From::from);
        $check::<i8>(From::from);
        $check::<i16>(From::from);
        $check::<i32>(From::from);
        $check::<i64>(From::from);
        $check::<u8>(|n| n as u8);
        $check::<u16>(|n| n as u16);
        $check::<u32>(|n| n as u32);
        $check::<u64>(|n| n as u64);
    };
}

trait Checked: Element + PartialEq + Debug {}
impl<T: Element + PartialEq + Debug> Checked for T {}

/// Numbers from -3 to 3, or from 0 for an unsigned type.
fn numbers<T: Element>(rng: &mut Rng, shape: &[usize]) -> ArrayD<i8> {
    let least = if T::DTYPE.to_string().starts_with('u') { 0 } else { -3 };
    ArrayD::from_shape_simple_fn(shape, || rng.i8(least..=3))
}

fn shape(rng: &mut Rng, least_rank: usize, least_size: usize) -> Vec<usize> {
    (0..rng.usize(least_rank..=4)).map(|_| rng.usize(least_size..=3)).take(3 + usize::from(least_size == 0)).collect()
}

/// The same array, with its memory in another order, backwards, and with gaps.
fn scrambled<T: Element>(rng: &mut Rng, x: &ArrayD<i8>, make: Make<T>) -> ArrayD<T> {
    let doubled: Vec<usize> = x.shape().iter().rev().map(|size| 2 * size).collect();
    let mut array = ArrayD::from_elem(doubled, make(0)).reversed_axes();
    array.slice_each_axis_inplace(|_| defrost::ndarray::Slice::new(0, None, 2));
    (0..x.ndim()).filter(|_| rng.bool()).for_each(|axis| array.invert_axis(Axis(axis)));
    array.assign(&x.mapv(make));
    array
}

/// Some axes in any order and spelling, and for each axis whether it is among them.
fn some_axes(rng: &mut Rng, rank: usize) -> (Axes, Vec<bool>) {
    if rng.u8(..5) == 0 {
        return ((..).into(), vec![true; rank]);
    }
    let marks: Vec<bool> = (0..rank).map(|_| rng.bool()).collect();
    let spell = |axis: usize| axis as i64 - if rng.bool() { rank as i64 } else { 0 };
    let mut list: Vec<i64> = (0..rank).filter(|&axis| marks[axis]).map(spell).collect();
    rng.shuffle(&mut list);
    (list.as_slice().into(), marks)
}

/// In row-major order, the elements whose index is `at` on the unmarked axes.
fn lane<'a>(x: &'a ArrayD<i8>, marks: &'a [bool], at: &'a [usize]) -> impl Iterator<Item = (Vec<usize>, i8)> {
    let all = x.indexed_iter().map(|(index, &value)| (index.slice().to_vec(), value));
    all.filter(|(index, _)| (0..marks.len()).all(|axis| marks[axis] || index[axis] == at[axis]))
}

/// Runs a graph of one input, none of whose sizes is known beforehand.
fn in_graph<T: Element>(x: &ArrayD<T>, build: impl Fn(Expr) -> Result<Expr>) -> Tensor {
    let graph = Graph::new();
    let input = graph.placeholder("x", T::DTYPE, vec![Size::UNKNOWN; x.ndim()]).unwrap();
    graph.finish([("y", build(input).unwrap())]).unwrap().run([("x", x)]).unwrap()[0].clone()
}

#[test]
fn cumsum_scans_any_axes_in_row_major_order() {
    fn check<T: Checked>(make: Make<T>) {
        let rng = &mut Rng::with_seed(1);
        for round in 0..24 {
            let shape = shape(rng, 0, usize::from(round > 3));
            let x = numbers::<T>(rng, &shape);
            let (axes, marks) = some_axes(rng, shape.len());
            let exclusive = round % 2 == 0;
            let reverse = round % 4 < 2;
            let expected = ArrayD::from_shape_fn(&shape[..], |at| {
                let counts =
                    |index: &[usize]| if index == at.slice() { !exclusive } else { (index > at.slice()) == reverse };
                make(lane(&x, &marks, at.slice()).filter(|(index, _)| counts(index)).map(|(_, value)| value).sum())
            });
            let scan = Scan::default().exclusive(exclusive).reverse(reverse);
            let given = scrambled(rng, &x, make);
            let mut out = scrambled(rng, &x, make);
            eager::cumsum_into(&given.view(), axes.clone(), scan, &mut out.view_mut()).unwrap();
            assert_eq!(out, expected, "{x} {axes:?} {scan:?}");
            assert_eq!(eager::cumsum(&given, axes.clone(), scan).unwrap(), expected);
            assert_eq!(in_graph(&given, |x| x.cumsum(axes.clone(), scan)).view::<T>().unwrap(), expected);
        }
    }
    for_each_type!(check);
    check(|n| Complex32::new(n.into(), (-n).into()));
}

#[test]
fn index_reductions_give_the_row_major_position_within_their_axes() {
    fn check<T: Checked>(make: Make<T>) {
        type Definition = fn(&[i8]) -> Option<usize>;
        type OnArray<T> = fn(&ArrayViewD<T>, Axes, T) -> Result<ArrayD<i64>>;
        type Into<T> = fn(&ArrayViewD<T>, Axes, T, &mut ArrayD<i64>) -> Result<()>;
        type InGraph = fn(Expr, Axes) -> Result<Expr>;
        fn least(values: &[i8], key: fn(i8) -> i8) -> Option<usize> {
            (0..values.len()).min_by_key(|&at| key(values[at]))
        }
        let table: [(Definition, OnArray<T>, Into<T>, InGraph); 6] = [
            (
                |v| least(v, |n| -n),
                |x, a, _| eager::argmax(x, a),
                |x, a, _, out| eager::argmax_into(x, a, out),
                |x, a| x.argmax(a),
            ),
            (
                |v| least(v, |n| n),
                |x, a, _| eager::argmin(x, a),
                |x, a, _, out| eager::argmin_into(x, a, out),
                |x, a| x.argmin(a),
            ),
            (
                |v| least(v, |n| -n.abs()),
                |x, a, _| eager::argmax_abs(x, a),
                |x, a, _, out| eager::argmax_abs_into(x, a, out),
                |x, a| x.argmax_abs(a),
            ),
            (
                |v| least(v, i8::abs),
                |x, a, _| eager::argmin_abs(x, a),
                |x, a, _, out| eager::argmin_abs_into(x, a, out),
                |x, a| x.argmin_abs(a),
            ),
            (
                |v| v.iter().position(|&n| n == 2),
                |x, a, two| eager::first_index(x, a, |n| n == two),
                |x, a, two, out| eager::first_index_into(x, a, |n| n == two, out),
                |x, a| x.equal(2)?.first_index(a),
            ),
            (
                |v| v.iter().rposition(|&n| n == 2),
                |x, a, two| eager::last_index(x, a, |n| n == two),
                |x, a, two, out| eager::last_index_into(x, a, |n| n == two, out),
                |x, a| x.equal(2)?.last_index(a),
            ),
        ];
        let rng = &mut Rng::with_seed(2);
        for (round, (definition, on_array, into, build)) in table.iter().cycle().take(72).enumerate() {
            let shape = shape(rng, 0, usize::from(round % 6 < 4 || round > 24));
            let x = numbers::<T>(rng, &shape);
            let (axes, marks) = some_axes(rng, shape.len());
            let kept: Vec<usize> = shape.iter().zip(&marks).map(|(&size, &mark)| if mark { 1 } else { size }).collect();
            let mut expected = ArrayD::from_shape_fn(kept, |at| {
                let values: Vec<i8> = lane(&x, &marks, at.slice()).map(|(_, value)| value).collect();
                definition(&values).map_or(-1, |position| position as i64)
            });
            let keeps = rng.bool();
            for axis in (0..shape.len()).rev().filter(|&axis| marks[axis] && !keeps) {
                expected = expected.remove_axis(Axis(axis));
            }
            let axes = if keeps { Axes::keep(axes) } else { axes };
            let given = scrambled(rng, &x, make);
            let mut out = scrambled(rng, &ArrayD::from_elem(expected.shape(), 99), i64::from);
            into(&given.view(), axes.clone(), make(2), &mut out).unwrap();
            assert_eq!(out, expected, "operator {} of {x} over {axes:?}", round % 6);
            assert_eq!(on_array(&given.view(), axes.clone(), make(2)).unwrap(), expected);
            assert_eq!(in_graph(&given, |x| build(x, axes.clone())).view::<i64>().unwrap(), expected);
        }
    }
    for_each_type!(check);
}

#[test]
fn absolute_values_are_exact_at_the_ends_of_a_type() {
    let only = |position: Result<ArrayD<i64>>| position.unwrap()[[]];
    assert_eq!(only(eager::argmax_abs(&array![127i8, -128, 0], ..)), 1);
    assert_eq!(only(eager::argmin_abs(&array![i64::MIN, i64::MAX], ..)), 1);
    assert_eq!(only(eager::argmax_abs(&array![1, u64::MAX - 1, u64::MAX], ..)), 2);
    assert_eq!(only(eager::argmax_abs(&array![Complex32::new(3e38, 3e38), Complex32::new(3e38, -3.1e38)], ..)), 1);
    let complex =
        array![[Complex64::new(3.0, -4.0), Complex64::new(0.0, 6.0)], [Complex64::ONE, Complex64::new(-6.0, 0.0)]];
    assert_eq!([only(eager::argmax_abs(&complex, ..)), only(eager::argmin_abs(&complex, [1, 0]))], [1, 2]);
    let floats = array![1.0, f32::INFINITY, f32::NAN, f32::NAN];
    assert_eq!([only(eager::argmax(&floats, 0)), only(eager::argmin(&floats, 0))], [2, 2]);
}

#[test]
fn reverse_sequence_reverses_the_start_of_each_sequence() {
    fn check<T: Checked>(make: Make<T>) {
        let rng = &mut Rng::with_seed(3);
        for round in 0..12 {
            let shape = shape(rng, 2, usize::from(round > 1));
            let mut order: Vec<usize> = (0..shape.len()).collect();
            let mut axes = SequenceAxes::default();
            if round % 3 > 0 {
                rng.shuffle(&mut order);
                axes = axes.batch_dim(order[0] as i64).seq_dim(order[1] as i64 - shape.len() as i64);
            }
            let x = numbers::<T>(rng, &shape);
            let batch = order[0];
            let time = order[1];
            let lengths: Vec<usize> = (0..shape[batch]).map(|_| rng.usize(..=shape[time])).collect();
            let expected = ArrayD::from_shape_fn(&shape[..], |mut at| {
                at[time] = lengths[at[batch]].checked_sub(at[time] + 1).unwrap_or(at[time]);
                make(x[at])
            });
            let given = scrambled(rng, &x, make);
            let mut out = scrambled(rng, &x, make);
            eager::reverse_sequence_into(&given, &lengths, axes, &mut out).unwrap();
            assert_eq!([&out, &eager::reverse_sequence(&given, &lengths, axes).unwrap()], [&expected; 2]);

            let graph = Graph::new();
            let lengths = graph.constant(lengths.iter().map(|&length| length as i32).collect::<Array1<_>>()).unwrap();
            let y = graph.placeholder("x", T::DTYPE, shape).unwrap().reverse_sequence(lengths, axes).unwrap();
            assert_eq!(
                graph.finish([("y", y)]).unwrap().run([("x", given)]).unwrap()[0].view::<T>().unwrap(),
                expected
            );
        }
    }
    for_each_type!(check);
}

#[test]
fn stack_unstack_and_merge_max_take_any_number_of_parts() {
    fn check<T: Checked>(make: Make<T>) {
        let rng = &mut Rng::with_seed(4);
        for count in 1..8 {
            let shape = shape(rng, 0, usize::from(count != 2));
            let parts = (0..count).map(|_| numbers::<T>(rng, &shape)).collect::<Vec<_>>();
            let axis = rng.usize(..=shape.len());
            let whole = [&shape[..axis], &[count], &shape[axis..]].concat();
            let whole = ArrayD::from_shape_fn(whole, |at| {
                parts[at[axis]][IxDyn(&[&at.slice()[..axis], &at.slice()[axis + 1..]].concat())]
            });
            let largest =
                ArrayD::from_shape_fn(&shape[..], |at| make(parts.iter().map(|part| part[&at]).max().unwrap()));
            let expected = whole.mapv(make);
            let axis = axis as i64 - (count % 2 * whole.ndim()) as i64;
            let given: Vec<ArrayD<T>> = parts.iter().map(|part| scrambled(rng, part, make)).collect();
            let views: Vec<_> = given.iter().map(|part| part.view()).collect();

            let mut stacked = scrambled(rng, &ArrayD::zeros(whole.shape()), make);
            let mut merged = scrambled(rng, &parts[0], make);
            eager::stack_into(&views, axis, &mut stacked).unwrap();
            eager::merge_max_into(&views, &mut merged).unwrap();
            assert_eq!([&stacked, &eager::stack(&views, axis).unwrap()], [&expected; 2]);
            assert_eq!([&merged, &eager::merge_max(&views).unwrap()], [&largest; 2]);
            let mut outs = vec![merged; count];
            eager::unstack_into(&stacked, axis, &mut outs.iter_mut().map(|out| out.view_mut()).collect::<Vec<_>>())
                .unwrap();
            assert_eq!([&outs, &eager::unstack(&stacked, axis).unwrap()], [&given; 2]);

            let graph = Graph::new();
            let apart = graph.placeholder("x", T::DTYPE, whole.shape()).unwrap().unstack(axis).unwrap();
            let outputs =
                [("again", graph.stack(&apart, axis).unwrap()), ("largest", graph.merge_max(&apart).unwrap())];
            let outputs = graph.finish(outputs).unwrap().run([("x", stacked)]).unwrap();
            assert_eq!(
                [outputs[0].view::<T>().unwrap(), outputs[1].view().unwrap()],
                [expected.view(), largest.view()]
            );
        }
    }
    for_each_type!(check);
}

#[test]
fn misuse_is_an_error_that_leaves_the_output_alone() {
    let x = array![[1f32, 2., 3.], [4., 5., 6.]];
    let mut out = Array2::from_elem((1, 3), 7f32);
    let scan = Scan::default();
    let sequences = SequenceAxes::default();
    for (result, message) in [
        (
            eager::cumsum_into(&x, 0, scan, &mut out),
            "the result is float32 [2, 3], but the array for it has the shape [1, 3]",
        ),
        (eager::cumsum(&x, 2, scan).map(drop), "cumsum: axis 2 is out of range for a tensor of rank 2"),
        (eager::argmax(&x, [1, -1]).map(drop), "argmax: an axis is repeated in [1, -1]"),
        (eager::argmin(&Array2::<f32>::zeros((2, 0)), 1).map(drop), "is empty, so it has no extreme"),
        (eager::argmax(&array![Complex32::ONE], 0).map(drop), "argmax: complex64 has no order"),
        (eager::reverse_sequence(&x, &[1, 4], sequences).map(drop), "sequence 1 is 4, past the end of its 3 steps"),
        (eager::reverse_sequence(&x, &[1], sequences).map(drop), "there are 1 sequence lengths for a batch of 2"),
        (eager::stack(&[x.view(), x.t()], 0).map(drop), "stack: input 1 is float32 [3, 2], but input 0 is"),
        (eager::merge_max(&[x.view(), x.t()]).map(drop), "merge_max: the shapes [2, 3] and [3, 2] don't broadcast"),
        (eager::merge_max(&[x.view()][..0]).map(drop), "merge_max: there must be at least one input"),
        (eager::unstack_into(&x, 0, &mut [out.row_mut(0)]), "there are 2 results, but 1 arrays for them"),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert_eq!(out, array![[7., 7., 7.]]);
    let vast = eager::argmax(&arr0(1f32).broadcast((1 << 20, 1 << 20)).unwrap(), ..);
    assert_eq!(vast.unwrap_err().kind(), ErrorKind::Limit);
}

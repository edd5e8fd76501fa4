//! The functions whose gradients are checked.

use defrost_kernels::Activation;

use super::{Row, row};
use crate::builder::{self, Value, Visibility};
use crate::error::Result;
use crate::grad::gradients;
use crate::graph::Fact;
use crate::ops::signal::Transform;
use crate::ops::*;
use crate::tensor::DType;
use crate::testing::tensor;

pub(super) fn rows() -> Vec<Row> {
    [functions(), arithmetic(), reductions(), movements(), windows(), sampling(), matrices(), lists(), control()]
        .concat()
}

fn unary(op: Unary) -> Row {
    row(format!("{op:?}"), &[&[6]], move |x| Ok(x[0].apply(op)))
}

fn special(op: Special, arity: usize) -> Row {
    row(format!("{op:?}"), &[&[2, 3][..], &[3], &[]][..arity], move |x| Ok(x[0].builder().apply(op, x)))
}

fn functions() -> Vec<Row> {
    use {Activation::*, Special::*, Unary::*};
    let analytic = [
        Neg, Abs, Reciprocal, Sqrt, Rsqrt, Expm1, Log, Log1p, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Atanh,
    ];
    let analytic = analytic.into_iter().chain([Exp, Tanh, Sigmoid].map(Activate));
    let pieces =
        [Clamp { min: -1.0, max: 2.0 }, LeakyRelu(0.25), LeakyRelu(-2.0), HardSigmoid { alpha: 0.25, beta: 0.5 }];
    let activations = [Identity, Relu, Swish, HardSwish, Gelu, GeluTanh, Erf].into_iter().chain(pieces).map(Activate);
    let smooth =
        [LogGamma, Digamma, NormalQuantile, InverseErf, Dawson, ExponentialIntegral, FresnelSin, FresnelCos, Spence];
    let first_kind = [BesselI0, BesselI1, BesselI0Scaled, BesselI1Scaled, BesselJ0, BesselJ1];
    let second_kind = [BesselK0, BesselK1, BesselK0Scaled, BesselK1Scaled, BesselY0, BesselY1];
    let mut rows: Vec<Row> = analytic.flat_map(|op| unary(op).between(0.2, 0.8).and_complex()).collect();
    rows.extend(unary(Acosh).between(1.2, 2.0).and_complex());
    rows.extend(
        activations.chain([Abs, Softplus, Erfc, Sign, Floor, Ceil, Round]).map(|op| unary(op).between(-4.0, 4.0)),
    );
    rows.extend(smooth.into_iter().chain(second_kind).map(|op| special(op, 1).between(0.3, 0.9)));
    rows.extend(first_kind.map(|op| special(op, 1)));
    rows.extend([LowerGamma, UpperGamma, NextAfter].map(|op| special(op, 2).between(0.5, 4.0)));
    rows.extend([special(Zeta, 2).between(1.5, 3.0), special(Beta, 3).between(0.3, 0.9)]);
    rows.push(
        row("Polygamma", &[&[4]], |x| Ok(x[0].builder().apply(Polygamma, &[x[0].alike(2.0), x[0]]))).between(1.0, 3.0),
    );
    rows
}

fn arithmetic() -> Vec<Row> {
    use Binary::*;
    let binary = |op: Binary| {
        row(format!("{op:?}"), &[&[2, 1, 3], &[4, 1]], move |x| Ok(x[0].binary(op, x[1]))).between(0.5, 2.0)
    };
    let mut rows: Vec<Row> = [Add, Sub, Mul, Div, Pow].into_iter().flat_map(|op| binary(op).and_complex()).collect();
    rows.extend([FloorDiv, Rem, FloorMod, Max, Min, Atan2].map(binary));
    rows.extend([
        row("one value twice", &[&[3]], |x| Ok(x[0] * x[0] + x[0])),
        row("Select", &[&[2, 3], &[3], &[]], |x| Ok(x[0].greater(0.0).select(x[1], x[2]))),
        row("Cast", &[&[3], &[3]], |x| {
            Ok(x[0].cast(DType::C128) * x[0].with_imaginary(x[1]).exp().real().cast(DType::C128))
        }),
        row("Range", &[&[], &[]], |x| Ok(x[0].builder().apply(Range, &[x[0], x[0] + x[1] * 3.5, x[1]])))
            .between(0.5, 1.0),
        row("Elu", &[&[6]], |x| Ok((x[0] * 2.0).elu(0.5))),
    ]);
    for transform in [Transform::Forward, Transform::Inverse, Transform::FromReal, Transform::ToReal] {
        for length in [3, 4, 7, 10] {
            let row =
                row(format!("{transform:?} of {length}"), &[&[4, 2]], move |x| Ok(x[0].fourier(transform, 0, length)));
            rows.push(if transform == Transform::FromReal { row } else { row.complex() });
        }
    }
    rows
}

fn reductions() -> Vec<Row> {
    use Reducer::*;
    let mut rows = Vec::new();
    for reducer in [Sum, Mean, Product, Max, Min] {
        rows.push(row(format!("{reducer:?}"), &[&[2, 3, 2]], move |x| Ok(x[0].reduce(reducer, &[0, -1], false))));
        rows.push(row(format!("{reducer:?}, kept"), &[&[2, 3]], move |x| Ok(x[0].reduce(reducer, &[1], true))));
        rows.push(row(format!("{reducer:?} of all"), &[&[2, 2]], move |x| Ok(x[0].reduce_all(reducer))));
    }
    rows.push(row("Product", &[&[2, 3]], |x| Ok(x[0].reduce(Product, &[0], false))).complex());
    for kind in [Running::Sum, Running::Product, Running::LogSumExp] {
        for (exclusive, reverse) in [(false, false), (false, true), (true, false), (true, true)] {
            let scan = Scan { kind, axis: 0, exclusive, reverse };
            let row = row(format!("{scan:?}"), &[&[4, 2]], move |x| Ok(x[0].apply(scan).exp()));
            rows.extend(row.and_complex().into_iter().skip(usize::from(kind == Running::LogSumExp)));
        }
    }
    rows.extend([
        row("Softmax", &[&[3, 4]], |x| Ok(x[0].softmax(0))),
        row("Attention", &[&[1, 2, 2, 3], &[1, 1, 3, 3], &[1, 1, 1, 2], &[2, 3]], |x| {
            let builder = x[0].builder();
            let band = Band { before: Some(1), after: Some(0) };
            let visibility = Visibility { band, first_query: builder.int(1), key_count: builder.int(3) };
            let attention = builder::Attention { bias: Some(x[3]), visibility: Some(visibility), ..Default::default() };
            let values = x[1].slice(3, 0, 2).extend_cache(x[2], builder.int(2), builder.int(3));
            attention.output(x[0], x[1], values)
        }),
        row("LogSoftmax", &[&[3, 4]], |x| Ok(x[0].log_softmax(-1))),
        row("Normalize", &[&[2, 3, 2]], |x| Ok(x[0].normalize(&[0, 2], 0.1))),
        row("Normalize by the root mean square", &[&[2, 3]], |x| Ok(x[0].rms_normalize(&[-1], 0.1))),
    ]);
    rows
}

fn indices<'b>(x: Value<'b>, shape: &[usize], values: &[i64]) -> Value<'b> {
    x.builder().constant(tensor(shape, values))
}

fn apply<'b>(op: impl crate::graph::Op, inputs: &[Value<'b>]) -> Result<Value<'b>> {
    Ok(inputs[0].builder().apply(op, inputs))
}

fn movements() -> Vec<Row> {
    let mut rows = vec![
        row("views", &[&[2, 1, 6]], |x| Ok(x[0].squeeze(&[1]).unsqueeze(&[0]).reshape([3, -1]))),
        row("Transpose", &[&[2, 3, 4]], |x| Ok(x[0].transpose(&[1, 2, 0]))),
        row("Broadcast", &[&[3, 1]], |x| Ok(x[0].broadcast([2, 1, 4]))),
        row("Tile", &[&[2, 3]], |x| apply(Tile, &[x[0], indices(x[0], &[2], &[3, 2])])),
        row("Concat", &[&[2, 1], &[2, 3]], |x| apply(Concat { axis: -1 }, &[x[0], x[1], x[0]])),
        row("Split", &[&[2, 5]], |x| Ok(x[0].split(1, Parts::Sizes(vec![1, -1, 2]))?[1])),
        row("ReverseSequence", &[&[2, 4]], |x| {
            apply(ReverseSequence { time_axis: 1, batch_axis: 0 }, &[x[0], indices(x[0], &[2], &[3, 2])])
        }),
        row("SpaceToBatch", &[&[1, 3, 2]], |x| apply(SpaceToBatch(vec![2]), &[x[0], indices(x[0], &[1, 2], &[1, 2])])),
        row("BatchToSpace", &[&[2, 3, 2]], |x| apply(BatchToSpace(vec![2]), &[x[0], indices(x[0], &[1, 2], &[1, 2])])),
        row("GatherElements", &[&[2, 3]], |x| Ok(x[0].gather_elements(indices(x[0], &[2, 2], &[0, 0, -1, 1]), 1))),
        row("top k", &[&[2, 5]], |x| Ok(x[0].top_k(2, true).0)),
        row("one index", &[&[2, 3, 2]], |x| Ok(x[0].gather(-2, 1))),
    ];
    for (start, end, step) in
        [(1, 4, 1), (-3, 9, 1), (3, 0, -1), (9, -9, -1), (0, 5, 2), (-1, -9, -3), (3, 1, 1), (-9, 2, -1)]
    {
        let slice = Slice { axes: vec![-2], steps: vec![step] };
        rows.push(row(format!("{start}:{end}:{step}"), &[&[5, 2]], move |x| {
            apply(slice.clone(), &[x[0], indices(x[0], &[1], &[start]), indices(x[0], &[1], &[end])])
        }));
    }
    for mode in [Pad::Constant, Pad::Edge, Pad::Reflect, Pad::Symmetric, Pad::Wrap] {
        rows.push(row(format!("{mode:?}"), &[&[3, 4], &[]], move |x| {
            apply(mode, &[x[0], indices(x[0], &[4], &[2, -1, 1, 2]), x[1]])
        }));
    }
    for (axis, batch_axes) in [(0, 0), (1, 0), (-1, 0), (1, 1), (2, 1)] {
        let gather = Gather { axis, batch_axes };
        rows.push(row(format!("{gather:?}"), &[&[2, 3, 2]], move |x| {
            apply(gather, &[x[0], indices(x[0], &[2, 2], &[1, 1, 0, -1])])
        }));
    }
    for gather in [0, 1].map(|batch_axes| GatherNd { batch_axes }) {
        rows.push(row(format!("{gather:?}"), &[&[2, 3, 2]], move |x| {
            apply(gather, &[x[0], indices(x[0], &[2, 2], &[1, 1, 0, 1])])
        }));
    }
    for update in [Update::Replace, Update::Add, Update::Mul, Update::Max, Update::Min] {
        rows.push(row(format!("{update:?} rows"), &[&[4, 2], &[3, 2]], move |x| {
            Ok(x[0].scatter_rows(indices(x[0], &[3], &[2, 0, 2]), x[1], update))
        }));
        let scatter = Scatter { indexing: Indexing::Elements(1), update };
        rows.push(row(format!("{scatter:?}"), &[&[2, 3], &[1, 2]], move |x| {
            apply(scatter, &[x[0], indices(x[0], &[1, 2], &[2, 2]), x[1]])
        }));
    }
    rows
}

fn windows() -> Vec<Row> {
    let mut rows = Vec::new();
    for padding in [Padding::Explicit(vec![(2, 0), (0, 1)]), Padding::SameUpper, Padding::SameLower] {
        let window = Window { strides: vec![2, 1], dilations: vec![1, 2], padding };
        for groups in [1, 2] {
            let conv = Conv { window: window.clone(), groups };
            let spread = ConvTranspose { window: window.clone(), groups, output_padding: vec![1, 0] };
            rows.push(row(format!("{conv:?}"), &[&[2, 5, 3, 4], &[2, 2, 4 / groups, 2]], move |x| {
                apply(conv.clone(), x)
            }));
            rows.push(row(format!("{spread:?}"), &[&[1, 3, 2, 2], &[3, 2, 2, 3]], move |x| apply(spread.clone(), x)));
        }
        let averages = [false, true].map(|counts_padding| Pooling::Average { counts_padding });
        for kind in [Pooling::Max, Pooling::Sum].into_iter().chain(averages) {
            let pool = Pool { kind, size: vec![3, 2], window: window.clone(), ceil_mode: true };
            rows.push(row(format!("{pool:?}"), &[&[2, 4, 3, 2]], move |x| apply(pool.clone(), x)));
        }
        let patches = Patches { size: vec![2, 2], window };
        rows.push(row(format!("{patches:?}"), &[&[1, 3, 3, 2], &[]], move |x| {
            apply(patches.clone(), &[x[0], x[1].as_scalar()])
        }));
    }
    let line = || Window::dense(1, Padding::SameUpper);
    rows.push(row("Conv", &[&[1, 3, 2], &[2, 2, 2]], move |x| Ok(x[0].conv(x[1], line(), 1))).complex());
    let spread = move || ConvTranspose { window: line(), groups: 1, output_padding: vec![0] };
    rows.push(row("ConvTranspose", &[&[1, 3, 2], &[2, 2, 2]], move |x| apply(spread(), x)).complex());
    rows
}

fn sampling() -> Vec<Row> {
    let kinds = [Interpolation::Nearest(Rounding::HalfEven), Interpolation::Linear, Interpolation::Cubic(-0.75)];
    let mut rows = Vec::new();
    for interpolation in kinds {
        let coordinates = Coordinates::HalfPixel;
        let target = Target::Sizes;
        let resize =
            Resize { axes: vec![0, 1], target, coordinates, interpolation, antialias: true, excludes_outside: false };
        let crop = Resize { coordinates: Coordinates::Crop { fill: 3.0 }, ..resize.clone() };
        rows.push(row(format!("{resize:?}"), &[&[3, 5, 2]], move |x| {
            apply(resize.clone(), &[x[0], indices(x[0], &[2], &[5, 2])])
        }));
        rows.push(row(format!("{crop:?}"), &[&[3, 5]], move |x| {
            apply(crop.clone(), &[x[0], indices(x[0], &[2], &[4, 3]), x[0].alike(tensor([4], [0.1, -0.2, 1.3, 0.9]))])
        }));
        for border in [Border::Fill, Border::Edge, Border::Reflect, Border::Symmetric] {
            let sample = Interpolate { interpolation, border };
            rows.push(row(format!("{sample:?}"), &[&[2, 3, 2, 2], &[2, 4, 2], &[]], move |x| {
                Ok(x[0].sample_each(x[1] * 3.0 + 1.0, sample, x[2]))
            }));
        }
    }
    rows.extend([Bins::Mean { samples: 0 }, Bins::MaxTerm { samples: 2 }, Bins::MaxPixel].map(|bins| {
        row(format!("{bins:?}"), &[&[2, 4, 5, 2]], move |x| {
            let regions = x[0].alike(tensor([2, 4], [0.3, 0.6, 3.9, 2.8, -2.0, 1.2, 2.5, 4.5]));
            apply(
                RegionPool { size: [2, 2], bins, widens_thin_regions: false },
                &[x[0], regions, indices(x[0], &[2], &[1, 1])],
            )
        })
    }));
    rows
}

/// Far from singular, and with eigenvalues that lie apart and to the right of 0.
fn regular(x: Value) -> Value {
    let [rows, columns] = [-2, -1].map(|axis| x.builder().iota(x.size(axis)));
    x * 0.5 + rows.unsqueeze(&[1]).equal(columns).select(columns * 2 + 2, 0).cast(x.dtype())
}

/// All results, with those after the first made free of the phases of their vectors.
fn decomposed(op: Linalg, x: Value) -> Result<Value> {
    let parts = x.builder().emit(op, &[regular(x)])?;
    let squares = parts[1..].iter().map(|&part| (part * part.conjugate()).cast(parts[0].dtype()).flatten());
    Ok(x.builder().concat(&[parts[0].flatten()].into_iter().chain(squares).collect::<Vec<_>>(), 0))
}

fn matrices() -> Vec<Row> {
    use Linalg::*;
    let mut rows = Vec::new();
    for (transpose_a, transpose_b) in [(false, false), (false, true), (true, false), (true, true)] {
        let product = MatMul { transpose_a, transpose_b };
        let [a, b] =
            [(transpose_a, [2, 3]), (transpose_b, [3, 4])].map(|(swaps, [r, c])| if swaps { [c, r] } else { [r, c] });
        rows.push(row(format!("{product:?}"), &[&[2, a[0], a[1]], &b], move |x| apply(product, x)));
        rows.push(row(format!("{product:?}, broadcast"), &[&[2, 1, a[0], a[1]], &[2, b[0], b[1]]], move |x| {
            apply(product, x)
        }));
    }
    for op in [Determinant, LogDeterminant, Inverse, HermitianEigen, Eigen, SquareRoot] {
        rows.push(row(format!("{op:?}"), &[&[2, 3, 3]], move |x| decomposed(op, x[0])));
    }
    for shape in [[3, 3], [3, 2], [2, 3]] {
        for op in [Qr { full: false }, Svd { full: false }, Svd { full: true }] {
            rows.push(row(format!("{op:?} of {shape:?}"), &[&shape], move |x| decomposed(op, x[0])));
        }
    }
    for op in [Solve, SolveTriangular { lower: true }, SolveTriangular { lower: false }] {
        rows.push(row(format!("{op:?}"), &[&[2, 3, 3], &[2, 3, 2]], move |x| apply(op, &[regular(x[0]), x[1]])));
    }
    rows.extend([
        row("SolveTridiagonal", &[&[3, 4], &[4, 2]], |x| {
            apply(SolveTridiagonal, &[x[0] + tensor([3, 1], [0.0, 4.0, 0.0]), x[1]])
        }),
        row("Cholesky", &[&[3, 3]], |x| {
            Ok(regular(x[0]).matmul_transposed(regular(x[0]).conjugate(), false, true).apply(Cholesky))
        }),
        row("Lu", &[&[3, 3]], |x| apply(Lu, &[regular(x[0]).gather([1, 2, 0], 0)])),
    ]);
    let logarithm = row("Logarithm", &[&[3, 3]], |x| apply(Logarithm, &[regular(x[0])])).complex();
    rows.into_iter().flat_map(Row::and_complex).chain([logarithm]).collect()
}

/// Applies an operator to the list of the first input's rows, and stacks the result.
fn edited<'b>(x: &[Value<'b>], op: List, operands: &[Value<'b>]) -> Result<Value<'b>> {
    Ok(apply(op, &[&[x[0].to_list(0)], operands].concat())?.list_stack(0))
}

fn lists() -> Vec<Row> {
    let list = |name, function: for<'b> fn(&[Value<'b>]) -> Result<Value<'b>>| row(name, &[&[3, 2], &[2]], function);
    vec![
        list("Make and Get", |x| Ok(x[0].builder().list(&[x[1], x[0], x[1]]).list_get(indices(x[0], &[], &[-2])))),
        list("Pick", |x| edited(x, List::Pick, &[indices(x[0], &[3], &[2, 0, 2])])),
        list("Set", |x| edited(x, List::Set { grows: false }, &[indices(x[0], &[], &[1]), x[1]])),
        list("Set that grows", |x| edited(x, List::Set { grows: true }, &[indices(x[0], &[], &[5]), x[1]])),
        list("Scatter", |x| {
            edited(x, List::Scatter { grows: true }, &[indices(x[0], &[3], &[3, 0, 1]), x[0].to_list(0)])
        }),
        list("Insert", |x| edited(x, List::Insert, &[x[1], indices(x[0], &[], &[-1])])),
        list("Erase", |x| edited(x, List::Erase, &[indices(x[0], &[], &[1])])),
        list("Extend", |x| edited(x, List::Extend, &[x[0].builder().list(&[x[1]])])),
        list("Resize", |x| {
            let resized =
                |list, count| apply(List::Resize, &[list, indices(x[0], &[], &[count]), indices(x[0], &[], &[-1])]);
            Ok(resized(resized(x[0].to_list(0), 2)?, 4)?.list_stack(0))
        }),
        list("a list used twice", |x| {
            let list = x[0].to_list(-1);
            Ok(list.list_push(x[1]).list_concat(0)
                + list.list_stack(1).reduce_all(Reducer::Sum) * list.list_get(indices(x[0], &[], &[0])).gather(0, 0))
        }),
        list("Cut", |x| {
            Ok(apply(List::Cut { axis: 0 }, &[x[0], indices(x[0], &[], &[2])])?.list_get(indices(x[0], &[], &[1])))
        }),
        list("a list of lists", |x| {
            let first = indices(x[0], &[], &[0]);
            let lists = x[0].builder().list(&[x[0].to_list(0)]);
            Ok(lists.list_get(first).list_get(first) * lists.list_get(first).list_stack(0))
        }),
        list("an optional", |x| {
            Ok(x[0].builder().optional(Some(x[1]), Fact::any(DType::F64)).list_get(indices(x[0], &[], &[0])))
        }),
    ]
}

/// Replaces the state `count` times by a function of the round's number and of it.
fn repeat<'b>(
    count: Value<'b>,
    first: Value<'b>,
    body: impl Fn(Value<'b>, Value<'b>) -> Result<Value<'b>>,
) -> Result<Value<'b>> {
    let builder = first.builder();
    let last = builder.repeat(
        &[builder.int(0), first],
        |state| Ok(state[0].less(count)),
        |state| Ok(vec![state[0] + 1, body(state[0], state[1])?]),
    );
    Ok(last?[1])
}

fn control() -> Vec<Row> {
    let over_rows =
        |name, function: for<'b> fn(&[Value<'b>]) -> Result<Value<'b>>| row(name, &[&[3, 2], &[2]], function);
    vec![
        over_rows("a recurrence", |x| {
            repeat(x[0].size(0), x[1], |round, state| Ok((state * x[1] + x[0].gather(round, 0)).tanh()))
        }),
        over_rows("a loop that never runs", |x| repeat(x[0].size(0) - 3, x[1], |_, state| Ok(state * x[1]))),
        over_rows("a state that is replaced", |x| repeat(x[0].size(0), x[1] * 2.0, |_, _| Ok(x[1]))),
        over_rows("a state that grows", |x| {
            repeat(x[0].size(0), x[1], |_, state| apply(Concat { axis: 0 }, &[state.tanh(), x[1]]))
        }),
        over_rows("a state that changes its rank", |x| {
            repeat(x[0].size(0), x[1], |_, state| {
                Ok(state.unsqueeze(&[0]).tanh().softmax(-1).reduce(Reducer::Mean, &[0], true) * x[1])
            })
        }),
        over_rows("nested loops", |x| {
            repeat(x[0].size(0), x[1], |outer, state| {
                repeat(outer + 1, state, |inner, own| Ok((own * state + x[0].gather(inner, 0)).tanh()))
            })
        }),
        over_rows("a loop from list to list", |x| {
            let given = x[0].to_list(0);
            let empty = x[0].builder().empty_list(Fact::any(DType::F64));
            Ok(repeat(x[0].size(0), empty, |round, list| Ok(list.list_push((given.list_get(round) * x[1]).exp())))?
                .list_stack(0))
        }),
        over_rows("a loop that ends by its values", |x| {
            let first = x[1].square() + 0.5;
            Ok(x[0].builder().repeat(
                &[first, x[1]],
                |state| Ok(state[0].less(3.0).all()),
                |state| Ok(vec![state[0] + state[1].exp(), state[0] * 0.1]),
            )?[0])
        }),
        over_rows("branches in a loop", |x| {
            repeat(x[0].size(0), x[1], |round, state| {
                let arm = |is_second| {
                    Ok(vec![if is_second { state.exp() * x[1] } else { (state + x[0].gather(round, 0)).tanh() }])
                };
                Ok(state.builder().branch(round.equal(1), arm)?[0])
            })
        }),
        over_rows("a loop in a branch", |x| {
            let arm = |holds| {
                Ok(vec![if holds { repeat(x[0].size(0), x[1], |_, state| Ok(state.tanh() * x[1]))? } else { x[0] }])
            };
            Ok(x[0].builder().branch(x[0].less(2.0).all(), arm)?[0])
        }),
        over_rows("a gradient in a loop", |x| {
            repeat(x[0].size(0), x[1], |_, state| {
                let point = state.watched();
                Ok(state - gradients((point * x[0]).tanh(), Some(x[0]), &[point])?[0])
            })
        }),
    ]
}

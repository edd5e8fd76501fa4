//! Maximum and average pooling of images whose channels come last.

use std::ops::Range;

use crate::Team;
use crate::memory::product;
use crate::simd::{Simd, dispatch};

/// What one output position covers along an axis.
#[derive(Clone, Debug)]
pub struct Span {
    /// The input positions, which must not be empty.
    pub inputs: Range<usize>,
    /// The count that an average is taken over, which may include padding.
    pub count: usize,
}

/// What is computed over a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The maximum, or NaN if there is one.
    Max,
    /// The sum over the product of the spans' counts.
    Average,
}

/// Pools `[batch, height, width, channels]` images into ones with a line for each of `windows[0]` and a column for
/// each of `windows[1]`.
pub fn pool(team: &Team, how: Pooling, input: &[f32], shape: [usize; 4], windows: [&[Span]; 2], out: &mut [f32]) {
    let [batch, height, width, channels] = shape;
    let [lines, columns] = windows;
    assert!(input.len() == product(shape) && out.len() == product([batch, lines.len(), columns.len(), channels]));
    let line_len = columns.len() * channels;
    if out.is_empty() {
        return;
    }
    let area = lines[lines.len() / 2].inputs.len() * columns[columns.len() / 2].inputs.len();
    let per_task = (batch * lines.len()).div_ceil(team.tasks_for(out.len().saturating_mul(2 * area)));
    team.for_chunks(out, per_task * line_len, |task, out| {
        let mut merged = vec![0.0; width * channels];
        for (number, out) in (task * per_task..).zip(out.chunks_mut(line_len)) {
            let image = &input[number / lines.len() * height * merged.len()..][..height * merged.len()];
            let line = Line { image, channels, span: &lines[number % lines.len()], columns };
            dispatch!(team, pool_line(how, line, &mut merged, out));
        }
    });
}

#[derive(Clone, Copy)]
struct Line<'a> {
    image: &'a [f32],
    channels: usize,
    span: &'a Span,
    columns: &'a [Span],
}

/// Pools down the window's lines first, and then along the one line that results.
#[inline(always)]
fn pool_line<V: Simd>(how: Pooling, line: Line<'_>, merged: &mut [f32], out: &mut [f32]) {
    let Line { image, channels, span, columns } = line;
    merge::<V>(how, &image[span.inputs.start * merged.len()..span.inputs.end * merged.len()], 1.0, merged);
    for (column, out) in columns.iter().zip(out.chunks_exact_mut(channels)) {
        let count = span.count as f32 * column.count as f32;
        merge::<V>(how, &merged[column.inputs.start * channels..column.inputs.end * channels], count, out);
    }
}

/// Combines rows that are each as long as `out`.
#[inline(always)]
fn merge<V: Simd>(how: Pooling, rows: &[f32], divisor: f32, out: &mut [f32]) {
    let len = out.len();
    assert!(rows.len() >= len, "a window is empty");
    let mut start = 0;
    // Four vectors at a time share the loop over the rows, and hide each other's latency.
    while start + 4 * V::LANES <= len {
        merge_vectors::<V, 4>(how, &rows[start..], len, divisor, &mut out[start..][..4 * V::LANES]);
        start += 4 * V::LANES;
    }
    while start < len {
        merge_vectors::<V, 1>(how, &rows[start..], len, divisor, &mut out[start..len.min(start + V::LANES)]);
        start += V::LANES;
    }
}

/// Combines the values at the start of rows that lie `stride` apart. Only a single vector may be partial.
#[inline(always)]
fn merge_vectors<V: Simd, const VECTORS: usize>(
    how: Pooling,
    rows: &[f32],
    stride: usize,
    divisor: f32,
    out: &mut [f32],
) {
    let mut results = [V::zero(); VECTORS];
    for (vector, result) in results.iter_mut().enumerate() {
        *result = V::load_partial(&rows[vector * V::LANES..out.len()]);
    }
    let mut at = stride;
    while let Some(row) = rows.get(at..at + out.len()) {
        for (vector, result) in results.iter_mut().enumerate() {
            let value = V::load_partial(&row[vector * V::LANES..]);
            *result = match how {
                Pooling::Max => V::select(value.eq(value), value.max(*result), value),
                Pooling::Average => *result + value,
            };
        }
        at += stride;
    }
    for (vector, mut result) in results.into_iter().enumerate() {
        // A product with the reciprocal would leave a whole quotient one bit short.
        if how == Pooling::Average && divisor != 1.0 {
            result = result / V::splat(divisor);
        }
        result.store_partial(&mut out[vector * V::LANES..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_close, random_values, teams};

    #[test]
    fn the_average_of_equal_whole_numbers_is_exact() {
        for width in 1..100 {
            let whole = |count| [Span { inputs: 0..count, count }];
            for team in teams() {
                let mut out = [7.0];
                pool(
                    &team,
                    Pooling::Average,
                    &vec![3.0; width],
                    [1, 1, width, 1],
                    [&whole(1), &whole(width)],
                    &mut out,
                );
                assert_eq!(out, [3.0]);
            }
        }
    }

    #[test]
    fn pools_match_the_formula_and_keep_nan() {
        let mut rng = fastrand::Rng::with_seed(4);
        for how in [Pooling::Max, Pooling::Average].repeat(30) {
            let shape @ [batch, height, width, channels] = [2, rng.usize(1..7), rng.usize(1..7), rng.usize(1..40)];
            let mut input = random_values(&mut rng, product(shape));
            input[rng.usize(..product(shape))] = f32::NAN;
            let [lines, columns] = [height, width].map(|size| {
                let span = |start: usize| Span { inputs: start..size.min(start + 3), count: 3 };
                (0..size).step_by(rng.usize(1..3)).map(span).collect::<Vec<_>>()
            });
            let mut expected = Vec::new();
            for (image, y, x) in (0..batch)
                .flat_map(|n| lines.iter().map(move |y| (n, y)))
                .flat_map(|(n, y)| columns.iter().map(move |x| (n, y, x)))
            {
                let pixels =
                    || y.inputs.clone().flat_map(|y| x.inputs.clone().map(move |x| (image * height + y) * width + x));
                expected.extend((0..channels).map(|channel| {
                    let values = pixels().map(|pixel| input[pixel * channels + channel]);
                    match how {
                        Pooling::Max => values.reduce(|a, b| if a > b || a.is_nan() { a } else { b }).unwrap(),
                        Pooling::Average => values.sum::<f32>() / 9.0,
                    }
                }));
            }
            for team in teams() {
                let mut out = vec![7.0; expected.len()];
                pool(&team, how, &input, shape, [&lines, &columns], &mut out);
                assert_close(&out, &expected, 1e-5, 1e-6, (&team, how, shape));
            }
        }
    }
}

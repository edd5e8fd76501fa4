//! Maximum pooling of bytes.

use super::conv::IntegerImage;
use super::flip;
use crate::memory::product;
use crate::simd::{Simd, dispatch};
use crate::{Span, Team};

/// Like [`pool`](crate::pool) for the maximum. The zero point plays no part.
pub fn max_pool_bytes(team: &Team, image: IntegerImage<'_>, windows: [&[Span]; 2], out: &mut [u8]) {
    let [batch, height, width, channels] = image.shape;
    let [lines, columns] = windows;
    assert_eq!(image.bytes.len(), product(image.shape));
    assert_eq!(out.len(), product([batch, lines.len(), columns.len(), channels]));
    if out.is_empty() {
        return;
    }
    let input_len = width * channels;
    let output_len = columns.len() * channels;
    let area = lines[lines.len() / 2].inputs.len() * columns[columns.len() / 2].inputs.len();
    let per_task = (batch * lines.len()).div_ceil(team.tasks_for(out.len().saturating_mul(area)));
    team.for_chunks(out, per_task * output_len, |task, out| {
        let mut merged = vec![0; input_len];
        for (number, out) in (task * per_task..).zip(out.chunks_mut(output_len)) {
            let own = &image.bytes[number / lines.len() * height * input_len..][..height * input_len];
            let inputs = &lines[number % lines.len()].inputs;
            let rows = &own[inputs.start * input_len..inputs.end * input_len];
            dispatch!(team, pool_line(rows, columns, flip(image.signed), &mut merged, out));
        }
    });
}

/// Pools down the window's lines first, and then along the one line that results.
#[inline(always)]
fn pool_line<V: Simd>(rows: &[u8], columns: &[Span], flip: u8, merged: &mut [u8], out: &mut [u8]) {
    let channels = out.len() / columns.len();
    V::outlined(
        #[inline(always)]
        move || {
            let mut line = rows;
            if rows.len() != merged.len() {
                merge(rows, flip, merged);
                line = merged;
            }
            for (column, out) in columns.iter().zip(out.chunks_exact_mut(channels)) {
                merge(&line[column.inputs.start * channels..column.inputs.end * channels], flip, out);
            }
        },
    );
}

/// The maxima of rows that are each as long as `out`.
#[inline(always)]
fn merge(rows: &[u8], flip: u8, out: &mut [u8]) {
    match out.len() {
        32.. => merge_in_chunks::<32>(rows, flip, out),
        8.. => merge_in_chunks::<8>(rows, flip, out),
        _ => merge_in_chunks::<1>(rows, flip, out),
    }
}

/// The last chunk overlaps the one before.
#[inline(always)]
fn merge_in_chunks<const N: usize>(rows: &[u8], flip: u8, out: &mut [u8]) {
    let len = out.len();
    for start in (0..len).step_by(N) {
        let start = start.min(len - N);
        let mut largest = [0; N];
        let mut at = start;
        while let Some(chunk) = rows.get(at..at + N) {
            for lane in 0..N {
                largest[lane] = largest[lane].max(chunk[lane] ^ flip);
            }
            at = crate::simd::opaque(at + len);
        }
        for lane in &mut largest {
            *lane ^= flip;
        }
        out[start..start + N].copy_from_slice(&largest);
    }
}

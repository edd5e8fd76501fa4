//! Transposition of elements of one byte or of four.

use crate::simd::{MAX_LANES, Simd, dispatch};
use crate::team::Disjoint;
use crate::{Team, gemm::split::part};

/// The side of the squares that are handed out: their lines on both sides fit the first-level cache.
const SQUARE: usize = 32;
/// So few rows or columns, such as the colours of a picture, would leave most of a square empty.
const NARROW: usize = 4;

/// Turns a dense `[batch, rows, columns]` array into `[batch, columns, rows]`. Its elements have one byte, or four.
pub fn transpose(team: &Team, input: &[u8], shape @ [batch, rows, columns]: [usize; 3], out: &mut [u8]) {
    let len = crate::memory::product(shape);
    let bytes = input.len();
    let is_whole = bytes == len || Some(bytes) == len.checked_mul(size_of::<f32>());
    assert!(is_whole && out.len() == bytes, "the slices have the wrong length");
    if len == 0 {
        return;
    }
    if bytes == len {
        return transpose_narrow(team, input, shape, out);
    }
    if rows.min(columns) <= NARROW {
        return transpose_narrow(team, input.as_chunks::<4>().0, shape, out.as_chunks_mut().0);
    }
    let down = rows.div_ceil(SQUARE);
    let across = columns.div_ceil(SQUARE);
    let squares = batch * down * across;
    let out = Disjoint::new(out);
    let tasks = team.tasks_for(2 * bytes);
    team.for_each(tasks, |task| {
        for square in part(squares, tasks, task) {
            let corner = [square / down / across, square % down * SQUARE, square / down % across * SQUARE];
            // SAFETY: both sides have the shape's size, and each square has its own part of the output.
            unsafe { dispatch!(team, transpose_square(input.as_ptr().cast(), shape, corner, out.at(0).cast())) }
        }
    });
}

fn transpose_narrow<T: Copy + Send + Sync>(team: &Team, input: &[T], [_, rows, columns]: [usize; 3], out: &mut [T]) {
    let lines = (out.len() / rows).div_ceil(team.tasks_for(4 * out.len()));
    team.for_chunks(out, lines * rows, |chunk, mut out| {
        let mut line = chunk * lines;
        while !out.is_empty() {
            let matrix = &input[line / columns * rows * columns..][..rows * columns];
            let column = line % columns;
            let (own, rest) = out.split_at_mut(out.len().min((columns - column) * rows));
            line += own.len() / rows;
            let columns = Columns { matrix: &matrix[column..], shape: [rows, columns], out: own };
            dispatch!(team, copy_columns(columns));
            out = rest;
        }
    });
}

/// The first columns of a matrix, as many as fill `out`.
struct Columns<'a, T> {
    matrix: &'a [T],
    shape: [usize; 2],
    out: &'a mut [T],
}

/// With one size constant, the compiler finds the shuffles.
#[inline(always)]
fn copy_columns<V: Simd>(Columns { matrix, shape: [rows, columns], out }: Columns<'_, impl Copy>) {
    #[inline(always)]
    fn interleave<T: Copy, const ROWS: usize>(matrix: &[T], columns: usize, out: &mut [T]) {
        let out = out.as_chunks_mut::<ROWS>().0;
        let rows: [_; ROWS] = std::array::from_fn(|row| &matrix[row * columns..][..out.len()]);
        for (column, out) in out.iter_mut().enumerate() {
            for (out, row) in out.iter_mut().zip(rows) {
                *out = row[column];
            }
        }
    }
    V::outlined(
        #[inline(always)]
        move || match rows {
            2 => interleave::<_, 2>(matrix, columns, out),
            3 => interleave::<_, 3>(matrix, columns, out),
            4 => interleave::<_, 4>(matrix, columns, out),
            _ => {
                for (column, out) in out.chunks_mut(rows).enumerate() {
                    for (out, row) in out.iter_mut().zip(matrix[column..].chunks(columns)) {
                        *out = row[0];
                    }
                }
            }
        },
    );
}

/// # Safety
/// Both pointers must be to arrays of the shape's size, at any alignment, and the corner must lie inside it.
#[inline(always)]
unsafe fn transpose_square<V: Simd>(from: *const f32, shape: [usize; 3], corner: [usize; 3], to: *mut f32) {
    let [_, rows, columns] = shape;
    let [matrix, top, left] = corner;
    for column in (left..columns.min(left + SQUARE)).step_by(V::LANES) {
        for row in (top..rows.min(top + SQUARE)).step_by(V::LANES) {
            let mut tile = [V::zero(); MAX_LANES];
            // SAFETY: rows and columns past the matrix are left out.
            unsafe {
                let from = from.add((matrix * rows + row) * columns + column);
                let to = to.add((matrix * columns + column) * rows + row);
                for (line, vector) in tile[..V::LANES].iter_mut().enumerate() {
                    if row + line < rows {
                        *vector = V::read_up_to(from.add(line * columns), columns - column);
                    }
                }
                V::transpose(&mut tile);
                for (line, vector) in tile[..V::LANES].iter().enumerate() {
                    if column + line < columns {
                        vector.write_up_to(to.add(line * rows), rows - row);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::teams;

    #[test]
    fn every_bit_pattern_arrives_at_its_mirrored_place() {
        let mut rng = fastrand::Rng::with_seed(3);
        for bounds in [[3, 70, 70], [4, 6, 70], [4, 70, 6]].repeat(30) {
            let shape @ [batch, rows, columns] = bounds.map(|bound| rng.usize(1..bound));
            let input: Vec<[u8; 4]> = (0..batch * rows * columns).map(|_| rng.u32(..).to_le_bytes()).collect();
            let source = |at: usize| at - at % (rows * columns) + at % rows * columns + at / rows % columns;
            let expected: Vec<[u8; 4]> = (0..input.len()).map(|at| input[source(at)]).collect();
            for team in teams() {
                let mut out = vec![0; 4 * input.len()];
                transpose(&team, input.as_flattened(), shape, &mut out);
                assert_eq!(out, expected.as_flattened(), "{team:?} {shape:?}");

                let firsts = |elements: &[[u8; 4]]| elements.iter().map(|element| element[0]).collect::<Vec<_>>();
                transpose(&team, &firsts(&input), shape, &mut out[..input.len()]);
                assert_eq!(out[..input.len()], firsts(&expected), "{team:?} {shape:?}");
            }
        }
    }
}

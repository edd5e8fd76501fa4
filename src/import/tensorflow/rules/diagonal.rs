//! Diagonals and bands of matrices. Diagonal 0 is the main one, and those above it are positive.

use super::linalg::solve_triangular;
use crate::builder::Value;
use crate::error::{Result, bail, ensure};
use crate::graph::Fact;
use crate::import::node::Node;
use crate::import::rule::{Rule, rule};
use crate::ops::Reducer;
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["Diag"], diag),
    rule(&["DiagPart"], diag_part),
    rule(&["MatrixDiag", "MatrixDiagV2", "MatrixDiagV3", "BatchMatrixDiag"], matrix_diag),
    rule(&["MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", "BatchMatrixDiagPart"], matrix_diag_part),
    rule(&["MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", "BatchMatrixSetDiag"], matrix_set_diag),
    rule(&["MatrixBandPart", "BatchMatrixBandPart"], band_part),
    rule(&["BandedTriangularSolve"], solve_banded),
];

fn diag(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let builder = node.builder();
    ensure!(x.fact().rank() != Some(0), "a diagonal must have an axis");
    let matrix = builder.diagonals([x.count(); 2]).equal(0).select(x.flatten(), 0);
    Ok(matrix.reshape(x.shape().concat_with(x.shape())))
}

fn diag_part(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    node.declare(Fact::any(x.dtype()));
    let rank = x.rank()? as i64;
    let half = x.rank()? as i64 / 2;
    ensure!(rank > 0 && rank % 2 == 0, "{} must have an even number of axes", x.fact());
    let shape = x.shape().slice(0, 0, half);
    node.builder().require(shape.equal(x.shape().slice(0, half, rank)), "the two halves of the shape differ");
    let count = shape.reduce_all(Reducer::Product);
    Ok(x.flatten().gather(node.builder().iota(count) * (count + 1), 0).reshape(shape))
}

fn band_part(node: Node) -> Result<Value> {
    let [x, below, above] = node.inputs()?;
    let [rows, columns] = x.matrix_size();
    let below = below.cast(DType::I64);
    let above = above.cast(DType::I64);
    for (count, size) in [(below, rows), (above, columns)] {
        node.builder().require(count.less_equal(size), "the band is wider than the matrix");
    }
    let diagonals = node.builder().diagonals([rows, columns]);
    let is_kept = (below.less(0) | diagonals.greater_equal(-below)) & (above.less(0) | diagonals.less_equal(above));
    Ok(is_kept.select(x, node.builder().zero(x.dtype())))
}

/// A range of diagonals, packed into the rows of a matrix from the highest down. A single one has no axis for rows.
#[derive(Clone, Copy)]
struct Band {
    lowest: i64,
    highest: i64,
    /// Whether short diagonals are padded at their start, for those above and those below the main one.
    right_aligned: [bool; 2],
}

impl Band {
    fn read(node: Node, input: usize) -> Result<Self> {
        let (lowest, highest) = match node.known_optional::<Vec<i64>>(input)?.as_deref() {
            None => (0, 0),
            Some(&[only]) => (only, only),
            Some(&[lowest, highest]) if lowest <= highest => (lowest, highest),
            Some(other) => bail!("{other:?} is not a diagonal or a range of them"),
        };
        ensure!(i32::try_from(lowest).and(i32::try_from(highest)).is_ok(), "the diagonals are out of range");
        let alignments = [
            ("RIGHT_LEFT", [true, false]),
            ("LEFT_RIGHT", [false, true]),
            ("LEFT_LEFT", [false, false]),
            ("RIGHT_RIGHT", [true, true]),
        ];
        let right_aligned =
            if node.operator().ends_with("V3") { node.choice("align", &alignments)? } else { [false; 2] };
        Ok(Self { lowest, highest, right_aligned })
    }

    fn count(self) -> i64 {
        self.highest - self.lowest + 1
    }

    /// The length of the longest diagonal in a matrix that must have them all.
    fn width<'a>(self, [rows, columns]: [Value<'a>; 2]) -> Value<'a> {
        for (size, reach) in [(rows, -self.lowest), (columns, self.highest)] {
            rows.builder().require(size.max(1).greater(reach), "a diagonal lies outside the matrix");
        }
        (rows + self.highest.min(0)).min(columns - self.lowest.max(0))
    }

    /// The padding before each of these diagonals, and their lengths.
    fn spans<'a>(self, diagonals: Value<'a>, [rows, columns]: [Value<'a>; 2], width: Value<'a>) -> [Value<'a>; 2] {
        let lengths = (rows + diagonals.min(0)).min(columns - diagonals.max(0));
        let [above, below] = self.right_aligned.map(|is_right| diagonals.alike(i64::from(is_right)));
        [(width - lengths) * diagonals.greater(0).select(above, below), lengths]
    }

    fn packed_shape<'a>(self, batch: Value<'a>, width: Value<'a>) -> Value<'a> {
        if self.count() == 1 { batch } else { batch.concat_with([self.count()]) }.concat_with(width)
    }

    fn batch_of(self, packed: Value) -> Value {
        packed.shape().slice(0, 0, if self.count() == 1 { -1 } else { -2 })
    }

    /// Matrices of this size with the packed diagonals, and with `rest` elsewhere.
    fn unpack<'a>(self, packed: Value<'a>, size: [Value<'a>; 2], width: Value<'a>, rest: Value<'a>) -> Value<'a> {
        let builder = packed.builder();
        let batch = self.batch_of(packed);
        builder.require(packed.shape().equal(self.packed_shape(batch, width)), "the diagonals don't fit the matrix");
        let diagonals = builder.diagonals(size);
        let along = builder.iota(size[1]) - diagonals.max(0) + self.spans(diagonals, size, width)[0];
        let is_inside = diagonals.greater_equal(self.lowest) & diagonals.less_equal(self.highest);
        let places = is_inside.select((-diagonals + self.highest) * width + along, -1);
        // A spare element gives the places outside the band something to read, even if the diagonals are empty.
        let spare = builder.zeros(packed.dtype(), batch.concat_with([1]));
        let flat = builder.concat(&[packed.reshape(batch.concat_with(width * self.count())), spare], -1);
        is_inside.select(flat.gather(places, -1), rest)
    }
}

fn matrix_diag(node: Node) -> Result<Value> {
    let packed = node.input(0)?;
    let builder = node.builder();
    node.declare(Fact::any(packed.dtype()));
    let band = Band::read(node, 1)?;
    let width = packed.size(-1);
    let least = [width - band.highest.min(0), width + band.lowest.max(0)];
    let asked =
        [2, 3].map(|input| node.optional(input).map_or(builder.int(-1), |size| size.cast(DType::I64).as_scalar()));
    let is_square = asked[0].equal(-1) & asked[1].equal(-1);
    let open = least.map(|size| is_square.select(least[0].max(least[1]), size));
    let [rows, columns] = [0, 1].map(|axis| asked[axis].equal(-1).select(open[axis], asked[axis]));
    builder.require((rows - least[0]).min(columns - least[1]).equal(0), "the diagonals don't fit the matrix");
    Ok(band.unpack(packed, [rows, columns], width, node.optional(4).unwrap_or_else(|| builder.zero(packed.dtype()))))
}

fn matrix_set_diag(node: Node) -> Result<Value> {
    let [x, packed] = node.inputs()?;
    node.declare(x.fact().form());
    let band = Band::read(node, 2)?;
    let size = x.matrix_size();
    node.builder().require(band.batch_of(packed).equal(x.shape().slice(0, 0, -2)), "the batches differ");
    Ok(band.unpack(packed, size, band.width(size), x).pinned_to(x.shape()))
}

fn matrix_diag_part(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    let builder = node.builder();
    node.declare(Fact::any(x.dtype()));
    let band = Band::read(node, 1)?;
    let size = x.matrix_size();
    let batch = x.shape().slice(0, 0, -2);
    let width = band.width(size);
    let diagonals = (-builder.iota(band.count()) + band.highest).unsqueeze(&[1]);
    let [padding, lengths] = band.spans(diagonals, size, width);
    let along = builder.iota(width) - padding;
    let is_inside = along.greater_equal(0) & along.less(lengths);
    let places = is_inside.select((along - diagonals.min(0)) * size[1] + along + diagonals.max(0), 0);
    let picked = x.reshape(batch.concat_with(size[0] * size[1])).gather(places, -1);
    let padded = is_inside.select(picked, node.optional(2).unwrap_or_else(|| builder.zero(x.dtype())));
    Ok(if band.count() == 1 { padded.squeeze(&[-2]) } else { padded })
}

fn solve_banded(node: Node) -> Result<Value> {
    let packed = node.input(0)?;
    node.declare(Fact::any(packed.dtype()));
    let others = packed.known_size(-2)? as i64 - 1;
    let size = packed.size(-1);
    let (lowest, highest) = if node.attr_or("lower", true)? { (-others, 0) } else { (0, others) };
    let band = Band { lowest, highest, right_aligned: [false, true] };
    let packed = if others == 0 { packed.squeeze(&[-2]) } else { packed };
    solve_triangular(node, band.unpack(packed, [size; 2], band.width([size; 2]), packed.alike(0)))
}

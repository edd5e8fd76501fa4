//! Linear algebra.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::{Linalg, Reducer};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule(&["MatrixDeterminant", "BatchMatrixDeterminant"], |node| node.emit(Linalg::Determinant)),
    rule_many(&["LogMatrixDeterminant"], |node| decompose(node, Linalg::LogDeterminant)),
    rule(&["MatrixInverse", "BatchMatrixInverse"], |node| Ok(operand(node)?.apply(Linalg::Inverse))),
    rule(&["MatrixSolve", "BatchMatrixSolve"], solve),
    rule(&["MatrixTriangularSolve", "BatchMatrixTriangularSolve"], |node| solve_triangular(node, node.input(0)?)),
    rule(&["MatrixSolveLs", "BatchMatrixSolveLs"], least_squares),
    rule(&["TridiagonalSolve"], solve_tridiagonal),
    rule(&["TridiagonalMatMul"], tridiagonal_product),
    rule(&["Cholesky", "BatchCholesky"], |node| node.emit(Linalg::Cholesky)),
    rule_many(&["Lu"], lu),
    rule_many(&["Qr"], |node| decompose(node, Linalg::Qr { full: node.attr_or("full_matrices", false)? })),
    rule_many(&["Svd", "BatchSvd"], svd),
    rule_many(&["SelfAdjointEigV2", "BatchSelfAdjointEigV2"], |node| eigen(node, Linalg::HermitianEigen)),
    rule_many(&["Eig"], |node| eigen(node, Linalg::Eigen)),
    rule(&["MatrixSquareRoot"], |node| node.emit(Linalg::SquareRoot)),
    rule(&["MatrixLogarithm"], logarithm),
    rule(&["Cross"], cross),
];

fn decompose(node: Node, op: Linalg) -> Result<Values> {
    node.builder().emit(op, &node.all_inputs()?)
}

fn adjoint(x: Value) -> Value {
    x.move_axis(-1, -2).conjugate()
}

/// Input 0, or its adjoint if the node asks for that.
fn operand(node: Node) -> Result<Value> {
    let x = node.input(0)?;
    Ok(if node.attr_or("adjoint", false)? { adjoint(x) } else { x })
}

fn solve(node: Node) -> Result<Value> {
    Ok(node.builder().apply(Linalg::Solve, &[operand(node)?, node.input(1)?]))
}

/// Unlike in the other solvers, the batches broadcast.
pub(super) fn solve_triangular<'a>(node: Node<'a>, a: Value<'a>) -> Result<Value<'a>> {
    let builder = node.builder();
    let is_adjoint = node.attr_or("adjoint", false)?;
    let b = node.input(1)?;
    let a = if is_adjoint { adjoint(a) } else { a };
    let spread = |x: Value<'a>, other: Value<'a>| x.broadcast(other.shape().slice(0, 0, -2).concat_with([1, 1]));
    let lower = node.attr_or("lower", true)? != is_adjoint;
    Ok(builder.apply(Linalg::SolveTriangular { lower }, &[spread(a, b), spread(b, a)]))
}

fn solve_tridiagonal(node: Node) -> Result<Value> {
    node.ignore("partial_pivoting");
    ensure!(!node.attr_or("perturb_singular", false)?, "perturbing singular systems is not supported");
    node.emit(Linalg::SolveTridiagonal)
}

fn tridiagonal_product(node: Node) -> Result<Value> {
    let [above, main, below, x] = node.inputs()?;
    let [above, main, below] = [above, main, below].map(|band| band.squeeze(&[-2]).unsqueeze(&[-1]));
    let edge = node.builder().zeros(x.dtype(), x.slice(-2, 0, 1).shape());
    let from_next = node.builder().concat(&[above.slice(-2, 0, -1) * x.slice(-2, 1, i64::MAX), edge], -2);
    let from_previous = node.builder().concat(&[edge, below.slice(-2, 1, i64::MAX) * x.slice(-2, 0, -1)], -2);
    Ok(main * x + from_next + from_previous)
}

/// The shortest solution, by singular values. Those within rounding of zero count as zero.
fn least_squares(node: Node) -> Result<Value> {
    let [a, b, ridge] = node.inputs()?;
    let ridge = if node.attr_or("fast", true)? { ridge } else { ridge.alike(0.0) };
    node.builder().require(ridge.greater_equal(0.0), "the regulariser must not be negative");
    let parts = node.builder().emit(Linalg::Svd { full: false }, &[a])?;
    let values = parts[0].real().cast(DType::F64);
    let rounding = values.size(-1).cast(DType::F64) * 0.5f64.powi(a.dtype().fraction_digits().unwrap_or(0) as i32);
    let is_noise = values.less_equal(values.reduce(Reducer::Max, &[-1], true) * rounding);
    let weights = is_noise.select(values.alike(0.0), values / (values.square() + ridge)).cast(a.dtype());
    let solution = parts[2].matmul(adjoint(parts[1]).matmul(b) * weights.unsqueeze(&[-1]));
    // Singular vectors have no gradient where their values are equal, but the solution has.
    Ok(solution
        .with_gradient_from(&[a, b, ridge], |_, operands| by_normal_equations(operands[0], operands[1], operands[2])))
}

fn by_normal_equations<'a>(a: Value<'a>, b: Value<'a>, ridge: Value<'a>) -> Result<Value<'a>> {
    let builder = a.builder();
    let rows = a.known_size(-2)?;
    let columns = a.known_size(-1)?;
    let numbers = builder.iota(rows.min(columns) as i64);
    let ridge = numbers.equal(numbers.unsqueeze(&[1])).select(ridge.cast(a.dtype()), 0.0);
    Ok(match rows >= columns {
        true => builder.apply(Linalg::Solve, &[adjoint(a).matmul(a) + ridge, adjoint(a).matmul(b)]),
        false => adjoint(a).matmul(builder.apply(Linalg::Solve, &[a.matmul(adjoint(a)) + ridge, b])),
    })
}

fn lu(node: Node) -> Result<Values> {
    let parts = decompose(node, Linalg::Lu)?;
    Ok(vec![parts[0], parts[1].cast(node.attr_or("output_idx_type", DType::I32)?)])
}

/// Vectors that are not asked for are scalars.
fn without_vectors(mut parts: Values) -> Values {
    parts[1..].iter_mut().for_each(|part| *part = part.builder().zero(part.dtype()));
    parts
}

fn svd(node: Node) -> Result<Values> {
    let has_vectors = node.attr_or("compute_uv", true)?;
    let full = node.attr_or("full_matrices", false)?;
    let parts = decompose(node, Linalg::Svd { full: full && has_vectors })?;
    Ok(if has_vectors { parts } else { without_vectors(parts) })
}

fn eigen(node: Node, op: Linalg) -> Result<Values> {
    let parts = decompose(node, op)?;
    let dtype = node.attr_or("Tout", parts[0].dtype())?;
    let parts = parts.into_iter().map(|part| part.cast(dtype)).collect();
    Ok(if node.attr_or("compute_v", true)? { parts } else { without_vectors(parts) })
}

fn logarithm(node: Node) -> Result<Value> {
    ensure!(node.input(0)?.dtype().is_complex(), "the matrices must be complex");
    node.emit(Linalg::Logarithm)
}

fn cross(node: Node) -> Result<Value> {
    let [a, b] = node.inputs()?;
    a.require_same_shape(b, "the factors")?;
    node.builder().require(a.size(-1).equal(3), "the last axis must have size 3");
    let [next, last] = [[1, 2, 0], [2, 0, 1]];
    Ok(a.gather(next, -1) * b.gather(last, -1) - a.gather(last, -1) * b.gather(next, -1))
}

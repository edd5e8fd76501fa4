//! Linear algebra on the matrices in a tensor's last two axes. All of it is worked out in double precision.

mod matrix;
mod orthogonal;
mod schur;
mod solve;

use num_complex::Complex64;

use self::matrix::{Matrix, Scalar};
use self::schur::Schur;
use self::solve::Lu;
use crate::error::{Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, common_dtype};
use crate::limits;
use crate::tensor::{DType, Tensor, convert};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Linalg {
    Determinant,
    /// Gives the determinant's sign, and the logarithm of its magnitude.
    LogDeterminant,
    Inverse,
    /// Inputs: matrices, and as many matrices of right-hand sides.
    Solve,
    /// Like `Solve`, reading only one triangle.
    SolveTriangular {
        lower: bool,
    },
    /// Like `Solve`, with three diagonals in place of each matrix.
    SolveTridiagonal,
    Cholesky,
    /// Gives both factors in one matrix, and the `int64` order of the rows.
    Lu,
    /// Gives Q and R. Unless `full`, their inner size is the smaller of the input's two.
    Qr {
        full: bool,
    },
    /// Gives the singular values, and the left and the right vectors.
    Svd {
        full: bool,
    },
    /// Gives the eigenvalues and the eigenvectors.
    HermitianEigen,
    /// Gives the eigenvalues and the eigenvectors, as complex numbers.
    Eigen,
    SquareRoot,
    Logarithm,
}

impl Op for Linalg {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let dtype = common_dtype(inputs, 0)?;
        ensure!(dtype.is_float() || dtype.is_complex(), "{self:?} is not defined for {dtype}");
        let wanted =
            1 + usize::from(matches!(self, Self::Solve | Self::SolveTriangular { .. } | Self::SolveTridiagonal));
        ensure!(inputs.len() == wanted, "expected {wanted} inputs, but found {}", inputs.len());
        for input in inputs {
            ensure!(input.rank().is_none_or(|rank| rank >= 2), "expected matrices, but found {input}");
        }
        let a = &inputs[0];
        let b = &inputs[wanted - 1];
        let rows = a.dim(-2);
        let columns = a.dim(-1);
        let fits = match self {
            Self::Qr { .. } | Self::Svd { .. } => true,
            Self::SolveTridiagonal => rows.unify(&3.into()).is_some(),
            _ => rows.unify(&columns).is_some(),
        };
        ensure!(fits, "{self:?} is not defined for the matrices of {a}");
        let batch = |fact: &Fact| Fact::with_dims(dtype, fact.dims.as_ref().map(|dims| dims[..dims.len() - 2].into()));
        let agree = wanted == 1 || (batch(a).admits(&batch(b)) && columns.unify(&b.dim(-2)).is_some());
        ensure!(agree, "the right-hand sides, {b}, don't fit the matrices, {a}");
        let result = |(index, tail): (usize, Vec<Dim>)| {
            let dims = batch(a).dims.map(|batch| batch.into_iter().chain(tail).collect());
            Fact::with_dims(self.result_type(dtype, index), dims)
        };
        Ok(self.result_sizes(b.dim(-2), b.dim(-1)).into_iter().enumerate().map(result).collect())
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let count = self.result_sizes(Dim::Unknown, Dim::Unknown).len();
        let mut outputs: Tensors = (0..count).map(|index| cx.output(index)).collect::<Result<_>>()?;
        let is_real = inputs[0].dtype().is_float();
        match self {
            Self::Eigen => each_matrix(inputs, &mut outputs, |a, _| Ok(Schur::new(a)?.eigen().into()))?,
            Self::Logarithm => each_matrix(inputs, &mut outputs, |a, _| Ok(vec![Schur::new(a)?.logarithm()]))?,
            Self::SquareRoot => each_matrix(inputs, &mut outputs, |a, _| {
                let root = Schur::new(a)?.square_root();
                let is_complex = root.values.iter().any(|value| value.im.abs() > 1e-6 * root.largest());
                Ok(vec![if is_real && is_complex { root.scaled(f64::NAN) } else { root }])
            })?,
            _ if is_real => each_matrix::<f64>(inputs, &mut outputs, |a, b| self.on_matrix(a, b))?,
            _ => each_matrix::<Complex64>(inputs, &mut outputs, |a, b| self.on_matrix(a, b))?,
        }
        Ok(outputs)
    }
}

impl Linalg {
    /// The last sizes of each result, for a last input with these.
    fn result_sizes(self, rows: Dim, columns: Dim) -> Vec<Vec<Dim>> {
        let least = rows.min(&columns);
        let inner = |full: bool, size: &Dim| if full { size.clone() } else { least.clone() };
        match self {
            Self::Determinant => vec![vec![]],
            Self::LogDeterminant => vec![vec![], vec![]],
            Self::Lu => vec![vec![rows.clone(), columns], vec![rows]],
            Self::Qr { full } => vec![vec![rows.clone(), inner(full, &rows)], vec![inner(full, &rows), columns]],
            Self::Svd { full } => {
                vec![
                    vec![least.clone()],
                    vec![rows.clone(), inner(full, &rows)],
                    vec![columns.clone(), inner(full, &columns)],
                ]
            }
            Self::HermitianEigen | Self::Eigen => vec![vec![rows.clone()], vec![rows, columns]],
            _ => vec![vec![rows, columns]],
        }
    }

    fn result_type(self, dtype: DType, index: usize) -> DType {
        match (self, index) {
            (Self::Lu, 1) => DType::I64,
            (Self::Eigen, _) if dtype.real_part() == DType::F64 => DType::C128,
            (Self::Eigen, _) => DType::C64,
            _ => dtype,
        }
    }

    fn on_matrix<T: Scalar>(self, mut a: Matrix<T>, b: Matrix<T>) -> Result<Vec<Matrix<T>>> {
        Ok(match self {
            Self::Determinant => vec![Matrix::row_vector([Lu::new(a).determinant()])],
            Self::LogDeterminant => Lu::new(a).log_determinant().map(|part| Matrix::row_vector([part])).into(),
            Self::Inverse => vec![Lu::new(a).invertible()?.solve(&Matrix::identity(b.rows, b.rows))],
            Self::Solve => vec![Lu::new(a).invertible()?.solve(&b)],
            Self::SolveTriangular { lower } => vec![solve::substitute(&a, b, lower)],
            Self::SolveTridiagonal => vec![solve::tridiagonal(&a, b)],
            Self::Cholesky => vec![solve::cholesky(&a)],
            Self::Lu => {
                let Lu { factors, order, .. } = Lu::new(a).invertible()?;
                vec![factors, Matrix::row_vector(order.into_iter().map(|row| (row as f64).into()))]
            }
            Self::Qr { full } => {
                let inner = if full { a.rows } else { a.rows.min(a.columns) };
                vec![orthogonal::qr(&mut a, inner, None), a.upper(inner)]
            }
            Self::Svd { full } => orthogonal::singular(a, full).into(),
            Self::HermitianEigen => orthogonal::hermitian_eigen(&a).into(),
            Self::Eigen | Self::SquareRoot | Self::Logarithm => unreachable!("these need complex numbers"),
        })
    }
}

/// Fills the outputs from a function of one matrix of the first input and one of the last.
fn each_matrix<T: Scalar>(
    inputs: &[Tensor],
    outputs: &mut [Tensor],
    function: impl Fn(Matrix<T>, Matrix<T>) -> Result<Vec<Matrix<T>>>,
) -> Result<()> {
    let inputs: Vec<Tensor> = inputs.iter().map(|input| input.cast(T::DTYPE)).collect::<Result<_>>()?;
    let matrix = |input: &Tensor, number: usize| {
        let rows = input.shape()[input.rank() - 2];
        let columns = input.shape()[input.rank() - 1];
        Matrix { rows, columns, values: input.values()[number * rows * columns..][..rows * columns].to_vec() }
    };
    // No decomposition holds more than this many matrices at once, each as large as its largest operand or result.
    const MOST_MATRICES: usize = 8;
    let size = |tensor: &Tensor| tensor.shape().iter().skip(inputs[0].rank() - 2).product::<usize>();
    let largest = inputs.iter().chain(&*outputs).map(size).max().unwrap_or(0);
    let _scratch = limits::scratch::<[T; MOST_MATRICES]>(largest)?;
    let mut results: Vec<Tensor> =
        outputs.iter().map(|output| Tensor::zeros(T::DTYPE, output.shape())).collect::<Result<_>>()?;
    for number in 0..inputs[0].shape()[..inputs[0].rank() - 2].iter().product() {
        limits::check()?;
        let parts = function(matrix(&inputs[0], number), matrix(&inputs[inputs.len() - 1], number))?;
        for (result, Matrix { values, .. }) in results.iter_mut().zip(parts) {
            result.values_mut()[number * values.len()..][..values.len()].copy_from_slice(&values);
        }
    }
    results.iter().zip(outputs).try_for_each(|(result, output)| convert(result, output))
}

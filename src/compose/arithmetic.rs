//! The operators that work element by element.

use std::ops;

use defrost_kernels::Activation;

use super::Expr;
use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::ops::{Binary, Unary};
use crate::tensor::{DType, Tensor};

/// The other operand of an operator: an [`Expr`], the `Result` of another operator, or a number, which takes the type of
/// the tensor that it meets. It is an error if that is an integer type which can't hold it.
#[derive(Debug)]
pub struct Operand<'g>(Kind<'g>);

#[derive(Debug)]
enum Kind<'g> {
    Expr(Result<Expr<'g>>),
    Number(Tensor),
}

impl<'g> Operand<'g> {
    fn beside(self, other: Expr<'g>) -> Result<Expr<'g>> {
        let number = match self.0 {
            Kind::Expr(expr) => return expr,
            Kind::Number(number) => number,
        };
        let dtype = other.dtype();
        let given = number.float()?;
        let typed = number.cast(dtype)?;
        ensure!(dtype.is_float() || dtype.is_complex() || typed.float()? == given, "{given} is no {dtype}");
        other.graph.constant(typed)
    }
}

impl<'g> From<Expr<'g>> for Operand<'g> {
    fn from(expr: Expr<'g>) -> Self {
        Ok(expr).into()
    }
}

impl<'g> From<Result<Expr<'g>>> for Operand<'g> {
    fn from(expr: Result<Expr<'g>>) -> Self {
        Self(Kind::Expr(expr))
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl From<$number> for Operand<'_> {
            fn from(number: $number) -> Self {
                Self(Kind::Number(Tensor::scalar(number)))
            }
        }
    )*};
}
numbers!(f32, f64, i32, i64);

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<'g, T: Into<Operand<'g>>> ops::$trait<T> for Expr<'g> {
            type Output = Result<Self>;
            fn $method(self, other: T) -> Result<Self> {
                self.with(stringify!($method), other, |a, b| a.$method(b))
            }
        }

        impl<'g> ops::$trait<Expr<'g>> for Result<Expr<'g>> {
            type Output = Self;
            fn $method(self, other: Expr<'g>) -> Self {
                self?.$method(other)
            }
        }

        impl<'g> ops::$trait<Expr<'g>> for f64 {
            type Output = Result<Expr<'g>>;
            fn $method(self, other: Expr<'g>) -> Self::Output {
                other.with(stringify!($method), self, |b, a| a.$method(b))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div, BitAnd bitand, BitOr bitor);

impl ops::Neg for Expr<'_> {
    type Output = Result<Self>;
    fn neg(self) -> Result<Self> {
        self.unary("neg", Unary::Neg)
    }
}

impl ops::Not for Expr<'_> {
    type Output = Result<Self>;
    fn not(self) -> Result<Self> {
        self.unary("not", Unary::Not)
    }
}

/// Element by element. Two operands must have one type, and broadcast as in NumPy.
impl<'g> Expr<'g> {
    /// The values as another type. Floats are truncated to integers, and integers wrap.
    pub fn cast(self, dtype: DType) -> Result<Self> {
        self.map("cast", move |x| Ok(x.cast(dtype)))
    }

    /// The absolute value, or a complex number's magnitude.
    pub fn abs(self) -> Result<Self> {
        self.unary("abs", Unary::Abs)
    }

    /// The greatest whole number that is not above the value.
    pub fn floor(self) -> Result<Self> {
        self.unary("floor", Unary::Floor)
    }

    /// The square root.
    pub fn sqrt(self) -> Result<Self> {
        self.unary("sqrt", Unary::Sqrt)
    }

    /// The exponential function.
    pub fn exp(self) -> Result<Self> {
        self.unary("exp", Unary::Activate(Activation::Exp))
    }

    /// The natural logarithm.
    pub fn log(self) -> Result<Self> {
        self.unary("log", Unary::Log)
    }

    /// The sine.
    pub fn sin(self) -> Result<Self> {
        self.unary("sin", Unary::Sin)
    }

    /// The cosine.
    pub fn cos(self) -> Result<Self> {
        self.unary("cos", Unary::Cos)
    }

    /// The hyperbolic tangent.
    pub fn tanh(self) -> Result<Self> {
        self.unary("tanh", Unary::Activate(Activation::Tanh))
    }

    /// `1 / (1 + exp(-x))`
    pub fn sigmoid(self) -> Result<Self> {
        self.unary("sigmoid", Unary::Activate(Activation::Sigmoid))
    }

    /// `max(x, 0)`
    pub fn relu(self) -> Result<Self> {
        self.unary("relu", Unary::Activate(Activation::Relu))
    }

    /// `x * (1 + erf(x / √2)) / 2`
    pub fn gelu(self) -> Result<Self> {
        self.unary("gelu", Unary::Activate(Activation::Gelu))
    }

    /// The values to a power.
    pub fn pow(self, exponent: impl Into<Operand<'g>>) -> Result<Self> {
        self.with("pow", exponent, |a, b| a.binary(Binary::Pow, b))
    }

    /// The larger of the two, or NaN if either is.
    pub fn maximum(self, other: impl Into<Operand<'g>>) -> Result<Self> {
        self.with("maximum", other, |a, b| a.max(b))
    }

    /// The smaller of the two, or NaN if either is.
    pub fn minimum(self, other: impl Into<Operand<'g>>) -> Result<Self> {
        self.with("minimum", other, |a, b| a.min(b))
    }

    /// `self == other`
    pub fn equal(self, other: impl Into<Operand<'g>>) -> Result<Self> {
        self.with("equal", other, |a, b| a.equal(b))
    }

    /// `self < other`
    pub fn less(self, other: impl Into<Operand<'g>>) -> Result<Self> {
        self.with("less", other, |a, b| a.less(b))
    }

    /// `self <= other`
    pub fn less_equal(self, other: impl Into<Operand<'g>>) -> Result<Self> {
        self.with("less_equal", other, |a, b| a.less_equal(b))
    }

    /// `self > other`
    pub fn greater(self, other: impl Into<Operand<'g>>) -> Result<Self> {
        self.with("greater", other, |a, b| a.greater(b))
    }

    /// `self >= other`
    pub fn greater_equal(self, other: impl Into<Operand<'g>>) -> Result<Self> {
        self.with("greater_equal", other, |a, b| a.greater_equal(b))
    }

    /// `then` where this condition is true, and `otherwise` elsewhere.
    pub fn select(self, then: Self, otherwise: impl Into<Operand<'g>>) -> Result<Self> {
        let inputs = [self, then, otherwise.into().beside(then)?];
        Ok(self.graph.add("select", &inputs, |_, inputs| Ok(vec![inputs[0].select(inputs[1], inputs[2])]))?[0])
    }

    fn unary(self, operator: &str, function: Unary) -> Result<Self> {
        self.map(operator, move |x| Ok(x.apply(function)))
    }

    fn with(
        self,
        operator: &str,
        other: impl Into<Operand<'g>>,
        combine: for<'b> fn(Value<'b>, Value<'b>) -> Value<'b>,
    ) -> Result<Self> {
        self.zip(operator, other.into().beside(self)?, combine)
    }
}

//! A layer whose weights have been rearranged for the kernels.

use std::sync::Arc;

use defrost_kernels::{
    self as kernels, ConvOptions, Filter, Image, Level, Matrix, OutputWindow, PackedConv, PackedConvTranspose,
    PackedIntegers, PackedMatrix, Padding, Team, gemm,
};
use smallvec::SmallVec;

use super::integer::IntegerKernel;
use super::{Arithmetic, Epilogue, Geometry, Layer, NarrowWeights};
use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Handling, Op, Tensors, one};
use crate::limits::Charge;
use crate::ops::conv::check_repeated_channels;
use crate::ops::window::widen;
use crate::ops::{Binary, Unary, Window};
use crate::tensor::{DType, Shape, Tensor};
use crate::weights::{Id, WeightStore};

pub(crate) type PackedLayer = Layer<Arc<Packed>>;

/// Weights in the layout of one kernel and one instruction set. Float weights have the epilogue's scale multiplied in.
pub(crate) struct Packed {
    kernel: Kernel,
    level: Level,
    _memory: Charge,
}

enum Kernel {
    Dense(PackedMatrix),
    Conv(PackedConv),
    Transposed(PackedConvTranspose),
    Integer(IntegerKernel),
}

/// The store packs equal weights once, so other weights differ.
impl PartialEq for Packed {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// All that the packed form depends on, besides the values of tensors.
#[derive(Hash)]
enum Layout {
    Dense {
        transposed: bool,
    },
    Conv(ConvOptions),
    Transposed(ConvOptions),
    /// With the options of a convolution.
    Integer(Option<ConvOptions>),
}

impl Layer {
    /// The layer with packed weights, which come from the store if another graph has packed them.
    pub(crate) fn packed(&self, team: &Team, store: &WeightStore) -> Result<PackedLayer> {
        let packed_in = self.packed_with_weights().map(|tensor| store.identify(tensor));
        let id = Id::of((self.weights.id(store), packed_in, self.layout(), team.level()));
        Ok(self.with_weights(store.get_or_make(id, || self.pack(team))?))
    }

    pub(super) fn with_weights(&self, weights: Arc<Packed>) -> PackedLayer {
        let Self { geometry, arithmetic, weight_shape, epilogue, .. } = self.clone();
        Layer { geometry, arithmetic, weight_shape, epilogue, weights }
    }

    /// The other tensor that goes into the packed form.
    fn packed_with_weights(&self) -> Option<&Tensor> {
        match &self.arithmetic {
            Arithmetic::Float { .. } => self.epilogue.scale.as_ref(),
            Arithmetic::Integer { zero_points, .. } => Some(zero_points),
        }
    }

    fn layout(&self) -> Layout {
        let may_reorder = self.arithmetic == Arithmetic::Float { may_reorder: true };
        let options = |window: &Window, groups| ConvOptions {
            strides: widen(&window.strides),
            dilations: widen(&window.dilations),
            groups,
            allows_winograd: may_reorder,
        };
        match &self.geometry {
            Geometry::Conv(conv) if !self.is_float() => Layout::Integer(Some(options(&conv.window, conv.groups))),
            _ if !self.is_float() => Layout::Integer(None),
            Geometry::Dense { transposed } => Layout::Dense { transposed: *transposed },
            Geometry::Conv(conv) | Geometry::GatedConv(conv) => Layout::Conv(options(&conv.window, conv.groups)),
            Geometry::Transposed(conv) => Layout::Transposed(options(&conv.window, conv.groups)),
        }
    }

    fn packed_bytes(&self, team: &Team) -> usize {
        let shape = &self.weight_shape;
        match (self.layout(), &self.geometry) {
            (Layout::Dense { transposed: false }, _) => PackedMatrix::bytes_for(team, [shape[0], shape[1]]),
            (Layout::Dense { transposed: true }, _) => PackedMatrix::bytes_for(team, [shape[1], shape[0]]),
            (Layout::Conv(options), _) => PackedConv::bytes_for(team, widen(shape), options.groups),
            (Layout::Transposed(options), _) => PackedConvTranspose::bytes_for(team, widen(shape), options),
            (Layout::Integer(_), Geometry::Conv(conv)) => conv.memory_of_packed_bytes(team, shape),
            (Layout::Integer(_), _) => PackedIntegers::bytes_for(team, [shape[0], shape[1]]),
        }
    }

    pub(super) fn pack(&self, team: &Team) -> Result<Packed> {
        if let (Layout::Dense { transposed }, None) = (self.layout(), &self.epilogue.scale)
            && let Some(narrow) = NarrowWeights::of(&self.weights, transposed)
            && let Some((matrix, memory)) = narrow.pack(team)?
        {
            return Ok(Packed { kernel: Kernel::Dense(matrix), level: team.level(), _memory: memory });
        }
        let weights = self.weights.value(team)?;
        let bytes = weights.bytes();
        let memory = Charge::request(self.packed_bytes(team))?;
        let other = self.packed_with_weights();
        let scale = || other.map(Tensor::values);
        let filter = || Filter { scale: scale(), ..Filter::hwio(bytes, widen(&self.weight_shape)) };
        let kernel = match self.layout() {
            Layout::Dense { transposed } => {
                let matrix = Matrix::from_bytes(bytes, widen(&self.weight_shape), [self.weight_shape[1], 1]);
                Kernel::Dense(PackedMatrix::new(team, if transposed { matrix.transposed() } else { matrix }, scale()))
            }
            Layout::Conv(options) => Kernel::Conv(PackedConv::new(team, filter(), options)),
            Layout::Transposed(options) => Kernel::Transposed(PackedConvTranspose::new(team, filter(), options)),
            Layout::Integer(_) => {
                Kernel::Integer(self.pack_integers(team, &weights, other.expect("integers have zero points")))
            }
        };
        weights.release_pages();
        Ok(Packed { kernel, level: team.level(), _memory: memory })
    }
}

impl PackedLayer {
    /// The weights, if it is a dense layer of floats.
    pub(crate) fn matrix(&self) -> Option<&PackedMatrix> {
        if let Kernel::Dense(matrix) = &self.weights.kernel { Some(matrix) } else { None }
    }

    /// The weights, if it is a convolution of floats.
    pub(crate) fn filter(&self) -> Option<&PackedConv> {
        if let Kernel::Conv(filter) = &self.weights.kernel { Some(filter) } else { None }
    }

    pub(crate) fn bias(&self) -> Option<&[f32]> {
        self.epilogue.bias.as_ref().map(Tensor::values)
    }

    /// All of the epilogue but the residual.
    pub(crate) fn kernel_epilogue(&self) -> kernels::Epilogue<'_> {
        let Epilogue { activation, steps, .. } = &self.epilogue;
        kernels::Epilogue { bias: self.bias(), residual: None, activation: *activation, steps: steps.as_deref() }
    }

    /// Constant folding has a team of its own, which must leave the layer to the run if its level is another.
    pub(crate) fn check_level(&self, team: &Team) -> Result<()> {
        ensure!(team.level() == self.weights.level, "the weights were packed for another instruction set");
        Ok(())
    }

    pub(crate) fn check_scratch(&self, x: &Tensor) -> Result<()> {
        match (&self.weights.kernel, &self.geometry) {
            (Kernel::Conv(_), Geometry::Conv(conv)) => check_repeated_channels(x, conv.groups, self.channels()),
            (_, Geometry::Transposed(conv)) => check_repeated_channels(x, conv.groups, self.channels()),
            _ => Ok(()),
        }
    }

    /// Checks the operands, and gives the type and the shape of the result before the residual.
    pub(crate) fn product_form(&self, operands: &[Tensor]) -> Result<(DType, Shape)> {
        let x = &operands[0];
        let mut shape = Shape::from(x.shape());
        // Small dense layers take less time than their shape rule.
        if let (Some(matrix), [_, .., last]) = (self.matrix(), &mut shape[..])
            && *last == matrix.shape()[0]
            && x.dtype() == DType::F32
        {
            *last = self.channels();
            return Ok((DType::F32, shape));
        }
        let fact = self.infer_product(&operands.iter().map(Fact::of).collect::<SmallVec<[_; 3]>>())?;
        self.check_scratch(x)?;
        let overflow = || Error::limit(format_args!("the sizes of the result, {fact}, are out of range"));
        Ok((fact.dtype, fact.shape().ok_or_else(overflow)?))
    }

    /// The zeros around the input of a convolution with this input and output.
    pub(crate) fn padding(&self, input: &[usize], output: &[usize]) -> Padding {
        let (Geometry::Conv(conv) | Geometry::GatedConv(conv)) = &self.geometry else { return Padding::default() };
        let spans = conv.window.place(input, &self.weight_shape, output).widened::<2>();
        spans.map_or(Padding::default(), |spans| spans.map(|span| [span.before, span.after]))
    }

    fn multiply(
        &self,
        cx: &mut Context,
        operands: &[Tensor],
        epilogue: kernels::Epilogue,
        out: &mut Tensor,
    ) -> Result<()> {
        let team = cx.team;
        let channels = self.channels();
        let x = &operands[0];
        let shape = Shape::from(out.shape());
        match (&self.weights.kernel, &self.geometry) {
            (Kernel::Integer(weights), _) => self.multiply_integers(team, weights, operands, epilogue, out)?,
            (Kernel::Dense(weights), _) => {
                let rows = Matrix::dense(x.values(), [out.len() / channels, weights.shape()[0]]);
                gemm(team, cx.state.round, rows, weights, epilogue, out.values_mut(), channels);
            }
            (Kernel::Conv(filter), Geometry::GatedConv(_)) if is_per_channel(&operands[1], x) => {
                filter.run_scaled(team, image(x), operands[1].values(), epilogue, out.values_mut(), channels);
            }
            (Kernel::Conv(filter), Geometry::GatedConv(_)) => {
                let gated = cx.apply(&Binary::Mul, [x.clone(), operands[1].clone()])?;
                filter.run(team, image(&gated), Padding::default(), epilogue, out.values_mut(), channels);
            }
            (Kernel::Conv(filter), _) => {
                filter.run(team, image(x), self.padding(x.shape(), &shape), epilogue, out.values_mut(), channels);
            }
            (Kernel::Transposed(filter), _) => {
                let window = self.output_window(x.shape(), &shape).expect("a layer has at most two spatial axes");
                filter.run(team, image(x), window, epilogue, out.values_mut(), channels);
            }
        }
        Ok(())
    }

    /// The part of a transposed convolution's full result that is its output.
    fn output_window(&self, input: &[usize], output: &[usize]) -> Option<OutputWindow> {
        let Geometry::Transposed(conv) = &self.geometry else { return None };
        let spans = conv.place(input, &self.weight_shape, output).widened::<2>()?;
        Some(OutputWindow { crop: spans.map(|span| span.before as isize), size: spans.map(|span| span.input) })
    }
}

impl Op for PackedLayer {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        self.infer_result(inputs)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        self.check_level(cx.team)?;
        let (operands, residual) = self.split_inputs(inputs);
        let (dtype, shape) = self.product_form(operands)?;
        let mut out = cx.buffer(dtype, &shape)?;
        // The kernels take only a residual of the product's own shape.
        let broadcasting = residual.filter(|residual| residual.shape() != out.shape());
        let epilogue = match broadcasting {
            Some(_) => kernels::Epilogue { bias: self.bias(), ..kernels::Epilogue::default() },
            None => kernels::Epilogue { residual: residual.map(Tensor::values), ..self.kernel_epilogue() },
        };
        if !out.is_empty() {
            self.multiply(cx, operands, epilogue, &mut out)?;
        }
        if let Some(residual) = broadcasting {
            let sum = cx.apply(&Binary::Add, [out, residual.clone()])?;
            out = cx.apply(&Unary::Activate(self.epilogue.activation), [sum])?;
            if let Some(steps) = &self.epilogue.steps {
                steps.apply(cx.team, out.values_mut());
            }
        }
        one(out)
    }

    fn name(&self) -> &'static str {
        self.kind()
    }

    fn handling(&self) -> Handling {
        Handling::Unchecked
    }

    fn multiply_adds(&self, inputs: &[Fact], outputs: &[Fact]) -> Option<Dim> {
        self.count_multiply_adds(inputs, outputs)
    }
}

/// The shape of images with one or two spatial axes, as the kernels take it.
fn image_shape(shape: &[usize]) -> [usize; 4] {
    let [height, width, channels] = widen(&shape[1..]);
    [shape[0], height, width, channels]
}

pub(in crate::ops::fused) fn image(x: &Tensor) -> Image<'_> {
    Image::dense(x.values(), image_shape(x.shape()))
}

fn is_per_channel(gate: &Tensor, x: &Tensor) -> bool {
    let [batch, _, _, channels] = image_shape(x.shape());
    gate.rank() == x.rank() && image_shape(gate.shape()) == [batch, 1, 1, channels]
}

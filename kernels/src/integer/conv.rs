//! Convolutions of bytes.

use std::fmt;

use super::depthwise::Depthwise;
use super::dot::Instructions;
use super::output::{IntegerOutput, Sink};
use super::product::multiply;
use super::rows::Rows;
use super::{IntegerMatrix, PackedIntegers};
use crate::conv::geometry::{Axis, Geometry};
use crate::memory::product;
use crate::{ConvOptions, Team};

/// A dense batch of images of `u8` or `i8`, which stand for their difference from a zero point.
#[derive(Clone, Copy, Debug)]
pub struct IntegerImage<'a> {
    /// The elements' bits.
    pub bytes: &'a [u8],
    /// `[batch, height, width, channels]`
    pub shape: [usize; 4],
    /// Whether the elements and the zero point are `i8`.
    pub signed: bool,
    /// The bits of the byte that stands for zero, as the padding does.
    pub zero_point: u8,
}

/// The weights of a convolution of bytes, rearranged once for one [`Level`](crate::Level).
pub struct PackedIntegerConv {
    method: Method,
    taps: [usize; 2],
    channels_per_group: usize,
    outputs: usize,
    options: ConvOptions,
}

enum Method {
    /// A matrix for each group, which meets the gathered windows.
    Products(Vec<PackedIntegers>),
    Depthwise(Depthwise),
}

impl PackedIntegerConv {
    /// Packs a filter that has a row for each tap and each input channel of a group, and a column for each output.
    pub fn new(team: &Team, filter: IntegerMatrix<'_>, taps: [usize; 2], options: ConvOptions) -> Self {
        Self::for_instructions(team, Instructions::of(team), filter, taps, options)
    }

    /// About the memory that [`Self::new`] takes for a filter of this shape.
    pub fn bytes_for(
        team: &Team,
        shape @ [depth, outputs]: [usize; 2],
        taps: [usize; 2],
        options: ConvOptions,
    ) -> usize {
        if Depthwise::takes(shape, taps, options) {
            return Depthwise::bytes_for(shape);
        }
        options.groups * PackedIntegers::bytes_for(team, [depth, outputs / options.groups])
    }

    pub(super) fn for_instructions(
        team: &Team,
        instructions: Instructions,
        filter: IntegerMatrix<'_>,
        taps: [usize; 2],
        options: ConvOptions,
    ) -> Self {
        let [depth, outputs] = filter.shape;
        filter.check(1);
        options.check(outputs);
        assert!(product(taps) > 0 && depth.is_multiple_of(product(taps)), "the filter doesn't have these taps");
        let channels_per_group = depth / product(taps);
        let method = if options.groups == 1 {
            Method::Products(vec![PackedIntegers::for_instructions(team, instructions, filter)])
        } else if Depthwise::takes(filter.shape, taps, options) {
            Method::Depthwise(Depthwise::new(instructions, filter, taps, options))
        } else {
            let width = outputs / options.groups;
            let pack = |group: usize| {
                let columns = group * width..(group + 1) * width;
                let rows = (0..depth).map(|row| &filter.bytes[row * outputs..][columns.clone()]);
                let bytes = rows.collect::<Vec<_>>().concat();
                let zero_points: Vec<u8> = columns.clone().map(|column| filter.zero_point(column)).collect();
                let own = IntegerMatrix { bytes: &bytes, shape: [depth, width], zero_points: &zero_points, ..filter };
                PackedIntegers::for_instructions(team, instructions, own)
            };
            Method::Products((0..options.groups).map(pack).collect())
        };
        Self { method, taps, channels_per_group, outputs, options }
    }

    /// Gives images of `size`, whose first window starts `before` the input. Pairs are `[vertical, horizontal]`.
    pub fn run(
        &self,
        team: &Team,
        image: IntegerImage<'_>,
        before: [usize; 2],
        size: [usize; 2],
        output: IntegerOutput<'_>,
    ) {
        let [batch, height, width, channels] = image.shape;
        assert_eq!(image.bytes.len(), product(image.shape), "the image has the wrong length");
        assert_eq!(channels, self.channels_per_group * self.options.groups, "the image has the wrong channels");
        let axis = |axis: usize, input| Axis {
            input,
            output: size[axis],
            taps: self.taps[axis],
            stride: self.options.strides[axis],
            dilation: self.options.dilations[axis],
            before: before[axis].try_into().expect("the padding is out of range"),
        };
        let geometry = Geometry { batch, y: axis(0, height), x: axis(1, width) };
        let pixels = geometry.output_pixels();
        let sink = Sink::new(output, [pixels, self.outputs]);
        match &self.method {
            Method::Depthwise(filter) => filter.run(team, image, geometry, sink),
            Method::Products(groups) if groups.len() == 1 && geometry.y.is_identity() && geometry.x.is_identity() => {
                let IntegerImage { bytes, signed, zero_point, .. } = image;
                let matrix = IntegerMatrix { bytes, shape: [pixels, channels], signed, zero_points: &[zero_point] };
                multiply(team, Rows::Matrix(matrix), groups, sink);
            }
            Method::Products(groups) => {
                let rows = Rows::Windows { image, geometry, channels_per_group: self.channels_per_group };
                multiply(team, rows, groups, sink);
            }
        }
    }
}

impl fmt::Debug for PackedIntegerConv {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = [self.taps[0], self.taps[1], self.channels_per_group, self.outputs];
        formatter.debug_tuple("PackedIntegerConv").field(&shape).finish()
    }
}

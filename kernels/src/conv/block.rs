//! The block of mobile networks: widen the channels, convolve each alone, and narrow them again.
//!
//! The wide tensors are several times the size of the block's input and output, so they are made and used in pieces
//! that stay in cache: a few lines at a time on large images, and a few channels at a time on small ones.

use std::ops::Range;

use super::depthwise::{Depthwise, Lines};
use super::direct::Direct;
use super::geometry::{Geometry, Pixels};
use super::{Image, PackedConv, Padding, Weights};
use crate::epilogue::Target;
use crate::gemm::split::{blocks, part, whole_rounds};
use crate::memory::{Scratch, product};
use crate::simd::{Simd, dispatch};
use crate::subnormal::Mode;
use crate::team::Disjoint;
use crate::tuning;
use crate::{Activation, Epilogue, Steps, Team};

/// One convolution of a [`DepthwiseBlock`].
#[derive(Clone, Copy, Debug)]
pub struct Stage<'a> {
    /// The filter.
    pub conv: &'a PackedConv,
    /// The zeros around the stage's input.
    pub padding: Padding,
    /// One value for each output channel.
    pub bias: Option<&'a [f32]>,
    /// Applied after the bias, and in the last stage after the residual.
    pub activation: Activation,
    /// Applied last.
    pub steps: Option<&'a Steps>,
}

/// Up to three convolutions in a row, such as an inverted residual block, run without storing what passes between.
#[derive(Clone, Copy, Debug)]
pub struct DepthwiseBlock<'a> {
    /// A convolution of one group: usually 1×1, but a network's first will do too. It always runs by the direct method.
    pub expand: Option<Stage<'a>>,
    /// One for which [`PackedConv::is_depthwise`] holds.
    pub depthwise: Stage<'a>,
    /// One for which [`PackedConv::is_pointwise`] holds, with no padding.
    pub project: Option<Stage<'a>>,
}

impl Stage<'_> {
    fn target(&self, out: *mut f32, stride: usize) -> Target {
        Target {
            bias: self.bias.map_or(std::ptr::null(), <[f32]>::as_ptr),
            activation: self.activation,
            steps: self.steps.map_or(std::ptr::null(), std::ptr::from_ref),
            ..Target::plain(out, stride)
        }
    }

    fn direct(&self) -> &Direct {
        match &self.conv.weights {
            Weights::Direct(direct) if direct.groups == 1 => direct,
            _ => panic!("the stage has groups"),
        }
    }
}

impl DepthwiseBlock<'_> {
    fn stages(&self) -> impl Iterator<Item = Stage<'_>> {
        [self.expand, Some(self.depthwise), self.project].into_iter().flatten()
    }

    /// The `[batch, height, width, channels]` of the result.
    pub fn output_shape(&self, input: [usize; 4]) -> [usize; 4] {
        self.stages().fold(input, |shape, stage| stage.conv.output_shape(shape, stage.padding))
    }

    /// Writes the last stage's result, with a dense `residual` added before its activation, to `out`, whose pixels
    /// start `out_stride` values apart.
    ///
    /// `means` receives the `[batch, channels]` means over each image of the depthwise stage's result, which is the
    /// first step of squeeze-and-excite.
    pub fn run(
        &self,
        team: &Team,
        input: Image<'_>,
        residual: Option<&[f32]>,
        out: &mut [f32],
        out_stride: usize,
        means: Option<&mut [f32]>,
    ) {
        let [batch, height, width, outputs] = self.stages().fold(input.shape(), |shape, stage| {
            stage.conv.check(team, shape[3]);
            assert!(stage.bias.is_none_or(|bias| bias.len() == stage.conv.outputs), "a bias has the wrong length");
            assert!(
                stage.steps.is_none_or(|steps| steps.channels() == stage.conv.outputs),
                "steps have the wrong width"
            );
            stage.conv.output_shape(shape, stage.padding)
        });
        let (Weights::Depthwise(filter), true) = (&self.depthwise.conv.weights, self.depthwise.conv.is_depthwise())
        else {
            panic!("the middle stage is not depthwise")
        };
        assert!(self.project.is_none_or(|stage| stage.conv.is_pointwise() && stage.padding == [[0; 2]; 2]));
        assert!(means.as_ref().is_none_or(|means| means.len() == product([batch, filter.channels])));
        let last = self.project.unwrap_or(self.depthwise);
        let epilogue = Epilogue { bias: last.bias, residual, activation: last.activation, steps: last.steps };
        let target = Target::new(out, out_stride, [product([batch, height, width]), outputs], epilogue);

        let wide_shape =
            self.expand.map_or(input.shape(), |stage| stage.conv.output_shape(input.shape(), stage.padding));
        let line_sums = means.is_some().then(|| Scratch::new(product([batch, height, filter.channels])));
        let run = Run {
            block: self,
            filter,
            input: input.pixels(),
            expansion: self.expand.map(|stage| (stage, stage.conv.geometry(input.shape(), stage.padding))),
            geometry: self.depthwise.conv.geometry(wide_shape, self.depthwise.padding),
            line_sums: line_sums.as_ref().map(|sums| Disjoint::from_raw(sums.at(0))),
        };
        if run.geometry.output_pixels() > 0 {
            let _mode = Mode::FLUSHING.enter();
            // SAFETY: the stages, the image and the target have been checked against each other.
            unsafe {
                if product([wide_shape[1], wide_shape[2]]) <= tuning::SMALL_IMAGE {
                    run.by_channels(team, target)
                } else {
                    run.by_lines(team, target)
                }
            }
        }
        for (image, means) in means.into_iter().flat_map(|means| means.chunks_mut(filter.channels)).enumerate() {
            let sums = run.line_sums(image, 0);
            let lines = if width == 0 { 0 } else { height };
            // SAFETY: every line's sums have been written.
            unsafe {
                dispatch!(
                    team,
                    sum_pixels(Pixels { start: sums, stride: means.len() }, lines, means.len(), means.as_mut_ptr())
                )
            };
            for mean in means.iter_mut() {
                *mean /= (height * width) as f32;
            }
        }
    }
}

/// One call of a block.
struct Run<'a> {
    block: &'a DepthwiseBlock<'a>,
    filter: &'a Depthwise,
    input: Pixels,
    expansion: Option<(Stage<'a>, Geometry)>,
    /// That of the depthwise stage.
    geometry: Geometry,
    /// `[batch, lines, channels]`
    line_sums: Option<Disjoint<f32>>,
}

impl Run<'_> {
    fn work(&self) -> usize {
        let Geometry { y, x, .. } = self.geometry;
        let depths = self.expansion.map_or(0, |(stage, _)| stage.direct().packing.depth) + 2 * y.taps * x.taps;
        self.geometry.output_pixels().saturating_mul(self.filter.channels).saturating_mul(depths)
    }

    fn line_sums(&self, image: usize, line: usize) -> *mut f32 {
        let offset = (image * self.geometry.y.output + line) * self.filter.channels;
        self.line_sums.as_ref().map_or(std::ptr::null_mut(), |sums| sums.at(offset))
    }

    /// Each task takes some channels through the first two stages. The last needs them all, and comes afterwards.
    unsafe fn by_channels(&self, team: &Team, target: Target) {
        let Geometry { batch, y, x } = self.geometry;
        let channels = self.filter.channels;
        let pixels = self.geometry.output_pixels();
        let wide = self.block.project.map(|_| Scratch::new(product([pixels, channels])));
        let middle = wide.as_ref().map_or(target, |wide| self.block.depthwise.target(wide.at(0), channels));
        let width = crate::gemm::pack::panel_vectors(team.level()) * team.level().lanes();
        // A narrow last panel joins the one before, since the depthwise kernel likes whole vectors.
        let panels = (channels / width).max(1);
        let piece_panels = (tuning::PIECE_LEN / (width * (y.input * x.input).max(1))).max(1);
        let tasks = whole_rounds(team, team.tasks_for(self.work()).min(panels));
        team.for_each(tasks, |task| {
            let piece = Scratch::new(y.input * x.input * (piece_panels + 1) * width);
            for piece_panels in blocks(part(panels, tasks, task), piece_panels) {
                let columns = piece_panels.start * width..if piece_panels.end == panels {
                    channels
                } else {
                    piece_panels.end * width
                };
                for image in 0..batch {
                    // SAFETY: the caller's promise; the piece holds an image of these channels, which are this task's.
                    unsafe {
                        let lines = self.lines(image, &piece, columns.clone(), y.input);
                        self.expand(team, image, 0..y.input, columns.clone(), lines);
                        self.depthwise(
                            team,
                            image,
                            0..y.output,
                            columns.clone(),
                            lines,
                            middle.at(image * y.output * x.output, 0),
                        );
                    }
                }
            }
        });
        if let Some(project) = self.block.project {
            // SAFETY: the caller's promise; the depthwise stage has written all of its result.
            unsafe {
                project.direct().run_pointwise(
                    team,
                    Pixels { start: middle.out, stride: channels },
                    pixels,
                    None,
                    target,
                )
            };
        }
    }

    /// Each task takes a band of lines through all stages. Bands expand the lines at their borders twice.
    unsafe fn by_lines(&self, team: &Team, target: Target) {
        let Geometry { batch, y, .. } = self.geometry;
        let bands =
            team.tasks_for(self.work() / batch).min((y.output / (8 * y.taps)).max(team.threads().div_ceil(batch)));
        let bands = whole_rounds(team, bands.min(y.output));
        team.for_each(batch * bands, |task| {
            // SAFETY: the caller's promise; bands have disjoint lines.
            unsafe {
                self.run_band(
                    &Team::with_level(1, team.level()),
                    task / bands,
                    part(y.output, bands, task % bands),
                    target,
                )
            }
        });
    }

    unsafe fn run_band(&self, team: &Team, image: usize, band: Range<usize>, target: Target) {
        let Geometry { y, x, .. } = self.geometry;
        let channels = self.filter.channels;
        let step = tuning::STEP_PIXELS.div_ceil(x.output);
        let reach = (step - 1).saturating_mul(y.stride).saturating_add((y.taps - 1) * y.dilation + 1);
        let period = if self.expansion.is_some() { reach.min(y.input) } else { 0 };
        let ring = Scratch::new(product([period, x.input, channels]));
        let wide = Scratch::new(step * x.output * channels);
        let lines = self.lines(image, &ring, 0..channels, period);
        let input_line = |row: usize, tap: usize| (row * y.stride + tap * y.dilation).saturating_sub(y.before as usize);
        let mut expanded = 0;
        for rows in blocks(band, step) {
            let end = ((rows.end - 1) * y.stride + (y.taps - 1) * y.dilation + 1)
                .saturating_sub(y.before as usize)
                .min(y.input);
            let target = target.at((image * y.output + rows.start) * x.output, 0);
            // SAFETY: the caller's promise. The ring holds the lines of a step, and `wide` its depthwise result.
            unsafe {
                self.expand(team, image, input_line(rows.start, 0).max(expanded)..end, 0..channels, lines);
                expanded = end;
                let Some(project) = self.block.project else {
                    self.depthwise(team, image, rows, 0..channels, lines, target);
                    continue;
                };
                self.depthwise(
                    team,
                    image,
                    rows.clone(),
                    0..channels,
                    lines,
                    self.block.depthwise.target(wide.at(0), channels),
                );
                let wide = Pixels { start: wide.at(0), stride: channels };
                project.direct().run_pointwise(team, wide, rows.len() * x.output, None, target);
            }
        }
    }

    /// Where the depthwise stage finds its input, addressed as if it had all channels.
    fn lines(&self, image: usize, store: &Scratch, columns: Range<usize>, period: usize) -> Lines {
        let Geometry { y, x, .. } = self.geometry;
        match self.expansion {
            Some(_) => Lines {
                pixels: Pixels { start: store.at(0).wrapping_sub(columns.start), stride: columns.len() },
                period,
            },
            None => Lines {
                pixels: Pixels { start: self.input.at(image * y.input * x.input), ..self.input },
                period: y.input,
            },
        }
    }

    /// Computes some lines of the first stage, if there is one.
    unsafe fn expand(&self, team: &Team, image: usize, mut rows: Range<usize>, columns: Range<usize>, to: Lines) {
        let Some((stage, geometry @ Geometry { y, x, .. })) = &self.expansion else { return };
        while !rows.is_empty() && x.output > 0 {
            let slot = rows.start % to.period;
            let first = (image * y.output + rows.start) * x.output;
            let count = rows.len().min(to.period - slot);
            let target = stage.target(to.pixels.at(slot * x.output).cast_mut(), to.pixels.stride);
            // SAFETY: the caller vouches for the lines, which end before the ring does.
            unsafe {
                stage.direct().run_part(
                    team,
                    self.input,
                    geometry,
                    first..first + count * x.output,
                    columns.clone(),
                    target,
                )
            };
            rows.start += count;
        }
    }

    /// Computes some lines of the second stage, into a target that starts at the first.
    unsafe fn depthwise(
        &self,
        team: &Team,
        image: usize,
        rows: Range<usize>,
        columns: Range<usize>,
        input: Lines,
        target: Target,
    ) {
        let width = self.geometry.x.output;
        for (index, row) in rows.enumerate() {
            let target = target.at(index * width, 0);
            // SAFETY: the caller vouches for the lines and the target. The sums of these channels are this task's.
            unsafe {
                self.filter.run_line(team, input, &self.geometry, row, [0..width, columns.clone()], target);
                if self.line_sums.is_some() {
                    let line = Pixels { start: target.out.add(columns.start), stride: target.stride };
                    dispatch!(
                        team,
                        sum_pixels(line, width, columns.len(), self.line_sums(image, row).add(columns.start))
                    );
                }
            }
        }
    }
}

/// Writes the sum of some pixels.
#[inline(always)]
unsafe fn sum_pixels<V: Simd>(pixels: Pixels, count: usize, channels: usize, to: *mut f32) {
    for channel in (0..channels).step_by(V::LANES) {
        let mut sums = [V::zero(); 2];
        let lanes = channels - channel;
        // SAFETY: the caller vouches for the pixels and for as many channels at `to`.
        unsafe {
            for pixel in 0..count {
                sums = [sums[1], sums[0] + V::read_up_to(pixels.at(pixel).add(channel), lanes)];
            }
            (sums[0] + sums[1]).write_up_to(to.add(channel), lanes);
        }
    }
}

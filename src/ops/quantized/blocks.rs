//! The block formats of GGUF files, in which a run of weights is stored together with its scales.

use std::fmt;

use half::f16;

use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Fact, Facts, Op, Tensors, exactly, one};
use crate::tensor::{DType, Tensor};

/// The cost of one value, in the units of `Team::tasks_for`.
const VALUE_COST: usize = 200;

/// Decodes a vector of bytes into `float32` values of this shape.
#[derive(Debug, PartialEq)]
pub(crate) struct DequantizeBlocks {
    format: &'static Format,
    shape: Vec<usize>,
}

impl DequantizeBlocks {
    pub(crate) fn new(name: &str, shape: Vec<usize>) -> Result<Self> {
        let format =
            FORMATS.iter().find(|format| name.strip_prefix("gguf:") == Some(format.name)).ok_or_else(|| {
                let known = FORMATS.iter().map(|format| format.name).collect::<Vec<_>>().join(", ");
                Error::unsupported(format_args!("the format {name:?} is not \"gguf:\" and one of {known}"))
            })?;
        Ok(Self { format, shape })
    }
}

impl Op for DequantizeBlocks {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [x] = exactly(inputs)?;
        let &Format { values, bytes, .. } = self.format;
        let shape = &self.shape;
        ensure!(x.dtype == DType::U8, "expected uint8, but found {x}");
        let is_whole = shape.last().is_some_and(|row| row % values == 0);
        ensure!(is_whole, "the rows of {shape:?} are not whole blocks of {values} values");
        let fact = Fact::new(DType::F32, shape.iter().copied());
        let wanted = fact.len().div_floor(values as i64) * bytes;
        let given = &x.dims_of_rank(1, "the input")?[0];
        ensure!(given.unify(&wanted).is_some(), "{shape:?} takes {wanted} bytes, but there are {given}");
        one(fact)
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let mut out = cx.output(0)?;
        let x = inputs[0].bytes();
        let &Format { values, bytes, decode, .. } = self.format;
        let blocks = cx.team.chunk_len(out.len() / values, values * VALUE_COST);
        cx.team.for_chunks(out.values_mut::<f32>(), blocks * values, |chunk, out| {
            for (out, block) in out.chunks_mut(values).zip(x[chunk * blocks * bytes..].chunks(bytes)) {
                out.iter_mut().enumerate().for_each(|(index, out)| *out = decode(Block(block), index));
            }
        });
        one(out)
    }
}

struct Format {
    name: &'static str,
    /// How many values a block has, and how many bytes.
    values: usize,
    bytes: usize,
    decode: fn(Block, usize) -> f32,
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

const fn format(name: &'static str, values: usize, bytes: usize, decode: fn(Block, usize) -> f32) -> Format {
    Format { name, values, bytes, decode }
}

const FORMATS: &[Format] = &[
    format("q1_0", 128, 18, |b, i| b.half(0) * (2.0 * b.code(2, 1, 1, i) - 1.0)),
    format("q2_0", 64, 18, |b, i| b.half(0) * (b.code(2, 2, 1, i) - 1.0)),
    format("q4_0", 32, 18, |b, i| b.half(0) * (b.code(2, 4, 16, i) - 8.0)),
    format("q4_1", 32, 20, |b, i| b.half(0) * b.code(4, 4, 16, i) + b.half(2)),
    format("q5_0", 32, 22, |b, i| b.half(0) * (b.code(6, 4, 16, i) + 16.0 * b.code(2, 1, 1, i) - 16.0)),
    format("q5_1", 32, 24, |b, i| b.half(0) * (b.code(8, 4, 16, i) + 16.0 * b.code(4, 1, 1, i)) + b.half(2)),
    format("q8_0", 32, 34, |b, i| b.half(0) * b.signed(2 + i)),
    format("q8_1", 32, 36, |b, i| b.half(0) * b.signed(4 + i)),
    format("q2_k", 256, 84, |b, i| {
        b.half(80) * b.code(i / 16, 4, 1, 0) * b.code(16, 2, 32, i) - b.half(82) * b.code(i / 16, 4, 1, 1)
    }),
    format("q3_k", 256, 110, |b, i| {
        let scale = b.code(96, 4, 8, i / 16) + 16.0 * b.code(104, 2, 4, i / 16) - 32.0;
        b.half(108) * scale * (b.code(32, 2, 32, i) + 4.0 * b.code(0, 1, 32, i) - 4.0)
    }),
    format("q4_k", 256, 144, |b, i| b.with_six_bit_scales(i / 32, b.code(16, 4, 32, i))),
    format("q5_k", 256, 176, |b, i| b.with_six_bit_scales(i / 32, b.code(48, 4, 32, i) + 16.0 * b.code(16, 1, 32, i))),
    format("q6_k", 256, 210, |b, i| {
        b.half(208) * b.signed(192 + i / 16) * (b.code(0, 4, 64, i) + 16.0 * b.code(128, 2, 32, i) - 32.0)
    }),
    format("q8_k", 256, 292, |b, i| f32::from_le_bytes([b.0[0], b.0[1], b.0[2], b.0[3]]) * b.signed(4 + i)),
    format("iq4_nl", 32, 18, |b, i| b.half(0) * uneven_level(b.bits(2, 4, 16, i))),
    format("iq4_xs", 256, 136, |b, i| {
        let scale = b.code(4, 4, 1, i / 32) + 16.0 * b.code(2, 2, 1, i / 32) - 32.0;
        b.half(0) * scale * uneven_level(b.bits(8, 4, 16, i))
    }),
    format("tq1_0", 256, 54, |b, i| b.half(52) * (b.trit(i) - 1.0)),
    format("tq2_0", 256, 66, |b, i| b.half(64) * (b.code(0, 2, 32, i) - 1.0)),
    format("mxfp4", 32, 17, |b, i| libm::ldexpf(1.0, i32::from(b.0[0]) - 128) * twice_e2m1(b.bits(1, 4, 16, i))),
    format("nvfp4", 64, 36, |b, i| half_e4m3(b.0[i / 16]) * twice_e2m1(b.bits(4, 4, 8, i))),
];

#[derive(Clone, Copy)]
struct Block<'a>(&'a [u8]);

impl Block<'_> {
    fn half(self, at: usize) -> f32 {
        f16::from_le_bytes([self.0[at], self.0[at + 1]]).to_f32()
    }

    fn signed(self, at: usize) -> f32 {
        (self.0[at] as i8).into()
    }

    /// One of the codes of `width` bits that start at a byte. They fill the lowest bits of `group` bytes, then the
    /// next bits of the same bytes, and so on.
    fn bits(self, at: usize, width: usize, group: usize, index: usize) -> u8 {
        let layer = index / group;
        let layers = 8 / width;
        (self.0[at + layer / layers * group + index % group] >> (layer % layers * width)) & ((1 << width) - 1)
    }

    fn code(self, at: usize, width: usize, group: usize, index: usize) -> f32 {
        self.bits(at, width, group, index).into()
    }

    /// Scales a code of one of eight parts, whose factors and offsets share twelve bytes.
    fn with_six_bit_scales(self, part: usize, code: f32) -> f32 {
        let [factor, offset] = [0, 1].map(|kind| match part {
            0..4 => self.0[4 + 4 * kind + part] & 63,
            _ => self.bits(8 + part, 4, 1, kind) | (self.0[4 * kind + part] >> 6 << 4),
        });
        self.half(0) * f32::from(factor) * code - self.half(2) * f32::from(offset)
    }

    /// A digit in base 3. A byte holds up to five, as a fraction of 256.
    fn trit(self, index: usize) -> f32 {
        let (at, group, index) = match index {
            0..160 => (0, 32, index),
            160..240 => (32, 16, index - 160),
            _ => (48, 4, index - 240),
        };
        let fraction = self.0[at + index % group].wrapping_mul(3u8.pow((index / group) as u32));
        (u16::from(fraction) * 3 / 256).into()
    }
}

fn uneven_level(code: u8) -> f32 {
    const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
    LEVELS[usize::from(code)].into()
}

fn twice_e2m1(code: u8) -> f32 {
    let magnitude: i8 = [0, 1, 2, 3, 4, 6, 8, 12][usize::from(code & 7)];
    (if code < 8 { magnitude } else { -magnitude }).into()
}

/// The sign is ignored, and the code for NaN gives 0.
fn half_e4m3(code: u8) -> f32 {
    match ((code >> 3) & 15, f32::from(code & 7)) {
        _ if code == 127 => 0.0,
        (0, fraction) => fraction / 1024.0,
        (exponent, fraction) => libm::ldexpf(8.0 + fraction, i32::from(exponent) - 11),
    }
}

//! WAV files.

use std::io::Cursor;

use smallvec::smallvec;
use waveadapter::{SampleFormat, WavReader};

use crate::error::{Error, Result, ensure};
use crate::graph::{Context, Dim, Fact, Facts, Op, Tensors, exactly};
use crate::limits;
use crate::tensor::{DType, Tensor};

/// A program that writes to a pipe can't know the length, and states 0, or else about 2 GiB or 4 GiB.
const LEAST_PLACEHOLDER: u64 = 0x7fff_0000;

/// The contents of a WAV file.
pub(crate) struct Sound {
    /// From -1 to 1. The channels of one moment lie together.
    pub(crate) samples: Vec<f64>,
    pub(crate) channels: usize,
    pub(crate) rate: usize,
}

impl Sound {
    pub(crate) fn read(bytes: &[u8]) -> Result<Self> {
        let damaged = |error| Error::invalid(format_args!("the bytes are not a sound WAV file: {error}"));
        let mut reader = WavReader::new(Cursor::new(bytes)).map_err(damaged)?;
        let header = reader.params();
        let Some(format) = header.sample_format() else {
            return Err(Error::invalid("its samples are not PCM of 8, 16, 24 or 32 bits, floats, A-law or µ-law")
                .with_hint("save the sound as 16-bit PCM"));
        };
        let start = header.data_offset as usize;
        let data = &bytes[start..];
        let stated = header.data_length;
        if stated == 0 && !data.is_empty() && header.chunks_after.is_empty() {
            // The reader goes on to the file's end only for the largest length.
            ensure!(bytes.starts_with(b"RIFF"), "the WAV file's header was never completed");
            return Self::read(&[&bytes[..start - 4], &u32::MAX.to_le_bytes(), data].concat());
        }
        ensure!(
            stated <= data.len() as u64 || stated >= LEAST_PLACEHOLDER,
            "the WAV file is truncated: it has {} bytes of samples, and its header says {stated}",
            data.len()
        );
        let data = &data[..stated.min(data.len() as u64) as usize];
        if format == SampleFormat::I24_4 && header.fmt.bits_per_sample == 24 {
            // ALSA's recorder writes such a header, but keeps the samples in the low bytes.
            let are_high = data.iter().step_by(4).all(|&low_byte| low_byte == 0);
            ensure!(are_high, "the WAV file's header does not say where the 24 bits lie in each 32");
        }
        limits::afford(data.len() / format.bytes_per_sample() * size_of::<f64>())?;
        let samples = reader.read_all_to_float().map_err(damaged)?.take_data();
        Ok(Self { samples, channels: reader.channels(), rate: reader.sample_rate() })
    }

    /// The number of samples in each channel.
    pub(crate) fn len(&self) -> usize {
        self.samples.len() / self.channels
    }
}

/// Gives the samples of a file's bytes, from -1 to 1 as `[samples, channels]`, and the sample rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DecodeWav {
    /// If the file has fewer, its last one repeats.
    pub(crate) channels: Option<usize>,
    /// If the file has fewer, silence follows.
    pub(crate) samples: Option<usize>,
}

impl Op for DecodeWav {
    fn infer(&self, inputs: &[Fact]) -> Result<Facts> {
        let [contents] = exactly(inputs)?;
        ensure!(contents.admits(&Fact::scalar(DType::String)), "expected one string, but found {contents}");
        let dims = [self.samples, self.channels].map(|size| size.map_or(Dim::Unknown, Dim::from));
        Ok(smallvec![Fact::new(DType::F32, dims), Fact::scalar(DType::I32)])
    }

    fn eval(&self, cx: &mut Context, inputs: &mut [Tensor]) -> Result<Tensors> {
        let sound = Sound::read(&inputs[0].strings()?[0])?;
        let stored = sound.channels;
        let channels = self.channels.unwrap_or(stored);
        let mut audio = cx.buffer(DType::F32, &[self.samples.unwrap_or(sound.len()), channels])?;
        for (index, out) in audio.values_mut::<f32>().iter_mut().enumerate() {
            let source = index / channels * stored + (index % channels).min(stored - 1);
            *out = sound.samples.get(source).map_or(0.0, |&sample| sample as f32);
        }
        Ok(smallvec![audio, Tensor::scalar(sound.rate as i32)])
    }
}

//! Fourier transforms and audio.

mod fourier;
mod mfcc;
mod wav;

pub(crate) use self::fourier::{Fourier, Transform};
pub(crate) use self::mfcc::Mfcc;
pub(crate) use self::wav::DecodeWav;
#[cfg(feature = "cli")]
pub(crate) use self::wav::Sound;

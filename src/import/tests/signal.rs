//! Fourier transforms against their definition, and audio against TensorFlow 2.22.

use std::f32::consts::TAU;

use num_complex::Complex32;

use crate::error::ErrorKind;
use crate::tensor::Tensor;
use crate::testing::{assert_close, onnx, random, tensor, tensorflow};

#[test]
fn transforms_follow_the_definition_at_any_length() {
    let x = random([1, 7, 3, 1], 1);
    for length in [1, 4, 7, 11] {
        let frequency = |index: usize| -> Complex32 {
            let samples = x.values::<f32>().iter().skip(index % 3).step_by(3).take(length).zip(0..);
            samples
                .map(|(&x, n)| Complex32::from_polar(x, -TAU * (index / 3 * n % length) as f32 / length as f32))
                .sum()
        };
        for (onesided, count) in [(false, length), (true, length / 2 + 1)] {
            let parts: Vec<f32> = (0..count * 3).map(frequency).flat_map(|z| [z.re, z.im]).collect();
            let y = onnx("DFT", 17).attr("onesided", onesided).one([x.clone(), Tensor::scalar(length as i64)]);
            assert_close(&y.unwrap(), &tensor([1, count, 3, 2], parts));
        }
    }
}

#[test]
fn inverses_restore_the_signal() {
    for shape in [[2, 3, 8], [1, 4, 5]] {
        let x = random(shape, 2);
        let lengths = tensor([2], [shape[1] as i32, shape[2] as i32]);
        let spectrum = tensorflow("RFFT2D").one([x.clone(), lengths.clone()]).unwrap();
        assert_close(&tensorflow("IRFFT2D").one([spectrum.clone(), lengths]).unwrap(), &x);
        let twice = tensorflow("FFT3D").one([spectrum.clone()]).unwrap();
        assert_close(&tensorflow("IFFT3D").one([twice]).unwrap(), &spectrum);
    }
}

#[test]
fn a_huge_length_is_refused() {
    let error = tensorflow("RFFT").one([random([4], 3), tensor([1], [i32::MAX])]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
}

#[test]
fn speech_features_are_tensorflows() {
    let audio = tensor([20, 1], (0..20).map(|index| (index * index % 7) as f32).collect::<Vec<_>>());
    let spectrogram = tensorflow("AudioSpectrogram").attr("window_size", 12).attr("stride", 8);
    let power = spectrogram.attr("magnitude_squared", true).one([audio]).unwrap();
    let mfcc = tensorflow("Mfcc").attr("filterbank_channel_count", 4).attr("dct_coefficient_count", 2);
    assert_close(
        &mfcc.one([power, Tensor::scalar(8000)]).unwrap(),
        &tensor([1, 2, 2], [5.02791f32, -0.458713, 4.72072, -0.554407]),
    );
}

#[test]
fn short_sound_files_are_padded() {
    let file =
        b"RIFF\x28\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x80\x3e\0\0\x02\0\x10\0data\x04\0\0\0\0\x40\0\x80";
    let decode = tensorflow("DecodeWav").attr("desired_channels", 2).attr("desired_samples", 3);
    let outputs = decode.many(2, [Tensor::from_strings(&[], [file]).unwrap()]).unwrap();
    assert_close(&outputs[0], &tensor([3, 2], [0.5f32, 0.5, -1.0, -1.0, 0.0, 0.0]));
    assert_close(&outputs[1], &Tensor::scalar(8000));
    assert!(decode.one([Tensor::from_strings(&[], [&file[..46]]).unwrap()]).is_err());
    for unknown_length in [[0; 4], [0xff; 4]] {
        let piped = [&file[..40], &unknown_length, &file[44..]].concat();
        assert_eq!(decode.many(2, [Tensor::from_strings(&[], [piped]).unwrap()]).unwrap(), outputs);
    }
}

#[test]
fn no_bin_of_a_steady_signal_cancels_by_chance() {
    let hann = |at: i32| (0.5 - 0.5 * (f64::from(at) * std::f64::consts::TAU / 20.0).cos()) as f32;
    let window = tensor([20], (0..20).map(hann).collect::<Vec<_>>());
    let levels: Vec<f32> = (1..200).flat_map(|level| [level as f32 / 997.0; 20]).collect();
    let spectra = onnx("STFT", 17).one([tensor([199, 20], levels), Tensor::scalar(5i64), window]).unwrap();
    assert!(spectra.values::<f32>().chunks(2).all(|bin| bin != [0.0; 2]));
}

//! Pictures and sounds as inputs, and pictures as outputs.

use image::codecs::png::PngEncoder;
use image::metadata::Orientation;
use image::{DynamicImage, ExtendedColorType, ImageEncoder, RgbImage};
use libjpeg_turbo_rs::{Encoder, PixelFormat, Subsampling};
use serde_json::{Value, json};

use super::Folder;
use super::files::*;
use crate::models::*;

const INT16: i64 = 5;
const UINT16: i64 = 17;

/// What a model of this input is fed.
fn fed(folder: &Folder, dtype: i64, sizes: &[i64], arguments: &str) -> Value {
    folder.write("m.pb", passing(dtype, sizes)).defrost(&format!("run m.pb --json {arguments}")).json()["y"].take()
}

fn numbers(value: &Value) -> Vec<f64> {
    value.as_array().map_or_else(|| vec![value.as_f64().unwrap()], |items| items.iter().flat_map(numbers).collect())
}

#[track_caller]
fn assert_near(got: &Value, expected: &[f64], tolerance: f64) {
    let got = numbers(got);
    let is_near = got.len() == expected.len() && got.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(is_near, "{got:?} is not {expected:?}");
}

#[test]
fn the_layout_follows_the_input_s_shape() {
    let folder = Folder::new();
    folder.write("x.png", png(2, 2, &[255, 0, 0, 0, 255, 0, 0, 0, 255, 9, 9, 9]));
    let last = json!([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [9, 9, 9]]]);
    let first = json!([[[255, 0], [0, 9]], [[0, 255], [0, 9]], [[0, 0], [255, 9]]]);
    let table: [(&[i64], Value); 8] = [
        (&[-1, 2, 2, 3], json!([last])),
        (&[1, -1, -1, -1], json!([last])),
        (&[-1, -1, 3], last.clone()),
        (&[-1, 3, -1, -1], json!([first])),
        (&[3, 2, 2], first.clone()),
        (&[-1, 2, 2], json!([[[76, 150], [29, 9]]])),
        (&[-1, 4], json!([[76, 150, 29, 9]])),
        (&[1, 1, 1, 4], json!([[[[67, 67, 66, 255]]]])),
    ];
    for (sizes, expected) in table {
        assert_eq!(fed(&folder, UINT8, sizes, "-i x.png"), expected, "{sizes:?}");
    }
    folder.write("m.pb", passing(FLOAT, &[-1, 784])).defrost("run m.pb -i x.png").refuses(&["a row of 784 values"]);
    folder.write("m.pb", passing(FLOAT, &[1, 8, 8, 8])).defrost("run m.pb -i x.png").refuses(&["1, 3 or 4 channels"]);
}

#[test]
fn each_preset_gives_its_stated_numbers() {
    let folder = Folder::new();
    folder.write("x.png", png(1, 1, &[255, 51, 0]));
    let table = [
        ("", [1.0, 0.2, 0.0]),
        ("--normalize signed", [1.0, -0.6, -1.0]),
        ("--normalize bytes --bgr", [0.0, 51.0, 255.0]),
        ("--normalize imagenet", [0.515 / 0.229, -0.256 / 0.224, -0.406 / 0.225]),
        ("--normalize caffe", [-103.939, 51.0 - 116.779, 255.0 - 123.68]),
        ("--normalize clip", [1.930_336, -0.986_701, -1.480_22]),
        ("--mean 127,1,-2 --std 2", [64.0, 25.0, 1.0]),
    ];
    for (options, expected) in table {
        assert_near(&fed(&folder, FLOAT, &[1, 1, 1, 3], &format!("-i x.png {options}")), &expected, 1e-4);
    }
    folder.defrost("run m.pb -i x.png").tells(&["x.png, 1 × 1, is read as float32 [1, 1, 1, 3], RGB from 0 to 1"]);
    folder.defrost("run m.pb -i x.png --std 0").refuses(&["--std can't be 0"]);
    folder.defrost("run m.pb -i x.png --mean 1,2").refuses(&["for 2 channels, but there are 3"]);
    folder.write("m.pb", passing(UINT8, &[1, 1, 1, 3]));
    folder.defrost("run m.pb -i x.png --normalize unit").refuses(&["0.2 does not fit uint8"]);
}

#[test]
fn a_picture_is_stretched_or_cropped_to_size() {
    let folder = Folder::new();
    folder.write("x.png", png(4, 1, &[0, 70, 140, 210].map(|grey| [grey; 3]).concat()));
    // Pillow's bilinear filter gives these two.
    assert_eq!(fed(&folder, UINT8, &[1, 1, 2, 1], "-i x.png"), json!([[[[50], [160]]]]));
    assert_eq!(fed(&folder, UINT8, &[1, 1, 2, 1], "-i x.png --resize crop"), json!([[[[70], [140]]]]));
    assert_eq!(numbers(&fed(&folder, UINT8, &[1, 2, -1, 1], "-i x.png")).len(), 2 * 8);
    assert_eq!(numbers(&fed(&folder, UINT8, &[1, -1, -1, 1], "-i x.png --shape x=1,5,6,1")).len(), 5 * 6);
}

#[test]
fn a_deep_picture_keeps_its_low_bits() {
    let mut file = Vec::new();
    PngEncoder::new(&mut file).write_image(&packed(&[1u16, 65535]), 2, 1, ExtendedColorType::L16).unwrap();
    let folder = Folder::new();
    assert_near(&fed(folder.write("x.png", file), FLOAT, &[1, 1, 2, 1], "-i x.png"), &[1.0 / 65535.0, 1.0], 1e-9);
}

#[test]
fn every_exif_orientation_is_undone() {
    let stored = RgbImage::from_fn(24, 16, |x, y| [(x / 8 * 100) as u8, (y / 8 * 200) as u8, 50].into());
    let folder = Folder::new();
    for code in 1..=8 {
        let exif = [&b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"[..], &[code, 0, 0, 0, 0, 0, 0, 0]].concat();
        let jpeg = Encoder::new(&stored, 24, 16, PixelFormat::Rgb).quality(100).subsampling(Subsampling::S444);
        folder.write("x.jpg", jpeg.exif_data(&exif).encode().unwrap());
        let mut file = Vec::new();
        let mut encoder = PngEncoder::new(&mut file);
        encoder.set_exif_metadata(exif).unwrap();
        encoder.write_image(&stored, 24, 16, ExtendedColorType::Rgb8).unwrap();
        folder.write("x.png", file);

        let mut upright = DynamicImage::from(stored.clone());
        upright.apply_orientation(Orientation::from_exif(code).unwrap());
        let expected: Vec<f64> = upright.as_bytes().iter().copied().map(f64::from).collect();
        assert_near(&fed(&folder, UINT8, &[-1, -1, 3], "-i x.jpg"), &expected, 2.0);
        let sizes = [upright.height().into(), upright.width().into(), 3];
        assert_near(&fed(&folder, UINT8, &sizes, "-i x.png"), &expected, 0.0);
    }
}

#[test]
fn a_model_that_decodes_files_itself_gets_their_bytes() {
    let folder = Folder::new();
    assert_eq!(fed(folder.write("x.pgm", "P5 1 1 255 A"), STRING, &[-1], "-i x.pgm"), json!(["P5 1 1 255 A"]));
}

#[test]
fn a_saved_picture_has_the_pixels_that_were_fed() {
    let (folder, pixels): (_, Vec<u8>) = (Folder::new(), (0..30).map(|index| index * 8).collect());
    folder.write("x.png", png(5, 2, &pixels));
    for (sizes, options) in [([1, 2, 5, 3], ""), ([1, 3, 2, 5], "--normalize caffe")] {
        folder.write("m.pb", passing(FLOAT, &sizes));
        folder.defrost(&format!("run m.pb -i x.png --save y.PNG {options}")).exits(0);
        assert_eq!(image::load_from_memory(&folder.read("y.PNG")).unwrap().as_bytes(), pixels);
        folder.defrost(&format!("compare m.pb -i x.png --expected y=y.PNG {options}")).exits(0);
    }
    folder
        .defrost("run m.pb -i x.png --normalize bytes --denormalize unit --save y.png")
        .tells(&["29 values lie outside"]);
    folder.write("small.png", png(1, 1, &[0; 3])).defrost("compare m.pb -i x.png --expected y=small.png").exits(1);
    folder.write("m.pb", passing(FLOAT, &[2, 2, 2, 3]));
    folder.defrost("run m.pb --random-inputs --save y.png").refuses(&["not one picture"]);
}

#[test]
fn a_sound_is_laid_out_mixed_and_padded_but_never_cut() {
    let folder = Folder::new();
    folder.write("x.wav", Wav { channels: 2, ..Wav::pcm(16, packed(&[16384i16, 0, -8192, -24576].repeat(5))) }.file());
    let mixed = [0.25, -0.5].repeat(5);
    let left = [0.5, -0.25].repeat(5);
    let right = [0.0, -0.75].repeat(5);
    assert_eq!(fed(&folder, FLOAT, &[-1, -1], "-i x.wav"), json!([mixed]));
    assert_eq!(fed(&folder, FLOAT, &[1, 2, -1], "-i x.wav"), json!([[left, right]]));
    assert_eq!(numbers(&fed(&folder, INT16, &[-1, 2], "-i x.wav"))[..4], [16384., 0., -8192., -24576.]);
    assert_eq!(numbers(&fed(&folder, FLOAT, &[-1, 12, 1], "-i x.wav")), [mixed, vec![0.0; 2]].concat());
    folder.defrost("run m.pb -i x.wav").tells(&["10 samples at 8000 Hz", "mixed", "silence"]);
    folder.defrost("run m.pb -i x.wav --sample-rate 16000").refuses(&["8000 Hz, not 16000"]);
    folder.write("m.pb", passing(FLOAT, &[9])).defrost("run m.pb -i x.wav").refuses(&["10 samples, and only 9 fit"]);
}

struct Wav {
    tag: u16,
    channels: u16,
    bits: u16,
    extension: Vec<u8>,
    /// Chunks between the format and the samples.
    chunks: Vec<u8>,
    samples: Vec<u8>,
    /// The length that the header states for the file and for the samples, in place of the true ones.
    stated_len: Option<u32>,
}

impl Wav {
    fn pcm(bits: u16, samples: Vec<u8>) -> Self {
        Self { tag: 1, channels: 1, bits, extension: Vec::new(), chunks: Vec::new(), samples, stated_len: None }
    }

    fn file(&self) -> Vec<u8> {
        let chunk = |name: &[u8], len: Option<u32>, body: &[u8]| {
            [name, &len.unwrap_or(body.len() as u32).to_le_bytes(), body].concat()
        };
        let block = self.channels * self.bits / 8;
        let rates = packed(&[8000, 8000 * u32::from(block)]);
        let format = [packed(&[self.tag, self.channels]), rates, packed(&[block, self.bits]), self.extension.clone()];
        let format = chunk(b"fmt ", None, &format.concat());
        let data = chunk(b"data", self.stated_len, &self.samples);
        chunk(b"RIFF", self.stated_len, &[&b"WAVE"[..], &format, &self.chunks, &data].concat())
    }
}

#[test]
fn every_common_form_of_wav_gives_its_samples() {
    let plain = || Wav::pcm(16, packed(&[16384i16, -8192]));
    let wide = packed(&[1i32 << 30, -1 << 29]);
    let valid_24 = b"\x16\0\x18\0\x04\0\0\0\x01\0\0\0\0\0\x10\0\x80\0\0\xaa\0\x38\x9b\x71".to_vec();
    let forms = [
        Wav::pcm(8, vec![192, 96]),
        Wav::pcm(24, vec![0, 0, 0x40, 0, 0, 0xe0]),
        Wav::pcm(32, wide.clone()),
        Wav { tag: 0xfffe, extension: valid_24, ..Wav::pcm(32, wide) },
        Wav { tag: 3, ..Wav::pcm(32, packed(&[0.5f32, -0.25])) },
        Wav { chunks: b"note\x03\0\0\0odd\0".to_vec(), ..plain() },
        Wav { stated_len: Some(0), ..plain() },
        Wav { stated_len: Some(0x7fff_f000), ..plain() },
        Wav { stated_len: Some(u32::MAX), ..plain() },
    ];
    let folder = Folder::new();
    let read = |wav: Wav| fed(folder.write("x.wav", wav.file()), DOUBLE, &[-1], "-i x.wav");
    for (index, wav) in forms.into_iter().enumerate() {
        assert_eq!(read(wav), json!([0.5, -0.25]), "form {index}");
    }
    assert_eq!(read(Wav { tag: 3, ..Wav::pcm(64, packed(&[0.1f64])) }), json!([0.1]));
    assert_eq!(read(Wav { tag: 7, ..Wav::pcm(8, vec![0, 0xff]) }), json!([-32124.0 / 32768.0, 0.0]));
    assert_eq!(read(Wav { tag: 6, ..Wav::pcm(8, vec![0xaa]) }), json!([32256.0 / 32768.0]));

    let refuses = |wav: Wav, words| folder.write("x.wav", wav.file()).defrost("run m.pb -i x.wav").refuses(&[words]);
    refuses(Wav { stated_len: Some(100), ..plain() }, "truncated");
    refuses(Wav { tag: 2, ..plain() }, "not PCM");
    folder.write("m.pb", passing(INT16, &[-1]));
    refuses(Wav { tag: 3, ..Wav::pcm(32, packed(&[1.5f32])) }, "does not fit int16");
}

fn encoded(pixels: &[u8], width: u32, height: u32, colour: ExtendedColorType) -> Vec<u8> {
    let mut file = Vec::new();
    PngEncoder::new(&mut file).write_image(pixels, width, height, colour).unwrap();
    file
}

#[test]
fn sixteen_bits_reach_wide_integers_and_come_back() {
    let folder = Folder::new();
    let file = encoded(&packed(&[1u16, 300, 65535]), 3, 1, ExtendedColorType::L16);
    folder.write("x.png", &file);
    assert_eq!(numbers(&fed(&folder, UINT8, &[1, 1, 3, 1], "-i x.png")), [0.0, 1.0, 255.0]);
    for dtype in [INT32, UINT16] {
        assert_eq!(numbers(&fed(&folder, dtype, &[1, 1, 3, 1], "-i x.png")), [1.0, 300.0, 65535.0]);
    }
    folder.defrost("run m.pb -i x.png --save y.png").tells(&["grey from 0 to 65535"]);
    assert_eq!(folder.read("y.png"), file);
    folder.defrost("compare m.pb -i x.png --expected y=y.png").exits(0);
    folder.write("m.pb", passing(INT16, &[1, 1, 3, 1])).defrost("run m.pb -i x.png").refuses(&["does not fit int16"]);
}

#[test]
fn a_resized_picture_has_pillow_s_very_values() {
    let folder = Folder::new();
    let pattern = |count: u32| (0..count).map(|index| index * index * 7919 + index * 131 + 17);
    let bytes = |count| pattern(count).map(|value| value as u8).collect::<Vec<_>>();
    let deep: Vec<u16> = pattern(15).map(|value| value as u16).collect();
    folder.write("grey.png", encoded(&bytes(15), 5, 3, ExtendedColorType::L8));
    folder.write("rgb.png", encoded(&bytes(45), 5, 3, ExtendedColorType::Rgb8));
    folder.write("rgba.png", encoded(&bytes(60), 5, 3, ExtendedColorType::Rgba8));
    folder.write("deep.png", encoded(&packed(&deep), 5, 3, ExtendedColorType::L16));
    // The values are those of Pillow's `resize` with `BILINEAR`, and of `crop` after it.
    let table: [(&str, [i64; 4], &[u16]); 5] = [
        ("grey.png", [1, 2, 7, 1], &[103, 132, 159, 170, 111, 66, 36, 180, 178, 167, 141, 160, 122, 63]),
        ("grey.png", [1, 4, 3, 1], &[66, 147, 8, 164, 149, 92, 196, 153, 122, 152, 157, 86]),
        ("rgb.png", [1, 2, 2, 3], &[100, 93, 207, 112, 107, 134, 157, 102, 154, 76, 73, 95]),
        ("rgba.png", [1, 2, 2, 4], &[118, 138, 126, 101, 133, 130, 131, 151, 84, 134, 86, 106, 90, 157, 114, 76]),
        ("rgb.png --resize crop", [1, 2, 2, 3], &[82, 98, 203, 123, 91, 203, 179, 106, 146, 108, 78, 156]),
    ];
    for (file, sizes, expected) in table {
        let expected: Vec<f64> = expected.iter().copied().map(f64::from).collect();
        assert_eq!(numbers(&fed(&folder, FLOAT, &sizes, &format!("--normalize bytes -i {file}"))), expected, "{file}");
    }
    assert_eq!(
        numbers(&fed(&folder, UINT16, &[1, 2, 3, 1], "-i deep.png")),
        [6420, 31910, 42897, 17970, 38424, 43723].map(f64::from)
    );
}

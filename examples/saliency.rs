//! Draws which pixels make the network in `testdata/` read a digit as it does.
//!
//!     cargo run --example saliency -- saliency.png
//!
//! The top row has the digits. Below each, red marks where more ink would raise the chance of the digit that the
//! network chose, and blue where it would lower it.

use defrost::Model;
use defrost::ndarray::{Array2, Array4, ArrayViewD, Axis};
use image::{Rgb, RgbImage};

/// Four digits of 8 by 8 pixels, side by side.
const DIGITS: [&str; 8] = [
    "..+##+....####+.....#+....+####+",
    ".+#++#+..+#..+#....##.....+..+#+",
    ".+#..+#......#+...+#..#+.....##.",
    ".+#..+#....+##....#+.+#...+####+",
    ".+#..+#.....+#+..+######..++#+..",
    ".+#..+#......+#...+++##....+#...",
    "..#++##...+..##......#+....##...",
    "..+##+....####+.....+#.....#+...",
];
const SIDE: usize = 8;
const ZOOM: u32 = 20;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).unwrap_or_else(|| "saliency.png".to_owned());
    let model = Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/digits/tensorflow/model.pb"))?;
    let count = DIGITS[0].len() / SIDE;
    let images = Array4::from_shape_fn((count, SIDE, SIDE, 1), |(digit, y, x, _)| {
        match DIGITS[y].as_bytes()[digit * SIDE + x] {
            b'#' => 1.0,
            b'+' => 0.5,
            _ => 0f32,
        }
    });
    let outputs = model.run([("image", images.view())])?;
    let read = outputs.get("digit").ok_or("the model gives no digit")?.as_slice::<i64>()?;

    // The upstream gradient picks each image's own digit from its ten probabilities.
    let upstream = Array2::from_shape_fn((count, 10), |(image, digit)| f32::from(read[image] == digit as i64));
    let saliency = model.gradient("probabilities", ["image"])?;
    let gradients = saliency.run([("image", images.view().into_dyn()), ("upstream", upstream.view().into_dyn())])?;

    draw(images.view().into_dyn(), gradients[0].view()?).save(&path)?;
    println!("read {read:?}, and saved {path}");
    Ok(())
}

fn draw(images: ArrayViewD<f32>, slopes: ArrayViewD<f32>) -> RgbImage {
    let steepest: Vec<f32> =
        slopes.axis_iter(Axis(0)).map(|own| own.fold(f32::MIN_POSITIVE, |most, slope| most.max(slope.abs()))).collect();
    // A grey pixel parts the tiles.
    let tile = SIDE + 1;
    RgbImage::from_fn((steepest.len() * tile + 1) as u32 * ZOOM, (2 * tile + 1) as u32 * ZOOM, |x, y| {
        let [x, y] = [x, y].map(|at| (at / ZOOM) as usize);
        let (Some(row), Some(column)) = ((y % tile).checked_sub(1), (x % tile).checked_sub(1)) else {
            return Rgb([200; 3]);
        };
        let digit = x / tile;
        let pale = |strength: f32| (255.0 * (1.0 - strength)) as u8;
        match slopes[[digit, row, column, 0]] / steepest[digit] {
            _ if y < tile => Rgb([pale(images[[digit, row, column, 0]]); 3]),
            slope @ 0.0.. => Rgb([255, pale(slope), pale(slope)]),
            slope => Rgb([pale(-slope), pale(-slope), 255]),
        }
    })
}

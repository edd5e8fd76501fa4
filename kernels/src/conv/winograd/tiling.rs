//! Which pixels each tile reads and writes.

use crate::conv::geometry::{Axis, Geometry, Pixels};

/// The tiles along one axis. With dilation `d`, a tile takes every `d`th position, and `d` tiles interleave.
#[derive(Clone, Copy)]
struct Tiles {
    axis: Axis,
    points: usize,
    outputs: usize,
    count: usize,
}

/// A tile's first output along an axis, and how many of the tiles that it interleaves with come before it.
#[derive(Clone, Copy, Default)]
struct Place {
    first: usize,
    phase: usize,
}

impl Tiles {
    fn new(axis: Axis, points: usize) -> Self {
        let (axis, points) = if axis.taps == 1 { (Axis { dilation: 1, ..axis }, 1) } else { (axis, points) };
        let outputs = points + 1 - axis.taps;
        let stretch = outputs.saturating_mul(axis.dilation);
        let count = axis.output / stretch * axis.dilation + (axis.output % stretch).min(axis.dilation);
        Self { axis, points, outputs, count }
    }

    /// How many inputs there are up to the end of the last window. Later ones must not get into a tile.
    fn inputs_in_use(&self) -> usize {
        let last = self.axis.position(self.axis.output - 1, self.axis.taps - 1) as isize;
        self.axis.input.min((last + 1).max(0) as usize)
    }

    fn place(&self, tile: usize) -> Place {
        let phase = tile % self.axis.dilation;
        Place { first: (tile - phase) * self.outputs + phase, phase }
    }

    /// Moves to the next tile. After the last, it moves to the first and returns true.
    #[inline]
    fn advance(&self, place: &mut Place) -> bool {
        place.first += 1;
        place.phase += 1;
        if place.phase == self.axis.dilation {
            place.first += (self.outputs - 1) * place.phase;
            place.phase = 0;
        }
        let wrapped = place.first >= self.axis.output;
        if wrapped {
            *place = Place::default();
        }
        wrapped
    }
}

/// The tiles of a batch, numbered like its pixels.
pub(super) struct Tiling {
    y: Tiles,
    x: Tiles,
    pub count: usize,
}

impl Tiling {
    /// Tiles of that many points along each axis on which the filter has more than one tap.
    pub fn new(geometry: &Geometry, points: usize) -> Self {
        let y = Tiles::new(geometry.y, points);
        let x = Tiles::new(geometry.x, points);
        Self { y, x, count: geometry.batch * y.count * x.count }
    }

    /// The inputs of a tile.
    pub fn points(&self) -> usize {
        self.y.points * self.x.points
    }

    /// The outputs of a tile.
    pub fn outputs(&self) -> usize {
        self.y.outputs * self.x.outputs
    }

    /// The image, and the first output row and column, of each tile from one on.
    fn corners(&self, tile: usize) -> impl Iterator<Item = [usize; 3]> {
        let line = tile / self.x.count;
        let mut image = line / self.y.count;
        let mut y = self.y.place(line % self.y.count);
        let mut x = self.x.place(tile % self.x.count);
        std::iter::repeat_with(move || {
            let corner = [image, y.first, x.first];
            image += usize::from(self.x.advance(&mut x) && self.y.advance(&mut y));
            corner
        })
    }

    /// Lists the input pixels of the tiles from one on. Entries that fall on padding are left as they are.
    pub fn input_pixels(&self, tile: usize, input: Pixels, pixels: &mut [*const f32]) {
        let y = self.y.axis;
        let x = self.x.axis;
        let mut entry = 0;
        let height = self.y.inputs_in_use();
        let width = self.x.inputs_in_use();
        for [image, top, left] in self.corners(tile).take(pixels.len() / self.points()) {
            for row in 0..self.y.points {
                let at_y = y.position(top, row);
                let mut at_x = x.position(left, 0);
                if at_y < height {
                    for pixel in &mut pixels[entry..][..self.x.points] {
                        if at_x < width {
                            *pixel = input.at((image * y.input + at_y) * x.input + at_x);
                        }
                        at_x = at_x.wrapping_add(x.dilation);
                    }
                }
                entry += self.x.points;
            }
        }
    }

    /// Lists the output pixels of the tiles from one on. Entries that fall outside are left as they are.
    pub fn output_pixels(&self, tile: usize, pixels: &mut [usize]) {
        let y = self.y.axis;
        let x = self.x.axis;
        let mut entry = 0;
        for [image, mut at_y, left] in self.corners(tile).take(pixels.len() / self.outputs()) {
            for _ in 0..self.y.outputs {
                let mut at_x = left;
                for pixel in &mut pixels[entry..][..self.x.outputs] {
                    if at_y < y.output && at_x < x.output {
                        *pixel = (image * y.output + at_y) * x.output + at_x;
                    }
                    at_x = at_x.saturating_add(x.dilation);
                }
                at_y = at_y.saturating_add(y.dilation);
                entry += self.x.outputs;
            }
        }
    }
}

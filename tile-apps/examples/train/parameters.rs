//! Where each of the model's tensors lies in one flat array, so that one launch updates them all.

use std::ops::Range;
use tile::Result;
use tile::prelude::*;

/// The depth of a head.
pub const DEPTH: usize = 16;

pub struct Slot {
    pub name: String,
    pub range: Range<usize>,
    /// Inputs and outputs. A gain has one row.
    pub shape: [usize; 2],
}

impl Slot {
    pub fn of<'a>(&self, all: &'a Array<f32, 1>) -> Result<View<'a, f32, 2>> {
        all.slice(self.range.clone()).reshape(self.shape)
    }

    pub fn of_mut<'a>(&self, all: &'a mut Array<f32, 1>) -> Result<ViewMut<'a, f32, 2>> {
        all.slice_mut(self.range.clone()).reshape_mut(self.shape)
    }
}

/// A linear layer that follows an RMS norm.
pub struct Normed {
    pub gain: Slot,
    pub weight: Slot,
}

pub struct Layer {
    pub qkv: Normed,
    pub mix: Slot,
    pub up: Normed,
    pub down: Slot,
}

pub struct Layout {
    pub width: usize,
    pub table: Slot,
    pub layers: Vec<Layer>,
    pub head: Normed,
    /// The gains come first, and end here.
    pub gains: usize,
    pub len: usize,
}

/// Hands out the ranges of gains and of matrices.
struct Allotter {
    width: usize,
    next: [usize; 2],
}

impl Allotter {
    fn slot(&mut self, name: String, shape: [usize; 2]) -> Slot {
        let next = &mut self.next[usize::from(shape[0] > 1)];
        let start = std::mem::replace(next, *next + shape[0] * shape[1]);
        Slot { name, range: start..*next, shape }
    }

    fn normed(&mut self, name: &str, outputs: usize) -> Normed {
        Normed {
            gain: self.slot(format!("{name}.gain"), [1, self.width]),
            weight: self.slot(format!("{name}.weight"), [self.width, outputs]),
        }
    }
}

impl Layout {
    /// `alphabet` is 2 or more, and `width` a multiple of [`DEPTH`].
    pub fn new(alphabet: usize, width: usize, layers: usize) -> Layout {
        let gains = (2 * layers + 1) * width;
        let mut allot = Allotter { width, next: [0, gains] };
        let table = allot.slot("table".into(), [alphabet, width]);
        let layers = Vec::from_iter((0..layers).map(|at| Layer {
            qkv: allot.normed(&format!("layers.{at}.qkv"), 3 * width),
            mix: allot.slot(format!("layers.{at}.mix.weight"), [width, width]),
            up: allot.normed(&format!("layers.{at}.up"), 4 * width),
            down: allot.slot(format!("layers.{at}.down.weight"), [4 * width, width]),
        }));
        let head = allot.normed("head", alphabet);
        Layout { width, table, layers, head, gains, len: allot.next[1] }
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        let inner = self.layers.iter().flat_map(|Layer { qkv, mix, up, down }| {
            [&qkv.gain, &qkv.weight, mix, &up.gain, &up.weight, down]
        });
        [&self.table].into_iter().chain(inner).chain([&self.head.gain, &self.head.weight])
    }
}

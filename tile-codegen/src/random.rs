//! Seeded choices for property tests.

use crate::layout::{Bit, Layout};
use tile_ir::Shape;

pub struct Random(fastrand::Rng);

impl Random {
    pub fn new(seed: u64) -> Random {
        Random(fastrand::Rng::with_seed(seed))
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.0.usize(..end)
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        self.0.shuffle(items);
    }

    /// Of at most 4096 elements.
    pub fn shape(&mut self) -> Shape {
        loop {
            let shape: Shape = (0..=self.below(3))
                .map(|_| self.pick(&[1, 2, 3, 4, 8, 12, 16, 32, 40, 64, 256]))
                .collect();
            if shape.iter().product::<usize>() <= 4096 {
                return shape;
            }
        }
    }

    pub fn layout(&mut self, shape: &[usize], thread_bits: usize) -> Layout {
        let mut bases: Vec<Option<Bit>> =
            Bit::all(shape).into_iter().map(Some).chain([None]).collect();
        bases.resize(bases.len().max(thread_bits), None);
        self.shuffle(&mut bases);
        Layout(bases[..thread_bits].into())
    }
}

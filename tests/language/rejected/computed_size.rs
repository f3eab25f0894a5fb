use tile::prelude::*;

#[tile::jit]
fn kernel<const B: usize>(y: &mut [f32]) {
    y.store(arange::<{ B % 3 }>(), 1.0);
}

fn main() {}

use tile::prelude::*;

#[tile::jit]
fn kernel(x: &[f32], y: &mut [f32]) {
    let mut sum = 0.0;
    sum += x.load(arange::<8>());
    y.store(0, sum);
}

fn main() {}

use tile::prelude::*;

#[tile::jit]
fn kernel(x: &[f32], y: &mut [f32]) {
    let v = x.load(arange::<8>());
    y.store(0, v.sum::<1>());
}

fn main() {}

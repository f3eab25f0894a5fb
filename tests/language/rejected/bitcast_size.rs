use tile::prelude::*;

#[tile::jit]
fn kernel(x: &[f32], y: &mut [f32]) {
    let v = x.load(arange::<8>());
    y.store(arange::<8>(), v.bitcast::<u64>().cast());
}

fn main() {}

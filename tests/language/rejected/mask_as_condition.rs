use tile::prelude::*;

#[tile::jit]
fn kernel(x: &[f32], y: &mut [f32]) {
    let v = x.load(arange::<8>());
    if v > 0.0 {
        y.store(0, 1.0);
    }
}

fn main() {}

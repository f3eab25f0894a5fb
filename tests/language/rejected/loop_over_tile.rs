use tile::prelude::*;

#[tile::jit]
fn kernel(x: &[f32], y: &mut [f32]) {
    let v = x.load(arange::<8>());
    for element in v {
        y.store(0, element);
    }
}

fn main() {}

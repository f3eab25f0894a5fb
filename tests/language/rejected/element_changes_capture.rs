use tile::prelude::*;

#[tile::jit]
fn kernel(x: &mut [i64]) {
    let mut total = scalar(0i64);
    arange::<4>().map_elementwise(|at| total += at);
    x.store(0, total);
}

fn main() {}

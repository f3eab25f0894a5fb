use tile::prelude::*;

#[tile::jit]
fn kernel(x: &Tensor<i8, shape![16, 16]>) {
    let v = x.load((.., ..));
    dot(v, v);
}

fn main() {}

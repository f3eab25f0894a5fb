use tile::prelude::*;

#[tile::jit]
fn kernel(x: &Tensor<i8, shape![16, 16]>) {
    let v = x.load((.., ..));
    let _ = zeros::<f32, shape![16, 16]>().add_dot(v, v);
}

fn main() {}

use tile::prelude::*;

#[tile::jit]
fn kernel<M: Dim, N: Dim, const BM: usize, const BN: usize>(
    x: &Tensor<f32, (M, N)>,
    y: &mut Tensor<f32, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let v = x.load((m, n));
    y.store((m, n), dot(v, v));
}

fn main() {}

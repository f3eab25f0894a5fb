use tile::prelude::*;

#[tile::jit]
fn kernel<M: Dim, N: Dim, const BM: usize, const BN: usize>(
    x: &Tensor<f32, (M, N)>,
    y: &mut Tensor<f32, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    y.store((m, n), 1.0);
    x.load((n, m));
}

fn main() {}

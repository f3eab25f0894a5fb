//! A fused kernel whose gradient the compiler derives. `tile_example.train` trains with it.

use tile::prelude::*;

/// Normalises each row by its root mean square, scales it by `weight`, and gates it by SiLU of `gate`.
#[tile::python(T = [f32, f16, bf16], returns = [out])]
#[tile::autotune(BR = [1, 4], warps = [4, 8], key = [N])]
#[tile::derive(BN = snug(N))]
#[tile::jit]
pub fn gated_norm<T: Float, R: Dim, N: Dim, const BR: usize, const BN: usize>(
    x: &Tensor<T, (R, N)>,
    gate: &Tensor<T, (R, N)>,
    weight: &Tensor<T, (N,)>,
    out: &mut Tensor<T, (R, N)>,
) {
    let (r, n) = (R::program_tile::<BR>(0), N::whole::<BN>());
    let (v, g) = (x.load((r, n)).cast::<f32>(), gate.load((r, n)).cast::<f32>());
    let scale = ((v * v).sum::<1>() / N::len() as f32 + 1e-6).rsqrt();
    out.store((r, n), (v * scale * weight.load(n).cast::<f32>() * g * g.sigmoid()).cast());
}

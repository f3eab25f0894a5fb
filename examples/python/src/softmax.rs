//! Softmax with its own rule for its gradient, which reads the output where a derived one would read the input.

use tile::prelude::*;

/// The softmax of each row.
#[tile::python(T = [f32, f16, bf16], returns = [out])]
#[tile::autotune(BR = [1, 4], warps = [4, 8], key = [N])]
#[tile::derive(BN = snug(N))]
#[tile::gradient(softmax_backward(out, d_out, d_x).launch(stream))]
#[tile::jit]
pub fn softmax<T: Float, R: Dim, N: Dim, const BR: usize, const BN: usize>(
    x: &Tensor<T, (R, N)>,
    out: &mut Tensor<T, (R, N)>,
) {
    let at = (R::program_tile::<BR>(0), N::whole::<BN>());
    let v = x.load(at).cast::<f32>();
    let e = (v - v.amax::<1>()).exp();
    out.store(at, (e / e.sum::<1>()).cast());
}

/// The gradient of softmax's input, from its output `y` and the gradient `dy` of that.
#[tile::python(T = [f32, f16, bf16], returns = [out])]
#[tile::autotune(BR = [1, 4], warps = [4, 8], key = [N])]
#[tile::derive(BN = snug(N))]
#[tile::jit]
pub fn softmax_backward<T: Float, R: Dim, N: Dim, const BR: usize, const BN: usize>(
    y: &Tensor<T, (R, N)>,
    dy: &Tensor<T, (R, N)>,
    out: &mut Tensor<T, (R, N)>,
) {
    let at = (R::program_tile::<BR>(0), N::whole::<BN>());
    let (y, dy) = (y.load(at).cast::<f32>(), dy.load(at).cast::<f32>());
    out.store(at, (y * (dy - (y * dy).sum::<1>())).cast());
}

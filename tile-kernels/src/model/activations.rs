//! Activations, element by element.

use super::epilogue::{Epilogue, Gelu, GeluTanh};
use tile::prelude::*;

/// `out = x * (1 + erf(x / √2)) / 2`.
#[tile::autotune(B = [1024, 2048, 4096], warps = [4, 8], key = [N])]
#[tile::jit]
pub fn gelu<T: Float, N: Dim, const B: usize>(x: &Tensor<T, (N,)>, out: &mut Tensor<T, (N,)>) {
    let n = N::program_tile::<B>(0);
    out.store(n, Gelu::apply(x.load(n).cast(), zeros()).cast());
}

/// The approximation of [`gelu()`] through `tanh`, which GPT-2 and Gemma were trained with.
#[tile::autotune(B = [1024, 2048, 4096], warps = [4, 8], key = [N])]
#[tile::jit]
pub fn gelu_tanh<T: Float, N: Dim, const B: usize>(x: &Tensor<T, (N,)>, out: &mut Tensor<T, (N,)>) {
    let n = N::program_tile::<B>(0);
    out.store(n, GeluTanh::apply(x.load(n).cast(), zeros()).cast());
}

/// `out = gate * sigmoid(gate) * up`.
#[tile::autotune(B = [1024, 2048, 4096], warps = [4, 8], key = [N])]
#[tile::jit(fast_math)]
pub fn swiglu<T: Float, N: Dim, const B: usize>(
    gate: &Tensor<T, (N,)>,
    up: &Tensor<T, (N,)>,
    out: &mut Tensor<T, (N,)>,
) {
    let n = N::program_tile::<B>(0);
    let (g, u) = (gate.load(n).cast::<f32>(), up.load(n).cast::<f32>());
    out.store(n, (g * g.sigmoid() * u).cast());
}

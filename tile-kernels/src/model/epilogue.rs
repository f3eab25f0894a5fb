//! What [`matmul_with`](super::matmul_with()) does to its sums before it stores them.

use std::f32::consts::FRAC_1_SQRT_2;
use tile::prelude::*;

/// Element-wise work that is fused into a matrix product. Implement it for a type of your own.
pub trait Epilogue {
    /// The outputs for a tile of sums, which include the bias. `other` holds the same places of the
    /// launch's `other` tensor, or zeros without one.
    fn apply<S: Shape>(sums: Tile<f32, S>, other: Tile<f32, S>) -> Tile<f32, S>;
}

/// The sums as they are.
#[derive(Clone, Copy, Debug)]
pub struct Identity;

impl Epilogue for Identity {
    fn apply<S: Shape>(sums: Tile<f32, S>, _: Tile<f32, S>) -> Tile<f32, S> {
        sums
    }
}

/// The sums plus `other`.
#[derive(Clone, Copy, Debug)]
pub struct Residual;

impl Epilogue for Residual {
    #[tile::func]
    fn apply<S: Shape>(sums: Tile<f32, S>, other: Tile<f32, S>) -> Tile<f32, S> {
        sums + other
    }
}

/// [`gelu`](super::gelu()) of the sums.
#[derive(Clone, Copy, Debug)]
pub struct Gelu;

impl Epilogue for Gelu {
    #[tile::func]
    fn apply<S: Shape>(sums: Tile<f32, S>, _: Tile<f32, S>) -> Tile<f32, S> {
        let half = sums * 0.5;
        half + half * (sums * FRAC_1_SQRT_2).erf()
    }
}

/// [`gelu_tanh`](super::gelu_tanh()) of the sums.
#[derive(Clone, Copy, Debug)]
pub struct GeluTanh;

impl Epilogue for GeluTanh {
    #[tile::func]
    fn apply<S: Shape>(sums: Tile<f32, S>, _: Tile<f32, S>) -> Tile<f32, S> {
        // `(1 + tanh(u)) / 2` is `sigmoid(2 u)`, whose fast form is right to twice as many bits.
        sums * (sums * (sums * sums * 0.071_354_816 + 1.595_769_1)).fast_sigmoid()
    }
}

//! From pixels to planes of floats, which the library convolves, and back.
//!
//! Pixels have `C` channels, of which the last is alpha if `C` is even. `white` is their largest value.

use tile::prelude::*;

/// Makes a plane of each channel, from 0 to 1, with the edge pixels repeated `margin` times around it.
/// Colours are multiplied by alpha, so that those of hidden pixels do not spread.
#[tile::jit(BR = 8, BC = 128)]
pub fn unpack<
    T: Int,
    H: Dim,
    W: Dim,
    R: Dim,
    S: Dim,
    const C: usize,
    const BR: usize,
    const BC: usize,
>(
    pixels: &Tensor<T, (H, W, C)>,
    planes: &mut Tensor<f32, (C, R, S)>,
    margin: usize,
    white: f32,
) {
    let (r, s) = (R::program_tile::<BR>(0), S::program_tile::<BC>(1));
    let y = (r.index() - margin).clamp(0, H::len() - 1);
    let x = (s.index() - margin).clamp(0, W::len() - 1);
    let channel = |c: usize| pixels.load((y, x, c)).cast::<f32>() / white;
    for c in unroll(0..C) {
        let is_weighted = C % 2 == 0 && c < C - 1;
        planes.store((c, r, s), if is_weighted { channel(c) * channel(C - 1) } else { channel(c) });
    }
}

/// What becomes of the planes that [`pack`] is given.
pub trait Effect {
    /// Whether alpha comes from the first planes, and not from the pixels.
    const FILTERS_ALPHA: bool = false;

    /// A colour, from its old value, its two planes, and the first planes' alpha.
    fn colour<S: Shape>(
        old: Tile<f32, S>,
        planes: [Tile<f32, S>; 2],
        alpha: Tile<f32, S>,
    ) -> Tile<f32, S>;
}

/// The first planes are blurred.
pub struct Blur;

impl Effect for Blur {
    const FILTERS_ALPHA: bool = true;

    #[tile::func]
    fn colour<S: Shape>(
        old: Tile<f32, S>,
        planes: [Tile<f32, S>; 2],
        alpha: Tile<f32, S>,
    ) -> Tile<f32, S> {
        (alpha > 0.0).select(planes[0] / alpha, old)
    }
}

/// An unsharp mask: it adds what a blur would take away.
pub struct Sharpen;

impl Effect for Sharpen {
    fn colour<S: Shape>(
        old: Tile<f32, S>,
        planes: [Tile<f32, S>; 2],
        alpha: Tile<f32, S>,
    ) -> Tile<f32, S> {
        old * 2.0 - Blur::colour(old, planes, alpha)
    }
}

/// The planes are the slopes across and down.
pub struct Edge;

impl Effect for Edge {
    fn colour<S: Shape>(
        _: Tile<f32, S>,
        [a, b]: [Tile<f32, S>; 2],
        _: Tile<f32, S>,
    ) -> Tile<f32, S> {
        (a * a + b * b).sqrt()
    }
}

/// Replaces the pixels with an effect of two sets of planes.
#[tile::jit(BR = 8, BC = 128)]
pub fn pack<E: Effect, T: Int, H: Dim, W: Dim, const C: usize, const BR: usize, const BC: usize>(
    first: &Tensor<f32, (C, H, W)>,
    second: &Tensor<f32, (C, H, W)>,
    pixels: &mut Tensor<T, (H, W, C)>,
    white: f32,
) {
    let (y, x) = (H::program_tile::<BR>(0), W::program_tile::<BC>(1));
    let has_alpha = C % 2 == 0;
    let alpha = if has_alpha { first.load((C - 1, y, x)) } else { full::<f32, (BR, BC)>(1.0) };
    // A cast to an integer saturates.
    let round = |value: Tile<f32, (BR, BC)>| (value * white + 0.5).cast::<T>();
    for c in unroll(0..C - usize::from(has_alpha)) {
        let old = pixels.load((y, x, c)).cast::<f32>() / white;
        let planes = [first, second].map(|planes| planes.load((c, y, x)));
        pixels.store((y, x, c), round(E::colour(old, planes, alpha)));
    }
    if has_alpha && E::FILTERS_ALPHA {
        pixels.store((y, x, C - 1), round(alpha));
    }
}

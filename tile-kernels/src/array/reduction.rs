//! Reductions along one axis. A long axis with few results is cut into parts, which a second launch
//! folds. The cuts depend on the shape and strides alone, so float sums are the same in every run.

use crate::axes::{Axes, RANK, counting, padded, position, tile_count, tile_size};
use crate::function::{Cast, Transform};
use crate::operator::Combine;
use crate::refusal::{refusal, shape_of};
use crate::{Item, Operator, Source};
use tile::Result;
use tile::argument::RankedMut;
use tile::prelude::*;

/// The elements of a tile, if there are that many.
const TILE: usize = 8192;
/// An axis is cut into no more parts than make this many programs. The kernels take no further `splits`, so the
/// order of a sum depends on the shape alone.
const PROGRAMS: usize = 16384;
/// The tiles of the shortest part.
const MIN_ITERATIONS: usize = 2;

#[tile::jit(grid = A * B * C * D * M.div_ceil(BM) * Parts, warps = 8, splits = 1)]
#[tile::derive(COUNTING = counting([A, B, C, D, M.div_ceil(BM), Parts]))]
fn fold_parts<
    T: Item,
    P: Elem + Item,
    F: Transform<T, P>,
    S: Elem + Item,
    O: Combine<S>,
    U: Item,
    A: Dim,
    B: Dim,
    C: Dim,
    D: Dim,
    M: Dim,
    K: Dim,
    Parts: Dim,
    const COUNTING: usize,
    const BM: usize,
    const BK: usize,
>(
    x: &Tensor<T, (A, B, C, D, M, K)>,
    param: P,
    identity: S,
    iterations: usize,
    out: &mut Tensor<U, (A, B, C, D, M, Parts)>,
) {
    let grid = [A::len(), B::len(), C::len(), D::len(), tile_count::<M, BM>(), Parts::len()];
    let [a, b, c, d, m, part] = position(grid, COUNTING);
    let (m, start) = (M::tile::<BM>(m * BM), part * iterations * BK);
    let mut total = full::<S, (BM, One)>(identity);
    for k in K::tiles::<BK>().from(start).until(start + iterations * BK) {
        let own = F::apply(x.load((a, b, c, d, m, k)), param).cast::<S>();
        total = O::each(total, O::rows(own));
    }
    out.store((a, b, c, d, m, part), total.squeeze::<1>().cast());
}

/// Finds the least radix of each part. With `origins`, `x` holds what an earlier launch found.
#[tile::jit(grid = A * B * C * D * M.div_ceil(BM) * Parts, warps = 8, splits = 1)]
#[tile::derive(COUNTING = counting([A, B, C, D, M.div_ceil(BM), Parts]))]
fn search_parts<
    T: Item,
    P: Elem + Item,
    F: Transform<T, P, Output = U>,
    U: Item<Word = W>,
    W: Item + Int,
    A: Dim,
    B: Dim,
    C: Dim,
    D: Dim,
    M: Dim,
    K: Dim,
    Parts: Dim,
    const COUNTING: usize,
    const BM: usize,
    const BK: usize,
    const GREATEST: bool,
>(
    x: &Tensor<T, (A, B, C, D, M, K)>,
    origins: Option<&Tensor<i64, (A, B, C, D, M, K)>>,
    param: P,
    iterations: usize,
    radixes: Option<&mut Tensor<W, (A, B, C, D, M, Parts)>>,
    out: &mut Tensor<i64, (A, B, C, D, M, Parts)>,
) {
    let grid = [A::len(), B::len(), C::len(), D::len(), tile_count::<M, BM>(), Parts::len()];
    let [a, b, c, d, m, part] = position(grid, COUNTING);
    let (m, start) = (M::tile::<BM>(m * BM), part * iterations * BK);
    let worst = !zeros::<W, ()>();
    let mut best = full::<W, (BM,)>(worst);
    let mut found = full::<i64, (BM,)>((K::len() > 0).select(start, -1));
    for k in K::tiles::<BK>().from(start).until(start + iterations * BK) {
        let radix = U::radix(F::apply(x.load((a, b, c, d, m, k)), param), GREATEST);
        let (least, at) = radix.amin_with_index::<1>();
        found = (least.squeeze::<1>() < best).select(k.start() + at.squeeze::<1>(), found);
        best = best.min(least.squeeze::<1>());
    }
    if let Some(origins) = origins {
        found = origins.gather((a, b, c, d, m, found));
    }
    if let Some(radixes) = radixes {
        radixes.store((a, b, c, d, m, part), best);
    }
    out.store((a, b, c, d, m, part), found);
}

/// How programs share a tensor whose last axis is folded.
struct Cut {
    tile: [usize; 2],
    /// The tiles of each part.
    iterations: usize,
    /// The shape of the parts' results.
    parts: [usize; RANK],
}

impl Cut {
    fn new(shape: [usize; RANK], strides: [isize; RANK], may_split: bool) -> Cut {
        let ([.., rows, len], [.., across, along]) = (shape, strides.map(isize::unsigned_abs));
        let tile = if rows > 1 && across < along {
            let height = tile_size(rows, 128);
            [height, tile_size(len, TILE / 2 / height)]
        } else {
            let width = tile_size(len.max(if rows > 1 { 1 } else { 256 }), TILE);
            [tile_size(rows, (TILE / 2 / width).clamp(1, 256)), width]
        };
        let programs = shape[..RANK - 2].iter().product::<usize>() * rows.div_ceil(tile[0]);
        let most = if may_split { (PROGRAMS / programs.max(1)).max(1) } else { 1 };
        let tiles = len.div_ceil(tile[1]).max(1);
        let iterations = tiles.div_ceil(most).max(MIN_ITERATIONS);
        let mut parts = shape;
        parts[RANK - 1] = tiles.div_ceil(iterations);
        Cut { tile, iterations, parts }
    }

    fn is_whole(&self) -> bool {
        self.parts[RANK - 1] == 1
    }
}

/// `x` with the axis last, and `out` with an axis of 1 in its place.
fn arranged<'a, 'b, T: Item, U: Item, const R: usize, const Q: usize>(
    x: View<'a, T, R>,
    axis: usize,
    out: ViewMut<'b, U, Q>,
) -> Result<(View<'a, T, RANK>, ViewMut<'b, U, RANK>)> {
    const { assert!(Q + 1 == R, "the output of a reduction has one axis fewer than its input") };
    let (shape, found) = (shape_of(&x)?, shape_of(&out)?);
    if axis >= R {
        return Err(refusal(format!("an input of shape {shape:?} has no axis {axis}")));
    }
    let mut order = std::array::from_fn(|axis| axis);
    order[axis..].rotate_left(1);
    let mut moved = order.map(|axis| shape[axis]);
    if moved[..Q] != found {
        return Err(refusal(format!(
            "reducing axis {axis} of {shape:?} gives the shape {:?}, and `out` has {found:?}",
            &moved[..Q]
        )));
    }
    let x = x.permute(order).reshape(padded(&moved))?;
    moved[Q] = 1;
    let out = out.reshape_mut(padded(&moved))?;
    let axes = Axes::new(x.shape(), &[x.strides(), out.strides()], RANK - 1);
    Ok((axes.view(x)?, axes.view_mut(out)?))
}

/// Folds one axis of `x`, which `out` lacks. An empty axis gives the identity.
pub fn reduce_axis<X: Source<R>, O: Operator<X::Item>, const R: usize, const Q: usize>(
    stream: &Stream,
    x: X,
    axis: usize,
    operator: O,
    out: &mut impl RankedMut<X::Item, Q>,
) -> Result<()> {
    let ((x, param), identity) = (x.parts(), operator.identity());
    let (x, mut out) = arranged(x, axis, out.as_view_mut())?;
    let cut @ Cut { tile: [rows, width], iterations, parts } =
        Cut::new(x.shape(), x.strides(), true);
    if cut.is_whole() {
        let kernel = fold_parts::<_, _, X::Transform, _, O::Combine, _>;
        return kernel(&x, param, identity, iterations, &mut out, rows, width).launch(stream);
    }
    let mut parts = stream.scratch::<O::State, RANK>(parts)?;
    let kernel = fold_parts::<_, _, X::Transform, _, O::Combine, _>;
    kernel(&x, param, identity, iterations, &mut parts.view_mut(), rows, width).launch(stream)?;
    let Cut { tile: [rows, width], iterations, .. } =
        Cut::new(parts.shape(), parts.strides(), false);
    let kernel = fold_parts::<_, _, Cast<O::State>, _, O::Combine, _>;
    kernel(&parts.view(), false, identity, iterations, &mut out, rows, width).launch(stream)
}

fn search_axis<X: Source<R>, const R: usize, const Q: usize>(
    stream: &Stream,
    x: X,
    axis: usize,
    greatest: bool,
    out: ViewMut<i64, Q>,
) -> Result<()> {
    let (x, param) = x.parts();
    let (x, mut out) = arranged(x, axis, out)?;
    let cut @ Cut { tile: [rows, width], iterations, parts } =
        Cut::new(x.shape(), x.strides(), true);
    if cut.is_whole() {
        let kernel = search_parts::<_, _, X::Transform, _, _>;
        return kernel(&x, None, param, iterations, None, &mut out, rows, width, greatest)
            .launch(stream);
    }
    let (mut radixes, mut origins) = (stream.scratch(parts)?, stream.scratch(parts)?);
    let (kernel, found) = (search_parts::<_, _, X::Transform, _, _>, &mut origins.view_mut());
    kernel(&x, None, param, iterations, Some(&mut radixes), found, rows, width, greatest)
        .launch(stream)?;
    let Cut { tile: [rows, width], iterations, .. } = Cut::new(parts, origins.strides(), false);
    let kernel = search_parts::<_, _, Cast<<X::Item as Item>::Word>, _, _>;
    kernel(&radixes.view(), Some(&origins), false, iterations, None, &mut out, rows, width, false)
        .launch(stream)
}

/// Where the least element is along one axis, which `out` lacks.
///
/// It takes the first of equals, skips NaN, and counts -0.0 as less than 0.0. All NaN gives 0, and an
/// empty axis -1.
pub fn argmin_axis<const R: usize, const Q: usize>(
    stream: &Stream,
    x: impl Source<R>,
    axis: usize,
    out: &mut impl RankedMut<i64, Q>,
) -> Result<()> {
    search_axis(stream, x, axis, false, out.as_view_mut())
}

/// As [`argmin_axis`], for the greatest.
pub fn argmax_axis<const R: usize, const Q: usize>(
    stream: &Stream,
    x: impl Source<R>,
    axis: usize,
    out: &mut impl RankedMut<i64, Q>,
) -> Result<()> {
    search_axis(stream, x, axis, true, out.as_view_mut())
}

//! Element-wise work with broadcasting. One kernel does it all, on up to three inputs.

use crate::axes::{Axes, RANK, counting, padded, position, tile_count, tile_size};
use crate::function::{Pure, Transform, User};
use crate::refusal::shape_of;
use crate::{Item, Map, Source};
use std::marker::PhantomData;
use tile::Result;
use tile::argument::{Ranked, RankedMut};
use tile::prelude::*;

const TILE: usize = 2048;
/// The height and width of a tile whose operands run along different axes.
const TRANSPOSED_SIZE: usize = 64;

/// Makes an output of each input, of what the output held, and of one run-time value.
trait Function<X, Y, Z, P, U> {
    fn apply<S: Shape>(inputs: Inputs<X, Y, Z, S>, old: Tile<U, S>, param: Scalar<P>)
    -> Tile<U, S>;
}

/// An input that is absent has zeros.
type Inputs<X, Y, Z, S> = (Tile<X, S>, Tile<Y, S>, Tile<Z, S>);

/// One way to call the function `F`.
struct Form<F, const INPUTS: usize>(PhantomData<F>);

/// The function `F` of the output and one input.
struct InPlace<F>(PhantomData<F>);

impl<U: Item> Function<bool, bool, bool, U, U> for Form<(), 0> {
    fn apply<S: Shape>(
        _: Inputs<bool, bool, bool, S>,
        _: Tile<U, S>,
        value: Scalar<U>,
    ) -> Tile<U, S> {
        value.broadcast()
    }
}

impl<X, P, F: Transform<X, P>> Function<X, bool, bool, P, F::Output> for Form<F, 1> {
    fn apply<S: Shape>(
        (x, ..): Inputs<X, bool, bool, S>,
        _: Tile<F::Output, S>,
        param: Scalar<P>,
    ) -> Tile<F::Output, S> {
        F::apply(x, param)
    }
}

impl<X: Item, Y: Item, U: Item, F> Function<X, Y, bool, bool, U> for Form<F, 2>
where
    F: Pure + Fn(Scalar<X>, Scalar<Y>) -> Scalar<U>,
{
    fn apply<S: Shape>(
        (x, y, _): Inputs<X, Y, bool, S>,
        _: Tile<U, S>,
        _: Scalar<bool>,
    ) -> Tile<U, S> {
        (x, y).map_elementwise(|(x, y)| User::<F>::function()(x, y))
    }
}

impl<X: Item, Y: Item, Z: Item, U: Item, F> Function<X, Y, Z, bool, U> for Form<F, 3>
where
    F: Pure + Fn(Scalar<X>, Scalar<Y>, Scalar<Z>) -> Scalar<U>,
{
    fn apply<S: Shape>(inputs: Inputs<X, Y, Z, S>, _: Tile<U, S>, _: Scalar<bool>) -> Tile<U, S> {
        inputs.map_elementwise(|(x, y, z)| User::<F>::function()(x, y, z))
    }
}

impl<X, P, G: Transform<X, P>, U: Item, F> Function<X, bool, bool, P, U> for InPlace<(G, F)>
where
    F: Pure + Fn(Scalar<U>, Scalar<G::Output>) -> Scalar<U>,
{
    fn apply<S: Shape>(
        (x, ..): Inputs<X, bool, bool, S>,
        old: Tile<U, S>,
        param: Scalar<P>,
    ) -> Tile<U, S> {
        (old, G::apply(x, param)).map_elementwise(|(old, x)| User::<F>::function()(old, x))
    }
}

#[tile::jit(grid = A * B * C * D * M.div_ceil(BM) * N.div_ceil(BN))]
#[tile::derive(COUNTING = counting([A, B, C, D, M.div_ceil(BM), N.div_ceil(BN)]).max(1))]
fn each_element<
    F: Function<X, Y, Z, P, U>,
    X: Item,
    Y: Item,
    Z: Item,
    P: Elem + Item,
    U: Item,
    A: Dim,
    B: Dim,
    C: Dim,
    D: Dim,
    M: Dim,
    N: Dim,
    const COUNTING: usize,
    const BM: usize,
    const BN: usize,
>(
    x: Option<&Tensor<X, (A, B, C, D, M, N)>>,
    y: Option<&Tensor<Y, (A, B, C, D, M, N)>>,
    z: Option<&Tensor<Z, (A, B, C, D, M, N)>>,
    param: P,
    out: &mut Tensor<U, (A, B, C, D, M, N)>,
) {
    let grid =
        [A::len(), B::len(), C::len(), D::len(), tile_count::<M, BM>(), tile_count::<N, BN>()];
    let [a, b, c, d, m, n] = position(grid, COUNTING);
    let at = (a, b, c, d, M::tile::<BM>(m * BM), N::tile::<BN>(n * BN));
    let inputs = (
        x.map_or_else(zeros, |x| x.load(at)),
        y.map_or_else(zeros, |y| y.load(at)),
        z.map_or_else(zeros, |z| z.load(at)),
    );
    // A function that ignores the old output leaves this load unused, and it is removed.
    let new = F::apply(inputs, out.load(at), param);
    out.store(at, new);
}

/// An order of the axes that ends in the tile's two, and the tile's sizes.
fn tiling(shape: [usize; RANK], strides: &[[isize; RANK]]) -> ([usize; RANK], [usize; 2]) {
    let last = RANK - 1;
    let fastest = |strides: &[isize; RANK]| {
        let moving = (0..RANK).rev().filter(|&axis| shape[axis] > 1 && strides[axis] != 0);
        moving.min_by_key(|&axis| strides[axis].unsigned_abs())
    };
    let crossing = strides.iter().filter_map(fastest).find(|&axis| axis != last && shape[last] > 1);
    let is_transposed = crossing
        .is_some_and(|axis| strides.iter().any(|own| own[last] != 0 && fastest(own) == Some(axis)));
    let width = match shape[..last].iter().all(|&extent| extent == 1) {
        true => TILE,
        false => tile_size(shape[last], if is_transposed { TRANSPOSED_SIZE } else { TILE }),
    };
    let most = if is_transposed { 2 * TILE } else { TILE } / width;
    let fullest = (0..last).max_by_key(|&axis| shape[axis].min(most)).unwrap_or(0);
    let rows = crossing.filter(|_| is_transposed).unwrap_or(fullest);
    let mut order = std::array::from_fn(|axis| axis);
    order.swap(rows, last - 1);
    (order, [tile_size(shape[rows], most), width])
}

/// An input, repeated to the shape of an output.
fn fitted<'a, T: Item, U: Item, const Q: usize, const R: usize>(
    x: View<'a, T, Q>,
    out: &impl Ranked<U, R>,
) -> Result<Option<View<'a, T, RANK>>> {
    let shape = shape_of(out)?;
    x.broadcast(shape)?.reshape(padded(&shape)).map(Some)
}

fn whole<U: Item, const R: usize>(out: &mut impl RankedMut<U, R>) -> Result<ViewMut<'_, U, RANK>> {
    let shape = padded(&out.as_view().shape());
    out.as_view_mut().reshape_mut(shape)
}

fn launch<F: Function<X, Y, Z, P, U>, X: Item, Y: Item, Z: Item, P: Item, U: Item>(
    stream: &Stream,
    x: Option<View<X, RANK>>,
    y: Option<View<Y, RANK>>,
    z: Option<View<Z, RANK>>,
    param: P,
    out: ViewMut<U, RANK>,
) -> Result<()> {
    let strides = |out: &ViewMut<U, RANK>,
                   x: Option<View<X, RANK>>,
                   y: Option<View<Y, RANK>>,
                   z: Option<View<Z, RANK>>| {
        let inputs = [x.map(|x| x.strides()), y.map(|y| y.strides()), z.map(|z| z.strides())];
        Vec::from_iter([out.strides()].into_iter().chain(inputs.into_iter().flatten()))
    };
    let axes = Axes::new(out.shape(), &strides(&out, x, y, z), RANK);
    let x = x.map(|x| axes.view(x)).transpose()?;
    let y = y.map(|y| axes.view(y)).transpose()?;
    let z = z.map(|z| axes.view(z)).transpose()?;
    let out = axes.view_mut(out)?;
    let (order, [rows, width]) = tiling(axes.shape, &strides(&out, x, y, z));
    each_element::<F, X, Y, Z, P, U>(
        x.map(|x| x.permute(order)).as_ref().map(|x| x as _),
        y.map(|y| y.permute(order)).as_ref().map(|y| y as _),
        z.map(|z| z.permute(order)).as_ref().map(|z| z as _),
        param,
        &mut out.permute_mut(order),
        rows,
        width,
    )
    .launch(stream)
}

/// Sets every element of `out`.
pub fn fill<U: Item, const R: usize>(
    stream: &Stream,
    value: U,
    out: &mut impl RankedMut<U, R>,
) -> Result<()> {
    launch::<Form<(), 0>, _, _, _, _, _>(stream, None, None, None, value, whole(out)?)
}

/// Copies `x`, which broadcasts, between any views. With `x.cast()` it converts.
pub fn copy<X: Source<Q>, const Q: usize, const R: usize>(
    stream: &Stream,
    x: X,
    out: &mut impl RankedMut<X::Item, R>,
) -> Result<()> {
    let (x, param) = x.parts();
    let x = fitted(x, out)?;
    launch::<Form<X::Transform, 1>, _, _, _, _, _>(stream, x, None, None, param, whole(out)?)
}

/// `out = function(x)` for each element. `x` broadcasts.
pub fn transform<X: Item, U: Item, const Q: usize, const R: usize>(
    stream: &Stream,
    x: &impl Ranked<X, Q>,
    function: impl Pure + Fn(Scalar<X>) -> Scalar<U>,
    out: &mut impl RankedMut<U, R>,
) -> Result<()> {
    copy(stream, x.map(function), out)
}

/// `out = function(x, y)` for each element. Both broadcast.
pub fn transform2<X: Item, Y: Item, U: Item, F, const P: usize, const Q: usize, const R: usize>(
    stream: &Stream,
    x: &impl Ranked<X, P>,
    y: &impl Ranked<Y, Q>,
    _function: F,
    out: &mut impl RankedMut<U, R>,
) -> Result<()>
where
    F: Pure + Fn(Scalar<X>, Scalar<Y>) -> Scalar<U>,
{
    let () = F::CAPTURES_NOTHING;
    let (x, y) = (fitted(x.as_view(), out)?, fitted(y.as_view(), out)?);
    launch::<Form<F, 2>, _, _, _, _, _>(stream, x, y, None, false, whole(out)?)
}

/// `out = function(x, y, z)` for each element. All three broadcast.
pub fn transform3<
    X: Item,
    Y: Item,
    Z: Item,
    U: Item,
    F: Pure + Fn(Scalar<X>, Scalar<Y>, Scalar<Z>) -> Scalar<U>,
    const O: usize,
    const P: usize,
    const Q: usize,
    const R: usize,
>(
    stream: &Stream,
    x: &impl Ranked<X, O>,
    y: &impl Ranked<Y, P>,
    z: &impl Ranked<Z, Q>,
    _function: F,
    out: &mut impl RankedMut<U, R>,
) -> Result<()> {
    let () = F::CAPTURES_NOTHING;
    let (x, y) = (fitted(x.as_view(), out)?, fitted(y.as_view(), out)?);
    let z = fitted(z.as_view(), out)?;
    launch::<Form<F, 3>, _, _, _, _, _>(stream, x, y, z, false, whole(out)?)
}

/// `out = function(out, x)` for each element, in place. `x` broadcasts.
pub fn update<X: Source<Q>, U: Item, F, const Q: usize, const R: usize>(
    stream: &Stream,
    x: X,
    _function: F,
    out: &mut impl RankedMut<U, R>,
) -> Result<()>
where
    F: Pure + Fn(Scalar<U>, Scalar<X::Item>) -> Scalar<U>,
{
    let () = F::CAPTURES_NOTHING;
    let (x, param) = x.parts();
    let x = fitted(x, out)?;
    launch::<InPlace<(X::Transform, F)>, _, _, _, _, _>(stream, x, None, None, param, whole(out)?)
}

//! Reductions and scans of segments that offsets mark out. Each segment has one program.

use crate::function::Transform;
use crate::operator::Combine;
use crate::refusal::{refusal, shape_of};
use crate::{Item, Operator, Source};
use tile::Result;
use tile::argument::{Ranked, RankedMut};
use tile::prelude::*;

#[tile::jit(grid = Ends - 1)]
fn fold_segments<
    T: Item,
    P: Elem + Item,
    F: Transform<T, P>,
    A: Elem + Item,
    O: Combine<A>,
    U: Item,
    I: Int,
    N: Dim,
    Ends: Dim,
    Outputs: Dim,
    const B: usize,
    const SCANS: bool,
>(
    x: &Tensor<T, (N,)>,
    param: P,
    offsets: &Tensor<I, (Ends,)>,
    identity: A,
    out: &mut Tensor<U, (Outputs,)>,
) {
    let segment = program_id(0);
    let start = offsets.load(segment).cast::<i64>().clamp(0, N::len());
    let end = offsets.load(segment + 1).cast::<i64>().clamp(0, N::len());
    let mut total = identity;
    for n in N::tiles::<B>().from(start).until(end) {
        let is_inside = n.index() < end;
        let own = F::apply(x.load(n.when(is_inside)), param).cast::<A>();
        let own = is_inside.select(own, identity);
        if SCANS {
            let running = O::each(total.broadcast(), own.scan::<0>(O::pair));
            out.store(n.index().when(is_inside), running.cast());
        }
        total = O::pair(total, O::line(own));
    }
    if !SCANS {
        out.store(segment, total.cast());
    }
}

fn fold<X: Source<1>, I: Int, O: Operator<X::Item>>(
    stream: &Stream,
    x: X,
    offsets: View<I, 1>,
    operator: O,
    mut out: ViewMut<X::Item, 1>,
    scans: bool,
) -> Result<()> {
    let (x, param) = x.parts();
    let (len, ends) = (shape_of(&x)?[0], shape_of(&offsets)?[0]);
    let Some(segments) = ends.checked_sub(1) else {
        return Err(refusal("`offsets` is empty: it holds each segment's start, and the last end"));
    };
    let (wanted, found) = (if scans { len } else { segments }, shape_of(&out)?[0]);
    if found != wanted {
        return Err(refusal(format!(
            "`out` has {found} elements, and {len} in {segments} segments give {wanted} results"
        )));
    }
    let (tile, warps) = match len / segments.max(1) {
        ..=64 => (32, 1),
        65..=2048 => (256, 1),
        _ => (4096, 8),
    };
    let kernel = fold_segments::<_, _, X::Transform, _, O::Combine, _, _>;
    let launch = kernel(&x, param, &offsets, operator.identity(), &mut out, tile, scans);
    launch.warps(warps).launch(stream)
}

/// `out[s]` is the fold of `x[offsets[s]..offsets[s + 1]]`.
///
/// Offsets are clamped to `x`. A segment that is empty, or ends before it starts, gives the identity.
pub fn segmented_reduce<X: Source<1>, I: Int>(
    stream: &Stream,
    x: X,
    offsets: &impl Ranked<I, 1>,
    operator: impl Operator<X::Item>,
    out: &mut impl RankedMut<X::Item, 1>,
) -> Result<()> {
    fold(stream, x, offsets.as_view(), operator, out.as_view_mut(), false)
}

/// [`scan`](super::scan()) of each segment of [`segmented_reduce`], into the same places of `out`.
///
/// A place in no segment is left as it was, and one in several gets the value of any of them.
pub fn segmented_scan<X: Source<1>, I: Int>(
    stream: &Stream,
    x: X,
    offsets: &impl Ranked<I, 1>,
    operator: impl Operator<X::Item>,
    out: &mut impl RankedMut<X::Item, 1>,
) -> Result<()> {
    fold(stream, x, offsets.as_view(), operator, out.as_view_mut(), true)
}

//! Scans in one pass over the data.

use super::look_back::{lead, prefix, publish, slots, take_turn, to_words, width};
use crate::function::Transform;
use crate::operator::Combine;
use crate::{Item, Operator, Source};
use tile::Result;
use tile::argument::RankedMut;
use tile::prelude::*;

/// A program holds 32 KiB of running values.
const TILE_WORDS: usize = 8192;

#[tile::jit(grid = N.div_ceil(B), warps = 8)]
#[tile::derive(B = TILE_WORDS / width::<A>())]
fn scan_tiles<
    T: Item,
    P: Elem + Item,
    F: Transform<T, P>,
    A: Elem + Item,
    O: Combine<A>,
    U: Item,
    N: Dim,
    const B: usize,
    const SHIFT: usize,
>(
    x: &Tensor<T, (N,)>,
    param: P,
    identity: A,
    lead: usize,
    words: &mut [u64],
    out: &mut Tensor<U, (N,)>,
) {
    let turn = take_turn(words);
    let n = N::tile::<B>(turn * B);
    let own = F::apply(x.load(n - SHIFT), param).cast::<A>();
    x.prefetch(n.start() + lead, B);
    // What lies past the end reaches no output.
    let own = if SHIFT > 0 { (n.index() > 0).select(own, identity) } else { own };
    let total = O::line(own);
    publish(words, turn, &to_words(total));
    let running = own.scan::<0>(O::pair);
    let before = prefix::<A, O>(words, turn, total, identity);
    out.store(n, O::each(before.broadcast(), running).cast());
}

fn shifted_scan<X: Source<1>, O: Operator<X::Item>>(
    stream: &Stream,
    x: X,
    operator: O,
    mut out: ViewMut<X::Item, 1>,
    shift: usize,
) -> Result<()> {
    let ((x, param), width) = (x.parts(), width::<O::State>());
    let mut words = slots(stream, x.len().div_ceil(TILE_WORDS / width), width)?;
    let kernel = scan_tiles::<_, _, X::Transform, _, O::Combine, _>;
    kernel(&x, param, operator.identity(), lead::<X::Stored>(stream), &mut words, &mut out, shift)
        .launch(stream)
}

/// `out[i]` is the fold of `x[..=i]`. It reads `x` once, and gives the same floats in every run.
pub fn scan<X: Source<1>>(
    stream: &Stream,
    x: X,
    operator: impl Operator<X::Item>,
    out: &mut impl RankedMut<X::Item, 1>,
) -> Result<()> {
    shifted_scan(stream, x, operator, out.as_view_mut(), 0)
}

/// As [`scan`], but `out[i]` is the fold of `x[..i]`, so the first is the identity.
pub fn exclusive_scan<X: Source<1>>(
    stream: &Stream,
    x: X,
    operator: impl Operator<X::Item>,
    out: &mut impl RankedMut<X::Item, 1>,
) -> Result<()> {
    shifted_scan(stream, x, operator, out.as_view_mut(), 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Sum;
    use crate::function::Cast;

    #[test]
    fn elements_move_once_in_whole_vectors_and_stay_in_their_threads() -> Result<()> {
        let sim = Device::sim(Target::Sm90)?;
        let (x, mut out) = (sim.zeros([TILE_WORDS])?, sim.zeros([TILE_WORDS])?);
        let kernel = scan_tiles::<f32, _, Cast<f32>, f32, Sum, f32>;
        let total =
            kernel(&x, false, 0.0, 0, &mut slots(&sim, 1, 1)?, &mut out, 0).simulate(&sim)?.total;
        for traffic in [total.global_loads, total.global_stores] {
            assert_eq!(traffic.requests_by_width[&16], TILE_WORDS as u64 / 128);
            assert!(traffic.bytes < 4 * TILE_WORDS as u64 + 64);
        }
        assert!(total.shared_stores.bytes < 256, "{:?}", total.shared_stores);
        Ok(())
    }
}

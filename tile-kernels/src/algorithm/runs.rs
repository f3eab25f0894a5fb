//! Folds each run of equal keys, in one pass: a scan whose state counts the runs that have started.

use super::look_back::{earlier, from_words, pass_on, publish, slots, take_turn, to_words, width};
use crate::function::Transform;
use crate::operator::Combine;
use crate::{Item, Operator, Source};
use tile::Result;
use tile::argument::{Ranked, RankedMut};
use tile::prelude::*;

const TILE: usize = 2048;

/// How many runs start in a stretch of elements, and the fold of its last run.
type Runs<I, A> = (Scalar<I>, Scalar<A>);

fn join<I: Int, A: Item, O: Combine<A>>(first: Runs<I, A>, then: Runs<I, A>) -> Runs<I, A> {
    (first.0 + then.0, then.0.cast::<bool>().select(then.1, O::pair(first.1, then.1)))
}

fn words_of<A: Item>((starts, last): Runs<i64, A>) -> Vec<Scalar<u64>> {
    [vec![starts.cast()], to_words(last)].concat()
}

#[tile::jit(grid = N.div_ceil(TILE).max(1), warps = 8)]
fn fold_runs<
    T: Item,
    P: Elem + Item,
    F: Transform<T, P>,
    A: Elem + Item,
    O: Combine<A>,
    K: Item,
    U: Item,
    N: Dim,
    Outputs: Dim,
>(
    keys: &Tensor<K, (N,)>,
    x: &Tensor<T, (N,)>,
    param: P,
    identity: A,
    words: &mut [u64],
    out_keys: &mut Tensor<K, (Outputs,)>,
    out: &mut Tensor<U, (Outputs,)>,
    count: &mut [i64],
) {
    let turn = take_turn(words);
    let n = N::tile::<TILE>(turn * TILE);
    let key = keys.load(n);
    let is_first = n.valid() & ((key != keys.load(n - 1)) | (n.index() == 0));
    let is_last = n.valid() & ((key != keys.load(n + 1)) | (n.index() == N::len() - 1));
    let own = (is_first as i32, F::apply(x.load(n), param).cast::<A>());
    let (starts, last) = own.reduce::<0>(join::<i32, A, O>);
    let total = (starts as i64, last);
    publish(words, turn, &words_of(total));

    let (starts, running) = own.scan::<0>(join::<i32, A, O>);
    let (is_earlier, seen) = earlier(words, turn, 0..width::<A>() + 1);
    let lasts = is_earlier.select(from_words::<A>(&seen[1..]), identity);
    let before = (seen[0] as i64, lasts).reduce::<0>(join::<i64, A, O>);
    pass_on(words, turn, &words_of(join::<i64, A, O>(before, total)));

    let run = before.0 + starts as i64 - 1;
    let folds = (starts > 0).select(running, O::each(before.1.broadcast(), running));
    out_keys.store(run.when(is_first), key);
    out.store(run.when(is_last), folds.cast());
    if turn == num_programs(0) - 1 {
        count.store(0, before.0 + total.0);
    }
}

/// For each run of equal `keys`, writes its first key to `out_keys` and the fold of its elements of `x`
/// to `out`, and counts the runs.
///
/// Keys are compared as in [`unique`](super::unique). Runs that the outputs have no room for are
/// dropped, but counted.
pub fn reduce_by_key<K: Item, X: Source<1>, O: Operator<X::Item>>(
    stream: &Stream,
    keys: &impl Ranked<K, 1>,
    x: X,
    operator: O,
    out_keys: &mut impl RankedMut<K, 1>,
    out: &mut impl RankedMut<X::Item, 1>,
    count: &mut impl RankedMut<i64, 0>,
) -> Result<()> {
    let ((x, param), identity) = (x.parts(), operator.identity());
    let mut words = slots(stream, x.len().div_ceil(TILE).max(1), width::<O::State>() + 1)?;
    let kernel = fold_runs::<_, _, X::Transform, _, O::Combine, _, _>;
    kernel(keys, &x, param, identity, &mut words, out_keys, out, count).launch(stream)
}

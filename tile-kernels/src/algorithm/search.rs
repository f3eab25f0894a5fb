//! Binary search for many values at once.

use crate::function::Transform;
use crate::{Item, Source};
use tile::Result;
use tile::argument::{Ranked, RankedMut};
use tile::prelude::*;

#[tile::jit(B = 512)]
fn search<
    K: Item,
    T: Item,
    P: Elem + Item,
    F: Transform<T, P, Output = K>,
    Keys: Dim,
    N: Dim,
    const B: usize,
    const UPPER: bool,
>(
    sorted: &Tensor<K, (Keys,)>,
    x: &Tensor<T, (N,)>,
    param: P,
    out: &mut Tensor<i64, (N,)>,
) {
    let n = N::program_tile::<B>(0);
    let wanted = K::radix(F::apply(x.load(n), param), false);
    // Each answer is from `low` to `low + len`.
    let (mut low, mut len) = (zeros::<i64, (B,)>(), Keys::len());
    while len > 0 {
        let half = (len + 1) >> 1;
        let found = K::radix(sorted.load(low + half - 1), false);
        let is_before = if UPPER { found <= wanted } else { found < wanted };
        low += is_before.select(half, 0);
        len -= half;
    }
    out.store(n, low);
}

/// `out[i]` is the number of elements of `sorted` that come before `x[i]`: the first place where it
/// could be inserted. `sorted` is in the ascending order of [`sort`](super::sort()).
pub fn lower_bound<X: Source<1>>(
    stream: &Stream,
    sorted: &impl Ranked<X::Item, 1>,
    x: X,
    out: &mut impl RankedMut<i64, 1>,
) -> Result<()> {
    let (x, param) = x.parts();
    search::<_, _, _, X::Transform>(sorted, &x, param, out, false).launch(stream)
}

/// As [`lower_bound`], for the last such place: it counts the equal elements too.
pub fn upper_bound<X: Source<1>>(
    stream: &Stream,
    sorted: &impl Ranked<X::Item, 1>,
    x: X,
    out: &mut impl RankedMut<i64, 1>,
) -> Result<()> {
    let (x, param) = x.parts();
    search::<_, _, _, X::Transform>(sorted, &x, param, out, true).launch(stream)
}

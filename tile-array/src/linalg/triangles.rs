//! Triangular solves and Cholesky factors, each in one launch.
//!
//! A program is one warp, and finishes one block. It subtracts the products of the earlier blocks as those are
//! published, so only the last product and the block itself are on the critical path. Programs take their turns from a
//! counter, so each waits only for programs that already run.

use super::blocks::Matrix;
use crate::Real;
use tile::Result;
use tile::dynamic::{self, ElemType, Typed};
use tile::prelude::*;

/// The side of a block.
pub const BLOCK: usize = 32;

/// One value for each thread.
type Lanes<T> = Tile<T, (Size<BLOCK>,)>;

/// For each of some chains of blocks, how many are finished. The counter of turns comes last.
fn new_progress(dev: &Device, chains: usize) -> Result<Typed<i32>> {
    let counts = dynamic::Array::scratch(dev, ElemType::I32, &[chains + 1])?;
    counts.clear(dev)?;
    counts.typed()
}

/// A step along the chains, and a chain.
#[tile::func]
fn take_turn(progress: &mut [i32]) -> (i64, i64) {
    let chains = progress.len() - 1;
    let turn = progress.atomic_add(chains, 1, Ordering::Relaxed) as i64;
    (turn / chains, turn % chains)
}

/// Waits until a chain has finished a step, and gives how many it has.
#[tile::func]
fn wait_for(progress: &[i32], chain: i64, step: i64) -> i64 {
    let mut finished = scalar(0i64);
    while finished <= step {
        finished = progress.atomic_load(chain, Ordering::Acquire) as i64;
    }
    finished
}

/// Takes an unknown out of the equations after it. Each thread has one right side.
fn take_out<T: Real>(x: &mut [Lanes<T>], at: usize, factor: impl Fn(usize) -> Scalar<T>) {
    for later in at + 1..x.len() {
        let product = x[at] * factor(later);
        x[later] -= product;
    }
}

/// The right sides form a chain for each `BLOCK` of them. Without `progress`, the triangle is one block.
#[tile::jit(warps = 1, grid = R.div_ceil(SIDE) * N.div_ceil(BLOCK))]
fn substitute_blocks<
    T: Real,
    R: Dim,
    N: Dim,
    const SIDE: usize,
    const IS_LOWER: bool,
    const IS_UNIT: bool,
>(
    t: &Tensor<T, (R, R)>,
    b: &mut Tensor<T, (R, N)>,
    progress: Option<&mut [i32]>,
) {
    let mut progress = progress;
    let (step, chain) = match &mut progress {
        Some(progress) => take_turn(progress),
        None => (scalar(0i64), program_id(0)),
    };
    // Rows that do not exist come last in either order, so what they hold reaches no others.
    let start =
        |step: Scalar<i64>| if IS_LOWER { step * SIDE } else { R::len() - (step + 1) * SIDE };
    let order = Vec::from_iter((0..SIDE).map(|at| if IS_LOWER { at } else { SIDE - 1 - at }));
    let (first, sides) = (start(step), N::tile::<BLOCK>(chain * BLOCK));
    let columns =
        Vec::from_iter(order.iter().map(|&at| t.load((R::tile::<BLOCK>(first), first + at))));
    let mut x = Vec::from_iter(order.iter().map(|&at| b.load((first + at, sides))));
    if let Some(progress) = &progress {
        let (mut sums, mut finished) = (zeros::<T, (SIDE, BLOCK)>(), scalar(0i64));
        for earlier in 0..step {
            let rows = R::tile::<SIDE>(start(earlier));
            let factors = t.load((R::tile::<SIDE>(first), rows));
            if finished <= earlier {
                finished = wait_for(progress, chain, earlier);
            }
            sums = sums.add_dot(factors, b.load((rows, sides)));
        }
        let sums = sums.unstack();
        x = Vec::from_iter(x.iter().zip(&order).map(|(&x, &at)| x - sums[at]));
    }
    for at in unroll(0..SIDE) {
        let column = columns[at].unstack();
        if !IS_UNIT {
            x[at] = x[at] / column[order[at]];
        }
        take_out(&mut x, at, |later| column[order[later]]);
        b.store((first + order[at], sides), x[at]);
    }
    if let Some(progress) = progress {
        progress.atomic_store(chain, step as i32 + 1, Ordering::Release);
    }
}

/// Replaces `b` by the solution. It reads one triangle of `t`, and with `is_unit` not its diagonal.
pub fn substitute<T: Real>(
    t: &Matrix<T>,
    b: &Matrix<T>,
    is_lower: bool,
    is_unit: bool,
) -> Result<()> {
    let [n, sides] = b.shape();
    let mut progress =
        (n > BLOCK).then(|| new_progress(t.dev, sides.div_ceil(BLOCK))).transpose()?;
    let side = if n > BLOCK / 2 { BLOCK } else { BLOCK / 2 };
    substitute_blocks(
        &t.typed()?,
        &mut b.typed()?,
        progress.as_mut().map(|it| it as _),
        side,
        is_lower,
        is_unit,
    )
    .launch(t.dev)
}

/// Each row of blocks is a chain, and each thread holds a row.
#[tile::jit(warps = 1, grid = R.div_ceil(BLOCK) * C.div_ceil(BLOCK))]
fn cholesky_blocks<T: Real, R: Dim, C: Dim>(a: &mut Tensor<T, (R, C)>, progress: &mut [i32]) {
    let (step, chain) = take_turn(progress);
    if chain < step {
        return;
    }
    let (rows, diagonal) = (R::tile::<BLOCK>(chain * BLOCK), R::tile::<BLOCK>(step * BLOCK));
    let own = (rows, C::tile::<BLOCK>(step * BLOCK));
    let (mut rest, mut finished) = (a.load(own), scalar(0i64));
    for earlier in 0..step {
        if finished <= earlier {
            finished = wait_for(progress, chain, earlier).min(wait_for(progress, step, earlier));
        }
        let columns = C::tile::<BLOCK>(earlier * BLOCK);
        rest = rest.add_dot(-a.load((rows, columns)), a.load((diagonal, columns)).t());
    }
    let mut x = rest.t().unstack();
    if chain == step {
        for at in unroll(0..BLOCK) {
            x[at] = x[at] / x[at].unstack()[at].sqrt();
            let column = x[at].unstack();
            take_out(&mut x, at, |later| column[later]);
        }
    } else {
        wait_for(progress, step, step);
        let columns = a.load((diagonal, own.1)).t().unstack();
        for at in unroll(0..BLOCK) {
            let column = columns[at].unstack();
            x[at] = x[at] / column[at];
            take_out(&mut x, at, |later| column[later]);
        }
    }
    a.store(own, Tile::<T, (BLOCK, BLOCK)>::stack(&x).t());
    progress.atomic_store(chain, step as i32 + 1, Ordering::Release);
}

/// Leaves the first columns of a Cholesky factor in their place, and anything above the diagonal.
pub fn cholesky<T: Real>(strip: &Matrix<T>) -> Result<()> {
    let mut progress = new_progress(strip.dev, strip.shape()[0].div_ceil(BLOCK))?;
    cholesky_blocks(&mut strip.typed()?, &mut progress).launch(strip.dev)
}

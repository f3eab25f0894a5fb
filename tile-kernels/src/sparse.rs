//! Products of a sparse matrix in CSR form.
//!
//! The work is balanced as in Merrill and Garland's merge-based product (SC 2016). The entries and the ends of the
//! rows make one list, and each program takes an equal share of it. A program stores the rows that end in its
//! share. What it has of the next row is a *carry*, which later launches add in a fixed order.

use crate::refusal::{refusal, shape_of};
use tile::Result;
use tile::argument::{Ranked, RankedMut};
use tile::prelude::*;

/// The carries that one program adds up.
const CARRIES: usize = 256;
/// A tile of entries starts at a multiple of this, so that it loads as vectors. A share is that much shorter.
const VECTOR: usize = 4;

/// A matrix in compressed sparse rows: row `r` has `values[i]` in column `columns[i]`, for each `i` from
/// `offsets[r]` up to `offsets[r + 1]`.
///
/// A row's columns may repeat, and come in any order. One that is out of range multiplies a zero. Offsets are
/// clamped to the entries. If they fall, a product is unspecified, but it ends and touches no other memory.
#[derive(Clone, Copy)]
pub struct Csr<'a, T: Elem, I: Elem> {
    offsets: View<'a, I, 1>,
    columns: View<'a, I, 1>,
    values: View<'a, T, 1>,
}

impl<'a, T: Float, I: Int> Csr<'a, T, I> {
    /// Borrows the three arrays. `offsets` has one element more than the matrix has rows.
    pub fn new(
        offsets: &'a impl Ranked<I, 1>,
        columns: &'a impl Ranked<I, 1>,
        values: &'a impl Ranked<T, 1>,
    ) -> Result<Self> {
        let ([entries], [found]) = (shape_of(values)?, shape_of(columns)?);
        if shape_of(offsets)? == [0] {
            return Err(refusal("`offsets` is empty: it holds each row's start, and the last end"));
        } else if found != entries {
            return Err(refusal(format!(
                "there are {entries} values, and {found} columns for them"
            )));
        }
        Ok(Csr { offsets: offsets.as_view(), columns: columns.as_view(), values: values.as_view() })
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.offsets.shape()[0] - 1
    }

    /// `out = self × x`. It gives the same floats in every run.
    pub fn matvec(
        &self,
        stream: &Stream,
        x: &impl Ranked<T, 1>,
        out: &mut impl RankedMut<T, 1>,
    ) -> Result<()> {
        let (x, rows) = (x.as_view().reshape([shape_of(x)?[0], 1])?, shape_of(out)?[0]);
        self.matmul(stream, &x, &mut out.as_view_mut().reshape_mut([rows, 1])?)
    }

    /// As [`matvec`](Csr::matvec), for each column of a dense matrix.
    pub fn matmul(
        &self,
        stream: &Stream,
        x: &impl Ranked<T, 2>,
        out: &mut impl RankedMut<T, 2>,
    ) -> Result<()> {
        let (wanted @ [rows, width], found) = ([self.rows(), shape_of(x)?[1]], shape_of(out)?);
        if found != wanted {
            return Err(refusal(format!("`out` is shaped {found:?}, and the product {wanted:?}")));
        }
        // A long share finds more of `x` in the L1 cache.
        let (tile, side, warps) = match width {
            ..=1 => (4096, 1, 8),
            2..=8 => (512, 4, 4),
            _ => (128, 32, 4),
        };
        let (entries, share) = (self.values.shape()[0], tile - VECTOR);
        let mut parts = (rows + entries).div_ceil(share);
        let mut starts = stream.scratch([parts + 1])?;
        find_starts(&self.offsets, entries, share, &mut starts).launch(stream)?;
        let mut carries = (stream.scratch([parts])?, stream.scratch([parts, width])?);
        let Csr { offsets, columns, values } = self;
        multiply(
            offsets,
            columns,
            values,
            &starts,
            x,
            out,
            &mut carries.0,
            &mut carries.1,
            tile,
            side,
        )
        .warps(warps)
        .launch(stream)?;
        // The last carry is always past the last row.
        while parts > 1 {
            parts = parts.div_ceil(CARRIES);
            let mut next = (stream.scratch([parts])?, stream.scratch([parts, width])?);
            add_carries(&carries.0, &carries.1, out, &mut next.0, &mut next.1, side)
                .launch(stream)?;
            carries = next;
        }
        Ok(())
    }
}

/// `starts[p]` counts the rows that end before share `p`.
#[tile::jit(B = 128)]
fn find_starts<I: Int, Ends: Dim, Starts: Dim, const B: usize>(
    offsets: &Tensor<I, (Ends,)>,
    entries: usize,
    share: usize,
    starts: &mut Tensor<i64, (Starts,)>,
) {
    let p = Starts::program_tile::<B>(0);
    let (mut low, mut len) = (zeros::<i64, (B,)>(), Ends::len() - 1);
    while len > 0 {
        let half = (len + 1) >> 1;
        let end = offsets.load(low + half).cast::<i64>().clamp(0, entries as i64);
        low += (end + low + half <= p.index() * share).select(half, 0);
        len -= half;
    }
    starts.store(p, low);
}

/// The running sums down each column, which start again at each head.
#[tile::func]
fn segmented_sums<A: Float, const B: usize, const BN: usize>(
    is_head: Tile<bool, (B,)>,
    terms: Tile<A, (B, BN)>,
) -> Tile<A, (B, BN)> {
    let both = (is_head.col().broadcast::<(B, BN)>(), terms);
    both.scan::<0>(|(a, x), (b, y)| (a | b, b.select(y, x + y))).1
}

/// One share, for `BN` columns. It goes through its rows `BR` at a time.
#[tile::derive(BR = (B / 16).max(32))]
#[tile::jit]
fn multiply<
    T: Float,
    I: Int,
    Ends: Dim,
    E: Dim,
    K: Dim,
    N: Dim,
    R: Dim,
    P: Dim,
    const B: usize,
    const BN: usize,
    const BR: usize,
>(
    offsets: &Tensor<I, (Ends,)>,
    columns: &Tensor<I, (E,)>,
    values: &Tensor<T, (E,)>,
    starts: &[i64],
    x: &Tensor<T, (K, N)>,
    out: &mut Tensor<T, (R, N)>,
    carried_rows: &mut Tensor<i64, (P,)>,
    carries: &mut Tensor<T::Acc, (P, N)>,
) {
    let (p, n) = (P::program(0), N::program_tile::<BN>(1));
    // The clamps change nothing, but tell the compiler the ranges.
    let [first_row, last_row] = [p, p + 1].map(|p| starts.load(p).clamp(0, R::len()));
    let (first, end) =
        ((p * (B - VECTOR) - first_row).clamp(0, E::len()), (p + 1) * (B - VECTOR) - last_row);
    let e = E::tile::<B>(first / VECTOR * VECTOR);
    let factors = x.load_or((columns.load_or(e, 0), n), 0).cast::<T::Acc>();
    let terms = values.load_or(e, 0).cast::<T::Acc>().col() * factors;

    // Where rows start in the tile, as far as this share has them.
    let start_of = |rows: Tile<i64, (BR,)>| {
        (offsets.load(rows).cast::<i64>().min(end.min(E::len())).max(first) - e.start())
            .cast::<i32>()
    };
    let mut heads = zeros::<u8, (B,)>();
    for row in (first_row..last_row + 1).step_by(BR) {
        let rows = row + arange::<BR>();
        heads =
            heads.scatter::<0>((rows <= last_row).select(start_of(rows), -1), full::<u8, (BR,)>(1));
    }
    let sums = segmented_sums::<T::Acc, B, BN>(heads != 0, terms);
    for row in (first_row..last_row + 1).step_by(BR) {
        let rows = row + arange::<BR>();
        let (from, to) = (start_of(rows), start_of(rows + 1));
        let totals = sums.gather::<0>((to > from).select(to - 1, -1).col());
        out.store((rows.when(rows < last_row), n), totals.cast());
        carries.store(((rows.zeros_like() + p).when(rows == last_row), n), totals);
    }
    if n.start() == 0 {
        carried_rows.store(p, last_row);
    }
}

/// Adds each run of carries for one row to it. A program's last run is carried on.
#[tile::jit]
fn add_carries<T: Float, P: Dim, N: Dim, R: Dim, Q: Dim, const BN: usize>(
    rows: &Tensor<i64, (P,)>,
    carries: &Tensor<T::Acc, (P, N)>,
    out: &mut Tensor<T, (R, N)>,
    next_rows: &mut Tensor<i64, (Q,)>,
    next: &mut Tensor<T::Acc, (Q, N)>,
) {
    let (q, n) = (Q::program(0), N::program_tile::<BN>(1));
    let p = q * CARRIES + arange::<CARRIES>();
    let [before, own, after] = [-1, 0, 1].map(|by| rows.load_or(p + by, i64::MAX));
    let sums = segmented_sums::<T::Acc, CARRIES, BN>(own != before, carries.load_or((p, n), 0));
    let is_last = arange::<CARRIES>() == CARRIES - 1;
    let ended = own.when((own != after) & !is_last);
    out.store((ended, n), (out.load_or((ended, n), 0).cast::<T::Acc>() + sums).cast());
    next.store(((p.zeros_like() + q).when(is_last), n), sums);
    if n.start() == 0 {
        next_rows.store(q, rows.load_or((q + 1) * CARRIES - 1, i64::MAX));
    }
}

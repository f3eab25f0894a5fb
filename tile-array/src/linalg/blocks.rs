//! Blocks of a matrix that is worked on in place, and the kernels on them.

use std::marker::PhantomData;
use std::ops::Range;
use tile::Result;
use tile::dynamic::{self, Typed};
use tile::prelude::*;

use crate::Real;

/// Blocks of one matrix may be passed to one kernel, if what it writes is apart from the others.
#[derive(Clone)]
pub struct Matrix<'a, T> {
    pub dev: &'a Device,
    array: dynamic::Array,
    elem: PhantomData<T>,
}

impl<'a, T: Real> Matrix<'a, T> {
    pub fn new(dev: &'a Device, array: &dynamic::Array) -> Self {
        Matrix { dev, array: array.clone(), elem: PhantomData }
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.array.shape()[0], self.array.shape()[1]]
    }

    pub fn block(&self, rows: Range<usize>, columns: Range<usize>) -> Result<Self> {
        let strides = self.array.strides();
        let offset = rows.start as i64 * strides[0] + columns.start as i64 * strides[1];
        Ok(Matrix::new(
            self.dev,
            &self.array.strided(offset, &[rows.len(), columns.len()], strides)?,
        ))
    }

    pub fn t(&self) -> Result<Self> {
        let ([rows, columns], strides) = (self.shape(), self.array.strides());
        Ok(Matrix::new(
            self.dev,
            &self.array.strided(0, &[columns, rows], &[strides[1], strides[0]])?,
        ))
    }

    pub fn typed(&self) -> Result<Typed<T>> {
        self.array.typed()
    }

    pub fn copy_from(&self, source: &Self) -> Result<()> {
        tile_kernels::array::copy(
            self.dev,
            &source.typed()?.view::<2>()?,
            &mut self.typed()?.view_mut::<2>()?,
        )
    }

    /// Subtracts a product from it. With `is_lower`, tiles above the diagonal stay as they are.
    pub fn subtract(&self, a: &Self, b: &Self, is_lower: bool) -> Result<()> {
        let [rows, columns] = self.shape();
        if rows * columns * a.shape()[1] == 0 {
            return Ok(());
        }
        let (a, b, mut out) = (a.typed()?, b.typed()?, self.typed()?);
        let (side, depth) =
            (if size_of::<T>() == 4 && rows.min(columns) >= 1536 { 128 } else { 64 }, 16);
        let width = if columns <= 16 { 16 } else { side };
        subtract_product(&a, &b, is_lower, &mut out, side, width, depth)
            .warps(side / 16)
            .launch(self.dev)
    }
}

#[tile::jit]
fn subtract_product<
    T: Real,
    M: Dim,
    N: Dim,
    K: Dim,
    const BM: usize,
    const BN: usize,
    const BK: usize,
>(
    a: &Tensor<T, (M, K)>,
    b: &Tensor<T, (K, N)>,
    is_lower: bool,
    out: &mut Tensor<T, (M, N)>,
) {
    let (n, m) = (N::program_tile::<BN>(0), M::program_tile::<BM>(1));
    if is_lower && n.start() >= m.end() {
        return;
    }
    let mut sums = zeros::<T, (BM, BN)>();
    for k in K::tiles::<BK>() {
        sums = sums.add_dot(a.load((m, k)), b.load((k, n)));
    }
    out.store((m, n), out.load((m, n)) - sums);
}

/// Factorises a few columns as LU, in one program. It gives the rows that move: for each, where to and where from.
#[tile::jit]
pub fn factor_panel<T: Real, R: Dim, C: Dim, const ROWS: usize, const WIDTH: usize>(
    panel: &mut Tensor<T, (R, C)>,
    moves: &mut Tensor<i32, { (2, 32) }>,
) {
    let rows = arange::<ROWS>();
    let origin = rows as i32;
    let (mut columns, mut place) =
        (Vec::from_iter((0..WIDTH).map(|at| panel.load((rows, at)))), origin);
    for at in unroll(0..WIDTH) {
        // NaN is the worst pivot, and of equals the first wins.
        let size = columns[at].abs();
        let size = ((place >= at as i32) & (rows < R::len()))
            .select((size == size).select(size, 0.0), -1.0);
        let greatest = size.amax::<0>();
        let chosen = (size == greatest).select(place, i32::MAX).amin::<0>();
        let chosen = (at < C::len()).select(chosen, at as i32);
        let is_pivot = place == chosen;
        let pivots =
            Vec::from_iter((at..WIDTH).map(|it| is_pivot.select(columns[it], 0.0).sum::<0>()));
        place = is_pivot.select(at as i32, (place == at as i32).select(chosen, place));
        let is_below = place > at as i32;
        let factor = (is_below & (pivots[0] != 0.0)).select(columns[at] / pivots[0], 0.0);
        columns[at] = is_below.select(factor, columns[at]);
        for later in unroll(at + 1..WIDTH) {
            columns[later] =
                is_below.select(columns[later] - factor * pivots[later - at], columns[later]);
        }
    }
    for (at, column) in columns.into_iter().enumerate() {
        panel.store((place.when(rows < R::len()), at), column);
    }
    // A row that becomes a pivot has the slot of its place. One that gives way has a later slot, by its origin.
    moves.store((.., ..), -1);
    let slot = (place < WIDTH as i32)
        .select(place, (origin < WIDTH as i32).select(origin + WIDTH as i32, -1));
    moves.store((0, slot), place);
    moves.store((1, slot), origin);
}

/// Moves the rows as `factor_panel` has, in all columns but its own.
#[tile::jit]
pub fn move_rows<T: Real, R: Dim, N: Dim>(
    moves: &Tensor<i32, { (2, 32) }>,
    first: usize,
    end: usize,
    a: &mut Tensor<T, (R, N)>,
) {
    let n = N::program_tile::<64>(0).index();
    let n = n.when((n < first) | (n >= end));
    let moved = a.load((moves.load((1, ..)), n));
    a.store((moves.load((0, ..)), n), moved);
}

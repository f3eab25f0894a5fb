//! Blocked factorisations, in place. They finish a strip of columns at a time, so most of the work is in large products.

use super::blocks::{Matrix, factor_panel, move_rows};
use super::triangles::{self, BLOCK};
use crate::Real;
use std::ops::Range;
use tile::{Error, ErrorKind, Result};

/// The bytes of a panel, which one program holds in its registers.
const PANEL_BYTES: usize = 128 << 10;
const WIDEST_PANEL: usize = 16;
/// The columns that are factorised before the rest of the matrix is brought up to date.
const STRIP: usize = 256;
/// Large products gain nothing for so few right sides.
const FEW_SIDES: usize = 128;

fn blocks(range: Range<usize>, side: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(side).map(move |start| start..(start + side).min(range.end))
}

/// Replaces `b` by the solution of a triangular system.
fn solve<T: Real>(t: &Matrix<T>, b: &Matrix<T>, is_lower: bool, is_unit: bool) -> Result<()> {
    let [n, sides] = b.shape();
    if n <= STRIP || sides <= FEW_SIDES {
        return triangles::substitute(t, b, is_lower, is_unit);
    }
    let middle = (n / 2).next_multiple_of(BLOCK);
    let (first, second) = if is_lower { (0..middle, middle..n) } else { (middle..n, 0..middle) };
    let [known, rest] = [&first, &second].map(|rows| b.block(rows.clone(), 0..sides));
    let (known, rest) = (known?, rest?);
    solve(&t.block(first.clone(), first.clone())?, &known, is_lower, is_unit)?;
    rest.subtract(&t.block(second.clone(), first)?, &known, false)?;
    solve(&t.block(second.clone(), second)?, &rest, is_lower, is_unit)
}

pub fn substitute<T: Real>(t: &Matrix<T>, b: &Matrix<T>, is_lower: bool) -> Result<()> {
    solve(t, b, is_lower, false)
}

/// Leaves the factor in the lower triangle, and anything above it.
pub fn cholesky<T: Real>(a: &Matrix<T>) -> Result<()> {
    let n = a.shape()[0];
    for strip in blocks(0..n, STRIP) {
        triangles::cholesky(&a.block(strip.start..n, strip.clone())?)?;
        let below = a.block(strip.end..n, strip.clone())?;
        a.block(strip.end..n, strip.end..n)?.subtract(&below, &below.t()?, true)?;
    }
    Ok(())
}

/// Takes a square matrix with right sides after it, and leaves its LU factors with the solutions after them.
pub fn eliminate<T: Real>(a: &Matrix<T>) -> Result<()> {
    let [n, columns] = a.shape();
    let most = PANEL_BYTES / size_of::<T>();
    if n > most {
        return Err(Error::new(
            ErrorKind::Limit,
            format_args!("`solve` takes up to {most} rows of this type, and the matrix has {n}"),
        ));
    }
    let mut moves = a.dev.scratch([2, 32])?;
    // Brings the columns up to `end` in line with some finished ones.
    let update = |done: &Range<usize>, end: usize| {
        let beside = a.block(done.clone(), done.end..end)?;
        solve(&a.block(done.clone(), done.clone())?, &beside, true, true)?;
        a.block(done.end..n, done.end..end)?.subtract(
            &a.block(done.end..n, done.clone())?,
            &beside,
            false,
        )
    };
    for strip in blocks(0..n, STRIP) {
        let rows = (n - strip.start).next_power_of_two().max(32);
        let width = (most / rows).min(WIDEST_PANEL);
        for panel in blocks(strip.clone(), width) {
            let mut own = a.block(panel.start..n, panel.clone())?.typed()?;
            factor_panel(&mut own, &mut moves, rows, width)
                .warps((rows / 128).clamp(1, 16))
                .launch(a.dev)?;
            move_rows(
                &moves,
                panel.start,
                panel.end,
                &mut a.block(panel.start..n, 0..columns)?.typed()?,
            )
            .launch(a.dev)?;
            update(&panel, strip.end)?;
        }
        update(&strip, columns)?;
    }
    substitute(&a.block(0..n, 0..n)?, &a.block(0..n, n..columns)?, false)
}

//! Joins on equal keys.
//!
//! One pass numbers the keys of the right side. If none repeats, a left row finds its partner by a look-up, which
//! fuses with what follows. Otherwise the right rows are sorted by number, and each pair becomes a row.

use super::keys::{self, Digit};
use super::numbering::{NO_ROOM, Numbering};
use super::sort::sorted_by;
use crate::error::{refuse, within};
use crate::frame::{Frame, MAX_ROWS, check_names, check_rows};
use crate::kernel::{Buffer, Flag, Op, Pass, Val, zeros};
use crate::term::Term;
use std::sync::Arc;
use tile::Result;
use tile::dynamic::ElemType::{I32, I64, U32};
use tile::dynamic::{Array, AtomicOp, BinaryOp};
use tile_kernels::{Sum, algorithm};

/// Keys index a table directly if they have up to so many possible values for each row of the two sides.
const DIRECT_SPARSITY: usize = 4;

/// Which rows a [join](Frame::join) gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinType {
    /// Each pair of rows whose keys are equal.
    Inner,
    /// Those, and each left row that has no partner, with nulls for the right side.
    Left,
    /// The left rows that have a partner.
    Semi,
    /// The left rows that have none.
    Anti,
}

/// One side, with its keys as digits.
struct Side {
    frame: Frame,
    digits: Vec<Digit>,
    /// The live rows whose keys may have a partner.
    may_match: Val,
}

impl Side {
    fn new(frame: &Frame) -> Side {
        Side { frame: frame.clone(), digits: Vec::new(), may_match: frame.live().clone() }
    }

    /// Its digits are those of the range of the right side's key.
    fn with_key(mut self, key: &Term, right: &Term) -> Side {
        let range = right.ordinal().range;
        let (ordinal, is_outside) = key.ordinal().confine(range);
        self.digits.extend(keys::digits(&ordinal, range));
        self.may_match = self.may_match & &key.valid & !is_outside;
        Side { frame: self.frame.masked(&Val::flag(true), &key.overflow), ..self }
    }
}

impl Frame {
    /// Joins it with another frame, where its columns `left_on` equal that one's `right_on`. A null equals nothing.
    ///
    /// Rows keep the order of this frame, and then of the other. The other's keys are left out, and its further columns
    /// get the suffix `_right` where their names are taken. Put the smaller frame on the right.
    pub fn join(
        &self,
        other: &Frame,
        left_on: &[&str],
        right_on: &[&str],
        how: JoinType,
    ) -> Result<Frame> {
        let dev = self.device();
        if left_on.len() != right_on.len() || left_on.is_empty() {
            refuse!(
                "a join needs as many keys on each side, and at least one, but has {left_on:?} and {right_on:?}"
            );
        }
        if dev != other.device() {
            refuse!("the left frame is on {dev}, and the right one on {}", other.device());
        }
        let mut others = other.drop(right_on)?;
        for (name, _) in &mut others.columns {
            if self.term(name).is_ok() {
                *name = format!("{name}_right").into();
            }
        }
        let (mut left, mut right) = (Side::new(self), Side::new(&others));
        for (a, b) in left_on.iter().zip(right_on) {
            let keys = self.term(a)?.comparable(other.term(b)?, dev);
            let (a, b) = keys.map_err(within(format!("in the keys `{a}` and `{b}`")))?;
            (left, right) = (left.with_key(&a, &b), right.with_key(&b, &b));
        }

        let most_direct = (DIRECT_SPARSITY * (self.rows + other.rows + 1)).min(MAX_ROWS);
        let numbering = Numbering::new(dev, &right.digits, most_direct, other.rows)?;
        let (partners, repeats) = build(&right, &numbering)?;
        let number = numbering.find(&left.digits, &left.may_match);
        let (partner, none) = (Val::index_at(&partners, &number) - Val::index(1), Val::flag(false));
        let is_matched = !partner.is_negative();
        let (frame, partner) = match how {
            JoinType::Semi => return left.frame.masked(&is_matched, &none).shallow(),
            JoinType::Anti => return left.frame.masked(&!is_matched, &none).shallow(),
            _ => {
                check_names(self.names().into_iter().chain(others.names()))?;
                match (repeats, how) {
                    (true, _) => expand(&left.frame, &number, &right, &numbering, how)?,
                    (false, JoinType::Inner) => (left.frame.masked(&is_matched, &none), partner),
                    (false, _) => (left.frame, partner),
                }
            }
        };
        let is_matched =
            if how == JoinType::Left { !partner.is_negative() } else { Val::flag(true) };
        let columns = right.frame.columns_at(partner, frame.live() & &is_matched).into_iter();
        let padded = |(name, term): (Arc<str>, Term)| {
            (name, Term { overflow: &term.overflow & &is_matched, ..term }.valid_where(&is_matched))
        };
        frame.with_terms(columns.map(padded).collect()).shallow()
    }
}

/// For each number, 1 more than a row of the right side that has it, or 0. Also gives whether any has several.
fn build(right: &Side, numbering: &Numbering) -> Result<(Array, bool)> {
    let (dev, mut pass) = (right.frame.device(), right.frame.pass("join"));
    let (partners, numbered) =
        (zeros(dev, I32, &[numbering.len])?, numbering.insert(&right.digits, &right.may_match));
    let own = (Val::row() + Val::index(1)).cast(I32);
    let before = Val::new(
        Op::Swap,
        I32,
        &[&right.may_match, &own, &numbered.number],
        Some(&partners.clone().into()),
    );
    pass.check(&numbered.is_lost, || NO_ROOM.into());
    pass.flag(Flag::Repeats, &(&right.may_match & before.is_nonzero()));
    Ok((partners, pass.run(dev)?(Flag::Repeats)))
}

/// The right rows in the order of their numbers, and for each number where its rows start, and how many they are.
fn runs(right: &Side, numbering: &Numbering) -> Result<[Array; 3]> {
    let (dev, len) = (right.frame.device(), right.frame.rows);
    let (numbers, rows) = (Array::scratch(dev, U32, &[len])?, Array::scratch(dev, I32, &[len])?);
    let (counts, number) =
        (zeros(dev, I32, &[numbering.len])?, numbering.find(&right.digits, &right.may_match));
    let mut pass = Pass::new("join", len);
    // A row that has no number goes last.
    pass.store(&numbers, None, number.cast(U32));
    pass.store(&rows, None, Val::row().cast(I32));
    let table = Buffer::from(counts.clone());
    pass.update(AtomicOp::Add, &table, &[number], &Val::constant(I32, 1), &right.may_match);
    _ = pass.run(dev)?;
    let mut starts = dev.scratch::<i32, 1>([numbering.len])?;
    algorithm::exclusive_scan(dev, &counts.typed::<i32>()?.view::<1>()?, Sum, &mut starts)?;
    Ok([sorted_by::<u32>(dev, &numbers, &rows)?, starts.into(), counts])
}

/// The left side with a row for each pair, and each one's right row, or -1.
fn expand(
    left: &Frame,
    number: &Val,
    right: &Side,
    numbering: &Numbering,
    how: JoinType,
) -> Result<(Frame, Val)> {
    let (dev, [sorted, starts, counts]) = (left.device(), runs(right, numbering)?);
    let (sizes, firsts) =
        (Array::scratch(dev, I64, &[left.rows])?, Array::scratch(dev, I32, &[left.rows])?);
    let (count, mut pass) = (Val::index_at(&counts, number), left.pass("join"));
    let least = if how == JoinType::Left { left.live().cast(I64) } else { Val::index(0) };
    pass.store(&sizes, None, count.binary(BinaryOp::Max, &least));
    pass.store(
        &firsts,
        None,
        Val::index_at(&starts, number).or_else(&count.is_nonzero(), -1).cast(I32),
    );
    _ = pass.run(dev)?;

    let mut ends = dev.scratch::<i64, 1>([left.rows])?;
    algorithm::scan(dev, &sizes.typed::<i64>()?.view::<1>()?, Sum, &mut ends)?;
    let len =
        ends.slice(left.rows.saturating_sub(1)..).to_vec()?.first().map_or(0, |&it| it as usize);
    check_rows(len, "the result of the join")?;
    let allocate =
        || Array::scratch(dev, I64, &[len]).map_err(within(format!("a join of {len} rows")));
    let (places, sources, mut pass) = (allocate()?, allocate()?, Pass::new("join", len));
    pass.store(&places, None, Val::row());
    _ = pass.run(dev)?;
    let (places, mut found) = (places.typed::<i64>()?, sources.typed::<i64>()?);
    algorithm::upper_bound(dev, &ends, &places.view::<1>()?, &mut found.view_mut::<1>()?)?;

    let source = Val::index_at(&sources, &Val::row());
    let (first, before) =
        (Val::index_at(&firsts, &source), Val::index_at(&ends.into(), &(&source - Val::index(1))));
    let partner =
        Val::index_at(&sorted, &(&first + Val::row() - before)).or_else(&!first.is_negative(), -1);
    Ok((Frame::new(dev, len, left.columns_at(source, Val::exists())), partner))
}

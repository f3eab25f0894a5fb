//! Gives each distinct key a number, inside the kernel that reads the rows.
//!
//! A key of few possible values is its own number. Any other is numbered by its slot in a hash table. If its digits do
//! not fit one word, the slot of the first word goes into the next.

use super::keys::{Digit, fitting, packed};
use crate::kernel::{Buffer, Op, Val};
use tile::dynamic::Array;
use tile::dynamic::ElemType::{I64, U64};
use tile::{Device, Result};
use tile_kernels::algorithm::probing;

pub const NO_ROOM: &str =
    "there are more distinct keys than the largest hash table holds, which is about a billion";

struct Word {
    spans: Vec<u64>,
    table: Option<Buffer>,
}

pub struct Numbering {
    words: Vec<Word>,
    /// What the numbers are below.
    pub len: usize,
}

pub struct Numbered {
    /// An `i64`, which is negative where the row is masked or has no slot.
    pub number: Val,
    /// Whether this row put its key into a hash table.
    pub is_new: Val,
    /// Whether a table had no room for it.
    pub is_lost: Val,
}

impl Numbering {
    /// Keys of up to `most_direct` possible values need no table. Tables have room for `capacity` keys.
    pub fn new(
        dev: &Device,
        digits: &[Digit],
        most_direct: usize,
        capacity: usize,
    ) -> Result<Numbering> {
        let spans = Vec::from_iter(digits.iter().map(|it| it.span));
        let (mut numbering, mut rest) = (Numbering { words: Vec::new(), len: 1 }, &spans[..]);
        while numbering.words.is_empty() || !rest.is_empty() {
            let (count, span) = fitting(numbering.len as u64, rest);
            let is_direct = count == spans.len() && span <= most_direct as u128;
            // With fewer than 2^31 slots, each word takes a further digit, and a slot may be a row.
            let cells =
                (!is_direct).then(|| probing::cells::<u64>(dev, capacity.clamp(1, 1 << 29)));
            let cells = cells.transpose()?;
            numbering.len = cells.as_ref().map_or(span as usize, |it| it.len());
            let table = cells.map(|cells| Array::from(cells).into());
            numbering.words.push(Word { spans: rest[..count].to_vec(), table });
            rest = &rest[count..];
        }
        Ok(numbering)
    }

    pub fn is_hashed(&self) -> bool {
        self.words[0].table.is_some()
    }

    /// Numbers the rows where a mask holds, and adds their keys.
    pub fn insert(&self, digits: &[Digit], mask: &Val) -> Numbered {
        let (slot, is_new) = self.probe(Op::Insert, digits, mask);
        let is_lost = if self.is_hashed() { mask & slot.is_negative() } else { Val::flag(false) };
        Numbered { number: slot, is_new, is_lost }
    }

    /// The numbers that an earlier pass gave. It is negative for a key that a table lacks.
    pub fn find(&self, digits: &[Digit], mask: &Val) -> Val {
        self.probe(Op::Find, digits, mask).0
    }

    fn probe(&self, op: Op, mut digits: &[Digit], mask: &Val) -> (Val, Val) {
        let (mut slot, mut is_new) = (None::<Val>, Val::flag(false));
        for word in &self.words {
            let own = digits.split_off(..word.spans.len()).expect("the digits are alike");
            let mask = slot.as_ref().map_or(mask.clone(), |slot| !slot.is_negative());
            let key = packed(slot.map(|slot| slot.bitcast(U64)), own);
            let found = match &word.table {
                None => key.bitcast(I64).or_else(&mask, -1),
                Some(table) => Val::new(op.clone(), I64, &[&mask, &key], Some(table)),
            };
            slot = Some(if word.table.is_some() && op == Op::Insert {
                is_new = (&found & found.like(1)).is_nonzero();
                &found >> found.like(1)
            } else {
                found
            });
        }
        (slot.expect("there is a word"), is_new)
    }

    /// The digits of the key that has a number.
    pub fn digits(&self, number: &Val) -> Vec<Val> {
        let (mut digits, mut rest) = (Vec::new(), number.bitcast(U64));
        for word in self.words.iter().rev() {
            if let Some(table) = &word.table {
                rest = Val::new(Op::Key, U64, &[&rest.bitcast(I64)], Some(table));
            }
            for &span in word.spans.iter().rev() {
                let span = Val::number(U64, span.into());
                digits.push(&rest % &span);
                rest = rest / span;
            }
        }
        digits.reverse();
        digits
    }
}

//! Sorts by several keys. Their digits are packed into words, and the library sorts by each, from the last.

use super::keys::{self, Digit, fitting, packed};
use crate::expr::{Expr, Form, list};
use crate::frame::{Frame, check_overflow};
use crate::kernel::{Rewrite, Val};
use crate::term::Term;
use std::sync::Arc;
use tile::dynamic::{Array, ElemType, type_of};
use tile::prelude::Order::Ascending;
use tile::{Device, Result};
use tile_kernels::{Item, algorithm};

/// A key's direction, and whether its nulls go first.
fn order_of(mut expr: &Expr, is_descending: bool) -> (bool, bool) {
    let (mut direction, mut nulls_first) = (None, false);
    loop {
        match expr.node().form {
            Form::Descending(it) => direction = direction.or(Some(it)),
            Form::NullsFirst => nulls_first = true,
            Form::Alias(_) => {}
            _ => return (direction.unwrap_or(is_descending), nulls_first),
        }
        expr = &expr.node().args[0];
    }
}

/// The words that order rows as some keys do, the most significant first, each with its span.
fn words(keys: &[(Arc<str>, Term)], orders: &[(bool, bool)]) -> Vec<(Val, u128)> {
    let mut digits = Vec::new();
    for ((_, key), &(is_descending, nulls_first)) in keys.iter().zip(orders) {
        let (null, values) = keys::of_term(key);
        let turned = |digit: Digit, is_turned| if is_turned { digit.reversed() } else { digit };
        digits.extend(null.map(|it| turned(it, nulls_first)));
        digits.extend(values.into_iter().map(|it| turned(it, is_descending)));
    }
    let (mut words, mut rest) = (Vec::new(), &digits[..]);
    while !rest.is_empty() {
        let (count, span) = fitting(1, &Vec::from_iter(rest.iter().map(|it| it.span)));
        words.push((packed(None, &rest[..count]), span));
        rest = &rest[count..];
    }
    words
}

/// Some `i32` in the order of their keys. Equal keys keep theirs.
pub fn sorted_by<K: Item>(dev: &Device, keys: &Array, values: &Array) -> Result<Array> {
    let len = keys.shape()[0];
    let (keys, values, mut sorted) =
        (keys.typed::<K>()?, values.typed::<i32>()?, dev.scratch([len])?);
    let (keys, values) = (keys.view::<1>()?, values.view::<1>()?);
    algorithm::sort_pairs(dev, &keys, &values, Ascending, &mut dev.scratch([len])?, &mut sorted)?;
    Ok(sorted.into())
}

impl Frame {
    /// Its rows in the order of some keys, the first of which counts most. Equal rows keep their order.
    ///
    /// Each key rises, with its nulls last, unless it ends in [`desc`](Expr::desc) or
    /// [`nulls_first`](Expr::nulls_first).
    pub fn sort(&self, by: impl IntoIterator<Item: Into<Expr>>) -> Result<Frame> {
        let by = list(by);
        self.sorted(self.bind(&by)?, &Vec::from_iter(by.iter().map(|it| order_of(it, false))))
    }

    /// The first `k` rows of a sort in which each key falls, unless it ends in [`asc`](Expr::asc). It sorts only the
    /// rows that may be among them.
    pub fn top_k(&self, k: usize, by: impl IntoIterator<Item: Into<Expr>>) -> Result<Frame> {
        let (by, frame, dev) = (list(by), self.compacted()?, self.device());
        let (keys, orders) =
            (frame.bind(&by)?, Vec::from_iter(by.iter().map(|it| order_of(it, true))));
        let mut is_near = Val::flag(true);
        if let Some((word, _)) =
            words(&keys, &orders).first().filter(|_| (1..frame.rows).contains(&k))
        {
            let all = frame.stored::<u64>(&keys, word, None)?.typed::<u64>()?;
            let mut least = dev.scratch([k])?;
            algorithm::top_k(
                dev,
                &all.view::<1>()?,
                Ascending,
                &mut least,
                &mut dev.scratch([k])?,
            )?;
            let last = Val::number(ElemType::I64, k as i128 - 1);
            is_near = !Val::load(&least.into(), &[&last]).lt(word);
        }
        frame.masked(&is_near, &Val::flag(false)).sorted(keys, &orders)?.head(k)
    }

    /// A word of some keys for each row. With `numbers` it also writes the rows' numbers, and else none.
    fn stored<K: Item>(
        &self,
        keys: &[(Arc<str>, Term)],
        word: &Val,
        numbers: Option<&Array>,
    ) -> Result<Array> {
        let words = Array::scratch(self.device(), type_of::<K>(), &[self.rows])?;
        let mut pass = self.pass("sort");
        keys.iter().for_each(|(name, key)| check_overflow(&mut pass, name, key, self.live()));
        pass.store(&words, None, word.cast(type_of::<K>()));
        numbers.inspect(|it| pass.store(it, None, Val::row().cast(ElemType::I32)));
        pass.run(self.device()).map(|_| words)
    }

    /// The rows' numbers in the order of one word. Equal rows keep the order that they have so far.
    fn ordered<K: Item>(
        &self,
        keys: &[(Arc<str>, Term)],
        word: &Val,
        order: Option<Array>,
    ) -> Result<Array> {
        let dev = self.device();
        let Some(order) = order else {
            let numbers = Array::scratch(dev, ElemType::I32, &[self.rows])?;
            return sorted_by::<K>(dev, &self.stored::<K>(keys, word, Some(&numbers))?, &numbers);
        };
        // The first word has checked the keys.
        let word = Rewrite::new(Val::index_at(&order, &Val::row()), Val::exists(), &[]).apply(word);
        sorted_by::<K>(dev, &self.stored::<K>(&[], &word, None)?, &order)
    }

    fn sorted(&self, keys: Vec<(Arc<str>, Term)>, orders: &[(bool, bool)]) -> Result<Frame> {
        let mut frame = self.with_only([self.columns.clone(), keys].concat()).compacted()?;
        let keys = frame.columns.split_off(self.columns.len());
        let mut order = None::<Array>;
        for (word, span) in words(&keys, orders).iter().rev() {
            order = Some(match *span <= 1 << 32 {
                true => frame.ordered::<u32>(&keys, word, order)?,
                false => frame.ordered::<u64>(&keys, word, order)?,
            });
        }
        order.map_or(frame.clone(), |order| frame.take(&order)).shallow()
    }
}

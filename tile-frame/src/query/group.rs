//! Groups rows, and aggregates each group, in the kernel that filters and derives them.

use super::aggregates::Plan;
use super::keys::{self, Digit};
use super::numbering::{NO_ROOM, Numbering};
use super::states::{Rows, States};
use crate::error::{refuse, within};
use crate::expr::{Aggregate, Binder, Expr, Form, list};
use crate::frame::{COLUMNS_OF_KERNEL, Frame, check_names, check_overflow};
use crate::kernel::{Flag, Int, Pass, Range, Val};
use crate::term::{Data, Term};
use arrow_schema::DataType;
use std::sync::Arc;
use tile::{Error, ErrorKind, Result};

/// The number of groups is not known ahead. So a hash table has each of these capacities in turn, up to the number of
/// rows. A pass that fills one ends early, and a small one stays in the cache.
const CAPACITIES: [usize; 4] = [1 << 11, 1 << 20, 1 << 24, usize::MAX];
/// Keys of so few possible values never need one.
const ALWAYS_DIRECT: usize = 1 << 12;

/// A frame with keys, from [`Frame::group_by`].
pub struct GroupBy<'a> {
    frame: &'a Frame,
    keys: Vec<Expr>,
}

/// An aggregate, its name for errors, and its operands.
type Request<'a> = (Aggregate, &'a str, Vec<Term>);

impl Frame {
    /// Groups the rows whose keys are equal. Nulls are equal here, and so are NaNs.
    pub fn group_by<K: IntoIterator<Item: Into<Expr>>>(&self, keys: K) -> GroupBy<'_> {
        GroupBy { frame: self, keys: list(keys) }
    }

    /// The first of the rows that are equal in the named columns, or in all if there are no names. They keep their
    /// order.
    pub fn unique(&self, names: &[&str]) -> Result<Frame> {
        let row =
            Term::new(DataType::Int32, Data::Int(Int::new(&Val::row(), Range::below(self.rows))));
        let mut keys = self.bind(&self.subset(names))?;
        if keys.is_empty() {
            return self.head(1);
        }
        while keys.len() > COLUMNS_OF_KERNEL {
            let some = keys.split_off(keys.len() - COLUMNS_OF_KERNEL);
            keys.push((some[0].0.clone(), self.numbered(&some)?));
        }
        let (groups, mut firsts) = self.aggregated(&keys, &[(Aggregate::Min, "row", vec![row])])?;
        let firsts = groups.with_only(vec![("row".into(), firsts.remove(0))]).sort(["row"])?;
        let mut pass = Pass::new("collect", firsts.rows);
        let rows = firsts.columns[0].1.store(self.device(), firsts.rows, &mut pass)?.values;
        _ = pass.run(self.device())?;
        self.take(&rows).shallow()
    }

    /// One stored key that stands for several.
    fn numbered(&self, keys: &[(Arc<str>, Term)]) -> Result<Term> {
        let (dev, digits, mut pass) = (self.device(), digits_of(keys), self.pass("number"));
        let numbering = Numbering::new(dev, &digits, self.rows, self.rows)?;
        let numbered = numbering.insert(&digits, self.live());
        keys.iter().for_each(|(name, key)| check_overflow(&mut pass, name, key, self.live()));
        pass.check(&numbered.is_lost, || NO_ROOM.into());
        let number = Data::Int(Int::new(&numbered.number, Range::below(numbering.len)));
        let column = Term::new(DataType::Int32, number).store(dev, self.rows, &mut pass)?;
        pass.run(dev).map(|_| column.into())
    }

    /// A frame of the groups' keys, and each aggregate in its rows.
    fn aggregated(
        &self,
        keys: &[(Arc<str>, Term)],
        requests: &[Request],
    ) -> Result<(Frame, Vec<Term>)> {
        let mut capacities = [0, 0];
        loop {
            let room = capacities.map(|at| CAPACITIES[at].min(self.rows));
            match self.attempt(keys, requests, room)? {
                Ok(done) => return Ok(done),
                Err(flag) if room[flag as usize] < self.rows => capacities[flag as usize] += 1,
                Err(_) => return Err(Error::new(ErrorKind::Limit, NO_ROOM)),
            }
        }
    }

    /// With so much room for groups and for distinct values. It gives which of them was too little, if any.
    fn attempt(
        &self,
        keys: &[(Arc<str>, Term)],
        requests: &[Request],
        room: [usize; 2],
    ) -> Result<Result<(Frame, Vec<Term>), Flag>> {
        let (dev, live, mut pass) = (self.device(), self.live(), self.pass("aggregate"));
        let digits = digits_of(keys);
        let most_direct = (self.rows / (requests.len() + 1)).max(ALWAYS_DIRECT);
        let numbering = Numbering::new(dev, &digits, most_direct, room[0])?;
        let numbered = numbering.insert(&digits, live);
        pass.flag(Flag::Full, &numbered.is_lost);
        let passes = [numbered.number, numbering.find(&digits, live)].map(|group| {
            let (groups, is_hashed) = (numbering.len, numbering.is_hashed());
            let group = if groups == 1 { Val::index(0) } else { group };
            (
                Rows { len: self.rows, live: live.clone(), group, groups, is_hashed },
                States::default(),
            )
        });
        let mut plan = Plan { dev, passes, capacity: room[1] };
        let is_taken = if keys.is_empty() {
            Val::flag(true)
        } else {
            plan.count(&Val::flag(true)).is_nonzero()
        };
        keys.iter().for_each(|(name, key)| check_overflow(&mut pass, name, key, live));
        let mut results = Vec::new();
        for (aggregate, name, args) in requests {
            args.iter().for_each(|arg| check_overflow(&mut pass, name, arg, live));
            results.push(plan.aggregate(*aggregate, args).map_err(within(format!("in `{name}`")))?);
        }

        let [(rows, states), (rows_again, later)] = &plan.passes;
        if let Some(flag) = states.run(dev, rows, pass)? {
            return Ok(Err(flag));
        }
        if !later.is_empty() {
            later.run(dev, rows_again, Pass::new("aggregate again", self.rows))?;
        }
        let mut digits = numbering.digits(&Val::row()).into_iter();
        let keys = keys.iter().map(|(name, key)| (name.clone(), keys::to_term(&mut digits, key)));
        let groups = Frame::new(dev, numbering.len, keys.collect());
        Ok(Ok((groups.masked(&is_taken, &Val::flag(false)), results)))
    }
}

impl GroupBy<'_> {
    /// A row for each group, in no fixed order, with its keys and these expressions. Each is an aggregate such as
    /// `col("x").sum()`, or a formula on aggregates and keys.
    pub fn agg(&self, exprs: impl IntoIterator<Item: Into<Expr>>) -> Result<Frame> {
        let (frame, exprs) = (self.frame, list(exprs));
        check_names(self.keys.iter().chain(&exprs).map(Expr::name))?;
        check_aggregated(&self.keys, &exprs)?;
        let (keys, aggregates) = (frame.bind(&self.keys)?, Expr::aggregates(&exprs));
        let operands = Vec::from_iter(aggregates.iter().flat_map(|it| it.node().args.clone()));
        if !keys.is_empty() {
            check_by_row(&operands, "inside the aggregate of a group")?;
        }
        let mut operands = frame.bind(&operands)?.into_iter().map(|it| it.1);
        let requests = aggregates.iter().filter_map(|expr| match expr.node().form {
            Form::Aggregate(aggregate) => Some((
                aggregate,
                expr.name(),
                operands.by_ref().take(expr.node().args.len()).collect(),
            )),
            _ => None,
        });
        let (groups, results) = frame.aggregated(&keys, &Vec::from_iter(requests))?;
        let mut binder = Binder::new(&groups, &aggregates, results);
        let columns = exprs.iter().map(|expr| Ok((expr.name().into(), binder.column(expr)?)));
        groups.with_terms(columns.collect::<Result<_>>()?).collect()
    }
}

fn digits_of(keys: &[(Arc<str>, Term)]) -> Vec<Digit> {
    let digits = keys.iter().map(|it| keys::of_term(&it.1));
    digits.flat_map(|(null, values)| null.into_iter().chain(values)).collect()
}

fn check_aggregated(keys: &[Expr], exprs: &[Expr]) -> Result<()> {
    for leaf in Expr::find(exprs, |form| matches!(form, Form::Aggregate(_) | Form::Column(_))) {
        let name = leaf.name();
        if matches!(leaf.node().form, Form::Column(_)) && keys.iter().all(|key| key.name() != name)
        {
            refuse!("`{name}` is not a key, so it needs an aggregate such as `sum` or `max`");
        }
    }
    Ok(())
}

/// Refuses aggregates in some expressions.
pub fn check_by_row(exprs: &[Expr], place: &str) -> Result<()> {
    match Expr::aggregates(exprs).first() {
        Some(it) => {
            refuse!("the aggregate of `{}` cannot stand {place}: compute it first", it.name())
        }
        None => Ok(()),
    }
}

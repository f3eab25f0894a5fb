//! The frame, and its operations that work row by row.

use crate::error::refuse;
use crate::expr::{Binder, Expr, Operand, list, lit};
use crate::kernel::{Pass, Rewrite, Val};
use crate::term::Term;
use arrow_schema::{Field, Schema};
use std::collections::HashSet;
use std::sync::Arc;
use tile::dynamic::{self, ElemType};
use tile::{Device, Error, ErrorKind, Result};
use tile_kernels::{Map, algorithm};

/// A row's number is an `i32`.
pub const MAX_ROWS: usize = i32::MAX as usize;
/// A longer chain of operations is computed, so that a loop of them builds no endless kernel.
const MAX_DEPTH: usize = 100;
/// One kernel writes up to so many columns.
pub const COLUMNS_OF_KERNEL: usize = 12;

/// A table on a device. It never changes, and a clone copies no data.
///
/// Filters and derived columns are not computed until something needs them, so that they fuse with what follows. A
/// mistake in an expression is an error at once. An overflow is an error of the call that computes the value.
#[derive(Clone)]
pub struct Frame {
    dev: Device,
    /// How many rows there are before the filters.
    pub(crate) rows: usize,
    pub(crate) columns: Vec<(Arc<str>, Term)>,
    /// The rows that are left after each filter. The first is all of them.
    masks: Vec<Val>,
    /// The rows in which a filter or a join's key has overflowed.
    overflow: Val,
}

pub fn check_rows(rows: usize, what: &str) -> Result<()> {
    if rows > MAX_ROWS {
        let message = format!("{what} has {rows} rows, and a frame holds up to {MAX_ROWS}");
        return Err(Error::new(ErrorKind::Limit, message));
    }
    Ok(())
}

pub fn check_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    match names.into_iter().find(|name| !seen.insert(*name)) {
        Some(name) => refuse!("two columns are named `{name}`"),
        None => Ok(()),
    }
}

/// Makes a pass fail where a term has overflowed in one of some rows.
pub fn check_overflow(pass: &mut Pass, name: &str, term: &Term, rows: &Val) {
    pass.check(&(&term.overflow & rows), || {
        format!("`{name}` overflows: a value in it does not fit its type, so `cast` to a wider one or to a float")
    });
}

impl Frame {
    pub(crate) fn new(dev: &Device, rows: usize, columns: Vec<(Arc<str>, Term)>) -> Frame {
        let (masks, overflow) = (vec![Val::exists()], Val::flag(false));
        Frame { dev: dev.clone(), rows, columns, masks, overflow }
    }

    /// Where it is.
    pub fn device(&self) -> &Device {
        &self.dev
    }

    /// The names of its columns.
    pub fn names(&self) -> Vec<&str> {
        self.columns.iter().map(|it| &*it.0).collect()
    }

    /// Their names and types.
    pub fn schema(&self) -> Schema {
        let field = |(name, term): &(Arc<str>, Term)| Field::new(&**name, term.dtype.clone(), true);
        Schema::new(Vec::from_iter(self.columns.iter().map(field)))
    }

    /// How many rows it has. After a filter, that takes a pass over them.
    pub fn height(&self) -> Result<usize> {
        Ok(self.with_only(Vec::new()).compacted()?.rows)
    }

    pub(crate) fn term(&self, name: &str) -> Result<&Term> {
        match self.columns.iter().find(|it| *it.0 == *name) {
            Some((_, term)) => Ok(term),
            None => refuse!("there is no column `{name}` among {:?}", self.names()),
        }
    }

    /// The rows that its filters keep.
    pub(crate) fn live(&self) -> &Val {
        &self.masks[self.masks.len() - 1]
    }

    /// A pass over its rows before the filters.
    pub(crate) fn pass(&self, name: &'static str) -> Pass {
        let mut pass = Pass::new(name, self.rows);
        pass.check(&self.overflow, || {
            "a filter or a key overflows: a value in it does not fit its type, so `cast` to a wider one or to a float".into()
        });
        pass
    }

    /// The same rows.
    pub(crate) fn with_only(&self, columns: Vec<(Arc<str>, Term)>) -> Frame {
        let (masks, overflow) = (self.masks.clone(), self.overflow.clone());
        Frame { dev: self.dev.clone(), rows: self.rows, columns, masks, overflow }
    }

    /// Keeps the rows where a mask holds.
    pub(crate) fn masked(mut self, mask: &Val, overflow: &Val) -> Frame {
        self.overflow = &self.overflow | (overflow & self.live());
        if mask.known() != Some(true) {
            self.masks.push(self.live() & mask);
        }
        self
    }

    /// Its columns in the rows of another frame. Where `exists` holds, `row` must be one that the filters keep.
    pub(crate) fn columns_at(&self, row: Val, exists: Val) -> Vec<(Arc<str>, Term)> {
        let mut rewrite = Rewrite::new(row, exists, &self.masks);
        self.columns.iter().map(|(name, term)| (name.clone(), term.moved(&mut rewrite))).collect()
    }

    /// The rows that an array of `i32` names.
    pub(crate) fn take(&self, rows: &dynamic::Array) -> Frame {
        let row = Val::index_at(rows, &Val::row());
        Frame::new(&self.dev, rows.shape()[0], self.columns_at(row, Val::exists()))
    }

    /// With no filter left to apply. Its columns are still gathered on demand.
    pub(crate) fn compacted(&self) -> Result<Frame> {
        let (dev, mut pass) = (&self.dev, self.pass("filter"));
        if self.masks.len() == 1 {
            return pass.run(dev).map(|_| Frame::new(dev, self.rows, self.columns.clone()));
        }
        let rows = dynamic::Array::scratch(dev, ElemType::I32, &[self.rows])?;
        pass.store(&rows, None, Val::row().cast(ElemType::I32).or_else(self.live(), -1));
        _ = pass.run(dev)?;
        let (mut kept, mut count) = (dev.scratch::<i32, 1>([self.rows])?, dev.scratch([])?);
        let rows = rows.typed::<i32>()?;
        let rows = rows.view::<1>()?;
        let is_kept = rows.map(tile::closure!(|row| row >= 0));
        algorithm::select(dev, &rows, is_kept, &mut kept, &mut count)?;
        let count = count.to_vec()?[0] as usize;
        Ok(self.take(&dynamic::Array::from(kept).strided(0, &[count], &[1])?))
    }

    /// Computes and stores all that is pending. Call it on a frame that several queries will read, or to let go of the
    /// frames that it stems from.
    pub fn collect(&self) -> Result<Frame> {
        let frame = self.compacted()?;
        let parts = frame.columns.chunks(COLUMNS_OF_KERNEL).map(|columns| frame.written(columns));
        Ok(frame.with_only(parts.collect::<Result<Vec<_>>>()?.concat()))
    }

    /// Some columns, stored by one kernel, or by several if that would be too large.
    fn written(&self, columns: &[(Arc<str>, Term)]) -> Result<Vec<(Arc<str>, Term)>> {
        let (mut pass, mut stored) = (Pass::new("collect", self.rows), Vec::new());
        for (name, term) in columns {
            check_overflow(&mut pass, name, term, &Val::exists());
            stored.push((name.clone(), term.store(&self.dev, self.rows, &mut pass)?.into()));
        }
        match pass.run(&self.dev) {
            Err(error) if error.kind() == ErrorKind::Limit && columns.len() > 1 => {
                let (first, second) = columns.split_at(columns.len() / 2);
                Ok([self.written(first)?, self.written(second)?].concat())
            }
            outcome => outcome.map(|_| stored),
        }
    }

    /// Itself, collected if a chain of operations has grown long.
    pub(crate) fn shallow(self) -> Result<Frame> {
        let depth = self.columns.iter().map(|it| it.1.depth()).fold(self.live().depth, usize::max);
        if depth > MAX_DEPTH { self.collect() } else { Ok(self) }
    }

    /// Some expressions as columns. An aggregate in them is that of the whole frame, and is computed now.
    pub(crate) fn bind(&self, exprs: &[Expr]) -> Result<Vec<(Arc<str>, Term)>> {
        let (aggregates, mut totals) = (Expr::aggregates(exprs), Vec::new());
        if !aggregates.is_empty() {
            let named = aggregates.iter().enumerate();
            let named = named.map(|(at, &it)| it.clone().alias(&format!("{} ({at})", it.name())));
            let row = self.group_by::<[Expr; 0]>([]).agg(named)?;
            totals.extend(row.columns_at(Val::index(0), Val::exists()).into_iter().map(|it| it.1));
        }
        let mut binder = Binder::new(self, &aggregates, totals);
        exprs.iter().map(|expr| Ok((expr.name().into(), binder.column(expr)?))).collect()
    }

    /// A frame of these expressions. If they name columns only inside aggregates, it has one row.
    pub fn select(&self, exprs: impl IntoIterator<Item: Into<Expr>>) -> Result<Frame> {
        use crate::expr::Form::{Aggregate, Column};
        let exprs = list(exprs);
        check_names(exprs.iter().map(Expr::name))?;
        let leaves = Expr::find(&exprs, |form| matches!(form, Aggregate(_) | Column(_)));
        if !leaves.is_empty() && leaves.iter().all(|it| matches!(it.node().form, Aggregate(_))) {
            return self.group_by::<[Expr; 0]>([]).agg(exprs);
        }
        self.with_only(self.bind(&exprs)?).shallow()
    }

    /// With these expressions as further columns, or in the place of those that have their names.
    pub fn with_columns(&self, exprs: impl IntoIterator<Item: Into<Expr>>) -> Result<Frame> {
        let exprs = list(exprs);
        check_names(exprs.iter().map(Expr::name))?;
        self.with_terms(self.bind(&exprs)?).shallow()
    }

    pub(crate) fn with_terms(&self, terms: Vec<(Arc<str>, Term)>) -> Frame {
        let mut frame = self.clone();
        for (name, term) in terms {
            match frame.columns.iter_mut().find(|it| it.0 == name) {
                Some(column) => column.1 = term,
                None => frame.columns.push((name, term)),
            }
        }
        frame
    }

    /// Without some columns.
    pub fn drop(&self, names: &[&str]) -> Result<Frame> {
        names.iter().try_for_each(|name| self.term(name).map(|_| ()))?;
        Ok(self.with_only(
            self.columns.iter().filter(|it| !names.contains(&&*it.0)).cloned().collect(),
        ))
    }

    /// The rows for which a condition is true, and so not null.
    pub fn filter(&self, condition: Expr) -> Result<Frame> {
        let (_, condition) = self.bind(&[condition])?.remove(0);
        self.clone().masked(&condition.is_true()?, &condition.overflow).shallow()
    }

    /// Up to `len` rows, from the one numbered `first`.
    pub fn slice(&self, first: usize, len: usize) -> Result<Frame> {
        let frame = self.compacted()?;
        let first = first.min(frame.rows);
        let row = Val::row() + Val::number(ElemType::I64, first as i128);
        Frame::new(&self.dev, len.min(frame.rows - first), frame.columns_at(row, Val::exists()))
            .shallow()
    }

    /// Up to so many of its first rows.
    pub fn head(&self, len: usize) -> Result<Frame> {
        self.slice(0, len)
    }

    /// The named columns, or all if there are no names.
    pub(crate) fn subset(&self, names: &[&str]) -> Vec<Expr> {
        if names.is_empty() { list(self.names()) } else { list(names.iter().copied()) }
    }

    /// The rows with no null in the named columns, or in any if there are no names.
    pub fn drop_nulls(&self, names: &[&str]) -> Result<Frame> {
        self.subset(names).chunks(2 * COLUMNS_OF_KERNEL).try_fold(self.clone(), |frame, columns| {
            frame.filter(columns.iter().fold(lit(true), |all, it| all & it.clone().is_not_null()))
        })
    }

    /// With a value in place of the nulls of the named columns, or of all if there are no names.
    pub fn fill_null(&self, names: &[&str], fill: impl Operand) -> Result<Frame> {
        let fill = fill.into_operand();
        self.with_columns(self.subset(names).into_iter().map(|it| it.fill_null(&fill)))
    }
}

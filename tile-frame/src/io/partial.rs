//! Aggregates a table batch by batch. Each aggregate becomes *parts*, which a batch computes and which merge.
//!
//! A column whose distinct values are counted becomes a further key, until the end.

use crate::error::of_arrow;
use crate::expr::{Aggregate, Expr, Form, col};
use crate::query::{check_by_row, sum_type};
use crate::{Frame, lit};
use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;
use rustc_hash::FxHashMap;
use tile::{Device, Result};

#[derive(Default)]
struct Parts {
    /// The query's keys, and then the further ones.
    keys: Vec<Expr>,
    /// What a batch computes.
    of_rows: Vec<Expr>,
    /// The same, from several rows of parts.
    of_parts: Vec<Expr>,
}

impl Parts {
    /// No query has a column of this name.
    fn name(&self) -> String {
        format!("\0part {}", self.keys.len() + self.of_rows.len())
    }

    /// Gives the part's column.
    fn add(&mut self, of_rows: Expr, merge: impl FnOnce(Expr) -> Expr) -> Expr {
        let name = self.name();
        self.of_rows.push(of_rows.alias(&name));
        self.of_parts.push(merge(col(&name)).alias(&name));
        col(&name)
    }

    fn sum(&mut self, of_rows: Expr) -> Expr {
        self.add(of_rows, Expr::sum)
    }

    /// An aggregate of the rows, as an aggregate of its parts.
    fn split(&mut self, aggregate: Aggregate, args: &[Expr], frame: &Frame) -> Result<Expr> {
        let x = args[0].clone();
        let (count, wide_sum) = (x.clone().count(), x.clone().aggregate(Aggregate::WideSum));
        Ok(match aggregate {
            Aggregate::Count => self.sum(count).sum().fill_null(0),
            Aggregate::Sum | Aggregate::WideSum => {
                let dtype = sum_type(&frame.bind(args)?[0].1, aggregate == Aggregate::WideSum)?;
                self.sum(wide_sum).sum().cast(dtype)
            }
            Aggregate::Mean => self.sum(wide_sum).sum() / self.sum(count).sum(),
            Aggregate::Min => self.add(x.min(), Expr::min).min(),
            Aggregate::Max => self.add(x.max(), Expr::max).max(),
            Aggregate::Squares => {
                // The squares about the whole mean are those about each part's, and those of the parts' means.
                let count = self.sum(count);
                let mean =
                    self.add(x.clone().mean(), |mean| (mean * &count).sum() / count.clone().sum());
                let merge = |squares: Expr| squares.sum() + mean.clone().squares(count.clone());
                merge(self.add(x.squares(lit(1)), merge))
            }
            Aggregate::Distinct => {
                let name = self.name();
                self.keys.push(x.alias(&name));
                col(&name).n_unique()
            }
        })
    }
}

pub struct Partial {
    dev: Device,
    parts: Parts,
    /// The query, on the parts.
    keys: Vec<Expr>,
    exprs: Vec<Expr>,
    batches: Vec<RecordBatch>,
    /// They are merged once they have more rows than this.
    most_rows: usize,
}

impl Partial {
    /// It takes a batch of no rows.
    pub fn new(frame: &Frame, keys: &[Expr], exprs: &[Expr], most_rows: usize) -> Result<Partial> {
        let aggregates = Expr::aggregates(exprs);
        check_by_row(keys, "in the key of a scan")?;
        aggregates
            .iter()
            .try_for_each(|it| check_by_row(&it.node().args, "inside another in a scan"))?;
        // This finds mistakes in the user's own terms.
        frame.group_by(keys).agg(exprs)?;
        let (mut parts, mut merged) =
            (Parts { keys: keys.to_vec(), ..Parts::default() }, FxHashMap::default());
        for expr in aggregates {
            if let Form::Aggregate(aggregate) = expr.node().form {
                merged.insert(
                    expr.id(),
                    parts.split(aggregate, &expr.node().args, frame)?.alias(expr.name()),
                );
            }
        }
        let exprs = exprs.iter().map(|it| it.replaced(&mut merged).alias(it.name())).collect();
        let (dev, keys) = (frame.device().clone(), keys.iter().map(|it| col(it.name())).collect());
        let mut partial = Partial { dev, parts, keys, exprs, batches: Vec::new(), most_rows };
        partial.add(frame).map(|()| partial)
    }

    pub fn add(&mut self, frame: &Frame) -> Result<()> {
        self.batches.push(frame.group_by(&self.parts.keys).agg(&self.parts.of_rows)?.to_arrow()?);
        if self.batches.iter().map(RecordBatch::num_rows).sum::<usize>() > self.most_rows {
            let (all, keys) = (self.gathered()?, self.parts.keys.iter().map(Expr::name));
            self.batches = vec![all.group_by(keys).agg(&self.parts.of_parts)?.to_arrow()?];
            self.most_rows = self.most_rows.max(2 * self.batches[0].num_rows());
        }
        Ok(())
    }

    fn gathered(&self) -> Result<Frame> {
        let all = concat_batches(self.batches[0].schema_ref(), &self.batches);
        Frame::from_arrow(&self.dev, &all.map_err(of_arrow)?)
    }

    pub fn finish(self) -> Result<Frame> {
        self.gathered()?.group_by(&self.keys).agg(&self.exprs)
    }
}

//! Gives an expression its columns and its type.

use super::{Context, Expr, Form, MAX_DEPTH};
use crate::Frame;
use crate::error::{refuse, within};
use crate::term::{Origin, Term};
use rustc_hash::FxHashMap;
use tile::Result;

/// The expressions that it is given must outlive it.
pub struct Binder<'a> {
    frame: &'a Frame,
    known: FxHashMap<usize, Term>,
}

impl<'a> Binder<'a> {
    /// It takes the values of some aggregates, in the rows of the frame.
    pub fn new(frame: &'a Frame, aggregates: &[&Expr], values: Vec<Term>) -> Binder<'a> {
        Binder { frame, known: aggregates.iter().map(|it| it.id()).zip(values).collect() }
    }

    /// The expression as a column.
    pub fn column(&mut self, expr: &Expr) -> Result<Term> {
        let term = self.term(expr).map_err(within(format_args!("in `{}`", expr.name())))?;
        let is_literal = matches!(term.origin, Origin::Literal(_));
        Ok(if is_literal { Term { origin: Origin::Computed, ..term } } else { term })
    }

    fn term(&mut self, expr: &Expr) -> Result<Term> {
        if let Some(known) = self.known.get(&expr.id()) {
            return Ok(known.clone());
        }
        let args = expr.node().args.iter().map(|it| self.term(it)).collect::<Result<_>>()?;
        let term = self.node(&expr.node().form, args)?;
        self.known.insert(expr.id(), term.clone());
        Ok(term)
    }

    fn node(&self, form: &Form, mut args: Vec<Term>) -> Result<Term> {
        match form {
            Form::Column(name) => self.frame.term(name).cloned(),
            Form::Apply(apply) => {
                apply(&args, &Context { dev: self.frame.device(), live: self.frame.live() })
            }
            Form::Alias(_) | Form::Descending(_) | Form::NullsFirst => Ok(args.remove(0)),
            Form::Aggregate(_) => refuse!("an aggregate of a group cannot stand inside another"),
            Form::TooDeep => refuse!(
                "the expression is over {MAX_DEPTH} operations deep: compute a part of it as a column first"
            ),
        }
    }
}

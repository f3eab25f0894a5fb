//! Expressions, as users write them. They get their types when a frame binds them.

mod bind;
mod functions;
mod methods;
mod operators;

pub use bind::Binder;
pub use functions::{Function, map};
pub use methods::{Then, When, when};
pub use operators::Operand;

use crate::term::Term;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use tile::{Device, Result};

/// Beyond this an expression is an error, so that no walk overflows a stack.
const MAX_DEPTH: usize = 200;

/// A formula on the columns of a frame. It has the name of its first column, unless it has an [alias](Expr::alias).
///
/// A string converts to the column of that name, so a list of columns may be `["a", "b"]`. As an operand, a string is
/// a constant.
#[derive(Clone)]
pub struct Expr(Arc<Node>);

/// What a node's operands may read besides each other.
pub struct Context<'a> {
    pub dev: &'a Device,
    /// The rows that the frame's filters keep.
    pub live: &'a crate::kernel::Val,
}

type Apply = dyn Fn(&[Term], &Context) -> Result<Term> + Send + Sync;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aggregate {
    Count,
    Sum,
    /// A sum in the widest type of its kind.
    WideSum,
    Mean,
    Min,
    Max,
    /// `(x, weight)`: the sum of weighted squares about the weighted mean.
    Squares,
    Distinct,
}

#[derive(Clone)]
pub enum Form {
    Column(Arc<str>),
    Apply(Arc<Apply>),
    Aggregate(Aggregate),
    Alias(Arc<str>),
    Descending(bool),
    NullsFirst,
    TooDeep,
}

pub struct Node {
    pub form: Form,
    pub args: Vec<Expr>,
    name: Option<Arc<str>>,
    depth: usize,
}

/// The column of that name.
pub fn col(name: &str) -> Expr {
    Expr::new(Form::Column(name.into()), Vec::new())
}

/// A constant: a number, a boolean, a string or `None`.
pub fn lit(value: impl Operand) -> Expr {
    value.into_operand()
}

/// The number of rows.
pub fn len() -> Expr {
    lit(true).count().alias("len")
}

impl From<&str> for Expr {
    fn from(name: &str) -> Expr {
        col(name)
    }
}

impl From<&String> for Expr {
    fn from(name: &String) -> Expr {
        col(name)
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Expr {
        expr.clone()
    }
}

pub fn list(exprs: impl IntoIterator<Item: Into<Expr>>) -> Vec<Expr> {
    exprs.into_iter().map(Into::into).collect()
}

impl Expr {
    pub(crate) fn new(form: Form, args: Vec<Expr>) -> Expr {
        let name = match &form {
            Form::Column(name) | Form::Alias(name) => Some(name.clone()),
            _ => args.iter().find_map(|it| it.0.name.clone()),
        };
        let depth = args.iter().map(|it| it.0.depth + 1).max().unwrap_or(0);
        let (form, args) =
            if depth > MAX_DEPTH { (Form::TooDeep, Vec::new()) } else { (form, args) };
        Expr(Arc::new(Node { form, args, name, depth }))
    }

    pub(crate) fn apply(
        args: impl Into<Vec<Expr>>,
        apply: impl Fn(&[Term], &Context) -> Result<Term> + Send + Sync + 'static,
    ) -> Expr {
        Expr::new(Form::Apply(Arc::new(apply)), args.into())
    }

    pub(crate) fn node(&self) -> &Node {
        &self.0
    }

    /// What tells it from others, for as long as it lives.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The name of its result.
    pub fn name(&self) -> &str {
        self.0.name.as_deref().unwrap_or("literal")
    }

    /// The outermost nodes of some expressions that pass a test, each once.
    pub(crate) fn find(exprs: &[Expr], test: impl Fn(&Form) -> bool) -> Vec<&Expr> {
        let (mut pending, mut seen) =
            (Vec::from_iter(exprs.iter().rev()), rustc_hash::FxHashSet::default());
        let mut found = Vec::new();
        while let Some(expr) = pending.pop() {
            match (seen.insert(expr.id()), test(&expr.0.form)) {
                (false, _) => {}
                (true, true) => found.push(expr),
                (true, false) => pending.extend(expr.0.args.iter().rev()),
            }
        }
        found
    }

    pub(crate) fn aggregates(exprs: &[Expr]) -> Vec<&Expr> {
        Expr::find(exprs, |form| matches!(form, Form::Aggregate(_)))
    }

    /// With others in the place of some of its nodes. `known` also keeps what has been rebuilt.
    pub(crate) fn replaced(&self, known: &mut FxHashMap<usize, Expr>) -> Expr {
        if let Some(known) = known.get(&self.id()) {
            return known.clone();
        }
        let args = self.0.args.iter().map(|it| it.replaced(known)).collect();
        let rebuilt = Expr::new(self.0.form.clone(), args);
        known.entry(self.id()).or_insert(rebuilt).clone()
    }
}

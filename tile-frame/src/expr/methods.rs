//! The methods of an expression, under the names that Polars gives them.

use super::{Aggregate, Expr, Form, Operand, lit};
use crate::kernel::Op;
use arrow_schema::DataType;
use tile::dynamic::{CompareOp, MathOp, UnaryOp};

macro_rules! comparisons {
    ($($name:ident $op:ident $sign:literal)*) => {$(
        #[doc = concat!("`", $sign, "`, which is null if either side is.")]
        pub fn $name(self, other: impl Operand) -> Expr {
            Expr::apply([self, other.into_operand()], |args, context| {
                args[0].compare(CompareOp::$op, &args[1], context.dev)
            })
        }
    )*};
}

macro_rules! float_functions {
    ($($name:ident $op:expr, $doc:literal;)*) => {$(
        #[doc = concat!($doc, ", as a float.")]
        pub fn $name(self) -> Expr {
            Expr::apply([self], |args, _| args[0].float_function($op))
        }
    )*};
}

#[allow(clippy::wrong_self_convention, reason = "these are the names in Polars")]
impl Expr {
    /// With another name.
    pub fn alias(self, name: &str) -> Expr {
        Expr::new(Form::Alias(name.into()), vec![self])
    }

    comparisons!(eq Eq "==" neq Ne "!=" lt Lt "<" lt_eq Le "<=" gt Gt ">" gt_eq Ge ">=");

    float_functions! {
        sqrt Op::Unary(UnaryOp::Sqrt), "The square root";
        exp Op::Math(MathOp::Exp), "The exponential";
        log Op::Math(MathOp::Ln), "The natural logarithm";
        floor Op::Unary(UnaryOp::Floor), "The whole number at or below it";
        ceil Op::Unary(UnaryOp::Ceil), "The whole number at or above it";
    }

    /// As `&`: false if either is false, and else null if either is null.
    pub fn and(self, other: impl Operand) -> Expr {
        self & other
    }

    /// As `|`: true if either is true, and else null if either is null.
    pub fn or(self, other: impl Operand) -> Expr {
        self | other
    }

    /// Whether it is at least `low` and at most `high`.
    pub fn is_between(self, low: impl Operand, high: impl Operand) -> Expr {
        self.clone().gt_eq(low) & self.lt_eq(high)
    }

    /// Whether it equals one of a few values. For many, use a semi join.
    pub fn is_in(self, values: impl IntoIterator<Item: Operand>) -> Expr {
        let tests = values.into_iter().map(|value| self.clone().eq(value));
        tests.reduce(Expr::or).unwrap_or_else(|| lit(false).alias(self.name()))
    }

    /// Whether it is null.
    pub fn is_null(self) -> Expr {
        !self.is_not_null()
    }

    /// Whether it is not null.
    pub fn is_not_null(self) -> Expr {
        Expr::apply([self], |args, _| Ok(args[0].is_not_null()))
    }

    /// Whether it is NaN, which is a number and not a null.
    pub fn is_nan(self) -> Expr {
        Expr::apply([self], |args, _| args[0].is_nan())
    }

    /// Itself, or another value where it is null.
    pub fn fill_null(self, fill: impl Operand) -> Expr {
        when(self.clone().is_not_null()).then(self).otherwise(fill)
    }

    /// The absolute value.
    pub fn abs(self) -> Expr {
        Expr::apply([self], |args, _| args[0].abs())
    }

    /// In another type. Integers are truncated, and decimals rounded. A value that does not fit is an error.
    pub fn cast(self, dtype: DataType) -> Expr {
        Expr::apply([self], move |args, _| args[0].cast(&dtype))
    }

    /// Whether its strings pass a test, which the host runs once for each distinct one.
    pub fn matches(self, test: impl Fn(&str) -> bool + Send + Sync + 'static) -> Expr {
        Expr::apply([self], move |args, context| args[0].matches(&test, context.dev))
    }

    /// As a key of a sort, from the least up.
    pub fn asc(self) -> Expr {
        Expr::new(Form::Descending(false), vec![self])
    }

    /// As a key of a sort, from the greatest down.
    pub fn desc(self) -> Expr {
        Expr::new(Form::Descending(true), vec![self])
    }

    /// As a key of a sort, with its nulls first instead of last.
    pub fn nulls_first(self) -> Expr {
        Expr::new(Form::NullsFirst, vec![self])
    }
}

/// Aggregates skip nulls. Of no values, a count is 0 and the others are null.
impl Expr {
    pub(crate) fn aggregate(self, aggregate: Aggregate) -> Expr {
        Expr::new(Form::Aggregate(aggregate), vec![self])
    }

    pub(crate) fn squares(self, weight: Expr) -> Expr {
        Expr::new(Form::Aggregate(Aggregate::Squares), vec![self, weight])
    }

    /// How many values are not null.
    pub fn count(self) -> Expr {
        self.aggregate(Aggregate::Count)
    }

    /// How many values are null.
    pub fn null_count(self) -> Expr {
        self.is_null().sum().fill_null(0)
    }

    /// How many distinct values are not null.
    pub fn n_unique(self) -> Expr {
        self.aggregate(Aggregate::Distinct)
    }

    /// The sum. Of integers and decimals it is exact, or an error.
    pub fn sum(self) -> Expr {
        self.aggregate(Aggregate::Sum)
    }

    /// The mean, as a `Float64`.
    pub fn mean(self) -> Expr {
        self.aggregate(Aggregate::Mean)
    }

    /// The least value.
    pub fn min(self) -> Expr {
        self.aggregate(Aggregate::Min)
    }

    /// The greatest value. NaN is greater than any other.
    pub fn max(self) -> Expr {
        self.aggregate(Aggregate::Max)
    }

    /// The sum of squares about the mean, over the count less `ddof`. It is null unless that is positive.
    pub fn var(self, ddof: u8) -> Expr {
        let (name, freedom) = (self.name().to_owned(), self.clone().count() - ddof);
        let variance = self.squares(lit(1)) / &freedom;
        when(freedom.gt(0)).then(variance).otherwise(None::<f64>).alias(&name)
    }

    /// The root of the variance.
    pub fn std(self, ddof: u8) -> Expr {
        self.var(ddof).sqrt()
    }
}

/// Starts `when(condition).then(a).otherwise(b)`. A condition that is null counts as false.
pub fn when(condition: Expr) -> When {
    When(Vec::new(), condition)
}

/// A choice that waits for the value under its last condition.
#[derive(Clone)]
pub struct When(Vec<[Expr; 2]>, Expr);

/// A choice that waits for another condition, or for the value under none.
#[derive(Clone)]
pub struct Then(Vec<[Expr; 2]>);

impl When {
    /// The value where this is the first condition that holds.
    pub fn then(mut self, value: impl Operand) -> Then {
        self.0.push([value.into_operand(), self.1]);
        Then(self.0)
    }
}

impl Then {
    /// A further condition.
    pub fn when(self, condition: Expr) -> When {
        When(self.0, condition)
    }

    /// The value where none holds.
    pub fn otherwise(self, value: impl Operand) -> Expr {
        self.0.into_iter().rfold(value.into_operand(), |rest, [value, condition]| {
            Expr::apply([value, rest, condition], |args, context| {
                args[2].choose(&args[0], &args[1], context.dev)
            })
        })
    }
}

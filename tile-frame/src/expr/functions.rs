//! A user's own function in a query.

use super::{Expr, list};
use crate::column::of_elem;
use crate::kernel::{Op, Val};
use crate::term::{Data, Term};
use std::any::TypeId;
use std::sync::Arc;
use tile::Result;
use tile::dynamic::{self, AnyTile, ElemType, type_of};
use tile::prelude::{Elem, Scalar};

/// A [`#[tile::func]`](tile::func) or a closure that takes `N` scalars, up to six, and gives one.
pub trait Function<Types, const N: usize>: Send + Sync + 'static {
    /// The types of its arguments, and of its result.
    #[doc(hidden)]
    fn types() -> ([ElemType; N], ElemType);
    #[doc(hidden)]
    fn trace(&self, args: &[AnyTile]) -> AnyTile;
}

macro_rules! functions {
    ($($count:literal($($at:tt $T:ident),*))*) => {$(
        impl<$($T: Elem,)* Y: Elem, Func> Function<($($T,)* Y), $count> for Func
        where
            Func: Fn($(Scalar<$T>),*) -> Scalar<Y> + Send + Sync + 'static,
        {
            fn types() -> ([ElemType; $count], ElemType) {
                ([$(type_of::<$T>()),*], type_of::<Y>())
            }

            fn trace(&self, args: &[AnyTile]) -> AnyTile {
                self($(args[$at].scalar()),*).into()
            }
        }
    )*};
}
functions! {
    1(0 A) 2(0 A, 1 B) 3(0 A, 1 B, 2 C) 4(0 A, 1 B, 2 C, 3 D) 5(0 A, 1 B, 2 C, 3 D, 4 E)
    6(0 A, 1 B, 2 C, 3 D, 4 E, 5 F)
}

/// A function of scalars on each row, which fuses into the query's kernel.
///
/// Each argument is [cast](Expr::cast) to the type that the function takes. It does not run where one is null, and
/// the result is null there. It must capture nothing: pass a value as a [`lit`](crate::lit).
pub fn map<Types: 'static, const N: usize, F: Function<Types, N>>(
    args: [impl Into<Expr>; N],
    function: F,
) -> Expr {
    const { assert!(size_of::<F>() == 0, "this closure captures a variable: pass it as an argument") };
    let body = Arc::new(move |args: &[AnyTile]| function.trace(args));
    let function = dynamic::Function { id: TypeId::of::<(Types, F)>(), body };
    Expr::apply(list(args), move |args, context| {
        let (params, result) = F::types();
        let args = args.iter().zip(params).map(|(arg, elem)| arg.cast(&of_elem(elem)?));
        let args = args.collect::<Result<Vec<_>>>()?;
        let term = Term::from_all(of_elem(result)?, args[0].data.clone(), &Vec::from_iter(&args));
        let mut operands = vec![context.live & &term.valid & !&term.overflow];
        operands.extend(args.iter().zip(params).map(|(arg, elem)| match &arg.data {
            Data::Plain(val) => val.clone(),
            Data::Int(int) => int.low.cast(elem),
        }));
        let value = Val::new(Op::Call(function.clone()), result, &Vec::from_iter(&operands), None);
        Ok(Term { data: value.into(), ..term })
    })
}

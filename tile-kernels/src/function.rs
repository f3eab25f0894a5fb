//! The users' functions as types, which is how they reach a kernel and tell its variants apart.

use crate::Item;
use std::marker::PhantomData;
use tile::prelude::*;

/// A function, or a closure that captures nothing. One that captures something fails to build.
///
/// It is traced once, on scalars, as for [`Collective::map_elementwise`]. Comparisons and branches
/// need a function under [`#[tile::func]`](tile::func).
pub trait Pure: Copy + Send + Sync + 'static {}

impl<F: Copy + Send + Sync + 'static> Pure for F {}

/// The user's function `F`.
pub struct User<F>(PhantomData<F>);

impl<F: Pure> User<F> {
    pub(crate) fn function() -> F {
        const {
            assert!(
                size_of::<F>() == 0,
                "this closure captures a variable, or is a function pointer: pass the value to \
                 `map_with`, or as an array that broadcasts"
            );
        }
        // SAFETY: `F` has no bytes, so it has one value at most. A kernel gets this type only from a
        // caller who has that value, and `Pure` allows copies of it on any thread.
        unsafe { std::mem::zeroed() }
    }
}

/// What is done to elements of `T` as they are loaded, with one run-time value of `P`.
pub trait Transform<T, P>: 'static {
    type Output: Item;
    fn apply<S: Shape>(x: Tile<T, S>, param: Scalar<P>) -> Tile<Self::Output, S>;
}

/// A cast to `U`, which does nothing to a `U`.
pub struct Cast<U>(PhantomData<U>);

impl<T: Item, U: Item> Transform<T, bool> for Cast<U> {
    type Output = U;
    fn apply<S: Shape>(x: Tile<T, S>, _: Scalar<bool>) -> Tile<U, S> {
        x.cast()
    }
}

/// The user's function of one element.
pub struct Unary<F>(PhantomData<F>);

impl<T: Item, U: Item, F: Pure + Fn(Scalar<T>) -> Scalar<U>> Transform<T, bool> for Unary<F> {
    type Output = U;
    fn apply<S: Shape>(x: Tile<T, S>, _: Scalar<bool>) -> Tile<U, S> {
        x.map_elementwise(User::<F>::function())
    }
}

impl<T: Item, P: Item, U: Item, F> Transform<T, P> for User<F>
where
    F: Pure + Fn(Scalar<T>, Scalar<P>) -> Scalar<U>,
{
    type Output = U;
    fn apply<S: Shape>(x: Tile<T, S>, param: Scalar<P>) -> Tile<U, S> {
        x.map_elementwise(|x| Self::function()(x, param))
    }
}

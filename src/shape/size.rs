//! Sizes computed from others. In a kernel, `arange::<{ B * 2 }>()` means `Times<B, Size<2>>`.
//!
//! Sizes agree by name, so `Over<Times<B, Size<2>>, Size<2>>` is not `B`: `reshape` renames a size.

use super::{Block, NotOne, Size};
use crate::trace;
use std::marker::PhantomData;

/// The padded size of a tile that takes an axis of `len` positions whole:
/// `#[tile::derive(BN = snug(N))]`.
///
/// It is the least number that holds them and that threads can divide well: 4, 5, 6 or 7 times a
/// power of two, or `len` itself up to 8. So it wastes under a quarter of `len`, and there are four
/// sizes to compile for each doubling. From 32,768 on there are eight.
///
/// ```
/// assert_eq!([781, 4096, 5120, 50257].map(tile::snug), [896, 4096, 5120, 53248]);
/// ```
pub const fn snug(len: usize) -> usize {
    tile_ir::snug(len)
}

/// `B / 2`.
pub type Half<B> = Over<B, Size<2>>;

fn exact_quotient(a: usize, b: usize) -> Option<usize> {
    a.checked_div(b).filter(|quotient| quotient * b == a)
}

fn checked(size: Option<usize>, a: usize, sign: &str, b: usize) -> usize {
    size.unwrap_or_else(|| {
        trace::fail(format!("the size {a} {sign} {b} is not a whole number from 0 up: change it"))
    })
}

macro_rules! rule {
    ($(#[$doc:meta])* $name:ident, $sign:literal, $rule:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name<A, B>(PhantomData<(A, B)>);

        #[diagnostic::do_not_recommend]
        impl<A: Block, B: Block> Block for $name<A, B> {
            fn get() -> usize {
                let (a, b) = (A::get(), B::get());
                checked($rule(a, b), a, $sign, b)
            }
        }

        impl<A: Block, B: Block> NotOne for $name<A, B> {}
    };
}
rule! {
    /// `A + B`.
    Plus, "+", usize::checked_add
}
rule! {
    /// `A - B`.
    Minus, "-", usize::checked_sub
}
rule! {
    /// `A * B`.
    Times, "*", usize::checked_mul
}
rule! {
    /// `A / B`, which must leave no remainder.
    Over, "/", exact_quotient
}

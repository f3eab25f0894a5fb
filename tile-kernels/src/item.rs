//! What the library must know of each element type.

use tile::prelude::*;

mod sealed {
    pub trait Sealed {}
}

/// An element type. Every [`Elem`] is one, but for `f4e2m1x2` and `f8e8m0`.
pub trait Item: Elem + sealed::Sealed {
    /// The type in which it is summed: `f32` for the narrower floats, and else itself.
    type Wide: Item;
    /// `u32` or `u64`, whichever holds its bits.
    #[doc(hidden)]
    type Word: Item + Int;
    #[doc(hidden)]
    const ZERO: Self;
    #[doc(hidden)]
    const ONE: Self;
    /// The least and the greatest, with the infinities.
    #[doc(hidden)]
    const BOUNDS: [Self; 2];
    /// What sorts last in ascending order, and in descending order.
    #[doc(hidden)]
    const LAST: [Self; 2];
    /// The number that some bits stand for.
    #[doc(hidden)]
    const DECODE: fn(u64) -> f64;

    #[doc(hidden)]
    fn to_word<S: Shape>(x: Tile<Self, S>) -> Tile<Self::Word, S>;
    #[doc(hidden)]
    fn from_word<S: Shape>(word: Tile<Self::Word, S>) -> Tile<Self, S>;
    /// A number of its own width that rises in the order of a sort.
    #[doc(hidden)]
    fn radix<S: Shape>(x: Tile<Self, S>, descending: bool) -> Tile<Self::Word, S>;
}

macro_rules! item {
    (
        $T:ty as $Bits:ty, wide $Wide:ty, word $Word:ty, $zero:expr, $one:expr, $bounds:expr, $last:expr,
        $decode:expr, |$x:ident, $descending:ident| $radix:expr
    ) => {
        impl sealed::Sealed for $T {}
        impl Item for $T {
            type Wide = $Wide;
            type Word = $Word;
            const ZERO: Self = $zero;
            const ONE: Self = $one;
            const BOUNDS: [Self; 2] = $bounds;
            const LAST: [Self; 2] = $last;
            const DECODE: fn(u64) -> f64 = $decode;

            fn to_word<S: Shape>(x: Tile<Self, S>) -> Tile<$Word, S> {
                x.bitcast::<$Bits>().cast()
            }
            fn from_word<S: Shape>(word: Tile<$Word, S>) -> Tile<Self, S> {
                word.cast::<$Bits>().bitcast()
            }
            fn radix<S: Shape>($x: Tile<Self, S>, $descending: bool) -> Tile<$Word, S> {
                let radix: Tile<$Bits, S> = $radix;
                radix.cast()
            }
        }
    };
}

macro_rules! integers {
    ($($T:ty as $Bits:ty, $Word:ty;)*) => {$(
        item!(
            $T as $Bits, wide $T, word $Word, 0, 1, [<$T>::MIN, <$T>::MAX], [<$T>::MAX, <$T>::MIN],
            |bits| bits as $T as f64,
            |x, descending| (x ^ if descending { <$T>::MAX } else { <$T>::MIN }).bitcast()
        );
    )*};
}
integers! {
    i8 as u8, u32; i16 as u16, u32; i32 as u32, u32; i64 as u64, u64;
    u8 as u8, u32; u16 as u16, u32; u32 as u32, u32; u64 as u64, u64;
}

macro_rules! floats {
    ($($T:ty as $Bits:ty, $Signed:ty, $Wide:ty, $Word:ty, one $one:literal, most $most:literal;)*) => {$(
        item!(
            $T as $Bits, wide $Wide, word $Word, <$T>::from_bits(0), <$T>::from_bits($one),
            [<$T>::from_bits($most | <$Signed>::MIN as $Bits), <$T>::from_bits($most)], [<$T>::NAN; 2],
            |bits| <$T>::from_bits(bits as $Bits).into(),
            |x, descending| {
                let bits = x.bitcast::<$Signed>();
                let rising = bits ^ ((bits >> (<$Signed>::BITS - 1)) | <$Signed>::MIN);
                let radix = if descending { !rising } else { rising };
                x.is_nan().select(<$Bits>::MAX, radix.bitcast::<$Bits>())
            }
        );
    )*};
}
floats! {
    f8e4m3 as u8, i8, f32, u32, one 0x38, most 0x7E;
    f8e5m2 as u8, i8, f32, u32, one 0x3C, most 0x7C;
    f16 as u16, i16, f32, u32, one 0x3C00, most 0x7C00;
    bf16 as u16, i16, f32, u32, one 0x3F80, most 0x7F80;
    f32 as u32, i32, f32, u32, one 0x3F80_0000, most 0x7F80_0000;
    f64 as u64, i64, f64, u64, one 0x3FF0_0000_0000_0000, most 0x7FF0_0000_0000_0000;
}

impl sealed::Sealed for bool {}
impl Item for bool {
    type Wide = bool;
    type Word = u32;
    const ZERO: bool = false;
    const ONE: bool = true;
    const BOUNDS: [bool; 2] = [false, true];
    const LAST: [bool; 2] = [true, false];
    const DECODE: fn(u64) -> f64 = |bits| bits as f64;

    fn to_word<S: Shape>(x: Tile<bool, S>) -> Tile<u32, S> {
        x.cast()
    }
    fn from_word<S: Shape>(word: Tile<u32, S>) -> Tile<bool, S> {
        word.cast()
    }
    fn radix<S: Shape>(x: Tile<bool, S>, descending: bool) -> Tile<u32, S> {
        (x ^ descending).cast::<u32>() * 255
    }
}

//! How each element type is named in a file, and its bytes.

use safetensors::Dtype;
use tile::prelude::*;
use tile_kernels::Item;

/// An element type of a file. Every [`Item`] is one, but NumPy has no `bf16` or fp8.
pub trait Stored: Item {
    /// Its name in Rust, in NumPy without the byte order, and in safetensors.
    #[doc(hidden)]
    const NAMES: (&str, Option<&str>, &str);
    /// Appends whole elements, each of which has its lowest byte first.
    #[doc(hidden)]
    fn decode(bytes: &[u8], elements: &mut Vec<Self>);
    /// Fills `bytes`, which has the size of the elements.
    #[doc(hidden)]
    fn encode(elements: &[Self], bytes: &mut [u8]);
}

macro_rules! stored {
    ($($T:ident, $npy:expr, $dtype:ident, $decode:expr, $encode:expr;)*) => {
        $(impl Stored for $T {
            const NAMES: (&str, Option<&str>, &str) = (stringify!($T), $npy, stringify!($dtype));
            fn decode(bytes: &[u8], elements: &mut Vec<$T>) {
                elements.extend(bytes.as_chunks().0.iter().copied().map($decode));
            }
            fn encode(elements: &[$T], bytes: &mut [u8]) {
                let encode: fn($T) -> [u8; size_of::<$T>()] = $encode;
                for (bytes, &element) in bytes.as_chunks_mut().0.iter_mut().zip(elements) {
                    *bytes = encode(element);
                }
            }
        })*

        pub(crate) fn dtype<T: Stored>() -> Dtype {
            match T::NAMES.2 {
                $(stringify!($dtype) => Dtype::$dtype,)*
                _ => unreachable!("the trait is sealed"),
            }
        }
    };
}
stored! {
    bool, Some("b1"), BOOL, |[byte]: [u8; 1]| byte != 0, |x| [u8::from(x)];
    i8, Some("i1"), I8, i8::from_le_bytes, i8::to_le_bytes;
    i16, Some("i2"), I16, i16::from_le_bytes, i16::to_le_bytes;
    i32, Some("i4"), I32, i32::from_le_bytes, i32::to_le_bytes;
    i64, Some("i8"), I64, i64::from_le_bytes, i64::to_le_bytes;
    u8, Some("u1"), U8, u8::from_le_bytes, u8::to_le_bytes;
    u16, Some("u2"), U16, u16::from_le_bytes, u16::to_le_bytes;
    u32, Some("u4"), U32, u32::from_le_bytes, u32::to_le_bytes;
    u64, Some("u8"), U64, u64::from_le_bytes, u64::to_le_bytes;
    f8e4m3, None, F8_E4M3, |[byte]: [u8; 1]| f8e4m3::from_bits(byte), |x| [x.to_bits()];
    f8e5m2, None, F8_E5M2, |[byte]: [u8; 1]| f8e5m2::from_bits(byte), |x| [x.to_bits()];
    f16, Some("f2"), F16, f16::from_le_bytes, f16::to_le_bytes;
    bf16, None, BF16, bf16::from_le_bytes, bf16::to_le_bytes;
    f32, Some("f4"), F32, f32::from_le_bytes, f32::to_le_bytes;
    f64, Some("f8"), F64, f64::from_le_bytes, f64::to_le_bytes;
}

//! Random numbers that depend only on a seed and an offset, by Philox 4×32 with 10 rounds.
//!
//! A 64-bit seed is the key, and a 64-bit offset is the first two words of the counter. So the numbers
//! do not depend on the tiling or the device, and a backward pass can draw its forward pass's again.
//!
//! An `f64` refines the `f32` at its offset. Its further bits come from the block whose third word is 1.

use crate::elem::Int;
use crate::shape::Shape;
use crate::tile::{Fill, Tile};
use crate::trace::Raw;
use std::f64::consts::TAU;
use tile_ir::ElemType::{F32, F64, I32, I64, U32, U64};
use tile_ir::{BinaryOp, MathOp, UnaryOp};

// From Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
const MULTIPLIERS: [i128; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_STEPS: [i128; 2] = [0x9E37_79B9, 0xBB67_AE85];
const ROUNDS: usize = 10;

/// 2^-53, of which each uniform `f64` is a multiple.
const F64_STEP: f64 = f64::EPSILON / 2.0;

/// The Philox block for each counter. The key is the seed's low word, then its high word.
#[track_caller]
pub fn philox<S: Shape>(seed: impl Fill<u64, ()>, counter: [Tile<u32, S>; 4]) -> [Tile<u32, S>; 4] {
    block(seed.fill(), counter.map(|word| word.0)).map(Tile::new)
}

/// 32 random bits for each offset.
#[track_caller]
pub fn randint<I: Int, S: Shape>(seed: impl Fill<u64, ()>, offset: Tile<I, S>) -> Tile<u32, S> {
    randint4(seed, offset)[0]
}

/// Four times 32 random bits for each offset, at the cost of one [`randint`].
#[track_caller]
pub fn randint4<I: Int, S: Shape>(
    seed: impl Fill<u64, ()>,
    offset: Tile<I, S>,
) -> [Tile<u32, S>; 4] {
    draw(seed.fill(), offset.0).map(Tile::new)
}

/// A uniform number from 0 up to, but never, 1 for each offset.
#[track_caller]
pub fn rand<I: Int, S: Shape>(seed: impl Fill<u64, ()>, offset: Tile<I, S>) -> Tile<f32, S> {
    to_uniform(randint(seed, offset))
}

/// Four uniform numbers for each offset, at the cost of one [`rand`].
#[track_caller]
pub fn rand4<I: Int, S: Shape>(seed: impl Fill<u64, ()>, offset: Tile<I, S>) -> [Tile<f32, S>; 4] {
    draw(seed.fill(), offset.0).map(uniform).map(Tile::new)
}

/// A standard normal number for each offset.
#[track_caller]
pub fn randn<I: Int, S: Shape>(seed: impl Fill<u64, ()>, offset: Tile<I, S>) -> Tile<f32, S> {
    let [a, b, ..] = draw(seed.fill(), offset.0);
    Tile::new(normal(uniform(a), uniform(b))[0])
}

/// Four standard normal numbers for each offset.
#[track_caller]
pub fn randn4<I: Int, S: Shape>(seed: impl Fill<u64, ()>, offset: Tile<I, S>) -> [Tile<f32, S>; 4] {
    normal4(draw(seed.fill(), offset.0).map(uniform)).map(Tile::new)
}

/// As [`rand`], with 53 random bits.
#[track_caller]
pub fn rand_f64<I: Int, S: Shape>(seed: impl Fill<u64, ()>, offset: Tile<I, S>) -> Tile<f64, S> {
    rand4_f64(seed, offset)[0]
}

/// Four uniform numbers for each offset, at the cost of one [`rand_f64`].
#[track_caller]
pub fn rand4_f64<I: Int, S: Shape>(
    seed: impl Fill<u64, ()>,
    offset: Tile<I, S>,
) -> [Tile<f64, S>; 4] {
    uniform_f64(seed.fill(), offset.0).map(Tile::new)
}

/// As [`randn`], from two numbers of 53 random bits. Its tails reach 8.57, and those of `randn` 5.68.
#[track_caller]
pub fn randn_f64<I: Int, S: Shape>(seed: impl Fill<u64, ()>, offset: Tile<I, S>) -> Tile<f64, S> {
    let [a, b, ..] = uniform_f64(seed.fill(), offset.0);
    Tile::new(normal(a, b)[0])
}

/// Four standard normal numbers for each offset, as [`randn_f64`] draws them.
#[track_caller]
pub fn randn4_f64<I: Int, S: Shape>(
    seed: impl Fill<u64, ()>,
    offset: Tile<I, S>,
) -> [Tile<f64, S>; 4] {
    normal4(uniform_f64(seed.fill(), offset.0)).map(Tile::new)
}

/// Random bits as a uniform number from 0 up to, but never, 1.
#[track_caller]
pub fn to_uniform<S: Shape>(bits: Tile<u32, S>) -> Tile<f32, S> {
    Tile::new(uniform(bits.raw()))
}

/// Two uniform numbers as two standard normal ones, by the Box-Muller transform.
#[track_caller]
pub fn to_normal<S: Shape>(a: Tile<f32, S>, b: Tile<f32, S>) -> [Tile<f32, S>; 2] {
    normal(a.raw(), b.0).map(Tile::new)
}

fn words(x: Raw) -> [Raw; 2] {
    // Of an index the compiler knows the range, and so often that its upper word is zero.
    let x = if x.elem() == I64 { x } else { x.cast(U64) };
    [x.cast(U32), (x >> x.like(32)).cast(U32)]
}

fn draw(seed: Raw, offset: Raw) -> [Raw; 4] {
    let ([low, high], zero) = (words(offset), Raw::int(U32, 0));
    block(seed, [low, high, zero, zero])
}

fn block(seed: Raw, mut counter: [Raw; 4]) -> [Raw; 4] {
    let [multipliers, steps] = [MULTIPLIERS, KEY_STEPS].map(|pair| pair.map(|n| Raw::int(U32, n)));
    let mut key = words(seed);
    for _ in 0..ROUNDS {
        let [a, b, c, d] = counter;
        counter = [
            c.binary(BinaryOp::MulHigh, multipliers[1]) ^ b ^ key[0],
            c * multipliers[1],
            a.binary(BinaryOp::MulHigh, multipliers[0]) ^ d ^ key[1],
            a * multipliers[0],
        ];
        key = [key[0] + steps[0], key[1] + steps[1]];
    }
    counter
}

fn uniform(bits: Raw) -> Raw {
    // The greatest `f32` whose product with 2^31 is under 1.
    const SCALE: f64 = 4.656_612_734_2e-10;
    let size = leading_bits(bits).cast(F32);
    size * size.like_float(SCALE)
}

/// The first 31 bits of a uniform number.
fn leading_bits(bits: Raw) -> Raw {
    let signed = bits.bitcast(I32);
    signed ^ (signed >> signed.like(31))
}

fn uniform_f64(seed: Raw, offset: Raw) -> [Raw; 4] {
    let [low, high] = words(offset);
    let [first, more] = [0, 1].map(|third| block(seed, [low, high, low.like(third), low.like(0)]));
    std::array::from_fn(|word| {
        let leading = leading_bits(first[word]).cast(U64);
        let trailing = (more[word] >> low.like(10)).cast(U64);
        let size = (leading.binary(BinaryOp::Shl, leading.like(22)) | trailing).cast(F64);
        size * size.like_float(F64_STEP)
    })
}

fn normal4([a, b, c, d]: [Raw; 4]) -> [Raw; 4] {
    let ([a, b], [c, d]) = (normal(a, b), normal(c, d));
    [a, b, c, d]
}

fn normal(a: Raw, b: Raw) -> [Raw; 2] {
    let least = if a.elem() == F64 { F64_STEP } else { 1e-7 };
    let log = a.binary(BinaryOp::Max, a.like_float(least)).math(MathOp::Ln, false);
    let (radius, angle) = ((a.like(-2) * log).unary(UnaryOp::Sqrt), b * b.like_float(TAU));
    [MathOp::Cos, MathOp::Sin].map(|op| radius * angle.math(op, false))
}

//! Moves between elements and the words in which memory and tensor cores hold them.
//!
//! A word has 32 bits, or 64 for 64-bit elements, with the first element lowest. Each narrow element
//! remembers where it came from, so that unpacking and packing again costs nothing.

use super::{Builder, Class, Opcode, Operand, Reg, Rounding, Ty, Val};
use tile_ir::{CompareOp, ElemType};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// Some bytes of a word. The size matters, since a widening cast keeps the register.
    Part { word: Reg, byte: usize, size: usize },
    /// This `f32`, rounded to this type.
    Rounded(Reg, ElemType),
}

impl Class {
    /// Of the words that hold this type.
    pub fn of_word(elem: ElemType) -> Class {
        if elem.bytes() == 8 { Class::B64 } else { Class::B32 }
    }

    /// The unsigned type of a word of this class.
    pub fn bits_type(self) -> ElemType {
        if self == Class::B64 { ElemType::U64 } else { ElemType::U32 }
    }
}

impl Builder {
    fn origin(&self, val: Val) -> Option<Origin> {
        if let Val::Reg(reg) = val { self.known[reg].origin } else { None }
    }

    /// Whether two 16-bit elements are the halves of one word already, in this order.
    pub fn is_pair(&self, low: Val, high: Val) -> bool {
        match (self.origin(low), self.origin(high)) {
            (Some(Origin::Part { word, byte: 0, size: 2 }), Some(other)) => {
                other == Origin::Part { word, byte: 2, size: 2 }
            }
            _ => false,
        }
    }

    /// The words for some elements. Bits beyond the last element are unspecified.
    pub fn pack(&mut self, elem: ElemType, vals: &[Val]) -> Vec<Val> {
        if elem.bytes() >= 4 {
            return vals.to_vec();
        }
        vals.chunks(4 / elem.bytes()).map(|chunk| self.pack_word(elem, chunk)).collect()
    }

    /// `pack`, into registers.
    pub fn pack_regs(&mut self, elem: ElemType, vals: &[Val]) -> Vec<Reg> {
        self.pack(elem, vals).into_iter().map(|word| self.reg(word, Class::of_word(elem))).collect()
    }

    fn pack_word(&mut self, elem: ElemType, vals: &[Val]) -> Val {
        let constant = |word: i64, val: &Val| match val {
            Val::Imm(bits) => Some(word << elem.bits() | bits & ((1 << elem.bits()) - 1)),
            _ => None,
        };
        if let Some(word) = vals.iter().rev().try_fold(0, constant) {
            return Val::Imm(word);
        }
        let size = elem.bytes();
        if let Some(Origin::Part { word, .. }) = self.origin(vals[0])
            && (0..vals.len()).all(|at| {
                self.origin(vals[at]) == Some(Origin::Part { word, byte: at * size, size })
            })
        {
            return word.into();
        }
        if let Some(word) = (size == 1).then(|| self.rounded_bytes(vals)).flatten() {
            return word;
        }
        match (Class::of(elem), vals) {
            (Class::Pred, _) => {
                let bytes: Vec<Val> = vals
                    .iter()
                    .map(|&val| self.select(ElemType::U8, val, Val::Imm(1), Val::Imm(0)))
                    .collect();
                self.pack_word(ElemType::U8, &bytes)
            }
            (Class::B16, &[only]) => self.op(Opcode::Cvt(Ty::U32, Ty::U16), &[only]),
            (Class::B16, &[low, high]) => match (self.origin(low), self.origin(high)) {
                (Some(Origin::Rounded(low, a)), Some(Origin::Rounded(high, b))) if a == b => {
                    let round = Opcode::CvtRound(Rounding::NearestEven, Ty::of_pair(a), Ty::F32);
                    let quick = self.pair_of_fields(a, [low, high]);
                    quick.unwrap_or_else(|| self.pure(round, &[high.into(), low.into()]).into())
                }
                _ => {
                    let halves = [low, high].map(|half| self.reg(half, Class::B16));
                    self.pure(Opcode::Mov(Ty::B32), &[Operand::list(&halves)]).into()
                }
            },
            (_, &[only]) => only,
            _ => {
                // Each digit of a selector names a byte: 0 to 3 of the first operand, 4 to 7 of the second.
                let (low, high) = vals.split_at(vals.len() / 2);
                let selector = if low.len() * elem.bytes() == 1 { 0x0040 } else { 0x5410 };
                let args =
                    [self.pack_word(elem, low), self.pack_word(elem, high), Val::Imm(selector)];
                self.op(Opcode::Prmt, &args)
            }
        }
    }

    /// Two or four numbers that were rounded to fp8, which one instruction does for each pair.
    fn rounded_bytes(&mut self, vals: &[Val]) -> Option<Val> {
        let mut pairs = Vec::new();
        for pair in vals.chunks(2) {
            let origins = (self.origin(pair[0])?, self.origin(*pair.get(1)?)?);
            let (Origin::Rounded(low, elem), Origin::Rounded(high, other)) = origins else {
                return None;
            };
            (elem == other && elem.bytes() == 1).then_some(())?;
            let round = Opcode::CvtRound(Rounding::NearestEven, Ty::of_pair(elem), Ty::F32);
            pairs.push(self.pure(round, &[high.into(), low.into()]));
        }
        Some(match pairs[..] {
            [only] => self.op(Opcode::Cvt(Ty::U32, Ty::U16), &[only.into()]),
            _ => self.pure(Opcode::Mov(Ty::B32), &[Operand::list(&pairs)]).into(),
        })
    }

    /// The first `count` elements of some words, which must not change afterwards.
    pub fn unpack(&mut self, elem: ElemType, words: &[Reg], count: usize) -> Vec<Val> {
        if elem.bytes() >= 4 {
            return words.iter().map(|&word| word.into()).collect();
        }
        (0..count)
            .map(|at| self.part(elem, words[at * elem.bytes() / 4], at * elem.bytes() % 4).into())
            .collect()
    }

    fn part(&mut self, elem: ElemType, word: Reg, byte: usize) -> Reg {
        let reg = match Class::of(elem) {
            Class::Pred => {
                let bits =
                    self.pure(Opcode::And(Ty::B32), &[word.into(), (0xFF << (8 * byte)).into()]);
                return self.pure(Opcode::Setp(CompareOp::Ne, Ty::U32), &[bits.into(), 0.into()]);
            }
            Class::B16 => {
                self.pure_many::<2>(Class::B16, Opcode::Mov(Ty::B32), &[word.into()])[byte / 2]
            }
            _ if elem.is_signed() => {
                let field = self.signed_field(word.into(), byte, elem.bytes());
                self.reg(field, Class::B32)
            }
            _ => {
                let operands =
                    [word.into(), (8 * byte as i64).into(), i64::from(elem.bits()).into()];
                self.pure(Opcode::Bfe, &operands)
            }
        };
        if Class::of(elem) == Class::B32 && !elem.is_signed() {
            self.known[reg].field =
                Some(super::field::Field { word, start: 8 * byte as u32, bits: elem.bits() });
        }
        self.known[reg].origin = Some(Origin::Part { word, byte, size: elem.bytes() });
        reg
    }

    /// Rounds an `f32` to `f16` or `bf16`. With `pairs`, the target can round two at once.
    pub fn round_to_half(&mut self, elem: ElemType, x: Val, pairs: bool) -> Val {
        let source = self.reg(x, Class::B32);
        let round = Opcode::CvtRound(Rounding::NearestEven, Ty::of(elem), Ty::F32);
        let half = self.pure(round, &[source.into()]);
        self.known[half].origin = pairs.then_some(Origin::Rounded(source, elem));
        half.into()
    }

    /// Rounds an `f32` to fp8.
    pub fn round_to_byte(&mut self, elem: ElemType, x: Val) -> Val {
        let source = self.reg(x, Class::B32);
        let round = Opcode::CvtRound(Rounding::NearestEven, Ty::of_pair(elem), Ty::F32);
        let pair = self.pure(round, &[Operand::F32(0), source.into()]);
        let byte = self.pure(Opcode::Cvt(Ty::U32, Ty::U16), &[pair.into()]);
        self.known[byte].origin = Some(Origin::Rounded(source, elem));
        byte.into()
    }

    /// A `bf16` is the upper half of the `f32` of the same value.
    pub fn widen_bf16(&mut self, x: Val) -> Val {
        let low = match (x, self.origin(x)) {
            (Val::Imm(bits), _) => return Val::Imm(bits << 16),
            (_, Some(Origin::Part { word, byte: 2, .. })) => {
                return self.op(Opcode::And(Ty::B32), &[word.into(), Val::Imm(0xFFFF_0000)]);
            }
            _ => self.pack_word(ElemType::BF16, &[x]),
        };
        self.op(Opcode::Shl(Ty::B32), &[low, Val::Imm(16)])
    }
}

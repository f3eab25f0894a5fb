//! Operands: registers checked against the instruction's types, immediates, vectors and addresses.

use std::sync::Arc;

use super::body::Body;
use super::lexer::{Token, integer};
use crate::alu::Function;
use crate::alu::format::{Format, Rounding};
use crate::program::hopper::Touch;
use crate::program::{Address, Destination, Op, Preset, Slot, Space};
use crate::types::{Class, Type};

/// Whether a register declared as `register` may be an operand of type `operand`.
fn fits(register: Type, operand: Type, may_be_wider: bool) -> bool {
    let is_untyped = register.class == Class::Bits;
    let classes_agree = is_untyped
        || register.class == operand.class
        || (register.is_integer() && operand.is_integer())
        || (operand.class == Class::Bits && register != Type::PRED);
    let may_be_wider = may_be_wider
        && operand != Type::PRED
        && !matches!(operand.format(), Some(Format::BF16 | Format::TF32))
        && (is_untyped || operand.format().is_none());
    classes_agree
        && (register.bits == operand.bits || (may_be_wider && register.bits > operand.bits))
}

/// The format and bits of a literal such as `0f3F800000`, `0d..` or `1.5`.
fn float(text: &str) -> Option<(Format, u64)> {
    let hexadecimal = || u64::from_str_radix(&text[2..], 16).ok();
    match (text.as_bytes(), text.len()) {
        ([b'0', b'f' | b'F', ..], 10) => Some((Format::F32, hexadecimal()?)),
        ([b'0', b'd' | b'D', ..], 18) => Some((Format::F64, hexadecimal()?)),
        _ if text.contains(['.', 'e', 'E']) => {
            Some((Format::F64, text.parse::<f64>().ok()?.to_bits()))
        }
        _ => None,
    }
}

/// The bits of a literal as an operand of type `ty`.
fn immediate(text: &str, negative: bool, ty: Type) -> Option<u64> {
    if let Some(value) = integer(text) {
        let value = if negative { value.wrapping_neg() } else { value };
        return match ty.class {
            Class::Pred => Some((value != 0).into()),
            Class::Float(_) | Class::Pair(_) => None,
            _ => Some(value & ty.mask()),
        };
    }
    let (format, bits) = float(text)?;
    let bits = if negative { bits ^ format.sign_bit() } else { bits };
    match ty.class {
        Class::Bits if ty.bits == format.bits() => Some(bits),
        Class::Float(wanted) if wanted == format => Some(bits),
        Class::Float(wanted @ (Format::F32 | Format::F64)) => {
            Some(wanted.encode(format.decode(bits), Rounding::NearestEven))
        }
        _ => None,
    }
}

fn special_register(name: &str) -> Option<Preset> {
    let Some((vector, axis)) = name.split_once('.') else {
        return match name {
            "%laneid" => Some(Preset::Lane),
            "%smid" => Some(Preset::Multiprocessor),
            _ => None,
        };
    };
    let axis = ["x", "y", "z"].iter().position(|&known| known == axis)?;
    match vector {
        "%tid" => Some(Preset::ThreadIndex(axis)),
        "%ntid" => Some(Preset::BlockSize(axis)),
        "%ctaid" => Some(Preset::BlockIndex(axis)),
        "%nctaid" => Some(Preset::GridSize(axis)),
        _ => None,
    }
}

impl<'a> Body<'a, '_> {
    pub fn comma(&mut self) -> Result<&mut Self, String> {
        self.tokens.expect_symbol(',')?;
        Ok(self)
    }

    pub fn constant(&mut self, value: u64) -> Slot {
        self.scopes.preset(Preset::Constant(value))
    }

    fn declared(&mut self, name: &'a str) -> Result<(Slot, Type), String> {
        let found = self.scopes.register(name);
        let (slot, ty) = found.ok_or_else(|| format!("`{name}` is not a declared register"))?;
        self.touches.push(Touch { slot, writes: false });
        Ok((slot, ty))
    }

    pub fn register(
        &mut self,
        name: &'a str,
        ty: Type,
        wider: bool,
    ) -> Result<(Slot, Type), String> {
        let (slot, declared) = self.declared(name)?;
        if !fits(declared, ty, wider) {
            return Err(format!("register `{name}` does not have this operand's type"));
        }
        Ok((slot, declared))
    }

    /// A register or `_` to write. With `wider`, the register may have more bits than `ty`.
    pub fn destination(&mut self, ty: Type, wider: bool) -> Result<Destination, String> {
        match self.tokens.name()? {
            "_" => Ok(Destination { slot: Slot::SINK, mask: 0 }),
            name => {
                let (slot, declared) = self.register(name, ty, wider)?;
                self.touches.push(Touch { slot, writes: true });
                Ok(Destination { slot, mask: declared.mask() })
            }
        }
    }

    /// A register or immediate to read. With `wider`, the register may have more bits than `ty`.
    pub fn source(&mut self, ty: Type, wider: bool) -> Result<Slot, String> {
        if ty == Type::PRED && self.tokens.eat_symbol('!') {
            return self.negated_predicate();
        }
        let negative = self.tokens.eat_symbol('-');
        match self.tokens.next() {
            Token::Number(text) => match immediate(text, negative, ty) {
                Some(bits) => Ok(self.constant(bits)),
                None => Err(format!("`{text}` is not a literal of this operand's type")),
            },
            Token::Word(name) if !negative => Ok(self.register(name, ty, wider)?.0),
            other => Err(format!("expected an operand, found {other}")),
        }
    }

    /// Computes `!p` into a slot of its own, in a step before the current instruction.
    fn negated_predicate(&mut self) -> Result<Slot, String> {
        let name = self.tokens.name()?;
        let mut srcs = [Slot::ZERO; 4];
        srcs[0] = self.register(name, Type::PRED, false)?.0;
        let dst = Destination { slot: self.scopes.new_slot(name), mask: 1 };
        let function = Arc::new(Function::new(Type::PRED, &[Type::PRED], |[a, ..]| !a));
        self.emit(Op::Compute { function, dst, srcs }, None, None);
        Ok(dst.slot)
    }

    /// A source of `mov` or `cvt`, which may also be a special register or the address of an
    /// array or a parameter.
    pub fn special_source(&mut self, ty: Type, wider: bool) -> Result<Slot, String> {
        if let (Token::Word(name), None) = (self.tokens.peek(), ty.format()) {
            if let Some(preset) = special_register(name).filter(|_| ty.bits == 32) {
                self.tokens.next();
                return Ok(self.scopes.preset(preset));
            }
            if let Some(start) = self.params.get(name).map(|param| param.start as u64)
                && ty.bits >= 32
                && self.scopes.register(name).is_none()
            {
                self.tokens.next();
                let address = start.wrapping_add(self.offset()?);
                return Ok(self.constant(address & ty.mask()));
            }
            if ty.bits >= 32 && self.module.shared_arrays.contains(&name) {
                self.tokens.next();
                let offset = self.offset()?;
                return Ok(self.scopes.preset(Preset::Shared(offset)));
            }
        }
        self.source(ty, wider)
    }

    /// One or more operands in braces.
    pub fn braced<T>(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        self.tokens.expect_symbol('{')?;
        let mut elements = vec![element(self)?];
        while self.tokens.eat_symbol(',') {
            elements.push(element(self)?);
        }
        self.tokens.expect_symbol('}')?;
        Ok(elements)
    }

    /// Exactly `count` operands in braces, which a single one may omit.
    pub fn vector<T>(
        &mut self,
        count: usize,
        mut element: impl FnMut(&mut Self) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        if count == 1 && self.tokens.peek() != Token::Symbol('{') {
            return Ok(vec![element(self)?]);
        }
        let elements = self.braced(element)?;
        if elements.len() != count {
            return Err(format!("expected {count} operands in braces, found {}", elements.len()));
        }
        Ok(elements)
    }

    /// An optional `+imm` or `+-imm`, in two's complement.
    pub fn offset(&mut self) -> Result<u64, String> {
        if !self.tokens.eat_symbol('+') {
            return Ok(0);
        }
        let (negative, token) = (self.tokens.eat_symbol('-'), self.tokens.next());
        let value = if let Token::Number(text) = token { integer(text) } else { None };
        let value = value.ok_or_else(|| format!("expected an offset, found {token}"))?;
        Ok(if negative { value.wrapping_neg() } else { value })
    }

    pub fn address(&mut self, space: Space) -> Result<Address, String> {
        let address = self.open_address(space)?;
        self.tokens.expect_symbol(']')?;
        Ok(address)
    }

    /// An address without its closing bracket.
    pub fn open_address(&mut self, space: Space) -> Result<Address, String> {
        self.tokens.expect_symbol('[')?;
        let name = self.tokens.name()?;
        let is_shared = space == Space::Shared;
        let (base, ty) = if is_shared && self.module.shared_arrays.contains(&name) {
            (self.scopes.preset(Preset::Shared(0)), Type::U32)
        } else {
            self.declared(name)?
        };
        if ty.format().is_some() || !(ty.bits == 64 || (is_shared && ty.bits == 32)) {
            return Err(format!("register `{name}` cannot hold this address"));
        }
        let offset = self.offset()?;
        Ok(Address { space, base, offset, mask: ty.mask() })
    }
}

//! Decodes loads, stores, atomics, asynchronous copies and fences.
//!
//! Cache hints, scopes and orderings are checked and then dropped: the simulator has no caches, and
//! makes every strong access sequentially consistent.

use super::body::Body;
use super::lexer::Token;
use super::opcode::Opcode;
use crate::alu::atomic;
use crate::program::{CopyLength, Destination, Op, Slot, Space, Strength};
use crate::types::Type;

const SCOPES: [&str; 3] = ["cta", "gpu", "sys"];
const EVICTIONS: [&str; 5] = [
    "L1::evict_normal",
    "L1::evict_unchanged",
    "L1::evict_first",
    "L1::evict_last",
    "L1::no_allocate",
];

pub(super) fn space(opcode: &mut Opcode<'_>) -> Result<Space, String> {
    match opcode.one_of(&["global", "shared", "shared::cta"]) {
        Some("global") => Ok(Space::Global),
        Some("shared") => Ok(Space::Shared),
        Some(_) => {
            opcode.needs(75, (7, 8));
            Ok(Space::Shared)
        }
        None => Err(format!("{}: it must name `.global` or `.shared`", opcode.unsupported())),
    }
}

/// The type and number of the elements that a load or store moves: 16 bytes at most.
fn elements(opcode: &mut Opcode<'_>) -> Result<(Type, usize), String> {
    let count = opcode.choose(&[("v2", 2), ("v4", 4)]).unwrap_or(1);
    let ty = opcode.ty().filter(|ty| ty.is_movable() && ty.bytes() * count <= 16);
    Ok((ty.ok_or_else(|| opcode.unsupported())?, count))
}

/// Takes the modifiers of ordering and caching. `ordering` is `acquire` or `release`.
fn strength(
    opcode: &mut Opcode<'_>,
    space: Space,
    ordering: &str,
    cache_operators: &[&str],
) -> Result<Strength, String> {
    let strength = match opcode.one_of(&["weak", "volatile", "relaxed", ordering]) {
        None | Some("weak") => Strength::Weak,
        Some("volatile") => return Ok(Strength::Strong),
        Some(name) if opcode.one_of(&SCOPES).is_some() => {
            if name == ordering {
                Strength::Ordered
            } else {
                Strength::Strong
            }
        }
        Some(_) => return Err(format!("{}: an ordering needs a scope", opcode.unsupported())),
    };
    let has_operator = strength == Strength::Weak && opcode.one_of(cache_operators).is_some();
    if !has_operator && space == Space::Global && opcode.one_of(&EVICTIONS).is_some() {
        opcode.needs(75, (7, 4));
    }
    Ok(strength)
}

fn prefetch_size(opcode: &mut Opcode<'_>) {
    if let Some(sm) = opcode.choose(&[("L2::64B", 75), ("L2::128B", 75), ("L2::256B", 80)]) {
        opcode.needs(sm, (7, 4));
    }
}

impl<'a> Body<'a, '_> {
    pub fn load(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        let (ty, count) = elements(opcode)?;
        if opcode.flag("param") {
            opcode.finish()?;
            let dsts = self.vector(count, |body| body.destination(ty, true))?;
            let offset = self.comma()?.parameter(ty.bytes() * count)?;
            return Ok(Op::LoadParam { dsts, ty, offset });
        }
        let space = space(opcode)?;
        let non_coherent = space == Space::Global && opcode.flag("nc");
        let operators = &["ca", "cg", "cs", "lu", "cv"][..if non_coherent { 3 } else { 5 }];
        let strength = match strength(opcode, space, "acquire", operators)? {
            Strength::Weak if non_coherent => Strength::NonCoherent,
            _ if non_coherent => return Err(opcode.unsupported()),
            strength => strength,
        };
        if space == Space::Global {
            prefetch_size(opcode);
        }
        opcode.finish()?;
        let dsts = self.vector(count, |body| body.destination(ty, true))?;
        Ok(Op::Load { dsts, ty, address: self.comma()?.address(space)?, strength })
    }

    /// The offset within the launch's parameters of a read of `bytes` at `[name+offset]`.
    fn parameter(&mut self, bytes: usize) -> Result<usize, String> {
        self.tokens.expect_symbol('[')?;
        let (name, offset) = (self.tokens.name()?, self.offset()?);
        self.tokens.expect_symbol(']')?;
        let param = self.params.get(name).ok_or_else(|| format!("`{name}` is not a parameter"))?;
        if offset.saturating_add(bytes as u64) > param.len() as u64 {
            return Err(format!("the load reaches outside parameter `{name}`"));
        }
        match param.start + offset as usize {
            start if start.is_multiple_of(bytes) => Ok(start),
            _ => Err(format!("the load from parameter `{name}` is misaligned")),
        }
    }

    pub fn store(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        let (ty, count) = elements(opcode)?;
        let space = space(opcode)?;
        let strength = strength(opcode, space, "release", &["wb", "cg", "cs", "wt"])?;
        opcode.finish()?;
        let address = self.address(space)?;
        let srcs = self.comma()?.vector(count, |body| body.source(ty, true))?;
        Ok(Op::Store { srcs, ty, address, strength })
    }

    pub fn atomic(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        let returns = opcode.name() == "atom";
        let space = space(opcode)?;
        let orderings =
            &["relaxed", "release", "acquire", "acq_rel"][..if returns { 4 } else { 2 }];
        let ordering = opcode.one_of(orderings);
        let [acquires, releases] =
            ["acquire", "release"].map(|own| ordering == Some(own) || ordering == Some("acq_rel"));
        opcode.one_of(&SCOPES);
        let count = opcode.choose(&[("v2", 2), ("v4", 4)]);
        let ty = opcode.ty().ok_or_else(|| opcode.unsupported())?;
        let (update, values) =
            atomic::update(opcode, ty, space).ok_or_else(|| opcode.unsupported())?;
        if let Some(count) = count {
            if returns || space != Space::Global || ty.bytes() != 4 || ty.format().is_none() {
                return Err(opcode.unsupported());
            }
            opcode.needs(90, (8, 1));
            opcode.finish()?;
            let address = self.address(space)?;
            let srcs = self.comma()?.vector(count, |body| body.source(ty, false))?;
            return Ok(Op::VectorReduction { update, ty, address, srcs });
        }
        opcode.finish()?;
        let mut dst = Destination { slot: Slot::SINK, mask: 0 };
        if returns {
            dst = self.destination(ty, false)?;
            self.comma()?;
        }
        let address = self.address(space)?;
        let mut srcs = [Slot::ZERO; 2];
        for src in &mut srcs[..values] {
            *src = self.comma()?.source(ty, false)?;
        }
        Ok(Op::Atomic { update, dst, ty, address, srcs, acquires, releases })
    }

    pub fn copy_async(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        let forms = ["ca", "cg", "commit_group", "wait_group", "wait_all"];
        let form = opcode.one_of(&forms).filter(|_| opcode.flag("async"));
        let form = form.ok_or_else(|| opcode.unsupported())?;
        opcode.needs(80, (7, 0));
        if matches!(form, "ca" | "cg") {
            if (space(opcode)?, space(opcode)?) != (Space::Shared, Space::Global) {
                return Err(opcode.unsupported());
            }
            prefetch_size(opcode);
        }
        opcode.finish()?;
        match form {
            "commit_group" => return Ok(Op::CommitCopies),
            "wait_all" => return Ok(Op::WaitCopies { commit: true, pending: 0 }),
            "wait_group" => {
                return Ok(Op::WaitCopies { commit: false, pending: self.tokens.count()?.into() });
            }
            _ => {}
        }
        let to = self.address(Space::Shared)?;
        let from = self.comma()?.address(Space::Global)?;
        let bytes = self.comma()?.tokens.count()? as usize;
        if !matches!((form, bytes), (_, 16) | ("ca", 4 | 8)) {
            return Err(format!("`cp.async.{form}` cannot copy {bytes} bytes"));
        }
        let length = if !self.tokens.eat_symbol(',') {
            CopyLength::Bytes(self.constant(bytes as u64))
        } else if self.is_predicate_next() {
            opcode.needs(80, (7, 5));
            opcode.finish()?;
            CopyLength::Unless(self.source(Type::PRED, false)?)
        } else {
            CopyLength::Bytes(self.source(Type::U32, false)?)
        };
        Ok(Op::CopyAsync { to, from, bytes, length })
    }

    pub fn is_predicate_next(&mut self) -> bool {
        match self.tokens.peek() {
            Token::Word(name) => self.scopes.register(name).is_some_and(|(_, ty)| ty == Type::PRED),
            token => token == Token::Symbol('!'),
        }
    }

    pub fn fence(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        if opcode.name() == "fence"
            && let Some(op) = self.special_fence(opcode)?
        {
            return Ok(op);
        }
        let scope = if opcode.name() == "membar" {
            opcode.one_of(&["cta", "gl", "sys"])
        } else {
            opcode.one_of(&["sc", "acq_rel"]);
            opcode.one_of(&SCOPES)
        };
        scope.ok_or_else(|| opcode.unsupported())?;
        opcode.finish().map(|()| Op::Fence)
    }
}

//! Decodes the instructions that threads execute together: barriers, shuffles, votes and matrices.

use super::body::Body;
use super::lexer::Token;
use super::memory::space;
use super::opcode::Opcode;
use crate::alu::atomic;
use crate::alu::mma::Mma;
use crate::program::hopper::{Hopper, NamedBarrier};
use crate::program::{BlockVote, Collective, Destination, Op, ShuffleMode, Slot, Space, Vote};
use crate::types::Type;

const SHUFFLES: [(&str, ShuffleMode); 4] = [
    ("up", ShuffleMode::Up),
    ("down", ShuffleMode::Down),
    ("bfly", ShuffleMode::Butterfly),
    ("idx", ShuffleMode::Index),
];

/// Each vote with the type that its opcode must name.
const WARP_VOTES: [(&str, (Vote, Type)); 4] = [
    ("all", (Vote::All, Type::PRED)),
    ("any", (Vote::Any, Type::PRED)),
    ("uni", (Vote::Uniform, Type::PRED)),
    ("ballot", (Vote::Ballot, Type::B32)),
];
const BLOCK_VOTES: [(&str, (Vote, Type)); 3] = [
    ("and", (Vote::All, Type::PRED)),
    ("or", (Vote::Any, Type::PRED)),
    ("popc", (Vote::Count, Type::U32)),
];

fn vote_of(
    opcode: &mut Opcode<'_>,
    table: &[(&str, (Vote, Type))],
) -> Result<(Vote, Type), String> {
    opcode
        .choose(table)
        .filter(|vote| opcode.ty() == Some(vote.1))
        .ok_or_else(|| opcode.unsupported())
}

fn of_whole_warp(collective: Collective) -> Op {
    Op::Collective { members: None, collective: Box::new(collective) }
}

impl<'a> Body<'a, '_> {
    /// Reads the member mask that ends a collective's operands.
    pub fn with_members(&mut self, collective: Collective) -> Result<Op, String> {
        let members = Some(self.source(Type::B32, false)?);
        Ok(Op::Collective { members, collective: Box::new(collective) })
    }

    pub fn shuffle(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        let mode = opcode.choose(&SHUFFLES).filter(|_| opcode.flag("sync") && opcode.flag("b32"));
        let mode = mode.ok_or_else(|| opcode.unsupported())?;
        opcode.finish()?;
        let dst = self.destination(Type::B32, false)?;
        let mut in_range = Destination { slot: Slot::SINK, mask: 0 };
        if self.tokens.eat_symbol('|') {
            in_range = self.destination(Type::PRED, false)?;
        }
        let value = self.comma()?.source(Type::B32, false)?;
        let lane = self.comma()?.source(Type::B32, false)?;
        let bounds = self.comma()?.source(Type::B32, false)?;
        self.comma()?.with_members(Collective::Shuffle { mode, dst, in_range, value, lane, bounds })
    }

    pub fn vote(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        if !opcode.flag("sync") {
            return Err(opcode.unsupported());
        }
        let (vote, ty) = vote_of(opcode, &WARP_VOTES)?;
        opcode.finish()?;
        let dst = self.destination(ty, false)?;
        let predicate = self.comma()?.source(Type::PRED, false)?;
        self.comma()?.with_members(Collective::Vote { vote, dst, predicate })
    }

    pub fn reduce(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        let ty = opcode.ty().filter(|ty| ty.bits == 32 && opcode.flag("sync"));
        let ty = ty.ok_or_else(|| opcode.unsupported())?;
        let combine = atomic::reduction(opcode, ty).ok_or_else(|| opcode.unsupported())?;
        opcode.needs(80, (7, 0));
        opcode.finish()?;
        let dst = self.destination(ty, false)?;
        let value = self.comma()?.source(ty, false)?;
        self.comma()?.with_members(Collective::Reduce { combine, dst, value })
    }

    pub fn barrier(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        if opcode.name() == "barrier" {
            opcode.flag("aligned");
        } else if opcode.flag("warp") {
            if !opcode.flag("sync") {
                return Err(opcode.unsupported());
            }
            opcode.finish()?;
            return self.with_members(Collective::Barrier);
        }
        let form = opcode.one_of(&["sync", "arrive", "red"]).ok_or_else(|| opcode.unsupported())?;
        let vote = (form == "red").then(|| vote_of(opcode, &BLOCK_VOTES)).transpose()?;
        opcode.finish()?;
        let mut result = None;
        if let Some((vote, ty)) = vote {
            result = Some((vote, self.destination(ty, false)?));
            self.comma()?;
        }
        let is_literal = matches!(self.tokens.peek(), Token::Number(_));
        let id = if is_literal { self.barrier_number()? } else { self.source(Type::U32, false)? };
        let (mut threads, mut vote) = (None, None);
        if let Some((kind, dst)) = result {
            if !self.comma()?.is_predicate_next() {
                threads = Some(self.source(Type::U32, false)?);
                self.comma()?;
            }
            vote = Some(BlockVote { vote: kind, dst, predicate: self.source(Type::PRED, false)? });
        } else {
            threads = self.optional_word()?;
        }
        match (form, threads) {
            ("arrive", None) => Err("`bar.arrive` needs a thread count".to_owned()),
            // Which barrier it is does not matter while all threads must meet at one instruction.
            (_, None) if is_literal && self.kernel.cluster.is_none() => Ok(Op::Barrier { vote }),
            _ => {
                let waits = form != "arrive";
                Ok(Hopper::Named(NamedBarrier { id, threads, waits, vote }).into())
            }
        }
    }

    fn barrier_number(&mut self) -> Result<Slot, String> {
        match self.tokens.count()? {
            number @ 0..16 => Ok(self.constant(number.into())),
            number => Err(format!("there is no barrier {number}")),
        }
    }

    pub fn matrix_access(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        let is_load = opcode.name() == "ldmatrix";
        let count = opcode.choose(&[("x1", 1), ("x2", 2), ("x4", 4)]);
        let count = count.ok_or_else(|| opcode.unsupported())?;
        let is_complete = ["sync", "aligned", "m8n8", "b16"].iter().all(|name| opcode.flag(name));
        if !is_complete || space(opcode)? != Space::Shared {
            return Err(opcode.unsupported());
        }
        let transpose = opcode.flag("trans");
        let (sm, version) = if is_load { (75, (6, 5)) } else { (90, (7, 8)) };
        opcode.needs(sm, version);
        opcode.finish()?;
        Ok(of_whole_warp(if is_load {
            let dsts = self.vector(count, |body| body.destination(Type::B32, false))?;
            let address = self.comma()?.address(Space::Shared)?;
            // Turing needs a valid address even in the lanes that supply no row.
            Collective::LoadMatrix { dsts, address, transpose, all_valid: opcode.target_sm() == 75 }
        } else {
            let address = self.address(Space::Shared)?;
            let srcs = self.comma()?.vector(count, |body| body.source(Type::B32, false))?;
            Collective::StoreMatrix { srcs, address, transpose }
        }))
    }

    pub fn mma(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        let mma = Mma::decode(opcode).ok_or_else(|| opcode.unsupported())?;
        opcode.finish()?;
        let [a, b, c] = mma.registers();
        let d = self.vector(c.1, |body| body.destination(c.0, false))?;
        let mut sources = |(ty, count)| self.comma()?.vector(count, |body| body.source(ty, false));
        let (a, b, c, mut scales) = (sources(a)?, sources(b)?, sources(c)?, Vec::new());
        if mma.scale.is_some() {
            opcode.require_exclusive(120)?;
            for _ in 0..2 {
                scales.extend(self.comma()?.vector(1, |body| body.source(Type::B32, false))?);
                if self.comma()?.vector(2, |body| body.tokens.count())? != [0, 0] {
                    return Err("a scale's selectors are supported only as `{0, 0}`".into());
                }
            }
        }
        Ok(of_whole_warp(Collective::Mma { mma, d, a, b, c, scales }))
    }
}

//! Decodes one instruction: dispatch by name, then moves, functions and control flow.
//!
//! Each decoder settles the opcode before it reads an operand, so that an unknown instruction is
//! refused by name rather than by the shape of its operands.

use std::sync::Arc;

use super::body::Body;
use super::lexer::Token;
use super::opcode::Opcode;
use crate::alu::{self, Function};
use crate::program::hopper::PARAM_WINDOW;
use crate::program::{Destination, Op, Slot};
use crate::types::{Class, Type};

impl<'a> Body<'a, '_> {
    /// Decodes the instruction whose opcode was just read, up to its semicolon.
    pub fn instruction(&mut self, text: &'a str) -> Result<Op, String> {
        if let Some(function) = self.functions.get(text) {
            return self.compute(text, function.clone());
        }
        let opcode = &mut Opcode::new(text, self.module.target);
        match opcode.name() {
            "mov" => self.mov(opcode),
            "ld" => self.load(opcode),
            "st" => self.store(opcode),
            "atom" | "red" => self.atomic(opcode),
            "cp" if opcode.flag("reduce") => self.bulk_add(opcode),
            "cp" if opcode.flag("bulk") => self.bulk_copy(opcode),
            "cp" if opcode.flag("mbarrier") => self.copy_arrival(opcode),
            "cp" => self.copy_async(opcode),
            "fence" | "membar" => self.fence(opcode),
            "shfl" => self.shuffle(opcode),
            "vote" => self.vote(opcode),
            "redux" => self.reduce(opcode),
            "barrier" if self.kernel.cluster.is_some() && opcode.flag("cluster") => {
                self.cluster_barrier(opcode)
            }
            "mapa" if self.kernel.cluster.is_some() => self.map_address(opcode),
            "bar" | "barrier" => self.barrier(opcode),
            "ldmatrix" | "stmatrix" => self.matrix_access(opcode),
            "mma" => self.mma(opcode),
            "mbarrier" => self.mbarrier(opcode),
            "wgmma" | "setmaxnreg" => self.warpgroup(opcode),
            "prefetch" => self.prefetch(opcode),
            "griddepcontrol" => grid_dependency(opcode),
            "elect" => self.elect(opcode),
            "pmevent" => self.profiler_event(opcode),
            "bra" => {
                let uniform = opcode.flag("uni");
                opcode.finish()?;
                self.scopes.use_label(self.tokens.name()?, self.kernel.code.len());
                Ok(Op::Branch { target: 0, uniform })
            }
            "ret" | "exit" => opcode.finish().map(|()| Op::Exit),
            "trap" => opcode.finish().map(|()| Op::Trap),
            "nanosleep" if opcode.flag("u32") => {
                opcode.finish()?;
                self.source(Type::U32, false).map(|_| Op::Sleep)
            }
            name => {
                let function =
                    if name == "cvta" { generic_address(opcode) } else { alu::decode(opcode) };
                let function = Arc::new(function.ok_or_else(|| opcode.unsupported())?);
                opcode.finish()?;
                self.functions.insert(text, function.clone());
                self.compute(text, function)
            }
        }
    }

    fn compute(&mut self, text: &str, function: Arc<Function>) -> Result<Op, String> {
        let wider = function.takes_wider_registers;
        let dst = self.destination(function.result, wider)?;
        let mut srcs = [Slot::ZERO; 4];
        for (src, &ty) in srcs.iter_mut().zip(&function.sources) {
            self.comma()?;
            *src = if text.starts_with("cvt.") || text.starts_with("cvta.param") {
                self.special_source(ty, wider)?
            } else {
                self.source(ty, wider)?
            };
        }
        Ok(Op::Compute { function, dst, srcs })
    }

    fn mov(&mut self, opcode: &mut Opcode<'a>) -> Result<Op, String> {
        let ty = opcode.ty().filter(|&ty| ty == Type::PRED || (ty.is_movable() && ty.bits >= 16));
        let ty = ty.ok_or_else(|| opcode.unsupported())?;
        opcode.finish()?;
        if self.tokens.peek() == Token::Symbol('{') {
            return self.unpack(ty);
        }
        let dst = self.destination(ty, false)?;
        self.comma()?;
        let mut srcs = [Slot::ZERO; 4];
        match (self.tokens.peek(), ty.bits) {
            (Token::Symbol('{'), _) => return self.pack(ty, dst),
            (Token::Word("%clock"), 32) | (Token::Word("%clock64" | "%globaltimer"), 64) => {
                self.tokens.next();
                return Ok(Op::Clock { dst });
            }
            _ => srcs[0] = self.special_source(ty, false)?,
        }
        let function = Arc::new(Function::new(ty, &[ty], |[a, ..]| a));
        Ok(Op::Compute { function, dst, srcs })
    }

    /// The type and number of the parts of `ty` that the braces ahead list.
    fn parts(&self, ty: Type) -> Result<(Type, usize), String> {
        let count = self.tokens.elements_ahead();
        if ty.class != Class::Bits || !matches!(count, 2 | 4) || ty.bytes() < count {
            return Err(format!("this `mov` cannot have a vector of {count}"));
        }
        Ok((Type::untyped(ty.bits / count as u32), count))
    }

    fn pack(&mut self, ty: Type, dst: Destination) -> Result<Op, String> {
        let (part, count) = self.parts(ty)?;
        let mut srcs = [Slot::ZERO; 4];
        srcs[..count].copy_from_slice(&self.vector(count, |body| body.source(part, false))?);
        let function = Function::new(ty, &[part; 4][..count], move |parts| {
            parts.iter().rev().fold(0, |whole, bits| (whole << part.bits) | bits)
        });
        Ok(Op::Compute { function: Arc::new(function), dst, srcs })
    }

    fn unpack(&mut self, ty: Type) -> Result<Op, String> {
        let (part, count) = self.parts(ty)?;
        let dsts = self.vector(count, |body| body.destination(part, false))?;
        Ok(Op::Unpack { dsts, src: self.comma()?.source(ty, false)?, part_bits: part.bits })
    }
}

fn grid_dependency(opcode: &mut Opcode<'_>) -> Result<Op, String> {
    let action =
        opcode.one_of(&["wait", "launch_dependents"]).ok_or_else(|| opcode.unsupported())?;
    opcode.needs(90, (7, 8));
    opcode.finish().map(|()| if action == "wait" { Op::WaitForEarlierKernel } else { Op::Nothing })
}

/// `cvta` from the parameters, or to or from the global space, whose addresses are the generic ones.
fn generic_address(opcode: &mut Opcode<'_>) -> Option<Function> {
    let ty = Type { class: Class::Unsigned, bits: 64 };
    if opcode.flag("param") {
        opcode.needs(75, (7, 7));
        let function = Function::new(ty, &[ty], |[a, ..]| a.wrapping_add(PARAM_WINDOW));
        return opcode.flag("u64").then_some(function);
    }
    opcode.flag("to");
    (opcode.flag("global") && opcode.flag("u64")).then(|| Function::new(ty, &[ty], |[a, ..]| a))
}

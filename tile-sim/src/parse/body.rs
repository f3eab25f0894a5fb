//! The statements between a kernel's braces: declarations, labels, scopes and instructions.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::hopper::narrow_touches;
use super::lexer::{Token, Tokens};
use super::scope::Scopes;
use super::{Declarations, Failure, Location, Params, declared_type, pragma};
use crate::alu::Function;
use crate::program::hopper::Touch;
use crate::program::{Guard, Instruction, Kernel, Op, PC_BITS};
use crate::types::Type;

/// Bounds the host memory of a warp's registers at 256 MiB.
const MAX_SLOTS: usize = 1 << 20;

/// The parser's state inside one kernel.
pub(super) struct Body<'a, 'p> {
    pub tokens: &'p mut Tokens<'a>,
    pub module: &'p Declarations<'a>,
    pub params: Params<'a>,
    pub scopes: Scopes<'a>,
    pub kernel: Kernel,
    /// The functions decoded so far, by opcode.
    pub functions: FxHashMap<&'a str, Arc<Function>>,
    /// The registers that the current instruction has named so far.
    pub touches: Vec<Touch>,
    opcodes: FxHashMap<&'a str, u32>,
    locations: Vec<Location>,
    location_indices: FxHashMap<(u32, u32), u32>,
    location: Option<u32>,
    /// The line on which the current statement starts.
    line: u32,
}

impl<'a, 'p> Body<'a, 'p> {
    /// Parses from just after the opening brace, and returns what the kernel's sources refer to.
    pub fn parse(
        tokens: &'p mut Tokens<'a>,
        module: &'p Declarations<'a>,
        params: Params<'a>,
        kernel: Kernel,
    ) -> Result<(Kernel, Vec<Location>), Failure> {
        let mut body = Body {
            tokens,
            module,
            params,
            scopes: Scopes::new(),
            kernel,
            functions: FxHashMap::default(),
            opcodes: FxHashMap::default(),
            touches: Vec::new(),
            locations: Vec::new(),
            location_indices: FxHashMap::default(),
            location: None,
            line: 0,
        };
        body.scopes.open()?;
        while body.scopes.is_open() {
            body.statement()?;
            if body.kernel.code.len() >= (1 << PC_BITS) - 1
                || body.scopes.slot_names.len() > MAX_SLOTS
            {
                return Err("the kernel is too large to simulate".to_owned().into());
            }
        }
        body.emit(Op::Exit, None, None);
        let Body { mut kernel, scopes, locations, .. } = body;
        kernel.has_products = narrow_touches(&mut kernel.code);
        kernel.slot_names = scopes.slot_names;
        kernel.presets = scopes.presets.into_iter().map(|(preset, slot)| (slot, preset)).collect();
        Ok((kernel, locations))
    }

    fn statement(&mut self) -> Result<(), Failure> {
        let token = self.tokens.next();
        self.line = self.tokens.line();
        match token {
            Token::Symbol('{') => self.scopes.open()?,
            Token::Symbol('}') => {
                self.scopes.close(&mut self.kernel.code).map_err(Failure::Located)?
            }
            Token::Symbol('@') => {
                let negated = self.tokens.eat_symbol('!');
                let name = self.tokens.name()?;
                let (predicate, _) = self.register(name, Type::PRED, false)?;
                match self.tokens.next() {
                    Token::Word(opcode) => {
                        self.guarded(opcode, Some(Guard { predicate, negated }))?
                    }
                    other => return Err(format!("expected an instruction, found {other}").into()),
                }
            }
            Token::Word(".reg") => self.declare_registers()?,
            Token::Word(".loc") => self.locate()?,
            Token::Word(".pragma") => pragma(self.tokens)?,
            Token::Word(word) if word.starts_with('.') => {
                return Err(format!("unsupported directive {token}").into());
            }
            Token::Word(label) if self.tokens.eat_symbol(':') => {
                self.scopes.define_label(label, self.kernel.code.len())?;
            }
            Token::Word(opcode) => self.guarded(opcode, None)?,
            other => return Err(format!("expected a statement, found {other}").into()),
        }
        Ok(())
    }

    fn declare_registers(&mut self) -> Result<(), String> {
        let ty = declared_type(self.tokens)?;
        loop {
            let name = self.tokens.name()?;
            let mut count = None;
            if self.tokens.eat_symbol('<') {
                count = Some(self.tokens.count()?);
                self.tokens.expect_symbol('>')?;
            }
            self.scopes.declare(name, ty, count)?;
            if !self.tokens.eat_symbol(',') {
                return self.tokens.expect_symbol(';');
            }
        }
    }

    fn locate(&mut self) -> Result<(), String> {
        let (file, line, _column) =
            (self.tokens.count()?, self.tokens.count()?, self.tokens.count()?);
        if self.tokens.eat_symbol(',') {
            // What follows says where the line was inlined.
            self.tokens.skip_line();
        }
        let index = *self.location_indices.entry((file, line)).or_insert_with(|| {
            self.locations.push(Location { file, line, ptx_line: self.line });
            self.locations.len() as u32 - 1
        });
        // Line 0 marks code that belongs to no line.
        self.location = (line != 0).then_some(index);
        Ok(())
    }

    fn guarded(&mut self, opcode: &'a str, guard: Option<Guard>) -> Result<(), String> {
        let op = self.instruction(opcode)?;
        self.tokens.expect_symbol(';')?;
        let index = *self.opcodes.entry(opcode).or_insert_with(|| {
            self.kernel.opcodes.push(opcode.to_owned());
            self.kernel.opcodes.len() as u32 - 1
        });
        self.emit(op, guard, Some(index));
        Ok(())
    }

    pub fn emit(&mut self, op: Op, guard: Option<Guard>, opcode: Option<u32>) {
        let (ptx_line, source) = (self.line, self.location);
        let mut touches = Vec::new();
        if opcode.is_some() {
            // Only sm_90a has instructions that hold registers.
            touches.extend(self.touches.drain(..).filter(|_| self.module.target.exclusive));
        }
        self.kernel.code.push(Instruction { op, guard, ptx_line, opcode, source, touches });
    }
}

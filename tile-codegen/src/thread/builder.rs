//! Writes a thread's program. A pure instruction is written once per scope, and outside every loop
//! that does not change its operands.

use super::condition::{AllId, Conditions};
use super::index::{SumId, Sums};
use super::pack::Origin;
use super::*;
use crate::analysis::range::Range;
use rustc_hash::FxHashMap;
use tile_ir::{CompareOp, Constant, Id, Table};

/// One element as a thread holds it. Sums and conjunctions stay symbolic until an instruction needs
/// them, so that equal values are equal `Val`s and neighbours differ by a visible constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Val {
    Reg(Reg),
    /// An integer's value, a float's bits, or 0 or 1.
    Imm(i64),
    /// An `i64`: a sum of registers, plus a constant.
    Sum(SumId, i64),
    /// A `bool`: whether some conditions all hold.
    All(AllId),
}

impl Val {
    pub const FALSE: Val = Val::Imm(0);
    pub const TRUE: Val = Val::Imm(1);

    pub fn constant(constant: Constant) -> Val {
        Val::Imm(constant.as_int().map_or(constant.bits as i64, |int| int as i64))
    }
}

impl From<Reg> for Val {
    fn from(reg: Reg) -> Val {
        Val::Reg(reg)
    }
}

/// Names a scope. What was computed in it can be used while it is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScopeId {
    pub depth: usize,
    serial: usize,
}

pub struct Scope {
    serial: usize,
    is_loop: bool,
    /// It is a cold branch, so nothing leaves it.
    is_cold: bool,
    nodes: Vec<Node>,
}

/// What is known of a register.
#[derive(Clone, Default)]
pub(super) struct Known {
    /// It keeps one value during each run of the scope at this depth.
    pub depth: usize,
    /// Of its value as a signed number.
    pub range: Option<Range>,
    pub align: u32,
    pub origin: Option<Origin>,
    /// Whether it is another register times -1, as a 32-bit integer.
    pub is_negation: bool,
    /// The register and the constant whose wrapping 32-bit sum it is.
    pub addends: Option<(Reg, i32)>,
    pub field: Option<super::field::Field>,
    /// Of an `f32`: the field whose value it is.
    pub(super) converted: Option<super::field::Field>,
}

pub struct Builder {
    /// The place given to new instructions.
    pub loc: Loc,
    /// Of the partition that is being written,
    pub thread_bits: usize,
    /// and whether that starts at thread 0.
    is_first_partition: bool,
    scopes: Vec<Scope>,
    serial: usize,
    pub(super) warp_start: Option<Reg>,
    classes: Arena<Reg, Class>,
    buffers: Arena<BufferId, usize>,
    scratch_copies: Vec<(Reg, Reg)>,
    inline_texts: Arena<InlineId, String>,
    numbered: FxHashMap<(Opcode, Operands), (Reg, ScopeId)>,
    pub(super) known: Table<Reg, Known>,
    pub(super) sums: Sums,
    pub(super) conditions: Conditions,
}

impl Builder {
    pub fn new(thread_bits: usize) -> Builder {
        let scopes = vec![Scope { serial: 0, is_loop: false, is_cold: false, nodes: Vec::new() }];
        let (classes, buffers, numbered, known, sums, conditions) = Default::default();
        Builder {
            loc: Loc::NONE,
            thread_bits,
            is_first_partition: true,
            scopes,
            serial: 0,
            warp_start: None,
            classes,
            buffers,
            scratch_copies: Vec::new(),
            inline_texts: Arena::default(),
            numbered,
            known,
            sums,
            conditions,
        }
    }

    pub fn set_partition(&mut self, thread_bits: usize, starts_at_zero: bool) {
        (self.thread_bits, self.is_first_partition) = (thread_bits, starts_at_zero);
    }

    pub fn finish(mut self) -> Program {
        Program {
            nodes: self.close(),
            classes: self.classes,
            buffers: self.buffers,
            scratch_copies: self.scratch_copies,
            inline_texts: self.inline_texts,
        }
    }

    /// How many registers there are: a measure of the program's length.
    pub fn size(&self) -> usize {
        self.classes.len()
    }

    pub fn scope(&self) -> ScopeId {
        self.scope_at(self.scopes.len() - 1)
    }

    fn scope_at(&self, depth: usize) -> ScopeId {
        ScopeId { depth, serial: self.scopes[depth].serial }
    }

    pub fn is_open(&self, scope: ScopeId) -> bool {
        self.scopes.get(scope.depth).is_some_and(|open| open.serial == scope.serial)
    }

    /// Whether one of the program's own loops is open.
    pub fn is_in_loop(&self) -> bool {
        self.outside_loops(0) < self.scope().depth
    }

    pub fn open(&mut self, is_loop: bool) {
        self.serial += 1;
        self.scopes.push(Scope { serial: self.serial, is_loop, is_cold: false, nodes: Vec::new() });
    }

    /// Opens a cold branch, one that is seldom taken. What it computes takes no registers outside it.
    pub fn open_cold(&mut self) {
        self.open(false);
        self.scopes.last_mut().into_iter().for_each(|scope| scope.is_cold = true);
    }

    pub fn close(&mut self) -> Vec<Node> {
        self.scopes.pop().map_or(Vec::new(), |scope| scope.nodes)
    }

    /// Closes a scope that runs only if `condition` holds.
    pub fn close_if(&mut self, condition: Reg) {
        let then = self.close();
        self.push(Node::If { condition, then, otherwise: Vec::new() });
    }

    /// The innermost scope that lies in no more loops than the one at `depth`.
    fn outside_loops(&self, depth: usize) -> usize {
        let depth = self
            .scopes
            .iter()
            .rposition(|scope| scope.is_cold)
            .map_or(depth, |cold| cold.max(depth));
        (depth + 1..self.scopes.len())
            .find(|&inner| self.scopes[inner].is_loop)
            .unwrap_or(self.scopes.len())
            - 1
    }

    /// Sets aside the loops inside the scope at `depth`, so that what follows runs before them.
    pub fn suspend_loops(&mut self, depth: usize) -> Vec<Scope> {
        self.scopes.split_off(self.outside_loops(depth) + 1)
    }

    pub fn resume_loops(&mut self, scopes: Vec<Scope>) {
        self.scopes.extend(scopes);
    }

    /// Writes something ahead of every open loop and branch.
    pub(super) fn in_outermost_scope<T>(&mut self, write: impl FnOnce(&mut Builder) -> T) -> T {
        let inner = self.scopes.split_off(1);
        let result = write(self);
        self.scopes.extend(inner);
        result
    }

    pub fn push(&mut self, node: Node) {
        let depth = self.scope().depth;
        self.scopes[depth].nodes.push(node);
    }

    /// How many nodes the current scope has.
    pub fn node_count(&self) -> usize {
        self.scopes[self.scope().depth].nodes.len()
    }

    /// Where all threads that hold tiles meet.
    pub fn barrier(&mut self) {
        self.push(Node::Barrier(self.loc));
    }

    pub fn memory_effect(&mut self, effect: MemoryEffect) {
        self.push(Node::MemoryEffect(effect));
    }

    /// A buffer that is about to be filled.
    pub fn buffer(&mut self, bytes: usize) -> BufferId {
        let buffer = self.buffers.push(bytes);
        self.memory_effect(MemoryEffect::Fill(buffer));
        buffer
    }

    pub fn fresh(&mut self, class: Class) -> Reg {
        let reg = self.classes.push(class);
        self.settle(&[reg]);
        reg
    }

    /// Says that registers change no more often than the current scope runs.
    pub fn settle(&mut self, regs: &[Reg]) {
        let depth = self.scope().depth;
        regs.iter().for_each(|&reg| self.known[reg].depth = depth);
    }

    pub fn class(&self, reg: Reg) -> Class {
        self.classes[reg]
    }

    pub fn depth(&self, reg: Reg) -> usize {
        self.known[reg].depth
    }

    /// Writes an instruction here. One whose guard is false for certain is left out.
    pub fn emit(
        &mut self,
        guard: Val,
        kind: Kind,
        opcode: Opcode,
        results: &[Reg],
        operands: &[Operand],
    ) {
        let guard = match guard {
            Val::FALSE => return,
            Val::TRUE => None,
            _ => Some(self.reg(guard, Class::Pred)),
        };
        let (results, operands) = (results.into(), operands.into());
        self.push(Node::Instr(Instr { guard, opcode, results, operands, kind, loc: self.loc }));
    }

    pub fn effect(&mut self, guard: Val, opcode: Opcode, operands: &[Operand]) {
        self.emit(guard, Kind::Effect, opcode, &[], operands);
    }

    /// Writes the user's own PTX here.
    pub fn inline(&mut self, text: &str, results: &[Reg], operands: &[Operand]) {
        let opcode = Opcode::Inline(self.inline_texts.push(text.into()));
        self.emit(Val::TRUE, Kind::Value, opcode, results, operands);
    }

    /// An instruction that must run here: it reads memory, or other threads take part.
    pub fn pinned(
        &mut self,
        class: Class,
        count: usize,
        opcode: Opcode,
        operands: &[Operand],
    ) -> Vec<Reg> {
        let results: Vec<Reg> = (0..count).map(|_| self.fresh(class)).collect();
        self.emit(Val::TRUE, Kind::Value, opcode, &results, operands);
        results
    }

    /// An instruction whose result depends only on its operands.
    pub fn pure(&mut self, opcode: Opcode, operands: &[Operand]) -> Reg {
        self.pure_many::<1>(opcode.result_type().class(), opcode, operands)[0]
    }

    pub fn pure_many<const N: usize>(
        &mut self,
        class: Class,
        opcode: Opcode,
        operands: &[Operand],
    ) -> [Reg; N] {
        let key = (opcode, Operands::from(operands));
        if let Some(&(first, scope)) = self.numbered.get(&key)
            && self.is_open(scope)
        {
            return std::array::from_fn(|position| Reg::new(first.index() + position));
        }
        let needed =
            operands.iter().flat_map(Operand::regs).map(|&reg| self.depth(reg)).max().unwrap_or(0);
        let depth = self.outside_loops(needed);
        let results = std::array::from_fn(|_| self.fresh(class));
        results.iter().for_each(|&reg| self.known[reg].depth = depth);
        self.known[results[0]].is_negation = ptxas::is_negation(opcode, operands);
        let instr = Instr {
            guard: None,
            opcode,
            results: results[..].into(),
            operands: key.1.clone(),
            kind: Kind::Value,
            loc: self.loc,
        };
        self.scopes[depth].nodes.push(Node::Instr(instr));
        self.numbered.insert(key, (results[0], self.scope_at(depth)));
        results
    }

    /// Whether `op` would find its result in a register.
    pub(super) fn has_computed(&mut self, opcode: Opcode, args: &[Val]) -> bool {
        let operands: Operands = args.iter().map(|&arg| self.operand(arg)).collect();
        self.numbered.get(&(opcode, operands)).is_some_and(|&(_, scope)| self.is_open(scope))
    }

    /// `pure` on values.
    pub fn op(&mut self, opcode: Opcode, args: &[Val]) -> Val {
        let operands: Operands = args.iter().map(|&arg| self.operand(arg)).collect();
        let result = self.pure(opcode, &operands);
        if let (
            Opcode::Add(Ty::S32),
            &[Operand::Reg(reg), Operand::Int(constant)]
            | &[Operand::Int(constant), Operand::Reg(reg)],
        ) = (opcode, &operands[..])
        {
            self.known[result].addends = Some((reg, constant as i32));
        }
        result.into()
    }

    pub fn operand(&mut self, val: Val) -> Operand {
        match val {
            Val::Reg(reg) => reg.into(),
            Val::Imm(value) => value.into(),
            Val::Sum(..) => self.wide(val),
            Val::All(id) => self.predicate(id).into(),
        }
    }

    pub fn reg(&mut self, val: Val, class: Class) -> Reg {
        match self.operand(val) {
            Operand::Reg(reg) => reg,
            operand => self.pure(Opcode::Mov(class.bits()), &[operand]),
        }
    }

    /// A new register that starts at `val`, and that the caller may change.
    pub fn variable(&mut self, val: Val, class: Class) -> Reg {
        let reg = self.fresh(class);
        self.assign(&[reg], &[val]);
        reg
    }

    /// As `variable`, for 32 bits whose own register may serve if nothing needs it afterwards.
    pub fn scratch_copy(&mut self, val: Val) -> Reg {
        let copy = self.variable(val, Class::B32);
        if let Val::Reg(source) = val {
            self.scratch_copies.push((copy, source));
        }
        copy
    }

    /// Gives registers new values, all at once.
    pub fn assign(&mut self, regs: &[Reg], vals: &[Val]) {
        let targets: rustc_hash::FxHashSet<Reg> = regs.iter().copied().collect();
        let mut moves = Vec::new();
        for (&reg, &val) in regs.iter().zip(vals) {
            let opcode = Opcode::Mov(self.class(reg).bits());
            match self.operand(val) {
                Operand::Reg(source) if source == reg => {}
                Operand::Reg(source) if targets.contains(&source) => {
                    let copy = self.pinned(self.class(reg), 1, opcode, &[source.into()])[0];
                    moves.push((opcode, reg, copy.into()));
                }
                source => moves.push((opcode, reg, source)),
            }
        }
        moves.into_iter().for_each(|(opcode, reg, source)| {
            self.emit(Val::TRUE, Kind::Value, opcode, &[reg], &[source])
        });
    }

    /// A special register or a symbol's address.
    pub fn special(&mut self, name: impl Into<Cow<'static, str>>) -> Reg {
        self.pure(Opcode::Mov(Ty::U32), &[Operand::Name(name.into())])
    }

    /// Whether `index` is from 0 to below `extent`.
    pub fn in_range(&mut self, index: Val, extent: Val) -> Val {
        let (own, limit) = (self.range(index), self.range(extent));
        // Such an index, as a loaded one is, has no neighbour that could share its bounds.
        if self.is_atom(index) && self.align(index) == 0 && own.lo < 0 && limit.lo >= 0 {
            return match own.within(Range::I32) && limit.within(Range::I32) {
                true => {
                    let args = [self.narrow(index), self.narrow(extent)];
                    self.op(Opcode::Setp(CompareOp::Lt, Ty::U32), &args)
                }
                false => self.op(Opcode::Setp(CompareOp::Lt, Ty::U64), &[index, extent]),
            };
        }
        let above = self.index_compare(CompareOp::Ge, index, Val::Imm(0));
        let below = self.index_compare(CompareOp::Lt, index, extent);
        self.and(above, below)
    }

    /// As `thread_xor`, for bits that choose a warp.
    pub fn warp_xor(&mut self, images: impl IntoIterator<Item = (usize, usize)>) -> Val {
        let thread = self.warp_start();
        self.xor_images(thread, images)
    }

    /// The XOR of the images of the thread index's set bits, given as (position, image).
    pub fn thread_xor(&mut self, images: impl IntoIterator<Item = (usize, usize)>) -> Val {
        let thread = self.special("%tid.x");
        self.xor_images(thread.into(), images)
    }

    fn xor_images(&mut self, thread: Val, images: impl IntoIterator<Item = (usize, usize)>) -> Val {
        // Bits that move by one distance move together.
        let mut masks = std::collections::BTreeMap::<i64, i64>::new();
        for (position, image) in images {
            for bit in (0..usize::BITS).filter(|bit| image >> bit & 1 == 1) {
                *masks.entry(i64::from(bit) - position as i64).or_default() ^= 1 << position;
            }
        }
        let mut result = Val::Imm(0);
        for (distance, mask) in masks {
            let all = self.is_first_partition && mask + 1 == 1 << self.thread_bits;
            let bits =
                if all { thread } else { self.op(Opcode::And(Ty::B32), &[thread, Val::Imm(mask)]) };
            let moved = match distance {
                0 => bits,
                1.. => self.op(Opcode::Shl(Ty::B32), &[bits, Val::Imm(distance)]),
                _ => self.op(Opcode::Shr(Ty::U32), &[bits, Val::Imm(-distance)]),
            };
            result = if result == Val::Imm(0) {
                moved
            } else {
                self.op(Opcode::Xor(Ty::B32), &[result, moved])
            };
        }
        result
    }

    /// Whether these bits of the thread index are all 0.
    pub fn thread_bits_clear(&mut self, mask: u32) -> Val {
        let set = (0..self.thread_bits).filter(|position| mask >> position & 1 == 1);
        match self.thread_xor(set.map(|position| (position, 1 << position))) {
            Val::Imm(_) => Val::TRUE,
            bits => self.op(Opcode::Setp(CompareOp::Eq, Ty::U32), &[bits, Val::Imm(0)]),
        }
    }
}

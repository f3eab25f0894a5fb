//! Moves arithmetic and read-only loads down to where their results are first needed.
//!
//! Lowering writes each operation for a whole tile, so all its results are live at once. ptxas starts
//! from that order and, with few registers, spills sooner than it finishes one vector before the next.
//! What precedes the first exchange between threads stays put: those loads must be in flight together.

use super::{Instr, Kind, Node, Opcode, Operand, Program, Reg, Ty};
use smallvec::SmallVec;
use tile_ir::Table;

const PREDICATE_REGISTERS: usize = 7;
/// The operands of each stay in registers meanwhile.
const MAX_SUNK: usize = 32;

pub fn sink(program: &mut Program) {
    let exchanges = |node: &Node| match node {
        Node::Instr(instr) => matches!(instr.opcode, Opcode::Shfl(_)),
        _ => matches!(node, Node::Barrier(_)),
    };
    let Some(start) = program.nodes.iter().position(exchanges) else { return };
    let rest = program.nodes.split_off(start);
    let (delayed, writer, readers) = Default::default();
    let mut sinker = Sinker { done: &mut program.nodes, delayed, writer, readers };
    rest.into_iter().for_each(|node| sinker.add(node));
    sinker.emit((0..sinker.delayed.len()).collect());
}

/// Moves comparisons below a branch that does not need them, if there are more than a thread has predicate
/// registers. ptxas would pack them into words before the branch, and unpack them after it.
pub(super) fn sink_comparisons(nodes: &mut Vec<Node>) {
    let mut done: Vec<Node> = Vec::new();
    // Where the comparisons stand in `done` whose results nothing has read yet.
    let mut unread: Vec<(usize, Vec<Reg>, Reg)> = Vec::new();
    for mut node in std::mem::take(nodes) {
        match &mut node {
            Node::If { then, otherwise, .. } => {
                [then, otherwise].into_iter().for_each(sink_comparisons)
            }
            Node::Loop { body, .. } => sink_comparisons(body),
            _ => {}
        }
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        if !unread.is_empty() || matches!(node, Node::Instr(_)) {
            registers(&node, &mut reads, &mut writes);
        }
        unread.retain(|(_, operands, result)| {
            !reads.contains(result)
                && !writes.iter().any(|reg| reg == result || operands.contains(reg))
        });
        match &node {
            Node::Instr(instr @ Instr { opcode: Opcode::Setp(_, Ty::F32), guard: None, .. })
                if unread.len() < MAX_SUNK =>
            {
                unread.push((done.len(), reads, instr.results[0]));
            }
            Node::If { .. } if unread.len() > PREDICATE_REGISTERS => {
                let sunk = Vec::from_iter(unread.drain(..).rev().map(|(at, ..)| done.remove(at)));
                done.push(node);
                done.extend(sunk.into_iter().rev());
                continue;
            }
            _ => {}
        }
        done.push(node);
    }
    *nodes = done;
}

/// Positions in [`Sinker::delayed`].
type Needs = SmallVec<[usize; 4]>;

struct Sinker<'a> {
    done: &'a mut Vec<Node>,
    /// Each instruction until it is emitted, and those that must precede it.
    delayed: Vec<(Option<Instr>, Needs)>,
    /// For each register, its last writer among them, and its readers since.
    writer: Table<Reg, Option<usize>>,
    readers: Table<Reg, Needs>,
}

impl Sinker<'_> {
    fn add(&mut self, node: Node) {
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        registers(&node, &mut reads, &mut writes);
        let mut needs: Needs =
            reads.iter().chain(&writes).filter_map(|&reg| self.writer[reg]).collect();
        writes.iter().for_each(|&reg| needs.append(&mut self.readers[reg]));
        match node {
            Node::Instr(instr) if is_movable(&instr) => {
                let position = self.delayed.len();
                reads.iter().for_each(|&reg| self.readers[reg].push(position));
                writes.iter().for_each(|&reg| self.writer[reg] = Some(position));
                self.delayed.push((Some(instr), needs));
            }
            node => {
                self.emit(needs);
                self.done.push(node);
            }
        }
    }

    /// Emits these in order, each after all that it needs.
    fn emit(&mut self, wanted: Needs) {
        let mut pending = Vec::from_iter(wanted.into_iter().rev());
        while let Some(&position) = pending.last() {
            let (instr, needs) = &mut self.delayed[position];
            if needs.is_empty() {
                self.done.extend(instr.take().map(Node::Instr));
                pending.pop();
            } else {
                pending.extend(needs.drain(..).rev());
            }
        }
    }
}

fn is_movable(instr: &Instr) -> bool {
    instr.kind == Kind::Value && instr.opcode.may_sink()
}

fn registers(node: &Node, reads: &mut Vec<Reg>, writes: &mut Vec<Reg>) {
    match node {
        Node::Instr(instr) => {
            reads.extend(instr.guard.iter().chain(instr.operands.iter().flat_map(Operand::regs)));
            writes.extend(&instr.results);
        }
        Node::If { condition, then, otherwise } => {
            reads.push(*condition);
            then.iter().chain(otherwise).for_each(|node| registers(node, reads, writes));
        }
        Node::Loop { body, again } => {
            reads.push(*again);
            body.iter().for_each(|node| registers(node, reads, writes));
        }
        Node::MemoryEffect(_) | Node::Barrier(_) => {}
    }
}

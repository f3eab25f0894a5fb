//! Lets a copy that is made only to be changed share its source's register, if nothing else needs that.
//!
//! ```text
//! mov b, a;  if rare { selp b, b, .. }     becomes     if rare { selp a, a, .. }
//! ```
//!
//! ptxas should do this itself. With two such branches on a `wgmma`'s result, it often moves the whole tile.

use super::{Kind, Node, Opcode, Operand, Program, Reg};
use tile_ir::Table;

pub fn run(program: &mut Program) {
    if program.scratch_copies.is_empty() {
        return;
    }
    let mut mentions = Mentions::default();
    mentions.visit(&program.nodes);
    let mut renamed = Table::<Reg, Option<Reg>>::default();
    for &(copy, source) in &program.scratch_copies {
        let (Some(made), Some(given)) = (mentions.of[copy], mentions.of[source]) else { continue };
        // Each run of the list defines the source anew, and the copy is its last use.
        if given.starts_with_write && given.list == made.list && given.last == made.first {
            renamed[copy] = Some(renamed[source].unwrap_or(source));
        }
    }
    rename(&mut program.nodes, &renamed);
}

/// Where the text names a register, counted in instructions.
#[derive(Clone, Copy)]
struct Span {
    first: usize,
    last: usize,
    /// The list of nodes that has the first mention.
    list: usize,
    starts_with_write: bool,
}

#[derive(Default)]
struct Mentions {
    of: Table<Reg, Option<Span>>,
    clock: usize,
}

impl Mentions {
    fn visit(&mut self, nodes: &[Node]) {
        self.clock += 1;
        let list = self.clock;
        for node in nodes {
            self.clock += 1;
            match node {
                Node::Instr(instr) => {
                    let overwrites = instr.guard.is_none() && instr.kind != Kind::Update;
                    instr
                        .operands
                        .iter()
                        .flat_map(Operand::regs)
                        .for_each(|&reg| self.note(reg, list, false));
                    instr.results.iter().for_each(|&reg| self.note(reg, list, overwrites));
                }
                Node::If { then, otherwise, .. } => {
                    [then, otherwise].into_iter().for_each(|arm| self.visit(arm))
                }
                Node::Loop { body, .. } => self.visit(body),
                Node::MemoryEffect(_) | Node::Barrier(_) => {}
            }
        }
    }

    fn note(&mut self, reg: Reg, list: usize, starts_with_write: bool) {
        let now = self.clock;
        self.of[reg].get_or_insert(Span { first: now, last: now, list, starts_with_write }).last =
            now;
    }
}

fn rename(nodes: &mut Vec<Node>, renamed: &Table<Reg, Option<Reg>>) {
    nodes.retain_mut(|node| {
        match node {
            Node::Instr(instr) => {
                let is_copy = instr.results.first().is_some_and(|&reg| renamed[reg].is_some());
                let regs =
                    instr.operands.iter_mut().flat_map(Operand::regs_mut).chain(&mut instr.results);
                regs.for_each(|reg| *reg = renamed[*reg].unwrap_or(*reg));
                return !(is_copy
                    && instr.operands[..] == [Operand::Reg(instr.results[0])]
                    && matches!(instr.opcode, Opcode::Mov(_)));
            }
            Node::If { then, otherwise, .. } => {
                [then, otherwise].into_iter().for_each(|arm| rename(arm, renamed))
            }
            Node::Loop { body, .. } => rename(body, renamed),
            Node::MemoryEffect(_) | Node::Barrier(_) => {}
        }
        true
    });
}

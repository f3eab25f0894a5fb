//! Estimates of a program's size, and of the registers that ptxas will need for it.
//!
//! ptxas reorders straight code to save registers, so only what is live where it cannot is counted: at barriers,
//! at shuffles and round loops. The lives of registers are taken as intervals of the text.

use super::{Class, Node, Opcode, Operand, Program, Reg};
use tile_ir::{Loc, Table};

#[derive(Clone, Copy)]
pub struct Pressure {
    pub instructions: usize,
    /// The most 32-bit registers that are live at such a point,
    pub registers: usize,
    /// and the line that it is on.
    pub loc: Loc,
}

impl Pressure {
    /// The estimate counts indices that ptxas computes again or keeps once for a warp, so it must be well over.
    pub fn spills_badly(&self, limit: usize) -> bool {
        self.registers > limit + (limit / 2).max(64)
    }

    /// The length of a program without spills that would take ptxas as long. The curve is fitted to softmaxes and
    /// sorts of 4,000 to 40,000 instructions.
    pub fn weighted_size(&self, limit: usize) -> usize {
        let spilling =
            if self.registers > limit { (self.registers as f64 / 200.0).powi(3) } else { 0.0 };
        (self.instructions as f64 * (1.0 + spilling.min(3.0))) as usize
    }
}

pub fn measure(program: &Program) -> Pressure {
    let (lives, named, points) = Default::default();
    let mut walk = Walk { clock: 0, loc: Loc::NONE, lives, named, points };
    walk.visit(&program.nodes);
    // By position, how many halves of registers come to life.
    let mut changes = vec![0isize; walk.clock + 2];
    for &reg in &walk.named {
        let halves = match program.classes[reg] {
            Class::Pred => 0,
            Class::B16 => 1,
            Class::B32 => 2,
            Class::B64 => 4,
        };
        let [first, last] = walk.lives[reg];
        changes[first] += halves;
        changes[last] -= halves;
    }
    (1..changes.len()).for_each(|at| changes[at] += changes[at - 1]);
    let points = walk.points.iter().map(|&(at, loc)| (changes[at] as usize / 2, loc));
    let (registers, loc) = points.max_by_key(|point| point.0).unwrap_or((0, Loc::NONE));
    Pressure { instructions: walk.clock, registers, loc }
}

struct Walk {
    /// Counts instructions, from 1.
    clock: usize,
    loc: Loc,
    /// The first and the last instruction that names each register.
    lives: Table<Reg, [usize; 2]>,
    named: Vec<Reg>,
    points: Vec<(usize, Loc)>,
}

impl Walk {
    fn visit(&mut self, nodes: &[Node]) {
        for node in nodes {
            match node {
                Node::Instr(instr) => {
                    (self.clock, self.loc) = (self.clock + 1, instr.loc);
                    if let Opcode::Shfl(_) = instr.opcode {
                        self.points.push((self.clock, self.loc));
                    }
                    for &reg in instr.operands.iter().flat_map(Operand::regs).chain(&instr.results)
                    {
                        if self.lives[reg][0] == 0 {
                            self.lives[reg][0] = self.clock;
                            self.named.push(reg);
                        }
                        self.lives[reg][1] = self.clock;
                    }
                }
                Node::Barrier(loc) => self.points.push((self.clock, *loc)),
                Node::If { then, otherwise, .. } => {
                    [then, otherwise].into_iter().for_each(|arm| self.visit(arm))
                }
                Node::Loop { body, .. } => {
                    let (entry, outer) = (self.clock, self.named.len());
                    self.visit(body);
                    // What the loop uses from outside, its next iteration uses again.
                    for &reg in &self.named[..outer] {
                        if self.lives[reg][1] > entry {
                            self.lives[reg][1] = self.clock + 1;
                        }
                    }
                    self.points.push((self.clock, self.loc));
                }
                Node::MemoryEffect(_) => {}
            }
        }
    }
}

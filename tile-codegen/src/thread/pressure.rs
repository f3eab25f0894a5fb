//! Estimates of a program's size, and of the registers that ptxas will need for it.
//!
//! ptxas reorders straight code to save registers, so only what is live where it cannot is counted: at barriers,
//! at shuffles and round loops.

use super::{Class, Kind, Node, Opcode, Operand, Program, Reg};
use tile_ir::{Arena, Id, Loc};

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
    let peak = Pressure { instructions: 0, registers: 0, loc: Loc::NONE };
    let mut walk = Walk { classes: &program.classes, peak, loc: Loc::NONE };
    let mut live = Live { words: vec![0; program.classes.len().div_ceil(64)], halves: 0 };
    walk.visit(&program.nodes, &mut live, true);
    walk.peak
}

/// The registers whose values are still to be read, a bit for each, and their size in halves of a register.
#[derive(Clone)]
struct Live {
    words: Vec<u64>,
    halves: usize,
}

struct Walk<'a> {
    classes: &'a Arena<Reg, Class>,
    peak: Pressure,
    /// Of the instruction that follows.
    loc: Loc,
}

impl Walk<'_> {
    /// Turns what is live after some nodes into what is live before them. It notes the peak if `measures`.
    fn visit(&mut self, nodes: &[Node], live: &mut Live, measures: bool) {
        for node in nodes.iter().rev() {
            let is_fixed = match node {
                Node::Instr(instr) => {
                    self.peak.instructions += usize::from(measures);
                    self.loc = instr.loc;
                    if instr.guard.is_none() || instr.kind == Kind::Update {
                        instr
                            .results
                            .iter()
                            .for_each(|&reg| self.set(live, reg, instr.kind == Kind::Update));
                    }
                    instr
                        .operands
                        .iter()
                        .flat_map(Operand::regs)
                        .for_each(|&reg| self.set(live, reg, true));
                    matches!(instr.opcode, Opcode::Shfl(_))
                }
                Node::If { then, otherwise, .. } => {
                    let mut other = live.clone();
                    self.visit(otherwise, &mut other, measures);
                    self.visit(then, live, measures);
                    self.join(live, &other);
                    false
                }
                Node::Loop { body, .. } => {
                    // What an iteration reads first is live at the end of the one before.
                    if measures {
                        let mut next = live.clone();
                        self.visit(body, &mut next, false);
                        self.join(live, &next);
                    }
                    self.visit(body, live, measures);
                    true
                }
                Node::Barrier(_) => true,
                Node::MemoryEffect(_) => false,
            };
            if measures && is_fixed && live.halves / 2 > self.peak.registers {
                (self.peak.registers, self.peak.loc) = (live.halves / 2, self.loc);
            }
        }
    }

    fn set(&self, live: &mut Live, reg: Reg, is_live: bool) {
        let (word, bit) = (&mut live.words[reg.index() / 64], 1 << (reg.index() % 64));
        if (*word & bit != 0) != is_live {
            let halves = match self.classes[reg] {
                Class::Pred => 0,
                Class::B16 => 1,
                Class::B32 => 2,
                Class::B64 => 4,
            };
            *word ^= bit;
            live.halves = if is_live { live.halves + halves } else { live.halves - halves };
        }
    }

    fn join(&self, live: &mut Live, other: &Live) {
        for (at, &word) in other.words.iter().enumerate() {
            let mut new = word & !live.words[at];
            while new != 0 {
                self.set(live, Reg::new(at * 64 + new.trailing_zeros() as usize), true);
                new &= new - 1;
            }
        }
    }
}

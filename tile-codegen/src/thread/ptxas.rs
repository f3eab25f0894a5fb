//! Everything that Tile does only because of what ptxas does. `docs/internals/ptxas.md` lists the faults
//! and their versions.

use super::{Builder, Class, Instr, Kind, Node, Operand, Program, Reg, Val};
use std::collections::BTreeSet;
use tile_ir::{Arena, Loc};

/// The grid's y and z sides add up to this only with four billion blocks. ptxas folds a larger bound.
const MOST_BLOCKS_Y_PLUS_Z: i64 = 2 * 65_535;

/// A wait stays in its place behind this many instructions for each cycle of its dot.
const PINNED_WORK_RATIO: usize = 2;
const MIN_PINNED_CYCLES: usize = 256;

impl Builder {
    /// Whether this is the one lane of its warp that should start a TMA copy. Branch on it at once.
    ///
    /// ptxas issues such a copy for the whole warp, without the predicate. If lanes part between the election
    /// and the copy, as when only one of them spins on an mbarrier, each part issues it.
    pub fn elect(&mut self) -> Val {
        let is_elected = self.fresh(Class::Pred);
        self.emit(Val::TRUE, Kind::Inline, "elect.sync _|$0, -1;", &[is_elected], &[]);
        is_elected.into()
    }

    /// `offset`, in a form that seems to change whenever `changing` does. Both are offsets in shared memory.
    ///
    /// ptxas computes every descriptor of an unchanging `wgmma` operand before the loop. When the uniform
    /// registers run out, it keeps them in each thread's own, which then spill. In the loop they cost nothing.
    pub fn kept_in_loop(&mut self, offset: Val, changing: Val) -> Val {
        if let Val::Imm(_) = changing {
            return offset;
        }
        let zero = self.op(Class::B32, "shr.u32", &[changing, Val::Imm(31)]);
        self.op(Class::B32, "add.s32", &[zero, offset])
    }

    /// Keeps a wait for a dot of this many cycles behind the instructions since that dot.
    ///
    /// ptxas moves a wait up past the work that should overlap the dot. That does no harm while other warps
    /// keep the tensor cores busy, which they cannot if this work is much the longer. Nothing crosses a
    /// profiler event, and it does nothing else.
    pub fn pin_overlapped_work(&mut self, instructions: usize, cycles: usize) {
        let is_long = instructions > PINNED_WORK_RATIO * cycles.max(MIN_PINNED_CYCLES);
        self.effect(Val::Imm(is_long.into()), "pmevent", &[0.into()]);
    }
}

/// Keeps a loop's `wgmma` operands alive until after the loop.
///
/// Before 13.2, ptxas ends the life of a left operand's registers at their last use in the text, even if the
/// loop comes round to them again, and gives them to the loop's next `wgmma`. So each operand that was set
/// before the loop gets one more use after it, on a branch that is never taken:
///
/// ```text
/// loop { wgmma d, {a0, a1, a2, a3}, ..;  wgmma e, {p0, p1, p2, p3}, .. }
/// if never { nanosleep a0; nanosleep a1; nanosleep a2; nanosleep a3 }
/// ```
pub(super) fn extend_operands(program: &mut Program) {
    visit(&mut program.nodes, &mut program.classes);
}

/// What some code does with registers.
#[derive(Default)]
struct Uses {
    /// The left operands of its `wgmma`s that it had not written when it used them.
    inherited: BTreeSet<Reg>,
    written: BTreeSet<Reg>,
}

impl Uses {
    fn then(&mut self, later: Uses) {
        self.inherited.extend(later.inherited.difference(&self.written));
        self.written.extend(later.written);
    }
}

fn visit(nodes: &mut Vec<Node>, classes: &mut Arena<Reg, Class>) -> Uses {
    let mut uses = Uses::default();
    for mut node in std::mem::take(nodes) {
        let mut after = Vec::new();
        match &mut node {
            Node::Instr(instr) => {
                if instr.opcode.starts_with("wgmma.mma_async") {
                    let left = instr.operands[0].regs().iter();
                    let inherited = left.filter(|reg| !uses.written.contains(reg));
                    let is_in_registers = matches!(instr.operands[0], Operand::Vector(_));
                    uses.inherited.extend(inherited.filter(|_| is_in_registers));
                }
                uses.written.extend(&instr.results);
            }
            Node::If { then, otherwise, .. } => {
                uses.then(visit(then, classes));
                uses.then(visit(otherwise, classes));
            }
            Node::Loop { body, .. } => {
                let inner = visit(body, classes);
                after = dead_uses(&inner.inherited, classes);
                uses.then(inner);
            }
            Node::MemoryEffect(_) | Node::Barrier(_) => {}
        }
        nodes.push(node);
        nodes.extend(after);
    }
    uses
}

/// Code that reads these registers as far as ptxas can tell, and does nothing.
fn dead_uses(regs: &BTreeSet<Reg>, classes: &mut Arena<Reg, Class>) -> Vec<Node> {
    if regs.is_empty() {
        return Vec::new();
    }
    let instr = |kind, opcode: &'static str, results: &[Reg], operands: &[Operand]| {
        let (opcode, results, operands) = (opcode.into(), results.into(), operands.into());
        Node::Instr(Instr { guard: None, opcode, results, operands, kind, loc: Loc::NONE })
    };
    let [y, z, sum, never] =
        [Class::B32, Class::B32, Class::B32, Class::Pred].map(|c| classes.push(c));
    let sleep = |&reg: &Reg| instr(Kind::Effect, "nanosleep.u32", &[], &[reg.into()]);
    vec![
        instr(Kind::Value, "mov.u32", &[y], &[Operand::Name("%nctaid.y".into())]),
        instr(Kind::Value, "mov.u32", &[z], &[Operand::Name("%nctaid.z".into())]),
        instr(Kind::Value, "add.s32", &[sum], &[y.into(), z.into()]),
        instr(Kind::Value, "setp.eq.u32", &[never], &[sum.into(), MOST_BLOCKS_Y_PLUS_Z.into()]),
        Node::If {
            condition: never,
            then: regs.iter().map(sleep).collect(),
            otherwise: Vec::new(),
        },
    ]
}

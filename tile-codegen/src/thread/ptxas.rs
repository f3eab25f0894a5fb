//! What Tile does only because of a fault or a weakness of ptxas. `docs/internals/ptxas.md` lists the
//! faults and their versions, and `tests/kernels/assembler_faults.rs` has kernels that show them.
//!
//! Two whole passes also make up for its register allocation: `coalesce.rs` and `sink.rs`.

use super::{Builder, Class, Instr, Kind, Node, Opcode, Operand, Program, Reg, Shuffle, Ty, Val};
use std::collections::BTreeSet;
use tile_ir::{Arena, CompareOp, ElemType, Loc};

/// ptxas refuses these as names, though PTX's grammar allows them.
pub(super) const RESERVED_NAMES: [&str; 3] = ["WARP_SZ", "function_name", "inlined_at"];

/// ptxas moves no load out of a branch, so more words than this would all be held at once.
pub const MAX_WORDS_FOR_BRANCH: usize = 32;

/// The grid's y and z sides add up to this only with four billion blocks. ptxas folds a larger bound.
const MOST_BLOCKS_Y_PLUS_Z: i64 = 2 * 65_535;

/// A wait stays in its place behind this many instructions for each cycle of its dot.
const PINNED_WORK_RATIO: usize = 2;
const MIN_PINNED_CYCLES: usize = 256;

impl Builder {
    /// Some bytes of a word, sign-extended.
    ///
    /// ptxas folds `bfe.s32` into a following unsigned conversion to float, which then comes out negative.
    pub(super) fn signed_field(&mut self, word: Val, byte: usize, size: usize) -> Val {
        // Each digit of the selector names a byte, and with 8 added, that byte's sign.
        let digit = |at: usize| if at < size { byte + at } else { byte + size - 1 + 8 };
        let selector = (0..4).map(|at| digit(at) << (4 * at)).sum::<usize>();
        self.op(Opcode::Prmt, &[word, Val::Imm(0), Val::Imm(selector as i64)])
    }

    /// The absolute value of a signed word, which wraps.
    ///
    /// ptxas takes the result of `abs` for non-negative, and drops the bounds check that `MIN` needs.
    pub(super) fn wrapping_abs(&mut self, class: Class, x: Val) -> Val {
        let sign_bit = if class == Class::B64 { 63 } else { 31 };
        let sign = self.op(Opcode::Shr(class.signed()), &[x, Val::Imm(sign_bit)]);
        let flipped = self.op(Opcode::Xor(class.bits()), &[x, sign]);
        self.op(Opcode::Sub(class.signed()), &[flipped, sign])
    }

    /// The greater of two integers.
    ///
    /// ptxas 12.8 to 13.2 drop a sign when they fuse `max(max(-a, -b), c)` into one instruction.
    pub(super) fn integer_max(&mut self, ty: Ty, a: Val, b: Val) -> Val {
        let is_negation = |val| matches!(val, Val::Reg(reg) if self.known[reg].is_negation);
        if ty != Ty::S32 || !is_negation(a) || !is_negation(b) {
            return self.op(Opcode::Max(ty), &[a, b]);
        }
        let flipped = [a, b].map(|val| self.op(Opcode::Not(Ty::B32), &[val]));
        let least = self.op(Opcode::Min(ty), &flipped);
        self.op(Opcode::Not(Ty::B32), &[least])
    }

    /// The index of the warp's first thread.
    ///
    /// It comes from a shuffle at the kernel's start, so ptxas knows that the warp shares it, and keeps what
    /// follows from it in uniform registers.
    pub fn warp_start(&mut self) -> Val {
        let reg = self.warp_start.unwrap_or_else(|| {
            self.in_outermost_scope(|b| {
                let operands = [b.special("%tid.x").into(), 0.into(), 31.into(), (-1).into()];
                b.pinned(Class::B32, 1, Opcode::Shfl(Shuffle::Index), &operands)[0]
            })
        });
        (*self.warp_start.insert(reg)).into()
    }

    /// A condition that is false, though ptxas cannot tell.
    pub fn hidden_false(&mut self) -> Val {
        let [position, count] = ["%ctaid.z", "%nctaid.z"].map(|name| self.special(name).into());
        self.integer_compare(CompareOp::Ge, ElemType::U32, position, count)
    }

    /// The same narrow elements, in words that seem to be new and to depend on the 32 bits of `after`.
    /// `never` comes from [`Builder::hidden_false`].
    ///
    /// ptxas keeps what it has widened from the old words, rather than compute it again.
    pub fn disguised(&mut self, elem: ElemType, vals: &[Val], never: Val, after: Val) -> Vec<Val> {
        let zero = self.select(ElemType::U32, never, after, Val::Imm(0));
        let zero = self.reg(zero, Class::B32);
        let mut words = self.pack_regs(elem, vals);
        for word in &mut words {
            *word = self.pure(Opcode::Xor(Ty::B32), &[(*word).into(), zero.into()]);
        }
        self.unpack(elem, &words, vals.len())
    }

    /// Whether this is the one lane of its warp that should start a TMA copy. Branch on it at once.
    ///
    /// ptxas issues such a copy for the whole warp, without the predicate. If lanes part between the election
    /// and the copy, as when only one of them spins on an mbarrier, each part issues it.
    pub fn elect(&mut self) -> Val {
        let is_elected = self.fresh(Class::Pred);
        self.emit(Val::TRUE, Kind::Value, Opcode::Elect, &[is_elected], &[]);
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
        let zero = self.op(Opcode::Shr(Ty::U32), &[changing, Val::Imm(31)]);
        self.op(Opcode::Add(Ty::S32), &[zero, offset])
    }

    /// Keeps a wait for a dot of this many cycles behind the instructions since that dot.
    ///
    /// ptxas moves a wait up past the work that should overlap the dot. That does no harm while other warps
    /// keep the tensor cores busy, which they cannot if this work is much the longer. Nothing crosses a
    /// profiler event, and it does nothing else.
    pub fn pin_overlapped_work(&mut self, instructions: usize, cycles: usize) {
        let is_long = instructions > PINNED_WORK_RATIO * cycles.max(MIN_PINNED_CYCLES);
        self.effect(Val::Imm(is_long.into()), Opcode::Pmevent, &[0.into()]);
    }

    /// Likewise for `griddepcontrol.wait`, which ptxas moves up past the arithmetic that could run before it.
    pub fn pin_earlier_work(&mut self) {
        self.effect(Val::TRUE, Opcode::Pmevent, &[0.into()]);
    }
}

/// Whether ptxas sees a 32-bit negation in this instruction, which [`Builder::integer_max`] must know.
pub(super) fn is_negation(opcode: Opcode, operands: &[Operand]) -> bool {
    use Operand::Int;
    match (opcode, operands) {
        (Opcode::Neg(Ty::S32), _) | (Opcode::Sub(Ty::S32 | Ty::U32), [Int(0), _]) => true,
        (Opcode::Mul(Ty::S32 | Ty::U32), [_, Int(factor)] | [Int(factor), _]) => {
            *factor as i32 == -1
        }
        _ => false,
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
                if let Opcode::Wgmma { .. } = instr.opcode {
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
    let instr = |kind, opcode, results: &[Reg], operands: &[Operand]| {
        let (results, operands) = (results.into(), operands.into());
        Node::Instr(Instr { guard: None, opcode, results, operands, kind, loc: Loc::NONE })
    };
    let [y, z, sum, never] =
        [Class::B32, Class::B32, Class::B32, Class::Pred].map(|c| classes.push(c));
    let sleep = |&reg: &Reg| instr(Kind::Effect, Opcode::Nanosleep, &[], &[reg.into()]);
    vec![
        instr(Kind::Value, Opcode::Mov(Ty::U32), &[y], &[Operand::Name("%nctaid.y".into())]),
        instr(Kind::Value, Opcode::Mov(Ty::U32), &[z], &[Operand::Name("%nctaid.z".into())]),
        instr(Kind::Value, Opcode::Add(Ty::S32), &[sum], &[y.into(), z.into()]),
        instr(
            Kind::Value,
            Opcode::Setp(CompareOp::Eq, Ty::U32),
            &[never],
            &[sum.into(), MOST_BLOCKS_Y_PLUS_Z.into()],
        ),
        Node::If {
            condition: never,
            then: regs.iter().map(sleep).collect(),
            otherwise: Vec::new(),
        },
    ]
}

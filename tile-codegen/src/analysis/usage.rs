//! Who uses each value, and which values need no registers of their own.

use crate::layout::shared::BANK_ROW_BYTES;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use tile_ir::{Inst, InstId, Kernel, Op, ScheduledOp, Table, Value};

/// How long a chain of values may be recomputed for each consumer. It also bounds the recursion.
pub const MAX_CHAIN: u8 = 24;

/// When and where a value is computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Evaluation {
    /// Where it is defined, in one layout.
    #[default]
    Materialized,
    /// It only rearranges a materialised value, so each consumer takes it from there.
    View,
    /// It is arithmetic on `Arange` and scalars, which each consumer computes in its own layout.
    Rematerializable,
}

pub struct Usage {
    /// The instructions that take a value as an operand, or whose regions yield it.
    pub users: Table<Value, SmallVec<[InstId; 2]>>,
    pub evaluation: Table<Value, Evaluation>,
    /// Whether it lives in shared memory, where a `Dot` can read it.
    pub is_shared: Table<Value, bool>,
    /// Whether any instruction branches or loops.
    pub has_control_flow: bool,
}

impl Usage {
    pub fn of(kernel: &Kernel) -> Usage {
        let mut usage = Usage {
            users: Table::default(),
            evaluation: Table::default(),
            is_shared: Table::default(),
            has_control_flow: false,
        };
        let mut chain = Table::<Value, u8>::default();
        kernel.walk(Kernel::BODY, &mut |id, inst| {
            let yields = inst.regions.iter().flat_map(|&region| &kernel.regions[region].yields);
            inst.args.iter().chain(yields).for_each(|&value| usage.users[value].push(id));
            usage.has_control_flow |= matches!(inst.op, Op::If | Op::For | Op::While);
            let [result] = inst.results[..] else { return };
            let length = 1 + inst.args.iter().map(|&arg| chain[arg]).max().unwrap_or(0);
            if kernel.ty(result).is_scalar() || length > MAX_CHAIN && !inst.op.is_scheduled() {
                return;
            }
            usage.is_shared[result] = match inst.op {
                Op::Scheduled(ScheduledOp::View { .. } | ScheduledOp::ToShared { .. }) => true,
                Op::Permute(_) => usage.is_shared[inst.args[0]],
                Op::Slice { .. } => usage.is_shared[inst.args[0]] && cuts_panels(kernel, inst),
                _ => false,
            };
            if inst.op.is_scheduled() {
                return;
            }
            let free = inst.args.iter().all(|&arg| {
                kernel.ty(arg).is_scalar() || usage.evaluation[arg] == Evaluation::Rematerializable
            });
            usage.evaluation[result] = match is_view(kernel, inst) || usage.is_shared[result] {
                true if !free => Evaluation::View,
                view if free && (view || is_arithmetic(inst)) => Evaluation::Rematerializable,
                _ => return,
            };
            chain[result] = length;
        });
        usage
    }

    /// Whether `value`, or element-wise work on it, has a user that `wanted` accepts.
    pub fn reaches(
        &self,
        kernel: &Kernel,
        value: Value,
        wanted: impl Fn(&Inst, Value) -> bool,
    ) -> bool {
        let (mut pending, mut seen) = (vec![value], FxHashSet::default());
        while let Some(value) = pending.pop() {
            for user in self.users[value].iter().map(|&id| &kernel.insts[id]) {
                if wanted(user, value) {
                    return true;
                }
                let moves = matches!(
                    user.op,
                    Op::Permute(_) | Op::Reshape(_) | Op::Slice { .. } | Op::Concat { .. }
                );
                if moves || user.op.is_elementwise() {
                    pending.extend(user.results.iter().filter(|&&result| seen.insert(result)));
                }
            }
        }
        false
    }
}

/// Whether a `Slice` leaves whole panels of shared memory, and moves no bit that a thread can have.
fn cuts_panels(kernel: &Kernel, inst: &Inst) -> bool {
    let Op::Slice { axis, start, len } = inst.op else { return false };
    let ty = kernel.ty(inst.args[0]);
    let (size, panel) = (ty.shape[axis], BANK_ROW_BYTES / ty.elem.bytes());
    (start | len | size).is_multiple_of(panel)
        && start.is_multiple_of(1 << (len | size).trailing_zeros())
}

/// Whether each layout of the result comes from a layout of the operand, with no data moved.
pub fn is_view(kernel: &Kernel, inst: &Inst) -> bool {
    match inst.op {
        Op::Broadcast(_) | Op::Permute(_) => true,
        Op::Reshape(ref to) => {
            let sides = |shape: &[usize]| {
                shape.iter().copied().filter(|&side| side > 1).collect::<Vec<_>>()
            };
            sides(to) == sides(kernel.shape(inst.args[0]))
                || to.iter().all(|side| side.is_power_of_two())
        }
        _ => false,
    }
}

/// Whether it can be computed anywhere, any number of times, in any layout.
pub fn is_arithmetic(inst: &Inst) -> bool {
    let source = inst.args.is_empty() && inst.results.len() == 1 && !inst.op.has_effect();
    inst.regions.is_empty() && (source || inst.op.is_elementwise())
}

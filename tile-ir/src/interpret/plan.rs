//! What the interpreter works out once per kernel: each instruction's typed loop, and a slot for each
//! value. Values share a slot only if their lives do not overlap, and an instruction's results never
//! share with its operands or with what its regions define.

use super::function::Function;
use crate::uses::captures;
use crate::*;
use rustc_hash::FxHashMap;

/// A verified kernel, prepared.
#[derive(Debug)]
pub(super) struct Plan {
    pub kernel: Kernel,
    pub slots: Table<Value, usize>,
    pub slot_count: usize,
    /// For an element-wise operation itself; for an atomic or a scatter, how it combines; for a `Dot`,
    /// the cast of its operands to the accumulator's type.
    pub functions: Table<InstId, Option<Function>>,
}

impl Plan {
    pub fn new(kernel: &Kernel) -> Result<Plan> {
        verify(kernel)?;
        let (mut functions, mut unlowered) = (Table::<_, Option<Function>>::default(), None);
        kernel.walk(Kernel::BODY, &mut |id, inst| {
            if matches!(inst.op, Op::Print { .. } | Op::Assert { .. } | Op::Overhang { .. })
                || matches!(inst.op, Op::Gradient(_))
                || inst.op.is_scheduled()
            {
                unlowered = Some(inst.op.name());
            }
            functions[id] = function(kernel, inst);
        });
        if let Some(name) = unlowered {
            return Err(Error::Internal {
                pass: "interpret",
                message: format!("`{name}` was not lowered"),
            });
        }
        let mut slots = Slots::default();
        slots.assign(kernel, Kernel::BODY);
        Ok(Plan { kernel: kernel.clone(), slots: slots.of, slot_count: slots.count, functions })
    }
}

fn function(kernel: &Kernel, inst: &Inst) -> Option<Function> {
    let elem = kernel.elem(*inst.args.last()?);
    let combine = match inst.op {
        Op::Scatter { add: true, .. } | Op::Atomic { op: AtomicOp::Add, .. } => BinaryOp::Add,
        Op::Atomic { op: AtomicOp::Min, .. } => BinaryOp::Min,
        Op::Atomic { op: AtomicOp::Max, .. } => BinaryOp::Max,
        Op::Atomic { op: AtomicOp::And, .. } => BinaryOp::And,
        Op::Atomic { op: AtomicOp::Or, .. } => BinaryOp::Or,
        Op::Atomic { op: AtomicOp::Xor, .. } => BinaryOp::Xor,
        _ => return Function::new(&inst.op, elem),
    };
    Function::new(&Op::Binary(combine), elem)
}

/// Assigns slots from the last instruction to the first: a value takes one at its last use, and gives
/// it back at its definition.
#[derive(Default)]
struct Slots {
    of: Table<Value, usize>,
    assigned: Table<Value, bool>,
    /// Free slots by their size in bytes.
    free: FxHashMap<usize, Vec<usize>>,
    count: usize,
}

impl Slots {
    fn take(&mut self, kernel: &Kernel, values: &[Value]) {
        for &value in values {
            if !std::mem::replace(&mut self.assigned[value], true) {
                let free = self.free.entry(size(kernel.ty(value))).or_default().pop();
                self.of[value] = free.unwrap_or(self.count);
                self.count += usize::from(free.is_none());
            }
        }
    }

    fn give_back(&mut self, kernel: &Kernel, values: &[Value]) {
        for &value in values {
            self.free.entry(size(kernel.ty(value))).or_default().push(self.of[value]);
        }
    }

    fn assign(&mut self, kernel: &Kernel, region: RegionId) {
        let region = &kernel.regions[region];
        self.take(kernel, &region.params);
        self.take(kernel, &region.yields);
        for inst in region.insts.iter().rev().map(|&id| &kernel.insts[id]) {
            self.take(kernel, &inst.results);
            self.take(kernel, &inst.args);
            // What a region uses from outside must outlast every run of it.
            inst.regions.iter().for_each(|&inner| self.take(kernel, &captures(kernel, inner)));
            inst.regions.iter().for_each(|&inner| self.assign(kernel, inner));
            self.give_back(kernel, &inst.results);
        }
        self.give_back(kernel, &region.params);
    }
}

fn size(ty: &Type) -> usize {
    (ty.count() * ty.elem.bytes()).max(8)
}

//! What the pipeliner asks of a single load: whether it may move, and how it can reach shared memory.

use crate::analysis::axis::{self, AxisInfo};
use crate::analysis::boxes::BoxFinder;
use crate::analysis::nesting::{Nesting, iteration};
use crate::analysis::pattern::Pattern;
use crate::analysis::usage::Usage;
use crate::facts::{Facts, StrideFacts};
use crate::refusal::{Refusal, require};
use crate::sched::Buffer;
use tile_ir::{
    Access, ElemType, Inst, InstId, Kernel, Op, Ordering, Rewriter, ScheduledOp, StageBuffer,
    Table, Type, Value, Values,
};

/// The narrowest `cp.async`.
const MIN_COPY_BYTES: usize = 4;
/// A dot's operand may be computed from a tile this many times smaller, as from packed 4-bit weights.
const MAX_EXPANSION: usize = 8;

pub struct Loads<'a> {
    pub kernel: &'a Kernel,
    pub facts: &'a Facts,
    pub axes: Table<Value, AxisInfo>,
    pub usage: Usage,
    pub nesting: Nesting<'a>,
    /// Every load but those of closures, in program order.
    pub all: Vec<InstId>,
    writes: Vec<InstId>,
    /// Whether a program may order its accesses after another program's.
    synchronizes: bool,
}

impl<'a> Loads<'a> {
    pub fn of(kernel: &'a Kernel, facts: &'a Facts) -> Self {
        let usage = Usage::of(kernel);
        let (mut all, mut writes, mut synchronizes) = (Vec::new(), Vec::new(), false);
        kernel.walk(Kernel::BODY, &mut |id, inst| match inst.op {
            Op::Load(_) => all.push(id),
            Op::Store(_) => writes.push(id),
            Op::Atomic { ordering, .. } => {
                let is_read = inst.results.iter().any(|&old| !usage.users[old].is_empty());
                synchronizes |= is_read || ordering != Ordering::Relaxed;
                writes.push(id);
            }
            Op::InlinePtx { .. } => synchronizes = true,
            _ => {}
        });
        let (axes, nesting) = (axis::analyse(kernel, facts), Nesting::of(kernel));
        all.retain(|&load| !nesting.is_per_element(load));
        Loads { kernel, facts, axes, usage, nesting, all, writes, synchronizes }
    }

    pub fn access(&self, load: InstId) -> Access<'a> {
        self.kernel.access(&self.kernel.insts[load]).expect("a load is an access")
    }

    pub fn ty(&self, load: InstId) -> &'a Type {
        self.kernel.ty(self.kernel.insts[load].results[0])
    }

    pub fn pattern(&self, load: InstId) -> Pattern {
        Pattern::of(self.kernel, self.facts, &self.axes, &self.access(load))
    }

    pub fn boxes(&self) -> BoxFinder<'_> {
        BoxFinder { kernel: self.kernel, facts: self.facts, axes: &self.axes }
    }

    /// The innermost loop around a load.
    pub fn loop_of(&self, load: InstId) -> Option<InstId> {
        self.nesting.loops(load).next()
    }

    /// The dots that each iteration of a loop runs itself.
    pub fn dots_of(&self, repeat: InstId) -> impl Iterator<Item = &'a Inst> + use<'a> {
        let kernel = self.kernel;
        let insts = iteration(kernel, kernel.insts[repeat].regions[0]);
        insts.into_iter().map(|id| &kernel.insts[id]).filter(|inst| matches!(inst.op, Op::Dot(_)))
    }

    pub fn is_mutable(&self, load: InstId) -> bool {
        self.kernel.signature.tensors[self.access(load).tensor].mutable
    }

    /// Whether a load reads the same at any earlier time in its program.
    pub fn may_start_early(&self, load: InstId) -> Result<(), Refusal> {
        if !self.is_mutable(load) {
            return Ok(());
        }
        let last_place =
            *self.nesting.places(self.nesting.loops(load).last().unwrap_or(load)).end();
        let may_precede = |&write: &InstId| {
            self.kernel.insts[write].op.tensor() == Some(self.access(load).tensor)
                && *self.nesting.places(write).start() <= last_place
        };
        require(!self.writes.iter().any(may_precede), Refusal::Written)?;
        require(!self.synchronizes, Refusal::Synchronized)
    }

    /// Whether a load's tile, or element-wise work on it, is an operand of a dot.
    pub fn feeds_dot(&self, load: InstId) -> bool {
        let (kernel, ty) = (self.kernel, self.ty(load));
        let is_operand = |user: &Inst, value| {
            matches!(user.op, Op::Dot(_))
                && user.args[..2].contains(&value)
                && kernel.ty(value).count() <= MAX_EXPANSION * ty.count()
        };
        !ty.is_scalar()
            && ty.elem != ElemType::Bool
            && self.usage.reaches(kernel, kernel.insts[load].results[0], is_operand)
    }

    /// How many `cp.async` instructions copy a load's tile, if they can.
    pub fn async_copies(&self, load: InstId) -> Option<usize> {
        let (access, pattern, ty) = (self.access(load), self.pattern(load), self.ty(load));
        let mut vector_log2 = pattern.vector_log2;
        if let Some(&axis) = pattern.order.first() {
            // One guard must serve a whole vector.
            vector_log2 = vector_log2.min(self.axes[access.mask].along(axis).constancy);
            let extents = self.kernel.signature.tensors[access.tensor].axes.iter();
            for (&extent, stride) in extents.zip(self.facts.tensors[access.tensor].strides) {
                if stride == StrideFacts::Unit {
                    vector_log2 = vector_log2.min(self.facts.extent(extent).align_log2.into());
                }
            }
        }
        let has_one_fill = self.kernel.ty(access.values[0]).count() == 1;
        let is_wide = ty.elem.bytes() << vector_log2 >= MIN_COPY_BYTES;
        (is_wide && has_one_fill && ty.elem != ElemType::Bool).then(|| ty.count() >> vector_log2)
    }

    /// The buffer that holds a load's tile, with its rows along the contiguous axis.
    pub fn buffer(&self, load: InstId) -> Buffer {
        let ty = self.ty(load);
        match self.pattern(load).order.first() {
            Some(&row_axis) => Buffer { ty: ty.clone(), row_axis },
            None => Buffer { ty: Type::new(ty.elem, &[1]), row_axis: 0 },
        }
    }
}

/// Starts a load with these new operands into a stage's buffer. A scalar goes as a tile of one element.
pub fn async_copy(r: &mut Rewriter, load: &Inst, args: &[Value], to: StageBuffer) {
    let access = r.old.access(load).expect("a load is an access");
    let (mut args, mask) = (Values::from(args), access.indices.len());
    r.b.loc = load.loc;
    if r.old.ty(load.results[0]).is_scalar() {
        args[mask] = r.b.broadcast(args[mask], &[1]);
    }
    r.b.push(Op::AsyncCopy { tensor: access.tensor, to }, &args, &[]);
}

/// What stands for a load's result once its stage has arrived.
pub fn view(r: &mut Rewriter, load: &Inst, buffer: StageBuffer, ty: &Type) -> Values {
    let op = ScheduledOp::View { buffer, is_previous: false, ty: ty.clone() };
    let tile = r.b.op(Op::Scheduled(op), &[]);
    Values::from_elem(r.b.reshape(tile, r.old.shape(load.results[0])), 1)
}

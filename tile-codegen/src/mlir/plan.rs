//! Decides which tiles are never stored, but computed element by element in the loop that uses them.
//!
//! A tile is *fused* if that repeats no work, which holds when all its uses end in one loop and reach
//! it with the same coordinates; or if it is only a view, or index arithmetic that costs less than a
//! load. A load of a mutable tensor is fused only where moving it past the code between changes nothing.

use crate::analysis::nesting::is_or_holds;
use tile_ir::{BinaryOp, ElemType, Inst, InstId, Kernel, Op, RegionId, Table, UnaryOp, Value};

/// The most operations that index arithmetic may repeat for each of its users.
const MAX_REPEATED: usize = 32;
/// The longest chain that is fused. Lowering recurses along it.
const MAX_CHAIN: usize = 400;

/// For each instruction, whether its results are fused.
pub type Fused = Table<InstId, bool>;

/// One loop over a tile: that of an instruction which is not fused, or of a region's yield.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Nest {
    region: RegionId,
    position: usize,
    /// Which operand or yield it is for, where each has a loop of its own.
    part: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Uses {
    #[default]
    None,
    /// Each element is wanted at most once. `view` is the nearest change of coordinates on the way.
    Once {
        nest: Nest,
        view: Option<InstId>,
    },
    Many,
}

impl Uses {
    fn and(self, other: Uses) -> Uses {
        match (self, other) {
            (Uses::None, uses) | (uses, Uses::None) => uses,
            _ if self == other => self,
            _ => Uses::Many,
        }
    }
}

struct Planner<'a> {
    kernel: &'a Kernel,
    /// What it costs to compute an element, for tiles that are index arithmetic.
    costs: Table<Value, Option<usize>>,
    uses: Table<Value, Uses>,
    /// How many fused operations follow each value.
    chains: Table<Value, usize>,
    fused: Fused,
}

pub fn plan(kernel: &Kernel) -> Fused {
    let (costs, uses, chains, fused) = Default::default();
    let mut planner = Planner { kernel, costs, uses, chains, fused };
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        if let Some(cost) = planner.cost(inst).filter(|&cost| cost <= MAX_REPEATED) {
            planner.costs[inst.results[0]] = Some(cost);
        }
    });
    planner.region(Kernel::BODY);
    planner.fused
}

/// Whether it only gives its operand's elements other coordinates, each from one of the old.
pub fn is_view(kernel: &Kernel, inst: &Inst) -> bool {
    let sides = |value: Value| kernel.shape(value).iter().filter(|&&side| side > 1);
    match inst.op {
        Op::Broadcast(_) | Op::Permute(_) | Op::Slice { .. } => true,
        Op::Reshape(_) => sides(inst.args[0]).eq(sides(inst.results[0])),
        _ => false,
    }
}

impl Planner<'_> {
    fn count(&self, value: Value) -> usize {
        self.kernel.ty(value).count()
    }

    fn cost(&self, inst: &Inst) -> Option<usize> {
        use BinaryOp::*;
        let is_simple = match inst.op {
            Op::Arange(_) => true,
            Op::Binary(Add | Sub | Mul | Shl | And | Or | Xor)
            | Op::Unary(UnaryOp::Neg | UnaryOp::Not)
            | Op::Compare(_)
            | Op::Cast(_) => {
                let is_index = |&value| {
                    matches!(
                        self.kernel.elem(value),
                        ElemType::Bool | ElemType::I32 | ElemType::I64
                    )
                };
                inst.args.iter().chain(&inst.results).all(is_index)
            }
            _ => is_view(self.kernel, inst),
        };
        let count = self.count(*inst.results.first().filter(|_| is_simple)?);
        // An operand that is repeated is in scratch memory anyway, unless it costs little.
        let cost = |&arg: &Value| match self.count(arg) {
            1 => Some(0),
            own => self.costs[arg].or((own < count).then_some(1)),
        };
        inst.args.iter().map(cost).sum::<Option<usize>>().map(|cost| cost + 1)
    }

    fn region(&mut self, id: RegionId) {
        let kernel = self.kernel;
        let region = &kernel.regions[id];
        let once =
            |position, part| Uses::Once { nest: Nest { region: id, position, part }, view: None };
        for (part, &value) in region.yields.iter().enumerate() {
            self.uses[value] = self.uses[value].and(once(region.insts.len(), part));
        }
        for (position, &inst_id) in region.insts.iter().enumerate().rev() {
            let inst = &kernel.insts[inst_id];
            if !inst.op.has_scalar_region() {
                inst.regions.iter().for_each(|&inner| self.region(inner));
            }
            let uses = inst.results.iter().map(|&result| self.uses[result]);
            let uses = match uses.fold(Uses::None, Uses::and) {
                Uses::Once { nest, .. } if nest.region != id => Uses::Many,
                uses => uses,
            };
            let chain = inst.results.iter().map(|&result| self.chains[result]).max().unwrap_or(0);
            let is_fused = chain < MAX_CHAIN && self.may_fuse(inst, position, uses);
            self.fused[inst_id] = is_fused;

            let is_pointwise = inst.op.is_elementwise() || inst.op.tensor().is_some();
            let whole = is_pointwise.then(|| kernel.common_shape(&inst.args).iter().product());
            for (part, &arg) in inst.args.iter().enumerate() {
                let own = if is_fused { uses } else { once(position, 0) };
                let wanted = match (&inst.op, own) {
                    // These take one element at a time, and their operands are better made in vectors.
                    (Op::Atomic { .. } | Op::Scatter { .. } | Op::Tickets | Op::Scan { .. }, _)
                    | (Op::Reduce { commutative: false, .. } | Op::ForEach | Op::Broadcast(_), _) => {
                        Uses::Many
                    }
                    (Op::Gather { .. }, _) if self.count(arg) < self.count(inst.results[0]) => {
                        Uses::Many
                    }
                    _ if whole.is_some_and(|whole: usize| self.count(arg) < whole) => Uses::Many,
                    (_, Uses::Once { nest, .. }) if is_view(kernel, inst) => {
                        Uses::Once { nest, view: Some(inst_id) }
                    }
                    _ if is_fused || is_pointwise || inst.op.has_scalar_region() => own,
                    _ => once(position, part),
                };
                self.uses[arg] = self.uses[arg].and(wanted);
                self.chains[arg] = self.chains[arg].max(if is_fused { chain + 1 } else { 0 });
            }
        }
    }

    fn may_fuse(&self, inst: &Inst, position: usize, uses: Uses) -> bool {
        let Some(&result) = inst.results.first().filter(|&&result| self.count(result) > 1) else {
            return false;
        };
        if self.costs[result].is_some() || is_view(self.kernel, inst) {
            return true;
        }
        match (&inst.op, uses) {
            (&Op::Load(tensor), Uses::Once { nest, view }) => {
                !self.kernel.signature.tensors[tensor].mutable
                    || self.may_wait(inst, position, nest, view.is_none())
            }
            (op, Uses::Once { .. }) => op.is_elementwise(),
            _ => false,
        }
    }

    /// Whether a load of a mutable tensor gives the same in a later loop of its region.
    fn may_wait(&self, load: &Inst, position: usize, nest: Nest, is_direct: bool) -> bool {
        let (kernel, tensor) = (self.kernel, load.op.tensor());
        let insts = &kernel.regions[nest.region].insts;
        let interferes = |inst: &Inst| match inst.op {
            Op::Store(written) => Some(written) == tensor,
            _ => matches!(inst.op, Op::Atomic { .. }),
        };
        let between = &insts[position..nest.position];
        if between.iter().any(|&id| is_or_holds(kernel, &kernel.insts[id], interferes)) {
            return false;
        }
        let Some(user) = insts.get(nest.position).map(|&id| &kernel.insts[id]) else { return true };
        let (Some(read), Some(written)) = (kernel.access(load), kernel.access(user)) else {
            return true;
        };
        // In place, each element must be read by the step that writes it, and by no other.
        let shape = kernel.common_shape(&user.args);
        let counts =
            |axis| read.indices.iter().any(|&index| self.counted_axis(index) == Some(axis));
        !interferes(user)
            || is_direct
                && read.indices == written.indices
                && (0..shape.len()).all(|axis| shape[axis] == 1 || counts(axis))
    }

    /// The axis, if a tile is a scalar plus the position along its one axis that is longer than 1.
    fn counted_axis(&self, index: Value) -> Option<usize> {
        let mut value = index;
        loop {
            let inst = self.kernel.def(value)?;
            value = match (&inst.op, &inst.args[..]) {
                (Op::Arange(_), _) => break,
                (Op::Reshape(_), &[x]) if is_view(self.kernel, inst) => x,
                (Op::Binary(BinaryOp::Add | BinaryOp::Sub), &[x, y]) if self.count(y) == 1 => x,
                (Op::Binary(BinaryOp::Add | BinaryOp::Sub), &[x, y]) if self.count(x) == 1 => y,
                _ => return None,
            };
        }
        self.kernel.shape(index).iter().position(|&side| side > 1)
    }
}

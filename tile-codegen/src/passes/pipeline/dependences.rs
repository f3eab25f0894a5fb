//! Which values can be known without the work of the consumers.
//!
//! Scalars, index arithmetic, loads of read-only tables and small integer reductions can be computed
//! again, with the same bits, by other threads or at an earlier time. The result of a dot cannot.

use crate::analysis::nesting::{Nesting, carried};
use crate::analysis::usage::{is_arithmetic, is_view};
use rustc_hash::FxHashSet;
use tile_ir::{Def, Inst, InstId, Kernel, Op, RegionId, Table, Value};

/// The longest chain of instructions that is computed again. It bounds the recursion.
pub const MAX_CHAIN: u8 = 64;
/// One warp holds the whole of a table's tile.
const MAX_TABLE_ELEMENTS: usize = 1024;

/// Whether an instruction gives the same bits wherever it runs, and is cheap enough to run twice.
pub fn is_repeatable(kernel: &Kernel, inst: &Inst) -> bool {
    let is_small = |value: Value| kernel.ty(value).count() <= MAX_TABLE_ELEMENTS;
    match inst.op {
        Op::Load(tensor) => !kernel.signature.tensors[tensor].mutable && is_small(inst.results[0]),
        Op::Reduce { commutative: true, .. } => {
            kernel.binary_region(inst.regions[0]).is_some()
                && !kernel.elem(inst.args[0]).is_float()
                && is_small(inst.args[0])
                && kernel.ty(inst.results[0]).count() == 1
        }
        _ => is_arithmetic(inst) || is_view(kernel, inst),
    }
}

/// What a value depends on, as the producer sees it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Source {
    /// The producer cannot compute it.
    pub is_unknown: bool,
    /// A bit for each grid axis.
    pub grid_axes: u8,
    /// It depends on a load.
    pub is_loaded: bool,
    /// The longest chain of tiles that leads to it. Scalars are computed where they stand.
    chain: u8,
}

impl Source {
    const UNKNOWN: Source = Source { is_unknown: true, grid_axes: 0, is_loaded: false, chain: 0 };

    /// Whether programs that differ only on this grid axis may get different values.
    pub fn may_differ_along(self, axis: usize) -> bool {
        self.is_unknown || self.grid_axes >> axis & 1 == 1
    }

    fn join(self, other: Source) -> Source {
        Source {
            is_unknown: self.is_unknown || other.is_unknown,
            grid_axes: self.grid_axes | other.grid_axes,
            is_loaded: self.is_loaded || other.is_loaded,
            chain: self.chain.max(other.chain),
        }
    }
}

/// The producer runs the kernel's branches and loops too, and carries scalars through them.
pub struct ProducerView<'a> {
    kernel: &'a Kernel,
    sources: Table<Value, Source>,
    has_changed: bool,
}

impl<'a> ProducerView<'a> {
    pub fn of(kernel: &'a Kernel) -> Self {
        let mut view = ProducerView { kernel, sources: Table::default(), has_changed: true };
        // Carried values start out known, and each pass that learns otherwise is followed by another.
        while std::mem::take(&mut view.has_changed) {
            view.region(Kernel::BODY);
        }
        view
    }

    pub fn source(&self, values: &[Value]) -> Source {
        values.iter().fold(Source::default(), |all, &value| all.join(self.sources[value]))
    }

    /// What decides whether, or how often, the regions of a branch or a loop run.
    pub fn control(&self, inst: &Inst) -> Source {
        self.source(steering(self.kernel, inst))
    }

    fn region(&mut self, region: RegionId) {
        let kernel = self.kernel;
        for inst in kernel.regions[region].insts.iter().map(|&id| &kernel.insts[id]) {
            match inst.op {
                Op::If => {
                    inst.regions.iter().for_each(|&arm| self.region(arm));
                    for (slot, &result) in inst.results.iter().enumerate() {
                        let arms = [0, 1].map(|arm| kernel.regions[inst.regions[arm]].yields[slot]);
                        self.merge(result, self.source(&arms).join(self.control(inst)));
                    }
                }
                Op::For | Op::While => self.repeat(inst),
                _ if is_repeatable(kernel, inst) => {
                    let mut source = self.source(&inst.args);
                    if let Op::ProgramId(axis) = inst.op {
                        source.grid_axes = 1 << axis;
                    }
                    source.is_loaded |= matches!(inst.op, Op::Load(_));
                    source.is_unknown |= source.chain >= MAX_CHAIN;
                    let is_scalar = kernel.ty(inst.results[0]).is_scalar();
                    source.chain = if is_scalar { 0 } else { MAX_CHAIN.min(source.chain + 1) };
                    self.sources[inst.results[0]] = source;
                }
                _ => inst.results.iter().for_each(|&result| self.sources[result] = Source::UNKNOWN),
            }
        }
    }

    fn repeat(&mut self, inst: &Inst) {
        let [initial, params, next] = carried(self.kernel, inst);
        if inst.op == Op::For {
            self.sources[self.kernel.regions[inst.regions[0]].params[0]] = self.control(inst);
        }
        params
            .iter()
            .zip(initial)
            .for_each(|(&param, &first)| self.merge(param, self.sources[first]));
        self.region(inst.regions[0]);
        for ((&param, &next), &result) in params.iter().zip(next).zip(&inst.results) {
            self.merge(param, self.sources[next]);
            self.merge(result, self.sources[param].join(self.control(inst)));
        }
    }

    /// Adds to the sources of a variable. A tile in one would need a layout of its own.
    fn merge(&mut self, variable: Value, source: Source) {
        let source = if self.kernel.ty(variable).is_scalar() { source } else { Source::UNKNOWN };
        let merged = self.sources[variable].join(source);
        self.has_changed |= merged != self.sources[variable];
        self.sources[variable] = merged;
    }
}

/// The values that decide whether, or how often, the regions of a branch or a loop run.
fn steering<'a>(kernel: &'a Kernel, inst: &'a Inst) -> &'a [Value] {
    match inst.op {
        Op::While => &kernel.regions[inst.regions[0]].yields[..1],
        Op::For => &inst.args[..3],
        _ => &inst.args,
    }
}

/// Every value that is needed to run these instructions: their operands, the control flow around them,
/// and all that those depend on.
pub fn backward_slice(
    kernel: &Kernel,
    nesting: &Nesting,
    insts: impl IntoIterator<Item = InstId>,
) -> FxHashSet<Value> {
    let (mut needed, mut pending) = (FxHashSet::default(), Vec::new());
    for id in insts {
        pending.extend(&kernel.insts[id].args);
        pending
            .extend(nesting.ancestors(id).flat_map(|outer| steering(kernel, &kernel.insts[outer])));
    }
    while let Some(value) = pending.pop() {
        if !needed.insert(value) {
            continue;
        }
        let (inst, from_end) = match kernel.values[value].def {
            Def::Result(id, slot) => (&kernel.insts[id], kernel.insts[id].results.len() - slot),
            Def::Param(region, slot) => {
                let Some(owner) = nesting.owner(region) else { continue };
                (&kernel.insts[owner], kernel.regions[region].params.len() - slot)
            }
        };
        if !matches!(inst.op, Op::If | Op::For | Op::While) {
            pending.extend(&inst.args);
            continue;
        }
        pending.extend(steering(kernel, inst));
        // The values that are one variable stand equally far from the end of each list.
        let yields = inst.regions.iter().map(|&region| &kernel.regions[region].yields);
        let lists = yields.chain((inst.op != Op::If).then_some(&inst.args));
        pending.extend(lists.filter_map(|list| list.get(list.len().checked_sub(from_end)?)));
    }
    needed
}

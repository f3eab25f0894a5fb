//! The decisions that need the whole kernel in view: layouts, tensor-core instructions and reductions.
//!
//! Lowering converts wherever a value is not in the layout that its user needs, so every choice of layouts
//! gives the right result.

pub mod access;
pub mod assign;
mod batch;
pub mod dot;
mod interleaved;
mod packed;
pub mod partial;
mod polling;
pub mod store;
pub mod wgmma;

use crate::analysis::axis::{self, AxisInfo};
use crate::analysis::span;
use crate::analysis::usage::Usage;
use crate::facts::Facts;
use crate::layout::{Blocking, Layout};
use crate::limit::within;
use crate::realign::Peeling;
use crate::sched::effects::Effects;
use crate::sched::{Layouts, Partition, Pipeline};
use crate::target::{Machine, Target};
use rustc_hash::{FxHashMap, FxHashSet};
use tile_ir::{InstId, Kernel, Op, Result, Shape, Table, TensorId, Value};

/// The most elements of one tile that a thread may hold. Far fewer fit its registers, but spilling
/// is only slow; beyond this the driver takes too long to compile the kernel.
const MAX_LOCAL_ELEMENTS: usize = 1024;

/// What the plans of a kernel's partitions have in common.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub facts: &'a Facts,
    pub machine: Machine,
    pub pipelines: &'a [Pipeline],
    pub peeling: &'a Peeling,
}

/// The analyses of one partition, and its layouts.
pub struct Plan<'a> {
    pub kernel: &'a Kernel,
    pub facts: &'a Facts,
    pub target: Target,
    pub thread_bits: usize,
    pub machine: Machine,
    pub pipelines: &'a [Pipeline],
    pub layouts: Layouts,
    pub has_wgmma: bool,
    pub axes: Table<Value, AxisInfo>,
    pub usage: Usage,
    pub peeling: &'a Peeling,
    /// The tensors whose loads overlap.
    pub stencils: Table<TensorId, bool>,
    /// By their first load.
    pub batches: FxHashMap<InstId, batch::Batch>,
    /// The stores that are made in the place of a store, if not just itself.
    pub interleaved: FxHashMap<InstId, Vec<InstId>>,
    /// By their loop, and the reductions that feed them.
    pub partials: FxHashMap<InstId, Vec<partial::Partial>>,
    pub deferred: FxHashSet<InstId>,
    pub packed: Vec<packed::Packed>,
    /// Per shape, the axes along which some tile of that shape is reduced or scanned.
    reduced: FxHashMap<Shape, Shape>,
    /// Per shape, an axis along which some tile of that shape is reduced or scanned in order.
    ordered: FxHashMap<Shape, usize>,
    /// Per shape and contiguous axis, what its accesses allow.
    vectors: FxHashMap<(Shape, usize), access::Vectors>,
    /// While layouts are assigned, the proposals that would follow a conversion.
    postponed: assign::Proposals,
}

impl<'a> Plan<'a> {
    pub fn new(partition: &'a Partition, setting: Setting<'a>) -> Self {
        let Setting { facts, machine, pipelines, peeling } = setting;
        let (kernel, thread_bits) = (&partition.kernel, partition.thread_bits());
        let mut plan = Plan {
            kernel,
            facts,
            target: machine.target,
            thread_bits,
            machine: Machine { thread_bits, ..machine },
            pipelines,
            layouts: partition.layouts.clone(),
            has_wgmma: false,
            axes: axis::analyse(kernel, facts),
            usage: Usage::of(kernel),
            peeling,
            stencils: span::stencils(kernel),
            batches: FxHashMap::default(),
            interleaved: FxHashMap::default(),
            partials: FxHashMap::default(),
            deferred: FxHashSet::default(),
            packed: Vec::new(),
            reduced: FxHashMap::default(),
            ordered: FxHashMap::default(),
            vectors: FxHashMap::default(),
            postponed: assign::Proposals::new(),
        };
        kernel.walk(Kernel::BODY, &mut |_, inst| match inst.op {
            Op::Reduce { axis, .. } | Op::Scan { axis, .. } => {
                plan.reduced.entry(kernel.shape(inst.args[0]).clone()).or_default().push(axis);
                if !matches!(inst.op, Op::Reduce { commutative: true, .. }) {
                    let shape = kernel.shape(inst.args[0]);
                    plan.ordered.insert(shape.clone(), axis);
                    // A single row or column is often loaded with rank 1.
                    if shape[axis] == kernel.ty(inst.args[0]).count() {
                        plan.ordered.insert([shape[axis]][..].into(), 0);
                    }
                }
            }
            Op::Dot(_) => plan.has_wgmma |= machine.wgmma(kernel, inst).is_some(),
            _ => plan.record_vectors(inst),
        });
        plan
    }

    /// Adds what only the lowering of the consumer needs, once the layouts are there.
    pub fn for_lowering(mut self) -> Result<Self> {
        self.find_batches();
        self.find_interleaved_stores();
        self.find_partials();
        self.find_packed();
        self.check_sizes().map(|()| self)
    }

    pub fn has_producer(&self) -> bool {
        self.pipelines.iter().any(Pipeline::has_producer)
    }

    pub fn effects(&self) -> Effects<'_> {
        Effects {
            kernel: self.kernel,
            usage: &self.usage,
            pipelines: self.pipelines,
            machine: self.machine,
        }
    }

    /// The layout in which a value is best computed.
    pub fn layout(&self, value: Value) -> Layout {
        self.layouts.values[value]
            .clone()
            .unwrap_or_else(|| self.plain_layout(self.kernel.shape(value)))
    }

    /// The layout in which a load, store or atomic touches memory.
    pub fn access_layout(&self, inst: InstId) -> Layout {
        self.layouts.accesses[inst].clone().unwrap_or_else(|| Layout::replicated(self.thread_bits))
    }

    /// For a tile that nothing has an opinion on.
    fn plain_layout(&self, shape: &[usize]) -> Layout {
        self.blocked(shape, &(0..shape.len()).rev().collect::<Shape>(), 0)
    }

    fn blocked(&self, shape: &[usize], order: &[usize], vector_log2: u32) -> Layout {
        let reduced = self.reduced.get(shape).map_or(&[][..], |axes| axes);
        let layout =
            Layout::blocked(shape, self.thread_bits, &Blocking { order, vector_log2, reduced });
        // Each warp then passes one total to the others, not one for each of a thread's vectors.
        match self.ordered.get(shape) {
            Some(&axis) => layout.in_runs(shape, axis),
            None => layout,
        }
    }

    fn check_sizes(&self) -> Result<()> {
        let kernel = self.kernel;
        let (mut most, mut worst) = (0, None);
        kernel.walk(Kernel::BODY, &mut |id, inst| {
            let access = kernel
                .access(inst)
                .map(|access| (self.access_shape(&access), self.access_layout(id)));
            let results =
                inst.results.iter().map(|&value| (kernel.shape(value).clone(), self.layout(value)));
            for (shape, layout) in results.chain(access) {
                if layout.local_count(&shape) > most {
                    (most, worst) = (layout.local_count(&shape), Some((shape, inst.loc)));
                }
            }
        });
        let Some((shape, loc)) = worst else { return Ok(()) };
        let place = kernel.place(loc).map_or(String::new(), |place| format!(" at {place}"));
        let remedy = format!(
            "the tile {shape:?}{place} is too large; use more warps, or loop over the axis in smaller tiles"
        );
        within(most, MAX_LOCAL_ELEMENTS, "elements of one tile in each thread", &remedy)
    }
}

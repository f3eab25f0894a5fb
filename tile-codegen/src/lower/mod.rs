//! Writes the program of one thread from the scheduled IR.
//!
//! Every decision about partitions, stages and the synchronisation around them is already in that IR. What
//! is left here is instruction selection. An instruction that passes data between threads, such as a
//! reduction or a `tma_store`, brings its own barriers.
//!
//! A materialised value gets [`Storage`] where it is defined: registers in some layout, or shared memory.
//! Its users ask [`Lowerer::get`] for it in the layout that they need. That converts a value which has
//! storage, and recomputes one which has none.

mod address;
mod atomic;
mod cast;
mod cluster;
mod control;
mod convert;
mod cp_async;
mod dependent_launch;
mod dot;
mod edge;
mod elementwise;
mod for_each;
mod gather;
mod global;
mod grid;
mod halves;
mod lists;
mod load;
mod packed;
mod partitions;
mod persistent;
mod pipeline;
mod prefetch;
mod rare;
mod realign;
mod red;
mod reduce;
mod row_major;
mod scaling;
mod scatter;
mod shape;
mod shared;
mod staged;
mod tables;
mod tickets;
mod tma;
mod tma_store;
mod wgmma;

use crate::analysis::nesting::Nesting;
use crate::analysis::range::Range;
use crate::analysis::usage::Evaluation;
use crate::layout::Layout;
use crate::limit::{CODE_SIZE, within};
use crate::output::{NoteKind, Param, Report, TensorMap};
use crate::plan::Plan;
use crate::sched::Scheduled;
use crate::thread::{
    BufferId, Builder, Class, Opcode, Operand, Program, Reg, ScopeId, Space, Val, print,
};
use rustc_hash::FxHashMap;
use shared::SharedTile;
use std::collections::BTreeSet;
use std::rc::Rc;
use tile_ir::{
    ElemType, Error, Inst, InstId, Kernel, Op, RegionId, Result, ScheduledOp, Shape, Table, Value,
};

/// Lowering gives up at so many values, dead ones included, which is far more than `emit` accepts.
const MAX_PROGRAM_SIZE: usize = 1 << 18;

pub struct Lowered {
    pub program: Program,
    pub params: Vec<Param>,
    pub maps: Vec<TensorMap>,
    pub report: Report,
}

/// Takes the plan of each partition, and what the passes have reported.
pub fn lower<'a>(
    scheduled: &'a Scheduled,
    consumer: &'a Plan<'a>,
    producer: Option<&'a Plan<'a>>,
    report: Report,
) -> Result<Lowered> {
    let mut lowerer = Lowerer {
        kernel: consumer.kernel,
        plan: consumer,
        scheduled,
        nesting: Nesting::of(consumer.kernel),
        b: Builder::new(consumer.thread_bits),
        storage: Table::default(),
        computed: FxHashMap::default(),
        loaded: load::Loaded::default(),
        issued: FxHashMap::default(),
        rare_steps: FxHashMap::default(),
        outstanding: Vec::new(),
        pipelines: vec![None; scheduled.pipelines.len()],
        mbarriers: None,
        store_staging: None,
        is_producer: false,
        programs: None,
        is_needed: Val::TRUE,
        member: None,
        tables: Vec::new(),
        is_per_element: false,
        params: BTreeSet::new(),
        maps: Vec::new(),
        report,
        error: None,
    };
    if let Some(lists) = &consumer.facts.lists {
        lowerer.find_member(lists);
    } else if consumer.facts.grid.is_folded && scheduled.order.is_none() {
        lowerer.unfold_grid();
    }
    match producer {
        Some(plan) => lowerer.partitions(plan),
        None => {
            lowerer.with_private_tables(|this| this.each_program(&mut |it| it.region(Kernel::BODY)))
        }
    }
    let Lowerer { b, params, maps, report, error, .. } = lowerer;
    let params = params.into_iter().collect();
    error.map_or(Ok(Lowered { program: b.finish(), params, maps, report }), Err)
}

/// A tile as one thread holds it.
#[derive(Clone)]
struct Tile {
    elem: ElemType,
    shape: Shape,
    layout: Layout,
    /// In the order of `layout.offsets(shape)`.
    vals: Rc<[Val]>,
}

impl Tile {
    fn new(elem: ElemType, shape: &[usize], layout: &Layout, vals: impl Into<Rc<[Val]>>) -> Tile {
        Tile { elem, shape: shape.into(), layout: layout.clone(), vals: vals.into() }
    }

    /// The element at this offset from the thread's own position.
    fn at(&self, coord: &[usize]) -> Val {
        self.vals[self.layout.register(&self.shape, coord)]
    }
}

#[derive(Clone)]
enum Storage {
    /// With the depth of the scope that computed it.
    Registers(Tile, usize),
    /// With the depth of the scope from which on it is there.
    Shared(SharedTile, usize),
    /// Where a scatter left it.
    RowMajor(row_major::RowMajor),
}

struct Lowerer<'a> {
    kernel: &'a Kernel,
    plan: &'a Plan<'a>,
    scheduled: &'a Scheduled,
    /// Of the consumer.
    nesting: Nesting<'a>,
    b: Builder,
    storage: Table<Value, Option<Storage>>,
    /// What `get` has made so far.
    computed: FxHashMap<(Value, Layout), (Tile, ScopeId)>,
    /// The elements of read-only tensors that this thread has loaded, by place and fill.
    loaded: load::Loaded,
    /// The loads that were issued with an earlier one.
    issued: FxHashMap<InstId, Tile>,
    /// The steps that a value's storage still lacks, which its one user runs.
    rare_steps: FxHashMap<Value, Vec<rare::RareStep>>,
    /// The dots that no wait has covered yet, oldest first.
    outstanding: Vec<wgmma::OutstandingDot>,
    pipelines: Vec<Option<pipeline::PipelineState>>,
    mbarriers: Option<BufferId>,
    /// The panels of the stores by TMA, if the block goes on while they drain.
    store_staging: Option<BufferId>,
    is_producer: bool,
    /// In a persistent block, a folded grid or a launch on lists, the program's position and the grid's size.
    programs: Option<([Val; 3], [Val; 3])>,
    /// False in the spare block of a cluster.
    is_needed: Val,
    member: Option<lists::Member>,
    tables: Vec<tables::PrivateTable>,
    /// Whether the closure of a `ForEach` is being written.
    is_per_element: bool,
    params: BTreeSet<Param>,
    maps: Vec<TensorMap>,
    report: Report,
    /// Once this is set, lowering only winds down.
    error: Option<Error>,
}

impl Lowerer<'_> {
    fn region(&mut self, region: RegionId) {
        self.insts(&self.kernel.regions[region].insts);
    }

    fn insts(&mut self, insts: &[InstId]) {
        for (position, &id) in insts.iter().enumerate() {
            self.check(within(
                self.b.size(),
                MAX_PROGRAM_SIZE,
                CODE_SIZE,
                "unroll less, or use smaller tiles",
            ));
            if self.error.is_some() {
                return;
            }
            self.b.loc = self.kernel.insts[id].loc;
            match self.kernel.insts[id].op {
                Op::Scheduled(ScheduledOp::TakeTurn) => self.take_turn(&insts[position + 1..]),
                _ => self.inst(id),
            }
        }
    }

    fn inst(&mut self, id: InstId) {
        let inst = &self.kernel.insts[id];
        match inst.op {
            _ if inst.results.first().is_some_and(|&result| {
                self.plan.usage.evaluation[result] != Evaluation::Materialized
            }) => {}
            Op::Atomic { tensor, .. } if self.is_private(tensor) => self.add_to_table(id),
            _ if self.is_per_element && inst.op.is_access() => self.element_access(inst),
            Op::Load(_) => {
                let tile = self.load_in_turn(id);
                self.define(inst.results[0], tile);
            }
            Op::Store(_) => self.store(id),
            Op::TmaStore(_) | Op::TmaAdd(_) => self.tma_store(inst),
            Op::AsyncCopy { to, .. } => self.async_copy(id, to),
            Op::Scheduled(ref op) => self.scheduled_op(op, inst),
            Op::Atomic { op, ordering, .. } => self.atomic(id, op, ordering),
            Op::Prefetch { len, .. } => self.prefetch(inst, len),
            Op::If => self.branch(inst),
            Op::For => {
                self.counted_loop(id);
                self.merge_partials(id);
            }
            Op::While => self.open_loop(inst),
            Op::Exit => self.b.effect(Val::TRUE, Opcode::Exit, &[]),
            Op::Map | Op::InlinePtx { .. } => self.map(inst),
            Op::ForEach => self.for_each(inst),
            Op::Reduce { axis, commutative } => self.reduce(id, axis, commutative),
            Op::Scan { axis, reverse } => self.scan(inst, axis, reverse),
            Op::Scatter { axis, add } => self.scatter(inst, axis, add),
            Op::Tickets => self.tickets(inst),
            Op::Dot(_) => self.dot(id),
            Op::Print { .. } | Op::Assert { .. } => self.fail("the kernel still prints or asserts"),
            _ => {
                let tile = self.compute(id, &self.plan.layout(inst.results[0]));
                self.define(inst.results[0], tile);
            }
        }
    }

    fn scheduled_op(&mut self, op: &ScheduledOp, inst: &Inst) {
        match *op {
            ScheduledOp::Pipeline(step, pipeline) => self.pipeline_step(step, pipeline),
            ScheduledOp::View { buffer, is_previous, .. } => {
                self.view(inst.results[0], buffer, is_previous)
            }
            ScheduledOp::ToShared { axis } => self.copy_to_shared(inst, axis),
            ScheduledOp::FromShared => {
                let tile = self.get(inst.args[0], &self.plan.layout(inst.results[0]));
                self.define(inst.results[0], tile);
            }
            ScheduledOp::MmaWait(outstanding) => self.mma_wait(outstanding),
            ScheduledOp::Barrier => self.b.barrier(),
            ScheduledOp::WarpBarrier => self.warp_barrier(),
            ScheduledOp::ProxyFence => self.proxy_fence(),
            ScheduledOp::TakeTurn => self.take_turn(&[]),
            ScheduledOp::PassTurn => self.pass_turn(),
        }
    }

    fn warp_barrier(&mut self) {
        self.b.effect(Val::TRUE, Opcode::BarWarpSync, &[(-1).into()]);
    }

    fn proxy_fence(&mut self) {
        self.b.effect(Val::TRUE, Opcode::FenceProxyAsync, &[]);
    }

    /// The result of an instruction that has no effect, in `layout` if it is arithmetic or a view.
    fn compute(&mut self, id: InstId, layout: &Layout) -> Tile {
        let inst = &self.kernel.insts[id];
        match inst.op {
            Op::Load(_) => self.load(id, layout),
            Op::Broadcast(_) | Op::Permute(_) | Op::Reshape(_) => self.rearrange(inst, layout),
            Op::Slice { .. } | Op::Concat { .. } => self.cut_or_join(inst, layout),
            Op::Gather { axis } => self.gather(inst, axis, layout),
            _ => {
                self.peeling_address(inst, layout).unwrap_or_else(|| self.elementwise(inst, layout))
            }
        }
    }

    fn define(&mut self, value: Value, tile: Tile) {
        self.storage[value] = Some(Storage::Registers(tile, self.b.scope().depth));
    }

    fn define_scalar(&mut self, value: Value, val: Val) {
        self.define(
            value,
            Tile::new(
                self.kernel.elem(value),
                &[],
                &Layout::replicated(self.plan.thread_bits),
                [val],
            ),
        );
    }

    /// A value in `layout`, less the bits that its shape lacks.
    fn get(&mut self, value: Value, layout: &Layout) -> Tile {
        if self.outstanding.iter().any(|dot| dot.result == value) {
            self.fail("the result of an outstanding dot is read");
        }
        let ty = self.kernel.ty(value);
        let key = (value, layout.project(&ty.shape));
        match (&self.storage[value], self.computed.get(&key)) {
            (Some(Storage::Registers(tile, _)), _) if tile.layout == key.1 => return tile.clone(),
            (_, Some((tile, scope))) if self.b.is_open(*scope) => return tile.clone(),
            _ => {}
        }
        let shared = self.shared_tile(value).map(|(tile, depth)| Storage::Shared(tile, depth));
        let (tile, scope) =
            match (shared.or(self.storage[value].clone()), self.kernel.def_id(value)) {
                // A producer has no barrier with which to convert a tile, so it computes another.
                (Some(Storage::Registers(tile, depth)), Some(id))
                    if self.is_producer && !tile.layout.covers(&key.1) =>
                {
                    self.before_loops(depth, |this| this.compute(id, &key.1))
                }
                (Some(Storage::Registers(tile, depth)), _) => {
                    self.before_loops(depth, |this| this.convert(&tile, &key.1))
                }
                (Some(Storage::Shared(tile, _)), _) => {
                    (self.read_fragments(&tile, &key.1, &[]), self.b.scope())
                }
                (Some(Storage::RowMajor(copy)), _) => {
                    (self.read_row_major(&copy, &key.1), self.b.scope())
                }
                (None, Some(id)) if self.error.is_none() => {
                    (self.compute(id, &key.1), self.b.scope())
                }
                _ => {
                    self.fail("a value is used that was never computed");
                    return Tile::new(
                        ty.elem,
                        &ty.shape,
                        &key.1,
                        vec![Val::Imm(0); key.1.local_count(&ty.shape)],
                    );
                }
            };
        self.computed.insert(key, (tile.clone(), scope));
        tile
    }

    /// A value broadcast to `shape`: one element for each that a thread holds of that shape.
    fn get_all(&mut self, value: Value, shape: &[usize], layout: &Layout) -> Rc<[Val]> {
        let tile = self.get(value, layout);
        if tile.shape[..] == *shape {
            return tile.vals;
        }
        let (from, to) = (tile.layout.local_shape(&tile.shape), layout.local_shape(shape));
        let mut registers = vec![0];
        for (axis, &side) in to.iter().enumerate() {
            let own = from.get(axis).copied().unwrap_or(1);
            registers = registers
                .iter()
                .flat_map(|outer| (0..side).map(move |at| outer * own + at % own))
                .collect();
        }
        registers.into_iter().map(|register| tile.vals[register]).collect()
    }

    fn scalar(&mut self, value: Value) -> Val {
        self.get(value, &Layout::replicated(self.plan.thread_bits)).vals[0]
    }

    /// Does some work before the loops that are open inside the scope at `depth`.
    fn before_loops<T>(&mut self, depth: usize, work: impl FnOnce(&mut Self) -> T) -> (T, ScopeId) {
        let loops = self.b.suspend_loops(depth);
        let result = (work(self), self.b.scope());
        self.b.resume_loops(loops);
        result
    }

    /// The thread's own position along an axis, to which its elements' offsets are added.
    fn position(&mut self, layout: &Layout, axis: usize) -> Val {
        let images = layout
            .bases()
            .filter(|(_, bit)| bit.axis == axis)
            .map(|(position, bit)| (position, 1 << bit.bit));
        let (bits, mask) = (self.b.thread_xor(images), layout.axis_mask(axis));
        self.b.described(bits, Range::new(0, mask as i64), mask.trailing_zeros())
    }

    /// Reads the low 16, 32 or 64 bits of a parameter.
    fn param(&mut self, param: Param, class: Class) -> Reg {
        if let Some(reg) = self.member_param(param, class) {
            return reg;
        }
        self.params.insert(param);
        let place = Operand::Name(format!("[{}]", print::param_name(self.kernel, param)).into());
        self.b.pure(Opcode::Ld(Space::Param, class.into()), &[place])
    }

    /// An `i64` parameter, in 32 bits if its range allows.
    fn index_param(&mut self, param: Param, range: Range, align: u8) -> Val {
        let reg = self.param(param, if range.within(Range::I32) { Class::B32 } else { Class::B64 });
        self.b.atom(reg, range, align.into())
    }

    fn note(&mut self, kind: NoteKind, text: String) {
        self.report.note(self.b.loc, kind, text);
    }

    fn check(&mut self, result: Result<()>) {
        self.error = self.error.take().or(result.err());
    }

    fn fail(&mut self, message: &str) {
        if self.error.is_none() {
            self.error = Some(Error::Internal {
                pass: "lower",
                message: format!("{message}\n{}", self.kernel),
            });
        }
    }
}

//! What one program asks of its multiprocessor: cycles of arithmetic, and bytes to move.

use super::trips::Trips;
use crate::backend::operands::{Operands, Tensor};
use tile_codegen::Options;
use tile_ir::{ElemType, Id, Inst, Kernel, Op, Precision, RegionId, TensorId};

/// A multiprocessor of an H100 does this many element-wise operations in a cycle.
const LANES: f64 = 128.0;
/// A function such as `exp` takes about this many.
const MATH_OPERATIONS: f64 = 8.0;
const LINE_BYTES: u64 = 128;
const SHARED_BYTES: f64 = 227.0 * 1024.0;
const REGISTER_BYTES: usize = 256 << 10;
/// What a thread needs besides the values that a loop carries.
const THREAD_BYTES: usize = 56 * 4;
/// A loop whose length is unknown counts as this long.
const UNKNOWN_TRIPS: u64 = 16;

/// Of some instructions, each run once.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    pub(crate) tensor_cycles: f64,
    pub(crate) other_cycles: f64,
    pub(crate) loaded_bytes: f64,
    /// The same in whole cache lines, if the rows of each tile are a line long, as those of a dot's operands are.
    pub(crate) requested_bytes: f64,
    pub(crate) stored_bytes: f64,
}

/// Of a region. Both arms of a branch count.
#[derive(Default)]
pub(crate) struct Demand {
    once: Cost,
    /// The bytes of each load.
    loads: Vec<(TensorId, f64)>,
    pub(crate) loops: Vec<Loop>,
}

pub(crate) struct Loop {
    pub(crate) trips: Trips,
    pub(crate) body: Demand,
    /// Of the values that it carries.
    pub(crate) state_bytes: usize,
    /// How many those are.
    pub(crate) carried: usize,
}

impl Cost {
    pub(crate) fn plus(self, other: Cost, times: f64) -> Cost {
        Cost {
            tensor_cycles: self.tensor_cycles + other.tensor_cycles * times,
            other_cycles: self.other_cycles + other.other_cycles * times,
            loaded_bytes: self.loaded_bytes + other.loaded_bytes * times,
            requested_bytes: self.requested_bytes + other.requested_bytes * times,
            stored_bytes: self.stored_bytes + other.stored_bytes * times,
        }
    }
}

impl Demand {
    pub(crate) fn of(kernel: &Kernel, region: RegionId) -> Demand {
        let mut demand = Demand::default();
        demand.add_region(kernel, region);
        demand
    }

    fn add_region(&mut self, kernel: &Kernel, region: RegionId) {
        for inst in kernel.regions[region].insts.iter().map(|&id| &kernel.insts[id]) {
            match inst.op {
                Op::If => inst.regions.iter().for_each(|&arm| self.add_region(kernel, arm)),
                Op::For | Op::While => self.loops.push(Loop {
                    trips: Trips::of(kernel, inst),
                    body: Demand::of(kernel, inst.regions[0]),
                    state_bytes: inst.results.iter().map(|&it| bytes(kernel, it)).sum(),
                    carried: inst.results.len(),
                }),
                Op::Load(tensor) => self.loads.push((tensor, cost(kernel, inst).loaded_bytes)),
                _ => self.once = self.once.plus(cost(kernel, inst), 1.0),
            }
        }
    }

    /// How many programs a multiprocessor holds at once.
    pub(crate) fn resident(&self, options: &Options) -> u64 {
        let fit = |it: &Loop| {
            let by_registers =
                REGISTER_BYTES / (it.state_bytes + options.warps * 32 * THREAD_BYTES);
            by_registers
                .min((SHARED_BYTES / (it.body.staged_bytes() * options.stages as f64)) as usize)
        };
        let most = self.loops.iter().map(fit).min().unwrap_or(usize::MAX);
        most.clamp(1, 64 / options.warps.min(32)) as u64
    }

    /// What the loads beside its dots put into one stage.
    fn staged_bytes(&self) -> f64 {
        let own = self.loads.iter().filter(|_| self.once.tensor_cycles > 0.0).map(|load| load.1);
        own.chain(self.loops.iter().map(|it| it.body.staged_bytes())).fold(0.0, |all, it| all + it)
    }

    pub(crate) fn total(&self, operands: &Operands, grid: [u64; 3]) -> Cost {
        let add = |sum: Cost, it: &Loop| {
            sum.plus(it.body.total(operands, grid), it.iterations(operands, grid) as f64)
        };
        let mut once = self.once;
        for &(tensor, bytes) in &self.loads {
            once.loaded_bytes += bytes;
            once.requested_bytes += bytes * lines_of_row(&operands.tensors[tensor.index()]);
        }
        self.loops.iter().fold(once, add)
    }
}

impl Loop {
    pub(crate) fn iterations(&self, operands: &Operands, grid: [u64; 3]) -> u64 {
        self.trips.estimate(operands, grid).unwrap_or(UNKNOWN_TRIPS)
    }
}

/// How many cache lines a line's worth of a row touches on average.
pub(crate) fn lines_of_row(tensor: &Tensor) -> f64 {
    let strides = tensor.layout.strides().iter().zip(tensor.layout.shape());
    let pitches = strides.filter(|&(&stride, &extent)| stride > 1 && extent > 1);
    let starts = pitches.fold(LINE_BYTES, |all, (&stride, _)| {
        all | (stride as u64).wrapping_mul(tensor.elem.bytes() as u64)
    });
    2.0 - (1 << starts.trailing_zeros()) as f64 / LINE_BYTES as f64
}

fn bytes(kernel: &Kernel, value: tile_ir::Value) -> usize {
    kernel.ty(value).count() * kernel.elem(value).bytes()
}

fn cost(kernel: &Kernel, inst: &Inst) -> Cost {
    let values = || inst.args.iter().chain(&inst.results);
    let elements = values().map(|&it| kernel.ty(it).count()).max().unwrap_or(0) as f64;
    let none = Cost::default();
    if let Some(access) = kernel.access(inst) {
        let elem = kernel.signature.tensors[access.tensor].elem;
        let count = kernel.common_shape(access.indices).iter().product::<usize>();
        let moved = (count * elem.bytes()) as f64;
        return match inst.op {
            Op::Load(_) => Cost { loaded_bytes: moved, ..none },
            _ => Cost { stored_bytes: moved, ..none },
        };
    }
    match inst.op {
        Op::Dot(precision) => Cost { tensor_cycles: dot_cycles(kernel, inst, precision), ..none },
        // Indices and masks are mostly folded away.
        _ if inst
            .results
            .iter()
            .all(|&it| [ElemType::I64, ElemType::Bool].contains(&kernel.elem(it))) =>
        {
            none
        }
        Op::Math { .. } => Cost { other_cycles: elements * MATH_OPERATIONS / LANES, ..none },
        Op::Reduce { .. } | Op::Scan { .. } => Cost { other_cycles: elements / LANES, ..none },
        _ if inst.op.is_elementwise() => Cost { other_cycles: elements / LANES, ..none },
        _ => none,
    }
}

fn dot_cycles(kernel: &Kernel, dot: &Inst, precision: Precision) -> f64 {
    let (left, result) = (kernel.ty(dot.args[0]), kernel.ty(dot.results[0]));
    let products_per_cycle = match (left.elem, precision) {
        (ElemType::F32, Precision::Tf32) => 1024,
        (ElemType::F32 | ElemType::F64, _) => 128,
        (elem, _) => 4096 / elem.bytes(),
    };
    let depth = left.shape[left.shape.len() - 1];
    (result.count() * depth) as f64 / products_per_cycle as f64
}

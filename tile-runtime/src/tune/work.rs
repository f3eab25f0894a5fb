//! The bytes and flops of a launch, where they follow from the kernel's text and its arguments.
//!
//! Both count what the problem needs, so that no configuration gains from padding or from reading a
//! value twice. Where that cannot be known, there is no count.

use crate::Arithmetic;
use crate::backend::operands::{Operands, Tensor};
use rustc_hash::FxHashSet;
use tile_ir::{ElemType, Id, Inst, Kernel, Op, Precision, RegionId, Value};

/// What one launch does.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    pub(crate) bytes: Option<u64>,
    pub(crate) flops: Option<u64>,
    /// `None` if it has dots of several kinds.
    pub(crate) arithmetic: Option<Arithmetic>,
}

/// An axis that the grid or a loop goes through, a tile at a time.
#[derive(Clone, Copy)]
struct Cut {
    extent: usize,
    tile: usize,
}

struct Counter<'a> {
    kernel: &'a Kernel,
    operands: &'a Operands,
    /// The values that depend on what memory holds.
    loaded: FxHashSet<Value>,
    /// Whether the kernel's own arithmetic places its tiles, on some axis.
    has_manual_grid: bool,
    /// For each tensor, at most how many elements are read and written.
    accessed: Vec<[f64; 2]>,
    data_steers_accesses: bool,
    flops: Option<f64>,
    dots: Vec<Arithmetic>,
}

impl Work {
    /// The kernel is as it was traced.
    pub(crate) fn of(kernel: &Kernel, operands: &Operands, grid: [u64; 3]) -> Work {
        let mut has_manual_grid = false;
        let cuts = [0, 1, 2].map(|axis| {
            let programs = grid[axis] as usize;
            let sized = kernel.grid[axis]
                .map(|sized| Cut { extent: operands.dims[sized.dim.index()], tile: sized.tile })
                .filter(|cut| cut.extent.div_ceil(cut.tile) == programs);
            has_manual_grid |= sized.is_none() && programs > 1;
            Some(sized.unwrap_or(Cut { extent: programs, tile: 1 }))
        });
        let mut counter = Counter {
            kernel,
            operands,
            loaded: loaded_values(kernel),
            has_manual_grid,
            accessed: vec![[0.0; 2]; operands.tensors.len()],
            data_steers_accesses: false,
            // The padding of a dot would differ among the members of lists.
            flops: operands.lists.is_none().then_some(0.0),
            dots: Vec::new(),
        };
        counter.visit(Kernel::BODY, &cuts, false);

        let Counter { accessed, data_steers_accesses, flops, dots, .. } = counter;
        let bytes = operands.tensors.iter().zip(accessed).map(|(tensor, accessed)| {
            let elements = accessed.map(|most| distinct_elements(tensor).min(most as u64));
            (elements[0] + elements[1]) * tensor.elem.bytes() as u64
        });
        let has_f64 = operands.tensors.iter().any(|tensor| tensor.elem == ElemType::F64);
        Work {
            bytes: (!data_steers_accesses).then(|| bytes.sum()),
            flops: flops.filter(|_| !dots.is_empty()).map(|flops| flops.round() as u64),
            arithmetic: match dots.first() {
                Some(&first) => dots.iter().all(|&dot| dot == first).then_some(first),
                None => Some(if has_f64 { Arithmetic::F64 } else { Arithmetic::F32 }),
            },
        }
    }
}

impl Counter<'_> {
    /// `cuts` are the grid's axes and the constructs around the region, with `None` for one that runs
    /// it an unknown number of times. `is_steered` says that data decides that number.
    fn visit(&mut self, region: RegionId, cuts: &[Option<Cut>], is_steered: bool) {
        let kernel = self.kernel;
        for inst in kernel.regions[region].insts.iter().map(|&id| &kernel.insts[id]) {
            let is_hint = matches!(inst.op, Op::Prefetch { .. });
            if let Some(access) = kernel.access(inst).filter(|_| !is_hint) {
                let place = [access.indices, &[access.mask]].concat();
                self.data_steers_accesses |= is_steered || self.any_loaded(&place);
                let iterations = |cut: &Option<Cut>| {
                    cut.map_or(f64::MAX, |cut| cut.extent.div_ceil(cut.tile) as f64)
                };
                let elements = kernel.common_shape(&place).iter().product::<usize>() as f64;
                let most = cuts.iter().map(iterations).fold(elements, |a, b| (a * b).min(f64::MAX));
                let [read, written] = &mut self.accessed[access.tensor.index()];
                let (reads, writes) = match inst.op {
                    Op::Atomic { op, .. } => {
                        (op != tile_ir::AtomicOp::Store, op != tile_ir::AtomicOp::Load)
                    }
                    _ => (matches!(inst.op, Op::Load(_)), matches!(inst.op, Op::Store(_))),
                };
                *read += if reads { most } else { 0.0 };
                *written += if writes { most } else { 0.0 };
            }
            let (cut, deciders) = match inst.op {
                Op::For => (self.loop_cut(inst), &inst.args[..3]),
                Op::If => (None, &inst.args[..1]),
                Op::While => (None, &kernel.regions[inst.regions[0]].yields[..1]),
                Op::Exit => {
                    self.flops = None;
                    self.data_steers_accesses |= is_steered;
                    continue;
                }
                Op::Dot(precision) => {
                    self.dots.push(arithmetic(kernel.elem(inst.args[0]), precision));
                    self.flops = self.flops.zip(self.dot_flops(inst, cuts)).map(|(a, b)| a + b);
                    continue;
                }
                _ => continue,
            };
            let is_steered = is_steered || self.any_loaded(deciders);
            for &inner in &inst.regions {
                self.visit(inner, &[cuts, &[cut]].concat(), is_steered);
            }
        }
    }

    fn any_loaded(&self, values: &[Value]) -> bool {
        values.iter().any(|value| self.loaded.contains(value))
    }

    fn loop_cut(&self, inst: &Inst) -> Option<Cut> {
        let known = |value: Value| match self.kernel.def(value)?.op {
            Op::Const(constant) => usize::try_from(constant.as_int()?).ok(),
            Op::Extent(dim) => Some(self.operands.dims[dim.index()]),
            _ => None,
        };
        let extent = known(inst.args[1])?.saturating_sub(known(inst.args[0])?);
        Some(Cut { extent, tile: known(inst.args[2]).filter(|&step| step > 0)? })
    }

    /// The flops of all runs of a dot, without those on the part of a tile that overhangs.
    fn dot_flops(&self, dot: &Inst, cuts: &[Option<Cut>]) -> Option<f64> {
        let mut sizes = self.kernel.shape(dot.args[2]).to_vec();
        sizes.push(*self.kernel.shape(dot.args[0]).last()?);
        let dims = &self.operands.dims;
        let divides_all = |&size: &usize| dims.iter().all(|extent| extent % size == 0);
        let mut limits = self.kernel.limits.iter();
        if self.has_manual_grid && !sizes.iter().all(divides_all)
            || limits.any(|limit| dims[limit.dim.index()] < limit.max)
        {
            return None;
        }
        let mut flops = 2.0 * sizes.iter().product::<usize>() as f64;
        for cut in cuts {
            let Cut { extent, tile } = (*cut)?;
            if extent % tile != 0 {
                sizes.swap_remove(sizes.iter().position(|&size| size == tile)?);
            }
            flops *= extent as f64 / tile as f64;
        }
        // The other dimensions are padded unless they fit an axis.
        let extents = self.operands.tensors.iter().flat_map(|tensor| tensor.layout.shape());
        let fits = |size: &usize| extents.clone().any(|extent| extent % size == 0);
        sizes.iter().all(fits).then_some(flops)
    }
}

fn arithmetic(operand: ElemType, precision: Precision) -> Arithmetic {
    match operand {
        ElemType::F64 => Arithmetic::F64,
        ElemType::F32 if precision == Precision::Tf32 => Arithmetic::Tf32,
        ElemType::F16 | ElemType::BF16 => Arithmetic::F16,
        ElemType::E4M3 | ElemType::E5M2 => Arithmetic::F8,
        ElemType::I8 | ElemType::U8 => Arithmetic::I8,
        _ => Arithmetic::F32,
    }
}

/// A view may repeat elements, with a stride of 0 or with windows that overlap.
fn distinct_elements(tensor: &Tensor) -> u64 {
    let axes = tensor.layout.shape().iter().zip(tensor.layout.strides());
    let moving = axes.filter(|&(_, &stride)| stride != 0).map(|(&extent, _)| extent as u64);
    moving.fold(1, u64::saturating_mul).min(tensor.layout.span().len() as u64)
}

fn loaded_values(kernel: &Kernel) -> FxHashSet<Value> {
    let mut loaded = FxHashSet::default();
    loop {
        let before = loaded.len();
        kernel.walk(Kernel::BODY, &mut |_, inst| {
            let regions = || inst.regions.iter().map(|&region| &kernel.regions[region]);
            if inst.op == Op::For {
                // Each carried value is on its own, so that a sum does not spoil the counter.
                let body = &kernel.regions[inst.regions[0]];
                let is_steered = inst.args[..3].iter().any(|bound| loaded.contains(bound));
                loaded.extend(is_steered.then_some(body.params[0]));
                for (at, next) in body.yields.iter().enumerate() {
                    if is_steered || loaded.contains(next) || loaded.contains(&inst.args[3 + at]) {
                        loaded.extend([body.params[1 + at], inst.results[at]]);
                    }
                }
                return;
            }
            let mut sources = inst.args.iter().chain(regions().flat_map(|region| &region.yields));
            if inst.op.tensor().is_some() || sources.any(|source| loaded.contains(source)) {
                loaded
                    .extend(inst.results.iter().chain(regions().flat_map(|r| &r.params)).copied());
            }
        });
        if loaded.len() == before {
            return loaded;
        }
    }
}

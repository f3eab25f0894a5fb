//! One kernel of a derivative, with the tile sizes that a tuner may choose for it.

use super::analysis::{Label, Nest, Spans, Sweep};
use super::memory::{Memory, Size, unused};
use super::place::partial::{self, Partials};
use super::polish::polish;
use super::prune::{accessed, is_write, settle};
use super::retile::{Sizes, retile};
use crate::*;

/// The sides that tensor cores take well.
const DOT_SIDES: [usize; 4] = [32, 64, 128, 256];
/// Without a dot, a side is tried at up to this many times its own, and down to this share of it.
const MOST_SCALE: usize = 32;
const LONGEST_SIDE: usize = 8192;

/// A grid axis or a loop whose tile may have another size.
#[derive(Clone, Debug)]
pub struct Tiling {
    /// `tile_N` for a grid axis along `N`, and `step_N` for a loop.
    pub name: String,
    /// The first is that of the forward kernel.
    pub sizes: Vec<usize>,
    sweep: Sweep,
    /// For a grid axis: its extent, rounded up to whole tiles of the first size.
    padded: Option<DimId>,
}

/// A tensor that a step takes.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    /// Its id in the [`Memory`].
    pub tensor: TensorId,
    /// Whether the step may write it.
    pub is_written: bool,
    /// Whether what it writes there depends on its tile sizes, or on the order of its programs.
    pub varies: bool,
}

/// How large a step's tiles are, in elements.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// The results of all its dots together. It is 0 without any.
    pub products: usize,
    /// Its largest tile.
    pub largest: usize,
}

/// A tile's elements: a number times the sizes of the tilings at some positions.
type Count = (usize, Vec<usize>);

/// One kernel of a derivative.
#[derive(Clone, Debug)]
pub struct Step {
    /// What it computes, such as `d_k, d_v`.
    pub computes: String,
    /// Its tensors, in the order of its signature.
    pub operands: Vec<Operand>,
    /// What a tuner may choose.
    pub tilings: Vec<Tiling>,
    /// Whether it has a loop, and so a pipeline.
    pub has_loop: bool,
    kernel: Kernel,
    partials: Partials,
    products: Vec<Count>,
    tiles: Vec<Count>,
}

impl Step {
    /// A step that is launched as it is.
    pub(super) fn fixed(kernel: Kernel, memory: &Memory) -> Result<Step> {
        let kernel = settle(kernel)?;
        let (used, written) = (accessed(&kernel, |_| true), accessed(&kernel, is_write));
        let racing =
            accessed(&kernel, |inst| matches!(inst.op, Op::Atomic { op: AtomicOp::Swap, .. }));
        let operand = |(tensor, _)| {
            used[tensor].then(|| Operand {
                tensor,
                is_written: written[tensor],
                varies: racing[tensor],
            })
        };
        let operands = Vec::from_iter(kernel.signature.tensors.iter().filter_map(operand));
        let names = operands
            .iter()
            .filter(|it| it.is_written)
            .map(|it| &memory.signature.tensors[it.tensor].name[..]);
        let has_loop = kernel.insts.iter().any(|(_, inst)| matches!(inst.op, Op::For | Op::While));
        Ok(Step {
            computes: Vec::from_iter(names).join(", "),
            operands,
            tilings: Vec::new(),
            has_loop,
            kernel,
            partials: Partials::default(),
            products: Vec::new(),
            tiles: Vec::new(),
        })
    }

    /// A step whose tiles may be tuned. It adds to each of the `partial` tensors at row 0, which stands for
    /// the row of its program.
    pub(super) fn tunable(
        kernel: Kernel,
        partial: &[TensorId],
        memory: &mut Memory,
    ) -> Result<Step> {
        let mut step = Step::fixed(polish(settle(kernel)?)?, memory)?;
        let kernel = step.kernel.clone();
        let nest = Nest::of(&kernel);
        let spans = Spans::of(&nest);
        let (mut sweeps, mut writes, mut dots) = (nest.grid(), Vec::new(), Vec::new());
        kernel.walk(Kernel::BODY, &mut |id, inst| match inst.op {
            Op::For => sweeps.push(Sweep::Loop(id)),
            Op::Dot(_) => dots.push(inst.results[0]),
            _ => writes.extend(is_write(inst).then_some(id)),
        });
        for sweep in sweeps.into_iter().filter(|&sweep| spans.may_cut(sweep)) {
            let Some(tile) = nest.tile(sweep).filter(|&tile| tile > 1) else { continue };
            let (dim, is_grid) = (nest.dim(sweep), matches!(sweep, Sweep::Grid(_)));
            let padded = dim.filter(|_| is_grid).map(|dim| memory.padded(dim, tile));
            // A larger tile visits more positions past the end, which every write must drop.
            let drops_the_rest = |&id: &InstId| {
                let access = nest.access(id);
                let mut axes =
                    access.indices.iter().zip(&kernel.signature.tensors[access.tensor].axes);
                axes.any(|(&index, &axis)| {
                    nest.shift(index, sweep) == Some(0)
                        && [dim, padded].map(|it| it.map(Extent::Dim)).contains(&Some(axis))
                })
            };
            let may_grow = is_grid && spans.is_parallel(sweep) && writes.iter().all(drops_the_rest);
            let sizes = sizes(tile, may_grow, !dots.is_empty());
            let name = format!(
                "{}_{}",
                if is_grid { "tile" } else { "step" },
                dim.map_or("loop", |dim| &memory.signature.dims[dim])
            );
            let name = unused(&name, step.tilings.iter().map(|it| &it.name));
            step.tilings.extend((sizes.len() > 1).then_some(Tiling { name, sizes, sweep, padded }));
        }

        let count = |value: Value| {
            let tiling = |axis| {
                step.tilings.iter().position(|it| spans.label(value, axis) == Label::Span(it.sweep))
            };
            let sides = kernel.shape(value).iter().enumerate();
            let fixed = sides
                .clone()
                .filter(|&(axis, _)| tiling(axis).is_none())
                .map(|(_, side)| side)
                .product();
            (fixed, sides.filter_map(|(axis, _)| tiling(axis)).collect())
        };
        let loaded = kernel
            .insts
            .iter()
            .filter(|(_, it)| !matches!(it.op, Op::Broadcast(_)))
            .flat_map(|(_, it)| &it.results);
        let mut tiles =
            Vec::from_iter(loaded.filter(|&&it| kernel.elem(it).is_float()).map(|&it| count(it)));
        tiles.sort();
        tiles.dedup();
        (step.products, step.tiles) = (dots.into_iter().map(count).collect(), tiles);

        let least = |axis: usize| {
            let (sized, tiling) =
                (kernel.grid[axis]?, step.tilings.iter().find(|it| it.sweep == Sweep::Grid(axis)));
            let smallest =
                tiling.and_then(|it| Some(Size::tiles(it.padded?, *it.sizes.iter().min()?)));
            Some(smallest.unwrap_or(Size::tiles(sized.dim, sized.tile)))
        };
        step.partials = Partials::of(&nest, partial, step.has_loop, [0, 1, 2].map(least), memory);
        step.has_loop |= step.partials.is_loop();
        step.operands
            .iter_mut()
            .for_each(|operand| operand.varies |= partial.contains(&operand.tensor));
        Ok(step)
    }

    /// How large its tiles are with one size for each tiling.
    pub fn footprint(&self, sizes: &[usize]) -> Footprint {
        let count = |(fixed, tilings): &Count| {
            tilings.iter().fold(*fixed, |all, &at| all.saturating_mul(sizes[at]))
        };
        Footprint {
            products: self.products.iter().map(count).sum(),
            largest: self.tiles.iter().map(count).max().unwrap_or(1),
        }
    }

    /// Its kernel for one size for each tiling. It takes its operands, and all extents and scalars of `memory`.
    pub fn build(&self, sizes: &[usize], memory: &Memory) -> Result<Kernel> {
        let changed =
            self.tilings.iter().zip(sizes).filter(|(tiling, size)| tiling.sizes[0] != **size);
        let mut changes = Sizes::new();
        for (tiling, &size) in changed {
            if !tiling.sizes.contains(&size) {
                let message =
                    format!("`{}` is {size}, and must be one of {:?}", tiling.name, tiling.sizes);
                return Err(self.kernel.error(Loc::NONE, message));
            }
            changes.insert(tiling.sweep, (size, tiling.padded));
        }
        let mut kernel = self.kernel.clone();
        kernel.signature = memory.signature.clone();
        let mut kernel = settle(kernel)?;
        if !changes.is_empty() {
            kernel = retile(&kernel, &changes)?;
        }
        let mut kernel = partial::place_rows(kernel, &self.partials)?;

        let all = std::mem::take(&mut kernel.signature.tensors);
        let mut renamed = Table::<TensorId, Option<TensorId>>::default();
        for &Operand { tensor, is_written, .. } in &self.operands {
            renamed[tensor] = Some(
                kernel
                    .signature
                    .tensors
                    .push(TensorParam { mutable: is_written, ..all[tensor].clone() }),
            );
        }
        for id in (0..kernel.insts.len()).map(InstId::new) {
            if let Op::Load(tensor)
            | Op::Store(tensor)
            | Op::Atomic { tensor, .. }
            | Op::Prefetch { tensor, .. } = &mut kernel.insts[id].op
            {
                *tensor = renamed[*tensor].expect("its operands are all that it accesses");
            }
        }
        Ok(kernel)
    }
}

/// The sizes to try for a tile. A smaller one divides it.
fn sizes(tile: usize, may_grow: bool, has_dots: bool) -> Vec<usize> {
    let others: Vec<usize> = if has_dots {
        DOT_SIDES.into()
    } else {
        let scales = || (1..=MOST_SCALE.ilog2()).map(|power| 1 << power);
        let smaller =
            scales().filter(|&scale| tile.is_multiple_of(scale)).map(|scale| tile / scale);
        smaller
            .chain(scales().map(|scale| tile * scale).filter(|&side| side <= LONGEST_SIDE))
            .collect()
    };
    let fits = |&side: &usize| side != tile && (may_grow || tile.is_multiple_of(side));
    [tile].into_iter().chain(others.into_iter().filter(fits)).collect()
}

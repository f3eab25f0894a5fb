//! Inverts a gather of rows, as an embedding's, so that one program owns each row of the gradient.
//!
//! Atomics on a narrow float would round at every step, and an `f32` copy of a large table costs more than all
//! else. So three kernels take the addition's place:
//!
//! 1. Each position joins a linked list of the row that it picked, unless that list is full.
//! 2. The positions that are left add atomically to a small `f32` table, which has a row for each full list.
//! 3. Each row of the gradient sums its list and its row of that table, and is stored once.

use super::only;
use crate::gradient::analysis::{Nest, Spans, Sweep};
use crate::gradient::memory::{Memory, Role, Size};
use crate::gradient::prune::settle;
use crate::gradient::retile::retile;
use crate::gradient::reverse::accesses;
use crate::*;

/// A list is walked in series, so it must be short.
const LONGEST_LIST: usize = 32;
/// A program should have at least so many elements of its row to sum.
const MIN_ROW_TILE: usize = 64;
/// The rows of `lists`: how many positions picked a row, the latest in its list, and its row of the small table.
/// The last two count from 1, as `next` does.
const COUNT: i64 = 0;
const HEAD: i64 = 1;
const SLOT: i64 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Gathered {
    /// The axis of the tensor on which data picks the row.
    axis: usize,
    /// The axis of the grid along which the positions lie.
    along: usize,
}

impl Gathered {
    pub fn of(nest: &Nest, id: InstId) -> Result<Option<Gathered>> {
        let (kernel, access) = (nest.kernel, nest.access(id));
        let (axes, grid) = (&kernel.signature.tensors[access.tensor].axes, nest.grid());
        let mut picked = (0..axes.len())
            .filter(|&axis| !nest.covers_axis(access.indices[axis], axes[axis], &grid));
        let (Some(axis), None) = (picked.next(), picked.next()) else { return Ok(None) };
        let (index, rest) =
            (access.indices[axis], [&access.indices[..axis], &access.indices[axis + 1..]].concat());
        let follows_its_own =
            |&sweep: &Sweep| nest.follow(&[index], sweep) != nest.follow(&rest, sweep);
        let [sweep @ Sweep::Grid(along)] =
            grid.iter().copied().filter(|&it| nest.follow(&[index], it)).collect::<Vec<_>>()[..]
        else {
            return Ok(None);
        };
        let (positions, row) = (
            kernel.ty(index).count(),
            Type::new(ElemType::I64, &kernel.common_shape(&rest)).count(),
        );
        let is_rows = Some(positions) == nest.tile(sweep)
            && positions * row == kernel.ty(access.values[0]).count();
        if !is_rows
            || row < MIN_ROW_TILE
            || !nest.around(id).is_empty()
            || !grid.iter().all(follows_its_own)
            || !nest.each_has_its_own(&rest)
        {
            return Ok(None);
        }
        let gathered = Gathered { axis, along };
        Ok(gathered.one_position(kernel, id, None)?.map(|_| gathered))
    }

    /// The addition alone, with one position for each program, if the tiles allow that.
    fn one_position(
        self,
        kernel: &Kernel,
        id: InstId,
        padded: Option<DimId>,
    ) -> Result<Option<Kernel>> {
        let (alone, sweep) = (settle(only(kernel, |it| it == id)?)?, Sweep::Grid(self.along));
        let Some(sized) = alone.grid[self.along].filter(|it| it.tile > 1) else {
            return Ok(Some(alone));
        };
        let nest = Nest::of(&alone);
        let may_cut = Spans::of(&nest).may_cut(sweep);
        may_cut
            .then(|| retile(&alone, &[(sweep, (1, padded.or(Some(sized.dim))))].into()))
            .transpose()
    }

    pub fn build(
        self,
        kernel: &Kernel,
        id: InstId,
        gradient: TensorId,
        memory: &mut Memory,
    ) -> Result<[Kernel; 3]> {
        let (mut kernel, Gathered { axis, along }) = (kernel.clone(), self);
        let positions = kernel.grid[along].map(|it| memory.padded(it.dim, it.tile));
        kernel.signature = memory.signature.clone();
        let (tensor, found) =
            (kernel.insts[id].op.tensor(), self.one_position(&kernel, id, positions)?);
        let (Some(tensor), Some(old), Some(positions)) = (tensor, found, positions) else {
            unreachable!("`of` has tried this")
        };
        let site = &old.insts[accesses(&old, &[tensor], |_| true)[0]];
        let (TensorParam { name, mut axes, .. }, rank) =
            (memory.signature.tensors[gradient].clone(), site.args.len() - 2);

        let mut scratch = |suffix: &str, elem, axes, is_cleared| {
            let tensor = memory.tensor(&format!("{name}_{suffix}"), elem, axes, Role::Scratch);
            memory.cleared[tensor] = is_cleared;
            tensor
        };
        let lists = scratch("lists", ElemType::I64, vec![Extent::Fixed(3), axes[axis]], true);
        let next = scratch("next", ElemType::I64, vec![Extent::Dim(positions)], false);
        let full = scratch("full_lists", ElemType::I64, Vec::new(), true);
        let rows = memory.dim("rows", Size::Of(axes[axis]));
        axes[axis] = Extent::Dim(memory.dim("full_lists", Size::tiles(positions, LONGEST_LIST)));
        let spill = memory.tensor(&format!("{name}_spill"), ElemType::F32, axes, Role::Scratch);
        memory.cleared[spill] = true;

        let start = |grid: [Option<GridAxis>; 3]| {
            let mut r = Rewriter::new(&old);
            memory.share(&mut r.b);
            (r.b.kernel.grid, r.b.loc) = (grid, site.loc);
            let id = r.b.op(Op::ProgramId(along), &[]);
            (r, id)
        };
        let at = |r: &mut Rewriter, values: &[Value], position: Value| {
            r.recompute(values, &[], &|_| true, &mut |_, inst, _| {
                (inst.op == Op::ProgramId(along)).then(|| Values::from_elem(position, 1))
            })
        };
        let picked = |r: &mut Rewriter, position: Value| {
            let row = at(r, &site.args[axis..=axis], position)[0];
            r.b.reshape(row, &[])
        };
        let entry = |b: &mut Builder, kind: i64, row: Value| [b.index(kind), row];
        let from_one = |b: &mut Builder, tensor: TensorId, place: &[Value]| {
            let number = b.load(tensor, place);
            b.with(BinaryOp::Sub, number, 1.0)
        };

        let (mut r, position) =
            start(std::array::from_fn(|it| old.grid[it].filter(|_| it == along)));
        let (row, b) = (picked(&mut r, position), &mut r.b);
        let (always, one, place) = (b.truth(true), b.index(1), entry(b, COUNT, row));
        let rank_in_row = b.atomic(AtomicOp::Add, lists, &place, &[always, one]);
        let [fits, overflows] = [CompareOp::Lt, CompareOp::Eq]
            .map(|test| b.test(test, rank_in_row, LONGEST_LIST as f64));
        let (own, place, left) = (b.add(position, one), entry(b, HEAD, row), b.index(-1));
        let previous = b.atomic(AtomicOp::Swap, lists, &place, &[fits, own]);
        let previous = b.select(fits, previous, left);
        b.store(next, &[position], None, previous);
        let slot = b.atomic(AtomicOp::Add, full, &[], &[overflows, one]);
        let (slot, place) = (b.add(slot, one), entry(b, SLOT, row));
        b.store(lists, &place, Some(overflows), slot);
        let link = r.b.finish("link rows")?;

        let (mut r, position) = start(old.grid);
        let previous = r.b.load(next, &[position]);
        let is_left = r.b.test(CompareOp::Lt, previous, 0.0);
        r.b.open(&[]);
        let (row, mut args, b) =
            (picked(&mut r, position), at(&mut r, &site.args, position), &mut r.b);
        let place = entry(b, SLOT, row);
        let slot = from_one(b, lists, &place);
        args[axis] = b.broadcast(slot, old.shape(site.args[axis]));
        b.atomic(AtomicOp::Add, spill, &args[..rank], &args[rank..]);
        b.close_branch(is_left, &[], &[]);
        let overflow = r.b.finish("add the rest")?;

        let (mut r, row) = start(std::array::from_fn(|it| {
            if it == along { Some(GridAxis { dim: rows, tile: 1 }) } else { old.grid[it] }
        }));
        let (mut indices, b) = (at(&mut r, &site.args[..rank], row), &mut r.b);
        let [slot, head] = [SLOT, HEAD].map(|kind| {
            let place = entry(b, kind, row);
            from_one(b, lists, &place)
        });
        indices[axis] = b.broadcast(slot, old.shape(site.args[axis]));
        let (first, has_any) = (b.load(spill, &indices), b.test(CompareOp::Ge, head, 0.0));
        b.open(&[]);
        let params = b.open(&b.types(&[head, first]));
        let (term, b) = (at(&mut r, &site.args[rank + 1..], params[0])[0], &mut r.b);
        let (sum, previous) = (b.add(params[1], term), from_one(b, next, &params[..1]));
        let goes_on = b.test(CompareOp::Ge, previous, 0.0);
        let body = b.close(&[goes_on, previous, sum]);
        let sum = b.push(Op::While, &[head, first], &[body])[1];
        let sum = b.close_branch(has_any, &[sum], &[first])[0];
        indices[axis] = b.broadcast(row, old.shape(site.args[axis]));
        b.store(gradient, &indices, None, sum);
        Ok([link, overflow, r.b.finish("sum rows")?])
    }
}

//! Partial sums, for a gradient to which many programs add in the same places, such as a norm's weight.
//!
//! Each program gets a row of its own in a scratch tensor, and a last kernel adds the rows. If the programs
//! are short, a few hundred of them first take over the work of the others, so that there are few rows.

use crate::gradient::analysis::{Nest, Sweep};
use crate::gradient::memory::{Memory, Role, Size};
use crate::gradient::prune::settle;
use crate::gradient::reverse::accesses;
use crate::*;

/// The last kernel's first tile: so many rows, and so many elements of each.
const SUMMED_TILE: [usize; 2] = [32, 128];
const CAST_TILE: usize = 2048;

/// The additions of a kernel that go to rows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Partials {
    /// Each tensor, with the grid axes that its other indices ignore.
    tensors: Vec<(TensorId, Vec<usize>)>,
    /// The number of rows, if so many programs loop over those axes.
    looping: Option<DimId>,
}

impl Partials {
    /// Sizes the tensors' first axes. `most` has the most programs that each grid axis may get.
    pub fn of(
        nest: &Nest,
        tensors: &[TensorId],
        has_loop: bool,
        most: [Option<Size>; 3],
        memory: &mut Memory,
    ) -> Partials {
        let (kernel, mut partials) = (nest.kernel, Partials::default());
        for &tensor in tensors {
            let Some(&id) = accesses(kernel, &[tensor], |_| true).first() else { continue };
            let is_ignored = |&axis: &usize| {
                kernel.grid[axis].is_some()
                    && !nest.follow(nest.access(id).indices, Sweep::Grid(axis))
            };
            partials.tensors.push((tensor, (0..3).filter(is_ignored).collect()));
        }
        let loops = !has_loop && partials.tensors.iter().all(|it| it.1 == partials.tensors[0].1);
        for (tensor, ignored) in &partials.tensors {
            let rows =
                Size::Product(ignored.iter().filter_map(|&axis| most[axis].clone()).collect());
            let beside =
                (0..3).filter(|axis| !ignored.contains(axis)).filter_map(|axis| kernel.grid[axis]);
            let beside =
                Size::Product(beside.map(|axis| Size::tiles(axis.dim, axis.tile)).collect());
            let rows = memory.dim(
                "rows",
                if loops { Size::Filling(Box::new(rows), Box::new(beside)) } else { rows },
            );
            memory.signature.tensors[*tensor].axes[0] = Extent::Dim(rows);
            partials.looping = loops.then_some(rows);
            let followed = Vec::from_iter(
                nest.grid()
                    .into_iter()
                    .filter(|it| !ignored.iter().any(|&axis| *it == Sweep::Grid(axis))),
            );
            let is_covered = accesses(kernel, &[*tensor], |_| true).into_iter().any(|id| {
                let (indices, axes) =
                    (&nest.access(id).indices[1..], &kernel.signature.tensors[*tensor].axes[1..]);
                nest.each_has_its_own(indices)
                    && indices
                        .iter()
                        .zip(axes)
                        .all(|(&index, &axis)| nest.covers_axis(index, axis, &followed))
            });
            memory.cleared[*tensor] = !(loops && is_covered);
        }
        partials
    }

    pub fn is_loop(&self) -> bool {
        self.looping.is_some()
    }
}

/// Turns the additions into stores to each program's row.
pub(crate) fn place_rows(kernel: Kernel, partials: &Partials) -> Result<Kernel> {
    let ignored = |tensor| partials.tensors.iter().find(|it| it.0 == tensor).map(|it| &it.1);
    settle(match partials.looping {
        Some(rows) => {
            with_loop(&kernel, &partials.tensors[0].1, rows, &|tensor| ignored(tensor).is_some())?
        }
        None => Rewriter::run(&kernel, "place rows", |r, inst, args| {
            let tensor = inst.op.tensor()?;
            let row = r.b.program_number(ignored(tensor)?.iter().copied());
            r.b.store(
                tensor,
                &[&[row], &args[1..args.len() - 2]].concat(),
                None,
                args[args.len() - 1],
            );
            Some(Values::new())
        })?,
    })
}

/// The kernel with the `ignored` axes as one loop, whose iterations `rows` programs take in turn.
fn with_loop(
    kernel: &Kernel,
    ignored: &[usize],
    rows: DimId,
    is_partial: &dyn Fn(TensorId) -> bool,
) -> Result<Kernel> {
    let (mut r, own) = (Rewriter::new(kernel), ignored[0]);
    let b = &mut r.b;
    ignored.iter().for_each(|&axis| b.kernel.grid[axis] = None);
    b.kernel.grid[own] = Some(GridAxis { dim: rows, tile: 1 });
    let counts = Vec::from_iter(
        ignored.iter().filter_map(|&axis| kernel.grid[axis]).map(|it| b.tiles(it.dim, it.tile)),
    );
    let (row, step) = (b.op(Op::ProgramId(own), &[]), b.dim(rows));
    let all = counts[1..].iter().fold(counts[0], |all, &count| b.mul(all, count));
    let (mut rest, mut ids) = (b.open_loop(&[])[0], [None; 3]);
    for (&axis, &count) in ignored.iter().zip(&counts) {
        ids[axis] = Some(if Some(&axis) == ignored.last() {
            rest
        } else {
            b.binary(BinaryOp::Rem, rest, count)
        });
        rest = b.div(rest, count);
    }
    let (mut sums, mut next) = (Vec::new(), Vec::new());
    r.inline(Kernel::BODY, &[], &mut |r, inst, args| match inst.op {
        Op::ProgramId(axis) => ids[axis].map(|id| Values::from_elem(id, 1)),
        Op::Atomic { tensor, .. } if is_partial(tensor) => {
            let term = args[args.len() - 1];
            let sum = r.b.add_param(r.b.kernel.ty(term).clone());
            next.push(r.b.add(sum, term));
            sums.push((tensor, inst));
            Some(Values::new())
        }
        _ => None,
    });
    let body = r.b.close(&next);
    let zeros = Vec::from_iter(r.b.types(&next).iter().map(|ty| r.b.zeros(ty)));
    let totals = r.b.push(Op::For, &[&[row, all, step], &zeros[..]].concat(), &[body]);
    for ((tensor, inst), total) in sums.into_iter().zip(totals) {
        let indices =
            r.recompute(&inst.args[1..inst.args.len() - 2], &[], &|_| true, &mut |_, _, _| None);
        r.b.loc = inst.loc;
        r.b.store(tensor, &[&[row], &indices[..]].concat(), None, total);
    }
    r.b.finish("loop over programs")
}

/// The kernel that adds the rows of `sums`, and `rest` if there is one, into `gradient`. All are dense.
pub(super) fn total(
    like: &Kernel,
    sums: TensorId,
    rest: Option<TensorId>,
    gradient: TensorId,
    memory: &mut Memory,
) -> Result<Kernel> {
    let [own, shape] = [sums, gradient].map(|tensor| memory.signature.tensors[tensor].clone());
    let len = memory.dim(
        &format!("{}_len", shape.name),
        Size::Product(shape.axes.iter().map(|&it| Size::Of(it)).collect()),
    );
    let rows = if own.axes.len() > shape.axes.len() { own.axes[0] } else { Extent::Fixed(1) };
    let mut flat = |tensor: TensorId, axes: &[Extent]| {
        let TensorParam { name, elem, .. } = memory.signature.tensors[tensor].clone();
        memory.tensor(&format!("{name}_flat"), elem, axes.into(), Role::Reshaped(tensor))
    };
    let line = [Extent::Dim(len)];
    let (sums, rest, gradient) =
        (flat(sums, &[rows, line[0]]), rest.map(|it| flat(it, &line)), flat(gradient, &line));

    let [step, tile] = if let Extent::Dim(_) = rows { SUMMED_TILE } else { [1, CAST_TILE] };
    let mut b = Builder::new(Kernel {
        grid: [Some(GridAxis { dim: len, tile }), None, None],
        files: like.files.clone(),
        ..Kernel::new(Signature::default())
    });
    memory.share(&mut b);
    let (start, lanes) = (b.program_start(0, tile), b.op(Op::Arange(tile), &[]));
    let columns = b.add(start, lanes);
    let zeros = b.zeros(&Type::new(own.elem, &[1, tile]));
    let bounds = [b.index(0), b.extent(sums, 0), b.index(step as i64)];
    let params = b.open_loop(&[zeros]);
    let lanes = b.positions(&[step, tile], 0);
    let place = [b.add(params[0], lanes), b.reshape(columns, &[1, tile])];
    let loaded = b.load(sums, &place);
    let term = b.reduce(BinaryOp::Add, loaded, 0);
    let next = b.add(params[1], term);
    let total = b.close_loop(bounds, &[zeros], &[next])[0];
    let mut total = b.reshape(total, &[tile]);
    if let Some(rest) = rest {
        let rest = b.load(rest, &[columns]);
        let rest = b.cast(rest, own.elem);
        total = b.add(total, rest);
    }
    b.store(gradient, &[columns], None, total);
    b.finish("total")
}

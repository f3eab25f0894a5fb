//! Brings a traced kernel into the forms that differentiation starts from.

use super::analysis::{Atom, Nest, Sweep};
use super::memory::{Memory, Role, Size};
use super::prune::{accessed, is_write};
use crate::{
    GradientOp, GridAxis, Inst, InstId, Kernel, Op, Result, Rewriter, Table, TensorId, Values,
    remove_dead_code,
};

/// Gives a grid that the launch names extents of its own, so that every derived kernel sizes its grid.
/// `axes` says which have other than one program.
pub(super) fn size_grid(kernel: &Kernel, axes: [bool; 3], memory: &mut Memory) -> Kernel {
    let mut kernel = kernel.clone();
    let programs = |axis: usize, memory: &mut Memory| {
        memory.dim(&format!("programs_{axis}"), Size::Grid(axis))
    };
    kernel.grid =
        [0, 1, 2].map(|axis| axes[axis].then(|| GridAxis { dim: programs(axis, memory), tile: 1 }));
    // In `program_id * B + arange(B)`, a program takes a tile of `B` positions.
    let (nest, mut tiles) = (Nest::of(&kernel), [None; 3]);
    for form in kernel.values.iter().map(|(value, _)| nest.form(value)) {
        if let [(Atom::Program(axis), by), (Atom::Lane { len, .. }, 1)] = form.terms[..]
            && by == len as i64
        {
            tiles[axis].get_or_insert(len);
        }
    }
    for (axis, tile) in (0..3).filter_map(|axis| Some((axis, tiles[axis]?))) {
        let dim = memory.dim(&format!("positions_{axis}"), Size::Grid(axis).times(tile));
        kernel.grid[axis] = Some(GridAxis { dim, tile });
    }
    kernel.signature = memory.signature.clone();
    kernel
}

/// The kernel that runs: without what it says of gradients.
pub fn without_rules(kernel: &Kernel) -> Result<Kernel> {
    let plain = Rewriter::run(kernel, "remove rules", |_, inst, args| match inst.op {
        Op::Gradient(op) => {
            Some(Values::from_elem(args[usize::from(op == GradientOp::Through)], 1))
        }
        _ => None,
    });
    remove_dead_code(&plain?)
}

/// For each tensor that the kernel reads and writes, a saved copy of what it held before.
pub(super) fn copies(kernel: &Kernel, memory: &mut Memory) -> Table<TensorId, Option<TensorId>> {
    let read = accessed(kernel, |inst| matches!(inst.op, Op::Load(_)));
    let mut copies = Table::default();
    for (tensor, _) in kernel.signature.tensors.iter().filter(|(id, it)| it.mutable && read[*id]) {
        copies[tensor] = Some(memory.tensor_like(tensor, ["", "_before"], None, Role::Saved));
    }
    copies
}

/// Makes each load that finds a tensor as it was before the launch read its copy.
pub(super) fn load_copies(kernel: &Kernel, copies: &Table<TensorId, Option<TensorId>>) -> Kernel {
    let (nest, mut redirected) = (Nest::of(kernel), kernel.clone());
    let mut accesses = Vec::<(InstId, &Inst)>::new();
    kernel.walk(Kernel::BODY, &mut |id, inst| {
        accesses.extend(
            inst.op.tensor().filter(|&tensor| copies[tensor].is_some()).map(|_| (id, inst)),
        );
    });
    for (at, &(load, inst)) in accesses.iter().enumerate() {
        let Op::Load(tensor) = inst.op else { continue };
        let mut writes = accesses
            .iter()
            .enumerate()
            .filter(|(_, it)| it.1.op.tensor() == Some(tensor) && is_write(it.1));
        let is_unaffected = writes.all(|(other, &(write, _))| {
            let shared = nest.loops(load).into_iter().filter(|it| nest.loops(write).contains(it));
            let (shared, all) =
                (Vec::from_iter(shared), [nest.loops(load), nest.loops(write)].concat());
            let forms =
                |id| Vec::from_iter(nest.access(id).indices.iter().map(|&it| nest.form(it)));
            let is_in_step = || {
                forms(load) == forms(write)
                    && nest.is_distinct(write, &all)
                    && are_counted(kernel, &all)
            };
            at < other && (shared.is_empty() || is_in_step())
                || nest.are_disjoint(load, write, nest.bits(&all))
        });
        if let Some(copy) = copies[tensor].filter(|_| is_unaffected) {
            redirected.insts[load].op = Op::Load(copy);
        }
    }
    redirected
}

pub(super) fn are_counted(kernel: &Kernel, loops: &[Sweep]) -> bool {
    loops.iter().all(|&sweep| matches!(sweep, Sweep::Loop(id) if kernel.insts[id].op == Op::For))
}

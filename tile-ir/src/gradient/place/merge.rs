//! Joins all additions to one gradient into the last, so that each element is written once.
//!
//! The last is the *host*. It computes each of the others at its own elements:
//!
//! | The other's index on an axis | It is computed |
//! |---|---|
//! | The same, perhaps in an earlier loop over the same tiles | As it is |
//! | Shifted by a constant, as in a stencil | At the positions shifted back |
//! | One position, as a label's is | As it is, and counts where the host's index equals that |

use super::only;
use crate::gradient::analysis::{Atom, Nest, Spans, Sweep};
use crate::gradient::prune::settle;
use crate::gradient::reverse::accesses;
use crate::*;

struct Guest {
    id: InstId,
    /// Its loop, if it is in one that is not the host's.
    own_loop: Option<InstId>,
    /// How far it is ahead of the host along each grid axis.
    shifts: [i64; 3],
    /// The axes of the tensor on which it picks a position.
    picks: Vec<usize>,
    /// The shape in which its values lie along the host's.
    shape: Shape,
}

/// The kernel with one addition to `tensor`, if its several can be joined.
pub(super) fn merge(kernel: &Kernel, tensor: TensorId) -> Result<Option<Kernel>> {
    let (nest, mut sites) = (Nest::of(kernel), accesses(kernel, &[tensor], |_| true));
    // Of the shifted ones, the host must be the one that is not.
    let host = sites.iter().rposition(|&id| nest.covers(id)).or(sites.len().checked_sub(1));
    let Some(host) = host.filter(|_| sites.len() > 1).map(|at| sites.remove(at)) else {
        return Ok(None);
    };
    let Some(guests) = sites.iter().map(|&id| guest(&nest, host, id)).collect::<Option<Vec<_>>>()
    else {
        return Ok(None);
    };
    let shifted = Vec::from_iter(
        (0..3).filter(|&axis| guests.iter().any(|it| it.shifts[axis] != 0)).map(Sweep::Grid),
    );
    if !shifted.is_empty() {
        let alone = settle(only(kernel, |id| kernel.insts[id].op.tensor() == Some(tensor))?)?;
        let nest = Nest::of(&alone);
        let spans = Spans::of(&nest);
        if !shifted.iter().all(|&sweep| spans.is_parallel(sweep)) {
            return Ok(None);
        }
    }

    let spans = Spans::of(&nest);
    let is = |inst: &Inst, id: InstId| std::ptr::eq(inst, &kernel.insts[id]);
    let merged = Rewriter::run(kernel, "merge", |r, inst, args| {
        if !is(inst, host) {
            return sites.iter().any(|&id| is(inst, id)).then(Values::new);
        }
        let mut sum = args[args.len() - 1];
        for guest in &guests {
            let term = guest.at_host(r, &nest, &spans, host);
            sum = r.b.add(sum, term);
        }
        r.b.loc = inst.loc;
        let everywhere = r.b.truth(true);
        Some(r.b.push(
            inst.op.clone(),
            &[&args[..args.len() - 2], &[everywhere, sum]].concat(),
            &[],
        ))
    });
    settle(merged?).map(Some)
}

fn guest(nest: &Nest, host: InstId, id: InstId) -> Option<Guest> {
    let (kernel, ours, theirs) = (nest.kernel, nest.access(id), nest.access(host));
    let (around, sweeps) = (nest.around(id), nest.sweeps(host));
    let host_loop = nest.around(host).first().map(|it| it.0);
    let is_for = |it: InstId| kernel.insts[it].op == Op::For;
    let bounds =
        |it: InstId| Vec::from_iter(kernel.insts[it].args[..3].iter().map(|&it| nest.form(it)));
    let (own_loop, is_outside) = match (&around[..], &nest.around(host)[..]) {
        (ours, theirs) if ours == theirs => (None, false),
        (&[(own, _)], &[(other, _)])
            if is_for(own) && is_for(other) && bounds(own) == bounds(other) =>
        {
            (Some(own), false)
        }
        ([], &[(other, _)]) if is_for(other) => (None, true),
        _ => return None,
    };
    // It must need nothing that a loop carries, and nothing that comes of the host's loop.
    let needed = crate::uses::upstream(kernel, &kernel.insts[id].args, |_| false);
    let carried =
        own_loop.map_or(&[][..], |own| &kernel.regions[kernel.insts[own].regions[0]].params[1..]);
    let inputs =
        needed.iter().chain([&id]).flat_map(|&it| crate::uses::inputs(kernel, &kernel.insts[it]));
    if inputs.into_iter().any(|input| carried.contains(&input))
        || host_loop.is_some_and(|it| needed.contains(&it))
    {
        return None;
    }

    let (from, to) = (kernel.common_shape(ours.indices), kernel.common_shape(theirs.indices));
    let mut guest = Guest {
        id,
        own_loop,
        shifts: [0; 3],
        picks: Vec::new(),
        shape: Shape::from_elem(1, to.len()),
    };
    let mut lanes = Vec::new();
    for (axis, (&own, &other)) in ours.indices.iter().zip(theirs.indices).enumerate() {
        let (mut form, wanted) = (nest.form(own), nest.form(other));
        let is_lane = |atom| matches!(atom, Atom::Lane { .. });
        let paired = match (&form.part(is_lane).terms[..], &wanted.part(is_lane).terms[..]) {
            (
                &[(Atom::Lane { axis: from, len }, _)],
                &[(lane @ Atom::Lane { axis: to, len: other }, _)],
            ) if len == other => Some((from, to, lane)),
            _ => None,
        };
        for (atom, _) in &mut form.terms {
            match (*atom, paired, host_loop) {
                (Atom::Lane { .. }, Some((.., lane)), _) => *atom = lane,
                (Atom::Counter(it), _, Some(other)) if Some(it) == own_loop => {
                    *atom = Atom::Counter(other)
                }
                _ => {}
            }
        }
        form.terms.sort();
        let covers =
            nest.covers_axis(other, kernel.signature.tensors[ours.tensor].axes[axis], &sweeps);
        let along = (0..3).find(|&it| nest.follow(&[other], Sweep::Grid(it)));
        match (form.plus(&wanted, -1).as_number(), along) {
            (Some(0), _) => {}
            (Some(shift), Some(along)) if covers => guest.shifts[along] = shift,
            (_, None) if covers => {
                guest.picks.push(axis);
                continue;
            }
            _ => return None,
        }
        lanes.extend(paired.map(|(from, to, _)| (from, to)));
    }
    // Each of its elements must meet exactly one of the host's.
    let long = Vec::from_iter((0..from.len()).filter(|&axis| from[axis] > 1));
    lanes.sort();
    let is_in_line = lanes.iter().map(|it| it.0).eq(long) && lanes.is_sorted_by(|a, b| a.1 < b.1);
    let is_same = own_loop.is_none() && ours.indices == theirs.indices && !is_outside;
    let picks_once = |&axis: &usize| {
        own_loop.is_none()
            && (is_outside
                || !nest.loops(host).iter().any(|&it| nest.follow(&[theirs.indices[axis]], it)))
    };
    let meets_once = guest.picks.is_empty() && !is_outside
        || nest.covers(host) && guest.picks.iter().all(picks_once);
    lanes.iter().for_each(|&(own, other)| guest.shape[other] = from[own]);
    if is_same {
        guest.shape = to;
    }
    let shifts_once = guest.shifts == [0; 3] || nest.covers(host);
    (is_same || is_in_line && meets_once && shifts_once).then_some(guest)
}

impl Guest {
    /// What it adds to the host's elements.
    fn at_host(&self, r: &mut Rewriter, nest: &Nest, spans: &Spans, host: InstId) -> Value {
        let (old, access, theirs) = (r.old, nest.access(self.id), nest.access(host));
        let counter = |id: InstId| old.regions[old.insts[id].regions[0]].params[0];
        let substitutes = Vec::from_iter(
            self.own_loop.map(|own| (counter(own), r.get(counter(nest.around(host)[0].0)))),
        );
        let wanted = Vec::from_iter(
            self.picks.iter().map(|&axis| access.indices[axis]).chain([access.values[0]]),
        );
        // Instructions are numbered in order, and what comes after the host has not been copied yet.
        let is_stale = |id: InstId| {
            id > host
                || self.own_loop.is_some_and(|own| nest.around(id).iter().any(|it| it.0 == own))
        };
        let is_shifted = |inst: &Inst| {
            spans.span(inst).and_then(|(sweep, ..)| match sweep {
                Sweep::Grid(axis) => Some(self.shifts[axis]).filter(|&shift| shift != 0),
                Sweep::Loop(_) => None,
            })
        };
        let stale = |id: InstId| {
            is_stale(id) || self.shifts != [0; 3] && matches!(old.insts[id].op, Op::ProgramId(_))
        };
        let mut values = r.recompute(&wanted, &substitutes, &stale, &mut |r, inst, args| {
            let shift = is_shifted(inst)?;
            let positions = r.b.op(inst.op.clone(), args);
            Some(Values::from_elem(r.b.with(BinaryOp::Sub, positions, shift as f64), 1))
        });
        let (indices, b) = (r.get_all(theirs.indices), &mut r.b);
        let from = old.common_shape(access.indices);
        for value in &mut values {
            let whole = b.broadcast(*value, &from);
            *value = b.reshape(whole, &self.shape);
        }
        let mut term = values[self.picks.len()];
        for (&axis, &picked) in self.picks.iter().zip(&values) {
            let is_picked = b.compare(CompareOp::Eq, indices[axis], picked);
            term = b.only_if(is_picked, term);
        }
        // Only the positions that some program has count.
        for (along, sized) in
            (0..3).filter(|&it| self.shifts[it] != 0).filter_map(|it| Some((it, old.grid[it]?)))
        {
            let Some(axis) =
                theirs.indices.iter().position(|&it| nest.follow(&[it], Sweep::Grid(along)))
            else {
                continue;
            };
            let (position, count) = (
                b.with(BinaryOp::Sub, indices[axis], self.shifts[along] as f64),
                b.tiles(sized.dim, sized.tile),
            );
            let end = b.with(BinaryOp::Mul, count, sized.tile as f64);
            let exists = if self.shifts[along] > 0 {
                b.test(CompareOp::Ge, position, 0.0)
            } else {
                b.compare(CompareOp::Lt, position, end)
            };
            term = b.only_if(exists, term);
        }
        term
    }
}

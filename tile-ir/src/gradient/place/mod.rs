//! Takes the atomics out of a reversed kernel, wherever the indices of its additions allow.
//!
//! | The additions to a gradient | Become |
//! |---|---|
//! | Several that can be computed at one's elements | That one: see `merge` |
//! | Distinct across programs and iterations | Stores |
//! | In a loop, and the same for some programs | A kernel of their own: see `exchange` |
//! | Outside all loops, and the same for some programs | Rows that a last kernel adds: see `partial` |
//! | Rows of a narrow float that data picks | Linked lists: see `lists` |
//! | Any others | Atomics, in at least `f32` |
//!
//! A few that overlap, but could each be stored, go to planes of a scratch tensor that a last kernel adds.

mod exchange;
mod lists;
mod merge;
mod orient;
pub(super) mod partial;

use super::analysis::{Nest, Spans, Sweep, is_view};
use super::kept::Kept;
use super::memory::{Memory, Role};
use super::prune::{accessed, is_write, settle};
use super::reverse::accesses;
use super::source::are_counted;
use super::step::Step;
use crate::*;
use exchange::Exchange;
use lists::Gathered;

/// More planes would cost more than atomics do.
const MAX_PLANES: usize = 4;

/// A gradient to which the reversed kernel adds.
pub(super) struct Target {
    pub gradient: TensorId,
    /// What stands for it in that kernel: a tensor of its shape, in at least `f32`.
    pub sum: TensorId,
    /// What remains of a consumed seed, which belongs to the gradient too.
    pub rest: Option<TensorId>,
}

#[derive(Clone, Debug, PartialEq)]
enum Way {
    Stored,
    Exchanged(Exchange),
    /// With the grid axes that it ignores.
    Partial(Vec<Sweep>),
    Listed(Gathered),
    Atomic,
}

#[derive(Clone, Copy)]
struct Destination {
    tensor: TensorId,
    /// Its index on a first axis that the gradient lacks.
    plane: Option<usize>,
}

impl Destination {
    fn place(self, b: &mut Builder, indices: &[Value]) -> Values {
        self.plane
            .map(|plane| b.index(plane as i64))
            .into_iter()
            .chain(indices.iter().copied())
            .collect()
    }

    fn store(self, b: &mut Builder, indices: &[Value], value: Value) {
        let place = self.place(b, indices);
        b.store(self.tensor, &place, None, value);
    }
}

#[derive(Clone)]
struct Site {
    id: InstId,
    way: Way,
    to: Destination,
}

/// The line of a load whose gradient is added atomically, and the tensor that it goes to.
type AtomicSite = (Loc, TensorId);

/// The kernels of a backward pass, and the additions that stay atomic.
pub(super) fn place(
    mut kernel: Kernel,
    targets: &[Target],
    memory: &mut Memory,
) -> Result<(Vec<Step>, Vec<AtomicSite>)> {
    // A kernel with a tape or a consumed seed must run once, and in its order.
    let written = accessed(&kernel, is_write);
    let is_pure = !kernel.insts.iter().any(|(_, inst)| match inst.op {
        Op::Load(tensor) => written[tensor],
        Op::Atomic { op, .. } => op != AtomicOp::Add,
        _ => inst.op == Op::ForEach,
    });
    for target in targets.iter().filter(|_| is_pure) {
        kernel = merge::merge(&kernel, target.sum)?.unwrap_or(kernel);
    }
    let nest = Nest::of(&kernel);
    let mut sites = Vec::new();
    for target in targets {
        sites.extend(decide(&nest, target, is_pure, memory)?);
    }
    sites.sort_by_key(|site| site.id);
    let atomic = sites
        .iter()
        .filter(|it| it.way == Way::Atomic)
        .map(|it| (kernel.insts[it.id].loc, it.to.tensor));
    let (atomic, mut steps) = (Vec::from_iter(atomic), Vec::new());

    let (mut rest, mut left) = (kernel.clone(), sites.clone());
    let handed = handed_over(&nest, &sites, memory);
    if !handed.is_empty() {
        let is_early = |site: &Site| {
            matches!(site.way, Way::Stored | Way::Partial(_)) && !needs_loop(&nest, site.id)
        };
        let early = Vec::from_iter(left.extract_if(.., |site| is_early(site)));
        steps.push(home(&kernel, &early, &handed, false, memory)?);
        rest = loading(&kernel, &handed, &early, memory)?;
        let sums = Vec::from_iter(targets.iter().map(|it| it.sum));
        left.iter_mut().zip(accesses(&rest, &sums, |_| true)).for_each(|(site, id)| site.id = id);
    }

    let (nest, mut exchanges) = (Nest::of(&rest), Vec::<(Exchange, Vec<_>)>::new());
    for Site { id, way, to } in &left {
        if let Way::Exchanged(_) = way {
            let exchange =
                Exchange::of(&nest, *id).expect("loading a value leaves the indices as they were");
            match exchanges.iter_mut().find(|known| known.0 == exchange) {
                Some(known) => known.1.push((*id, *to)),
                None => exchanges.push((exchange, vec![(*id, *to)])),
            }
        }
    }
    let own = Vec::from_iter(
        left.iter().filter(|it| !matches!(it.way, Way::Exchanged(_) | Way::Listed(_))).cloned(),
    );
    steps.push(home(&rest, &own, &[], true, memory)?);
    for (exchange, sites) in exchanges {
        let kernel = exchange.build(&nest, &sites, memory)?;
        mark_covered(&kernel, memory);
        steps.push(Step::tunable(kernel, &[], memory)?);
    }
    for site in &left {
        let Way::Listed(gathered) = site.way else { continue };
        let [link, overflow, owner] = gathered.build(&rest, site.id, site.to.tensor, memory)?;
        let mut link = Step::fixed(link, memory)?;
        link.operands.iter_mut().for_each(|operand| operand.varies = true);
        steps.extend([
            link,
            Step::tunable(overflow, &[], memory)?,
            Step::tunable(owner, &[], memory)?,
        ]);
    }
    for target in targets {
        let own = sites.iter().find(|site| kernel.insts[site.id].op.tensor() == Some(target.sum));
        match (own.map(|site| site.to.tensor), target.rest) {
            (Some(sums), rest) if sums != target.gradient => {
                let total = partial::total(&kernel, sums, rest, target.gradient, memory)?;
                memory.cleared[target.gradient] = false;
                steps.push(Step::tunable(total, &[], memory)?);
            }
            (None, Some(rest)) => {
                let total = partial::total(&kernel, rest, None, target.gradient, memory)?;
                steps.push(Step::tunable(total, &[], memory)?);
            }
            _ => {}
        }
    }
    steps.retain(|step| step.operands.iter().any(|operand| operand.is_written));
    Ok((steps, atomic))
}

/// How each addition to a gradient is made, and where to.
fn decide(nest: &Nest, target: &Target, is_pure: bool, memory: &mut Memory) -> Result<Vec<Site>> {
    let ids = accesses(nest.kernel, &[target.sum], |_| true);
    let (own, sum) = (
        memory.signature.tensors[target.gradient].clone(),
        memory.signature.tensors[target.sum].elem,
    );
    let mut ways = Vec::from_iter(ids.iter().map(|&id| way(nest, id, is_pure)));
    if let (&[id], [Way::Atomic], true) =
        (&ids[..], &ways[..], is_pure && own.elem != sum && target.rest.is_none())
        && let Some(gathered) = Gathered::of(nest, id)?
    {
        memory.cleared[target.gradient] = false;
        return Ok(vec![Site {
            id,
            way: Way::Listed(gathered),
            to: Destination { tensor: target.gradient, plane: None },
        }]);
    }
    let are_apart = ids
        .iter()
        .enumerate()
        .all(|(at, &a)| ids[..at].iter().all(|&b| nest.are_disjoint(a, b, u128::MAX)));
    let are_stored = ways.iter().all(|way| matches!(way, Way::Stored | Way::Exchanged(_)));
    let are_partial =
        are_apart && ways.iter().all(|way| matches!(way, Way::Partial(_)) && *way == ways[0]);
    let mut planes = |count: usize| {
        let axes = [&[Extent::Fixed(count)], &own.axes[..]].concat();
        (axes.len() <= MAX_RANK)
            .then(|| memory.tensor(&format!("{}_sums", own.name), sum, axes, Role::Scratch))
    };
    let is_direct = target.rest.is_none() && are_apart;
    let scratch = match () {
        _ if ids.is_empty() || are_stored && is_direct => None,
        _ if are_stored && (are_apart || ids.len() <= MAX_PLANES) => {
            planes(if are_apart { 1 } else { ids.len() })
        }
        _ if are_partial => planes(1),
        _ => None,
    };
    let mut tensor = scratch.unwrap_or(target.gradient);
    if scratch.is_none() && !(are_stored && is_direct) {
        ways.fill(Way::Atomic);
        if own.elem != sum || target.rest.is_some() {
            tensor = target.sum;
        }
    }
    let is_covered =
        are_apart && ids.iter().zip(&ways).any(|(&id, way)| *way == Way::Stored && nest.covers(id));
    if !ids.is_empty() {
        memory.cleared[tensor] = !is_covered;
    }
    let site = |(at, (id, way)): (usize, (InstId, Way))| Site {
        id,
        way,
        to: Destination { tensor, plane: scratch.map(|_| if are_apart { 0 } else { at }) },
    };
    Ok(ids.iter().copied().zip(ways).enumerate().map(site).collect())
}

fn way(nest: &Nest, id: InstId, is_pure: bool) -> Way {
    let (followed, ignored): (Vec<_>, Vec<_>) =
        nest.grid().into_iter().partition(|&it| nest.follow(nest.access(id).indices, it));
    if are_counted(nest.kernel, &nest.loops(id)) && nest.is_distinct(id, &nest.sweeps(id)) {
        Way::Stored
    } else if nest.around(id).is_empty() && !ignored.is_empty() && nest.is_distinct(id, &followed) {
        Way::Partial(ignored)
    } else {
        Exchange::of(nest, id).filter(|_| is_pure).map_or(Way::Atomic, Way::Exchanged)
    }
}

/// Notes the tensors that a kernel overwrites, which need not be cleared.
pub(super) fn mark_covered(kernel: &Kernel, memory: &mut Memory) {
    let nest = Nest::of(kernel);
    kernel.walk(Kernel::BODY, &mut |id, inst| match inst.op {
        Op::Store(tensor) if nest.covers(id) => memory.cleared[tensor] = false,
        _ => {}
    });
}

/// The kernel with only the writes that pass a test.
fn only(kernel: &Kernel, keeps: impl Fn(InstId) -> bool) -> Result<Kernel> {
    let mut alone = kernel.clone();
    for (region, _) in kernel.regions.iter() {
        alone.regions[region].insts.retain(|&id| !is_write(&kernel.insts[id]) || keeps(id));
    }
    remove_dead_code(&alone)
}

fn needs_loop(nest: &Nest, id: InstId) -> bool {
    let needed = crate::uses::upstream(nest.kernel, &nest.kernel.insts[id].args, |_| false);
    !nest.around(id).is_empty()
        || needed.iter().any(|&it| matches!(nest.kernel.insts[it].op, Op::If | Op::For | Op::While))
}

/// The values that an exchanged loop would compute again in every iteration, such as attention's row sums of
/// `d_out * out`. A first kernel computes them once.
fn handed_over(nest: &Nest, sites: &[Site], memory: &mut Memory) -> Vec<Kept> {
    let (kernel, spans, mut kept) = (nest.kernel, Spans::of(nest), Vec::<Kept>::new());
    let is_outermost = |value| kernel.def_id(value).is_some_and(|id| nest.around(id).is_empty());
    for site in sites {
        let Way::Exchanged(exchange) = &site.way else { continue };
        let wanted = exchange::steering(nest, site.id);
        let inside = crate::uses::upstream(kernel, &wanted, is_outermost);
        let mut pending = Vec::from_iter(
            inside
                .iter()
                .flat_map(|&id| crate::uses::inputs(kernel, &kernel.insts[id]))
                .chain(wanted),
        );
        while let Some(value) = pending.pop() {
            let is_repeated =
                is_outermost(value) && nest.all(&[value]) & nest.bits(&exchange.looped()) != 0;
            let Some(inst) = kernel
                .def(value)
                .filter(|_| is_repeated && kept.iter().all(|it| it.value != value))
            else {
                continue;
            };
            let widens =
                matches!(inst.op, Op::Cast(to) if to.bytes() >= kernel.elem(inst.args[0]).bytes());
            let is_cheap = inst.regions.is_empty()
                && (!kernel.elem(value).is_float() || kernel.ty(value).count() == 1);
            if is_view(kernel, inst) || widens || is_cheap || matches!(inst.op, Op::Load(_)) {
                pending.extend(&inst.args);
            } else {
                kept.extend(Kept::new(
                    value,
                    "handed",
                    Role::Scratch,
                    false,
                    (nest, &spans),
                    memory,
                ));
            }
        }
    }
    kept
}

/// The kernel with the handed values loaded, and without the additions that are `done`.
fn loading(kernel: &Kernel, handed: &[Kept], done: &[Site], memory: &Memory) -> Result<Kernel> {
    let mut r = Rewriter::new(kernel);
    memory.share(&mut r.b);
    for &id in
        kernel.regions[Kernel::BODY].insts.iter().filter(|&&id| done.iter().all(|it| it.id != id))
    {
        r.rewrite(id, &mut |_, _, _| None);
        for kept in handed.iter().filter(|kept| kernel.def_id(kept.value) == Some(id)) {
            let loaded = kept.load(&mut r.b);
            r.bind(&[kept.value], &[loaded]);
        }
    }
    settle(r.b.finish("load handed values")?)
}

/// The kernel on the forward grid that makes these additions and stores the `handed` values. The `main` one
/// also keeps the writes that are no additions to a sum.
fn home(
    kernel: &Kernel,
    sites: &[Site],
    handed: &[Kept],
    is_main: bool,
    memory: &mut Memory,
) -> Result<Step> {
    let mut r = Rewriter::new(kernel);
    memory.share(&mut r.b);
    r.inline(Kernel::BODY, &[], &mut |r, inst, args| {
        let Some(site) = sites.iter().find(|site| std::ptr::eq(inst, &kernel.insts[site.id]))
        else {
            let is_addition = matches!(inst.op, Op::Atomic { op: AtomicOp::Add, .. });
            return (is_addition || is_write(inst) && !is_main).then(Values::new);
        };
        let (indices, rest) = args.split_at(args.len() - 2);
        if site.way == Way::Stored {
            site.to.store(&mut r.b, indices, rest[1]);
        } else {
            let place = site.to.place(&mut r.b, indices);
            r.b.atomic(AtomicOp::Add, site.to.tensor, &place, rest);
        }
        Some(Values::new())
    });
    for kept in handed {
        let value = r.get(kept.value);
        kept.store(&mut r.b, value);
    }
    let mut partial = Vec::from_iter(
        sites.iter().filter(|it| matches!(it.way, Way::Partial(_))).map(|it| it.to.tensor),
    );
    partial.sort();
    partial.dedup();
    Step::tunable(r.b.finish("place")?, &partial, memory)
}

//! Which values are used, and from where.

use crate::{Inst, InstId, Kernel, RegionId, Table, Value};
use rustc_hash::FxHashSet;

/// How many operands and yields name each value.
pub(crate) fn use_counts(kernel: &Kernel) -> Table<Value, usize> {
    let mut counts = Table::<Value, usize>::default();
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        let yields = inst.regions.iter().flat_map(|&region| &kernel.regions[region].yields);
        inst.args.iter().chain(yields).for_each(|&value| counts[value] += 1);
    });
    counts
}

/// The values from outside a region that it uses, some perhaps more than once.
pub fn captures(kernel: &Kernel, region: RegionId) -> Vec<Value> {
    let mut defined: FxHashSet<Value> = kernel.regions[region].params.iter().copied().collect();
    let mut used = kernel.regions[region].yields.to_vec();
    kernel.walk(region, &mut |_, inst| {
        defined.extend(&inst.results);
        used.extend(&inst.args);
        for &inner in &inst.regions {
            defined.extend(&kernel.regions[inner].params);
            used.extend(&kernel.regions[inner].yields);
        }
    });
    used.retain(|value| !defined.contains(value));
    used
}

/// An instruction's operands, and what its regions use from outside.
pub(crate) fn inputs(kernel: &Kernel, inst: &Inst) -> Vec<Value> {
    let captured = inst.regions.iter().flat_map(|&region| captures(kernel, region));
    inst.args.iter().copied().chain(captured).collect()
}

/// The instructions that some values are computed from, each after those that it uses. The search ends at
/// the parameters of regions, and at the values that are `given`.
pub(crate) fn upstream(
    kernel: &Kernel,
    values: &[Value],
    given: impl Fn(Value) -> bool,
) -> Vec<InstId> {
    let definer = |&value: &Value| kernel.def_id(value).filter(|_| !given(value));
    let mut pending = Vec::from_iter(values.iter().rev().filter_map(definer).map(|id| (id, false)));
    let (mut seen, mut order) = (FxHashSet::default(), Vec::new());
    while let Some((id, has_inputs)) = pending.pop() {
        if has_inputs {
            order.push(id);
        } else if seen.insert(id) {
            pending.push((id, true));
            let inputs = inputs(kernel, &kernel.insts[id]);
            pending.extend(inputs.iter().rev().filter_map(definer).map(|id| (id, false)));
        }
    }
    order
}

/// Whether none of a region's instructions has a region of its own.
pub(crate) fn is_straight(kernel: &Kernel, region: RegionId) -> bool {
    kernel.regions[region].insts.iter().all(|&inst| kernel.insts[inst].regions.is_empty())
}

//! Which values are used, and from where.

use crate::{Kernel, RegionId, Table, Value};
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

/// Whether none of a region's instructions has a region of its own.
pub(crate) fn is_straight(kernel: &Kernel, region: RegionId) -> bool {
    kernel.regions[region].insts.iter().all(|&inst| kernel.insts[inst].regions.is_empty())
}

//! Computes nodes: lists them, finds the plan for that listing, and runs it or replays its graph.

mod explain;
mod plan;
mod replay;

pub use explain::explain;
pub use plan::Plan;

use crate::fuse::{Listing, Structure};
use crate::graph::{Node, lock};
use rustc_hash::FxHashMap;
use std::sync::{Arc, LazyLock, Mutex};
use tile::Result;

/// A plan is made again in well under a millisecond for each kernel, and compiles nothing then.
const MAX_PLANS: usize = 256;
/// Each graph holds memory.
const MAX_PLANS_WITH_GRAPHS: usize = 8;
/// A longer chain of operations is computed as it is made, which bounds the memory of a loop that never looks.
const MAX_DEPTH: u32 = 500;

#[derive(Default)]
struct Plans {
    /// Each with the time of its last use.
    known: FxHashMap<Structure, (Arc<Plan>, u64)>,
    time: u64,
}

static PLANS: LazyLock<Mutex<Plans>> = LazyLock::new(Mutex::default);

impl Plans {
    /// Drops the least recent of the plans that pass a test, if there are too many.
    fn trim(&mut self, most: usize, passes: impl Fn(&Plan) -> bool) {
        let times = Vec::from_iter(self.known.values().filter(|it| passes(&it.0)).map(|it| it.1));
        if let Some(&oldest) = times.iter().min().filter(|_| times.len() > most) {
            self.known.retain(|_, it| it.1 != oldest);
        }
    }
}

fn plan(listing: &Listing) -> Result<Arc<Plan>> {
    let mut plans = lock(&PLANS);
    plans.time += 1;
    let time = plans.time;
    if let Some((plan, used)) = plans.known.get_mut(&listing.structure) {
        *used = time;
        return Ok(plan.clone());
    }
    let plan = Arc::new(Plan::new(&listing.structure, false)?);
    plans.known.insert(listing.structure.clone(), (plan.clone(), time));
    plans.trim(MAX_PLANS, |_| true);
    plans.trim(MAX_PLANS_WITH_GRAPHS, Plan::may_replay);
    Ok(plan)
}

/// Lets go of the graphs that repeated steps replay, and of the arrays that those hold. Kernels stay compiled.
pub fn clear_cache() {
    let plans = Vec::from_iter(lock(&PLANS).known.drain());
    drop(plans);
}

/// Gives each node its value, in as few kernels as it can for all together.
pub fn evaluate(nodes: &[Node]) -> Result<()> {
    compute(nodes, false)
}

fn compute(nodes: &[Node], keeps_held: bool) -> Result<()> {
    if nodes.iter().all(|node| node.value().is_some()) {
        return Ok(());
    }
    let listing = Listing::new(nodes, &[], keeps_held)?;
    let values = plan(&listing)?.run(&listing, &[])?;
    listing
        .structure
        .outputs
        .iter()
        .zip(values)
        .for_each(|(&at, values)| listing.nodes[at].settle(values));
    Ok(())
}

/// The same node, which is computed if it ends a long chain.
pub fn bounded(node: Node) -> Node {
    if node.depth() < MAX_DEPTH || node.is_abstract() || node.is_traced() || node.device().is_none()
    {
        return node;
    }
    compute(std::slice::from_ref(&node), true).map_or_else(Node::failed, |()| node)
}

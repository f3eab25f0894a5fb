//! Changes a kernel in place. Unlike a rewrite, that keeps the ids, and so the layouts.

use tile_ir::{
    Def, Id, Inst, InstId, Kernel, Loc, Op, PipelineStep, RegionId, ScheduledOp, Value, ValueData,
    result_types,
};

/// A new instruction, which is in no region yet.
pub fn create(kernel: &mut Kernel, op: Op, args: &[Value], loc: Loc) -> InstId {
    let id = InstId::new(kernel.insts.len());
    let types = result_types(kernel, &op, args, &[]).expect("a pass builds well-typed operations");
    let define = |(index, ty)| kernel.values.push(ValueData { ty, def: Def::Result(id, index) });
    let results = types.into_iter().enumerate().map(define).collect();
    kernel.insts.push(Inst { op, args: args.into(), results, regions: Default::default(), loc })
}

/// One entry in the new list of a region's instructions.
#[derive(Clone)]
pub enum Entry {
    Old(InstId),
    /// It takes and gives nothing.
    New(ScheduledOp, Loc),
}

impl Entry {
    pub fn step(step: PipelineStep, pipeline: usize, loc: Loc) -> Entry {
        Entry::New(ScheduledOp::Pipeline(step, pipeline), loc)
    }
}

/// Gives some regions new lists of instructions.
pub fn replace_lists(kernel: &mut Kernel, lists: Vec<(RegionId, Vec<Entry>)>) {
    for (region, entries) in lists {
        let place = |entry| match entry {
            Entry::Old(id) => id,
            Entry::New(op, loc) => create(kernel, Op::Scheduled(op), &[], loc),
        };
        let insts = entries.into_iter().map(place).collect();
        kernel.regions[region].insts = insts;
    }
}

/// Puts an instruction into a region, this far after `anchor`: 0 is just before it.
pub fn insert(
    kernel: &mut Kernel,
    region: RegionId,
    (anchor, after): (InstId, usize),
    new: InstId,
) {
    let insts = &mut kernel.regions[region].insts;
    let position = insts.iter().position(|&id| id == anchor).expect("the anchor is in the region");
    insts.insert(position + after, new);
}

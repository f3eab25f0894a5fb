//! Where each instruction stands: its region, the instruction that owns that, and its place in a walk.

use std::ops::RangeInclusive;
use tile_ir::{Def, Inst, InstId, Kernel, Op, RegionId, Table, Value};

pub struct Nesting<'a> {
    kernel: &'a Kernel,
    regions: Table<InstId, Option<RegionId>>,
    owners: Table<RegionId, Option<InstId>>,
    /// Each instruction's place in a walk, and that of the last one that it holds.
    places: Table<InstId, (usize, usize)>,
}

pub fn is_loop(inst: &Inst) -> bool {
    matches!(inst.op, Op::For | Op::While)
}

pub fn is_control(inst: &Inst) -> bool {
    matches!(inst.op, Op::If | Op::For | Op::While)
}

/// Whether an instruction in a region, at any depth, is wanted.
pub fn holds(kernel: &Kernel, region: RegionId, is_wanted: impl Fn(&Inst) -> bool) -> bool {
    let mut found = false;
    kernel.walk(region, &mut |_, inst| found |= is_wanted(inst));
    found
}

/// The kernel's instructions that are wanted, in program order.
pub fn find_all(kernel: &Kernel, is_wanted: impl Fn(&Inst) -> bool) -> Vec<InstId> {
    let mut found = Vec::new();
    kernel.walk(Kernel::BODY, &mut |id, inst| found.extend(is_wanted(inst).then_some(id)));
    found
}

/// Whether an instruction, or one that it holds, is wanted.
pub fn is_or_holds(kernel: &Kernel, inst: &Inst, is_wanted: impl Fn(&Inst) -> bool) -> bool {
    is_wanted(inst) || inst.regions.iter().any(|&region| holds(kernel, region, &is_wanted))
}

/// The instructions of one iteration: those of a loop's body and of its branches, but not of inner loops.
pub fn iteration(kernel: &Kernel, body: RegionId) -> Vec<InstId> {
    let mut found = Vec::new();
    for &id in &kernel.regions[body].insts {
        found.push(id);
        if kernel.insts[id].op == Op::If {
            found.extend(kernel.insts[id].regions.iter().flat_map(|&arm| iteration(kernel, arm)));
        }
    }
    found
}

/// A loop's carried values: the initial ones, the parameters and the next ones.
pub fn carried<'a>(kernel: &'a Kernel, inst: &'a Inst) -> [&'a [Value]; 3] {
    let body = &kernel.regions[inst.regions[0]];
    [&inst.args, &body.params, &body.yields].map(|all| &all[all.len() - inst.results.len()..])
}

impl<'a> Nesting<'a> {
    pub fn of(kernel: &'a Kernel) -> Self {
        let (regions, owners, places) = (Table::default(), Table::default(), Table::default());
        let mut nesting = Nesting { kernel, regions, owners, places };
        nesting.number(Kernel::BODY, &mut 0);
        nesting
    }

    fn number(&mut self, region: RegionId, clock: &mut usize) {
        for &id in &self.kernel.regions[region].insts {
            *clock += 1;
            let first = *clock;
            self.regions[id] = Some(region);
            for &inner in &self.kernel.insts[id].regions {
                self.owners[inner] = Some(id);
                self.number(inner, clock);
            }
            self.places[id] = (first, *clock);
        }
    }

    pub fn region(&self, inst: InstId) -> RegionId {
        self.regions[inst].unwrap_or(Kernel::BODY)
    }

    /// The region that defines a value.
    pub fn home(&self, value: Value) -> RegionId {
        match self.kernel.values[value].def {
            Def::Result(inst, _) => self.region(inst),
            Def::Param(region, _) => region,
        }
    }

    pub fn owner(&self, region: RegionId) -> Option<InstId> {
        self.owners[region]
    }

    /// Whether a program runs at most one of the two, since they are in the two arms of a branch outside all loops.
    pub fn are_exclusive(&self, first: InstId, second: InstId) -> bool {
        let separates = |branch: InstId| match self.kernel.insts[branch].regions[..] {
            [then, otherwise] => {
                let is_in = |inst, arm| self.holder(inst, arm).is_some();
                is_in(first, then) && is_in(second, otherwise)
                    || is_in(first, otherwise) && is_in(second, then)
            }
            _ => false,
        };
        self.ancestors(first).any(|branch| separates(branch) && self.loops(branch).next().is_none())
    }

    /// The instructions around this one, innermost first.
    pub fn ancestors(&self, inst: InstId) -> impl Iterator<Item = InstId> + '_ {
        let parent = |&inst: &InstId| self.owner(self.region(inst));
        std::iter::successors(parent(&inst), parent)
    }

    /// Whether it is in the closure of a `ForEach`, where each thread has scalars of its own.
    pub fn is_per_element(&self, inst: InstId) -> bool {
        self.ancestors(inst).any(|outer| self.kernel.insts[outer].op == Op::ForEach)
    }

    /// The loops around an instruction, innermost first.
    pub fn loops(&self, inst: InstId) -> impl Iterator<Item = InstId> + '_ {
        self.ancestors(inst).filter(|&id| is_loop(&self.kernel.insts[id]))
    }

    /// The places in a walk of an instruction and of all that it holds.
    pub fn places(&self, inst: InstId) -> RangeInclusive<usize> {
        self.places[inst].0..=self.places[inst].1
    }

    /// Whether a value is defined in the regions of an instruction.
    pub fn is_inside(&self, value: Value, outer: InstId) -> bool {
        let owner = self.owner(self.home(value));
        owner.is_some_and(|owner| self.places(outer).contains(self.places(owner).start()))
    }

    /// The instruction of a region that is this one or holds it.
    pub fn holder(&self, inst: InstId, region: RegionId) -> Option<InstId> {
        [inst].into_iter().chain(self.ancestors(inst)).find(|&id| self.region(id) == region)
    }
}

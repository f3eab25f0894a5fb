//! Runs a scalar region on all lanes at once.
//!
//! Nothing in such a region has an effect or can trap, so lanes that part at a branch take both ways and
//! then select. A loop goes on while any lane is in it, and the others keep their values.

use super::Lowering;
use crate::mlir::emit::Val;
use std::mem::replace;
use tile_ir::{Inst, Op, RegionId};

/// An arm of more instructions than this is jumped over when no lane takes it.
const MAX_EAGER_ARM: usize = 8;

impl<'a, 'c> Lowering<'a, 'c> {
    /// What a scalar region yields, with as many lanes as its arguments have.
    pub(super) fn call(&mut self, region: RegionId, args: &[Val<'c>]) -> Vec<Val<'c>> {
        let lanes = args.iter().fold(self.region_lanes, |most, arg| most.max(arg.lanes));
        let outer = replace(&mut self.region_lanes, lanes);
        let yields = self.run_lanes(region, args, self.alive);
        self.region_lanes = outer;
        yields
    }

    /// A region that accesses memory runs on one element after another, as the program's own scalar code does.
    pub(super) fn for_each(&mut self, inst: &'a Inst) {
        let (body, shape) = (&self.kernel.regions[inst.regions[0]], self.shape(inst.results[0]));
        self.fill_results(inst, |this, buffers| {
            this.scratch.enter_loop();
            this.sweep(shape, None, &mut |this, point| {
                let args = this.elements(&inst.args, point);
                this.bind(&body.params, &args);
                this.region(inst.regions[0]);
                this.put_each(buffers, point, &this.scalars(&body.yields));
            });
            this.scratch.leave_loop();
        });
    }

    fn spread(&self, vals: &[Val<'c>]) -> Vec<Val<'c>> {
        vals.iter().map(|&val| self.e.splat(val, self.region_lanes)).collect()
    }

    fn run_lanes(&mut self, region: RegionId, args: &[Val<'c>], alive: Val<'c>) -> Vec<Val<'c>> {
        let (kernel, outer) = (self.kernel, replace(&mut self.alive, alive));
        let region = &kernel.regions[region];
        self.bind(&region.params, args);
        for inst in region.insts.iter().map(|&id| &kernel.insts[id]) {
            match inst.op {
                Op::If => self.branch_lanes(inst),
                Op::For | Op::While => self.loop_lanes(inst),
                _ => self.keep(inst),
            }
        }
        self.alive = outer;
        self.spread(&self.scalars(&region.yields))
    }

    fn branch_lanes(&mut self, inst: &'a Inst) {
        let (kernel, e, condition) = (self.kernel, self.e, self.scalar(inst.args[0]));
        let [then, otherwise] = [(0, condition), (1, e.not(condition))].map(|(arm, taken)| {
            let (arm, alive) = (inst.regions[arm], e.and(self.alive, taken));
            let mut size = 0;
            kernel.walk(arm, &mut |_, _| size += 1);
            let is_needed = if size > MAX_EAGER_ARM { e.any(alive) } else { e.truth(true) };
            e.branch(is_needed, |runs| match runs {
                true => self.run_lanes(arm, &[], alive),
                false => self.spread(&self.zeros(&inst.results)),
            })
        });
        self.bind(&inst.results, &self.select_each(condition, &then, &otherwise));
    }

    /// Carries which lanes are still in the loop, then the region's parameters.
    fn loop_lanes(&mut self, inst: &'a Inst) {
        let (e, mut initial) = (self.e, self.scalars(&inst.args));
        let mut alive = self.alive;
        let bounds = (inst.op == Op::For).then(|| {
            alive = e.and(alive, self.has_iterations([initial[0], initial[1], initial[2]]));
            [initial.remove(1), initial.remove(1)]
        });
        initial.insert(0, alive);
        let last = e.repeat(&self.spread(&initial), |state| {
            let (alive, carried) = (state[0], &state[1..]);
            let mut next = self.run_lanes(inst.regions[0], carried, alive);
            let again = match bounds {
                Some([end, step]) => {
                    next.insert(0, e.add(carried[0], step));
                    self.has_next_iteration([carried[0], end, step])
                }
                None => next.remove(0),
            };
            let still = e.and(alive, again);
            (e.any(still), [vec![still], self.select_each(alive, &next, carried)].concat())
        });
        self.bind(&inst.results, &last[last.len() - inst.results.len()..]);
    }

    fn select_each(&self, condition: Val<'c>, a: &[Val<'c>], b: &[Val<'c>]) -> Vec<Val<'c>> {
        a.iter().zip(b).map(|(&a, &b)| self.e.select(condition, a, b)).collect()
    }
}

//! Branches and loops. A variable is a set of registers that each arm or trip assigns at its end.

use super::{Lowerer, Tile};
use crate::analysis::range::Range;
use crate::layout::Layout;
use crate::path::Path;
use crate::thread::{Class, Node, Reg, Val};
use tile_ir::{CompareOp, ElemType, Inst, RegionId, Value};

/// The registers of the values that a branch or loop gives, one after the other.
struct Variables {
    layouts: Vec<Layout>,
    regs: Vec<Reg>,
}

impl Lowerer<'_> {
    fn variables(&mut self, results: &[Value]) -> Variables {
        let layouts: Vec<Layout> = results.iter().map(|&result| self.plan.layout(result)).collect();
        let mut regs = Vec::new();
        for (&result, layout) in results.iter().zip(&layouts) {
            let ty = self.kernel.ty(result);
            regs.extend(
                (0..layout.local_count(&ty.shape)).map(|_| self.b.fresh(Class::of(ty.elem))),
            );
        }
        Variables { layouts, regs }
    }

    fn assign(&mut self, variables: &Variables, values: &[Value]) {
        let tiles: Vec<Tile> = values
            .iter()
            .zip(&variables.layouts)
            .map(|(&value, layout)| self.get(value, layout))
            .collect();
        let vals: Vec<Val> = tiles.iter().flat_map(|tile| tile.vals.iter().copied()).collect();
        self.b.assign(&variables.regs, &vals);
    }

    /// Makes the variables the home of `values`, from here to the end of the current scope.
    fn bind(&mut self, variables: &Variables, values: &[Value]) {
        self.b.settle(&variables.regs);
        let mut regs = variables.regs.iter();
        for (&value, layout) in values.iter().zip(&variables.layouts) {
            let (ty, info) = (self.kernel.ty(value), &self.plan.axes[value]);
            let val = |&reg| {
                if ty.elem == ElemType::I64 {
                    self.b.atom(reg, info.range, info.align)
                } else {
                    Val::Reg(reg)
                }
            };
            let vals: Vec<Val> =
                regs.by_ref().take(layout.local_count(&ty.shape)).map(val).collect();
            self.settle(value, Tile::new(ty.elem, &ty.shape, layout, vals));
        }
    }

    pub(super) fn branch(&mut self, inst: &Inst) {
        let condition = self.scalar(inst.args[0]);
        let condition = self.b.reg(condition, Class::Pred);
        let variables = self.variables(&inst.results);
        let mut arm = |region: RegionId| {
            self.b.open(false);
            self.region(region);
            self.assign(&variables, &self.kernel.regions[region].yields);
            self.b.close()
        };
        let (then, otherwise) = (arm(inst.regions[0]), arm(inst.regions[1]));
        self.b.push(Node::If { condition, then, otherwise });
        self.bind(&variables, &inst.results);
    }

    pub(super) fn open_loop(&mut self, inst: &Inst) {
        let region = &self.kernel.regions[inst.regions[0]];
        let variables = self.variables(&inst.results);
        self.assign(&variables, &inst.args);
        self.b.open(true);
        self.bind(&variables, &region.params);
        self.region(inst.regions[0]);
        let again = self.scalar(region.yields[0]);
        let again = self.b.variable(again, Class::Pred);
        self.assign(&variables, &region.yields[1..]);
        let body = self.b.close();
        self.b.push(Node::Loop { body, again });
        self.bind(&variables, &inst.results);
    }

    pub(super) fn counted_loop(&mut self, inst: &Inst) {
        let region = &self.kernel.regions[inst.regions[0]];
        let [start, end, step] = [0, 1, 2].map(|position| self.scalar(inst.args[position]));
        let variables = self.variables(&inst.results);
        self.assign(&variables, &inst.args[3..]);
        let (nonempty, forward) = (
            self.b.index_compare(CompareOp::Lt, start, end),
            self.b.index_compare(CompareOp::Gt, step, Val::Imm(0)),
        );
        let runs = self.b.and(nonempty, forward);
        let runs = self.b.reg(runs, Class::Pred);
        self.b.open(false);

        let range = Range::of_counter(self.b.range(start), self.b.range(end));
        let stepped = range.plus(self.b.range(step));
        let narrow =
            [range, stepped, self.b.range(end)].iter().all(|range| range.within(Range::I32));
        let (first, class) =
            if narrow { (self.b.narrow(start), Class::B32) } else { (start, Class::B64) };
        let counter = self.b.variable(first, class);
        let mut ring = self.start_ring(inst, [start, end, step]);

        self.b.open(true);
        self.b.settle(&[counter]);
        let current = self.b.atom(counter, range, self.b.align(start).min(self.b.align(step)));
        if let Some(ring) = &mut ring {
            self.enter_trip(ring, current);
        }
        self.settle_scalar(region.params[0], current);
        self.bind(&variables, &region.params[1..]);
        self.region(inst.regions[0]);
        self.b.loc = inst.loc;
        let next = self.b.add_scaled(current, step, 1);
        let (next, again) = if narrow {
            let (next, end) = (self.b.narrow(next), self.b.narrow(end));
            (next, self.b.integer_compare(CompareOp::Lt, ElemType::I32, next, end))
        } else {
            // The distance to the end is positive, and fits `u64` even where the next value would wrap.
            self.report.took(Path::CounterWide);
            let distance = self.b.add_scaled(end, current, -1);
            (next, self.b.integer_compare(CompareOp::Gt, ElemType::U64, distance, step))
        };
        let (next, again) = (self.b.variable(next, class), self.b.reg(again, Class::Pred));
        self.assign(&variables, &region.yields);
        self.b.assign(&[counter], &[next.into()]);
        if let Some(ring) = &ring {
            self.leave_trip(ring);
        }
        let body = self.b.close();
        self.b.push(Node::Loop { body, again });
        if let Some(ring) = &ring {
            self.end_ring(ring);
        }
        self.b.close_if(runs);
        self.bind(&variables, &inst.results);
    }
}

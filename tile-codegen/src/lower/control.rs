//! Branches and loops. A variable is a set of registers that each arm or iteration assigns last.

use super::{Lowerer, Tile};
use crate::analysis::range::Range;
use crate::layout::Layout;
use crate::path::Path;
use crate::thread::{Class, Node, Reg, Val};
use tile_ir::{CompareOp, ElemType, Inst, InstId, Value};

/// The registers of the values that a branch or loop gives, one after the other.
struct Variables {
    layouts: Vec<Layout>,
    regs: Vec<Reg>,
}

/// Tiles of 16-bit floats are carried two to a register, as memory and tensor cores want them.
fn is_packed(elem: ElemType, count: usize) -> bool {
    Class::of(elem) == Class::B16 && count.is_multiple_of(2)
}

impl Lowerer<'_> {
    fn variables(&mut self, results: &[Value]) -> Variables {
        let layouts: Vec<Layout> = results.iter().map(|&result| self.plan.layout(result)).collect();
        let mut regs = Vec::new();
        for (&result, layout) in results.iter().zip(&layouts) {
            let (elem, count) =
                (self.kernel.elem(result), layout.local_count(self.kernel.shape(result)));
            let (class, count) = if is_packed(elem, count) {
                (Class::B32, count / 2)
            } else {
                (Class::of(elem), count)
            };
            regs.extend((0..count).map(|_| self.b.fresh(class)));
        }
        Variables { layouts, regs }
    }

    fn assign(&mut self, variables: &Variables, values: &[Value]) {
        self.assign_with(variables, values, |_, _, tile| tile);
    }

    /// As `assign`, with a change to the tile at each position.
    fn assign_with(
        &mut self,
        variables: &Variables,
        values: &[Value],
        change: impl Fn(&mut Self, usize, Tile) -> Tile,
    ) {
        let mut vals = Vec::new();
        for (position, (&value, layout)) in values.iter().zip(&variables.layouts).enumerate() {
            let tile = self.get(value, layout);
            let tile = change(self, position, tile);
            vals.extend(if is_packed(tile.elem, tile.vals.len()) {
                self.b.pack(tile.elem, &tile.vals)
            } else {
                tile.vals.to_vec()
            });
        }
        self.b.assign(&variables.regs, &vals);
    }

    /// Makes the variables the storage of `values`, from here to the end of the current scope.
    fn bind(&mut self, variables: &Variables, values: &[Value]) {
        self.b.settle(&variables.regs);
        let mut regs = variables.regs.iter().copied();
        for (&value, layout) in values.iter().zip(&variables.layouts) {
            let (ty, info) = (self.kernel.ty(value), &self.plan.axes[value]);
            let count = layout.local_count(&ty.shape);
            let vals = match ty.elem {
                elem if is_packed(elem, count) => {
                    self.b.unpack(elem, &regs.by_ref().take(count / 2).collect::<Vec<_>>(), count)
                }
                ElemType::I64 => regs
                    .by_ref()
                    .take(count)
                    .map(|reg| self.b.atom(reg, info.range, info.align))
                    .collect(),
                _ => regs.by_ref().take(count).map(Val::Reg).collect(),
            };
            self.define(value, Tile::new(ty.elem, &ty.shape, layout, vals));
        }
    }

    /// Writes `body` under a branch, unless the condition holds for certain.
    pub(super) fn only_if(&mut self, condition: Val, body: impl FnOnce(&mut Self)) {
        if condition == Val::TRUE {
            return body(self);
        }
        let condition = self.b.reg(condition, Class::Pred);
        self.b.open(false);
        body(self);
        self.b.close_if(condition);
    }

    pub(super) fn branch(&mut self, inst: &Inst) {
        let variables = self.variables(&inst.results);
        let condition = self.scalar(inst.args[0]);
        let condition = self.b.reg(condition, Class::Pred);
        let [then, otherwise] = [0, 1].map(|arm| {
            self.b.open(false);
            self.region(inst.regions[arm]);
            self.assign(&variables, &self.kernel.regions[inst.regions[arm]].yields);
            self.b.close()
        });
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
        self.assign_next(&variables, &region.yields[1..]);
        let body = self.b.close();
        self.b.push(Node::Loop { body, again });
        self.bind(&variables, &inst.results);
    }

    pub(super) fn counted_loop(&mut self, id: InstId) {
        let inst = &self.kernel.insts[id];
        let region = &self.kernel.regions[inst.regions[0]];
        let bounds = [0, 1, 2].map(|position| self.scalar(inst.args[position]));
        let variables = self.variables(&inst.results);
        self.assign_with(&variables, &inst.args[3..], |this, at, tile| {
            this.distribute_initial(id, at, tile)
        });
        self.count(bounds, &mut |this, counter| {
            this.define_scalar(region.params[0], counter);
            this.bind(&variables, &region.params[1..]);
            this.region(inst.regions[0]);
            this.b.loc = inst.loc;
            this.assign_next(&variables, &region.yields);
        });
        self.bind(&variables, &inst.results);
    }

    /// Ends an iteration. A dot that is still outstanding adds to its variable's own registers, so nothing
    /// is moved for it.
    fn assign_next(&mut self, variables: &Variables, yields: &[Value]) {
        let outstanding = std::mem::take(&mut self.outstanding);
        self.assign(variables, yields);
        self.outstanding = outstanding;
    }

    /// A counted loop. `body` assigns what it carries.
    pub(super) fn count(&mut self, bounds: [Val; 3], body: &mut dyn FnMut(&mut Self, Val)) {
        let runs = self.open_if_runs(bounds);
        self.iterations(bounds, body);
        self.b.close_if(runs);
    }

    /// Opens the scope of a loop that has at least one iteration, and gives its condition.
    fn open_if_runs(&mut self, [start, end, step]: [Val; 3]) -> Reg {
        let nonempty = self.b.index_compare(CompareOp::Lt, start, end);
        let forward = self.b.index_compare(CompareOp::Gt, step, Val::Imm(0));
        let runs = self.b.and(nonempty, forward);
        let runs = self.b.reg(runs, Class::Pred);
        self.b.open(false);
        runs
    }

    fn iterations(&mut self, [start, end, step]: [Val; 3], body: &mut dyn FnMut(&mut Self, Val)) {
        let range = Range::of_counter(self.b.range(start), self.b.range(end));
        let stepped = range.plus(self.b.range(step));
        let narrow =
            [range, stepped, self.b.range(end)].iter().all(|range| range.within(Range::I32));
        let (first, class) =
            if narrow { (self.b.narrow(start), Class::B32) } else { (start, Class::B64) };
        let counter = self.b.variable(first, class);
        self.b.open(true);
        self.b.settle(&[counter]);
        let current = self.b.atom(counter, range, self.b.align(start).min(self.b.align(step)));
        body(self, current);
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
        let again = self.b.reg(again, Class::Pred);
        self.b.assign(&[counter], &[next]);
        let body = self.b.close();
        self.b.push(Node::Loop { body, again });
    }
}

//! Copies a kernel into a new one, letting a pass replace instructions on the way.

use crate::arena::Table;
use crate::builder::Builder;
use crate::error::Result;
use crate::kernel::{Inst, InstId, Kernel, RegionId, Value, Values};
use crate::types::Type;
use crate::uses::{inputs, upstream};
use rustc_hash::FxHashSet;

/// A copy in progress.
pub struct Rewriter<'a> {
    /// The kernel being read.
    pub old: &'a Kernel,
    /// The kernel being written.
    pub b: Builder,
    map: Table<Value, Option<Value>>,
}

/// Given an old instruction and its new operands, builds its replacement and gives the new results.
/// `None` keeps the instruction, and applies the rule inside its regions.
type Rule<'r, 'a> = dyn FnMut(&mut Rewriter<'a>, &'a Inst, &[Value]) -> Option<Values> + 'r;

impl<'a> Rewriter<'a> {
    /// Starts with an empty body, and all else as in `old`.
    pub fn new(old: &'a Kernel) -> Self {
        let (limits, files) = (old.limits.clone(), old.files.clone());
        let new = Kernel {
            grid: old.grid,
            limits,
            files,
            fast_math: old.fast_math,
            ..Kernel::new(old.signature.clone())
        };
        Rewriter { old, b: Builder::new(new), map: Table::default() }
    }

    /// Applies a rule to a whole kernel.
    pub fn run(
        old: &'a Kernel,
        pass: &'static str,
        mut rule: impl FnMut(&mut Rewriter<'a>, &'a Inst, &[Value]) -> Option<Values>,
    ) -> Result<Kernel> {
        let mut rewriter = Rewriter::new(old);
        rewriter.inline(Kernel::BODY, &[], &mut rule);
        rewriter.b.finish(pass)
    }

    /// The new value for an old one that has been copied.
    pub fn get(&self, old: Value) -> Value {
        self.map[old].expect("a verified kernel defines each value before its use")
    }

    /// The new values for old ones.
    pub fn get_all(&self, old: &[Value]) -> Values {
        old.iter().map(|&value| self.get(value)).collect()
    }

    /// Says which new values stand for old ones.
    pub fn bind(&mut self, old: &[Value], new: &[Value]) {
        old.iter().zip(new).for_each(|(&old, &new)| self.map[old] = Some(new));
    }

    /// Copies a region's instructions to the current place, and gives what it yields.
    pub fn inline(
        &mut self,
        region: RegionId,
        params: &[Value],
        rule: &mut Rule<'_, 'a>,
    ) -> Values {
        let old = self.old;
        self.bind(&old.regions[region].params, params);
        old.regions[region].insts.iter().for_each(|&id| self.rewrite(id, rule));
        self.get_all(&old.regions[region].yields)
    }

    /// The new values for old ones. Whatever they need and has not been copied yet is copied here.
    pub fn demand(&mut self, values: &[Value], rule: &mut Rule<'_, 'a>) -> Values {
        for id in upstream(self.old, values, |value| self.map[value].is_some()) {
            self.rewrite(id, rule);
        }
        self.get_all(values)
    }

    /// Computes values again, with a new value in the place of each old one in `substitutes`. It copies the
    /// instructions that this changes or that are `stale`, and leaves all bindings as they were.
    pub fn recompute(
        &mut self,
        values: &[Value],
        substitutes: &[(Value, Value)],
        stale: &dyn Fn(InstId) -> bool,
        rule: &mut Rule<'_, 'a>,
    ) -> Values {
        let (old, bindings) = (self.old, self.map.clone());
        let mut changed = FxHashSet::from_iter(substitutes.iter().map(|pair| pair.0));
        substitutes.iter().for_each(|&(old, new)| self.map[old] = Some(new));
        for id in upstream(old, values, |value| changed.contains(&value)) {
            let inst = &old.insts[id];
            if stale(id) || inputs(old, inst).iter().any(|input| changed.contains(input)) {
                self.rewrite(id, rule);
                changed.extend(&inst.results);
            }
        }
        let results = self.get_all(values);
        self.map = bindings;
        results
    }

    /// Copies or replaces one instruction, and binds its results.
    pub fn rewrite(&mut self, id: InstId, rule: &mut Rule<'_, 'a>) {
        let inst = &self.old.insts[id];
        let args = self.get_all(&inst.args);
        self.b.loc = inst.loc;
        let results = rule(self, inst, &args).unwrap_or_else(|| self.copy(inst, &args, rule));
        self.bind(&inst.results, &results);
    }

    /// Copies an instruction with these operands, applying the rule inside its regions.
    pub fn copy(&mut self, inst: &Inst, args: &[Value], rule: &mut Rule<'_, 'a>) -> Values {
        let regions: Vec<RegionId> =
            inst.regions.iter().map(|&region| self.copy_region(region, rule)).collect();
        self.b.loc = inst.loc;
        self.b.push(inst.op.clone(), args, &regions)
    }

    /// Copies a region as a region.
    pub fn copy_region(&mut self, region: RegionId, rule: &mut Rule<'_, 'a>) -> RegionId {
        let types: Vec<Type> = self.old.regions[region]
            .params
            .iter()
            .map(|&param| self.old.ty(param).clone())
            .collect();
        let params = self.b.open(&types);
        let yields = self.inline(region, &params, rule);
        self.b.close(&yields)
    }
}

//! Follows gaps out of branches and round loops.

use super::Pass;
use super::gap::{Filler, Form, Gap, unite};
use crate::*;

/// So many element-wise operations are looked through for the value that an iteration updates.
const MAX_UPDATE_DEPTH: usize = 4;

impl Pass<'_> {
    /// Refuses a condition or a bound that may be absent.
    fn require_present(&self, values: &[Value], loc: Loc) -> Result<()> {
        let mut gaps = values.iter().flat_map(|&value| &self.gaps[value]);
        match gaps.find(|gap| gap.form != Form::Empty) {
            Some(_) => Err(self.refusal(
                loc,
                "this branch or loop depends on an element that may lie past the end of its axis",
            )),
            None => Ok(()),
        }
    }

    pub(super) fn branch(&mut self, inst: &Inst) -> Result<Values> {
        self.require_present(&inst.args, inst.loc)?;
        let mut regions = Vec::new();
        let mut arms = Vec::new();
        for &region in &inst.regions {
            self.open(region);
            self.region(region)?;
            let yields = &self.old.regions[region].yields;
            arms.push(Vec::from_iter(yields.iter().map(|&value| self.gaps[value].clone())));
            regions.push(self.close(&self.r.get_all(yields)));
        }
        for (slot, &result) in inst.results.iter().enumerate() {
            self.gaps[result] = self.join_arms(inst, [&arms[0][slot], &arms[1][slot]]);
        }
        self.r.b.loc = inst.loc;
        Ok(self.r.b.push(Op::If, &self.r.get_all(&inst.args), &regions))
    }

    fn join_arms(&mut self, inst: &Inst, arms: [&[Gap]; 2]) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for (side, arm) in arms.into_iter().enumerate() {
            for mut gap in arm.iter().cloned() {
                let is_visible = |formula| self.formulas.depth(formula) <= self.depth;
                if gap.present.is_ok_and(|present| !is_visible(present)) {
                    gap = gap.lost(inst.loc);
                }
                if gap.only_if.is_some_and(|condition| !is_visible(condition)) {
                    gap = Gap { only_if: None, filler: Filler::Unknown, ..gap };
                }
                if gap.present.is_ok() && !arms[1 - side].iter().any(|other| other.span == gap.span)
                {
                    let condition = self.formulas.old(self.old, inst.args[0]);
                    let taken = if side == 0 { condition } else { self.formulas.not(condition) };
                    let both =
                        gap.only_if.map(|inner| self.formulas.binary(BinaryOp::And, inner, taken));
                    gap.only_if = both.or(Some(taken));
                }
                unite(&mut gaps, gap, inst.loc);
            }
        }
        gaps
    }

    /// `For` and `While`. A carried tile takes on the gaps that are the same in every iteration, and keeps
    /// its old value in the others.
    pub(super) fn visit_loop(&mut self, inst: &Inst) -> Result<Values> {
        let count = inst.results.len();
        let (bounds, initial) = inst.args.split_at(inst.args.len() - count);
        let params = &self.old.regions[inst.regions[0]].params;
        let params = &params[params.len() - count..];
        self.require_present(bounds, inst.loc)?;
        for (&param, &first) in params.iter().zip(initial) {
            self.inherit(param, self.gaps[first].clone(), inst.loc);
        }
        // The body is copied again for as long as that gives it new gaps to start with.
        let region = loop {
            self.masked.clear();
            if let (region, false) = self.loop_body(inst, None)? {
                break region;
            }
        };
        let mut args = self.r.get_all(&inst.args);
        let mut results = None;
        if let Some(split) = self.worth_splitting(inst) {
            args = self.full_iterations(inst, split, &args)?;
            results = split.has_dot.then(|| self.last_iteration(inst, &args)).transpose()?;
        }
        for (&result, &param) in inst.results.iter().zip(params) {
            let gaps = self.gaps[param].iter().cloned();
            self.gaps[result] = gaps.map(|gap| gap.holding(Filler::Unknown)).collect();
        }
        self.r.b.loc = inst.loc;
        Ok(results.unwrap_or_else(|| self.r.b.push(inst.op.clone(), &args, &[region])))
    }

    /// Copies a loop's region, and says whether its parameters have gained gaps. If new values are `given`
    /// for those, the copy takes none.
    pub(super) fn loop_body(
        &mut self,
        inst: &Inst,
        given: Option<&[Value]>,
    ) -> Result<(RegionId, bool)> {
        let (body, count) = (&self.old.regions[inst.regions[0]], inst.results.len());
        let [(_, params), (condition, yields)] =
            [&body.params, &body.yields].map(|list| list.split_at(list.len() - count));
        match given {
            None => self.open(inst.regions[0]),
            Some(values) => {
                self.depth += 1;
                self.r.b.open(&[]);
                self.define(&body.params, values);
            }
        }
        self.region(inst.regions[0])?;
        self.require_present(condition, inst.loc)?;
        let (mut next, mut lasting) = (self.r.get_all(condition), Vec::new());
        for (&param, &value) in params.iter().zip(yields) {
            let changes = |gap: &Gap| self.formulas.depth(gap.span) >= self.depth;
            let (changing, same): (Vec<_>, _) = self.gaps[value].iter().cloned().partition(changes);
            next.push(self.keep_old(param, value, changing, inst.loc)?);
            lasting.push(same);
        }
        let (region, mut has_grown) = (self.close(&next), false);
        for (&param, gaps) in params.iter().zip(lasting) {
            has_grown |= self.inherit(param, gaps, inst.loc);
        }
        Ok((region, has_grown))
    }

    /// Gives a loop's parameter these gaps too, and says whether any is new.
    fn inherit(&mut self, param: Value, gaps: Vec<Gap>, loc: Loc) -> bool {
        let mut all =
            Vec::from_iter(self.gaps[param].drain(..).map(|gap| gap.holding(Filler::Unknown)));
        let before = all.clone();
        for gap in gaps {
            let is_inside =
                gap.present.is_ok_and(|present| self.formulas.depth(present) > self.depth);
            let gap = if is_inside { gap.lost(loc) } else { gap };
            let is_lost = |known: &Gap| {
                (known.span, &known.axes) == (gap.span, &gap.axes) && known.present.is_err()
            };
            if !all.iter().any(is_lost) {
                unite(&mut all, Gap { only_if: None, filler: Filler::Unknown, ..gap }, loc);
            }
        }
        self.gaps[param] = all;
        self.gaps[param] != before
    }

    /// The next value of a carried tile, which keeps its old one in these gaps.
    fn keep_old(
        &mut self,
        param: Value,
        next: Value,
        mut gaps: Vec<Gap>,
        loc: Loc,
    ) -> Result<Value> {
        let new = self.r.get(next);
        if gaps.is_empty() {
            return Ok(new);
        }
        let old = self.reset_behind(next, param, MAX_UPDATE_DEPTH).unwrap_or(param);
        gaps.retain(|gap| gap.filler != Filler::Same(old));
        let (mask, old) = (self.mask(&gaps, self.old.shape(next), loc)?, self.r.get(old));
        Ok(mask.map_or(new, |mask| self.r.b.select(mask, new, old)))
    }

    /// In `if starts { sum = zeros() }; sum += x`, the old value is the one after the branch.
    fn reset_behind(&self, value: Value, param: Value, depth: usize) -> Option<Value> {
        let (old, inst) = (self.old, self.old.def(value)?);
        let may_pass_on = match (&inst.op, old.values[value].def) {
            (Op::If, Def::Result(_, slot)) => {
                inst.regions.iter().any(|&arm| old.regions[arm].yields[slot] == param)
            }
            (Op::Select, _) => inst.args[1..].contains(&param),
            _ => false,
        };
        if may_pass_on
            && self.gaps[value].iter().all(|gap| self.formulas.depth(gap.span) < self.depth)
        {
            return Some(value);
        }
        let args = inst.args.iter().filter(|_| depth > 0 && inst.op.is_elementwise());
        args.filter(|&&arg| old.ty(arg) == old.ty(param))
            .find_map(|&arg| self.reset_behind(arg, param, depth - 1))
    }
}

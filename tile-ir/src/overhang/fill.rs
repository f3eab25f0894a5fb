//! Puts a constant in a value's gaps, in the cheapest way: as its load's fill, or else by a `select`.

use super::Pass;
use super::gap::{Filler, Gap};
use crate::interpret::evaluate;
use crate::*;

impl Pass<'_> {
    /// A value with a constant in these gaps. It adds nothing where they already hold that.
    pub(super) fn filled(
        &mut self,
        value: Value,
        gaps: &[Gap],
        filler: Constant,
        loc: Loc,
    ) -> Result<Value> {
        let gaps = Vec::from_iter(gaps.iter().filter(|gap| !gap.filler.serves_as(filler)).cloned());
        if gaps.is_empty() || self.fill_by_load(value, &gaps, filler) {
            return Ok(self.r.get(value));
        }
        // Filling before a cast lets a sum and a product of the same weights share the work.
        if let Some(&Inst { op: Op::Cast(elem), ref args, .. }) = self.old.def(value)
            && Filler::Constant(filler).is_zero()
            && self.old.elem(args[0]).bytes() > elem.bytes()
        {
            let source = args[0];
            let gaps =
                Vec::from_iter(gaps.iter().map(|gap| self.own(source, gap).unwrap_or(gap).clone()));
            let source =
                self.filled(source, &gaps, Constant::int(self.old.elem(source), 0), loc)?;
            return Ok(self.r.b.cast(source, elem));
        }
        let x = self.r.get(value);
        let Some(mask) = self.mask(&gaps, self.old.shape(value), loc)? else { return Ok(x) };
        // No exponential is -0.0, so the plain zero adds as little, and it is `exp(-inf)`.
        let is_power =
            |inst: &Inst| matches!(inst.op, Op::Math { op: MathOp::Exp | MathOp::Exp2, .. });
        let is_plain =
            Filler::Constant(filler).is_zero() && self.old.def(value).is_some_and(is_power);
        let filler = if is_plain { Constant::int(filler.elem, 0) } else { filler };
        let constant = self.r.b.constant(filler);
        let result = self.r.b.select(mask, x, constant);
        // Later users take the filled value too, so that registers need not hold both.
        let is_local = self.formulas.value_depth[value] == self.depth;
        if self.may_overwrite && is_local && gaps.iter().all(|gap| self.own(value, gap).is_some()) {
            self.r.bind(&[value], &[result]);
            for own in &mut self.gaps[value] {
                if gaps.iter().any(|gap| gap.has_same_elements(own)) {
                    own.filler = Filler::Constant(filler);
                }
            }
        }
        Ok(result)
    }

    fn own(&self, value: Value, gap: &Gap) -> Option<&Gap> {
        self.gaps[value].iter().find(|own| own.has_same_elements(gap))
    }

    /// Changes the fill of the load behind a value, if nothing has relied on its zeros yet and if all that
    /// it fills is absent. Says whether it did.
    fn fill_by_load(&mut self, value: Value, gaps: &[Gap], filler: Constant) -> bool {
        let old = self.old;
        let is_first_use = self.yields[value].is_empty()
            && self.users[value]
                .iter()
                .all(|&user| user >= self.current || !self.reads(user, value));
        if !self.may_overwrite || !is_first_use || !gaps.iter().all(|gap| gap.filler.is_zero()) {
            return false;
        }
        let (mut source, mut casts) = (value, Vec::new());
        let load = loop {
            let Some(inst) = old.def(source) else { return false };
            match inst.op {
                Op::Load(_) => break inst,
                Op::Cast(_) => casts.push(&inst.op),
                Op::Overhang { op: OverhangOp::Mark, .. } => {}
                _ => return false,
            }
            source = inst.args[0];
            if self.users[source].len() > 1 || !self.yields[source].is_empty() {
                return false;
            }
        };
        let fill = evaluate(&Op::Cast(old.elem(source)), &[filler]);
        let arrives = casts.iter().rev().fold(fill, |x, cast| evaluate(cast, &[x?]));
        let (Some(fill), Some(access)) =
            (fill.filter(|_| arrives == Some(filler)), old.access(load))
        else {
            return false;
        };
        if !self.fills_only_gaps(access, value, gaps) {
            return false;
        }
        let loaded = self.r.get(source);
        let fill = self.r.b.constant_at_start(fill);
        let kernel = &mut self.r.b.kernel;
        let Some(new_load) = kernel.def_id(loaded) else { return false };
        kernel.insts[new_load].args[access.indices.len() + 1] = fill;
        for gap in self.gaps[value].iter_mut() {
            gap.filler =
                if gap.filler.is_zero() { Filler::Constant(filler) } else { Filler::Unknown };
        }
        true
    }

    /// Whether an instruction depends on a value's elements, and not only on where they are absent.
    fn reads(&self, user: InstId, value: Value) -> bool {
        let inst = &self.old.insts[user];
        !matches!(inst.op, Op::Overhang { op: OverhangOp::Like, .. }) || inst.args[0] == value
    }

    /// Whether a load gives its fill in all of `gaps`, and nowhere but in the gaps of `value`.
    fn fills_only_gaps(&mut self, load: Access, value: Value, gaps: &[Gap]) -> bool {
        let (old, guards) = (self.old, self.formulas.guarding(self.old, load));
        let is_unmasked = old.constant(load.mask).is_some_and(|mask| mask.bits != 0);
        let extents = &old.signature.tensors[load.tensor].axes;
        is_unmasked
            && gaps.iter().all(|gap| gap.is_in(&guards))
            && load.indices.iter().zip(extents).all(|(&index, &extent)| match extent {
                Extent::Fixed(len) => {
                    let all = self.formulas.op(Op::Arange(len), &[], &[len]);
                    self.formulas.line(old, index) == Some(all)
                }
                Extent::Dim(dim) => {
                    let extent = self.formulas.op(Op::Extent(dim), &[], &[]);
                    let bound = Vec::from_iter(self.formulas.below(old, index, extent));
                    let is_program = |axis: usize| {
                        let id = self.formulas.op(Op::ProgramId(axis), &[], &[]);
                        old.grid[axis] == Some(GridAxis { dim, tile: 1 })
                            && self.formulas.line(old, index) == Some(id)
                    };
                    self.gaps[value].iter().any(|gap| gap.is_in(&bound)) || (0..3).any(is_program)
                }
            })
    }
}

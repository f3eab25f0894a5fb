//! The operations that must skip absent elements: reductions, dots, scatters and memory accesses.

use super::Pass;
use super::formula::Line;
use super::gap::{Filler, Form, Gap, unite};
use super::rearrange::sides_on;
use crate::*;

/// So many casts and transposes are looked through for the load behind a value.
const MAX_VIEWS: usize = 8;

impl<'a> Pass<'a> {
    /// A value's gaps along an axis, and its others.
    pub(super) fn split_gaps(
        &self,
        values: &[Value],
        axis: usize,
        loc: Loc,
    ) -> (Vec<Gap>, Vec<Gap>) {
        let gaps = match values {
            &[only] => self.gaps[only].clone(),
            _ => self.gaps_of_all(values, loc),
        };
        gaps.into_iter().partition(|gap| gap.is_along(axis))
    }

    /// What is left of some gaps once an axis is reduced: the lines that had no present element.
    pub(super) fn left_by_reduction(
        &mut self,
        gaps: &[Gap],
        shape: &[usize],
        axis: usize,
        loc: Loc,
    ) -> Vec<Gap> {
        let mut left = Vec::new();
        for gap in gaps.iter().filter(|gap| gap.axes.len() > 1) {
            let mut to = sides_on(&gap.axes, shape);
            to[axis] = 1;
            let reduced =
                self.moved(gap, [shape, &to], loc, |pass, mask| pass.formulas.any(mask, axis));
            left.push(reduced.holding(Filler::Unknown));
        }
        left
    }

    /// Copies a reduction or scan that has no identity. Its mask makes it much slower, so full
    /// tiles go without.
    fn reduce_around(&mut self, inst: &Inst, args: &[Value], gaps: &[Gap]) -> Result<Values> {
        let Some(mask) = self.mask(gaps, self.old.shape(inst.args[0]), inst.loc)? else {
            return Ok(self.copy(inst, args));
        };
        let Some(is_full) = self.formulas.are_full(gaps.iter().map(|gap| gap.span)) else {
            return Ok(self.r.masked_reduction(inst, args, mask));
        };
        let is_full = self.formulas.write(&mut self.r, is_full);
        self.r.b.open(&[]);
        let results = self.copy(inst, args);
        let plain = self.r.b.close(&results);
        self.r.b.open(&[]);
        let results = self.r.masked_reduction(inst, args, mask);
        let arms = [plain, self.r.b.close(&results)];
        Ok(self.r.b.push(Op::If, &[is_full], &arms))
    }

    /// `Reduce` and `Scan`.
    pub(super) fn reduction(&mut self, inst: &Inst, axis: usize) -> Result<(Values, Vec<Gap>)> {
        let (shape, loc) = (self.old.shape(inst.args[0]), inst.loc);
        let (along, mut others) = self.split_gaps(&inst.args, axis, loc);
        let operation = self.old.binary_region(inst.regions[0]);
        let (x, elem) = (inst.args[0], self.old.elem(inst.args[0]));
        let identity = match operation {
            Some(BinaryOp::Max)
                if elem.is_float() && self.may_start_at_least(inst.results[0], x) =>
            {
                Some(Constant::float(elem, f64::NEG_INFINITY))
            }
            _ => operation.and_then(|op| op.identity(elem)),
        };
        let is_unaffected = inst.op == Op::Scan { axis, reverse: false }
            && along.iter().all(|gap| gap.form == Form::End && gap.present.is_ok())
            && !along.iter().any(|gap| self.uses_total(inst, gap));
        let mut args = self.r.get_all(&inst.args);
        let skipped = match identity {
            _ if operation.is_none() && self.old.needs_real_operands(inst) => {
                [&along[..], &others].concat()
            }
            _ if is_unaffected => Vec::new(),
            Some(identity) => {
                args[0] = self.filled(inst.args[0], &along, identity, loc)?;
                Vec::new()
            }
            None => along.clone(),
        };
        let results = self.reduce_around(inst, &args, &skipped)?;
        for gap in &mut others {
            let stays_zero = operation == Some(BinaryOp::Add) && gap.filler.is_zero();
            gap.filler = if stays_zero { gap.filler } else { Filler::Unknown };
        }
        let left = match inst.op {
            Op::Scan { reverse, .. } => {
                let filler = if reverse { Filler::Unknown } else { Filler::Total };
                along.into_iter().map(|gap| gap.holding(filler)).collect()
            }
            _ => self.left_by_reduction(&along, shape, axis, loc),
        };
        left.into_iter().for_each(|gap| unite(&mut others, gap, loc));
        Ok((results, others))
    }

    /// Both operands get zeros wherever either is absent on the summed side, since `0 * inf` is NaN.
    pub(super) fn dot(&mut self, inst: &Inst) -> Result<(Values, Vec<Gap>)> {
        let (rank, loc) = (self.old.shape(inst.results[0]).len(), inst.loc);
        let summed = [rank - 1, rank - 2];
        let split = [0, 1].map(|side| self.split_gaps(&inst.args[side..=side], summed[side], loc));
        let (mut args, mut gaps) =
            (self.r.get_all(&inst.args), self.gaps_of_all(&inst.args[2..], loc));
        for (side, (along, outer)) in split.iter().enumerate() {
            let (operand, axis, mut to_fill) = (inst.args[side], summed[side], along.clone());
            let is_float = self.old.elem(operand).is_float();
            for theirs in split[1 - side].0.iter().filter(|gap| is_float && gap.axes.len() == 1) {
                let gap =
                    Gap { axes: [axis][..].into(), filler: Filler::Unknown, ..theirs.clone() };
                let is_zero = gap.line().is_some_and(|line| {
                    self.is_zero_outside(operand, line) || self.is_hidden_outside(operand, line)
                });
                if !is_zero
                    && !self.is_finite(operand)
                    && !to_fill.iter().any(|own| own.has_same_elements(&gap))
                {
                    if self.load_behind(operand, axis).is_some() {
                        self.masks_on_loaded_operands.push(gap.span);
                    }
                    to_fill.push(gap);
                }
            }
            args[side] =
                self.filled(operand, &to_fill, Constant::int(self.old.elem(operand), 0), loc)?;
            let left = self.left_by_reduction(along, self.old.shape(operand), axis, loc);
            for gap in outer.iter().cloned().chain(left) {
                unite(&mut gaps, gap.holding(Filler::Unknown), loc);
            }
        }
        Ok((self.copy(inst, &args), gaps))
    }

    /// Absent numbers become zeros, and stay absent. Tracing has filled the scales along their rows.
    pub(super) fn dequantize(&mut self, inst: &Inst) -> Result<(Values, Vec<Gap>)> {
        let (x, loc) = (inst.args[0], inst.loc);
        let (along, mut args) = (self.split_gaps(&[x], 1, loc).0, self.r.get_all(&inst.args));
        args[0] = self.filled(x, &along, Constant::int(self.old.elem(x), 0), loc)?;
        let (from, to) = (self.old.shape(x), self.old.shape(inst.results[0]));
        let mut gaps = self.split_gaps(&inst.args, 1, loc).1;
        for gap in along {
            let is_packed = from != to;
            let gap =
                if is_packed { self.reshaped(&gap, &[from[0], from[1], 2], to, loc) } else { gap };
            gaps.push(gap.holding(Filler::Constant(Constant::int(ElemType::BF16, 0))));
        }
        Ok((self.copy(inst, &args), gaps))
    }

    fn is_finite(&self, value: Value) -> bool {
        let is_small_int = |x| !self.old.elem(x).is_float() && self.old.elem(x).bytes() == 1;
        let holds_bytes = self.old.elem(value).bytes() > 1;
        self.old.constant(value).and_then(Constant::as_float).is_some_and(f64::is_finite)
            || self.old.def(value).is_some_and(|inst| {
                matches!(inst.op, Op::Cast(_)) && holds_bytes && is_small_int(inst.args[0])
            })
    }

    /// The load that gave a value, and the axis there that has become this one.
    fn load_behind(&self, mut value: Value, mut axis: usize) -> Option<(Access<'a>, usize)> {
        for _ in 0..MAX_VIEWS {
            let inst = self.old.def(value)?;
            match inst.op {
                Op::Load(_) => return Some((self.old.access(inst)?, axis)),
                Op::Permute(ref order) => axis = order[axis],
                Op::Cast(_) | Op::Overhang { op: OverhangOp::Mark, .. } => {}
                _ => return None,
            }
            value = inst.args[0];
        }
        None
    }

    /// Whether a value comes from a load that gives zeros wherever a mask is false.
    pub(super) fn is_zero_outside(&mut self, value: Value, (mask, axis): Line) -> bool {
        self.load_behind(value, axis).is_some_and(|(load, axis)| {
            self.old.constant(load.values[0]).is_some_and(|fill| fill.bits == 0)
                && self.formulas.guarding(self.old, load).contains(&(mask, axis))
        })
    }

    /// Whether a value comes from a load whose own mask is false wherever this one is.
    pub(super) fn is_masked_outside(&mut self, value: Value, (mask, axis): Line) -> bool {
        self.load_behind(value, axis).is_some_and(|(load, axis)| {
            self.formulas.implied_by(self.old, load.mask).contains(&(mask, axis))
        })
    }

    /// `Scatter` and `Tickets`. An absent element adds zero, or gets the index -1, which they drop.
    pub(super) fn scatter(&mut self, inst: &Inst, axis: usize) -> Result<(Values, Vec<Gap>)> {
        let (shape, loc) = (self.old.shape(inst.args[1]), inst.loc);
        let (along, others) = self.split_gaps(&inst.args[1..], axis, loc);
        let mut args = self.r.get_all(&inst.args);
        if let Some(mask) = self.mask(&along, shape, loc)? {
            let (at, neutral) = match inst.op {
                // Adding nothing is faster than a guard on each shared atomic, which becomes a branch.
                Op::Scatter { add: true, .. } => {
                    (2, BinaryOp::Add.identity(self.old.elem(inst.args[2])))
                }
                _ => (1, None),
            };
            let neutral = self.r.b.constant(neutral.unwrap_or(Constant::int(ElemType::I64, -1)));
            args[at] = self.r.b.select(mask, args[at], neutral);
        }
        let (mut gaps, from_index) = match inst.op {
            Op::Tickets => (Vec::new(), along),
            _ => (self.gaps_of_all(&inst.args[..1], loc), Vec::new()),
        };
        for gap in others.into_iter().chain(from_index) {
            unite(&mut gaps, gap.holding(Filler::Unknown), loc);
        }
        Ok((self.copy(inst, &args), gaps))
    }

    /// A store or an atomic drops absent elements, and a load at an absent index gives one.
    pub(super) fn access(&mut self, inst: &Inst, access: Access) -> Result<(Values, Vec<Gap>)> {
        let (gaps, mut args) = (self.gaps_of_all(&inst.args, inst.loc), self.r.get_all(&inst.args));
        if matches!(inst.op, Op::Store(_) | Op::Atomic { .. }) && !gaps.is_empty() {
            let guards = self.formulas.guarding(self.old, access);
            let unguarded = Vec::from_iter(gaps.iter().filter(|gap| !gap.is_in(&guards)).cloned());
            if let Some(mask) =
                self.mask(&unguarded, &self.old.common_shape(&inst.args), inst.loc)?
            {
                let given = &mut args[access.indices.len()];
                *given = self.r.b.binary(BinaryOp::And, *given, mask);
            }
        }
        Ok((self.copy(inst, &args), gaps))
    }
}

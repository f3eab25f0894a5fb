//! Follows gaps through the operations that move elements about.

use super::Pass;
use super::formula::{Formula, long_axes};
use super::gap::{Filler, Form, Gap, unite};
use crate::*;

/// A mask that has been moved about this often is given up.
const MAX_MASK_HEIGHT: usize = 64;

impl Pass<'_> {
    pub(super) fn with_mask(
        &self,
        gap: &Gap,
        present: Formula,
        axes: Shape,
        form: Form,
        loc: Loc,
    ) -> Gap {
        let new =
            Gap { present: Ok(present), axes, form, filler: gap.filler.moved(), ..gap.clone() };
        if self.formulas.height(present) > MAX_MASK_HEIGHT { new.lost(loc) } else { new }
    }

    /// A gap's mask with all the axes of a value of this shape, and sides of 1 where it does not vary.
    pub(super) fn laid_out(
        &mut self,
        present: Formula,
        axes: &[usize],
        shape: &[usize],
    ) -> Formula {
        self.formulas.reshape(present, &sides_on(axes, shape))
    }

    /// The gap after `change` has made its laid-out mask one of the shape `to`.
    pub(super) fn moved(
        &mut self,
        gap: &Gap,
        [from, to]: [&[usize]; 2],
        loc: Loc,
        change: impl FnOnce(&mut Self, Formula) -> Formula,
    ) -> Gap {
        let Ok(present) = gap.present else { return Gap { axes: long_axes(to), ..gap.clone() } };
        let mask = self.laid_out(present, &gap.axes, from);
        let mask = change(self, mask);
        let (present, axes) = self.formulas.squeeze(mask);
        let form = if present == gap.span { Form::End } else { Form::Anywhere };
        self.with_mask(gap, present, axes, form, loc)
    }

    pub(super) fn rearranged(&mut self, inst: &Inst) -> Vec<Gap> {
        if let Op::Concat { axis } = inst.op {
            return self.concatenated(inst, axis);
        }
        let (from, to) = (self.old.shape(inst.args[0]), self.old.shape(inst.results[0]));
        let mut gaps = self.gaps_of_all(&inst.args[1..], inst.loc);
        for gap in self.gaps[inst.args[0]].clone() {
            let gap = Gap { filler: gap.filler.moved(), ..gap };
            let new = match inst.op {
                Op::Permute(ref order) => self.permuted(&gap, from, order, inst.loc),
                Op::Reshape(_) => self.reshaped(&gap, from, to, inst.loc),
                // One element from the end of a scan is the tile's total, wherever the axis ends.
                Op::Slice { axis, .. } | Op::Gather { axis }
                    if gap.is_along(axis) && gap.filler == Filler::Total && to[axis] == 1 =>
                {
                    continue;
                }
                Op::Slice { axis, start, .. } if gap.is_along(axis) => {
                    let (op, sides) = (inst.op.clone(), sides_on(&gap.axes, to));
                    let slice = |pass: &mut Self, mask| pass.formulas.op(op, &[mask], &sides);
                    let strided = (to[axis] == 1)
                        .then(|| self.one_of_each_group(&gap, axis, start, inst.loc));
                    let sliced = strided
                        .flatten()
                        .unwrap_or_else(|| self.moved(&gap, [from, &sides], inst.loc, slice));
                    let form = match gap.form {
                        Form::End if to[axis] > 1 => Form::End,
                        Form::End if start == 0 && gap.present == Ok(gap.span) => Form::Empty,
                        Form::Start => Form::Start,
                        _ => Form::Anywhere,
                    };
                    Gap { form, ..sliced }
                }
                Op::Gather { axis } if gap.is_along(axis) => self.gathered(&gap, inst, axis),
                _ => gap,
            };
            unite(&mut gaps, new, inst.loc);
        }
        gaps
    }

    /// The gap in position `at` of each group, if a span was reshaped into groups along `axis`. That is a
    /// comparison of its own, since a slice of the whole mask would move data between threads.
    fn one_of_each_group(&mut self, gap: &Gap, axis: usize, at: usize, loc: Loc) -> Option<Gap> {
        let (Op::Reshape(shape), &[span]) = self.formulas.parts(gap.present.ok()?)? else {
            return None;
        };
        let (&[groups, len], &[outer, inner]) = (&shape[..], &gap.axes[..]) else { return None };
        let (start, _, extent) = self.formulas.span(span).filter(|_| inner == axis)?;
        let formulas = &mut self.formulas;
        let [len, at] = [len, at].map(|number| formulas.constant(ElemType::I64, number as i128));
        let positions = formulas.op(Op::Arange(groups), &[], &[groups]);
        let (offsets, first) = (
            formulas.binary(BinaryOp::Mul, positions, len),
            formulas.binary(BinaryOp::Add, start, at),
        );
        let index = formulas.binary(BinaryOp::Add, first, offsets);
        let present = formulas.elementwise(Op::Compare(CompareOp::Lt), &[index, extent]);
        Some(self.with_mask(gap, present, [outer][..].into(), Form::Anywhere, loc))
    }

    fn permuted(&mut self, gap: &Gap, from: &[usize], order: &[usize], loc: Loc) -> Gap {
        if gap.axes.len() <= 1 {
            let axes = (0..order.len()).filter(|&axis| gap.is_along(order[axis])).collect();
            return Gap { axes, ..gap.clone() };
        }
        let sides = sides_on(&gap.axes, from);
        let to: Shape = order.iter().map(|&axis| sides[axis]).collect();
        self.moved(gap, [from, &to], loc, |pass, mask| {
            pass.formulas.op(Op::Permute(order.into()), &[mask], &to)
        })
    }

    /// Only the axes that are merged with the gap's own, or split from them, join its mask.
    pub(super) fn reshaped(&mut self, gap: &Gap, from: &[usize], to: &[usize], loc: Loc) -> Gap {
        let (Some(&first), Some(&last)) = (gap.axes.first(), gap.axes.last()) else {
            return gap.clone();
        };
        // The places where both shapes have a boundary between axes, as counts of the elements before them.
        let starts = |shape: &[usize]| {
            Vec::from_iter((0..=shape.len()).map(|axis| shape[..axis].iter().product::<usize>()))
        };
        let (old_starts, new_starts) = (starts(from), starts(to));
        let shared = || old_starts.iter().copied().filter(|start| new_starts.contains(start));
        let low = shared().filter(|&start| start <= old_starts[first]).max().unwrap_or(1);
        let high = shared().find(|&start| start >= old_starts[last + 1]).unwrap_or(usize::MAX);
        let group = |shape: &[usize], starts: &[usize]| -> Shape {
            let side =
                |axis: usize| if (low..high).contains(&starts[axis]) { shape[axis] } else { 1 };
            (0..shape.len()).map(side).collect()
        };
        let (old_group, new_group) = (group(from, &old_starts), group(to, &new_starts));
        // A span that is merged with later axes still ends in its overhang, and a bound keeps accesses wide.
        if let (Some((start, side, extent)), &[axis]) =
            (gap.present.ok().and_then(|mask| self.formulas.span(mask)), &long_axes(&new_group)[..])
            && low == old_starts[first]
            && to[axis] > side
        {
            let formulas = &mut self.formulas;
            let (left, inner) =
                (formulas.binary(BinaryOp::Sub, extent, start), (to[axis] / side) as i128);
            let (inner, positions) = (
                formulas.constant(ElemType::I64, inner),
                formulas.op(Op::Arange(to[axis]), &[], &[to[axis]]),
            );
            let end = formulas.binary(BinaryOp::Mul, left, inner);
            let present = formulas.elementwise(Op::Compare(CompareOp::Lt), &[positions, end]);
            return self.with_mask(gap, present, [axis][..].into(), Form::End, loc);
        }
        let new = self.moved(gap, [from, &new_group], loc, |pass, mask| {
            let whole = pass.formulas.broadcast(mask, &old_group);
            pass.formulas.reshape(whole, &new_group)
        });
        let keeps_its_axis =
            gap.axes.len() == 1 && long_axes(&old_group) == gap.axes && new.axes.len() == 1;
        if keeps_its_axis { Gap { form: gap.form, ..new } } else { new }
    }

    fn gathered(&mut self, gap: &Gap, inst: &Inst, axis: usize) -> Gap {
        let (from, to, index) =
            (self.old.shape(inst.args[0]), self.old.shape(inst.results[0]), inst.args[1]);
        if let Some((present, _)) = gap.line()
            && self.is_flip(index, axis, from[axis])
        {
            return self.flipped(gap, present, from[axis], inst.loc);
        }
        let mut axes = long_axes(self.old.shape(index));
        axes.extend(gap.axes.iter().copied().chain([axis]));
        let (source, result) = (sides_on(&axes, from), sides_on(&axes, to));
        // An index out of range gives a real zero, so it is the absent elements that are gathered.
        self.moved(gap, [from, &result], inst.loc, |pass, mask| {
            let (formulas, old) = (&mut pass.formulas, pass.old);
            let (whole, index) = (formulas.broadcast(mask, &source), formulas.old(old, index));
            let absent = formulas.not(whole);
            let gathered = formulas.op(Op::Gather { axis }, &[absent, index], &result);
            formulas.not(gathered)
        })
    }

    fn is_flip(&mut self, index: Value, axis: usize, side: usize) -> bool {
        let (positions, last) = (
            self.formulas.op(Op::Arange(side), &[], &[side]),
            self.formulas.constant(ElemType::I64, side as i128 - 1),
        );
        let mut flips = vec![self.formulas.binary(BinaryOp::Sub, last, positions)];
        flips.extend(
            side.is_power_of_two().then(|| self.formulas.binary(BinaryOp::Xor, positions, last)),
        );
        long_axes(self.old.shape(index))[..] == [axis]
            && self.formulas.line(self.old, index).is_some_and(|index| flips.contains(&index))
    }

    fn flipped(&mut self, gap: &Gap, present: Formula, side: usize, loc: Loc) -> Gap {
        let (positions, last) = (
            self.formulas.op(Op::Arange(side), &[], &[side]),
            self.formulas.constant(ElemType::I64, side as i128 - 1),
        );
        let index = self.formulas.binary(BinaryOp::Sub, last, positions);
        let mask = match self.formulas.parts(present) {
            Some((Op::Gather { .. }, &[original, earlier])) if earlier == index => original,
            _ => self.formulas.op(Op::Gather { axis: 0 }, &[present, index], &[side]),
        };
        let form = match gap.form {
            Form::End => Form::Start,
            Form::Start => Form::End,
            other => other,
        };
        self.with_mask(gap, mask, gap.axes.clone(), form, loc)
    }

    /// A gap across the seam extends to the other part, unless that has a different one there. The others
    /// of each span become one.
    fn concatenated(&mut self, inst: &Inst, axis: usize) -> Vec<Gap> {
        let (mut gaps, mut own) = (Vec::new(), Vec::new());
        for (side, &part) in inst.args.iter().enumerate() {
            for gap in &self.gaps[part] {
                let theirs = &self.gaps[inst.args[1 - side]];
                let has_twin = theirs.iter().any(|other| other.has_same_elements(gap));
                let has_rival = theirs.iter().any(|other| other.axes == gap.axes);
                if gap.is_along(axis) || has_rival && !has_twin {
                    own.push((side, gap.clone()));
                } else {
                    let filler = if has_twin { gap.filler.moved() } else { Filler::Unknown };
                    unite(&mut gaps, gap.clone().holding(filler), inst.loc);
                }
            }
        }
        while let Some(span) = own.first().map(|(_, gap)| gap.span) {
            let of_span = Vec::from_iter(own.extract_if(.., |(_, gap)| gap.span == span));
            let joined = self.joined(inst, axis, &of_span);
            // Gaps of different spans along the seam's axis lie in different parts, and stay apart.
            unite(&mut gaps, joined, inst.loc);
        }
        gaps
    }

    /// One gap for those of a span, each of which is in the first part or the second.
    fn joined(&mut self, inst: &Inst, axis: usize, parts: &[(usize, Gap)]) -> Gap {
        let axes = Vec::from_iter(
            parts.iter().flat_map(|(_, gap)| gap.axes.iter().copied()).chain([axis]),
        );
        let (first, to) = (&parts[0].1, sides_on(&axes, self.old.shape(inst.results[0])));
        let mut masks = [self.formulas.constant(ElemType::Bool, 1); 2];
        for (side, gap) in parts {
            let Ok(mask) = self.presence(gap, self.old.shape(inst.args[*side])) else {
                return Gap { axes: long_axes(&to), ..gap.clone() };
            };
            masks[*side] = self.formulas.binary(BinaryOp::And, masks[*side], mask);
        }
        let masks = [0, 1].map(|side| {
            self.formulas.broadcast(masks[side], &sides_on(&axes, self.old.shape(inst.args[side])))
        });
        let both = self.formulas.op(inst.op.clone(), &masks, &to);
        let (present, axes) = self.formulas.squeeze(both);
        let is_filled_alike = parts.iter().all(|(_, gap)| gap.filler == first.filler);
        let filler = if is_filled_alike { first.filler } else { Filler::Unknown };
        self.with_mask(
            &Gap { only_if: None, filler, ..first.clone() },
            present,
            axes,
            Form::Anywhere,
            inst.loc,
        )
    }
}

/// A shape's sides on some axes, and 1 on the others.
pub(super) fn sides_on(axes: &[usize], shape: &[usize]) -> Shape {
    (0..shape.len()).map(|axis| if axes.contains(&axis) { shape[axis] } else { 1 }).collect()
}

//! Keeps the overhang of a span out of every result, by masking where it could get in.
//!
//! Tracing marks the elements of a plain load that lie past the end of their axis as *absent*. This pass
//! follows them through the kernel, and removes every [`Op::Overhang`]:
//!
//! ```text
//! %x = overhang mark axis 0 (load ..), %index, %extent        %x = load ..
//! %least = reduce min %x                              becomes  %least = reduce min (select (%index < %extent), %x, nan)
//! %sum = reduce add %x                                         %sum = reduce add %x
//! ```
//!
//! Each value has [gaps](gap::Gap), which say which of its elements are absent and what those hold. A gap's
//! mask is a [formula](formula), and is computed only by an operation that must skip the gap and does not find
//! its identity there. Where an operation needs a mask that has been lost, the kernel is refused.

mod consumers;
mod control;
mod fill;
mod formula;
mod gap;
mod rearrange;
mod softmax;
mod split;
mod totals;

use crate::*;
use formula::{Formula, Formulas};
use gap::{Filler, Form, Gap, unite};

/// Takes a kernel as it was traced, and gives one in which no element is absent. With `keeps_loops`, no
/// loop is split to spare its full tiles their masks.
pub fn mask_overhang(kernel: &Kernel, keeps_loops: bool) -> Result<Kernel> {
    let mut pass = Pass::new(kernel, true, keeps_loops);
    pass.region(Kernel::BODY)?;
    if pass.stores_absent_elements {
        pass = Pass::new(kernel, false, keeps_loops);
        pass.region(Kernel::BODY)?;
    }
    pass.r.b.finish("mask overhang")
}

struct Pass<'a> {
    old: &'a Kernel,
    r: Rewriter<'a>,
    formulas: Formulas,
    gaps: Table<Value, Vec<Gap>>,
    /// The instruction that is being copied.
    current: InstId,
    /// How many regions are open.
    depth: usize,
    users: Table<Value, Vec<InstId>>,
    /// The instructions whose regions yield a value, and its place among those yields.
    yields: Table<Value, Vec<(InstId, usize)>>,
    /// The spans that the current loop has masked, each with the number of elements.
    masked: Vec<(Formula, usize)>,
    /// The spans by which a dot has masked an operand that it could otherwise read as it was loaded.
    masks_on_loaded_operands: Vec<Formula>,
    /// A span that has no overhang in the iterations that are being copied.
    full_span: Option<Formula>,
    /// Whether absent elements may be left with other values than the load's zeros would give them.
    may_overwrite: bool,
    /// Whether a store shows those values, as one that pads a longer axis does.
    stores_absent_elements: bool,
    keeps_loops: bool,
}

impl<'a> Pass<'a> {
    fn new(old: &'a Kernel, may_overwrite: bool, keeps_loops: bool) -> Self {
        let (mut users, mut yields) =
            (Table::<_, Vec<_>>::default(), Table::<_, Vec<_>>::default());
        old.walk(Kernel::BODY, &mut |id, inst| {
            inst.args.iter().for_each(|&arg| users[arg].push(id));
            for &region in &inst.regions {
                let yielded = old.regions[region].yields.iter().enumerate();
                yielded.for_each(|(slot, &value)| yields[value].push((id, slot)));
            }
        });
        Pass {
            old,
            r: Rewriter::new(old),
            formulas: Formulas::default(),
            gaps: Table::default(),
            current: InstId::new(0),
            depth: 0,
            users,
            yields,
            masked: Vec::new(),
            masks_on_loaded_operands: Vec::new(),
            full_span: None,
            may_overwrite,
            stores_absent_elements: false,
            keeps_loops,
        }
    }

    fn open(&mut self, region: RegionId) {
        self.depth += 1;
        let params = &self.old.regions[region].params;
        let new =
            self.r.b.open(&Vec::from_iter(params.iter().map(|&param| self.old.ty(param).clone())));
        self.define(params, &new);
    }

    fn close(&mut self, yields: &[Value]) -> RegionId {
        self.depth -= 1;
        self.r.b.close(yields)
    }

    fn define(&mut self, old: &[Value], new: &[Value]) {
        old.iter().for_each(|&value| self.formulas.value_depth[value] = self.depth);
        self.r.bind(old, new);
    }

    fn region(&mut self, region: RegionId) -> Result<()> {
        let old = self.old;
        for &id in &old.regions[region].insts {
            let inst = &old.insts[id];
            (self.current, self.r.b.loc) = (id, inst.loc);
            let results = match inst.op {
                Op::If => self.branch(inst)?,
                Op::For | Op::While => self.visit_loop(inst)?,
                _ => {
                    let (results, gaps) = self.instruction(inst)?;
                    inst.results.iter().for_each(|&result| self.gaps[result] = gaps.clone());
                    results
                }
            };
            self.define(&inst.results, &results);
            self.formulas.learn(old, inst);
        }
        Ok(())
    }

    fn copy(&mut self, inst: &Inst, args: &[Value]) -> Values {
        self.r.copy(inst, args, &mut |_, _, _| None)
    }

    /// Copies an instruction, and gives its results and their gaps.
    fn instruction(&mut self, inst: &Inst) -> Result<(Values, Vec<Gap>)> {
        let mut args = self.r.get_all(&inst.args);
        if let Op::Overhang { op, axis } = inst.op {
            let (result, gaps) = self.marker(inst, op, axis)?;
            return Ok((Values::from_elem(result, 1), gaps));
        } else if inst.args.iter().all(|&arg| self.gaps[arg].is_empty()) {
            return Ok((self.copy(inst, &args), Vec::new()));
        } else if let Some(access) = self.old.access(inst) {
            return self.access(inst, access);
        }
        let gaps = match inst.op {
            Op::Reduce { axis, .. } | Op::Scan { axis, .. } => return self.reduction(inst, axis),
            Op::Dot(_) => return self.dot(inst),
            Op::Scatter { axis, .. } => return self.scatter(inst, axis),
            Op::Tickets => return self.scatter(inst, 0),
            Op::Dequantize => return self.dequantize(inst),
            Op::ForEach => {
                let gaps = self.gaps_of_all(&inst.args, inst.loc);
                match self.mask(&gaps, self.old.shape(inst.results[0]), inst.loc)? {
                    Some(mask) => return Ok((self.r.masked_map(inst, &args, mask), gaps)),
                    None => gaps,
                }
            }
            Op::Gradient(op) => {
                if let (GradientOp::Rule, &[.., dx]) = (op, &inst.args[..]) {
                    let (gaps, zero) = (self.gaps[dx].clone(), Constant::int(self.old.elem(dx), 0));
                    args[3] = self.filled(dx, &gaps, zero, inst.loc)?;
                }
                let gaps = &self.gaps[inst.args[usize::from(op == GradientOp::Through)]];
                gaps.iter().map(|gap| gap.clone().holding(Filler::Unknown)).collect()
            }
            Op::Print { .. } => {
                self.stores_absent_elements = true;
                Vec::new()
            }
            Op::Assert { .. } => {
                let (gaps, shape) = (self.gaps[inst.args[0]].clone(), self.old.shape(inst.args[0]));
                if let Some(present) = self.mask(&gaps, shape, inst.loc)? {
                    let absent = self.r.b.unary(UnaryOp::Not, present);
                    args[0] = self.r.b.binary(BinaryOp::Or, args[0], absent);
                }
                Vec::new()
            }
            _ if inst.op.is_elementwise() => self.elementwise(inst),
            _ => self.rearranged(inst),
        };
        if inst.op == Op::Map && self.old.needs_real_operands(inst) {
            let known = Vec::from_iter(gaps.iter().filter(|gap| gap.present.is_ok()).cloned());
            if let Some(mask) = self.mask(&known, self.old.shape(inst.results[0]), inst.loc)? {
                let gaps = gaps.into_iter().map(|gap| gap.holding(Filler::Unknown)).collect();
                return Ok((self.r.masked_map(inst, &args, mask), gaps));
            }
        }
        Ok((self.copy(inst, &args), gaps))
    }

    /// Carries out what tracing said of a value's absent elements.
    fn marker(&mut self, inst: &Inst, op: OverhangOp, axis: usize) -> Result<(Value, Vec<Gap>)> {
        let (value, loc) = (inst.args[0], inst.loc);
        let (x, shape, mut gaps) =
            (self.r.get(value), self.old.shape(value), self.gaps[value].clone());
        match op {
            OverhangOp::Mark => {
                if let Some(span) = self.span_of(inst).filter(|&span| {
                    self.full_span != Some(span) && !self.is_masked_outside(value, (span, axis))
                }) {
                    let zero = Filler::Constant(Constant::int(self.old.elem(value), 0));
                    let filler = if self.is_zero_outside(value, (span, axis)) {
                        zero
                    } else {
                        Filler::Unknown
                    };
                    let axes = [axis][..].into();
                    gaps.retain(|gap| gap.line() != Some((span, axis)));
                    unite(
                        &mut gaps,
                        Gap {
                            span,
                            axes,
                            present: Ok(span),
                            only_if: None,
                            form: Form::End,
                            filler,
                        },
                        loc,
                    );
                }
            }
            OverhangOp::Write => {
                let own = self.span_of(inst);
                for gap in gaps.extract_if(.., |gap| gap.is_along(axis)) {
                    if gap.form == Form::Start {
                        return Err(self.refusal(
                            loc,
                            "this stores a flipped tile, whose overhang has moved to its start",
                        ));
                    }
                    self.stores_absent_elements |=
                        gap.line().map(|line| line.0) != own || own.is_none();
                }
            }
            OverhangOp::Like => {
                self.gaps_of_all(&inst.args[1..], loc)
                    .into_iter()
                    .for_each(|gap| unite(&mut gaps, gap, loc));
            }
            OverhangOp::Refuse if gaps.iter().any(|gap| gap.is_along(axis)) => {
                return Err(self.refusal(
                    loc,
                    "this operation cannot skip the positions past the end of an axis",
                ));
            }
            OverhangOp::Refuse => {}
            OverhangOp::Fill | OverhangOp::FillEnd => {
                let filled = Vec::from_iter(gaps.extract_if(.., |gap| gap.is_along(axis)));
                if op == OverhangOp::FillEnd && filled.iter().any(|gap| gap.form != Form::End) {
                    return Err(self.refusal(
                        loc,
                        "this sorts a tile whose overhang has been moved from its end",
                    ));
                }
                let result = match self.old.constant(inst.args[1]) {
                    Some(fill) => self.filled(value, &filled, fill, loc)?,
                    None => {
                        let (mask, fill) =
                            (self.mask(&filled, shape, loc)?, self.r.get(inst.args[1]));
                        mask.map_or(x, |mask| self.r.b.select(mask, x, fill))
                    }
                };
                gaps.extend(self.left_by_reduction(&filled, shape, axis, loc));
                let gaps = gaps.into_iter().map(|gap| gap.holding(Filler::Unknown));
                return Ok((result, gaps.collect()));
            }
        }
        Ok((x, gaps))
    }

    /// Which of a marker's positions lie before its extent. A single position always does.
    fn span_of(&mut self, inst: &Inst) -> Option<Formula> {
        let extent = self.formulas.line(self.old, inst.args[2])?;
        Some(self.formulas.below(self.old, inst.args[1], extent)?.0)
    }

    /// Where a gap leaves elements present, with the rank of `shape`.
    fn presence(&mut self, gap: &Gap, shape: &[usize]) -> std::result::Result<Formula, Loc> {
        let mask = self.laid_out(gap.present?, &gap.axes, shape);
        let Some(condition) = gap.only_if else { return Ok(mask) };
        let otherwise = self.formulas.not(condition);
        Ok(self.formulas.binary(BinaryOp::Or, mask, otherwise))
    }

    /// Computes where none of these gaps is, unless that is everywhere.
    fn mask(&mut self, gaps: &[Gap], shape: &[usize], loc: Loc) -> Result<Option<Value>> {
        let mut all = None;
        for gap in gaps.iter().filter(|gap| gap.form != Form::Empty) {
            let mask = self.presence(gap, shape).map_err(|lost| {
                let place = self.old.place(lost).unwrap_or_else(|| "an earlier line".into());
                self.refusal(loc, &format!("this must skip the positions past the end of an axis, but {place} has mixed them with the others"))
            })?;
            self.masked.push((gap.span, shape.iter().product()));
            all = Some(all.map_or(mask, |all| self.formulas.binary(BinaryOp::And, all, mask)));
        }
        Ok(all.map(|all| self.formulas.write(&mut self.r, all)))
    }

    fn refusal(&self, loc: Loc, problem: &str) -> Error {
        let remedy = "give those positions a value of their own, with `load_or(at, fill)` or `.or_fill::<AXIS>(fill)`";
        self.old.error(
            loc,
            format!("{problem}, so the result would depend on the tile's size: {remedy}"),
        )
    }
}

//! Element-wise steps that change nothing in most iterations of a loop, and so run behind a branch.
//!
//! | Step | Changes nothing while |
//! |---|---|
//! | A mask on positions, such as `row >= column` | It holds for the whole tile |
//! | `x * c.select(y, 1)` and `x - c.select(y, 0)`, with one `c` for each row | No `c` holds |
//! | The rescaling of an accumulator by a factor for each row | A running maximum has settled |
//!
//! Unlike splitting the loop, this copies no code, and serves a mask that cuts at both ends. But ptxas
//! interleaves no instructions across a branch. So steps that follow each other share one, which is right
//! since running a step that is not needed does no harm.

use super::elementwise::Row;
use super::scaling::{number, shared};
use super::{Lowerer, Tile};
use crate::analysis::usage::Evaluation;
use crate::layout::Layout;
use crate::path::Path;
use crate::thread::{Class, Kind, Opcode, Operands, Reg, Ty, Val, Vote};
use tile_ir::{BinaryOp, CompareOp, ElemType, Inst, Op, Value};

/// With fewer elements in a thread, the selects cost less than the branch.
const MIN_MASKED_ELEMENTS: usize = 16;
/// Each number must serve this many of a thread's elements.
const MIN_SHARERS_OF_FACTOR: usize = 16;
/// A deeper dot hides the rescale, and moves some row's maximum in most iterations.
const MIN_COLUMNS_PER_DEPTH: usize = 2;

/// One instruction for each of a thread's elements, which changes it in place.
pub(super) struct RareStep {
    opcode: Opcode,
    /// Which operand of the IR's instruction it changes.
    changed: usize,
    /// The other operands, for each element.
    operands: Vec<Row>,
    /// Whether this thread needs it.
    is_needed: Val,
}

impl Lowerer<'_> {
    /// The result of an element-wise instruction that is a rare step. Otherwise gives its operands' rows.
    pub(super) fn rare_or_rows(
        &mut self,
        inst: &Inst,
        layout: &Layout,
    ) -> Result<Vec<Val>, Vec<Row>> {
        let (result, shape) = (inst.results[0], self.kernel.shape(inst.results[0]));
        let waiting = inst.args.iter().find_map(|arg| self.rare_steps.remove_entry(arg));
        let mut rows = self.rows(&inst.args, shape, layout);
        let mut step = self.rare_step(inst, &rows, layout);
        let mut steps = Vec::new();
        match waiting {
            Some((value, earlier))
                if step.as_ref().is_some_and(|it| inst.args[it.changed] == value) =>
            {
                steps = earlier
            }
            Some((value, earlier)) => {
                let tile = self.get(value, layout);
                let vals = self.run_if_needed(&tile.vals, &earlier);
                self.define(value, Tile { vals: vals.into(), ..tile });
                rows = self.rows(&inst.args, shape, layout);
                step = self.rare_step(inst, &rows, layout);
            }
            None => {}
        }
        let Some(step) = step else { return Err(rows) };
        let vals = Vec::from_iter(rows.iter().map(|row| row[step.changed]));
        steps.push(step);
        if self.may_leave_to_user(result) {
            self.rare_steps.insert(result, steps);
            return Ok(vals);
        }
        Ok(self.run_if_needed(&vals, &steps))
    }

    /// Whether a value's one user may be a rare step too, on the same registers.
    fn may_leave_to_user(&self, value: Value) -> bool {
        let (kernel, plan) = (self.kernel, self.plan);
        let [id] = plan.usage.users[value][..] else { return false };
        let user = &kernel.insts[id];
        let is_alike = |other: Value| {
            plan.usage.evaluation[other] == Evaluation::Materialized
                && kernel.ty(other) == kernel.ty(value)
                && plan.layout(other) == plan.layout(value)
        };
        !self.is_producer
            && matches!(user.op, Op::Select | Op::Binary(BinaryOp::Mul | BinaryOp::Sub))
            && [value, user.results[0]].into_iter().all(is_alike)
            && self.nesting.home(value) == self.nesting.region(id)
            // Only one operand's steps can wait.
            && !user.args.iter().any(|arg| self.rare_steps.contains_key(arg))
    }

    fn rare_step(&mut self, inst: &Inst, rows: &[Row], layout: &Layout) -> Option<RareStep> {
        let elem = self.kernel.elem(inst.results[0]);
        match (&inst.op, elem) {
            // A loop whose dots overlap has its first iteration before it.
            _ if !self.b.is_in_loop() && !self.plan.has_producer() => None,
            (Op::Select, _) if Class::of(elem) == Class::B32 => self.mask(rows),
            (Op::Binary(BinaryOp::Mul), ElemType::F32) => {
                self.rescale(inst, rows).or_else(|| self.chosen_update(inst, rows, layout))
            }
            (Op::Binary(BinaryOp::Sub), ElemType::F32) => self.chosen_update(inst, rows, layout),
            _ => None,
        }
    }

    /// A `Select` between a tile and a constant, whose mask is bounds. They merge into one test.
    fn mask(&mut self, rows: &[Row]) -> Option<RareStep> {
        let is_kept = |kept: &usize| {
            rows.iter().all(|row| matches!((row[0], row[3 - kept]), (Val::All(_), Val::Imm(_))))
        };
        let changed =
            [1, 2].into_iter().find(is_kept).filter(|_| rows.len() >= MIN_MASKED_ELEMENTS)?;
        let fill_and_keep = |row: &Row| {
            Row::from_slice(&[
                row[3 - changed],
                if changed == 1 { row[0] } else { self.b.not(row[0]) },
            ])
        };
        let operands: Vec<Row> = rows.iter().map(fill_and_keep).collect();
        let keeps_all = operands.iter().fold(Val::TRUE, |all, row| self.b.and(all, row[1]));
        self.report.took(Path::MaskSkipped);
        Some(RareStep {
            opcode: Opcode::Selp(Ty::B32),
            changed,
            operands,
            is_needed: self.b.not(keeps_all),
        })
    }

    /// The product of a dot's accumulator by factors that change.
    fn rescale(&mut self, inst: &Inst, rows: &[Row]) -> Option<RareStep> {
        let (kernel, dot) = (self.kernel, self.plan.rescaled_dot(inst)?);
        let [depth, columns] = [dot.args[0], dot.args[2]].map(|x| kernel.shape(x).last());
        (*columns? >= MIN_COLUMNS_PER_DEPTH * depth?).then_some(())?;
        let (by, factors) = [1, 0]
            .into_iter()
            .find_map(|by| Some((by, shared(rows, by, MIN_SHARERS_OF_FACTOR)?)))?;
        (!kernel.ty(inst.args[by]).is_scalar()).then_some(())?;

        self.report.took(Path::RescaleSkipped);
        let differ = Vec::from_iter(
            factors
                .into_iter()
                .map(|it| self.compare(CompareOp::Ne, ElemType::F32, it, number(1.0))),
        );
        Some(self.update(Opcode::Mul(Ty::F32), rows, by, &differ))
    }

    /// `x * condition.select(y, 1)` or `x - condition.select(y, 0)`.
    fn chosen_update(&mut self, inst: &Inst, rows: &[Row], layout: &Layout) -> Option<RareStep> {
        let (opcode, identity, candidates) = match inst.op {
            Op::Binary(BinaryOp::Mul) => (Opcode::Mul(Ty::F32), 1.0f32, &[1, 0][..]),
            _ => (Opcode::Sub(Ty::F32), 0.0, &[1][..]),
        };
        let kernel = self.kernel;
        let (by, condition, is_negated) = candidates.iter().find_map(|&by| {
            let choice = kernel.def(inst.args[by]).filter(|choice| choice.op == Op::Select)?;
            let is_identity = |&arm: &usize| {
                kernel
                    .constant(choice.args[arm])
                    .is_some_and(|it| it.bits == identity.to_bits().into())
            };
            Some((by, choice.args[0], [2, 1].into_iter().find(is_identity)? == 1))
        })?;
        shared(rows, by, MIN_SHARERS_OF_FACTOR)?;

        self.report.took(Path::UpdateSkipped);
        let conditions = self.get(condition, layout).vals;
        let conditions = Vec::from_iter(
            conditions.iter().map(|&it| if is_negated { self.b.not(it) } else { it }),
        );
        Some(self.update(opcode, rows, by, &conditions))
    }

    /// Applies each row's operand `by` to its other one, if a condition holds in any lane.
    fn update(&mut self, opcode: Opcode, rows: &[Row], by: usize, conditions: &[Val]) -> RareStep {
        let operands = rows.iter().map(|row| Row::from_elem(row[by], 1)).collect();
        let is_needed = conditions.iter().fold(Val::FALSE, |any, &holds| self.b.or(any, holds));
        RareStep { opcode, changed: 1 - by, operands, is_needed }
    }

    fn run_if_needed(&mut self, vals: &[Val], steps: &[RareStep]) -> Vec<Val> {
        let is_needed = steps.iter().fold(Val::FALSE, |any, step| self.b.or(any, step.is_needed));
        // Whether rows need an update differs from lane to lane.
        let condition = match steps.iter().all(|step| step.opcode == Opcode::Selp(Ty::B32)) {
            true => self.b.reg(is_needed, Class::Pred),
            false => self.b.vote(Vote::Any, is_needed),
        };
        let regs: Vec<Reg> = vals.iter().map(|&val| self.b.scratch_copy(val)).collect();
        self.b.open_cold();
        for step in steps {
            for (&reg, others) in regs.iter().zip(&step.operands) {
                let operands: Operands =
                    [reg.into()].iter().chain(others).map(|&val| self.b.operand(val)).collect();
                self.b.emit(Val::TRUE, Kind::Value, step.opcode, &[reg], &operands);
            }
        }
        self.b.close_if(condition);
        regs.into_iter().map(Val::Reg).collect()
    }
}

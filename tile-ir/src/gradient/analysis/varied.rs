//! Activity analysis: the values that change smoothly with the inputs whose gradients are wanted.
//!
//! An integer counts if it holds the bits of such a float. No gradient flows through it, but one that
//! reaches it is refused rather than lost.

use crate::{ElemType, GradientOp, Inst, Kernel, Op, RegionId, Table, TensorId, UnaryOp, Value};

pub(crate) fn varied(kernel: &Kernel, is_source: &dyn Fn(TensorId) -> bool) -> Table<Value, bool> {
    let mut pass = Pass { kernel, is_source, varied: Table::default(), has_changed: true };
    while std::mem::take(&mut pass.has_changed) {
        pass.region(Kernel::BODY);
    }
    pass.varied
}

struct Pass<'a> {
    kernel: &'a Kernel,
    is_source: &'a dyn Fn(TensorId) -> bool,
    varied: Table<Value, bool>,
    has_changed: bool,
}

impl Pass<'_> {
    fn mark(&mut self, value: Value, varies: bool) {
        if varies && !self.varied[value] && self.kernel.elem(value) != ElemType::Bool {
            (self.varied[value], self.has_changed) = (true, true);
        }
    }

    /// Pairs two lists from their ends, where the values that steer a loop do not stand.
    fn flow(&mut self, from: &[Value], to: &[Value]) {
        for (&from, &to) in from.iter().rev().zip(to.iter().rev()) {
            self.mark(to, self.varied[from]);
        }
    }

    fn region(&mut self, region: RegionId) {
        let kernel = self.kernel;
        for inst in kernel.regions[region].insts.iter().map(|&id| &kernel.insts[id]) {
            if let (true, Some(&result)) = (inst.regions.is_empty(), inst.results.first()) {
                self.mark(result, self.varies(inst));
            }
            let count = inst.results.len();
            for &inner in &inst.regions {
                let (params, yields) =
                    (&kernel.regions[inner].params, &kernel.regions[inner].yields);
                match inst.op {
                    Op::If => {}
                    Op::For | Op::While | Op::Reduce { .. } | Op::Scan { .. } => {
                        self.flow(&inst.args, &inst.results);
                        for params in params.rchunks_exact(count.max(1)).take(2) {
                            self.flow(&inst.results, params);
                            if matches!(inst.op, Op::For | Op::While) {
                                break;
                            }
                        }
                    }
                    _ => self.flow(&inst.args, params),
                }
                self.region(inner);
                self.flow(yields, &inst.results);
                // The text need not do what the closure does.
                if let Op::InlinePtx { .. } = inst.op {
                    let varies = inst.args.iter().any(|&arg| self.varied[arg]);
                    inst.results.iter().for_each(|&result| self.mark(result, varies));
                }
            }
        }
    }

    fn varies(&self, inst: &Inst) -> bool {
        use UnaryOp::{Ceil, Floor, RoundEven, Trunc};
        let any = |values: &[Value]| values.iter().any(|&value| self.varied[value]);
        let is_float = |value: Value| self.kernel.elem(value).is_float();
        if let Some(access) = self.kernel.access(inst) {
            let is_source = (self.is_source)(access.tensor) && is_float(inst.results[0]);
            return is_source || matches!(inst.op, Op::Load(_)) && any(access.values);
        }
        match inst.op {
            Op::Unary(Floor | Ceil | Trunc | RoundEven) => false,
            Op::Gradient(GradientOp::Stop | GradientOp::Seed) => false,
            Op::Gradient(GradientOp::Through) | Op::Gather { .. } => any(&inst.args[..1]),
            Op::Gradient(GradientOp::Rule) | Op::Scatter { .. } => {
                any(&[inst.args[0], inst.args[2]])
            }
            Op::Cast(to) => any(&inst.args) && (to.is_float() || !is_float(inst.args[0])),
            _ => any(&inst.args),
        }
    }
}

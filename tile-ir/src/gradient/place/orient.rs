//! Computes the transpose of a product as the product of the transposes, through element-wise work.
//!
//! The keys' gradient is `dSᵀ · Q`. With `Sᵀ = K · Qᵀ` computed as such, `dSᵀ` stays in registers as a left operand.

use crate::gradient::prune::settle;
use crate::*;
use rustc_hash::FxHashMap;

pub(super) fn orient(kernel: &Kernel) -> Result<Kernel> {
    let mut pass = Orient { is_from_dot: Table::default(), turned: FxHashMap::default() };
    let mut home = Table::<Value, usize>::default();
    let oriented = Rewriter::run(kernel, "orient", |r, inst, _| {
        let (&result, here) = (inst.results.first()?, r.b.open_regions().last()?.index());
        home[result] = here;
        // Only within one region, so that no product moves into a loop.
        let is_from_dot = |arg: &Value| pass.is_from_dot[*arg] && home[*arg] == here;
        let is_turn = is_transpose(inst);
        let follows = (inst.op.is_elementwise() && inst.regions.is_empty() || is_turn)
            && inst.args.iter().any(is_from_dot);
        pass.is_from_dot[result] = follows || matches!(inst.op, Op::Dot(_));
        (is_turn && follows).then(|| Values::from_elem(pass.turn(r, inst.args[0], &home, here), 1))
    });
    settle(oriented?)
}

fn is_transpose(inst: &Inst) -> bool {
    matches!(&inst.op, Op::Permute(order) if matches!(order[..], [1, 0] | [0, 2, 1]))
}

struct Orient {
    is_from_dot: Table<Value, bool>,
    /// For an old value and a new region, its transpose there.
    turned: FxHashMap<(Value, usize), Value>,
}

impl Orient {
    fn turn(
        &mut self,
        r: &mut Rewriter,
        value: Value,
        home: &Table<Value, usize>,
        here: usize,
    ) -> Value {
        if let Some(&known) = self.turned.get(&(value, here)) {
            return known;
        }
        let old = r.old;
        // Masks and other work on positions are cheaper to redo than to transpose.
        let is_redone = |inst: &&Inst| {
            let is_plain = inst.op.is_elementwise() && inst.regions.is_empty();
            self.is_from_dot[value] && home[value] == here
                || is_plain
                    && old.ty(value).count() > 1
                    && inst.args.iter().all(|&arg| !is_loaded(old, arg))
        };
        let turned = match old.def(value).filter(is_redone) {
            Some(inst) if is_transpose(inst) => r.get(inst.args[0]),
            Some(inst) => {
                let mut args =
                    Values::from_iter(inst.args.iter().map(|&arg| self.turn(r, arg, home, here)));
                if let Op::Dot(_) = inst.op {
                    args.swap(0, 1);
                }
                r.b.loc = inst.loc;
                r.b.op(inst.op.clone(), &args)
            }
            None => {
                let value = r.get(value);
                r.b.transposed(value)
            }
        };
        self.turned.insert((value, here), turned);
        turned
    }
}

/// Whether a value is a whole tile that was loaded, whose transpose is a view once it is computed.
fn is_loaded(kernel: &Kernel, value: Value) -> bool {
    let is_whole = kernel.shape(value).iter().filter(|&&side| side > 1).count() > 1;
    is_whole && kernel.def(value).is_some_and(|inst| matches!(inst.op, Op::Load(_)))
}

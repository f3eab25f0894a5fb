//! Reductions, scans and maps that leave out some elements of a tile.

use crate::{
    BinaryOp, Builder, Constant, ElemType, Inst, Kernel, Op, Rewriter, Type, Value, Values,
};

impl BinaryOp {
    /// The operand that leaves every other as it is. `Min` and `Max` skip NaN, so theirs is NaN.
    pub fn identity(self, elem: ElemType) -> Option<Constant> {
        Some(match (self, elem.is_float()) {
            (BinaryOp::Add, true) => Constant::float(elem, -0.0),
            (BinaryOp::Min | BinaryOp::Max, true) => Constant::float(elem, f64::NAN),
            (BinaryOp::Add | BinaryOp::Or | BinaryOp::Xor, _) => Constant::int(elem, 0),
            (BinaryOp::Mul, _) => Constant::int(elem, 1),
            (BinaryOp::And, _) => Constant::int(elem, -1),
            (BinaryOp::Min, _) => Constant::int(elem, elem.int_range().1),
            (BinaryOp::Max, _) => Constant::int(elem, elem.int_range().0),
            _ => return None,
        })
    }
}

impl Kernel {
    /// Whether an instruction's scalar region must not run on arbitrary operands: it accesses memory, or has a
    /// loop, which might never end.
    pub fn needs_real_operands(&self, inst: &Inst) -> bool {
        let mut found = inst.op == Op::ForEach;
        self.walk(inst.regions[0], &mut |_, inner| {
            found |= matches!(inner.op, Op::For | Op::While)
        });
        found
    }
}

impl Rewriter<'_> {
    /// Copies a `Map` or a `ForEach` that runs only where `mask` holds, and gives zeros elsewhere.
    pub fn masked_map(&mut self, inst: &Inst, args: &[Value], mask: Value) -> Values {
        let args = [args, &[mask]].concat();
        let params = self.b.open(&scalar_types(&self.b, &args));
        let (operands, holds) = (&params[..inst.args.len()], params[inst.args.len()]);
        let zeros: Values =
            inst.results.iter().map(|&result| self.b.int(self.old.elem(result), 0)).collect();
        let yields = self.closure_if(inst, holds, operands, &zeros);
        let region = self.b.close(&yields);
        self.b.push(inst.op.clone(), &args, &[region])
    }

    /// Copies a `Reduce` or a `Scan` that skips the elements where `mask` is false. It needs no identity:
    /// the mask is reduced along, and says whether the other operands hold anything yet.
    pub fn masked_reduction(&mut self, inst: &Inst, args: &[Value], mask: Value) -> Values {
        let (shape, count) = (self.b.kernel.shape(args[0]).clone(), args.len());
        let args = [args, &[self.b.broadcast(mask, &shape)]].concat();
        let params = self.b.open(&scalar_types(&self.b, &args.repeat(2)));
        let (earlier, later) = params.split_at(count + 1);
        let both = self.b.binary(BinaryOp::And, earlier[count], later[count]);
        let either: Values =
            (0..count).map(|at| self.b.select(earlier[count], earlier[at], later[at])).collect();
        let operands = [&earlier[..count], &later[..count]].concat();
        let mut yields = self.closure_if(inst, both, &operands, &either);
        yields.push(self.b.binary(BinaryOp::Or, earlier[count], later[count]));
        let region = self.b.close(&yields);
        self.b.push(inst.op.clone(), &args, &[region])[..count].into()
    }

    /// What a scalar region gives if a condition holds, and else `otherwise`.
    fn closure_if(
        &mut self,
        inst: &Inst,
        condition: Value,
        params: &[Value],
        otherwise: &[Value],
    ) -> Values {
        let branches = self.old.needs_real_operands(inst);
        if branches {
            self.b.open(&[]);
        }
        let yields = self.inline(inst.regions[0], params, &mut |_, _, _| None);
        self.b.loc = inst.loc;
        if branches {
            let arms = [self.b.close(&yields), self.b.region(&[], |_, _| otherwise.into())];
            return self.b.push(Op::If, &[condition], &arms);
        }
        yields.iter().zip(otherwise).map(|(&a, &b)| self.b.select(condition, a, b)).collect()
    }
}

fn scalar_types(b: &Builder, values: &[Value]) -> Vec<Type> {
    values.iter().map(|&value| Type::scalar(b.kernel.elem(value))).collect()
}

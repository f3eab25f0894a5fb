//! Reductions and scans. Every region is exactly associative on the operands that it is given.

use super::Generator;
use tile_ir::{BinaryOp::*, ElemType::*, *};

/// Combines the earlier elements with the later ones.
type Combine = Box<dyn Fn(&mut Builder, &[Value], &[Value]) -> Values>;

impl Generator {
    pub(super) fn fold(&mut self) {
        let x = self.tile();
        let shape = self.shape_of(x);
        let axis = self.rng.usize(..shape.len());
        let commutes = !self.one_in(3);
        let (args, combine) = if commutes { self.commutative(x, axis) } else { self.ordered(x) };
        let params: Vec<Type> =
            args.iter().chain(&args).map(|&arg| Type::scalar(self.elem_of(arg))).collect();
        let region = self
            .b
            .region(&params, |b, params| combine(b, &params[..args.len()], &params[args.len()..]));
        let op = match self.one_in(3) {
            true => Op::Scan { axis, reverse: self.one_in(3) },
            false => Op::Reduce { axis, commutative: commutes && !self.one_in(8) },
        };
        let result = self.emit(op, &args, &[region])[0];
        if self.b.kernel.ty(result).count() == 1 && !self.one_in(4) {
            self.used[result] = true;
            self.emit(Op::Reshape(Shape::new()), &[result], &[]);
        }
    }

    fn commutative(&mut self, x: Value, axis: usize) -> (Vec<Value>, Combine) {
        let (elem, shape) = (self.elem_of(x), self.shape_of(x));
        let plain =
            |op| -> Combine { Box::new(move |b, a, c| b.push(Op::Binary(op), &[a[0], c[0]], &[])) };
        match self.rng.u8(..10) {
            0..3 => {
                // Every partial sum must fit the mantissa.
                let elem = self.elem(|elem| {
                    elem >= F32
                        || elem == F16 && shape[axis] <= 1024
                        || elem == BF16 && shape[axis] <= 128
                });
                (vec![self.small(x, elem)], plain(Add))
            }
            3 => {
                let (values, positions) = (self.without_nan(x), self.b.positions(&shape, axis));
                let positions = self.b.cast(positions, I32);
                (vec![values, self.b.broadcast(positions, &shape)], Box::new(argmax))
            }
            4 if elem.is_int() => {
                let extra = self.operand(elem, &[]);
                (
                    vec![x],
                    Box::new(move |b, a, c| {
                        let sum = b.binary(Add, a[0], c[0]);
                        b.push(Op::Binary(Add), &[sum, extra], &[])
                    }),
                )
            }
            _ if elem == Bool => (vec![x], plain(self.pick(&[And, Or, Xor]))),
            _ if elem.is_float() => (vec![x], plain(self.pick(&[Min, Max]))),
            _ => match self.pick(&[Add, Add, Mul, Min, Max, And, Or, Xor]) {
                // A product of odd numbers never dies away to 0.
                Mul => (vec![self.with(Or, x, 1)], plain(Mul)),
                op => (vec![x], plain(op)),
            },
        }
    }

    fn ordered(&mut self, x: Value) -> (Vec<Value>, Combine) {
        let (shape, int) = (self.shape_of(x), self.elem(ElemType::is_int));
        match self.rng.u8(..6) {
            0 => (vec![x], Box::new(|_, earlier, _| earlier.into())),
            1 => (vec![x], Box::new(|_, _, later| later.into())),
            2 => (vec![x], Box::new(first_positive)),
            3 => (vec![self.exactly(Bool, &shape), self.b.cast(x, int)], Box::new(segmented_sum)),
            _ => {
                let gains = self.exactly(int, &shape);
                (vec![self.with(Or, gains, 1), self.b.cast(x, int)], Box::new(recurrence))
            }
        }
    }
}

/// The greatest value, and the lowest position that has it.
fn argmax(b: &mut Builder, x: &[Value], y: &[Value]) -> Values {
    let (greater, equal) =
        (b.compare(CompareOp::Gt, x[0], y[0]), b.compare(CompareOp::Eq, x[0], y[0]));
    let lower = b.compare(CompareOp::Lt, x[1], y[1]);
    let wins = b.select(equal, lower, greater);
    x.iter().zip(y).map(|(&x, &y)| b.select(wins, x, y)).collect()
}

/// The first positive element, or else the last.
fn first_positive(b: &mut Builder, earlier: &[Value], later: &[Value]) -> Values {
    let zero = b.int(b.kernel.elem(earlier[0]), 0);
    let found = b.compare(CompareOp::Gt, earlier[0], zero);
    let arms = [earlier, later].map(|kept| b.region(&[], |_, _| kept.into()));
    b.push(Op::If, &[found], &arms)
}

/// A sum that starts again at each flag.
fn segmented_sum(b: &mut Builder, earlier: &[Value], later: &[Value]) -> Values {
    let sum = b.binary(Add, earlier[1], later[1]);
    Values::from_slice(&[b.binary(Or, earlier[0], later[0]), b.select(later[0], later[1], sum)])
}

/// `h = gain * h + value`.
fn recurrence(b: &mut Builder, earlier: &[Value], later: &[Value]) -> Values {
    let carried = b.binary(Mul, later[0], earlier[1]);
    Values::from_slice(&[b.binary(Mul, earlier[0], later[0]), b.binary(Add, carried, later[1])])
}

//! Branches and loops. No loop makes more than `MAX_TRIPS`, whatever the pool holds.

use super::{Generator, MAX_NESTING, MAX_TRIPS};
use tile_ir::{BinaryOp::*, ElemType::*, *};

impl Generator {
    pub(super) fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.b.kernel.ty(value).clone()).collect()
    }

    fn carried(&mut self) -> Vec<Value> {
        (0..self.pick(&[0, 1, 1, 2, 3])).map(|_| self.any(|_| true)).collect()
    }

    /// A few statements, then values of these types, which mostly depend on `carried`.
    fn body(&mut self, carried: &[Value], types: &[Type]) -> Values {
        self.pool.extend(carried);
        let (first, statements) = (self.pool.len(), self.rng.usize(1..=3));
        (0..statements).for_each(|_| self.statement());
        let mut yields = Values::new();
        for (slot, ty) in types.iter().enumerate() {
            let (next, op) = (
                self.exactly(ty.elem, &ty.shape),
                if ty.elem == Bool { Xor } else { self.pick(&[Add, Add, Sub, Max]) },
            );
            let next = match carried.get(slot).filter(|_| !self.one_in(3)) {
                Some(&old) => self.emit(Op::Binary(op), &[old, next], &[])[0],
                None => next,
            };
            self.used[next] = true;
            yields.push(next);
        }
        self.observe_unused(first);
        yields
    }

    pub(super) fn branch(&mut self) {
        if self.nesting() == MAX_NESTING {
            return self.arithmetic();
        }
        let (condition, like) = (self.operand(Bool, &[]), self.carried());
        let types = self.types(&like);
        let first = self.region(&[], false, |g, _| g.body(&like, &types));
        let second = self.region(&[], false, |g, _| {
            if g.one_in(2) { like[..].into() } else { g.body(&like, &types) }
        });
        self.emit(Op::If, &[condition], &[first, second]);
    }

    /// An `i64` from 0 to `MAX_TRIPS`: a constant, an argument, or data, which differs between elements
    /// in a scalar region.
    fn trips(&mut self) -> Value {
        let trips = self.rng.i64(0..=if self.nesting() == 0 { MAX_TRIPS } else { 3 });
        match self.rng.u8(..4) {
            0 => self.b.index(trips),
            1 => {
                let any = self.operand(I64, &[]);
                self.with(And, any, 3)
            }
            _ => self.unknown(trips),
        }
    }

    pub(super) fn for_loop(&mut self) {
        if self.nesting() == MAX_NESTING {
            return self.arithmetic();
        }
        let (trips, step) = (self.trips(), self.pick(&[1, 1, 1, 2, 3, 16, 32]));
        let (length, short) = (self.with(Mul, trips, step), self.rng.i64(0..step));
        let length = self.with(Sub, length, short);
        let (start, end) = if self.one_in(24) {
            // The counter must not wrap past the end.
            let end = self.pick(&[i64::MAX, i32::MAX as i64]);
            let end = self.unknown(end);
            let length = self.with(Max, length, 0);
            (self.b.binary(Sub, end, length), end)
        } else {
            let start = self.pick(&[0, 0, 0, 0, 1, -2, 16]);
            let start = if self.one_in(4) { self.unknown(start) } else { self.b.index(start) };
            (start, self.b.binary(Add, start, length))
        };
        let step = if self.one_in(24) { self.pick(&[0, -1]) } else { step };
        let step = if self.one_in(4) { self.unknown(step) } else { self.b.index(step) };
        let mut carried = self.carried();
        // An index that moves by the same amount each trip, which the optimiser takes out of the loop.
        let stride = self.one_in(3).then(|| {
            let (elem, shape) = (self.pick(&[I64, I64, I32, U8]), self.new_shape());
            carried.push(self.exactly(elem, &shape));
            self.operand(elem, &shape)
        });
        let types = self.types(&carried);
        let region =
            self.region(&[&[Type::scalar(I64)], &types[..]].concat(), false, |g, params| {
                g.counters.push(params[0]);
                g.pool.push(params[0]);
                let mut yields = g.body(&params[1..], &types);
                if let Some(stride) = stride {
                    yields[types.len() - 1] = g.b.binary(Add, params[types.len()], stride);
                }
                yields
            });
        self.emit(Op::For, &[&[start, end, step], &carried[..]].concat(), &[region]);
    }

    pub(super) fn while_loop(&mut self) {
        if self.nesting() == MAX_NESTING {
            return self.arithmetic();
        }
        let (limit, mut carried) = (self.trips(), self.carried());
        carried.insert(0, self.b.index(0));
        let types = self.types(&carried);
        let region = self.region(&types, false, |g, params| {
            g.counters.push(params[0]);
            let (yields, next) = (g.body(&params[1..], &types[1..]), g.with(Add, params[0], 1));
            let mut again = g.b.compare(CompareOp::Lt, next, limit);
            if g.one_in(3) {
                let also = g.operand(Bool, &[]);
                again = g.b.binary(And, again, also);
            }
            [again, next].into_iter().chain(yields).collect()
        });
        self.emit(Op::While, &carried, &[region]);
    }

    /// Ends some of the programs.
    pub(super) fn exit(&mut self) {
        let (program, chosen) = (self.program(), self.rng.i64(0..=self.programs() as i64));
        let chosen = self.unknown(chosen);
        let leaves = if self.one_in(3) {
            self.operand(Bool, &[])
        } else {
            self.b.compare(CompareOp::Eq, program, chosen)
        };
        let arms = [
            self.b.region(&[], |b, _| b.push(Op::Exit, &[], &[])),
            self.b.region(&[], |_, _| Values::new()),
        ];
        self.emit(Op::If, &[leaves], &arms);
    }
}

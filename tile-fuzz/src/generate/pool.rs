//! The pool of values in scope, and the guards that make any of them fit for a use.

use super::Generator;
use super::arguments::Data;
use crate::case::free_file;
use tile_ir::{BinaryOp::*, ElemType::*, *};

impl Generator {
    pub(super) fn shape_of(&self, value: Value) -> Shape {
        self.b.kernel.shape(value).clone()
    }

    pub(super) fn elem_of(&self, value: Value) -> ElemType {
        self.b.kernel.elem(value)
    }

    /// Appends an instruction that the shrinker may change, and offers its results to the pool.
    pub(super) fn emit(&mut self, op: Op, args: &[Value], regions: &[RegionId]) -> Values {
        let pinned = std::mem::replace(&mut self.b.loc.file, free_file());
        let results = self.b.push(op, args, regions);
        self.b.loc.file = pinned;
        self.pool.extend(&results);
        results
    }

    /// Offers an exact sum of small integers, behind an operation that keeps the optimiser from joining
    /// it with a later sum that rounds.
    pub(super) fn offer_sum(&mut self, sum: Value) {
        let floor = self.b.int(self.elem_of(sum), -1_000_000_000);
        self.emit(Op::Binary(Max), &[sum, floor], &[]);
    }

    /// A value from the pool that passes a test, more likely a late or unused one.
    pub(super) fn take(&mut self, fits: impl Fn(&Type) -> bool) -> Option<Value> {
        let mut choices: Vec<Value> =
            self.pool.iter().copied().filter(|&value| fits(self.b.kernel.ty(value))).collect();
        if choices.iter().any(|&value| !self.used[value]) && !self.one_in(4) {
            choices.retain(|&value| !self.used[value]);
        }
        let last = choices.len().checked_sub(1)?;
        let value = choices[self.rng.usize(..=last).max(self.rng.usize(..=last))];
        self.used[value] = true;
        Some(value)
    }

    /// Any value of a class of element types.
    pub(super) fn any(&mut self, class: impl Fn(ElemType) -> bool) -> Value {
        let reuse = !self.one_in(8);
        match self.take(|ty| reuse && (class(ty.elem) || !ty.is_scalar())) {
            Some(value) if class(self.elem_of(value)) => value,
            Some(value) => {
                let elem = self.elem(class);
                self.b.cast(value, elem)
            }
            None => {
                let (elem, shape) = (self.elem(class), self.new_shape());
                self.fresh(elem, &shape)
            }
        }
    }

    /// Any value that has an axis.
    pub(super) fn tile(&mut self) -> Value {
        let reuse = !self.one_in(6);
        self.take(|ty| reuse && ty.count() > 1).unwrap_or_else(|| {
            let (elem, mut shape) = (self.elem(|_| true), self.new_shape());
            if shape.is_empty() {
                shape.push(self.side());
            }
            self.exactly(elem, &shape)
        })
    }

    /// A value of a type that broadcasts to a shape.
    pub(super) fn operand(&mut self, elem: ElemType, shape: &[usize]) -> Value {
        let scalars = shape.is_empty() || self.one_in(4);
        let fits = |ty: &Type| match ty.is_scalar() {
            true => scalars,
            false => {
                ty.shape.len() == shape.len()
                    && ty.shape.iter().zip(shape).all(|(&a, &b)| a == b || a == 1)
            }
        };
        let (reuse, any_elem) = (!self.one_in(4), self.one_in(2));
        match self.take(|ty| reuse && fits(ty) && (any_elem || ty.elem == elem)) {
            Some(value) if elem == Bool => self.condition(value),
            Some(value) => self.b.cast(value, elem),
            None => {
                let narrow: Shape =
                    shape.iter().map(|&side| if self.one_in(4) { 1 } else { side }).collect();
                self.fresh(elem, if scalars { &[] } else { &narrow })
            }
        }
    }

    /// A value of exactly a type.
    pub(super) fn exactly(&mut self, elem: ElemType, shape: &[usize]) -> Value {
        let (reuse, count) = (!self.one_in(3), shape.iter().product::<usize>());
        let value = match self.take(|ty| reuse && ty.count() == count) {
            Some(value) => self.b.reshape(value, shape),
            None if self.one_in(4) => self.operand(elem, shape),
            None => self.fresh(elem, shape),
        };
        let value = self.b.cast(value, elem);
        self.b.broadcast(value, shape)
    }

    /// A new value that broadcasts to a shape, and mostly has it.
    fn fresh(&mut self, elem: ElemType, shape: &[usize]) -> Value {
        let (op, args) = match self.rng.u8(..8) {
            0..3 if shape.is_empty() => (Op::Const(self.constant(elem, Data::Any)), vec![]),
            3 if shape.is_empty() => (Op::Cast(elem), vec![self.start(1)]),
            dice if shape.is_empty() && (dice < 7 || self.in_scalar_region) => {
                let value = self.constant(elem, Data::Any);
                (Op::Cast(elem), vec![self.parameter(value)])
            }
            0 => {
                let axis = self.rng.usize(..shape.len());
                (Op::Cast(elem), vec![self.span(shape, axis)])
            }
            _ => self.new_load(elem, shape),
        };
        let value = self.emit(op, &args, &[])[0];
        self.used[value] = true;
        value
    }

    /// A `Bool` that follows a value, and is true about half of the time.
    pub(super) fn condition(&mut self, value: Value) -> Value {
        let elem = self.elem_of(value);
        if elem == Bool {
            return value;
        }
        let threshold = self.b.int(elem, 2);
        self.b.compare(CompareOp::Lt, value, threshold)
    }

    /// A value as integers from -2 to 2, in a type that holds them or wraps them, and never as -0.0.
    pub(super) fn small(&mut self, value: Value, elem: ElemType) -> Value {
        let int = if self.elem_of(value).is_int() { value } else { self.b.cast(value, I32) };
        let small = self.with(Rem, int, 3);
        self.b.cast(small, elem)
    }

    /// A tile of such integers.
    pub(super) fn small_tile(&mut self, elem: ElemType, shape: &[usize]) -> Value {
        let from = self.elem(|elem| elem != Bool);
        let value = self.exactly(from, shape);
        self.small(value, elem)
    }

    /// A value with 1 in place of NaN, whose bits are unspecified.
    pub(super) fn without_nan(&mut self, value: Value) -> Value {
        let elem = self.elem_of(value);
        if !elem.is_float() {
            return value;
        }
        let (is_number, one) = (self.b.compare(CompareOp::Eq, value, value), self.b.int(elem, 1));
        self.b.select(is_number, value, one)
    }

    /// `value op constant`.
    pub(super) fn with(&mut self, op: BinaryOp, value: Value, constant: i64) -> Value {
        let constant = self.b.int(self.elem_of(value), constant.into());
        self.b.binary(op, value, constant)
    }

    /// A value within bounds, NaN included.
    pub(super) fn clamp(&mut self, value: Value, least: f64, most: f64) -> Value {
        let [least, most] =
            [least, most].map(|bound| self.b.float(self.b.kernel.elem(value), bound));
        let raised = self.b.binary(Max, value, least);
        self.b.binary(Min, raised, most)
    }

    /// A region, whose values leave the pool with it. A scalar region sees only scalars.
    pub(super) fn region(
        &mut self,
        params: &[Type],
        scalar: bool,
        body: impl FnOnce(&mut Self, &[Value]) -> Values,
    ) -> RegionId {
        let outer = (self.pool.clone(), self.counters.clone(), self.in_scalar_region);
        self.in_scalar_region |= scalar;
        self.pool.retain(|&value| !scalar || self.b.kernel.ty(value).is_scalar());
        let params = self.b.open(params);
        let yields = body(self, &params);
        (self.pool, self.counters, self.in_scalar_region) = outer;
        self.b.close(&yields)
    }
}

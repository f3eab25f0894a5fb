//! Appends MLIR operations to a function, on values that know their type in Tile's terms.
//!
//! A scalar beside a vector is broadcast. Signedness is in the element type, and a small float is held
//! as the integer of its bits.

mod approx;
mod cast;
mod control;
mod exact;
mod memory;
mod vector;

pub use memory::{Rmw, contested};

use super::Vectors;
use melior::Context;
use melior::dialect::arith::{self, CmpfPredicate, CmpiPredicate};
use melior::ir::attribute::{DenseElementsAttribute, FloatAttribute, IntegerAttribute};
use melior::ir::operation::OperationBuilder;
use melior::ir::r#type::IntegerType;
use melior::ir::{Attribute, BlockLike, BlockRef, Identifier, Location, Operation, OperationRef};
use melior::ir::{Type, Value, ValueLike};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::hash::{Hash, Hasher};
use tile_ir::{CompareOp, Constant, ElemType};

/// A scalar, a vector, or a memref of such elements. It is valid while its module lives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Val<'c> {
    pub raw: Value<'c, 'c>,
    pub elem: ElemType,
    /// 1 for a scalar.
    pub lanes: usize,
    /// The bits of every lane, if they are known.
    known: Option<u64>,
}

impl Hash for Val<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.raw.to_raw().ptr.hash(state);
    }
}

impl<'c> Val<'c> {
    pub fn new(raw: Value<'c, 'c>, elem: ElemType, lanes: usize) -> Self {
        Val { raw, elem, lanes, known: None }
    }

    /// The same bits, as another type that MLIR holds in the same way.
    pub fn retyped(self, elem: ElemType) -> Self {
        Val { elem, ..self }
    }

    pub fn constant(self) -> Option<Constant> {
        self.known.map(|bits| Constant { elem: self.elem, bits })
    }

    /// The value, if it is a known integer or `Bool`.
    pub fn as_int(self) -> Option<i128> {
        self.constant()?.as_int()
    }

    fn is_real(self) -> bool {
        self.elem >= ElemType::F32
    }
}

type Binary<'c> = fn(Value<'c, 'c>, Value<'c, 'c>, Location<'c>) -> Operation<'c>;

/// Builds one function's body.
pub struct Emitter<'c> {
    pub context: &'c Context,
    pub location: Location<'c>,
    pub vectors: Vectors,
    entry: BlockRef<'c, 'c>,
    block: Cell<BlockRef<'c, 'c>>,
    /// The last of the operations at the top of the function, which all code may use.
    prologue: Cell<Option<OperationRef<'c, 'c>>>,
    constants: RefCell<FxHashMap<(Constant, usize), Val<'c>>>,
    /// The memrefs that other programs may write.
    mutable: RefCell<Vec<Val<'c>>>,
}

impl<'c> Emitter<'c> {
    pub fn new(context: &'c Context, entry: BlockRef<'c, 'c>, vectors: Vectors) -> Self {
        let (location, block) = (Location::unknown(context), Cell::new(entry));
        let (prologue, constants, mutable) = Default::default();
        Emitter { context, location, vectors, entry, block, prologue, constants, mutable }
    }

    /// What tells the current block from all others.
    pub fn block_id(&self) -> usize {
        self.block.get().to_raw().ptr as usize
    }

    pub fn ty(&self, elem: ElemType, lanes: usize) -> Type<'c> {
        let scalar = match elem {
            ElemType::F32 => Type::float32(self.context),
            ElemType::F64 => Type::float64(self.context),
            ElemType::Bool => IntegerType::new(self.context, 1).into(),
            _ => IntegerType::new(self.context, elem.bits()).into(),
        };
        shaped(scalar, lanes)
    }

    pub fn append(&self, operation: Operation<'c>) -> OperationRef<'c, 'c> {
        self.block.get().append_operation(operation)
    }

    fn hoist(&self, operation: Operation<'c>) -> OperationRef<'c, 'c> {
        let placed = match self.prologue.get() {
            Some(last) => self.entry.insert_operation_after(last, operation),
            None => self.entry.insert_operation(0, operation),
        };
        self.prologue.set(Some(placed));
        placed
    }

    fn push(&self, operation: Operation<'c>, elem: ElemType, lanes: usize) -> Val<'c> {
        Val::new(result(self.append(operation), 0), elem, lanes)
    }

    /// An operation for which melior has no function of its own.
    fn named(
        &self,
        name: &str,
        operands: &[Value<'c, 'c>],
        attributes: &[(&str, Attribute<'c>)],
        results: &[Type<'c>],
    ) -> OperationBuilder<'c> {
        let named = |&(name, value): &(&str, _)| (Identifier::new(self.context, name), value);
        OperationBuilder::new(name, self.location)
            .add_operands(operands)
            .add_attributes(&Vec::from_iter(attributes.iter().map(named)))
            .add_results(results)
    }

    /// Such an operation, whose operands and result have one type.
    fn uniform<const N: usize>(&self, name: &str, operands: [Val<'c>; N]) -> Val<'c> {
        let operands = self.widest(operands);
        let Val { elem, lanes, .. } = operands[0];
        let operation = self.named(name, &operands.map(|x| x.raw), &[], &[self.ty(elem, lanes)]);
        self.push(built(operation), elem, lanes)
    }

    pub fn constant(&self, constant: Constant, lanes: usize) -> Val<'c> {
        if let Some(&known) = self.constants.borrow().get(&(constant, lanes)) {
            return known;
        }
        let Constant { elem, bits } = constant;
        let scalar: Attribute = match constant.as_float().filter(|_| elem >= ElemType::F32) {
            // A NaN would lose its payload on the way through `f64`.
            Some(number) if number.is_nan() => {
                let bits = self.constant(Constant { elem: elem.unsigned(), bits }, lanes);
                let cast = arith::bitcast(bits.raw, self.ty(elem, lanes), self.location);
                return Val::new(result(self.hoist(cast), 0), elem, lanes);
            }
            Some(number) => FloatAttribute::new(self.context, self.ty(elem, 1), number).into(),
            None => {
                let unused = if elem == ElemType::Bool { 63 } else { 64 - elem.bits() };
                IntegerAttribute::new(self.ty(elem, 1), (bits << unused) as i64 >> unused).into()
            }
        };
        let value = match lanes {
            1 => scalar,
            _ => DenseElementsAttribute::splat(self.ty(elem, lanes), scalar).into(),
        };
        let raw = result(self.hoist(arith::constant(self.context, value, self.location)), 0);
        let val = Val { raw, elem, lanes, known: Some(bits) };
        self.constants.borrow_mut().insert((constant, lanes), val);
        val
    }

    pub fn int(&self, elem: ElemType, value: i128) -> Val<'c> {
        self.constant(Constant::int(elem, value), 1)
    }

    /// An `i64`.
    pub fn index(&self, value: usize) -> Val<'c> {
        self.int(ElemType::I64, value as i128)
    }

    pub fn truth(&self, value: bool) -> Val<'c> {
        self.int(ElemType::Bool, value.into())
    }

    fn float(&self, elem: ElemType, value: f64) -> Val<'c> {
        self.constant(Constant::float(elem, value), 1)
    }

    fn binary(&self, operation: Binary<'c>, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let [a, b] = self.widest([a, b]);
        self.push(operation(a.raw, b.raw, self.location), a.elem, a.lanes)
    }

    /// The other operand, if one is this integer.
    fn other_than(&self, identity: i128, a: Val<'c>, b: Val<'c>) -> Option<Val<'c>> {
        let pair = [(a, b), (b, a)].into_iter().find(|(x, _)| x.as_int() == Some(identity));
        pair.map(|(x, other)| self.splat(other, x.lanes))
    }

    pub fn add(&self, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        if let Some((x, y)) = a.as_int().zip(b.as_int()) {
            return self.constant(Constant::int(a.elem, x + y), a.lanes.max(b.lanes));
        }
        let operation = if a.is_real() { arith::addf } else { arith::addi };
        self.other_than(0, a, b).unwrap_or_else(|| self.binary(operation, a, b))
    }

    pub fn mul(&self, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        if let Some((x, y)) = a.as_int().zip(b.as_int()) {
            return self.constant(Constant::int(a.elem, x.wrapping_mul(y)), a.lanes.max(b.lanes));
        }
        let operation = if a.is_real() { arith::mulf } else { arith::muli };
        self.other_than(1, a, b).unwrap_or_else(|| self.binary(operation, a, b))
    }

    pub fn sub(&self, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        self.binary(if a.is_real() { arith::subf } else { arith::subi }, a, b)
    }

    pub fn and(&self, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let other = self.other_than(1, a, b).filter(|_| a.elem == ElemType::Bool);
        other.unwrap_or_else(|| self.binary(arith::andi, a, b))
    }

    pub fn or(&self, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        self.binary(arith::ori, a, b)
    }

    pub fn not(&self, x: Val<'c>) -> Val<'c> {
        self.binary(arith::xori, x, self.int(x.elem, -1))
    }

    pub fn fma(&self, a: Val<'c>, b: Val<'c>, c: Val<'c>) -> Val<'c> {
        self.uniform("math.fma", [a, b, c])
    }

    /// `a * b + c` in the fastest way, rounded once or twice.
    pub fn mul_add(&self, a: Val<'c>, b: Val<'c>, c: Val<'c>) -> Val<'c> {
        if a.is_real() && self.vectors >= Vectors::Bits256 {
            self.fma(a, b, c)
        } else {
            self.add(self.mul(a, b), c)
        }
    }

    pub fn compare(&self, op: CompareOp, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        use {CmpfPredicate as F, CmpiPredicate as I};
        if let Some((x, y)) = a.constant().zip(b.constant())
            && let Some(holds) = tile_ir::interpret::evaluate(&tile_ir::Op::Compare(op), &[x, y])
        {
            return self.constant(holds, a.lanes.max(b.lanes));
        }
        let (real, signed, unsigned) = match op {
            CompareOp::Eq => (F::Oeq, I::Eq, I::Eq),
            CompareOp::Ne => (F::Une, I::Ne, I::Ne),
            CompareOp::Lt => (F::Olt, I::Slt, I::Ult),
            CompareOp::Le => (F::Ole, I::Sle, I::Ule),
            CompareOp::Gt => (F::Ogt, I::Sgt, I::Ugt),
            CompareOp::Ge => (F::Oge, I::Sge, I::Uge),
        };
        let [a, b] = self.widest([a, b]);
        let operation = if a.is_real() {
            arith::cmpf(self.context, real, a.raw, b.raw, self.location)
        } else {
            let predicate = if a.elem.is_signed() { signed } else { unsigned };
            arith::cmpi(self.context, predicate, a.raw, b.raw, self.location)
        };
        self.push(operation, ElemType::Bool, a.lanes)
    }

    pub fn select(&self, condition: Val<'c>, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let lanes = condition.lanes.max(a.lanes).max(b.lanes);
        if let Some(holds) = condition.as_int() {
            return self.splat(if holds == 1 { a } else { b }, lanes);
        }
        let [a, b] = [a, b].map(|x| self.splat(x, lanes));
        self.push(arith::select(condition.raw, a.raw, b.raw, self.location), a.elem, lanes)
    }
}

fn shaped(scalar: Type, lanes: usize) -> Type {
    if lanes == 1 { scalar } else { Type::vector(&[lanes as u64], scalar) }
}

fn built(builder: OperationBuilder) -> Operation {
    builder.build().expect("only the inference of types can fail, and the types are given")
}

fn result<'c>(operation: OperationRef<'c, 'c>, position: usize) -> Value<'c, 'c> {
    operation.result(position).expect("the operation was built with this result").into()
}

//! Accesses to memrefs of one axis. Offsets are `i64`s that count elements, and a `Bool` is a byte.

use super::{Emitter, Val, built, result};
use melior::Context;
use melior::dialect::{arith, memref};
use melior::ir::attribute::IntegerAttribute;
use melior::ir::operation::{OperationMutLike, OperationRefMut};
use melior::ir::r#type::MemRefType;
use melior::ir::{Location, OperationRef, Type, Value};
use tile_ir::ElemType;

/// What marks a side of a memref as known only at run time.
const DYNAMIC: i64 = i64::MIN;

/// The atomic updates of integers that MLIR has, numbered as in `arith::AtomicRMWKind`.
#[derive(Clone, Copy)]
pub enum Rmw {
    Add = 1,
    And = 2,
    Assign = 3,
    MaxSigned = 6,
    MaxUnsigned = 7,
    MinSigned = 10,
    MinUnsigned = 11,
    Or = 14,
    Xor = 15,
}

/// The location of a load that may race with a store. Lowering keeps it, and the text leaves it out.
pub fn contested(context: &Context) -> Location<'_> {
    Location::name(context, "contested", Location::unknown(context))
}

fn in_memory(elem: ElemType) -> ElemType {
    if elem == ElemType::Bool { ElemType::U8 } else { elem }
}

impl<'c> Emitter<'c> {
    pub fn memory_type(&self, elem: ElemType, len: Option<usize>) -> MemRefType<'c> {
        let side = len.map_or(DYNAMIC, |len| len as i64);
        MemRefType::new(self.ty(in_memory(elem), 1), &[side], None, None)
    }

    /// Makes each later load of a memref [`contested`].
    pub fn note_mutable(&self, memory: Val<'c>) {
        self.mutable.borrow_mut().push(memory);
    }

    /// A part of some bytes, and the constant through which [`Emitter::place`] says where it starts.
    pub fn view(
        &self,
        bytes: Val<'c>,
        elem: ElemType,
        len: usize,
    ) -> (Val<'c>, OperationRef<'c, 'c>) {
        let zero = IntegerAttribute::new(Type::index(self.context), 0).into();
        let start = self.hoist(arith::constant(self.context, zero, self.location));
        let ty = self.memory_type(elem, Some(len));
        let view = memref::view(self.context, bytes.raw, result(start, 0), &[], ty, self.location);
        (Val::new(result(self.hoist(view), 0), elem, 1), start)
    }

    pub fn place(&self, start: OperationRef<'c, 'c>, offset_bytes: usize) {
        let value = IntegerAttribute::new(Type::index(self.context), offset_bytes as i64);
        // SAFETY: the operation is in the function that is being built, and nothing else is using it.
        unsafe { OperationRefMut::from_raw(start.to_raw()) }.set_attribute("value", value.into());
    }

    fn position(&self, offset: Val<'c>) -> Value<'c, 'c> {
        result(
            self.append(arith::index_cast(offset.raw, Type::index(self.context), self.location)),
            0,
        )
    }

    fn read(
        &self,
        name: &str,
        memory: Val<'c>,
        offset: Val<'c>,
        rest: &[Val<'c>],
        lanes: usize,
    ) -> Val<'c> {
        let (elem, mut operands) =
            (in_memory(memory.elem), vec![memory.raw, self.position(offset)]);
        operands.extend(rest.iter().map(|&x| self.splat(x, lanes).raw));
        let mut operation = built(self.named(name, &operands, &[], &[self.ty(elem, lanes)]));
        if self.mutable.borrow().contains(&memory) {
            operation.set_location(contested(self.context));
        }
        self.cast(self.push(operation, elem, lanes), memory.elem)
    }

    fn stored(&self, value: Val<'c>) -> Val<'c> {
        self.cast(value, in_memory(value.elem))
    }

    /// The elements from an offset on.
    pub fn load(&self, memory: Val<'c>, offset: Val<'c>, lanes: usize) -> Val<'c> {
        self.read(
            if lanes == 1 { "memref.load" } else { "vector.load" },
            memory,
            offset,
            &[],
            lanes,
        )
    }

    pub fn store(&self, memory: Val<'c>, offset: Val<'c>, value: Val<'c>) {
        let name = if value.lanes == 1 { "memref.store" } else { "vector.store" };
        let operands = [self.stored(value).raw, memory.raw, self.position(offset)];
        self.append(built(self.named(name, &operands, &[], &[])));
    }

    /// Loads where a mask is true. `offsets` is that of the first of adjacent lanes, or a vector.
    pub fn load_where(
        &self,
        memory: Val<'c>,
        offsets: Val<'c>,
        mask: Val<'c>,
        fill: Val<'c>,
    ) -> Val<'c> {
        let (fill, lanes) = (self.stored(fill), mask.lanes.max(offsets.lanes));
        if offsets.lanes == 1 {
            self.read("vector.maskedload", memory, offsets, &[mask, fill], lanes)
        } else {
            self.read("vector.gather", memory, self.index(0), &[offsets, mask, fill], lanes)
        }
    }

    /// Stores where a mask is true, with `offsets` as for [`Emitter::load_where`].
    pub fn store_where(&self, memory: Val<'c>, offsets: Val<'c>, mask: Val<'c>, value: Val<'c>) {
        let [mask, value, _] = self.widest([mask, self.stored(value), offsets]).map(|x| x.raw);
        let operation = if offsets.lanes == 1 {
            self.named(
                "vector.maskedstore",
                &[memory.raw, self.position(offsets), mask, value],
                &[],
                &[],
            )
        } else {
            let operands = [memory.raw, self.position(self.index(0)), offsets.raw, mask, value];
            self.named("vector.scatter", &operands, &[], &[])
        };
        self.append(built(operation));
    }

    /// Updates an integer atomically, and gives what it was.
    pub fn atomic(&self, memory: Val<'c>, offset: Val<'c>, kind: Rmw, value: Val<'c>) -> Val<'c> {
        let kind = IntegerAttribute::new(self.ty(ElemType::I64, 1), kind as i64).into();
        let (operands, ty) =
            ([value.raw, memory.raw, self.position(offset)], self.ty(memory.elem, 1));
        let operation = self.named("memref.atomic_rmw", &operands, &[("kind", kind)], &[ty]);
        self.push(built(operation), memory.elem, 1)
    }

    /// The same by any function of the old value, in a loop of compare-and-exchange.
    pub fn update(
        &self,
        memory: Val<'c>,
        offset: Val<'c>,
        new: impl FnOnce(Val<'c>) -> Val<'c>,
    ) -> Val<'c> {
        let region = self.region(&[self.int(memory.elem, 0)], |old| {
            self.append(built(self.named("memref.atomic_yield", &[new(old[0]).raw], &[], &[])));
        });
        let (operands, ty) = ([memory.raw, self.position(offset)], self.ty(memory.elem, 1));
        let operation = self.named("memref.generic_atomic_rmw", &operands, &[], &[ty]);
        self.push(built(operation.add_regions([region])), memory.elem, 1)
    }
}

//! Turns a graph of values into a list that is the key of a compiled kernel, and that kernel's arguments.

use super::{Buffer, Op, Val};
use rustc_hash::FxHashMap;
use tile::dynamic::{Argument, Array, AtomicOp, Constant, ElemType, Param};

/// What a kernel writes for each row.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Write {
    /// `(value, indices..)`
    Store,
    /// `(mask)`: the row's bit in a bitmap.
    Bit,
    /// `(mask, value, indices..)`: zero must be the identity, as it is for sums and for maxima of unsigned numbers.
    Update(AtomicOp),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Inst {
    pub op: Op,
    pub elem: ElemType,
    /// Earlier instructions.
    pub args: Vec<usize>,
    /// The position of its array or its number among the kernel's parameters.
    pub param: usize,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Listing {
    pub name: &'static str,
    pub insts: Vec<Inst>,
    /// Each with its parameter and its operands.
    pub writes: Vec<(Write, usize, Vec<usize>)>,
    pub params: Vec<Param>,
    /// The parameter whose first element ends the kernel early, once it is not zero.
    pub stop: Option<usize>,
}

impl Listing {
    /// Each update's operation, parameter and operands.
    pub fn updates(&self) -> impl Iterator<Item = (AtomicOp, usize, &[usize])> {
        self.writes.iter().filter_map(|(write, param, args)| match write {
            Write::Update(op) => Some((*op, *param, &args[..])),
            _ => None,
        })
    }

    /// Whether it writes nothing but fixed cells, as an aggregate without keys does.
    pub fn is_total(&self) -> bool {
        let is_fixed = |&at: &usize| matches!(self.insts[at].op, Op::Constant(_));
        let totals = self.updates().filter(|(_, _, args)| args[2..].iter().all(is_fixed));
        totals.count() == self.writes.len()
            && !self.insts.iter().any(|it| matches!(it.op, Op::Swap | Op::Insert))
    }
}

pub struct Builder {
    pub listing: Listing,
    pub arguments: Vec<Argument>,
    /// The first is the number of rows.
    pub extents: Vec<usize>,
    done: FxHashMap<usize, usize>,
    known: FxHashMap<Inst, usize>,
}

impl Builder {
    pub fn new(name: &'static str, rows: usize) -> Builder {
        Builder {
            listing: Listing { name, ..Listing::default() },
            arguments: Vec::new(),
            extents: vec![rows],
            done: FxHashMap::default(),
            known: FxHashMap::default(),
        }
    }

    fn param(&mut self, param: Param, argument: Argument) -> usize {
        self.listing.params.push(param);
        self.arguments.push(argument);
        self.arguments.len() - 1
    }

    /// `by_row` lets it share the bounds check of the rows.
    pub fn tensor(&mut self, array: &Array, is_written: bool, by_row: bool) -> usize {
        let is_it = |it: &Argument| matches!(it, Argument::Tensor(other) if other.is_same(array));
        self.arguments.iter().position(is_it).unwrap_or_else(|| {
            let mut dims = Vec::new();
            for &extent in array.shape() {
                if by_row && dims.is_empty() && extent == self.extents[0] {
                    dims.push(0);
                } else {
                    dims.push(self.extents.len());
                    self.extents.push(extent);
                }
            }
            let param = if is_written { Param::Output } else { Param::Input };
            self.param(param(array.elem(), dims), Argument::Tensor(array.clone()))
        })
    }

    fn inst(&mut self, val: &Val, args: Vec<usize>) -> usize {
        let (mut op, mut param) = (val.op.clone(), 0);
        if let Op::Number(value) = &mut op {
            // A launch compiles variants for the facts of an integer, and a float has none.
            let bits = Constant::from_bits(ElemType::F64, std::mem::take(&mut value.bits));
            param = self.param(Param::Scalar(ElemType::F64), Argument::Scalar(bits));
        } else if let Some(buffer) = &val.buffer {
            let by_row = op == Op::Load && val.args[0].op == Op::Row;
            param = self.tensor(buffer.array(), matches!(op, Op::Swap | Op::Insert), by_row);
        }
        let insts = &mut self.listing.insts;
        *self.known.entry(Inst { op, elem: val.elem, args, param }).or_insert_with_key(|inst| {
            insts.push(inst.clone());
            insts.len() - 1
        })
    }

    /// The operands must outlive the builder.
    pub fn write(&mut self, write: Write, buffer: &Buffer, operands: &[Val]) {
        let mut done = std::mem::take(&mut self.done);
        let args = operands.iter().map(|it| it.fold(&mut done, |val, args| self.inst(val, args)));
        let args = Vec::from_iter(args);
        self.done = done;
        let param = self.tensor(buffer.array(), true, write == Write::Store);
        self.listing.writes.push((write, param, args));
    }
}

//! Pads the sides that threads cannot divide.
//!
//! Only the factors of 2 in a side can go to threads. So every side of 781, say, becomes one of 896.
//! The positions that this adds hold anything, and never reach memory, a reduction, a dot or a loop.

use std::collections::BTreeMap;
use tile_ir::{
    BinaryOp, Builder, CompareOp, Inst, Kernel, Loc, MAX_TILE_ELEMENTS, Op, RegionId, Result,
    Rewriter, Shape, Type, Value, Values, snug,
};

/// A thread holds a side's odd factor whole. A side is padded if that is more than this,
const MAX_ODD_FACTOR: usize = 15;
/// unless it has enough factors of 2 for the most threads that there are.
const ENOUGH_BITS: u32 = 10;
/// The most that the odd factors of one tile may come to.
const MAX_ODD_PRODUCT: usize = 256;

/// For each side that is padded: what it becomes, and where it first appears.
pub type Padded = BTreeMap<usize, (usize, Loc)>;

pub fn pad(kernel: &Kernel) -> Result<Option<(Kernel, Padded)>> {
    let odd = |side: usize| side >> side.trailing_zeros();
    let (mut pass, mut shapes) = (Pass { old: kernel, sides: Padded::new() }, Vec::new());
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        let access = kernel
            .access(inst)
            .map(|access| kernel.common_shape(&inst.args[..=access.indices.len()]));
        let results = inst.results.iter().map(|&result| kernel.shape(result).clone());
        shapes.extend(results.chain(access).map(|shape| (shape, inst.loc)));
    });
    for (shape, loc) in &shapes {
        for &side in shape
            .iter()
            .filter(|&&side| odd(side) > MAX_ODD_FACTOR && side.trailing_zeros() < ENOUGH_BITS)
        {
            pass.sides.entry(side).or_insert((snug(side), *loc));
        }
        if pass.shape(shape).into_iter().map(odd).product::<usize>() > MAX_ODD_PRODUCT {
            let uneven = shape.iter().filter(|side| !side.is_power_of_two());
            pass.sides.extend(uneven.map(|&side| (side, (side.next_power_of_two(), *loc))));
        }
    }
    let fits = |(shape, _): &(Shape, Loc)| {
        pass.shape(shape).iter().product::<usize>() <= MAX_TILE_ELEMENTS
    };
    if pass.sides.is_empty() || !shapes.iter().all(fits) {
        return Ok(None);
    }
    let mut rewriter = Rewriter::new(kernel);
    pass.inline(&mut rewriter, Kernel::BODY, &[]);
    Ok(Some((rewriter.b.finish("pad")?, pass.sides)))
}

struct Pass<'a> {
    old: &'a Kernel,
    sides: Padded,
}

impl Pass<'_> {
    fn side(&self, side: usize) -> usize {
        self.sides.get(&side).map_or(side, |padded| padded.0)
    }

    fn shape(&self, shape: &[usize]) -> Shape {
        shape.iter().map(|&side| self.side(side)).collect()
    }

    fn is_padded(&self, shape: &[usize]) -> bool {
        shape.iter().any(|side| self.sides.contains_key(side))
    }

    /// Which positions are real, along those of these axes that are padded.
    fn real(
        &self,
        b: &mut Builder,
        shape: &[usize],
        axes: impl IntoIterator<Item = usize>,
    ) -> Option<Value> {
        let mut all = None;
        for axis in axes.into_iter().filter(|&axis| self.is_padded(&[shape[axis]])) {
            let (positions, side) =
                (b.positions(&self.shape(shape), axis), b.index(shape[axis] as i64));
            let this = b.compare(CompareOp::Lt, positions, side);
            all = Some(all.map_or(this, |all| b.binary(BinaryOp::And, all, this)));
        }
        all
    }

    /// `x`, with `filler` in the padding of one axis.
    fn filled(
        &self,
        b: &mut Builder,
        x: Value,
        shape: &[usize],
        axis: usize,
        filler: Value,
    ) -> Value {
        self.real(b, shape, [axis]).map_or(x, |real| b.select(real, x, filler))
    }

    fn inline(&self, r: &mut Rewriter, region: RegionId, params: &[Value]) -> Values {
        let region = &self.old.regions[region];
        r.bind(&region.params, params);
        for inst in region.insts.iter().map(|&id| &self.old.insts[id]) {
            r.b.loc = inst.loc;
            let results = self.inst(r, inst, r.get_all(&inst.args));
            r.bind(&inst.results, &results);
        }
        r.get_all(&region.yields)
    }

    fn inst(&self, r: &mut Rewriter, inst: &Inst, mut args: Values) -> Values {
        let (old, b) = (self.old, &mut r.b);
        let from = inst.args.first().map_or(&[][..], |&arg| old.shape(arg));
        let to = inst.results.first().map_or(&[][..], |&result| old.shape(result));
        let one = |value| Values::from_elem(value, 1);
        let is_cut = |axis: usize| {
            inst.args
                .iter()
                .chain(&inst.results)
                .any(|&value| self.is_padded(&[old.shape(value)[axis]]))
        };
        let indexed = if let Op::Gather { axis } = inst.op { axis } else { 0 };
        let mut op = inst.op.clone();
        match inst.op {
            Op::Arange(side) => op = Op::Arange(self.side(side)),
            Op::Broadcast(_) => op = Op::Broadcast(self.shape(to)),
            Op::Reshape(_) => return one(self.reshape(b, args[0], from, to)),
            Op::Slice { axis, start, .. } if is_cut(axis) => {
                return one(b.shifted(args[0], &self.shape(to), axis, start as i64));
            }
            Op::Concat { axis } if is_cut(axis) => {
                return one(b.joined([args[0], args[1]], &self.shape(to), axis, from[axis]));
            }
            Op::Gather { .. } | Op::Tickets if self.is_padded(&[from[indexed]]) => {
                let (side, nowhere) = (b.index(from[indexed] as i64), b.index(-1));
                let within = b.compare(CompareOp::Lt, args[1], side);
                args[1] = b.select(within, args[1], nowhere);
            }
            Op::Scatter { axis, .. } => {
                let nowhere = b.index(-1);
                args[1] = self.filled(b, args[1], old.shape(inst.args[1]), axis, nowhere);
            }
            Op::Dot(_) => {
                for (at, axis) in [to.len() - 1, to.len() - 2].into_iter().enumerate() {
                    if !self.has_zero_padding(inst.args[at]) {
                        let zero = b.int(old.elem(inst.args[at]), 0);
                        args[at] = self.filled(b, args[at], old.shape(inst.args[at]), axis, zero);
                    }
                }
            }
            Op::Load(tensor) | Op::Store(tensor) | Op::Atomic { tensor, .. } => {
                let mask = old.signature.tensors[tensor].axes.len();
                let shape = old.common_shape(&inst.args[..=mask]);
                if let Some(real) = self.real(b, &shape, 0..shape.len()) {
                    args[mask] = b.binary(BinaryOp::And, args[mask], real);
                }
            }
            // A loop might never end on what the padding holds.
            Op::Map | Op::ForEach if self.is_padded(to) && old.needs_real_operands(inst) => {
                return self.without_padding(r, inst, &args, to);
            }
            Op::Reduce { .. } | Op::Scan { .. }
                if self.is_padded(from) && old.needs_real_operands(inst) =>
            {
                return self.without_padding(r, inst, &args, from);
            }
            Op::Reduce { axis, .. } | Op::Scan { axis, reverse: true }
                if self.is_padded(&[from[axis]]) =>
            {
                let operation = old.binary_region(inst.regions[0]);
                match operation.and_then(|op| op.identity(old.elem(inst.args[0]))) {
                    Some(identity) => {
                        let identity = b.constant(identity);
                        args[0] = self.filled(b, args[0], from, axis, identity);
                    }
                    None => return self.without_padding(r, inst, &args, from),
                }
            }
            _ => {}
        }
        let mut regions = Vec::new();
        for &region in &inst.regions {
            let padded = |&param| Type::new(old.elem(param), &self.shape(old.shape(param)));
            let params =
                r.b.open(&old.regions[region].params.iter().map(padded).collect::<Vec<_>>());
            let yields = self.inline(r, region, &params);
            regions.push(r.b.close(&yields));
        }
        r.b.loc = inst.loc;
        r.b.push(op, &args, &regions)
    }

    fn has_zero_padding(&self, value: Value) -> bool {
        self.old.def(value).is_some_and(|inst| match (&inst.op, inst.args.last()) {
            (Op::Permute(_), Some(&x)) => self.has_zero_padding(x),
            (Op::Load(_), Some(&fill)) => {
                self.old.constant(fill).is_some_and(|fill| fill.bits == 0)
            }
            _ => false,
        })
    }

    /// Leaves all the padding out of an instruction with a scalar region.
    fn without_padding(
        &self,
        r: &mut Rewriter,
        inst: &Inst,
        args: &[Value],
        shape: &[usize],
    ) -> Values {
        let real = self.real(&mut r.b, shape, 0..shape.len()).expect("the shape is padded");
        if matches!(inst.op, Op::Map | Op::ForEach) {
            r.masked_map(inst, args, real)
        } else {
            r.masked_reduction(inst, args, real)
        }
    }

    fn reshape(&self, b: &mut Builder, x: Value, from: &[usize], to: &[usize]) -> Value {
        let keeps_sides =
            from.iter().filter(|&&side| side > 1).eq(to.iter().filter(|&&side| side > 1));
        let (padded_from, padded_to) = (self.shape(from), self.shape(to));
        if keeps_sides || !self.is_padded(from) && !self.is_padded(to) {
            return b.reshape(x, &padded_to);
        }
        let with = |b: &mut Builder, op, x, number: usize| {
            let number = b.index(number as i64);
            b.binary(op, x, number)
        };
        // An element's place among the real ones is the same in both shapes.
        let (mut place, mut source) = (b.index(0), b.index(0));
        for (axis, &side) in to.iter().enumerate() {
            let (outer, position) =
                (with(b, BinaryOp::Mul, place, side), b.positions(&padded_to, axis));
            place = b.binary(BinaryOp::Add, outer, position);
        }
        for axis in 0..from.len() {
            let lines = with(b, BinaryOp::Div, place, from[axis + 1..].iter().product());
            let position = with(b, BinaryOp::Rem, lines, from[axis]);
            let outer = with(b, BinaryOp::Mul, source, padded_from[axis]);
            source = b.binary(BinaryOp::Add, outer, position);
        }
        let [x, source] = [x, source].map(|tile| b.reshape(tile, &[b.kernel.ty(tile).count()]));
        let gathered = b.op(Op::Gather { axis: 0 }, &[x, source]);
        b.reshape(gathered, &padded_to)
    }
}

//! Alignment peeling: splits the misaligned ends off a row, so that threads hold aligned vectors.
//!
//! Element-wise work and commutative reductions do not care where an element sits. So position `p`
//! of a side `B` takes element `(p - s) mod B`, where `s` is how far the row starts past a vector's
//! boundary. Every vector is then aligned but the first, the peeled *head*, which holds the row's
//! last `s` elements and its first few. The rewritten kernel means the same for any `s` under the
//! vector's length, and [`Peeling`] tells lowering which to take. No later pass may
//! rewrite the kernel.

mod group;

use crate::facts::Facts;
use group::{Group, working_shape};
use rustc_hash::FxHashMap;
use tile_ir::{
    Access, BinaryOp, CompareOp, Inst, InstId, Kernel, Op, Result, Rewriter, Table, TensorId,
    Value, Values,
};

/// What lowering must know of the accesses that this pass has peeled.
#[derive(Default)]
pub struct Peeling {
    /// Each of these values stands for the address of this element of a tensor, counted in elements.
    pub addresses: FxHashMap<Value, (TensorId, Values)>,
    accesses: FxHashMap<(TensorId, Values, Value), Peeled>,
}

/// A peeled access.
pub struct Peeled {
    /// The axis of the tile, and that of the tensor.
    pub axis: usize,
    pub unit: usize,
    /// The head holds two to this power positions.
    pub vector_log2: u32,
    /// Whether each vector after the head is aligned.
    pub aligned: bool,
    /// If not: whether its tensor has fewer axes than the rows', so that many rows read it.
    pub is_shared_line: bool,
    /// Whether its mask varies along the axis.
    pub mask_varies: bool,
    /// By how many positions each line is shifted.
    pub shift: Value,
    indices: Values,
    mask: Value,
}

impl Peeled {
    /// The same access outside the head, with indices that count straight on through it.
    pub fn straight<'a>(&'a self, access: &Access<'a>) -> Access<'a> {
        Access { indices: &self.indices, mask: self.mask, ..*access }
    }
}

impl Peeling {
    pub fn has_shared_lines(&self) -> bool {
        self.accesses.values().any(|peeled| peeled.is_shared_line)
    }

    pub fn of(&self, access: &Access) -> Option<&Peeled> {
        self.accesses.get(&(access.tensor, access.indices.into(), access.mask))
    }
}

/// `None` if no row is worth peeling.
pub fn peel_rows(kernel: &Kernel, facts: &Facts) -> Result<Option<(Kernel, Peeling)>> {
    let groups = group::find(kernel, facts);
    if groups.is_empty() {
        return Ok(None);
    }
    let mut owners = Table::<InstId, Option<usize>>::default();
    for (index, group) in groups.iter().enumerate() {
        group.members.iter().for_each(|&id| owners[id] = Some(index));
    }
    let mut ids = FxHashMap::<*const Inst, InstId>::default();
    kernel.walk(Kernel::BODY, &mut |id, inst| _ = ids.insert(inst, id));
    let (peeling, copied, positions, peeled) = Default::default();
    let mut pass = Pass { old: kernel, groups: &groups, peeling, copied, positions, peeled };
    let new = Rewriter::run(kernel, "realign", |r, inst, _| {
        let id = ids[&std::ptr::from_ref(inst)];
        let results = owners[id].map(|group| pass.member(r, group, id));
        pass.copied[id] = true;
        results
    })?;
    Ok(Some((new, pass.peeling)))
}

struct Pass<'a> {
    old: &'a Kernel,
    groups: &'a [Group],
    peeling: Peeling,
    copied: Table<InstId, bool>,
    /// Per group, the element at each position: wrapped around, and straight on. Then the shift.
    positions: FxHashMap<usize, [Value; 3]>,
    /// Per group, the values along its axis, in their wrapped or straight form.
    peeled: FxHashMap<(usize, Value, bool), Value>,
}

impl<'a> Pass<'a> {
    fn member(&mut self, r: &mut Rewriter<'a>, index: usize, id: InstId) -> Values {
        let (old, group) = (self.old, &self.groups[index]);
        let inst = &old.insts[id];
        if !self.positions.contains_key(&index) {
            let positions = self.positions(r, group);
            self.positions.insert(index, positions);
        }
        let shape = match group.per_line {
            true => group.frame.shape.clone(),
            false => group.frame.placed(&working_shape(old, inst)),
        };
        let mut operands = self.operands(r, index, inst, false);
        let results = match (&inst.op, old.access(inst)) {
            (Op::Reduce { .. }, _) => {
                operands.iter_mut().for_each(|x| *x = r.b.broadcast(*x, &shape));
                let op = Op::Reduce { axis: group.frame.axis, commutative: true };
                let reduced = r.copy(&Inst { op, ..inst.clone() }, &operands, &mut |_, _, _| None);
                let restore = |(&new, &result)| r.b.reshape(new, old.shape(result));
                return reduced.iter().zip(&inst.results).map(restore).collect();
            }
            (Op::Broadcast(_) | Op::Reshape(_), _) => operands,
            (_, Some(access)) => {
                let (mut straight, rank) =
                    (self.operands(r, index, inst, true), access.indices.len());
                for list in [&mut operands, &mut straight] {
                    if r.b.kernel.common_shape(&list[..=rank]) != shape {
                        list[rank] = r.b.broadcast(list[rank], &shape);
                    }
                }
                for &(_, unit, aligned) in group.accesses.iter().filter(|other| other.0 == id) {
                    let (axis, vector_log2) = (group.frame.axis, group.vector_log2);
                    let (indices, mask) = (straight[..rank].into(), straight[rank]);
                    let anchor = old.access(&old.insts[group.anchor.0]);
                    let is_shared_line =
                        !aligned && anchor.is_some_and(|anchor| rank < anchor.indices.len());
                    let mask_varies =
                        group.frame.runs_along(old, inst).is_none_or(|along| along[rank]);
                    let shift = self.positions[&index][2];
                    self.peeling.accesses.insert(
                        (access.tensor, operands[..rank].into(), operands[rank]),
                        Peeled {
                            axis,
                            unit,
                            vector_log2,
                            aligned,
                            is_shared_line,
                            mask_varies,
                            shift,
                            indices,
                            mask,
                        },
                    );
                }
                r.b.push(inst.op.clone(), &operands, &[])
            }
            _ => r.copy(inst, &operands, &mut |_, _, _| None),
        };
        for (&result, &new) in inst.results.iter().zip(&results) {
            self.peeled.extend([false, true].map(|straight| ((index, result, straight), new)));
        }
        results
    }

    /// The operands of a member, or of index arithmetic for one. Broadcasts are left implicit.
    fn operands(&mut self, r: &mut Rewriter, index: usize, inst: &Inst, straight: bool) -> Values {
        let along = self.groups[index].frame.runs_along(self.old, inst).unwrap_or_default();
        let operand = |(&arg, along): (&Value, bool)| {
            if along { self.along(r, index, arg, straight) } else { self.beside(r, arg) }
        };
        inst.args.iter().zip(along).map(operand).collect()
    }

    fn along(&mut self, r: &mut Rewriter, index: usize, value: Value, straight: bool) -> Value {
        if let Some(&new) = self.peeled.get(&(index, value, straight)) {
            return new;
        }
        let Some(inst) = self.old.def(value) else { unreachable!("a group has no parameters") };
        let operands = self.operands(r, index, inst, straight);
        let new = match inst.op {
            Op::Arange(_) => self.positions[&index][usize::from(straight)],
            Op::Broadcast(_) | Op::Reshape(_) => operands[0],
            _ => r.b.op(inst.op.clone(), &operands),
        };
        self.peeled.insert((index, value, straight), new);
        new
    }

    /// A value that does not vary along the axis, in a rank that meets the frame's.
    fn beside(&self, r: &mut Rewriter, value: Value) -> Value {
        let new = self.early(r, value);
        if self.old.ty(value).count() == 1 { r.b.reshape(new, &[]) } else { new }
    }

    /// A value, computed here if its own place comes later.
    fn early(&self, r: &mut Rewriter, value: Value) -> Value {
        let Some(id) = self.old.def_id(value).filter(|&id| !self.copied[id]) else {
            return r.get(value);
        };
        let inst = &self.old.insts[id];
        let args: Values = inst.args.iter().map(|&arg| self.early(r, arg)).collect();
        r.b.op(inst.op.clone(), &args)
    }

    fn positions(&mut self, r: &mut Rewriter, group: &Group) -> [Value; 3] {
        let (anchor, span) = &group.anchor;
        let Some(access) = self.old.access(&self.old.insts[*anchor]) else {
            unreachable!("an anchor is an access")
        };
        let zero = r.b.index(0);
        let mut first = Values::from_elem(zero, access.indices.len());
        for &axis in group.deciding.iter().filter(|&&axis| axis != span.unit) {
            first[axis] = self.beside(r, access.indices[axis]);
        }
        for &(term, subtracted) in &span.start {
            let (term, op) =
                (self.beside(r, term), if subtracted { BinaryOp::Sub } else { BinaryOp::Add });
            first[span.unit] = r.b.binary(op, first[span.unit], term);
        }
        // The IR cannot name an address. This has its shape, and no analysis learns anything of it.
        let b = &mut r.b;
        let address =
            first.iter().fold(zero, |all, &index| b.binary(BinaryOp::MulHigh, all, index));
        self.peeling.addresses.insert(address, (access.tensor, first));

        let low_bits = b.index((1 << group.vector_log2) - 1);
        let shift = b.binary(BinaryOp::And, address, low_bits);
        let position = b.positions(&group.frame.shape, group.frame.axis);
        let straight = b.binary(BinaryOp::Sub, position, shift);
        let wraps = b.compare(CompareOp::Lt, position, shift);
        let side = b.index(group.frame.shape[group.frame.axis] as i64);
        let lap = b.select(wraps, side, zero);
        let wrapped = b.binary(BinaryOp::Add, straight, lap);
        // It is never negative, which spares every test of that.
        [b.binary(BinaryOp::Max, wrapped, zero), straight, shift]
    }
}

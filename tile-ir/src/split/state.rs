//! Finds out how each value that a loop carries could be merged, if two runs of its iterations each made one.

use super::Refusal;
use super::softmax::{self, Scaling};
use crate::{
    BinaryOp, CompareOp, Def, ElemType, Inst, InstId, Kernel, MAX_RANK, Op, Region, RegionId,
    Table, Value,
};
use std::cell::Cell;

/// The most instructions that the search looks at. Branches could otherwise make it exponential.
const FUEL: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Merge {
    /// An associative operation folds values into it that do not depend on the loop's state.
    Fold(BinaryOp),
    /// It is replaced together with the carried value `key`, when a new key compares thus with that.
    /// The key itself is one of these.
    Pick { key: usize, beats: CompareOp },
    /// The running maximum of an online softmax. Each iteration folds in this value.
    Top(Value),
    /// A sum whose terms are relative to such a maximum.
    Scaled(Scaling),
}

/// A loop's body, with the carried values on which each value in it depends.
pub(super) struct Body<'a> {
    pub kernel: &'a Kernel,
    pub params: &'a [Value],
    pub yields: &'a [Value],
    /// One bit for each carried value.
    depends: Table<Value, u64>,
    fuel: Cell<usize>,
}

pub(super) fn merges(kernel: &Kernel, repeat: InstId) -> Result<Vec<Merge>, Refusal> {
    let header = &kernel.insts[repeat];
    let Region { params, yields, .. } = &kernel.regions[header.regions[0]];
    if yields.len() > u64::BITS as usize
        || yields.iter().any(|&it| kernel.shape(it).len() == MAX_RANK)
    {
        return Err(Refusal::State);
    }
    let (params, depends, fuel) = (&params[1..], Table::default(), Cell::new(FUEL));
    let mut body = Body { kernel, params, yields, depends, fuel };
    params.iter().enumerate().for_each(|(slot, &param)| body.depends[param] = 1 << slot);
    while body.spread(header.regions[0]) {}

    let merge = |slot: usize| {
        let fold = || body.fold_of(slot).map(Merge::Fold);
        fold()
            .or_else(|| body.pick(slot, header))
            .or_else(|| softmax::scaling(&body, slot).map(Merge::Scaled))
    };
    let mut merges =
        (0..params.len()).map(merge).collect::<Option<Vec<_>>>().ok_or(Refusal::State)?;
    for slot in 0..merges.len() {
        if let Merge::Scaled(Scaling { top, .. }) = merges[slot] {
            merges[top] = Merge::Top(body.new_extreme(top, BinaryOp::Max).ok_or(Refusal::State)?);
        }
    }
    let keeps_key = |merge: &Merge| !matches!(merge, Merge::Pick { key, .. } if matches!(merges[*key], Merge::Top(_)));
    if merges.iter().all(keeps_key) { Ok(merges) } else { Err(Refusal::State) }
}

impl<'a> Body<'a> {
    /// One pass over a region. Says whether anything changed.
    fn spread(&mut self, region: RegionId) -> bool {
        let (kernel, mut changed) = (self.kernel, false);
        for inst in kernel.regions[region].insts.iter().map(|&id| &kernel.insts[id]) {
            let all = |this: &Self, values: &[Value]| {
                values.iter().fold(0, |all, &it| all | this.depends[it])
            };
            let regions = || inst.regions.iter().map(|&inner| &kernel.regions[inner]);
            inst.regions.iter().for_each(|&inner| changed |= self.spread(inner));
            // Of a branch or a `for`, each result is on its own. Any other instruction mixes all that it has.
            let (controls, has_slots) = match inst.op {
                Op::If => (1, true),
                Op::For => (3, true),
                _ => (inst.args.len(), false),
            };
            let common = all(self, &inst.args[..controls]);
            for (slot, &result) in inst.results.iter().enumerate() {
                let mut bits =
                    common | inst.args.get(controls + slot).map_or(0, |&it| self.depends[it]);
                for inner in regions() {
                    bits |= if has_slots {
                        self.depends[inner.yields[slot]]
                    } else {
                        all(self, &inner.yields)
                    };
                }
                let params = regions().flat_map(|inner| match inst.op {
                    Op::For => &inner.params[1 + slot..2 + slot],
                    _ => &inner.params[..],
                });
                for &value in params.chain([&result]) {
                    changed |= bits & !self.depends[value] != 0;
                    self.depends[value] |= bits;
                }
            }
        }
        changed
    }

    /// Whether a value is the same whatever the loop has carried so far.
    pub fn is_free(&self, value: Value) -> bool {
        self.depends[value] == 0
    }

    /// The instruction that gives a value, while the fuel lasts.
    pub fn def(&self, value: Value) -> Option<(&'a Op, &'a [Value])> {
        self.fuel.set(self.fuel.get().checked_sub(1)?);
        self.kernel.def(value).map(|inst| (&inst.op, &inst.args[..]))
    }

    /// Of two operands, the one that is not free and then the one that is.
    pub fn bound_and_free(&self, a: Value, b: Value) -> Option<(Value, Value)> {
        [(a, b), (b, a)]
            .into_iter()
            .find(|&(bound, free)| !self.is_free(bound) && self.is_free(free))
    }

    /// `x`, if the carried value's next one is exactly `op(itself, x)`.
    pub fn new_extreme(&self, slot: usize, op: BinaryOp) -> Option<Value> {
        self.folded_in(self.yields[slot], slot, op)
    }

    fn folded_in(&self, next: Value, slot: usize, op: BinaryOp) -> Option<Value> {
        let (&Op::Binary(found), &[a, b]) = self.def(next)? else { return None };
        let (old, new) = self.bound_and_free(a, b)?;
        (found == op && old == self.params[slot]).then_some(new)
    }

    fn fold_of(&self, slot: usize) -> Option<BinaryOp> {
        use BinaryOp::*;
        let elem = self.kernel.elem(self.params[slot]);
        // Another order would change a sum in a narrow float by more than its last bits.
        let may_reorder = !elem.is_float() || matches!(elem, ElemType::F32 | ElemType::F64);
        // A product of floats could overflow in one order and not in another.
        let ops = [Min, Max, And, Or, Xor].into_iter().chain(may_reorder.then_some(Add));
        ops.chain((!elem.is_float()).then_some(Mul))
            .find(|&op| self.folds(self.yields[slot], self.params[slot], op))
    }

    /// Whether `value` is `state`, with any number of free values folded into it by `op`.
    fn folds(&self, value: Value, state: Value, op: BinaryOp) -> bool {
        if value == state {
            return true;
        }
        let Some(def) = self.def(value) else { return false };
        let is_sum = op == BinaryOp::Add;
        match def {
            (&Op::Binary(BinaryOp::Sub), &[a, b]) => {
                is_sum && self.is_free(b) && self.folds(a, state, op)
            }
            (&Op::Binary(found), &[a, b]) => {
                found == op
                    && self.bound_and_free(a, b).is_some_and(|it| self.folds(it.0, state, op))
            }
            (Op::Fma | Op::Dot(_), &[a, b, sum]) => {
                is_sum && self.is_free(a) && self.is_free(b) && self.folds(sum, state, op)
            }
            (Op::Select, &[condition, a, b]) => {
                self.is_free(condition) && self.folds(a, state, op) && self.folds(b, state, op)
            }
            (Op::If | Op::For, args) => self.region_folds(value, args, state, op),
            _ => false,
        }
    }

    fn region_folds(&self, result: Value, args: &[Value], state: Value, op: BinaryOp) -> bool {
        let Def::Result(id, slot) = self.kernel.values[result].def else { return false };
        let inst = &self.kernel.insts[id];
        let mut regions = inst.regions.iter().map(|&region| &self.kernel.regions[region]);
        if inst.op == Op::If {
            return self.is_free(args[0])
                && regions.all(|arm| self.folds(arm.yields[slot], state, op));
        }
        args[..3].iter().all(|&bound| self.is_free(bound))
            && self.folds(args[3 + slot], state, op)
            && regions.all(|inner| self.folds(inner.yields[slot], inner.params[1 + slot], op))
    }

    /// An argmax: `if new_key > key { key = new_key; value = new_value }`, perhaps under a mask. Only a
    /// strict comparison serves, since every part starts from the initial key.
    fn pick(&self, slot: usize, header: &Inst) -> Option<Merge> {
        let (mask, next) = self.unmasked(slot);
        let (Op::Select, &[condition, new, old]) = self.def(next)? else { return None };
        let (&Op::Compare(compare), &[left, right]) = self.def(condition)? else { return None };
        let (old_key, new_key) = self.bound_and_free(left, right)?;
        let (beats, extreme) = match (compare, left == new_key) {
            (CompareOp::Gt, true) | (CompareOp::Lt, false) => (CompareOp::Gt, BinaryOp::Max),
            (CompareOp::Lt, true) | (CompareOp::Gt, false) => (CompareOp::Lt, BinaryOp::Min),
            _ => return None,
        };
        let key = self.params.iter().position(|&param| param == old_key)?;
        let (key_mask, next_key) = self.unmasked(key);
        let is_picked = self.def(next_key)? == (&Op::Select, &[condition, new_key, old_key][..]);
        // `max` replaces a NaN, which no key beats.
        let starts_as_number = !self.kernel.elem(old_key).is_float()
            || self
                .kernel
                .constant(header.args[3 + key])
                .is_some_and(|it| it.as_float().is_some_and(|it| !it.is_nan()));
        let is_extreme =
            starts_as_number && self.folded_in(next_key, key, extreme) == Some(new_key);
        let fits = old == self.params[slot] && self.is_free(new) && mask == key_mask;
        (fits && (is_picked || is_extreme)).then_some(Merge::Pick { key, beats })
    }

    /// A carried value's next one, and the free condition outside which it stays as it is.
    fn unmasked(&self, slot: usize) -> (Option<Value>, Value) {
        match self.def(self.yields[slot]) {
            Some((Op::Select, &[mask, next, old]))
                if self.is_free(mask) && old == self.params[slot] =>
            {
                (Some(mask), next)
            }
            _ => (None, self.yields[slot]),
        }
    }
}

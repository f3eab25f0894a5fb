//! Truth values, kept as conjunctions of bounds on index sums.
//!
//! A bound's limit is rounded to its sum's alignment. So the masks of a vector's elements come out
//! as one value whenever they are equal for certain, which is what lets the access be one instruction.

use super::index::SumId;
use super::{Builder, Class, Opcode, Reg, Ty, Val};
use crate::analysis::range::Range;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tile_ir::{Arena, CompareOp, ElemType, id};

id!(
    /// A conjunction.
    AllId
);

/// A longer conjunction becomes one predicate.
const MAX_CONDITIONS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Condition {
    Below(SumId, i64),
    AtLeast(SumId, i64),
    Holds(Reg),
}

impl Condition {
    /// The sum, whether it must be below the limit, and the limit.
    fn bound(self) -> Option<(SumId, bool, i64)> {
        match self {
            Condition::Below(sum, limit) => Some((sum, true, limit)),
            Condition::AtLeast(sum, limit) => Some((sum, false, limit)),
            Condition::Holds(_) => None,
        }
    }

    /// The stronger and the weaker of two conditions, if one implies the other.
    fn ordered(self, other: Condition) -> Option<(Condition, Condition)> {
        let (least, most) = (self.min(other), self.max(other));
        match (self, other) {
            (Condition::Below(a, _), Condition::Below(b, _)) if a == b => Some((least, most)),
            (Condition::AtLeast(a, _), Condition::AtLeast(b, _)) if a == b => Some((most, least)),
            _ => (self == other).then_some((self, self)),
        }
    }
}

/// The one condition in which some guards differ: `sum < limit`, or else `sum >= limit`.
#[derive(Clone)]
pub struct Bound {
    pub sum: Val,
    pub below: bool,
    /// One for each guard.
    pub limits: Vec<i64>,
}

impl Bound {
    /// Whether no value of their sum makes the guards of both bounds differ among themselves.
    pub fn is_apart(&self, other: &Bound) -> bool {
        let precedes = |a: &Bound, b: &Bound| a.limits.iter().max() <= b.limits.iter().min();
        precedes(self, other) || precedes(other, self)
    }
}

/// In increasing order. None implies another.
type List = SmallVec<[Condition; 4]>;

#[derive(Default)]
pub(super) struct Conditions {
    lists: Arena<AllId, List>,
    ids: FxHashMap<List, AllId>,
    assumed: Vec<Condition>,
}

impl Builder {
    /// Makes a bound that holds in every thread true from now on.
    pub fn assume(&mut self, bound: Val) {
        let list = self.list(bound);
        self.conditions.assumed.extend(list);
    }

    fn all(&mut self, mut list: List) -> Val {
        list.retain(|condition| !self.conditions.assumed.contains(condition));
        list.sort();
        match list[..] {
            [] => return Val::TRUE,
            [Condition::Holds(reg)] => return reg.into(),
            _ => {}
        }
        let long = list.len() > MAX_CONDITIONS;
        let Conditions { lists, ids, .. } = &mut self.conditions;
        let id = *ids.entry(list).or_insert_with_key(|list| lists.push(list.clone()));
        if long { self.predicate(id).into() } else { Val::All(id) }
    }

    /// The conditions of a value that is not false for certain.
    fn list(&self, val: Val) -> List {
        match val {
            Val::All(id) => self.conditions.lists[id].clone(),
            Val::Reg(reg) => [Condition::Holds(reg)].into_iter().collect(),
            _ => List::new(),
        }
    }

    pub fn and(&mut self, a: Val, b: Val) -> Val {
        if a == Val::FALSE || b == Val::FALSE {
            return Val::FALSE;
        }
        let mut list = self.list(a);
        for new in self.list(b) {
            match list
                .iter_mut()
                .find_map(|old| old.ordered(new).map(|(stronger, _)| (old, stronger)))
            {
                Some((old, stronger)) => *old = stronger,
                None => list.push(new),
            }
        }
        self.all(list)
    }

    /// If `a` and `b` differ only in the limits of their bounds: a value that either implies.
    pub fn loosest(&mut self, a: Val, b: Val) -> Option<Val> {
        if a == Val::FALSE || b == Val::FALSE {
            return Some(if a == Val::FALSE { b } else { a });
        }
        let (first, second) = (self.list(a), self.list(b));
        let opaque = |list: &List| {
            list.iter().copied().filter(|c| matches!(c, Condition::Holds(_))).collect::<List>()
        };
        let weaker =
            |x: &Condition| second.iter().find_map(|&y| x.ordered(y)).map(|(_, weaker)| weaker);
        (opaque(&first) == opaque(&second))
            .then(|| self.all(first.iter().filter_map(weaker).collect()))
    }

    pub fn differing_bound(&self, guards: &[Val]) -> Option<Bound> {
        let lists: Vec<List> = guards.iter().map(|&guard| self.list(guard)).collect();
        if lists.iter().any(|list| list.len() != lists[0].len()) {
            return None;
        }
        let mut differing =
            (0..lists[0].len()).filter(|&at| lists.iter().any(|list| list[at] != lists[0][at]));
        let at = differing.next().filter(|_| differing.next().is_none())?;
        let (sum, below, _) = lists[0][at].bound()?;
        let limit =
            |list: &List| list[at].bound().filter(|it| (it.0, it.1) == (sum, below)).map(|it| it.2);
        Some(Bound {
            sum: Val::Sum(sum, 0),
            below,
            limits: lists.iter().map(limit).collect::<Option<_>>()?,
        })
    }

    /// `guard`, which implies `fact`, without the bounds that follow from that.
    pub fn without_implied(&mut self, guard: Val, fact: Val) -> Val {
        let (&[known], Val::All(_)) = (&self.list(fact)[..], guard) else { return guard };
        let Some(slack) = self.slack(known) else { return guard };
        let mut list = self.list(guard);
        list.retain(|condition| {
            let Some(own) = self.slack(*condition).filter(|_| known.ordered(*condition).is_none())
            else {
                return true;
            };
            let more = self.add_scaled(own, slack, -1);
            self.range(more).lo < 0
        });
        let rest = self.all(list);
        self.and(rest, fact)
    }

    /// What a bound says is not negative.
    fn slack(&mut self, condition: Condition) -> Option<Val> {
        let (sum, below, limit) = condition.bound()?;
        let (from, sign) = if below { (limit - 1, -1) } else { (-limit, 1) };
        Some(self.add_scaled(Val::Imm(from), Val::Sum(sum, 0), sign))
    }

    pub fn not(&mut self, a: Val) -> Val {
        let flipped = match (a, &self.list(a)[..]) {
            (Val::Imm(value), _) => return Val::Imm(value ^ 1),
            (_, &[Condition::Below(sum, limit)]) => Condition::AtLeast(sum, limit),
            (_, &[Condition::AtLeast(sum, limit)]) => Condition::Below(sum, limit),
            _ => return self.op(Opcode::Not(Ty::Pred), &[a]),
        };
        self.all([flipped].into_iter().collect())
    }

    pub fn or(&mut self, a: Val, b: Val) -> Val {
        match (a, b) {
            (Val::TRUE, _) | (_, Val::FALSE) => a,
            (Val::FALSE, _) | (_, Val::TRUE) => b,
            _ if a == b => a,
            _ => self.op(Opcode::Or(Ty::Pred), &[a, b]),
        }
    }

    pub fn xor(&mut self, a: Val, b: Val) -> Val {
        match (a, b) {
            (Val::FALSE, other) | (other, Val::FALSE) => other,
            (Val::TRUE, other) | (other, Val::TRUE) => self.not(other),
            _ => self.op(Opcode::Xor(Ty::Pred), &[a, b]),
        }
    }

    /// `a` where the condition holds, else `b`.
    pub fn select(&mut self, elem: ElemType, condition: Val, a: Val, b: Val) -> Val {
        match (condition, elem) {
            _ if a == b => a,
            (Val::Imm(value), _) => [b, a][value as usize],
            (_, ElemType::Bool) => {
                let otherwise = self.not(condition);
                let (a, b) = (self.and(condition, a), self.and(otherwise, b));
                self.or(a, b)
            }
            (_, ElemType::I64) => {
                let condition = self.reg(condition, Class::Pred);
                self.index_select(condition, a, b)
            }
            _ => self.op(Opcode::Selp(Class::of(elem).bits()), &[a, b, condition]),
        }
    }

    /// `a op b` on `i64`.
    pub fn index_compare(&mut self, op: CompareOp, a: Val, b: Val) -> Val {
        let (result, negate) = match op {
            CompareOp::Lt | CompareOp::Ge => (self.less(a, b), op == CompareOp::Ge),
            CompareOp::Gt | CompareOp::Le => (self.less(b, a), op == CompareOp::Le),
            CompareOp::Eq | CompareOp::Ne => return self.equal(a, b, op == CompareOp::Eq),
        };
        if negate { self.not(result) } else { result }
    }

    fn equal(&mut self, a: Val, b: Val, wanted: bool) -> Val {
        let difference = self.add_scaled(a, b, -1);
        let (range, (varying, constant)) = (self.range(difference), self.split(difference));
        if range.lo > 0 || range.hi < 0 || varying == Val::Imm(0) {
            return Val::Imm(((difference == Val::Imm(0)) == wanted).into());
        }
        let op = if wanted { CompareOp::Eq } else { CompareOp::Ne };
        self.compare_to(op, varying, constant.wrapping_neg()).into()
    }

    fn less(&mut self, a: Val, b: Val) -> Val {
        let (x, y) = (self.range(a), self.range(b));
        if x.hi < y.lo || x.lo >= y.hi {
            return Val::Imm((x.hi < y.lo).into());
        }
        // With this much room, neither the difference, nor its parts, nor their negations wrap.
        let roomy = Range::new(-1i64 << 61, 1i64 << 61);
        let difference = self.add_scaled(a, b, -1);
        let (varying, constant) = self.split(difference);
        if [a, b, varying, Val::Imm(constant)]
            .iter()
            .all(|&val| self.exact_range(val).within(roomy))
        {
            if !self.leads_negative(varying) {
                return self.below(varying, -constant);
            }
            let negated = self.add_scaled(Val::Imm(0), varying, -1);
            let at_most = self.below(negated, constant + 1);
            return self.not(at_most);
        }
        // No aligned group straddles the point where `i64` wraps, so whole groups can be compared.
        let group = self.varying_align(a).min(self.varying_align(b)).min(4);
        let ((a, first), (b, second)) = (self.split_low(a, group), self.split_low(b, group));
        let op = if first < second { CompareOp::Le } else { CompareOp::Lt };
        self.op(Opcode::Setp(op, Ty::S64), &[a, b])
    }

    /// `sum < limit`, for a sum without a constant.
    fn below(&mut self, sum: Val, limit: i64) -> Val {
        let range = self.range(sum);
        match sum {
            Val::Sum(id, _) if range.lo < limit.into() && range.hi >= limit.into() => {
                let step = (1i64 << self.align(sum).min(32)) - 1;
                self.all([Condition::Below(id, (limit + step) & !step)].into_iter().collect())
            }
            _ => Val::Imm((range.hi < limit.into()).into()),
        }
    }

    /// Compares a sum with a constant, in 32 bits where that gives the same answer.
    fn compare_to(&mut self, op: CompareOp, sum: Val, limit: i64) -> Reg {
        let (ty, value) = if limit.unsigned_abs() > 1 << 30 {
            (Ty::S64, sum)
        } else if self.range(sum).within(Range::I32) {
            (Ty::S32, self.narrow(sum))
        } else {
            (Ty::S32, self.op(Opcode::CvtSat(Ty::S32, Ty::S64), &[sum]))
        };
        let operands = [self.operand(value), limit.into()];
        self.pure(Opcode::Setp(op, ty), &operands)
    }

    /// Computes a conjunction, starting with the conditions that change least often.
    pub(super) fn predicate(&mut self, id: AllId) -> Reg {
        let list = self.conditions.lists[id].clone();
        let compute = |condition| match condition {
            Condition::Below(sum, limit) => self.compare_to(CompareOp::Lt, Val::Sum(sum, 0), limit),
            Condition::AtLeast(sum, limit) => {
                self.compare_to(CompareOp::Ge, Val::Sum(sum, 0), limit)
            }
            Condition::Holds(reg) => reg,
        };
        let mut regs: SmallVec<[Reg; 4]> = list.into_iter().map(compute).collect();
        regs.sort_by_key(|&reg| self.depth(reg));
        regs[1..]
            .iter()
            .fold(regs[0], |all, &reg| self.pure(Opcode::And(Ty::Pred), &[all.into(), reg.into()]))
    }
}

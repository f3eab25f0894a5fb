//! The masked tail of a row: vectors that a bound cuts, whose elements move one by one.
//!
//! A row ends once, so of all a thread's vectors along it at most one is cut. They share one *edge*:
//! one set of single-element instructions, whose address is chosen at run time.

use super::Lowerer;
use super::address::{Piece, Place};
use crate::analysis::range::Range;
use crate::path::Path;
use crate::thread::{Bound, Class, Opcode, Reg, Ty, Val};
use rustc_hash::FxHashMap;
use tile_ir::{CompareOp, ElemType};

/// Pieces of which at most one is cut.
pub(super) struct Edge {
    /// Each piece, and whether it is the one.
    pub pieces: Vec<(usize, Val)>,
    /// For each, the bound that cuts it. Empty if there is one piece, which anything may cut.
    bounds: Vec<Bound>,
    /// Whether one is cut.
    pub is_cut: Val,
}

impl Lowerer<'_> {
    /// Only pieces with equal `kind` share an edge.
    pub(super) fn edges(
        &mut self,
        pieces: &[Piece],
        kind: &dyn Fn(usize) -> Vec<Val>,
    ) -> Vec<Edge> {
        let (mut edges, mut shared) = (Vec::<Edge>::new(), FxHashMap::default());
        for (index, piece) in pieces.iter().enumerate() {
            let Some(any) = piece.partial else { continue };
            let not_whole = self.b.not(piece.guard);
            let is_cut = self.b.and(any, not_whole);
            let guards: Vec<Val> = piece.members.iter().map(|member| member.0.guard).collect();
            let bound = self.b.differing_bound(&guards);
            if let Some(bound) = &bound {
                let steps: Vec<i64> =
                    bound.limits.iter().map(|limit| limit - bound.limits[0]).collect();
                let key = (piece.members[0].0.base, bound.sum, bound.below, steps, kind(index));
                let at = *shared.entry(key).or_insert(edges.len());
                let joins =
                    |edge: &&mut Edge| edge.bounds.iter().all(|other| other.is_apart(bound));
                if let Some(edge) = edges.get_mut(at).filter(joins) {
                    self.report.took(Path::EdgeShared);
                    edge.pieces.push((index, is_cut));
                    edge.bounds.push(bound.clone());
                    edge.is_cut = self.b.or(edge.is_cut, is_cut);
                    continue;
                }
            }
            edges.push(Edge {
                pieces: vec![(index, is_cut)],
                bounds: Vec::from_iter(bound),
                is_cut,
            });
        }
        edges
    }

    /// Of some 32- or 64-bit values, one for each piece of an edge, that of the piece that is cut.
    pub(super) fn of_cut(
        &mut self,
        edge: &Edge,
        bits: ElemType,
        val: &dyn Fn(usize) -> Val,
    ) -> Val {
        let first = val(0);
        let rest = edge.pieces.iter().enumerate().skip(1);
        rest.fold(first, |chosen, (at, &(_, is_cut))| self.b.select(bits, is_cut, val(at), chosen))
    }

    /// The places of the piece that is cut. Their guards fail if none is.
    pub(super) fn edge_places(&mut self, edge: &Edge, pieces: &[Piece]) -> Vec<Place> {
        let first = |at: usize| pieces[edge.pieces[at].0].members[0].0;
        let mut places: Vec<Place> =
            pieces[edge.pieces[0].0].members.iter().map(|member| member.0).collect();
        if let [bound, _, ..] = &edge.bounds[..] {
            let distance = self
                .of_cut(edge, ElemType::I32, &|at| Val::Imm(first(at).offset - first(0).offset));
            let base = self.b.op(Opcode::MadWide, &[distance, Val::Imm(1), first(0).base.into()]);
            let base = self.b.reg(base, Class::B64);
            // Where the bound cuts a piece, the sum is close to its limits.
            let limit = self.of_cut(edge, ElemType::I32, &|at| {
                Val::Imm((edge.bounds[at].limits[0] as i32).into())
            });
            let sum = self.b.narrow(bound.sum);
            let past = self.b.op(Opcode::Sub(Ty::S32), &[sum, limit]);
            let past = self.b.described(past, Range::I32, 0);
            for (place, limit) in places.iter_mut().zip(&bound.limits) {
                let op = if bound.below { CompareOp::Lt } else { CompareOp::Ge };
                let guard = self.b.index_compare(op, past, Val::Imm(limit - bound.limits[0]));
                *place = Place { base, guard, ..*place };
            }
        }
        places.iter_mut().for_each(|place| place.guard = self.b.and(place.guard, edge.is_cut));
        places
    }

    /// Does some work behind a branch that only the threads take for which a condition holds.
    pub(super) fn cold_branch(
        &mut self,
        conditions: impl IntoIterator<Item = Val>,
        work: impl FnOnce(&mut Self),
    ) {
        let any = conditions.into_iter().fold(Val::FALSE, |any, this| self.b.or(any, this));
        if any != Val::FALSE {
            let condition: Reg = self.b.reg(any, Class::Pred);
            self.b.open_cold();
            work(self);
            self.b.close_if(condition);
        }
    }
}

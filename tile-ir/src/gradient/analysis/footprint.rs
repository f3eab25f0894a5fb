//! Which elements of a tensor an access reaches, over all programs and iterations. Each answer is a proof, so
//! "no" is always safe.

use super::affine::{Affine, Atom};
use super::nest::{Nest, Sweep, Sweeps};
use crate::{Access, BinaryOp, Extent, InstId, Op, Value};

impl<'a> Nest<'a> {
    /// The operands of a load, a store or an atomic.
    pub fn access(&self, id: InstId) -> Access<'a> {
        self.kernel.access(&self.kernel.insts[id]).expect("it is an access")
    }

    /// Whether no element is reached twice, by the lanes of the tile and these sweeps together.
    pub fn is_distinct(&self, id: InstId, sweeps: &[Sweep]) -> bool {
        let indices = self.access(id).indices;
        let shape = self.kernel.common_shape(indices);
        let mut lanes = Vec::from_iter((0..shape.len()).filter(|&axis| shape[axis] > 1));
        let mut unknown = self.bits(sweeps);
        // Each index that reveals some of them may let another reveal more.
        for _ in indices {
            for form in indices.iter().map(|&index| self.form(index)) {
                if let Some(revealed) = self.reveals(&form, unknown, &lanes) {
                    unknown &= !revealed;
                    lanes.retain(|&axis| {
                        form.coefficient(Atom::Lane { axis, len: shape[axis] }) == 0
                    });
                }
            }
        }
        unknown == 0 && lanes.is_empty()
    }

    /// If an index tells apart all the unknown lanes and sweeps in it, as digits do a number: those sweeps.
    fn reveals(&self, form: &Affine, unknown: Sweeps, lanes: &[usize]) -> Option<Sweeps> {
        let (mut digits, mut revealed) = (Vec::new(), 0);
        for &(atom, by) in &form.terms {
            match atom {
                Atom::Lane { axis, len } if lanes.contains(&axis) => {
                    digits.push((by.abs(), Some(len)))
                }
                Atom::Other(value) if self.kernel.ty(value).count() > 1 => return None,
                _ if self.movers(atom) & unknown == 0 => {}
                Atom::Program(_) => {
                    digits.push((by.abs(), None));
                    revealed |= self.movers(atom);
                }
                Atom::Counter(id) => {
                    let (spacing, dealt) = self.spacing(id, unknown);
                    digits.push((by.abs() * spacing, None));
                    revealed |= self.movers(atom) | dealt;
                }
                _ => return None,
            }
        }
        digits.sort_by_key(|&(weight, len)| (weight, len.is_none()));
        let mut reach = Some(0);
        for (weight, len) in digits {
            let below = reach.filter(|&below| below < weight)?;
            reach = len.map(|len| below + weight * (len as i64 - 1));
        }
        Some(revealed)
    }

    /// How far apart a counter's values are at least, and the grid axis whose programs take them in turn.
    fn spacing(&self, id: InstId, unknown: Sweeps) -> (i64, Sweeps) {
        let args = &self.kernel.insts[id].args;
        let (start, step) = (self.form(args[0]), self.form(args[2]));
        match (&start.terms[..], &step.terms[..]) {
            (&[(Atom::Program(axis), by)], &[(Atom::Programs(all), stride)])
                if axis == all && by == stride && by > 0 && step.constant == 0 =>
            {
                (by, self.bit(Sweep::Grid(axis)))
            }
            (_, []) if self.all(&args[..1]) & unknown == 0 || self.is_aligned(id) => {
                (step.constant.max(1), 0)
            }
            _ => (1, 0),
        }
    }

    /// Whether a loop's counter is always a multiple of its step.
    pub fn is_aligned(&self, id: InstId) -> bool {
        let starts = self.extremes(self.kernel.insts[id].args[0], BinaryOp::Max);
        self.tile(Sweep::Loop(id))
            .is_some_and(|step| starts.iter().all(|&it| self.form(it).is_multiple_of(step as i64)))
    }

    /// Whether two accesses never meet, whatever positions these sweeps have in each.
    pub fn are_disjoint(&self, a: InstId, b: InstId, across: Sweeps) -> bool {
        let moves = |atom| match atom {
            Atom::Other(value) if self.kernel.ty(value).count() > 1 => true,
            _ => matches!(atom, Atom::Lane { .. }) || self.movers(atom) & across != 0,
        };
        self.access(a).indices.iter().zip(self.access(b).indices).any(|(&a, &b)| {
            let (a, b) = (self.form(a), self.form(b));
            if a.part(|atom| !moves(atom)) != b.part(|atom| !moves(atom)) {
                return false;
            }
            let moving = Vec::from_iter(a.terms.iter().chain(&b.terms).filter(|it| moves(it.0)));
            let (first, second) = (a.lane_range(), b.lane_range());
            let lie_apart = moving.iter().all(|term| matches!(term.0, Atom::Lane { .. }))
                && (first.1 < second.0 || second.1 < first.0);
            let stride = moving.iter().fold(0, |all, term| gcd(all, term.1.abs()));
            lie_apart || stride > 1 && (a.constant - b.constant) % stride != 0
        })
    }

    /// Whether an access reaches every element of its tensor once, if its mask is left aside.
    pub fn covers(&self, id: InstId) -> bool {
        let (access, sweeps) = (self.access(id), self.sweeps(id));
        let axes = &self.kernel.signature.tensors[access.tensor].axes;
        self.around(id).iter().all(|&(parent, _)| self.kernel.insts[parent].op == Op::For)
            && self.is_distinct(id, &sweeps)
            && self.each_has_its_own(access.indices)
            && (access.indices.iter().zip(axes))
                .all(|(&index, &extent)| self.covers_axis(index, extent, &sweeps))
    }

    /// Two indices that share a sweep or a lane would cover only a diagonal.
    pub fn each_has_its_own(&self, indices: &[Value]) -> bool {
        let atoms = indices.iter().flat_map(|&index| self.form(index).terms).map(|term| term.0);
        let mut atoms = Vec::from_iter(atoms);
        atoms.sort();
        atoms.windows(2).all(|pair| pair[0] != pair[1])
    }

    pub fn covers_axis(&self, index: Value, extent: Extent, sweeps: &[Sweep]) -> bool {
        let runs_along = |&sweep: &Sweep| match sweep {
            Sweep::Grid(_) => self.dim(sweep).map(Extent::Dim) == Some(extent),
            Sweep::Loop(id) => {
                let args = &self.kernel.insts[id].args;
                self.form(args[0]).as_number() == Some(0) && self.is_extent(args[1], extent)
            }
        };
        let most = match extent {
            Extent::Fixed(len) => Some(len),
            Extent::Dim(dim) => {
                self.kernel.limits.iter().filter(|it| it.dim == dim).map(|it| it.max).min()
            }
        };
        let form = self.form(index);
        match form.terms[..] {
            _ if form.constant != 0 => false,
            [] => most == Some(1),
            [(Atom::Lane { len, .. }, 1)] => most.is_some_and(|most| most <= len),
            _ => sweeps.iter().any(|it| self.shift(index, *it) == Some(0) && runs_along(it)),
        }
    }

    pub fn is_natural(&self, index: Value) -> bool {
        let form = self.form(index);
        let is_natural = |&(atom, by): &(Atom, i64)| match atom {
            Atom::Lane { .. } => true,
            Atom::Counter(id) => by > 0 && self.is_natural(self.kernel.insts[id].args[0]),
            Atom::Other(_) => false,
            Atom::Program(_) | Atom::Programs(_) | Atom::Extent(_) => by > 0,
        };
        form.lane_range().0 >= 0 && form.terms.iter().all(is_natural)
    }

    pub fn is_below(&self, index: Value, extent: Extent) -> bool {
        let form = self.form(index);
        match (extent, &form.terms[..]) {
            (Extent::Fixed(len), terms) => {
                terms.iter().all(|term| matches!(term.0, Atom::Lane { .. }))
                    && form.lane_range().1 < len as i64
            }
            (Extent::Dim(dim), &[(Atom::Program(axis), 1)]) => {
                form.constant <= 0 && self.dim(Sweep::Grid(axis)) == Some(dim)
            }
            (Extent::Dim(dim), &[(Atom::Counter(id), 1)]) => {
                form.constant <= 0 && self.dim(Sweep::Loop(id)) == Some(dim)
            }
            _ => false,
        }
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

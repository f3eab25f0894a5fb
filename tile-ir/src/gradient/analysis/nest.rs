//! A kernel as a loop nest, in which the grid's axes are the outermost loops.

use super::affine::{Affine, Atom};
use crate::{BinaryOp, DimId, ElemType, Extent, Inst, InstId, Kernel, Op, RegionId, Table, Value};

/// An axis of the grid, or a loop or closure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sweep {
    Grid(usize),
    Loop(InstId),
}

/// Some of the sweeps around one place: a bit for each grid axis, and then one for each depth of loop.
pub(crate) type Sweeps = u128;

pub(crate) struct Nest<'a> {
    pub kernel: &'a Kernel,
    /// The instruction that holds each, and which of its regions does.
    parents: Table<InstId, Option<(InstId, usize)>>,
    /// How many loops and closures are around each.
    depths: Table<InstId, usize>,
    depends: Table<Value, Sweeps>,
    forms: Table<Value, Option<Affine>>,
}

impl<'a> Nest<'a> {
    pub fn of(kernel: &'a Kernel) -> Nest<'a> {
        let mut nest = Nest {
            kernel,
            parents: Table::default(),
            depths: Table::default(),
            depends: Table::default(),
            forms: Table::default(),
        };
        kernel.walk(Kernel::BODY, &mut |id, inst| nest.visit(id, inst));
        while nest.spread(Kernel::BODY) {}
        nest
    }

    fn visit(&mut self, id: InstId, inst: &Inst) {
        let kernel = self.kernel;
        for (arm, &region) in inst.regions.iter().enumerate() {
            for &child in &kernel.regions[region].insts {
                self.parents[child] = Some((id, arm));
                self.depths[child] = self.depths[id] + usize::from(inst.op != Op::If);
            }
        }
        if inst.op == Op::For {
            let counter = kernel.regions[inst.regions[0]].params[0];
            self.forms[counter] = Some(Affine::of(Atom::Counter(id)));
        } else if let [result] = inst.results[..]
            && kernel.elem(result) == ElemType::I64
        {
            self.forms[result] = Affine::of_result(kernel, inst, |value| self.form(value));
        }
    }

    /// One pass that finds on which sweeps each value depends. Says whether anything changed.
    fn spread(&mut self, region: RegionId) -> bool {
        let (kernel, mut changed) = (self.kernel, false);
        for &id in &kernel.regions[region].insts {
            let (inst, own) = (&kernel.insts[id], self.bit(Sweep::Loop(id)));
            let regions = || inst.regions.iter().map(|&inner| &kernel.regions[inner]);
            let yielded = |at: usize| self.all(&Vec::from_iter(regions().map(|it| it.yields[at])));
            let mut found = Vec::new();
            match inst.op {
                Op::ProgramId(axis) if kernel.grid[axis].is_none() => {}
                Op::ProgramId(axis) => found.push((inst.results[0], self.bit(Sweep::Grid(axis)))),
                Op::If => found.extend(
                    (inst.results.iter().enumerate())
                        .map(|(at, &result)| (result, self.depends[inst.args[0]] | yielded(at))),
                ),
                Op::For => {
                    let params = &kernel.regions[inst.regions[0]].params;
                    found.push((params[0], own | self.all(&[inst.args[0], inst.args[2]])));
                    for (at, &result) in inst.results.iter().enumerate() {
                        let bits = self.depends[inst.args[3 + at]] | yielded(at);
                        found.push((params[1 + at], bits | own));
                        found.push((result, (bits | self.all(&inst.args[..3])) & (own - 1)));
                    }
                }
                _ => {
                    let bits =
                        regions().fold(self.all(&inst.args), |all, it| all | self.all(&it.yields));
                    found.extend(regions().flat_map(|it| &it.params).map(|&it| (it, bits | own)));
                    found.extend(inst.results.iter().map(|&result| (result, bits & (own - 1))));
                }
            }
            for (value, bits) in found {
                changed |= bits & !self.depends[value] != 0;
                self.depends[value] |= bits;
            }
            inst.regions.iter().for_each(|&inner| changed |= self.spread(inner));
        }
        changed
    }

    pub fn bit(&self, sweep: Sweep) -> Sweeps {
        1 << match sweep {
            Sweep::Grid(axis) => axis,
            Sweep::Loop(id) => 3 + self.depths[id],
        }
    }

    pub fn bits(&self, sweeps: &[Sweep]) -> Sweeps {
        sweeps.iter().fold(0, |all, &sweep| all | self.bit(sweep))
    }

    /// The sweeps on which any of these values depends.
    pub fn all(&self, values: &[Value]) -> Sweeps {
        values.iter().fold(0, |all, &value| all | self.depends[value])
    }

    /// Whether any of these values depends on a sweep that is around them.
    pub fn follow(&self, values: &[Value], sweep: Sweep) -> bool {
        self.all(values) & self.bit(sweep) != 0
    }

    /// The sweeps in which an atom changes by itself. A counter is itself, wherever its loop starts.
    pub fn movers(&self, atom: Atom) -> Sweeps {
        match atom {
            Atom::Program(axis) => self.bit(Sweep::Grid(axis)),
            Atom::Counter(id) => self.bit(Sweep::Loop(id)),
            Atom::Other(value) => self.depends[value],
            Atom::Programs(_) | Atom::Lane { .. } | Atom::Extent(_) => 0,
        }
    }

    pub fn form(&self, value: Value) -> Affine {
        self.forms[value].clone().unwrap_or_else(|| Affine::of(Atom::Other(value)))
    }

    /// The instructions around one, outermost first, each with the position of the region that holds it.
    pub fn around(&self, id: InstId) -> Vec<(InstId, usize)> {
        let inward = std::iter::successors(self.parents[id], |&(parent, _)| self.parents[parent]);
        let mut around = Vec::from_iter(inward);
        around.reverse();
        around
    }

    /// The loops and closures around an instruction, outermost first.
    pub fn loops(&self, id: InstId) -> Vec<Sweep> {
        let around = self.around(id).into_iter().map(|(parent, _)| parent);
        around.filter(|&parent| self.kernel.insts[parent].op != Op::If).map(Sweep::Loop).collect()
    }

    /// The axes of the grid that have a size.
    pub fn grid(&self) -> Vec<Sweep> {
        (0..3).filter(|&axis| self.kernel.grid[axis].is_some()).map(Sweep::Grid).collect()
    }

    pub fn sweeps(&self, id: InstId) -> Vec<Sweep> {
        [self.grid(), self.loops(id)].concat()
    }

    /// By how many positions a sweep advances, if that is known.
    pub fn tile(&self, sweep: Sweep) -> Option<usize> {
        match sweep {
            Sweep::Grid(axis) => self.kernel.grid[axis].map(|axis| axis.tile),
            Sweep::Loop(id) => {
                let inst = Some(&self.kernel.insts[id]).filter(|inst| inst.op == Op::For)?;
                usize::try_from(self.form(inst.args[2]).as_number()?).ok().filter(|&step| step > 0)
            }
        }
    }

    /// The first position of a sweep's tile.
    pub fn start(&self, sweep: Sweep) -> Option<Affine> {
        let tile = self.tile(sweep)? as i64;
        Some(match sweep {
            Sweep::Grid(axis) => Affine::default().plus(&Affine::of(Atom::Program(axis)), tile),
            Sweep::Loop(id) => Affine::of(Atom::Counter(id)),
        })
    }

    /// The constant by which an index is off from the positions of a sweep's tile, if that is all.
    pub fn shift(&self, index: Value, sweep: Sweep) -> Option<i64> {
        let (rest, tile) = (self.form(index).plus(&self.start(sweep)?, -1), self.tile(sweep)?);
        match rest.terms[..] {
            [] if tile == 1 => Some(rest.constant),
            [(Atom::Lane { len, .. }, 1)] if len == tile => Some(rest.constant),
            _ => None,
        }
    }

    /// The values of which this is the least, or the greatest.
    pub fn extremes(&self, value: Value, op: BinaryOp) -> Vec<Value> {
        let (mut pending, mut found) = (vec![value], Vec::new());
        while let Some(value) = pending.pop() {
            match self.kernel.def(value) {
                Some(inst) if inst.op == Op::Binary(op) && found.len() + pending.len() < 8 => {
                    pending.extend(&inst.args);
                }
                _ => found.push(value),
            }
        }
        found
    }

    /// The extent along which a sweep runs, or some of which it runs along.
    pub fn dim(&self, sweep: Sweep) -> Option<DimId> {
        match sweep {
            Sweep::Grid(axis) => self.kernel.grid[axis].map(|axis| axis.dim),
            Sweep::Loop(id) => {
                let ends = self.extremes(self.kernel.insts[id].args[1], BinaryOp::Min);
                ends.into_iter().find_map(|end| match self.kernel.def(end)?.op {
                    Op::Extent(dim) => Some(dim),
                    _ => None,
                })
            }
        }
    }

    pub fn is_extent(&self, value: Value, extent: Extent) -> bool {
        self.form(value)
            == match extent {
                Extent::Dim(dim) => Affine::of(Atom::Extent(dim)),
                Extent::Fixed(len) => Affine::number(len as i64),
            }
    }
}

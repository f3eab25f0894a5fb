//! Gives a kernel's sweeps other tile sizes, where `Spans` has found that no result depends on them.
//!
//! A derived kernel holds other tiles than its forward kernel: the keys' gradient needs two accumulators, and a
//! weight's gradient sums along what was the output's rows. Whatever used a tile's start as a number still gets
//! the start of the old tile, and the same positions are visited.

use super::analysis::{Affine, Atom, Label, Nest, Spans, Sweep, groups};
use crate::*;
use std::collections::BTreeMap;

/// A sweep's new tile. That of a grid axis comes with an extent that the old tiles fill exactly.
pub(super) type Sizes = BTreeMap<Sweep, (usize, Option<DimId>)>;

pub(super) fn retile(kernel: &Kernel, sizes: &Sizes) -> Result<Kernel> {
    let nest = Nest::of(kernel);
    let spans = Spans::of(&nest);
    let mut pass = Retile {
        r: Rewriter::new(kernel),
        nest: &nest,
        spans: &spans,
        sizes,
        starts: BTreeMap::new(),
    };
    for axis in 0..3 {
        if let Some(&(tile, Some(dim))) = sizes.get(&Sweep::Grid(axis)) {
            pass.r.b.kernel.grid[axis] = Some(GridAxis { dim, tile });
            pass.starts.insert(Sweep::Grid(axis), pass.r.b.program_start(axis, tile));
        }
    }
    pass.region(Kernel::BODY);
    simplify(&pass.r.b.finish("retile")?)
}

struct Retile<'a> {
    r: Rewriter<'a>,
    nest: &'a Nest<'a>,
    spans: &'a Spans<'a>,
    sizes: &'a Sizes,
    /// The first position of each new tile.
    starts: BTreeMap<Sweep, Value>,
}

impl Retile<'_> {
    fn side(&self, label: Label) -> Option<usize> {
        if let Label::Span(sweep) = label { self.sizes.get(&sweep).map(|it| it.0) } else { None }
    }

    fn shape(&self, old: Value) -> Shape {
        let sides = self.r.old.shape(old).iter().enumerate();
        sides.map(|(axis, &side)| self.side(self.spans.label(old, axis)).unwrap_or(side)).collect()
    }

    /// The new value for an old one, in a shape that differs from its own only where it is uniform.
    fn fitted(&mut self, old: Value, shape: &[usize]) -> Value {
        let mut value = self.r.get(old);
        for (axis, side) in self.r.b.kernel.shape(value).clone().into_iter().enumerate() {
            if side != shape[axis] {
                value = self.r.b.op(Op::Slice { axis, start: 0, len: 1 }, &[value]);
            }
        }
        self.r.b.broadcast(value, shape)
    }

    fn all_like(&mut self, old: &[Value], like: &[Value]) -> Values {
        let steering = old.len() - like.len();
        let shaped = |(at, &value): (usize, &Value)| {
            let shape = self.shape(at.checked_sub(steering).map_or(value, |slot| like[slot]));
            self.fitted(value, &shape)
        };
        old.iter().enumerate().map(shaped).collect()
    }

    fn region(&mut self, region: RegionId) {
        for &id in &self.r.old.regions[region].insts {
            let inst = &self.r.old.insts[id];
            self.r.b.loc = inst.loc;
            let results = match inst.op {
                Op::If | Op::For | Op::While => self.control(id, inst),
                _ => self.instruction(inst),
            };
            self.r.bind(&inst.results, &results);
        }
    }

    fn control(&mut self, id: InstId, inst: &Inst) -> Values {
        let (old, carried) = (self.r.old, if inst.op == Op::If { &[][..] } else { &inst.results });
        let mut args = self.all_like(&inst.args, carried);
        let (old_step, size) = (args.get(2).copied(), self.sizes.get(&Sweep::Loop(id)));
        if let Some(&(tile, _)) = size {
            let b = &mut self.r.b;
            let count = b.iterations([args[0], args[1], args[2]]);
            let distance = b.mul(count, args[2]);
            (args[1], args[2]) = (b.add(args[0], distance), b.index(tile as i64));
        }
        let mut regions = Vec::new();
        for region in inst.regions.iter().map(|&it| (it, &old.regions[it])) {
            let b = &mut self.r.b;
            let mut params = b.open(&b.types(&args[args.len() - region.1.params.len()..]));
            if let Some((_, step)) = size.zip(old_step) {
                self.starts.insert(Sweep::Loop(id), params[0]);
                let travelled = b.sub(params[0], args[0]);
                let within = b.binary(BinaryOp::Rem, travelled, step);
                params[0] = b.sub(params[0], within);
            }
            self.r.bind(&region.1.params, &params);
            self.region(region.0);
            let yields = self.all_like(&region.1.yields, &inst.results);
            regions.push(self.r.b.close(&yields));
        }
        self.r.b.loc = inst.loc;
        self.r.b.push(inst.op.clone(), &args, &regions)
    }

    fn instruction(&mut self, inst: &Inst) -> Values {
        let (old, one) = (self.r.old, |value| Values::from_elem(value, 1));
        if let Some((sweep, axis, offset)) = self.spans.span(inst)
            && let Some(&start) = self.starts.get(&sweep)
        {
            let (shape, offset) = (self.shape(inst.results[0]), self.computed(&offset));
            let (start, positions) =
                (self.r.b.add(start, offset), self.r.b.positions(&shape, axis));
            return one(self.r.b.add(start, positions));
        } else if let Op::ProgramId(axis) = inst.op {
            return one(self.computed(&Affine::of(Atom::Program(axis))));
        }
        let mut shapes = Vec::from_iter(inst.args.iter().map(|&arg| self.shape(arg)));
        for members in groups(old, inst).into_iter().map(|group| group.members) {
            let side = members
                .iter()
                .find_map(|&(arg, axis)| self.side(self.spans.label(inst.args[arg], axis)));
            side.into_iter()
                .for_each(|side| members.iter().for_each(|&(arg, axis)| shapes[arg][axis] = side));
        }
        let args = Values::from_iter(
            inst.args.iter().zip(shapes).map(|(&arg, shape)| self.fitted(arg, &shape)),
        );
        let op = match inst.op {
            Op::Broadcast(_) => Op::Broadcast(self.shape(inst.results[0])),
            Op::Reshape(_) => Op::Reshape(self.shape(inst.results[0])),
            _ => inst.op.clone(),
        };
        self.r.copy(&Inst { op, ..inst.clone() }, &args, &mut |_, _, _| None)
    }

    /// The value of a scalar form, as the old kernel has it.
    fn computed(&mut self, form: &Affine) -> Value {
        let mut sum = self.r.b.index(form.constant);
        for &(atom, by) in &form.terms {
            let (old, b) = (self.r.old, &mut self.r.b);
            let value = match atom {
                Atom::Program(axis) => {
                    match (self.starts.get(&Sweep::Grid(axis)), self.nest.tile(Sweep::Grid(axis))) {
                        (Some(&start), Some(tile)) => b.with(BinaryOp::Div, start, tile as f64),
                        _ => b.op(Op::ProgramId(axis), &[]),
                    }
                }
                Atom::Extent(dim) => b.dim(dim),
                Atom::Counter(id) => self.r.get(old.regions[old.insts[id].regions[0]].params[0]),
                Atom::Other(value) => self.r.get(value),
                Atom::Programs(axis) => b.op(Op::NumPrograms(axis), &[]),
                Atom::Lane { .. } => unreachable!("the form is a scalar's"),
            };
            let b = &mut self.r.b;
            let value = b.reshape(value, &[]);
            let term = b.with(BinaryOp::Mul, value, by as f64);
            sum = b.add(sum, term);
        }
        sum
    }
}

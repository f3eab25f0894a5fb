//! Reverse mode for one program: a kernel on the same grid that computes the forward values again, and then
//! the cotangent of each, from the last instruction to the first. Dead code removal keeps what that needs.
//!
//! It takes a simplified kernel with no `Exit`. The result is right as it is. `place` then removes its atomics.

mod accesses;
mod closures;
mod control;
mod cotangent;
mod slopes;
mod tiles;

pub(super) use accesses::{Seed, Sink, accesses, is_overwritten, unrepeatable};

use super::analysis::{Nest, varied};
use super::memory::Memory;
use super::prune::is_write;
use super::shorthand::wide;
use crate::*;
use cotangent::Cotangent;
use slopes::Applied;
use std::collections::{BTreeMap, BTreeSet};

/// Each depth of loops that run backwards multiplies the code.
const MAX_INSTRUCTIONS: usize = 2_000_000;

/// What becomes of each of the forward kernel's tensors.
#[derive(Default)]
pub(super) struct Ends {
    pub seeds: Table<TensorId, Option<Seed>>,
    pub sinks: Table<TensorId, Option<Sink>>,
    /// Those that the forward kernel writes, so that the backward one cannot read them.
    pub written: Table<TensorId, bool>,
}

pub(super) struct Reversed {
    pub kernel: Kernel,
    /// The lines of the loops that run backwards.
    pub backward_loops: BTreeSet<Loc>,
}

pub(super) fn reverse(nest: &Nest, ends: &Ends, memory: &mut Memory) -> Result<Reversed> {
    let mut r = Rewriter::new(nest.kernel);
    memory.share(&mut r.b);
    let varied =
        varied(nest.kernel, &|tensor| ends.sinks[tensor].is_some() || ends.written[tensor]);
    let mut pass = Reverse {
        r,
        nest,
        ends,
        memory,
        varied,
        cotangents: BTreeMap::new(),
        effects: 0,
        is_in_closure: false,
        backward_loops: BTreeSet::new(),
    };
    pass.reverse_region(Kernel::BODY, &[], &[])?;
    Ok(Reversed { kernel: pass.r.b.finish("reverse")?, backward_loops: pass.backward_loops })
}

struct Reverse<'a> {
    r: Rewriter<'a>,
    nest: &'a Nest<'a>,
    ends: &'a Ends,
    memory: &'a mut Memory,
    varied: Table<Value, bool>,
    /// Those that the open region has given to old values so far.
    cotangents: BTreeMap<Value, Cotangent>,
    /// How many adjoints so far depend on their order, as they consume a seed.
    effects: usize,
    is_in_closure: bool,
    backward_loops: BTreeSet<Loc>,
}

fn refusal(kernel: &Kernel, inst: &Inst, what: &str, remedy: &str) -> Error {
    kernel.error(
        inst.loc,
        format!("{what}: {remedy}, or give the kernel a rule with `#[tile::gradient]`"),
    )
}

/// What stands for a forward instruction when it runs again. What an atomic gave becomes a load, which
/// is refused if anything needs it.
fn replayed(r: &mut Rewriter, inst: &Inst, args: &[Value]) -> Option<Values> {
    let value = match inst.op {
        Op::Atomic { tensor, .. } if !inst.results.is_empty() => {
            let place = &args[..=r.old.signature.tensors[tensor].axes.len()];
            let zero = r.b.int(r.old.elem(inst.results[0]), 0);
            r.b.op(Op::Load(tensor), &[place, &[zero]].concat())
        }
        Op::ForEach => return None,
        _ if inst.op.has_effect() => return Some(Values::new()),
        Op::ProgramId(axis) if r.old.grid[axis].is_none() => r.b.index(0),
        Op::NumPrograms(axis) => match r.old.grid[axis] {
            Some(GridAxis { dim, tile }) => r.b.tiles(dim, tile),
            None => r.b.index(1),
        },
        Op::Gradient(GradientOp::Through) => args[1],
        Op::Gradient(_) => args[0],
        _ => return None,
    };
    Some(Values::from_elem(value, 1))
}

impl Reverse<'_> {
    fn refusal(&self, inst: &Inst, what: &str, remedy: &str) -> Error {
        refusal(self.r.old, inst, what, remedy)
    }

    /// Whether a gradient flows on from a value.
    fn is_live(&self, value: Value) -> bool {
        self.varied[value] && self.r.old.elem(value).is_float()
    }

    /// Adds to a value's cotangent what an operation gives it, which may have broadcast it.
    fn give(&mut self, value: Value, g: Cotangent) {
        if !self.is_live(value) {
            return;
        }
        let (b, ty) = (&mut self.r.b, self.r.old.ty(value));
        let g = g.summed_to(b, &ty.shape).cast(b, wide(ty.elem));
        let sum = match self.cotangents.remove(&value) {
            Some(earlier) => earlier.plus(b, g),
            None => g,
        };
        self.cotangents.insert(value, sum);
    }

    /// Runs a region forwards at the current place, without its effects.
    fn replay(&mut self, region: RegionId, params: &[Value]) -> Values {
        self.r.inline(region, params, &mut |r, inst, args| replayed(r, inst, args))
    }

    /// Runs a region forwards and then backwards, from the cotangents of its last yields. Gives its yields and
    /// the cotangents of its parameters, and leaves those of the values that it captures.
    fn reverse_region(
        &mut self,
        id: RegionId,
        params: &[Value],
        seeds: &[Option<Cotangent>],
    ) -> Result<(Values, Vec<Option<Cotangent>>)> {
        let (region, yields) = (&self.r.old.regions[id], self.replay(id, params));
        if self.r.b.kernel.insts.len() > MAX_INSTRUCTIONS {
            return Err(Error::Limit {
                resource: "instructions for its gradient".into(),
                needed: self.r.b.kernel.insts.len() as u64,
                available: MAX_INSTRUCTIONS as u64,
                remedy: "nest fewer loops, or give the kernel a rule with `#[tile::gradient]`"
                    .into(),
            });
        }
        self.give_all(&region.yields, seeds);
        region.insts.iter().rev().try_for_each(|&id| self.instruction(id))?;
        Ok((yields, self.take(&region.params)))
    }

    fn instruction(&mut self, id: InstId) -> Result<()> {
        let (old, inst) = (self.r.old, &self.r.old.insts[id]);
        let seeds = self.take(&inst.results);
        self.r.b.loc = inst.loc;
        let mut is_reached = seeds.iter().any(Option::is_some);
        if is_write(inst) && !is_reached {
            return self.write(id, inst);
        }
        for &region in &inst.regions {
            old.walk(region, &mut |_, inner| {
                is_reached |= is_write(inner)
                    && inner.op.tensor().is_some_and(|it| self.ends.seeds[it].is_some());
            });
        }
        let plain = inst.regions.first().and_then(|&region| old.binary_region(region));
        match (&inst.op, plain) {
            _ if !is_reached => Ok(()),
            (Op::If, _) => self.branch(inst, &seeds),
            (Op::For | Op::While, _) => self.repeat(id, inst, &seeds),
            (Op::Map | Op::ForEach, _) => self.map(inst, &seeds),
            (Op::InlinePtx { .. }, _) => {
                let remedy = "say what it is with `with_gradient`, or cut it with `stop_gradient`";
                Err(self.refusal(inst, "the gradient of inline PTX is not known", remedy))
            }
            (Op::Reduce { .. } | Op::Scan { .. }, Some(BinaryOp::Add))
            | (Op::Reduce { .. }, Some(BinaryOp::Min | BinaryOp::Max)) => {
                self.single(id, inst, seeds)
            }
            (Op::Reduce { .. } | Op::Scan { .. }, _) => self.fold(inst, &seeds),
            _ => self.single(id, inst, seeds),
        }
    }

    /// An instruction with one result.
    fn single(&mut self, id: InstId, inst: &Inst, mut seeds: Vec<Option<Cotangent>>) -> Result<()> {
        let (old, Some(g)) = (self.r.old, seeds.pop().flatten()) else { return Ok(()) };
        let is_from_bits = |arg: &Value| self.varied[*arg] && !old.elem(*arg).is_float();
        match inst.op {
            _ if inst.op.is_access() => return self.load(id, inst, g),
            Op::Cast(_) | Op::Dot(_) | Op::Dequantize if !inst.args.iter().any(is_from_bits) => {}
            Op::Cast(_) | Op::Dot(_) | Op::Dequantize | Op::Bitcast(_) => {
                let remedy = "say what it is with `with_gradient`, or cut it with `stop_gradient`";
                return Err(self.refusal(
                    inst,
                    "no gradient flows through the bits of a float",
                    remedy,
                ));
            }
            _ => {}
        }
        if let Op::Cast(_) | Op::Gradient(_) = inst.op {
            if inst.op == Op::Gradient(GradientOp::Rule) && self.is_live(inst.args[2]) {
                self.rule(inst, &g);
            }
            self.give(inst.args[0], g);
            return Ok(());
        }
        let mut args = self.r.get_all(&inst.args);
        let mut result = self.r.get(inst.results[0]);
        if inst.op.is_elementwise() && old.elem(inst.results[0]).is_small_float() {
            let b = &mut self.r.b;
            args.iter_mut().for_each(|arg| {
                *arg = if b.kernel.elem(*arg).is_float() { b.widened(*arg) } else { *arg }
            });
            result = b.op(inst.op.clone(), &args);
        }
        for (at, &arg) in inst.args.iter().enumerate() {
            let share = match inst.op.is_elementwise() {
                _ if !self.is_live(arg) => None,
                true => Applied { op: &inst.op, args: &args, result }.pull_back(
                    &mut self.r.b,
                    at,
                    g.clone(),
                ),
                false => self.of_tile(inst, at, g.clone()),
            };
            share.into_iter().for_each(|share| self.give(arg, share));
        }
        Ok(())
    }

    /// Computes the user's `dx` with the cotangent in the place of its seed.
    fn rule(&mut self, inst: &Inst, g: &Cotangent) {
        let &[_, seed, x, dx] = &inst.args[..] else { unreachable!("the kernel is verified") };
        let dense = g.dense(&mut self.r.b);
        let dense = self.r.b.cast(dense, self.r.old.elem(seed));
        let mut keeps_places = self.r.old.shape(x) == self.r.old.shape(seed);
        let share = self.r.recompute(&[dx], &[(seed, dense)], &|_| false, &mut |r, inst, args| {
            keeps_places &= inst.op.is_elementwise();
            replayed(r, inst, args)
        })[0];
        let b = &mut self.r.b;
        let share = b.widened(share);
        let masks = g.masks.iter().filter(|_| keeps_places);
        let share = masks.fold(Cotangent::unless_zero(b, share), |share, it| {
            share.within(b, it.value, it.holds)
        });
        self.give(x, share);
    }
}

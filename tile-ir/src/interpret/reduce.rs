//! The operations with a scalar region. A region without control flow runs on all elements at once.

use super::frame::{Flow, Frame};
use super::lanes::{Lanes, Walk};
use super::rearrange::around;
use crate::uses::is_straight;
use crate::{Inst, RegionId, Value};
use smallvec::SmallVec;
use std::mem::swap;

type Buffers = SmallVec<[Lanes; 4]>;

impl Frame<'_> {
    fn buffers(&mut self, count: usize) -> Buffers {
        (0..count).map(|_| self.scratch()).collect()
    }

    /// Moves buffers into values, and recycles what those held.
    fn finish(&mut self, values: &[Value], mut buffers: Buffers) {
        for (&value, buffer) in values.iter().zip(&mut buffers) {
            self.write(value, |_, out| swap(out, buffer));
        }
        self.recycle(buffers);
    }

    /// Runs a scalar region on `len` elements of each input.
    fn call(&mut self, id: RegionId, inputs: &[Lanes], outputs: &mut [Lanes], len: usize) -> Flow {
        let region = &self.kernel.regions[id];
        let accesses = |&inst: &crate::InstId| self.kernel.insts[inst].op.is_access();
        if is_straight(self.kernel, id) && !region.insts.iter().any(accesses) {
            for (&param, input) in region.params.iter().zip(inputs) {
                self.write(param, |_, out| out.assign(input));
            }
            self.region(id)?;
            for (&value, output) in region.yields.iter().zip(outputs) {
                output.collect(self.get(value), Walk::of(&[len]), &[len]);
            }
            return Ok(());
        }
        for at in 0..len {
            for (&param, input) in region.params.iter().zip(inputs) {
                self.set_scalar(param, input.get(at));
            }
            self.region(id)?;
            for (&value, output) in region.yields.iter().zip(&mut *outputs) {
                output.resize(self.get(value).bytes, len);
                output.set(at, self.get(value).get(0));
            }
        }
        Ok(())
    }

    pub(super) fn map(&mut self, inst: &Inst) -> Flow {
        let ty = self.kernel.ty(inst.results[0]);
        let (mut inputs, mut outputs) =
            (self.buffers(inst.args.len()), self.buffers(inst.results.len()));
        for (&arg, input) in inst.args.iter().zip(&mut inputs) {
            input.collect(self.get(arg), Walk::of(self.kernel.shape(arg)), &ty.shape);
        }
        self.call(inst.regions[0], &inputs, &mut outputs, ty.count())?;
        self.finish(&inst.results, outputs);
        self.recycle(inputs);
        Ok(())
    }

    /// Combines neighbours, then neighbouring pairs, and so on. An odd one out waits for the next round.
    pub(super) fn reduce(&mut self, inst: &Inst, axis: usize) -> Flow {
        let count = inst.args.len();
        let [outer, mut side, inner] = around(self.kernel.shape(inst.args[0]), axis);
        let [mut rest, mut inputs, mut outputs] =
            [count, 2 * count, count].map(|n| self.buffers(n));
        rest.iter_mut().zip(&inst.args).for_each(|(rest, &arg)| rest.assign(self.get(arg)));
        while side > 1 {
            let (all, pairs) = (Walk::of(&[outer, side, inner]), [outer, side / 2, inner]);
            for (at, input) in inputs.iter_mut().enumerate() {
                let mut walk = all.skip(1, at / count);
                walk.steps[1] *= 2;
                input.collect(&rest[at % count], walk, &pairs);
            }
            self.call(inst.regions[0], &inputs, &mut outputs, pairs.iter().product())?;
            let next = [outer, side.div_ceil(2), inner];
            for ((rest, output), joined) in rest.iter_mut().zip(&mut outputs).zip(&mut inputs) {
                if side % 2 == 1 {
                    let to = Walk::of(&next);
                    joined.resize(rest.bytes, next.iter().product());
                    joined.copy(to, output, Walk::of(&pairs), &pairs);
                    joined.copy(
                        to.skip(1, side / 2),
                        rest,
                        all.skip(1, side - 1),
                        &[outer, 1, inner],
                    );
                    swap(output, joined);
                }
                swap(rest, output);
            }
            side = next[1];
        }
        self.finish(&inst.results, rest);
        self.recycle(inputs.into_iter().chain(outputs));
        Ok(())
    }

    /// Combines one position after another.
    pub(super) fn scan(&mut self, inst: &Inst, axis: usize, reverse: bool) -> Flow {
        let count = inst.args.len();
        let shape @ [outer, side, inner] = around(self.kernel.shape(inst.args[0]), axis);
        let slice = [outer, 1, inner];
        let position =
            |step| Walk::of(&shape).skip(1, if reverse { side - 1 - step } else { step });
        let [mut tiles, mut inputs, mut outputs] =
            [count, 2 * count, count].map(|n| self.buffers(n));
        tiles.iter_mut().zip(&inst.args).for_each(|(tile, &arg)| tile.assign(self.get(arg)));
        for step in 1..side {
            for (at, input) in inputs.iter_mut().enumerate() {
                input.collect(&tiles[at % count], position(step - 1 + at / count), &slice);
            }
            self.call(inst.regions[0], &inputs, &mut outputs, outer * inner)?;
            for (tile, output) in tiles.iter_mut().zip(&outputs) {
                tile.copy(position(step), output, Walk::of(&slice), &slice);
            }
        }
        self.finish(&inst.results, tiles);
        self.recycle(inputs.into_iter().chain(outputs));
        Ok(())
    }
}

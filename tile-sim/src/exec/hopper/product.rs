//! One warp's part of `wgmma.mma_async`, and the registers that it holds until its wait.

use std::collections::VecDeque;

use super::warpgroup::GROUP_WARPS;
use crate::alu::mma::element;
use crate::alu::wgmma::{Descriptor, K_BYTES, WARP_ROWS};
use crate::exec::block::{Block, Warp};
use crate::exec::ledger::{Effect, End, Operation};
use crate::exec::race::Access;
use crate::exec::registers::{Registers, Undefined};
use crate::exec::{Actor, Step, Stop, each_lane};
use crate::fault::FaultKind;
use crate::program::hopper::{Factor, Product, Touch};
use crate::program::{Kernel, Slot, WARP_LANES};
use crate::tensor_map::WORD_BYTES;
use crate::types::Type;

/// The latest use of a register in one role. The default is none.
#[derive(Clone, Copy, Default)]
struct Use {
    pc: usize,
    /// How many groups must be complete for it to be over.
    groups: u64,
    /// How many fences must have been executed for one to follow it.
    fences: u64,
}

#[derive(Clone, Copy, Default)]
struct History {
    read: Use,
    write: Use,
    factor: Use,
    accumulator: Use,
    /// The n and k of the product that accumulated in it, and its place among the registers.
    place: [usize; 3],
}

/// A warp's products in flight, and the history of the registers that products use.
pub(in crate::exec) struct Products<'a> {
    kernel: &'a Kernel,
    histories: Vec<History>,
    in_flight: VecDeque<(u64, Operation)>,
    committed: u64,
    completed: u64,
    fences: u64,
    /// Room for A, B and their product.
    matrices: [Vec<f64>; 3],
}

impl<'a> Products<'a> {
    pub fn new(kernel: &'a Kernel) -> Products<'a> {
        let slots = if kernel.has_products { kernel.slot_names.len() } else { 0 };
        Products {
            kernel,
            histories: vec![History::default(); slots],
            in_flight: VecDeque::new(),
            committed: 0,
            completed: 0,
            fences: 0,
            matrices: Default::default(),
        }
    }

    pub(super) fn fence(&mut self) {
        self.fences += 1;
    }

    pub(super) fn commit(&mut self) {
        self.committed += 1;
    }

    /// Completes the committed groups, except for the `pending` latest.
    pub(super) fn wait(&mut self, pending: u64) -> impl Iterator<Item = Operation> {
        self.completed = self.completed.max(self.committed.saturating_sub(pending));
        let done = self.in_flight.partition_point(|(group, _)| *group < self.completed);
        self.in_flight.drain(..done).map(|(_, operation)| operation)
    }

    fn now(&self, actor: Actor) -> Use {
        Use { pc: actor.pc, groups: self.committed + 1, fences: self.fences + 1 }
    }

    #[cold]
    fn fault(&self, kind: FaultKind, actor: Actor, slot: Slot, what: &str, earlier: Use) -> Stop {
        let message = format!("`{}` {what}", self.kernel.slot_names[slot.index()]);
        actor.fault(kind, message, Some(Actor { pc: earlier.pc, ..actor }))
    }

    fn check_over(&self, actor: Actor, slot: Slot, earlier: Use) -> Step {
        if earlier.groups <= self.completed {
            return Ok(());
        }
        let what = "belongs to a wgmma that has not been waited for";
        Err(self.fault(FaultKind::ProductInFlight, actor, slot, what, earlier))
    }

    fn check_fenced(&self, actor: Actor, slot: Slot, earlier: Use) -> Step {
        if earlier.fences <= self.fences {
            return Ok(());
        }
        let what = "was accessed after the latest `wgmma.fence`";
        Err(self.fault(FaultKind::MissingProductFence, actor, slot, what, earlier))
    }

    /// Checks and records an ordinary instruction's use of registers.
    pub fn touch(&mut self, actor: Actor, touches: &[Touch]) -> Step {
        let now = self.now(actor);
        for &Touch { slot, writes } in touches {
            self.check_over(actor, slot, self.histories[slot.index()].accumulator)?;
            self.check_over(actor, slot, self.histories[slot.index()].factor)?;
            let history = &mut self.histories[slot.index()];
            *if writes { &mut history.write } else { &mut history.read } = now;
        }
        Ok(())
    }

    /// Checks and records a product's use of registers.
    fn hold(&mut self, actor: Actor, product: &Product, operation: Operation) -> Step {
        if self.fences == 0 {
            let message = "the warp's first wgmma has no `wgmma.fence` before it";
            return Err(actor.fault(FaultKind::MissingProductFence, message, None));
        }
        let now = self.now(actor);
        if let Factor::Registers(slots) = &product.a {
            for &slot in slots {
                let History { accumulator, read, write, .. } = self.histories[slot.index()];
                self.check_over(actor, slot, accumulator)?;
                self.check_fenced(actor, slot, accumulator)?;
                self.check_fenced(actor, slot, write)?;
                self.check_fenced(actor, slot, read)?;
                self.histories[slot.index()].factor = now;
            }
        }
        for (index, slot) in product.d.iter().map(|dst| dst.slot).enumerate() {
            let old = &self.histories[slot.index()];
            let place = [product.form.n, product.form.k(), index];
            self.check_over(actor, slot, old.factor)?;
            if old.place != place {
                self.check_over(actor, slot, old.accumulator)?;
                self.check_fenced(actor, slot, old.accumulator)?;
            }
            self.check_fenced(actor, slot, old.write)?;
            self.check_fenced(actor, slot, old.read)?;
            let history = &mut self.histories[slot.index()];
            (history.accumulator, history.place) = (now, place);
        }
        self.in_flight.push_back((self.committed, operation));
        Ok(())
    }
}

/// The rows of A, or the columns of B, that a warp reads from shared memory.
struct Panel {
    descriptor: u64,
    ty: Type,
    transposed: bool,
    first: usize,
    count: usize,
}

/// For the upper and the lower eight rows of A, the lanes whose row has an undefined element.
fn undefined_rows(registers: &Registers<'_>, pc: usize, slots: &[Slot]) -> [Undefined; 2] {
    [0, 1].map(|band| {
        let held =
            registers.undefined(slots[band], pc).or(registers.undefined(slots[band + 2], pc));
        let lanes = each_lane(held.lanes).fold(0, |all, lane| all | (0xf << (lane / 4 * 4)));
        Undefined { lanes, ..held }
    })
}

impl Block<'_> {
    /// Reads a panel into `matrix`, depth by depth.
    fn read_panel(
        &mut self,
        (actor, operation): (Actor, Operation),
        panel: Panel,
        matrix: &mut Vec<f64>,
    ) -> Step {
        let Panel { descriptor, ty, transposed, first, count } = panel;
        let layout = Descriptor::decode(descriptor).ok_or_else(|| {
            let message =
                format!("descriptor {descriptor:#018x} has a base offset or a reserved bit set");
            actor.fault(FaultKind::InvalidOperand, message, None)
        })?;
        let (run, depth) = (WORD_BYTES / ty.bytes(), K_BYTES / ty.bytes());
        matrix.resize(depth * count, 0.0);
        for index in 0..count * K_BYTES / WORD_BYTES {
            let (address, start, step) = if transposed {
                let (word, k) = (index / depth, index % depth);
                (layout.mn_major(first / run + word, k), k * count + word * run, 1)
            } else {
                let (mn, word) = (index / 2, index % 2);
                (layout.k_major(first + mn, word), word * run * count + mn, count)
            };
            let mut bits = u128::from_le_bytes(*self.word(
                (actor, Access::Read),
                operation,
                (self.grid.window(actor), address),
            )?);
            for place in 0..run {
                matrix[start + place * step] = element(ty, bits as u64, 0);
                bits >>= ty.bits;
            }
        }
        self.tallies[actor.pc].count_bulk(0, (count * K_BYTES) as u64);
        Ok(())
    }

    /// `operands` are the descriptors of A and B, and `scale-d`.
    pub(super) fn multiply(
        &mut self,
        warp: &mut Warp<'_>,
        actor: Actor,
        product: &Product,
        operands: [u64; 3],
    ) -> Step {
        let (Warp { registers, products, .. }, form) = (warp, &product.form);
        let operation = self.ledger.issue(&self.order, actor, Effect::ProductRead, End::Open);
        products.hold(actor, product, operation)?;
        let [a, b, sums] = &mut products.matrices;
        let panel = |side: usize, ty, first, count| {
            let (descriptor, transposed) = (operands[side], product.transposed[side]);
            Panel { descriptor, ty, transposed, first, count }
        };
        let mut undefined = [Undefined::NONE; 2];
        if let Factor::Registers(slots) = &product.a {
            form.gather(&[0, 1, 2, 3].map(|index| registers.get(slots[index])), a);
            undefined = undefined_rows(registers, actor.pc, slots);
        } else {
            let first = actor.warp() % GROUP_WARPS * WARP_ROWS;
            self.read_panel((actor, operation), panel(0, form.a, first, WARP_ROWS), a)?;
        }
        self.read_panel((actor, operation), panel(1, form.b, 0, form.n), b)?;
        if product.negate {
            a.iter_mut().for_each(|value| *value = -*value);
        }
        form.multiply(a, b, sums);
        for (index, &dst) in product.d.iter().enumerate() {
            let (old, inherited) = match operands[2] {
                0 => (&[0; WARP_LANES], Undefined::NONE),
                _ => (registers.get(dst.slot), registers.undefined(dst.slot, actor.pc)),
            };
            let values = form.accumulate(index, old, sums);
            registers.set(dst, u32::MAX, &values, inherited.or(undefined[form.band(index)]));
        }
        Ok(())
    }
}

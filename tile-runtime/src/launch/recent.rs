//! Each thread's recent launches, so that one with the same shapes and scalars skips the checks and
//! the look-ups that they have already passed. The arrays may be others.
//!
//! A hit gives what the full path would: that depends only on what is compared here, since every
//! buffer has the same alignment. Borrowed tensors are checked again for overlap, and the attributes
//! are evaluated again, as they may read anything.

use crate::Arg;
use crate::backend::execute::Job;
use crate::backend::operands::Operands;
use crate::device::DeviceId;
use crate::kernel::bind::{Bound, check_loans};
use crate::kernel::definition::{Evaluated, Instance, Scope, Sizes};
use crate::tensor::argument::Value;
use crate::tensor::layout::Layout;
use std::any::TypeId;
use std::cell::RefCell;
use tile_ir::Constant;

const SLOT_BITS: u32 = 7;

thread_local! {
    static RECENT: RefCell<[Option<Box<Entry>>; 1 << SLOT_BITS]> =
        const { RefCell::new([const { None }; 1 << SLOT_BITS]) };
}

/// A launch, as its caller gave it.
#[derive(Clone, Copy)]
pub(crate) struct Given<'a> {
    pub(crate) instance: &'a Instance,
    pub(crate) args: &'a [Arg<'a>],
    pub(crate) pinned: Option<&'a [usize]>,
    pub(crate) device: DeviceId,
    /// The [generation](crate::kernel::cache::generation) in which it began.
    pub(crate) generation: usize,
}

struct Entry {
    identity: Identity,
    args: smallvec::SmallVec<[Seen; 16]>,
    config: Sizes,
    extents: Sizes,
    evaluated: Evaluated,
    job: Job<'static>,
    operands: Operands,
}

#[derive(PartialEq)]
struct Identity {
    definition: usize,
    types: TypeId,
    device: DeviceId,
    is_pinned: bool,
    generation: usize,
}

enum Seen {
    Tensor(Layout),
    Scalar(Constant),
    Size(usize),
    Absent,
}

impl Given<'_> {
    #[inline]
    fn identity(&self) -> Identity {
        Identity {
            definition: std::ptr::from_ref(self.instance.definition) as usize,
            types: self.instance.types,
            device: self.device,
            is_pinned: self.pinned.is_some(),
            generation: self.generation,
        }
    }

    #[inline]
    fn slot(&self) -> usize {
        let mix = |hash: u64, word: usize| (hash ^ word as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let layouts = self.args.iter().filter_map(Arg::as_layout);
        let start = mix(0, std::ptr::from_ref(self.instance.definition) as usize);
        let hash = layouts.fold(start, |hash, layout| mix(hash, layout.len() + layout.offset));
        (hash >> (u64::BITS - SLOT_BITS)) as usize
    }

    /// If such a launch was made lately, calls `run` with its configuration, its job and these arguments' operands.
    #[inline]
    pub(crate) fn repeat<T>(
        &self,
        run: impl FnOnce(&[usize], Job<'static>, &mut Operands) -> T,
    ) -> Option<T> {
        let found = RECENT.try_with(|recent| {
            let mut recent = recent.try_borrow_mut().ok()?;
            let entry = recent[self.slot()].as_deref_mut()?;
            entry.adopt(self).then(|| run(&entry.config, entry.job, &mut entry.operands))
        });
        found.ok().flatten()
    }

    /// Notes what the full path chose for it.
    pub(crate) fn note(
        &self,
        bound: &Bound,
        config: &[usize],
        job: Job<'static>,
        operands: &Operands,
    ) {
        let seen = |arg: &Arg| match arg.0 {
            Value::Tensor { layout, .. } => Seen::Tensor(*layout),
            Value::Scalar(value) => Seen::Scalar(value),
            Value::Size(size) => Seen::Size(size),
            Value::Absent | Value::Lent(_) | Value::List(_) => Seen::Absent,
        };
        let _ = RECENT.try_with(|recent| {
            let Ok(mut recent) = recent.try_borrow_mut() else { return };
            let entry = recent[self.slot()].get_or_insert_with(|| {
                let (args, extents, operands) = Default::default();
                let (identity, evaluated) = (self.identity(), bound.evaluate(config));
                let config = Sizes::new();
                Box::new(Entry { identity, args, config, extents, evaluated, job, operands })
            });
            // In place, so that this allocates only for a new slot.
            entry.evaluated = bound.evaluate(config);
            (entry.identity, entry.job) = (self.identity(), job);
            refill(&mut entry.args, self.args.iter().map(seen));
            refill(&mut entry.config, config.iter().copied());
            refill(&mut entry.extents, bound.extents.iter().copied());
            refill(&mut entry.operands.dims, operands.dims.iter().copied());
            refill(&mut entry.operands.tensors, operands.tensors.iter().copied());
            refill(&mut entry.operands.scalars, operands.scalars.iter().copied());
        });
    }
}

fn refill<A: smallvec::Array>(
    list: &mut smallvec::SmallVec<A>,
    new: impl Iterator<Item = A::Item>,
) {
    list.clear();
    list.extend(new);
}

impl Entry {
    /// Whether it serves a launch. If so, its operands now name that launch's buffers.
    #[inline]
    fn adopt(&mut self, given: &Given) -> bool {
        if self.identity != given.identity()
            || given.pinned.is_some_and(|pinned| *pinned != *self.config)
        {
            return false;
        }
        let (mut tensors, mut has_loans) = (self.operands.tensors.iter_mut(), false);
        for (seen, arg) in self.args.iter().zip(given.args) {
            let is_same = match (seen, &arg.0) {
                (Seen::Tensor(seen), Value::Tensor { buffer, layout, .. }) => {
                    let Some(tensor) = tensors.next() else { return false };
                    tensor.base = buffer.address;
                    has_loans |= buffer.loan().is_some();
                    seen.is_same(layout) && buffer.device() == Some(given.device)
                }
                (Seen::Scalar(seen), Value::Scalar(value)) => seen.bits == value.bits,
                (Seen::Size(seen), Value::Size(size)) => seen == size,
                (Seen::Absent, Value::Absent) => true,
                _ => false,
            };
            if !is_same {
                return false;
            }
        }
        if has_loans && check_loans(given.instance.definition.params, given.args).is_err() {
            return false;
        }
        let scope = Scope { args: given.args, extents: &self.extents, config: &self.config };
        given.instance.evaluate(&scope) == self.evaluated
    }
}

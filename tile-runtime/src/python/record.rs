//! The two passes of a call that autograd or JAX records.
//!
//! Those keep only arrays between the passes, so the backward pass must find the forward one's configuration from its
//! arguments alone. The first configuration that is used for a key is therefore *settled*: later calls take it
//! whatever the tuner then says, unless it does not suit them.

use super::value::Values;
use crate::backend::operands::Operands;
use crate::error::fail;
use crate::gradient::held::Held;
use crate::gradient::pass::{Allocate, Pass};
use crate::kernel::bind::Bound;
use crate::kernel::cache::{Key, Table, bucket};
use crate::kernel::definition::Sizes;
use crate::launch::Call;
use crate::{Result, Stream};
use std::hash::Hash;

/// What a trace reserves for the saved values is the most that any of so many tilings needs.
const MOST_TILINGS: usize = 64;

static SETTLED: Table<Vec<Sizes>> = Table::new();

/// A call's gradient, before its configuration is known.
struct Choice<'a, 'c, 'b> {
    call: &'a Call<'c>,
    bound: &'a Bound<'b>,
    wanted: Vec<Vec<usize>>,
    /// The bytes that there are for the saved values, if that is fixed.
    room: Option<usize>,
}

impl<'a, 'c, 'b> Choice<'a, 'c, 'b> {
    fn new(
        call: &'a Call<'c>,
        bound: &'a Bound<'b>,
        wanted: &[usize],
        room: Option<usize>,
    ) -> Self {
        Choice { call, bound, wanted: wanted.iter().map(|&at| vec![at]).collect(), room }
    }

    fn key(&self, stream: &Stream) -> Result<Key> {
        let (bound, mut key) = (self.bound, Key::default());
        let default = bound.evaluate(&bound.definition().space()?.default);
        key.add_trace(bound, &default);
        (std::ptr::from_ref(bound.definition()), stream.id(), &self.wanted).hash(&mut key);
        default.key.iter().for_each(|&value| bucket(value).hash(&mut key));
        Ok(key)
    }

    fn pass(&self, config: &[usize]) -> Result<Pass> {
        Pass::new(self.bound, config, &self.wanted)
    }

    fn suited(&self, config: &[usize]) -> Option<(Sizes, Pass)> {
        let pass = self.bound.evaluate(config).keep.then(|| self.pass(config).ok())??;
        let fits = pass.saved_bytes().is_ok_and(|bytes| self.room.is_none_or(|room| bytes <= room));
        (fits && pass.is_within_limits()).then(|| (config.into(), pass))
    }

    fn settled(&self, stream: &Stream) -> Result<Option<(Sizes, Pass)>> {
        if let Some(pinned) = &self.call.pinned {
            return Ok(Some((pinned.clone(), self.pass(pinned)?)));
        }
        Ok(SETTLED
            .get(&self.key(stream)?)
            .unwrap_or_default()
            .iter()
            .find_map(|config| self.suited(config)))
    }

    /// Settles the tuner's winner, or if that saves too much, the first that does not.
    fn settle(&self, stream: &Stream) -> Result<(Sizes, Pass)> {
        let winner = Sizes::from(self.call.select(self.bound, stream, &mut Operands::default())?.0);
        let pass = self.pass(&winner)?;
        let mut configs =
            [winner.clone()].into_iter().chain(self.bound.definition().space()?.kept(self.bound));
        if let Some((config, _)) = configs.find_map(|config| self.suited(&config)) {
            SETTLED.update(&self.key(stream)?, |known| {
                known.into_iter().flatten().chain([config]).collect()
            });
        }
        Ok(self.settled(stream)?.unwrap_or((winner, pass)))
    }
}

/// Enough bytes for what the forward pass saves, whichever configuration wins.
pub(super) fn most_saved_bytes(values: &Values, wanted: &[usize]) -> Result<usize> {
    let tensors = values.tensors(None)?;
    let call = values.call(&tensors);
    call.bound(None, |bound| {
        let (choice, mut tilings) = (Choice::new(&call, bound, wanted, None), Vec::new());
        let is_new = |config: &Sizes| {
            let generics = bound.evaluate(config).generics;
            !tilings.contains(&generics) && {
                tilings.push(generics);
                true
            }
        };
        let configs: Vec<Sizes> = match &call.pinned {
            Some(pinned) => vec![pinned.clone()],
            None => {
                bound.definition().space()?.kept(bound).filter(is_new).take(MOST_TILINGS).collect()
            }
        };
        let bytes = |config: &[usize]| choice.pass(config)?.saved_bytes();
        configs
            .iter()
            .filter_map(|config| bytes(config).ok())
            .max()
            .map_or_else(|| bytes(call.untuned(bound)?), Ok)
    })
}

/// Runs the kernel, and saves into the line of bytes that `allocate` gives. That has `room`, or is as long as needed.
pub(super) fn forward(
    values: &Values,
    stream: &Stream,
    (fresh, wanted): (&[usize], &[usize]),
    room: Option<usize>,
    allocate: Allocate,
) -> Result<()> {
    let tensors = values.tensors(Some(stream))?;
    let call = values.call(&tensors);
    let (config, pass) = call.bound(Some(stream), |bound| {
        let choice = Choice::new(&call, bound, wanted, room);
        call.with_fresh(bound, stream, fresh, || {
            choice.settled(stream)?.map_or_else(|| choice.settle(stream), Ok)
        })
    })?;
    let saved = allocate(room.map_or_else(|| pass.saved_bytes(), Ok)?)?;
    pass.forward(stream, &Call { pinned: Some(config), ..values.call(&tensors) }, &saved)
}

/// Writes a gradient for each position that is wanted, from the seeds of the outputs at some positions.
pub(super) fn backward(
    values: &Values,
    stream: &Stream,
    saved: &Held,
    seeds: &[(usize, Held)],
    (wanted, gradients): (&[usize], &[Held]),
    allocate: Allocate,
) -> Result<()> {
    let tensors = values.tensors(Some(stream))?;
    let call = values.call(&tensors);
    call.bound(None, |bound| {
        let Some((_, pass)) =
            Choice::new(&call, bound, wanted, Some(saved.layout.len())).settled(stream)?
        else {
            fail!(Argument, "no forward pass with arguments like these has run in this process");
        };
        pass.backward(stream, (&tensors, saved), seeds, gradients, allocate)
    })
}

//! A launch of any kernel, and its gradient, without types.

use super::{Array, Handle};
use crate::backend::execute::Extras;
use crate::error::fail;
use crate::gradient::pullback::Recorded;
use crate::launch::Call;
use crate::{Arg, Compiled, Result, Stream, Target};

/// A [`Launch`](crate::Launch) without the type of its configuration.
#[must_use = "a kernel does nothing until it is launched"]
pub struct Launch<'a>(pub(super) Call<'a>);

impl<'a, C> From<crate::Launch<'a, C>> for Launch<'a> {
    fn from(launch: crate::Launch<'a, C>) -> Self {
        Launch(launch.call)
    }
}

impl Launch<'_> {
    /// As [`Launch::launch`](crate::Launch::launch).
    pub fn launch(self, stream: &Stream) -> Result<()> {
        self.0.launch(stream, &mut Extras::default())
    }

    /// As [`Launch::compile`](crate::Launch::compile).
    pub fn compile(self, target: Target) -> Result<Compiled> {
        self.0.compile(target)
    }

    /// What tells the tensor that is this argument from its equals.
    pub fn handle(&self, position: usize) -> Option<Handle> {
        self.0.args.get(position).and_then(Arg::as_layout).map(Handle::of)
    }

    /// As [`Launch::pullback`](crate::Launch::pullback), for the gradients of `wanted` from those of `outputs`.
    pub fn record(self, stream: &Stream, wanted: &[Handle], outputs: &[Handle]) -> Result<Record> {
        let positions = |&handle: &Handle| {
            Vec::from_iter((0..self.0.args.len()).filter(|&at| self.handle(at) == Some(handle)))
        };
        let mut wanted = Vec::from_iter(wanted.iter().map(positions));
        let is_passed = wanted.iter().map(|it| !it.is_empty()).collect();
        wanted.retain(|it| !it.is_empty());
        let outputs = outputs.iter().map(|it| positions(it).first().copied()).collect();
        Ok(Record { recorded: self.0.record(stream, &wanted)?, is_passed, outputs })
    }
}

/// The backward pass of a launch, from [`Launch::record`].
pub struct Record {
    recorded: Recorded,
    is_passed: Vec<bool>,
    outputs: Vec<Option<usize>>,
}

impl Record {
    /// Writes each gradient that was wanted to a dense array, from the gradient of each output that has one.
    pub fn backward(
        &self,
        stream: &Stream,
        seeds: &[Option<&Array>],
        gradients: &[Array],
    ) -> Result<()> {
        if (seeds.len(), gradients.len()) != (self.outputs.len(), self.is_passed.len()) {
            fail!(
                Argument,
                "expected {} seeds and {} gradients",
                self.outputs.len(),
                self.is_passed.len()
            );
        }
        let seeds = Vec::from_iter(
            self.outputs
                .iter()
                .zip(seeds)
                .filter_map(|(at, seed)| Some(((*at)?, (*seed)?.0.clone()))),
        );
        let mut written = Vec::new();
        for (gradient, &is_passed) in gradients.iter().zip(&self.is_passed) {
            if is_passed { written.push(gradient.0.clone()) } else { gradient.clear(stream)? }
        }
        self.recorded.backward(stream, &seeds, &written)
    }
}

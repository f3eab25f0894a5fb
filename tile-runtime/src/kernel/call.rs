//! From checked arguments and a configuration to a program and a grid.
//!
//! Once a variant is cached, nothing here allocates.

use crate::backend::execute::Job;
use crate::backend::operands::Operands;
use crate::backend::program::Program;
use crate::compile::variant::{Parts, Spills, Variant};
use crate::kernel::bind::Bound;
use crate::kernel::cache::Key;
use crate::kernel::definition::Evaluated;
use crate::kernel::log;
use crate::knobs::Knobs;
use crate::model::waves::{Question, Waves};
use crate::{Result, Stream};
use std::sync::Arc;
use std::time::Instant;
use tile_codegen::Options;

/// A variant that has been traced, and a grid that is not empty.
#[derive(Clone, Copy)]
pub(crate) struct Traced {
    pub(crate) variant: &'static Variant,
    pub(crate) grid: [u64; 3],
    /// With more than one, the variant can be split.
    pub(crate) parts: Parts,
}

impl Traced {
    /// The variant whose code runs.
    #[inline]
    pub(crate) fn code(&self) -> &'static Variant {
        let split =
            (self.parts.count > 1).then(|| self.variant.split(self.parts, self.grid).ok()?.ok());
        split.flatten().unwrap_or(self.variant)
    }
}

/// The parts for a launch whose knob `splits` has this value. Only a GPU splits unasked.
#[inline]
pub(crate) fn parts(
    variant: &Variant,
    splits: usize,
    stream: &Stream,
    operands: &Operands,
    grid: [u64; 3],
) -> Result<Parts> {
    let count = match (splits, stream.queue()) {
        (0, Some(queue)) if !variant.demand().loops.is_empty() => {
            let (demand, multiprocessors) = (variant.demand(), queue.context.multiprocessors);
            let ask = || {
                Waves::new(demand, &variant.options, operands, grid, multiprocessors).parts() as u16
            };
            variant.last_parts.get_or(Question(operands, grid), ask).into()
        }
        (2.., _) if stream.target().is_some() => splits as u64,
        _ => 1,
    };
    let parts = match stream.queue() {
        Some(queue) => Parts { count, multiprocessors: queue.context.multiprocessors },
        None => Parts::on_any_card(count),
    };
    Ok(if count > 1 && variant.split(parts, grid)?.is_err() {
        Parts { count: 1, ..parts }
    } else {
        parts
    })
}

/// The compiler's options for a configuration on a stream's device.
#[inline]
pub(crate) fn options(bound: &Bound, config: &[usize], stream: Option<&Stream>) -> Result<Options> {
    let knobs = Knobs::of(config);
    let gpu = stream.and_then(Stream::queue).map(|queue| queue.context);
    let options = Options {
        may_fall_back: !knobs.pins_schedule() && !bound.definition().names_schedule,
        watchdog: crate::environment::watchdog(),
        max_shared_bytes: gpu.map(|gpu| gpu.max_shared_bytes.min(gpu.target.max_shared_bytes())),
        max_ptx_version: gpu.map(|gpu| gpu.max_ptx_version),
        is_newer_card: gpu.is_some_and(|gpu| gpu.is_newer_than_target()),
        ..knobs.options()
    };
    knobs.check().map(|()| options)
}

/// Checks a launch's extents, and gives its grid unless that is empty. Lists get their programs here.
#[inline]
fn grid(
    variant: &Variant,
    evaluated: &Evaluated,
    operands: &mut Operands,
) -> Result<Option<[u64; 3]>> {
    match (variant.grid(evaluated.grid, &operands.dims)?, &mut operands.lists) {
        (Some(longest), Some(lists)) => {
            Arc::make_mut(lists).assign_programs(&variant.kernel, longest)
        }
        (grid, _) => Ok(grid),
    }
}

impl Bound<'_> {
    /// Traces a variant for no cache, and checks the arguments against it. An empty grid is all zeros.
    pub(crate) fn trace_uncached(
        &self,
        config: &[usize],
        options: Options,
    ) -> Result<(Variant, [u64; 3])> {
        let (evaluated, mut operands) = (self.evaluate(config), Operands::default());
        self.operands(&evaluated.generics, &mut operands)?;
        let variant = self.trace(&evaluated, options, &operands)?;
        let grid = grid(&variant, &evaluated, &mut operands)?.unwrap_or_default();
        Ok((variant.fitted(&operands.dims, grid), grid))
    }

    fn trace(
        &self,
        evaluated: &Evaluated,
        options: Options,
        operands: &Operands,
    ) -> Result<Variant> {
        let request = self.request(evaluated);
        let kernel = self.instance.trace(&request)?;
        Ok(Variant::new(kernel, operands.facts(), options)?.traced_for(&request))
    }

    /// Fills in the operands, and finds or traces the variant. An empty grid gives `None`.
    #[inline]
    pub(crate) fn specialize(
        &self,
        stream: &Stream,
        config: &[usize],
        evaluated: &Evaluated,
        operands: &mut Operands,
    ) -> Result<Option<Traced>> {
        let options = options(self, config, Some(stream))?;
        self.operands(&evaluated.generics, operands)?;
        if evaluated.grid.is_some_and(|grid| grid.contains(&0)) {
            return Ok(None);
        }
        let (variants, mut key) = (&self.definition().cache.variants, Key::default());
        key.of_variant(self, stream.id(), evaluated, &options, operands);
        let variant = match variants.get(&key) {
            Some(variant) => variant,
            None => {
                let new = Box::new(self.trace(evaluated, options, operands)?);
                variants.update(&key, |raced| raced.unwrap_or_else(|| Box::leak(new)))
            }
        };
        let Some(grid) = grid(variant, evaluated, operands)? else { return Ok(None) };
        let variant = variant.fitting(&operands.dims, grid);
        let parts = parts(variant, Knobs::of(config).splits, stream, operands, grid)?;
        Ok(Some(Traced { variant, grid, parts }))
    }

    /// Finds or builds the program.
    #[inline]
    pub(crate) fn build(&self, stream: &Stream, traced: Traced) -> Result<Job<'static>> {
        let build = |code: &'static Variant| {
            code.built().unwrap_or_else(|| self.compile(stream, code, Spills::Accepted))
        };
        let (program, refusal) = traced.variant.build_parts(traced.parts, traced.grid, build)?;
        let parts = if refusal.is_some() { 1 } else { traced.parts.count };
        Ok(Job { parts, ..Job::new(program, traced.grid) })
    }

    #[cold]
    pub(crate) fn compile(
        &self,
        stream: &Stream,
        variant: &'static Variant,
        spills: Spills,
    ) -> Result<&'static Program> {
        let _span = crate::profile::compiling(self.definition().name, stream);
        let start = Instant::now();
        variant.build(stream, spills, || {
            log::compiled(self.definition(), variant, stream.id(), start.elapsed());
        })
    }

    /// Both steps.
    #[inline]
    pub(crate) fn job(
        &self,
        stream: &Stream,
        config: &[usize],
        evaluated: &Evaluated,
        operands: &mut Operands,
    ) -> Result<Option<Job<'static>>> {
        let traced = self.specialize(stream, config, evaluated, operands)?;
        traced.map(|traced| self.build(stream, traced)).transpose()
    }
}

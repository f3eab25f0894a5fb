//! A launch on fresh tensors: outputs whose memory was just allocated, and holds anything.
//!
//! The kernel finds zeros in them. A clear costs as much traffic as the kernel's own stores, so it is
//! left out where [`tile_ir::overwrites`] proves that no one could tell.

use super::{Call, graph};
use crate::backend::execute::Extras;
use crate::backend::operands::Operands;
use crate::error::fail;
use crate::kernel::bind::Bound;
use crate::kernel::call::Traced;
use crate::tensor::argument::Value;
use crate::{Result, Stream};
use smallvec::SmallVec;

/// Positions among the arguments.
type Positions = SmallVec<[usize; 4]>;

impl Call<'_> {
    /// A launch on which the arguments at these positions are fresh.
    pub(crate) fn launch_on_fresh(&self, stream: &Stream, fresh: &[usize]) -> Result<()> {
        if fresh.is_empty() {
            return self.launch(stream, &mut Extras::default());
        }
        self.bound(Some(stream), |bound| {
            let mut operands = Operands::default();
            let (config, job) = self
                .with_fresh(bound, stream, fresh, || self.select(bound, stream, &mut operands))?;
            let Some(job) = job else { return Ok(()) };
            // SAFETY: both were selected for these arguments and this device.
            unsafe { self.run(stream, config, job, &mut operands, &mut Extras::default()) }
        })
    }

    /// Makes the fresh tensors ready for the configuration that `select` gives, which may tune.
    pub(crate) fn with_fresh<C: AsRef<[usize]>, T>(
        &self,
        bound: &Bound,
        stream: &Stream,
        fresh: &[usize],
        select: impl FnOnce() -> Result<(C, T)>,
    ) -> Result<(C, T)> {
        // The tuner's trials start from what the tensors hold, so this cannot wait for a winner.
        let (first, mut fresh) = (self.untuned(bound).ok(), Positions::from(fresh));
        clear_unless_overwritten(bound, stream, first, &mut fresh)?;
        let (config, selected) = select()?;
        if first != Some(config.as_ref()) && !fresh.is_empty() {
            clear_unless_overwritten(bound, stream, Some(config.as_ref()), &mut fresh)?;
        }
        Ok((config, selected))
    }
}

/// Leaves in `fresh` the tensors that this configuration overwrites, and clears the others.
fn clear_unless_overwritten(
    bound: &Bound,
    stream: &Stream,
    config: Option<&[usize]>,
    fresh: &mut Positions,
) -> Result<()> {
    // A configuration that cannot be traced proves nothing. The launch reports it, if it matters.
    let mut operands = Operands::default();
    let traced = config.filter(|_| !fresh.is_empty()).and_then(|config| {
        bound.specialize(stream, config, &bound.evaluate(config), &mut operands).ok()?
    });
    for at in std::mem::take(fresh) {
        if traced.is_some_and(|traced| is_overwritten(bound, traced, &operands.dims, at)) {
            fresh.push(at);
        } else {
            clear(bound, stream, at)?;
        }
    }
    Ok(())
}

fn is_overwritten(bound: &Bound, traced: Traced, dims: &[usize], at: usize) -> bool {
    let (kernel, name) = (&traced.variant.kernel, bound.definition().params[at].name);
    let tensor = kernel.signature.tensors.iter().find(|(_, tensor)| tensor.name == name);
    tensor.zip(bound.args[at].as_layout()).is_some_and(|((id, _), layout)| {
        tile_ir::overwrites(kernel, id, layout.shape(), tile_ir::Sizes { dims, grid: traced.grid })
    })
}

fn clear(bound: &Bound, stream: &Stream, at: usize) -> Result<()> {
    let name = bound.definition().params[at].name;
    let Value::Tensor { buffer, layout, elem, mutable: true } = bound.args[at].0 else {
        fail!(Internal, "`{name}` is fresh, but is no output");
    };
    let span = layout.span();
    if span.len() != layout.len() {
        fail!(Argument, "`{name}` was allocated with gaps, so it must be given: it has {layout}");
    }
    // SAFETY: binding found the tensor writable and on this device, and these bytes are exactly its elements.
    unsafe { graph::clear(stream, buffer, span.start * elem.bytes()..span.end * elem.bytes()) }
}

//! Ways to launch that only Tile's own tests and benchmarks need. They are not stable.

use super::{Call, Launch};
use crate::backend::execute::{Extras, Job};
use crate::backend::operands::Operands;
use crate::kernel::call;
use crate::{Result, Stream};
use std::ops::Range;

/// What a launch would give the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaunchPlan {
    /// The programs on each axis; all 0 if nothing would run.
    pub grid: [u64; 3],
    /// Their product.
    pub programs: u64,
}

/// Gives a [`Launch`] these methods where it is imported.
pub trait LaunchTesting {
    /// As [`prepare`](Launch::prepare), but gives the grid.
    fn plan(self, stream: &Stream) -> Result<LaunchPlan>;

    /// Runs these programs of the grid, numbered with axis 0 fastest. A GPU runs the others too.
    fn launch_part(self, stream: &Stream, programs: Range<u64>) -> Result<()>;

    /// Launches, and appends what the kernel prints to `text`.
    fn launch_printing_to(self, stream: &Stream, text: &mut String) -> Result<()>;

    /// Traces, compiles and loads as a first launch would, whatever is cached, and keeps nothing. It
    /// uses the configuration that [`compile`](Launch::compile) would.
    fn load_uncached(self, stream: &Stream) -> Result<()>;
}

impl<C> LaunchTesting for Launch<'_, C> {
    fn plan(self, stream: &Stream) -> Result<LaunchPlan> {
        let plan = |job: Job| LaunchPlan { grid: job.grid, programs: job.programs() };
        self.call.bound(Some(stream), |bound| {
            let (_, job) = self.call.select(bound, stream, &mut Operands::default())?;
            Ok(job.map(plan).unwrap_or_default())
        })
    }

    fn launch_part(self, stream: &Stream, programs: Range<u64>) -> Result<()> {
        self.call.launch(stream, &mut Extras { part: Some(programs), ..Extras::default() })
    }

    fn launch_printing_to(self, stream: &Stream, text: &mut String) -> Result<()> {
        let mut extras = Extras { printed: Some(String::new()), ..Extras::default() };
        let launched = self.call.launch(stream, &mut extras);
        text.extend(extras.printed);
        launched
    }

    fn load_uncached(self, stream: &Stream) -> Result<()> {
        self.call.load_uncached(stream)
    }
}

impl Call<'_> {
    fn load_uncached(&self, stream: &Stream) -> Result<()> {
        self.bound(None, |bound| {
            let config = self.untuned(bound)?;
            let (variant, _) =
                bound.trace_uncached(config, call::options(bound, config, Some(stream))?)?;
            variant.load(variant.optimize()?, &stream.engine).map(drop)
        })
    }
}

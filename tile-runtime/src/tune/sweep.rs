//! The table of every configuration.

use super::candidates::{self, Candidate, State};
use super::timing::{self, Effort};
use crate::bind::Bound;
use crate::definition::{Config, Definition, Sizes};
use crate::device::DeviceId;
use crate::error::fail;
use crate::variant::Code;
use crate::{ErrorKind, Result, Stream, graph};
use std::fmt;
use std::time::Duration;

/// What [`Launch::sweep`](crate::Launch::sweep) found. It prints as a table.
#[derive(Clone, Debug)]
pub struct Sweep<C> {
    kernel: &'static str,
    device: DeviceId,
    rows: Vec<SweepRow<C>>,
}

/// One configuration in a [`Sweep`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SweepRow<C> {
    /// The configuration.
    pub config: C,
    /// The time of one launch, on a GPU with a cold cache. The simulator measures none.
    pub time: Option<Duration>,
    /// The registers of each thread. Only a GPU's driver knows them.
    pub registers: Option<usize>,
    /// The local memory of each thread, which is what did not fit in registers. Likewise.
    pub spill_bytes: Option<usize>,
    /// The shared memory of each program. The CPU has none.
    pub shared_bytes: Option<usize>,
    /// Why it cannot be used.
    pub skipped: Option<crate::Error>,
}

pub(crate) fn sweep(
    bound: &Bound,
    stream: &Stream,
    pinned: Option<&[usize]>,
) -> Result<Vec<SweepRow<Sizes>>> {
    graph::refuse_in_capture("a sweep")?;
    let mut candidates = match pinned {
        Some(config) => vec![Candidate::trace(bound, stream, config, false)],
        None => candidates::trace(bound, stream)?,
    };
    candidates::build(bound, stream, &mut candidates, false)?;
    if !timing::time(bound, stream, &mut candidates, Effort::Report)? {
        fail!(Assertion, "an assertion failed during the sweep: launch the kernel to see which");
    }
    Ok(candidates.into_iter().map(row).collect())
}

fn row(candidate: Candidate) -> SweepRow<Sizes> {
    let program = candidate.job().map(|job| job.program);
    let usage = program.and_then(|program| match &program.code {
        Code::Cuda { function, .. } => Some(function.usage),
        _ => None,
    });
    SweepRow {
        config: candidate.config.into(),
        time: candidate.time,
        registers: usage.map(|usage| usage.registers),
        spill_bytes: usage.map(|usage| usage.spill_bytes),
        shared_bytes: program
            .and_then(|program| program.output())
            .map(|output| output.shared_bytes),
        skipped: match candidate.state {
            State::Rejected => Some(ErrorKind::Argument.error("`keep` rejects it")),
            State::Empty => Some(ErrorKind::Argument.error("its grid is empty")),
            State::Failed(error) => Some(error),
            State::Traced(_) | State::Built(..) => None,
        },
    }
}

impl<C: Config> Sweep<C> {
    pub(crate) fn new(
        definition: &Definition,
        device: DeviceId,
        rows: Vec<SweepRow<Sizes>>,
    ) -> Self {
        let typed =
            |SweepRow { config, time, registers, spill_bytes, shared_bytes, skipped }: SweepRow<
                Sizes,
            >| {
                let config = C::from_sizes(&config);
                SweepRow { config, time, registers, spill_bytes, shared_bytes, skipped }
            };
        Sweep { kernel: definition.name, device, rows: rows.into_iter().map(typed).collect() }
    }
}

impl<C> Sweep<C> {
    /// Every configuration, in the order of the candidates.
    pub fn rows(&self) -> &[SweepRow<C>] {
        &self.rows
    }

    /// The fastest, if any was timed.
    pub fn best(&self) -> Option<&SweepRow<C>> {
        self.rows.iter().filter(|row| row.time.is_some()).min_by_key(|row| row.time)
    }
}

impl<C: fmt::Display> fmt::Display for Sweep<C> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let heading = format!("`{}` on {}", self.kernel, self.device);
        let configs = Vec::from_iter(self.rows.iter().map(|row| row.config.to_string()));
        let width = configs.iter().chain([&heading]).map(|text| text.chars().count()).max();
        let width = width.unwrap_or(0);
        write!(f, "{heading:width$}  {:>12}  registers  spill bytes  shared bytes", "time, µs")?;
        for (row, config) in self.rows.iter().zip(&configs) {
            write!(f, "\n{config:width$}  ")?;
            if let Some(error) = &row.skipped {
                write!(f, "skipped: {error}")?;
                continue;
            }
            let time =
                row.time.map_or("-".into(), |time| format!("{:.1}", time.as_secs_f64() * 1e6));
            let [registers, spills, shared] = [row.registers, row.spill_bytes, row.shared_bytes]
                .map(|count| count.map_or("-".into(), |count| count.to_string()));
            write!(f, "{time:>12}  {registers:>9}  {spills:>11}  {shared:>12}")?;
            if self.best().is_some_and(|best| std::ptr::eq(best, row)) {
                f.write_str("  fastest")?;
            }
        }
        Ok(())
    }
}

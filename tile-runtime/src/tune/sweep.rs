//! The table of every configuration.

use super::candidates::{self, Candidate, State};
#[cfg(feature = "report")]
use super::resume;
use super::timing::{self, Effort};
use crate::backend::program::Code;
use crate::compile::variant::Spills;
use crate::device::capture;
use crate::device::peak::Peak;
use crate::error::fail;
use crate::kernel::bind::Bound;
use crate::kernel::definition::Config;
use crate::tune::rows::{self, Record};
use crate::tune::work::Work;
use crate::{Device, ErrorKind, Result, Stream, profile};
use std::fmt;
use std::time::Duration;

/// What [`Launch::sweep`](crate::Launch::sweep) found. It prints as a table.
#[derive(Clone, Debug)]
pub struct Sweep<C> {
    pub(crate) kernel: &'static str,
    /// Its name and model.
    pub(crate) device: String,
    /// A digest of the code that was timed and of the shapes that it ran on.
    #[cfg(feature = "report")]
    pub(crate) fingerprint: String,
    peak: Option<Peak>,
    work: Work,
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
    /// The range of the middle half of the samples behind `time`. One sample has none.
    pub spread: Option<Duration>,
    /// [`Sweep::bytes`] over `time`.
    pub bytes_per_second: Option<f64>,
    /// [`Sweep::flops`] over `time`.
    pub flops_per_second: Option<f64>,
    /// The larger of those two rates' shares of a GPU's peak, where 1 is all of it.
    pub share_of_peak: Option<f64>,
    /// The registers of each thread. Only a GPU's driver knows them.
    pub registers: Option<usize>,
    /// The local memory of each thread, which is what did not fit in registers. Likewise.
    pub spill_bytes: Option<usize>,
    /// The shared memory of each program. The CPU has none.
    pub shared_bytes: Option<usize>,
    /// Why it cannot be used.
    pub skipped: Option<crate::Error>,
}

pub(crate) fn sweep<C: Config>(
    bound: &Bound,
    stream: &Stream,
    pinned: Option<&[usize]>,
) -> Result<Sweep<C>> {
    capture::refuse_in_capture("a sweep")?;
    let kernel = bound.definition().name;
    let _span = profile::tuning(kernel, stream);
    let mut candidates = match pinned {
        Some(config) => vec![Candidate::trace(bound, stream, config, false)],
        None => candidates::trace(bound, stream)?,
    };
    let mut sweep = Sweep {
        kernel,
        device: Device(stream.clone()).to_string(),
        #[cfg(feature = "report")]
        fingerprint: resume::fingerprint(&candidates),
        peak: stream.queue().and_then(|queue| Peak::of(queue.context)),
        work: least_work(&candidates),
        rows: Vec::new(),
    };
    #[cfg(feature = "report")]
    if let Some(rows) = resume::stored_rows(&sweep.fingerprint, &candidates) {
        return Ok(Sweep { rows, ..sweep }.with_rates());
    }
    candidates::compile(bound, stream, &mut candidates, Spills::Accepted)?;
    candidates::build(bound, stream, &mut candidates, false)?;
    if !timing::time(bound, stream, &mut candidates, Effort::Report)? {
        fail!(Assertion, "an assertion failed during the sweep: launch the kernel to see which");
    }
    sweep.work = least_work(&candidates);
    sweep.rows = candidates.into_iter().map(row).collect();
    Ok(sweep.with_rates())
}

/// The range of the middle half.
pub(super) fn spread(samples: &[Duration]) -> Option<Duration> {
    let mut sorted = samples.to_vec();
    sorted.sort();
    let quarter = sorted.len() / 4;
    (sorted.len() > 1).then(|| sorted[sorted.len() - 1 - quarter] - sorted[quarter])
}

/// Every row is rated by the same counts, so that none gains by doing more than it must.
fn least_work(candidates: &[Candidate]) -> Work {
    let all = Vec::from_iter(candidates.iter().filter_map(|candidate| {
        let (State::Traced(traced) | State::Built(traced, _)) = &candidate.state else {
            return None;
        };
        Some(Work::of(&traced.variant.kernel, &candidate.operands, traced.grid))
    }));
    Work {
        bytes: all.iter().filter_map(|work| work.bytes).min(),
        flops: all.iter().filter_map(|work| work.flops).min(),
        arithmetic: all.first().and_then(|work| work.arithmetic),
    }
}

fn row<C: Config>(candidate: Candidate) -> SweepRow<C> {
    let program = candidate.job().map(|job| job.program);
    let usage = program.and_then(|program| match &program.code {
        Code::Cuda { function, .. } => Some(function.usage),
        _ => None,
    });
    SweepRow {
        config: C::from_sizes(&candidate.config),
        time: candidate.time,
        spread: candidate.spread,
        bytes_per_second: None,
        flops_per_second: None,
        share_of_peak: None,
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

impl<C> Sweep<C> {
    /// Every configuration, in the order of the candidates.
    pub fn rows(&self) -> &[SweepRow<C>] {
        &self.rows
    }

    /// The fastest, if any was timed.
    pub fn best(&self) -> Option<&SweepRow<C>> {
        self.rows.iter().filter(|row| row.time.is_some()).min_by_key(|row| row.time)
    }

    /// The bytes that a launch moves. Unless they were stated, each element of a tensor counts once if
    /// it is read and once if it is written; and there is no count if data decides what is accessed.
    pub fn bytes(&self) -> Option<u64> {
        self.work.bytes
    }

    /// The flops of a launch. Unless they were stated, they are those of its dots, without padding;
    /// and there is no count if it has none, or if the extents do not say how often they run.
    pub fn flops(&self) -> Option<u64> {
        self.work.flops
    }

    /// States the bytes that a launch must move, from which each row's rate follows.
    #[must_use]
    pub fn with_bytes(mut self, bytes: u64) -> Self {
        self.work.bytes = Some(bytes);
        self.with_rates()
    }

    /// States the flops of a launch, from which each row's rate follows. A multiply-add is two.
    #[must_use]
    pub fn with_flops(mut self, flops: u64) -> Self {
        self.work.flops = Some(flops);
        self.with_rates()
    }

    fn with_rates(mut self) -> Self {
        let Work { bytes, flops, arithmetic } = self.work;
        let most_bytes = self.peak.and_then(|peak| peak.bytes_per_second());
        let most_flops = self.peak.and_then(|peak| peak.flops_per_second(arithmetic?));
        for row in &mut self.rows {
            let seconds = row.time.filter(|time| !time.is_zero()).map(|time| time.as_secs_f64());
            [row.bytes_per_second, row.flops_per_second] =
                [bytes, flops].map(|count| Some(count? as f64 / seconds?));
            let rates =
                [row.bytes_per_second.zip(most_bytes), row.flops_per_second.zip(most_flops)];
            let shares = rates.into_iter().flatten().map(|(rate, most)| rate / most);
            row.share_of_peak = shares.reduce(f64::max);
        }
        self
    }
}

impl<C: fmt::Display> Sweep<C> {
    pub(crate) fn records(&self) -> Vec<Record> {
        let micros = |time: Duration| time.as_nanos() as f64 / 1e3;
        let record = |row: &SweepRow<C>| Record {
            config: row.config.to_string(),
            time_us: row.time.map(micros),
            spread_us: row.spread.map(micros),
            gb_per_s: row.bytes_per_second.map(|rate| rate / 1e9),
            tflop_per_s: row.flops_per_second.map(|rate| rate / 1e12),
            share_of_peak: row.share_of_peak,
            registers: row.registers,
            spill_bytes: row.spill_bytes,
            shared_bytes: row.shared_bytes,
            skipped: row.skipped.as_ref().map(ToString::to_string),
        };
        self.rows.iter().map(record).collect()
    }
}

impl<C: fmt::Display> fmt::Display for Sweep<C> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let heading = format!("`{}` on {}", self.kernel, self.device);
        f.write_str(&rows::render(&heading, &self.records()))
    }
}

//! Times candidates.
//!
//! On a GPU each sample is one launch between two events. Before it, a buffer larger than the L2 cache
//! is cleared. That evicts the kernel's data, and keeps the GPU busy while the host queues the
//! launch, so launch cost is not counted. Candidates take turns, so a clock that drifts affects them
//! alike, and those that are plainly slower drop out.

use super::candidates::Candidate;
use super::trial::{Bench, Trial, scratch};
use crate::bind::Bound;
use crate::buffer::Buffer;
use crate::cuda::{Event, Queue};
use crate::stream::Engine;
use crate::{Result, Stream, lock};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// For each heat: the samples that each candidate adds, and how much slower than the best it may then
/// be and still go on.
const HEATS: [(usize, f64); 4] = [(3, 1.3), (6, 1.08), (16, 1.02), (32, 1.0)];
/// No heat starts after this, which bounds the time for kernels that run long.
const BUDGET: Duration = Duration::from_millis(1000);
/// An idle GPU takes some milliseconds of work to reach its full clock.
const WARM_UP: Duration = Duration::from_millis(30);
/// Clearing this many times the L2 cache evicts it, whatever its policy.
const FLUSH_FACTOR: usize = 3;
/// To choose, the CPU runs one program in this many, or one for each core.
const CPU_SAMPLE: u64 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    /// Enough to find the fastest.
    Choose,
    /// Enough to report each one's time.
    Report,
}

/// Sets the time of each candidate that was built, except on the simulator. If an assertion fails
/// the times would mean nothing, so it sets none and gives false.
pub(super) fn time(
    bound: &Bound,
    stream: &Stream,
    candidates: &mut [Candidate],
    effort: Effort,
) -> Result<bool> {
    // Two tunings at once would time each other.
    static TIMING: Mutex<()> = Mutex::new(());
    let unchecked = Stream { engine: Engine::Cpu { checks: None } };
    let (stream, _alone) = match &stream.engine {
        Engine::Sim(_) => return Ok(true),
        Engine::Cpu { .. } => (&unchecked, None),
        Engine::Cuda(_) => (stream, Some(lock(&TIMING))),
    };
    let bench = Bench::new(bound, stream, candidates)?;
    let mut runners: Vec<Runner> = Vec::new();
    for (position, candidate) in candidates.iter().enumerate() {
        let Some(trial) = bench.trial(candidate) else { continue };
        // On the CPU, candidates that differ only in warps and stages are one program.
        let same = |runner: &&mut Runner| {
            std::ptr::eq(runner.trial.job.program, trial.job.program)
                && runner.trial.job.grid == trial.job.grid
        };
        if let Some(runner) = runners.iter_mut().find(same) {
            runner.candidates.push(position);
            continue;
        }
        let first = first_run(&bench, stream, &trial, effort);
        let Some(time) = first.map_err(|error| candidate.blame(bound.definition(), error))? else {
            return Ok(false);
        };
        let samples = if stream.queue().is_some() { Vec::new() } else { vec![time] };
        runners.push(Runner { trial, candidates: vec![position], samples });
    }
    if let Some(queue) = stream.queue().filter(|_| !runners.is_empty()) {
        let flush_bytes = queue.context.l2_bytes * FLUSH_FACTOR;
        let flush = scratch(stream, flush_bytes).map_err(|error| error.within("tuning"))?;
        Race { bench: &bench, queue, flush, flush_bytes }.run(&mut runners, effort)?;
    }
    for runner in &runners {
        runner.candidates.iter().for_each(|&at| candidates[at].time = Some(runner.time()));
        let spread = super::sweep::spread(&runner.samples);
        runner.candidates.iter().for_each(|&at| candidates[at].spread = spread);
    }
    Ok(true)
}

/// Runs a candidate alone, so that a fault is known to be its own, and gives the time on the host.
fn first_run(
    bench: &Bench,
    stream: &Stream,
    trial: &Trial,
    effort: Effort,
) -> Result<Option<Duration>> {
    let all = trial.job.programs();
    let programs = if stream.queue().is_none() && effort == Effort::Choose {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        (all / CPU_SAMPLE).max(cores as u64).min(all)
    } else {
        all
    };
    bench.reset()?;
    let start = Instant::now();
    let held = bench.check(trial, Some(0..programs))?;
    Ok(held.then(|| start.elapsed().mul_f64(all as f64 / programs as f64)))
}

struct Runner {
    trial: Trial,
    /// The positions of the candidates that it stands for.
    candidates: Vec<usize>,
    samples: Vec<Duration>,
}

impl Runner {
    /// The mean of the middle half of its samples, which is as robust as a median and finer than an
    /// event's resolution.
    fn time(&self) -> Duration {
        let mut samples = self.samples.clone();
        samples.sort();
        let outliers = (samples.len() + 1) / 4;
        let middle = &samples[outliers..samples.len() - outliers];
        middle.iter().sum::<Duration>() / middle.len().max(1) as u32
    }
}

struct Race<'a, 'b> {
    bench: &'a Bench<'b>,
    queue: &'a Queue,
    flush: Buffer,
    flush_bytes: usize,
}

impl Race<'_, '_> {
    fn run(&self, runners: &mut [Runner], effort: Effort) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < WARM_UP {
            (0..8).try_for_each(|_| self.flush())?;
            self.queue.synchronize()?;
        }
        let mut left = Vec::from_iter(runners.iter_mut());
        for (rounds, margin) in HEATS {
            self.heat(&mut left, rounds)?;
            let best = left.iter().map(|runner| runner.time()).min().unwrap_or_default();
            if effort == Effort::Choose {
                left.retain(|runner| runner.time() <= best.mul_f64(margin));
            }
            if (left.len() <= 1 && effort == Effort::Choose) || start.elapsed() > BUDGET {
                break;
            }
        }
        // Under load the clock may fall, so those that left early can look faster than they are.
        if effort == Effort::Choose {
            let finalists = Vec::from_iter(left.iter().map(|runner| runner.candidates[0]));
            for runner in runners.iter_mut().filter(|r| !finalists.contains(&r.candidates[0])) {
                runner.samples = vec![Duration::MAX];
            }
        }
        Ok(())
    }

    /// Queues every sample before it reads any, so that the GPU never idles between them.
    fn heat(&self, runners: &mut [&mut Runner], rounds: usize) -> Result<()> {
        let event = || Event::new(self.queue.context);
        let events = (0..rounds * runners.len()).map(|_| Ok([event()?, event()?]));
        let events = events.collect::<Result<Vec<_>>>()?;
        self.flush()?;
        for ([start, end], runner) in events.iter().zip(runners.iter().cycle()) {
            self.bench.reset()?;
            self.flush()?;
            self.queue.record(start)?;
            self.bench.submit(&runner.trial)?;
            self.queue.record(end)?;
        }
        for (sample, [start, end]) in events.iter().enumerate() {
            runners[sample % runners.len()].samples.push(end.since(start)?);
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        // SAFETY: the range is the whole of a scratch buffer of this queue's.
        unsafe { self.queue.clear(self.flush.address, self.flush_bytes.max(1)) }
    }
}

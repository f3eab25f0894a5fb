//! Runs candidates, compares their outputs and times them.
//!
//! On a GPU each sample lies between two events. Before it, a buffer larger than the L2 cache is
//! cleared. That evicts the kernel's data, and keeps the GPU busy while the host queues the launch, so
//! launch cost is not counted. Candidates take turns in an order that changes, and the card rests
//! between rounds, so heat and a drifting clock affect them alike. Those that are plainly slower drop out.

use super::candidates::{Candidate, State};
use super::trial::{Bench, Trial, scratch_if_room};
use super::vote::{Jury, Verdict, Vote};
use crate::cuda::{Event, Queue};
use crate::device::DeviceId;
use crate::device::stream::Engine;
use crate::kernel::bind::Bound;
use crate::kernel::definition::ShowConfig;
use crate::memory::buffer::Buffer;
use crate::message;
use crate::{ErrorKind, Result, Stream, lock};
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// For each heat: the samples that each candidate adds, and how much slower than the best it may then
/// be and still go on.
const HEATS: [(usize, f64); 4] = [(2, 1.3), (5, 1.06), (12, 1.02), (24, 1.0)];
/// After the first heat no round starts later than this, which bounds the time for long kernels.
const BUDGET: Duration = Duration::from_millis(1000);
/// An idle GPU takes some milliseconds of work to reach its full clock.
const WARM_UP: Duration = Duration::from_millis(20);
/// The card rests for as long as a round took, but not so long that its clock falls.
const LONGEST_REST: Duration = Duration::from_millis(10);
/// A sample this long hides the cost of its events, and of writing back what the flush left.
const LONG_SAMPLE: Duration = Duration::from_micros(400);
const MOST_LAUNCHES: u32 = 8;
/// So much of each output is compared among all candidates.
const VOTE_BYTES: usize = 512 << 10;
/// So much is compared between the winner and two others.
const AUDIT_BYTES: usize = 16 << 20;
/// The interpreter runs every candidate's whole grid if the outputs have at most this size.
const CPU_WHOLE_BYTES: usize = 256 << 10;
/// Clearing this many times the L2 cache evicts it, whatever its policy.
const FLUSH_FACTOR: usize = 3;
/// The samples that each candidate gets as the CPU's machine code, if the budget allows.
const HOST_ROUNDS: usize = 7;
/// To choose, the interpreter runs one program in this many, or one for each core.
const CPU_SAMPLE: u64 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    /// Enough to find the fastest.
    Choose,
    /// The same, where the first is an earlier winner whose output is taken to be right.
    Challenge,
    /// Enough to report each one's time.
    Report,
}

/// Sets the time of each candidate that was built, except on the simulator. If an assertion fails
/// the times would mean nothing, so it sets none and gives false. Except for a report, a candidate
/// whose output is outvoted fails.
pub(super) fn time(
    bound: &Bound,
    stream: &Stream,
    candidates: &mut [Candidate],
    effort: Effort,
) -> Result<bool> {
    // Two tunings at once would time each other.
    static TIMING: Mutex<()> = Mutex::new(());
    let is_reference = stream.id() == DeviceId::Interpreter;
    let unchecked = Stream { engine: Engine::Cpu { checks: None, is_reference } };
    let (stream, _alone) = match &stream.engine {
        Engine::Sim(_) => return Ok(true),
        Engine::Cpu { .. } => (&unchecked, None),
        Engine::Cuda(_) => (stream, Some(lock(&TIMING))),
    };
    let (definition, mut bench) = (bound.definition(), Bench::new(bound, stream, candidates)?);
    let jury = Jury::new(definition, &bench, stream, candidates, effort == Effort::Challenge);
    let mut vote = Vote::new(&jury, VOTE_BYTES);
    let chooses = effort != Effort::Report;
    let is_native = candidates.iter().filter_map(Candidate::job).any(|job| job.program.is_native());
    let is_fast = stream.queue().is_some() || is_native;
    let is_whole = is_fast || !chooses || bench.written_bytes() <= CPU_WHOLE_BYTES;
    let mut runners: Vec<Runner> = Vec::new();
    for (position, candidate) in candidates.iter().enumerate() {
        let Some(job) = candidate.job() else { continue };
        let trial = bench.trial(candidate, job);
        // On the CPU, candidates that differ only in warps and stages are one program.
        let same = |runner: &&mut Runner| runner.trial.job.is_same(&trial.job);
        if let Some(runner) = runners.iter_mut().find(same) {
            runner.candidates.push(position);
            continue;
        }
        let first = first_run(&bench, stream, &trial, is_whole);
        let Some(time) = first.map_err(|error| candidate.blame(definition, error))? else {
            return bench.restore().map(|()| false);
        };
        if chooses && is_whole {
            vote.cast(position)?;
        }
        let samples = if stream.queue().is_some() { Vec::new() } else { vec![time] };
        runners.push(Runner { trial, candidates: vec![position], samples, lost: false });
    }
    let race = |runners: &mut [Runner]| match stream.queue() {
        Some(queue) if !runners.is_empty() => {
            let flush_bytes = queue.context.l2_bytes * FLUSH_FACTOR;
            let flush = scratch_if_room(stream, flush_bytes)?;
            Race { bench: &bench, queue, flush, flush_bytes }.run(runners, chooses)
        }
        None if is_native => race_on_host(&bench, stream, runners),
        _ => Ok(()),
    };
    let mut outvoted = expel(&mut runners, vote.count()?)?;
    race(&mut runners)?;
    let seen_bytes = if is_whole { VOTE_BYTES } else { 0 };
    if chooses && jury.compared_bytes() > seen_bytes {
        let late = audit(&jury, &mut runners)?;
        if !late.is_empty() {
            // They may have lost to one that was fast because it was wrong.
            runners.iter_mut().for_each(|runner| runner.lost = false);
            race(&mut runners)?;
        }
        outvoted.extend(late);
    }
    for (at, difference) in outvoted {
        let error = format!("its output disagrees with the majority's: {difference}");
        candidates[at].state = State::Failed(ErrorKind::Disagreement.error(&error));
    }
    for runner in &runners {
        if message::wants_notes(definition.name) {
            let config = ShowConfig(definition.fields, &candidates[runner.candidates[0]].config);
            let fate = if runner.lost { ", and dropped out" } else { "" };
            message::note(
                definition.name,
                format_args!(
                    "`{}` with {config} took {:.1?}{fate}",
                    definition.name,
                    runner.time()
                ),
            );
        }
        for &at in &runner.candidates {
            candidates[at].time = Some(runner.standing());
            candidates[at].rough_time = Some(runner.time());
            candidates[at].spread = super::sweep::spread(&runner.samples);
        }
    }
    bench.restore().map(|()| true)
}

/// Removes the runners that were outvoted, and gives each of their candidates with its difference.
fn expel(runners: &mut Vec<Runner>, verdict: Verdict) -> Result<Vec<(usize, String)>> {
    let mut outvoted = Vec::new();
    for (voter, difference) in verdict.outvoted()? {
        for runner in runners.extract_if(.., |runner| runner.candidates[0] == voter) {
            outvoted.extend(runner.candidates.into_iter().map(|at| (at, difference.clone())));
        }
    }
    Ok(outvoted)
}

/// Compares more of the winner's output with that of the first and the last candidate, which tend to be
/// the least alike. If those three differ, all vote again.
fn audit(jury: &Jury, runners: &mut Vec<Runner>) -> Result<Vec<(usize, String)>> {
    let winner = runners.iter().min_by_key(|runner| runner.standing());
    let panel = [runners.first(), winner, runners.last()].into_iter().flatten();
    let panel = BTreeSet::from_iter(panel.map(|runner| runner.candidates[0]));
    let mut vote = Vote::new(jury, AUDIT_BYTES);
    panel.iter().try_for_each(|&voter| vote.run_and_cast(voter))?;
    if vote.count()?.is_unanimous() {
        return Ok(Vec::new());
    }
    let mut others =
        runners.iter().map(|runner| runner.candidates[0]).filter(|at| !panel.contains(at));
    others.try_for_each(|voter| vote.run_and_cast(voter))?;
    expel(runners, vote.count()?)
}

/// Runs a candidate alone, so that a fault is known to be its own, and gives the time on the host.
fn first_run(
    bench: &Bench,
    stream: &Stream,
    trial: &Trial,
    is_whole: bool,
) -> Result<Option<Duration>> {
    let all = trial.job.programs();
    let cores = || std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let programs = if is_whole { all } else { (all / CPU_SAMPLE).max(cores()).min(all) };
    // All of them, so that what a candidate fails to write does not hold the last one's result.
    bench.reset(is_whole)?;
    stream.synchronize()?;
    let start = Instant::now();
    let held = bench.check(trial, Some(0..programs))?;
    Ok(held.then(|| start.elapsed().mul_f64(all as f64 / programs as f64)))
}

/// Machine code is quick enough to take turns. Its first runs paid for fresh pages, so they are dropped.
fn race_on_host(bench: &Bench, stream: &Stream, runners: &mut [Runner]) -> Result<()> {
    let start = Instant::now();
    runners.iter_mut().for_each(|runner| runner.samples.clear());
    for _ in (0..HOST_ROUNDS).take_while(|&round| round == 0 || start.elapsed() < BUDGET) {
        for runner in &mut *runners {
            bench.reset(false)?;
            let began = stream.record()?;
            bench.submit(&runner.trial)?;
            runner.samples.push(stream.record()?.since(&began)?);
        }
    }
    Ok(())
}

struct Runner {
    trial: Trial,
    /// The positions of the candidates that it stands for.
    candidates: Vec<usize>,
    samples: Vec<Duration>,
    lost: bool,
}

impl Runner {
    /// Under load the clock may fall, so those that left early could look faster than they are.
    fn standing(&self) -> Duration {
        if self.lost { Duration::MAX } else { self.time() }
    }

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
    /// There is none if the card is full.
    flush: Option<Buffer>,
    flush_bytes: usize,
}

impl Race<'_, '_> {
    fn run(&self, runners: &mut [Runner], chooses: bool) -> Result<()> {
        let event = || Event::new(self.queue.context);
        let events =
            runners.iter().map(|_| Ok([event()?, event()?])).collect::<Result<Vec<_>>>()?;
        let start = Instant::now();
        while start.elapsed() < WARM_UP {
            (0..8).try_for_each(|_| self.flush())?;
            self.queue.synchronize()?;
        }
        let (mut left, mut launches) = (Vec::from_iter(runners.iter_mut()), 1);
        for (heat, (rounds, margin)) in HEATS.into_iter().enumerate() {
            for round in (0..rounds).take_while(|_| heat == 0 || start.elapsed() < BUDGET) {
                self.round(&mut left, &events, launches)?;
                // Each has had an early turn and a late one after every two rounds.
                left.reverse();
                if round % 2 == 1 {
                    left.rotate_left(1);
                }
            }
            if heat == 0 {
                // Of so few samples, the least is the one that nothing disturbed.
                for runner in &mut left {
                    runner.samples.sort();
                    runner.samples.truncate(1);
                }
            }
            let best = left.iter().map(|runner| runner.time()).min().unwrap_or_default();
            if chooses {
                for loser in left.extract_if(.., |runner| runner.time() > best.mul_f64(margin)) {
                    loser.lost = true;
                }
            }
            if (chooses && left.len() <= 1) || start.elapsed() >= BUDGET {
                break;
            }
            if heat == 0 {
                launches = self.launches_per_sample(best);
                // Samples of one launch are not like those to come.
                left.iter_mut().for_each(|runner| runner.samples.clear());
                self.round(&mut left, &events, launches)?;
            }
        }
        Ok(())
    }

    /// Several, if a launch does not depend on the last, and the flush matters little: either the launch evicts its
    /// own data, or that is so small that it would mostly be in the cache anyway.
    fn launches_per_sample(&self, time: Duration) -> u32 {
        let cache = self.queue.context.l2_bytes;
        if self.bench.needs_reset()
            || (cache / 8..cache * 3 / 2).contains(&self.bench.footprint_bytes)
        {
            return 1;
        }
        (LONG_SAMPLE.div_duration_f64(time).ceil() as u32).clamp(1, MOST_LAUNCHES)
    }

    /// Queues a sample of each before it reads any, so that the GPU never idles between them.
    fn round(
        &self,
        runners: &mut [&mut Runner],
        events: &[[Event; 2]],
        launches: u32,
    ) -> Result<()> {
        let began = Instant::now();
        self.flush()?;
        for (runner, [start, end]) in runners.iter().zip(events) {
            self.bench.reset(false)?;
            self.flush()?;
            self.queue.record(start)?;
            (0..launches).try_for_each(|_| self.bench.submit(&runner.trial))?;
            self.queue.record(end)?;
        }
        for (runner, [start, end]) in runners.iter_mut().zip(events) {
            runner.samples.push(end.since(start)? / launches);
        }
        std::thread::sleep(began.elapsed().min(LONGEST_REST));
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        let Some(flush) = &self.flush else { return Ok(()) };
        // SAFETY: the range is the whole of a scratch buffer of this queue's.
        unsafe { self.queue.clear(flush.address, self.flush_bytes.max(1)) }
    }
}

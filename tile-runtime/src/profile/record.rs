//! Collects what was timed: totals for the summary, and each event for the trace.

use super::gpu::{Clocks, Interval};
use super::trace::Trace;
use crate::{Error, Result, table};
use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// With more launches than this unread, the next waits for the oldest. The driver's own queue is
/// shorter, so that one has nearly always ended.
const MAX_PENDING: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Launch,
    Compile,
    Tune,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Kind::Launch => "launch",
            Kind::Compile => "compile",
            Kind::Tune => "tune",
        }
    }
}

/// Something that took time.
pub(super) struct Entry {
    pub(super) kind: Kind,
    pub(super) name: &'static str,
    pub(super) device: String,
    pub(super) detail: String,
}

impl Entry {
    pub(super) fn title(&self) -> String {
        match self.kind {
            Kind::Launch => self.name.into(),
            kind => format!("{} {}", kind.name(), self.name),
        }
    }
}

/// A row of the timeline.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Track {
    Thread(usize),
    /// By the address of its queue.
    Stream(usize),
}

impl Track {
    pub(super) fn this_thread() -> Track {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Ordering::Relaxed));
        Track::Thread(NUMBER.with(|&number| number))
    }
}

/// One kernel on one device.
#[derive(Default)]
struct Totals {
    launches: u64,
    running: Duration,
    shortest: Option<Duration>,
    longest: Option<Duration>,
    compiling: Duration,
    tuning: Duration,
}

pub(super) struct Recorder {
    pub(super) clocks: Clocks,
    pending: VecDeque<(Entry, Interval)>,
    totals: BTreeMap<(&'static str, String), Totals>,
    /// How many launches could not be timed, and why the first could not.
    lost: Option<(u64, Error)>,
    path: PathBuf,
    trace: std::io::Result<Trace>,
}

impl Recorder {
    pub(super) fn new(path: PathBuf) -> Recorder {
        let (clocks, pending, totals) = Default::default();
        Recorder { clocks, pending, totals, lost: None, trace: Trace::create(&path), path }
    }

    pub(super) fn add(&mut self, entry: Entry, track: Track, start: Instant, took: Duration) {
        if let Ok(trace) = &mut self.trace
            && let Err(error) = trace.add(&entry, track, start, took)
        {
            self.trace = Err(error);
        }
        let totals = self.totals.entry((entry.name, entry.device)).or_default();
        match entry.kind {
            Kind::Compile => totals.compiling += took,
            Kind::Tune => totals.tuning += took,
            Kind::Launch => {
                totals.launches += 1;
                totals.running += took;
                totals.shortest = Some(totals.shortest.map_or(took, |least| least.min(took)));
                totals.longest = totals.longest.max(Some(took));
            }
        }
    }

    /// Adds a launch on a GPU, whose time is read later.
    pub(super) fn defer(&mut self, entry: Entry, interval: Result<Interval>) {
        match interval {
            Ok(interval) => self.pending.push_back((entry, interval)),
            Err(error) => self.lose(error),
        }
        self.read_down_to(MAX_PENDING);
    }

    fn read_down_to(&mut self, left: usize) {
        while self.pending.len() > left
            && let Some((entry, interval)) = self.pending.pop_front()
        {
            match interval.read() {
                Ok((start, took)) => self.add(entry, interval.track, start, took),
                Err(error) => self.lose(error),
            }
        }
    }

    fn lose(&mut self, error: Error) {
        self.lost.get_or_insert((0, error)).0 += 1;
    }

    /// Closes the trace and prints the summary.
    pub(super) fn finish(mut self) {
        self.read_down_to(0);
        let mut text = format!("tile: profile\n{}\n", self.summary());
        if let Some((count, error)) = &self.lost {
            text += &format!("tile: {count} launches could not be timed: {error}\n");
        }
        let path = self.path.display();
        text += &match self.trace.and_then(Trace::close) {
            Ok(()) => format!("tile: open {path} at https://ui.perfetto.dev\n"),
            Err(error) => format!("tile: TILE_PROFILE cannot write the trace {path}: {error}\n"),
        };
        // `eprint!` would panic if standard error were closed.
        let _ = std::io::stderr().write_all(text.as_bytes());
    }

    fn summary(&self) -> String {
        let mut kernels = Vec::from_iter(&self.totals);
        kernels.sort_by_key(|(_, totals)| std::cmp::Reverse(totals.running));
        let all: Duration = kernels.iter().map(|(_, totals)| totals.running).sum();
        let rows = kernels.into_iter().map(|((name, device), totals)| {
            let millis = |time: Duration| format!("{:.3}", time.as_secs_f64() * 1e3);
            let mean =
                (totals.launches > 0).then(|| totals.running.div_f64(totals.launches as f64));
            let share = (!all.is_zero()).then(|| totals.running.div_duration_f64(all));
            vec![
                name.to_string(),
                device.clone(),
                totals.launches.to_string(),
                millis(totals.running),
                table::percent(share),
                table::micros(mean),
                table::micros(totals.shortest),
                table::micros(totals.longest),
                millis(totals.compiling),
                millis(totals.tuning),
            ]
        });
        let headings = [
            "kernel",
            "device",
            "launches",
            "total ms",
            "share",
            "mean µs",
            "min µs",
            "max µs",
            "compile ms",
            "tune ms",
        ];
        table::render(&headings, 2..headings.len(), rows)
    }
}

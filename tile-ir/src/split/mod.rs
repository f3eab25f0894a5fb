//! Splits a program's loop among several blocks: split-K, for any state that can be merged.
//!
//! The new kernel has one axis of *tasks*. The first `whole` are programs of the old grid. Each of the
//! others is one *part* of a later program: it runs the code before the loop, and a run of the iterations.
//!
//! ```text
//! state = for the part's iterations { .. }
//! workspace[task] = state
//! if atomic_add(arrivals[program], 1) is the last {
//!     arrivals[program] = 0
//!     state = merge of workspace[each part], in the order of the iterations
//!     the code after the loop
//! }
//! ```
//!
//! So the result is the same whichever part ends last, and the counters are zero again for the next launch.
//! One block reads slowly, so where the state is large the parts share the last two steps, in slices. No block
//! ever waits for one that has not started: see `meeting`.

mod build;
mod epilogue;
mod meeting;
mod merge;
mod softmax;
mod state;
mod task;
mod workspace;

use crate::{BinaryOp, Error, InstId, Kernel, Op, Result, Type, optimize};
use state::Merge;
use std::fmt;

/// The most tasks that a split launch has.
pub const MAX_TASKS: usize = 1 << 24;
/// The most programs on one axis of its grid. Positions in tiles of up to 2^14 then fit 32 bits.
pub const MAX_SIDE: usize = 1 << 16;
/// The most parts into which it splits a program.
pub const MAX_PARTS: usize = 256;
/// The most programs that it splits, and so the number of its counters.
pub const MAX_SPLIT_PROGRAMS: usize = 1 << 14;

/// The most slices in which its parts share a merge.
pub const MAX_SLICES: usize = 8;

/// The names of the parameters that a split kernel gains start with this.
pub const WORKSPACE_PREFIX: &str = "__split_";

/// The `i64` scalars that a split kernel takes after its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tasks {
    /// The grid of programs.
    pub grid: [u64; 3],
    /// How many programs are not split.
    pub whole: u64,
    /// Into how many parts each of the others is.
    pub parts: u64,
}

impl Tasks {
    /// The programs that are split.
    pub fn split_programs(&self) -> u64 {
        self.grid.iter().product::<u64>() - self.whole
    }

    /// How many parts there are in all. Each has a row in the workspace.
    pub fn rows(&self) -> u64 {
        self.split_programs() * self.parts
    }

    /// The size of the split kernel's grid.
    pub fn count(&self) -> u64 {
        self.whole + self.rows()
    }

    /// The values of the scalars, in the order of the signature.
    pub fn scalars(&self) -> [u64; 5] {
        [self.grid[0], self.grid[1], self.grid[2], self.whole, self.parts]
    }
}

/// Why a kernel has no loop to split.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Its first loop is not a `for` with a constant step, outside all branches.
    NoLoop,
    /// It writes memory in or before the loop, or returns from within it.
    Effects,
    /// It prints or asserts.
    Log,
    /// Its loop carries something that cannot be merged.
    State,
    /// The launch has a list of tensors.
    Lists,
    /// The launch has more programs than [`MAX_SIDE`] and [`MAX_TASKS`] allow.
    Grid,
    /// The merge needs shared memory or registers that are not there.
    Resources,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Refusal::NoLoop => {
                "the first loop is not a `for` with a constant step and no `break`, outside all branches"
            }
            Refusal::Effects => "the kernel writes memory in or before the loop, or returns from within it",
            Refusal::Log => "the kernel prints or asserts",
            Refusal::State => {
                "the loop carries something other than sums, extremes, an argmax or an online softmax"
            }
            Refusal::Lists => "the kernel takes a list of tensors",
            Refusal::Grid => "the grid has too many programs",
            Refusal::Resources => "merging the parts would pass the card's limits",
        })
    }
}

/// A kernel whose first loop can be split.
pub struct Splittable {
    kernel: Kernel,
    repeat: InstId,
    /// One for each value that the loop carries.
    merges: Vec<Merge>,
}

/// How the parts' states are merged.
#[derive(Clone, Copy)]
pub struct Merging {
    /// 1, or a power of two up to [`Splittable::most_slices`].
    pub slices: usize,
    /// A block loads so many states, or slices of them, at once.
    pub batch: usize,
}

/// A kernel that runs [`Tasks`].
pub struct Split {
    /// It is optimised. After its own tensors it takes the counters, which are `u32` and must be zero, and
    /// then the workspace: for each of `state`, a dense tensor of [`Tasks::rows`] such tiles.
    pub kernel: Kernel,
    /// What a part hands on.
    pub state: Vec<Type>,
}

impl Splittable {
    /// Examines a kernel as it was traced.
    pub fn of(traced: &Kernel) -> Result<Result<Splittable, Refusal>> {
        if let Err(refusal) = check_outline(traced) {
            return Ok(Err(refusal));
        }
        let kernel = optimize::contract(traced)?;
        let found = first_loop(&kernel).and_then(|it| Ok((it, state::merges(&kernel, it)?)));
        Ok(found.map(|(repeat, merges)| Splittable { kernel, repeat, merges }))
    }

    /// The size of what the loop carries.
    pub fn state_bytes(&self) -> usize {
        let carried = self.kernel.insts[self.repeat].results.iter();
        carried.map(|&it| self.kernel.ty(it).count() * self.kernel.elem(it).bytes()).sum()
    }

    /// In how many slices the merge and the code after it can run. That takes a loop of sums.
    pub fn most_slices(&self) -> Result<usize> {
        let are_sums = self.merges.iter().all(|it| *it == Merge::Fold(BinaryOp::Add));
        let mut slices = if are_sums { MAX_SLICES } else { 1 };
        while slices > 1 && build::split(self, Merging { slices, batch: 1 })?.is_none() {
            slices /= 2;
        }
        Ok(slices)
    }

    /// The split kernel.
    pub fn split(&self, merging: Merging) -> Result<Split> {
        let refused = || Error::Internal { pass: "split", message: "too many slices".into() };
        let Split { kernel, state } = build::split(self, merging)?.ok_or_else(refused)?;
        Ok(Split { kernel: optimize::finish(&optimize::simplify(&kernel)?)?, state })
    }
}

/// What can be seen before the kernel is simplified.
fn check_outline(kernel: &Kernel) -> Result<(), Refusal> {
    let (mut has_loop, mut has_log) = (false, false);
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        has_loop |= inst.op == Op::For;
        has_log |= matches!(inst.op, Op::Print { .. } | Op::Assert { .. });
    });
    match (has_loop, has_log) {
        (false, _) => Err(Refusal::NoLoop),
        (true, true) => Err(Refusal::Log),
        (true, false) => Ok(()),
    }
}

/// Every part repeats what comes before the loop, so that must leave no trace.
fn first_loop(kernel: &Kernel) -> Result<InstId, Refusal> {
    let mut writes = false;
    for &id in &kernel.regions[Kernel::BODY].insts {
        let (inst, mut loops, mut exits) = (&kernel.insts[id], false, false);
        let mut note = |op: &Op| {
            loops |= matches!(op, Op::For | Op::While);
            exits |= *op == Op::Exit;
            writes |= matches!(op, Op::Store(_) | Op::Atomic { .. } | Op::InlinePtx { .. });
        };
        note(&inst.op);
        inst.regions.iter().for_each(|&it| kernel.walk(it, &mut |_, inner| note(&inner.op)));
        if !loops || inst.op.has_scalar_region() {
            continue;
        }
        let step = inst.args.get(2).and_then(|&step| kernel.constant(step)?.as_int());
        return match step.filter(|step| inst.op == Op::For && (1..1 << 30).contains(step)) {
            None => Err(Refusal::NoLoop),
            Some(_) if writes || exits => Err(Refusal::Effects),
            Some(_) => Ok(id),
        };
    }
    Err(Refusal::NoLoop)
}

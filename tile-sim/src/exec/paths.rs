//! Where the lanes of a warp are, when branches have split them.
//!
//! The path with the lowest instruction index runs first and paths merge when they meet, which
//! reconverges structured code at the earliest point. An instruction that needs more lanes than
//! have arrived waits for them, so other layouts of the code work too.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    /// Stepping aside until the block's next round, so that what it polls for can happen.
    Yielded,
    /// At an instruction that needs these lanes too.
    Awaiting(u32),
    /// At an instruction that waits for other warps, which it tries again in the next round.
    Blocked,
    AtBarrier,
    Exited,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Path {
    pub pc: usize,
    pub lanes: u32,
    pub state: State,
}

impl Path {
    fn can_merge(&self) -> bool {
        !matches!(self.state, State::AtBarrier | State::Exited)
    }
}

/// The lanes of a warp that are not running at the moment.
#[derive(Default)]
pub(super) struct Paths {
    paths: Vec<Path>,
    /// The lanes that exist and have not exited.
    pub live: u32,
}

impl Paths {
    pub fn reset(&mut self, lanes: u32) {
        self.paths.clear();
        self.live = lanes;
        self.park(0, lanes, State::Ready);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter()
    }

    pub fn park(&mut self, pc: usize, lanes: u32, state: State) {
        if lanes == 0 {
            return;
        }
        if state == State::Exited {
            // Lanes that waited for these need not any longer.
            self.live &= !lanes;
            self.resume(|state| matches!(state, State::Awaiting(_)), 0);
        }
        self.paths.push(Path { pc, lanes, state });
    }

    /// Makes the paths in the chosen states ready, `skip` instructions further on.
    pub fn resume(&mut self, chosen: impl Fn(State) -> bool, skip: usize) {
        for path in self.paths.iter_mut().filter(|path| chosen(path.state)) {
            (path.pc, path.state) = (path.pc + skip, State::Ready);
        }
    }

    /// Removes the path to run next, merged with all others at its instruction.
    pub fn take_next(&mut self) -> Option<(usize, u32)> {
        let ready = self.paths.iter().filter(|path| path.state == State::Ready);
        let pc = ready.map(|path| path.pc).min()?;
        let merged = self.paths.extract_if(.., |path| path.pc == pc && path.can_merge());
        Some((pc, merged.fold(0, |lanes, path| lanes | path.lanes)))
    }

    /// The first instruction after `pc` at which a running path would meet another.
    pub fn next_meeting(&self, pc: usize) -> usize {
        let ahead = self.paths.iter().filter(|path| path.pc > pc && path.can_merge());
        ahead.map(|path| path.pc).min().unwrap_or(usize::MAX)
    }
}

//! Launches a kernel whose first loop is split among blocks. `tile_ir::split` says what that takes.

use crate::backend::entry::Grid;
use crate::backend::execute::Job;
use crate::backend::operands::{Operands, Tensor};
use crate::backend::program::Code;
use crate::device::stream::SIMULATED_RESIDENT_BLOCKS;
use crate::memory::buffer::ALIGN_BYTES;
use crate::tensor::layout::Layout;
use tile_codegen::{Facts, IntFacts, TensorFacts};
use tile_ir::split::{MAX_SIDE, MAX_SPLIT_PROGRAMS, MAX_TASKS, Tasks};
use tile_ir::{Constant, ElemType, Type};

/// Whether the programs of a grid are few enough to be split.
#[inline]
pub(crate) fn fits(grid: [u64; 3]) -> bool {
    grid.iter().all(|&side| side < MAX_SIDE as u64)
        && grid.iter().product::<u64>() <= MAX_TASKS as u64 / 2
}

/// The programs before the last wave, on a card that holds this many blocks at once.
pub(crate) fn whole_programs(programs: u64, resident: u64) -> u64 {
    let wave = resident.clamp(1, MAX_SPLIT_PROGRAMS as u64);
    (programs - 1) / wave * wave
}

/// Whether all parts of the programs that are split run at once.
#[inline]
pub(crate) fn is_one_wave(programs: u64, parts: u64, wave: u64) -> bool {
    (programs - whole_programs(programs, wave)) * parts <= wave
}

/// Adds the facts that hold of a split kernel's own operands in every launch.
pub(crate) fn add_facts(facts: &mut Facts, state: &[Type]) {
    facts.workspace_start = Some(facts.tensors.len());
    for tensor in irregular_workspace(state) {
        // An export allocates the workspace at each launch, and encodes no tensor map for it.
        facts.tensors.push(TensorFacts { mappable: false, ..tensor.facts() });
    }
    for scalar in scalars(IRREGULAR) {
        facts.scalars.push(IntFacts::of_scalar(scalar));
    }
}

/// A launch of which no more is true than of any other.
const IRREGULAR: Tasks = Tasks { grid: [3; 3], whole: 3, parts: 3 };

/// The tensors in its workspace. Every workspace has their strides.
pub(crate) fn irregular_workspace(state: &[Type]) -> impl Iterator<Item = Tensor> {
    workspace(state, IRREGULAR.rows(), 0)
}

pub(crate) struct SplitLaunch<'a> {
    tasks: Tasks,
    state: &'a [Type],
}

impl<'a> SplitLaunch<'a> {
    #[inline]
    pub(crate) fn of(job: &Job<'a>) -> Option<Self> {
        let state = job.program.split_state.as_deref()?;
        let resident = match &job.program.code {
            Code::Cuda { function, .. } => function.resident,
            _ => SIMULATED_RESIDENT_BLOCKS,
        };
        let whole = match job.parts {
            1 => job.programs(),
            _ => whole_programs(job.programs(), resident as u64),
        };
        Some(SplitLaunch { tasks: Tasks { grid: job.grid, whole, parts: job.parts }, state })
    }

    pub(crate) fn workspace_bytes(&self) -> usize {
        let last = workspace(self.state, self.tasks.rows(), 0).last();
        last.map_or(0, |it| it.address_of(it.layout.len()) as usize)
    }

    /// All the operands of the launch, and its grid. Without a workspace, no program is split.
    pub(crate) fn bind(&self, own: &Operands, address: Option<u64>) -> (Operands, Grid) {
        let (mut operands, mut tasks) = (own.clone(), self.tasks);
        if address.is_none() {
            tasks.whole += tasks.split_programs();
        }
        operands.tensors.extend(workspace(self.state, tasks.rows(), address.unwrap_or(0)));
        operands.scalars.extend(scalars(tasks));
        (operands, Grid::Tasks(tasks.count()))
    }
}

fn scalars(tasks: Tasks) -> [Constant; 5] {
    tasks.scalars().map(|value| Constant::int(ElemType::I64, value.into()))
}

/// The tensors in a workspace at this address. The counters come first and are always equally many, so one
/// workspace serves all kernels.
fn workspace(state: &[Type], rows: u64, address: u64) -> impl Iterator<Item = Tensor> {
    let counters = Type::new(ElemType::U32, &[if rows == 0 { 0 } else { MAX_SPLIT_PROGRAMS }]);
    let tiles = state.iter().map(move |ty| {
        let shape = [rows as usize].into_iter().chain(ty.shape.iter().copied()).collect();
        Type { elem: ty.elem, shape }
    });
    [counters].into_iter().chain(tiles).scan(address, |next, Type { elem, shape }| {
        let layout = Layout::dense(&shape, elem.bytes());
        let tensor = Tensor { base: *next, layout, elem, mutable: true, fixed_axes: 0 };
        *next += (layout.len() * elem.bytes()).next_multiple_of(ALIGN_BYTES) as u64;
        Some(tensor)
    })
}

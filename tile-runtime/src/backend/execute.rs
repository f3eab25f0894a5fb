//! Hands a program to its device, and reads back what it printed and asserted.

use crate::backend::entry::{self, Grid};
use crate::backend::operands::{Operands, Tensor};
use crate::backend::program::{Code, Program};
use crate::backend::split::SplitLaunch;
use crate::cuda::{Dispatch, MAP_WORDS, MapShape, Params};
use crate::device::stream::{Engine, SIMULATED_RESIDENT_BLOCKS, SimSettings};
use crate::error::fail;
use crate::memory::buffer::Buffer;
use crate::memory::claim::Claim;
use crate::memory::workspace;
use crate::tensor::layout::Layout;
use crate::tensor::transfer::read_elements;
use crate::{Error, ErrorKind, Result, Stream};
use std::ops::Range;
use std::sync::Arc;
use tile_codegen::Output;
use tile_ir::debug::Log;
use tile_sim::{Counters, FaultKind, Memory, Module, Region};

/// A program, and the grid to run it on.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub(crate) program: &'a Program,
    pub(crate) grid: [u64; 3],
    /// Into how many parts it splits each program of the last wave, if the program is one that does.
    pub(crate) parts: u64,
    /// The address of a workspace of its own for that. Otherwise it takes its stream's.
    pub(crate) workspace: Option<u64>,
}

/// What an ordinary launch neither asks for nor gets.
#[derive(Default)]
pub(crate) struct Extras {
    /// The programs to run, where the device can run only some.
    pub(crate) part: Option<Range<u64>>,
    /// Takes what would go to standard output.
    pub(crate) printed: Option<String>,
    /// Set by the simulator.
    pub(crate) counters: Option<Box<Counters>>,
}

impl<'a> Job<'a> {
    pub(crate) fn new(program: &'a Program, grid: [u64; 3]) -> Self {
        Job { program, grid, parts: 1, workspace: None }
    }

    /// Whether both run the same code in the same way.
    pub(crate) fn is_same(&self, other: &Job) -> bool {
        std::ptr::eq(self.program, other.program)
            && (self.grid, self.parts) == (other.grid, other.parts)
    }

    pub(crate) fn programs(&self) -> u64 {
        self.grid.into_iter().product()
    }

    /// Runs it. If it has a log, this also waits, prints, and reports a failed assertion.
    ///
    /// # Safety
    /// The program was built for this stream's device and for the facts of these operands, whose
    /// memory the caller has claimed for the stream. The program outlives the work.
    #[inline]
    pub(crate) unsafe fn run(
        &self,
        stream: &Stream,
        operands: &mut Operands,
        extras: &mut Extras,
    ) -> Result<()> {
        let Some(log) = &self.program.log else {
            // SAFETY: the caller's promise.
            return unsafe { self.submit(stream, operands, extras) };
        };
        let buffer = open_log(log, stream)?;
        operands.tensors.push(Tensor::log(log, buffer.address));
        // SAFETY: the caller's promise. This stream is the log's writer, since it cleared it.
        let ran = unsafe { self.submit(stream, operands, extras) };
        operands.tensors.pop();

        // What was printed before a fault helps to find it, so the log is read in any case.
        let read = |start, words| read_elements::<u64>(&buffer, &Layout::flat(start, words));
        let grid = self.grid;
        let checked = read(0, log.header_words()).and_then(|header| {
            let text = log.text(&header, &read(header.len(), log.record_words(&header))?, grid);
            match &mut extras.printed {
                Some(printed) => printed.push_str(&text),
                None => print!("{text}"),
            }
            log.failure(&header, grid).map_or(Ok(()), |failure| fail!(Assertion, "{failure}"))
        });
        ran.and(checked)
    }

    /// Runs it, or on a GPU queues it.
    ///
    /// # Safety
    /// As for [`Job::run`], with the log among the operands if there is one.
    #[inline]
    pub(crate) unsafe fn submit(
        &self,
        stream: &Stream,
        operands: &Operands,
        extras: &mut Extras,
    ) -> Result<()> {
        self.upload_table(stream, operands)?;
        let Some(plan) = SplitLaunch::of(self) else {
            // SAFETY: the caller's promise.
            return unsafe { self.launch(stream, operands, Grid::Programs(self.grid), extras) };
        };
        let mut launch = |address| {
            let (operands, grid) = plan.bind(operands, address);
            // SAFETY: the caller's promise. The workspace is large enough, and is claimed.
            unsafe { self.launch(stream, &operands, grid, extras) }
        };
        if self.workspace.is_some() || self.parts == 1 {
            return launch(self.workspace);
        }
        let workspace = workspace::of_stream(stream, plan.workspace_bytes())?;
        let _claim = Claim::new(stream.queue(), workspace.iter().map(|it| (&**it, true)))?;
        launch(workspace.as_ref().map(|it| it.address))
    }

    /// # Safety
    /// As for [`Job::submit`], with all the operands that the program takes.
    #[inline]
    unsafe fn launch(
        &self,
        stream: &Stream,
        operands: &Operands,
        grid: Grid,
        extras: &mut Extras,
    ) -> Result<()> {
        // SAFETY: the caller's promise. The members of lists are among the operands' memory.
        unsafe {
            match (&self.program.code, &stream.engine) {
                (Code::Cuda { output, function }, Engine::Cuda(owner)) => {
                    entry::launch(function, output, operands, grid, &owner.0)
                }
                (Code::Cpu(code), Engine::Cpu { checks, .. }) => {
                    code.run(self.grid, extras.part.clone(), operands, *checks)
                }
                (Code::Sim { output, module, tensor_names }, Engine::Sim(settings)) => {
                    let memory = sim_memory(operands, tensor_names);
                    simulate((output, module), grid, settings, operands, &memory, extras)
                }
                _ => fail!(Internal, "a kernel was built for another device than {}", stream.id()),
            }
        }
    }

    /// Gives the table of the operands' lists, if the program reads one.
    #[inline]
    pub(crate) fn upload_table<'o>(
        &self,
        stream: &Stream,
        operands: &'o Operands,
    ) -> Result<Option<&'o Arc<Buffer>>> {
        let lists = operands.lists.as_ref().filter(|_| self.program.output().is_some());
        lists.map(|lists| lists.upload(stream)).transpose()
    }

    /// Its launch on a GPU, if it was built for one.
    pub(crate) fn dispatch(&self, operands: &Operands) -> Option<Result<Dispatch<'a>>> {
        let Code::Cuda { output, function } = &self.program.code else { return None };
        let split = SplitLaunch::of(self).map(|plan| plan.bind(operands, self.workspace));
        Some(match &split {
            Some((operands, grid)) => entry::dispatch(function, output, operands, *grid),
            None => entry::dispatch(function, output, operands, Grid::Programs(self.grid)),
        })
    }
}

fn simulate(
    (output, module): (&Output, &Module),
    grid: Grid,
    settings: &SimSettings,
    operands: &Operands,
    memory: &Memory,
    extras: &mut Extras,
) -> Result<()> {
    let mut params = Params::new();
    entry::params(output, operands, grid, sim_tensor_map, &mut params)?;
    let params = params.into_iter().flat_map(u64::to_le_bytes);
    let blocks = entry::blocks(output, grid, SIMULATED_RESIDENT_BLOCKS);
    let block = [output.threads as u32, 1, 1];
    let mut launch = tile_sim::Launch::new(blocks, block, Vec::from_iter(params));
    launch.shared_bytes = output.shared_bytes as u32;
    launch.blocks = extras.part.clone();
    launch.step_limit = settings.step_limit;
    launch.tolerate_global_write_races = settings.duplicate_stores;
    let counters = module.launch(&output.entry, &launch, memory).map_err(sim_error)?;
    extras.counters = Some(Box::new(counters));
    Ok(())
}

/// An empty log, whose writer is this stream.
pub(crate) fn open_log(log: &Log, stream: &Stream) -> Result<Buffer> {
    Buffer::zeroed(stream, log.words() * size_of::<u64>())
}

/// Each tensor's own bytes and no others, so that the simulator reports an access beside a view.
///
/// # Safety
/// The operands' memory is on the host, and is claimed for as long as the result is used.
unsafe fn sim_memory<'m>(operands: &Operands, names: &[String]) -> Memory<'m> {
    let mut memory = Memory::new();
    for (slot, tensor) in operands.memory() {
        let (layout, span) = (&tensor.layout, tensor.layout.span());
        if span.is_empty() {
            continue;
        }
        let (start, size) = (tensor.address_of(span.start), tensor.elem.bytes());
        let axes = layout.shape().iter().zip(layout.strides());
        let axes = axes.map(|(&extent, &stride)| (extent as u64, stride));
        let view = tile_sim::View::new(tensor.address() - start, size as u32, axes);
        // SAFETY: the caller's promise, and a layout's span lies in its buffer.
        let region =
            unsafe { Region::from_raw(start, start as *mut u8, span.len() * size, tensor.mutable) };
        memory.add(region.with_view(view).with_name(slot.name(&names[slot.tensor])));
    }
    if let Some((lists, start)) =
        operands.lists.as_ref().and_then(|it| Some((it, it.table_address()?)))
    {
        // SAFETY: the operands own the table, which has this size, and nothing writes it any more.
        let table =
            unsafe { Region::from_raw(start, start as *mut u8, lists.table_bytes(), false) };
        memory.add(table.with_name("the table of lists"));
    }
    memory
}

fn sim_tensor_map(shape: &MapShape) -> Result<[u64; MAP_WORDS]> {
    let MapShape { address, elem_bytes, rank, extents, strides_bytes, box_sizes, .. } = *shape;
    let swizzle = tile_sim::Swizzle::from_bytes(shape.swizzle_bytes);
    let swizzle =
        swizzle.ok_or_else(|| ErrorKind::Internal.error("a tensor map has no such swizzle"))?;
    let map = tile_sim::TensorMap::new(
        address,
        elem_bytes,
        &extents[..rank],
        &strides_bytes[1..rank],
        &box_sizes[..rank],
        swizzle,
    );
    let bytes = map.map_err(sim_error)?.rounding_to_tf32(shape.rounds_to_tf32).encode();
    Ok(std::array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word])))
}

fn sim_error(fault: tile_sim::Fault) -> Error {
    let remedy = match fault.kind {
        FaultKind::StepLimit => {
            "\nIf the kernel does end, raise TILE_STEP_LIMIT or call `Device::with_step_limit`."
        }
        FaultKind::GlobalRace => {
            "\nIf a store repeats an index on purpose, call `Device::with_duplicate_stores`."
        }
        _ => "",
    };
    ErrorKind::Fault.error(format_args!("{fault}{remedy}"))
}

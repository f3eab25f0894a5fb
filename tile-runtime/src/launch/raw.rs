//! Runs a bare [`Kernel`] on bytes, on any device and past every cache. It is for Tile's own tests.

use crate::backend::execute::{Extras, Job};
use crate::backend::operands::{Operands, Tensor};
use crate::backend::program::Program;
use crate::compile::variant::Variant;
use crate::device::capture;
use crate::error::fail;
use crate::kernel::call;
use crate::knobs::Knobs;
use crate::memory::buffer::Buffer;
use crate::memory::claim::Claim;
use crate::tensor::layout::Layout;
use crate::{Result, Stream};
use tile_codegen::{Options, Output};
use tile_ir::{Constant, Extent, Id, Kernel, MAX_RANK, TensorParam};
use tile_sim::Counters;

/// A kernel's arguments, each list in the order of its signature.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// The compiler's options.
    pub options: Options,
    /// The programs on each axis. With `None` the kernel's own grid decides.
    pub grid: Option<[usize; 3]>,
    /// The value of each `Dim`.
    pub extents: Vec<usize>,
    /// The bits of each scalar.
    pub scalars: Vec<u64>,
    /// Where each tensor is.
    pub tensors: Vec<View>,
    /// Into how many parts to split the last wave's first loop, if that can be. It is never split with 0.
    pub splits: usize,
    /// Leaves out `tile_ir::optimize`.
    pub unoptimized: bool,
}

/// A tensor in one of the buffers, each of which starts at an address aligned to 256 bytes.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// The position of its buffer.
    pub buffer: usize,
    /// Of element 0, in elements.
    pub offset: usize,
    /// Of each axis, in elements.
    pub strides: Vec<i64>,
}

/// What a run gives besides its buffers.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The code, unless the device is the CPU or the grid is empty.
    pub output: Option<Output>,
    /// What a simulator counted.
    pub counters: Option<Counters>,
    /// What the kernel printed.
    pub printed: String,
}

/// Uploads the buffers, compiles and runs the kernel, and downloads them again. A view that leaves
/// its buffer is an error. Results are unspecified if a mutable view overlaps another or itself.
pub fn run(
    stream: &Stream,
    kernel: &Kernel,
    launch: &Launch,
    buffers: &mut [Vec<u8>],
) -> Result<Report> {
    match load(stream, kernel, launch, buffers)? {
        Some(mut loaded) => loaded.run(buffers, || Ok(())),
        None => Ok(Report::default()),
    }
}

/// A compiled kernel with device memory for its buffers.
pub struct Loaded<'a> {
    stream: &'a Stream,
    program: Program,
    grid: [u64; 3],
    parts: u64,
    operands: Operands,
    memory: Vec<Buffer>,
    lengths: Vec<usize>,
}

/// Compiles a kernel for buffers as long as these, to run many times. An empty grid gives `None`.
pub fn load<'a>(
    stream: &'a Stream,
    kernel: &Kernel,
    launch: &Launch,
    buffers: &[Vec<u8>],
) -> Result<Option<Loaded<'a>>> {
    capture::refuse_in_capture("a bare kernel")?;
    Knobs { splits: launch.splits, ..Knobs::of_options(&launch.options) }.check()?;
    tile_ir::verify(kernel)?;
    let signature = &kernel.signature;
    let wanted = [signature.dims.len(), signature.scalars.len(), signature.tensors.len()];
    let given = [launch.extents.len(), launch.scalars.len(), launch.tensors.len()];
    if wanted != given {
        fail!(Argument, "expected {wanted:?} extents, scalars and tensors, and found {given:?}");
    }

    let lengths: Vec<usize> = buffers.iter().map(Vec::len).collect();
    let memory =
        lengths.iter().map(|&len| Buffer::allocate(stream, len)).collect::<Result<Vec<_>>>()?;
    let mut operands = Operands { dims: launch.extents[..].into(), ..Operands::default() };
    for ((_, param), &bits) in signature.scalars.iter().zip(&launch.scalars) {
        operands.scalars.push(Constant::from_bits(param.elem, bits));
    }
    for ((_, param), view) in signature.tensors.iter().zip(&launch.tensors) {
        let layout = layout(param, view, &launch.extents, buffers)?;
        let base = memory[view.buffer].address;
        let fixed = param.axes.iter().rev().take_while(|axis| matches!(axis, Extent::Fixed(_)));
        let (elem, mutable, fixed_axes) = (param.elem, param.mutable, fixed.count() as u8);
        operands.tensors.push(Tensor { base, layout, elem, mutable, fixed_axes });
    }

    let variant = Variant::new(kernel.clone(), operands.facts(), launch.options)?;
    let Some(grid) = variant.grid(launch.grid, &operands.dims)? else {
        return Ok(None);
    };
    let variant = variant.fitted(&operands.dims, grid);
    let sized = variant.grid(None, &operands.dims)?.unwrap_or_default();
    if (0..3).any(|axis| kernel.grid[axis].is_some() && grid[axis] > sized[axis]) {
        fail!(Argument, "the grid {grid:?} is larger than the kernel's own, which is {sized:?}");
    }
    let parts = call::parts(&variant, launch.splits.max(1), stream, &operands, grid)?;
    // Test kernels are small, and should have their merges sliced all the same.
    let slices = |_: &_| (parts.count as usize - 1).next_power_of_two();
    let variant = if parts.count > 1 {
        variant.split_in_slices(grid, slices)?.unwrap_or(&variant)
    } else {
        &variant
    };
    let optimized = if launch.unoptimized { variant.lower() } else { variant.optimize() };
    let program = variant.load(optimized?, &stream.engine)?;
    Ok(Some(Loaded { stream, program, grid, parts: parts.count, operands, memory, lengths }))
}

impl Loaded<'_> {
    /// Uploads the buffers, calls `before_launch`, runs the kernel, and downloads them again.
    pub fn run(
        &mut self,
        buffers: &mut [Vec<u8>],
        before_launch: impl FnOnce() -> Result<()>,
    ) -> Result<Report> {
        let Loaded { stream, program, grid, parts, operands, memory, lengths } = self;
        if !buffers.iter().map(Vec::len).eq(lengths.iter().copied()) {
            fail!(Argument, "the kernel was loaded for buffers of {lengths:?} bytes");
        }
        for (buffer, bytes) in memory.iter().zip(&*buffers) {
            // SAFETY: the bytes are the whole buffer.
            unsafe { buffer.open(true)?.write(0, bytes) }?;
        }
        before_launch()?;

        let mut extras = Extras { printed: Some(String::new()), ..Extras::default() };
        let claim = Claim::new(stream.queue(), memory.iter().map(|buffer| (buffer, true)))?;
        // SAFETY: the program was built for these operands, which lie in the claimed buffers. The
        // stream is waited for before the program is dropped.
        let ran = unsafe {
            Job { parts: *parts, ..Job::new(program, *grid) }.run(stream, operands, &mut extras)
        };
        drop(claim);
        ran.and(stream.synchronize())?;

        for (buffer, bytes) in memory.iter().zip(buffers) {
            // SAFETY: the bytes are the whole buffer.
            unsafe { buffer.open(false)?.read(0, bytes) }?;
        }
        Ok(Report {
            output: program.output().cloned(),
            counters: extras.counters.map(|counters| *counters),
            printed: extras.printed.unwrap_or_default(),
        })
    }
}

fn layout(
    param: &TensorParam,
    view: &View,
    extents: &[usize],
    buffers: &[Vec<u8>],
) -> Result<Layout> {
    let extent = |axis: &Extent| match *axis {
        Extent::Dim(dim) => extents[dim.index()],
        Extent::Fixed(extent) => extent,
    };
    let shape = Vec::from_iter(param.axes.iter().map(extent));
    if view.strides.len() != shape.len() || shape.len() > MAX_RANK || view.buffer >= buffers.len() {
        fail!(Argument, "`{}` has shape {shape:?}, which does not suit {view:?}", param.name);
    }
    Layout::dense(&shape, param.elem.bytes()).check()?;
    let (mut lowest, mut highest) = (view.offset as i128, view.offset as i128);
    for (&extent, &stride) in shape.iter().zip(&view.strides) {
        let reach = (extent as i128 - 1) * i128::from(stride);
        lowest = lowest.saturating_add(reach.min(0));
        highest = highest.saturating_add(reach.max(0));
    }
    if shape.contains(&0) {
        return Ok(Layout::of(0, &shape, &view.strides));
    }
    if lowest < 0 || highest >= (buffers[view.buffer].len() / param.elem.bytes()) as i128 {
        fail!(Argument, "`{}`, with shape {shape:?} and {view:?}, leaves its buffer", param.name);
    }
    Ok(Layout::of(view.offset, &shape, &view.strides))
}

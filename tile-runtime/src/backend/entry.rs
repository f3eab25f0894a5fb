//! What a compiled entry is launched with: its parameters, tensor maps among them, and its blocks.

use crate::Result;
use crate::backend::operands::Operands;
use crate::cuda::{Dispatch, Function, MAP_WORDS, MapShape, Params, Queue};
use crate::error::fail;
use tile_codegen::{MAX_BLOCKS, Output, Param, TensorMap};
use tile_ir::Id;

/// What the blocks of a launch run.
#[derive(Clone, Copy)]
pub(crate) enum Grid {
    Programs([u64; 3]),
    /// So many tasks of a split launch, which are ordered for waves that fill the card.
    Tasks(u64),
}

impl Grid {
    #[inline]
    fn sides(self) -> [u64; 3] {
        match self {
            Grid::Programs(sides) => sides,
            Grid::Tasks(count) => [count, 1, 1],
        }
    }
}

/// With so many waves of blocks, the card balances their work, and starting them costs little.
const UNEVEN_WAVES: u64 = 16;

impl MapShape {
    #[inline]
    fn of(map: &TensorMap, operands: &Operands) -> MapShape {
        let tensor = &operands.tensors[map.tensor.index()];
        let mut shape = MapShape {
            address: tensor.address(),
            elem_bytes: tensor.elem.bytes() as u32,
            swizzle_bytes: map.swizzle_bytes as u32,
            rounds_to_tf32: map.rounds_to_tf32,
            rank: map.axes.len(),
            ..MapShape::default()
        };
        for (at, (&axis, &size)) in map.axes.iter().zip(&map.sides).enumerate() {
            shape.extents[at] = tensor.layout.shape()[axis] as u64;
            // An axis of one position may have any stride, and a map needs an aligned one.
            let stride = if shape.extents[at] == 1 { 0 } else { tensor.layout.strides()[axis] };
            shape.strides_bytes[at] = stride as u64 * u64::from(shape.elem_bytes);
            shape.box_sizes[at] = size as u32;
        }
        shape
    }
}

/// Appends the parameters of a launch of this grid of programs.
#[inline]
pub(crate) fn params(
    output: &Output,
    operands: &Operands,
    grid: Grid,
    encode: impl Fn(&MapShape) -> Result<[u64; MAP_WORDS]>,
    words: &mut Params,
) -> Result<()> {
    for &param in &output.params {
        match param {
            Param::Map(index) => {
                words.extend_from_slice(&encode(&MapShape::of(&output.maps[index], operands))?)
            }
            Param::Address(id) => words.push(operands.tensors[id.index()].address()),
            Param::Stride(id, axis) => {
                words.push(operands.tensors[id.index()].layout.strides()[axis] as u64)
            }
            Param::Extent(id) => words.push(operands.dims[id.index()] as u64),
            Param::Scalar(id) => words.push(operands.scalars[id.index()].bits),
            Param::Table => match operands.lists.as_ref().and_then(|lists| lists.table_address()) {
                Some(address) => words.push(address),
                None => fail!(Internal, "the table of the lists has not been uploaded"),
            },
            Param::Members => {
                words.push(operands.lists.as_ref().map_or(0, |lists| lists.count() as u64))
            }
            Param::Programs(axis) => words.push(grid.sides()[axis]),
        }
    }
    Ok(())
}

/// The blocks that run a grid of programs, on a card that holds `resident` at once. The code was
/// compiled for the facts of this grid. `dispatch` in `export/launcher.c` does the same, but deals out uneven programs as others.
#[inline]
pub(crate) fn blocks(output: &Output, grid: Grid, resident: usize) -> [u32; 3] {
    let programs = || grid.sides().into_iter().product::<u64>();
    let mut blocks = if let (Grid::Tasks(count), Some(_)) = (grid, output.persistent) {
        [count.min(resident.max(1) as u64), 1, 1]
    } else if let Some(at_a_time) = output.persistent {
        let (tasks, resident) = (programs().div_ceil(at_a_time as u64), resident.max(1) as u64);
        // The fewest blocks that finish in the fewest waves. But each cluster may have a spare.
        let count = match output.cluster {
            _ if output.is_uneven => tasks.min(UNEVEN_WAVES * resident),
            1 => tasks.div_ceil(tasks.div_ceil(resident)),
            _ => resident.min(tasks * output.cluster as u64),
        };
        [count, 1, 1]
    } else if output.takes_grid() {
        // Rows of equal length, which leaves fewer spare blocks than there are rows.
        let rows = programs().div_ceil(MAX_BLOCKS[0]);
        let z = rows.div_ceil(MAX_BLOCKS[1]);
        let y = rows.div_ceil(z);
        [programs().div_ceil(y * z), y, z]
    } else {
        grid.sides()
    };
    blocks[0] = blocks[0].next_multiple_of(output.cluster as u64);
    blocks.map(|count| count as u32)
}

/// A function's launch on a grid of programs. `output` is what it was loaded from.
#[inline]
pub(crate) fn dispatch<'a>(
    function: &'a Function,
    output: &Output,
    operands: &Operands,
    grid: Grid,
) -> Result<Dispatch<'a>> {
    let mut words = Params::new();
    params(output, operands, grid, |map| function.context.tensor_map(map), &mut words)?;
    Ok(function.dispatch(blocks(output, grid, function.resident), words, output.maps.len()))
}

/// Queues what [`dispatch`] describes, without moving the parameters about.
///
/// # Safety
/// The operands are those that the function was compiled for. The function and the memory that
/// they describe stay alive, and at this queue's disposal, until the launch is done.
#[inline]
pub(crate) unsafe fn launch(
    function: &Function,
    output: &Output,
    operands: &Operands,
    grid: Grid,
    queue: &Queue,
) -> Result<()> {
    let mut words = Params::new();
    params(output, operands, grid, |map| function.context.tensor_map(map), &mut words)?;
    let blocks = blocks(output, grid, function.resident);
    // SAFETY: the caller's promise, and the parameters are those that `output` declares.
    unsafe { function.launch(blocks, &words, output.maps.len(), queue) }
}

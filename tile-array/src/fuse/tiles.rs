//! Picks tile sizes by rule, so that a first call compiles each kernel once and tunes nothing.

use super::lower::{Draft, Expr, Role};
use super::spec::{Axis, stages};
use crate::graph::Map;
use tile::dynamic::MathOp::{Exp, Ln, Rsqrt, Sigmoid, Tanh};
use tile::prelude::snug;
use tile::{Device, Target};

/// The bytes of its narrowest large array that an element-wise program takes.
const PROGRAM_BYTES: usize = 4096;
/// The side of a tile that is read along one axis and written along another.
const TRANSPOSED: usize = 64;
/// A row up to this long stays in registers, and is not read again for each pass.
const MAX_WHOLE_ROW: usize = 16384;
/// So does a longer one, with the most warps, if all that it loads has up to so many bytes.
const MAX_WHOLE_BYTES: usize = 128 << 10;
/// A tile's elements, times the simple operations on each.
const MAX_WORK: usize = 1 << 22;
/// So many programs come near to filling a card.
const MANY_PROGRAMS: usize = 96;

/// The variables that the grid runs over: first the tiled ones, and then the others from the innermost.
pub fn grid_order(axes: &[Axis]) -> Vec<usize> {
    let mut order = Vec::from_iter(
        (0..axes.len()).rev().filter(|&var| !matches!(axes[var].role, Role::Reduced | Role::Depth)),
    );
    order.sort_by_key(|&var| axes[var].tile == 1);
    order
}

/// The axes, the warps and the stages.
pub fn choose(draft: &Draft, device: &Device) -> (Vec<Axis>, usize, usize) {
    let mut axes = Vec::from_iter(draft.variables.iter().map(|it| Axis {
        role: it.role,
        tile: 1,
        is_whole: false,
    }));
    let with_role = |role| Vec::from_iter((0..axes.len()).filter(|&var| axes[var].role == role));
    let (parallel, reduced) = (with_role(Role::Parallel), with_role(Role::Reduced));
    let (warps, stages) =
        if let Some(&Expr::Dot(a, _)) = draft.exprs.iter().find(|it| matches!(it, Expr::Dot(..))) {
            product(draft, draft.tensors[a].elem.bytes(), device, &mut axes)
        } else if reduced.is_empty() {
            elementwise(draft, &parallel, &mut axes)
        } else {
            reduction(draft, &parallel, &reduced, &mut axes)
        };
    (axes, warps, stages)
}

/// For each tensor that follows the variables: its number of elements, and the variable along which they are closest.
fn contiguous(draft: &Draft) -> impl Iterator<Item = (usize, usize)> {
    draft.tensors.iter().filter(|it| it.follows).filter_map(|it| {
        let used = || (0..it.layout.shape.len()).filter(|&var| it.layout.strides[var] != 0);
        Some((
            used().map(|var| it.layout.shape[var]).product(),
            used().min_by_key(|&var| it.layout.strides[var].abs())?,
        ))
    })
}

fn side(draft: &Draft, var: usize, most: usize) -> usize {
    draft.variables[var].extent.next_power_of_two().min(most.max(1))
}

/// Whether it loads one array at three places or more.
fn is_stencil(draft: &Draft) -> bool {
    let loads = |of| {
        draft.exprs.iter().filter(move |it| matches!(it, Expr::Load(tensor, _) if *tensor == of))
    };
    (0..draft.tensors.len()).any(|tensor| loads(tensor).count() >= 3)
}

/// The longest row that stays in registers between passes.
fn longest_whole_row(draft: &Draft, along: usize) -> usize {
    let bytes = draft.exprs.iter().map(|expr| match expr {
        Expr::Load(at, _) => Some(&draft.tensors[*at])
            .filter(|it| !it.follows || it.layout.strides[along] != 0)
            .map_or(0, |it| it.elem.bytes().max(2)),
        _ => 0,
    });
    MAX_WHOLE_ROW.max(MAX_WHOLE_BYTES / bytes.sum::<usize>().max(2)).min(most_elements(draft))
}

/// The largest tile whose code, which has no loop over its elements, is not too long.
fn most_elements(draft: &Draft) -> usize {
    let work = draft.exprs.iter().map(|expr| match expr {
        Expr::Map(Map::Math(Exp | Ln | Rsqrt | Sigmoid | Tanh), ..) => 16,
        Expr::Map(Map::Math(_) | Map::Function(_), ..) => 64,
        _ => 1,
    });
    (MAX_WORK / work.sum::<usize>()).max(512)
}

fn elementwise(draft: &Draft, parallel: &[usize], axes: &mut [Axis]) -> (usize, usize) {
    let whole: usize = draft.variables.iter().map(|it| it.extent).product();
    let bytes = draft.tensors.iter().map(|it| it.elem.bytes()).min().unwrap_or(4).clamp(2, 4);
    // Loads with bounds of their own are a stencil's or a gather's, which gain from more rows.
    let has_bounds = draft.tensors.iter().any(|it| !it.follows);
    let count = PROGRAM_BYTES / bytes;
    let is_long_and_unaligned = |var: usize| {
        let extent = draft.variables[var].extent;
        extent >= 4 * count && !(extent * bytes).is_multiple_of(16)
    };
    match *parallel {
        [] => return (1, 1),
        [only] => axes[only].tile = count,
        [.., second, last] => match contiguous(draft)
            .find(|&(len, var)| len * 4 >= whole && var != last)
        {
            Some((_, other)) => {
                axes[last].tile = side(draft, last, TRANSPOSED);
                axes[other].tile = side(
                    draft,
                    other,
                    TRANSPOSED * TRANSPOSED
                        / axes[last].tile
                        / if axes[last].tile < TRANSPOSED { 2 } else { 1 },
                );
                return (8, 1);
            }
            // Each row of a tile peels its unaligned ends, so without a stencil's reuse one long row is best.
            None if has_bounds && !is_stencil(draft) && is_long_and_unaligned(last) => {
                axes[last].tile = count;
                return (4, 1);
            }
            None => {
                axes[last].tile = side(draft, last, if has_bounds { 256 } else { count / 2 });
                axes[second].tile =
                    side(draft, second, count * if has_bounds { 2 } else { 1 } / axes[last].tile);
            }
        },
    }
    (if has_bounds { 8 } else { 4 }, 1)
}

fn reduction(
    draft: &Draft,
    parallel: &[usize],
    reduced: &[usize],
    axes: &mut [Axis],
) -> (usize, usize) {
    let fastest = contiguous(draft).max_by_key(|it| it.0).map_or(axes.len() - 1, |it| it.1);
    let longest = reduced.iter().copied().max_by_key(|&var| draft.variables[var].extent);
    let along = Some(fastest).filter(|it| reduced.contains(it)).or(longest).unwrap_or_default();
    let len = draft.variables[along].extent;
    let is_full = |&tensor: &usize| draft.tensors[tensor].layout.strides[along] != 0;
    let takes_passes =
        draft.writes.iter().map(|it| &it.tensor).any(is_full) || stages(&draft.exprs).contains(&2);
    // A kernel that loops may compute each element in several passes.
    let looped = |usual: usize| usual.min(1 << (most_elements(draft) / 2).ilog2());
    if parallel.contains(&fastest) {
        // Narrower tiles give each multiprocessor a program or two.
        let results: usize = parallel.iter().map(|&var| draft.variables[var].extent).product();
        let most =
            if takes_passes { 32 } else { (results / 256).next_power_of_two().clamp(32, 128) };
        axes[fastest].tile = side(draft, fastest, most);
        axes[along].tile = side(draft, along, looped(8192) / axes[fastest].tile);
        return (8, 3);
    }
    let is_whole = reduced.len() == 1
        && !parallel.is_empty()
        && len <= if takes_passes { longest_whole_row(draft, along) } else { 2048 };
    axes[along].is_whole = is_whole;
    axes[along].tile = match len {
        _ if is_whole => snug(len),
        // Few sizes serve all lengths of a whole array.
        _ if parallel.is_empty() && reduced.len() == 1 => {
            looped(if len <= 1 << 20 { 2048 } else { 16384 })
        }
        _ => side(draft, along, looped(4096)),
    };
    let mut count = axes[along].tile.next_power_of_two();
    if let Some(&rows) = parallel.last() {
        axes[rows].tile = side(draft, rows, 2048 / count);
        count *= axes[rows].tile;
    }
    let warps = if is_whole && len > MAX_WHOLE_ROW { 32 } else { (count / 512).clamp(4, 16) };
    (warps, if is_whole { 1 } else { 3 })
}

fn product(draft: &Draft, bytes: usize, device: &Device, axes: &mut [Axis]) -> (usize, usize) {
    let extent = |role| {
        draft.variables.iter().filter(|it| it.role == role).map(|it| it.extent).product::<usize>()
    };
    let (batch, m, n) = (extent(Role::Parallel), extent(Role::Rows), extent(Role::Columns));
    let has_room = matches!(device.target(), Some(Target::Sm90 | Target::Sm100));
    // Rows, columns, depth, warps and stages, from the largest.
    let choices: &[[usize; 5]] = match bytes {
        1 | 2 if has_room && draft.tensors.len() <= 6 => {
            &[[128, 256, 64, 8, 4], [128, 128, 64, 8, 4], [64, 64, 64, 4, 4]]
        }
        1 | 2 => &[[128, 128, 32, 8, 4], [64, 64, 64, 4, 4]],
        4 => &[[128, 128, 16, 8, 3], [64, 64, 16, 4, 3], [32, 32, 32, 4, 3]],
        _ => &[[64, 64, 16, 4, 3], [32, 32, 16, 4, 3]],
    };
    let fills = |it: &&[usize; 5]| {
        m >= it[0] && n >= it[1] && batch * m.div_ceil(it[0]) * n.div_ceil(it[1]) >= MANY_PROGRAMS
    };
    let &[rows, columns, depth, warps, stages] =
        choices.iter().find(fills).unwrap_or(&choices[choices.len() - 1]);
    for (var, axis) in axes.iter_mut().enumerate() {
        axis.tile = match axis.role {
            Role::Rows => side(draft, var, rows).max(16),
            Role::Columns => side(draft, var, columns).max(16),
            Role::Depth => side(draft, var, depth).max(16) * if bytes == 1 { 2 } else { 1 },
            _ => 1,
        };
    }
    (warps, stages)
}

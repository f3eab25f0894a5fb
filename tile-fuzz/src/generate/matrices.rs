//! The tensors that a loop reads block by block: the operands of its dots, and scales and biases.

use super::arguments::Data;
use super::sweeps::{Cursor, Sweep};
use super::tables::Rows;
use super::{Generator, Scale};
use crate::Feature;
use tile_ir::{BinaryOp::*, ElemType::*, *};

/// A matrix in memory, of which a loop takes one block in each iteration.
pub(super) struct Matrix {
    pub sweep: Sweep,
    tensor: TensorId,
    planes: Planes,
    /// The block's shape as it is loaded.
    shape: Shape,
    /// The axis of that shape along which the loop moves.
    moving: usize,
    transposed: bool,
    /// Where the block starts on the other axis, unless `routed` gives its indices there.
    start: Value,
    routed: Option<Rows>,
}

/// The meaning of a tensor's first axis, if it has one more than its blocks.
#[derive(Clone, Copy, PartialEq)]
enum Planes {
    None,
    /// A convolution's weights.
    PerTap,
    /// Each program stores to its own plane after the loop.
    PerProgram,
    /// All programs read plane 0, and store to plane 1. A stress case has too many for one each.
    ReadAndWritten,
}

/// A shape with sides of 1 on all axes but one.
fn along(shape: &[usize], axis: usize) -> Shape {
    (0..shape.len()).map(|other| if other == axis { shape[axis] } else { 1 }).collect()
}

impl Generator {
    /// A matrix whose blocks have this shape, and which the loop takes along the `moving` one of their
    /// last two axes.
    pub(super) fn matrix(
        &mut self,
        sweep: Sweep,
        elem: ElemType,
        mut shape: Shape,
        moving: usize,
        fine: bool,
    ) -> Matrix {
        // Pages mostly hold whole rows.
        let transposed =
            if sweep.is_paged && !self.one_in(8) { moving == 1 } else { self.one_in(3) };
        let first = shape.len() - 2;
        let moving = first + (moving ^ usize::from(transposed));
        if transposed {
            shape.swap(first, first + 1);
        }
        let still = 2 * first + 1 - moving;
        let (start, blocks) = self.still_start(sweep, shape[still]);
        let mut extents = shape.clone();
        extents[still] = self.extent_near(shape[still] * blocks);
        extents[moving] = sweep.length;
        let routed = (still == first && self.varies(sweep, 6, Feature::RoutedRows))
            .then(|| self.gather_rows(sweep, start, shape[still], extents[still]));
        let (planes, count) = match sweep.taps {
            Some(taps) if self.one_in(2) => (Planes::PerTap, Some(taps)),
            _ if !self.varies(sweep, 20, Feature::StoreAfter) => (Planes::None, None),
            _ if self.scale == Scale::Stress => (Planes::ReadAndWritten, Some(2)),
            _ => (Planes::PerProgram, Some(self.programs())),
        };
        let extents: Vec<usize> = count.into_iter().chain(extents).collect();
        let (elem, data) = match elem {
            _ if elem.is_int() => (elem, Data::Any),
            F32 if fine && self.one_in(2) => (elem, Data::Fine),
            // Converted on its way to the product, as quantised weights are.
            _ if self.one_in(10) => (self.pick(&[I8, F32, F16]), Data::Small),
            _ => (elem, Data::Small),
        };
        let mutable =
            matches!(planes, Planes::PerProgram | Planes::ReadAndWritten) || self.one_in(12);
        let tensor = self.tensor(elem, &extents, mutable, data);
        Matrix { sweep, tensor, planes, shape, moving, transposed, start, routed }
    }

    /// Where a program's block of this side starts on the axis that the loop does not move along,
    /// and how many blocks that axis has.
    fn still_start(&mut self, sweep: Sweep, side: usize) -> (Value, usize) {
        let axis = self.rng.usize(..2);
        let (block, blocks) = if self.varies(sweep, 16, Feature::TableStart) {
            let (program, experts) = (self.program(), self.rng.usize(2..=3));
            (self.look_up_below(self.programs(), program, experts), experts)
        } else if self.one_in(2) {
            (self.b.index(0), 1)
        } else if self.for_tma {
            (self.b.op(Op::ProgramId(axis), &[]), self.grid[axis] as usize)
        } else {
            (self.program(), self.programs())
        };
        (self.with(Mul, block, side as i64), blocks)
    }

    /// The matrix's extent along the loop.
    pub(super) fn length_of(&mut self, matrix: &Matrix) -> Value {
        self.b.extent(matrix.tensor, matrix.moving + usize::from(matrix.planes != Planes::None))
    }

    /// The indices of an iteration's block, and the masks of its gathered rows.
    fn block_indices(&mut self, matrix: &Matrix, cursor: Cursor) -> (Vec<Value>, Vec<Value>) {
        let Matrix { planes, ref shape, moving, start, routed, .. } = *matrix;
        let (mut indices, mut masks, first) = (Vec::new(), Vec::new(), shape.len() - 2);
        indices.extend((0..first).map(|axis| self.b.positions(shape, axis)));
        for axis in first..shape.len() {
            let (mut start, rows) =
                if axis == moving { (cursor.position, cursor.rows) } else { (start, routed) };
            if let Some(rows) = rows {
                indices.push(self.b.reshape(rows.indices, &along(shape, axis)));
                masks.extend(rows.mask.map(|mask| self.b.reshape(mask, &along(shape, axis))));
                continue;
            }
            if let Some(tap) = cursor.tap.filter(|_| axis == first && planes != Planes::PerTap) {
                // A convolution's input, with one row of padding.
                let shift = self.with(Sub, tap, 1);
                start = self.b.binary(Add, start, shift);
            }
            indices.push(self.span_from(start, shape, axis));
        }
        if self.one_in(12) {
            let axis = self.rng.usize(..shape.len());
            let index = self.any_index(shape, axis);
            indices[axis] = self.b.binary(Add, indices[axis], index);
        }
        let plane = match planes {
            Planes::None => None,
            Planes::PerTap => cursor.tap,
            Planes::PerProgram => Some(self.program()),
            Planes::ReadAndWritten => Some(self.b.index(0)),
        };
        (plane.into_iter().chain(indices).collect(), masks)
    }

    /// Loads an iteration's block.
    pub(super) fn block(&mut self, matrix: &Matrix, cursor: Cursor, elem: ElemType) -> Value {
        let (mut args, row_masks) = self.block_indices(matrix, cursor);
        let mask = row_masks.into_iter().reduce(|a, b| self.b.binary(And, a, b));
        let mask = mask.unwrap_or_else(|| self.mask(matrix.tensor, &args, &matrix.shape));
        let mut fill = 0;
        if self.one_in(10) {
            self.note(matrix.sweep, Feature::NonZeroFill);
            // Products of two fills all have one sign, so a long loop needs small ones.
            let size = if self.scale == Scale::Stress { 1 } else { self.pick(&[1, 2]) };
            fill = size * self.pick(&[1, -1]);
        }
        let stored = self.b.kernel.signature.tensors[matrix.tensor].elem;
        args.extend([mask, self.b.int(stored, fill)]);
        let mut block = self.b.op(Op::Load(matrix.tensor), &args);
        if matrix.transposed {
            block = self.transposed(block);
        }
        self.b.cast(block, elem)
    }

    /// A tile with its last two axes swapped.
    pub(super) fn transposed(&mut self, tile: Value) -> Value {
        let rank = self.shape_of(tile).len();
        let mut order: Shape = (0..rank).collect();
        order.swap(rank - 2, rank - 1);
        self.b.op(Op::Permute(order), &[tile])
    }

    /// Stores to a matrix whose loop is over, if it has a place for that.
    pub(super) fn store_after(&mut self, matrix: &Matrix) {
        let (Matrix { tensor, shape, moving, start, .. }, zero) = (matrix, self.b.index(0));
        let (first, program) = (shape.len() - 2, self.program());
        let mut args = match matrix.planes {
            Planes::None | Planes::PerTap => return,
            Planes::PerProgram => {
                let span = |axis| {
                    let start = if axis < first || axis == *moving { zero } else { *start };
                    self.span_from(start, shape, axis)
                };
                [program].into_iter().chain((0..shape.len()).map(span)).collect()
            }
            Planes::ReadAndWritten => {
                let mut indices = vec![self.b.index(1)];
                indices.extend(
                    (0..shape.len()).map(|axis| if axis == *moving { program } else { zero }),
                );
                indices
            }
        };
        let stored = self.b.kernel.signature.tensors[*tensor].elem;
        args.extend([self.b.int(Bool, 1), self.b.int(stored, 3)]);
        self.emit(Op::Store(*tensor), &args, &[]);
    }

    /// Loads small integers that broadcast to a type, differ in each iteration and feed no dot.
    pub(super) fn scale_or_bias(&mut self, sweep: Sweep, cursor: Cursor, ty: &Type) -> Value {
        let rank = ty.shape.len();
        let (feature, axes) = match self.rng.u8(..4) {
            0 => (Feature::ScalarLoad, rank..rank),
            1 => (Feature::RowLoad, rank - 1..rank),
            2 => (Feature::ColumnLoad, rank - 2..rank - 1),
            _ => (Feature::TileLoad, rank - 2..rank),
        };
        self.note(sweep, feature);
        let (shape, block) =
            (&ty.shape[axes.clone()], self.with(Div, cursor.position, sweep.step as i64));
        let mut extents = shape.to_vec();
        let mut args: Vec<Value> =
            (0..shape.len()).map(|axis| self.b.positions(shape, axis)).collect();
        // The iterations' parts lie side by side, or one after another.
        if let Some(&side) = shape.last().filter(|_| !self.one_in(3)) {
            let (last, is_step) = (shape.len() - 1, side == sweep.step);
            let start = if is_step { cursor.position } else { self.with(Mul, block, side as i64) };
            args[last] = self.span_from(start, shape, last);
            extents[last] = if is_step { sweep.length } else { side * sweep.iterations() };
        } else {
            args.insert(0, block);
            extents.insert(0, sweep.iterations());
        }
        let stored = self.pick(&[ty.elem, ty.elem, F16, BF16, I8]);
        let (tensor, fill) =
            (self.tensor(stored, &extents, false, Data::Small), self.pick(&[0, 0, 0, 1]));
        args.extend([self.mask(tensor, &args, shape), self.b.int(stored, fill)]);
        let loaded = self.b.op(Op::Load(tensor), &args);
        let loaded = self.b.cast(loaded, ty.elem);
        if shape.is_empty() {
            return loaded;
        }
        let sides: Shape =
            (0..rank).map(|axis| if axes.contains(&axis) { ty.shape[axis] } else { 1 }).collect();
        self.b.reshape(loaded, &sides)
    }
}

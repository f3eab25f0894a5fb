//! The grid of programs, the tensor axes that are known at launch, and spans along them.

use crate::flow::steps::Steps;
use crate::flow::value::{Parts, Value};
use crate::index::Position;
use crate::shape::{Axis, Param};
use crate::tile::{Scalar, Tile};
use crate::trace::{self, Raw};
use std::marker::PhantomData;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::panic::{RefUnwindSafe, UnwindSafe};
use tile_ir::{BinaryOp, CompareOp, DimId, ExtentLimit, Generic, GridAxis, Op};

/// This program's position on axis 0, 1 or 2 of the grid.
#[track_caller]
pub fn program_id(axis: usize) -> Scalar<i64> {
    trace::here();
    Tile::new(read_grid(Op::ProgramId(axis), axis))
}

/// How many programs there are on an axis of the grid.
#[track_caller]
pub fn num_programs(axis: usize) -> Scalar<i64> {
    trace::here();
    Tile::new(read_grid(Op::NumPrograms(axis), axis))
}

fn read_grid(op: Op, axis: usize) -> Raw {
    let value = Raw::op(op, &[]);
    trace::with(|trace| _ = trace.grid_reads[axis].get_or_insert(trace.draft.loc));
    value
}

/// Renumbers the cell `(i, j)` of a `rows` by `cols` grid, so that programs which run together cover
/// `group` rows at a time, column by column, and so share what they load.
#[track_caller]
pub fn swizzle2d(
    (i, j): (impl Position, impl Position),
    (rows, cols): (impl Position, impl Position),
    group: impl Position,
) -> (Scalar<i64>, Scalar<i64>) {
    let (rows, cols, group) = (rows.position(), cols.position(), group.position());
    let (cell, band) = (i.position() * cols + j.position(), group * cols);
    let (first, within) = (cell / band * group, cell % band);
    let height = (rows - first).binary(BinaryOp::Min, group);
    (Tile::new(first + within % height), Tile::new(within / height))
}

/// A tensor axis whose extent is known at launch. Axes of one name must agree.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tensor axis known at launch",
    note = "declare it as a parameter, `N: Dim`; index an axis of `const` size with `..` or `arange`"
)]
pub trait Dim: Copy + RefUnwindSafe + UnwindSafe + 'static {
    #[doc(hidden)]
    const PARAM: usize;

    /// The extent.
    #[track_caller]
    fn len() -> Scalar<i64> {
        Tile::new(extent(Self::PARAM))
    }

    /// Runs one program for each position, along this axis of the grid, and gives this program's.
    #[track_caller]
    fn program(axis: usize) -> Scalar<i64> {
        trace::here();
        Tile::new(program_start(Self::PARAM, 1, axis))
    }

    /// Runs one program for each `B` positions, along this axis of the grid, and gives this program's.
    #[track_caller]
    fn program_tile<B: Axis>(axis: usize) -> Span<Self, B> {
        trace::here();
        Span::part(program_start(Self::PARAM, B::side(), axis))
    }

    /// The `B` positions from `start`.
    #[track_caller]
    fn tile<B: Axis>(start: impl Position) -> Span<Self, B> {
        Span::new(start.position())
    }

    /// The whole axis as one span. A launch whose extent is more than `B` is an error.
    #[track_caller]
    fn whole<B: Axis>() -> Span<Self, B> {
        trace::here();
        Span::part(whole(Self::PARAM, B::side()))
    }

    /// A run-time loop over the axis, `B` positions at a time.
    #[track_caller]
    fn tiles<B: Axis>() -> Steps<Span<Self, B>> {
        let end = extent(Self::PARAM);
        Steps::new(Raw::index(0), end, nonzero(B::side()), Span::part)
    }
}

#[diagnostic::do_not_recommend]
impl<const I: usize> Dim for Param<I> {
    const PARAM: usize = I;
}

fn dim(param: usize) -> DimId {
    trace::with(|trace| match trace.request.generics[param] {
        (_, Generic::Dim(dim)) => dim,
        (name, _) => trace.fail(format!("`{name}` is a `const`: declare it as `{name}: Dim`")),
    })
}

#[track_caller]
pub(crate) fn extent(param: usize) -> Raw {
    trace::here();
    Raw::op(Op::Extent(dim(param)), &[])
}

pub(crate) fn nonzero(size: usize) -> usize {
    if size == 0 {
        trace::fail("a tile cannot have an axis of size 0: use 1 or more");
    }
    trace::with(|trace| trace.check_size(&[size]));
    size
}

pub(crate) fn program_start(param: usize, tile: usize, axis: usize) -> Raw {
    let (id, wanted) =
        (Raw::op(Op::ProgramId(axis), &[]), GridAxis { dim: dim(param), tile: nonzero(tile) });
    trace::with(|trace| {
        let first = *trace.grid_writes[axis].get_or_insert(trace.draft.loc);
        let kernel = &mut trace.draft.kernel;
        if trace.request.has_grid {
            return;
        }
        let sized = *kernel.grid[axis].get_or_insert(wanted);
        if sized != wanted {
            let (name, line) = (kernel.signature.dims[sized.dim].clone(), first.line);
            trace.fail(format!(
                "line {line} already sizes axis {axis} of the grid, by `{name}` in tiles of {}: \
                 use another axis, or `tile(start)` to follow the same programs",
                sized.tile
            ));
        }
    });
    if tile == 1 { id } else { id * Raw::index(tile) }
}

fn whole(param: usize, max: usize) -> Raw {
    let dim = dim(param);
    trace::with(|trace| {
        let limits = &mut trace.draft.kernel.limits;
        if !limits.iter().any(|limit| limit.dim == dim && limit.max <= max) {
            limits.push(ExtentLimit { dim, max, loc: trace.draft.loc });
        }
    });
    Raw::index(0)
}

/// `B` consecutive positions along the axis `D`. They may hang over either end, where stores are dropped.
///
/// The spans of `program_tile`, `tiles` and `whole` partition their axis, and what `load` gives past its
/// end is absent: reductions and the like skip it. `+` and `-` shift a span, and such a span, like one from
/// `tile`, reads zeros beyond the ends.
pub struct Span<D, B> {
    start: Raw,
    is_part: bool,
    axes: PhantomData<(D, B, *const ())>,
}

impl<D, B> Clone for Span<D, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<D, B> Copy for Span<D, B> {}

#[diagnostic::do_not_recommend]
impl<D, B> Value for Span<D, B> {
    fn visit(&mut self, parts: &mut Parts<'_>) {
        (parts.device)(&mut self.start);
    }
}

impl<D, B> Span<D, B> {
    pub(crate) fn new(start: Raw) -> Self {
        Span { start, is_part: false, axes: PhantomData }
    }

    /// One of the spans that partition the axis.
    fn part(start: Raw) -> Self {
        Span { is_part: true, ..Span::new(start) }
    }
}

impl<D: Dim, B: Axis> Span<D, B> {
    /// The first position.
    pub fn start(self) -> Scalar<i64> {
        Tile::new(self.start)
    }

    /// One past the last position. It may lie past the end of the axis.
    #[track_caller]
    pub fn end(self) -> Scalar<i64> {
        Tile::new(self.start().raw() + Raw::index(B::side()))
    }

    /// Every position.
    #[track_caller]
    pub fn index(self) -> Tile<i64, (B,)> {
        Tile::new(self.start().raw() + Raw::positions(&[B::side()], 0))
    }

    /// The extent of the axis, if it is one of the spans that partition that.
    #[track_caller]
    pub(crate) fn partitioned(self) -> Option<Raw> {
        if self.is_part { Some(extent(D::PARAM)) } else { None }
    }

    /// Which positions lie on the axis.
    #[track_caller]
    pub fn valid(self) -> Tile<bool, (B,)> {
        Tile::new(valid(self.index().0, extent(D::PARAM)))
    }
}

fn valid(index: Raw, extent: Raw) -> Raw {
    index.compare(CompareOp::Ge, Raw::index(0)) & index.compare(CompareOp::Lt, extent)
}

macro_rules! shift {
    ($Op:ident::$method:ident, $Assign:ident::$assign:ident) => {
        impl<D, B, P: Position> $Op<P> for Span<D, B> {
            type Output = Self;
            #[track_caller]
            fn $method(self, by: P) -> Self {
                Span::new(self.start.$method(by.position()))
            }
        }

        impl<D, B, P: Position> $Assign<P> for Span<D, B> {
            #[track_caller]
            fn $assign(&mut self, by: P) {
                *self = self.$method(by);
            }
        }
    };
}
shift!(Add::add, AddAssign::add_assign);
shift!(Sub::sub, SubAssign::sub_assign);

//! The tensors and extents that derived kernels add to those of the forward kernel.

use super::analysis::{Nest, Sweep};
use crate::{
    BinaryOp, Builder, Constant, DimId, ElemType, Extent, Id, InstId, Loc, Op, ScalarId, Signature,
    Table, TensorId, TensorParam,
};

/// Programs that each keep a partial sum fill the card so many times over.
const PROGRAMS_A_MULTIPROCESSOR: usize = 4;
/// The iterations that a tape holds if the host cannot tell how many there are.
const SHORT_TAPE: usize = 64;
/// The same at most, where a scalar argument tells.
const LONG_TAPE: usize = 4096;

/// Whose memory a tensor is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// The forward kernel's tensor of the same id.
    #[default]
    Argument,
    /// The gradient of this output, which the caller gives.
    Seed(TensorId),
    /// The gradient at this position among those that are wanted.
    Gradient(usize),
    /// Kept from the forward pass for the backward pass.
    Saved,
    /// Needed only during the backward pass.
    Scratch,
    /// The elements of this other tensor, in another shape. Both are dense.
    Reshaped(TensorId),
}

/// How the host works out an extent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Size {
    Of(Extent),
    /// The programs on an axis of the forward launch.
    Grid(usize),
    /// A quotient, rounded up.
    Tiles(Box<Size>, usize),
    Product(Vec<Size>),
    /// At least 1, and at most the first: enough programs to fill the card, with the second's many beside each.
    Filling(Box<Size>, Box<Size>),
    /// A scalar argument, within the bounds of a tape.
    Scalar(ScalarId),
    AtLeastOne(Box<Size>),
}

impl Size {
    pub fn number(number: usize) -> Size {
        Size::Of(Extent::Fixed(number))
    }

    pub fn tiles(dim: DimId, tile: usize) -> Size {
        Size::Tiles(Box::new(Size::Of(Extent::Dim(dim))), tile)
    }

    pub fn times(self, factor: usize) -> Size {
        Size::Product(vec![self, Size::number(factor)])
    }

    /// How many iterations of a loop its tape holds. A wrong guess costs only time.
    pub fn of_tape(nest: &Nest, id: InstId) -> Size {
        let inst = &nest.kernel.insts[id];
        let known = nest.tile(Sweep::Loop(id)).and_then(|step| {
            let ends = nest.extremes(inst.args[1], BinaryOp::Min);
            let end = ends.into_iter().find_map(|end| match nest.kernel.def(end)?.op {
                Op::Extent(dim) => Some(Size::Of(Extent::Dim(dim))),
                Op::Param(scalar) => Some(Size::Scalar(scalar)),
                Op::Const(end) => Some(Size::number((end.bits as usize).min(LONG_TAPE * step))),
                _ => None,
            });
            Some(Size::AtLeastOne(Box::new(Size::Tiles(Box::new(end?), step))))
        });
        known.unwrap_or(Size::number(SHORT_TAPE))
    }

    fn evaluate(&self, dims: &[usize], launch: &Launch) -> usize {
        let of = |size: &Size| size.evaluate(dims, launch);
        match self {
            Size::Of(Extent::Dim(dim)) => dims[dim.index()],
            Size::Of(Extent::Fixed(number)) => *number,
            Size::Grid(axis) => launch.grid[*axis],
            Size::Tiles(size, tile) => of(size).div_ceil(*tile),
            Size::Product(factors) => factors.iter().map(of).fold(1, usize::saturating_mul),
            Size::Filling(most, beside) => {
                let wanted = launch.multiprocessors * PROGRAMS_A_MULTIPROCESSOR / of(beside).max(1);
                wanted.min(of(most)).max(1)
            }
            Size::Scalar(scalar) => {
                let value = launch.scalars[scalar.index()].as_int().unwrap_or(0);
                value.clamp(0, LONG_TAPE as i128) as usize
            }
            Size::AtLeastOne(size) => of(size).max(1),
        }
    }
}

/// What the sizes of derived tensors follow from.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    /// The forward kernel's extents.
    pub dims: &'a [usize],
    /// Its scalar arguments.
    pub scalars: &'a [Constant],
    /// Its grid, if that is given and not sized by the body.
    pub grid: [usize; 3],
    /// Those of the device.
    pub multiprocessors: usize,
}

/// Every tensor and extent that the kernels of a derivative may name. Those of the forward kernel come first.
#[derive(Clone, Debug)]
pub struct Memory {
    /// A kernel takes all of its extents and scalars, and some of its tensors.
    pub signature: Signature,
    roles: Table<TensorId, Role>,
    /// Those that must hold zeros before the first kernel that takes them.
    pub cleared: Table<TensorId, bool>,
    /// For one that holds a value of the forward kernel, where that is computed.
    pub origins: Table<TensorId, Option<Loc>>,
    sizes: Vec<(DimId, Size)>,
}

impl Memory {
    /// That of a kernel by itself.
    pub fn of(signature: &Signature) -> Memory {
        Memory {
            signature: signature.clone(),
            roles: Table::default(),
            cleared: Table::default(),
            origins: Table::default(),
            sizes: Vec::new(),
        }
    }

    /// Whose memory a tensor is.
    pub fn role(&self, tensor: TensorId) -> Role {
        self.roles[tensor]
    }

    /// The value of every extent.
    pub fn dims(&self, launch: &Launch) -> Vec<usize> {
        let mut dims = launch.dims.to_vec();
        self.sizes.iter().for_each(|(_, size)| dims.push(size.evaluate(&dims, launch)));
        dims
    }

    /// A tensor's shape, where every extent has these values.
    pub fn shape(&self, tensor: TensorId, dims: &[usize]) -> Vec<usize> {
        let extent = |axis: &Extent| match *axis {
            Extent::Dim(dim) => dims[dim.index()],
            Extent::Fixed(len) => len,
        };
        self.signature.tensors[tensor].axes.iter().map(extent).collect()
    }

    /// The extent that has this size. If it is new, it gets this name.
    pub(super) fn dim(&mut self, name: &str, size: Size) -> DimId {
        if let Size::Of(Extent::Dim(dim)) = size {
            return dim;
        }
        self.sizes.iter().find(|known| known.1 == size).map(|known| known.0).unwrap_or_else(|| {
            let name = unused(name, self.signature.dims.iter().map(|(_, name)| name));
            let dim = self.signature.dims.push(name);
            self.sizes.push((dim, size));
            dim
        })
    }

    /// An extent rounded up to whole tiles.
    pub(super) fn padded(&mut self, dim: DimId, tile: usize) -> DimId {
        let is_padded = |(known, size): &(DimId, Size)| match size {
            Size::Product(factors) => *known == dim && factors.last() == Some(&Size::number(tile)),
            _ => false,
        };
        if tile == 1 || self.sizes.iter().any(is_padded) {
            return dim;
        }
        self.dim(
            &format!("{}_padded", self.signature.dims[dim]),
            Size::tiles(dim, tile).times(tile),
        )
    }

    pub(super) fn tensor(
        &mut self,
        name: &str,
        elem: ElemType,
        axes: Vec<Extent>,
        role: Role,
    ) -> TensorId {
        let name = unused(name, self.signature.tensors.iter().map(|(_, tensor)| &tensor.name));
        let tensor = self.signature.tensors.push(TensorParam { name, elem, axes, mutable: true });
        self.roles[tensor] = role;
        tensor
    }

    /// A new tensor of another's shape, whose name is that one's between a prefix and a suffix.
    pub(super) fn tensor_like(
        &mut self,
        like: TensorId,
        [before, after]: [&str; 2],
        elem: Option<ElemType>,
        role: Role,
    ) -> TensorId {
        let like = self.signature.tensors[like].clone();
        self.tensor(
            &format!("{before}{}{after}", like.name),
            elem.unwrap_or(like.elem),
            like.axes,
            role,
        )
    }

    /// Lets a kernel that is being built read and write every tensor so far.
    pub(super) fn share(&self, b: &mut Builder) {
        b.kernel.signature = self.signature.clone();
        let tensors = &mut b.kernel.signature.tensors;
        (0..tensors.len()).for_each(|at| tensors[TensorId::new(at)].mutable = true);
    }
}

/// The name, with a number after it if it is taken.
pub(super) fn unused<'a>(name: &str, taken: impl Iterator<Item = &'a String>) -> String {
    let taken = Vec::from_iter(taken);
    let numbered = (2..).map(|number| format!("{name}_{number}"));
    let mut names = std::iter::once(name.to_owned()).chain(numbered);
    names.find(|name| !taken.contains(&name)).expect("there are more numbers than names")
}

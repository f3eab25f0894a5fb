//! What the runtime tells the language when it asks for a kernel's IR.

use crate::kernel::{DimId, ScalarId, Signature, TensorId};

/// Everything that a trace may depend on. Equal requests give equal kernels, so a request holds no
/// extent of a `Dim`, no stride and no value of a scalar.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    /// The signature of the kernel to build.
    pub signature: Signature,
    /// The function's `Dim` and `const` parameters, in the order declared, with their names.
    pub generics: Vec<(&'static str, Generic)>,
    /// The function's parameters, in the order declared.
    pub arguments: Vec<Argument>,
    /// Whether `#[tile::jit]` has a `grid`. If not, the body sizes the grid.
    pub has_grid: bool,
    /// Whether `#[tile::jit]` has `fast_math`.
    pub fast_math: bool,
    /// Whether the kernel is to be differentiated, and so keeps what it says of gradients.
    pub is_for_gradient: bool,
}

/// What a generic parameter stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Generic {
    /// An extent that is known at launch.
    Dim(DimId),
    /// A size, or a flag as 0 or 1.
    Const(usize),
}

/// What a function parameter stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    /// A tensor or a slice.
    Tensor(TensorId),
    /// A scalar.
    Scalar(ScalarId),
    /// An `Option` that is `None`.
    Absent,
}

/// The name of the scalar that a kernel with lists of tensors gets: which of their tensors it works on.
pub const LIST_INDEX: &str = "list_index()";

//! Calls of kernels from Python. Only the expansions of `#[tile::python]` use this.
//!
//! `export.py` makes a function of each `kernel`. A `call` takes each array over DLPack (`array`, with what
//! `library` knows of its maker), chooses the element types, allocates the outputs that were left out, and
//! launches without the GIL on the arrays' device (`place`).
//!
//! A call that autograd or a tracer must see (`pytorch`) goes through `torch_ops.py`, or through `jax_ops.py` and
//! `xla`. Both run the two passes of a gradient by `record`.

mod array;
mod call;
mod kernel;
mod library;
mod module;
mod place;
mod pytorch;
mod record;
mod value;
mod xla;

pub use module::export;
pub use pyo3;
pub use tile_ir::Element;

use crate::kernel::definition::Instance;
use crate::launch::Call;
use crate::{Config, Error, ErrorKind, Launch, Result, Stream, tune};
use pyo3::exceptions::{PyAssertionError, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use std::panic::{AssertUnwindSafe, catch_unwind};
use tile_ir::ElemType;

/// The `Config` of a kernel that is exported.
#[diagnostic::on_unimplemented(
    message = "this kernel is not exported to Python",
    label = "put `#[tile::python]` on it"
)]
pub trait Export {
    /// The kernel.
    fn function() -> &'static Function;
}

/// A kernel, as Python sees it.
pub struct Function {
    /// Its name.
    pub name: &'static str,
    /// Its doc comment.
    pub doc: &'static str,
    /// The launcher's parameters.
    pub params: &'static [Param],
    /// One for each choice of element types.
    pub overloads: &'static [Overload],
    /// The tensors that it returns.
    pub returns: &'static [Returned],
    /// [`sweep`], for its `Config`.
    pub sweep: fn(Untyped, &Stream) -> Result<Swept>,
}

/// A launch without the type of its configuration.
pub struct Untyped<'a>(Call<'a>);

/// A sweep's table. Then each configuration, with its time in seconds or why it was skipped.
pub type Swept = (String, Vec<(Vec<usize>, Option<f64>, Option<String>)>);

/// As [`Launch::sweep`].
pub fn sweep<C: Config>(Untyped(call): Untyped, stream: &Stream) -> Result<Swept> {
    let sweep =
        call.bound(Some(stream), |bound| tune::sweep::<C>(bound, stream, call.pinned.as_deref()))?;
    let rows = sweep.rows().iter().map(|row| {
        (
            row.config.to_sizes().to_vec(),
            row.time.map(|it| it.as_secs_f64()),
            row.skipped.as_ref().map(Error::to_string),
        )
    });
    Ok((sweep.to_string(), rows.collect()))
}

/// The kernel of a launch, with its type parameters chosen.
pub fn instance<C>(launch: Launch<C>) -> Instance {
    launch.call.instance
}

/// A parameter of a launcher.
pub struct Param {
    /// Its name.
    pub name: &'static str,
    /// What it takes.
    pub kind: Kind,
    /// Whether it may be `None`, because it is an `Option` or is returned.
    pub optional: bool,
}

/// What a [`Param`] takes.
#[derive(Clone, Copy)]
pub enum Kind {
    /// A number or a flag.
    Scalar,
    /// A `usize`.
    Size,
    /// An array.
    Tensor {
        /// A slice has none.
        rank: Option<usize>,
        /// Whether the kernel may write it.
        mutable: bool,
    },
}

/// A launcher with its type parameters chosen.
pub struct Overload {
    /// The element type of each parameter. That of a `usize` is `u64`.
    pub elems: &'static [ElemType],
    /// Gives [`instance`] of a launch on placeholders of those types.
    pub instance: fn() -> Instance,
}

/// A tensor that is returned, and allocated unless the caller gives it.
pub struct Returned {
    /// Its position among the parameters.
    pub param: usize,
    /// Its shape.
    pub extents: &'static [Extent],
}

/// Where an extent of a [`Returned`] tensor comes from.
pub enum Extent {
    /// This axis of the tensor at this position, which the caller always gives.
    Like(usize, usize),
    /// Its type.
    Fixed(usize),
}

/// A kernel's attributes and its body are the user's Rust, which may panic.
fn unwinding<T>(kernel: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(ErrorKind::Kernel.error(format_args!("kernel `{kernel}` panicked: {text}")))
    })
}

fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Argument => PyValueError::new_err(message),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
        ErrorKind::Assertion => PyAssertionError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

/// The start of a message about one argument.
#[derive(Clone, Copy)]
struct Subject {
    kernel: &'static str,
    param: &'static str,
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "kernel `{}`: `{}`", self.kernel, self.param)
    }
}

impl Subject {
    /// An exception of class `E` about the argument.
    #[cold]
    fn error<E: pyo3::PyTypeInfo>(self, what: impl std::fmt::Display) -> PyErr {
        PyErr::new::<E, _>(format!("{self} {what}"))
    }

    /// The same, raised from another. An interrupt passes as it is.
    #[cold]
    fn caused<E: pyo3::PyTypeInfo>(self, py: Python, what: &str, cause: PyErr) -> PyErr {
        if !cause.is_instance_of::<pyo3::exceptions::PyException>(py) {
            return cause;
        }
        // PyTorch's messages go on with a stack trace.
        let text = cause.value(py).to_string();
        let error = self.error::<E>(format_args!("{what}: {}", text.lines().next().unwrap_or("")));
        error.set_cause(py, Some(cause));
        error
    }
}

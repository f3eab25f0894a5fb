//! What PyTorch knows of a tensor and DLPack does not: its gradient, its tracers and its version.
//!
//! A kernel goes past PyTorch's dispatcher. So a call takes the way of `torch_ops.py` if autograd or a tracer
//! must record it, since they would take its outputs for constants. Inside a `torch.library` operation
//! neither is active: they have recorded that operation.
//!
//! This is not in `library.py`, whose functions cost more to call and are traced by `torch.compile`.

use super::Subject;
use dlpark::ffi::DLDataType;
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// The parts of PyTorch that every call needs.
pub(super) struct Torch {
    is_grad_enabled: Py<PyAny>,
    is_forward_grad_enabled: Py<PyAny>,
    is_jit_tracing: Py<PyAny>,
    is_transforming: Py<PyAny>,
    dispatch_mode_count: Py<PyAny>,
    has_function_mode: Py<PyAny>,
    is_key_included: Py<PyAny>,
    is_key_excluded: Py<PyAny>,
    autograd_key: Py<PyAny>,
    pre_dispatch_key: Py<PyAny>,
    forward_ad: Py<PyAny>,
    increment_version: Py<PyAny>,
}

fn ask(py: Python, question: &Py<PyAny>) -> PyResult<bool> {
    question.bind(py).call0()?.is_truthy()
}

impl Torch {
    pub(super) fn get(py: Python) -> PyResult<&'static Torch> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || {
            let find = |path: &str| {
                let torch = py.import("torch")?.into_any();
                path.split('.')
                    .try_fold(torch, |owner, name| owner.getattr(name))
                    .map(Bound::unbind)
            };
            Ok(Torch {
                is_grad_enabled: find("is_grad_enabled")?,
                is_forward_grad_enabled: find("_C._is_fwd_grad_enabled")?,
                is_jit_tracing: find("_C._is_tracing")?,
                is_transforming: find("_C._are_functorch_transforms_active")?,
                dispatch_mode_count: find("_C._len_torch_dispatch_stack")?,
                has_function_mode: find("_C._is_torch_function_mode_enabled")?,
                is_key_included: find("_C._dispatch_tls_is_dispatch_key_included")?,
                is_key_excluded: find("_C._dispatch_tls_is_dispatch_key_excluded")?,
                autograd_key: find("_C.DispatchKey.AutogradFunctionality")?,
                pre_dispatch_key: find("_C.DispatchKey.PreDispatch")?,
                forward_ad: find("autograd.forward_ad")?,
                increment_version: find("autograd.graph.increment_version")?,
            })
        })
    }

    /// Whether this thread's operations are being traced or transformed, or may have tangents.
    pub(super) fn is_tracing(&self, py: Python) -> PyResult<bool> {
        let is_pre_dispatch =
            || self.is_key_included.bind(py).call1((&self.pre_dispatch_key,))?.is_truthy();
        let level: i64 =
            self.forward_ad.bind(py).getattr(intern!(py, "_current_level"))?.extract()?;
        Ok(ask(py, &self.is_jit_tracing)?
            || ask(py, &self.is_transforming)?
            || ask(py, &self.dispatch_mode_count)?
            || ask(py, &self.has_function_mode)? && is_pre_dispatch()?
            || level >= 0 && ask(py, &self.is_forward_grad_enabled)?)
    }

    /// Whether a gradient should flow to a tensor.
    pub(super) fn is_recording(&self, tensor: &Bound<PyAny>) -> PyResult<bool> {
        let py = tensor.py();
        Ok(tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()?
            && ask(py, &self.is_grad_enabled)?
            && !self.is_key_excluded.bind(py).call1((&self.autograd_key,))?.is_truthy()?)
    }

    /// Lets autograd notice if a tensor that it has saved for a backward pass is overwritten.
    pub(super) fn mark_written(&self, tensor: &Bound<PyAny>) -> PyResult<()> {
        self.increment_version.bind(tensor.py()).call1((tensor,)).map(drop)
    }
}

/// PyTorch exports tensors whose memory does not hold their values, and DLPack cannot say so.
pub(super) fn check_memory(
    tensor: &Bound<PyAny>,
    first: usize,
    dtype: DLDataType,
    subject: Subject,
) -> PyResult<()> {
    let py = tensor.py();
    if tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
        return Err(subject.error::<PyValueError>("is a negated view: call `resolve_neg`"));
    }
    // The address of a view of no memory is null plus its offset.
    let offset: usize = tensor.call_method0(intern!(py, "storage_offset"))?.extract()?;
    if first <= offset.saturating_mul(usize::from(dtype.bits / 8)) {
        let what = "has no memory: it is fake, wraps another tensor, or its storage was freed";
        return Err(subject.error::<PyValueError>(what));
    }
    Ok(())
}

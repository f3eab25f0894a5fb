//! The handler through which XLA runs kernels, with no Python. `jax_ops.py` makes the calls.
//!
//! One string attribute describes a call. Its buffers are dense, and come in the order of the parameters:
//!
//! | Pass | Operands | Results |
//! |---|---|---|
//! | Plain or forward | The inputs | The outputs; what is saved, if any gradient is wanted |
//! | Backward | The inputs, and the outputs that the kernel's own rule reads; what was saved; the seeds | The gradients |

mod abi;

use super::array::Elements;
use super::kernel::{Kernel, launch};
use super::place::{LEGACY_STREAM, Memory, Place};
use super::value::{Value, Values};
use super::{Kind, Subject, record};
use crate::error::fail;
use crate::gradient::held::Held;
use crate::tensor::layout::Layout;
use crate::{ErrorKind, Result, lock};
use abi::{Buffers, Frame, Header, Query, Status};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::{CString, c_void};
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use tile_ir::{Constant, ElemType};

/// Each kernel that has been described, by the name of its `Config`.
static KERNELS: Mutex<BTreeMap<&str, &Kernel>> = Mutex::new(BTreeMap::new());

#[derive(Serialize, Deserialize)]
struct Description {
    kernel: String,
    overload: usize,
    pinned: Option<Vec<usize>>,
    arguments: Vec<Argument>,
    wanted: Vec<usize>,
    /// The outputs that have gradients, if this is a backward pass.
    seeded: Option<Vec<usize>>,
}

#[derive(Serialize, Deserialize)]
enum Argument {
    Absent,
    Scalar(u64),
    Tensor(Vec<usize>),
}

/// Checks a call's shapes, and describes it.
pub(super) fn describe(
    values: &Values,
    wanted: Vec<usize>,
    seeded: Option<Vec<usize>>,
) -> Result<String> {
    values.call(&values.tensors(None)?).bound(None, |_| Ok(()))?;
    let argument = |value: &Value| match *value {
        Value::Absent => Argument::Absent,
        Value::Scalar(value) => Argument::Scalar(value.bits),
        Value::Tensor(elements) => Argument::Tensor(elements.shape.to_vec()),
        Value::Shape(shape) => Argument::Tensor(shape.into()),
    };
    let kernel = (values.instance.definition.config_name)();
    lock(&KERNELS)
        .entry(kernel)
        .or_insert_with(|| Box::leak(Box::new(Kernel::new(values.function))));
    let (pinned, arguments) =
        (values.pinned.map(Vec::from), values.values.iter().map(argument).collect());
    let description = Description {
        kernel: kernel.into(),
        overload: values.overload,
        pinned,
        arguments,
        wanted,
        seeded,
    };
    serde_json::to_string(&description).map_err(|error| ErrorKind::Internal.error(error))
}

/// The handler for the host or for CUDA GPUs.
#[pyfunction]
pub(super) fn xla_handler(py: Python, is_gpu: bool) -> PyResult<Bound<PyCapsule>> {
    let handler: unsafe extern "C" fn(*mut Frame) -> Status =
        if is_gpu { handle::<true> } else { handle::<false> };
    let address = NonNull::new(handler as *mut c_void).expect("a function has an address");
    // SAFETY: it is the address of a function, which lasts as long as this library.
    unsafe { PyCapsule::new_with_pointer(py, address, c"xla._CUSTOM_CALL_TARGET") }
}

/// # Safety
/// XLA calls it, with a frame that is valid until it returns.
unsafe extern "C" fn handle<const IS_GPU: bool>(frame: *mut Frame) -> Status {
    // SAFETY: the caller's promise covers the frame and all that it points to. Each query has the type
    // that its function takes.
    unsafe {
        let (frame, api) = (&*frame, &*(*frame).api);
        let extension = frame.header.extension;
        if !extension.is_null() && (*extension).kind == abi::METADATA {
            let metadata = (*extension).metadata;
            (*metadata).version = abi::Version {
                header: Header::of::<abi::Version>(),
                major: 0,
                minor: api.version.minor.min(abi::MINOR_VERSION),
            };
            (*metadata).traits = 0;
            return ptr::null_mut();
        }
        let (mut memory, mut stream) = (Memory::Host, LEGACY_STREAM);
        if IS_GPU {
            let mut handle = Query {
                header: Header::of::<Query<usize>>(),
                context: frame.context,
                answer: ptr::null_mut(),
            };
            let mut ordinal =
                Query { header: Header::of::<Query<i32>>(), context: frame.context, answer: 0 };
            if let Some(error) = [(api.stream)(&mut handle), (api.ordinal)(&mut ordinal)]
                .into_iter()
                .find(|it| !it.is_null())
            {
                return error;
            }
            (memory, stream) =
                (Memory::Gpu(ordinal.answer as usize), handle.answer.addr().max(LEGACY_STREAM));
        }
        let Err(error) = super::unwinding("under XLA", || run(frame, memory, stream)) else {
            return ptr::null_mut();
        };
        let message = CString::new(error.to_string().replace('\0', " ")).unwrap_or_default();
        (api.create_error)(&mut abi::NewError {
            header: Header::of::<abi::NewError>(),
            message: message.as_ptr(),
            code: abi::INVALID_ARGUMENT,
        })
    }
}

/// Hands out a list's buffers in turn.
struct Reader<'a>(&'a Buffers, usize);

impl Reader<'_> {
    /// # Safety
    /// The list is that of a valid frame.
    unsafe fn next(&mut self, elem: ElemType) -> Result<Elements> {
        let Reader(list, at) = self;
        // SAFETY: the position is in the list, and a buffer has as many extents as its rank says.
        let found = (*at < list.len as usize).then(|| unsafe {
            let buffer = &**list.buffers.add(*at);
            (
                buffer,
                Vec::from_iter(
                    (0..buffer.rank as usize).map(|axis| *buffer.dims.add(axis) as usize),
                ),
            )
        });
        let Some((buffer, shape)) =
            found.filter(|it| it.0.dtype == abi::dtype(elem) && it.1.len() <= tile_ir::MAX_RANK)
        else {
            fail!(Argument, "XLA's buffer {at} is missing, or does not hold {elem}");
        };
        *at += 1;
        let strides =
            Layout::dense(&shape, 1).strides().iter().map(|&stride| stride as isize).collect();
        Ok(Elements { first: buffer.data.addr(), shape: shape.into(), strides })
    }
}

/// # Safety
/// The frame is valid, and its buffers are in that memory. On a GPU, its work is ordered on that stream.
unsafe fn run(frame: &Frame, memory: Memory, stream: usize) -> Result<()> {
    let attributes = &frame.attributes;
    // SAFETY: the first attribute is there, and is a string.
    let text = unsafe {
        let is_string = attributes.len == 1 && *attributes.kinds == abi::STRING_ATTRIBUTE;
        if is_string {
            std::slice::from_raw_parts((**attributes.values).start, (**attributes.values).len)
        } else {
            &[]
        }
    };
    let Description { kernel: name, overload, pinned, arguments, wanted, seeded } =
        serde_json::from_slice(text).map_err(|error| {
            ErrorKind::Argument.error(error).within("the description of the call")
        })?;
    let Some(kernel) = lock(&KERNELS).get(&name[..]).copied() else {
        fail!(Argument, "`{name}` has not been traced in this process");
    };
    let (function, mut operands, mut results) =
        (kernel.function, Reader(&frame.operands, 0), Reader(&frame.results, 0));
    // SAFETY: both lists are the frame's.
    let next = |reader: &mut Reader, elem| unsafe { reader.next(elem) };
    let (elems, mut tensors, mut fresh) =
        (function.overloads[overload].elems, Vec::new(), Vec::new());
    for (at, (param, argument)) in function.params.iter().zip(&arguments).enumerate() {
        tensors.push(match (argument, param.kind) {
            (Argument::Tensor(_), Kind::Tensor { mutable: true, .. }) if seeded.is_none() => {
                fresh.push(at);
                Some(next(&mut results, elems[at])?)
            }
            (Argument::Tensor(_), _) if kernel.is_kept(at) => Some(next(&mut operands, elems[at])?),
            _ => None,
        });
    }
    let value = |at: usize| match (&tensors[at], &arguments[at]) {
        (Some(elements), _) => Value::Tensor(elements),
        (_, Argument::Tensor(shape)) => Value::Shape(shape),
        (_, &Argument::Scalar(bits)) => Value::Scalar(Constant::from_bits(elems[at], bits)),
        (_, Argument::Absent) => Value::Absent,
    };
    let values = Vec::from_iter((0..tensors.len()).map(value));
    let values = Values { pinned: pinned.as_deref(), ..kernel.values(overload, &values) };
    let place = Place {
        first: Subject { kernel: function.name, param: function.name },
        memory,
        stream,
        must_wait: false,
    };
    place.run(|stream| {
        let held =
            |reader: &mut Reader, elem, writable| next(reader, elem)?.held(stream, elem, writable);
        let Some(seeded) = &seeded else {
            if wanted.is_empty() {
                return launch(&values, stream, &fresh);
            }
            let saved = held(&mut results, ElemType::U8, true)?;
            return record::forward(
                &values,
                stream,
                (&fresh, &wanted),
                Some(saved.layout.len()),
                &mut |_| Ok(saved.clone()),
            );
        };
        let saved = held(&mut operands, ElemType::U8, false)?;
        let seeds = seeded
            .iter()
            .map(|&at| Ok((at, held(&mut operands, elems[at], false)?)))
            .collect::<Result<Vec<_>>>()?;
        let gradients = wanted
            .iter()
            .map(|&at| held(&mut results, elems[at], true))
            .collect::<Result<Vec<_>>>()?;
        record::backward(&values, stream, &saved, &seeds, (&wanted, &gradients), &mut |bytes| {
            Held::new(stream, ElemType::U8, &[bytes])
        })
    })
}

//! A call's arguments in a form that needs no GIL.

use super::array::{Elements, dtype};
use super::{Function, Kind, Subject};
use crate::gradient::held::Held;
use crate::kernel::definition::{Instance, Sizes};
use crate::launch::Call;
use crate::memory::buffer::Loan;
use crate::tensor::argument;
use crate::tensor::borrowed::borrow;
use crate::{Arg, Result, Stream};
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use smallvec::SmallVec;
use tile_ir::{Constant, ElemType, Element};

pub(super) type PerParam<T> = SmallVec<[T; 8]>;

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Absent,
    Scalar(Constant),
    Tensor(&'a Elements),
    /// A dense tensor of which only the shape is known.
    Shape(&'a [usize]),
}

/// Arguments that have the kinds, ranks and types of one overload.
pub(super) struct Values<'a> {
    pub(super) function: &'static Function,
    pub(super) overload: usize,
    pub(super) instance: Instance,
    pub(super) pinned: Option<&'a [usize]>,
    pub(super) values: &'a [Value<'a>],
}

impl Elements {
    /// The caller of a Python function vouches for the memory, which is on the stream's device.
    pub(super) fn held(&self, stream: &Stream, elem: ElemType, writable: bool) -> Result<Held> {
        let loan = Loan { writable, may_alias: true };
        // SAFETY: DLPack or XLA promises these elements on this device while the call lasts, and a mutable one
        // was found writable. On a GPU its library's work is ordered with the stream. As with NumPy's own
        // functions, the caller keeps other threads from writing it meanwhile.
        let (buffer, layout) =
            unsafe { borrow(stream, self.first, elem.bytes(), &self.shape, &self.strides, loan) }?;
        Ok(Held { buffer, layout, elem })
    }
}

impl Values<'_> {
    pub(super) fn elems(&self) -> &'static [ElemType] {
        self.function.overloads[self.overload].elems
    }

    /// Each tensor as the kernel sees it. Without a stream, all are placeholders.
    pub(super) fn tensors(&self, stream: Option<&Stream>) -> Result<PerParam<Option<Held>>> {
        let tensor = |at: usize| {
            let (param, elem) = (&self.function.params[at], self.elems()[at]);
            let Kind::Tensor { mutable, .. } = param.kind else { return Ok(None) };
            let subject = Subject { kernel: self.function.name, param: param.name };
            Ok(match (self.values[at], stream) {
                (Value::Tensor(elements), Some(stream)) => Some(
                    elements.held(stream, elem, mutable).map_err(|error| error.within(subject))?,
                ),
                (Value::Tensor(Elements { shape, .. }), None) => {
                    Some(Held::placeholder(elem, shape))
                }
                (Value::Shape(shape), _) => Some(Held::placeholder(elem, shape)),
                _ => None,
            })
        };
        (0..self.values.len()).map(tensor).collect()
    }

    /// The call on these tensors.
    pub(super) fn call<'a>(&self, tensors: &'a [Option<Held>]) -> Call<'a> {
        let own = self.instance.definition.params.len();
        let arg =
            |(at, param): (usize, &super::Param)| match (&tensors[at], self.values[at], param.kind)
            {
                (Some(held), _, Kind::Tensor { mutable, .. }) => held.arg(mutable),
                (_, Value::Scalar(value), Kind::Scalar) if at < own => {
                    Arg(argument::Value::Scalar(value))
                }
                (_, Value::Scalar(value), _) => Arg::size(value.bits as usize),
                _ => Arg::ABSENT,
            };
        let args = self.function.params.iter().enumerate().map(arg).collect();
        Call { instance: self.instance, args, pinned: self.pinned.map(Sizes::from_slice) }
    }
}

/// A float is rounded to its type. An integer must fit its own.
pub(super) fn scalar(
    object: &Bound<PyAny>,
    elem: ElemType,
    subject: Subject,
) -> PyResult<Constant> {
    let py = object.py();
    let wrong = |cause: PyErr| {
        let name = dtype(elem).1;
        if cause.is_instance_of::<PyOverflowError>(py) {
            return subject.error::<PyOverflowError>(format_args!("does not fit {name}"));
        }
        subject.caused::<PyTypeError>(py, &format!("must be a scalar of {name}"), cause)
    };
    if elem.is_float() {
        return Ok(Constant::float(elem, object.extract().map_err(wrong)?));
    }
    if elem == ElemType::Bool {
        return Ok(object.extract::<bool>().map_err(wrong)?.constant());
    }
    let value = match elem {
        ElemType::U64 => object.extract::<u64>().map(i128::from),
        _ => object.extract::<i64>().map(i128::from),
    };
    let (value, (least, greatest)) = (value.map_err(wrong)?, elem.int_range());
    if !(least..=greatest).contains(&value) {
        return Err(wrong(PyOverflowError::new_err(())));
    }
    Ok(Constant::int(elem, value))
}

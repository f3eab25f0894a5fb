//! One call: checks its arguments, allocates what it returns, and hands them to the work without the GIL.

use super::array::{Array, dtype, dtype_name};
use super::kernel::Kernel;
use super::library::Library;
use super::place::{LEGACY_STREAM, Memory, Place};
use super::pytorch::Torch;
use super::value::{PerParam, Value, Values, scalar};
use super::{Extent, Kind, Returned, Subject, exception};
use crate::{Error, ErrorKind, Result, Stream};
use dlpark::ffi::DLDataType;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyTuple};
use smallvec::SmallVec;
use tile_ir::ElemType;

pub(super) type Object<'py> = Bound<'py, PyAny>;

/// What stands for a tensor.
enum Tensor {
    Array(Array),
    /// From a tuple of a type's name and a shape.
    Shape(DLDataType, Vec<usize>),
}

/// Who else must see a call.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Entry {
    /// The user makes it, so autograd or a tracer may have to record it.
    Plain,
    /// They have, or it runs nothing. A tensor may be given by its shape.
    Inner,
}

pub(super) struct Call<'a, 'py> {
    py: Python<'py>,
    kernel: &'a Kernel,
    /// One for each parameter.
    objects: &'a [Object<'py>],
    tensors: PerParam<Option<Tensor>>,
    overload: usize,
    /// The positions of the arrays that nothing has written or cleared.
    pub(super) fresh: PerParam<usize>,
    place: Option<Place>,
    /// Set by the first of PyTorch's tensors.
    torch: Option<&'static Torch>,
}

impl<'a, 'py> Call<'a, 'py> {
    /// It gives none for a plain call that autograd or a tracer must see.
    pub(super) fn new(
        py: Python<'py>,
        kernel: &'a Kernel,
        objects: &'a [Object<'py>],
        entry: Entry,
    ) -> PyResult<Option<Self>> {
        let (function, tensors, fresh) = (kernel.function, PerParam::new(), PerParam::new());
        if objects.len() != function.params.len() {
            return Err(PyTypeError::new_err(format!(
                "kernel `{}` takes {} arguments",
                function.name,
                function.params.len()
            )));
        }
        let mut call =
            Call { py, kernel, objects, tensors, overload: 0, fresh, place: None, torch: None };
        for (at, param) in function.params.iter().enumerate() {
            let is_number = |object: &Object| {
                object.is_instance_of::<PyFloat>() || object.is_instance_of::<PyInt>()
            };
            let object = call
                .given(at)
                .filter(|it| matches!(param.kind, Kind::Tensor { .. }) || !is_number(it));
            let library = object.map_or(Ok(None), Library::of)?;
            if let Some((object, library)) = object.zip(library.as_ref())
                && call.is_watched(object, library, entry)?
            {
                return Ok(None);
            }
            let tensor = match (param.kind, object, library) {
                (Kind::Tensor { .. }, Some(object), None)
                    if entry == Entry::Inner && object.is_instance_of::<PyTuple>() =>
                {
                    Some(call.shape_of(at, object)?)
                }
                (Kind::Tensor { .. }, Some(object), library) => {
                    Some(Tensor::Array(call.take(at, object, library.as_deref(), false)?))
                }
                _ => None,
            };
            call.tensors.push(tensor);
        }
        call.overload = call.choose_overload()?;
        Ok(Some(call))
    }

    pub(super) fn inner(
        py: Python<'py>,
        kernel: &'a Kernel,
        objects: &'a [Object<'py>],
    ) -> PyResult<Self> {
        Call::new(py, kernel, objects, Entry::Inner)?.ok_or_else(|| {
            PyTypeError::new_err(format!(
                "kernel `{}` needs arrays here, and was given a tracer",
                kernel.function.name
            ))
        })
    }

    fn subject(&self, at: usize) -> Subject {
        Subject { kernel: self.kernel.function.name, param: self.kernel.function.params[at].name }
    }

    /// An argument, unless it may be left out and was.
    fn given(&self, at: usize) -> Option<&'a Object<'py>> {
        Some(&self.objects[at])
            .filter(|object| !(self.kernel.function.params[at].optional && object.is_none()))
    }

    /// Whether a derivative or a trace would lose this use of an array.
    fn is_watched(&mut self, object: &Object, library: &Library, entry: Entry) -> PyResult<bool> {
        if !library.is_pytorch {
            return Ok(library.is_tracer);
        }
        let torch = Torch::get(self.py)?;
        let is_first = self.torch.replace(torch).is_none();
        Ok(entry == Entry::Plain
            && (is_first && torch.is_tracing(self.py)? || torch.is_recording(object)?))
    }

    /// Raises the version of each of PyTorch's tensors that was given as an output.
    fn mark_written(&self) -> PyResult<()> {
        let Some(torch) = self.torch else { return Ok(()) };
        for (at, (param, tensor)) in
            self.kernel.function.params.iter().zip(&self.tensors).enumerate()
        {
            if matches!((param.kind, tensor), (Kind::Tensor { mutable: true, .. }, Some(Tensor::Array(it))) if it.is_pytorch)
                && let Some(tensor) = self.given(at)
            {
                torch.mark_written(tensor)?;
            }
        }
        Ok(())
    }

    fn shape_of(&self, at: usize, object: &Object) -> PyResult<Tensor> {
        let (name, shape): (String, Vec<usize>) = object.extract()?;
        let Some((known, _)) = ElemType::ALL.map(dtype).into_iter().find(|it| it.1 == name) else {
            return Err(self
                .subject(at)
                .error::<PyTypeError>(format_args!("holds {name}, which no kernel takes")));
        };
        self.check_rank(at, &shape).map(|()| Tensor::Shape(known, shape))
    }

    fn check_rank(&self, at: usize, shape: &[usize]) -> PyResult<()> {
        let fault = match self.kernel.function.params[at].kind {
            Kind::Tensor { rank: Some(rank), .. } if rank != shape.len() => {
                format!("must have rank {rank}")
            }
            _ if shape.len() > tile_ir::MAX_RANK => {
                format!("may have at most {} axes", tile_ir::MAX_RANK)
            }
            _ => return Ok(()),
        };
        Err(self
            .subject(at)
            .error::<PyValueError>(format_args!("{fault}, and its shape is {shape:?}")))
    }

    /// An array that suits a parameter in all but its type.
    fn take(
        &mut self,
        at: usize,
        object: &Object,
        library: Option<&Library>,
        is_new: bool,
    ) -> PyResult<Array> {
        let (subject, kind) = (self.subject(at), self.kernel.function.params[at].kind);
        let mut array = self.array(object, library, subject, is_new)?;
        let elements = &mut array.elements;
        let fault = match (kind, array.protection) {
            (Kind::Tensor { rank: None, .. }, _) if !array.is_dense => {
                format!(
                    "must be contiguous, and has shape {:?} with strides {:?}",
                    elements.shape, elements.strides
                )
            }
            (Kind::Tensor { mutable: true, .. }, Some(protection)) => {
                format!("cannot be written: {protection}")
            }
            (Kind::Tensor { rank: None, .. }, _) if elements.shape.len() > tile_ir::MAX_RANK => {
                elements.flatten();
                return Ok(array);
            }
            _ => return self.check_rank(at, &elements.shape).map(|()| array),
        };
        Err(subject.error::<PyValueError>(fault))
    }

    fn array(
        &mut self,
        object: &Object,
        library: Option<&Library>,
        subject: Subject,
        is_new: bool,
    ) -> PyResult<Array> {
        let Some(library) = library else {
            let class = object.get_type().name()?;
            let what = format_args!("must be an array that has `__dlpack__`, and is a `{class}`");
            return Err(subject.error::<PyTypeError>(what));
        };
        Array::take(object, library, subject, is_new, &mut self.place)
    }

    /// An array that is no parameter, on the call's device, with its element type.
    pub(super) fn extra(
        &mut self,
        object: &Object,
        name: &'static str,
    ) -> PyResult<(Array, ElemType)> {
        let subject = Subject { kernel: self.kernel.function.name, param: name };
        let array = self.array(object, Library::of(object)?.as_deref(), subject, false)?;
        match ElemType::ALL.into_iter().find(|&elem| dtype(elem).0 == array.dtype) {
            Some(elem) if array.elements.shape.len() <= tile_ir::MAX_RANK => Ok((array, elem)),
            _ => Err(subject.error::<PyTypeError>("is of a type or a rank that no kernel takes")),
        }
    }

    fn dtype(&self, at: usize) -> Option<DLDataType> {
        self.tensors[at].as_ref().map(|tensor| match tensor {
            Tensor::Array(array) => array.dtype,
            Tensor::Shape(dtype, _) => *dtype,
        })
    }

    fn shape(&self, at: usize) -> Option<&[usize]> {
        self.tensors[at].as_ref().map(|tensor| match tensor {
            Tensor::Array(array) => &array.elements.shape[..],
            Tensor::Shape(_, shape) => shape,
        })
    }

    /// The first whose element types are those of the tensors.
    fn choose_overload(&self) -> PyResult<usize> {
        let misfit = |overload: &super::Overload| {
            (0..self.tensors.len()).find(|&at| {
                self.dtype(at).is_some_and(|given| given != dtype(overload.elems[at]).0)
            })
        };
        let overloads = self.kernel.function.overloads.iter();
        if let Some(overload) = overloads.clone().position(|overload| misfit(overload).is_none()) {
            return Ok(overload);
        }
        // The argument to blame is the first that no overload accepts together with those before it.
        let at = overloads.clone().filter_map(misfit).max().unwrap_or_default();
        let mut wanted = Vec::new();
        for overload in overloads.filter(|overload| misfit(overload) == Some(at)) {
            let name = dtype(overload.elems[at]).1;
            wanted.extend((!wanted.contains(&name)).then_some(name));
        }
        let (wanted, given) =
            (wanted.join(" or "), self.dtype(at).map(dtype_name).unwrap_or_default());
        let what = format_args!("must hold {wanted}, and holds {given}");
        Err(self.subject(at).error::<PyTypeError>(what))
    }

    /// What the function returns. It allocates what was left out, unless no tensor is an array.
    pub(super) fn results(&mut self) -> PyResult<Object<'py>> {
        let mut results = SmallVec::<[Object; 2]>::new();
        for returned in self.kernel.function.returns {
            results.push(match self.given(returned.param) {
                Some(object) => object.clone(),
                None => self.allocate(returned)?,
            });
        }
        match results.len() {
            0 => Ok(self.py.None().into_bound(self.py)),
            1 => Ok(results.remove(0)),
            _ => PyTuple::new(self.py, results).map(Bound::into_any),
        }
    }

    /// A new array, of the library and on the device of the first that was given.
    fn allocate(&mut self, returned: &Returned) -> PyResult<Object<'py>> {
        let (py, at, subject) = (self.py, returned.param, self.subject(returned.param));
        let shape = returned.extents.iter().map(|extent| match *extent {
            Extent::Fixed(extent) => extent,
            Extent::Like(param, axis) => self.shape(param).map_or(0, |shape| shape[axis]),
        });
        let (wanted, name) = dtype(self.kernel.function.overloads[self.overload].elems[at]);
        let Some(first) = self.tensors.iter().position(Option::is_some) else {
            return Err(subject.error::<PyTypeError>("must be given, as no other array is"));
        };
        let (like, Some(library)) = (&self.objects[first], Library::of(&self.objects[first])?)
        else {
            self.tensors[at] = Some(Tensor::Shape(wanted, shape.collect()));
            return Ok(py.None().into_bound(py));
        };
        let empty = library
            .object
            .bind(py)
            .call_method1(intern!(py, "empty"), (like, PyTuple::new(py, shape)?, name));
        // PyTorch and CuPy have classes of their own for a full GPU, which callers catch.
        let object = empty.map_err(|cause| match cause.get_type(py).name() {
            Ok(class) if class == "OutOfMemoryError" => cause,
            _ if cause.is_instance_of::<PyMemoryError>(py) => {
                subject.caused::<PyMemoryError>(py, "cannot be allocated", cause)
            }
            _ => subject.caused::<PyRuntimeError>(py, "cannot be allocated", cause),
        })?;
        let array = self.take(at, &object, Library::of(&object)?.as_deref(), true)?;
        if array.dtype != wanted {
            let given = dtype_name(array.dtype);
            let what = format_args!("must hold {name}, and its library allocates {given} for that");
            return Err(subject.error::<PyTypeError>(what));
        }
        self.tensors[at] = Some(Tensor::Array(array));
        self.fresh.push(at);
        Ok(object)
    }

    fn values(&self) -> PyResult<PerParam<Value<'_>>> {
        let elems = self.kernel.function.overloads[self.overload].elems;
        let value = |(at, tensor)| match (tensor, self.given(at)) {
            (&Some(Tensor::Array(ref array)), _) => Ok(Value::Tensor(&array.elements)),
            (Some(Tensor::Shape(_, shape)), _) => Ok(Value::Shape(shape)),
            (None, Some(object)) => scalar(object, elems[at], self.subject(at)).map(Value::Scalar),
            (None, None) => Ok(Value::Absent),
        };
        self.tensors.iter().enumerate().map(value).collect()
    }

    /// Does work that runs no kernel on these tensors, without the GIL.
    pub(super) fn inspect<T: Send>(
        &self,
        work: impl FnOnce(&Values, &Stream) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.detached(work)?.map_err(exception)
    }

    /// Does work that may write the outputs.
    pub(super) fn run<T: Send>(
        &self,
        work: impl FnOnce(&Values, &Stream) -> Result<T> + Send,
    ) -> PyResult<T> {
        let outcome = self.detached(work)?;
        let has_run =
            |error: &Error| matches!(error.kind(), ErrorKind::Assertion | ErrorKind::Fault);
        if outcome.as_ref().err().is_none_or(has_run) {
            self.mark_written()?;
        }
        outcome.map_err(exception)
    }

    fn detached<T: Send>(
        &self,
        work: impl FnOnce(&Values, &Stream) -> Result<T> + Send,
    ) -> PyResult<Result<T>> {
        let (name, values) = (self.kernel.function.name, self.values()?);
        let host = Place {
            first: Subject { kernel: name, param: name },
            memory: Memory::Host,
            stream: LEGACY_STREAM,
            must_wait: false,
        };
        let (place, values) =
            (self.place.as_ref().unwrap_or(&host), self.kernel.values(self.overload, &values));
        Ok(self.py.detach(|| super::unwinding(name, || place.run(|stream| work(&values, stream)))))
    }
}

//! The object behind an exported function. Only `export.py` and the modules beside it use it.

use super::array::{Array, Elements, dtype};
use super::call::{Call, Entry, Object};
use super::library::Library;
use super::value::{PerParam, Value, Values};
use super::{Extent, Function, Kind, Subject, Swept, Untyped, record, xla};
use crate::gradient::CompiledGradient;
use crate::gradient::held::Held;
use crate::kernel::definition::{Class, Instance, Sizes};
use crate::{ErrorKind, Result, Schedule, Stream, Target};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use std::sync::Arc;
use tile_ir::ElemType;

/// A kernel, perhaps with a pinned configuration. Its methods take one object for each parameter.
#[pyclass(frozen, module = "tile")]
pub(super) struct Kernel {
    pub(super) function: &'static Function,
    /// One for each overload.
    instances: Arc<[Instance]>,
    pinned: Option<Sizes>,
}

impl Kernel {
    pub(super) fn new(function: &'static Function) -> Kernel {
        Kernel {
            function,
            instances: function.overloads.iter().map(|it| (it.instance)()).collect(),
            pinned: None,
        }
    }

    pub(super) fn values<'a>(&'a self, overload: usize, values: &'a [Value]) -> Values<'a> {
        Values {
            function: self.function,
            overload,
            instance: self.instances[overload],
            pinned: self.pinned.as_deref(),
            values,
        }
    }

    /// Whether a backward pass gets the tensor at a position, and not only its shape.
    pub(super) fn is_kept(&self, at: usize) -> bool {
        let is_mentioned = self.instances[0]
            .rule
            .is_some_and(|rule| rule.mentions.get(at).is_some_and(|it| it.value));
        matches!(self.function.params[at].kind, Kind::Tensor { mutable, .. } if !mutable || is_mentioned)
    }

    fn check_positions(&self, positions: &[usize]) -> PyResult<()> {
        let count = self.instances[0].definition.params.len();
        let beyond = positions.iter().find(|&&at| at >= count);
        beyond.map_or(Ok(()), |at| {
            Err(PyValueError::new_err(format!(
                "kernel `{}` has no parameter {at}",
                self.function.name
            )))
        })
    }
}

/// Gives lines of bytes that a Python function makes, and keeps them alive.
struct Allocator {
    function: Py<PyAny>,
    kernel: &'static str,
    made: Vec<Py<PyAny>>,
    /// The function's exception, which the caller is to see as it is.
    error: Option<PyErr>,
}

impl Allocator {
    fn new(function: Py<PyAny>, kernel: &Kernel) -> Allocator {
        Allocator { function, kernel: kernel.function.name, made: Vec::new(), error: None }
    }

    fn allocate(&mut self, stream: &Stream, bytes: usize) -> Result<Held> {
        let subject = Subject { kernel: self.kernel, param: "the memory for its gradient" };
        let elements = Python::attach(|py| -> PyResult<Elements> {
            let object = self.function.bind(py).call1((bytes,))?;
            let library = Library::of(&object)?
                .ok_or_else(|| subject.error::<PyValueError>("is no array"))?;
            let array = Array::take(&object, &library, subject, true, &mut None)?;
            self.made.push(object.unbind());
            Ok(array.elements)
        });
        let elements =
            elements.map_err(|error| ErrorKind::OutOfMemory.error(self.error.insert(error)))?;
        elements.held(stream, ElemType::U8, true)
    }
}

#[pymethods]
impl Kernel {
    /// Runs a plain call. It gives `NotImplemented` if autograd or a tracer must see that.
    #[pyo3(signature = (*objects))]
    fn call<'py>(&self, objects: &Bound<'py, PyTuple>) -> PyResult<Object<'py>> {
        let (py, objects) = (objects.py(), PerParam::from_iter(objects));
        let Some(mut call) = Call::new(py, self, &objects, Entry::Plain)? else {
            return Ok(py.NotImplemented().into_bound(py));
        };
        let (results, fresh) = (call.results()?, call.fresh.clone());
        call.run(|values, stream| launch(values, stream, &fresh)).map(|()| results)
    }

    /// Runs a call that they have seen. The arrays at the positions `fresh` hold anything, and count as zeros.
    fn launch(&self, py: Python, objects: Vec<Object>, fresh: Vec<usize>) -> PyResult<()> {
        self.check_positions(&fresh)?;
        Call::inner(py, self, &objects)?.run(|values, stream| launch(values, stream, &fresh))
    }

    /// The same, and gives what it has saved for the gradients of the parameters at the positions `wanted`.
    fn forward(
        &self,
        py: Python,
        objects: Vec<Object>,
        fresh: Vec<usize>,
        wanted: Vec<usize>,
        room: Option<usize>,
        allocate: Py<PyAny>,
    ) -> PyResult<Option<Py<PyAny>>> {
        self.check_positions(&[&fresh[..], &wanted].concat())?;
        let mut allocator = Allocator::new(allocate, self);
        let ran = Call::inner(py, self, &objects)?.run(|values, stream| {
            record::forward(values, stream, (&fresh, &wanted), room, &mut |bytes| {
                allocator.allocate(stream, bytes)
            })
        });
        allocator.error.map_or(ran, Err).map(|()| allocator.made.pop())
    }

    /// Writes the `gradients`. Those and the `seeds` come with the positions of their parameters.
    fn backward(
        &self,
        py: Python,
        objects: Vec<Object>,
        saved: Object,
        seeds: Vec<(usize, Object)>,
        gradients: Vec<(usize, Object)>,
        allocate: Py<PyAny>,
    ) -> PyResult<()> {
        let (seeded, wanted) = (
            Vec::from_iter(seeds.iter().map(|it| it.0)),
            Vec::from_iter(gradients.iter().map(|it| it.0)),
        );
        self.check_positions(&[&seeded[..], &wanted].concat())?;
        let (mut call, mut allocator) =
            (Call::inner(py, self, &objects)?, Allocator::new(allocate, self));
        let arrays = [&saved].into_iter().chain(seeds.iter().chain(&gradients).map(|it| &it.1));
        let arrays =
            arrays.map(|object| call.extra(object, "a gradient")).collect::<PyResult<Vec<_>>>()?;
        let elements = Vec::from_iter(arrays.iter().map(|(array, elem)| (&array.elements, *elem)));
        let ran = call.inspect(|values, stream| {
            let held = |(at, (elements, elem)): (usize, &(&Elements, ElemType))| {
                elements.held(stream, *elem, at > seeded.len())
            };
            let held = elements.iter().enumerate().map(held).collect::<Result<Vec<_>>>()?;
            let (seeds, gradients) = held[1..].split_at(seeded.len());
            let seeds = Vec::from_iter(seeded.iter().copied().zip(seeds.iter().cloned()));
            record::backward(values, stream, &held[0], &seeds, (&wanted, gradients), &mut |bytes| {
                allocator.allocate(stream, bytes)
            })
        });
        allocator.error.map_or(ran, Err)
    }

    fn most_saved_bytes(
        &self,
        py: Python,
        objects: Vec<Object>,
        wanted: Vec<usize>,
    ) -> PyResult<usize> {
        self.check_positions(&wanted)?;
        Call::inner(py, self, &objects)?
            .inspect(|values, _| record::most_saved_bytes(values, &wanted))
    }

    /// The attribute that tells XLA's handler what to run. Every tensor is given by its shape.
    fn for_xla(
        &self,
        py: Python,
        objects: Vec<Object>,
        wanted: Vec<usize>,
        seeded: Option<Vec<usize>>,
    ) -> PyResult<String> {
        self.check_positions(&[seeded.as_deref().unwrap_or_default(), &wanted].concat())?;
        Call::inner(py, self, &objects)?.inspect(|values, _| xla::describe(values, wanted, seeded))
    }

    /// The report on its code, and the PTX of each kernel. On a GPU that is the tuner's winner.
    fn compiled(
        &self,
        py: Python,
        objects: Vec<Object>,
        wanted: Vec<usize>,
        target: Option<String>,
    ) -> PyResult<(String, Vec<String>)> {
        self.check_positions(&wanted)?;
        let named = |name: String| {
            let known = Vec::from_iter(Target::ALL.iter().map(ToString::to_string));
            let error = || {
                PyValueError::new_err(format!(
                    "the target `{name}` is none of {}",
                    known.join(", ")
                ))
            };
            known.iter().position(|it| *it == name).map(|at| Target::ALL[at]).ok_or_else(error)
        };
        let (target, mut call) = (target.map(named).transpose()?, Call::inner(py, self, &objects)?);
        let (_results, fresh) = (call.results()?, call.fresh.clone());
        call.inspect(|values, stream| {
            let own = stream
                .target()
                .filter(|&own| stream.queue().is_some() && target.is_none_or(|it| it == own));
            let (tensors, target) =
                (values.tensors(Some(stream))?, target.or(stream.target()).unwrap_or(Target::Sm90));
            let mut call = values.call(&tensors);
            if own.is_some() {
                call.pinned = Some(prepare(&call, &tensors, stream, &fresh)?);
            }
            if wanted.is_empty() {
                return call
                    .compile(target)
                    .map(|it| (it.explain().to_string(), vec![it.ptx().into()]));
            }
            let gradient = CompiledGradient::new(
                &call,
                target,
                &Vec::from_iter(wanted.iter().map(|&at| vec![at])),
            )?;
            let kernels = gradient.forward().iter().chain(gradient.backward());
            Ok((gradient.explain().to_string(), kernels.map(|it| it.ptx().into()).collect()))
        })
    }

    fn prepare(&self, py: Python, objects: Vec<Object>) -> PyResult<Vec<usize>> {
        let mut call = Call::inner(py, self, &objects)?;
        let (_results, fresh) = (call.results()?, call.fresh.clone());
        call.inspect(|values, stream| {
            let tensors = values.tensors(Some(stream))?;
            prepare(&values.call(&tensors), &tensors, stream, &fresh).map(|config| config.to_vec())
        })
    }

    fn sweep(&self, py: Python, objects: Vec<Object>) -> PyResult<Swept> {
        let mut call = Call::inner(py, self, &objects)?;
        let (_results, fresh) = (call.results()?, call.fresh.clone());
        call.inspect(|values, stream| {
            let tensors = values.tensors(Some(stream))?;
            fresh
                .iter()
                .filter_map(|&at| tensors[at].as_ref())
                .try_for_each(|held| held.clear(stream))?;
            (values.function.sweep)(Untyped(values.call(&tensors)), stream)
        })
    }

    /// The same kernel with a value for each field of its configuration.
    pub(super) fn pinned(&self, config: Vec<usize>) -> PyResult<Kernel> {
        if config.len() != self.instances[0].definition.fields.len() {
            return Err(PyValueError::new_err(format!(
                "{config:?} is no configuration of `{}`",
                self.function.name
            )));
        }
        Ok(Kernel {
            function: self.function,
            instances: self.instances.clone(),
            pinned: Some(config.into()),
        })
    }

    /// What `export.py` needs to know.
    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (Function { name, doc, params, overloads, returns, .. }, instance) =
            (self.function, self.instances[0]);
        let param = |(at, param): (usize, &super::Param)| {
            let (rank, mutable) = if let Kind::Tensor { rank, mutable } = param.kind {
                (rank, Some(mutable))
            } else {
                (None, None)
            };
            let dtypes =
                Vec::from_iter(overloads.iter().map(|overload| dtype(overload.elems[at]).1));
            (
                param.name,
                dtypes,
                param.optional,
                mutable.is_some(),
                rank,
                mutable == Some(true),
                self.is_kept(at),
            )
        };
        let extent = |extent: &Extent| match *extent {
            Extent::Like(param, axis) => (Some(param), axis),
            Extent::Fixed(len) => (None, len),
        };
        let field = |(field, &default): (&crate::definition::Generic, &usize)| {
            let names = match field.class {
                Class::Flag => Some(vec!["False".into(), "True".into()]),
                Class::Schedule => {
                    Some(Schedule::ALL.iter().map(|it| format!("{it:?}")).collect::<Vec<String>>())
                }
                _ => None,
            };
            (field.name, default, names)
        };
        let (described, space) =
            (PyDict::new(py), instance.definition.space().map_err(super::exception)?);
        described.set_item("name", name)?;
        described.set_item("doc", doc)?;
        described.set_item("params", Vec::from_iter(params.iter().enumerate().map(param)))?;
        described.set_item(
            "returns",
            Vec::from_iter(
                returns.iter().map(|it| (it.param, Vec::from_iter(it.extents.iter().map(extent)))),
            ),
        )?;
        described.set_item(
            "fields",
            Vec::from_iter(instance.definition.fields.iter().zip(&space.default).map(field)),
        )?;
        Ok(described)
    }
}

pub(super) fn launch(values: &Values, stream: &Stream, fresh: &[usize]) -> Result<()> {
    values.call(&values.tensors(Some(stream))?).launch_on_fresh(stream, fresh)
}

/// The tuner's trials start from what the tensors hold.
fn prepare(
    call: &crate::launch::Call,
    tensors: &[Option<Held>],
    stream: &Stream,
    fresh: &[usize],
) -> Result<Sizes> {
    fresh.iter().filter_map(|&at| tensors[at].as_ref()).try_for_each(|held| held.clear(stream))?;
    call.prepare(stream)
}

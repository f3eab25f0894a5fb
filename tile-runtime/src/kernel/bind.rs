//! Checks a call's arguments against its kernel's parameters.
//!
//! The signature that is built here numbers the `Dim` parameters first, then one extent for each
//! slice; tensors and scalars come in the order declared, without those that are absent. A list is
//! one tensor, and a kernel with lists has their index as its last scalar.

use crate::backend::operands::{Operands, Tensor};
use crate::device::DeviceId;
use crate::error::fail;
use crate::kernel::definition::{
    Axis, Class, Definition, Evaluated, Instance, Param, Scope, Sizes,
};
use crate::kernel::list_args;
use crate::memory::buffer::Buffer;
use crate::tensor::argument::{List, Value};
use crate::tensor::layout::Layout;
use crate::tensor::overlap::Footprint;
use crate::{Arg, Result};
use smallvec::SmallVec;
use std::fmt::Display;
use std::sync::Arc;
use tile_ir::{
    Argument, ElemType, Element, Extent, Generic, LIST_INDEX, Request, ScalarParam, Signature,
    TensorParam,
};

/// Arguments that suit a kernel, whatever its configuration.
pub(crate) struct Bound<'a> {
    pub(crate) instance: &'a Instance,
    pub(crate) args: &'a [Arg<'a>],
    pub(crate) extents: Sizes,
}

impl<'a> Bound<'a> {
    /// With no device, tensors may be anywhere or nowhere.
    #[inline]
    pub(crate) fn new(
        instance: &'a Instance,
        args: &'a [Arg<'a>],
        device: Option<DeviceId>,
    ) -> Result<Bound<'a>> {
        let definition = instance.definition;
        let mut extents = Sizes::from_elem(0, definition.generics.len());
        for (param, arg) in definition.params.iter().zip(args) {
            let name = param.name;
            let (buffer, layout) = match arg.0 {
                Value::Tensor { buffer, layout, .. } => (buffer, layout),
                Value::Size(size) if i64::try_from(size).is_err() => {
                    fail!(Argument, "`{name}` is {size}, and an index is at most 2^63 - 1")
                }
                Value::List(_) => {
                    let longest = list_args::check(definition.params, args, param, arg, device)?;
                    if let Some(&[Axis::Generic(index)]) = param.axes {
                        extents[index] = longest;
                    }
                    continue;
                }
                _ => continue,
            };
            check_tensor(&name, buffer, layout, device)?;
            // rustc checks the rank of all but a dynamic array.
            if let Some(rank) = param.axes.map(<[_]>::len).filter(|&it| it != layout.shape().len())
            {
                fail!(
                    Argument,
                    "`{name}` must have rank {rank}, and its shape is {:?}",
                    layout.shape()
                );
            } else if param.axes.is_none() && !layout.is_dense() {
                fail!(
                    Argument,
                    "`{name}` is a slice, so it must be contiguous, but it has {layout}: make the \
                     parameter a `Tensor`"
                );
            }
            for (axis, &extent) in param.axes.unwrap_or_default().iter().zip(layout.shape()) {
                if let Axis::Generic(index) = *axis {
                    extents[index] = extent;
                }
            }
        }
        let bound = Bound { instance, args, extents };
        bound.check_axes(&bound.extents, |index| bound.last_namer(index))?;
        if bound.buffers().any(|(buffer, _)| buffer.loan().is_some()) {
            check_loans(definition.params, args)?;
        }
        Ok(bound)
    }

    #[inline]
    pub(crate) fn definition(&self) -> &'static Definition {
        self.instance.definition
    }

    pub(crate) fn has_lists(&self) -> bool {
        self.args.iter().any(|arg| matches!(arg.0, Value::List(_)))
    }

    /// The name, axes and layout of each argument that is a `Tensor`.
    #[inline]
    fn tensors(&self) -> impl Iterator<Item = (&'static str, &'static [Axis], &'a Layout)> {
        let params = self.definition().params.iter().zip(self.args);
        params.filter_map(|(param, arg)| Some((param.name, param.axes?, arg.as_layout()?)))
    }

    /// Says which tensor gave a generic parameter its extent.
    fn last_namer(&self, index: usize) -> String {
        let names = |axis: &Axis| matches!(*axis, Axis::Generic(named) if named == index);
        let namers = self.tensors().filter(|(_, axes, _)| axes.iter().any(names));
        let describe = |(name, _, layout): (_, _, &Layout)| {
            format!("in `{name}`, whose shape is {:?}", layout.shape())
        };
        namers.last().map(describe).unwrap_or_default()
    }

    /// Fails unless every axis has the extent that `generics` gives it. `origin` says where from.
    #[inline]
    fn check_axes(&self, generics: &[usize], origin: impl Fn(usize) -> String) -> Result<()> {
        for (name, axes, layout) in self.tensors() {
            let shape = layout.shape();
            for (position, (&axis, &extent)) in axes.iter().zip(shape).enumerate() {
                match axis {
                    Axis::Fixed(fixed) if fixed != extent => fail!(
                        Argument,
                        "axis {position} of `{name}` must have extent {fixed}, but its shape is \
                         {shape:?}"
                    ),
                    Axis::Generic(index) if generics[index] != extent => fail!(
                        Argument,
                        "the axis `{}` is {extent} in `{name}`, whose shape is {shape:?}, but {} {}",
                        self.definition().generics[index].name,
                        generics[index],
                        origin(index)
                    ),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Each tensor's buffer, and whether the kernel may write it.
    #[inline]
    pub(crate) fn buffers(&self) -> impl Iterator<Item = (&'a Arc<Buffer>, bool)> + use<'a> {
        self.args.iter().filter_map(Arg::buffer)
    }

    /// Evaluates the attributes' expressions for a configuration.
    #[inline]
    pub(crate) fn evaluate(&self, config: &[usize]) -> Evaluated {
        self.instance.evaluate(&Scope { args: self.args, extents: &self.extents, config })
    }

    /// Fills in the operands, for generic parameters that have these values.
    #[inline]
    pub(crate) fn operands(&self, generics: &[usize], operands: &mut Operands) -> Result<()> {
        self.check_axes(generics, |_| "in this configuration".into())?;
        let definition = self.definition();
        operands.dims.clear();
        operands.tensors.clear();
        operands.scalars.clear();
        operands.lists = None;
        for (generic, &value) in definition.generics.iter().zip(generics) {
            if i64::try_from(value).is_err() {
                fail!(Argument, "`{}` is {value}, and a size is at most 2^63 - 1", generic.name);
            }
            if generic.class == Class::Dim {
                operands.dims.push(value);
            }
        }
        let mut has_lists = false;
        for (param, arg) in definition.params.iter().zip(self.args) {
            has_lists |= matches!(arg.0, Value::List(_));
            if let Some(tensor) = self.tensor(param, arg) {
                if param.axes.is_none() {
                    operands.dims.push(tensor.layout.len());
                }
                operands.tensors.push(tensor);
            } else if let Value::Scalar(value) = arg.0 {
                operands.scalars.push(value);
            } else if let Value::Size(size) = arg.0 {
                operands.scalars.push((size as i64).constant());
            }
        }
        if has_lists {
            // It stands for every index: small, and a multiple of nothing.
            operands.scalars.push(1i64.constant());
            operands.lists = Some(Arc::new(list_args::gather(self, operands)?));
        }
        Ok(())
    }

    /// What the device sees of an argument, if that is a tensor or a list.
    #[inline]
    pub(crate) fn tensor(&self, param: &Param, arg: &Arg) -> Option<Tensor> {
        match arg.0 {
            Value::List(list) => Some(list_args::stand_in(list, self.args)),
            _ => {
                let generics = self.definition().generics;
                let is_fixed = |axis: &&Axis| !matches!(**axis, Axis::Generic(at) if generics[at].class == Class::Dim);
                let fixed = param.axes.unwrap_or_default().iter().rev().take_while(is_fixed);
                Some(Tensor {
                    fixed_axes: fixed.count() as u8,
                    ..arg.tensor(param.axes.is_none())?
                })
            }
        }
    }

    /// What to trace for a configuration.
    pub(crate) fn request(&self, evaluated: &Evaluated) -> Request {
        let definition = self.definition();
        let mut signature = Signature { name: definition.name.into(), ..Signature::default() };
        let mut generics = Vec::new();
        for (generic, &value) in definition.generics.iter().zip(&evaluated.generics) {
            let meaning = match generic.class {
                Class::Dim => Generic::Dim(signature.dims.push(generic.name.into())),
                _ => Generic::Const(value),
            };
            generics.push((generic.name, meaning));
        }
        let extent = |axis: &Axis| match *axis {
            Axis::Fixed(extent) => Extent::Fixed(extent),
            Axis::Generic(index) => match generics[index].1 {
                Generic::Dim(dim) => Extent::Dim(dim),
                Generic::Const(extent) => Extent::Fixed(extent),
            },
        };
        let mut arguments = Vec::new();
        for (param, arg) in definition.params.iter().zip(self.args) {
            let name = param.name.to_owned();
            arguments.push(match arg.0 {
                Value::Tensor { elem, mutable, .. } | Value::List(List { elem, mutable, .. }) => {
                    let axes = match param.axes {
                        Some(axes) => axes.iter().map(extent).collect(),
                        None => vec![Extent::Dim(signature.dims.push(format!("{name}.len()")))],
                    };
                    Argument::Tensor(signature.tensors.push(TensorParam {
                        name,
                        elem,
                        axes,
                        mutable,
                    }))
                }
                Value::Scalar(value) => {
                    Argument::Scalar(signature.scalars.push(ScalarParam { name, elem: value.elem }))
                }
                Value::Size(_) => Argument::Scalar(
                    signature.scalars.push(ScalarParam { name, elem: ElemType::I64 }),
                ),
                Value::Absent | Value::Lent(_) => Argument::Absent,
            });
        }
        if self.has_lists() {
            signature.scalars.push(ScalarParam { name: LIST_INDEX.into(), elem: ElemType::I64 });
        }
        let (has_grid, fast_math) = (evaluated.grid.is_some(), definition.fast_math);
        Request { signature, generics, arguments, has_grid, fast_math, is_for_gradient: false }
    }
}

/// Fails unless a tensor is a valid view, and is on the device if there is one.
#[inline]
pub(crate) fn check_tensor(
    name: &dyn Display,
    buffer: &Buffer,
    layout: &Layout,
    device: Option<DeviceId>,
) -> Result<()> {
    layout.check().map_err(|error| error.within(format_args!("`{name}`")))?;
    match (device, buffer.device()) {
        (Some(_), None) => fail!(
            Argument,
            "`{name}` is a placeholder, which holds no memory: only `compile` takes one"
        ),
        (Some(device), Some(home)) if device != home => {
            fail!(Argument, "`{name}` is on {home}, and the launch is on {device}")
        }
        _ => Ok(()),
    }
}

/// The name of the argument at a position: `x`, or for a member of a list `x[3]`.
pub(crate) fn name_of(params: &[Param], args: &[Arg], at: usize) -> String {
    let member = params.iter().zip(args).find_map(|(param, arg)| match arg.0 {
        Value::List(list) if (list.start..list.end).contains(&at) => {
            Some(format!("{}[{}]", param.name, at - list.start))
        }
        _ => None,
    });
    member.unwrap_or_else(|| params[at].name.into())
}

/// Checks for borrowed memory what rustc checks for arrays.
pub(crate) fn check_loans(params: &[Param], args: &[Arg]) -> Result<()> {
    let name = |at: &usize| name_of(params, args, *at);
    let tensors = args.iter().enumerate().filter_map(|(at, arg)| match arg.0 {
        Value::Tensor { buffer, layout, elem, mutable } => {
            Some((at, buffer, Footprint::of(buffer.address, layout, elem.bytes()), mutable))
        }
        _ => None,
    });
    let tensors = SmallVec::<[_; 8]>::from_iter(tensors);
    let may_alias = |buffer: &Buffer| buffer.loan().is_some_and(|loan| loan.may_alias);
    for (at, buffer, written, _) in tensors.iter().filter(|tensor| tensor.3) {
        buffer.check_writable().map_err(|error| error.within(format_args!("`{}`", name(at))))?;
        // Views of one tensor are kept apart by their borrows.
        for (other, its, bytes, _) in tensors.iter().filter(|it| !Arc::ptr_eq(it.1, buffer)) {
            let both = written.as_ref().zip(bytes.as_ref());
            if (may_alias(buffer) || may_alias(its)) && both.is_some_and(|(a, b)| a.may_overlap(b))
            {
                let (name, other) = (name(at), name(other));
                fail!(Argument, "`{name}` is written, and may overlap `{other}` in memory");
            }
        }
    }
    Ok(())
}

impl Arg<'_> {
    /// What the device sees, if this is a tensor. A flat one has one axis, whatever was passed.
    #[inline]
    pub(crate) fn tensor(&self, is_flat: bool) -> Option<Tensor> {
        let Value::Tensor { buffer, layout, elem, mutable } = self.0 else { return None };
        let layout = if is_flat { Layout::flat(layout.offset, layout.len()) } else { *layout };
        Some(Tensor { base: buffer.address, layout, elem, mutable, fixed_axes: 0 })
    }
}

//! A kernel that a program puts together while it runs.

use super::{Array, Launch};
use crate::error::fail;
use crate::kernel::definition::{
    self, Axis, Class, Definition, Evaluated, Generated, Generic, Instance, Scope, Sizes, leaked,
};
use crate::knobs::Knobs;
use crate::launch::Call;
use crate::tensor::argument::Value;
use crate::{Arg, Result};
use tile_ir::{Constant, ElemType, Request};

/// What a [`Kernel`] takes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    /// How many extents it has. They are numbered from 0.
    pub dims: usize,
    /// Its parameters.
    pub params: Vec<Param>,
    /// As `warps` in a configuration.
    pub warps: usize,
    /// As `stages` there.
    pub stages: usize,
}

/// A parameter of a [`Kernel`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Param {
    /// A tensor that it reads, with the number of each axis's extent.
    Input(ElemType, Vec<usize>),
    /// One that it may write.
    Output(ElemType, Vec<usize>),
    /// A scalar.
    Scalar(ElemType),
}

/// What a launch gives for a [`Param`].
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "a box would cost each launch an allocation")]
pub enum Argument {
    /// For an input or an output.
    Tensor(Array),
    /// For a scalar.
    Scalar(Constant),
}

/// It lasts as long as the process, as the code of any kernel does. So keep it, and make each only once.
pub struct Kernel {
    signature: Signature,
    instance: Instance,
    knobs: Sizes,
}

type Trace = dyn Fn(&Request) -> tile_ir::Result<tile_ir::Kernel> + Send + Sync;

struct Source {
    params: usize,
    trace: Box<Trace>,
}

impl Generated for Source {
    fn evaluate(&self, scope: &Scope) -> Evaluated {
        let extents = scope.args[self.params..].iter().filter_map(Arg::as_size);
        Evaluated { generics: extents.collect(), grid: None, key: Sizes::new(), keep: true }
    }

    fn trace(&self, request: &Request) -> tile_ir::Result<tile_ir::Kernel> {
        (self.trace)(request)
    }
}

impl Kernel {
    /// `trace` gives a kernel with the signature that it is asked for.
    #[doc(hidden)]
    pub fn traced_by(name: &str, signature: Signature, trace: Box<Trace>) -> Result<Kernel> {
        let mut params = Vec::new();
        for (at, param) in signature.params.iter().enumerate() {
            let (prefix, dims) = match param {
                Param::Input(_, dims) => ("in", Some(dims)),
                Param::Output(_, dims) => ("out", Some(dims)),
                Param::Scalar(_) => ("scalar", None),
            };
            if dims.is_some_and(|dims| dims.iter().any(|&dim| dim >= signature.dims)) {
                fail!(
                    Argument,
                    "kernel `{name}` has {} extents, and parameter {at} is {param:?}",
                    signature.dims
                );
            }
            let axes = dims
                .map(|dims| &*Vec::from_iter(dims.iter().map(|&dim| Axis::Generic(dim))).leak());
            params.push(definition::Param { name: leaked(&format!("{prefix}{at}")), axes });
        }
        let dim = |at| Generic { name: leaked(&format!("N{at}")), class: Class::Dim };
        let mut knobs = Sizes::from_elem(0, Knobs::COUNT);
        Knobs {
            warps: signature.warps,
            stages: signature.stages,
            ..Knobs::of_options(&Default::default())
        }
        .store(&mut knobs);
        let (lists, source) =
            (knobs.iter().map(|&it| vec![it]).collect(), Source { params: params.len(), trace });
        let definition = Definition::generated(
            name,
            (0..signature.dims).map(dim).collect(),
            params,
            (Vec::new(), lists),
            Box::new(source),
        );
        Ok(Kernel { signature, instance: Instance::generated(definition), knobs })
    }

    /// A launch with an argument for each parameter, and a value for each extent.
    pub fn call<'a>(&self, arguments: &'a [Argument], extents: &[usize]) -> Result<Launch<'a>> {
        let (name, Signature { dims, params, .. }) =
            (self.instance.definition.name, &self.signature);
        if (arguments.len(), extents.len()) != (params.len(), *dims) {
            fail!(Argument, "kernel `{name}` takes {} arguments and {dims} extents", params.len());
        }
        let mut args = smallvec::SmallVec::new();
        for (param, argument) in params.iter().zip(arguments) {
            args.push(match (param, argument) {
                (Param::Input(elem, _), Argument::Tensor(array)) if array.elem() == *elem => {
                    array.0.arg(false)
                }
                (Param::Output(elem, _), Argument::Tensor(array)) if array.elem() == *elem => {
                    array.0.arg(true)
                }
                (Param::Scalar(elem), Argument::Scalar(value)) if value.elem == *elem => {
                    Arg(Value::Scalar(*value))
                }
                _ => fail!(Argument, "kernel `{name}` takes {param:?}, and was given {argument:?}"),
            });
        }
        args.extend(extents.iter().map(|&extent| Arg(Value::Size(extent))));
        Ok(Launch(Call { instance: self.instance, args, pinned: Some(self.knobs.clone()) }))
    }
}

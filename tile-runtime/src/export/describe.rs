//! From a call to its manifest: each fact that the code was compiled for becomes a check.
//!
//! The code generator takes a fact as a bound, so arguments that are better aligned than those of the
//! call pass too. Facts are taken apart field by field, so that a new one cannot go unchecked.

use super::format::checksum;
use super::manifest::{Argument, Check, Grid, Manifest, Map, Split, Test, Value};
use crate::backend::operands::Operands;
use crate::backend::split;
use crate::compile::variant::{Parts, Variant};
use crate::error::fail;
use crate::kernel::bind::Bound;
use crate::kernel::call;
use crate::kernel::definition::ShowConfig;
use crate::knobs::Knobs;
use crate::tensor::argument::Value as Passed;
use crate::{Result, Target};
use tile_codegen::{
    Facts, IntFacts, MAX_MAPPED_STRIDE, Output, Param, SMALL_INT, SMALL_STRIDE, StrideFacts,
    TensorFacts,
};
use tile_ir::split::MAX_SIDE;
use tile_ir::{Constant, DimId, ElemType, Extent, Id, Kernel, TensorId, least_snug_in};

const COMPILED: &str = "the code was compiled for that";
const MAPPED: &str = "a tensor map describes the tensor";

/// The manifest and the PTX.
pub(super) fn describe(
    bound: &Bound,
    config: &[usize],
    name: &str,
    target: Target,
) -> Result<(Manifest, String)> {
    if name.is_empty() {
        fail!(Argument, "the name of an export must not be empty");
    }
    if bound.has_lists() {
        fail!(
            Kernel,
            "it takes a list of tensors, which the C launcher cannot pass: export a kernel that takes one tensor"
        );
    }
    let (variant, grid) = bound.trace_uncached(config, call::options(bound, config, None)?)?;
    let (evaluated, mut operands) = (bound.evaluate(config), Operands::default());
    bound.operands(&evaluated.generics, &mut operands)?;
    let parts = Knobs::of(config).splits as u32;
    let ((code, output), _) =
        variant.build_parts(Parts::on_any_card(parts.into()), grid, |code| {
            let optimized = code.optimize()?;
            if optimized.has_log() {
                fail!(Kernel, "it prints or asserts, and only Tile's own launch reads that back");
            }
            Ok((code, code.generate(&optimized, target)?))
        })?;

    let (definition, kernel) = (bound.definition(), &variant.kernel);
    let call = Call::new(bound, kernel, &operands);
    let tiles = kernel.grid.iter().map(|axis| {
        axis.map_or((Value::Constant(1), 1), |axis| (call.dims[axis.dim.index()], axis.tile as u32))
    });
    let maps = output.maps.iter().map(|map| Map {
        tensor: call.tensors[map.tensor.index()],
        axes: map.axes.clone(),
        box_sizes: map.sides.iter().map(|&size| size as u32).collect(),
        swizzle_bytes: map.swizzle_bytes as u32,
        rounds_to_tf32: map.rounds_to_tf32,
    });
    let manifest = Manifest {
        name: name.into(),
        kernel: definition.name.into(),
        config: ShowConfig(definition.fields, config).to_string(),
        target,
        ptx_checksum: checksum(&output.ptx),
        entry: output.entry.clone(),
        threads: output.threads as u32,
        shared_bytes: output.shared_bytes as u32,
        persistent: output.persistent.unwrap_or(0) as u32,
        cluster: output.cluster as u32,
        grid: match evaluated.grid {
            Some(_) => Grid::Given(definition.grid.into()),
            None => Grid::Tiles(tiles.collect()),
        },
        split: code.split_state.as_ref().map(|state| Split {
            parts,
            row_bytes: state.iter().map(|ty| (ty.count() * ty.elem.bytes()) as u32).collect(),
        }),
        params: (output.params.iter())
            .filter_map(|&param| call.split_param(code, parts, param).or_else(|| call.param(param)))
            .collect(),
        maps: maps.collect(),
        requires: call.requires(),
        assumes: call.assumes(&variant.facts, &output, code.split_state.is_some()),
        arguments: call.arguments,
    };
    Ok((manifest, output.ptx))
}

/// A call, and where a launcher finds each part of its kernel's signature.
struct Call<'a> {
    bound: &'a Bound<'a>,
    kernel: &'a Kernel,
    operands: &'a Operands,
    arguments: Vec<Argument>,
    /// The position among the arguments of each tensor, and of each scalar.
    tensors: Vec<usize>,
    scalars: Vec<usize>,
    dims: Vec<Value>,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn add(&mut self, value: Value, test: Test, because: impl Into<String>) {
        let is_known = self.0.iter().any(|check| (check.value, check.test) == (value, test));
        if !is_known && !matches!(value, Value::Constant(_)) && test != Test::MultipleOf(1) {
            self.0.push(Check { value, test, because: because.into() });
        }
    }

    fn add_int(&mut self, value: Value, IntFacts { align_log2, small, snug }: IntFacts) {
        if snug != 0 {
            let least = least_snug_in(snug as usize) as i64;
            let because = "the code was compiled for an axis that fits its tile snugly";
            self.add(value, Test::Within(least, snug.into()), because);
        }
        if small {
            self.add(value, Test::Within(0, SMALL_INT), COMPILED);
        }
        self.add(value, Test::MultipleOf(1 << align_log2), COMPILED);
    }
}

/// The entry of `derive` that has this name in it. A word that only looks like it counts too.
fn mention(bound: &Bound, name: &str) -> Option<&'static str> {
    let continues = |c: char| c.is_ascii_alphanumeric() || c == '_';
    bound.definition().derived.iter().copied().find(|text| {
        text.match_indices(name).any(|(at, _)| {
            !text[..at].ends_with(continues) && !text[at + name.len()..].starts_with(continues)
        })
    })
}

impl<'a> Call<'a> {
    fn new(bound: &'a Bound<'a>, kernel: &'a Kernel, operands: &'a Operands) -> Call<'a> {
        let (signature, (arguments, tensors, scalars, dims)) =
            (&kernel.signature, Default::default());
        let mut call = Call { bound, kernel, operands, arguments, tensors, scalars, dims };
        for (param, arg) in bound.definition().params.iter().zip(bound.args) {
            let at = call.arguments.len();
            let (elem, axes, written) = match arg.0 {
                Passed::Absent | Passed::Lent(_) | Passed::List(_) => continue,
                Passed::Tensor { elem, mutable, .. } => {
                    let axes = &signature.tensors[TensorId::new(call.tensors.len())].axes;
                    let axes = axes.iter().map(|&axis| match axis {
                        Extent::Dim(dim) => signature.dims[dim].clone(),
                        Extent::Fixed(extent) => extent.to_string(),
                    });
                    call.tensors.push(at);
                    (elem, Some(axes.collect()), mutable)
                }
                Passed::Scalar(_) | Passed::Size(_) => {
                    call.scalars.push(at);
                    (operands.scalars[call.scalars.len() - 1].elem, None, false)
                }
            };
            call.arguments.push(Argument { name: param.name.into(), elem, axes, written });
        }
        for (dim, name) in signature.dims.iter() {
            let namer = call.axes().find(|&(_, extent)| extent == Extent::Dim(dim));
            let value = match namer {
                Some((shape, _)) => shape,
                None if mention(bound, name).is_some() => call.extent(dim),
                None => {
                    let (name, elem) = (name.clone(), ElemType::I64);
                    call.arguments.push(Argument { name, elem, axes: None, written: false });
                    Value::Scalar(call.arguments.len() - 1)
                }
            };
            call.dims.push(value);
        }
        call
    }

    /// Each axis of each tensor, and the extent that its type gives it.
    fn axes(&self) -> impl Iterator<Item = (Value, Extent)> {
        self.kernel.signature.tensors.iter().zip(&self.tensors).flat_map(|((_, tensor), &at)| {
            tensor.axes.iter().enumerate().map(move |(axis, &of)| (Value::Shape(at, axis), of))
        })
    }

    /// What an extent is in this call.
    fn extent(&self, dim: DimId) -> Value {
        Value::Constant(self.operands.dims[dim.index()] as i64)
    }

    fn param(&self, param: Param) -> Option<Value> {
        Some(match param {
            Param::Map(_) => return None,
            Param::Address(id) => Value::Address(self.tensors[id.index()]),
            Param::Stride(id, axis) => Value::Stride(self.tensors[id.index()], axis),
            Param::Extent(id) => self.dims[id.index()],
            Param::Scalar(id) => Value::Scalar(self.scalars[id.index()]),
            Param::Programs(axis) => Value::Programs(axis),
            Param::Table | Param::Members => unreachable!("a kernel with lists is not exported"),
        })
    }

    /// A parameter that only the split kernel has, or that means another thing in it.
    fn split_param(&self, code: &Variant, parts: u32, param: Param) -> Option<Value> {
        let state = code.split_state.as_ref()?;
        let in_workspace = |id: TensorId| id.index().checked_sub(self.tensors.len());
        Some(match param {
            Param::Address(id) => Value::Workspace(in_workspace(id)?),
            Param::Stride(id, axis) => {
                let tensor = split::irregular_workspace(state).nth(in_workspace(id)?)?;
                Value::Constant(tensor.layout.strides()[axis])
            }
            // In the order of `Tasks::scalars`.
            Param::Scalar(id) => match id.index().checked_sub(self.scalars.len())? {
                axis @ 0..3 => Value::Programs(axis),
                3 => Value::Whole,
                _ => Value::Constant(parts.into()),
            },
            Param::Programs(0) => Value::Tasks,
            Param::Programs(_) => Value::Constant(1),
            _ => return None,
        })
    }

    fn requires(&self) -> Vec<Check> {
        let (mut checks, signature) = (Checks::default(), &self.kernel.signature);
        for (shape, extent) in self.axes() {
            let (equal, because) = match extent {
                Extent::Dim(dim) if self.dims[dim.index()] == shape => continue,
                Extent::Dim(dim) => {
                    (self.dims[dim.index()], format!("both are the axis `{}`", signature.dims[dim]))
                }
                Extent::Fixed(extent) => {
                    (Value::Constant(extent as i64), "the tensor's type says so".into())
                }
            };
            checks.add(shape, Test::Equals(equal), because);
        }
        let params = self.bound.definition().params.iter().zip(self.bound.args);
        let sizes = Vec::from_iter(params.filter(|(_, arg)| arg.as_size().is_some()));
        for (at, argument) in self.arguments.iter().enumerate() {
            let is_size = sizes.iter().any(|(param, _)| param.name == argument.name);
            if is_size || self.dims.contains(&Value::Scalar(at)) {
                checks.add(Value::Scalar(at), Test::Within(0, i64::MAX), "it is a size");
            }
        }
        self.pin(&mut checks);
        checks.0
    }

    /// C cannot evaluate `derive`, so all that it reads must stay as it is in this call.
    fn pin(&self, checks: &mut Checks) {
        let because = |name: &str| {
            mention(self.bound, name).map(|text| format!("`{text}` was evaluated at export"))
        };
        let equals = |number: i64| Test::Equals(Value::Constant(number));
        for (dim, name) in self.kernel.signature.dims.iter() {
            if let Some(because) = because(name) {
                checks.add(self.dims[dim.index()], Test::Equals(self.extent(dim)), because);
            }
        }
        for (&at, tensor) in self.tensors.iter().zip(&self.operands.tensors) {
            let Some(because) = because(&self.arguments[at].name) else { continue };
            let layout = &tensor.layout;
            for (axis, (&extent, &stride)) in
                layout.shape().iter().zip(layout.strides()).enumerate()
            {
                checks.add(Value::Shape(at, axis), equals(extent as i64), &because);
                checks.add(Value::Stride(at, axis), equals(stride), &because);
            }
        }
        for (&at, &scalar) in self.scalars.iter().zip(&self.operands.scalars) {
            if let Some(because) = because(&self.arguments[at].name) {
                let Constant { bits, .. } = scalar;
                let number = scalar.as_int().map_or(bits as i64, |int| int as i64);
                checks.add(Value::Scalar(at), equals(number), because);
            }
        }
    }

    fn assumes(&self, facts: &Facts, output: &Output, is_split: bool) -> Vec<Check> {
        let Facts { dims, tensors, scalars, grid, workspace_start: _, lists: _ } = facts;
        let mut checks = Checks::default();
        for limit in &self.kernel.limits {
            let name = &self.kernel.signature.dims[limit.dim];
            let because = format!("the kernel takes `{name}` whole in one tile");
            checks.add(self.dims[limit.dim.index()], Test::Within(0, limit.max as i64), because);
        }
        for (dim, &facts) in dims.iter() {
            checks.add_int(self.dims[dim.index()], facts);
        }
        for (scalar, &facts) in scalars.iter() {
            checks.add_int(Value::Scalar(self.scalars[scalar.index()]), facts);
        }
        for (id, facts) in tensors.iter() {
            // Only a tensor map depends on `mappable`, and a tensor that has one had that fact.
            let TensorFacts { align_log2, mappable: _, strides, phase } = *facts;
            let at = self.tensors[id.index()];
            let is_mapped = output.maps.iter().any(|map| map.tensor == id);
            checks.add(Value::Address(at), Test::MultipleOf(1 << align_log2), COMPILED);
            for (axis, &facts) in strides[..self.arguments[at].rank()].iter().enumerate() {
                let stride = Value::Stride(at, axis);
                if is_mapped {
                    checks.add(Value::Shape(at, axis), Test::Within(1, i64::MAX), MAPPED);
                }
                match facts {
                    StrideFacts::Zero => checks.add(stride, Test::Steps(0), COMPILED),
                    StrideFacts::Unit => checks.add(stride, Test::Steps(1), COMPILED),
                    StrideFacts::Record(len) => {
                        checks.add(stride, Test::Equals(Value::Constant(len.into())), COMPILED)
                    }
                    StrideFacts::Other { align_log2, small } => {
                        if is_mapped {
                            checks.add(stride, Test::Within(0, MAX_MAPPED_STRIDE), MAPPED);
                        }
                        if small {
                            checks.add(stride, Test::Within(-SMALL_STRIDE, SMALL_STRIDE), COMPILED);
                        }
                        checks.add(stride, Test::MultipleOf(1 << align_log2), COMPILED);
                    }
                }
            }
            let first = tensors.iter().find(|(_, other)| other.phase == phase);
            if let Some(first) = first.filter(|first| phase != 0 && first.0 != id) {
                self.alike((id, facts), first, &mut checks);
            }
        }
        // The launcher itself checks the number of programs, which is all that a persistent kernel adds.
        for axis in 0..3 {
            let (most, because) = if is_split {
                (MAX_SIDE as i64 - 1, "the code splits its loop, so export with `splits` of 1")
            } else {
                let because = "the code was compiled for that, so export from a larger grid";
                (grid.max_programs(axis) as i64, because)
            };
            checks.add(Value::Programs(axis), Test::Within(1, most), because);
        }
        checks.0
    }

    /// Two tensors of one rank are misaligned in the same way.
    fn alike(
        &self,
        one: (TensorId, &TensorFacts),
        other: (TensorId, &TensorFacts),
        checks: &mut Checks,
    ) {
        let because = "the code was compiled for tensors that are misaligned alike";
        let [at, other_at] = [one, other].map(|(id, _)| self.tensors[id.index()]);
        checks.add(Value::Position(at), Test::EqualsModulo16(Value::Position(other_at)), because);
        for axis in 0..self.arguments[at].rank() {
            let [a, b] = [one, other].map(|(id, facts)| match facts.strides[axis].known() {
                Some(stride) => Value::Constant(stride),
                None => Value::Stride(self.tensors[id.index()], axis),
            });
            let (a, b) = if let Value::Constant(_) = a { (b, a) } else { (a, b) };
            checks.add(a, Test::EqualsModulo16(b), because);
        }
    }
}

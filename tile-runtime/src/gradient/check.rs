//! Tests a gradient against finite differences of the same kernel in `f64`, on the interpreter.
//!
//! The loss is a random weighted sum of the outputs. Its slope along a random direction tests a whole tensor in
//! two runs. If that is off, halving the direction's elements finds one that is, unless the loss has a kink there.
//!
//! [`Problem`] is for Tile's own tests.

use super::derivative::{Derivative, trace};
use super::generated::Launcher;
use super::held::Held;
use super::pass::{Derived, Memories, Pass};
use super::pullback::{Wrt, positions};
use crate::backend::execute::Extras;
use crate::backend::operands::Operands;
use crate::error::fail;
use crate::kernel::bind::Bound;
use crate::kernel::space::mix;
use crate::launch::{Call, raw};
use crate::tensor::layout::Layout;
use crate::{Config, Device, Launch, Result, Stream};
use std::ops::Range;
use tile_ir::gradient::{Memory, widen, without_rules};
use tile_ir::{Constant, ElemType, Id, Kernel, TensorId};

/// The step of a difference, as a share of an element's size or of 1/16.
const STEP: f64 = 1e-6;
/// By what share of its terms a slope may be off. Constants that were rounded to `f32` account for most of it.
const TOLERANCE: f64 = 2e-5;
/// The relative error of each term of the loss.
const NOISE: f64 = 1e-14;
const DIRECTIONS: u64 = 2;
/// The most differences that are taken for one tensor.
const MOST_PROBES: usize = 400;

impl<C: Config> Launch<'_, C> {
    /// Tests the gradients of `wrt` against finite differences, at these arguments and on the CPU. It runs
    /// the kernel with every float an `f64`, and leaves the arguments as they were.
    ///
    /// A mismatch is an [`ErrorKind::Disagreement`](crate::ErrorKind::Disagreement) that names an element.
    pub fn gradcheck(self, wrt: impl Wrt) -> Result<()> {
        let (call, wanted) = (&self.call, positions(&self.call, &wrt)?);
        call.bound(None, |bound| check(bound, call.untuned(bound)?, &wanted))
    }
}

fn check(bound: &Bound, config: &[usize], wanted: &[Vec<usize>]) -> Result<()> {
    let (problem, pass) = Problem::bound(bound, config, wanted)?;
    let (dev, wide) = (Device::open("interpreter")?, problem.widened()?);
    let Some(rule) = bound.instance.rule else {
        return wide.verify(&wide.gradients(&dev, None)?);
    };

    // A rule launches what it likes, so it runs in the kernel's own types.
    let mut tensors = vec![None; bound.args.len()];
    for (at, values) in pass.positions().zip(&problem.tensors) {
        tensors[at] = pass
            .like(at)
            .map(|like| write(&dev, like.elem, like.layout.shape(), values))
            .transpose()?;
    }
    let arg = |at: usize| {
        tensors[at]
            .as_ref()
            .zip(bound.args[at].buffer())
            .map_or(bound.args[at], |(held, own)| held.arg(own.1))
    };
    let call = Call {
        instance: *bound.instance,
        args: (0..tensors.len()).map(arg).collect(),
        pinned: Some(config.into()),
    };
    call.launch(&dev, &mut Extras::default())?;
    let (mut seeds, mut gradients) = (Vec::new(), Vec::new());
    for (at, like) in pass
        .positions()
        .filter(|&at| rule.mentions[at].seed)
        .filter_map(|at| Some((at, pass.like(at)?)))
    {
        seeds.push((
            at,
            write(
                &dev,
                like.elem,
                like.layout.shape(),
                &weights(pass.id(at), like.elem, like.layout.len()),
            )?,
        ));
    }
    for like in wanted.iter().filter_map(|same| pass.like(same[0])) {
        gradients.push(Held::new(&dev, like.elem, like.layout.shape())?);
    }
    let mut allocate = |bytes| Held::new(&dev, ElemType::U8, &[bytes]);
    pass.backward(&dev, (&tensors, &allocate(0)?), &seeds, &gradients, &mut allocate)?;
    let narrowest =
        tensors.iter().flatten().map(|held| held.elem).filter(|elem| elem.is_float()).min();
    let tolerance = match narrowest {
        Some(ElemType::F64) => TOLERANCE,
        Some(ElemType::F32) => 1e-3,
        _ => 5e-2,
    };
    let (seeded, gradients) = (
        seeds.iter().map(|seed| pass.id(seed.0)).collect(),
        gradients.iter().map(floats).collect::<Result<_>>()?,
    );
    wide.compare(&Solution { seeded, gradients }, tolerance)
}

/// A kernel that was traced for a gradient, and its arguments in the order of its signature.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Problem {
    pub kernel: Kernel,
    pub grid: Option<[usize; 3]>,
    pub dims: Vec<usize>,
    pub scalars: Vec<Constant>,
    /// The elements of each, in row-major order.
    pub tensors: Vec<Vec<Constant>>,
    /// For each gradient, the tensors that are one and the same.
    pub wanted: Vec<Vec<TensorId>>,
}

/// What a backward pass gave.
#[derive(Clone, Debug)]
pub struct Solution {
    /// The outputs that are in the loss.
    pub seeded: Vec<TensorId>,
    /// One for each that is wanted.
    pub gradients: Vec<Vec<f64>>,
}

impl Problem {
    /// The problem of a launch, in the configuration that it would be compiled in.
    pub fn of<C: Config>(launch: Launch<C>, wrt: impl Wrt) -> Result<Problem> {
        let (call, wanted) = (&launch.call, positions(&launch.call, &wrt)?);
        call.bound(None, |bound| Ok(Problem::bound(bound, call.untuned(bound)?, &wanted)?.0))
    }

    fn bound(bound: &Bound, config: &[usize], wanted: &[Vec<usize>]) -> Result<(Problem, Pass)> {
        let (pass, evaluated, mut operands) =
            (Pass::new(bound, config, wanted)?, bound.evaluate(config), Operands::default());
        bound.operands(&evaluated.generics, &mut operands)?;
        let problem = Problem {
            kernel: trace(bound, &evaluated)?,
            grid: evaluated.grid,
            dims: operands.dims.to_vec(),
            scalars: operands.scalars.to_vec(),
            tensors: bound
                .args
                .iter()
                .filter_map(Held::of)
                .map(|held| read(&held))
                .collect::<Result<_>>()?,
            wanted: pass.wanted_tensors(),
        };
        Ok((problem, pass))
    }

    /// The same in `f64`.
    pub fn widened(&self) -> Result<Problem> {
        let wide = |value: &Constant| {
            value.as_float().map_or(*value, |it| Constant::float(ElemType::F64, it))
        };
        let tensors = self.tensors.iter().map(|values| values.iter().map(wide).collect()).collect();
        Ok(Problem {
            kernel: widen(&self.kernel)?,
            scalars: self.scalars.iter().map(wide).collect(),
            tensors,
            ..self.clone()
        })
    }

    fn shape(&self, tensor: TensorId) -> Vec<usize> {
        Memory::of(&self.kernel.signature).shape(tensor, &self.dims)
    }

    /// Derives and runs the backward pass on a device. With a `seed`, each kernel gets random tiles among its own.
    pub fn gradients(&self, stream: &Stream, mut seed: Option<u64>) -> Result<Solution> {
        let (kernel, axes) =
            (&self.kernel, self.grid.map(|grid| grid.map(|programs| programs != 1)));
        let derivative = Derivative::of_ir(kernel, axes, &self.wanted)?;
        let (dims, scalars, grid) =
            (self.dims.clone(), self.scalars.clone(), self.grid.unwrap_or([1; 3]));
        let derived = Derived { derivative, key: dims[..].into(), dims, scalars, grid };
        let mut run = |launcher: &Launcher, mut call: Call| {
            let mut config = launcher.default.clone();
            for (size, tiling) in config.iter_mut().zip(&launcher.step.tilings) {
                seed = seed.map(mix);
                // Tiles that grow on every axis would exceed the limits.
                let sizes = Vec::from_iter(
                    tiling.sizes.iter().filter(|&&size| size <= 2 * tiling.sizes[0]),
                );
                *size = seed.map_or(*size, |seed| *sizes[seed as usize % sizes.len()]);
            }
            call.pinned = Some(config);
            call.launch(stream, &mut Extras::default())
        };
        // New memory holds NaNs, so that no element is right by chance.
        let poisoned = |elem: ElemType, shape: &[usize]| {
            write(
                stream,
                elem,
                shape,
                &vec![Constant::from_bits(elem, u64::MAX); shape.iter().product()],
            )
        };
        let (params, mut tensors) = (&kernel.signature.tensors, Vec::new());
        for ((id, tensor), values) in params.iter().zip(&self.tensors) {
            tensors.push(Some(write(stream, tensor.elem, &self.shape(id), values)?));
        }
        let saved = poisoned(ElemType::U8, &[derived.saved_bytes()?])?;
        derived.forward(Some(stream), &tensors, &saved, &mut run)?;
        let outputs =
            params.iter().filter(|(_, it)| it.mutable && it.elem.is_float()).map(|(id, _)| id);
        let (seeded, mut seeds, mut gradients) =
            (derived.seedable(outputs.collect())?, Vec::new(), Vec::new());
        for &id in &seeded {
            let elem = params[id].elem;
            seeds.push((
                id,
                write(
                    stream,
                    elem,
                    &self.shape(id),
                    &weights(id, elem, self.tensors[id.index()].len()),
                )?,
            ));
        }
        for same in &self.wanted {
            gradients.push(poisoned(params[same[0]].elem, &self.shape(same[0]))?);
        }
        let given =
            Memories { tensors: &tensors, saved: &saved, seeds: &seeds, gradients: &gradients };
        derived.backward(
            Some(stream),
            given,
            &mut |bytes| poisoned(ElemType::U8, &[bytes]),
            &mut run,
        )?;
        Ok(Solution { seeded, gradients: gradients.iter().map(floats).collect::<Result<_>>()? })
    }

    /// Compares a solution with the finite differences of this problem, which is in `f64`.
    pub fn verify(&self, solution: &Solution) -> Result<()> {
        self.compare(solution, TOLERANCE)
    }

    fn compare(&self, solution: &Solution, tolerance: f64) -> Result<()> {
        let (dev, kernel) = (Device::open("interpreter")?, without_rules(&self.kernel)?);
        let view = |(id, _): (TensorId, _)| raw::View {
            buffer: id.index(),
            offset: 0,
            strides: Layout::dense(&self.shape(id), 1).strides().into(),
        };
        let launch = raw::Launch {
            grid: self.grid,
            extents: self.dims.clone(),
            scalars: self.scalars.iter().map(|scalar| scalar.bits).collect(),
            tensors: kernel.signature.tensors.iter().map(view).collect(),
            unoptimized: true,
            ..Default::default()
        };
        let start = Vec::from_iter(self.tensors.iter().map(|values| to_bytes(values)));
        let loaded = raw::load(&dev, &kernel, &launch, &start)?;
        let mut prober = Prober {
            problem: self,
            seeded: &solution.seeded,
            loaded,
            start,
            tolerance,
            probes: 0,
            center: Vec::new(),
        };
        prober.center = prober.terms(&[], &[], 0.0)?;
        if !prober.center.iter().all(|term| term.is_finite()) {
            fail!(
                Argument,
                "an output is infinite or NaN at these arguments, so it has no finite differences"
            );
        }
        for (same, gradient) in self.wanted.iter().zip(&solution.gradients) {
            prober.probes = 0;
            (0..DIRECTIONS).try_for_each(|direction| {
                prober.search(same, gradient, 0..gradient.len(), direction)
            })?;
        }
        Ok(())
    }
}

struct Prober<'a> {
    problem: &'a Problem,
    seeded: &'a [TensorId],
    loaded: Option<raw::Loaded<'a>>,
    start: Vec<Vec<u8>>,
    /// The terms of the loss at the arguments themselves.
    center: Vec<f64>,
    tolerance: f64,
    probes: usize,
}

impl Prober<'_> {
    /// The terms of the loss, with some elements of a tensor moved by multiples of their steps.
    fn terms(&mut self, same: &[TensorId], steps: &[(usize, f64)], times: f64) -> Result<Vec<f64>> {
        let mut buffers = self.start.clone();
        for (tensor, &(at, step)) in
            same.iter().flat_map(|tensor| steps.iter().map(move |step| (tensor.index(), step)))
        {
            let moved = f64::from_bits(self.problem.tensors[tensor][at].bits) + step * times;
            buffers[tensor][8 * at..][..8].copy_from_slice(&moved.to_le_bytes());
        }
        self.loaded
            .iter_mut()
            .try_for_each(|loaded| loaded.run(&mut buffers, || Ok(())).map(drop))?;
        let output = |&id: &TensorId| {
            let values = from_bytes(ElemType::F64, &buffers[id.index()]);
            let weights = weights(id, ElemType::F64, values.len());
            values
                .into_iter()
                .zip(weights)
                .map(|(value, weight)| f64::from_bits(value.bits) * f64::from_bits(weight.bits))
        };
        Ok(self.seeded.iter().flat_map(output).collect())
    }

    /// Fails if the gradient of one of these elements is wrong.
    fn search(
        &mut self,
        same: &[TensorId],
        gradient: &[f64],
        elements: Range<usize>,
        direction: u64,
    ) -> Result<()> {
        let (problem, name) = (self.problem, &self.problem.kernel.signature.tensors[same[0]].name);
        self.probes += 1;
        if self.probes > MOST_PROBES {
            fail!(
                Argument,
                "the outputs are not smooth in `{name}` at these arguments, as where values tie: use random ones"
            );
        }
        let step = |at: usize| {
            let (value, bits) = (
                f64::from_bits(problem.tensors[same[0].index()][at].bits),
                mix(mix(direction) ^ at as u64),
            );
            let size =
                STEP * value.abs().max(1.0 / 16.0) * (1.0 + (bits >> 8 & 255) as f64 / 256.0);
            value.is_finite().then_some((at, if bits & 1 == 0 { size } else { -size }))
        };
        let steps = Vec::from_iter(elements.clone().filter_map(step));
        let (ahead, behind) = (self.terms(same, &steps, 1.0)?, self.terms(same, &steps, -1.0)?);
        let rise =
            |to: &[f64], from: &[f64]| to.iter().zip(from).map(|(to, from)| to - from).sum::<f64>();
        let (right, left) = (rise(&ahead, &self.center), rise(&self.center, &behind));
        let norm = |terms: &mut dyn Iterator<Item = f64>| {
            terms.map(|term| term * term).sum::<f64>().sqrt()
        };
        let expected = steps.iter().map(|&(at, step)| gradient[at] * step);
        let moved = || ahead.iter().zip(&behind).filter(|(a, b)| a != b);
        let size = norm(&mut moved().map(|(a, b)| a - b))
            .max(norm(&mut expected.clone().filter(|it| it.is_finite())));
        let allowed = self.tolerance * size + NOISE * (1.0 + norm(&mut moved().map(|it| *it.0)));
        if (expected.sum::<f64>() - (right + left) / 2.0).abs() <= allowed {
            return Ok(());
        }
        let &[(at, step)] = &steps[..] else {
            let middle = elements.start + elements.len() / 2;
            self.search(same, gradient, elements.start..middle, direction)?;
            return self.search(same, gradient, middle..elements.end, direction);
        };
        // A difference that changes with the side or the length of the step says nothing.
        let far = rise(&self.terms(same, &steps, 4.0)?, &self.terms(same, &steps, -4.0)?) / 4.0;
        let error = (gradient[at] * step - (right + left) / 2.0).abs().min(f64::MAX);
        let doubt = (right - left).abs() + (far - (right + left)).abs();
        if doubt.is_nan() || error < 4.0 * doubt || gradient[at].is_nan() && doubt > 100.0 * allowed
        {
            return Ok(());
        }
        let strides = Layout::dense(&problem.shape(same[0]), 1);
        let index = strides
            .strides()
            .iter()
            .zip(strides.shape())
            .map(|(&stride, extent)| at / stride as usize % extent);
        let slope = (right + left) / 2.0 / step;
        fail!(
            Disagreement,
            "the gradient of `{name}` at {:?} is {:.6e}, and finite differences give {slope:.6e}",
            Vec::from_iter(index),
            gradient[at]
        )
    }
}

/// The weights of an output in the loss: eighths, which every float holds.
fn weights(output: TensorId, elem: ElemType, len: usize) -> Vec<Constant> {
    let weight = |bits: u64| (1 + (bits >> 8) % 8) as f64 / if bits & 1 == 0 { 8.0 } else { -8.0 };
    (0..len as u64)
        .map(|at| Constant::float(elem, weight(mix(mix(!(output.index() as u64)) ^ at))))
        .collect()
}

fn to_bytes(values: &[Constant]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.bits.to_le_bytes().into_iter().take(value.elem.bytes()))
        .collect()
}

fn from_bytes(elem: ElemType, bytes: &[u8]) -> Vec<Constant> {
    let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    bytes.chunks_exact(elem.bytes()).map(|bytes| Constant::from_bits(elem, bits(bytes))).collect()
}

fn write(stream: &Stream, elem: ElemType, shape: &[usize], values: &[Constant]) -> Result<Held> {
    let (held, bytes) = (Held::new(stream, elem, shape)?, to_bytes(values));
    if bytes.len() != held.layout.len() * elem.bytes() {
        fail!(Argument, "{} elements do not fill the shape {shape:?} of {elem}", values.len());
    }
    // SAFETY: the bytes are those of the tensor, which starts its buffer.
    unsafe { held.buffer.open(true)?.write(0, &bytes) }.map(|()| held.clone())
}

fn read(held: &Held) -> Result<Vec<Constant>> {
    use crate::tensor::transfer::read_elements;
    let Held { buffer, layout, elem } = held;
    let bits = match elem.bytes() {
        1 => read_elements::<u8>(buffer, layout)?.into_iter().map(u64::from).collect(),
        2 => read_elements::<u16>(buffer, layout)?.into_iter().map(u64::from).collect(),
        4 => read_elements::<u32>(buffer, layout)?.into_iter().map(u64::from).collect(),
        _ => read_elements::<u64>(buffer, layout)?,
    };
    Ok(bits.into_iter().map(|bits| Constant::from_bits(*elem, bits)).collect())
}

fn floats(held: &Held) -> Result<Vec<f64>> {
    Ok(read(held)?.into_iter().filter_map(Constant::as_float).collect())
}

//! Runs the forward and the backward pass of one launch.
//!
//! What the forward pass saves lies in one line of bytes, and the backward pass's scratch in another, so that
//! the caller can allocate each as it likes. Tensors are listed by the position of their parameter.

use super::derivative::{Backward, Derivative};
use super::generated::Launcher;
use super::held::{Held, pack};
use super::rule;
use crate::backend::execute::Extras;
use crate::backend::operands::Operands;
use crate::error::fail;
use crate::kernel::bind::Bound;
use crate::kernel::definition::{Instance, Sizes};
use crate::launch::Call;
use crate::tensor::argument::Value;
use crate::{Arg, Result, Stream};
use tile_ir::gradient::{Launch, Memory, Role};
use tile_ir::{Constant, Id, Table, TensorId};

/// Code that is built for no card in particular suits an H100.
const MULTIPROCESSORS: usize = 132;

/// A launch's gradient, apart from the memory of its tensors.
pub(crate) struct Pass {
    pub(super) instance: Instance,
    /// For each gradient, the positions of the parameters that are that one tensor.
    pub(super) wanted: Vec<Vec<usize>>,
    /// The arguments, with a placeholder for each tensor.
    pub(super) args: Vec<Given>,
    /// A kernel with a rule of its own has none.
    pub(super) derived: Option<Derived>,
}

pub(super) enum Given {
    Tensor { like: Held, is_mutable: bool },
    Other(Arg<'static>),
}

/// A derivative, and the numbers of one launch.
pub(super) struct Derived {
    pub(super) derivative: &'static Derivative,
    pub(super) dims: Vec<usize>,
    pub(super) scalars: Vec<Constant>,
    pub(super) grid: [usize; 3],
    pub(super) key: Sizes,
}

/// Gives a line of so many bytes.
pub(crate) type Allocate<'a> = &'a mut dyn FnMut(usize) -> Result<Held>;
/// Does something with the call of a derived kernel.
pub(super) type Run<'a> = &'a mut dyn FnMut(&Launcher, Call) -> Result<()>;

impl Pass {
    pub(crate) fn new(bound: &Bound, config: &[usize], wanted: &[Vec<usize>]) -> Result<Pass> {
        let given = |arg: &Arg| match arg.0 {
            Value::Tensor { layout, elem, mutable, .. } => Ok(Given::Tensor {
                like: Held::placeholder(elem, layout.shape()),
                is_mutable: mutable,
            }),
            Value::Scalar(value) => Ok(Given::Other(Arg(Value::Scalar(value)))),
            Value::Size(size) => Ok(Given::Other(Arg::size(size))),
            Value::Absent => Ok(Given::Other(Arg::ABSENT)),
            Value::List(_) | Value::Lent(_) => {
                fail!(Argument, "a kernel that takes a list of tensors has no gradient")
            }
        };
        let args = bound.args.iter().map(given).collect::<Result<_>>()?;
        let mut pass =
            Pass { instance: *bound.instance, wanted: wanted.into(), args, derived: None };
        for &at in wanted.iter().flatten() {
            if !pass.like(at).is_some_and(|tensor| tensor.elem.is_float()) {
                fail!(
                    Argument,
                    "`{}` has no gradient, as it is no tensor of floats",
                    pass.name(at)
                );
            }
        }
        if let Some(own) = &pass.instance.rule {
            return rule::check_wanted(own, &pass).map(|()| pass);
        }
        let (evaluated, mut operands) = (bound.evaluate(config), Operands::default());
        bound.operands(&evaluated.generics, &mut operands)?;
        let derivative = Derivative::of(bound, config, &evaluated, &pass.wanted_tensors())?;
        let key = if evaluated.key.is_empty() { operands.dims[..].into() } else { evaluated.key };
        let (dims, scalars, grid) =
            (operands.dims.to_vec(), operands.scalars.to_vec(), evaluated.grid.unwrap_or([1; 3]));
        pass.derived = Some(Derived { derivative, dims, scalars, grid, key });
        Ok(pass)
    }

    pub(crate) fn name(&self, at: usize) -> &'static str {
        self.instance.definition.params[at].name
    }

    /// A placeholder like the tensor at a position.
    pub(crate) fn like(&self, at: usize) -> Option<&Held> {
        if let Given::Tensor { like, .. } = self.args.get(at)? { Some(like) } else { None }
    }

    /// Whether the tensor at a position can be given a gradient.
    pub(crate) fn is_output(&self, at: usize) -> bool {
        matches!(self.args.get(at), Some(Given::Tensor { like, is_mutable: true }) if like.elem.is_float())
    }

    /// The positions of the tensors, which are in the order of their ids.
    pub(super) fn positions(&self) -> impl Iterator<Item = usize> {
        (0..self.args.len()).filter(|&at| self.like(at).is_some())
    }

    pub(super) fn id(&self, at: usize) -> TensorId {
        TensorId::new(self.positions().take_while(|&earlier| earlier < at).count())
    }

    pub(super) fn wanted_tensors(&self) -> Vec<Vec<TensorId>> {
        self.wanted.iter().map(|same| same.iter().map(|&at| self.id(at)).collect()).collect()
    }

    /// Whether the backward pass may read the argument at a position.
    pub(crate) fn needs(&self, at: usize) -> bool {
        self.like(at).is_some()
            && match (&self.derived, &self.instance.rule) {
                (Some(derived), _) => derived.derivative.forward.needed.contains(&self.id(at)),
                (None, rule) => rule.is_some_and(|rule| rule.mentions[at].value),
            }
    }

    /// Whether each axis that the kernel takes whole fits its tile.
    #[cfg(feature = "python")]
    pub(crate) fn is_within_limits(&self) -> bool {
        self.derived.iter().all(|it| {
            it.derivative
                .forward
                .limits()
                .iter()
                .all(|limit| it.dims[limit.dim.index()] <= limit.max)
        })
    }

    pub(crate) fn saved_bytes(&self) -> Result<usize> {
        self.derived.as_ref().map_or(Ok(0), Derived::saved_bytes)
    }

    /// Runs the kernel of a call that is pinned to this pass's configuration, and fills `saved`.
    pub(crate) fn forward(&self, stream: &Stream, call: &Call, saved: &Held) -> Result<()> {
        let tensors = Vec::from_iter(call.args.iter().filter_map(Held::of).map(Some));
        match &self.derived {
            Some(derived)
                if derived.forward(Some(stream), &tensors, saved, &mut launching(stream))? =>
            {
                Ok(())
            }
            _ => call.launch(stream, &mut Extras::default()),
        }
    }

    /// Writes the dense `gradients`, from the `seeds` of some outputs and the `tensors` that it [needs](Pass::needs).
    pub(crate) fn backward(
        &self,
        stream: &Stream,
        (tensors, saved): (&[Option<Held>], &Held),
        seeds: &[(usize, Held)],
        gradients: &[Held],
        allocate: Allocate,
    ) -> Result<()> {
        for (at, seed) in seeds {
            let (name, like) = (self.name(*at), self.like(*at).filter(|_| self.is_output(*at)));
            match like.map(|like| (like.elem, like.layout.shape())) {
                None => fail!(
                    Argument,
                    "`{name}` is no output of floats, so it cannot be given a gradient"
                ),
                Some(wanted) if wanted != (seed.elem, seed.layout.shape()) => fail!(
                    Argument,
                    "`{name}` is {} of shape {:?}, and its gradient is {} of shape {:?}",
                    wanted.0,
                    wanted.1,
                    seed.elem,
                    seed.layout.shape()
                ),
                _ if seeds.iter().filter(|other| other.0 == *at).count() > 1 => {
                    fail!(Argument, "`{name}` is given two gradients: add them first")
                }
                _ => {}
            }
        }
        let Some(derived) = &self.derived else {
            return rule::run(self, stream, tensors, seeds, gradients, allocate);
        };
        let tensors = Vec::from_iter(self.positions().map(|at| tensors[at].clone()));
        let seeds = Vec::from_iter(seeds.iter().map(|(at, seed)| (self.id(*at), seed.clone())));
        let memory = Memories { tensors: &tensors, saved, seeds: &seeds, gradients };
        derived.backward(Some(stream), memory, allocate, &mut launching(stream))
    }
}

/// Launches each kernel. The CPU takes the forward kernel's tiles, as tuning would cost it more than it gains.
pub(super) fn launching(stream: &Stream) -> impl FnMut(&Launcher, Call) -> Result<()> {
    |launcher, mut call| {
        if !launcher.is_tuned || stream.id().is_cpu() {
            call.pinned = Some(launcher.default.clone());
        }
        call.launch(stream, &mut Extras::default())
    }
}

/// The tensors that the caller has for a backward pass, by their ids.
#[derive(Clone, Copy)]
pub(super) struct Memories<'a> {
    pub(super) tensors: &'a [Option<Held>],
    pub(super) saved: &'a Held,
    pub(super) seeds: &'a [(TensorId, Held)],
    pub(super) gradients: &'a [Held],
}

impl Derived {
    pub(super) fn extents(&self, memory: &Memory, stream: Option<&Stream>) -> Vec<usize> {
        let multiprocessors = match stream {
            Some(stream) => stream.queue().map_or(1, |queue| queue.context.multiprocessors),
            None => MULTIPROCESSORS,
        };
        memory.dims(&Launch {
            dims: &self.dims,
            scalars: &self.scalars,
            grid: self.grid,
            multiprocessors,
        })
    }

    pub(super) fn saved_bytes(&self) -> Result<usize> {
        let Derivative { memory, forward, .. } = self.derivative;
        Ok(layout(memory, &self.extents(memory, None), &forward.saved)?.1)
    }

    /// Runs what the forward pass adds. Says whether that includes the kernel itself. With no stream, it clears nothing.
    pub(super) fn forward(
        &self,
        stream: Option<&Stream>,
        tensors: &[Option<Held>],
        saved: &Held,
        run: Run,
    ) -> Result<bool> {
        let Derivative { memory, forward, copies, saving, .. } = self.derivative;
        let mut placed = Placed::new(memory, self.extents(memory, stream), tensors)?;
        placed.carve(&forward.saved, saved)?;
        placed.clear(&forward.saved, stream)?;
        copies.iter().chain(saving).try_for_each(|launcher| self.launch(launcher, &placed, run))?;
        Ok(saving.is_some())
    }

    pub(super) fn plan(&self, seeds: impl Iterator<Item = TensorId>) -> Result<&'static Backward> {
        let mut seeded = Vec::from_iter(seeds);
        seeded.sort();
        self.derivative.backward(&seeded)
    }

    pub(super) fn backward(
        &self,
        stream: Option<&Stream>,
        given: Memories,
        allocate: Allocate,
        run: Run,
    ) -> Result<()> {
        let backward = self.plan(given.seeds.iter().map(|seed| seed.0))?;
        let (memory, scratch) = (&*backward.memory, backward.scratch());
        let mut placed = Placed::new(memory, self.extents(memory, stream), given.tensors)?;
        placed.carve(&self.derivative.forward.saved, given.saved)?;
        if !scratch.is_empty() {
            placed.carve(&scratch, &allocate(layout(memory, &placed.dims, &scratch)?.1)?)?;
        }
        for (tensor, _) in memory.signature.tensors.iter() {
            let whole = match memory.role(tensor) {
                Role::Seed(output) => {
                    given.seeds.iter().find(|seed| seed.0 == output).map(|seed| &seed.1)
                }
                Role::Gradient(at) => given.gradients.get(at),
                Role::Reshaped(other) => placed.tensors[other].as_ref(),
                Role::Argument | Role::Saved | Role::Scratch => continue,
            };
            placed.put(tensor, whole.cloned().as_ref())?;
        }
        placed.clear(&[&scratch[..], &backward.gradients].concat(), stream)?;
        backward.steps.iter().try_for_each(|launcher| self.launch(launcher, &placed, run))
    }

    fn launch(&self, launcher: &Launcher, placed: &Placed, run: Run) -> Result<()> {
        let mut args = smallvec::SmallVec::new();
        for operand in &launcher.step.operands {
            let Some(tensor) = &placed.tensors[operand.tensor] else {
                fail!(
                    Internal,
                    "the gradient needs `{}`, which was not kept",
                    placed.memory.signature.tensors[operand.tensor].name
                );
            };
            args.push(tensor.arg(operand.is_written));
        }
        args.extend(self.scalars.iter().map(|&scalar| Arg(Value::Scalar(scalar))));
        args.extend(placed.dims.iter().chain(&self.key).map(|&size| Arg::size(size)));
        run(launcher, Call { instance: launcher.instance, args, pinned: None })
    }
}

impl Backward {
    /// The scratch tensors that its kernels use.
    pub(super) fn scratch(&self) -> Vec<TensorId> {
        let used = self
            .steps
            .iter()
            .flat_map(|launcher| &launcher.step.operands)
            .map(|operand| operand.tensor);
        let owner = |tensor| {
            if let Role::Reshaped(other) = self.memory.role(tensor) { other } else { tensor }
        };
        let mut scratch =
            Vec::from_iter(used.map(owner).filter(|&it| self.memory.role(it) == Role::Scratch));
        scratch.sort();
        scratch.dedup();
        scratch
    }
}

pub(super) fn layout(
    memory: &Memory,
    dims: &[usize],
    tensors: &[TensorId],
) -> Result<(Vec<usize>, usize)> {
    pack(
        tensors
            .iter()
            .map(|&tensor| (memory.signature.tensors[tensor].elem, memory.shape(tensor, dims))),
    )
}

/// Where each tensor of a derivative is.
struct Placed<'a> {
    memory: &'a Memory,
    dims: Vec<usize>,
    tensors: Table<TensorId, Option<Held>>,
}

impl<'a> Placed<'a> {
    fn new(memory: &'a Memory, dims: Vec<usize>, arguments: &[Option<Held>]) -> Result<Placed<'a>> {
        let mut placed = Placed { memory, dims, tensors: Table::default() };
        arguments
            .iter()
            .enumerate()
            .try_for_each(|(at, held)| placed.put(TensorId::new(at), held.as_ref()))?;
        Ok(placed)
    }

    fn put(&mut self, tensor: TensorId, held: Option<&Held>) -> Result<()> {
        let shaped =
            held.map(|held| held.shaped(&self.memory.shape(tensor, &self.dims))).transpose();
        let name = &self.memory.signature.tensors[tensor].name;
        self.tensors[tensor] = shaped.map_err(|error| error.within(format_args!("`{name}`")))?;
        Ok(())
    }

    fn carve(&mut self, tensors: &[TensorId], bytes: &Held) -> Result<()> {
        for (&tensor, start) in tensors.iter().zip(layout(self.memory, &self.dims, tensors)?.0) {
            let (elem, shape) =
                (self.memory.signature.tensors[tensor].elem, self.memory.shape(tensor, &self.dims));
            self.tensors[tensor] = Some(bytes.part(start, elem, &shape)?);
        }
        Ok(())
    }

    /// Clears those of some tensors that must start at zero.
    fn clear(&self, tensors: &[TensorId], stream: Option<&Stream>) -> Result<()> {
        let cleared = tensors.iter().filter(|&&tensor| self.memory.cleared[tensor]);
        cleared
            .filter_map(|&tensor| self.tensors[tensor].as_ref().zip(stream))
            .try_for_each(|(held, stream)| held.clear(stream))
    }
}

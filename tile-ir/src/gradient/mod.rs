//! Reverse-mode differentiation, from a traced kernel to the ordinary kernels of its backward pass.
//!
//! | Step | Module | Does |
//! |---|---|---|
//! | Save | `saved` | Offers the results of loops and reductions, for the forward pass to store |
//! | Prepare | `source`, `exits`, `softmax` | Copies what is overwritten, removes early exits, and makes plain sums of online softmaxes |
//! | Reverse | `reverse` | Writes one kernel on the same grid, in which the adjoint of a load is an atomic addition |
//! | Place | `place` | Turns those additions into stores, in as many kernels as that takes |
//! | Retile | `step`, `polish`, `retile` | Tidies each kernel's loops, and finds the tile sizes that it may be tuned over |
//!
//! A gradient is right, or it is refused with the line that stands in its way.

mod analysis;
mod copy;
mod exits;
mod kept;
mod memory;
mod place;
mod polish;
mod prune;
mod retile;
mod reverse;
mod saved;
mod shorthand;
mod softmax;
mod source;
mod step;
mod widen;

pub use memory::{Launch, Memory, Role};
pub use source::without_rules;
pub use step::{Footprint, Operand, Step, Tiling};
pub use widen::widen;

use crate::{Kernel, Op, Result, Table, TensorId};
use analysis::Nest;
use place::Target;
use prune::{accessed, is_write, prune, settle};
use reverse::{Ends, Seed, Sink, accesses};

/// With more outputs than this, what to save is decided for all of them together and not also for each.
const MOST_OUTPUTS_ALONE: usize = 4;

/// The forward pass of a derivative.
#[derive(Debug)]
pub struct Forward {
    /// The kernel's tensors, and those that are saved.
    pub memory: Memory,
    /// The saved tensors.
    pub saved: Vec<TensorId>,
    /// The kernel's tensors that a backward pass may read.
    pub needed: Vec<TensorId>,
    /// What runs first: copies of the tensors that the kernel overwrites.
    pub copies: Vec<Step>,
    /// What runs in the place of the kernel, unless that serves as it is.
    pub step: Option<Step>,
    source: Source,
}

/// The backward pass of a derivative.
#[derive(Debug)]
pub struct Backward {
    /// That of the forward pass, with the seeds, the gradients and the scratch tensors.
    pub memory: Memory,
    /// One for each gradient that is wanted.
    pub gradients: Vec<TensorId>,
    /// Its kernels, in order.
    pub steps: Vec<Step>,
    /// What is slow in it or varies from run to run, each with its line.
    pub notes: Vec<String>,
}

/// A kernel that is ready to be reversed.
#[derive(Debug)]
struct Source {
    kernel: Kernel,
    /// For each gradient, the tensors whose gradients it sums.
    wanted: Vec<Vec<TensorId>>,
    /// For a tensor that is read and written, the copy of it that the loads read.
    copies: Table<TensorId, Option<TensorId>>,
    /// The tensors that the kernel writes.
    written: Table<TensorId, bool>,
}

/// A reversed kernel, and what it writes.
struct Reversed {
    kernel: Kernel,
    gradients: Vec<TensorId>,
    targets: Vec<Target>,
    /// The seeds that it consumes, each with its copy.
    copied: Vec<(TensorId, TensorId)>,
    notes: Vec<String>,
}

impl Forward {
    /// It takes a kernel that was traced for a gradient. Each of `wanted` lists float tensors that are one and
    /// the same. If the launch gives the grid, `grid` says which axes have other than one program.
    pub fn new(
        traced: &Kernel,
        grid: Option<[bool; 3]>,
        wanted: &[Vec<TensorId>],
    ) -> Result<Forward> {
        let mut memory = Memory::of(&traced.signature);
        let kernel = crate::remove_dead_code(traced)?;
        let kernel = grid
            .map_or_else(|| kernel.clone(), |axes| source::size_grid(&kernel, axes, &mut memory));
        let (copies, written) = (source::copies(&kernel, &mut memory), accessed(&kernel, is_write));
        let mut offered = saved::candidates(&kernel, &mut memory);
        let prepare = |saved: &[kept::Kept]| -> Result<Source> {
            let simple = settle(exits::remove(&saved::loading(&kernel, saved, &memory)?)?)?;
            let kernel = settle(source::load_copies(&simple, &copies))?;
            Ok(Source {
                kernel,
                wanted: wanted.into(),
                copies: copies.clone(),
                written: written.clone(),
            })
        };

        // Which outputs get gradients is known only later, and an output that is refused may get none.
        let tensors = traced.signature.tensors.iter();
        let outputs = Vec::from_iter(
            tensors.filter(|(_, it)| it.mutable && it.elem.is_float()).map(|(id, _)| id),
        );
        let (source, mut read) = (prepare(&offered)?, Table::<TensorId, bool>::default());
        let mut note = |seeded: &[TensorId]| {
            let reversed = source.reverse(seeded, &mut memory.clone())?;
            reversed
                .kernel
                .insts
                .iter()
                .filter_map(|(_, inst)| inst.op.tensor())
                .for_each(|it| read[it] = true);
            Ok(())
        };
        let mut outcome: Result<()> = note(&outputs);
        if outputs.len() > 1 && (outcome.is_err() || outputs.len() <= MOST_OUTPUTS_ALONE) {
            outcome = outputs.iter().fold(outcome, |outcome, &output| note(&[output]).or(outcome));
        }
        outcome?;

        offered.retain(|kept| read[kept.tensor]);
        let source = prepare(&offered)?;
        let storing = || {
            Step::fixed(
                source::without_rules(&saved::storing(&kernel, &offered, &memory)?)?,
                &memory,
            )
        };
        let step = (!offered.is_empty()).then(storing).transpose()?;
        let copied = traced
            .signature
            .tensors
            .iter()
            .filter_map(|(id, _)| Some((id, copies[id].filter(|&it| read[it])?)));
        let copies =
            copied.map(|(from, to)| copy::copy(from, to, &mut memory)).collect::<Result<_>>()?;
        let with_role = |role| {
            Vec::from_iter(
                memory
                    .signature
                    .tensors
                    .iter()
                    .map(|it| it.0)
                    .filter(|&it| read[it] && memory.role(it) == role),
            )
        };
        Ok(Forward {
            saved: with_role(Role::Saved),
            needed: with_role(Role::Argument),
            copies,
            step,
            source,
            memory,
        })
    }

    /// What the kernel assumes of its extents.
    pub fn limits(&self) -> &[crate::ExtentLimit] {
        &self.source.kernel.limits
    }

    /// The backward pass from the gradients of these outputs.
    pub fn backward(&self, seeded: &[TensorId]) -> Result<Backward> {
        let mut memory = self.memory.clone();
        let Reversed { kernel, gradients, targets, copied, mut notes } =
            self.source.reverse(seeded, &mut memory)?;
        let (mut steps, atomic) = place::place(kernel, &targets, &mut memory)?;
        for (from, to) in copied {
            steps.insert(0, copy::copy(from, to, &mut memory)?);
        }
        for (loc, tensor) in atomic {
            let place = self.source.kernel.place(loc).map(|place| place + ": ").unwrap_or_default();
            let name = &memory.signature.tensors[tensor].name;
            notes.push(format!(
                "{place}this load's gradient is added to `{name}` by atomics, in no fixed order"
            ));
        }
        notes.dedup();
        Ok(Backward { memory, gradients, steps, notes })
    }
}

impl Source {
    fn reverse(&self, seeded: &[TensorId], memory: &mut Memory) -> Result<Reversed> {
        let kernel = settle(saved::unanchored(softmax::fix_maxima(&self.kernel, seeded)?, memory))?;
        let nest = Nest::of(&kernel);
        let mut ends = Ends { written: self.written.clone(), ..Ends::default() };
        let (mut rests, mut copied) = (Table::<TensorId, Option<TensorId>>::default(), Vec::new());
        for &output in seeded {
            let given = memory.tensor_like(output, ["d_", ""], None, Role::Seed(output));
            let stores = accesses(&kernel, &[output], |inst| matches!(inst.op, Op::Store(_)));
            let is_unmasked =
                |id| kernel.constant(nest.access(id).mask).is_some_and(|it| it.bits != 0);
            let keeps_some = self.wanted.iter().flatten().any(|&it| it == output)
                && !stores.iter().any(|&id| nest.covers(id) && is_unmasked(id));
            let is_consumed =
                keeps_some && !stores.is_empty() || reverse::is_overwritten(&nest, output);
            let mut tensor = given;
            if is_consumed || keeps_some {
                let elem = memory.signature.tensors[given].elem;
                if let Some(&id) = stores.first().filter(|_| elem.bytes() < 2) {
                    let message = format!(
                        "the gradient of {elem} that is overwritten cannot be followed: store each element once"
                    );
                    return Err(kernel.error(kernel.insts[id].loc, message));
                }
                let copy = memory.tensor_like(given, ["", "_rest"], None, Role::Scratch);
                copied.push((given, copy));
                tensor = if is_consumed { copy } else { given };
                rests[output] = keeps_some.then_some(copy);
            }
            ends.seeds[output] = Some(Seed { tensor, is_consumed });
        }

        let (mut gradients, mut targets) = (Vec::new(), Vec::new());
        for (at, tensors) in self.wanted.iter().enumerate() {
            let name = ["d_", if seeded.contains(&tensors[0]) { "_before" } else { "" }];
            let gradient = memory.tensor_like(tensors[0], name, None, Role::Gradient(at));
            let (read, rest) = (
                Vec::from_iter(tensors.iter().map(|&it| self.copies[it].unwrap_or(it))),
                rests[tensors[0]],
            );
            let only = match accesses(&kernel, &read, |inst| matches!(inst.op, Op::Load(_)))[..] {
                [id] if rest.is_none() && source::are_counted(&kernel, &nest.loops(id)) => Some(id),
                _ => None,
            };
            let stored = only.filter(|&id| nest.is_distinct(id, &nest.sweeps(id)));
            memory.cleared[gradient] = true;
            let mut sink = Sink { tensor: gradient, is_stored: true };
            if stored.is_none() {
                let elem = shorthand::wide(memory.signature.tensors[gradient].elem);
                sink = Sink {
                    tensor: memory.tensor_like(gradient, ["", "_sum"], Some(elem), Role::Scratch),
                    is_stored: false,
                };
                targets.push(Target { gradient, sum: sink.tensor, rest });
            }
            read.iter().for_each(|&tensor| ends.sinks[tensor] = Some(sink));
            gradients.push((gradient, stored.is_some_and(|id| nest.covers(id))));
        }

        let reversed = reverse::reverse(&nest, &ends, memory)?;
        let backward = prune(reversed.kernel, memory)?;
        if let Some((_, inst)) =
            backward.insts.iter().find(|(_, it)| it.op.tensor().is_some_and(|it| self.written[it]))
        {
            return Err(reverse::unrepeatable(&backward, inst));
        }
        let stored = accessed(&backward, is_write);
        for &(gradient, _) in gradients.iter().filter(|it| it.1 && stored[it.0]) {
            memory.cleared[gradient] = false;
        }
        let places = reversed.backward_loops.into_iter().filter_map(|loc| kernel.place(loc));
        let notes = places.map(|place| format!("{place}: this loop is no plain sum, so it runs again and then backwards, from a tape"));
        Ok(Reversed {
            kernel: backward,
            gradients: gradients.into_iter().map(|it| it.0).collect(),
            targets,
            copied,
            notes: notes.collect(),
        })
    }
}

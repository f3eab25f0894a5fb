//! A gradient's kernels compiled for a target, and the report on them.

use super::generated::Launcher;
use super::held::Held;
use super::pass::{Derived, Memories, Pass, layout};
use super::pullback::{Wrt, positions};
use crate::error::fail;
use crate::launch::Call;
use crate::{Compiled, Config, Launch, Result, Target};
use std::fmt::{self, Write};
use tile_ir::{ElemType, TensorId};

/// The code of a forward pass and its backward pass, from [`Launch::compile_gradient`].
#[derive(Clone, Debug)]
pub struct CompiledGradient {
    forward: Vec<Compiled>,
    backward: Vec<Compiled>,
    saved_bytes: usize,
    summary: String,
}

impl<C: Config> Launch<'_, C> {
    /// Compiles what [`pullback`](Self::pullback) and its backward pass would run, as [`compile`](Self::compile)
    /// does for a launch. Every output that can have a gradient counts as having one.
    pub fn compile_gradient(self, target: Target, wrt: impl Wrt) -> Result<CompiledGradient> {
        CompiledGradient::new(&self.call, target, &positions(&self.call, &wrt)?)
    }
}

impl Derived {
    /// The outputs whose gradients are not refused. It fails if there is none.
    pub(super) fn seedable(&self, outputs: Vec<TensorId>) -> Result<Vec<TensorId>> {
        let plan = |outputs: &[TensorId]| self.plan(outputs.iter().copied());
        let Err(error) = plan(&outputs) else { return Ok(outputs) };
        let some = Vec::from_iter(outputs.into_iter().filter(|&at| plan(&[at]).is_ok()));
        if some.is_empty() { Err(error) } else { Ok(some) }
    }
}

impl CompiledGradient {
    pub(crate) fn new(
        call: &Call,
        target: Target,
        wanted: &[Vec<usize>],
    ) -> Result<CompiledGradient> {
        call.bound(None, |bound| {
            call.first_fitting(bound, |config| {
                let pinned = Call {
                    instance: call.instance,
                    args: bound.args.into(),
                    pinned: Some(config.into()),
                };
                CompiledGradient::of(&Pass::new(bound, config, wanted)?, &pinned, target)
            })
        })
    }

    fn of(pass: &Pass, call: &Call, target: Target) -> Result<CompiledGradient> {
        let Some(derived) = &pass.derived else {
            fail!(
                Argument,
                "its backward pass is its own rule: compile the kernels that `#[tile::gradient]` launches"
            );
        };
        let compile = |launcher: &Launcher, mut call: Call| {
            call.pinned = (!launcher.is_tuned).then(|| launcher.default.clone());
            call.compile(target)
        };
        let (saved_bytes, mut forward, mut backward) =
            (derived.saved_bytes()?, Vec::new(), Vec::new());
        let (tensors, saved) =
            (Vec::from_iter(call.args.iter().filter_map(Held::of).map(Some)), bytes(saved_bytes));
        if !derived.forward(None, &tensors, &saved, &mut |launcher, call| {
            compile(launcher, call).map(|it| forward.push(it))
        })? {
            forward.push(call.compile(target)?);
        }
        let like = |at: usize| pass.like(at).cloned();
        let outputs = pass.positions().filter(|&at| pass.is_output(at));
        let mut seeds = Vec::from_iter(outputs.filter_map(|at| Some((pass.id(at), like(at)?))));
        let seedable = derived.seedable(seeds.iter().map(|seed| seed.0).collect())?;
        seeds.retain(|seed| seedable.contains(&seed.0));
        let gradients = Vec::from_iter(pass.wanted.iter().filter_map(|same| like(same[0])));
        let given =
            Memories { tensors: &tensors, saved: &saved, seeds: &seeds, gradients: &gradients };
        derived.backward(None, given, &mut |len| Ok(bytes(len)), &mut |launcher, call| {
            compile(launcher, call).map(|it| backward.push(it))
        })?;

        let plan = derived.plan(seeds.iter().map(|seed| seed.0))?;
        let (memory, mut summary) = (&plan.memory, String::new());
        let dims = derived.extents(memory, None);
        let steps = Vec::from_iter(
            plan.steps.iter().map(|launcher| format!("`{}`", launcher.step.computes)),
        );
        let _ = writeln!(
            summary,
            "The backward pass of `{}` writes, in turn: {}",
            pass.instance.definition.name,
            steps.join("; ")
        );
        for (title, tensors) in [
            ("Saved by the forward pass", &derived.derivative.forward.saved),
            ("Scratch of the backward pass", &plan.scratch()),
        ] {
            let _ = writeln!(summary, "{title}: {} bytes", layout(memory, &dims, tensors)?.1);
            for &tensor in tensors {
                let tile_ir::TensorParam { name, elem, .. } = &memory.signature.tensors[tensor];
                let origin = memory.origins[tensor]
                    .map(|loc| format!(", from line {}", loc.line))
                    .unwrap_or_default();
                let _ = writeln!(
                    summary,
                    "- `{name}`: {elem}{:?}{origin}",
                    memory.shape(tensor, &dims)
                );
            }
        }
        plan.notes.iter().for_each(|note| summary.extend([note, "\n"]));
        Ok(CompiledGradient { forward, backward, saved_bytes, summary })
    }

    /// The kernels of the forward pass. The last is the user's, with any stores of what is saved.
    pub fn forward(&self) -> &[Compiled] {
        &self.forward
    }

    /// The kernels of the backward pass, in order.
    pub fn backward(&self) -> &[Compiled] {
        &self.backward
    }

    /// The memory that the forward pass saves, beside the inputs.
    pub fn saved_bytes(&self) -> usize {
        self.saved_bytes
    }

    /// What is saved, what each kernel writes and what is added by atomics, and then each kernel's own report. Print it.
    pub fn explain(&self) -> impl fmt::Display {
        let kernels = self.forward.iter().chain(&self.backward);
        kernels.fold(self.summary.clone(), |text, kernel| format!("{text}\n{}", kernel.explain()))
    }
}

fn bytes(len: usize) -> Held {
    Held::placeholder(ElemType::U8, &[len])
}

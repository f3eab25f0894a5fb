//! A kernel's forward and backward passes, for one configuration and one choice of gradients.

use super::generated::Launcher;
use crate::kernel::bind::Bound;
use crate::kernel::cache::{Key, Table};
use crate::kernel::definition::{Class, Evaluated, Generic, Instance};
use crate::knobs::Knobs;
use crate::{Result, lock};
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};
use tile_ir::gradient::{Forward, Memory};
use tile_ir::{Kernel, Request, TensorId};

/// What the derived kernels take over from the forward one.
pub(super) struct Origin {
    pub(super) name: String,
    /// A kernel that is only IR has none.
    pub(super) instance: Option<Instance>,
    /// Its `const` parameters.
    pub(super) constants: Vec<(Generic, usize)>,
    pub(super) knobs: Vec<usize>,
}

/// Each lasts as long as the process, as compiled kernels do.
static KNOWN: Table<&'static Derivative> = Table::new();

pub(super) struct Derivative {
    origin: Origin,
    pub(super) forward: Forward,
    pub(super) memory: Arc<Memory>,
    pub(super) copies: Vec<Launcher>,
    /// The forward kernel that also saves, if that is needed.
    pub(super) saving: Option<Launcher>,
    /// For each choice of the outputs that have gradients.
    backwards: Mutex<BTreeMap<Vec<TensorId>, &'static Backward>>,
}

pub(super) struct Backward {
    pub(super) memory: Arc<Memory>,
    pub(super) gradients: Vec<TensorId>,
    pub(super) steps: Vec<Launcher>,
    pub(super) notes: Vec<String>,
}

impl Origin {
    pub(super) fn of(bound: &Bound, config: &[usize], evaluated: &Evaluated) -> Origin {
        let generics =
            bound.definition().generics.iter().copied().zip(evaluated.generics.iter().copied());
        Origin {
            name: bound.definition().name.into(),
            instance: Some(*bound.instance),
            constants: generics.filter(|it| it.0.class != Class::Dim).collect(),
            knobs: config[config.len() - Knobs::COUNT..].into(),
        }
    }

    /// For a kernel that is only IR, with the compiler's default options.
    fn bare(name: &str) -> Origin {
        let mut knobs = vec![0; Knobs::COUNT];
        Knobs::of_options(&Default::default()).store(&mut knobs);
        Origin { name: name.into(), instance: None, constants: Vec::new(), knobs }
    }
}

/// The kernel with all that it says of its gradient.
pub(super) fn trace(bound: &Bound, evaluated: &Evaluated) -> Result<Kernel> {
    Ok(bound.instance.trace(&Request { is_for_gradient: true, ..bound.request(evaluated) })?)
}

impl Derivative {
    /// Each of `wanted` lists tensors that are one and the same.
    pub(super) fn of(
        bound: &Bound,
        config: &[usize],
        evaluated: &Evaluated,
        wanted: &[Vec<TensorId>],
    ) -> Result<&'static Derivative> {
        let (mut key, axes) =
            (Key::default(), evaluated.grid.map(|grid| grid.map(|programs| programs != 1)));
        key.add_trace(bound, evaluated);
        (std::ptr::from_ref(bound.definition()), config, axes, wanted).hash(&mut key);
        if let Some(known) = KNOWN.get(&key) {
            return Ok(known);
        }
        let new = Derivative::new(
            Origin::of(bound, config, evaluated),
            &trace(bound, evaluated)?,
            axes,
            wanted,
        )?;
        Ok(KNOWN.update(&key, |raced| raced.unwrap_or(new)))
    }

    /// That of a kernel that is only IR.
    pub(super) fn of_ir(
        kernel: &Kernel,
        axes: Option<[bool; 3]>,
        wanted: &[Vec<TensorId>],
    ) -> Result<&'static Derivative> {
        let mut key = Key::default();
        (kernel.to_string(), axes, wanted).hash(&mut key);
        let new = || Derivative::new(Origin::bare(&kernel.signature.name), kernel, axes, wanted);
        KNOWN
            .get(&key)
            .map_or_else(new, Ok)
            .map(|found| KNOWN.update(&key, |raced| raced.unwrap_or(found)))
    }

    fn new(
        origin: Origin,
        kernel: &Kernel,
        axes: Option<[bool; 3]>,
        wanted: &[Vec<TensorId>],
    ) -> Result<&'static Derivative> {
        let forward = Forward::new(kernel, axes, wanted)?;
        let memory = Arc::new(forward.memory.clone());
        let copies =
            forward.copies.iter().map(|step| Launcher::new(&origin, step, &memory, true)).collect();
        let saving = forward.step.as_ref().map(|step| Launcher::new(&origin, step, &memory, false));
        Ok(Box::leak(Box::new(Derivative {
            origin,
            forward,
            memory,
            copies,
            saving,
            backwards: Mutex::default(),
        })))
    }

    pub(super) fn backward(&self, seeded: &[TensorId]) -> Result<&'static Backward> {
        let mut known = lock(&self.backwards);
        if let Some(&backward) = known.get(seeded) {
            return Ok(backward);
        }
        let tile_ir::gradient::Backward { memory, gradients, steps, notes } =
            self.forward.backward(seeded)?;
        let memory = Arc::new(memory);
        let steps =
            steps.iter().map(|step| Launcher::new(&self.origin, step, &memory, true)).collect();
        Ok(known.entry(seeded.into()).or_insert(Box::leak(Box::new(Backward {
            memory,
            gradients,
            steps,
            notes,
        }))))
    }
}

//! The definition of a derived kernel: its parameters, and the configurations among which it is tuned.
//!
//! Its arguments are its tensors and the forward kernel's scalars, then every extent, then the tuner's key.

use super::derivative::Origin;
use crate::kernel::definition::*;
use crate::knobs::Knobs;
use std::ops::RangeInclusive;
use std::sync::Arc;
use tile_ir::gradient::{Footprint, Memory, Step};
use tile_ir::{Extent, Id, Kernel, Request};

/// The accumulators of each thread, in a kernel with dots. The rest of its registers hold operands.
const PRODUCTS_A_THREAD: RangeInclusive<usize> = 32..=208;
/// Each thread's share of the largest tile, in any other.
const ELEMENTS_A_THREAD: RangeInclusive<usize> = 4..=64;

/// A step, ready to launch.
pub(super) struct Launcher {
    pub(super) step: Arc<Step>,
    pub(super) instance: Instance,
    /// Where nothing is tuned: the forward kernel's tiles and knobs.
    pub(super) default: Sizes,
    pub(super) is_tuned: bool,
}

struct Source {
    step: Arc<Step>,
    memory: Arc<Memory>,
    constants: Vec<usize>,
    default: Sizes,
}

impl Launcher {
    pub(super) fn new(
        origin: &Origin,
        step: &Step,
        memory: &Arc<Memory>,
        is_tuned: bool,
    ) -> Launcher {
        let (signature, forward) = (&memory.signature, origin.instance.map(|it| it.definition));
        let tilings =
            step.tilings.iter().map(|it| Generic { name: leaked(&it.name), class: Class::Size });
        let fields = Vec::from_iter(tilings.clone());
        let dims = signature
            .dims
            .iter()
            .map(|(_, name)| Generic { name: leaked(name), class: Class::Dim });
        let generics = dims.chain(origin.constants.iter().map(|it| it.0)).chain(tilings);
        let tensors = step.operands.iter().map(|operand| {
            let tensor = &signature.tensors[operand.tensor];
            let axis = |axis: &Extent| match *axis {
                Extent::Dim(dim) => Axis::Generic(dim.index()),
                Extent::Fixed(len) => Axis::Fixed(len),
            };
            Param {
                name: leaked(&tensor.name),
                axes: Some(Vec::from_iter(tensor.axes.iter().map(axis)).leak()),
            }
        });
        let scalars =
            signature.scalars.iter().map(|(_, it)| Param { name: leaked(&it.name), axes: None });
        let params = Vec::from_iter(tensors.chain(scalars));
        let ignored = params
            .iter()
            .zip(&step.operands)
            .filter(|it| it.1.varies && it.1.is_written)
            .map(|it| it.0.name);

        let (ignored, lists) = (Vec::from_iter(ignored), candidates(step, &origin.knobs, is_tuned));
        let default = Sizes::from_iter(lists.iter().map(|list| list[0]));
        let (step, constants) =
            (Arc::new(step.clone()), origin.constants.iter().map(|it| it.1).collect());
        let source = Source {
            step: step.clone(),
            memory: memory.clone(),
            constants,
            default: default.clone(),
        };
        let name = format!("{}[{}]", origin.name, if is_tuned { &step.computes } else { "saving" });
        let definition = Definition {
            config_name: forward.map_or(|| "", |it| it.config_name),
            ignored: ignored.leak(),
            names_schedule: !is_tuned && forward.is_some_and(|it| it.names_schedule),
            ..Definition::generated(
                &name,
                generics.collect(),
                params,
                (fields, lists),
                Box::new(source),
            )
        };
        let type_names = origin.instance.map_or(Vec::new as fn() -> _, |it| it.type_names);
        let instance = Instance { type_names, ..Instance::generated(definition) };
        Launcher { step, instance, default, is_tuned }
    }
}

/// The list for each field. Each starts with what the forward kernel has.
fn candidates(step: &Step, knobs: &[usize], is_tuned: bool) -> Vec<Vec<usize>> {
    let mut lists = Vec::from_iter(step.tilings.iter().map(|tiling| tiling.sizes.clone()));
    let has_dots = step.footprint(&Vec::from_iter(lists.iter().map(|list| list[0]))).products > 0;
    lists.extend(knobs.iter().map(|&value| vec![value]));
    if !is_tuned {
        return lists;
    }
    let at = Knobs::of(&Sizes::from_iter(0..lists.len()));
    (lists[at.schedule], lists[at.splits]) = (vec![crate::Schedule::default() as usize], vec![0]);
    let (warps, stages): (&[usize], &[usize]) = match (has_dots, step.has_loop) {
        (true, has_loop) => (&[4, 8], if has_loop { &[2, 3, 4] } else { &[] }),
        (false, has_loop) => (&[2, 4, 8, 16], if has_loop { &[1, 3] } else { &[] }),
    };
    for (list, more) in [(at.warps, warps), (at.stages, stages)] {
        let first = lists[list][0];
        lists[list].extend(more.iter().filter(|&&value| value != first));
    }
    lists
}

impl Generated for Source {
    fn evaluate(&self, scope: &Scope) -> Evaluated {
        let signature = &self.memory.signature;
        let sizes = scope.args[self.step.operands.len() + signature.scalars.len()..].iter();
        let mut sizes = sizes.map(|arg| arg.as_size().unwrap_or_default());
        let tiles = &scope.config[..self.step.tilings.len()];
        let mut generics = Sizes::from_iter(sizes.by_ref().take(signature.dims.len()));
        generics.extend(self.constants.iter().chain(tiles).copied());
        let (Footprint { products, largest }, threads) =
            (self.step.footprint(tiles), 32 * Knobs::of(scope.config).warps);
        let (share, range) =
            if products > 0 { (products, PRODUCTS_A_THREAD) } else { (largest, ELEMENTS_A_THREAD) };
        // The forward kernel's own tiles stay, since a kernel may have no others.
        let is_own = *tiles == self.default[..tiles.len()];
        let keep = range.contains(&(share / threads))
            || is_own && (products == 0 || share / threads < *range.start())
            || *scope.config == self.default[..];
        Evaluated { generics, grid: None, key: sizes.collect(), keep }
    }

    fn trace(&self, request: &Request) -> tile_ir::Result<Kernel> {
        let tiles = request.generics[request.generics.len() - self.step.tilings.len()..].iter();
        let size = |generic: &(_, tile_ir::Generic)| {
            if let tile_ir::Generic::Const(size) = generic.1 { size } else { 0 }
        };
        let mut kernel = self.step.build(&Vec::from_iter(tiles.map(size)), &self.memory)?;
        kernel.signature.name.clone_from(&request.signature.name);
        Ok(kernel)
    }
}

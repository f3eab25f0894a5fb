//! Makes a failing case small. Each edit changes only what the generator marked as free, so the program
//! keeps results that the semantics fix, and a disagreement stays a fault in Tile.

use crate::case::{Case, free_file};
use crate::{Outcome, Scale, Stage, generate};
use std::fmt;
use std::str::FromStr;
use tile_ir::*;

const STRESS_PREFIX: &str = "stress-";

/// How to make a case, in a form that a command line or another process can be given: a seed, and the
/// numbers of the edits that shrank it. Its text is those with dots between them, after `stress-` for a
/// stress case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipe {
    seed: u64,
    pub(crate) scale: Scale,
    edits: Vec<usize>,
}

impl Recipe {
    /// The case as generated.
    pub fn new(seed: u64, scale: Scale) -> Recipe {
        Recipe { seed, scale, edits: Vec::new() }
    }

    /// The case.
    pub fn build(&self) -> Result<Case> {
        self.edits.iter().try_fold(generate(self.seed, self.scale)?, |case, &number| {
            match edits(&case).get(number) {
                Some(&edit) => apply(&case, edit),
                None => Err(Error::User {
                    place: None,
                    message: format!("{self} names an edit that does not exist"),
                }),
            }
        })
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let prefix = if self.scale == Scale::Stress { STRESS_PREFIX } else { "" };
        write!(f, "{prefix}{}", self.seed)?;
        self.edits.iter().try_for_each(|edit| write!(f, ".{edit}"))
    }
}

impl FromStr for Recipe {
    type Err = std::num::ParseIntError;
    fn from_str(text: &str) -> Result<Recipe, Self::Err> {
        let (scale, text) = match text.strip_prefix(STRESS_PREFIX) {
            Some(rest) => (Scale::Stress, rest),
            None => (Scale::Small, text),
        };
        let mut parts = text.split('.');
        let seed = parts.next().unwrap_or_default().parse()?;
        Ok(Recipe { seed, scale, edits: parts.map(str::parse).collect::<Result<_, _>>()? })
    }
}

/// Applies edits for as long as one leaves the case failing at the same stage. Gives the smallest case,
/// and how it fails.
pub fn shrink(
    mut recipe: Recipe,
    stage: Stage,
    mut message: String,
    mut test: impl FnMut(&Recipe) -> Outcome,
) -> (Recipe, String) {
    // Edits are tried in a circle, until a whole turn brings nothing.
    let (mut next, mut fruitless) = (0, 0);
    while let Some(count) =
        recipe.build().ok().map(|case| edits(&case).len()).filter(|&count| fruitless < count)
    {
        next %= count;
        recipe.edits.push(next);
        match test(&recipe) {
            Outcome::Failed(same, text) if same == stage && recipe.build().is_ok() => {
                (message, fruitless) = (text, 0)
            }
            _ => {
                recipe.edits.pop();
                (next, fruitless) = (next + 1, fruitless + 1);
            }
        }
    }
    (recipe, message)
}

#[derive(Clone, Copy)]
enum Edit {
    /// Drops an instruction, with ones for its results.
    Remove(InstId),
    /// Puts a region in its instruction's place: one arm of an `If`, or one trip of a loop.
    Inline(InstId, usize),
    /// Replaces an instruction by one of its operands.
    Bypass(InstId, usize),
    OneProgram,
    NoSplit,
    OneStage,
    HalfTheWarps,
}

/// Every edit makes something smaller, so shrinking ends. Late instructions come first, as removing
/// one takes along all that only it used.
fn edits(case: &Case) -> Vec<Edit> {
    let (kernel, mut edits, mut effects) = (&case.kernel, Vec::new(), Vec::new());
    let is_free = |inst: &Inst| inst.loc.file == free_file();
    kernel.walk(Kernel::BODY, &mut |id, inst| match inst.op {
        _ if !is_free(inst) => {}
        Op::Const(_) => {}
        Op::Store(_) | Op::Atomic { .. } | Op::Prefetch { .. } => effects.push(Edit::Remove(id)),
        Op::If | Op::For | Op::While => {
            edits.extend((0..inst.regions.len()).map(|region| Edit::Inline(id, region)));
            effects.push(Edit::Remove(id));
        }
        _ => {
            let stands_in = |arg: Value| {
                kernel.ty(arg) == kernel.ty(inst.results[0]) && kernel.def(arg).is_none_or(is_free)
            };
            let operands = (0..inst.args.len())
                .filter(|&at| inst.results.len() == 1 && stands_in(inst.args[at]));
            edits.extend(operands.map(|at| Edit::Bypass(id, at)).chain([Edit::Remove(id)]));
        }
    });
    let launch = [
        (case.grid != [1; 3], Edit::OneProgram),
        (case.splits > 1, Edit::NoSplit),
        (case.options.stages > 1, Edit::OneStage),
        (case.options.warps > 1, Edit::HalfTheWarps),
    ];
    let launch = launch.into_iter().filter_map(|(applies, edit)| applies.then_some(edit));
    effects.into_iter().rev().chain(edits.into_iter().rev()).chain(launch).collect()
}

fn apply(case: &Case, edit: Edit) -> Result<Case> {
    let mut case = case.clone();
    match edit {
        Edit::OneProgram => case.grid = [1; 3],
        Edit::NoSplit => case.splits = 1,
        Edit::OneStage => case.options.stages = 1,
        Edit::HalfTheWarps => case.options.warps /= 2,
        Edit::Remove(id) | Edit::Inline(id, _) | Edit::Bypass(id, _) => {
            let (old, target) = (&case.kernel, &case.kernel.insts[id]);
            let edited = Rewriter::run(old, "shrink", |r, inst, args| {
                std::ptr::eq(inst, target).then(|| replace(r, inst, args, edit))
            });
            case.kernel = remove_dead_code(&edited?)?;
            drop_unused_arguments(&mut case);
        }
    }
    Ok(case)
}

fn replace(r: &mut Rewriter, inst: &Inst, args: &[Value], edit: Edit) -> Values {
    match edit {
        Edit::Bypass(_, at) => Values::from_elem(args[at], 1),
        Edit::Inline(_, region) => {
            let params = match inst.op {
                Op::If => Vec::new(),
                Op::For => [&args[..1], &args[3..]].concat(),
                _ => args.to_vec(),
            };
            let yields = r.inline(inst.regions[region], &params, &mut |_, _, _| None);
            yields[yields.len() - inst.results.len()..].into()
        }
        _ => {
            r.b.loc.file = crate::case::pinned_file();
            let ones = |&result: &Value| {
                let one = r.b.int(r.old.elem(result), 1);
                r.b.broadcast(one, r.old.shape(result))
            };
            inst.results.iter().map(ones).collect()
        }
    }
}

/// The new id of a parameter, which is the next one if it has none yet.
fn renumber<K: Id + PartialEq>(kept: &mut Vec<K>, id: &mut K) {
    if !kept.contains(id) {
        kept.push(*id);
    }
    *id = K::new(kept.iter().take_while(|other| *other != id).count());
}

fn drop_unused_arguments(case: &mut Case) {
    let (mut dims, mut tensors, mut scalars) = (Vec::new(), Vec::new(), Vec::new());
    for at in 0..case.kernel.insts.len() {
        match &mut case.kernel.insts[InstId::new(at)].op {
            Op::Extent(dim) => renumber(&mut dims, dim),
            Op::Param(scalar) => renumber(&mut scalars, scalar),
            Op::Load(tensor)
            | Op::Store(tensor)
            | Op::Atomic { tensor, .. }
            | Op::Prefetch { tensor, .. } => renumber(&mut tensors, tensor),
            _ => {}
        }
    }
    let old = std::mem::take(&mut case.kernel.signature);
    let new = &mut case.kernel.signature;
    for &tensor in &tensors {
        let id = new.tensors.push(old.tensors[tensor].clone());
        for axis in &mut new.tensors[id].axes {
            if let Extent::Dim(dim) = axis {
                renumber(&mut dims, dim);
            }
        }
    }
    for &dim in &dims {
        new.dims.push(old.dims[dim].clone());
    }
    for &scalar in &scalars {
        new.scalars.push(old.scalars[scalar].clone());
    }
    new.name = old.name;
    case.kernel.limits.retain(|limit| dims.contains(&limit.dim));
    case.kernel.limits.iter_mut().for_each(|limit| renumber(&mut dims, &mut limit.dim));
    for axis in &mut case.kernel.grid {
        axis.take_if(|axis| !dims.contains(&axis.dim));
        axis.iter_mut().for_each(|axis| renumber(&mut dims, &mut axis.dim));
    }
    case.buffers = tensors.iter().map(|id| case.buffers[id.index()].clone()).collect();
    case.extents = dims.iter().map(|id| case.extents[id.index()]).collect();
    case.scalars = scalars.iter().map(|id| case.scalars[id.index()]).collect();
}

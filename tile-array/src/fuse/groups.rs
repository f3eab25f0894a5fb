//! Puts roots together into kernels.

use super::lower::{Draft, Expr, Obstacle, Role, Variable, lower};
use super::{Entry, Roots, spec};
use crate::graph::Op;
use tile::{Error, ErrorKind, Result};

/// A kernel has at most so many expressions, and so many tensors. One with a matmul has fewer registers to spare.
const MAX_EXPRS: usize = 400;
const MAX_TENSORS: [usize; 2] = [32, 12];
/// How many earlier kernels a root tries to join.
const MAX_TRIES: usize = 12;
/// Work on fewer elements costs less than a launch.
const SMALL: usize = 1 << 15;
/// So many rows fill a card, with a program for each.
const MANY_ROWS: usize = 256;
/// A program may take a whole axis this long, although its elements are not neighbours.
const MAX_STRIDED: usize = 512;

/// One kernel, or one call.
pub struct Group {
    pub members: Vec<usize>,
    variables: Vec<Variable>,
    /// A call has none.
    pub draft: Option<Draft>,
    /// Why it is no part of the last kernel whose result it reads.
    pub apart: Option<&'static str>,
    sources: Vec<usize>,
}

/// The loop variables that a root needs by itself.
fn variables(roots: &Roots, at: usize) -> Vec<Variable> {
    let entry = &roots.entries[at];
    let input = || &roots.entries[entry.inputs[0]].shape;
    let mut all =
        Vec::from_iter(entry.shape.iter().map(|&extent| Variable { extent, role: Role::Parallel }));
    match entry.op {
        Op::Reduce(_) if !roots.is_unrolled(at) => {
            let folded = all.iter_mut().zip(input()).filter(|(kept, whole)| kept.extent != **whole);
            folded.for_each(|(kept, &extent)| *kept = Variable { extent, role: Role::Reduced });
        }
        Op::Matmul => {
            all.iter_mut()
                .rev()
                .zip([Role::Columns, Role::Rows])
                .for_each(|(it, role)| it.role = role);
            all.extend(input().last().map(|&extent| Variable { extent, role: Role::Depth }));
        }
        Op::ScatterAdd => {
            all = input().iter().map(|&extent| Variable { extent, role: Role::Parallel }).collect()
        }
        _ => {}
    }
    // Neighbours of one role start as one variable, which is split only where some array needs that.
    all.retain(|it| it.extent > 1);
    all.dedup_by(|next, run| {
        let joins = next.role == run.role;
        run.extent *= if joins { next.extent } else { 1 };
        joins
    });
    all
}

fn count(variables: &[Variable], passes: impl Fn(Role) -> bool) -> usize {
    variables.iter().filter(|it| passes(it.role)).map(|it| it.extent).product()
}

fn has(variables: &[Variable], role: Role) -> bool {
    variables.iter().any(|it| it.role == role)
}

/// Whether one program can afford all that it reduces, so that it may use the result at once.
fn suits_one_program(variables: &[Variable]) -> bool {
    let [rows, len] = [Role::Parallel, Role::Reduced].map(|role| count(variables, |it| it == role));
    let is_along_rows = variables.last().is_some_and(|it| it.role == Role::Reduced);
    rows * len <= SMALL
        || if is_along_rows { len <= SMALL || rows >= MANY_ROWS } else { len <= MAX_STRIDED }
}

impl Group {
    /// Takes a root, or says why not.
    fn join(&mut self, roots: &Roots, at: usize) -> Result<(), &'static str> {
        let (Entry { op, .. }, own, len) =
            (&roots.entries[at], variables(roots, at), roots.entries[at].len());
        let is_alone = |op: &Op| matches!(op, Op::Call(_) | Op::ScatterAdd);
        if is_alone(op) || is_alone(&roots.entries[self.members[0]].op) {
            return Err("one of them launches kernels of its own");
        } else if *op == Op::Matmul {
            return Err("a matmul needs its operands whole");
        }
        let (whole, is_matmul) =
            (count(&self.variables, |it| it != Role::Depth), has(&self.variables, Role::Depth));
        let variables = match (has(&own, Role::Reduced), has(&self.variables, Role::Reduced)) {
            (true, _) if is_matmul => return Err("a matmul's programs hold too little to reduce"),
            (true, true) if own == self.variables => own,
            (true, false) if count(&own, |_| true) == whole => own,
            (false, reduces)
                if len == whole
                    || reduces && len == count(&self.variables, |it| it == Role::Parallel) =>
            {
                self.variables.clone()
            }
            _ => return Err("their shapes differ"),
        };
        let members = [&self.members[..], &[at]].concat();
        let draft = lower(roots, &variables, &members, &members)
            .map_err(|_| "it needs that result at other positions")?;
        let stages = spec::stages(&draft.exprs);
        let takes_passes = members.iter().any(|&it| roots.entries[it].len() == whole)
            || draft
                .exprs
                .iter()
                .zip(&stages)
                .any(|(it, &stage)| matches!(it, Expr::Reduce(..)) && stage > 1);
        if has(&variables, Role::Reduced) && takes_passes && !suits_one_program(&variables) {
            return Err("the reduction is too long for one program to wait for");
        } else if draft.exprs.len() > MAX_EXPRS
            || draft.tensors.len() > MAX_TENSORS[usize::from(is_matmul)]
        {
            return Err("that kernel is full");
        } else if !spec::can_tile(&draft) {
            return Err("its arrays do not follow the matmul's rows and columns");
        }
        (self.members, self.variables) = (members, variables);
        Ok(())
    }
}

/// The kernels and calls in their order. Each draft writes the outputs, and what later groups read.
pub fn schedule(roots: &mut Roots, outputs: &[usize]) -> Result<Vec<Group>> {
    let mut groups = loop {
        match group(roots) {
            Ok(groups) => break groups,
            Err(Obstacle::Store(at)) if !roots.is_root(at) => {
                roots.cut(at, "no index passes through its reshape")
            }
            Err(_) => return Err(Error::new(ErrorKind::Internal, "an expression has no kernel")),
        }
    };
    let mut is_read = vec![false; roots.entries.len()];
    outputs.iter().for_each(|&at| is_read[at] = true);
    for group in groups.iter_mut().rev() {
        if !matches!(roots.entries[group.members[0]].op, Op::Call(_)) {
            let written = Vec::from_iter(group.members.iter().copied().filter(|&it| is_read[it]));
            let lowered = lower(roots, &group.variables, &group.members, &written);
            group.draft = Some(lowered.map_err(|_| {
                Error::new(ErrorKind::Internal, "a part of a kernel has no kernel")
            })?);
        }
        group
            .sources
            .iter()
            .filter(|it| !group.members.contains(it))
            .for_each(|&it| is_read[it] = true);
    }
    Ok(groups)
}

fn group(roots: &Roots) -> Result<Vec<Group>, Obstacle> {
    let (entries, mut groups) = (&roots.entries, Vec::<Group>::new());
    let mut homes = vec![None; entries.len()];
    // Arithmetic on single numbers goes first, where it holds back no kernel's epilogue.
    let mut is_early = Vec::<bool>::new();
    entries.iter().for_each(|entry| {
        is_early.push(entry.len() == 1 && entry.inputs.iter().all(|&it| is_early[it]))
    });
    let mut order = Vec::from_iter((0..entries.len()).filter(|&at| roots.is_root(at)));
    order.sort_by_key(|&at| !is_early[at]);
    for at in order {
        let entry = &entries[at];
        if let Op::Output(_) = entry.op {
            homes[at] = homes[entry.inputs[0]];
        }
        if matches!(entry.op, Op::Stored | Op::Output(_)) || entry.len() == 0 {
            continue;
        }
        let sources = roots.sources(at);
        let last = sources.iter().filter_map(|&it| homes[it]).max();
        // A later kernel is worth joining if it loads the same array, or if the launch is all that this costs.
        let (size, mut apart) = (count(&variables(roots, at), |_| true), None);
        let is_large = |it: &&usize| entries[**it].len() * 4 >= size;
        let gains = |group: &Group| {
            size <= SMALL || sources.iter().filter(is_large).any(|it| group.sources.contains(it))
        };
        let later = (last.map_or(0, |it| it + 1)..groups.len())
            .rev()
            .take(MAX_TRIES)
            .filter(|&it| gains(&groups[it]));
        let candidates = Vec::from_iter(last.into_iter().chain(later));
        let home = candidates.into_iter().find(|&it| {
            groups[it].join(roots, at).map_err(|why| *apart.get_or_insert(why)).is_ok()
        });
        if home.is_none() {
            let variables = variables(roots, at);
            if !matches!(entry.op, Op::Call(_)) {
                lower(roots, &variables, &[at], &[at])?;
            }
            groups.push(Group {
                members: vec![at],
                variables,
                draft: None,
                apart: last.and(apart),
                sources: Vec::new(),
            });
        }
        let home = home.unwrap_or(groups.len() - 1);
        groups[home].sources.extend(sources);
        homes[at] = Some(home);
    }
    Ok(groups)
}

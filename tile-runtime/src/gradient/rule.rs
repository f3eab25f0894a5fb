//! The backward pass of a kernel that has `#[tile::gradient]`.

use super::held::{Held, pack};
use super::pass::{Allocate, Given, Pass};
use crate::error::fail;
use crate::kernel::definition::{Rule, RuleScope};
use crate::{Arg, Result, Stream};

/// Fails if the rule does not give each gradient that is wanted.
pub(super) fn check_wanted(rule: &Rule, pass: &Pass) -> Result<()> {
    for same in &pass.wanted {
        let (name, suffix) =
            (pass.name(same[0]), if pass.is_output(same[0]) { "_before" } else { "" });
        if let [_, other, ..] = same[..] {
            fail!(
                Argument,
                "`{name}` and `{}` are one tensor, and its rule writes their gradients apart: pass a copy",
                pass.name(other)
            );
        } else if !rule.mentions[same[0]].gradient {
            fail!(
                Kernel,
                "the gradient of `{name}` is wanted, and `#[tile::gradient]` does not write `d_{name}{suffix}`"
            );
        }
    }
    Ok(())
}

/// What the rule mentions and the caller lacks is zeros.
pub(super) fn run(
    pass: &Pass,
    stream: &Stream,
    tensors: &[Option<Held>],
    given: &[(usize, Held)],
    wanted: &[Held],
    allocate: Allocate,
) -> Result<()> {
    let Some(Rule { mentions, run }) = pass.instance.rule else { return Ok(()) };
    let (mut seeds, mut gradients) = (vec![None; mentions.len()], vec![None; mentions.len()]);
    for (at, seed) in given {
        if !mentions[*at].seed {
            let name = pass.name(*at);
            fail!(
                Kernel,
                "`{name}` has a gradient, and `#[tile::gradient]` does not read `d_{name}`"
            );
        }
        seeds[*at] = Some(seed.clone());
    }
    pass.wanted
        .iter()
        .zip(wanted)
        .for_each(|(same, gradient)| gradients[same[0]] = Some(gradient.clone()));
    wanted.iter().try_for_each(|gradient| gradient.clear(stream))?;

    let lacking = (seeds.iter_mut().zip(mentions.iter().map(|it| it.seed)).enumerate())
        .chain(gradients.iter_mut().zip(mentions.iter().map(|it| it.gradient)).enumerate())
        .filter(|(_, (slot, is_mentioned))| slot.is_none() && *is_mentioned);
    let lacking =
        Vec::from_iter(lacking.filter_map(|(at, (slot, _))| Some((slot, pass.like(at)?))));
    if !lacking.is_empty() {
        let (starts, bytes) =
            pack(lacking.iter().map(|(_, like)| (like.elem, like.layout.shape().into())))?;
        let zeros = allocate(bytes)?;
        zeros.clear(stream)?;
        for ((slot, like), start) in lacking.into_iter().zip(starts) {
            *slot = Some(zeros.part(start, like.elem, like.layout.shape())?);
        }
    }

    // A slice has one axis, whatever was passed.
    let as_declared = |list: &[Option<Held>]| {
        let declared =
            list.iter().zip(pass.instance.definition.params).map(|(held, param)| {
                match (held, param.axes) {
                    (Some(held), None) => held.shaped(&[held.layout.len()]).map(Some),
                    _ => Ok(held.clone()),
                }
            });
        declared.collect::<Result<Vec<_>>>()
    };
    let (tensors, seeds, gradients) =
        (as_declared(tensors)?, as_declared(&seeds)?, as_declared(&gradients)?);
    let mut args = as_args(&tensors, false);
    args.resize(pass.args.len(), Arg::ABSENT);
    for (arg, given) in args.iter_mut().zip(&pass.args) {
        if let Given::Other(other) = given {
            *arg = *other;
        }
    }
    run(&RuleScope {
        stream,
        args: &args,
        seeds: &as_args(&seeds, false),
        gradients: &as_args(&gradients, true),
    })
}

fn as_args(list: &[Option<Held>], mutable: bool) -> Vec<Arg<'_>> {
    list.iter().map(|held| held.as_ref().map_or(Arg::ABSENT, |held| held.arg(mutable))).collect()
}

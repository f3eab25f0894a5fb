//! Gives a kernel that does not fit the card a plainer schedule under which it does, and one whose code is too
//! long more warps.

use crate::facts::Facts;
use crate::limit::CODE_SIZE;
use crate::output::{Note, NoteKind, Output};
use crate::passes::Context;
use crate::target::{MAX_WARPS, Machine, Options, Schedule, Target};
use tile_ir::{Error, Kernel, Loc, Result};

/// Calls `compile` with `options`, and with twice the warps for as long as the code is too long.
pub fn first_that_fits(
    kernel: &Kernel,
    facts: &Facts,
    options: &Options,
    target: Target,
    mut compile: impl FnMut(&mut Context) -> Result<Output>,
) -> Result<Output> {
    let mut warps = options.warps;
    loop {
        match first_schedule(kernel, facts, &Options { warps, ..*options }, target, &mut compile) {
            Err(error) if is_too_long(&error) && warps < MAX_WARPS => warps *= 2,
            Ok(mut output) if warps > options.warps => {
                let text = format!(
                    "a program has {warps} warps, since with {} its code would be too long",
                    options.warps
                );
                output.notes.push(Note { loc: Loc::NONE, kind: NoteKind::Instruction, text });
                return Ok(output);
            }
            compiled => return compiled,
        }
    }
}

fn is_too_long(error: &Error) -> bool {
    matches!(error, Error::Limit { resource, .. } if resource == CODE_SIZE)
}

/// Calls `compile` with `options`, and then with each simpler schedule while it exceeds a limit.
/// If none fits, the error is that of the schedule that was asked for.
fn first_schedule(
    kernel: &Kernel,
    facts: &Facts,
    options: &Options,
    target: Target,
    mut compile: impl FnMut(&mut Context) -> Result<Output>,
) -> Result<Output> {
    let mut with_schedule = |schedule| {
        let machine = Machine::new(kernel, &Options { schedule, ..*options }, target)?;
        let mut cx = Context::new(facts, machine);
        match compile(&mut cx) {
            // Loads that feed no dot give up their stages first.
            Err(Error::Limit { .. }) if cx.stages_side_loads => compile(&mut Context {
                may_stage_side_loads: false,
                ..Context::new(facts, machine)
            }),
            compiled => compiled,
        }
    };
    let asked = options.schedule;
    let refusal = match with_schedule(asked) {
        Err(limit @ Error::Limit { .. })
            if options.may_fall_back && target.has_tma() && !is_too_long(&limit) =>
        {
            limit
        }
        compiled => return compiled,
    };
    for &schedule in Schedule::ALL.iter().rev().filter(|&&simpler| simpler < asked) {
        let mut output = match with_schedule(schedule) {
            Err(Error::Limit { .. }) => continue,
            compiled => compiled?,
        };
        let text = format!("the schedule is {schedule:?}, since under {asked:?} {refusal}");
        output.notes.push(Note { loc: Loc::NONE, kind: NoteKind::Instruction, text });
        return Ok(output);
    }
    Err(refusal)
}

//! The passes that schedule a kernel. Each takes the scheduled IR and leaves it well formed.

mod barriers;
mod exits;
#[cfg(test)]
mod file_tests;
mod lifetimes;
mod mma_waits;
mod operands;
mod overlap;
mod pipeline;
mod registers;
mod specialize;
mod tf32;
mod tile_scheduler;
mod tma_stores;

use crate::facts::Facts;
use crate::output::{NoteKind, Report};
use crate::plan::{Plan, Setting};
use crate::realign::{self, Peeling};
use crate::refusal::Refusal;
use crate::sched::{Pipeline, Scheduled, verify};
use crate::target::Machine;
use std::fmt::Display;
use tile_ir::{Inst, Kernel, Result};

type Pass = fn(&mut Scheduled, &mut Context) -> Result<()>;

const PASSES: &[(&str, Pass)] = &[
    // These rewrite the program.
    ("feed_by_producer", pipeline::feed_by_producer),
    ("round_to_tf32", tf32::run),
    ("delay_dots", overlap::delay_dots),
    ("unroll_dots", overlap::unroll_dots),
    ("warp_specialize", specialize::run),
    ("pair_blocks", pipeline::pair_blocks),
    ("share_blocks", tile_scheduler::share_blocks),
    ("copy_ahead", pipeline::copy_ahead),
    ("flatten_loops", pipeline::flatten_loops),
    ("load_ahead", pipeline::load_ahead),
    ("realign", realign),
    // These only move instructions and add some, so each value keeps its id and its layout.
    ("keep_operands_resident", overlap::keep_operands_resident),
    ("shorten_lifetimes", lifetimes::run),
    ("hoist_dots", overlap::hoist_dots),
    ("alternate_warpgroups", overlap::alternate_warpgroups),
    ("assign_layouts", assign_layouts),
    ("stage_operands", operands::run),
    ("split_registers", registers::run),
    ("select_tma_stores", tma_stores::run),
    ("insert_mma_waits", mma_waits::run),
    ("insert_barriers", barriers::run),
];

/// What the passes know besides the kernel, and what they have to say.
pub struct Context<'a> {
    pub facts: &'a Facts,
    pub machine: Machine,
    /// Whether loads that feed no `dot` may take shared memory,
    pub may_stage_side_loads: bool,
    /// and whether one has.
    pub stages_side_loads: bool,
    pub peeling: Peeling,
    pub report: Report,
}

impl<'a> Context<'a> {
    pub fn new(facts: &'a Facts, machine: Machine) -> Self {
        Context {
            facts,
            machine,
            may_stage_side_loads: true,
            stages_side_loads: false,
            peeling: Peeling::default(),
            report: Report::default(),
        }
    }

    /// The analyses of the consumer, with the layouts that it has so far.
    fn plan<'p>(&'p self, scheduled: &'p Scheduled) -> Plan<'p> {
        Plan::new(&scheduled.consumer, self.setting(&scheduled.pipelines))
    }

    pub fn setting<'p>(&'p self, pipelines: &'p [Pipeline]) -> Setting<'p> {
        Setting { facts: self.facts, machine: self.machine, pipelines, peeling: &self.peeling }
    }

    /// Tells `explain()` that an access `misses` something, such as "cannot use TMA".
    fn refuse(&mut self, kernel: &Kernel, access: &Inst, misses: &str, reason: Refusal) {
        let name = access.op.tensor().map_or("", |tensor| &kernel.signature.tensors[tensor].name);
        self.report.note(
            access.loc,
            NoteKind::Staging,
            format!("{name} {misses}, because {reason}"),
        );
    }
}

/// Runs every pass. `dump` sees the IR after each.
pub fn schedule(
    kernel: Kernel,
    cx: &mut Context,
    dump: &mut dyn FnMut(&'static str, &dyn Display),
) -> Result<Scheduled> {
    let mut scheduled = Scheduled::new(kernel, 1 << cx.machine.thread_bits);
    for &(name, pass) in PASSES {
        pass(&mut scheduled, cx)?;
        dump(name, &scheduled);
        if cfg!(debug_assertions) && !scheduled.pipelines.is_empty() {
            verify::structure(&scheduled)?;
        }
    }
    if cfg!(debug_assertions) {
        verify::structure(&scheduled)?;
    }
    // A fault here would be a race, which tests seldom show. So every build checks.
    verify::synchronization(&scheduled, cx.machine)?;
    Ok(scheduled)
}

fn realign(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    if let Some(peeled) = realign::peel_rows(&scheduled.consumer.kernel, cx.facts)? {
        (scheduled.consumer.kernel, cx.peeling) = peeled;
    }
    Ok(())
}

fn assign_layouts(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    scheduled.consumer.layouts = cx.plan(scheduled).assign_layouts();
    let unpeeled = Peeling::default();
    let setting = Setting { peeling: &unpeeled, ..cx.setting(&scheduled.pipelines) };
    if let Some(producer) = &mut scheduled.producer {
        producer.layouts = Plan::new(producer, setting).assign_producer_layouts();
    }
    Ok(())
}

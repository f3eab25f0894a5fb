//! A kernel that may start before the one before it has ended.

use super::breaks;
use tile_sim::FaultKind::EarlyAccess;

const COPY: &str =
    "griddepcontrol.wait; ld.global.ca.u32 %r0, [%global]; st.global.u32 [%global], %r0;
    griddepcontrol.launch_dependents;";

#[test]
fn each_thread_waits_before_it_touches_global_memory() {
    breaks(COPY, "griddepcontrol.wait;", "@%first griddepcontrol.wait;", EarlyAccess);
    breaks(
        COPY,
        "griddepcontrol.wait;",
        "st.global.u32 [%global], 1; griddepcontrol.wait;",
        EarlyAccess,
    );
}

#[test]
fn it_has_no_load_that_ptxas_could_move_above_the_wait() {
    breaks(
        COPY,
        ".ca.u32 %r0, [%global]; st.global.u32 [%global], %r0",
        ".nc.u32 %r0, [%global]",
        EarlyAccess,
    );
}

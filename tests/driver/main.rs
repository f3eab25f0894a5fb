//! What the runtime asks of the driver, on a stand-in that records its calls and runs nothing.

#[path = "../runtime/child.rs"]
mod child;
mod display;
mod loading;
mod ordering;
mod releases;
#[allow(dead_code, reason = "the tests of exports use the rest")]
#[path = "../export/stand_in.rs"]
mod stand_in;

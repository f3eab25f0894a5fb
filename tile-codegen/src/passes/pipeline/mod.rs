//! The software pipeliner: starts each load in a loop some iterations before its tile is needed.
//!
//! A load can start early if its position does not depend on the work in between. How early it should
//! start follows from what has to hide its latency, and that decides who makes it and where the tile waits:
//!
//! | Pass | Who loads | How far ahead | Into |
//! |---|---|---|---|
//! | [`feed_by_producer`] | A producer warp, by TMA or `cp.async` | Until all stages are full | Shared memory |
//! | [`copy_ahead`] | The consumers, by `cp.async` | `stages - 1` iterations | Shared memory |
//! | [`load_ahead`] | The consumers | One iteration, or up to `stages` | Registers |
//!
//! Each pass takes the loads that those above it left. An iteration on the tensor cores is shorter than
//! memory's latency, so the loads of a loop with a `dot` go to shared memory, whether they feed it or not.
//! Other loops have many warps on a multiprocessor, and one iteration ahead is enough unless it is very short.
//! [`flatten_loops`] lets their loads go ahead from one run of an inner loop into the next.
//!
//! A load that starts early may never be needed. That is safe, since no load touches memory outside its
//! tensor, whatever its indices.

mod ahead;
mod dependences;
mod expand;
mod flatten;
mod loads;
mod lookahead;
mod multicast;
mod producer;

pub use ahead::{copy_ahead, load_ahead};
pub use flatten::flatten_loops;
pub use multicast::pair_blocks;
pub use producer::feed_by_producer;

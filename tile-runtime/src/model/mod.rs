//! A rough model of a launch's time on a GPU. It steers the tuner's search, decides which launches
//! split a loop among blocks, and when a runner-up stands in for a winner.

pub(crate) mod demand;
pub(crate) mod last;
pub(crate) mod merge;
pub(crate) mod trips;
pub(crate) mod waves;

/// From the start of a load to its arrival, in cycles.
const LATENCY: f64 = 1000.0;

//! A rough model of a launch's time on a GPU. It steers the tuner's search, decides which launches
//! split a loop among blocks, and when a runner-up stands in for a winner.

pub(crate) mod demand;
pub(crate) mod last;
pub(crate) mod trips;
pub(crate) mod waves;

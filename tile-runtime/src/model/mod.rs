//! A rough model of a launch's time on a GPU. It steers the tuner's search, and decides which launches
//! split a loop among blocks.

pub(crate) mod demand;
pub(crate) mod trips;
pub(crate) mod waves;

//! A rough model of a launch's time on a GPU. It steers the tuner's search, and never a kernel's meaning.

pub(crate) mod demand;
pub(crate) mod trips;
pub(crate) mod waves;

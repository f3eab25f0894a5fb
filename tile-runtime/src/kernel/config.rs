//! A kernel's configuration: the values of its tuned `const` parameters, and then those of the knobs.

use super::definition::{Class, Generic};
use crate::Schedule;
use crate::knobs::schedule;
use smallvec::SmallVec;
use std::fmt;
use std::hash::Hash;

/// The values of a `Config`'s fields or of a kernel's generic parameters. A flag is 0 or 1.
pub type Sizes = SmallVec<[usize; 12]>;

/// The `Config` that `#[tile::jit]` generates for each kernel. Name it to write a function that takes
/// the [`Launch`](crate::Launch) of any kernel, as in `fn run<C: Config>(launch: Launch<C>)`.
pub trait Config: Copy + Default + Eq + Hash + fmt::Debug + fmt::Display {
    /// Its fields.
    #[doc(hidden)]
    const FIELDS: &'static [Generic];
    /// Their values.
    #[doc(hidden)]
    fn to_sizes(self) -> Sizes;
    /// The inverse of `to_sizes`.
    #[doc(hidden)]
    fn from_sizes(sizes: &[usize]) -> Self;
}

impl Generic {
    /// Whether this value leaves a choice to Tile, and so goes without saying.
    pub(crate) fn is_implied(&self, value: usize) -> bool {
        match self.class {
            Class::Schedule => schedule(value) == Schedule::default(),
            Class::Splits => value == 0,
            _ => false,
        }
    }

    /// `name=value`.
    pub(crate) fn assignment(&self, value: usize) -> String {
        match self.class {
            Class::Flag => format!("{}={}", self.name, value != 0),
            Class::Schedule => format!("{}={:?}", self.name, schedule(value)),
            _ => format!("{}={value}", self.name),
        }
    }
}

/// Prints a configuration as `BM=64 warps=4 stages=3`. The default `schedule` and `splits` are left out.
pub struct ShowConfig<'a>(pub &'a [Generic], pub &'a [usize]);

impl fmt::Display for ShowConfig<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_shown = |(field, value): &(&Generic, &usize)| !field.is_implied(**value);
        let fields = self
            .0
            .iter()
            .zip(self.1)
            .filter(is_shown)
            .map(|(field, &value)| field.assignment(value));
        f.pad(&Vec::from_iter(fields).join(" "))
    }
}

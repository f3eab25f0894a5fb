//! Differential testing: random programs must give the same results before and after optimisation, and
//! on the interpreter, the simulator and the GPU. `docs/internals/testing.md` says how to run it.

mod case;
mod compare;
mod coverage;
mod feature;
mod generate;
mod gradients;
mod neighbour;
mod shrink;
mod tilings;
mod worker;

pub use case::{Buffer, Case, Tolerance};
pub use compare::{Device, Outcome, Stage, Tester};
pub use coverage::Coverage;
pub use feature::Feature;
pub use generate::{Scale, generate};
pub use gradients::compare_gradients;
pub use neighbour::Neighbour;
pub use shrink::{Recipe, shrink};
pub use tilings::compare_tilings;
pub use worker::{Worker, serve};

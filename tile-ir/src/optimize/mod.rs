//! The passes that all devices share. Each takes a verified kernel and gives one. An instruction keeps
//! its line wherever it moves; of two duplicates the first stays, with the second's line if it has none.

mod accumulate;
mod contract;
mod fast_math;
mod fold;
mod identities;
mod loops;
mod shapes;
mod sweep;

use crate::{Kernel, Result, verify};

/// A round finds what the last one uncovered only across loops and branches, so few are needed.
const MAX_ROUNDS: usize = 8;

/// Folds constants, applies identities, merges duplicates, hoists out of loops and removes dead code,
/// in time about linear in the kernel's size. No result changes, but for the sign or payload of a
/// computed NaN. Loads of mutable tensors and atomics are never merged or moved.
pub fn simplify(kernel: &Kernel) -> Result<Kernel> {
    verify(kernel)?;
    let mut kernel = sweep::run(&fold::run(kernel)?)?;
    for _ in 1..MAX_ROUNDS {
        let next = sweep::run(&fold::run(&kernel)?)?;
        if next == kernel {
            break;
        }
        kernel = next;
    }
    if cfg!(debug_assertions) {
        verify(&kernel)?;
    }
    Ok(kernel)
}

/// Removes what no effect depends on, and changes nothing else.
pub fn remove_dead_code(kernel: &Kernel) -> Result<Kernel> {
    verify(kernel).and_then(|()| sweep::run(kernel))
}

/// Simplifies, and makes the changes of rounding that the language allows: products join sums in an
/// `Fma`, sums go into a `Dot`'s accumulator, and `fast_math` takes effect.
pub fn optimize(kernel: &Kernel) -> Result<Kernel> {
    finish(&contract(kernel)?)
}

/// The first half of [`optimize`], after which loops are still as they were written.
pub(crate) fn contract(kernel: &Kernel) -> Result<Kernel> {
    simplify(&contract::run(&remove_dead_code(kernel)?)?)
}

/// The second half.
pub(crate) fn finish(kernel: &Kernel) -> Result<Kernel> {
    let mut kernel = accumulate::run(kernel)?;
    if kernel.fast_math {
        kernel = fast_math::run(&kernel)?;
    }
    simplify(&kernel)
}

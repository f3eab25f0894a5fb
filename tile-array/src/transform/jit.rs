//! Functions that are traced once, so that a step costs the host little more than one launch.

use super::{Part, Tree, nodes, rebuilt};
use crate::fuse::Listing;
use crate::graph::{Node, Op};
use crate::run::{Plan, evaluate};
use std::marker::PhantomData;
use tile::{Device, Result};

/// Each holds its graphs' memory.
const MAX_TRACES: usize = 8;

/// A function of arrays that runs its closure only for arguments of new shapes: see [`jit`].
pub struct Jit<P, Q, F> {
    f: F,
    /// The most recent is last.
    traces: Vec<Traced<Q>>,
    argument: PhantomData<fn(&P)>,
}

struct Traced<Q> {
    key: (Vec<u64>, Vec<Option<Device>>),
    like: Q,
    listing: Listing,
    plan: Plan,
}

/// Makes a function whose calls skip `f`, and the making of its expression, after the first.
///
/// `f` runs again only when the shapes in its argument change, or the plain numbers there. Whatever it captures
/// stays as it was then, and it cannot look at the elements of its argument.
pub fn jit<P: Tree, Q: Tree, F: Fn(&P) -> Q>(f: F) -> Jit<P, Q, F> {
    Jit { f, traces: Vec::new(), argument: PhantomData }
}

impl<P: Tree, Q: Tree, F: Fn(&P) -> Q> Jit<P, Q, F> {
    /// Computes what `f` gives. On a GPU it returns once that is queued.
    pub fn call(&mut self, argument: &P) -> Result<Q> {
        let inputs = nodes(argument);
        if inputs.iter().any(|it| it.is_abstract() || it.is_traced()) {
            return Ok((self.f)(argument));
        }
        evaluate(&inputs)?;
        let mut key = (Vec::new(), inputs.iter().map(|it| it.device().cloned()).collect());
        argument.visit(&mut |part| match part {
            Part::Array(node) => {
                key.0.extend([node.rank()].iter().chain(node.shape()).map(|&it| it as u64))
            }
            Part::Fixed(bits) => key.0.push(bits),
        });
        let traced = match self.traces.iter().rposition(|it| it.key == key) {
            Some(at) => self.traces.remove(at),
            None => {
                let stand_ins = Vec::from_iter(
                    inputs
                        .iter()
                        .map(|it| Node::leaf(Op::Placeholder, it.elem(), it.shape(), it.device())),
                );
                let like = (self.f)(&rebuilt(argument, stand_ins.iter().cloned()));
                let results = nodes(&like);
                // It has captured an argument of `grad`, whose gradient must pass through it.
                if results.iter().any(Node::is_traced) || results.is_empty() {
                    return Ok((self.f)(argument));
                }
                let listing = Listing::new(&results, &stand_ins, false)?;
                Traced { key, like, plan: Plan::new(&listing.structure, true)?, listing }
            }
        };
        self.traces.drain(..(self.traces.len() + 1).saturating_sub(MAX_TRACES));
        self.traces.push(traced);
        let Traced { like, listing, plan, .. } = &self.traces[self.traces.len() - 1];
        let values = plan.run(listing, &Vec::from_iter(inputs.iter().filter_map(Node::value)))?;
        let (structure, results) =
            (&listing.structure, listing.structure.outputs.iter().zip(values));
        Ok(rebuilt(
            like,
            results.map(|(&at, mut values)| {
                Node::stored(values.remove(0), &structure.entries[at].shape, &structure.device)
            }),
        ))
    }
}

//! Visits a graph of any depth without recursion.

use super::Node;
use super::node::Inputs;
use rustc_hash::FxHashSet;

/// The nodes behind some roots that pass a test, each after its inputs. It does not look behind one that fails.
pub fn post_order(roots: &[Node], passes: impl Fn(&Node) -> bool) -> Vec<Node> {
    let (mut order, mut seen) = (Vec::new(), FxHashSet::default());
    let mut stack = Vec::from_iter(roots.iter().rev().map(|root| (root.clone(), false)));
    while let Some((node, is_ready)) = stack.pop() {
        if is_ready {
            order.push(node);
        } else if passes(&node) && seen.insert(node.id()) {
            let inputs: Inputs = node.state().inputs.clone();
            stack.push((node, true));
            stack.extend(inputs.into_iter().rev().map(|input| (input, false)));
        }
    }
    order
}

//! The nodes that some results still need, as a list.

use crate::graph::{Node, Op, Shape, Stored};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::Arc;
use tile::dynamic::{Constant, ElemType};
use tile::{Device, Error, ErrorKind, Result};

/// A node, without the value of its number or its elements.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Entry {
    pub op: Op,
    pub inputs: SmallVec<[usize; 3]>,
    pub elem: ElemType,
    pub shape: Shape,
}

impl Entry {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }
}

/// All that a plan depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Structure {
    pub device: Device,
    /// Each comes after its inputs.
    pub entries: Vec<Entry>,
    /// The entries whose values are kept.
    pub outputs: Vec<usize>,
}

pub struct Listing {
    pub structure: Structure,
    /// One for each entry.
    pub nodes: Vec<Node>,
    /// The elements of each `Op::Stored`, in order. An argument's are left to the caller.
    pub leaves: Vec<Option<Arc<Stored>>>,
    /// The value of each `Op::Scalar`, by its entry.
    pub scalars: Vec<(usize, Constant)>,
}

fn refusal<T>(node: &Node, message: &str) -> Result<T> {
    Err(Error::new(
        ErrorKind::Argument,
        format_args!("{}:{}: {message}", node.line().file(), node.line().line()),
    ))
}

impl Listing {
    /// The `arguments` are placeholders, and its first entries. With `keeps_held`, the outputs also include every
    /// node that is held from outside.
    pub fn new(results: &[Node], arguments: &[Node], keeps_held: bool) -> Result<Listing> {
        results.iter().try_for_each(|node| node.error().cloned().map_or(Ok(()), Err))?;
        let mut devices = results.iter().chain(arguments).filter_map(Node::device);
        let Some(device) = devices.next() else {
            return Err(Error::new(ErrorKind::Argument, "there is no array to compute"));
        };
        if let Some(other) = devices.find(|&it| it != device) {
            return refusal(
                &results[0],
                &format!("one array is on {device}, and another on {other}"),
            );
        }
        let structure = Structure {
            device: device.clone(),
            entries: Vec::with_capacity(16),
            outputs: Vec::new(),
        };
        let mut listing = Listing {
            structure,
            nodes: Vec::with_capacity(16),
            leaves: Vec::new(),
            scalars: Vec::new(),
        };
        let mut numbers = FxHashMap::with_capacity_and_hasher(28, Default::default());
        for argument in arguments {
            numbers
                .insert(argument.id(), listing.push(argument.clone(), Op::Stored, SmallVec::new()));
            listing.leaves.push(None);
        }
        // A node's inputs are read once, as another thread may compute it meanwhile.
        let mut stack = Vec::from_iter(results.iter().rev().map(|node| (node.clone(), None)));
        while let Some((node, parts)) = stack.pop() {
            let (op, inputs) = match parts {
                Some(parts) => parts,
                None if numbers.contains_key(&node.id()) => continue,
                None => {
                    let (op, inputs) = listing.open(&node)?;
                    if !inputs.is_empty() {
                        stack.push((node, Some((op, inputs.clone()))));
                        stack.extend(inputs.into_iter().rev().map(|input| (input, None)));
                        continue;
                    }
                    (op, inputs)
                }
            };
            numbers.insert(
                node.id(),
                listing.push(node, op, inputs.iter().map(|it| numbers[&it.id()]).collect()),
            );
        }
        listing.structure.outputs = results.iter().map(|node| numbers[&node.id()]).collect();
        if arguments.is_empty() {
            listing.keep_held(keeps_held);
        }
        Ok(listing)
    }

    /// A node's operation and the inputs that it still needs.
    fn open(&mut self, node: &Node) -> Result<(Op, SmallVec<[Node; 3]>)> {
        let state = node.state();
        let value = match (&state.values, &state.op) {
            (Some(values), _) => Some(values[0].clone()),
            (_, &Op::Output(at)) => {
                state.inputs[0].state().values.as_ref().map(|it| it[at].clone())
            }
            _ => None,
        };
        if value.is_some() {
            self.leaves.push(value);
            return Ok((Op::Stored, SmallVec::new()));
        }
        let mut inputs = state.inputs.clone();
        match state.op {
            Op::Placeholder => {
                return refusal(
                    node,
                    "an argument of `vmap` or `jit` has no elements until that returns",
                );
            }
            Op::Scalar(value) => {
                self.scalars.push((self.nodes.len(), value));
                return Ok((Op::Scalar(Constant::from_bits(value.elem, 0)), inputs));
            }
            // A forward pass that has already run has left no record.
            Op::Call(ref call) if call.differentiates().is_some() => {
                let is_pending = |it: &Node| {
                    let state = it.state();
                    state.values.is_none() && matches!(state.op, Op::Call(_))
                };
                inputs.truncate(inputs.len() - usize::from(!inputs.last().is_some_and(is_pending)));
            }
            _ => {}
        }
        Ok((state.op.clone(), inputs))
    }

    fn push(&mut self, node: Node, op: Op, inputs: SmallVec<[usize; 3]>) -> usize {
        self.structure.entries.push(Entry {
            op,
            inputs,
            elem: node.elem(),
            shape: Shape::from_slice(node.shape()),
        });
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// A call's outputs are all written anyway, so it keeps them for whatever else holds it.
    fn keep_held(&mut self, keeps_all: bool) {
        let Structure { entries, outputs, .. } = &mut self.structure;
        let is_candidate = |entry: &Entry| {
            matches!(entry.op, Op::Call(_)) || keeps_all && entry.op.name().is_some()
        };
        if entries.iter().any(is_candidate) {
            let mut holders = vec![1; entries.len()];
            entries.iter().flat_map(|entry| &entry.inputs).for_each(|&input| holders[input] += 1);
            let is_held =
                |&at: &usize| is_candidate(&entries[at]) && self.nodes[at].holders() > holders[at];
            outputs.extend((0..entries.len()).filter(is_held));
        }
    }
}

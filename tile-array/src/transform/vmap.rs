//! Vectorising maps: a function is traced for one example, and each of its operations then gets a first axis.

use super::{Tree, nodes, pull_back, rebuilt};
use crate::graph::{Call, Node, Op, Primitive, Run, Shape, Stride, post_order};
use rustc_hash::FxHashMap;
use std::hash::BuildHasher;
use tile::Result;
use tile::dynamic::Array;

/// The function that does `f` for each position of the first axis of every array in its argument, and stacks the results.
///
/// Arrays that `f` captures are the same for all. `f` runs once, and cannot look at the elements of its argument.
pub fn vmap<P: Tree, Q: Tree>(f: impl Fn(&P) -> Q) -> impl Fn(&P) -> Q {
    move |batch| {
        let mut like = None;
        let results = over_batch(&nodes(batch), |examples| {
            nodes(like.insert(f(&rebuilt(batch, examples.iter().cloned()))))
        });
        rebuilt(&like.expect("the closure has run"), results)
    }
}

fn with_first(first: usize, rest: &[usize]) -> Shape {
    [first].iter().chain(rest).copied().collect()
}

fn over_batch(inputs: &[Node], f: impl FnOnce(&[Node]) -> Vec<Node>) -> Vec<Node> {
    let count = inputs.first().and_then(|it| it.shape().first().copied());
    let example = |input: &Node| {
        Node::checked([&inputs[0], input], || match input.shape().split_first() {
            Some((&len, rest)) if Some(len) == count => {
                Ok(Node::leaf(Op::Placeholder, input.elem(), rest, input.device()))
            }
            _ => Err(format!(
                "`vmap` needs a first axis that all share, and has the shapes {:?} and {:?}",
                inputs[0].shape(),
                input.shape()
            )),
        })
    };
    let examples = Vec::from_iter(inputs.iter().map(example));
    let outputs = f(&examples);
    let failed = examples.iter().find(|it| it.error().is_some()).cloned();
    let (Some(count), None) = (count, &failed) else {
        return vec![
            failed.unwrap_or_else(|| Node::refusal("`vmap` needs an array to map over"));
            outputs.len()
        ];
    };
    let mut batched =
        FxHashMap::from_iter(examples.iter().map(Node::id).zip(inputs.iter().cloned()));
    let whole = |batched: &FxHashMap<usize, Node>, node: &Node| {
        batched
            .get(&node.id())
            .cloned()
            .unwrap_or_else(|| node.broadcast(&with_first(count, node.shape())))
    };
    for node in post_order(&outputs, Node::is_abstract) {
        let (op, operands) = node.parts();
        if operands.iter().any(|it| batched.contains_key(&it.id())) {
            let own = Vec::from_iter(operands.iter().map(|it| batched.get(&it.id())));
            let result = batch(&node, op, &operands, &own, count, &|node| whole(&batched, node));
            batched.insert(node.id(), result);
        }
    }
    outputs.iter().map(|output| whole(&batched, output)).collect()
}

/// A node for the whole batch. `own` has the batched form of each operand that differs between examples, and `whole`
/// gives that of any.
fn batch(
    node: &Node,
    op: Op,
    operands: &[Node],
    own: &[Option<&Node>],
    count: usize,
    whole: &dyn Fn(&Node) -> Node,
) -> Node {
    let (shape, first) = (with_first(count, node.shape()), || whole(&operands[0]));
    // An operand that broadcasts needs the rank of the others, so that their first axes meet.
    let aligned = |at: usize, rank: usize| match own[at] {
        Some(batched) => (operands[at].rank()..rank).fold(batched.clone(), |it, _| it.with_axis(1)),
        None => operands[at].clone(),
    };
    let indices = |rank: usize| (1..operands.len()).map(move |at| aligned(at, rank));
    let example_numbers = |rank: usize, of: &Node| {
        (0..rank).fold(of.positions(0).reshape(&[count]), |it, _| it.with_axis(1))
    };
    let picked_rank = operands.iter().skip(1).map(Node::rank).max().unwrap_or(0);
    Node::checked(own.iter().copied().flatten(), || {
        Ok(match op {
            _ if count == 0 && !matches!(op, Op::Call(_)) => {
                Node::full(node.device(), node.elem(), &shape, 0.0)
            }
            Op::Map(map) => {
                let operands =
                    Vec::from_iter((0..operands.len()).map(|at| aligned(at, node.rank())));
                Node::map(map, node.elem(), &Vec::from_iter(&operands))
            }
            Op::Broadcast => aligned(0, node.rank()).broadcast(&shape),
            Op::Permute(order) => first()
                .permute(&with_first(0, &Shape::from_iter(order.iter().map(|axis| axis + 1)))),
            Op::Slice(strides) => first().slice(&[&[Stride::WHOLE], &strides[..]].concat(), &shape),
            Op::Reshape => first().reshape(&shape),
            Op::Reduce(op) => first().reduce(op, &shape),
            Op::Matmul => aligned(0, 0).matmul(&aligned(1, 0)),
            Op::Gather if own[0].is_none() => {
                operands[0].gather(&Vec::from_iter(indices(picked_rank)))
            }
            Op::Gather => first().gather(&Vec::from_iter(
                [example_numbers(picked_rank, &first())].into_iter().chain(indices(picked_rank)),
            )),
            Op::ScatterAdd => first().scatter_add(
                &Vec::from_iter(
                    [example_numbers(picked_rank, &first())]
                        .into_iter()
                        .chain(indices(picked_rank)),
                ),
                &shape,
            ),
            Op::Output(at) => first().output(at, node.elem(), &shape),
            Op::Call(call) => {
                // A backward pass for each example runs its own forward pass.
                let operands =
                    &operands[..operands.len() - usize::from(call.differentiates().is_some())];
                let outputs = call
                    .outputs
                    .iter()
                    .map(|(elem, shape)| (*elem, with_first(count, shape)))
                    .collect();
                let primitive = if call.takes_batches() {
                    call.primitive
                } else {
                    std::sync::Arc::new(ForEach(call))
                };
                Node::called(
                    Call { primitive, outputs },
                    &Vec::from_iter(&Vec::from_iter(operands.iter().map(whole))),
                )
            }
            other => first().marked(other, None),
        })
    })
}

/// Runs a call once for each position of its arrays' first axis.
struct ForEach(Call);

impl Primitive for ForEach {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn run(&self, Run { dev, inputs, outputs, .. }: Run) -> Result<()> {
        for at in 0..outputs[0].shape()[0] as i64 {
            let example = |all: &Array| {
                all.strided(at * all.strides()[0], &all.shape()[1..], &all.strides()[1..])
            };
            let [inputs, outputs] = [inputs, outputs]
                .map(|arrays| arrays.iter().map(example).collect::<Result<Vec<_>>>());
            self.0.run(Run {
                dev,
                inputs: &inputs?,
                outputs: &outputs?,
                wanted: None,
                record: &mut None,
            })?;
        }
        Ok(())
    }

    fn pull(
        &self,
        _: &Node,
        inputs: &[Node],
        seeds: &[Option<Node>],
        wanted: &[usize],
    ) -> Vec<Node> {
        over_batch(
            &Vec::from_iter(inputs.iter().chain(seeds.iter().flatten()).cloned()),
            |examples| {
                let (inputs, given) = examples.split_at(inputs.len());
                pull_back(&Vec::from_iter(wanted.iter().map(|&at| inputs[at].clone())), |marked| {
                    let mut inputs = Vec::from_iter(inputs);
                    wanted.iter().zip(marked).for_each(|(&at, marked)| inputs[at] = marked);
                    let outputs =
                        Node::called(self.0.clone(), &inputs).outputs().into_iter().zip(seeds);
                    outputs
                        .filter(|it| it.1.is_some())
                        .map(|it| it.0)
                        .zip(given.iter().cloned())
                        .collect()
                })
            },
        )
    }

    fn settings(&self) -> Vec<usize> {
        vec![std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default().hash_one(&self.0)
            as usize]
    }

    fn captures(&self) -> bool {
        self.0.captures()
    }

    fn takes_views(&self) -> bool {
        self.0.takes_views()
    }

    fn launches_many(&self) -> bool {
        true
    }
}

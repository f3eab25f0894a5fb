//! Reverse mode. A gradient is made of the same operations as its function, so it fuses, and has a gradient too.

use super::slopes::slope;
use super::{Tree, nodes, rebuilt};
use crate::Array;
use crate::graph::{Node, Op, Shape, Stride, Trace, here, post_order};
use rustc_hash::FxHashMap;
use tile::dynamic::{BinaryOp, CompareOp, ElemType};
use tile::prelude::Float;

/// The function that gives the gradient of `f`, in the shape of its argument. `f` gives one number.
///
/// Arrays that `f` captures are constants. An array of integers gets zeros.
pub fn grad<P: Tree, T: Float>(f: impl Fn(&P) -> Array<T>) -> impl Fn(&P) -> P {
    let both = value_and_grad(f);
    move |at| both(at).1
}

/// As [`grad`], and it gives the value of `f` too. [`eval`](crate::eval) the two together.
#[track_caller]
pub fn value_and_grad<P: Tree, T: Float>(
    f: impl Fn(&P) -> Array<T>,
) -> impl Fn(&P) -> (Array<T>, P) {
    here();
    move |at| {
        let mut value = None;
        let gradients = pull_back(&nodes(at), |inputs| {
            let y = value.insert(f(&rebuilt(at, inputs.iter().cloned())).node().clone());
            *y = Node::checked([&*y], || match y.len() {
                1 => Ok(y.clone()),
                _ => Err(format!(
                    "a gradient is that of one number, and the function gives the shape {:?}: sum it",
                    y.shape()
                )),
            });
            vec![(y.clone(), y.full_like(1.0))]
        });
        (Array::of(value.expect("the closure has run")), rebuilt(at, gradients))
    }
}

struct Ending(Trace);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.end();
    }
}

/// The gradients of some inputs. `forward` takes stand-ins for them, and gives outputs with their gradients.
pub fn pull_back(inputs: &[Node], forward: impl FnOnce(&[Node]) -> Vec<(Node, Node)>) -> Vec<Node> {
    let Ending(trace) = &Ending(Trace::default());
    let inputs = Vec::from_iter(inputs.iter().map(|input| input.marked(Op::Alias, Some(trace))));
    let (outputs, seeds): (Vec<_>, Vec<_>) = forward(&inputs).into_iter().unzip();
    if let Some(failed) = outputs.iter().chain(&inputs).find(|it| it.error().is_some()) {
        return vec![failed.clone(); inputs.len()];
    }
    // A call has a gradient for each of its outputs.
    let mut sums = FxHashMap::<(usize, usize), Node>::default();
    let add = |sums: &mut FxHashMap<_, Node>, key, g: Node| {
        _ = sums.entry(key).and_modify(|sum| *sum = &*sum + &g).or_insert(g)
    };
    outputs.iter().zip(seeds).for_each(|(output, seed)| add(&mut sums, (output.id(), 0), seed));
    for node in post_order(&outputs, |node| node.is_in(trace)).iter().rev() {
        let (op, operands) = node.parts();
        let wanted = Vec::from_iter(
            (0..operands.len())
                .filter(|&at| operands[at].is_in(trace) && operands[at].elem().is_float()),
        );
        if let Op::Call(call) = &op {
            let seeds =
                Vec::from_iter((0..call.outputs.len()).map(|at| sums.remove(&(node.id(), at))));
            if seeds.iter().any(Option::is_some) && !wanted.is_empty() {
                let gradients = call.pull(node, &operands, &seeds, &wanted);
                wanted
                    .iter()
                    .zip(gradients)
                    .for_each(|(&at, g)| add(&mut sums, (operands[at].id(), 0), g));
            }
        } else if let Some(g) = sums.get(&(node.id(), 0)).cloned() {
            if let Op::Output(output) = op {
                add(&mut sums, (operands[0].id(), output), g);
                continue;
            }
            for (at, g) in
                wanted.into_iter().filter_map(|at| Some((at, pull(node, &op, &operands, at, &g)?)))
            {
                add(&mut sums, (operands[at].id(), 0), g);
            }
        }
    }
    inputs
        .iter()
        .map(|input| sums.remove(&(input.id(), 0)).unwrap_or_else(|| input.full_like(0.0)))
        .collect()
}

/// What the operand at a position gets of the gradient `g` of `y`.
fn pull(y: &Node, op: &Op, operands: &[Node], at: usize, g: &Node) -> Option<Node> {
    let x = &operands[at];
    Some(match op {
        Op::Map(map) => slope(map, y, operands, at, g)?.sum_to(x.shape()),
        Op::Broadcast => g.sum_to(x.shape()),
        Op::Permute(order) => g.permute(&Shape::from_iter(
            (0..order.len()).filter_map(|axis| order.iter().position(|&it| it == axis)),
        )),
        Op::Slice(strides) => {
            let spread = strides
                .iter()
                .enumerate()
                .fold(g.clone(), |g, (axis, it)| g.dilated(axis, it.step.unsigned_abs() as usize));
            let back = strides
                .iter()
                .map(|it| Stride { start: -it.start * it.step.signum(), step: it.step.signum() });
            spread.slice(&Vec::from_iter(back), x.shape())
        }
        Op::Reshape => g.reshape(x.shape()),
        Op::Reduce(BinaryOp::Add) => g.broadcast(x.shape()),
        Op::Reduce(BinaryOp::Mul) => g * product_of_others(x, y.shape()),
        // Equal extremes share it. `y` itself may be from a kernel that rounded `x` otherwise.
        &Op::Reduce(op) => {
            let is_extreme = x.compare(CompareOp::Eq, &x.reduce(op, y.shape()));
            (g / is_extreme.cast(ElemType::I64).reduce(BinaryOp::Add, y.shape()).cast(g.elem()))
                .only_if(&is_extreme)
        }
        Op::Matmul if at == 0 => g.matmul(&operands[1].transposed()),
        Op::Matmul => operands[0].transposed().matmul(g),
        Op::Gather => g.scatter_add(&operands[1..], x.shape()),
        Op::ScatterAdd => g.gather(&operands[1..]),
        Op::Alias | Op::Copy => g.clone(),
        _ => return None,
    })
}

/// For each element, the product of the others that are reduced with it. It holds with zeros too, and so does its slope.
fn product_of_others(x: &Node, shape: &[usize]) -> Node {
    let is_zero = x.compare(CompareOp::Eq, &x.like(0.0));
    let (nonzero, zero) = (is_zero.select(&x.like(1.0), x), x.only_if(&is_zero));
    let count = is_zero.cast(ElemType::I64);
    let other_zeros = count.reduce(BinaryOp::Add, shape) - &count;
    let has = |zeros: f64| other_zeros.compare(CompareOp::Eq, &count.like(zeros));
    let of_zeros = has(0.0)
        .select(&x.like(1.0), &(zero.reduce(BinaryOp::Add, shape) - &zero).only_if(&has(1.0)));
    nonzero.reduce(BinaryOp::Mul, shape) / nonzero * of_zeros
}

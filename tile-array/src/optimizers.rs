//! Optimisers. A step is an expression, so each update fuses, often into the kernel that gives its gradient.

use crate::graph::{Node, number};
use crate::transform::{Arrays, Part, Tree, nodes, rebuilt};
use crate::{Operand, tree};
use tile::dynamic::{ElemType, MathOp, UnaryOp};

/// Arrays whose types are known only at run time.
#[derive(Clone)]
struct State(Vec<Node>);

impl State {
    /// For each parameter, in at least `f32`.
    fn zeros(parameters: &impl Tree) -> State {
        State(nodes(parameters).iter().map(|it| it.widened().full_like(0.0)).collect())
    }
}

impl Arrays for State {
    fn visit(&self, visitor: &mut dyn FnMut(Part)) {
        visitor(Part::Fixed(self.0.len() as u64));
        self.0.iter().for_each(|node| visitor(Part::Array(node)));
    }
}

impl Tree for State {
    fn rebuild(&self, next: &mut dyn FnMut() -> Node) -> Self {
        State(self.0.iter().map(|_| crate::run::bounded(next())).collect())
    }
}

fn scalar(like: &Node, value: f64) -> Node {
    Node::scalar(like.elem(), number(like.elem(), value))
}

/// The parameters after `update`, which takes the number of one with its value and its gradient in at least `f32`.
fn updated<P: Tree>(
    parameters: &P,
    gradients: &P,
    state: &[Node],
    mut update: impl FnMut(usize, Node, Node) -> Node,
) -> P {
    let (values, gradients) = (nodes(parameters), nodes(gradients));
    let new = values.iter().enumerate().map(|(at, value)| {
        Node::checked([value].into_iter().chain(gradients.get(at)).chain(state.get(at)), || {
            if [gradients.len(), state.len()] != [values.len(); 2] {
                return Err(format!(
                    "there are {} parameters and {} gradients, and the optimiser is for {}",
                    values.len(),
                    gradients.len(),
                    state.len()
                ));
            } else if let Some(other) =
                [&gradients[at], &state[at]].into_iter().find(|it| it.shape() != value.shape())
            {
                return Err(format!(
                    "a parameter has the shape {:?}, and its gradient or its state {:?}",
                    value.shape(),
                    other.shape()
                ));
            }
            Ok(if value.elem().is_float() {
                update(at, value.widened(), gradients[at].widened()).cast(value.elem())
            } else {
                value.clone()
            })
        })
    });
    rebuilt(parameters, Vec::from_iter(new))
}

/// Gradient descent, with momentum as in PyTorch. It is a [`Tree`], so it can pass through [`jit`](crate::jit).
#[derive(Clone)]
pub struct Sgd {
    /// The share of the last step that the next keeps.
    pub momentum: f64,
    velocities: State,
}
tree!(Sgd { momentum, velocities });

impl Sgd {
    /// For parameters like these.
    pub fn new(parameters: &impl Tree, momentum: f64) -> Sgd {
        Sgd { momentum, velocities: State::zeros(parameters) }
    }

    /// The parameters after one step.
    #[track_caller]
    pub fn step<P: Tree>(&mut self, parameters: &P, gradients: &P, rate: impl Operand<f64>) -> P {
        crate::graph::here();
        let (rate, old) = (rate.operand(), self.velocities.0.clone());
        updated(parameters, gradients, &old, |at, value, mut push| {
            if self.momentum != 0.0 {
                push = &old[at] * scalar(&value, self.momentum) + push;
                self.velocities.0[at] = push.clone();
            }
            &value - push * rate.cast(value.elem())
        })
    }
}

/// AdamW, as in PyTorch and with its defaults. It is a [`Tree`], so it can pass through [`jit`](crate::jit).
#[derive(Clone)]
pub struct AdamW {
    /// The decays of the mean gradient and of the mean square.
    pub betas: [f64; 2],
    /// What is added to the root of the mean square.
    pub epsilon: f64,
    /// The weight decay.
    pub decay: f64,
    /// Whether that also applies to arrays of fewer than two axes, such as gains and biases.
    pub decays_vectors: bool,
    means: State,
    squares: State,
    /// The number of steps so far, unless there is no parameter.
    steps: State,
}
tree!(AdamW { betas, epsilon, decay, decays_vectors, means, squares, steps });

impl AdamW {
    /// For parameters like these.
    pub fn new(parameters: &impl Tree) -> AdamW {
        let (means, squares) = (State::zeros(parameters), State::zeros(parameters));
        let steps = State(
            means
                .0
                .iter()
                .take(1)
                .map(|it| Node::full(it.device(), ElemType::F64, &[], 0.0))
                .collect(),
        );
        AdamW {
            betas: [0.9, 0.999],
            epsilon: 1e-8,
            decay: 0.01,
            decays_vectors: true,
            means,
            squares,
            steps,
        }
    }

    /// The parameters after one step.
    #[track_caller]
    pub fn step<P: Tree>(&mut self, parameters: &P, gradients: &P, rate: impl Operand<f64>) -> P {
        crate::graph::here();
        let (rate, old) = (rate.operand(), self.means.0.clone());
        self.steps.0.iter_mut().for_each(|steps| *steps = &*steps + steps.like(1.0));
        // One small kernel computes these, where each program of every update would.
        let factors = self.steps.0.first().map(|steps| {
            let [first, second] = self
                .betas
                .map(|beta| steps.like(1.0) - scalar(steps, beta).math2(MathOp::Pow, steps));
            [
                &rate / first,
                second.math(MathOp::Rsqrt),
                steps.like(1.0) - &rate * scalar(steps, self.decay),
            ]
            .map(|it| it.contiguous())
        });
        updated(parameters, gradients, &old, |at, value, gradient| {
            let Some([size, unbias, shrink]) =
                factors.as_ref().map(|all| all.each_ref().map(|it| it.cast(value.elem())))
            else {
                return value;
            };
            let blend = |old: &Node, new: Node, beta: f64| {
                old * scalar(old, beta) + new * scalar(old, 1.0 - beta)
            };
            self.squares.0[at] = blend(&self.squares.0[at], &gradient * &gradient, self.betas[1]);
            self.means.0[at] = blend(&old[at], gradient, self.betas[0]);
            let push = &self.means.0[at]
                / (self.squares.0[at].unary(UnaryOp::Sqrt) * unbias + scalar(&value, self.epsilon));
            (if self.decays_vectors || value.rank() > 1 { value * shrink } else { value })
                - push * size
        })
    }
}

//! Picks the entries that some kernel computes as a whole.

use super::{Entry, Layout, Structure};
use crate::graph::{Map, Op};
use rustc_hash::FxHashMap;
use tile::dynamic::BinaryOp::Div;
use tile::dynamic::CompareOp;
use tile::dynamic::UnaryOp::Sqrt;

/// A reduction of so few elements is written out where it is used.
const MAX_UNROLLED: usize = 4;
/// What is used twice is computed twice, up to so many operations and so many loads of its own size.
const MAX_REPEATED: (usize, usize) = (24, 3);
/// No root inlines more operations, give or take its last.
const MAX_INLINED: usize = 48;
/// A row that repeats over so many elements is worth a kernel of its own, if it is dear to compute.
const MIN_REPEATED: usize = 1 << 22;

pub struct Roots {
    /// Each input is the first of its equals.
    pub entries: Vec<Entry>,
    /// For each entry, that first one.
    pub first: Vec<usize>,
    /// For a root, why it is one.
    pub reasons: Vec<Option<&'static str>>,
    is_live: Vec<bool>,
}

impl Roots {
    pub fn new(structure: &Structure) -> Roots {
        let (mut entries, mut first) = (structure.entries.clone(), Vec::<usize>::new());
        let mut known = FxHashMap::default();
        for (at, entry) in entries.iter_mut().enumerate() {
            entry.inputs.iter_mut().for_each(|input| *input = first[*input]);
            first.push(match entry.op {
                Op::Stored | Op::Scalar(_) | Op::Call(_) => at,
                Op::Alias | Op::Stop => entry.inputs[0],
                _ => *known.entry(entry.clone()).or_insert(at),
            });
        }
        let is_live = first.iter().enumerate().map(|(at, &first)| at == first).collect();
        let mut roots = Roots { reasons: vec![None; entries.len()], entries, first, is_live };
        structure.outputs.iter().for_each(|&at| roots.cut(roots.first[at], "it is a result"));
        roots.cut_by_cost();
        roots
    }

    pub fn is_root(&self, at: usize) -> bool {
        self.reasons[at].is_some()
    }

    pub fn cut(&mut self, at: usize, reason: &'static str) {
        self.reasons[at].get_or_insert(reason);
    }

    pub fn is_unrolled(&self, at: usize) -> bool {
        let entry = &self.entries[at];
        matches!(entry.op, Op::Reduce(_))
            && self.entries[entry.inputs[0]].len() <= MAX_UNROLLED * entry.len()
    }

    /// Where an entry's elements lie, if it is a root or a view of one that adds no zeros.
    pub fn layout(&self, at: usize) -> Option<Layout> {
        let Entry { op, inputs, shape, .. } = &self.entries[at];
        if self.is_root(at) {
            return Some(Layout::dense(at, shape));
        }
        let input = self.layout(*inputs.first().filter(|_| op.is_view())?)?;
        match op {
            Op::Broadcast => {
                let own = input
                    .shape
                    .iter()
                    .zip(&input.strides)
                    .map(|(&len, &stride)| if len == 1 { 0 } else { stride });
                Some(input.with_strides(
                    shape,
                    std::iter::repeat_n(0, shape.len() - input.shape.len()).chain(own),
                ))
            }
            Op::Permute(order) => {
                Some(input.with_strides(shape, order.iter().map(|&axis| input.strides[axis])))
            }
            Op::Slice(slices) => {
                let axes = || slices.iter().zip(&input.strides);
                let offset =
                    input.offset + axes().map(|(slice, stride)| slice.start * stride).sum::<i64>();
                let layout = Layout {
                    offset,
                    ..input.with_strides(shape, axes().map(|(slice, stride)| slice.step * stride))
                };
                (0..shape.len())
                    .all(|axis| slices[axis].fits(shape[axis], input.shape[axis]))
                    .then_some(layout)
            }
            _ => input.reshape(shape),
        }
    }

    /// Makes roots until an entry has a layout. Views stay views where they can.
    pub fn store(&mut self, at: usize, reason: &'static str) {
        let (entry, is_stored) = (&self.entries[at], self.layout(at).is_some());
        // A reshape or a slice of what is computed may as well be what is stored.
        if !is_stored && matches!(entry.op, Op::Broadcast | Op::Permute(_)) {
            self.store(entry.inputs[0], reason);
        } else if !is_stored {
            self.cut(at, reason);
        }
    }

    /// Whether an entry varies along the last axis of one that is far larger. Each thread would compute several of its
    /// elements, for few of the other's.
    fn is_repeated_row(&self, row: usize, whole: usize) -> bool {
        let (row, whole) = (&self.entries[row], &self.entries[whole]);
        whole.len() >= MIN_REPEATED.max(64 * row.len())
            && row.shape.last().is_some_and(|&it| it > 1)
    }

    fn cut_by_cost(&mut self) {
        let live = Vec::from_iter((0..self.entries.len()).filter(|&at| self.is_live[at]));
        let (mut uses, mut is_compared) =
            (vec![0usize; self.entries.len()], vec![false; self.entries.len()]);
        for &at in live.iter().rev() {
            let entry = &self.entries[at];
            for (position, &input) in entry.inputs.iter().enumerate() {
                let is_repeat = entry.inputs[..position].contains(&input);
                uses[input] +=
                    if entry.op.is_view() { uses[at].clamp(1, 2) } else { usize::from(!is_repeat) };
                is_compared[input] |= entry.op == Op::Map(Map::Compare(CompareOp::Eq))
                    || entry.op.is_view() && is_compared[at];
            }
        }
        // The operations and the loads that inlining each entry takes.
        let mut costs = vec![(0usize, 0usize); self.entries.len()];
        // Whether it takes a division or a function.
        let mut is_dear = vec![false; self.entries.len()];
        for at in live {
            let Entry { op, inputs, elem, .. } = self.entries[at].clone();
            for &input in &inputs {
                if is_dear[input] && matches!(op, Op::Map(_)) && self.is_repeated_row(input, at) {
                    self.cut(input, "it is dear, and serves many rows");
                }
            }
            is_dear[at] = inputs.iter().any(|&it| is_dear[it] && !self.is_root(it))
                || matches!(
                    op,
                    Op::Map(Map::Math(_) | Map::Function(_) | Map::Unary(Sqrt) | Map::Binary(Div))
                );
            let len = self.entries[at].len();
            let mut cost = (1, 0);
            for (position, &input) in inputs.iter().enumerate() {
                let (ops, loads) = if self.is_root(input) { (1, 1) } else { costs[input] };
                let times = if self.is_unrolled(at) {
                    MAX_UNROLLED
                } else {
                    usize::from(!inputs[..position].contains(&input))
                };
                cost = (
                    cost.0 + times * ops,
                    cost.1 + if self.entries[input].len() >= len { times * loads } else { 0 },
                );
            }
            costs[at] = cost;
            let is_shared = uses[at] > 1 && matches!(op, Op::Map(_) | Op::Reduce(_));
            match op {
                Op::Stored => self.cut(at, "it is an input"),
                Op::Output(_) | Op::ScatterAdd => {
                    self.cut(at, "it is written by kernels of its own")
                }
                Op::Copy if self.layout(inputs[0]).is_some_and(|it| it.is_dense()) => {
                    self.entries[at].op = Op::Reshape
                }
                Op::Copy => self.cut(at, "`contiguous` asks for that"),
                Op::Reduce(_) if !self.is_unrolled(at) => self.cut(at, "it is a reduction"),
                Op::Matmul => {
                    self.cut(at, "it is a matmul");
                    inputs.iter().for_each(|&input| self.store(input, "a matmul takes it"));
                }
                Op::Call(ref call) => {
                    self.cut(at, "it launches kernels of its own");
                    for &input in &inputs {
                        if call.takes_views() {
                            self.store(input, "a kernel takes it");
                        } else if !self.layout(input).is_some_and(|it| it.is_dense()) {
                            self.cut(input, "a kernel takes it, contiguous");
                        }
                    }
                }
                _ if cost.0 > MAX_INLINED => self.cut(at, "its expression is long"),
                _ if is_shared && (cost.0 > MAX_REPEATED.0 || cost.1 > MAX_REPEATED.1) => {
                    self.cut(at, "it is used twice, and dear")
                }
                // Two kernels may fuse a product with a sum differently, and `x == x.max()` must hold somewhere.
                _ if is_shared && is_compared[at] && elem.is_float() => {
                    self.cut(at, "it is tested for equality, and used twice")
                }
                _ => {}
            }
            if op == Op::Gather {
                self.store(inputs[0], "an array indexes it");
            }
        }
    }

    /// The roots that an entry's own expression reads.
    pub fn sources(&self, at: usize) -> Vec<usize> {
        let (mut pending, mut seen) = (self.entries[at].inputs.to_vec(), Vec::new());
        while let Some(input) = pending.pop() {
            if !seen.contains(&input) {
                seen.push(input);
                pending.extend(self.entries[input].inputs.iter().filter(|_| !self.is_root(input)));
            }
        }
        seen.retain(|&it| self.is_root(it));
        seen
    }
}

//! A node: an operation on earlier nodes, which gives way to its value once that is computed.

use super::line::{self, Line};
use super::{Op, Shape, lock};
use smallvec::SmallVec;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use tile::dynamic::{self, ElemType};
use tile::{Device, Error, ErrorKind};

/// Axes are sets of bits in places, and a batch adds one.
const MAX_RANK: usize = 32;

pub type Inputs = SmallVec<[Node; 3]>;

/// Computed elements, which are dense. They never change while anything but a plan holds them.
pub struct Stored {
    pub array: dynamic::Array,
    /// Whether the user's kernels have seen them, so that a graph of the user's may still read them.
    pub is_lent: AtomicBool,
}

impl Stored {
    pub fn new(array: dynamic::Array) -> Arc<Stored> {
        Arc::new(Stored { array, is_lent: AtomicBool::new(false) })
    }
}

/// One call of `grad`. Until it ends, the nodes that depend on its arguments keep their inputs.
#[derive(Clone, Default)]
pub struct Trace(Arc<AtomicBool>);

impl Trace {
    pub fn end(&self) {
        self.0.store(true, Relaxed);
    }

    fn is_open(&self) -> bool {
        !self.0.load(Relaxed)
    }
}

impl PartialEq for Trace {
    fn eq(&self, other: &Trace) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Clone)]
#[doc(hidden)]
pub struct Node(Arc<Inner>);

struct Inner {
    elem: ElemType,
    shape: Shape,
    /// A number has none.
    device: Option<Device>,
    line: Line,
    /// The longest chain of operations that was not computed when it was made.
    depth: u32,
    /// Whether it depends on a placeholder.
    is_abstract: bool,
    traces: SmallVec<[Trace; 1]>,
    /// Every operation on it gives it again.
    error: Option<Error>,
    state: Mutex<State>,
}

pub struct State {
    pub op: Op,
    pub inputs: Inputs,
    /// One, or for a call one for each output.
    pub values: Option<SmallVec<[Arc<Stored>; 1]>>,
}

impl Inner {
    fn leaf(op: Op, elem: ElemType, shape: &[usize], device: Option<Device>) -> Inner {
        let is_abstract = matches!(op, Op::Placeholder);
        let state = Mutex::new(State { op, inputs: Inputs::new(), values: None });
        let (shape, line, traces) = (Shape::from_slice(shape), line::current(), SmallVec::new());
        Inner { elem, shape, device, line, depth: 0, is_abstract, traces, error: None, state }
    }

    fn state(&mut self) -> &mut State {
        self.state.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

/// A long chain would otherwise drop by recursion.
impl Drop for Inner {
    fn drop(&mut self) {
        let mut pending = SmallVec::<[Node; 8]>::from_iter(self.state().inputs.drain(..));
        while let Some(Node(node)) = pending.pop() {
            if let Some(mut last) = Arc::into_inner(node) {
                pending.extend(last.state().inputs.drain(..));
            }
        }
    }
}

fn check_size(shape: &[usize]) -> Result<(), String> {
    let len = shape.iter().try_fold(8usize, |len, &extent| len.checked_mul(extent.max(1)));
    if shape.len() > MAX_RANK || len.is_none_or(|bytes| bytes > i64::MAX as usize) {
        return Err(format!("the shape {shape:?} is too large"));
    }
    Ok(())
}

impl Node {
    pub(crate) fn leaf(op: Op, elem: ElemType, shape: &[usize], device: Option<&Device>) -> Node {
        match check_size(shape) {
            Ok(()) => Node(Arc::new(Inner::leaf(op, elem, shape, device.cloned()))),
            Err(message) => Node::refusal(message),
        }
    }

    pub(crate) fn stored(value: Arc<Stored>, shape: &[usize], device: &Device) -> Node {
        let mut inner = Inner::leaf(Op::Stored, value.array.elem(), shape, Some(device.clone()));
        inner.state().values = Some([value].into());
        Node(Arc::new(inner))
    }

    pub(crate) fn failed(error: Error) -> Node {
        let mut inner = Inner::leaf(Op::Stored, ElemType::F32, &[], None);
        inner.error = Some(error);
        Node(Arc::new(inner))
    }

    /// A mistake at the user's line.
    pub(crate) fn refusal(message: impl Display) -> Node {
        let line = line::current();
        Node::failed(Error::new(
            ErrorKind::Argument,
            format_args!("{}:{}: {message}", line.file(), line.line()),
        ))
    }

    /// What `build` gives, unless one of some nodes has failed.
    pub(crate) fn checked<'a>(
        nodes: impl IntoIterator<Item = &'a Node>,
        build: impl FnOnce() -> Result<Node, String>,
    ) -> Node {
        let failed = nodes.into_iter().find(|node| node.error().is_some());
        failed.cloned().unwrap_or_else(|| build().unwrap_or_else(Node::refusal))
    }

    /// The inputs suit the operation, and none has failed.
    pub(super) fn new(
        op: Op,
        inputs: &[&Node],
        elem: ElemType,
        shape: &[usize],
        trace: Option<&Trace>,
    ) -> Result<Node, String> {
        check_size(shape)?;
        let mut inner = Inner::leaf(op, elem, shape, None);
        inner.traces.extend(trace.cloned());
        for input in inputs {
            match (&inner.device, input.device()) {
                (Some(first), Some(other)) if first != other => {
                    return Err(format!("one array is on {first}, and another on {other}"));
                }
                (None, device) => inner.device = device.cloned(),
                _ => {}
            }
            for trace in input.0.traces.iter().filter(|trace| trace.is_open()) {
                if !inner.traces.contains(trace) {
                    inner.traces.push(trace.clone());
                }
            }
            let depth =
                if input.0.depth > 0 && input.state().values.is_some() { 0 } else { input.0.depth };
            inner.depth = inner.depth.max(depth.saturating_add(1));
            inner.is_abstract |= input.is_abstract();
        }
        inner.state().inputs = inputs.iter().map(|&input| input.clone()).collect();
        Ok(Node(Arc::new(inner)))
    }

    pub(crate) fn elem(&self) -> ElemType {
        self.0.elem
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub(crate) fn rank(&self) -> usize {
        self.0.shape.len()
    }

    pub(crate) fn len(&self) -> usize {
        self.shape().iter().product()
    }

    pub(crate) fn device(&self) -> Option<&Device> {
        self.0.device.as_ref()
    }

    pub(crate) fn line(&self) -> Line {
        self.0.line
    }

    pub(crate) fn depth(&self) -> u32 {
        self.0.depth
    }

    pub(crate) fn error(&self) -> Option<&Error> {
        self.0.error.as_ref()
    }

    pub(crate) fn is_abstract(&self) -> bool {
        self.0.is_abstract
    }

    pub(crate) fn is_in(&self, trace: &Trace) -> bool {
        self.0.traces.contains(trace)
    }

    pub(crate) fn is_traced(&self) -> bool {
        self.0.traces.iter().any(Trace::is_open)
    }

    /// Tells it from every other node that is alive.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn holders(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    pub(crate) fn state(&self) -> std::sync::MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    pub(crate) fn parts(&self) -> (Op, Inputs) {
        let state = self.state();
        (state.op.clone(), state.inputs.clone())
    }

    pub(crate) fn value(&self) -> Option<Arc<Stored>> {
        self.state().values.as_ref().map(|values| values[0].clone())
    }

    /// Gives it its values, and lets go of how they were computed unless a gradient will need that.
    pub(crate) fn settle(&self, values: SmallVec<[Arc<Stored>; 1]>) {
        let mut state = self.state();
        state.values.get_or_insert(values);
        if !self.is_traced() {
            let (_op, _inputs) =
                (std::mem::replace(&mut state.op, Op::Stored), std::mem::take(&mut state.inputs));
            drop(state);
        }
    }
}

//! Operations that launch kernels of their own, and so fuse with nothing.

use super::{Node, Shape};
use std::any::Any;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;
use tile::dynamic::{Array, ElemType, Record};
use tile::{Device, Result};

pub trait Primitive: Any + Send + Sync {
    fn name(&self) -> &'static str;

    /// Writes every element of its outputs.
    fn run(&self, run: Run) -> Result<()>;

    /// The gradient of each input that is `wanted`, from that of each output that has one.
    fn pull(
        &self,
        call: &Node,
        inputs: &[Node],
        seeds: &[Option<Node>],
        wanted: &[usize],
    ) -> Vec<Node>;

    /// With its type and its shapes, this tells it from every other.
    fn settings(&self) -> Vec<usize> {
        Vec::new()
    }

    /// Whether it holds more than that, so that no graph may replay it.
    fn captures(&self) -> bool {
        false
    }

    /// Whether its inputs may have any strides. Otherwise they are dense.
    fn takes_views(&self) -> bool {
        false
    }

    /// Whether it does the same for each position of any leading axes that all its arrays share.
    fn takes_batches(&self) -> bool {
        false
    }

    /// Whether it is worth a graph by itself.
    fn launches_many(&self) -> bool {
        false
    }

    /// If it is the backward pass of the call that is its last input: the inputs of that whose gradients it gives.
    fn differentiates(&self) -> Option<&[usize]> {
        None
    }
}

pub struct Run<'a> {
    pub dev: &'a Device,
    pub inputs: &'a [Array],
    /// They are dense, and hold anything.
    pub outputs: &'a [Array],
    /// The inputs whose gradients a later step takes from `record`.
    pub wanted: Option<&'a [usize]>,
    /// What a forward pass leaves for its backward pass.
    pub record: &'a mut Option<Record>,
}

/// A primitive, with the type and the shape of each output.
#[derive(Clone)]
pub struct Call {
    pub primitive: Arc<dyn Primitive>,
    pub outputs: Arc<[(ElemType, Shape)]>,
}

impl Call {
    pub fn identity(&self) -> impl Eq + Hash + '_ {
        let primitive: &dyn Any = &*self.primitive;
        (primitive.type_id(), self.settings(), &self.outputs)
    }
}

impl Deref for Call {
    type Target = dyn Primitive;
    fn deref(&self) -> &dyn Primitive {
        &*self.primitive
    }
}

impl PartialEq for Call {
    fn eq(&self, other: &Call) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Call {}

impl Hash for Call {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

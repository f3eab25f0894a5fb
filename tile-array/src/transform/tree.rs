//! Structs of arrays.

use crate::graph::Node;
use crate::{Array, run};
use std::hash::{BuildHasher, Hash};
use tile::Result;
use tile::prelude::Elem;

/// What a [`Tree`] is made of.
#[doc(hidden)]
pub enum Part<'a> {
    Array(&'a Node),
    /// Anything else that a function of it may depend on.
    Fixed(u64),
}

/// Anything that holds arrays. Every [`Tree`] does.
pub trait Arrays {
    #[doc(hidden)]
    fn visit(&self, visitor: &mut dyn FnMut(Part));
}

/// An array, or a tuple, a `Vec`, an `Option` or a struct of trees. Numbers and strings may come along.
/// [`tree!`](crate::tree) makes one of your struct.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no tree of arrays",
    note = "write `tile_array::tree!(Name {{ field, other }});` beside a struct of your own"
)]
pub trait Tree: Arrays + Sized {
    /// The same with other arrays, in the order of `visit`.
    #[doc(hidden)]
    fn rebuild(&self, next: &mut dyn FnMut() -> Node) -> Self;
}

/// Makes a [`Tree`] of a struct. It must name every field.
///
/// ```
/// use tile_array::Array;
///
/// struct Linear {
///     weight: Array<f32>,
///     bias: Array<f32>,
/// }
/// tile_array::tree!(Linear { weight, bias });
/// ```
///
/// For a generic struct, write `tree!(impl[T: Float] Linear<T> { weight, bias })`.
#[macro_export]
macro_rules! tree {
    ($name:ident { $($field:ident),* $(,)? }) => {
        $crate::tree!(impl[] $name { $($field),* });
    };
    (impl[$($generics:tt)*] $ty:ty { $($field:ident),* $(,)? }) => {
        impl<$($generics)*> $crate::Arrays for $ty {
            fn visit(&self, visitor: &mut dyn FnMut($crate::__rt::Part)) {
                $($crate::Arrays::visit(&self.$field, visitor);)*
            }
        }

        impl<$($generics)*> $crate::Tree for $ty {
            fn rebuild(&self, next: &mut dyn FnMut() -> $crate::__rt::Node) -> Self {
                Self { $($field: $crate::Tree::rebuild(&self.$field, next)),* }
            }
        }
    };
}

pub fn nodes(tree: &(impl Arrays + ?Sized)) -> Vec<Node> {
    let mut nodes = Vec::new();
    tree.visit(&mut |part| {
        if let Part::Array(node) = part {
            nodes.push(node.clone());
        }
    });
    nodes
}

/// A tree like this one, which has a node for each of its arrays.
pub fn rebuilt<P: Tree>(like: &P, nodes: impl IntoIterator<Item = Node>) -> P {
    let mut nodes = nodes.into_iter();
    like.rebuild(&mut || nodes.next().expect("there is a node for each array"))
}

/// Computes some arrays together, so that they share their work: `eval(&[&loss, &parameters])`. On a GPU it returns
/// once that is queued.
pub fn eval(trees: &[&dyn Arrays]) -> Result<()> {
    run::evaluate(&Vec::from_iter(trees.iter().flat_map(|&tree| nodes(tree))))
}

/// The kernels that [`eval`] would run, and why each is apart from the others. It computes nothing.
pub fn explain(trees: &[&dyn Arrays]) -> Result<String> {
    run::explain(&Vec::from_iter(trees.iter().flat_map(|&tree| nodes(tree))))
}

impl<T: Elem> Arrays for Array<T> {
    fn visit(&self, visitor: &mut dyn FnMut(Part)) {
        visitor(Part::Array(self.node()));
    }
}

impl<T: Elem> Tree for Array<T> {
    fn rebuild(&self, next: &mut dyn FnMut() -> Node) -> Self {
        Array::of(next())
    }
}

impl<P: Arrays> Arrays for [P] {
    fn visit(&self, visitor: &mut dyn FnMut(Part)) {
        visitor(Part::Fixed(self.len() as u64));
        self.iter().for_each(|tree| tree.visit(visitor));
    }
}

macro_rules! container {
    ($([$($generics:tt)*] $ty:ty, |$this:ident, $each:ident| $rebuilt:expr;)*) => {$(
        impl<P: Arrays, $($generics)*> Arrays for $ty {
            fn visit(&self, visitor: &mut dyn FnMut(Part)) {
                self.as_slice().visit(visitor);
            }
        }

        impl<P: Tree, $($generics)*> Tree for $ty {
            fn rebuild(&self, next: &mut dyn FnMut() -> Node) -> Self {
                let ($this, $each) = (self, |tree: &P| tree.rebuild(next));
                $rebuilt
            }
        }
    )*};
}
container! {
    [] Vec<P>, |all, each| all.iter().map(each).collect();
    [] Option<P>, |all, each| all.as_ref().map(each);
    [const N: usize] [P; N], |all, each| all.each_ref().map(each);
}

macro_rules! fixed {
    ($($ty:ty, |$value:ident| $bits:expr;)*) => {$(
        impl Arrays for $ty {
            fn visit(&self, visitor: &mut dyn FnMut(Part)) {
                let $value = self;
                visitor(Part::Fixed($bits));
            }
        }

        impl Tree for $ty {
            fn rebuild(&self, _: &mut dyn FnMut() -> Node) -> Self {
                self.to_owned()
            }
        }
    )*};
}
fixed! {
    bool, |it| (*it).into();
    i32, |it| *it as u64;
    i64, |it| *it as u64;
    u64, |it| *it;
    usize, |it| *it as u64;
    f32, |it| it.to_bits().into();
    f64, |it| it.to_bits();
    String, |it| digest(it);
}

fn digest(value: impl Hash) -> u64 {
    std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default().hash_one(value)
}

macro_rules! tuples {
    () => {};
    ($First:ident $($P:ident)*) => {
        #[allow(non_snake_case)]
        impl<$First: Arrays, $($P: Arrays),*> Arrays for ($First, $($P),*) {
            fn visit(&self, visitor: &mut dyn FnMut(Part)) {
                let ($First, $($P),*) = self;
                $First.visit(visitor);
                $($P.visit(visitor);)*
            }
        }

        #[allow(non_snake_case)]
        impl<$First: Tree, $($P: Tree),*> Tree for ($First, $($P),*) {
            fn rebuild(&self, next: &mut dyn FnMut() -> Node) -> Self {
                let ($First, $($P),*) = self;
                ($First.rebuild(next), $($P.rebuild(next)),*)
            }
        }
        tuples!($($P)*);
    };
}
tuples!(A B C D E F G H);

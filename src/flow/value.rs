//! What run-time branches and loops can carry.

use crate::elem::{Exact, Host};
use crate::tile::Tile;
use crate::trace::Raw;

/// Something that a run-time branch or loop can change or yield: tiles, scalars and spans, and tuples,
/// arrays and `Vec`s of those. `#[derive(Value)]` adds structs and enums.
///
/// Compile-time parts, such as a `usize` or the length of a `Vec`, may come along, but it is an error
/// for run-time code to change them.
#[diagnostic::on_unimplemented(
    message = "a run-time loop or branch cannot change or yield a `{Self}`",
    label = "known only while the kernel is compiled",
    note = "put `#[derive(Value)]` on a struct or an enum of your own, and keep state in tiles and scalars",
    note = "in place of a closure that changes its captures, write a `#[tile::func]` that takes `&mut`"
)]
pub trait Value {
    #[doc(hidden)]
    fn visit(&mut self, parts: &mut Parts<'_>);
}

/// Receives the parts of a [`Value`], in order.
pub struct Parts<'a> {
    pub(crate) device: &'a mut dyn FnMut(&mut Raw),
    pub(crate) fixed: &'a mut Vec<u64>,
}

impl Parts<'_> {
    /// A part that is known while tracing.
    pub fn fixed(&mut self, bits: u64) {
        self.fixed.push(bits);
    }
}

/// The device values in a value.
pub(crate) fn raws(value: &mut dyn Value) -> Vec<Raw> {
    let mut raws = Vec::new();
    value.visit(&mut Parts { device: &mut |raw| raws.push(*raw), fixed: &mut Vec::new() });
    raws
}

#[diagnostic::do_not_recommend]
impl<T, S> Value for Tile<T, S> {
    fn visit(&mut self, parts: &mut Parts<'_>) {
        (parts.device)(&mut self.0);
    }
}

macro_rules! numbers {
    ($($host:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Value for $host {
            fn visit(&mut self, parts: &mut Parts<'_>) {
                parts.fixed(match self.exact() {
                    Exact::Int(value) => value as u64,
                    Exact::Float(value) => value.to_bits(),
                });
            }
        }
    )*};
}
numbers!(bool, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize, f32, f64);

#[diagnostic::do_not_recommend]
impl<V: Value + ?Sized> Value for &mut V {
    fn visit(&mut self, parts: &mut Parts<'_>) {
        parts.fixed(std::ptr::from_mut::<V>(self).addr() as u64);
        V::visit(self, parts);
    }
}

#[diagnostic::do_not_recommend]
impl<V: Value> Value for [V] {
    fn visit(&mut self, parts: &mut Parts<'_>) {
        parts.fixed(self.len() as u64);
        self.iter_mut().for_each(|value| value.visit(parts));
    }
}

#[diagnostic::do_not_recommend]
impl<V: Value, const N: usize> Value for [V; N] {
    fn visit(&mut self, parts: &mut Parts<'_>) {
        self[..].visit(parts);
    }
}

#[diagnostic::do_not_recommend]
impl<V: Value> Value for Vec<V> {
    fn visit(&mut self, parts: &mut Parts<'_>) {
        self[..].visit(parts);
    }
}

#[diagnostic::do_not_recommend]
impl<V: Value> Value for Option<V> {
    fn visit(&mut self, parts: &mut Parts<'_>) {
        self.as_mut_slice().visit(parts);
    }
}

#[diagnostic::do_not_recommend]
impl Value for () {
    fn visit(&mut self, _: &mut Parts<'_>) {}
}

macro_rules! tuple {
    ($($field:tt: $V:ident),*) => {
        #[diagnostic::do_not_recommend]
        impl<$($V: Value),*> Value for ($($V,)*) {
            fn visit(&mut self, parts: &mut Parts<'_>) {
                $(self.$field.visit(parts);)*
            }
        }
    };
}
tuple!(0: A);
tuple!(0: A, 1: B);
tuple!(0: A, 1: B, 2: C);
tuple!(0: A, 1: B, 2: C, 3: D);
tuple!(0: A, 1: B, 2: C, 3: D, 4: E);
tuple!(0: A, 1: B, 2: C, 3: D, 4: E, 5: F);

//! The graph of an expression, without types. It is all that the transformations and the planner see.

mod build;
mod line;
mod node;
mod op;
mod primitive;
mod walk;

pub use build::{Stride, broadcast_shapes};
pub use line::here;
pub use node::{Node, Stored, Trace};
pub use op::{Map, Op};
pub use primitive::{Call, Primitive, Run};
pub use walk::post_order;

use tile::dynamic::{Constant, ElemType};

pub type Shape = smallvec::SmallVec<[usize; 4]>;

/// The type in which kernels compute.
pub fn wide(elem: ElemType) -> ElemType {
    if elem.is_small_float() { ElemType::F32 } else { elem }
}

/// A number as kernels hold one of this type.
pub fn number(elem: ElemType, value: f64) -> Constant {
    if elem.is_float() {
        Constant::float(wide(elem), value)
    } else {
        Constant::int(elem, value as i128)
    }
}

/// What a mutex holds, also after a panic: no invariant here spans a call of the user's code.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

//! Decides what to fuse, and writes each fused kernel.
//!
//! | Step | Module | Does |
//! |---|---|---|
//! | List | `listing` | Numbers the nodes. A listing is the key of its plan. |
//! | Cut | `roots` | Picks the *roots*: the nodes that some kernel computes as a whole. The rest are inlined into their users. |
//! | Group | `groups` | Puts each root into the kernel of an earlier one if it can, and stores only those that another kernel reads |
//! | Lower | `lower`, `index` | Writes a group's roots as functions of its loop variables, through any views |
//! | Tile | `spec`, `tiles` | Merges variables and picks tile sizes. A spec holds no length and no scalar, and is the key of its kernel. |
//! | Emit | `emit` | Traces a spec in `tile::dynamic` |

mod emit;
mod groups;
mod index;
mod listing;
mod lower;
mod roots;
mod spec;
mod tiles;

pub use emit::kernel;
pub use groups::{Group, schedule};
pub use index::Layout;
pub use listing::{Entry, Listing, Structure};
pub use roots::Roots;
pub use spec::{Binding, Spec};

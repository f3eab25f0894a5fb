//! Adds the barriers that lowering cannot see the need for.
//!
//! Lowering puts a barrier between filling a buffer and reading it. This pass adds one before a
//! buffer is filled while other threads may still use its bytes, and one between two accesses to a
//! tensor, of which one writes, unless the same thread makes both. Marks stand only where all threads
//! pass together, so no barrier diverges.

use super::{BufferId, Node, Program, Touch};
use tile_ir::{Arena, Loc, TensorId};

/// Gives the barriers that were added for global memory.
pub fn insert(program: &mut Program, offsets: &Arena<BufferId, usize>) -> Vec<(TensorId, Loc)> {
    let mut pass = Pass { offsets, sizes: &program.buffers, global: Vec::new() };
    pass.visit(&mut program.nodes, &mut Vec::new());
    pass.global
}

struct Pass<'a> {
    offsets: &'a Arena<BufferId, usize>,
    sizes: &'a Arena<BufferId, usize>,
    global: Vec<(TensorId, Loc)>,
}

/// What some thread may have done since the last barrier.
type Pending = Vec<Touch>;

fn add(pending: &mut Pending, touch: &Touch) {
    let mut touch = touch.clone();
    if let Touch::Global { loc, .. } = &mut touch {
        *loc = Loc::NONE;
    }
    if !pending.contains(&touch) {
        pending.push(touch);
    }
}

impl Pass<'_> {
    fn visit(&mut self, nodes: &mut Vec<Node>, pending: &mut Pending) {
        for mut node in std::mem::take(nodes) {
            match &mut node {
                Node::Instr(_) => {}
                Node::Barrier(_) => pending.clear(),
                Node::Touch(touch) => {
                    if pending.iter().any(|earlier| self.conflict(earlier, touch)) {
                        let mut place = Loc::NONE;
                        if let Touch::Global { tensor, loc, .. } = *touch {
                            self.global.push((tensor, loc));
                            place = loc;
                        }
                        nodes.push(Node::Barrier(place));
                        pending.clear();
                    }
                    add(pending, touch);
                }
                Node::If { then, otherwise, .. } => {
                    let mut other = pending.clone();
                    self.visit(then, pending);
                    self.visit(otherwise, &mut other);
                    other.iter().for_each(|touch| add(pending, touch));
                }
                Node::Loop { body, .. } => {
                    // Barriers only shorten what is pending, so this is all that a trip can leave.
                    let mut left = Pending::new();
                    trailing(body, &mut left);
                    left.iter().for_each(|touch| add(pending, touch));
                    self.visit(body, pending);
                }
            }
            nodes.push(node);
        }
    }

    fn conflict(&self, earlier: &Touch, later: &Touch) -> bool {
        match (earlier, later) {
            (&(Touch::Fill(old) | Touch::Read(old)), &Touch::Fill(new)) => {
                let [old, new] = [old, new].map(|buffer| {
                    (self.offsets[buffer], self.offsets[buffer] + self.sizes[buffer])
                });
                old.0 < new.1 && new.0 < old.1
            }
            (
                Touch::Global { tensor, writes, owners, .. },
                Touch::Global { tensor: other, writes: also, owners: theirs, .. },
            ) => tensor == other && (*writes || *also) && (owners.is_none() || owners != theirs),
            _ => false,
        }
    }
}

/// What is pending after these nodes, with the barriers that they have so far.
fn trailing(nodes: &[Node], pending: &mut Pending) {
    for node in nodes {
        match node {
            Node::Instr(_) => {}
            Node::Barrier(_) => pending.clear(),
            Node::Touch(touch) => add(pending, touch),
            Node::If { then, otherwise, .. } => {
                let mut other = pending.clone();
                trailing(then, pending);
                trailing(otherwise, &mut other);
                other.iter().for_each(|touch| add(pending, touch));
            }
            Node::Loop { body, .. } => trailing(body, pending),
        }
    }
}

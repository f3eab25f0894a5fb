//! Counts the programs that reach each operation, element type, loop feature and lowering path.
//! Operations are counted after optimisation, so that dead and folded ones do not count.

use crate::{Case, Feature};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use tile_ir::*;

/// How many programs reached each thing that there is to reach.
#[derive(Clone, Debug)]
pub struct Coverage(BTreeMap<String, u64>);

/// The names under which an operation counts.
fn names(op: &Op) -> Vec<String> {
    let (name, flag) = (op.name(), |set: bool, word: &'static str| if set { word } else { "" });
    match *op {
        Op::Atomic { op, ordering, .. } => {
            vec![format!("op/atomic.{}", op.name()), format!("ordering/{}", ordering.name())]
        }
        Op::Dot(precision) => vec![format!("op/dot.{}", precision.name())],
        Op::Math { fast, .. } => vec![format!("op/{name}{}", flag(fast, ".fast"))],
        Op::Scatter { add, .. } => vec![format!("op/{name}{}", flag(add, ".add"))],
        Op::Reduce { commutative, .. } => {
            vec![format!("op/{name}{}", flag(commutative, ".commutative"))]
        }
        Op::Scan { reverse, .. } => vec![format!("op/{name}{}", flag(reverse, ".reverse"))],
        _ => vec![format!("op/{name}")],
    }
}

/// One of each operation that a device runs.
fn every_operation() -> Vec<Op> {
    let (tensor, shape, axis) = (TensorId::new(0), Shape::new, 0);
    let mut ops = vec![
        Op::Const(Constant::int(ElemType::I8, 0)),
        Op::Param(ScalarId::new(0)),
        Op::Extent(DimId::new(0)),
        Op::ProgramId(0),
        Op::NumPrograms(0),
        Op::Arange(1),
        Op::Fma,
        Op::Select,
        Op::Cast(ElemType::I8),
        Op::Bitcast(ElemType::I8),
        Op::Map,
        Op::ForEach,
        Op::InlinePtx { text: String::new() },
        Op::Broadcast(shape()),
        Op::Reshape(shape()),
        Op::Permute(shape()),
        Op::Slice { axis, start: 0, len: 1 },
        Op::Concat { axis },
        Op::Gather { axis },
        Op::Tickets,
        Op::Dequantize,
        Op::Load(tensor),
        Op::Store(tensor),
        Op::Prefetch { tensor, len: 1 },
        Op::If,
        Op::For,
        Op::While,
        Op::Exit,
    ];
    ops.extend(UnaryOp::ALL.iter().map(|&op| Op::Unary(op)));
    ops.extend(BinaryOp::ALL.iter().map(|&op| Op::Binary(op)));
    ops.extend(CompareOp::ALL.iter().map(|&op| Op::Compare(op)));
    ops.extend(ApproxOp::ALL.iter().map(|&op| Op::Approx(op)));
    let traced = Precision::ALL.iter().filter(|&&precision| precision != Precision::Scaled);
    ops.extend(traced.map(|&precision| Op::Dot(precision)));
    for &ordering in Ordering::ALL {
        ops.extend(AtomicOp::ALL.iter().map(|&op| Op::Atomic { tensor, op, ordering }));
    }
    for flag in [false, true] {
        ops.extend(MathOp::ALL.iter().map(|&op| Op::Math { op, fast: flag }));
        ops.extend([
            Op::Scatter { axis, add: flag },
            Op::Reduce { axis, commutative: flag },
            Op::Scan { axis, reverse: flag },
        ]);
    }
    ops
}

/// The operations and types that a kernel has.
pub(crate) fn operations(kernel: &Kernel) -> Vec<String> {
    let mut reached = BTreeSet::new();
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        reached.extend(names(&inst.op));
        match inst.op {
            Op::Dot(_) => reached.insert(format!("dot/{}", kernel.elem(inst.args[0]))),
            Op::Store(tensor) => {
                reached.insert(format!("stored/{}", kernel.signature.tensors[tensor].elem))
            }
            _ => false,
        };
    });
    reached.into_iter().collect()
}

fn feature_name(feature: Feature) -> String {
    format!("loop/{feature:?}")
}

/// The features of a case's loops.
pub(crate) fn features(case: &Case) -> BTreeSet<String> {
    case.features.iter().map(|&(feature, _)| feature_name(feature)).collect()
}

pub(crate) fn paths(paths: &[&str]) -> impl Iterator<Item = String> {
    paths.iter().map(|path| format!("path/{path}"))
}

impl Coverage {
    /// Nothing reached yet, of all operations, types and loop features, and of these lowering paths.
    pub fn new(lowering_paths: &[&str]) -> Coverage {
        let stored = ElemType::ALL.iter().map(|elem| format!("stored/{elem}"));
        let dots = ElemType::ALL
            .iter()
            .filter(|elem| elem.accumulator().is_some())
            .map(|elem| format!("dot/{elem}"));
        let ops = every_operation().into_iter().flat_map(|op| names(&op));
        Coverage(
            ops.chain(stored)
                .chain(dots)
                .chain(Feature::ALL.iter().copied().map(feature_name))
                .chain(paths(lowering_paths))
                .map(|name| (name, 0))
                .collect(),
        )
    }

    /// Counts one program.
    pub fn add(&mut self, reached: Vec<String>) {
        reached.into_iter().for_each(|name| *self.0.entry(name).or_default() += 1);
    }

    /// What no program reached.
    pub fn missed(&self) -> Vec<&str> {
        self.0.iter().filter(|(_, count)| **count == 0).map(|(name, _)| name.as_str()).collect()
    }
}

/// One count to a line.
impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(name, count)| writeln!(f, "{count:>7} {name}"))
    }
}

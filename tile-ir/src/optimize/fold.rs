//! One forward pass that rebuilds a kernel. Each instruction is first reduced by the rules in
//! `shapes` and `identities`, then looked up among those in scope, then put outside every loop that it
//! does not depend on. Only constants and parameters leave a branch. Dead code stays for `sweep`.

use crate::uses::{captures, is_straight};
use crate::*;
use rustc_hash::FxHashMap;
use std::rc::Rc;

pub(super) fn run(old: &Kernel) -> Result<Kernel> {
    let (known, depth, copied) = Default::default();
    let mut folder =
        Folder { r: Rewriter::new(old), scopes: vec![Scope::default()], known, depth, copied };
    folder.inline(Kernel::BODY, &[]);
    folder.r.b.finish("fold")
}

/// What makes two pure instructions the same.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    op: Op,
    args: Values,
    /// A scalar region's instructions. Parameters and yields, also those of inner regions, have no operation.
    region: Vec<Line>,
}

type Line = (Option<Op>, Vec<Operand>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Operand {
    Outer(Value),
    Local(usize),
}

/// An open region.
#[derive(Default)]
struct Scope {
    /// The depth of the innermost branch at or around it, which nothing leaves.
    floor: usize,
    keys: Vec<Rc<Key>>,
}

pub(super) struct Folder<'a> {
    pub r: Rewriter<'a>,
    scopes: Vec<Scope>,
    known: FxHashMap<Rc<Key>, InstId>,
    /// For a new value, how many regions are around it.
    depth: Table<Value, usize>,
    /// For an old value, whether the pass has come by its definition.
    pub copied: Table<Value, bool>,
}

impl<'a> Folder<'a> {
    /// The kernel being written.
    pub fn kernel(&self) -> &Kernel {
        &self.r.b.kernel
    }

    /// The operation and operands that define a new value.
    pub fn parts(&self, value: Value) -> Option<(&Op, &[Value])> {
        self.kernel().def(value).map(|inst| (&inst.op, &inst.args[..]))
    }

    pub fn constant(&mut self, constant: Constant) -> Value {
        self.place(Op::Const(constant), &[], &[])[0]
    }

    pub fn int(&mut self, elem: ElemType, value: i128) -> Value {
        self.constant(Constant::int(elem, value))
    }

    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.op(Op::Binary(op), &[a, b])
    }

    pub fn broadcast(&mut self, x: Value, shape: &[usize]) -> Value {
        if self.kernel().shape(x)[..] == *shape {
            x
        } else {
            self.op(Op::Broadcast(shape.into()), &[x])
        }
    }

    /// The value of an operation that has one result and no region.
    pub fn op(&mut self, op: Op, args: &[Value]) -> Value {
        if !op.is_elementwise() {
            return self.reshaped(&op, args).unwrap_or_else(|| self.place(op, args, &[])[0]);
        }
        let (shape, mut args) = (self.kernel().common_shape(args), self.unbroadcast_all(args));
        if commutes(&op) && self.kernel().constant(args[0]).is_some() {
            args.swap(0, 1);
        }
        let narrow = self.identity(&op, &args).unwrap_or_else(|| self.place(op, &args, &[])[0]);
        self.broadcast(narrow, &shape)
    }

    /// Finds an instruction, or puts it as far out as it may go.
    pub fn place(&mut self, op: Op, args: &[Value], regions: &[RegionId]) -> Values {
        let (here, loc) = (self.scopes.len() - 1, self.r.b.loc);
        let key = self.key(&op, args, regions);
        if let Some(&id) = key.as_ref().and_then(|key| self.known.get(key)) {
            let first = &mut self.r.b.kernel.insts[id];
            if first.loc.line == 0 {
                first.loc = loc;
            }
            return first.results.clone();
        }
        let depth = match op {
            _ if key.is_none() => here,
            Op::Dot(_) => here,
            // A closure's loop may not end for operands that the program would never give it.
            _ if regions.iter().any(|&region| !is_straight(self.kernel(), region)) => here,
            _ if args.is_empty() && regions.is_empty() => 0,
            _ => {
                let captured = regions.iter().flat_map(|&region| captures(self.kernel(), region));
                let used = args.iter().copied().chain(captured);
                used.map(|value| self.depth[value]).fold(self.scopes[here].floor, usize::max)
            }
        };
        let id = InstId::new(self.kernel().insts.len());
        let Ok(results) = self.r.b.try_push_at(depth, op.clone(), args, regions) else {
            // This makes the builder remember the error.
            return self.r.b.push(op, args, regions);
        };
        results.iter().for_each(|&result| self.depth[result] = depth);
        if let Some(key) = key.map(Rc::new) {
            self.scopes[depth].keys.push(key.clone());
            self.known.insert(key, id);
        }
        results
    }

    /// `None` for what must stay where it is, as often as it is.
    fn key(&self, op: &Op, args: &[Value], regions: &[RegionId]) -> Option<Key> {
        let kernel = self.kernel();
        let pinned = match *op {
            Op::Load(tensor) => kernel.signature.tensors[tensor].mutable,
            Op::InlinePtx { .. } | Op::If | Op::For | Op::While => true,
            // What a rule computes from it then stays in the rule's region.
            Op::Gradient(GradientOp::Seed) => true,
            _ => op.has_effect(),
        };
        let mut args = Values::from(args);
        if commutes(op) {
            args.sort();
        }
        let region = || regions.first().map_or(Vec::new(), |&region| outline(kernel, region));
        (!pinned).then(|| Key { op: op.clone(), args, region: region() })
    }

    /// Starts a region with the parameters of an old one.
    pub fn open(&mut self, old: RegionId, is_branch: bool) -> Values {
        let depth = self.scopes.len();
        let floor = if is_branch { depth } else { self.scopes[depth - 1].floor };
        self.scopes.push(Scope { floor, keys: Vec::new() });
        let old =
            (self.r.old.regions[old].params.iter()).map(|&param| self.r.old.ty(param).clone());
        let params = self.r.b.open(&old.collect::<Vec<_>>());
        params.iter().for_each(|&param| self.depth[param] = depth);
        params
    }

    pub fn close(&mut self, yields: &[Value]) -> RegionId {
        for key in self.scopes.pop().unwrap_or_default().keys {
            self.known.remove(&key);
        }
        self.r.b.close(yields)
    }

    /// Copies an old region's instructions to the current place, and gives what it yields.
    pub fn inline(&mut self, region: RegionId, params: &[Value]) -> Values {
        let (old, loc) = (self.r.old, self.r.b.loc);
        self.bind(&old.regions[region].params, params);
        for inst in old.regions[region].insts.iter().map(|&id| &old.insts[id]) {
            self.r.b.loc = inst.loc;
            let results = self.instruction(inst, &self.r.get_all(&inst.args));
            self.bind(&inst.results, &results);
        }
        self.r.b.loc = loc;
        self.r.get_all(&old.regions[region].yields)
    }

    fn bind(&mut self, old: &[Value], new: &[Value]) {
        old.iter().for_each(|&value| self.copied[value] = true);
        self.r.bind(old, new);
    }

    fn copy_regions(&mut self, inst: &Inst) -> Vec<RegionId> {
        let copy = |&region: &RegionId| {
            let params = self.open(region, inst.op == Op::If);
            let yields = self.inline(region, &params);
            self.close(&yields)
        };
        inst.regions.iter().map(copy).collect()
    }

    fn instruction(&mut self, inst: &'a Inst, args: &[Value]) -> Values {
        let known = args.first().and_then(|&first| self.kernel().constant(first));
        match (&inst.op, known) {
            (Op::For | Op::While, _) => self.rebuild_loop(inst, args),
            (Op::If, Some(condition)) => {
                self.inline(inst.regions[usize::from(condition.bits == 0)], &[])
            }
            (Op::If, None) => {
                let regions = self.copy_regions(inst);
                let results = self.place(Op::If, args, &regions);
                let [first, second] = [0, 1].map(|arm| &self.kernel().regions[regions[arm]].yields);
                let arms = first.iter().zip(second);
                results
                    .iter()
                    .zip(arms)
                    .map(|(&result, (&a, &b))| if a == b { a } else { result })
                    .collect()
            }
            (Op::Assert { .. }, Some(holds)) if holds.bits != 0 => Values::new(),
            (&(Op::Reduce { axis, .. } | Op::Scan { axis, .. }), _)
                if self.kernel().shape(args[0])[axis] == 1 =>
            {
                args.into()
            }
            (Op::Map, _) => {
                let (shape, regions) = (self.kernel().common_shape(args), self.copy_regions(inst));
                let narrow = self.place(Op::Map, &self.unbroadcast_all(args), &regions);
                narrow.iter().map(|&result| self.broadcast(result, &shape)).collect()
            }
            (op, _) if op.tensor().is_some() => self.access(inst, args),
            (op, _) if op.has_effect() || op.has_scalar_region() => {
                let regions = self.copy_regions(inst);
                self.place(op.clone(), args, &regions)
            }
            (op, _) => Values::from_elem(self.op(op.clone(), args), 1),
        }
    }
}

fn commutes(op: &Op) -> bool {
    use {BinaryOp::*, CompareOp::*};
    matches!(
        op,
        Op::Binary(Add | Mul | MulHigh | Min | Max | And | Or | Xor) | Op::Compare(Eq | Ne)
    )
}

/// A scalar region, with its own values numbered from 0.
fn outline(kernel: &Kernel, region: RegionId) -> Vec<Line> {
    let mut lines = Vec::new();
    add_lines(kernel, region, &mut FxHashMap::default(), &mut lines);
    lines
}

fn add_lines(
    kernel: &Kernel,
    region: RegionId,
    local: &mut FxHashMap<Value, usize>,
    lines: &mut Vec<Line>,
) {
    let operands = |local: &FxHashMap<Value, usize>, values: &[Value]| {
        let operand = |value: &Value| {
            local.get(value).map_or(Operand::Outer(*value), |&at| Operand::Local(at))
        };
        values.iter().map(operand).collect()
    };
    let Region { params, insts, yields } = &kernel.regions[region];
    local.extend(params.iter().copied().zip(local.len()..));
    lines.push((None, operands(local, params)));
    for inst in insts.iter().map(|&id| &kernel.insts[id]) {
        lines.push((Some(inst.op.clone()), operands(local, &inst.args)));
        inst.regions.iter().for_each(|&inner| add_lines(kernel, inner, local, lines));
        local.extend(inst.results.iter().copied().zip(local.len()..));
    }
    lines.push((None, operands(local, yields)));
}

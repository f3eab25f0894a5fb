//! A closure that accesses memory. Each thread runs it on its own elements, as CUDA C would.
//!
//! Threads diverge in it, so it holds no barrier and no vote. What orders it with the program's other accesses
//! stands before and after it.

use super::atomic::{acquires, releases, semantics};
use super::elementwise::Row;
use super::{Lowerer, Tile};
use crate::analysis::nesting::holds;
use crate::output::NoteKind;
use crate::path::Path;
use crate::thread::{Class, MemoryEffect, Opcode, Val};
use std::collections::BTreeMap;
use tile_ir::{AtomicOp, Inst, Op, Ordering, RegionId};

impl Lowerer<'_> {
    pub(super) fn for_each(&mut self, inst: &Inst) {
        let (kernel, body) = (self.kernel, inst.regions[0]);
        let (shape, layout) = (kernel.shape(inst.results[0]), self.plan.layout(inst.results[0]));
        let orders = |how: fn(AtomicOp, Ordering) -> bool| {
            holds(
                kernel,
                body,
                |it| matches!(it.op, Op::Atomic { op, ordering, .. } if how(op, ordering)),
            )
        };
        let args = self.rows(&inst.args, shape, &layout);
        if orders(releases) {
            self.b.barrier();
        }
        // Of the threads that hold copies of an element, one acts for all.
        let has_owners = self.mark_mutable_tensors(body) && layout.free_mask() != 0;
        let runs = self.b.thread_bits_clear(if has_owners { layout.free_mask() } else { 0 });
        self.is_per_element = true;
        let rows = Vec::from_iter(args.iter().map(|args| self.closure_if(runs, body, args)));
        self.is_per_element = false;
        if orders(acquires) {
            self.b.barrier();
        }
        for (column, &result) in inst.results.iter().enumerate() {
            let vals = Vec::from_iter(rows.iter().map(|row| row[column]));
            let tile = Tile::new(kernel.elem(result), shape, &layout, vals);
            let is_shared = has_owners && !self.plan.usage.users[result].is_empty();
            let tile = if is_shared { self.share_from_owners(&tile) } else { tile };
            self.define(result, tile);
        }
        self.report.took(Path::ForEach);
        let text = match args.len() {
            1 => "each thread runs the closure on one element".into(),
            count => format!("each thread runs the closure on {count} elements in turn"),
        };
        self.note(NoteKind::Instruction, text);
    }

    /// Says whether a region accesses any.
    fn mark_mutable_tensors(&mut self, region: RegionId) -> bool {
        let (kernel, mut is_written) = (self.kernel, BTreeMap::new());
        kernel.walk(region, &mut |_, inst| {
            if let Some(tensor) =
                inst.op.tensor().filter(|&it| kernel.signature.tensors[it].mutable)
            {
                let reads = matches!(inst.op, Op::Load(_) | Op::Atomic { op: AtomicOp::Load, .. });
                *is_written.entry(tensor).or_default() |= !reads;
            }
        });
        for (&tensor, &writes) in &is_written {
            self.b.memory_effect(MemoryEffect::Global {
                tensor,
                writes,
                owners: None,
                loc: self.b.loc,
            });
        }
        !is_written.is_empty()
    }

    /// What a scalar region gives, or zeros in the threads that skip it.
    fn closure_if(&mut self, runs: Val, region: RegionId, args: &[Val]) -> Row {
        if runs == Val::TRUE {
            return self.scalar_region(region, args);
        }
        let yields = self.kernel.regions[region].yields.iter();
        let classes = yields.map(|&value| Class::of(self.kernel.elem(value)));
        let results = Vec::from_iter(classes.map(|class| self.b.variable(Val::Imm(0), class)));
        self.only_if(runs, |this| {
            let row = this.scalar_region(region, args);
            this.b.assign(&results, &row);
        });
        self.b.settle(&results);
        results.into_iter().map(Val::Reg).collect()
    }

    /// A load, a store or an atomic at this thread's own position.
    pub(super) fn element_access(&mut self, inst: &Inst) {
        let access = self.kernel.access(inst).expect("it is an access");
        let elem = self.kernel.signature.tensors[access.tensor].elem;
        let operands = Row::from_iter(inst.args.iter().map(|&arg| self.scalar(arg)));
        let (subscript, values) = operands.split_at(access.indices.len() + 1);
        let place = self.place(access.tensor, subscript);
        let found = match inst.op {
            Op::Atomic { op, ordering, .. } => {
                self.b.effect(
                    Val::Imm((ordering == Ordering::SeqCst).into()),
                    Opcode::FenceSc,
                    &[],
                );
                let old = self.single_atomic((op, semantics(op, ordering)), elem, place, values);
                self.old_value(old, elem)
            }
            Op::Store(_) => {
                let words = self.b.pack_regs(elem, values);
                return self.write_words(elem, place, 1, &words);
            }
            _ => {
                let fill = self.b.pack(elem, values)[0];
                let word = self.b.variable(fill, Class::of_word(elem));
                self.read_words(access.tensor, place, 1, &[word]);
                self.b.unpack(elem, &[word], 1)[0]
            }
        };
        inst.results.iter().for_each(|&result| self.define_scalar(result, found));
    }
}

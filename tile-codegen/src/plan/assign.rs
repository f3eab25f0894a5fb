//! Gives each tile a layout, once.
//!
//! Anchors propose layouts, the strongest first: tickets, short scans, dots, then the largest tiles, accesses
//! before others. A proposal spreads to every value that can take it without moving data and has
//! none yet. It spreads down to smaller tiles but never up, so conversions land on the smaller side
//! of a broadcast or a reduction, and on the memory side of a cast. Where a cut has to move data
//! anyway, the anchors of the same strength choose for its other side first.

use super::Plan;
use crate::analysis::usage::Evaluation;
use crate::layout::{LANE_BITS, Layout};
use crate::sched::Layouts;
use crate::target::Mma;
use std::cmp::Reverse;
use std::collections::VecDeque;
use tile_ir::{Def, Inst, InstId, Kernel, Op, RegionId, ScheduledOp, Table, Value};

/// An operand may take 32 registers of each thread throughout a loop.
pub const MAX_RESIDENT_BYTES: usize = 32 * 4;

/// Four elements in each lane.
const MAX_SHORT_SCAN: usize = 4 << LANE_BITS;

pub(super) type Proposals = VecDeque<(Value, Layout)>;

impl Plan<'_> {
    /// A producer has no barrier, so each of its warps reduces a whole tile by itself.
    pub fn assign_producer_layouts(&mut self) -> Layouts {
        self.kernel.walk(Kernel::BODY, &mut |_, inst| {
            if let Op::Reduce { .. } = inst.op {
                let mut layout = self.plain_layout(self.kernel.shape(inst.args[0]));
                layout.0[LANE_BITS..].fill(None);
                self.layouts.values[inst.args[0]] = Some(layout);
            }
        });
        self.assign_layouts()
    }

    pub fn assign_layouts(&mut self) -> Layouts {
        let kernel = self.kernel;
        let mut anchors = Vec::new();
        let mut owners = Table::<RegionId, Option<InstId>>::default();
        let mut regions = Table::<InstId, Option<RegionId>>::default();
        kernel.regions.iter().for_each(|(id, region)| {
            region.insts.iter().for_each(|&inst| regions[inst] = Some(id))
        });
        kernel.walk(Kernel::BODY, &mut |id, inst| {
            inst.regions.iter().for_each(|&region| owners[region] = Some(id));
            let access = self.pattern_of(inst).map(|pattern| pattern.shape.iter().product());
            let count =
                inst.args.iter().chain(&inst.results).map(|&value| kernel.ty(value).count()).max();
            let is_dot = matches!(inst.op, Op::Dot(_));
            anchors.push((
                Reverse((is_dot, if is_dot { None } else { access.or(count) }, access.is_some())),
                id,
            ));
        });
        let tickets = anchors.iter().map(|anchor| &kernel.insts[anchor.1]);
        let tickets = tickets.filter(|inst| inst.op == Op::Tickets).map(|inst| inst.results[0]);
        let runs = tickets.map(|line| (line, Layout::runs(kernel.shape(line), self.thread_bits)));
        self.spread(runs.collect(), &owners);
        let scans = anchors.iter().filter_map(|anchor| self.short_scan(&kernel.insts[anchor.1]));
        self.spread(scans.collect(), &owners);
        anchors.sort_by_key(|anchor| anchor.0);
        let dots = anchors.iter().take_while(|anchor| anchor.0.0.0).count();
        for (position, &(strength, id)) in anchors.iter().enumerate() {
            if position == dots {
                let operands = anchors[..dots]
                    .iter()
                    .flat_map(|&(_, dot)| self.computed_operands(dot, &regions))
                    .collect();
                self.spread(operands, &owners);
            }
            let inst = &kernel.insts[id];
            let mut proposals = Proposals::new();
            if let Some(access) = kernel.access(inst) {
                let pattern = self.pattern(&access);
                // No load has chosen for this store. If it scatters, neighbours are likeliest to meet.
                let layout = if matches!(inst.op, Op::Store(_)) && !pattern.contiguous {
                    self.blocked(&pattern.shape, &pattern.order, 0)
                } else if let Op::AsyncCopy { to, .. } = inst.op {
                    self.copy_layout(&pattern, to)
                } else {
                    self.shared_layout(&pattern)
                };
                self.reach_access(id, &layout, true, &mut proposals);
            } else if let Some(pattern) = self.pattern_of(inst) {
                proposals.push_back((inst.results[0], self.shared_layout(&pattern)));
            } else if let Op::Dot(_) = inst.op {
                proposals.push_back((inst.results[0], self.accumulator_layout(inst)));
            } else if let Op::Reduce { .. } = inst.op {
                self.reach_inst(id, inst.args[0], &self.layout(inst.args[0]), &mut proposals);
            } else {
                proposals.extend(inst.results.iter().map(|&result| (result, self.layout(result))));
            }
            self.spread(proposals, &owners);
            let is_last = anchors.get(position + 1).is_none_or(|next| next.0 != strength);
            while (is_last || !strength.0.2)
                && let Some(proposal) = self.postponed.pop_front()
            {
                self.spread([proposal].into(), &owners);
            }
        }
        std::mem::take(&mut self.layouts)
    }

    /// Each warp scans a short line by itself. That needs no barrier, and nor do conversions of the result.
    fn short_scan(&self, inst: &Inst) -> Option<(Value, Layout)> {
        let Op::Scan { axis, .. } = inst.op else { return None };
        let (line, ty) = (inst.results[0], self.kernel.ty(inst.results[0]));
        (ty.count() == ty.shape[axis] && ty.count() <= MAX_SHORT_SCAN).then(|| {
            let vector_log2 = ty.count().trailing_zeros().saturating_sub(LANE_BITS as u32);
            (line, self.blocked(&ty.shape, &[axis], vector_log2))
        })
    }

    /// An operand that is computed beside its dot, as dequantised weights are, is best computed
    /// in the registers that the tensor cores read, unless warps would repeat each other's work. A small
    /// left operand of `wgmma` that is computed before the loop stays in those registers too.
    fn computed_operands(
        &self,
        id: InstId,
        regions: &Table<InstId, Option<RegionId>>,
    ) -> Proposals {
        let (kernel, dot) = (self.kernel, &self.kernel.insts[id]);
        let is_wgmma = self.machine.wgmma(kernel, dot).is_some();
        let is_computed = |mut value: Value| {
            let bytes = kernel.ty(value).count() * kernel.elem(value).bytes();
            let may_stay = is_wgmma && bytes >> self.thread_bits <= MAX_RESIDENT_BYTES;
            while self.usage.evaluation[value] == Evaluation::View {
                value = kernel.def(value).map_or(value, |view| view.args[0]);
            }
            kernel.def_id(value).is_some_and(|def| {
                let op = &kernel.insts[def].op;
                (regions[def] == regions[id] || may_stay)
                    && (op.is_elementwise() || *op == Op::Scheduled(ScheduledOp::FromShared))
            })
        };
        let sides = if is_wgmma {
            1
        } else {
            2 * usize::from(Mma::of(kernel, dot, self.machine).is_some())
        };
        let layouts = self.dot_layouts(dot);
        let scales = (dot.args.len() > 3).then(|| layouts.scales());
        let scales = dot.args[3..].iter().copied().zip(scales.into_iter().flatten());
        let operands = dot.args.iter().copied().zip([layouts.a, layouts.b]).take(sides);
        let operands =
            operands.filter(|(value, layout)| layout.free_mask() == 0 && is_computed(*value));
        operands.chain(scales).collect()
    }

    fn spread(&mut self, mut proposals: Proposals, owners: &Table<RegionId, Option<InstId>>) {
        let kernel = self.kernel;
        while let Some((value, layout)) = proposals.pop_front() {
            if kernel.ty(value).is_scalar()
                || self.usage.evaluation[value] == Evaluation::Rematerializable
                || self.layouts.values[value].is_some()
            {
                continue;
            }
            let layout = layout.project(kernel.shape(value));
            self.layouts.values[value] = Some(layout.clone());
            let definer = match kernel.values[value].def {
                Def::Result(inst, _) => Some(inst),
                Def::Param(region, _) => owners[region],
            };
            for id in definer.into_iter().chain(self.usage.users[value].clone()) {
                self.reach_inst(id, value, &layout, &mut proposals);
            }
        }
    }

    /// Proposes what follows for an instruction's other values when `from` has this layout.
    fn reach_inst(&mut self, id: InstId, from: Value, layout: &Layout, proposals: &mut Proposals) {
        let kernel = self.kernel;
        let inst = &kernel.insts[id];
        let (shape, is_result) = (kernel.shape(from), inst.results.contains(&from));
        if let Some(access) = kernel.access(inst) {
            if self.access_shape(&access) == *shape {
                self.reach_access(
                    id,
                    layout,
                    is_result || access.values.contains(&from),
                    proposals,
                );
            }
            return;
        }
        let mut propose = |values: &[Value], layout: &Layout| {
            proposals.extend(values.iter().map(|&value| (value, layout.clone())))
        };
        match inst.op {
            Op::If | Op::For | Op::While => {
                let regions = inst.regions.iter().map(|&region| &kernel.regions[region]);
                let mut lists = vec![&inst.results];
                lists.extend(
                    regions
                        .flat_map(|region| [&region.params, &region.yields])
                        .filter(|list| !list.is_empty()),
                );
                lists.extend((inst.op != Op::If).then_some(&inst.args));
                // The values that are one variable stand equally far from the end of each list.
                for back in 1..=inst.results.len() {
                    let variable: Vec<Value> =
                        lists.iter().map(|list| list[list.len() - back]).collect();
                    if variable.contains(&from) {
                        propose(&variable, layout);
                    }
                }
            }
            Op::Dot(_) if is_result || inst.args[2] == from => {
                propose(&[inst.args[2], inst.results[0]], layout)
            }
            Op::Permute(ref order) if is_result => propose(&inst.args, &layout.unpermuted(order)),
            Op::Permute(ref order) => propose(&inst.results, &layout.permuted(order)),
            Op::Reshape(_) => {
                let other = if is_result { inst.args[0] } else { inst.results[0] };
                if let Some(layout) = layout.reshaped(shape, kernel.shape(other)) {
                    propose(&[other], &layout);
                }
            }
            // It is read from shared memory in any layout.
            Op::Slice { .. } if self.usage.is_shared[inst.results[0]] => {}
            Op::Slice { .. } | Op::Concat { .. } => {
                let block = kernel.common_block(inst);
                let moves = layout.project(&block) != *layout;
                let layout = if moves { layout.refit(&block) } else { layout.clone() };
                // Threads that share a small tile's elements would repeat each other's work on a large one.
                let is_joined = is_result && matches!(inst.op, Op::Concat { .. });
                if is_joined || layout.free_mask() == 0 {
                    let values = inst.args.iter().chain(&inst.results);
                    let queue = if moves { &mut self.postponed } else { proposals };
                    queue.extend(values.map(|&value| (value, layout.clone())));
                }
            }
            Op::Reduce { .. } if !is_result => {
                propose(&[&inst.args[..], &inst.results].concat(), layout)
            }
            // Its values pass through shared memory, so their layout is not the result's.
            Op::Scatter { .. } if inst.args[1..].contains(&from) => {
                propose(&inst.args[1..], layout)
            }
            Op::Scatter { .. } => propose(&[inst.args[0], inst.results[0]], layout),
            Op::Dot(_) | Op::Reduce { .. } => {}
            _ if inst.results.first().is_some_and(|&result| kernel.shape(result) == shape) => {
                let fits = |value: &&Value| {
                    kernel
                        .shape(**value)
                        .iter()
                        .zip(shape)
                        .all(|(&side, &full)| side == full || side == 1)
                };
                propose(
                    &inst
                        .args
                        .iter()
                        .chain(&inst.results)
                        .filter(fits)
                        .copied()
                        .collect::<Vec<_>>(),
                    layout,
                );
            }
            _ => {}
        }
    }

    fn reach_access(
        &mut self,
        id: InstId,
        wanted: &Layout,
        from_data: bool,
        proposals: &mut Proposals,
    ) {
        let inst = &self.kernel.insts[id];
        let Some(access) = self.kernel.access(inst).filter(|_| self.layouts.accesses[id].is_none())
        else {
            return;
        };
        let layout = self.serve(inst, &self.pattern(&access), wanted);
        proposals.extend(
            access.indices.iter().chain([&access.mask]).map(|&value| (value, layout.clone())),
        );
        let data = if from_data { wanted } else { &layout };
        proposals
            .extend(access.values.iter().chain(&inst.results).map(|&value| (value, data.clone())));
        self.layouts.accesses[id] = Some(layout);
    }
}

//! Reductions and scans.
//!
//! Both halve the axis, lowest bit first, which keeps the operands of the user's function in order.
//! The basis on that bit says how: within a thread, by a shuffle, or through shared memory. Threads
//! that hold one result compute it from the same operands, so their copies agree to the bit.

use super::elementwise::Row;
use super::{Lowerer, Tile};
use crate::layout::{Bit, Coord, LANE_BITS, Layout, moved};
use crate::output::NoteKind;
use crate::path::Path;
use crate::thread::{Class, Opcode, Shuffle, Ty, Val, Vote};
use tile_ir::ElemType::{self, F32, U32};
use tile_ir::{ApproxOp, BinaryOp, CompareOp, Inst, InstId, Op, RegionId, Shape, Value};

/// With more partials than this from other warps, lanes divide them rather than each read all.
const MAX_PARTIALS_READ: usize = 8;

/// The function of a reduction or a scan, and how it is applied.
#[derive(Clone, Copy)]
struct Combiner {
    region: RegionId,
    axis: usize,
    commutative: bool,
    reverse: bool,
}

/// Several tiles of one shape and layout, element by element.
#[derive(Clone)]
struct Partials {
    elems: Vec<ElemType>,
    shape: Shape,
    layout: Layout,
    rows: Vec<Row>,
}

impl Partials {
    fn at(&self, coord: &[usize], axis: usize, position: usize) -> &Row {
        &self.rows[self.layout.register(&self.shape, &moved(coord, axis, position))]
    }

    /// The same columns, with this side along an axis, and no rows yet.
    fn resized(&self, axis: usize, side: usize, layout: Layout) -> Partials {
        let mut shape = self.shape.clone();
        shape[axis] = side;
        Partials { elems: self.elems.clone(), shape, layout, rows: Vec::new() }
    }

    /// Without the lowest bits of an axis, and with no rows yet.
    fn shortened(&self, axis: usize, bits: u32) -> Partials {
        let layout = self.layout.map(|bit| {
            if bit.axis == axis {
                Some(Bit::new(axis, bit.bit.checked_sub(bits)?))
            } else {
                Some(bit)
            }
        });
        self.resized(axis, self.shape[axis] >> bits, layout)
    }

    /// With one position along an axis for each thread, lanes lowest, and no rows yet.
    fn one_per_thread(&self, axis: usize) -> Partials {
        let mut layout = self.layout.clone();
        let on_axis = layout.0.iter_mut().flatten().filter(|bit| bit.axis == axis);
        on_axis.zip(0..).for_each(|(bit, number)| bit.bit = number);
        self.resized(axis, self.shape[axis] / self.held(axis), layout)
    }

    /// How many positions along an axis a thread holds.
    fn held(&self, axis: usize) -> usize {
        self.shape[axis] >> self.layout.axis_mask(axis).count_ones()
    }

    /// What a thread holds of each line along an axis.
    fn lines(&self, axis: usize) -> Vec<Vec<&Row>> {
        let (mask, reduced) = (self.layout.axis_mask(axis), self.one_per_thread(axis));
        let held: Vec<usize> = (0..self.shape[axis]).filter(|at| at & mask == 0).collect();
        let line = |coord: &Coord| held.iter().map(|&at| self.at(coord, axis, at)).collect();
        reduced.layout.offsets(&reduced.shape).iter().map(line).collect()
    }

    /// The thread bit whose basis is the lowest bit of an axis.
    fn lowest(&self, axis: usize) -> Option<usize> {
        self.layout.position(Bit::new(axis, 0))
    }

    fn tiles(&self) -> Vec<Tile> {
        let column = |at: usize| self.rows.iter().map(|row| row[at]).collect::<Vec<_>>();
        self.elems
            .iter()
            .enumerate()
            .map(|(at, &elem)| Tile::new(elem, &self.shape, &self.layout, column(at)))
            .collect()
    }

    fn from_tiles(tiles: &[Tile]) -> Partials {
        let rows = (0..tiles[0].vals.len())
            .map(|at| tiles.iter().map(|tile| tile.vals[at]).collect())
            .collect();
        Partials {
            elems: tiles.iter().map(|tile| tile.elem).collect(),
            shape: tiles[0].shape.clone(),
            layout: tiles[0].layout.clone(),
            rows,
        }
    }
}

impl Lowerer<'_> {
    pub(super) fn reduce(&mut self, id: InstId, axis: usize, commutative: bool) {
        let inst = &self.kernel.insts[id];
        let combiner = Combiner { region: inst.regions[0], axis, commutative, reverse: false };
        let is_deferred = self.plan.deferred.contains(&id);
        let what = if is_deferred {
            "reduction, across threads only after the loop,"
        } else {
            "reduction"
        };
        let mut x = self.partials(inst, what, axis);
        if !commutative {
            self.report.took(Path::ReduceOrdered);
        } else if let Some((halves, op)) =
            self.widened_halves(inst).filter(|_| x.held(axis).is_multiple_of(2))
        {
            let halves = Partials::from_tiles(&[self.get(halves, &x.layout)]);
            let rows = halves.lines(axis).into_iter().map(|line| {
                let line: Vec<Val> = line.iter().map(|row| row[0]).collect();
                Row::from_elem(self.reduce_pairs(op, halves.elems[0], &line), 1)
            });
            x = Partials { rows: rows.collect(), ..x.one_per_thread(axis) };
        } else {
            x = self.reduce_registers(&x, combiner);
        }
        if !is_deferred {
            x = self.reduce_threads(x, combiner);
        }
        self.define_rows(
            &inst.results,
            &x.layout.project(self.kernel.shape(inst.results[0])),
            &x.rows,
        );
        self.repack(inst, x.rows[0][0]);
    }

    fn reduce_threads(&mut self, mut x: Partials, combiner: Combiner) -> Partials {
        while x.shape[combiner.axis] > 1 {
            x = match x.lowest(combiner.axis) {
                _ if x.layout.axis_mask(combiner.axis) == 0 => self.reduce_registers(&x, combiner),
                Some(LANE_BITS..) => self.leave_warps(&x, combiner.axis, true),
                _ => self.reduce_warp(&x, combiner).unwrap_or_else(|| self.halve(&x, combiner)),
            };
        }
        x
    }

    /// A loop's initial value, which is left to one thread of each line if partials will add up.
    pub(super) fn distribute_initial(
        &mut self,
        loop_id: InstId,
        position: usize,
        initial: Tile,
    ) -> Tile {
        let mut partials = self.plan.partials.get(&loop_id).into_iter().flatten();
        let Some(partial) = partials.find(|it| it.position == position && it.is_distributed) else {
            return initial;
        };
        self.report.took(Path::ReduceRescaled);
        let reduce = &self.kernel.insts[partial.reduce];
        let Op::Reduce { axis, .. } = reduce.op else {
            unreachable!("a partial comes from a reduction")
        };
        let layout = self.plan.layout(reduce.args[0]);
        let along = layout.bases().filter(|(_, bit)| bit.axis == axis);
        let is_first = self.b.thread_bits_clear(along.map(|(at, _)| 1 << at).sum());
        let nothing = Val::Imm((-0.0f32).to_bits().into());
        let vals = initial.vals.iter().map(|&val| self.b.select(F32, is_first, val, nothing));
        Tile { vals: vals.collect(), ..initial }
    }

    /// After a loop, combines the partials that its threads kept.
    pub(super) fn merge_partials(&mut self, loop_id: InstId) {
        let results = &self.kernel.insts[loop_id].results;
        for partial in self.plan.partials.get(&loop_id).into_iter().flatten() {
            self.report.took(Path::ReduceDeferred);
            let result = results[partial.position];
            let own = self.get(result, &self.plan.layout(result));
            let merged = self.merge(result, partial.reduce, &own.vals);
            let Some(sum) = &partial.sum else { continue };
            self.report.took(Path::ReduceOnline);
            let totals = self.get(results[sum.position], &self.plan.layout(results[sum.position]));
            let rescale = |at: usize| self.rescaled(totals.vals[at], own.vals[at], merged[at]);
            let totals: Vec<Val> = (0..merged.len()).map(rescale).collect();
            self.merge(results[sum.position], sum.reduce, &totals);
        }
    }

    /// Makes `result` the combination of all threads' `vals`, in the way of a reduction.
    fn merge(&mut self, result: Value, reduce: InstId, vals: &[Val]) -> Vec<Val> {
        let inst = &self.kernel.insts[reduce];
        let Op::Reduce { axis, .. } = inst.op else {
            unreachable!("a partial comes from a reduction")
        };
        let combiner =
            Combiner { region: inst.regions[0], axis, commutative: true, reverse: false };
        let (ty, layout) = (self.kernel.ty(inst.args[0]), self.plan.layout(inst.args[0]));
        let whole =
            Partials { elems: vec![ty.elem], shape: ty.shape.clone(), layout, rows: Vec::new() };
        let rows = vals.iter().map(|&val| Row::from_elem(val, 1)).collect();
        self.b.loc = inst.loc;
        let x = self.reduce_threads(Partials { rows, ..whole.one_per_thread(axis) }, combiner);
        self.define_rows(&[result], &self.plan.layout(result), &x.rows);
        x.rows.iter().map(|row| row[0]).collect()
    }

    /// A sum of `exp(x - own)` as one of `exp(x - top)`.
    fn rescaled(&mut self, total: Val, own: Val, top: Val) -> Val {
        let below = self.float(Opcode::Sub(Ty::F32), &[own, top]);
        let power = self.float(
            Opcode::Mul(Ty::F32),
            &[below, Val::Imm(std::f32::consts::LOG2_E.to_bits().into())],
        );
        let rescale = self.float(Opcode::Approx(ApproxOp::Exp2), &[power]);
        let (faded, is_top) = (
            self.float(Opcode::Mul(Ty::F32), &[total, rescale]),
            self.compare(CompareOp::Eq, F32, own, top),
        );
        self.b.select(F32, is_top, total, faded)
    }

    pub(super) fn scan(&mut self, inst: &Inst, axis: usize, reverse: bool) {
        self.report.took(Path::Scan);
        let combiner = Combiner { region: inst.regions[0], axis, commutative: false, reverse };
        let x = self.partials(inst, "scan", axis);
        let before = self.exclusive(&x, combiner);
        let rows: Vec<Row> = before
            .rows
            .iter()
            .zip(&x.rows)
            .map(|(before, own)| self.extend(&x.elems, combiner, before, own))
            .collect();
        self.define_rows(&inst.results, &x.layout, &rows);
    }

    /// The operands, in the layout of the first that has one.
    fn partials(&mut self, inst: &Inst, what: &str, axis: usize) -> Partials {
        let is_free = |arg: &&Value| {
            self.plan.usage.evaluation[**arg]
                == crate::analysis::usage::Evaluation::Rematerializable
        };
        let layout =
            self.plan.layout(*inst.args.iter().find(|arg| !is_free(arg)).unwrap_or(&inst.args[0]));
        let count = |wanted: fn(usize) -> bool| {
            layout.bases().filter(|&(at, bit)| bit.axis == axis && wanted(at)).count()
        };
        let (lanes, warps) = (count(|at| at < LANE_BITS), count(|at| at >= LANE_BITS));
        let held = layout.local_shape(self.kernel.shape(inst.args[0]))[axis];
        let across = if warps > 0 {
            format!(", {} warps through shared memory", 1 << warps)
        } else {
            String::new()
        };
        self.note(NoteKind::Instruction, format!("{what} along axis {axis}: {held} in each thread, {lanes} rounds of shuffles{across}"));
        Partials::from_tiles(
            &inst.args.iter().map(|&arg| self.get(arg, &layout)).collect::<Vec<_>>(),
        )
    }

    fn combine(&mut self, combiner: Combiner, earlier: &[Val], later: &[Val]) -> Row {
        self.scalar_region(combiner.region, &[earlier, later].concat())
    }

    fn select_row(&mut self, elems: &[ElemType], condition: Val, a: &[Val], b: &[Val]) -> Row {
        elems
            .iter()
            .zip(a.iter().zip(b))
            .map(|(&elem, (&a, &b))| self.b.select(elem, condition, a, b))
            .collect()
    }

    fn tree(&mut self, combiner: Combiner, rows: &[&Row]) -> Row {
        if let [only] = rows {
            return (*only).clone();
        }
        let (earlier, later) = rows.split_at(rows.len() / 2);
        let (earlier, later) = (self.tree(combiner, earlier), self.tree(combiner, later));
        self.combine(combiner, &earlier, &later)
    }

    /// Reduces all that a thread holds along the axis, and renumbers what is left with lanes lowest.
    /// Unless the function commutes, no thread bit may lie on the axis.
    fn reduce_registers(&mut self, x: &Partials, combiner: Combiner) -> Partials {
        self.report.took(Path::ReduceRegisters);
        let rows = x.lines(combiner.axis).iter().map(|line| self.tree(combiner, line)).collect();
        Partials { rows, ..x.one_per_thread(combiner.axis) }
    }

    /// Combines neighbours within a thread or a warp.
    fn halve(&mut self, x: &Partials, combiner: Combiner) -> Partials {
        let (axis, mut result) = (combiner.axis, x.shortened(combiner.axis, 1));
        for coord in result.layout.offsets(&result.shape) {
            let [first, second] = [combiner.reverse, !combiner.reverse]
                .map(|odd| x.at(&coord, axis, 2 * coord[axis] + usize::from(odd)));
            let (earlier, later) = match x.lowest(axis) {
                None => (first.clone(), second.clone()),
                Some(lane) => {
                    self.report.took(Path::ReduceLanes);
                    let other =
                        self.shuffle_row(Shuffle::Butterfly, &x.elems, first, Val::Imm(1 << lane));
                    let is_even = self.b.thread_bits_clear(1 << lane);
                    let is_later =
                        if combiner.commutative { Val::FALSE } else { self.b.not(is_even) };
                    (
                        self.select_row(&x.elems, is_later, &other, first),
                        self.select_row(&x.elems, is_later, first, &other),
                    )
                }
            };
            result.rows.push(self.combine(combiner, &earlier, &later));
        }
        result
    }

    fn shuffle_row(&mut self, mode: Shuffle, elems: &[ElemType], row: &[Val], lane: Val) -> Row {
        elems
            .iter()
            .zip(row)
            .map(|(&elem, &val)| self.b.shuffle_by(mode, elem, val, lane))
            .collect()
    }

    /// Reduces the lowest five bits of the axis by one instruction, if they are the lanes and there
    /// is one.
    fn reduce_warp(&mut self, x: &Partials, combiner: Combiner) -> Option<Partials> {
        let is_lane = |bit| x.layout.position(Bit::new(combiner.axis, bit as u32)) == Some(bit);
        let op =
            self.kernel.binary_region(combiner.region).filter(|_| (0..LANE_BITS).all(is_lane))?;
        let opcode = match (op, x.elems[0]) {
            (BinaryOp::And, ElemType::Bool) => Opcode::Vote(Vote::All),
            (BinaryOp::Or, ElemType::Bool) => Opcode::Vote(Vote::Any),
            (
                BinaryOp::Add | BinaryOp::Min | BinaryOp::Max,
                elem @ (ElemType::I32 | ElemType::U32),
            ) if self.plan.target.has_ampere() => Opcode::Redux(op, Ty::of(elem)),
            _ => return None,
        };
        self.report.took(Path::ReduceWholeWarp);
        let (class, mut result) =
            (Class::of(x.elems[0]), x.shortened(combiner.axis, LANE_BITS as u32));
        for row in &x.rows {
            let all = self.b.across_warp(opcode, row[0], class, class);
            result.rows.push(Row::from_elem(all.into(), 1));
        }
        Some(result)
    }

    /// Scans the lowest bits of the axis, as far as they are consecutive lanes from `lowest`. Gives the
    /// totals, and for each register what comes before it among those lanes and whether anything does.
    fn scan_lanes(
        &mut self,
        x: &Partials,
        combiner: Combiner,
        lowest: usize,
    ) -> (Partials, Vec<Row>, Val) {
        let follows = |&lane: &usize| {
            x.layout.0[lane] == Some(Bit::new(combiner.axis, (lane - lowest) as u32))
        };
        let bits = (lowest..LANE_BITS).take_while(follows).count();
        let mask = ((1 << bits) - 1) << lowest;
        let mode = if combiner.reverse { Shuffle::Down } else { Shuffle::Up };
        let lane = self.b.lane_id();
        // Counted in the direction of travel.
        let travelled = self.binary(
            BinaryOp::Xor,
            U32,
            lane,
            Val::Imm(if combiner.reverse { mask } else { 0 }),
        );
        let place = self.binary(BinaryOp::And, U32, travelled, Val::Imm(mask));
        let last = self.binary(BinaryOp::Or, U32, lane, Val::Imm(mask));
        let last = self.binary(
            BinaryOp::Xor,
            U32,
            last,
            Val::Imm(if combiner.reverse { mask } else { 0 }),
        );
        let (mut totals, mut earliers) = (x.shortened(combiner.axis, bits as u32), Vec::new());
        for mut through in x.rows.iter().cloned() {
            for distance in (lowest..lowest + bits).map(|lane| Val::Imm(1 << lane)) {
                let other = self.shuffle_row(mode, &x.elems, &through, distance);
                let (joined, exists) = (
                    self.combine(combiner, &other, &through),
                    self.compare(CompareOp::Ge, U32, place, distance),
                );
                through = self.select_row(&x.elems, exists, &joined, &through);
            }
            totals.rows.push(self.shuffle_row(Shuffle::Index, &x.elems, &through, last));
            earliers.push(self.shuffle_row(mode, &x.elems, &through, Val::Imm(1 << lowest)));
        }
        (totals, earliers, self.compare(CompareOp::Ne, U32, place, Val::Imm(0)))
    }

    /// Gives every warp what the others hold along an axis.
    fn leave_warps(&mut self, x: &Partials, axis: usize, use_lanes: bool) -> Partials {
        self.report.took(Path::ReduceWarps);
        let mut layout = x.layout.clone();
        let (lanes, warps) = layout.0.split_at_mut(LANE_BITS);
        let freed: Vec<Bit> =
            warps.iter_mut().filter_map(|basis| basis.take_if(|bit| bit.axis == axis)).collect();
        if use_lanes && 1 << freed.len() > MAX_PARTIALS_READ {
            lanes
                .iter_mut()
                .filter(|basis| basis.is_none())
                .zip(freed)
                .for_each(|(basis, bit)| *basis = Some(bit));
        }
        Partials::from_tiles(&self.exchange_all(&x.tiles(), &layout))
    }

    /// For each element, the reduction of all before it, and in one more column whether there are
    /// any.
    fn exclusive(&mut self, x: &Partials, combiner: Combiner) -> Partials {
        let (axis, side) = (combiner.axis, x.shape[combiner.axis]);
        let mut result =
            Partials { elems: [&x.elems[..], &[ElemType::Bool]].concat(), ..x.clone() };
        let flagged = |row: &[Val], any: Val| row.iter().copied().chain([any]).collect::<Row>();
        if side % 2 == 1 {
            for mut coord in x.layout.offsets(&x.shape).into_iter().filter(|coord| coord[axis] == 0)
            {
                let mut before = None;
                for step in 0..side {
                    coord[axis] = if combiner.reverse { side - 1 - step } else { step };
                    let register = x.layout.register(&x.shape, &coord);
                    result.rows[register] =
                        before.unwrap_or_else(|| flagged(&x.rows[register], Val::FALSE));
                    before = Some(flagged(
                        &self.extend(&x.elems, combiner, &result.rows[register], &x.rows[register]),
                        Val::TRUE,
                    ));
                }
            }
        } else if let Some(LANE_BITS..) = x.lowest(axis) {
            let everywhere = self.leave_warps(x, axis, false);
            let tiles = self.exclusive(&everywhere, combiner).tiles();
            result = Partials::from_tiles(
                &tiles.iter().map(|tile| self.convert(tile, &x.layout)).collect::<Vec<_>>(),
            );
        } else {
            let lanes = x.lowest(axis).map(|lane| self.scan_lanes(x, combiner, lane));
            let totals =
                lanes.as_ref().map_or_else(|| self.halve(x, combiner), |lanes| lanes.0.clone());
            let before = self.exclusive(&totals, combiner);
            for (register, mut coord) in x.layout.offsets(&x.shape).into_iter().enumerate() {
                let (earlier, is_later) = match &lanes {
                    Some((_, earliers, is_later)) => (&earliers[register], *is_later),
                    None => (
                        x.at(&coord, axis, coord[axis] ^ 1),
                        Val::Imm((coord[axis].is_multiple_of(2) == combiner.reverse).into()),
                    ),
                };
                coord[axis] /= side / totals.shape[axis];
                let before = &before.rows[totals.layout.register(&totals.shape, &coord)];
                result.rows[register] = before.clone();
                if is_later != Val::FALSE {
                    let joined =
                        flagged(&self.extend(&x.elems, combiner, before, earlier), Val::TRUE);
                    result.rows[register] =
                        self.select_row(&result.elems, is_later, &joined, before);
                }
            }
        }
        result
    }

    /// `before` combined with `own`, or `own` alone if the last column of `before` says that it is empty.
    fn extend(
        &mut self,
        elems: &[ElemType],
        combiner: Combiner,
        before: &[Val],
        own: &[Val],
    ) -> Row {
        let (before, any) = (&before[..elems.len()], before[elems.len()]);
        if any == Val::FALSE {
            return own.into();
        }
        let joined = self.combine(combiner, before, own);
        self.select_row(elems, any, &joined, own)
    }
}

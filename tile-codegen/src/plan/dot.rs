//! Chooses the layouts of the accumulator and the operands of a `Dot`.

use super::Plan;
use crate::layout::{Bit, LANE_BITS, Layout};
use crate::target::{COLUMNS_LOG2, Mma, ROWS_LOG2};
use tile_ir::{Inst, Op};

/// The layouts of one `Dot`. Its last two axes are the matrix, and any before them the batch.
pub struct DotLayouts {
    pub a: Layout,
    pub b: Layout,
    pub acc: Layout,
}

impl DotLayouts {
    /// Those of a block-scaled dot's scales, whose first axis is the accumulator's rows, or its columns. Of
    /// four neighbouring lanes, the first holds the scales of their row, and the second those of 8 rows below.
    pub fn scales(&self) -> [Layout; 2] {
        let mut left = self.a.map(|bit| (bit.axis == 0).then_some(bit));
        left.0[0] = Some(Bit::new(0, ROWS_LOG2 - 1));
        [left, self.b.map(|bit| (bit.axis == 1).then(|| Bit::new(0, bit.bit)))]
    }
}

pub fn accumulator_lanes(shape: &[usize]) -> Layout {
    let (rows, columns) = (shape.len() - 2, shape.len() - 1);
    let bits = [(columns, 1), (columns, 2), (rows, 0), (rows, 1), (rows, 2)];
    Layout(bits.into_iter().map(|(axis, bit)| Some(Bit::new(axis, bit))).collect()).project(shape)
}

impl Plan<'_> {
    pub fn dot_layouts(&self, dot: &Inst) -> DotLayouts {
        let shape = self.kernel.shape(dot.results[0]);
        let (rows, columns) = (shape.len() - 2, shape.len() - 1);
        let mma = Mma::of(self.kernel, dot, self.machine);
        let mut acc = self.layout(dot.results[0]);
        let within_fragment = |bit: Bit| {
            bit.axis == rows && bit.bit < ROWS_LOG2 || bit.axis == columns && bit.bit < COLUMNS_LOG2
        };
        let lanes_differ = acc.0[..LANE_BITS] != accumulator_lanes(shape).0[..];
        if self.machine.wgmma(self.kernel, dot).is_some()
            || mma.is_some()
                && (lanes_differ
                    || acc
                        .bases()
                        .any(|(position, bit)| position >= LANE_BITS && within_fragment(bit)))
        {
            acc = self.accumulator_layout(dot);
        }
        let [mut a, mut b] =
            [columns, rows].map(|summed| acc.map(|bit| (bit.axis != summed).then_some(bit)));
        if let Some(mma) = mma {
            for lane in 0..2 {
                let along_k = |axis| Some(Bit::new(axis, mma.run().ilog2() + lane as u32));
                (a.0[lane], b.0[lane]) = (along_k(columns), along_k(rows));
            }
            for lane in 2..LANE_BITS {
                b.0[lane] =
                    Some(Bit::new(columns, lane as u32 - 2)).filter(|bit| bit.exists_in(shape));
            }
        }
        DotLayouts { a, b, acc }
    }

    pub(super) fn accumulator_layout(&self, dot: &Inst) -> Layout {
        let shape = self.kernel.shape(dot.results[0]);
        let (rows, columns) = (shape.len() - 2, shape.len() - 1);
        if Mma::of(self.kernel, dot, self.machine).is_none() {
            return self.patches(dot);
        }
        let mut layout = accumulator_lanes(shape);
        if self.machine.wgmma(self.kernel, dot).is_some() {
            return super::wgmma::accumulator(layout, shape, self.thread_bits);
        }
        let above = |axis, lowest| Bit::of_axis(shape, axis).filter(move |bit| bit.bit >= lowest);
        let mut batch: Vec<Bit> = (0..rows).flat_map(|axis| above(axis, 0)).collect();
        let (mut down, mut across): (Vec<Bit>, Vec<Bit>) =
            (above(rows, ROWS_LOG2).collect(), above(columns, COLUMNS_LOG2).collect());
        let stack = self.keeps_rows_whole(dot);
        // A warp reads the least from shared memory when its part of the accumulator is square.
        while layout.0.len() < self.thread_bits {
            let part = layout.local_shape(shape);
            let taller = part[rows] * 8 >= part[columns] * 4;
            let (first, second) =
                if stack || taller { (&mut down, &mut across) } else { (&mut across, &mut down) };
            layout.0.push(batch.pop().or_else(|| first.pop()).or_else(|| second.pop()));
        }
        layout
    }

    /// Without tensor cores, a thread computes a patch that is as square as it can be, so that each read
    /// serves many products.
    fn patches(&self, dot: &Inst) -> Layout {
        let shape = self.kernel.shape(dot.results[0]);
        let (rows, columns) = (shape.len() - 2, shape.len() - 1);
        let batch = Vec::from_iter((0..rows).rev().flat_map(|axis| Bit::of_axis(shape, axis)));
        let wanted = self.thread_bits.saturating_sub(batch.len()).max(LANE_BITS);
        let (mut patch, mut counts) = ([shape[rows], shape[columns]], [0; 2]);
        for _ in 0..wanted {
            let even = (0..2).filter(|&side| patch[side].is_multiple_of(2));
            let Some(side) = even.max_by_key(|&side| patch[side]) else { break };
            (patch[side], counts[side]) = (patch[side] / 2, counts[side] + 1);
        }
        let [down, across] = [0, 1].map(|side| {
            // Where a stage's rows run along the sum, neighbouring lanes take neighbouring rows, which lie
            // in different banks. Otherwise a thread takes four neighbours, and reads them as a vector.
            let is_along_sum = self.effects().row_axis(dot.args[side]) == Some(columns - side);
            let lowest = if is_along_sum { 0 } else { patch[side].trailing_zeros().min(2) };
            Vec::from_iter((lowest..lowest + counts[side]).map(|bit| Bit::new(rows + side, bit)))
        });
        let in_lanes = if self.keeps_rows_whole(dot) { LANE_BITS } else { 3 };
        let (first, rest) = across.split_at(in_lanes.min(across.len()));
        let mut bits = [first, &down, rest].concat();
        let lanes = LANE_BITS.min(bits.len());
        bits.splice(lanes..lanes, batch);
        Layout((0..self.thread_bits).map(|position| bits.get(position).copied()).collect())
    }

    /// Whether a row of the result should stay within one warp: it is reduced, or it is the left
    /// operand of another dot, or comes from one.
    fn keeps_rows_whole(&self, dot: &Inst) -> bool {
        let kernel = self.kernel;
        let last = kernel.shape(dot.results[0]).len() - 1;
        let needs_rows = |user: &Inst, value| match user.op {
            Op::Reduce { axis, .. } | Op::Scan { axis, .. } => axis == last,
            Op::Dot(_) => user.args[0] == value,
            _ => false,
        };
        let from_dot = self.layouts.values[dot.args[0]]
            .as_ref()
            .is_some_and(|a| a.0[2] == Some(Bit::new(last - 1, 0)) && a.0[0].is_some());
        from_dot || self.usage.reaches(kernel, dot.results[0], needs_rows)
    }
}

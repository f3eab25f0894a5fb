//! Contiguity, constancy, divisibility and range of `i64` tiles.
//!
//! Everything is a power of two, kept as its exponent, and holds in spite of wrapping. The results
//! steer layouts, let barriers be left out, and give carried values their alignment. Vector widths
//! do not rest on them: lowering proves those on each thread's own addresses.

use super::range::Range;
use crate::facts::Facts;
use smallvec::SmallVec;
use tile_ir::{BinaryOp, ElemType, Inst, Kernel, Op, RegionId, Table, Value};

/// Stands for "any power of two".
pub const ANY: u32 = 62;

/// What holds along one axis, at every position on the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Along {
    /// Each aligned group of this size counts up by one.
    pub contiguity: u32,
    /// This divides the first element of each such group.
    pub divisibility: u32,
    /// Each aligned group of this size is one value.
    pub constancy: u32,
}

impl Along {
    /// What divides the first element of each aligned group of this size.
    pub fn divisibility_at(self, group: u32) -> u32 {
        if group >= self.contiguity { self.divisibility } else { self.divisibility.min(group) }
    }

    /// The size of the groups that count up by one from a multiple of that size.
    pub fn aligned_run(self) -> u32 {
        self.contiguity.min(self.divisibility)
    }
}

/// What holds of a value. One that is not an integer has constancy only.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AxisInfo {
    pub range: Range,
    /// This divides every element.
    pub align: u32,
    /// Empty where nothing varies. A side of 1 counts as constant without end, since it broadcasts.
    axes: SmallVec<[Along; 3]>,
}

impl Default for AxisInfo {
    fn default() -> Self {
        AxisInfo::uniform(Range::I64, 0)
    }
}

impl AxisInfo {
    pub fn uniform(range: Range, align: u32) -> AxisInfo {
        AxisInfo { range, align: align.min(ANY), axes: SmallVec::new() }
    }

    pub fn constant(value: i64) -> AxisInfo {
        AxisInfo::uniform(Range::point(value), value.trailing_zeros())
    }

    pub fn arange(side: usize) -> AxisInfo {
        if side == 1 {
            return AxisInfo::constant(0);
        }
        let contiguity = side.trailing_zeros();
        let divisibility = if side.is_power_of_two() { ANY } else { contiguity };
        let axes = [Along { contiguity, divisibility, constancy: 0 }].into_iter().collect();
        AxisInfo { range: Range::new(0, side as i64 - 1), align: 0, axes }
    }

    fn opaque(shape: &[usize], range: Range, align: u32) -> AxisInfo {
        let along = |&side| Along {
            contiguity: 0,
            divisibility: align,
            constancy: if side == 1 { ANY } else { 0 },
        };
        AxisInfo { range, align, axes: shape.iter().map(along).collect() }
    }

    pub fn along(&self, axis: usize) -> Along {
        self.axes.get(axis).copied().unwrap_or(Along {
            contiguity: 0,
            divisibility: self.align,
            constancy: ANY,
        })
    }

    /// Of an element-wise function about which nothing more is known.
    fn function_of(operands: &[&AxisInfo], range: Range, align: u32) -> AxisInfo {
        let rank = operands.iter().map(|info| info.axes.len()).max().unwrap_or(0);
        let constancy =
            |axis| operands.iter().map(|info| info.along(axis).constancy).min().unwrap_or(ANY);
        let along = |axis| Along { contiguity: 0, divisibility: align, constancy: constancy(axis) };
        AxisInfo { range, align, axes: (0..rank).map(along).collect() }
    }

    pub fn binary(op: BinaryOp, a: &AxisInfo, b: &AxisInfo) -> AxisInfo {
        use BinaryOp::*;
        let number = b.range.as_point().and_then(|number| u64::try_from(number).ok());
        let shift = number.filter(|&count| count < 63).map(|count| count as u32);
        let low_bits = number.filter(|mask| (mask + 1).is_power_of_two()).map(u64::count_ones);
        let power = number.filter(|number| number.is_power_of_two()).map(u64::ilog2);
        let align = match (op, shift) {
            (Add | Sub | Or | Xor | Min | Max | Rem, _) => a.align.min(b.align),
            (Mul, _) => a.align + b.align,
            (And, _) => a.align.max(b.align),
            (Shl, _) => a.align + shift.unwrap_or(0),
            (Shr, Some(count)) => a.align.saturating_sub(count),
            (Div, _) => power.map_or(0, |power| a.align.saturating_sub(power)),
            _ => 0,
        };
        let mut result =
            AxisInfo::function_of(&[a, b], Range::binary(op, a.range, b.range), align.min(ANY));
        for (axis, out) in result.axes.iter_mut().enumerate() {
            let (x, y) = (a.along(axis), b.along(axis));
            // A run of this size lies between two neighbouring multiples of `b`.
            let run = x.aligned_run().min(y.constancy).min(b.align);
            match (op, shift, low_bits) {
                (Add | Sub, ..) => {
                    let swapped = if op == Add { x.constancy.min(y.contiguity) } else { 0 };
                    out.contiguity = x.contiguity.min(y.constancy).max(swapped);
                    out.divisibility =
                        x.divisibility_at(out.contiguity).min(y.divisibility_at(out.contiguity));
                }
                // Truncation shifts the groups of negative numbers: -4..0 over 4 is -1, 0, 0, 0.
                (Div, ..) if a.range.lo >= 0 => out.constancy = out.constancy.max(run),
                (Rem, ..) if a.range.lo >= 0 => {
                    (out.contiguity, out.divisibility) = (run, x.divisibility_at(run).min(b.align));
                }
                (Shr, Some(count), _) => {
                    out.constancy = out.constancy.max(x.aligned_run().min(count))
                }
                (And, _, Some(bits)) => {
                    out.contiguity = x.aligned_run().min(bits);
                    out.divisibility = x.divisibility_at(out.contiguity).min(bits);
                }
                _ => {}
            }
        }
        result
    }

    pub fn select(mask: &AxisInfo, a: &AxisInfo, b: &AxisInfo) -> AxisInfo {
        let mut result =
            AxisInfo::function_of(&[mask, a, b], a.range.union(b.range), a.align.min(b.align));
        for (axis, out) in result.axes.iter_mut().enumerate() {
            let (x, y) = (a.along(axis), b.along(axis));
            out.contiguity = x.contiguity.min(y.contiguity).min(mask.along(axis).constancy);
            out.divisibility =
                x.divisibility_at(out.contiguity).min(y.divisibility_at(out.contiguity));
        }
        result
    }

    /// The same elements in another shape. An axis keeps what it had if the same elements lie along it.
    fn reshaped(&self, from: &[usize], to: &[usize]) -> AxisInfo {
        let inner = |shape: &[usize], axis: usize| shape[axis + 1..].iter().product::<usize>();
        let mut result = AxisInfo::opaque(to, self.range, self.align);
        for (axis, out) in result.axes.iter_mut().enumerate().filter(|(axis, _)| to[*axis] > 1) {
            if let Some(source) =
                (0..from.len()).find(|&old| from[old] > 1 && inner(from, old) == inner(to, axis))
            {
                let old = self.along(source);
                let most = to[axis].trailing_zeros().min(from[source].trailing_zeros());
                let contiguity = old.contiguity.min(most);
                let constancy = old.constancy.min(most);
                *out =
                    Along { contiguity, divisibility: old.divisibility_at(contiguity), constancy };
            }
        }
        result
    }
}

/// Analyses every value of a kernel.
pub fn analyse(kernel: &Kernel, facts: &Facts) -> Table<Value, AxisInfo> {
    let mut analysis =
        Analysis { kernel, facts, infos: Table::default(), carried: Table::default() };
    // Carried values start out aligned to anything, and each pass that lowers one is followed by another.
    while analysis.region(Kernel::BODY) {}
    analysis.infos
}

struct Analysis<'a> {
    kernel: &'a Kernel,
    facts: &'a Facts,
    infos: Table<Value, AxisInfo>,
    /// The least alignment that a loop has been seen to yield for this parameter.
    carried: Table<Value, Option<u32>>,
}

impl Analysis<'_> {
    /// Whether an assumption about a carried value had to be weakened.
    fn region(&mut self, region: RegionId) -> bool {
        let kernel = self.kernel;
        let mut weakened = false;
        for inst in kernel.regions[region].insts.iter().map(|&id| &kernel.insts[id]) {
            match inst.op {
                Op::For | Op::While => weakened |= self.visit_loop(inst),
                Op::If => {
                    weakened |= self.region(inst.regions[0]) | self.region(inst.regions[1]);
                    for (position, &result) in inst.results.iter().enumerate() {
                        let [a, b] = [0, 1].map(|arm| {
                            &self.infos[kernel.regions[inst.regions[arm]].yields[position]]
                        });
                        self.infos[result] = AxisInfo::select(&AxisInfo::default(), a, b);
                    }
                }
                _ => {
                    inst.regions.iter().for_each(|&inner| weakened |= self.region(inner));
                    inst.results
                        .iter()
                        .for_each(|&result| self.infos[result] = self.result(inst, result));
                }
            }
        }
        weakened
    }

    fn visit_loop(&mut self, inst: &Inst) -> bool {
        let body = &self.kernel.regions[inst.regions[0]];
        let count = inst.results.len();
        let [initial, params, yields] =
            [&inst.args, &body.params, &body.yields].map(|all| &all[all.len() - count..]);
        if inst.op == Op::For {
            let [start, end, step] = [0, 1, 2].map(|position| &self.infos[inst.args[position]]);
            let counter = AxisInfo::uniform(
                Range::of_counter(start.range, end.range),
                start.align.min(step.align),
            );
            self.infos[body.params[0]] = counter;
        }
        for position in 0..count {
            let align = self.infos[initial[position]]
                .align
                .min(self.carried[params[position]].unwrap_or(ANY));
            self.infos[params[position]] =
                AxisInfo::opaque(self.kernel.shape(params[position]), Range::I64, align);
            self.infos[inst.results[position]] = self.infos[params[position]].clone();
        }
        let mut weakened = self.region(inst.regions[0]);
        for (&param, &next) in params.iter().zip(yields) {
            if self.infos[next].align < self.infos[param].align {
                self.carried[param] = Some(self.infos[next].align);
                weakened = true;
            }
        }
        weakened
    }

    fn result(&self, inst: &Inst, result: Value) -> AxisInfo {
        let kernel = self.kernel;
        let args: SmallVec<[&AxisInfo; 4]> =
            inst.args.iter().map(|&arg| &self.infos[arg]).collect();
        let (elem, shape) = (kernel.elem(result), kernel.shape(result));
        let index = elem == ElemType::I64;
        match inst.op {
            Op::Const(constant) if index => AxisInfo::constant(constant.bits as i64),
            Op::Param(id) => {
                let facts = self.facts.scalars[id];
                AxisInfo::uniform(Range::of_scalar(facts, elem), facts.align_log2.into())
            }
            Op::Extent(id) => AxisInfo::uniform(
                Range::of_extent(self.facts.dims[id]),
                self.facts.dims[id].align_log2.into(),
            ),
            Op::ProgramId(axis) => {
                AxisInfo::uniform(Range::new(0, Range::of_grid(kernel, self.facts, axis).hi - 1), 0)
            }
            Op::NumPrograms(axis) => AxisInfo::uniform(Range::of_grid(kernel, self.facts, axis), 0),
            Op::Arange(side) => AxisInfo::arange(side),
            Op::Binary(op) if index => AxisInfo::binary(op, args[0], args[1]),
            Op::Select if index => AxisInfo::select(args[0], args[1], args[2]),
            Op::Cast(_) if index && kernel.elem(inst.args[0]).is_int() => {
                let range = args[0].range.intersect(Range::of_type(kernel.elem(inst.args[0])));
                AxisInfo::function_of(&args, range, args[0].align)
            }
            Op::Broadcast(_) => args[0].clone(),
            Op::Reshape(_) => args[0].reshaped(kernel.shape(inst.args[0]), shape),
            Op::Permute(ref order) => AxisInfo {
                axes: order.iter().map(|&axis| args[0].along(axis)).collect(),
                ..args[0].clone()
            },
            ref op if op.is_elementwise() => AxisInfo::function_of(&args, Range::I64, 0),
            _ => AxisInfo::opaque(shape, Range::I64, 0),
        }
    }
}

#[cfg(test)]
mod tests;

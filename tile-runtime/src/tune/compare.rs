//! Decides whether candidates' outputs agree, and which are the majority.
//!
//! Right candidates differ in rounding, by an amount that follows the narrowest type in the kernel
//! and the size of the values around an element, not that element's own.

use crate::definition::Definition;
use std::collections::HashSet;
use std::ops::Range;
use tile_ir::{AtomicOp, Constant, ElemType, Id, Kernel, Op, Precision};

/// A larger output is compared in this many windows, which include its two ends.
const WINDOWS: usize = 32;
const WINDOW_BYTES: usize = 16 << 10;
/// Rounding can tip an integer that is computed from floats, such as the position of a maximum. One
/// in this many may differ.
const TIPPED: usize = 50;

/// The parts of an output of this size that are compared.
pub(super) fn windows(bytes: usize, elem_bytes: usize) -> Vec<Range<usize>> {
    if bytes <= WINDOWS * WINDOW_BYTES {
        let starts = (0..bytes).step_by(WINDOW_BYTES);
        return starts.map(|start| start..bytes.min(start + WINDOW_BYTES)).collect();
    }
    let last = (bytes - WINDOW_BYTES) / elem_bytes;
    let starts = (0..WINDOWS).map(|window| last * window / (WINDOWS - 1) * elem_bytes);
    starts.map(|start| start..start + WINDOW_BYTES).collect()
}

/// A window of what one candidate wrote.
pub(super) struct Sample {
    pub(super) tensor: usize,
    /// Of its first element within the tensor's span.
    pub(super) position: usize,
    pub(super) bytes: Vec<u8>,
}

/// How one kernel's outputs are compared.
pub(super) struct Rules {
    /// The name and type of each tensor, unless it is exempt.
    tensors: Vec<Option<(String, ElemType)>>,
    /// A share of the largest finite magnitude in a window.
    tolerance: f64,
    /// Whether candidates may round differently at all.
    rounds: bool,
}

fn tolerance_of(elem: ElemType) -> f64 {
    match elem {
        ElemType::F64 => 1e-9,
        ElemType::F32 => 1e-3,
        ElemType::F16 => 1e-2,
        ElemType::BF16 => 3e-2,
        ElemType::E4M3 => 0.15,
        ElemType::E5M2 => 0.3,
        _ => 0.0,
    }
}

impl Rules {
    /// For the candidates that have these kernels.
    pub(super) fn new<'k>(
        definition: &Definition,
        kernels: impl Iterator<Item = &'k Kernel>,
    ) -> Rules {
        let mut rules = Rules { tensors: Vec::new(), tolerance: 0.0, rounds: false };
        for (position, kernel) in kernels.enumerate().filter(|_| definition.compare) {
            if position == 0 {
                let tensors = kernel.signature.tensors.iter();
                rules
                    .tensors
                    .extend(tensors.map(|(_, param)| Some((param.name.clone(), param.elem))));
            }
            rules.learn(kernel);
        }
        rules.tolerance = definition.tolerance.unwrap_or(rules.tolerance);
        rules
    }

    fn learn(&mut self, kernel: &Kernel) {
        let mut used = HashSet::<tile_ir::Value>::new();
        used.extend(kernel.regions.iter().flat_map(|(_, region)| region.yields.iter()));
        kernel.walk(Kernel::BODY, &mut |_, inst| used.extend(&inst.args));
        kernel.walk(Kernel::BODY, &mut |_, inst| {
            let operand = inst.args.first().map(|&arg| kernel.elem(arg));
            let is_float = inst.args.iter().any(|&arg| kernel.elem(arg).is_float());
            let rounded_to = match inst.op {
                // What an atomic returns depends on the order, and may reach any output.
                Op::Atomic { .. } if inst.results.iter().any(|result| used.contains(result)) => {
                    return self.tensors.fill(None);
                }
                Op::Atomic { tensor, op, .. } => {
                    if matches!(op, AtomicOp::Store | AtomicOp::Swap | AtomicOp::CompareExchange)
                        || (is_float && op == AtomicOp::Add)
                    {
                        self.tensors[tensor.index()] = None;
                    }
                    kernel.signature.tensors[tensor].elem
                }
                Op::Store(tensor) => kernel.signature.tensors[tensor].elem,
                Op::Cast(elem) => elem,
                Op::Dot(precision) if is_float => {
                    self.rounds = true;
                    match operand {
                        Some(ElemType::E4M3 | ElemType::E5M2) => ElemType::BF16,
                        _ if precision != Precision::Exact => ElemType::F16,
                        _ => kernel.elem(inst.results[0]),
                    }
                }
                Op::Reduce { .. } | Op::Scan { .. } if is_float => {
                    self.rounds = true;
                    kernel.elem(inst.results[0])
                }
                _ => return,
            };
            self.tolerance = self.tolerance.max(tolerance_of(rounded_to));
        });
    }

    pub(super) fn compares(&self, tensor: usize) -> bool {
        self.tensors.get(tensor).is_some_and(Option::is_some)
    }

    /// Where an output differs from another by more than rounding, if it does.
    fn difference(&self, got: &[Sample], want: &[Sample]) -> Option<String> {
        got.iter().zip(want).filter(|(got, want)| got.bytes != want.bytes).find_map(
            |(got, want)| {
                let (name, elem) = self.tensors[got.tensor].as_ref()?;
                let (at, is, should) = self.first_difference(*elem, &got.bytes, &want.bytes)?;
                Some(format!("element {} of `{name}` is {is}, against {should}", got.position + at))
            },
        )
    }

    fn first_difference(
        &self,
        elem: ElemType,
        got: &[u8],
        want: &[u8],
    ) -> Option<(usize, String, String)> {
        let element = |bytes: &[u8]| {
            let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            Constant::from_bits(elem, bits)
        };
        let [got, want] = [got, want].map(|bytes| bytes.chunks_exact(elem.bytes()).map(element));
        if !elem.is_float() {
            let allowed = if self.rounds { want.len().div_ceil(TIPPED) } else { 0 };
            let (at, (is, should)) =
                got.zip(want).enumerate().filter(|(_, (a, b))| a != b).nth(allowed)?;
            let show = |value: Constant| value.as_int().unwrap_or(value.bits.into()).to_string();
            return Some((at, show(is), show(should)));
        }
        let [got, want] =
            [got, want].map(|values| Vec::from_iter(values.filter_map(Constant::as_float)));
        let largest = |values: &[f64]| {
            values.iter().filter(|x| x.is_finite()).fold(0.0, |top, x| x.abs().max(top))
        };
        // The smaller scale, so that one huge wrong value does not excuse the others.
        let margin = self.tolerance * largest(&got).min(largest(&want));
        let agree =
            |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= margin;
        let at = got.iter().zip(&want).position(|(&a, &b)| !agree(a, b))?;
        Some((at, got[at].to_string(), want[at].to_string()))
    }
}

/// Sorts candidates into camps that agree. Only one output is kept for each camp.
#[derive(Default)]
pub(super) struct Vote {
    camps: Vec<(Vec<Sample>, Vec<usize>)>,
}

impl Vote {
    pub(super) fn cast(&mut self, rules: &Rules, voter: usize, output: Vec<Sample>) {
        match self.camps.iter_mut().find(|(theirs, _)| rules.difference(&output, theirs).is_none())
        {
            Some((_, voters)) => voters.push(voter),
            None => self.camps.push((output, vec![voter])),
        }
    }

    /// The voters outside the leading camp, each with a difference, and that camp's voters. It is the
    /// largest, or with `first_leads` that of the first voter.
    pub(super) fn count(
        &self,
        rules: &Rules,
        first_leads: bool,
    ) -> (Vec<(usize, String)>, &[usize]) {
        let camps = self.camps.iter().take(if first_leads { 1 } else { usize::MAX });
        let Some((right, leaders)) = camps.rev().max_by_key(|(_, voters)| voters.len()) else {
            return (Vec::new(), &[]);
        };
        let mut dissent = Vec::new();
        for (output, voters) in self.camps.iter().filter(|(_, voters)| voters != leaders) {
            let difference = rules.difference(output, right).unwrap_or_default();
            dissent.extend(voters.iter().map(|&voter| (voter, difference.clone())));
        }
        (dissent, leaders)
    }
}

//! Matrix products. The operands are cast to the accumulator's type, and summed in the order of K.

use super::frame::Frame;
use super::function::Function;
use super::lanes::{Lane, Lanes};
use crate::{Constant, ElemType, Inst, Op, Precision, Value, f4e2m1x2, f8e4m3, f8e8m0};
use half::bf16;

impl Frame<'_> {
    pub(super) fn dequantize(&mut self, inst: &Inst) {
        let numbers = self.scaled(inst.args[0], inst.args[1], 1);
        self.write(inst.results[0], |_, out| {
            out.resize(size_of::<bf16>(), numbers.len());
            out.view_mut().copy_from_slice(&numbers);
        });
    }

    /// The numbers of `x` times their scales, in rows along the summed axis.
    fn scaled(&self, x: Value, scales: Value, summed: usize) -> Vec<bf16> {
        let (ty, blocks) = (self.kernel.ty(x), self.kernel.shape(scales)[1]);
        let (rows, bytes) = (ty.shape[1 - summed], ty.shape[summed]);
        let mut numbers = Vec::new();
        for at in 0..rows * bytes {
            let bits =
                self.get(x).get(if summed == 1 { at } else { at % bytes * rows + at / bytes });
            match Constant::from_bits(ty.elem, bits).as_float() {
                Some(number) => numbers.push(number),
                None => numbers.extend(f4e2m1x2::from_bits(bits as u8).to_f32().map(f64::from)),
            }
        }
        let scale = |&bits: &u8| match self.kernel.elem(scales) {
            ElemType::U8 => f8e8m0::from_bits(bits).to_f32(),
            _ => f8e4m3::from_bits(bits).to_f32().abs(),
        };
        let blocks = numbers.chunks(numbers.len() / (rows * blocks));
        let blocks = blocks.zip(self.get(scales).view().iter().map(scale));
        let times = |x: f64, scale: f32| bf16::from_f64(x * f64::from(scale));
        blocks.flat_map(|(block, scale)| block.iter().map(move |&x| times(x, scale))).collect()
    }

    fn scaled_dot(&mut self, inst: &Inst) {
        let [a, b] = [0, 1].map(|side| self.scaled(inst.args[side], inst.args[3 + side], 1 - side));
        let shape = self.kernel.shape(inst.results[0]);
        let (columns, depth) = (shape[1], a.len() / shape[0]);
        self.write(inst.results[0], |frame, out| {
            out.assign(frame.get(inst.args[2]));
            for (at, sum) in out.view_mut::<f32>().iter_mut().enumerate() {
                let terms =
                    a[at / columns * depth..].iter().zip(&b[at % columns * depth..][..depth]);
                *sum = terms.fold(*sum, |sum, (a, b)| sum + a.to_f32() * b.to_f32());
            }
        });
    }

    pub(super) fn dot(&mut self, inst: &Inst, precision: Precision) {
        if precision == Precision::Scaled {
            return self.scaled_dot(inst);
        }
        let (ty, left) = (self.kernel.ty(inst.results[0]), self.kernel.shape(inst.args[0]));
        let last = left.len() - 1;
        let sides = [left[last - 1], ty.shape[last], left[last]];
        let [a, b] = [inst.args[0], inst.args[1]].map(|arg| {
            let (mut wide, narrow) = (self.scratch(), self.get(arg));
            wide.resize(ty.elem.bytes(), narrow.len);
            let cast = Function::new(&Op::Cast(ty.elem), self.kernel.elem(arg));
            cast.expect("every number can be cast").apply(
                &mut wide.words,
                &[&narrow.words],
                narrow.len,
            );
            if precision == Precision::Tf32 {
                wide.view_mut().iter_mut().for_each(|x| *x = round_to_tf32(*x));
            }
            wide
        });
        self.write(inst.results[0], |frame, out| {
            out.assign(frame.get(inst.args[2]));
            match ty.elem {
                ElemType::F32 => multiply(out, &a, &b, sides, |sum: f32, a, b| sum + a * b),
                ElemType::F64 => multiply(out, &a, &b, sides, |sum: f64, a, b| sum + a * b),
                _ => multiply(out, &a, &b, sides, |sum: i32, a, b| sum.wrapping_add(a * b)),
            }
        });
        self.recycle([b, a]);
    }
}

fn round_to_tf32(x: f32) -> f32 {
    if x.is_nan() { x } else { f32::from_bits((x.to_bits() + 0x1000) & !0x1FFF) }
}

fn multiply<T: Lane>(
    out: &mut Lanes,
    a: &Lanes,
    b: &Lanes,
    [m, n, k]: [usize; 3],
    add: impl Fn(T, T, T) -> T,
) {
    for (row, (sums, a)) in
        out.view_mut().chunks_exact_mut(n).zip(a.view().chunks_exact(k)).enumerate()
    {
        let b = &b.view()[row / m * k * n..];
        let line = |depth: usize| &b[depth * n..][..n];
        // Four depths at a time, so that the sums go through memory a quarter as often.
        for depth in (0..k - k % 4).step_by(4) {
            let [a0, a1, a2, a3] = [a[depth], a[depth + 1], a[depth + 2], a[depth + 3]];
            let [b0, b1, b2, b3] = [line(depth), line(depth + 1), line(depth + 2), line(depth + 3)];
            let (sums, mut j) = (&mut sums[..n], 0);
            while j < n {
                sums[j] = add(add(add(add(sums[j], a0, b0[j]), a1, b1[j]), a2, b2[j]), a3, b3[j]);
                j += 1;
            }
        }
        for (depth, &a) in a.iter().enumerate().skip(k - k % 4) {
            sums.iter_mut().zip(line(depth)).for_each(|(sum, &b)| *sum = add(*sum, a, b));
        }
    }
}

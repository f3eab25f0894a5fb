//! Matrix products. The operands are cast to the accumulator's type, and summed in the order of K.

use super::frame::Frame;
use super::function::Function;
use super::lanes::{Lane, Lanes};
use crate::{ElemType, Inst, Op, Precision};

impl Frame<'_> {
    pub(super) fn dot(&mut self, inst: &Inst, precision: Precision) {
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

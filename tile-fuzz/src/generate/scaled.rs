//! Loops of block-scaled products. Scales lie from 1/2 to 2, or are zero, so that sums stay exact.

use super::Generator;
use super::dots::Product;
use super::sweeps::Cursor;
use tile_ir::{BinaryOp::*, ElemType::*, *};

impl Generator {
    /// `p.k` counts bytes. Integers stand for pairs of fp4.
    pub(super) fn block_scaled_matmul(&mut self, p: Product) {
        let (elem, scale, block_bytes) = match p.elem.is_int() {
            true => self.pick(&[(U8, U8, 16), (U8, E4M3, 8)]),
            false => (p.elem, U8, 32),
        };
        let blocks = if p.k.is_multiple_of(block_bytes) { p.k / block_bytes } else { 1 };
        let sweep = self.plan_products(p, p.k);
        let operands = [p.m, p.n].map(|rows| {
            [(elem, p.k), (scale, blocks)]
                .map(|(elem, side)| self.matrix(sweep, elem, p.shape(rows, side), 1, false))
        });
        let initial = [self.initial_sum(&Type::new(F32, &[p.m, p.n]))];
        let body = |g: &mut Generator, cursor: Cursor, carried: &[Value]| {
            let [a, b] = operands.each_ref().map(|[bytes, scales]| {
                let (bytes, mut scales) = (
                    g.block(bytes, cursor, elem),
                    g.block(scales, Cursor { rows: None, ..cursor }, scale),
                );
                if scale == U8 {
                    let steps = g.with(Rem, scales, 3);
                    scales = g.with(Add, steps, 126);
                }
                g.b.op(Op::Dequantize, &[bytes, scales])
            });
            let b = g.transposed(b);
            Values::from_elem(g.accumulate(Precision::Exact, a, b, carried[0]), 1)
        };
        let sums = self.sweep(&operands[0][0], &initial, body);
        operands.iter().flatten().for_each(|matrix| self.store_after(matrix));
        self.conclude(sums[0]);
    }
}

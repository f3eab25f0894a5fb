//! Removes `Dequantize`. A dot of two such tiles takes their bytes where the tensor cores scale blocks
//! themselves. Any other is widened to `bf16` by element-wise operations.

use crate::analysis::nesting::holds;
use crate::target::{BlockScale, Machine};
use tile_ir::BinaryOp::{self, *};
use tile_ir::ElemType::*;
use tile_ir::{
    Builder, Inst, Kernel, Op, Precision, Result, Rewriter, UnaryOp, Value, Values, simplify,
};

/// The new kernel, if the old one has a `Dequantize`.
pub fn expand_scaled(kernel: &Kernel, machine: Machine) -> Result<Option<Kernel>> {
    if !holds(kernel, Kernel::BODY, |inst| inst.op == Op::Dequantize) {
        return Ok(None);
    }
    let expanded = Rewriter::run(kernel, "expand scaled", |r, inst, args| {
        let result = match inst.op {
            Op::Dequantize => dequantize(&mut r.b, args[0], args[1]),
            Op::Dot(_) if machine.has_block_scales => {
                let [a, b] = quantized_operands(kernel, inst)?.map(|it| r.get_all(&it.args));
                let right = r.b.op(Op::Permute([1, 0][..].into()), &[b[0]]);
                r.b.op(Op::Dot(Precision::Scaled), &[a[0], right, args[2], a[1], b[1]])
            }
            _ => return None,
        };
        Some(Values::from_elem(result, 1))
    })?;
    simplify(&expanded).map(Some)
}

/// The `Dequantize` behind each operand of a dot, if one instruction takes both.
fn quantized_operands<'k>(kernel: &'k Kernel, dot: &Inst) -> Option<[&'k Inst; 2]> {
    let turned = kernel.def(dot.args[1]).filter(|it| it.op == Op::Permute([1, 0][..].into()))?;
    let operands = [kernel.def(dot.args[0])?, kernel.def(turned.args[0])?];
    let [left, right] = operands.map(|it| {
        (it.op == Op::Dequantize).then_some(())?;
        let (bytes, scales) = (kernel.ty(it.args[0]), kernel.ty(it.args[1]));
        BlockScale::of(bytes.elem, bytes.shape[1], scales)
    });
    let [rows, columns] = kernel.shape(dot.results[0])[..] else { return None };
    let is_whole = rows >= 16 && columns >= 8 && (rows * columns).is_power_of_two();
    (is_whole && left? == right?).then_some(operands)
}

/// `Dequantize` in other operations.
pub fn dequantize(b: &mut Builder, bytes: Value, scales: Value) -> Value {
    let (rows, blocks) = (b.kernel.shape(scales)[0], b.kernel.shape(scales)[1]);
    let numbers =
        if b.kernel.elem(bytes) == U8 { widen_fp4(b, bytes) } else { b.cast(bytes, BF16) };
    let depth = b.kernel.ty(numbers).count() / rows;
    let scales = widen_scales(b, scales);
    let numbers = b.reshape(numbers, &[rows, blocks, depth / blocks]);
    let scales = b.reshape(scales, &[rows, blocks, 1]);
    let scaled = b.binary(Mul, numbers, scales);
    b.reshape(scaled, &[rows, depth])
}

/// Gives `bf16[R, L, 2]`. Each product below makes two copies of a byte, and its mask keeps the bits that have
/// landed in the right place of either half of a word. As `bf16`, those halves are 2¹²⁶ times too small.
fn widen_fp4(b: &mut Builder, bytes: Value) -> Value {
    let shape = [&b.kernel.shape(bytes)[..], &[1]].concat();
    let bytes = b.cast(bytes, U32);
    let [sizes, signs] = [(0x4_0040, 0x01C0_01C0), (0x100_1000, 0x8000_8000)].map(|(by, mask)| {
        let copies = with(b, Mul, bytes, by);
        with(b, And, copies, mask)
    });
    let words = b.binary(Or, sizes, signs);
    let words = b.reshape(words, &shape);
    let half = b.positions(&[1, 1, 2], 2);
    let half = b.cast(half, U32);
    let shifts = with(b, Mul, half, 16);
    let halves = b.binary(Shr, words, shifts);
    let halves = b.cast(halves, U16);
    let (tiny, factor) = (b.bitcast(halves, BF16), b.float(BF16, 2f64.powi(126)));
    b.binary(Mul, tiny, factor)
}

fn widen_scales(b: &mut Builder, scales: Value) -> Value {
    if b.kernel.elem(scales) == E4M3 {
        let wide = b.cast(scales, F32);
        let sizes = b.unary(UnaryOp::Abs, wide);
        return b.cast(sizes, BF16);
    }
    // The exponent is that of `bf16`, but 0 stands for a subnormal and 255 for NaN, which is `inf * 0 + inf`.
    let exponents = b.cast(scales, U16);
    let shifted = with(b, Shl, exponents, 7);
    let (numbers, least) = (b.bitcast(shifted, BF16), b.float(BF16, 2f64.powi(-127)));
    let (numbers, zero) = (b.binary(Max, numbers, least), b.float(BF16, 0.0));
    b.op(Op::Fma, &[numbers, zero, numbers])
}

fn with(b: &mut Builder, op: BinaryOp, x: Value, constant: i128) -> Value {
    let constant = b.int(b.kernel.elem(x), constant);
    b.binary(op, x, constant)
}

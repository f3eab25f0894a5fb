//! Running IR that no macro made.

use crate::{assert_fails, on_each_device};
use tile::__rt::raw;
use tile::ErrorKind;
use tile_ir::{
    BinaryOp, Builder, ElemType, Extent, Kernel, Op, ScalarParam, Signature, TensorParam,
};

/// `x[i] += amount` for `i` in `0..4`.
fn kernel() -> tile_ir::Result<Kernel> {
    let (mut signature, elem) =
        (Signature { name: "bare".into(), ..Default::default() }, ElemType::U8);
    let axes = vec![Extent::Dim(signature.dims.push("N".into()))];
    let x = signature.tensors.push(TensorParam { name: "x".into(), elem, axes, mutable: true });
    let amount = signature.scalars.push(ScalarParam { name: "amount".into(), elem });
    let mut b = Builder::new(Kernel::new(signature));
    let (i, all) = (b.op(Op::Arange(4), &[]), b.int(ElemType::Bool, 1));
    let amount = b.op(Op::Param(amount), &[]);
    let old = b.op(Op::Load(x), &[i, all, amount]);
    let new = b.binary(BinaryOp::Add, old, amount);
    b.push(Op::Store(x), &[i, all, new], &[]);
    b.finish("test")
}

#[test]
fn a_bare_kernel_runs_on_a_view_of_bytes() {
    on_each_device(|dev| {
        let launch = |offset| raw::Launch {
            extents: vec![3],
            scalars: vec![10],
            tensors: vec![raw::View { buffer: 0, offset, strides: vec![-2] }],
            ..Default::default()
        };
        let mut buffers = [Vec::from_iter(0..7)];
        let report = raw::run(dev, &kernel()?, &launch(5), &mut buffers)?;
        assert_eq!(buffers[0], [0, 11, 2, 13, 4, 15, 6]);
        assert_eq!(report.output.is_some(), dev.target().is_some());
        assert_eq!(report.counters.is_some(), dev.is_sim());
        for offset in [3, 7] {
            let ran = raw::run(dev, &kernel()?, &launch(offset), &mut buffers);
            assert_fails(ran, ErrorKind::Argument, &["`x`", "leaves its buffer"]);
        }
        Ok(())
    });
}

//! The IR that a trace gives, before any optimisation.

use tile::prelude::*;
use tile_ir::{Argument, ElemType, Extent, Generic, Kernel, Op, Request, Signature, TensorParam};

/// Traces a body that has one slice, `x()`.
fn traced(body: fn()) -> Kernel {
    let mut signature = Signature { name: "test".into(), ..Signature::default() };
    let dim = signature.dims.push("N".into());
    let (name, axes) = ("x".into(), vec![Extent::Dim(dim)]);
    let x = signature.tensors.push(TensorParam { name, elem: ElemType::I64, axes, mutable: true });
    let (generics, arguments) = (vec![("N", Generic::Dim(dim))], vec![Argument::Tensor(x)]);
    let request = Request {
        signature,
        generics,
        arguments,
        has_grid: true,
        fast_math: false,
        is_for_gradient: false,
    };
    let kernel = tile::__rt::trace(&request, body).unwrap();
    tile_ir::verify(&kernel).unwrap();
    kernel
}

fn x() -> Tensor<i64, Flat> {
    tile::__rt::tensor_param(0)
}

/// Each branch and loop in order, with how many values it gives.
fn outline(kernel: &Kernel) -> Vec<(&'static str, usize)> {
    let mut outline = Vec::new();
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        if matches!(inst.op, Op::If | Op::For | Op::While) {
            outline.push((inst.op.name(), inst.results.len()));
        }
    });
    outline
}

#[tile::func]
fn plain(x: &mut [i64]) {
    let (mut sum, mut seen, mut scale) = (x.load(0), arange::<4>(), x.load(1));
    scale += 1;
    for i in 0..x.len() {
        for j in 0..i {
            sum += scale.abs() * seen.sum::<0>() + j;
        }
        seen += 1;
    }
    x.store(0, sum);
}

#[test]
fn a_plain_loop_carries_only_what_it_changes() {
    assert_eq!(outline(&traced(|| plain(&mut x()))), [("for", 2), ("for", 1)]);
}

#[tile::func]
fn decided<const ON: bool>(x: &mut [i64]) {
    let mut sum = x.load(0);
    for k in unroll(0..9) {
        if k == 1 && ON {
            continue;
        } else if k == 3 {
            break;
        }
        sum += k;
    }
    if ON {
        x.store(0, sum);
        return;
    }
    x.store(1, sum);
}

#[tile::func]
fn written_out(x: &mut [i64]) {
    let sum = x.load(0) + 0 + 2;
    x.store(0, sum);
}

#[test]
fn compile_time_control_flow_leaves_no_trace() {
    let ops = |kernel: Kernel| Vec::from_iter(kernel.insts.iter().map(|(_, inst)| inst.op.clone()));
    let got = ops(traced(|| decided::<tile::__rt::Bool<true>>(&mut x())));
    assert_eq!(got, ops(traced(|| written_out(&mut x()))));
}

#[tile::func]
fn skipping(x: &mut [i64]) {
    let mut sum = x.load(0);
    for i in 0..x.len() {
        if i == 3 {
            continue;
        }
        sum += i;
    }
    while sum > 9 {
        sum /= 2;
    }
    x.store(0, sum);
}

#[test]
fn continue_and_while_need_one_branch_and_no_flag() {
    let want = [("for", 1), ("if", 1), ("while", 1), ("if", 1)];
    assert_eq!(outline(&traced(|| skipping(&mut x()))), want);
}

#[tile::func]
fn long<const STEPS: usize>(x: &mut [i64]) {
    let mut sum = x.load(0);
    for _ in unroll(0..STEPS) {
        for i in 0..sum {
            if i > sum {
                break;
            }
            sum -= i;
        }
    }
    x.store(0, sum);
}

#[test]
fn the_ir_grows_linearly() {
    let sizes = [
        traced(|| long::<Size<0>>(&mut x())),
        traced(|| long::<Size<1>>(&mut x())),
        traced(|| long::<Size<500>>(&mut x())),
    ];
    let [empty, one, many] = sizes.map(|kernel| kernel.values.len());
    assert!(many - empty <= 500 * (one - empty), "{empty}, {one} and {many} values");
}

#[tile::func]
fn located<N: Dim>(x: &mut [i64]) {
    let mut top = x.load(N::tile::<8>(0).index()).amax::<0>();
    for _ in N::tiles::<8>() {
        top = if 3 < top { 1 - top } else { (top as f32).exp() as i64 };
    }
    x.store(0, top);
}

#[test]
fn every_instruction_has_its_line() {
    let kernel = traced(|| located::<tile::__rt::Param<0>>(&mut x()));
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        let line = kernel.source_line(inst.loc).unwrap().trim();
        let start = match inst.op.name() {
            "load" | "arange" | "reduce" | "max" => "let mut top",
            "for" | "extent" => "for _",
            "if" | "lt" | "sub" | "exp" | "cast" => "top = if",
            "store" => "x.store",
            _ => "",
        };
        assert!(line.starts_with(start), "{:?} is on `{line}`", inst.op);
        assert!(kernel.place(inst.loc).unwrap().starts_with("tests/language/structure.rs:"));
    });
    let (_, file) = kernel.files.iter().next().unwrap();
    assert!(file.functions[0].1.starts_with("fn located<N: Dim>(x: &mut [i64]) {\n"));
}

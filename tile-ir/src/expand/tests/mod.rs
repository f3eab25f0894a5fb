//! Runs kernels in the interpreter before and after expansion.

mod functions;
mod small_floats;

use super::{Native, expand};
use crate::interpret::{Interpreter, Launch, TensorArg};
use crate::*;

const TILE: usize = 1024;

/// A kernel that applies `body` to the elements of its inputs.
fn elementwise(inputs: &[ElemType], body: impl FnOnce(&mut Builder, &[Value]) -> Value) -> Kernel {
    let mut b = Builder::new(Kernel::new(Signature { name: "test".into(), ..Default::default() }));
    let axis = Extent::Dim(b.kernel.signature.dims.push("N".into()));
    let tensor = |b: &mut Builder, elem, mutable| {
        let tensors = &mut b.kernel.signature.tensors;
        let name = format!("t{}", tensors.len());
        tensors.push(TensorParam { name, elem, axes: vec![axis], mutable })
    };
    let (program, side) = (b.op(Op::ProgramId(0), &[]), b.index(TILE as i64));
    let (start, offsets) = (b.binary(BinaryOp::Mul, program, side), b.positions(&[TILE], 0));
    let (index, all) = (b.binary(BinaryOp::Add, start, offsets), b.int(ElemType::Bool, 1));
    let load = |&elem| {
        let (input, fill) = (tensor(&mut b, elem, false), b.int(elem, 0));
        b.op(Op::Load(input), &[index, all, fill])
    };
    let loaded: Vec<Value> = inputs.iter().map(load).collect();
    let result = body(&mut b, &loaded);
    let elem = b.kernel.elem(result);
    let output = tensor(&mut b, elem, true);
    b.push(Op::Store(output), &[index, all, result], &[]);
    b.finish("test").unwrap()
}

/// Expands a kernel, and checks that only what the pass promises is left.
fn expanded(kernel: &Kernel, native: Native) -> Kernel {
    let kernel = expand(kernel, native).unwrap();
    verify(&kernel).unwrap();
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        let elems = || inst.args.iter().chain(&inst.results).map(|&value| kernel.elem(value));
        let allowed = match inst.op {
            Op::Math { .. } => false,
            Op::Cast(_) if elems().any(|elem| elem == ElemType::F32) => {
                elems().all(|elem| match elem {
                    ElemType::BF16 => native.bf16,
                    ElemType::E4M3 | ElemType::E5M2 => native.fp8,
                    _ => true,
                })
            }
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Fma | Op::Cast(_) => {
                !elems().any(ElemType::is_small_float)
            }
            _ => true,
        };
        assert!(allowed, "{:?} remains on {:?}", inst.op, elems().collect::<Vec<_>>());
    });
    kernel
}

/// What an [`elementwise`] kernel gives for inputs with these bits.
fn run(kernel: &Kernel, inputs: &[Vec<u64>]) -> Vec<Constant> {
    let len = inputs[0].len();
    let mut memory = [inputs, &[vec![0; len]]].concat();
    let elems: Vec<ElemType> =
        kernel.signature.tensors.iter().map(|(_, param)| param.elem).collect();
    // Each element is the low part of its own little-endian word.
    let tensor = |(words, elem): (&mut Vec<u64>, &ElemType)| TensorArg {
        address: words.as_mut_ptr().cast(),
        strides: [8 / elem.bytes() as i64; MAX_RANK],
    };
    let launch = Launch {
        grid: [len.div_ceil(TILE) as u64, 1, 1],
        programs: None,
        extents: &[len as i64],
        scalars: &[],
        tensors: &memory.iter_mut().zip(&elems).map(tensor).collect::<Vec<_>>(),
    };
    // SAFETY: each tensor is a vector of `len` words that outlives the call.
    unsafe { Interpreter::new(kernel).unwrap().run(&launch) }.unwrap();
    let results = &memory[inputs.len()];
    results.iter().map(|&bits| Constant::from_bits(elems[inputs.len()], bits)).collect()
}

/// Well-mixed bits, from SplitMix64.
fn random(index: u64) -> u64 {
    let mix = |x: u64, shift, factor| (x ^ x >> shift as u32).wrapping_mul(factor);
    let state = (index + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    mix(mix(mix(state, 30, 0xBF58_476D_1CE4_E5B9), 27, 0x94D0_49BB_1331_11EB), 31, 1)
}

#[test]
fn regions_are_expanded_too() {
    let kernel = elementwise(&[ElemType::BF16], |b, args| {
        let largest = b.reduce(BinaryOp::Max, args[0], 0);
        let region = b.region(&[Type::scalar(ElemType::BF16)], |b, params| {
            b.push(Op::Math { op: MathOp::Sqrt, fast: false }, params, &[])
        });
        b.push(Op::Map, &[largest], &[region])[0]
    });
    let inputs = [4.0, 81.0, 9.0].map(|x| Constant::float(ElemType::BF16, x).bits);
    let results = run(&expanded(&kernel, Native::default()), &[inputs.to_vec()]);
    assert_eq!(results, [Constant::float(ElemType::BF16, 9.0); 3]);
}

#[test]
fn a_fast_quotient_takes_one_reciprocal_for_a_broadcast_divisor() {
    let kernel = elementwise(&[ElemType::F32], |b, args| {
        let total = b.reduce(BinaryOp::Add, args[0], 0);
        let total = b.broadcast(total, &[TILE]);
        b.op(Op::Math { op: MathOp::Div, fast: true }, &[args[0], total])
    });
    let kernel = expanded(&kernel, Native::default());
    let mut reciprocals = Vec::new();
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        if inst.op == Op::Approx(ApproxOp::Recip) {
            reciprocals.push(kernel.ty(inst.results[0]).count());
        }
    });
    assert_eq!(reciprocals, [1]);
}

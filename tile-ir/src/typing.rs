//! The typing rules: what each operation takes, and the types that it then gives.

use crate::kernel::{Kernel, MAX_RANK, RegionId, TensorId, Value};
use crate::op::{AtomicOp, BinaryOp, GradientOp, Op, OverhangOp, Precision, UnaryOp};
use crate::scheduled::ScheduledOp;
use crate::types::ElemType::{self, *};
use crate::types::{Shape, Type};

type Checked<T> = Result<T, String>;

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}

/// The types that an instruction gives, or which rule it breaks. The ids must exist in `kernel`.
pub fn result_types(
    kernel: &Kernel,
    op: &Op,
    args: &[Value],
    regions: &[RegionId],
) -> Checked<Vec<Type>> {
    let wanted = match op {
        Op::If => 2,
        Op::For | Op::While => 1,
        _ => usize::from(op.has_scalar_region()),
    };
    require!(regions.len() == wanted, "expected {wanted} regions, found {}", regions.len());
    let args: Vec<&Type> = args.iter().map(|&arg| kernel.ty(arg)).collect();
    let results = if wanted > 0 {
        with_regions(kernel, op, &args, regions)?
    } else if let Some(tensor) = op.tensor() {
        access(kernel, op, tensor, &args)?
    } else if let Op::Scheduled(op) = op {
        scheduled(op, &args)?
    } else if op.has_effect() {
        effect(op, &args).map(|()| Vec::new())?
    } else if op.is_elementwise() {
        vec![Type { elem: elementwise(op, &args)?, shape: broadcast(&args)? }]
    } else if args.is_empty() {
        vec![source(kernel, op)?]
    } else {
        vec![rearranged(op, &args)?]
    };
    for ty in &results {
        require!(!ty.shape.contains(&0), "a tile cannot have a size of 0, as {ty} has");
        require!(
            ty.shape.len() <= MAX_RANK,
            "a tile has at most {MAX_RANK} axes, and {ty} has more"
        );
    }
    Ok(results)
}

fn operands<'a, const N: usize>(args: &[&'a Type]) -> Checked<[&'a Type; N]> {
    args.try_into().map_err(|_| format!("expected {N} operands, found {}", args.len()))
}

fn broadcast(args: &[&Type]) -> Checked<Shape> {
    let mut shape = Shape::new();
    for arg in args.iter().filter(|arg| !arg.is_scalar()) {
        if shape.is_empty() {
            shape = arg.shape.clone();
        }
        let agree = shape.iter().zip(&arg.shape).all(|(&a, &b)| a == b || a == 1 || b == 1);
        require!(
            agree && shape.len() == arg.shape.len(),
            "shapes {shape:?} and {:?} do not broadcast",
            arg.shape
        );
        shape.iter_mut().zip(&arg.shape).for_each(|(side, &other)| *side = other.max(*side));
    }
    Ok(shape)
}

fn fits(arg: &Type, shape: &[usize]) -> Checked<()> {
    let common = broadcast(&[arg, &Type::new(arg.elem, shape)])?;
    require!(common[..] == *shape, "shape {:?} does not broadcast to {shape:?}", arg.shape);
    Ok(())
}

/// The one element type of `count` operands, which must be of a class.
fn common(args: &[&Type], count: usize, class: impl Fn(ElemType) -> bool) -> Checked<ElemType> {
    require!(args.len() == count, "expected {count} operands, found {}", args.len());
    let elem = args[0].elem;
    if let Some(other) = args.iter().find(|arg| arg.elem != elem) {
        return Err(format!("the operands are {elem} and {}", other.elem));
    }
    require!(class(elem), "this operation does not take {elem}");
    Ok(elem)
}

fn source(kernel: &Kernel, op: &Op) -> Checked<Type> {
    let signature = &kernel.signature;
    Ok(match *op {
        Op::Const(constant) => Type::scalar(constant.elem),
        Op::Param(id) => {
            Type::scalar(signature.scalars.get(id).ok_or("no such scalar parameter")?.elem)
        }
        Op::Extent(id) => {
            signature.dims.get(id).map(|_| Type::scalar(I64)).ok_or("no such extent")?
        }
        Op::ProgramId(axis) | Op::NumPrograms(axis) => {
            require!(axis < 3, "a grid has axes 0, 1 and 2, and no axis {axis}");
            Type::scalar(I64)
        }
        Op::Arange(side) => Type::new(I64, &[side]),
        _ => return Err("expected operands, found none".into()),
    })
}

fn elementwise(op: &Op, args: &[&Type]) -> Checked<ElemType> {
    use {BinaryOp::*, UnaryOp::*};
    let (any, number, logical) = (|_| true, |elem| elem != Bool, |elem: ElemType| !elem.is_float());
    match *op {
        Op::Unary(Neg | Abs) => common(args, 1, number),
        Op::Unary(Not) => common(args, 1, logical),
        Op::Unary(CountOnes | LeadingZeros) => common(args, 1, ElemType::is_int),
        Op::Unary(Sqrt | Floor | Ceil | Trunc | RoundEven) => common(args, 1, ElemType::is_float),
        Op::Binary(Add | Sub | Mul | Div | Min | Max) => common(args, 2, number),
        Op::Binary(Rem | MulHigh | Shl | Shr) => common(args, 2, ElemType::is_int),
        Op::Binary(And | Or | Xor) => common(args, 2, logical),
        Op::Binary(CopySign) => common(args, 2, ElemType::is_float),
        Op::Compare(_) => common(args, 2, any).map(|_| Bool),
        Op::Fma => common(args, 3, ElemType::is_float),
        Op::Math { op, .. } => common(args, op.arity(), ElemType::is_float),
        Op::Approx(_) => common(args, 1, |elem| elem == F32),
        Op::Select => {
            let [condition, a, b] = operands(args)?;
            require!(condition.elem == Bool, "the condition is {condition}, not bool");
            common(&[a, b], 2, any)
        }
        Op::Cast(to) => common(args, 1, any).map(|_| to),
        Op::Bitcast(to) => {
            common(args, 1, |from| from.bytes() == to.bytes() && number(from) && number(to))
                .map(|_| to)
        }
        _ => Err("not an element-wise operation".into()),
    }
}

fn side(x: &Type, axis: usize) -> Checked<usize> {
    x.shape.get(axis).copied().ok_or_else(|| format!("{x} has no axis {axis}"))
}

fn with_side(x: &Type, axis: usize, len: usize) -> Checked<Type> {
    side(x, axis)?;
    let mut ty = x.clone();
    ty.shape[axis] = len;
    Ok(ty)
}

fn rearranged(op: &Op, args: &[&Type]) -> Checked<Type> {
    match *op {
        Op::Broadcast(ref shape) => {
            let [x] = operands(args)?;
            fits(x, shape).map(|()| Type::new(x.elem, shape))
        }
        Op::Reshape(ref shape) => {
            let [x] = operands(args)?;
            let ty = Type::new(x.elem, shape);
            require!(
                x.count() == ty.count(),
                "{x} has {} elements, and {ty} has {}",
                x.count(),
                ty.count()
            );
            Ok(ty)
        }
        Op::Permute(ref order) => {
            let [x] = operands(args)?;
            let complete =
                order.len() == x.shape.len() && (0..order.len()).all(|axis| order.contains(&axis));
            require!(complete, "{order:?} does not name each axis of {x} once");
            Ok(Type { elem: x.elem, shape: order.iter().map(|&axis| x.shape[axis]).collect() })
        }
        Op::Slice { axis, start, len } => {
            let [x] = operands(args)?;
            let end = start.saturating_add(len);
            require!(
                end <= side(x, axis)?,
                "positions {start}..{end} lie outside axis {axis} of {x}"
            );
            with_side(x, axis, len)
        }
        Op::Concat { axis } => {
            let [a, b] = operands(args)?;
            require!(
                with_side(a, axis, 1)? == with_side(b, axis, 1)?,
                "{a} and {b} differ beyond axis {axis}"
            );
            with_side(a, axis, a.shape[axis].saturating_add(b.shape[axis]))
        }
        Op::Gather { axis } => {
            let [x, index] = operands(args)?;
            require!(index.elem == I64, "the index is {index}, not i64");
            let ty = with_side(x, axis, side(index, axis)?)?;
            fits(index, &ty.shape).map(|()| ty)
        }
        Op::Scatter { axis, add } => {
            let [base, index, x] = operands(args)?;
            require!(
                *index == Type::new(I64, &x.shape),
                "the index is {index}, and the values are {x}"
            );
            require!(
                with_side(base, axis, 1)? == with_side(x, axis, 1)?,
                "{base} and {x} differ beyond axis {axis}"
            );
            require!(
                !add || x.elem.bytes() >= 4,
                "a scatter adds only 32- and 64-bit types, not {}",
                x.elem
            );
            Ok(base.clone())
        }
        Op::Overhang { op, axis } => {
            let x = match op {
                OverhangOp::Mark | OverhangOp::Write => {
                    let [x, index, extent] = operands(args)?;
                    let is_span = index.elem == I64 && index.shape.len() == 1;
                    require!(
                        is_span && *extent == Type::scalar(I64),
                        "{index} and {extent} are no span"
                    );
                    x
                }
                OverhangOp::Refuse => operands::<1>(args)?[0],
                _ => {
                    let [x, other] = operands(args)?;
                    require!(
                        op == OverhangOp::Like || other.elem == x.elem,
                        "{other} cannot fill {x}"
                    );
                    fits(other, &x.shape).map(|()| x)?
                }
            };
            if op != OverhangOp::Like {
                side(x, axis)?;
            }
            Ok(x.clone())
        }
        Op::Gradient(GradientOp::Stop | GradientOp::Seed) => operands(args).map(|[x]| x.clone()),
        Op::Gradient(GradientOp::Through) => {
            let [path, x] = operands(args)?;
            require!(path == x, "{path} cannot take the gradient of {x}");
            Ok(x.clone())
        }
        Op::Gradient(GradientOp::Rule) => {
            let [y, seed, x, dx] = operands(args)?;
            require!(y == seed && x == dx, "{seed} and {dx} are no gradients of {y} and {x}");
            Ok(y.clone())
        }
        Op::Tickets => {
            let [first, index] = operands(args)?;
            let is_line = |ty: &Type, elem| ty.elem == elem && ty.shape.len() == 1;
            require!(
                is_line(first, I32) && is_line(index, I64),
                "tickets take a line of i32 and one of i64, not {first} and {index}"
            );
            Ok(Type::new(I32, &index.shape))
        }
        Op::Dequantize => {
            let [x, scales] = operands(args)?;
            dequantized(x, scales)
        }
        Op::Dot(Precision::Scaled) => {
            let [a, b, acc, a_scales, b_scales] = operands(args)?;
            let turned = Type::new(b.elem, &Vec::from_iter(b.shape.iter().rev().copied()));
            let (left, right) = (dequantized(a, a_scales)?, dequantized(&turned, b_scales)?);
            let ty = Type::new(F32, &[left.shape[0], right.shape[0]]);
            require!(left.shape[1] == right.shape[1], "{a} and {b} have no matrix product");
            require!(*acc == ty, "the accumulator is {acc}, and the product is {ty}");
            Ok(ty)
        }
        Op::Dot(precision) => {
            let [a, b, acc] = operands(args)?;
            let is_mixed =
                matches!((a.elem, b.elem), (E4M3, E5M2) | (E5M2, E4M3) | (I8, U8) | (U8, I8));
            let elem = common(&[a, if is_mixed { a } else { b }], 2, |elem| match precision {
                Precision::Exact => elem.accumulator().is_some(),
                Precision::Tf32 => elem == F32,
                Precision::FastSum | Precision::Scaled => matches!(elem, E4M3 | E5M2),
            })?;
            let shape = match (&a.shape[..], &b.shape[..]) {
                (&[m, k], &[depth, n]) if k == depth => vec![m, n],
                (&[batch, m, k], &[other, depth, n]) if (batch, k) == (other, depth) => {
                    vec![batch, m, n]
                }
                _ => return Err(format!("{a} and {b} have no matrix product")),
            };
            let ty = Type::new(elem.accumulator().unwrap_or(elem), &shape);
            require!(*acc == ty, "the accumulator is {acc}, and the product is {ty}");
            Ok(ty)
        }
        _ => Err(format!("expected no operands, found {}", args.len())),
    }
}

fn dequantized(x: &Type, scales: &Type) -> Checked<Type> {
    let is_known = matches!((x.elem, scales.elem), (U8 | E4M3 | E5M2, U8) | (U8, E4M3));
    let per_byte = if x.elem == U8 { 2 } else { 1 };
    match (&x.shape[..], &scales.shape[..]) {
        (&[rows, bytes], &[other, blocks])
            if is_known && rows == other && (bytes * per_byte).is_multiple_of(blocks) =>
        {
            Ok(Type::new(BF16, &[rows, bytes * per_byte]))
        }
        _ => Err(format!("{scales} cannot scale the blocks of {x}")),
    }
}

/// It bounds the code that a prefetch becomes.
const MAX_PREFETCH: usize = 1 << 16;

fn access(kernel: &Kernel, op: &Op, tensor: TensorId, args: &[&Type]) -> Checked<Vec<Type>> {
    let tensor = kernel.signature.tensors.get(tensor).ok_or("no such tensor")?;
    let (name, elem, rank) = (&tensor.name, tensor.elem, tensor.axes.len());
    let (values, writes, gives) = match *op {
        Op::Atomic { op, .. } => {
            require!(elem.bytes() >= 2, "atomics take types of 16 bits and more, not {elem}");
            let bitwise = matches!(op, AtomicOp::And | AtomicOp::Or | AtomicOp::Xor);
            require!(
                !bitwise || elem.is_int(),
                "atomic `{}` takes integers, not {elem}",
                op.name()
            );
            (op.arity(), op != AtomicOp::Load, op != AtomicOp::Store)
        }
        Op::Store(_) | Op::TmaStore(_) | Op::TmaAdd(_) => (1, true, false),
        Op::AsyncCopy { .. } => (1, false, false),
        Op::Prefetch { len, .. } => {
            require!(rank > 0, "`{name}` has no axis to prefetch along");
            require!(len <= MAX_PREFETCH, "a prefetch takes at most {MAX_PREFETCH} elements");
            require!(args.iter().all(|arg| arg.is_scalar()), "a prefetch takes scalars");
            (0, false, false)
        }
        _ => (1, false, true),
    };
    require!(
        args.len() == rank + 1 + values,
        "expected {} operands, found {}",
        rank + 1 + values,
        args.len()
    );
    require!(tensor.mutable || !writes, "`{name}` is not mutable");
    require!(args[..rank].iter().all(|index| index.elem == I64), "an index is not i64");
    require!(args[rank].elem == Bool, "the mask is {}, not bool", args[rank]);
    let shape = broadcast(&args[..=rank])?;
    for value in &args[rank + 1..] {
        require!(value.elem == elem, "`{name}` holds {elem}, not {}", value.elem);
        fits(value, &shape)?;
    }
    Ok(Vec::from_iter(gives.then_some(Type { elem, shape })))
}

fn scheduled(op: &ScheduledOp, args: &[&Type]) -> Checked<Vec<Type>> {
    Ok(match op {
        ScheduledOp::View { ty, .. } => operands::<0>(args).map(|[]| vec![ty.clone()])?,
        &ScheduledOp::ToShared { axis } => {
            let [x] = operands(args)?;
            side(x, axis).map(|_| vec![x.clone()])?
        }
        ScheduledOp::FromShared => operands(args).map(|[x]| vec![x.clone()])?,
        _ => operands::<0>(args).map(|[]| Vec::new())?,
    })
}

fn effect(op: &Op, args: &[&Type]) -> Checked<()> {
    match op {
        Op::Print { pieces } => {
            require!(
                pieces.len() == args.len() + 1,
                "{} pieces of text for {} operands",
                pieces.len(),
                args.len()
            );
            Ok(())
        }
        Op::Assert { .. } => common(args, 1, |elem| elem == Bool).map(drop),
        _ => operands::<0>(args).map(drop),
    }
}

fn with_regions(
    kernel: &Kernel,
    op: &Op,
    args: &[&Type],
    regions: &[RegionId],
) -> Checked<Vec<Type>> {
    let types =
        |values: &[Value]| values.iter().map(|&value| kernel.ty(value).clone()).collect::<Vec<_>>();
    let list = |types: &[Type]| types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
    let expect = |region: RegionId, params: &[Type], yields: &[Type]| {
        let (takes, gives) =
            (types(&kernel.regions[region].params), types(&kernel.regions[region].yields));
        require!(takes == params, "the region takes ({}), not ({})", list(&takes), list(params));
        require!(gives == yields, "the region yields ({}), not ({})", list(&gives), list(yields));
        Ok(())
    };
    let owned: Vec<Type> = args.iter().map(|&arg| arg.clone()).collect();
    let scalars: Vec<Type> = args.iter().map(|arg| Type::scalar(arg.elem)).collect();
    let yields = types(&kernel.regions[regions[0]].yields);
    match *op {
        Op::If => {
            require!(
                owned == [Type::scalar(Bool)],
                "the condition is ({}), not one bool",
                list(&owned)
            );
            regions.iter().try_for_each(|&region| expect(region, &[], &yields)).map(|()| yields)
        }
        Op::For => {
            require!(
                owned.starts_with(&vec![Type::scalar(I64); 3]),
                "start, end and step must be i64 scalars"
            );
            expect(regions[0], &owned[2..], &owned[3..]).map(|()| yields)
        }
        Op::While => expect(regions[0], &owned, &[&[Type::scalar(Bool)], &owned[..]].concat())
            .map(|()| owned),
        Op::Reduce { axis, .. } | Op::Scan { axis, .. } => {
            let first = args.first().ok_or("expected operands, found none")?;
            require!(
                args.iter().all(|arg| arg.shape == first.shape),
                "the shapes of ({}) differ",
                list(&owned)
            );
            expect(regions[0], &[&scalars[..], &scalars[..]].concat(), &scalars)?;
            let len = if matches!(op, Op::Scan { .. }) { side(first, axis)? } else { 1 };
            args.iter().map(|arg| with_side(arg, axis, len)).collect()
        }
        _ => {
            let results: Vec<Type> = yields.iter().map(|ty| Type::scalar(ty.elem)).collect();
            require!(!results.is_empty(), "the region yields nothing");
            expect(regions[0], &scalars, &results)?;
            let shape = broadcast(args)?;
            Ok(results.iter().map(|ty| Type::new(ty.elem, &shape)).collect())
        }
    }
}

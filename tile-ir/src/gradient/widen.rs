//! The same kernel in `f64` throughout, where finite differences can test a gradient.

use crate::*;

/// Makes every float of a kernel an `f64`: its tensors, its scalars and its values.
pub fn widen(kernel: &Kernel) -> Result<Kernel> {
    let mut r = Rewriter::new(kernel);
    let new = &mut r.b.kernel;
    new.fast_math = false;
    for (id, tensor) in kernel.signature.tensors.iter() {
        new.signature.tensors[id].elem = widest(tensor.elem);
    }
    for (id, scalar) in kernel.signature.scalars.iter() {
        new.signature.scalars[id].elem = widest(scalar.elem);
    }
    r.inline(Kernel::BODY, &[], &mut |r, inst, args| Some(widened(r, inst, args)));
    r.b.finish("widen")
}

fn widest(elem: ElemType) -> ElemType {
    if elem.is_float() { ElemType::F64 } else { elem }
}

fn widened(r: &mut Rewriter, inst: &Inst, args: &[Value]) -> Values {
    let (old, math) = (r.old, |op| Op::Math { op, fast: false });
    let op = match inst.op {
        Op::Const(constant) => {
            Op::Const(constant.as_float().map_or(constant, |it| Constant::float(ElemType::F64, it)))
        }
        Op::Cast(to) => Op::Cast(widest(to)),
        Op::Math { op, .. } => math(op),
        Op::Dot(_) => Op::Dot(Precision::Exact),
        Op::Gradient(GradientOp::Through) => return args[..1].into(),
        // These work on the formats themselves.
        Op::Bitcast(_) | Op::Dequantize | Op::Approx(_) => {
            let narrow = Values::from_iter(
                args.iter().zip(&inst.args).map(|(&new, &was)| r.b.cast(new, old.elem(was))),
            );
            let result = r.b.op(inst.op.clone(), &narrow);
            return Values::from_elem(r.b.cast(result, widest(r.b.kernel.elem(result))), 1);
        }
        _ => inst.op.clone(),
    };
    let mut region = |&region: &RegionId| {
        let types = old.regions[region]
            .params
            .iter()
            .map(|&it| Type::new(widest(old.elem(it)), old.shape(it)));
        let params = r.b.open(&Vec::from_iter(types));
        let yields = r.inline(region, &params, &mut |r, inst, args| Some(widened(r, inst, args)));
        r.b.close(&yields)
    };
    let regions = Vec::from_iter(inst.regions.iter().map(&mut region));
    r.b.loc = inst.loc;
    r.b.push(op, args, &regions)
}

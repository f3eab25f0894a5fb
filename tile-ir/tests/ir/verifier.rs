use crate::kernel;
use tile_ir::*;

#[test]
fn broken_structure_is_refused() {
    let good = kernel(
        "kernel k { %c = const bool true; if %c { %a = not %c } { %b = not %c }; %d = not %c }",
    );
    let [constant, branch, last] = good.regions[Kernel::BODY].insts[..] else { panic!() };
    let inner = good.insts[good.regions[good.insts[branch].regions[0]].insts[0]].results[0];
    let refused = |want: &str, damage: &dyn Fn(&mut Kernel)| {
        let mut broken = good.clone();
        damage(&mut broken);
        let error = verify(&broken).unwrap_err().to_string();
        assert!(error.contains(want), "{error}");
    };
    refused("used where it is not defined", &|k| k.insts[last].args[0] = inner);
    refused("used where it is not defined", &|k| k.insts[last].args[0] = Value::new(99));
    refused("used where it is not defined", &|k| k.regions[Kernel::BODY].insts.reverse());
    refused("appears twice", &|k| k.regions[Kernel::BODY].insts.push(last));
    refused("no such instruction", &|k| k.regions[Kernel::BODY].insts.push(InstId::new(99)));
    refused("two owners", &|k| k.insts[branch].regions[0] = Kernel::BODY);
    refused("no such region", &|k| k.insts[branch].regions[0] = RegionId::new(99));
    refused("not defined where it says", &|k| k.insts[last].results[0] = inner);
    refused("do not have the types", &|k| k.values[inner].ty.elem = ElemType::I8);
    refused("does not take bool", &|k| k.insts[last].op = Op::Unary(UnaryOp::Neg));
    refused("beyond its type", &|k| {
        k.insts[constant].op = Op::Const(Constant { elem: ElemType::Bool, bits: 2 })
    });
    refused("takes or yields", &|k| k.regions[Kernel::BODY].yields.push(inner));
    refused("no such extent", &|k| k.grid[0] = Some(GridAxis { dim: DimId::new(0), tile: 1 }));
}

#[test]
fn scalar_regions_hold_only_scalar_arithmetic() {
    for (line, want) in [
        ("%y = neg %a", "a scalar region has a tile"),
        ("%y = arange 2", "a scalar region has a tile"),
        ("%y = load t[] if %on, %x", "a memory access or an effect"),
        ("if %on { exit } {}", "a memory access or an effect"),
    ] {
        let text = format!(
            "kernel k tensor t: i64[] {{ %on = const bool true; %a = arange 4; %m = map %a {{ |%x: i64|\n{line}\nyield %x }} }}"
        );
        let error = parse(&text).unwrap_err().to_string();
        assert!(error.starts_with("line 2: ") && error.ends_with(want), "{error}");
    }
}

#[test]
fn size_and_depth_have_limits() {
    let mut b = Builder::new(Kernel::new(Signature::default()));
    b.op(Op::Arange(MAX_TILE_ELEMENTS), &[]);
    verify(&b.kernel).unwrap();
    b.op(Op::Arange(MAX_TILE_ELEMENTS + 1), &[]);
    assert!(matches!(verify(&b.kernel), Err(Error::Limit { needed: 1_048_577, .. })));

    let nested = |depth| {
        let mut b = Builder::new(Kernel::new(Signature::default()));
        let again = b.int(ElemType::Bool, 0);
        (0..depth).for_each(|_| drop(b.open(&[])));
        b.push(Op::Exit, &[], &[]);
        for _ in 0..depth {
            let region = b.close(&[again]);
            b.push(Op::While, &[], &[region]);
        }
        optimize(&b.kernel).and_then(|kernel| crate::launch(&kernel, 1, 0, &[], None))
    };
    nested(MAX_DEPTH).unwrap();
    assert!(matches!(nested(MAX_DEPTH + 1), Err(Error::User { .. })));
}

//! Mistakes, and arrays without elements.

use super::*;
use tile_array::{Sgd, concat, eval, jit, linalg, vmap};

#[test]
fn a_shape_error_names_both_shapes_and_the_line() {
    let (a, b) = (Doubles::ones(&cpu(), &[2, 3]), Doubles::ones(&cpu(), &[4, 5]));
    let here = |line: u32| format!("bad_input.rs:{line}:");
    let cases = [
        (&a + &b, line!()),
        (a.matmul(&b), line!()),
        (concat(&[&a, &b], 0), line!()),
        (a.reshape(&[4, 5]), line!()),
        (a.broadcast_to(b.shape()), line!()),
        (a.conv2d(&b, [1, 1], [0, 0]), line!()),
        (linalg::solve(&a, &b), line!()),
        (Sgd::new(&a, 0.0).step(&a, &b, 0.1), line!()),
    ];
    for (mistake, line) in cases {
        let later = (mistake.t().softmax(1).take(&a.argmax(), 3) * 2.0)
            .cumulative_sum(0)
            .max_pool([1, 1], [1, 1])
            .roll(0, 1);
        let gradient = grad(|x: &Doubles| (x * &later).sum())(&a);
        [&mistake, &later, &gradient]
            .iter()
            .for_each(|it| says(it.to_vec(), &[&here(line), "[2, 3]", "[4, 5]"]));
    }
}

#[test]
fn other_mistakes_name_their_cause() {
    let x = Doubles::ones(&cpu(), &[2, 3]);
    says(x.sum_axis(2).to_vec(), &["has no axis 2"]);
    says(x.sum_axis([1, -1]).to_vec(), &["twice"]);
    says(x.slice_by(0, .., 0).to_vec(), &["step"]);
    says(x.index_axis(1, 3).to_vec(), &["no position 3"]);
    says(x.permute_dims(&[0, 0]).to_vec(), &["each axis"]);
    says(x.item(), &["one element"]);
    says(x.max_pool([3, 1], [1, 1]).to_vec(), &["do not fit"]);
    says(x.pad(&[(usize::MAX, 1)]).to_vec(), &["too large"]);
    says(Doubles::zeros(&cpu(), &[1 << 40, 1 << 40]).to_vec(), &["too large"]);
    says((Array::<u8>::ones(&cpu(), &[1]) + 256).to_vec(), &["256 does not fit u8"]);
    says(Array::from_slice(&cpu(), &[1, 2], &[3]).to_vec(), &["[2]", "[3]"]);
    says(grad(|x: &Doubles| x * 2)(&x).to_vec(), &["one number", "[2, 3]"]);
    says(
        vmap(|(a, b): &(Doubles, Doubles)| a * b)(&(x.clone(), x.t())).to_vec(),
        &["[2, 3]", "[3, 2]"],
    );
    let looks = |x: &Doubles| {
        says(x.to_vec(), &["has no elements until"]);
        x * 2
    };
    assert_eq!(
        (vmap(looks)(&x).sum().item().unwrap(), jit(looks).call(&x).unwrap().sum().item().unwrap()),
        (12.0, 12.0)
    );
}

#[test]
fn devices_do_not_mix() {
    let (a, b) = (
        Doubles::ones(&cpu(), &[2]),
        Doubles::ones(&Device::sim(tile::Target::Sm80).unwrap(), &[2]),
    );
    says((&a + &b).to_vec(), &["on cpu", "sim:sm_80"]);
    says(eval(&[&a, &b]), &["on cpu", "sim:sm_80"]);
}

#[test]
fn an_empty_array_has_the_identities() {
    for dev in devices() {
        let (x, w) = (Doubles::from_slice(&dev, &[], &[0, 3]), noise(&dev, &[3, 2], 1));
        assert_eq!((values(&x.sum_axis(0)), values(&x.prod())), (vec![0.0; 3], vec![1.0]));
        assert!(x.mean().item().unwrap().is_nan());
        says(x.max().to_vec(), &["empty axis"]);
        says(x.argmax_axis(0).to_vec(), &["empty axis"]);
        for empty in [
            x.exp().matmul(&w),
            x.max_axis(1),
            x.softmax(0),
            x.sort(1),
            x.cumulative_sum(0),
            w.slice(0, 2..1),
        ] {
            assert!(empty.to_vec().unwrap().is_empty());
        }
        assert_eq!(values(&x.t().matmul(&x)), [0.0; 9]);
        assert_eq!(values(&concat(&[&x, &w.t()], 0)), values(&w.t()));
        assert_eq!(values(&x.take(&Array::vector(&dev, &[0]), 0)), [0.0; 3]);
        assert_eq!(values(&grad(|w: &Doubles| x.matmul(w).sum())(&w)), [0.0; 6]);
    }
}

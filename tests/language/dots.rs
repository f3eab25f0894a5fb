//! Matrix products of every type.

use crate::bench::*;
use tile::prelude::*;

#[tile::jit]
fn product<
    T: Elem,
    A: Elem + tile::bounds::Accumulates<T>,
    const M: usize,
    const K: usize,
    const N: usize,
>(
    a: &Tensor<T, (M, K)>,
    b: &Tensor<T, (K, N)>,
    c: &mut Tensor<A, (M, N)>,
) {
    c.store((.., ..), c.load((.., ..)).add_dot(a.load((.., ..)), b.load((.., ..))));
}

fn reference(a: &[i32], b: &[i32], [m, k, n]: [usize; 3]) -> Vec<i32> {
    table(m * n, |at| (0..k).map(|l| a[at / n * k + l] * b[l * n + at % n]).sum())
}

fn check<T: Elem, A: tile::bounds::Accumulates<T>>(
    on: &Bench,
    from: fn(f32) -> T,
    sum: fn(i32) -> A,
) {
    for [m, k, n] in [[32, 32, 16], [3, 5, 7]] {
        let [a, b] =
            [(m * k, 3), (k * n, 2)].map(|(len, most)| table(len, |i| noise(len, most)[i].abs()));
        let want = Vec::from_iter(reference(&a, &b, [m, k, n]).into_iter().map(|x| sum(x + 1)));
        let [a, b] = [a, b].map(|all| Vec::from_iter(all.into_iter().map(|x| from(x as f32))));
        let mut c = on.shaped(&vec![sum(1); m * n], [m, n]);
        on.run(product(&on.shaped(&a, [m, k]), &on.shaped(&b, [k, n]), &mut c));
        assert_eq!(c.to_vec().unwrap(), want);
    }
}

#[test]
fn floats_multiply_at_any_size() {
    everywhere(|on| {
        check(on, f16::from_f32, |x| x as f32);
        check(on, bf16::from_f32, |x| x as f32);
        check(on, f8e4m3::from_f32, |x| x as f32);
        check(on, f8e5m2::from_f32, |x| x as f32);
        check(on, |x| x, |x| x as f32);
        check(on, f64::from, f64::from);
    });
}

#[test]
fn bytes_multiply_at_any_size() {
    everywhere(|on| {
        check(on, |x| x as i8, |x| x);
        check(on, |x| x as u8, |x| x);
    });
}

#[test]
fn f64_keeps_its_precision() {
    everywhere(|on| {
        let (a, mut c) = (on.shaped(&[1.0 + 1e-12], [1, 1]), on.shaped(&[0.0f64], [1, 1]));
        on.run(product(&a, &on.shaped(&[2.0f64], [1, 1]), &mut c));
        assert_eq!(c.to_vec().unwrap(), [2.0 + 2e-12]);
    });
}

#[tile::jit]
fn precisions(x: f32, out: &mut Tensor<f32, shape![4, 16, 16]>) {
    let identity = (arange::<16>().col() == arange::<16>().row()) as f32;
    let all = identity.zeros_like();
    out.store((0, .., ..), dot(identity * x, identity));
    out.store((1, .., ..), dot_tf32(identity * x, identity));
    out.store((2, .., ..), dot((all + 2) as bf16, (all + 3) as bf16));
    out.store((3, .., ..), dot_fast_sum((all + 2) as f8e4m3, (all + 3) as f8e4m3));
}

#[test]
fn f32_is_exact_unless_tf32_is_named() {
    let (x, rounded) = (1.0 + 3.0 / 4096.0, 1.0 + 1.0 / 1024.0);
    let diagonal = |x: f32| table(256, |i| if i % 17 == 0 { x } else { 0.0 });
    let want = [diagonal(x), diagonal(rounded), vec![96.0; 512]].concat();
    everywhere(|on| {
        assert_eq!(on.shaped_output([4, 16, 16], |out| on.run(precisions(x, out))), want)
    });
}

#[tile::jit]
fn batches(a: &[i32], b: &[i32], out: &mut [f32]) {
    let a = (a.load(arange::<512>()) as f16).reshape::<shape![2, 16, 16]>();
    let b = (b.load(arange::<256>()) as f16).reshape::<shape![2, 16, 8]>();
    put(out, 0, dot(a, b));
    let (row, matrix) = (a.slice::<0, 1>(0).slice::<1, 1>(0), b.slice::<0, 1>(0));
    put(out, 256, dot(row.squeeze::<0>(), matrix.squeeze::<0>()));
}

#[test]
fn a_dot_takes_a_batch_and_a_side_of_one() {
    let (a, b) = (noise(512, 4), noise(256, 3));
    let [first, second] = [0, 1].map(|at| reference(&a[at * 256..], &b[at * 128..], [16, 16, 8]));
    let want =
        Vec::from_iter([&first[..], &second, &first[..8]].concat().into_iter().map(|x| x as f32));
    everywhere(|on| {
        assert_eq!(on.output(264, |out| on.run(batches(&on.up(&a), &on.up(&b), out))), want)
    });
}

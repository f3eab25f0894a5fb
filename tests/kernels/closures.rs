//! Closures on each element that load, store and use atomics.

use crate::ptxas::Assembler;
use tile::prelude::*;

/// Tiles that leave threads with copies, that need padding, and that give each thread several elements.
const SIDES: [usize; 3] = [16, 100, 256];

#[tile::jit]
fn ranks<N: Dim, const B: usize>(
    sorted: &[f16],
    x: &Tensor<f16, (N,)>,
    out: &mut Tensor<i64, (N,)>,
    visits: &mut [i32],
) {
    let n = N::program_tile::<B>(0);
    let found = x.load(n).map_elementwise(|x| {
        let (mut low, mut high) = (scalar(0i64), sorted.len() as i64);
        while low < high {
            let middle = (low + high) / 2;
            if sorted.load(middle) < x { low = middle + 1 } else { high = middle }
        }
        visits.atomic_add(low, 1, Ordering::Relaxed);
        low
    });
    out.store(n, found);
}

#[test]
fn a_search_runs_once_for_each_element_that_is_present() -> tile::Result<()> {
    let number = |it: usize| f16::from_f32(it as f32);
    let (sorted, x) = (Vec::from_iter((0..37).map(|at| at * 3)), (0..333).map(|at| at * 7 % 120));
    let want = Vec::from_iter(x.clone().map(|x| sorted.partition_point(|&it| it < x) as i64));
    let counts = (0..38).map(|rank| want.iter().filter(|&&it| it == rank).count() as i32);
    for dev in &Device::for_tests()? {
        let sorted = dev.upload(&Vec::from_iter(sorted.iter().copied().map(number)), [37])?;
        let x = dev.upload(&Vec::from_iter(x.clone().map(number)), [333])?;
        // The longer table does not fit shared memory.
        for (side, len) in SIDES.into_iter().zip([38, 5000, 38]) {
            let (mut out, mut visits) = (dev.zeros([333])?, dev.zeros([len])?);
            ranks(&sorted, &x, &mut out, &mut visits, side).launch(dev)?;
            assert_eq!(out.to_vec()?, want, "{side} on {dev}");
            assert_eq!(visits.to_vec()?[..38], Vec::from_iter(counts.clone()), "{side} on {dev}");
        }
    }
    Ok(())
}

#[tile::func]
fn root(parents: &[i32], mut node: i32) -> Scalar<i32> {
    loop {
        let parent = parents.atomic_load(node, Ordering::Relaxed);
        if parent == node {
            return node;
        }
        node = parent;
    }
}

#[tile::jit]
fn unite<E: Dim, const B: usize>(edges: &Tensor<i32, shape![2, E]>, parents: &mut [i32]) {
    let e = E::program_tile::<B>(0);
    (edges.load((0, e)), edges.load((1, e))).map_elementwise(|(mut a, mut b)| {
        loop {
            (a, b) = (root(parents, a), root(parents, b));
            let (low, high) = (a.min(b), a.max(b));
            if parents.atomic_compare_exchange(high, high, low, Ordering::Relaxed) == high {
                break;
            }
        }
    });
}

#[test]
fn union_find_joins_the_components() -> tile::Result<()> {
    let ends = [0, 5].map(|step| Vec::from_iter((0..295).map(|at| at * 13 % 295 + step))).concat();
    for dev in &Device::for_tests()? {
        for side in SIDES {
            let mut parents = dev.upload(&Vec::from_iter(0..300), [300])?;
            unite(&dev.upload(&ends, [2, 295])?, &mut parents, side).launch(dev)?;
            let parents = parents.to_vec()?;
            let root = |node| (0..300).fold(node, |node: i32, _| parents[node as usize]);
            assert!((0..300).all(|node| root(node) == node % 5), "{side} on {dev}");
        }
    }
    let kernel = unite(&placeholder([2, 64]), &mut placeholder([64]), 128).compile(Target::Sm90)?;
    assert!(!kernel.ptx().contains("bar.") && !kernel.ptx().contains("vote"), "{}", kernel.ptx());
    Assembler::find().inspect(|ptxas| ptxas.assemble(&kernel, true).unwrap());
    Ok(())
}

#[tile::jit(grid = 2)]
fn locked_sums<const B: usize>(locks: &mut [i32], sums: &mut [i64]) {
    arange::<B>().map_elementwise(|at| {
        while locks.atomic_swap(at % 3, 1, Ordering::Acquire) == 1 {}
        sums.store(at % 3, sums.load(at % 3) + at);
        locks.atomic_store(at % 3, 0, Ordering::Release);
    });
}

#[test]
fn elements_take_a_lock_in_turn() -> tile::Result<()> {
    for dev in &Device::for_tests()? {
        let (mut locks, mut sums) = (dev.zeros([3])?, dev.zeros([3])?);
        locked_sums(&mut locks, &mut sums, 48).launch(dev)?;
        assert_eq!(sums.to_vec()?, [720, 752, 784], "{dev}");
    }
    Ok(())
}

/// Each step reads what other threads wrote in the one before.
#[tile::jit]
fn relay<const B: usize>(x: &mut Tensor<u8, shape![3, B]>, rounds: usize) {
    let each = arange::<B>();
    for _ in 0..rounds {
        x.store((1, each), x.load((0, each)) + 1);
        each.map_elementwise(|at| {
            x.store((2, at), x.load((1, B - 1 - at)) + x.load_or((1, at - B), 2))
        });
        x.store((0, each), x.load((2, (each + 1) % B)));
    }
}

#[test]
fn a_closure_comes_between_the_accesses_around_it() -> tile::Result<()> {
    for dev in &Device::for_tests()? {
        for side in SIDES {
            let mut want = Vec::from_iter((0..side).map(|at| at as u8));
            let mut x = dev.upload(&want.repeat(3), [3, side])?;
            relay(&mut x, 3).launch(dev)?;
            for _ in 0..3 {
                want =
                    (0..side).map(|at| want[side - 1 - (at + 1) % side].wrapping_add(3)).collect();
            }
            assert_eq!(x.to_vec()?[..side], want, "{side} on {dev}");
        }
    }
    Ok(())
}

#[tile::func]
fn mark(seen: &mut Tensor<bool, shape![8, 8]>, row: i64, column: i64) {
    seen.store((row, column), true);
}

/// A closure on a product's elements, between the loop that a producer feeds and the store.
#[tile::jit(grid = 1)]
fn large_products<K: Dim>(
    x: &Tensor<f16, shape![64, K]>,
    seen: &mut Tensor<bool, shape![8, 8]>,
    total: &mut [f64],
    out: &mut Tensor<f32, shape![64, 64]>,
) {
    let mut sum = zeros::<f32, shape![64, 64]>();
    for k in K::tiles::<32>() {
        sum += dot(x.load((.., k)), x.load((.., k)).t());
    }
    let places = arange::<64>().col() * 64 + arange::<64>().row();
    let kept = (sum, places).map_elementwise(|(product, place)| {
        if product < 300.0 {
            return scalar(0.0f32);
        }
        mark(seen, place / 64 - 56, place % 64 - 56);
        total.atomic_add(0, product as f64, Ordering::Relaxed);
        product
    });
    out.store((.., ..), kept);
}

#[test]
fn a_closure_follows_a_product_and_calls_a_function_that_stores() -> tile::Result<()> {
    let x =
        Vec::from_iter((0..64 * 80).map(|at| f16::from_f32(if at / 80 >= 60 { 2.0 } else { 1.0 })));
    let corner = |side: usize| {
        (0..side * side).map(move |at| at / side + 4 >= side && at % side + 4 >= side)
    };
    for dev in Device::for_tests()?
        .into_iter()
        .chain([Device::cpu()?.with_checks(tile::Checks::default())])
    {
        let (mut seen, mut total, mut out) =
            (dev.zeros([8, 8])?, dev.zeros([1])?, dev.zeros([64, 64])?);
        large_products(&dev.upload(&x, [64, 80])?, &mut seen, &mut total, &mut out).launch(&dev)?;
        assert_eq!(
            (seen.to_vec()?, total.to_vec()?),
            (corner(8).collect(), vec![16.0 * 320.0]),
            "{dev}"
        );
        assert!(
            out.to_vec()?.into_iter().eq(corner(64).map(|is| if is { 320.0 } else { 0.0 })),
            "{dev}"
        );
    }
    Ok(())
}

//! Grids that are empty, huge or too large, and offsets past 2^31.

use crate::{add_one, assert_fails, iota, on_each_device};
use tile::ErrorKind::Limit;
use tile::prelude::*;

#[tile::jit(grid = x.len().div_ceil(1024))]
fn fill_sevens(x: &mut [u8]) {
    x.store(program_id(0) * 1024 + arange::<1024>(), 7);
}

#[test]
fn program_id_times_block_size_passes_two_to_the_31() {
    on_each_device(|dev| {
        let (guard, len, last) = (4096, (1 << 31) + 1000, 1 << 21);
        let mut x = dev.zeros([guard + len + guard])?;
        fill_sevens(&mut x.slice_mut(guard..guard + len)).launch_part(dev, last - 1..last + 1)?;
        assert_eq!(x.slice(guard + len - 2024..guard + len).to_vec()?, [7; 2024]);
        assert_eq!(x.slice(..guard).to_vec()?, vec![0; guard]);
        assert_eq!(x.slice(guard + len..).to_vec()?, vec![0; guard]);
        Ok(())
    });
}

#[tile::jit]
fn read_row<R: Dim, C: Dim>(x: &Tensor<u8, (R, C)>, out: &mut [u8], row: usize) {
    out.store(arange::<64>(), x.load((row, C::tile::<64>(0))));
}

#[test]
fn row_times_stride_passes_two_to_the_31() {
    on_each_device(|dev| {
        let row = 524_288;
        let (mut x, mut out) = (dev.zeros([row + 1, 4096])?, dev.zeros([64])?);
        x.slice_mut(row..).copy_from(&[9; 4096])?;
        read_row(&x, &mut out, row).launch(dev)?;
        assert_eq!(out.to_vec()?, [9; 64]);

        let mut out = dev.zeros([64])?;
        read_row(&x.strided([2, 64], [1 << 31, 1])?, &mut out, 1).launch(dev)?;
        assert_eq!(out.to_vec()?, [9; 64]);
        Ok(())
    });
}

#[tile::jit(grid = [x, y, z])]
fn mark_last(out: &mut [i64], x: usize, y: usize, z: usize) {
    if program_id(0) == x - 1 && program_id(1) == y - 1 && program_id(2) == z - 1 {
        out.store(0, num_programs(0) * num_programs(1) * num_programs(2));
    }
}

#[test]
fn an_axis_beyond_its_limit_is_named() {
    on_each_device(|dev| {
        let mut out = dev.zeros([1])?;
        for ([x, y, z], parts) in [
            ([1, 65_536, 1], ["65536 programs on axis 1", "65535"]),
            ([1, 1, 65_536], ["65536 programs on axis 2", "65535"]),
            ([1 << 31, 1, 1], ["2147483648 programs on axis 0", "2147483647"]),
            ([(1 << 32) + 1, 1, 1], ["4294967297 programs on axis 0", "2147483647"]),
        ] {
            assert_fails(mark_last(&mut out, x, y, z).launch(dev), Limit, &parts);
        }
        assert_eq!(out.to_vec()?, [0]);
        mark_last(&mut out, 1, 65_535, 1).launch_part(dev, 65_534..65_535)?;
        assert_eq!(out.to_vec()?, [65_535]);
        Ok(())
    });
}

#[test]
fn two_to_the_32_programs_are_not_an_empty_grid() {
    on_each_device(|dev| {
        let mut out = dev.zeros([1])?;
        let plan = mark_last(&mut out, 65_536, 256, 256).plan(dev)?;
        assert_eq!((plan.grid, plan.programs), ([65_536, 256, 256], 1 << 32));
        let launch = mark_last(&mut out, 65_536, 256, 256).warps(1);
        launch.launch_part(dev, (1 << 32) - 1..1 << 32)?;
        assert_eq!(out.to_vec()?, [1 << 32]);
        Ok(())
    });
}

#[tile::autotune(B = [32, 64])]
#[tile::jit]
fn negate<N: Dim, const B: usize>(x: &mut Tensor<i32, (N,)>) {
    let n = N::program_tile::<B>(0);
    x.store(n, -x.load(n));
}

#[test]
fn an_empty_grid_does_nothing_and_teaches_the_tuner_nothing() {
    on_each_device(|dev| {
        let (x, mut y, mut empty) = (iota(dev, [32])?, dev.zeros([32])?, dev.zeros([0])?);
        add_one(&x, &mut y).launch(dev)?;
        add_one(&x, &mut empty).launch(dev)?;
        assert_eq!(add_one(&x, &mut empty).plan(dev)?.programs, 0);
        assert_eq!(empty.to_vec()?, [0; 0]);
        let mut out = dev.zeros([1])?;
        mark_last(&mut out, 4, 0, 1).launch(dev)?;
        assert_eq!(out.to_vec()?, [0]);

        negate(&mut empty).launch(dev)?;
        let untuned = dev.capture(|| negate(&mut y).launch(dev));
        assert_fails(untuned, tile::ErrorKind::Capture, &["not been tuned"]);
        negate(&mut y).launch(dev)?;
        negate(&mut empty).launch(dev)?;
        assert_eq!(y.to_vec()?, Vec::from_iter((1..33).map(|i| -i)));

        // An empty input still leaves work to do.
        add_one(&empty, &mut y).launch(dev)?;
        assert_eq!(y.to_vec()?, [1; 32]);
        Ok(())
    });
}

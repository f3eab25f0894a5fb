//! ndarray's arrays and views.

use crate::{assert_fails, copy, on_each_device};
use ndarray::{ArcArray2, Array2, array, s};
use tile::prelude::*;
use tile::{ErrorKind, Result};

#[tile::autotune(B = [1, 2, 4])]
#[tile::jit]
fn accumulate<N: Dim, const B: usize>(x: &Tensor<i32, (N,)>, y: &mut Tensor<i32, (N,)>) {
    let n = N::program_tile::<B>(0);
    y.store(n, y.load(n) + x.load(n));
}

#[test]
fn a_tuned_kernel_updates_one_column_from_another() -> Result<()> {
    let (dev, mut table) = (Device::cpu()?, array![[1, 10, 7], [2, 20, 7], [3, 30, 7]]);
    let (x, mut y) = table.multi_slice_mut((s![..;-1, 0], s![.., 1]));
    accumulate(&dev.borrow_ndarray(&x)?, &mut dev.borrow_ndarray_mut(&mut y)?).launch(&dev)?;
    assert_eq!(table, array![[1, 13, 7], [2, 22, 7], [3, 31, 7]]);
    Ok(())
}

#[test]
fn a_shared_array_is_copied_before_it_is_written() -> Result<()> {
    let (dev, row, shared) = (Device::cpu()?, array![1, 2], ArcArray2::zeros((2, 8)));
    let (x, mut y) = (row.broadcast((2, 2)).unwrap(), shared.clone().slice_move(s![.., ..2]));
    copy(&dev.borrow_ndarray(&x)?, &mut dev.borrow_ndarray_mut(&mut y)?).launch(&dev)?;
    assert_eq!((y.to_owned(), shared.sum()), (array![[1, 2], [1, 2]], 0));
    Ok(())
}

#[test]
fn any_view_goes_to_any_device_and_back() {
    on_each_device(|dev| {
        let table = Array2::from_shape_fn((3, 4), |(row, col)| (4 * row + col) as f32);
        for view in
            [table.view(), table.t(), table.slice(s![..;-1, 1..;2]), table.slice(s![..0, ..])]
        {
            assert_eq!(dev.upload_ndarray(&view)?.t().to_ndarray()?, view.t());
        }
        if dev.is_gpu() {
            assert_fails(dev.borrow_ndarray(&table), ErrorKind::Argument, &["upload_ndarray"]);
        }
        Ok(())
    });
}

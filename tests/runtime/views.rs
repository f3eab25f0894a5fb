//! Views: which elements they hold, for the host and for kernels.

use crate::{add_one, assert_fails, copy, iota, on_each_device};
use tile::ErrorKind::Argument;

#[test]
fn views_of_views_hold_the_right_elements() {
    on_each_device(|dev| {
        let x = iota(dev, [2, 3, 4])?;
        let view = x.permute([2, 0, 1]).slice(1..=2).flip(2).narrow(2, ..2);
        assert_eq!((view.shape(), view.strides()), ([2, 2, 2], [1, 12, -4]));
        assert_eq!(view.to_vec()?, [9, 5, 21, 17, 10, 6, 22, 18]);
        assert_eq!(view.index_axis::<2>(1, 1).t().to_vec()?, [21, 22, 17, 18]);
        assert_eq!(x.slice(1..).reshape([12])?.slice(9..).to_vec()?, [21, 22, 23]);
        assert_eq!(x.slice(1..).strided([2, 2], [0, 5])?.to_vec()?, [12, 17, 12, 17]);
        assert_eq!(x.reshape([24])?.index_axis::<0>(0, 7).to_vec()?, [7]);
        assert_eq!(x.flip(0).slice(2..).flip(1).to_vec()?, [0; 0]);

        let deep = x.reshape([2, 1, 3, 1, 2, 2])?.permute([5, 4, 3, 2, 1, 0]).slice(1..);
        assert_eq!(deep.to_vec()?, [1, 13, 5, 17, 9, 21, 3, 15, 7, 19, 11, 23]);
        Ok(())
    });
}

#[test]
fn writing_through_a_view_leaves_its_gaps() {
    on_each_device(|dev| {
        let mut x = iota(dev, [3, 4])?;
        let mut inner = x.slice_mut(1..).narrow_mut(1, 1..3);
        inner.view_mut().t_mut().flip_mut(0).copy_from(&[-1, -2, -3, -4])?;
        assert_eq!(inner.to_vec()?, [-3, -1, -4, -2]);
        x.index_axis_mut::<1>(1, 3).copy_from(&[30, 70, 110])?;
        assert_eq!(x.to_vec()?, [0, 1, 2, 30, 4, -3, -1, 70, 8, -4, -2, 110]);
        Ok(())
    });
}

#[test]
fn one_half_of_a_split_is_copied_to_the_other() {
    on_each_device(|dev| {
        let mut x = iota(dev, [3, 4])?;
        let (left, mut right) = x.split_at_mut(1, 2);
        copy(&left.flip(0).flip(1), &mut right).launch(dev)?;
        assert_eq!(x.to_vec()?, [0, 1, 9, 8, 4, 5, 5, 4, 8, 9, 1, 0]);
        Ok(())
    });
}

#[test]
fn code_for_an_aligned_view_is_not_reused_on_another() {
    on_each_device(|dev| {
        let x = iota(dev, [1030])?;
        for (warps, start) in
            [1, 4, 8].into_iter().flat_map(|w| (0..4).map(move |start| (w, start)))
        {
            let mut y = dev.upload(&[-1; 1032], [1032])?;
            let config = add_one::Config { B: 1024, warps, ..Default::default() };
            let (from, to) = (start..start + 1024, 4 - start..1028 - start);
            add_one(&x.slice(from), &mut y.slice_mut(to.clone())).config(config).launch(dev)?;
            let value = |i| if to.contains(&i) { (i - to.start + start + 1) as i32 } else { -1 };
            assert_eq!(y.to_vec()?, Vec::from_iter((0..1032).map(value)));
        }
        Ok(())
    });
}

#[test]
fn code_for_a_round_pitch_is_not_reused_on_an_odd_one() {
    on_each_device(|dev| {
        let x = iota(dev, [8, 16])?;
        for (warps, pitch) in
            [1, 4, 8].into_iter().flat_map(|w| [16, 32, 37].map(|pitch| (w, pitch)))
        {
            let mut y = dev.upload(&vec![-1; 8 * pitch], [8 * pitch])?;
            copy(&x, &mut y.strided_mut([8, 16], [pitch, 1])?).warps(warps).launch(dev)?;
            let value = |i| if i % pitch < 16 { (i / pitch * 16 + i % pitch) as i32 } else { -1 };
            assert_eq!(y.to_vec()?, Vec::from_iter((0..8 * pitch).map(value)));
        }
        Ok(())
    });
}

#[test]
fn a_strided_view_reshapes_and_broadcasts() {
    on_each_device(|dev| {
        let x = iota(dev, [4, 3, 4])?;
        let view = x.narrow(2, 1..3).flip(2);
        assert_eq!(view.reshape([2, 1, 6, 2])?.to_vec()?, view.to_vec()?);
        assert_eq!(x.flip(0).reshape([2, 2, 12])?.to_vec()?, x.flip(0).to_vec()?);
        assert_fails(view.reshape([4, 6]), Argument, &["[4, 6]", "not contiguous"]);
        assert!(view.is_same(&x.flip(2).narrow(2, 1..3)) && !view.is_same(&view.flip(0)));
        assert!(!x.is_same(&iota(dev, [4, 3, 4])?.view()));
        let column = x.index_axis::<2>(0, 1).narrow(1, ..1);
        assert_eq!(column.broadcast([2, 3, 2])?.to_vec()?, [12, 12, 16, 16, 20, 20].repeat(2));
        assert_fails(column.broadcast([2, 2]), Argument, &["[3, 1]", "[2, 2]"]);
        assert_fails(column.broadcast([3]), Argument, &["does not broadcast"]);
        Ok(())
    });
}

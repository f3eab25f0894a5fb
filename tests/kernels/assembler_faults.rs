//! Programs that ptxas gets wrong in their most direct PTX. Only a GPU can show that, so the tests
//! also check that the instruction to blame is not printed.

use tile::prelude::*;

#[tile::jit]
fn look_up(table: &[i32], at: &[i64], out: &mut [i32]) {
    let i = arange::<4>();
    out.store(i, table.load_or(at.load(i).abs(), -1));
}

#[tile::jit]
fn unsigned_floats(x: &[i8], out: &mut [f32]) {
    let i = arange::<4>();
    out.store(i, x.load(i).cast::<u32>().cast());
}

#[test]
fn the_size_of_the_least_index_is_out_of_range() {
    for dev in Device::for_tests().unwrap() {
        let (table, at) =
            (dev.upload(&[10, 20], [2]).unwrap(), dev.upload(&[i64::MIN, -1, 0, 2], [4]).unwrap());
        let mut out = dev.zeros([4]).unwrap();
        look_up(&table, &at, &mut out).launch(&dev).unwrap();
        assert_eq!(out.to_vec().unwrap(), [-1, 20, 10, -1], "on {dev}");
        assert!(
            !look_up(&table, &at, &mut out).compile(Target::Sm90).unwrap().ptx().contains("abs.s")
        );
    }
}

#[test]
fn a_negative_byte_is_a_large_unsigned_number() {
    for dev in Device::for_tests().unwrap() {
        let (x, mut out) = (dev.upload(&[-4i8, 7, -128, 0], [4]).unwrap(), dev.zeros([4]).unwrap());
        unsigned_floats(&x, &mut out).launch(&dev).unwrap();
        assert_eq!(out.to_vec().unwrap(), [4_294_967_296.0, 7.0, 4_294_967_296.0, 0.0], "on {dev}");
        assert!(
            !unsigned_floats(&x, &mut out).compile(Target::Sm90).unwrap().ptx().contains("bfe.s")
        );
    }
}

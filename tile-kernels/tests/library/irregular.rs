//! Sparse products and hash tables.

use crate::*;
use std::collections::{BTreeMap, BTreeSet};
use tile_kernels::Item;
use tile_kernels::algorithm::HashTable;
use tile_kernels::sparse::Csr;

const COLUMNS: usize = 50;

/// Small integers, so that every sum is exact. Some columns are out of range.
fn check_product(dev: &Device, offsets: &[i32], entries: usize, width: usize) -> Result<()> {
    let columns = noise(entries, |bits| (bits % (COLUMNS as u32 + 2)) as i32 - 1);
    let values = noise(entries, |bits| (bits >> 8 & 3) as f32 - 1.0);
    let x = noise(COLUMNS * width, |bits| (bits % 5) as f32 - 2.0);
    let want = offsets.windows(2).flat_map(|ends| {
        let [from, to] = [ends[0], ends[1]].map(|at| at.clamp(0, entries as i32) as usize);
        let inside = (from..to).filter(|&at| (columns[at] as usize) < COLUMNS);
        let (columns, values, x) = (&columns, &values, &x);
        (0..width).map(move |n| {
            inside.clone().map(|at| values[at] * x[columns[at] as usize * width + n]).sum::<f32>()
        })
    });
    let want = Vec::from_iter(want);
    let arrays = (up(dev, offsets), up(dev, &columns), up(dev, &values));
    let matrix = Csr::new(&arrays.0, &arrays.1, &arrays.2)?;
    let got = match width {
        1 => output(dev, (9.0, [matrix.rows()]), |out| matrix.matvec(dev, &up(dev, &x), out))?,
        _ => output(dev, (9.0, [matrix.rows(), width]), |out| {
            matrix.matmul(dev, &dev.upload(&x, [COLUMNS, width])?, out)
        })?,
    };
    assert!(got == want, "{} rows, {entries} entries and a width of {width}", matrix.rows());
    Ok(())
}

fn offsets_of(first: i32, lengths: impl IntoIterator<Item = i32>) -> Vec<i32> {
    let ends = lengths.into_iter().scan(first, |end, len| {
        *end += len;
        Some(*end)
    });
    [first].into_iter().chain(ends).collect()
}

#[test]
fn sparse_products_take_long_short_and_empty_rows() {
    everywhere(|dev| {
        let short = noise(200, |bits| (bits % 9) as i32);
        let uneven = offsets_of(0, [&short[..], &[2500], &[0; 1100], &[1, 1024, 0]].concat());
        for width in [1, 3, 33] {
            check_product(dev, &uneven, uneven[uneven.len() - 1] as usize, width)?;
            // Entries before the first row and after the last belong to none.
            check_product(dev, &offsets_of(1500, short.clone()), 4000, width)?;
            check_product(dev, &[-5, 3, 900], 10, width)?;
            check_product(dev, &[0, 0, 0], 0, width)?;
            check_product(dev, &[0], 7, width)?;
        }
        // Its carries take two launches.
        check_product(dev, &[0, 3, 33_000, 33_100], 33_100, 9)
    });
}

#[test]
fn falling_offsets_are_harmless_and_wrong_shapes_are_refused() {
    everywhere(|dev| {
        let offsets = up(dev, &noise(300, |bits| (bits % 9000) as i64 - 3000));
        let (columns, values) = (up(dev, &[0i64; 3000]), up(dev, &[1f64; 3000]));
        let (matrix, x) = (Csr::new(&offsets, &columns, &values)?, up(dev, &[1.0]));
        let padded =
            output(dev, (-1.0, [400]), |out| matrix.matvec(dev, &x, &mut out.slice_mut(..299)))?;
        assert_eq!(padded[299..], [-1.0; 101]);

        let error = matrix.matvec(dev, &x, &mut dev.zeros([300])?).unwrap_err();
        assert!(error.to_string().contains("the product [299, 1]"), "{error}");
        let error = Csr::new(&offsets, &columns, &x).err().unwrap();
        assert!(error.to_string().contains("1 values, and 3000 columns"), "{error}");
        Ok(())
    });
}

fn check_table<K: Item + Int + Ord + Debug>(dev: &Device, keys: &[K], missing: &[K]) -> Result<()> {
    let distinct = BTreeSet::from_iter(keys);
    let mut table = HashTable::new(dev, distinct.len())?;
    let slots = output(dev, (-7, [keys.len()]), |out| table.insert(dev, &up(dev, keys), out))?;
    let (mut is_taken, mut held) = (dev.zeros([table.slots()])?, dev.zeros([table.slots()])?);
    table.entries(dev, &mut is_taken, &mut held)?;
    let entries = (0..).zip(is_taken.to_vec()?.into_iter().zip(held.to_vec()?));
    let entries = BTreeMap::from_iter(entries.filter(|it| it.1.0).map(|(slot, it)| (slot, it.1)));
    assert_eq!(entries.len(), distinct.len());
    assert!(keys.iter().zip(&slots).all(|(key, slot)| entries.get(slot) == Some(key)));

    let sought = up(dev, &[keys, missing].concat());
    let found = output(dev, (-7, [sought.len()]), |out| table.find(dev, &sought, out))?;
    assert_same(&found, &[slots, vec![-1; missing.len()]].concat());
    Ok(())
}

#[test]
fn each_distinct_key_gets_a_slot_of_its_own() {
    everywhere(|dev| {
        for len in lengths(dev, 700) {
            let keys = noise(len, |bits| (bits as usize % (len / 3 + 1)) as i32 * 1024 + 2);
            check_table(dev, &keys, &[-1, 0, 3, i32::MIN])?;
        }
        check_table(dev, &[-1, 0, i64::MIN, -1, 1 << 32, i64::MAX], &[1, -2])?;
        check_table(dev, &[u32::MAX, 0, 5], &[1])?;
        check_table(dev, &[-1i8, 0, -128, 0], &[127])
    });
}

#[test]
fn a_full_table_leaves_keys_out() {
    everywhere(|dev| {
        let (keys, mut table) = (up(dev, &Vec::from_iter(0..300)), HashTable::new(dev, 4)?);
        let mut slots = output(dev, (-7, [300]), |out| table.insert(dev, &keys, out))?;
        assert_same(&output(dev, (-7, [300]), |out| table.find(dev, &keys, out))?, &slots);
        slots.retain(|&slot| slot != -1);
        slots.sort();
        assert_eq!(slots, Vec::from_iter(0..8));
        let error = HashTable::<i32>::new(dev, usize::MAX).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Argument);
        Ok(())
    });
}

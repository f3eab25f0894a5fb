//! Attention and products over packed segments and pages.

use super::attention::{DEPTH, SCALE, attend};
use super::*;
use tile::Result;
use tile_kernels::model::*;

/// Rows outside all segments keep this.
const UNTOUCHED: f64 = 7.0;
const ROWS: usize = 210;

/// Segments that are empty, short, and longer than a tile, and more of them than one load of the table takes.
fn starts() -> Vec<usize> {
    [3, 3, 4, 74, 138].into_iter().chain(140..175).chain([205, 205]).collect()
}

fn table(dev: &Device, values: &[usize]) -> Result<Array<i32, 1>> {
    dev.upload(&Vec::from_iter(values.iter().map(|&it| it as i32)), [values.len()])
}

/// The segment that holds a row, and its ends.
fn segment_of(starts: &[usize], row: usize) -> Option<(usize, usize, usize)> {
    let at = starts.windows(2).position(|ends| (ends[0]..ends[1]).contains(&row))?;
    Some((at, starts[at], starts[at + 1]))
}

#[test]
fn packed_sequences_see_only_themselves() -> Result<()> {
    let (starts, group) = (starts(), 2);
    let q = random(ROWS * group * DEPTH, 1);
    let [k, v] = [2, 3].map(|seed| {
        let mut rows = random(ROWS * DEPTH, seed);
        rows[205 * DEPTH..].fill(f64::NAN);
        rows
    });
    for is_causal in [false, true] {
        let want = Vec::from_iter(q.chunks(DEPTH).enumerate().flat_map(|(at, query)| {
            segment_of(&starts, at / group).map_or(vec![UNTOUCHED; DEPTH], |(_, first, end)| {
                let end = if is_causal { at / group + 1 } else { end };
                attend(query, &k[first * DEPTH..], &v[first * DEPTH..], end - first)
            })
        }));
        for dev in devices() {
            let [k, v] = [&k, &v].map(|data| upload::<bf16, 3>(&dev, data, [ROWS, 1, DEPTH]));
            let (shape, starts) = ([ROWS, 1, group, DEPTH], table(&dev, &starts)?);
            let mut out = upload(&dev, &vec![UNTOUCHED; q.len()], shape);
            packed_attention(&upload(&dev, &q, shape), &k, &v, &starts, &mut out, SCALE, is_causal)
                .warps(4)
                .launch(&dev)?;
            assert_near(&out, &want);
        }
    }
    Ok(())
}

#[test]
fn each_expert_multiplies_its_own_rows() -> Result<()> {
    let (starts, n, k) = (starts(), 24, 72);
    let experts = starts.len() - 1;
    let (x, w) = (random(ROWS * k, 1), random(experts * n * k, 2));
    let shuffled = Vec::from_iter((0..ROWS).map(|row| row * 11 % ROWS));
    for tokens in [None, Some(&shuffled)] {
        let want = Vec::from_iter((0..ROWS * n).map(|at| {
            segment_of(&starts, at / n).map_or(UNTOUCHED, |(expert, ..)| {
                let token = tokens.map_or(at / n, |tokens| tokens[at / n]);
                (0..k).map(|i| x[token * k + i] * w[(expert * n + at % n) * k + i]).sum()
            })
        }));
        for dev in devices() {
            let (x, w) =
                (upload::<bf16, 2>(&dev, &x, [ROWS, k]), upload(&dev, &w, [experts, n, k]));
            let tokens = tokens.map(|tokens| table(&dev, tokens)).transpose()?;
            let tokens = tokens.as_ref().map(|tokens| tokens as _);
            let mut out = upload(&dev, &vec![UNTOUCHED; ROWS * n], [ROWS, n]);
            grouped_matmul(&x, tokens, &w, &table(&dev, &starts)?, &mut out).launch(&dev)?;
            assert_near(&out, &want);
        }
    }
    Ok(())
}

/// No power of two, and no divisor of a tile.
const PAGE: usize = 12;
const PAGES: usize = 7;
/// Sequences that are empty, shorter than their queries, ragged, and longer than their table.
const LENS: [usize; 4] = [0, 2, 77, 99];

/// Each sequence's rows, and the same in pages. What no sequence uses holds NaN, or a wild page number.
struct Cache {
    rows: Vec<Vec<f64>>,
    pages: Vec<f64>,
    table: Vec<i32>,
}

impl Cache {
    const COUNT: usize = LENS.len() * PAGES;

    fn new(seed: u64) -> Cache {
        let lens = LENS.iter().map(|&len| len.min(PAGES * PAGE));
        let rows = Vec::from_iter(lens.map(|len| random(len * DEPTH, seed + len as u64)));
        let mut pages = vec![f64::NAN; Cache::COUNT * PAGE * DEPTH];
        let mut table = vec![i32::MAX; Cache::COUNT];
        for (sequence, rows) in rows.iter().enumerate() {
            for (at, page) in (sequence * PAGES..).zip(rows.chunks(PAGE * DEPTH)) {
                let number = at * 5 % Cache::COUNT;
                table[at] = number as i32;
                pages[number * PAGE * DEPTH..][..page.len()].copy_from_slice(page);
            }
        }
        Cache { rows, pages, table }
    }
}

#[test]
fn pages_serve_prefill_and_decoding() -> Result<()> {
    let (keys, values) = (Cache::new(1), Cache::new(2));
    for (queries, is_causal) in [(20, true), (3, false)] {
        let shape = [LENS.len(), 1, 2, queries, DEPTH];
        let q = random(shape.iter().product(), 3);
        let want = Vec::from_iter(q.chunks(DEPTH).enumerate().flat_map(|(row, query)| {
            let [k, v] = [&keys, &values].map(|cache| &cache.rows[row / queries / 2]);
            let later = if is_causal { queries - 1 - row % queries } else { 0 };
            attend(query, k, v, (k.len() / DEPTH).saturating_sub(later))
        }));
        for dev in devices() {
            let [k, v] = [&keys, &values]
                .map(|it| upload::<bf16, 4>(&dev, &it.pages, [Cache::COUNT, PAGE, 1, DEPTH]));
            let (pages, lens) =
                (dev.upload(&keys.table, [LENS.len(), PAGES])?, table(&dev, &LENS)?);
            let (q, mut out) = (upload(&dev, &q, shape), poisoned(&dev, shape));
            paged_attention(&q, &k, &v, &pages, &lens, &mut out, SCALE, is_causal).launch(&dev)?;
            assert_near(&out, &want);
        }
    }
    Ok(())
}

#[test]
fn a_latent_row_is_both_key_and_value() -> Result<()> {
    let (cache, heads, kept) = (Cache::new(1), 20, 8);
    let q = random(LENS.len() * heads * DEPTH, 2);
    let want = Vec::from_iter(q.chunks(DEPTH).enumerate().flat_map(|(row, query)| {
        let rows = &cache.rows[row / heads];
        attend(query, rows, rows, rows.len() / DEPTH).into_iter().take(kept)
    }));
    for dev in devices() {
        let rows = upload::<bf16, 3>(&dev, &cache.pages, [Cache::COUNT, PAGE, DEPTH]);
        let (pages, lens) = (dev.upload(&cache.table, [LENS.len(), PAGES])?, table(&dev, &LENS)?);
        let q = upload(&dev, &q, [LENS.len(), heads, DEPTH]);
        let mut out = poisoned(&dev, [LENS.len(), heads, kept]);
        latent_attention(&q, &rows, &pages, &lens, &mut out, SCALE).launch(&dev)?;
        assert_near(&out, &want);

        let mut wide = poisoned(&dev, [LENS.len(), heads, DEPTH + 1]);
        let error = latent_attention(&q, &rows, &pages, &lens, &mut wide, SCALE).launch(&dev);
        assert!(error.unwrap_err().to_string().contains("a value has 17 elements"));
    }
    Ok(())
}

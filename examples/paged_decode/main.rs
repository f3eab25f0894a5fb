//! Paged attention for decoding, with grouped query heads and sequences of different lengths.

#[path = "../checking/mod.rs"]
mod checking;
mod kernels;
mod reference;

use checking::{assert_rows, random, rows_of, sample};
use tile::prelude::*;

const PAGE: usize = 16;
const GROUP: usize = 4;

fn main() -> tile::Result<()> {
    checking::run([4, 2, 32, 10], [32, 8, 128, 256], |dev, [batch, heads, depth, max_pages]| {
        // The lengths run from none to the longest, and the pages lie all over the cache.
        let lens = Vec::from_iter((0..batch).map(|b| (b * max_pages * PAGE / (batch - 1)) as i32));
        let count = batch * max_pages;
        let pages = Vec::from_iter((0..count).map(|page| (page * 7919 % count) as i32));
        let slot = |b: usize, t: usize| pages[b * max_pages + t / PAGE] as usize * PAGE + t % PAGE;

        let (cache, width) = ([count * PAGE, heads, depth], heads * depth);
        let [ks, vs] = [1, 2].map(|seed| {
            let mut cached = random(count * PAGE * width, seed);
            for (b, &len) in lens.iter().enumerate() {
                for unused in len as usize..max_pages * PAGE {
                    cached[slot(b, unused) * width..][..width].fill(bf16::NAN);
                }
            }
            cached
        });
        let (qs, shape) = (random(batch * GROUP * width, 3), [batch, heads, GROUP, depth]);

        let (q, k, v) = (dev.upload(&qs, shape)?, dev.upload(&ks, cache)?, dev.upload(&vs, cache)?);
        let (table, ends) = (dev.upload(&pages, [batch, max_pages])?, dev.upload(&lens, [batch])?);
        let (mut out, scale) = (dev.zeros(shape)?, (depth as f32).powf(-0.5));
        kernels::paged_decode(&q, &k, &v, &table, &ends, &mut out, scale, PAGE).launch(dev)?;

        assert_rows("out", (&out.to_vec()?, depth), &sample(batch * heads * GROUP), |row| {
            let (b, h) = (row / GROUP / heads, row / GROUP % heads);
            let rows = (0..lens[b] as usize).map(|t| slot(b, t) * heads + h);
            let cache = [&ks, &vs].map(|cached| rows_of(cached, depth));
            reference::attend(&rows_of(&qs, depth)(row), rows, cache, |s| s * f64::from(scale))
        });
        Ok(())
    })
}

use super::*;
use tile::Result;
use tile_kernels::model::*;

pub const DEPTH: usize = 16;
pub const SCALE: f32 = 0.25;

/// One query's output, over the first `seen` keys.
pub fn attend(query: &[f64], keys: &[f64], values: &[f64], seen: usize) -> Vec<f64> {
    let score = |key: &[f64]| key.iter().zip(query).map(|(k, q)| k * q * f64::from(SCALE)).sum();
    let weights = softmax_of(&Vec::from_iter(keys.chunks(DEPTH).take(seen).map(score)));
    (0..DEPTH).map(|d| (0..seen).map(|t| weights[t] * values[t * DEPTH + d]).sum()).collect()
}

#[test]
fn plain_and_causal() -> Result<()> {
    let shape @ [_, len, _] = [2, 70, DEPTH];
    let data @ [q, k, v] = &[1, 2, 3].map(|seed| random(shape.iter().product(), seed));
    for is_causal in [false, true] {
        let want = Vec::from_iter(q.chunks(DEPTH).enumerate().flat_map(|(row, query)| {
            let head = row / len * len * DEPTH;
            attend(query, &k[head..], &v[head..], if is_causal { row % len + 1 } else { len })
        }));
        for dev in devices() {
            let [q, k, v] = data.each_ref().map(|data| upload::<bf16, 3>(&dev, data, shape));
            let mut out = poisoned(&dev, shape);
            attention(&q, &k, &v, &mut out, SCALE, is_causal).warps(4).launch(&dev)?;
            assert_near(&out, &want);
        }
    }
    Ok(())
}

/// Two sequences with two cached heads of 75 positions, and two heads of queries for each.
fn check<T: Real>(
    queries: usize,
    lens: Option<[i32; 2]>,
    is_causal: bool,
    config: Option<grouped_attention::Config>,
) -> Result<()> {
    let (shape, cache_shape @ [_, _, room, _]) = ([2, 2, 2, queries, DEPTH], [2, 2, 75, DEPTH]);
    let len = |head: usize| lens.map_or(room, |lens| room.min(lens[head / 2] as usize));
    let q = random(shape.iter().product(), 1);
    let [k, v] = [2, 3].map(|seed| {
        let mut cache = random(cache_shape.iter().product(), seed);
        let heads = cache.chunks_mut(room * DEPTH).enumerate();
        heads.for_each(|(head, rows)| rows[len(head) * DEPTH..].fill(f64::NAN));
        cache
    });
    let want = Vec::from_iter(q.chunks(DEPTH).enumerate().flat_map(|(row, query)| {
        let head = row / queries / 2;
        let later = if is_causal { queries - 1 - row % queries } else { 0 };
        let first = head * room * DEPTH;
        attend(query, &k[first..], &v[first..], len(head).saturating_sub(later))
    }));
    for dev in devices() {
        let [k, v] = [&k, &v].map(|data| upload::<T, 4>(&dev, data, cache_shape));
        let (q, mut out) = (upload(&dev, &q, shape), poisoned(&dev, shape));
        let lens = lens.map(|lens| dev.upload(&lens, [2])).transpose()?;
        let lens = lens.as_ref().map(|lens| lens as _);
        let launch = grouped_attention(&q, &k, &v, lens, &mut out, SCALE, is_causal);
        config.into_iter().fold(launch, tile::Launch::config).launch(&dev)?;
        assert_near(&out, &want);
    }
    Ok(())
}

#[test]
fn grouped_queries_are_the_last_positions() -> Result<()> {
    check::<bf16>(40, None, true, None)
}

#[test]
fn a_cache_may_hold_nan_past_its_end_and_fewer_keys_than_queries() -> Result<()> {
    check::<bf16>(20, Some([67, 5]), true, None)
}

#[test]
fn a_cache_may_be_empty_or_overfull() -> Result<()> {
    check::<f32>(1, Some([0, 99]), false, None)
}

#[test]
fn the_largest_tiles_serve_a_cache() -> Result<()> {
    let config = grouped_attention::Config { BM: 128, BN: 64, warps: 8, ..Default::default() };
    check::<bf16>(70, Some([75, 66]), true, Some(config))
}

#[test]
fn appending_writes_only_the_new_positions() -> Result<()> {
    for dev in devices() {
        let new = dev.upload(&[1, 2, 3, 4, 5, 6], [2, 1, 3, 1])?;
        let mut cache = dev.upload(&[9; 10], [2, 1, 5, 1])?;
        append_to_cache(&new, &dev.upload(&[4, 6], [2])?, &mut cache).launch(&dev)?;
        assert_eq!(cache.to_vec()?, [9, 1, 2, 3, 9, 9, 9, 9, 4, 5]);
    }
    Ok(())
}

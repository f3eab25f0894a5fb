//! Attention for one query on the host.

/// The mean of the values in these rows, weighted by `exp(score(query · key))`.
pub fn attend(
    query: &[f64],
    rows: impl Iterator<Item = usize>,
    [keys, values]: [impl Fn(usize) -> Vec<f64>; 2],
    score: impl Fn(f64) -> f64,
) -> Vec<f64> {
    let (mut sum, mut total) = (vec![0.0; query.len()], f64::MIN_POSITIVE);
    for row in rows {
        let weight = score(query.iter().zip(keys(row)).map(|(q, k)| q * k).sum()).exp();
        sum.iter_mut().zip(values(row)).for_each(|(sum, v)| *sum += weight * v);
        total += weight;
    }
    sum.into_iter().map(|sum| sum / total).collect()
}

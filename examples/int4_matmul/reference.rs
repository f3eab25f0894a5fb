//! The product with four-bit weights on the host.

/// The bytes in a group of 128 weights.
pub const GROUP_BYTES: usize = 64;

/// One row of the input times one row of the weights, which is given by its bytes and its scales.
pub fn product(x: &[f64], byte: impl Fn(usize) -> u8, scale: impl Fn(usize) -> f64) -> f64 {
    let of_group = |(group, x): (usize, &[f64])| {
        let weight = |at: usize| {
            let byte = byte(group * GROUP_BYTES + at % GROUP_BYTES);
            f64::from(if at < GROUP_BYTES { byte % 16 } else { byte / 16 }) - 8.0
        };
        scale(group) * x.iter().enumerate().map(|(at, x)| x * weight(at)).sum::<f64>()
    };
    x.chunks(2 * GROUP_BYTES).enumerate().map(of_group).sum()
}

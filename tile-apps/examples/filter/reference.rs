//! The filters for one pixel at a time, on the host and in `f64`.

use crate::{Filter, Kind};

/// The largest difference in a sample of the pixels, in steps of their type. The sample has the corners.
pub fn largest_error<T: Copy + Into<f64>>(
    filter: Filter,
    [before, after]: [&[T]; 2],
    shape @ [height, width, channels]: [usize; 3],
    white: f64,
) -> f64 {
    let spread = |len: usize| (0..len).step_by(len.div_ceil(24)).chain([len - 1]);
    let pixels = spread(height).flat_map(|y| spread(width).map(move |x| [y, x]));
    let errors = pixels.flat_map(|[y, x]| {
        let want = pixel(filter, &|at| before[at].into() / white, shape, [y, x]);
        let got = &after[(y * width + x) * channels..];
        want.into_iter()
            .zip(got)
            .map(|(want, &got)| (want.clamp(0.0, 1.0) * white - got.into()).abs())
    });
    errors.max_by(f64::total_cmp).unwrap_or(0.0)
}

fn pixel(
    filter: Filter,
    image: &dyn Fn(usize) -> f64,
    [height, width, channels]: [usize; 3],
    [y, x]: [usize; 2],
) -> Vec<f64> {
    let colours = if channels % 2 == 0 { channels - 1 } else { channels };
    let near = |dy: isize, dx: isize, c: usize| {
        let row = y.saturating_add_signed(dy).min(height - 1);
        let col = x.saturating_add_signed(dx).min(width - 1);
        if c < channels { image((row * width + col) * channels + c) } else { 1.0 }
    };
    let reach = filter.margin() as isize;
    // The sum over the window of a weight, times alpha, times a colour if one is given.
    let sum = |weight: &dyn Fn(f64, f64) -> f64, colour: Option<usize>| -> f64 {
        let window = (-reach..=reach).flat_map(|dy| (-reach..=reach).map(move |dx| (dy, dx)));
        let value = |dy, dx| near(dy, dx, colours) * colour.map_or(1.0, |c| near(dy, dx, c));
        window.map(|(dy, dx)| weight(dy as f64, dx as f64) * value(dy, dx)).sum()
    };
    let bell = |d: f64| (-d * d / (2.0 * filter.sigma * filter.sigma)).exp();
    let round_bell = |dy, dx| bell(dy) * bell(dx);
    let (cover, whole) =
        (sum(&round_bell, None), (-reach..=reach).map(|d| bell(d as f64)).sum::<f64>());
    let blurred = |c| if cover > 0.0 { sum(&round_bell, Some(c)) / cover } else { near(0, 0, c) };
    let slope = |along: f64, across: f64| along * (2.0 - across.abs()) / 4.0;
    let channel = |c| match filter.kind {
        Kind::Blur if c == colours => cover / (whole * whole),
        _ if c == colours => near(0, 0, c),
        Kind::Blur => blurred(c),
        Kind::Sharpen => 2.0 * near(0, 0, c) - blurred(c),
        Kind::Edge => sum(&slope, Some(c)).hypot(sum(&|dy, dx| slope(dx, dy), Some(c))),
    };
    (0..channels).map(channel).collect()
}

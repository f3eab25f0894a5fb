//! The exact solution on the unit square with cold edges, from a few Gaussian hot spots.

/// Each spot's centre, width and height.
const SPOTS: [([f64; 2], f64, f64); 4] = [
    ([0.30, 0.30], 0.08, 1.0),
    ([0.38, 0.72], 0.05, 1.0),
    ([0.72, 0.55], 0.10, 0.7),
    ([0.85, 0.18], NARROWEST, 1.0),
];

pub const NARROWEST: f64 = 0.04;

/// The temperature at the `size` × `size` points inside the edges.
pub fn temperatures(size: usize, time: f64) -> Vec<f32> {
    let spots = SPOTS.map(|(centre, width, height)| {
        let variance = width * width + 2.0 * time;
        let along = |centre| {
            let point = |at| (at + 1) as f64 / (size + 1) as f64;
            Vec::from_iter((0..size).map(|at| between_cold_ends(point(at), centre, variance)))
        };
        (centre.map(along), height * width * width / variance)
    });
    let cell = |at: usize| -> f64 {
        spots.iter().map(|([rows, cols], height)| height * rows[at / size] * cols[at % size]).sum()
    };
    (0..size * size).map(|at| cell(at) as f32).collect()
}

/// A Gaussian with its mirror images, which cancel it at 0 and at 1.
fn between_cold_ends(x: f64, centre: f64, variance: f64) -> f64 {
    let bell = |middle: f64| (-(x - middle).powi(2) / (2.0 * variance)).exp();
    let reach = 1 + (4.0 * variance.sqrt()) as i32;
    (-reach..=reach)
        .map(|k| bell(f64::from(2 * k) + centre) - bell(f64::from(2 * k) - centre))
        .sum()
}

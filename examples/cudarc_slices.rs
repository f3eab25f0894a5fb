//! Runs a kernel straight on cudarc's slices and stream, and times that beside Tile's own arrays.
//!
//! `cargo run --release --example cudarc_slices`. It needs a GPU.

use cudarc::driver::CudaContext;
use std::error::Error;
use tile::prelude::*;

const LEN: usize = 1 << 26;
const ROUNDS: usize = 5;
const LAUNCHES: u32 = 50;

/// `benches/peers/python_launch.py` times the same kernel from Python.
#[tile::autotune(B = [256, 1024], key = [y.len()])]
#[tile::jit(grid = y.len().div_ceil(B))]
fn saxpy<const B: usize>(a: f32, x: &[f32], y: &mut [f32]) {
    let i = program_id(0) * B + arange::<B>();
    y.store(i, a * x.load(i) + y.load(i));
}

/// It warms up with one batch of launches, and times the next.
fn microseconds(dev: &Device, mut launch: impl FnMut() -> tile::Result<()>) -> tile::Result<f64> {
    let mut batch = || (0..LAUNCHES).try_for_each(|_| launch()).and_then(|()| dev.record());
    let (start, end) = (batch()?, batch()?);
    Ok(end.since(&start)?.as_secs_f64() * 1e6 / f64::from(LAUNCHES))
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn main() -> Result<(), Box<dyn Error>> {
    let own = Device::best()?;
    if !own.is_gpu() {
        println!("Skipped: cudarc needs a GPU, and this is {own}.");
        return Ok(());
    }
    let values = Vec::from_iter((0..LEN).map(|at| (at % 1009) as f32));
    let (x, mut y) = (own.upload(&values, [LEN])?, own.zeros([LEN])?);

    let stream = CudaContext::new(0)?.default_stream();
    let dev = Device::from_cudarc(&stream)?;
    let (xs, mut ys) = (stream.clone_htod(&values)?, stream.alloc_zeros::<f32>(LEN)?);

    let (mut native, mut sliced) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        native.push(microseconds(&own, || saxpy(2.0, &x, &mut y).launch(&own))?);
        sliced.push(microseconds(&dev, || saxpy(2.0, &xs, &mut ys).launch(&dev))?);
    }
    let factor = 4.0 * LAUNCHES as f32 * ROUNDS as f32;
    let want = Vec::from_iter(values.iter().map(|value| value * factor));
    assert!(stream.clone_dtoh(&ys)? == want && y.to_vec()? == want, "a result is wrong");

    let (native, sliced) = (median(native), median(sliced));
    println!(
        "{native:.2} us on arrays, {sliced:.2} us on slices: {:.3}, on {dev}",
        sliced / native
    );
    Ok(())
}

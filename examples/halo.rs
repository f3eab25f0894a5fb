//! The heat equation on a tube, cut into bands of rows that exchange their edges after each step.
//!
//! `cargo run --release --features nccl --example halo` takes a rank for each GPU, or four on the CPU.
//! An argument sets their number. The result must equal that of one device with no ranks.

use std::error::Error;
use std::ops::Range;
use std::thread;
use tile::prelude::*;
use tile::{Comm, Reduction};

const STEPS: usize = 20;
const ALPHA: f32 = 0.2;

/// `u` has a row more than `next` at each end. The left and right edges are cold.
#[tile::jit(BR = 8, BC = 128)]
fn step<H: Dim, R: Dim, C: Dim, const BR: usize, const BC: usize>(
    u: &Tensor<f32, (H, C)>,
    next: &mut Tensor<f32, (R, C)>,
) {
    let (r, c) = (R::program_tile::<BR>(0), C::program_tile::<BC>(1));
    let row = program_id(0) * BR + 1 + arange::<BR>();
    let around =
        u.load((row - 1, c)) + u.load((row + 1, c)) + u.load((row, c - 1)) + u.load((row, c + 1));
    next.store((r, c), (1.0 - 4.0 * ALPHA) * u.load((row, c)) + ALPHA * around);
}

/// Advances some rows. `fill` is given the first and the last, and the halo above and below.
fn solve(
    stream: &Stream,
    rows: Range<usize>,
    cols: usize,
    mut fill: impl FnMut([View<f32, 2>; 2], [ViewMut<f32, 2>; 2]) -> tile::Result<()>,
) -> tile::Result<Array<f32, 2>> {
    let (count, shape) = (rows.len(), [rows.len() + 2, cols]);
    let start =
        Vec::from_iter((rows.start * cols..rows.end * cols).map(|at| (at * at % 97) as f32));
    let (mut u, mut next) = (stream.zeros(shape)?, stream.zeros(shape)?);
    u.slice_mut(1..=count).copy_from(&start)?;
    for _ in 0..STEPS {
        let (above, rest) = u.split_at_mut(0, 1);
        let (own, below) = rest.split_at_mut(0, count);
        fill([own.slice(..1), own.slice(count - 1..)], [above, below])?;
        step(&u, &mut next.slice_mut(1..=count)).launch(stream)?;
        std::mem::swap(&mut u, &mut next);
    }
    let mut own = stream.scratch([count, cols])?;
    stream.copy(&u.slice(1..=count), &mut own).map(|()| own)
}

/// One rank's rows, and the highest temperature of all ranks.
fn band(mut comm: Comm, [rows, cols]: [usize; 2]) -> tile::Result<(Vec<f32>, f32)> {
    let (rank, size, stream) = (comm.rank(), comm.size(), comm.stream().clone());
    let (up, down) = ((rank + size - 1) % size, (rank + 1) % size);
    let own = rows * rank / size..rows * (rank + 1) / size;
    let result = solve(&stream, own, cols, |[first, last], [mut above, mut below]| {
        comm.exchange(&first, up, &mut below, down)?;
        comm.exchange(&last, down, &mut above, up)
    })?;
    let result = result.to_vec()?;
    let mut peak = stream.upload(&[result.iter().copied().fold(0.0, f32::max)], [1])?;
    comm.all_reduce(&mut peak, Reduction::Max)?;
    Ok((result, peak.to_vec()?[0]))
}

fn main() -> Result<(), Box<dyn Error>> {
    let dev = Device::best()?;
    let (usual, shape) =
        if dev.is_gpu() { (Device::gpu_count()?, [4099, 4096]) } else { (4, [45, 70]) };
    // `cargo test` may pass words of its own.
    let ranks = std::env::args().nth(1).and_then(|word| word.parse().ok()).unwrap_or(usual);
    if ranks > shape[0] {
        return Err(format!("{ranks} ranks cannot share {} rows", shape[0]).into());
    }
    let device = |rank| if dev.is_gpu() { Device::cuda(rank) } else { Ok(dev.clone()) };
    let devices = (0..ranks).map(device).collect::<tile::Result<Vec<_>>>()?;
    let group = Comm::local(&Vec::from_iter(devices.iter().map(|device| &**device)))?;
    let threads =
        Vec::from_iter(group.into_iter().map(|it| thread::spawn(move || band(it, shape))));

    let want = solve(&dev, 0..shape[0], shape[1], |[first, last], [mut above, mut below]| {
        dev.copy(&first, &mut below).and_then(|()| dev.copy(&last, &mut above))
    })?;
    let (want, mut got) = (want.to_vec()?, Vec::new());
    let highest = want.iter().copied().fold(0.0, f32::max);
    for thread in threads {
        let (rows, peak) = thread.join().map_err(|_| "a rank panicked")??;
        assert_eq!(peak, highest);
        got.extend(rows);
    }
    assert!(got == want, "the bands differ from the whole");
    println!(
        "{ranks} ranks on {dev} agree with one device on {shape:?}. The peak is {highest:.2}."
    );
    Ok(())
}

//! The heat equation on a square plate with cold edges, against its exact solution, as an animation.

mod solution;

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};
use std::path::PathBuf;
use std::process::ExitCode;
use tile::prelude::*;

/// The largest time step, as a share of the squared spacing. A quarter is the limit of stability.
const COURANT: f64 = 0.2;
/// The most pixels along a side of the animation.
const PIXELS: usize = 512;

/// Solves the 2-D heat equation, compares it with the analytic solution, and writes an animation.
#[derive(Parser)]
#[command(name = "diffusion")]
struct Args {
    /// The points along each side of the unit square
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(32..=32768))]
    size: u32,
    /// How long the heat spreads, up to 1
    #[arg(long, value_name = "T", default_value_t = 0.01)]
    time: f64,
    /// The animation's frames after the first
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = value_parser!(u32).range(1..=10_000))]
    frames: u32,
    /// The folder for heat.gif
    #[arg(long, value_name = "DIR", default_value = "target/diffusion")]
    out: PathBuf,
}

/// One explicit step. What lies off the plate loads as zero, which is the cold edge.
#[tile::autotune(BR = [8, 32], BC = [128, 256], warps = [8, 4], key = [N], keep = BR * BC <= 1024 * warps)]
#[tile::jit]
fn spread<N: Dim, const BR: usize, const BC: usize>(
    u: &Tensor<f32, (N, N)>,
    next: &mut Tensor<f32, (N, N)>,
    rate: f32,
) {
    let (c, r) = (N::program_tile::<BC>(0), N::program_tile::<BR>(1));
    let here = u.load((r, c));
    let [up, down, left, right] =
        [(r - 1, c), (r + 1, c), (r, c - 1), (r, c + 1)].map(|at| u.load(at) - here);
    next.store((r, c), here + rate * (up + down + left + right));
}

/// The nearest point's index in the palette, for each pixel. A square root keeps faint heat visible.
#[tile::jit(B = 32)]
fn paint<N: Dim, P: Dim, const B: usize>(u: &Tensor<f32, (N, N)>, pixels: &mut Tensor<u8, (P, P)>) {
    let (c, r) = (P::program_tile::<B>(0), P::program_tile::<B>(1));
    let [rows, cols] = [r, c].map(|span| span.index() * N::len() / P::len());
    pixels.store((r, c), (u.load((rows, cols)).sqrt() * 255.0 + 0.5).cast());
}

/// From black through red and yellow to white.
fn palette() -> Vec<u8> {
    (0..256)
        .flat_map(|level: i32| [0, 255, 510].map(|from| (3 * level - from).clamp(0, 255) as u8))
        .collect()
}

fn main() -> ExitCode {
    let args = Args::parse();
    tile_apps::finish(Device::best().map_err(Into::into).and_then(|dev| run(&dev, &args).map(drop)))
}

/// Gives the largest error of any point in any frame.
fn run(dev: &Device, args: &Args) -> Result<f32> {
    ensure!(
        args.time > 0.0 && args.time <= 1.0,
        "--time is {}, not above 0 and up to 1",
        args.time
    );
    let (size, frames, spacing) =
        (args.size as usize, args.frames as usize, 1.0 / f64::from(args.size + 1));
    let frame_time = args.time / frames as f64;
    let steps = (frame_time / (COURANT * spacing * spacing)).ceil();
    let rate = (frame_time / steps / (spacing * spacing)) as f32;
    // The scheme is of second order, and each step rounds.
    let limit = (0.1 * (spacing / solution::NARROWEST).powi(2) + 1e-4) as f32;

    let mut u = dev.upload(&solution::temperatures(size, 0.0), [size; 2])?;
    let (mut next, side) = (dev.zeros([size; 2])?, size.min(PIXELS));
    let (mut pixels, path) = (dev.zeros([side; 2])?, args.out.join("heat.gif"));
    tile_apps::make_folder(&args.out)?;
    let error = tile_apps::replace(&path, |file| {
        let (bar, side, mut worst) = (tile_apps::progress("spreading", frames), side as u16, 0.0);
        let mut animation = gif::Encoder::new(file, side, side, &palette())?;
        animation.set_repeat(gif::Repeat::Infinite)?;
        for frame in 0..=frames {
            for _ in 0..if frame == 0 { 0 } else { steps as u64 } {
                spread(&u, &mut next, rate).launch(dev)?;
                std::mem::swap(&mut u, &mut next);
            }
            let time = frame as f64 * frame_time;
            for (got, want) in u.to_vec()?.into_iter().zip(solution::temperatures(size, time)) {
                let error = (got - want).abs();
                ensure!(error <= limit, "at time {time} a point is {got}, and should be {want}");
                worst = error.max(worst);
            }
            paint(&u, &mut pixels).launch(dev)?;
            let picture = gif::Frame::from_indexed_pixels(side, side, pixels.to_vec()?, None);
            animation.write_frame(&gif::Frame { delay: 6, ..picture })?;
            bar.set_position(frame as u64);
        }
        animation.into_inner()?;
        Ok(worst)
    })?;
    println!("{} steps of {size} × {size} points on {dev}", steps * frames as f64);
    println!("check: at most {error:.1e} from the analytic solution, and the limit is {limit:.1e}");
    println!("wrote {}", path.display());
    Ok(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn small(size: u32, out: &tempfile::TempDir) -> Args {
        Args { size, time: 0.002, frames: 2, out: out.path().into() }
    }

    #[test]
    fn halving_the_spacing_quarters_the_error() -> Result<()> {
        let (dev, out) = (Device::cpu()?, tempfile::tempdir()?);
        let ratio = run(&dev, &small(47, &out))? / run(&dev, &small(95, &out))?;
        assert!((3.0..5.0).contains(&ratio), "{ratio}");
        Ok(())
    }

    #[test]
    fn the_animation_cools_on_every_device() -> Result<()> {
        for dev in Device::for_tests()? {
            let out = tempfile::tempdir()?;
            run(&dev, &small(35, &out))?;
            let file = std::fs::File::open(out.path().join("heat.gif"))?;
            let frames = gif::Decoder::new(file)?.into_iter().collect::<Result<Vec<_>, _>>()?;
            let peaks = Vec::from_iter(frames.iter().map(|frame| frame.buffer.iter().max()));
            assert!(peaks.len() == 3 && peaks.is_sorted_by(|a, b| a > b), "{peaks:?}");
        }
        Ok(())
    }

    #[test]
    fn a_time_out_of_range_is_refused() -> Result<()> {
        let out = tempfile::tempdir()?;
        for time in [0.0, 2.0, f64::NAN] {
            let error = run(&Device::cpu()?, &Args { time, ..small(32, &out) }).unwrap_err();
            assert!(error.to_string().contains("--time"), "{error}");
        }
        Ok(())
    }
}

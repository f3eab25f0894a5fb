//! Lennard-Jones dynamics: a crystal melts in a periodic cube, and its energy is conserved.

mod kernels;
mod system;

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};
use kernels::CUTOFF;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use system::System;
use tile::prelude::*;
use tile_apps::Plot;

/// How far the energy may stray in each 1,000 steps, as a share of itself.
const DRIFT_LIMIT: f64 = 1e-3;
/// How far a force may be from the sum over all pairs, as a share of the sizes of its terms.
const FORCE_LIMIT: f64 = 1e-3;

/// Moves Lennard-Jones atoms by velocity Verlet with periodic cell lists. All units are reduced.
#[derive(Parser)]
#[command(name = "molecules")]
struct Args {
    /// The unit cells along each side of the crystal, of four atoms each
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = value_parser!(u8).range(1..=128))]
    lattice: u8,
    /// The atoms in a unit of volume, from 0.1 to 1.2
    #[arg(long, default_value_t = 0.8)]
    density: f32,
    /// The temperature at the start
    #[arg(long, default_value_t = 1.5)]
    temperature: f32,
    /// The steps to take
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    steps: u32,
    /// The length of a step
    #[arg(long, default_value_t = 0.003)]
    dt: f32,
    /// The steps between two frames of the trajectory
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = value_parser!(u32).range(1..))]
    every: u32,
    /// The seed of the velocities
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The folder for energy.svg and trajectory.xyz
    #[arg(long, value_name = "DIR", default_value = "target/molecules")]
    out: PathBuf,
}

fn main() -> ExitCode {
    let args = Args::parse();
    tile_apps::finish(Device::best().map_err(Into::into).and_then(|dev| run(&dev, &args)))
}

fn run(dev: &Device, args: &Args) -> Result<()> {
    let &Args { density, temperature, steps, dt, .. } = args;
    ensure!((0.1..=1.2).contains(&density), "--density is {density}, not from 0.1 to 1.2");
    for (name, value) in [("temperature", temperature), ("dt", dt)] {
        ensure!(value > 0.0 && value.is_finite(), "--{name} is {value}, not a positive number");
    }
    let side = f32::from(args.lattice) * (4.0 / density).cbrt();
    ensure!(
        side >= 3.0 * CUTOFF,
        "the cube's side is {side:.2}, under three cutoffs of {CUTOFF}: raise --lattice"
    );
    let [plot_path, path] = ["energy.svg", "trajectory.xyz"].map(|name| args.out.join(name));
    tile_apps::make_folder(&args.out)?;
    tile_apps::check_writable(&plot_path)?;

    let mut system = System::new(dev, args.lattice.into(), side, temperature, args.seed)?;
    let [kinetic, potential] = system.energies()?;
    let start = kinetic + potential;
    // A gas's two energies may cancel.
    let drift = |[k, p]: [f64; 2]| (k + p - start) / start.abs().max(kinetic);
    let limit = DRIFT_LIMIT * f64::from(steps.div_ceil(1000));
    let (samples, force_error) = tile_apps::replace(&path, |file| {
        let (bar, mut samples) = (tile_apps::progress("moving", steps as usize), Vec::new());
        for step in 0..=steps {
            if step > 0 {
                system.step(dt)?;
                bar.inc(1);
            }
            if step % steps.div_ceil(200) == 0 || step == steps {
                let energies = system.energies()?;
                let percent = 100.0 * drift(energies).abs();
                ensure!(
                    percent < 100.0 * limit,
                    "the energy is off by {percent:.3}% at step {step}: lower --dt"
                );
                samples.push((f64::from(step), energies));
            }
            if step % args.every == 0 {
                write_frame(
                    file,
                    &system.position.to_vec()?,
                    side,
                    f64::from(step) * f64::from(dt),
                )?;
            }
        }
        let error = force_error(&system.position.to_vec()?, &system.force.to_vec()?, side.into());
        ensure!(error <= FORCE_LIMIT, "a force is off by {error:.1e} from the sum over all pairs");
        Ok((samples, error))
    })?;

    let line = |of: &dyn Fn([f64; 2]) -> f64| {
        Vec::from_iter(samples.iter().map(|&(step, both)| (step, of(both))))
    };
    let lines = vec![
        ("kinetic", line(&|[k, _]| k)),
        ("potential", line(&|[_, p]| p)),
        ("total", line(&|[k, p]| k + p)),
    ];
    let drifts = line(&|both| 100.0 * drift(both));
    let worst = drifts.iter().map(|(_, percent)| percent.abs()).fold(0.0, f64::max);
    let plots = [
        Plot { title: "Energy", axes: ["step", "energy of an atom"], lines, ..Plot::default() },
        Plot {
            title: "Drift of the total",
            axes: ["step", "percent"],
            lines: vec![("drift", drifts)],
            ..Plot::default()
        },
    ];
    Plot::save(&plots, &plot_path)?;
    println!("{} atoms for {steps} steps on {dev}", system.position.shape()[1]);
    println!(
        "check: the energy drifts by at most {worst:.4}%, and the limit is {:.1}%",
        100.0 * limit
    );
    println!("check: a sample of forces is within {force_error:.1e} of the sums over all pairs");
    println!("wrote {} and {}", plot_path.display(), path.display());
    Ok(())
}

/// One frame of extended XYZ. It calls the atoms argon.
fn write_frame(
    file: &mut impl Write,
    position: &[f32],
    side: f32,
    time: f64,
) -> std::io::Result<()> {
    let atoms = position.len() / 3;
    writeln!(file, "{atoms}")?;
    write!(file, "Lattice=\"{side} 0 0 0 {side} 0 0 0 {side}\" ")?;
    writeln!(file, "Properties=species:S:1:pos:R:3 Time={time:.6}")?;
    (0..atoms).try_for_each(|atom| {
        let [x, y, z] = [0, 1, 2].map(|axis| position[axis * atoms + atom]);
        writeln!(file, "Ar {x:.4} {y:.4} {z:.4}")
    })
}

/// The largest error in the forces on some 50 atoms, which the host finds without cells and in `f64`.
fn force_error(position: &[f32], force: &[f32], side: f64) -> f64 {
    let atoms = position.len() / 3;
    let vector =
        |all: &[f32], atom: usize| [0, 1, 2].map(|axis| f64::from(all[axis * atoms + atom]));
    let push = |r: f64| 48.0 * r.powi(-13) - 24.0 * r.powi(-7);
    let length = |[x, y, z]: [f64; 3]| (x * x + y * y + z * z).sqrt();
    let error = |i: usize| {
        let (here, mut rest, mut size) = (vector(position, i), vector(force, i), 1.0);
        for there in (0..atoms).filter(|&j| j != i).map(|j| vector(position, j)) {
            let d = [0, 1, 2]
                .map(|axis| here[axis] - there[axis])
                .map(|d| d - side * (d / side).round());
            let r = length(d);
            if r < CUTOFF.into() {
                let strength = push(r) - push(CUTOFF.into());
                rest = [0, 1, 2].map(|axis| rest[axis] - strength * d[axis] / r);
                size += strength.abs();
            }
        }
        length(rest) / size
    };
    (0..atoms).step_by((atoms / 50) | 1).map(error).max_by(f64::total_cmp).unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs in a new folder, and gives the trajectory.
    fn trajectory(dev: &Device, options: &str) -> Result<String> {
        let out = tempfile::tempdir()?;
        let args = Args::parse_from(["molecules"].into_iter().chain(options.split(' ')));
        run(dev, &Args { out: out.path().into(), ..args })?;
        Ok(std::fs::read_to_string(out.path().join("trajectory.xyz"))?)
    }

    #[test]
    fn the_checks_pass_on_every_device() -> Result<()> {
        for dev in Device::for_tests()? {
            let text = trajectory(&dev, "--lattice 5 --steps 1 --every 1")?;
            assert_eq!(text.lines().count(), 2 * (2 + 500));
        }
        Ok(())
    }

    #[test]
    fn atoms_of_a_hot_gas_cross_the_walls_and_a_run_repeats() -> Result<()> {
        let options = "--lattice 3 --density 0.1 --temperature 50 --dt 0.002 --steps 30 --every 30";
        let (dev, side) = (Device::cpu()?, 3.0 * 40f32.cbrt());
        let text = trajectory(&dev, options)?;
        let atoms = text.lines().filter_map(|line| line.strip_prefix("Ar "));
        let xs = atoms.flat_map(|atom| atom.split(' ')).map(str::parse);
        let xs = xs.collect::<Result<Vec<f32>, _>>()?;
        assert!(xs.iter().all(|x| (0.0..=side).contains(x)));
        assert!(
            xs.iter()
                .zip(&xs[3 * 108..])
                .any(|(before, after)| (before - after).abs() > side / 2.0)
        );
        assert_eq!(text, trajectory(&dev, options)?);
        Ok(())
    }

    #[test]
    fn bad_options_and_a_run_that_blows_up_are_named() -> Result<()> {
        for (options, cause) in [
            ("--lattice 4", "raise --lattice"),
            ("--density NaN", "--density"),
            ("--dt 0", "--dt is 0"),
            ("--lattice 5 --dt 1 --steps 3", "lower --dt"),
        ] {
            let error = format!("{:#}", trajectory(&Device::cpu()?, options).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
        Ok(())
    }
}

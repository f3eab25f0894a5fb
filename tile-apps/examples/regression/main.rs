//! Fits a polynomial to noisy points by gradient descent, and checks it against least squares.

use anyhow::{Result, ensure};
use clap::Parser;
use std::path::PathBuf;
use std::process::ExitCode;
use tile::Device;
use tile_apps::Plot;
use tile_array::{Array, Sgd, grad, linalg};

/// How far a coefficient may be from that of least squares.
const LIMIT: f32 = 1e-3;
const POINTS: usize = 200;
const DEGREE: usize = 3;

/// Fits a cubic to noisy points by gradient descent and by least squares, and draws both.
#[derive(Parser)]
#[command(name = "regression")]
struct Args {
    /// The steps of gradient descent
    #[arg(long, value_name = "N", default_value_t = 1000)]
    steps: u32,
    /// The seed of the noise
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The folder for fit.svg
    #[arg(long, value_name = "DIR", default_value = "target/regression")]
    out: PathBuf,
}

fn main() -> ExitCode {
    let args = Args::parse();
    tile_apps::finish(Device::best().map_err(Into::into).and_then(|dev| run(&dev, &args)))
}

fn run(dev: &Device, args: &Args) -> Result<()> {
    tile_apps::make_folder(&args.out)?;
    let x = Array::<f32>::linspace(dev, -1.0, 1.0, POINTS);
    let y = (&x * 3).sin() + Array::normal(dev, args.seed, &[POINTS]) * 0.2;
    let powers = x.expand_dims(1).pow(Array::arange(dev, DEGREE + 1));
    tile_array::eval(&[&powers, &y])?;

    let slope = grad(|weights: &Array<f32>| (powers.matmul(weights) - &y).square().mean());
    let mut weights = Array::zeros(dev, &[DEGREE + 1]);
    let mut descent = Sgd::new(&weights, 0.9);
    for _ in 0..args.steps {
        weights = descent.step(&weights, &slope(&weights), 0.3);
        tile_array::eval(&[&weights, &descent])?;
    }
    let exact = linalg::lstsq(&powers, &y);
    let error = (&weights - &exact).abs().max().item()?;
    println!("gradient descent: {weights:.4}\nleast squares:    {exact:.4}");

    let line = |name, y: Array<f32>| anyhow::Ok((name, Plot::points(&x.to_vec()?, &y.to_vec()?)));
    let lines = vec![
        line("points", y.clone())?,
        line("least squares", powers.matmul(&exact))?,
        line("gradient descent", powers.matmul(&weights))?,
    ];
    let path = args.out.join("fit.svg");
    Plot::save(
        &[Plot {
            title: "A cubic through noisy points",
            axes: ["x", "y"],
            lines,
            ..Plot::default()
        }],
        &path,
    )?;
    ensure!(
        error <= LIMIT,
        "a coefficient is {error:.1e} from that of least squares: raise --steps"
    );
    println!(
        "check: each coefficient is within {error:.1e} of that of least squares\nwrote {}",
        path.display()
    );
    Ok(())
}

#[test]
fn enough_steps_agree_with_least_squares_and_few_do_not() -> Result<()> {
    let (dev, folder) = (Device::cpu()?, tempfile::tempdir()?);
    let with = |steps| run(&dev, &Args { steps, seed: 1, out: folder.path().into() });
    with(250)?;
    assert!(std::fs::read_to_string(folder.path().join("fit.svg"))?.contains("gradient descent"));
    assert!(with(5).unwrap_err().to_string().contains("raise --steps"));
    Ok(())
}

//! A physics-informed network for a damped RLC circuit. It learns the charge from the circuit's equation alone.

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};
use std::path::PathBuf;
use std::process::ExitCode;
use tile::Device;
use tile_apps::Plot;
use tile_array::{AdamW, Array, grad, jit, tree, vmap};

/// In henries, ohms and farads.
const INDUCTANCE: f64 = 1.0;
const RESISTANCE: f64 = 0.6;
const CAPACITANCE: f64 = 0.25;
const SECONDS: f64 = 5.0;
/// How far the charge may be from the analytic one, as a share of the first.
const LIMIT: f32 = 0.02;
const WIDTH: usize = 24;
const POINTS: usize = 48;

type Floats = Array<f32>;

/// Trains a network on the equation of a discharging RLC circuit, and draws it beside the analytic solution.
#[derive(Parser)]
#[command(name = "circuit")]
struct Args {
    /// The updates of the weights
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = value_parser!(u32).range(1..))]
    steps: u32,
    /// The seed of the weights
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The folder for charge.svg
    #[arg(long, value_name = "DIR", default_value = "target/circuit")]
    out: PathBuf,
}

#[derive(Clone)]
struct Network {
    rates: Floats,
    shifts: Floats,
    hidden: Floats,
    last: Floats,
}
tree!(Network { rates, shifts, hidden, last });

impl Network {
    /// At one time. It starts at 1 with no current, whatever the weights are.
    fn charge(&self, t: &Floats) -> Floats {
        let features = ((t - SECONDS / 2.0) * &self.rates + &self.shifts).tanh();
        1.0 + t.tanh().square() * features.matmul(&self.hidden).tanh().matmul(&self.last)
    }

    /// The mean square of the voltages round the loop, which Kirchhoff's law makes zero.
    fn loss(&self, times: &Floats) -> Floats {
        let current = grad(|t: &Floats| self.charge(t));
        let voltage = |t: &Floats| {
            INDUCTANCE * grad(&current)(t) + RESISTANCE * current(t) + self.charge(t) / CAPACITANCE
        };
        vmap(voltage)(times).square().mean()
    }
}

fn analytic(t: &Floats) -> Floats {
    let decay = RESISTANCE / (2.0 * INDUCTANCE);
    let frequency = (1.0 / (INDUCTANCE * CAPACITANCE) - decay * decay).sqrt();
    (t * -decay).exp() * ((t * frequency).cos() + (t * frequency).sin() * (decay / frequency))
}

fn main() -> ExitCode {
    let args = Args::parse();
    tile_apps::finish(Device::best().map_err(Into::into).and_then(|dev| run(&dev, &args)))
}

fn run(dev: &Device, args: &Args) -> Result<()> {
    tile_apps::make_folder(&args.out)?;
    let draw = |stream: u64, shape: &[usize]| Floats::normal(dev, args.seed ^ stream << 32, shape);
    let mut network = Network {
        rates: draw(1, &[WIDTH]),
        shifts: draw(2, &[WIDTH]) * 1.5,
        hidden: draw(3, &[WIDTH; 2]) * 0.2,
        last: draw(4, &[WIDTH]) * 0.1,
    };
    let (mut optimizer, times) =
        (AdamW::new(&network), Floats::linspace(dev, 0.0, SECONDS, POINTS));
    let mut step = jit(|(network, optimizer, rate): &(Network, AdamW, Array<f64>)| {
        let mut optimizer = optimizer.clone();
        (optimizer.step(network, &grad(|it: &Network| it.loss(&times))(network), rate), optimizer)
    });
    let bar = tile_apps::progress("training", args.steps as usize);
    for left in bar.wrap_iter((1..=args.steps).rev()) {
        let rate = Array::full(dev, &[], 0.02 * f64::from(left) / f64::from(args.steps));
        (network, optimizer) = step.call(&(network, optimizer, rate))?;
    }

    let t = Floats::linspace(dev, 0.0, SECONDS, 300);
    let (learned, exact) = (vmap(|t: &Floats| network.charge(t))(&t), analytic(&t));
    let error = (&learned - &exact).abs().max().item()?;
    ensure!(error.is_finite(), "the network has diverged");
    let line =
        |name, charge: Floats| anyhow::Ok((name, Plot::points(&t.to_vec()?, &charge.to_vec()?)));
    let (lines, path) =
        (vec![line("analytic", exact)?, line("network", learned)?], args.out.join("charge.svg"));
    Plot::save(
        &[Plot {
            title: "A damped RLC circuit",
            axes: ["seconds", "coulombs"],
            lines,
            ..Plot::default()
        }],
        &path,
    )?;
    ensure!(error <= LIMIT, "the charge is {error:.1e} from the analytic one: raise --steps");
    println!(
        "check: the charge is within {error:.1e} of the analytic one\nwrote {}",
        path.display()
    );
    Ok(())
}

#[test]
fn the_analytic_charge_obeys_the_equation_and_an_untrained_network_does_not() -> Result<()> {
    let (dev, folder) = (Device::cpu()?, tempfile::tempdir()?);
    let voltage = |t: &Floats| {
        INDUCTANCE * grad(grad(analytic))(t)
            + RESISTANCE * grad(analytic)(t)
            + analytic(t) / CAPACITANCE
    };
    assert!(vmap(voltage)(&Floats::linspace(&dev, 0.0, SECONDS, 9)).abs().max().item()? < 1e-5);
    let error = run(&dev, &Args { steps: 5, seed: 0, out: folder.path().into() }).unwrap_err();
    assert!(
        error.to_string().contains("raise --steps") && folder.path().join("charge.svg").exists()
    );
    Ok(())
}

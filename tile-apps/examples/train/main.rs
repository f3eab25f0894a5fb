//! Trains a small character-level transformer. Each step, from drawing its batch to AdamW, is one graph.

mod kernels;
mod network;
mod parameters;
#[cfg(test)]
mod tests;
mod text;
mod trainer;

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};
use parameters::{DEPTH, Layout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use text::Text;
use tile::prelude::*;
use tile_apps::Plot;
use tile_files::SafetensorsWriter;
use trainer::{Plan, Trainer};

/// How far a gradient may be from its finite difference, as a share of its length.
const GRADIENT_LIMIT: f64 = 0.05;
const TEMPERATURE: f32 = 0.7;

/// Trains a character-level transformer on a text, checks its gradients, and prints a sample.
#[derive(Parser)]
#[command(name = "train")]
struct Args {
    /// Any text
    file: PathBuf,
    /// The updates of the weights
    #[arg(long, value_name = "N", default_value_t = 300, value_parser = value_parser!(u32).range(1..=10_000_000))]
    steps: u32,
    /// The passages in each step
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u16).range(1..=1023))]
    batch: u16,
    /// The characters in each passage
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u16).range(1..))]
    context: u16,
    /// The model's width, a multiple of 16
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u16).range(16..=1024))]
    width: u16,
    /// The model's layers
    #[arg(long, value_name = "N", default_value_t = 2)]
    layers: u8,
    /// The peak learning rate
    #[arg(long, default_value_t = 0.01)]
    rate: f32,
    /// The characters to print
    #[arg(long, value_name = "N", default_value_t = 300)]
    sample: u16,
    /// The seed of the weights, the passages and the sample
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The folder for loss.svg and model.safetensors
    #[arg(long, value_name = "DIR", default_value = "target/train")]
    out: PathBuf,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let sample = Device::best().map_err(Into::into).and_then(|dev| run(&dev, &args));
    tile_apps::finish(sample.map(|sample| println!("\n{sample}")))
}

/// Gives the sample.
fn run(dev: &Device, args: &Args) -> Result<String> {
    let (width, steps) = (usize::from(args.width), args.steps as usize);
    ensure!(width % DEPTH == 0, "--width is {width}, not a multiple of {DEPTH}");
    ensure!(
        args.rate > 0.0 && args.rate.is_finite(),
        "--rate is {}, not a positive number",
        args.rate
    );
    let text = Text::read(&args.file)?;
    let [plot_path, model_path] = ["loss.svg", "model.safetensors"].map(|name| args.out.join(name));
    tile_apps::make_folder(&args.out)?;
    tile_apps::check_writable(&plot_path).and(tile_apps::check_writable(&model_path))?;

    let layout = Layout::new(text.alphabet.len(), width, args.layers.into());
    let shape = [args.context, args.batch].map(usize::from);
    let plan = Plan { shape, steps, rate: args.rate, seed: args.seed };
    let mut trainer = Trainer::new(dev, &layout, &text.tokens, plan)?;
    println!("{} parameters, {} characters, on {dev}", layout.len, text.tokens.len());
    // Later, a model that knows its text by heart would have gradients too faint to check.
    let error = check_gradients(&mut trainer, &layout)?;
    println!("check: each gradient is within {error:.1e} of its length from a finite difference");
    let losses = train(dev, &mut trainer, steps)?;
    println!("the loss went from {:.3} to {:.3} in {steps} steps", losses[0], losses[steps - 1]);

    save(&trainer, &layout, &text, &model_path)?;
    let points = losses.iter().zip(1..).map(|(&loss, step)| (f64::from(step), f64::from(loss)));
    let lines = vec![("loss", points.step_by(steps.div_ceil(2000)).collect())];
    Plot::save(
        &[Plot { title: "Training loss", axes: ["step", "nats a character"], lines }],
        &plot_path,
    )?;
    println!("wrote {} and {}", plot_path.display(), model_path.display());
    Ok(text.spell(&trainer.sample(text.tokens[0], args.sample.into(), TEMPERATURE)?))
}

/// Gives each step's loss.
fn train(dev: &Device, trainer: &mut Trainer, steps: usize) -> Result<Vec<f32>> {
    let bar = tile_apps::progress("training", steps);
    // The first step tunes its kernels, which a capture cannot.
    trainer.step()?;
    let graph = dev.capture(|| trainer.step())?;
    for step in 0..steps {
        if step > 0 {
            graph.launch(dev)?;
        }
        if step % 10 == 0 || step == steps - 1 {
            let loss = trainer.history.slice(step..=step).to_vec()?[0];
            ensure!(loss.is_finite(), "the loss is {loss} at step {}: lower --rate", step + 1);
            bar.set_message(format!("(loss {loss:.3})"));
        }
        bar.inc(1);
    }
    Ok(trainer.history.to_vec()?)
}

/// Compares each tensor's gradient with a finite difference, and gives the largest error.
fn check_gradients(trainer: &mut Trainer, layout: &Layout) -> Result<f64> {
    trainer.differentiate()?;
    let mut worst = 0.0;
    for (slot, seed) in layout.slots().zip(0..) {
        let (error, name) = (trainer.gradient_error(slot, seed)?, &slot.name);
        ensure!(
            error <= GRADIENT_LIMIT,
            "the gradient of {name} is {error:.1e} of its length from a finite difference"
        );
        worst = error.max(worst);
    }
    Ok(worst)
}

/// The tensors by name, and the characters in the order of their tokens.
fn save(trainer: &Trainer, layout: &Layout, text: &Text, path: &Path) -> Result<()> {
    let mut file = SafetensorsWriter::default();
    file.set_metadata("version", "1");
    file.set_metadata("alphabet", &String::from_iter(&text.alphabet));
    for slot in layout.slots() {
        file.add(&slot.name, &slot.of(&trainer.weights)?)?;
    }
    Ok(file.write(path)?)
}

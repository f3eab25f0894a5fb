//! Trains a small character-level transformer. Each step, from drawing its batch to AdamW, is one graph.

mod network;
#[cfg(test)]
mod tests;
mod text;

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};
use network::{DEPTH, Model};
use std::f64::consts::PI;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use text::Text;
use tile::Device;
use tile_apps::Plot;
use tile_array::{AdamW, Array, eval, grad, jit, value_and_grad};
use tile_files::SafetensorsWriter;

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

    let mut model = Model::new(dev, text.alphabet.len(), width, args.layers.into(), args.seed);
    let tokens = Array::vector(dev, &text.tokens);
    eval(&[&model, &tokens])?;
    let count: usize = model.named().iter().map(|it| it.1.len()).sum();
    println!("{count} parameters, {} characters, on {dev}", tokens.len());
    // Later, a model that knows its text by heart would have gradients too faint to check.
    let batch = passages(dev, &tokens, &Array::zeros(dev, &[]), args);
    let error = check_gradients(&model, grad(|it: &Model| it.loss(&batch))(&model), &batch)?;
    println!("check: each gradient is within {error:.1e} of its length from a finite difference");
    let losses = train(&mut model, &tokens, args)?;
    println!("the loss went from {:.3} to {:.3} in {steps} steps", losses[0], losses[steps - 1]);

    save(&mut model, &text, &model_path)?;
    let points = losses.iter().zip(1..).map(|(&loss, step)| (f64::from(step), f64::from(loss)));
    let lines = vec![("loss", points.step_by(steps.div_ceil(2000)).collect())];
    Plot::save(
        &[Plot {
            title: "Training loss",
            axes: ["step", "nats a character"],
            lines,
            ..Plot::default()
        }],
        &plot_path,
    )?;
    println!("wrote {} and {}", plot_path.display(), model_path.display());
    Ok(text.spell(&sample(&model, text.tokens[0], args)?))
}

/// One step's passages, from random places of a text whose end joins its start. Each has one token more, for its last label.
fn passages(dev: &Device, tokens: &Array<i32>, step: &Array<u64>, args: &Args) -> Array<i32> {
    let len = tokens.len();
    let starts =
        Array::<i64>::integers(dev, step ^ args.seed.rotate_left(24), len, &[args.batch.into(), 1]);
    tokens.take(&((starts + Array::arange(dev, usize::from(args.context) + 1)) % len), 0)
}

/// Gives each step's loss.
fn train(model: &mut Model, tokens: &Array<i32>, args: &Args) -> Result<Vec<f32>> {
    let (dev, steps) = (tokens.device()?, args.steps as usize);
    let mut optimizer = AdamW::new(model);
    (optimizer.betas, optimizer.decay, optimizer.decays_vectors) = ([0.9, 0.99], 0.1, false);
    let mut step = jit(|(model, optimizer, done): &(Model, AdamW, Array<u64>)| {
        let batch = passages(dev, tokens, done, args);
        let (loss, gradients) = value_and_grad(|it: &Model| it.loss(&batch))(model);
        // The rate rises for a twentieth of the steps, and falls along a cosine to a tenth.
        let share = (done + 1).cast::<f64>() / steps;
        let rate = (&share * 20).minimum(1) * ((share * PI).cos() * 0.45 + 0.55) * args.rate;
        let mut optimizer = optimizer.clone();
        (loss, (optimizer.step(model, &gradients, rate), optimizer, done + 1))
    });
    let (mut state, bar) = (
        (model.clone(), optimizer, Array::zeros(dev, &[])),
        tile_apps::progress("training", steps),
    );
    let (mut losses, mut unread) = (Vec::new(), Vec::new());
    for number in 1..=steps {
        let (loss, next) = step.call(&state)?;
        state = next;
        unread.push(loss);
        // Reading a loss waits for the device.
        if number % 10 == 0 || number == steps {
            for loss in unread.drain(..) {
                let loss: f32 = loss.item()?;
                losses.push(loss);
                ensure!(
                    loss.is_finite(),
                    "the loss is {loss} at step {}: lower --rate",
                    losses.len()
                );
                bar.set_message(format!("(loss {loss:.3})"));
            }
        }
        bar.inc(1);
    }
    *model = state.0;
    Ok(losses)
}

/// Compares each array's gradient with a finite difference along a random direction, and gives the largest error.
fn check_gradients(model: &Model, mut gradients: Model, batch: &Array<i32>) -> Result<f64> {
    // A step of this length stands well above the rounding of the loss, and well below its curves.
    const STEP: f64 = 0.02;
    // A gradient that is shorter than this drowns in that rounding.
    const FAINT: f64 = 1e-3;
    eval(&[&gradients])?;
    let (mut worst, mut loss) = (0.0, jit(|model: &Model| model.loss(batch)));
    for (at, (name, gradient)) in gradients.named().into_iter().enumerate() {
        let spread = STEP / (gradient.len() as f64).sqrt();
        let shift = Array::<f32>::normal(batch.device()?, at as u64, gradient.shape()) * spread;
        let mut rise = 0.0;
        for sign in [1.0, -1.0] {
            let mut moved = model.clone();
            *moved.named()[at].1 += &shift * sign;
            rise += sign * f64::from(loss.call(&moved)?.item()?);
        }
        let along = |other: &Array<f32>| (&*gradient * other).sum().item().map(f64::from);
        let error =
            (rise / 2.0 - along(&shift)?).abs() / (spread * along(gradient)?.sqrt().max(FAINT));
        ensure!(
            error <= GRADIENT_LIMIT,
            "the gradient of {name} is {error:.1e} of its length from a finite difference"
        );
        worst = error.max(worst);
    }
    Ok(worst)
}

/// Tokens that are drawn one by one after `first`. The greatest logit wins, after Gumbel noise is added.
fn sample(model: &Model, first: i32, args: &Args) -> Result<Vec<i32>> {
    let (dev, context, count) =
        (model.table.device()?, usize::from(args.context), usize::from(args.sample));
    let mut draw = jit(|(window, row, seed): &(Array<i32>, Array<u64>, Array<u64>)| {
        let logits = model.logits(window).index_axis(0, 0).take(row, 0);
        let noise = -(-Array::<f32>::uniform(dev, seed, logits.shape()).log()).log();
        (logits + noise * TEMPERATURE).argmax().cast::<i32>()
    });
    let mut text = vec![first; count + context];
    for at in 1..=count {
        let start = at.saturating_sub(context);
        let [row, seed] = [(at - start - 1) as u64, !args.seed ^ at as u64]
            .map(|it| Array::from_slice(dev, &[it], &[]));
        text[at] = draw
            .call(&(
                Array::from_slice(dev, &text[start..start + context], &[1, context]),
                row,
                seed,
            ))?
            .item()?;
    }
    Ok(text[1..=count].into())
}

/// The arrays by name, and the characters in the order of their tokens. A gain has one row.
fn save(model: &mut Model, text: &Text, path: &Path) -> Result<()> {
    let mut file = SafetensorsWriter::default();
    file.set_metadata("version", "1");
    file.set_metadata("alphabet", &String::from_iter(&text.alphabet));
    for (name, array) in model.named() {
        let matrix = if array.ndim() == 1 { array.expand_dims(0) } else { array.clone() };
        file.add(&name, &matrix.lend()?.view::<2>()?)?;
    }
    Ok(file.write(path)?)
}

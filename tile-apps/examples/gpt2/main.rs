//! Greedy text from GPT-2. Each token is one replay of a graph, and the host never waits between two.

mod config;
mod hub;
mod kernels;
mod model;
#[cfg(test)]
mod tests;
mod weights;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use config::Config;
use model::Sequence;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;
use tile::prelude::*;
use weights::Weights;

const CONFIG_FILE: &str = "config.json";
const WEIGHTS_FILE: &str = "model.safetensors";
const END_OF_TEXT: i32 = 50256;

/// Continues a prompt with the likeliest tokens of GPT-2.
#[derive(Parser)]
#[command(name = "gpt2")]
struct Args {
    /// The text to continue
    #[arg(default_value = "Alan Turing theorized that computers would one day become")]
    prompt: String,
    /// How many tokens to add
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    tokens: u32,
    /// A folder with config.json and model.safetensors [default: download openai-community/gpt2]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// Keep the weights and the cache in bf16, not f32
    #[arg(long)]
    bf16: bool,
    /// Use seeded random weights, for timing without a download
    #[arg(long, conflicts_with = "model")]
    random: bool,
    /// Also write the tokens, the last logits and the speed
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let text = Device::best().map_err(Into::into).and_then(|dev| run(&dev, &args));
    tile_apps::finish(text.and_then(|text| Ok(writeln!(std::io::stdout(), "{text}")?)))
}

/// Gives the prompt and its continuation.
fn run(dev: &Device, args: &Args) -> Result<String> {
    ensure!(!args.prompt.is_empty(), "the prompt is empty: give at least one character");
    args.json.as_deref().map_or(Ok(()), tile_apps::check_writable)?;
    let tokenizer = tiktoken_rs::r50k_base()?;
    let prompt = tokenizer.encode_with_special_tokens(&args.prompt);
    let (prompt, count) =
        (Vec::from_iter(prompt.iter().map(|&id| id as i32)), args.tokens as usize);

    let config = args.model.as_deref().map_or(Ok(Config::SMALL), read_config)?;
    ensure!(
        prompt.len() + count <= config.positions,
        "the prompt is too long: its {} tokens and {count} more exceed the model's {} positions",
        prompt.len(),
        config.positions
    );
    let file = match &args.model {
        Some(folder) => Some(folder.join(WEIGHTS_FILE)),
        None if args.random => None,
        None => Some(hub::fetch(WEIGHTS_FILE)?),
    };
    let Generated { tokens, logits, rate } = match args.bf16 {
        true => {
            generate(dev, &Weights::<bf16>::new(dev, config, file.as_deref())?, &prompt, count)?
        }
        false => {
            generate(dev, &Weights::<f32>::new(dev, config, file.as_deref())?, &prompt, count)?
        }
    };
    if let Some(path) = &args.json {
        let report = serde_json::json!({
            "version": 1, "device": dev.to_string(), "tokens_per_second": rate,
            "tokens": tokens, "logits": logits,
        });
        tile_apps::replace(path, |file| Ok(serde_json::to_writer(file, &report)?))?;
    }
    let new = tokens[prompt.len()..].iter().take_while(|&&token| token != END_OF_TEXT);
    let bytes = tokenizer.decode_bytes(&Vec::from_iter(new.map(|&token| token as u32)))?;
    Ok(format!("{}{}", args.prompt, String::from_utf8_lossy(&bytes)))
}

/// The sizes of a model in a folder, if it has the tokens of GPT-2.
fn read_config(folder: &Path) -> Result<Config> {
    let config = Config::read(&folder.join(CONFIG_FILE))?;
    let (found, wanted) = (config.vocabulary, Config::SMALL.vocabulary);
    ensure!(found == wanted, "the model has {found} tokens, and GPT-2's tokenizer has {wanted}");
    let path = folder.join("vocab.json");
    if let Ok(bytes) = std::fs::read(&path) {
        let ids: serde_json::Value = serde_json::from_slice(&bytes)
            .with_context(|| format!("cannot use {}", path.display()))?;
        let is_same = ids["the"] == 1169 && ids["<|endoftext|>"] == END_OF_TEXT;
        ensure!(is_same, "{} is not GPT-2's vocabulary", path.display());
    }
    Ok(config)
}

struct Generated {
    /// Those of the prompt, then the new ones.
    tokens: Vec<i32>,
    logits: Vec<f32>,
    /// Tokens a second, from the second on.
    rate: Option<f64>,
}

/// Decodes `count` tokens, and checks the last logits against a pass over the whole text.
fn generate<T: Float>(
    dev: &Device,
    weights: &Weights<T>,
    prompt: &[i32],
    count: usize,
) -> Result<Generated> {
    let bar = tile_apps::progress("decoding", count);
    let mut sequence = Sequence::new(dev, weights, prompt, count)?;
    // The first step tunes its kernels, which a capture cannot.
    sequence.step()?;
    bar.inc(1);
    let graph = dev.capture(|| sequence.step())?;
    dev.synchronize()?;
    let began = Instant::now();
    for _ in 1..count {
        graph.launch(dev)?;
        bar.inc(1);
    }
    let tokens = sequence.tokens.to_vec()?;
    let rate = (count > 1).then(|| (count - 1) as f64 / began.elapsed().as_secs_f64());

    bar.set_message("(checking)");
    let logits = sequence.logits.to_vec()?;
    ensure!(logits.iter().all(|x| x.is_finite()), "the logits are not finite: are the weights?");
    let error = difference(&centred(&logits), &centred(&sequence.recompute(tokens.len() - 1)?));
    drop(bar);
    let limit = if size_of::<T>() == 2 { 5e-2 } else { 1e-4 };
    let finding =
        format!("the last logits are {error:.1e} of their range from a pass without a cache");
    ensure!(error <= limit, "{finding}, and the limit is {limit:e}");
    eprintln!("check: {finding}");
    if let Some(rate) = rate {
        eprintln!("{rate:.1} tokens a second on {dev}");
    }
    Ok(Generated { tokens, logits, rate })
}

/// A shift of all logits changes no probability, and in `bf16` it is most of their error.
fn centred(logits: &[f32]) -> Vec<f32> {
    let mean = logits.iter().copied().map(f64::from).sum::<f64>() / logits.len() as f64;
    logits.iter().map(|logit| logit - mean as f32).collect()
}

/// The largest difference of two logits, as a share of the range of the right ones.
fn difference(got: &[f32], want: &[f32]) -> f32 {
    let [low, high] = [f32::min, f32::max].map(|pick| want.iter().copied().fold(f32::NAN, pick));
    let errors = got.iter().zip(want).map(|(got, want)| (got - want).abs());
    errors.max_by(f32::total_cmp).unwrap_or(0.0) / (high - low).max(f32::MIN_POSITIVE)
}

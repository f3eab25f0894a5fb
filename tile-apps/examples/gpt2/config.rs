//! The sizes of a model, from its `config.json`.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::path::Path;

#[derive(Clone, Copy)]
pub struct Config {
    pub vocabulary: usize,
    pub positions: usize,
    pub width: usize,
    pub hidden: usize,
    pub layers: usize,
    pub heads: usize,
}

impl Config {
    /// That of `openai-community/gpt2`.
    pub const SMALL: Config = Config {
        vocabulary: 50257,
        positions: 1024,
        width: 768,
        hidden: 3072,
        layers: 12,
        heads: 12,
    };

    pub fn read(path: &Path) -> Result<Config> {
        let read = || Config::parse(&serde_json::from_slice(&std::fs::read(path)?)?);
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    fn parse(json: &Value) -> Result<Config> {
        let fixed = [
            ("model_type", json!("gpt2")),
            ("activation_function", json!("gelu_new")),
            ("layer_norm_epsilon", json!(1e-5)),
            ("scale_attn_weights", json!(true)),
            ("scale_attn_by_inverse_layer_idx", json!(false)),
            ("tie_word_embeddings", json!(true)),
        ];
        for (key, wanted) in fixed {
            let found = json.get(key).unwrap_or(&wanted);
            ensure!(*found == wanted, "`{key}` is {found}, and only {wanted} is supported");
        }
        let size = |key: &str| {
            let size = json[key].as_u64().filter(|size| (1..1 << 20).contains(size));
            let size = size.with_context(|| format!("`{key}` is {}, not a size", json[key]));
            size.map(|size| size as usize)
        };
        let (width, heads) = (size("n_embd")?, size("n_head")?);
        ensure!(width % heads == 0, "{heads} heads do not divide a width of {width}");
        Ok(Config {
            vocabulary: size("vocab_size")?,
            positions: size("n_positions")?,
            width,
            hidden: if json["n_inner"].is_null() { 4 * width } else { size("n_inner")? },
            layers: size("n_layer")?,
            heads,
        })
    }
}

//! The weights on the device, from a safetensors file or from a seed.

use crate::config::Config;
use anyhow::{Result, ensure};
use std::path::Path;
use tile::prelude::*;
use tile_files::{Safetensors, Stored};
use tile_kernels::array::copy;
use tile_kernels::{Item, Map};

pub struct Weights<T> {
    pub config: Config,
    pub words: Array<T, 2>,
    pub places: Array<T, 2>,
    pub layers: Vec<Layer<T>>,
    /// The last layer norm: its weight, then its bias.
    pub norm: Array<T, 2>,
}

pub struct Layer<T> {
    pub qkv: Linear<T>,
    pub mix: Linear<T>,
    pub up: Linear<T>,
    pub down: Linear<T>,
}

pub struct Linear<T> {
    /// The layer norm that comes before it.
    pub norm: Option<Array<T, 2>>,
    /// A row for each output, so that a step reads it in order. The file has the transpose.
    pub weight: Array<T, 2>,
    pub bias: Array<T, 1>,
}

impl<T: Item> Weights<T> {
    /// Without a file they are random.
    pub fn new(dev: &Device, config: Config, path: Option<&Path>) -> Result<Weights<T>> {
        let file = path.map(Safetensors::open).transpose()?;
        Source { dev, config, file: file.zip(path) }.weights()
    }
}

struct Source<'a> {
    dev: &'a Device,
    config: Config,
    file: Option<(Safetensors, &'a Path)>,
}

impl Source<'_> {
    fn weights<T: Item>(&self) -> Result<Weights<T>> {
        let config @ Config { width, hidden, .. } = self.config;
        let bar = tile_apps::progress("loading", config.layers);
        let layer = |at| {
            let linear = |norm: Option<&str>, name, [inputs, outputs]: [usize; 2]| -> Result<_> {
                let stored =
                    self.tensor::<T, 2>(&format!("h.{at}.{name}.weight"), [inputs, outputs])?;
                let mut weight = self.dev.zeros([outputs, inputs])?;
                copy(self.dev, &stored.t(), &mut weight)?;
                Ok(Linear {
                    norm: norm.map(|norm| self.norm(&format!("h.{at}.{norm}"))).transpose()?,
                    weight,
                    bias: self.tensor(&format!("h.{at}.{name}.bias"), [outputs])?,
                })
            };
            Ok(Layer {
                qkv: linear(Some("ln_1"), "attn.c_attn", [width, 3 * width])?,
                mix: linear(None, "attn.c_proj", [width, width])?,
                up: linear(Some("ln_2"), "mlp.c_fc", [width, hidden])?,
                down: linear(None, "mlp.c_proj", [hidden, width])?,
            })
        };
        Ok(Weights {
            config,
            words: self.tensor("wte.weight", [config.vocabulary, width])?,
            places: self.tensor("wpe.weight", [config.positions, width])?,
            layers: bar.wrap_iter(0..config.layers).map(layer).collect::<Result<_>>()?,
            norm: self.norm("ln_f")?,
        })
    }

    fn norm<T: Item>(&self, name: &str) -> Result<Array<T, 2>> {
        let mut both = self.dev.zeros([2, self.config.width])?;
        for (row, part) in ["weight", "bias"].into_iter().enumerate() {
            let part = self.tensor::<T, 1>(&format!("{name}.{part}"), [self.config.width])?;
            copy(self.dev, &part, &mut both.index_axis_mut::<1>(0, row))?;
        }
        Ok(both)
    }

    fn tensor<T: Item, const R: usize>(
        &self,
        name: &str,
        shape: [usize; R],
    ) -> Result<Array<T, R>> {
        let Some((file, path)) = &self.file else {
            let values = seeded(name, shape.iter().product(), self.config.width);
            return self.converted(self.dev.upload(&values, shape)?);
        };
        // `transformers` saves a model that has a head under this prefix.
        let long = format!("transformer.{name}");
        let name = if file.shape(&long).is_ok() { &long } else { name };
        let (found, path) = (file.shape(name)?, path.display());
        ensure!(
            found == shape,
            "{name} in {path} has the shape {found:?}, and the config needs {shape:?}"
        );
        if file.holds::<bf16>(name) {
            self.converted::<bf16, T, R>(file.read(self.dev, name)?)
        } else if file.holds::<f16>(name) {
            self.converted::<f16, T, R>(file.read(self.dev, name)?)
        } else {
            self.converted::<f32, T, R>(file.read(self.dev, name)?)
        }
    }

    fn converted<S: Stored, T: Item, const R: usize>(&self, x: Array<S, R>) -> Result<Array<T, R>> {
        let mut out = self.dev.zeros(x.shape())?;
        copy(self.dev, x.cast::<T>(), &mut out)?;
        Ok(out)
    }
}

/// Random values for a tensor. `benches/peers/gpt2.py` makes the same.
fn seeded(name: &str, len: usize, width: usize) -> Vec<f32> {
    let seed = name.bytes().fold(0, |seed, byte| (seed * 31 + u64::from(byte)) % (1 << 32));
    let mix = |bits: u64| (bits ^ bits >> 16) * 0x45D_9F3B % (1 << 32);
    let middle = f64::from(name.contains("ln_") && name.ends_with("weight"));
    let value =
        |at| (mix(mix(mix(seed + at))) as f64 / f64::from(1 << 30) - 2.0) / (width as f64).sqrt();
    (0..len as u64).map(|at| (middle + value(at)) as f32).collect()
}

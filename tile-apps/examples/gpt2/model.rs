//! GPT-2 as launches: many tokens at once through the library, and one through `kernels`.

use crate::config::Config;
use crate::kernels::{attend, choose, embed, project};
use crate::weights::{Linear, Weights};
use tile::Result;
use tile::prelude::*;
use tile_kernels::model::epilogue::{Epilogue, GeluTanh, Identity, Residual};
use tile_kernels::model::{attention, layer_norm, matmul_with};

/// One sequence, which grows a token at a time.
pub struct Sequence<'a, T> {
    dev: &'a Device,
    weights: &'a Weights<T>,
    pub tokens: Array<i32, 1>,
    len: Array<i32, 1>,
    /// For each layer and token, its queries, keys and values.
    caches: Vec<Array<T, 2>>,
    x: Array<f32, 2>,
    attended: Array<f32, 2>,
    hidden: Array<f32, 2>,
    /// Those from which the last token was chosen.
    pub logits: Array<f32, 2>,
}

impl<'a, T: Float> Sequence<'a, T> {
    /// Takes in a prompt that is not empty, and leaves room for `more` tokens.
    pub fn new(
        dev: &'a Device,
        weights: &'a Weights<T>,
        prompt: &[i32],
        more: usize,
    ) -> Result<Self> {
        let (config, room) = (weights.config, prompt.len() + more);
        let caches = weights.layers.iter().map(|_| dev.zeros([room, 3 * config.width]));
        let mut sequence = Sequence {
            dev,
            weights,
            tokens: dev.upload(&[prompt, &vec![0; more]].concat(), [room])?,
            len: dev.upload(&[prompt.len() as i32], [1])?,
            caches: caches.collect::<Result<_>>()?,
            x: dev.zeros([1, config.width])?,
            attended: dev.zeros([1, config.width])?,
            hidden: dev.zeros([1, config.hidden])?,
            logits: dev.zeros([1, config.vocabulary])?,
        };
        // The first step takes in the last token.
        sequence.take_in(prompt.len() - 1)?;
        Ok(sequence)
    }

    /// Appends a token, in five launches for each layer and three more.
    pub fn step(&mut self) -> Result<()> {
        let Sequence { dev, weights, tokens, len, caches, x, attended, hidden, logits } = self;
        let Config { width, heads, .. } = weights.config;
        embed(tokens, len, &weights.words, &weights.places, x).launch(dev)?;
        for (layer, cache) in weights.layers.iter().zip(caches) {
            let by_head = [tokens.len(), 3, heads, width / heads];
            layer.qkv.on_token::<Identity, _>(dev, x, Some(len), cache)?;
            let mut out = attended.reshape_mut([heads, width / heads])?;
            attend(&cache.reshape(by_head)?, len, &mut out).launch(dev)?;
            layer.mix.on_token::<Residual, _>(dev, attended, None, x)?;
            layer.up.on_token::<GeluTanh, _>(dev, x, None, hidden)?;
            layer.down.on_token::<Residual, _>(dev, hidden, None, x)?;
        }
        project::<Identity, T, _>(x, Some(&weights.norm), &weights.words, None, None, logits)
            .launch(dev)?;
        choose(logits, tokens, len).launch(dev)
    }

    /// The logits after the first `count` tokens, computed afresh and without the kernels of a step.
    pub fn recompute(&mut self, count: usize) -> Result<Vec<f32>> {
        let (dev, weights) = (self.dev, self.weights);
        let last = normalise(dev, &self.take_in(count)?.slice(count - 1..), &weights.norm)?;
        let mut logits = dev.zeros([1, weights.config.vocabulary])?;
        matmul_with::<Identity, T, f32>(&last, &weights.words.t(), None, None, &mut logits)
            .launch(dev)?;
        logits.to_vec()
    }

    /// Runs the first `count` tokens through the layers, which fills the caches.
    fn take_in(&mut self, count: usize) -> Result<Array<T, 2>> {
        let (dev, weights) = (self.dev, self.weights);
        let Config { width, hidden, heads, .. } = weights.config;
        let (shape, depth) = ([count, width], width / heads);
        let (mut x, mut mixed) = (dev.zeros(shape)?, dev.zeros(shape)?);
        let (mut attended, mut hidden) = (dev.zeros(shape)?, dev.zeros([count, hidden])?);
        let len = dev.upload(&[count as i32], [1])?;
        embed(&self.tokens, &len, &weights.words, &weights.places, &mut x).launch(dev)?;
        for (layer, cache) in weights.layers.iter().zip(&mut self.caches) {
            layer.qkv.on_tokens::<Identity>(dev, &x, None, cache.slice_mut(..count))?;
            let parts = cache.slice(..count).reshape([count, 3, heads, depth])?;
            let [q, k, v] = [0, 1, 2].map(|at| parts.index_axis(1, at).permute([1, 0, 2]));
            let mut out = attended.reshape_mut([count, heads, depth])?.permute_mut([1, 0, 2]);
            // Pinned, since a prompt takes far less time than tuning would.
            attention(&q, &k, &v, &mut out, (depth as f32).powf(-0.5), true)
                .warps(4)
                .launch(dev)?;
            layer.mix.on_tokens::<Residual>(dev, &attended, Some(&x), mixed.view_mut())?;
            layer.up.on_tokens::<GeluTanh>(dev, &mixed, None, hidden.view_mut())?;
            layer.down.on_tokens::<Residual>(dev, &hidden, Some(&mixed), x.view_mut())?;
        }
        Ok(x)
    }
}

fn normalise<T: Float>(dev: &Device, x: &View<T, 2>, norm: &Array<T, 2>) -> Result<Array<T, 2>> {
    let ([gain, shift], mut out) = ([0, 1].map(|at| norm.index_axis(0, at)), dev.zeros(x.shape())?);
    layer_norm(x, &gain, &shift, &mut out).launch(dev)?;
    Ok(out)
}

impl<T: Float> Linear<T> {
    fn on_token<F: Epilogue + 'static, U: Float>(
        &self,
        dev: &Device,
        x: &Array<f32, 2>,
        len: Option<&Array<i32, 1>>,
        out: &mut Array<U, 2>,
    ) -> Result<()> {
        let (norm, len) = (self.norm.as_ref().map(|norm| norm as _), len.map(|len| len as _));
        project::<F, T, U>(x, norm, &self.weight, Some(&self.bias), len, out).launch(dev)
    }

    fn on_tokens<F: Epilogue + 'static>(
        &self,
        dev: &Device,
        x: &Array<T, 2>,
        other: Option<&Array<T, 2>>,
        mut out: ViewMut<T, 2>,
    ) -> Result<()> {
        let normal = self.norm.as_ref().map(|norm| normalise(dev, &x.view(), norm)).transpose()?;
        let (x, other) = (normal.as_ref().unwrap_or(x), other.map(|other| other as _));
        matmul_with::<F, T, T>(x, &self.weight.t(), Some(&self.bias), other, &mut out).launch(dev)
    }
}

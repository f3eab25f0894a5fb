//! The transformer: RMS norms, rotary positions, causal attention and GELU. Nothing in it or in its gradient
//! uses atomics, so a run can be repeated.

use tile::prelude::{Device, Dim, One, Tensor, dot, full, shape, zeros};
use tile_array::{Array, Keep, call, concat, tree};

/// The depth of a head.
pub const DEPTH: usize = 16;
const EPSILON: f32 = 1e-5;
const ROTARY_BASE: f64 = 1000.0;

type Floats = Array<f32>;

/// A linear layer that follows an RMS norm.
#[derive(Clone)]
pub struct Normed {
    pub gain: Floats,
    pub weight: Floats,
}
tree!(Normed { gain, weight });

#[derive(Clone)]
pub struct Layer {
    /// For each head its query, key and value.
    pub qkv: Normed,
    pub mix: Floats,
    pub up: Normed,
    pub down: Floats,
}
tree!(Layer { qkv, mix, up, down });

#[derive(Clone)]
pub struct Model {
    pub table: Floats,
    pub layers: Vec<Layer>,
    pub head: Normed,
}
tree!(Model { table, layers, head });

#[tile::jit(fast_math, BM = 32, BN = 32)]
fn attention<B: Dim, S: Dim, H: Dim, const BM: usize, const BN: usize>(
    q: &Tensor<f32, shape![B, S, H, DEPTH]>,
    k: &Tensor<f32, shape![B, S, H, DEPTH]>,
    v: &Tensor<f32, shape![B, S, H, DEPTH]>,
    out: &mut Tensor<f32, shape![B, S, H, DEPTH]>,
) {
    let (m, h, b) = (S::program_tile::<BM>(0), H::program(1), B::program(2));
    let query = q.load((b, m, h, ..)) / (DEPTH as f32).sqrt();
    let (mut top, mut total) =
        (full::<f32, (BM, One)>(f32::NEG_INFINITY), zeros::<f32, (BM, One)>());
    let mut sum = zeros::<f32, shape![BM, DEPTH]>();
    for n in S::tiles::<BN>().until(m.end()) {
        let is_seen = n.index().row() <= m.index().col();
        let scores = is_seen.select(dot(query, k.load((b, n, h, ..)).t()), f32::NEG_INFINITY);
        let new_top = top.max(scores.amax::<1>());
        let (weights, fade) = ((scores - new_top).exp(), (top - new_top).exp());
        total = total * fade + weights.sum::<1>();
        sum = sum * fade + dot(weights, v.load((b, n, h, ..)));
        top = new_top;
    }
    out.store((b, m, h, ..), sum / total);
}

/// Turns each pair `i, i + DEPTH / 2` of `[sequences, positions, heads, DEPTH]` by its position's angle.
fn rotary(x: &Floats, dev: &Device, positions: usize) -> Floats {
    let half = DEPTH as isize / 2;
    let rates = (Floats::arange(dev, DEPTH / 2) * (-ROTARY_BASE.ln() / half as f64)).exp();
    let angles = Floats::arange(dev, positions).reshape(&[positions, 1, 1]) * rates;
    let (a, b, sin, cos) = (x.slice(3, ..half), x.slice(3, half..), angles.sin(), angles.cos());
    concat(&[&a * &cos - &b * &sin, a * sin + b * cos], 3)
}

impl Normed {
    fn apply(&self, x: &Floats) -> Floats {
        (x * (x.square().mean_axis(Keep(-1)) + EPSILON).rsqrt() * &self.gain).matmul(&self.weight)
    }
}

impl Model {
    /// `width` is a multiple of [`DEPTH`].
    pub fn new(dev: &Device, alphabet: usize, width: usize, layers: usize, seed: u64) -> Model {
        let mut streams = 1..;
        let mut draw = |shape: [usize; 2], inputs: usize| {
            let seed = seed ^ streams.next().unwrap_or(0u64) << 32;
            Floats::normal(dev, seed, &shape) * (0.5 / (inputs as f64).sqrt())
        };
        let normed = |weight| Normed { gain: Floats::ones(dev, &[width]), weight };
        let table = draw([alphabet, width], 1);
        let layers = Vec::from_iter((0..layers).map(|_| Layer {
            qkv: normed(draw([width, 3 * width], width)),
            mix: draw([width, width], width),
            up: normed(draw([width, 4 * width], width)),
            down: draw([4 * width, width], 4 * width),
        }));
        Model { table, layers, head: normed(draw([width, alphabet], width)) }
    }

    /// The logits of the token that follows each of `[sequences, positions]`.
    pub fn logits(&self, tokens: &Array<i32>) -> Floats {
        let mut x = tokens.one_hot::<f32>(self.table.shape()[0]).matmul(&self.table);
        let (&[batch, positions, width], Ok(dev)) = (x.shape(), tokens.device()) else { return x };
        for layer in &self.layers {
            let qkv = layer.qkv.apply(&x).reshape(&[batch, positions, width / DEPTH, 3, DEPTH]);
            let [q, k, v] = [0, 1, 2].map(|part| qkv.index_axis(3, part));
            let heads = (rotary(&q, dev, positions), rotary(&k, dev, positions), v);
            let attended = call(&heads, &q, |(q, k, v), out| attention(q, k, v, out));
            x = attended.reshape(x.shape()).matmul(&layer.mix) + x;
            x = layer.up.apply(&x).gelu().matmul(&layer.down) + x;
        }
        self.head.apply(&x)
    }

    /// The mean cross entropy of each token of some passages, given those before it.
    pub fn loss(&self, passages: &Array<i32>) -> Floats {
        let labels = passages.slice(1, 1..).one_hot::<bool>(self.table.shape()[0]);
        -labels
            .select::<f32>(self.logits(&passages.slice(1, ..-1)).log_softmax(-1), 0)
            .sum_axis(-1)
            .mean()
    }

    /// Each array, with its name in a file.
    pub fn named(&mut self) -> Vec<(String, &mut Floats)> {
        let mut all = vec![("table".into(), &mut self.table)];
        for (at, Layer { qkv, mix, up, down }) in self.layers.iter_mut().enumerate() {
            let names =
                ["qkv.gain", "qkv.weight", "mix.weight", "up.gain", "up.weight", "down.weight"];
            let arrays = [&mut qkv.gain, &mut qkv.weight, mix, &mut up.gain, &mut up.weight, down];
            all.extend(names.map(|name| format!("layers.{at}.{name}")).into_iter().zip(arrays));
        }
        all.extend([
            ("head.gain".into(), &mut self.head.gain),
            ("head.weight".into(), &mut self.head.weight),
        ]);
        all
    }
}

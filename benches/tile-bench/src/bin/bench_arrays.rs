//! Times `tile-array` on a GPU, and prints the times as JSON for `benches/peers/arrays.py`, which has the method.

#[allow(dead_code)]
#[path = "../../../../tile-apps/examples/train/network.rs"]
mod network;

use network::Model;
use serde_json::{Map, Value, json};
use std::time::Instant;
use tile::prelude::Float;
use tile::{Device, Result, f16};
use tile_array::{AdamW, Array, Keep, Tree, eval, grad, jit, linalg};

const ROUNDS: usize = 5;

struct Bench {
    dev: Device,
    names: Vec<String>,
    results: Map<String, Value>,
}

impl Bench {
    fn normal<T: Float>(&self, seed: u64, shape: &[usize]) -> Result<Array<T>> {
        Array::<T>::normal(&self.dev, seed, shape).eval().cloned()
    }

    /// `call` gives an array, whose mean magnitude after the first call tells a wrong result.
    fn time<T: Float>(
        &mut self,
        name: &str,
        calls: usize,
        mut call: impl FnMut() -> Result<Array<T>>,
    ) -> Result<()> {
        if !self.names.is_empty() && !self.names.iter().any(|it| it == name) {
            return Ok(());
        }
        let mut seconds = |calls: usize| {
            self.dev.synchronize()?;
            let start = Instant::now();
            (1..calls).try_for_each(|_| call().map(drop))?;
            let last = call()?;
            self.dev.synchronize().map(|()| (start.elapsed().as_secs_f64() / calls as f64, last))
        };
        let (first, result) = seconds(1)?;
        let size = result.cast::<f32>().abs().mean().item()?;
        drop(result);
        let mut rounds =
            (0..=ROUNDS).map(|_| Ok(seconds(calls)?.0)).skip(1).collect::<Result<Vec<_>>>()?;
        rounds.sort_by(f64::total_cmp);
        self.results.insert(
            name.into(),
            json!({"us": rounds[ROUNDS / 2] * 1e6, "first_s": first, "size": size}),
        );
        Ok(())
    }

    fn expression<T: Float>(&mut self, name: &str, make: impl Fn() -> Array<T>) -> Result<()> {
        self.time(name, 20, || make().eval().cloned())
    }

    /// AdamW on a loss. Each call gives one of the new weights.
    fn training<P: Tree + Clone>(
        &mut self,
        name: &str,
        weights: P,
        loss: impl Fn(&P) -> Array<f32>,
        one: fn(&P) -> &Array<f32>,
    ) -> Result<()> {
        let mut step = jit(|(weights, optimizer): &(P, AdamW)| {
            let mut optimizer = optimizer.clone();
            (optimizer.step(weights, &grad(&loss)(weights), 1e-3), optimizer)
        });
        let mut state = (weights.clone(), AdamW::new(&weights));
        eval(&[&state])?;
        self.time(name, 200, || {
            state = step.call(&state)?;
            Ok(one(&state.0).clone())
        })
    }

    fn expressions(&mut self) -> Result<()> {
        let [x, y, z] = [1, 2, 3].map(|seed| self.normal::<f32>(seed, &[8192, 8192]));
        let (x, y, z) = (x?, y?, z?);
        self.expression("chain", || (&x * &y + &z).tanh() * 0.5 + x.exp())?;
        self.expression("transposed", || &x * 2 + y.t())?;
        self.expression("stencil", || {
            let padded = x.pad(&[(1, 1), (1, 1)]);
            let at = |row: isize, column: isize| {
                padded.slice(0, row..row + 8192).slice(1, column..column + 8192)
            };
            at(0, 1) + at(2, 1) + at(1, 0) + at(1, 2) - &x * 4
        })?;
        self.expression("standardise", || (&x - x.mean()) / x.std())?;
        self.expression("column_norms", || (&x - &y).square().sum_axis(0).sqrt())?;

        let (rows, bias) =
            (self.normal::<f16>(4, &[32768, 4096])?, self.normal::<f16>(5, &[4096])?);
        self.expression("bias_gelu", || (&rows + &bias).gelu())?;
        self.expression("softmax", || (&rows * 2).softmax(1))?;
        self.expression("layer_norm", || {
            (&rows - rows.mean_axis(Keep(1))) / (rows.var_axis(Keep(1)) + 1e-5).sqrt() * &bias
        })?;
        let (a, b) = (self.normal::<f16>(6, &[4096, 4096])?, self.normal::<f16>(7, &[4096, 4096])?);
        self.expression("linear_gelu", || (a.matmul(&b) * 0.015625 + &bias).gelu())?;
        let ids = Array::<i32>::integers(&self.dev, 8, 32768, &[32768]).eval()?.clone();
        self.expression("embedding", || rows.take(&ids, 0) * 2 + &bias)?;

        let small = self.normal::<f32>(9, &[1024])?;
        self.time("small", 2000, || (&small * 2 + 1).tanh().eval().cloned())
    }

    fn steps(&mut self) -> Result<()> {
        let sizes = [784, 512, 256, 10];
        let layer = |at: usize| {
            (
                Array::<f32>::normal(&self.dev, at as u64, &sizes[at..at + 2]) * 0.04,
                Array::<f32>::zeros(&self.dev, &[sizes[at + 1]]),
            )
        };
        let (layers, x) = (Vec::from_iter((0..3).map(layer)), self.normal::<f32>(4, &[256, 784])?);
        let labels = Array::<i32>::integers(&self.dev, 5, 10, &[256]).eval()?.clone();
        let loss = |layers: &Vec<(Array<f32>, Array<f32>)>| {
            let hidden = layers[..2]
                .iter()
                .fold(x.clone(), |x, (weight, bias)| (x.matmul(weight) + bias).relu());
            -((hidden.matmul(&layers[2].0) + &layers[2].1).log_softmax(1) * labels.one_hot(10))
                .sum()
                / 256
        };
        self.training("mlp_step", layers, loss, |layers| &layers[0].0)?;
        let passages = Array::<i32>::integers(&self.dev, 6, 96, &[8, 65]).eval()?.clone();
        self.training(
            "transformer_step",
            Model::new(&self.dev, 96, 64, 2, 0),
            |model| model.loss(&passages),
            |model| &model.table,
        )
    }

    fn solves(&mut self) -> Result<()> {
        let (a, b) = (self.normal::<f32>(1, &[4096, 4096])?, self.normal::<f32>(2, &[4096, 1])?);
        let positive = (a.matmul(&a.t()) / 4096 + Array::eye(&self.dev, 4096)).eval()?.clone();
        self.time("lu_solve", 5, || linalg::solve(&positive, &b).eval().cloned())?;
        self.time("cholesky_solve", 5, || {
            linalg::cholesky_solve(&linalg::cholesky(&positive), &b).eval().cloned()
        })
    }
}

fn main() -> Result<()> {
    let mut bench = Bench {
        dev: Device::cuda(0)?,
        names: std::env::args().skip(1).collect(),
        results: Map::new(),
    };
    let timed = bench.expressions().and(bench.steps()).and(bench.solves());
    println!("{}", Value::Object(bench.results));
    timed
}

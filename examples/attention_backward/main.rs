//! The backward pass of causal flash attention, for any sequence length.

#[path = "../checking/mod.rs"]
mod checking;
mod kernels;
mod reference;

use checking::{assert_rows, random, rows_of, sample};
use kernels::{forward, key_gradients, query_gradient};

fn main() -> tile::Result<()> {
    checking::run([2, 140, 32], [32, 4096, 128], |dev, shape @ [heads, len, depth]| {
        let scale = (depth as f32).powf(-0.5);
        let inputs = [1, 2, 3, 4].map(|seed| random(heads * len * depth, seed));
        let upload = |which: usize| dev.upload(&inputs[which], shape);
        let (q, k, v, d_out) = (upload(0)?, upload(1)?, upload(2)?, upload(3)?);

        let (mut out, mut log_total) = (dev.zeros(shape)?, dev.zeros([heads, len])?);
        forward(&q, &k, &v, &mut out, &mut log_total, scale).launch(dev)?;

        let (mut dq, mut dk, mut dv) = (dev.zeros(shape)?, dev.zeros(shape)?, dev.zeros(shape)?);
        let mut delta = dev.zeros([heads, len])?;
        query_gradient(&q, &k, &v, &out, &d_out, &log_total, &mut delta, &mut dq, scale)
            .launch(dev)?;
        key_gradients(&q, &k, &v, &d_out, &log_total, &delta, &mut dk, &mut dv, scale)
            .launch(dev)?;

        let results = [("dq", dq.to_vec()?), ("dk", dk.to_vec()?), ("dv", dv.to_vec()?)];
        for first in [0, (heads - 1) * len] {
            let of_head = |all: &Vec<_>| (first..first + len).map(rows_of(all, depth)).collect();
            let head = reference::Head::new(inputs.each_ref().map(of_head), scale.into());
            let rows = Vec::from_iter(sample(len).into_iter().map(|at| first + at));
            for (which, (name, got)) in results.iter().enumerate() {
                assert_rows(name, (got, depth), &rows, |row| head.gradient(which, row - first));
            }
        }
        Ok(())
    })
}

//! Dropout that keeps no mask: the seed draws it again, so one kernel serves both passes.

mod checking;

use rayon::prelude::*;
use tile::prelude::*;
use tile::random::rand;

#[tile::jit(B = 1024)]
fn dropout<T: Float, N: Dim, const B: usize>(
    x: &Tensor<T, (N,)>,
    y: &mut Tensor<T, (N,)>,
    rate: f32,
    seed: u64,
) {
    let n = N::program_tile::<B>(0);
    let scaled = x.load(n).cast::<f32>() * (1.0 - rate).recip();
    y.store(n, (rand(seed, n.index()) >= rate).select(scaled, 0.0).cast());
}

fn main() -> tile::Result<()> {
    checking::run(3001, 8192 * 4096, |dev, len| {
        let (xs, rate) = (checking::random(len, 1), 0.25);
        let (x, mut y) = (dev.upload(&xs, [len])?, dev.zeros([len])?);

        // The mask depends on the seed alone, not on the tiling.
        for (seed, block) in [(7, 1024), (7, 256), (u64::MAX - 7, 1024)] {
            dropout(&x, &mut y, rate, seed)
                .config(dropout::Config { B: block, ..Default::default() })
                .launch(dev)?;
            y.to_vec()?.par_iter().enumerate().for_each(|(i, &got)| {
                let scaled = bf16::from_f32(xs[i].to_f32() * (1.0 - rate).recip());
                let want = if uniform(seed, i as u64) >= rate { scaled } else { bf16::ZERO };
                assert_eq!(got, want, "element {i} with seed {seed}");
            });
        }
        Ok(())
    })
}

/// The first word of Philox 4×32-10, scaled as Triton's `rand` scales it.
fn uniform(seed: u64, offset: u64) -> f32 {
    let words = |x: u64| [x as u32, (x >> 32) as u32];
    let (mut key, [low, high]) = (words(seed), words(offset));
    let mut counter = [low, high, 0, 0];
    for _ in 0..10 {
        let [a_low, a_high] = words(0xD251_1F53 * u64::from(counter[0]));
        let [c_low, c_high] = words(0xCD9E_8D57 * u64::from(counter[2]));
        counter = [c_high ^ counter[1] ^ key[0], c_low, a_high ^ counter[3] ^ key[1], a_low];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    counter[0].min(!counter[0]) as f32 * 4.656_612_6e-10
}

//! The products of a mixture of experts in one launch. The groups' sizes stay on the device.

mod checking;

use checking::{assert_rows, random, rows_of, sample};
use tile::prelude::*;

/// The rows of `x` are sorted by expert, and expert `e` multiplies its `sizes[e]` rows by `w[e]ᵀ`.
/// Each group's last tile may be partial, so the grid has a spare program for each expert.
#[tile::autotune(
    BM = [128], BN = [128, 256], BK = [64], warps = [8], stages = [3, 4], key = [N, K],
)]
#[tile::derive(BE = E.next_power_of_two())]
#[tile::jit(grid = [N.div_ceil(BN), M / BM + E])]
fn grouped_matmul<
    T: Float,
    E: Dim,
    M: Dim,
    N: Dim,
    K: Dim,
    const BE: usize,
    const BM: usize,
    const BN: usize,
    const BK: usize,
>(
    x: &Tensor<T, (M, K)>,
    w: &Tensor<T, (E, N, K)>,
    sizes: &Tensor<i32, (E,)>,
    out: &mut Tensor<T, (M, N)>,
) {
    let rows = sizes.load(E::whole::<BE>()).cast::<i64>();
    let tiles = rows.div_ceil(BM);
    let is_before = tiles.cumsum::<0>() <= program_id(1);
    let expert = is_before.count::<0>();
    if expert >= E::len() {
        return;
    }
    let first = is_before.select(rows, 0).sum::<0>();
    let m = M::tile::<BM>(first + (program_id(1) - is_before.select(tiles, 0).sum::<0>()) * BM);
    let n = N::program_tile::<BN>(0);

    let mut acc = zeros::<f32, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc += dot(x.load((m, k)), w.load((expert, n, k)).t());
    }
    out.store((m.when(m.index() < first + sizes.load(expert) as i64), n), acc.cast());
}

fn main() -> tile::Result<()> {
    let small = (&[130, 0, 5][..], 40, 72);
    let full = (&[1500, 0, 1024, 2047, 1, 900, 1300, 1420][..], 11008, 4096);
    checking::run(small, full, |dev, (counts, n, k): (&[i32], _, _)| {
        let owners = (0..counts.len()).flat_map(|e| std::iter::repeat_n(e, counts[e] as usize));
        let owners = Vec::from_iter(owners);
        let (experts, m) = (counts.len(), owners.len());
        let (xs, ws) = (random(m * k, 1), random(experts * n * k, 2));

        let (x, w) = (dev.upload(&xs, [m, k])?, dev.upload(&ws, [experts, n, k])?);
        let (sizes, mut out) = (dev.upload(counts, [experts])?, dev.zeros([m, n])?);
        grouped_matmul(&x, &w, &sizes, &mut out).launch(dev)?;

        let mut rows = sample(m);
        rows.extend((1..m).filter(|&row| owners[row - 1] != owners[row]).flat_map(|r| [r - 1, r]));
        assert_rows("out", (&out.to_vec()?, n), &rows, |row| {
            let x = rows_of(&xs, k)(row);
            let product = |w: &[bf16]| x.iter().zip(w).map(|(x, w)| x * w.to_f64_const()).sum();
            ws.chunks(k).skip(owners[row] * n).take(n).map(product).collect()
        });
        Ok(())
    })
}

//! A matrix product that dequantises four-bit weights as it goes.

#[path = "../checking/mod.rs"]
mod checking;
mod kernels;
mod reference;

use checking::{assert_rows, random, random_with, rows_of, sample};
use reference::GROUP_BYTES;

fn main() -> tile::Result<()> {
    checking::run([19, 72, 320], [16, 11008, 4096], |dev, [m, n, k]: [usize; 3]| {
        let groups = k.div_ceil(2 * GROUP_BYTES);
        let (xs, factors) = (random(m * k, 1), random(groups * n, 2));
        let bytes = random_with(n * groups * GROUP_BYTES, 3, |bits| bits as u8);

        let (x, scales) = (dev.upload(&xs, [m, k])?, dev.upload(&factors, [n, groups])?);
        let (w, mut out) = (dev.upload(&bytes, [n, groups, GROUP_BYTES])?, dev.zeros([m, n])?);
        kernels::int4_matmul(&x, &w, &scales, &mut out).launch(dev)?;

        assert_rows("out", (&out.to_vec()?, n), &sample(m), |row| {
            let x = rows_of(&xs, k)(row);
            let of_col = |(col, bytes): (usize, &[u8])| {
                reference::product(&x, |at| bytes[at], |group| factors[col * groups + group].into())
            };
            bytes.chunks(groups * GROUP_BYTES).enumerate().map(of_col).collect()
        });
        Ok(())
    })
}

//! Lengths above 2^31, which only a GPU gets through in time. They need 9 GB of its memory.

use crate::*;
use std::io::Write;
use tile_kernels::algorithm::*;
use tile_kernels::{Map, Sum, array};

const LEN: usize = (1 << 31) + 4099;
/// Each element is 1, except for a 2 here.
const ODD_ONE: usize = LEN - 5;

#[test]
fn positions_and_counts_do_not_wrap() -> Result<()> {
    let Some(dev) = Device::for_tests()?.into_iter().find(Device::is_gpu) else {
        // The test harness would swallow `eprintln!`.
        writeln!(std::io::stderr(), "lengths above 2^31 skipped: they need a GPU").unwrap();
        return Ok(());
    };
    let (dev, len) = (&dev, LEN as i64);
    let (mut x, mut out) = (dev.zeros::<u8, 1>([LEN])?, dev.zeros([LEN])?);
    array::fill(dev, 1, &mut x)?;
    x.slice_mut(ODD_ONE..=ODD_ONE).copy_from(&[2])?;
    let tail = |out: &Array<u8, 1>| out.slice(LEN - 3..).to_vec();

    assert_eq!(output(dev, (0, []), |out| reduce(dev, x.cast::<i64>(), Sum, out))?, [len + 1]);
    assert_eq!(output(dev, (0, []), |out| argmax(dev, &x, out))?, [ODD_ONE as i64]);
    assert_eq!(output(dev, (7, [3]), |out| histogram(dev, &x, out))?, [0, len - 1, 1]);
    scan(dev, &x, Sum, &mut out)?;
    assert_eq!(tail(&out)?, [len - 1, len, len + 1].map(|sum| sum as u8));

    let is_one = x.map(|x| (x & 1).cast::<bool>());
    assert_eq!(output(dev, (0, []), |count| select(dev, &x, is_one, &mut out, count))?, [len - 1]);
    assert_eq!(tail(&out)?, [1, 1, (len + 1) as u8]);
    assert_eq!(output(dev, (0, []), |count| unique(dev, &x, &mut out, count))?, [3]);
    let mut best = dev.zeros([2])?;
    let top = output(dev, (7, [2]), |at| top_k(dev, &x, Order::Descending, &mut best, at))?;
    assert_eq!(top, [ODD_ONE as i64, 0]);

    sort(dev, &x, Order::Ascending, &mut out)?;
    assert_eq!(tail(&out)?, [1, 1, 2]);
    let bounds = output(dev, (7, [3]), |at| upper_bound(dev, &out, &up(dev, &[0u8, 1, 2]), at))?;
    assert_eq!(bounds, [0, len - 1, len]);
    Ok(())
}

//! Streams data through a kernel in chunks, so that uploads, compute and downloads overlap.
//!
//! `cargo run --release --example overlap` sets its rate beside that of the same copies alone.

use std::time::Instant;
use tile::Pinned;
use tile::prelude::*;

const LANES: usize = 4;
const CHUNKS: usize = 64;
const ROUNDS: usize = 5;

/// Enough arithmetic that a GPU would lose much if nothing hid it.
#[tile::jit(B = 1024)]
fn stir<N: Dim, const B: usize>(x: &mut Tensor<u32, (N,)>, iterations: usize) {
    let n = N::program_tile::<B>(0);
    let mut v = x.load(n);
    for _ in 0..iterations {
        v = (v ^ (v >> 7)) * 1_664_525 + 1;
    }
    x.store(n, v);
}

fn stirred(value: u32, iterations: usize) -> u32 {
    (0..iterations).fold(value, |v, _| (v ^ (v >> 7)).wrapping_mul(1_664_525).wrapping_add(1))
}

/// A stream, and the chunk that it works on.
type Lane = (Stream, Array<u32, 1>);

/// The lanes take the chunks in turn. While one computes, others upload and download.
fn pipeline(
    lanes: &mut [Lane],
    input: &Pinned<u32>,
    output: &mut Pinned<u32>,
    iterations: usize,
) -> tile::Result<()> {
    for at in 0..CHUNKS {
        let (stream, chunk) = &mut lanes[at % lanes.len()];
        let start = at * chunk.len();
        stream.upload_async(input, start, chunk)?;
        stir(chunk, iterations).launch(stream)?;
        stream.download_async(chunk, output, start)?;
    }
    Ok(())
}

/// The link's own rate: one whole copy each way, at the same time.
fn copies(ways: &mut [Lane; 2], input: &Pinned<u32>, output: &mut Pinned<u32>) -> tile::Result<()> {
    let [(up, to), (down, from)] = ways;
    up.upload_async(input, 0, to)?;
    down.download_async(from, output, 0)
}

fn main() -> tile::Result<()> {
    let dev = Device::best()?;
    let (chunk, iterations) = if dev.is_gpu() { (1 << 22, 128) } else { (64, 2) };
    let len = CHUNKS * chunk;
    let (mut input, mut output) = (dev.pinned(len)?, dev.pinned(len)?);
    input.as_mut_slice()?.iter_mut().zip(0..).for_each(|(value, at)| *value = at);

    let lane = |len| Ok((dev.stream()?, dev.zeros([len])?));
    let mut lanes = (0..LANES).map(|_| lane(chunk)).collect::<tile::Result<Vec<Lane>>>()?;
    pipeline(&mut lanes, &input, &mut output, iterations)?;
    for (at, &got) in output.as_slice()?.iter().enumerate().step_by(61) {
        assert_eq!(got, stirred(at as u32, iterations), "at {at}");
    }
    if !dev.is_gpu() {
        println!("The result is right on {dev}. Skipped the rates, which need a GPU.");
        return Ok(());
    }

    let (mut ways, mut rates) = ([lane(len)?, lane(len)?], [const { Vec::new() }; 3]);
    for way in (0..3).cycle().take(3 * ROUNDS) {
        dev.synchronize()?;
        let start = Instant::now();
        match way {
            0 => copies(&mut ways, &input, &mut output)?,
            1 => pipeline(&mut lanes, &input, &mut output, iterations)?,
            _ => pipeline(&mut lanes[..1], &input, &mut output, iterations)?,
        }
        dev.synchronize()?;
        rates[way].push(4e-9 * len as f64 / start.elapsed().as_secs_f64());
    }
    let [link, overlapped, serial] = rates.map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        rates[ROUNDS / 2]
    });
    println!(
        "GB/s each way on {dev}: copies alone {link:.1}, overlapped {overlapped:.1} ({:.0}%), on \
         one stream {serial:.1} ({:.0}%)",
        100.0 * overlapped / link,
        100.0 * serial / link
    );
    Ok(())
}

//! How compile time and memory grow with a kernel:
//! `cargo run --release -p tile-tools --bin compile_time`.
//!
//! It needs no GPU, and measures from the call to the PTX for sm_90, so without the driver's share.
//! Growth is linear where the last two columns stay near 1, on an idle machine.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};
use tile::Compiled;
use tile::prelude::*;

/// Attention whose loop holds `COPIES` steps, repeated for `HEADS` heads.
#[tile::jit(BM = 128, BN = 16, warps = 8, stages = 2)]
fn attention<
    H: Dim,
    S: Dim,
    const D: usize,
    const BM: usize,
    const BN: usize,
    const COPIES: usize,
    const HEADS: usize,
>(
    q: &Tensor<bf16, (H, S, D)>,
    k: &Tensor<bf16, (H, S, D)>,
    v: &Tensor<bf16, (H, S, D)>,
    o: &mut Tensor<bf16, (H, S, D)>,
) {
    let m = S::program_tile::<BM>(0);
    for h in unroll(0..HEADS) {
        let query = q.load((h, m, ..));
        let mut top = full::<f32, (BM, One)>(f32::NEG_INFINITY);
        let (mut total, mut acc) = (zeros::<f32, (BM, One)>(), zeros::<f32, (BM, D)>());
        for first in S::tiles::<BN>().until(m.end()).step_by(COPIES) {
            for copy in unroll(0..COPIES) {
                let n = first + copy * BN;
                let s = dot(query, k.load((h, n, ..)).t()) * 0.125;
                let s = (m.index().col() >= n.index().row()).select(s, f32::NEG_INFINITY);
                let new_top = top.max(s.amax::<1>());
                let (p, fade) = ((s - new_top).exp(), (top - new_top).exp());
                total = total * fade + p.sum::<1>();
                acc = acc * fade + dot(p.cast(), v.load((h, n, ..)));
                top = new_top;
            }
        }
        o.store((h, m, ..), (acc / total).cast());
    }
}

/// What each step of a chain does.
const CHAINS: [&str; 5] = ["arithmetic", "loads", "loads and stores", "reductions", "branches"];

#[tile::jit(B = 512)]
fn chain<N: Dim, const B: usize, const KIND: usize, const STEPS: usize>(
    x: &mut Tensor<f32, (N,)>,
    limit: i64,
) {
    let n = N::program_tile::<B>(0);
    let mut y = x.load(n);
    for step in unroll(1..=STEPS) {
        match KIND {
            0 => y = (y * y + step).min(3.0),
            1 => y = y * 0.5 + x.load(n + step * B),
            2 => x.store(n + step * B, y + x.load(n + step * B)),
            3 => y -= y.amax::<0>(),
            _ if limit > step => y *= y,
            _ => {}
        }
    }
    x.store(n, y);
}

fn main() -> tile::Result<()> {
    println!("| Kernel | Size | Lines of PTX | ms | Peak MB | Time by size | Memory by size |");
    println!("|---|---|---|---|---|---|---|");
    let [q, mut o] = [(); 2].map(|()| placeholder([16, 4096, 128]));
    measure("attention, steps in its loop", [1, 2, 5, 10], |copies| {
        attention(&q, &q, &q, &mut o, copies, 1).compile(Target::Sm90)
    })?;
    measure("attention, whole copies", [1, 2, 5, 10], |heads| {
        let config = attention::Config { BN: 64, ..Default::default() };
        // On Hopper each copy would need rings of its own, which shared memory cannot hold.
        attention(&q, &q, &q, &mut o, 1, heads).config(config).compile(Target::Sm80)
    })?;
    let mut x = placeholder([1 << 24]);
    for (kind, name) in CHAINS.into_iter().enumerate() {
        measure(&format!("chain of {name}"), [100, 200, 500, 1000], |steps| {
            chain(&mut x, 0, kind, steps).compile(Target::Sm90)
        })?;
    }
    Ok(())
}

/// Prints a row for each size, with the least time of three compiles.
fn measure(
    name: &str,
    sizes: [usize; 4],
    mut compile: impl FnMut(usize) -> tile::Result<Compiled>,
) -> tile::Result<()> {
    let mut first = None;
    for size in sizes {
        let (mut took, mut lines) = (Duration::MAX, 0);
        let before = LIVE_BYTES.load(Ordering::Relaxed);
        PEAK_BYTES.store(before, Ordering::Relaxed);
        for _ in 0..3 {
            let start = Instant::now();
            let compiled = compile(size)?;
            took = took.min(start.elapsed());
            lines = compiled.ptx().lines().count();
        }
        let ms = took.as_secs_f64() * 1e3;
        let mb = (PEAK_BYTES.load(Ordering::Relaxed) - before) as f64 / 1e6;
        let each = [ms, mb].map(|cost| cost / size as f64);
        let base = first.get_or_insert(each);
        let [time, memory] = [0, 1].map(|cost| each[cost] / base[cost]);
        println!("| {name} | {size} | {lines} | {ms:.1} | {mb:.1} | {time:.2} | {memory:.2} |");
    }
    Ok(())
}

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Metered = Metered;

struct Metered;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let live = LIVE_BYTES.fetch_add(layout.size(), Ordering::Relaxed) + layout.size();
        PEAK_BYTES.fetch_max(live, Ordering::Relaxed);
        // SAFETY: the caller keeps to the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller keeps to the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

//! Times the simulator, with all checks on: `cargo run --release -p tile-sim --example speed`.

use std::error::Error;
use std::time::Instant;

use half::f16;
use tile_sim::{Launch, Memory, Module, Region, Swizzle, TensorMap};

const ADDRESSES: [u64; 3] = [1 << 32, 2 << 32, 3 << 32];

/// Parses and runs a module's kernel five times, and prints the median time.
fn time(title: &str, ptx: &str, launch: &Launch, memory: &Memory) -> Result<(), Box<dyn Error>> {
    let (mut times, mut instructions) = (Vec::new(), 0);
    for _ in 0..5 {
        let start = Instant::now();
        let module = Module::parse(ptx)?;
        let entry = module.entries().next().ok_or("the module has no kernel")?;
        instructions = module.launch(entry, launch, memory)?.total.warp_instructions;
        times.push(start.elapsed());
    }
    times.sort();
    println!("{title}: {:.1?}, {instructions} warp instructions", times[2]);
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let [first, second, third] = ADDRESSES;

    let n = 1 << 20;
    let x = 1f32.to_le_bytes().repeat(n);
    let mut y = x.clone();
    let params = [first, second, 2f32.to_bits().into(), n as u64].map(u64::to_le_bytes).concat();
    let launch = Launch::new([n as u32 / 128, 1, 1], [128, 1, 1], params);
    let regions = [Region::read_only(first, &x), Region::writable(second, &mut y)];
    let ptx = include_str!("../tests/ptx/saxpy.ptx");
    time("saxpy of 1M elements", ptx, &launch, &Memory::from_iter(regions))?;

    let side = 256;
    let factor = f16::ONE.to_le_bytes().repeat(side * side);
    let mut product = vec![0; 4 * side * side];
    let params = [first, second, third, side as u64].map(u64::to_le_bytes).concat();
    let mut launch = Launch::new([side as u32 / 32, side as u32 / 32, 1], [128, 1, 1], params);
    launch.shared_bytes = 8192;
    let regions = [
        Region::read_only(first, &factor),
        Region::read_only(second, &factor),
        Region::writable(third, &mut product),
    ];
    let ptx = include_str!("../tests/ptx/matmul.ptx");
    let memory = Memory::from_iter(regions);
    time("f16 matmul of side 256", ptx, &launch, &memory)?;

    let mut params = Vec::new();
    for (address, rows) in ADDRESSES.into_iter().zip([128, 256, 64]) {
        let (extents, strides) = ([side as u64; 2], [2 * side as u64]);
        TensorMap::new(address, 2, &extents, &strides, &[64, rows], Swizzle::Bytes128)?
            .append_to(&mut params);
    }
    params.extend((side as u32).to_le_bytes().repeat(3));
    let mut launch = Launch::new([2, 1, 1], [384, 1, 1], params);
    launch.shared_bytes = 225 << 10;
    let ptx = include_str!("../tests/ptx/hopper/matmul.ptx");
    time("bf16 matmul of side 256 with TMA and wgmma", ptx, &launch, &memory)?;

    // What a differential test mostly runs: long straight-line code, executed once.
    let length = 5000;
    let chain: String =
        (0..length).map(|i| format!("mad.lo.u32 %r{}, %r{i}, 3, 1;\n", i + 1)).collect();
    let ptx = format!(
        ".version 7.0 .target sm_80 .address_size 64 .entry chain() {{
         .reg .b32 %r<{}>; mov.u32 %r0, %tid.x; {chain} }}",
        length + 1
    );
    let launch = Launch::new([2, 1, 1], [128, 1, 1], []);
    time("5,000 instructions in two blocks", &ptx, &launch, &Memory::new())
}

//! Loops of every shape that the pipeliner serves are right, for no iterations, for fewer than the stages
//! and for more. Past the last iteration their table holds garbage.

use crate::pipelining::Operands;
use tile::prelude::*;

const SIDE: usize = 64;
const STEP: usize = 32;
/// The iterations that the operands have room for.
const BLOCKS: usize = 6;
const GARBAGE: i32 = i32::MAX;
const SENTINEL: f32 = -7.5;

const PAGED: usize = 0;
const GATHERED: usize = 1;
const LINKED: usize = 2;
const BREAKS: usize = 3;
const RETURNS: usize = 4;
const CONTINUES: usize = 5;
const UNDER_IF: usize = 6;
const SCALED: usize = 7;
const SCALED_AHEAD: usize = 8;
const MASKED: usize = 9;

/// Each shape sums the first `count` blocks of a product, in an order of its own.
#[tile::jit(SHAPE = 0)]
fn product<K: Dim, const B: usize, const SHAPE: usize>(
    a: &Tensor<f16, (B, K)>,
    b: &Tensor<f16, (K, B)>,
    table: &[i32],
    count: i64,
    out: &mut Tensor<f32, (B, B)>,
) {
    let mut acc = zeros::<f32, (B, B)>();
    let block = |k| dot(a.load((.., k)), b.load((k, ..)));
    if SHAPE == PAGED {
        for at in 0..count {
            acc += block(K::tile::<STEP>(table.load(at) as i64 * STEP));
        }
    } else if SHAPE == GATHERED {
        for at in 0..count {
            let rows = arange::<STEP>() + table.load(at) as i64 * STEP;
            let reversed = rows ^ (STEP - 1);
            acc += dot(a.load((.., reversed)), b.load((reversed, ..)));
        }
    } else if SHAPE == LINKED {
        // The table counts down to 0.
        let mut at = table.load(0) as i64;
        while at >= 0 && at < count {
            acc += block(K::tile::<STEP>(at * STEP));
            at = table.load(count - at) as i64;
        }
    } else if SHAPE == UNDER_IF {
        if count > 0 {
            for at in 0..count {
                acc += block(K::tile::<STEP>(at * STEP));
            }
        }
    } else if SHAPE == SCALED {
        for at in 0..count {
            acc += block(K::tile::<STEP>(at * STEP)) * table.load(at) as f32;
        }
    } else if SHAPE == SCALED_AHEAD {
        let same = zeros::<i64, (B,)>();
        let mut next = table.load(same);
        for at in 0..count.clamp(0, 1000) {
            let scales = next;
            next = table.load(same + at + 1);
            acc += block(K::tile::<STEP>(at * STEP)) * scales.cast::<f32>().col();
        }
    } else if SHAPE == MASKED {
        for k in K::tiles::<STEP>() {
            let is_wanted = k.index() < count * STEP;
            acc += dot(a.load((.., k)), b.load((k.when(is_wanted), ..)));
        }
    } else {
        for k in K::tiles::<STEP>() {
            if table.load(k.start() / STEP) == GARBAGE {
                if SHAPE == BREAKS {
                    break;
                } else if SHAPE == CONTINUES {
                    continue;
                } else if SHAPE == RETURNS {
                    out.store((.., ..), acc);
                    return;
                }
            }
            acc += block(k);
        }
    }
    out.store((.., ..), acc);
}

/// The sum of the first `count` blocks, each times its weight.
fn expected(operands: &Operands, count: usize, weight: impl Fn(usize) -> f32) -> Vec<f32> {
    let element = |at: usize| {
        let (row, column) = (at / SIDE, at % SIDE);
        let term = |k: usize| operands.a[row * BLOCKS * STEP + k] * operands.b[k * SIDE + column];
        (0..count * STEP).map(|k| term(k) * weight(k / STEP)).sum()
    };
    (0..SIDE * SIDE).map(element).collect()
}

fn config(shape: usize, stages: usize) -> product::Config {
    product::Config { SHAPE: shape, warps: 4, stages, ..Default::default() }
}

#[test]
fn each_shape_is_right_for_any_number_of_iterations() -> tile::Result<()> {
    let operands = Operands::new(SIDE, SIDE, BLOCKS * STEP);
    let halves = |values: &[f32]| Vec::from_iter(values.iter().map(|&x| f16::from_f32(x)));
    let mut devices = Device::for_tests()?;
    devices.push(Device::sim(Target::Sm120)?);
    for dev in devices {
        let a = dev.upload(&halves(&operands.a), [SIDE, BLOCKS * STEP])?;
        let b = dev.upload(&halves(&operands.b), [BLOCKS * STEP, SIDE])?;
        for count in [0, 1, 2, 5] {
            let entry = |at: usize| if at < count { (count - 1 - at) as i32 } else { GARBAGE };
            let table = dev.upload(&Vec::from_iter((0..BLOCKS).map(entry)), [BLOCKS])?;
            for shape in PAGED..=MASKED {
                let is_scaled = [SCALED, SCALED_AHEAD].contains(&shape);
                let weight = |at| if is_scaled { entry(at) as f32 } else { 1.0 };
                let want = expected(&operands, count, weight);
                for stages in [1, 2, 4, 5] {
                    let mut out = dev.upload(&[SENTINEL; SIDE * SIDE], [SIDE, SIDE])?;
                    let launch = product(&a, &b, &table, count as i64, &mut out);
                    launch.config(config(shape, stages)).launch(&dev)?;
                    let case = format!("shape {shape}, {count} iterations, {stages} stages");
                    assert!(out.to_vec()? == want, "on {dev} with {case}");
                }
            }
        }
    }
    Ok(())
}

#[test]
fn each_shape_is_pipelined() -> tile::Result<()> {
    let (a, b) = (placeholder([SIDE, 4096]), placeholder([4096, SIDE]));
    let (table, mut out) = (placeholder([128]), placeholder([SIDE, SIDE]));
    for shape in PAGED..=MASKED {
        let by_producer = if shape == GATHERED { "CopyByProducer" } else { "TmaLoad" };
        for (target, path) in [(Target::Sm80, "CopyAhead"), (Target::Sm90, by_producer)] {
            let launch = product(&a, &b, &table, 100, &mut out).config(config(shape, 3));
            let kernel = launch.compile(target)?;
            assert!(kernel.output().paths.contains(&path), "{shape}: {}", kernel.explain());
        }
    }
    Ok(())
}

/// Stores the running sum of some products in each iteration, `STRIDE` rows after the last.
#[tile::jit]
fn blocks<R: Dim, const STRIDE: usize>(
    a: &Tensor<f16, { (R, SIDE) }>,
    b: &Tensor<f16, shape![SIDE, SIDE]>,
    count: i64,
    out: &mut Tensor<f32, { (R, SIDE) }>,
) {
    let (right, mut sum) = (b.load((.., ..)), zeros::<f32, (SIDE, SIDE)>());
    for at in 0..count.clamp(0, 1000) {
        sum += dot(a.load((R::tile::<SIDE>(at * SIDE), ..)), right);
        out.store((R::tile::<SIDE>(at * STRIDE), ..), sum);
    }
}

#[test]
fn a_store_in_a_loop_uses_tma_unless_its_blocks_overlap() -> tile::Result<()> {
    let rows = 4 * SIDE;
    let operands = Operands::new(rows, SIDE, SIDE);
    let halves = |values: &[f32]| Vec::from_iter(values.iter().map(|&x| f16::from_f32(x)));
    let element = |row: usize, column: usize| -> f32 {
        (0..SIDE).map(|k| operands.a[row * SIDE + k] * operands.b[k * SIDE + column]).sum()
    };
    for dev in Device::for_tests()? {
        let a = dev.upload(&halves(&operands.a), [rows, SIDE])?;
        let b = dev.upload(&halves(&operands.b), [SIDE, SIDE])?;
        for (count, stride) in [(0, SIDE), (1, SIDE), (4, SIDE), (4, SIDE / 2)] {
            let mut want = vec![SENTINEL; rows * SIDE];
            for (block, at) in (0..count * SIDE * SIDE).map(|at| (at / SIDE / SIDE, at)) {
                want[at - block * (SIDE - stride) * SIDE] =
                    (0..=block).map(|back| element(at / SIDE - back * SIDE, at % SIDE)).sum();
            }
            let mut out = dev.upload(&vec![SENTINEL; rows * SIDE], [rows, SIDE])?;
            let kernel = blocks(&a, &b, count as i64, &mut out, stride).compile(Target::Sm90)?;
            let uses_tma = kernel.output().paths.contains(&"TmaStore");
            assert_eq!(uses_tma, stride == SIDE, "{}", kernel.explain());
            blocks(&a, &b, count as i64, &mut out, stride).launch(&dev)?;
            assert!(out.to_vec()? == want, "on {dev} with {count} blocks, {stride} rows apart");
        }
    }
    Ok(())
}

/// Weights each row from `first` on, and gives the rows' sum too.
#[tile::jit]
fn weigh_rows<R: Dim, N: Dim, const B: usize>(
    x: &Tensor<i32, (R, N)>,
    weights: &Tensor<i32, (R,)>,
    first: i32,
    out: &mut Tensor<i32, (R, N)>,
    total: &mut Tensor<i32, (B,)>,
) {
    let mut sum = zeros::<i32, (B,)>();
    for row in (first as i64).clamp(-9, 9)..R::len() {
        let weight = weights.load(row);
        for n in N::tiles::<B>() {
            let weighted = x.load((row, n)) * weight;
            out.store((row, n), weighted);
            sum += weighted;
        }
    }
    total.store(.., sum);
}

#[test]
fn nested_loops_load_ahead_as_one() -> tile::Result<()> {
    const B: usize = 128;
    let sizes = [(0, 128), (3, 0), (1, 16), (2, 128), (7, 128), (3, 272), (2, 896)];
    for dev in Device::for_tests()? {
        for ((rows, columns), first) in sizes.into_iter().flat_map(|it| [(it, 0), (it, 2)]) {
            let values = Vec::from_iter((0..rows * columns).map(|at| at as i32 % 23 - 9));
            let weights = Vec::from_iter((0..rows).map(|row| row as i32 + 2));
            let (mut want, mut want_total) = (vec![-1; values.len()], vec![0; B]);
            for at in first * columns..values.len() {
                want[at] = values[at] * weights[at / columns];
                want_total[at % columns % B] += want[at];
            }
            let (x, w) = (dev.upload(&values, [rows, columns])?, dev.upload(&weights, [rows])?);
            let mut out = dev.upload(&vec![-1; values.len()], [rows, columns])?;
            let mut total = dev.zeros([B])?;
            weigh_rows(&x, &w, first as i32, &mut out, &mut total).launch(&dev)?;
            let case = format!("on {dev} with rows {first} to {rows} of {columns}");
            assert!(out.to_vec()? == want && total.to_vec()? == want_total, "{case}");
        }
    }
    let (x, w) = (placeholder([8, 256]), placeholder([8]));
    let (mut out, mut total) = (placeholder([8, 256]), placeholder([B]));
    let kernel = weigh_rows(&x, &w, 0, &mut out, &mut total).compile(Target::Sm80)?;
    let took = |path| kernel.output().paths.contains(&path);
    assert!(took("LoopsFlattened") && took("LoadFarAhead"), "{}", kernel.explain());
    Ok(())
}

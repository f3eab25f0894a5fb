//! The library's algorithms, each called as a user would. They have no configuration to tune.
//! Sizes and types are those of `benches/peers/library_workloads.py`.

use std::error::Error;
use std::f64::consts::TAU;
use tile::prelude::*;
use tile_kernels::sparse::Csr;
use tile_kernels::{Map, Sum, algorithm, array};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const FFT_POINTS: usize = 4096;
/// The error that a float may have, relative to its own size or to that of its row.
const TOLERANCE: f64 = 1e-5;

/// One set of arguments for an algorithm.
pub trait Call {
    /// All that is timed.
    fn run(&mut self, dev: &Device) -> tile::Result<()>;
    /// Compares the outputs with the host's result.
    fn check(&self) -> Result<()>;
}

/// An algorithm at one size.
pub struct Algorithm {
    pub name: &'static str,
    pub len: usize,
    /// The bytes of input for each of `len`.
    pub input_bytes: usize,
    /// What each of `len` adds to the rate, and the rate's unit.
    pub rate: (usize, &'static str),
    /// Makes the arguments for a length.
    pub upload: fn(&Device, usize) -> tile::Result<Box<dyn Call>>,
}

pub const ALGORITHMS: [Algorithm; 7] = [
    Algorithm { name: "sum", len: 1 << 28, input_bytes: 4, rate: (4, "GB/s"), upload: sum },
    Algorithm { name: "scan", len: 1 << 28, input_bytes: 4, rate: (8, "GB/s"), upload: scan },
    Algorithm {
        name: "sort_pairs",
        len: 1 << 26,
        input_bytes: 12,
        rate: (1, "Gkey/s"),
        upload: sort_pairs,
    },
    Algorithm {
        name: "histogram",
        len: 1 << 28,
        input_bytes: 1,
        rate: (1, "GB/s"),
        upload: histogram,
    },
    Algorithm { name: "select", len: 1 << 28, input_bytes: 4, rate: (6, "GB/s"), upload: select },
    Algorithm {
        name: "fft",
        len: 16384 * FFT_POINTS,
        input_bytes: 8,
        rate: (16, "GB/s"),
        upload: fft,
    },
    Algorithm { name: "spmv", len: 1 << 21, input_bytes: 128, rate: (1, "Grow/s"), upload: spmv },
];

struct Arguments<A> {
    arrays: A,
    run: fn(&Device, &mut A) -> tile::Result<()>,
    check: fn(&A) -> Result<()>,
}

impl<A> Call for Arguments<A> {
    fn run(&mut self, dev: &Device) -> tile::Result<()> {
        (self.run)(dev, &mut self.arrays)
    }
    fn check(&self) -> Result<()> {
        (self.check)(&self.arrays)
    }
}

/// The random bits of an index. Unlike the pools of other workloads they do not repeat, since equal
/// keys are easier to sort.
fn bits(index: usize) -> u32 {
    (super::data::split_mix(index as u64 + 1) >> 32) as u32
}

/// From 0 up to 1.
fn uniform(index: usize) -> f32 {
    (bits(index) >> 8) as f32 / 16_777_216.0
}

fn centred(index: usize) -> f32 {
    uniform(index) - 0.5
}

fn table<T: Elem, const R: usize>(
    dev: &Device,
    shape: [usize; R],
    value: impl Fn(usize) -> T,
) -> tile::Result<Array<T, R>> {
    dev.upload(&Vec::from_iter((0..shape.iter().product()).map(value)), shape)
}

fn expect(is_right: bool, what: &str, at: usize) -> Result<()> {
    if is_right { Ok(()) } else { Err(format!("wrong result: {what} {at}").into()) }
}

fn is_close(got: f32, want: f64, size: f64) -> bool {
    (f64::from(got) - want).abs() <= TOLERANCE * size
}

fn sum(dev: &Device, len: usize) -> tile::Result<Box<dyn Call>> {
    Ok(Box::new(Arguments {
        arrays: (table(dev, [len], uniform)?, dev.zeros([])?),
        run: |dev, (x, out)| algorithm::reduce(dev, &*x, Sum, out),
        check: |(x, out)| {
            let want = (0..x.len()).map(|at| f64::from(uniform(at))).sum();
            expect(is_close(out.to_vec()?[0], want, want), "the sum of", x.len())
        },
    }))
}

fn scan(dev: &Device, len: usize) -> tile::Result<Box<dyn Call>> {
    Ok(Box::new(Arguments {
        arrays: (table(dev, [len], uniform)?, dev.zeros([len])?),
        run: |dev, (x, out)| algorithm::scan(dev, &*x, Sum, out),
        check: |(_, out)| {
            let mut want = 0.0;
            out.to_vec()?.into_iter().enumerate().try_for_each(|(at, got)| {
                want += f64::from(uniform(at));
                expect(is_close(got, want, want), "element", at)
            })
        },
    }))
}

fn sort_pairs(dev: &Device, len: usize) -> tile::Result<Box<dyn Call>> {
    let inputs = (table(dev, [len], |at| bits(at) as i32)?, table(dev, [len], |at| at as i64)?);
    Ok(Box::new(Arguments {
        arrays: (inputs, dev.zeros([len])?, dev.zeros([len])?),
        run: |dev, ((keys, values), out_keys, out_values)| {
            algorithm::sort_pairs(dev, keys, values, Order::Ascending, out_keys, out_values)
        },
        // Pairs of the input that rise strictly, and are as many, are all of them in stable order.
        check: |(_, keys, values)| {
            let (len, mut last) = (keys.len() as i64, None);
            let mut pairs = keys.to_vec()?.into_iter().zip(values.to_vec()?).enumerate();
            pairs.try_for_each(|(at, pair @ (key, value))| {
                let is_input = (0..len).contains(&value) && key == bits(value as usize) as i32;
                expect(is_input && last.replace(pair) < Some(pair), "pair", at)
            })
        },
    }))
}

fn histogram(dev: &Device, len: usize) -> tile::Result<Box<dyn Call>> {
    Ok(Box::new(Arguments {
        arrays: (table(dev, [len], |at| bits(at) as u8)?, dev.zeros([256])?),
        run: |dev, (x, counts)| algorithm::histogram(dev, &*x, counts),
        check: |(x, counts)| {
            let (got, mut want) = (counts.to_vec()?, [0; 256]);
            (0..x.len()).for_each(|at| want[usize::from(bits(at) as u8)] += 1);
            (0..256).try_for_each(|bin| expect(got[bin] == want[bin], "bin", bin))
        },
    }))
}

#[tile::func]
fn is_positive(x: f32) -> bool {
    x > 0.0
}

fn select(dev: &Device, len: usize) -> tile::Result<Box<dyn Call>> {
    Ok(Box::new(Arguments {
        arrays: (table(dev, [len], centred)?, dev.zeros([len])?, dev.zeros([])?),
        run: |dev, (x, kept, count)| algorithm::select(dev, x, x.map(is_positive), kept, count),
        check: |(x, kept, count)| {
            let (got, want) = (kept.to_vec()?, (0..x.len()).map(centred).filter(|&x| x > 0.0));
            let wanted = want.clone().count();
            expect(count.to_vec()? == [wanted as i64], "the count is not", wanted)?;
            want.enumerate().try_for_each(|(at, want)| expect(got[at] == want, "element", at))
        },
    }))
}

fn fft(dev: &Device, len: usize) -> tile::Result<Box<dyn Call>> {
    let shape = [len.div_ceil(FFT_POINTS), FFT_POINTS, 2];
    Ok(Box::new(Arguments {
        arrays: (table(dev, shape, centred)?, dev.zeros(shape)?),
        run: |dev, (x, out)| array::fft(dev, x, out),
        check: |(_, out)| check_transforms(&out.to_vec()?),
    }))
}

/// Compares a few frequencies of each row with the defining sum. They move from row to row.
fn check_transforms(out: &[f32]) -> Result<()> {
    let turn = |step| (-TAU * step as f64 / FFT_POINTS as f64).sin_cos();
    let turns = Vec::from_iter((0..FFT_POINTS).map(turn));
    for (row, got) in out.chunks(2 * FFT_POINTS).enumerate() {
        let x = Vec::from_iter((0..got.len()).map(|at| f64::from(centred(row * got.len() + at))));
        let size = x.iter().map(|x| x * x).sum::<f64>().sqrt();
        for k in (0..4).map(|sample| (4 * row + sample) * 1237 % FFT_POINTS) {
            let (re, im) = x.chunks(2).enumerate().fold((0.0, 0.0), |(re, im), (j, x)| {
                let (sin, cos) = turns[j * k % FFT_POINTS];
                (re + x[0] * cos - x[1] * sin, im + x[0] * sin + x[1] * cos)
            });
            expect(
                is_close(got[2 * k], re, size) && is_close(got[2 * k + 1], im, size),
                "row",
                row,
            )?;
        }
    }
    Ok(())
}

/// The lengths of the rows follow a power law, and their columns lie near the diagonal, as in the field suite's
/// `spmv_power_law`.
fn spmv(dev: &Device, rows: usize) -> tile::Result<Box<dyn Call>> {
    let (mut offsets, mut columns) = (vec![0], Vec::new());
    for row in 0..rows {
        let (first, len) = (columns.len(), 4.0 / (1.0 - uniform(row)).powf(1.0 / 1.3));
        let near = |at: usize| (row + 5000 * rows - 5000 + bits(at) as usize % 10_000) % rows;
        columns.extend((first..first + (len as usize).min(20_000)).map(|at| near(at) as i32));
        columns[first..].sort();
        offsets.push(columns.len() as i32);
    }
    let entries = [columns.len()];
    let matrix = (
        dev.upload(&offsets, [rows + 1])?,
        dev.upload(&columns, entries)?,
        table(dev, entries, centred)?,
    );
    Ok(Box::new(Arguments {
        arrays: (matrix, table(dev, [rows], uniform)?, dev.zeros([rows])?),
        run: |dev, (matrix, x, out)| {
            Csr::new(&matrix.0, &matrix.1, &matrix.2)?.matvec(dev, &*x, out)
        },
        check: |(matrix, _, out)| {
            let (offsets, columns) = (matrix.0.to_vec()?, matrix.1.to_vec()?);
            out.to_vec()?.into_iter().enumerate().try_for_each(|(row, got)| {
                let own = offsets[row] as usize..offsets[row + 1] as usize;
                let term = |at: usize| f64::from(centred(at) * uniform(columns[at] as usize));
                expect(is_close(got, own.clone().map(term).sum(), own.len() as f64), "row", row)
            })
        },
    }))
}

//! The pipeline that feeds a loop's `dot` works for any number of iterations, and on shared memory
//! that was in use.

use tile::prelude::*;

const SIDE: usize = 32;
const SENTINEL: f32 = -7.5;

#[tile::jit]
fn product<K: Dim, const B: usize>(
    a: &Tensor<f16, (B, K)>,
    b: &Tensor<f16, (K, B)>,
    out: &mut Tensor<f32, (B, B)>,
) {
    let mut acc = zeros::<f32, (B, B)>();
    for k in K::tiles::<32>() {
        acc += dot(a.load((.., k)), b.load((k, ..)));
    }
    out.store((.., ..), acc);
}

/// The sums cross warps, so they pass through shared memory before and after the pipeline uses it.
#[tile::jit]
fn product_between_sums<K: Dim, const B: usize, const L: usize>(
    x: &Tensor<f32, (L,)>,
    a: &Tensor<f16, (B, K)>,
    b: &Tensor<f16, (K, B)>,
    out: &mut Tensor<f32, (B, B)>,
    sums: &mut [f32],
) {
    sums.store(0, x.load(..).sum::<0>());
    let mut acc = zeros::<f32, (B, B)>();
    for k in K::tiles::<32>() {
        acc += dot(a.load((.., k)), b.load((k, ..)));
    }
    sums.store(1, acc.sum::<1>().squeeze::<1>().sum::<0>());
    out.store((.., ..), acc);
}

/// Two matrices of small integers, in row-major order. Their product is exact in `f32`, and changes
/// if a stage of a pipeline is read twice, too early, or with another stage of the other operand.
pub struct Operands {
    pub a: Vec<f32>,
    pub b: Vec<f32>,
    pub product: Vec<f32>,
}

impl Operands {
    /// `a` is `rows` by `depth`, and `b` is `depth` by `columns`.
    pub fn new(rows: usize, columns: usize, depth: usize) -> Operands {
        // A linear congruential generator, whose high bits give -4 to 3.
        let mut state = 1u32;
        let mut random = || {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state >> 29) as f32 - 4.0
        };
        let mut matrix = |len| Vec::from_iter((0..len).map(|_| random()));
        let (a, b) = (matrix(rows * depth), matrix(depth * columns));
        let element = |at: usize| {
            let (row, column) = (at / columns, at % columns);
            (0..depth).map(|k| a[row * depth + k] * b[k * columns + column]).sum()
        };
        let product = (0..rows * columns).map(element).collect();
        Operands { a, b, product }
    }
}

/// Arrays of exactly the operands' size, so that the simulator sees any read past their ends.
fn upload(dev: &Device, operands: &Operands) -> [Array<f16, 2>; 2] {
    let depth = operands.a.len() / SIDE;
    [(&operands.a, [SIDE, depth]), (&operands.b, [depth, SIDE])].map(|(values, shape)| {
        dev.upload(&Vec::from_iter(values.iter().map(|&x| f16::from_f32(x))), shape).unwrap()
    })
}

/// Checks that a launch writes `want` to a matrix, and nothing to the rows around it.
fn check(dev: &Device, want: &[f32], case: String, launch: impl FnOnce(&mut ViewMut<f32, 2>)) {
    let mut out = dev.upload(&[SENTINEL; (SIDE + 2) * SIDE], [SIDE + 2, SIDE]).unwrap();
    launch(&mut out.slice_mut(1..=SIDE));
    let wanted = [&[SENTINEL; SIDE], want, &[SENTINEL; SIDE]].concat();
    assert_eq!(out.to_vec().unwrap(), wanted, "on {dev} with {case}");
}

fn configs() -> impl Iterator<Item = (usize, usize)> {
    [1, 4, 8].into_iter().flat_map(|warps| (1..=5).map(move |stages| (warps, stages)))
}

#[test]
fn any_number_of_iterations_suits_any_number_of_stages() {
    for dev in Device::for_tests().unwrap() {
        for iterations in 0..=6 {
            let operands = Operands::new(SIDE, SIDE, 32 * iterations);
            let [a, b] = upload(&dev, &operands);
            for (warps, stages) in configs() {
                let case = format!("{iterations} iterations, {warps} warps and {stages} stages");
                check(&dev, &operands.product, case, |out| {
                    product(&a, &b, out).warps(warps).stages(stages).launch(&dev).unwrap();
                });
            }
        }
    }
}

#[test]
fn the_pipeline_reuses_the_scratch_of_a_reduction() {
    let operands = Operands::new(SIDE, SIDE, 128);
    let line = Vec::from_iter((0..1024u16).map(f32::from));
    let totals = [line.iter().sum(), operands.product.iter().sum(), SENTINEL];
    for dev in Device::for_tests().unwrap() {
        let ([a, b], x) = (upload(&dev, &operands), dev.upload(&line, [1024]).unwrap());
        for (warps, stages) in configs().filter(|&(_, stages)| stages == 3) {
            let mut sums = dev.upload(&[SENTINEL; 3], [3]).unwrap();
            check(&dev, &operands.product, format!("{warps} warps"), |out| {
                let launch = product_between_sums(&x, &a, &b, out, &mut sums);
                launch.warps(warps).stages(stages).launch(&dev).unwrap();
            });
            assert_eq!(sums.to_vec().unwrap(), totals, "on {dev}");
        }
    }
}

/// The producer copies `steps` through its registers, since the guards of its elements differ. That tile
/// is so small that its threads hold duplicates.
#[tile::jit(grid = 1)]
fn product_and_steps<K: Dim, C: Dim>(
    a: &Tensor<f16, shape![64, K]>,
    steps: &mut Tensor<u16, shape![4, C]>,
    out: &mut Tensor<f32, shape![64, 64]>,
) {
    let (mut sum, mut total) = (zeros::<f32, shape![64, 64]>(), zeros::<u16, shape![4, 16]>());
    for k in K::tiles::<32>() {
        sum += dot(a.load((.., k)), a.load((.., k)).t());
        total += steps.load_or((.., C::whole::<16>()), 0);
    }
    steps.store((.., arange::<16>()), total);
    out.store((.., ..), sum);
}

#[test]
fn a_producer_copies_a_small_tile_of_a_mutable_tensor_without_a_barrier() -> tile::Result<()> {
    for dev in &Device::for_tests()? {
        let (a, mut out) = (dev.upload(&[f16::ONE; 64 * 96], [64, 96])?, dev.zeros([64, 64])?);
        let mut steps = dev.upload(&Vec::from_iter(0..64), [4, 16])?;
        product_and_steps(&a, &mut steps, &mut out).launch(dev)?;
        let want = (0..64).map(|at| 3 * at);
        assert_eq!(steps.to_vec()?, Vec::from_iter(want), "{dev}");
        assert_eq!(out.to_vec()?, [96.0; 64 * 64], "{dev}");
        let kernel = product_and_steps(&a, &mut steps, &mut out).compile(Target::Sm90)?;
        let text = kernel.explain().to_string();
        assert!(text.contains("by a producer's loads and stores"), "{text}");
    }
    Ok(())
}

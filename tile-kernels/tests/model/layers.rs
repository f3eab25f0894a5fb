//! Quantised linear layers, and convolution.

use super::*;
use tile::Result;
use tile_kernels::model::*;

/// Sizes that end within a group of 128, and within a word.
const N: usize = 136;
const K: usize = 299;
const GROUPS: usize = 3;

#[test]
fn fp8_blocks_each_take_their_scales() -> Result<()> {
    for m in [3, 70] {
        // Small whole numbers, whose sums are exact in 14 bits.
        let [x, w] = [m * K, N * K]
            .map(|len| Vec::from_iter(random(len, len as u64).iter().map(|x| x.round())));
        let (x_scales, w_scales) = (random(m * GROUPS, 1), random(2 * GROUPS, 2));
        let want = Vec::from_iter((0..m * N).map(|at| {
            let (row, column) = (at / N, at % N);
            let scale = |g: usize| x_scales[row * GROUPS + g] * w_scales[column / 128 * GROUPS + g];
            (0..K).map(|i| x[row * K + i] * w[column * K + i] * scale(i / 128)).sum()
        }));
        for dev in devices() {
            let fp8 = |data: &[f64], rows| {
                dev.upload(
                    &Vec::from_iter(data.iter().map(|&x| f8e4m3::from_f32(x as f32))),
                    [rows, K],
                )
            };
            let (x, w) = (fp8(&x, m)?, fp8(&w, N)?);
            let x_scales = upload(&dev, &x_scales, [m, GROUPS]);
            let (w_scales, mut out) =
                (upload(&dev, &w_scales, [2, GROUPS]), poisoned(&dev, [m, N]));
            fp8_linear::<f32>(&x, &x_scales, &w, &w_scales, &mut out)?.launch(&dev)?;
            assert_near(&out, &want);

            let error = fp8_linear(&x, &x_scales, &w, &x_scales, &mut out).map(drop).unwrap_err();
            assert!(error.to_string().ends_with("and must have [2, 3]"), "{error}");
        }
    }
    Ok(())
}

#[test]
fn nibbles_are_shifted_and_scaled_by_their_group() -> Result<()> {
    let rows = K.div_ceil(8);
    let words = Vec::from_iter((0..rows * N).map(|at| (at as i32 + 1).wrapping_mul(0x6F4F_2A35)));
    let points = Vec::from_iter((0..GROUPS * N).map(|at| (at % 13) as f64));
    let scales = Vec::from_iter((0..GROUPS * N).map(|at| 0.5f64.powi(at as i32 % 5)));
    let weight = |i: usize, column: usize| {
        let (nibble, at) = (words[i / 8 * N + column] >> (i % 8 * 4) & 15, i / 128 * N + column);
        (f64::from(nibble) - points[at]) * scales[at]
    };
    for m in [1, 70] {
        let x = random(m * K, 1);
        let sum = |at: usize| (0..K).map(|i| x[at / N * K + i] * weight(i, at % N)).sum();
        for dev in devices() {
            let (x, words) = (upload::<bf16, 2>(&dev, &x, [m, K]), dev.upload(&words, [rows, N])?);
            let [scales, points] = [&scales, &points].map(|data| upload(&dev, data, [GROUPS, N]));
            let mut out = poisoned(&dev, [m, N]);
            int4_linear(&x, &words, &scales, &points, &mut out)?.launch(&dev)?;
            assert_near(&out, &Vec::from_iter((0..m * N).map(sum)));

            let few = dev.zeros([rows - 1, N])?;
            let error = int4_linear(&x, &few, &scales, &points, &mut out).map(drop).unwrap_err();
            assert!(error.to_string().contains("`words` has the shape [37, 136]"), "{error}");
        }
    }
    Ok(())
}

fn check_convolution<T: Real>(channels: usize, stride: usize) -> Result<()> {
    let (shape @ [images, height, width, _], [top, left]) = ([2, 9, 7, channels], [1, 0]);
    let window @ [outputs, rows, columns, _] = [20, 3, 2, channels];
    let lines = (height + 2 * top - rows) / stride + 1;
    let out_shape @ [_, _, across, _] = [images, lines, (width - columns) / stride + 1, outputs];
    let [x, w] = [shape, window].map(|shape| random(shape.iter().product(), shape[0] as u64));
    let bias = random(outputs, 3);
    let want = Vec::from_iter((0..out_shape.iter().product()).map(|at: usize| {
        let (o, pixel) = (at % outputs, at / outputs);
        let term = |at: usize| {
            let i = (pixel / across % lines * stride + at / channels / columns).checked_sub(top)?;
            let j = pixel % across * stride + at / channels % columns - left;
            let from =
                ((pixel / across / lines * height + i) * width + j) * channels + at % channels;
            (i < height).then(|| x[from] * w[o * rows * columns * channels + at])
        };
        bias[o] + (0..rows * columns * channels).filter_map(term).sum::<f64>()
    }));
    for dev in devices() {
        let (x, w) = (upload::<T, 4>(&dev, &x, shape), upload(&dev, &w, window));
        let (bias, mut out) = (upload(&dev, &bias, [outputs]), poisoned(&dev, out_shape));
        conv2d_nhwc(&x, &w, Some(&bias), &mut out, stride, top, left).launch(&dev)?;
        assert_near(&out, &want);
    }
    Ok(())
}

#[test]
fn a_convolution_pads_and_strides() -> Result<()> {
    check_convolution::<bf16>(72, 1)?;
    check_convolution::<f64>(3, 2)
}

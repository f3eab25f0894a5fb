//! Convolution and Fourier transforms.

use crate::*;
use ErrorKind::Argument;
use std::f64::consts::TAU;
use tile_kernels::array::*;

#[test]
fn a_convolution_matches_plain_loops() {
    everywhere(|dev| {
        let how = Convolution::default().stride([2, 1]).padding([1, 2]).dilation([1, 2]);
        let (sizes @ [_, c, h, w], taps @ [k, _, r, s]) = ([2, 3, 9, 14], [5, 3, 3, 2]);
        let shape @ [_, _, rows, cols] = how.output_shape(sizes, taps)?;
        assert_eq!(shape, [2, 5, 5, 16]);
        let small = |len| noise(len, |bits| (bits % 9) as f32 - 4.0);
        let (x, filters) = (small(sizes.iter().product()), small(taps.iter().product()));
        let pixel = |i: usize| {
            let (image, filter) = (i / (k * rows * cols), i / (rows * cols) % k);
            let product = |tap: usize| {
                let row =
                    (i / cols % rows * 2 + tap / s % r).checked_sub(1).filter(|&row| row < h)?;
                let col = (i % cols + tap % s * 2).checked_sub(2).filter(|&col| col < w)?;
                let channel = image * c + tap / (r * s);
                Some(x[(channel * h + row) * w + col] * filters[filter * c * r * s + tap])
            };
            (0..c * r * s).filter_map(product).sum::<f32>()
        };
        let want = Vec::from_iter((0..shape.iter().product()).map(pixel));
        let (x, filters) = (dev.upload(&x, sizes)?, dev.upload(&filters, taps)?);
        let convolve = |out: &mut _| conv2d(dev, &x, &filters, how, out);
        assert_eq!(output(dev, (f32::NAN, shape), convolve)?, want);
        assert_fails(output(dev, (0.0, [2, 5, 5, 15]), convolve), Argument, &["[2, 5, 5, 16]"]);
        assert_fails(how.output_shape(sizes, [5, 4, 3, 2]), Argument, &["3 channels"]);
        assert_fails(how.output_shape(sizes, [5, 3, 12, 2]), Argument, &["do not fit"]);
        assert_fails(how.stride([0, 1]).output_shape(sizes, taps), Argument, &["strides"]);
        Ok(())
    });
}

/// The transform of one row, by halving it.
fn spectrum(x: &[[f64; 2]]) -> Vec<[f64; 2]> {
    if x.len() == 1 {
        return x.into();
    }
    let [even, odd] =
        [0, 1].map(|at| spectrum(&Vec::from_iter(x[at..].iter().copied().step_by(2))));
    let point = |k: usize| {
        let ([a, b], [c, d]) = (even[k % even.len()], odd[k % odd.len()]);
        let (sin, cos) = (-TAU * k as f64 / x.len() as f64).sin_cos();
        [a + c * cos - d * sin, b + c * sin + d * cos]
    };
    (0..x.len()).map(point).collect()
}

/// The error's norm, relative to that of the right values.
fn error(got: &[f32], want: &[f64]) -> f64 {
    let errors = got.iter().zip(want).map(|(&got, want)| (f64::from(got) - want).powi(2));
    (errors.sum::<f64>() / want.iter().map(|x| x * x).sum::<f64>()).sqrt()
}

#[test]
fn transforms_match_the_definition_and_invert() {
    everywhere(|dev| {
        let mut sizes = vec![(3, 1, false), (130, 32, true), (1, 4096, false), (1, 8192, true)];
        sizes.extend((1..=18).filter(|_| dev.is_gpu()).map(|log2| (5, 1 << log2, true)));
        for (rows, len, inverts) in sizes {
            let host = noise(rows * len * 2, |bits| bits as i32 as f32 / 2e9);
            let wide = Vec::from_iter(host.iter().map(|&x| f64::from(x)));
            let want = Vec::from_iter(wide.as_chunks().0.chunks(len).flat_map(spectrum).flatten());
            let (x, mut out) = (dev.upload(&host, [rows, len, 2])?, dev.zeros([rows, len, 2])?);
            fft(dev, &x, &mut out)?;
            let forward = error(&out.to_vec()?, &want);
            assert!(forward < 4e-7, "{forward:e} for {len} points");
            if inverts {
                let back = output(dev, (7.0, x.shape()), |back| inverse_fft(dev, &out, back))?;
                assert!(error(&back, &wide) < 6e-7, "{:e} for {len} points", error(&back, &wide));
            }
        }
        let zeros = |shape| dev.zeros::<f32, 3>(shape).unwrap();
        fft(dev, &zeros([0, 32, 2]), &mut zeros([0, 32, 2]))?;
        for shape in [[1, 0, 2], [1, 12, 2], [1, 8, 3]] {
            assert_fails(fft(dev, &zeros(shape), &mut zeros(shape)), Argument, &["power of two"]);
        }
        assert_fails(fft(dev, &zeros([1, 8, 2]), &mut zeros([2, 8, 2])), Argument, &["[2, 8, 2]"]);
        Ok(())
    });
}

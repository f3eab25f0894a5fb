//! Every kernel of the library.

use crate::{Stress, stress};
use tile::prelude::*;
use tile_kernels::model::{self, epilogue};
use tile_kernels::{Map, Max, Sum, algorithm, array};

const SMALL: std::ops::Range<i32> = -2..3;

/// Attention under each schedule, which differ most in its loop of two products.
fn attend<T: Float>(s: &mut Stress, depth: usize) -> tile::Result<()> {
    let shape = [48, 1536, depth];
    let [q, k, v] = [1, 2, 3].map(|seed| s.integers::<T, 3>(shape, seed, SMALL).unwrap());
    for (at, &schedule) in Schedule::ALL.iter().enumerate() {
        for (rows, warps, causal) in [(64, 4, at % 2 == 0), (128, 8, at % 2 == 1)] {
            let (columns, stages) = (128 / size_of::<T>(), 2);
            let config = model::attention::Config {
                BM: rows,
                BN: columns,
                warps,
                stages,
                schedule,
                ..Default::default()
            };
            s.repeat(&format!("depth {depth}, causal {causal}, {config:?}"), shape, |dev, out| {
                model::attention(&q, &k, &v, out, 0.1, causal).config(config).launch(dev)
            })?;
        }
    }
    Ok(())
}

#[test]
fn attention_half() {
    stress(|s| attend::<f16>(s, 128));
}

#[test]
fn attention_bfloat() {
    stress(|s| attend::<bf16>(s, 64).and_then(|()| attend::<bf16>(s, 96)));
}

#[test]
fn attention_single() {
    stress(|s| attend::<f32>(s, 32));
}

#[test]
fn attention_over_a_cache() {
    stress(|s| {
        let cache = [64, 8, 1024, 128];
        let (k, v) = (s.integers::<f16, 4>(cache, 1, SMALL)?, s.integers(cache, 2, SMALL)?);
        let lens = s.integers::<i32, 1>([64], 3, 500..1025)?;
        for queries in [4, 256] {
            let q = s.integers([64, 8, 1, queries, 128], 4, SMALL)?;
            s.repeat(&format!("{queries} queries"), q.shape(), |dev, out| {
                model::grouped_attention(&q, &k, &v, Some(&lens), out, 0.1, true).launch(dev)
            })?;
        }
        s.repeat("append_to_cache", cache, |dev, out| {
            array::copy(dev, &k, out)?;
            model::append_to_cache(&v.narrow(2, ..16), &lens, out).launch(dev)
        })
    });
}

#[test]
fn products() {
    stress(|s| {
        let shape = [4, 2048, 2048];
        let (a, b) = (s.integers::<f16, 3>(shape, 1, SMALL)?, s.integers(shape, 2, SMALL)?);
        s.repeat("matmul_batched", shape, |dev, out| {
            model::matmul_batched(&a, &b, out).launch(dev)
        })?;
        s.repeat("batched_matmul", shape, |dev, out| array::batched_matmul(dev, &a, &b, out))?;
        let (a, b) = (a.reshape([8192, 2048])?, b.index_axis::<2>(0, 0));
        s.repeat("matmul", a.shape(), |dev, out| model::matmul(&a, &b, out).launch(dev))?;
        let bias = b.index_axis::<1>(0, 0);
        s.repeat("matmul_with", a.shape(), |dev, out| {
            model::matmul_with::<epilogue::Residual, _, _>(&a, &b.t(), Some(&bias), Some(&a), out)
                .launch(dev)
        })
    });
}

#[test]
fn convolution_and_fft() {
    stress(|s| {
        let x = s.integers::<f16, 4>([32, 64, 56, 56], 1, SMALL)?;
        let filters = s.integers([128, 64, 3, 3], 2, SMALL)?;
        s.repeat("conv2d", [32, 128, 54, 54], |dev, out| {
            array::conv2d(dev, &x, &filters, Default::default(), out)
        })?;
        for points in [1024, 65536] {
            let x = s.integers::<f32, 3>([(1 << 22) / points, points, 2], 3, SMALL)?;
            s.repeat("fft", x.shape(), |dev, out| array::fft(dev, &x, out))?;
            s.repeat("inverse_fft", x.shape(), |dev, out| array::inverse_fft(dev, &x, out))?;
        }
        Ok(())
    });
}

#[test]
fn rows() {
    stress(|s| {
        let shape @ [rows, columns] = [2048, 8192];
        let (x, w) = (s.integers::<f16, 2>(shape, 1, SMALL)?, s.integers([columns], 2, SMALL)?);
        let labels = s.integers([rows], 3, 0..columns as i32)?;
        s.repeat("softmax", shape, |dev, out| model::softmax(&x, out).launch(dev))?;
        s.repeat("looped_softmax", shape, |dev, out| model::looped_softmax(&x, out).launch(dev))?;
        s.repeat("layer_norm", shape, |dev, out| model::layer_norm(&x, &w, &w, out).launch(dev))?;
        s.repeat("looped_layer_norm", shape, |dev, out| {
            model::looped_layer_norm(&x, &w, &w, out).launch(dev)
        })?;
        s.repeat("rms_norm", shape, |dev, out| model::rms_norm(&x, &w, out, 1e-5).launch(dev))?;
        s.repeat("looped_rms_norm", shape, |dev, out| {
            model::looped_rms_norm(&x, &w, out, 1e-5).launch(dev)
        })?;
        s.repeat::<f32, 1>("cross_entropy", [rows], |dev, out| {
            model::cross_entropy(&x, &labels, out).launch(dev)
        })
    });
}

#[test]
fn elementwise() {
    stress(|s| {
        let (len, shape) = ([1 << 24], [4096, 4096]);
        let x = s.integers::<f32, 1>(len, 1, SMALL)?;
        s.repeat("gelu", len, |dev, out| model::gelu(&x, out).launch(dev))?;
        s.repeat("gelu_tanh", len, |dev, out| model::gelu_tanh(&x, out).launch(dev))?;
        s.repeat("swiglu", len, |dev, out| model::swiglu(&x, &x, out).launch(dev))?;
        s.repeat::<f32, 1>("fill_uniform", len, |dev, out| {
            array::fill_uniform(dev, 1, 0.0..1.0, out)
        })?;
        s.repeat::<f32, 1>("fill_normal", len, |dev, out| {
            array::fill_normal(dev, 1, 0.0, 1.0, out)
        })?;
        let (heads, positions) = (x.reshape([4096, 32, 128])?, s.integers([4096], 2, 0..999)?);
        s.repeat("rotary", heads.shape(), |dev, out| {
            array::copy(dev, &heads, out)?;
            model::rotary(out, &positions, 1e4, false).launch(dev)
        })?;
        let x = x.reshape(shape)?;
        s.repeat("copy", shape, |dev, out| array::copy(dev, &x.t(), out))?;
        s.repeat("transform2", shape, |dev, out| {
            array::transform2(dev, &x, &x.t(), |a, b| a - b, out)
        })?;
        for axis in [0, 1] {
            s.repeat("reduce_axis", [4096], |dev, out| {
                array::reduce_axis(dev, &x, axis, Sum, out)
            })?;
            s.repeat("argmax_axis", [4096], |dev, out| array::argmax_axis(dev, &x, axis, out))?;
        }
        Ok(())
    });
}

#[tile::func]
fn is_positive(x: i32) -> bool {
    x > 0
}

#[test]
fn scans_and_selections() {
    stress(|s| {
        let len = [1 << 24];
        let (x, mut count) = (s.integers::<i32, 1>(len, 1, SMALL)?, s.dev.zeros([])?);
        s.repeat("reduce", [], |dev, out| algorithm::reduce(dev, &x, Sum, out))?;
        s.repeat("argmax", [], |dev, out| algorithm::argmax(dev, &x, out))?;
        s.repeat("scan", len, |dev, out| algorithm::scan(dev, &x, Sum, out))?;
        s.repeat("exclusive_scan", len, |dev, out| algorithm::exclusive_scan(dev, &x, Sum, out))?;
        let offsets = s.dev.upload(&Vec::from_iter((0..=2048).map(|at| at * 8192)), [2049])?;
        s.repeat("segmented_reduce", [2048], |dev, out| {
            algorithm::segmented_reduce::<_, i32>(dev, &x, &offsets, Max, out)
        })?;
        s.repeat("segmented_scan", len, |dev, out| {
            algorithm::segmented_scan(dev, &x, &offsets, Sum, out)
        })?;

        // Each of these fills an output of this length.
        let (short, mut other) = ([1 << 22], s.dev.zeros([1 << 22])?);
        s.repeat("select", short, |dev, out| {
            algorithm::select(dev, &x, x.map(is_positive), out, &mut count)
        })?;
        s.repeat("partition", short, |dev, out| {
            algorithm::partition(dev, &x, x.map(is_positive), &mut other, out, &mut count)
        })?;
        s.repeat("unique", short, |dev, out| algorithm::unique(dev, &x, out, &mut count))?;
        s.repeat("reduce_by_key", short, |dev, out| {
            algorithm::reduce_by_key(dev, &x, &x, Sum, &mut other, out, &mut count)
        })
    });
}

#[test]
fn sorts_and_histograms() {
    stress(|s| {
        let (len, order) = ([1 << 23], Order::Ascending);
        let (x, mut sorted) = (s.integers::<i32, 1>(len, 1, 0..1 << 24)?, s.dev.zeros(len)?);
        s.repeat("sort", len, |dev, out| algorithm::sort(dev, &x, order, out))?;
        s.repeat("sort_pairs", len, |dev, out| {
            algorithm::sort_pairs(dev, &x, &x.flip(0), order, &mut sorted, out)
        })?;
        s.repeat("argsort", len, |dev, out| algorithm::argsort(dev, &x, order, &mut sorted, out))?;
        s.repeat("lower_bound", len, |dev, out| algorithm::lower_bound(dev, &sorted, &x, out))?;
        s.repeat("top_k", [1000], |dev, out| {
            algorithm::top_k(dev, &x, order, &mut sorted.slice_mut(..1000), out)
        })?;
        s.repeat("histogram", [256], |dev, out| {
            algorithm::histogram(dev, x.map(|x| x & 255), out)
        })?;
        s.repeat("histogram_even", [1000], |dev, out| {
            algorithm::histogram_even(dev, &x, 0.0..1e7, out)
        })
    });
}

#[test]
fn sparse_products() {
    stress(|s| {
        let (rows, entries) = (200_000, 4_000_000);
        let (ends, mut offsets) =
            (s.integers::<i32, 1>([rows + 1], 1, 0..entries)?, s.dev.zeros([rows + 1])?);
        algorithm::sort(&s.dev, &ends, Order::Ascending, &mut offsets)?;
        let columns = s.integers::<i32, 1>([entries as usize], 2, 0..1000)?;
        let values = s.integers::<f32, 1>(columns.shape(), 3, SMALL)?;
        let matrix = tile_kernels::sparse::Csr::new(&offsets, &columns, &values)?;
        for width in [1, 40] {
            let x = s.integers([1000, width], 4, SMALL)?;
            s.repeat(&format!("{width} columns"), [rows, width], |dev, out| {
                matrix.matmul(dev, &x, out)
            })?;
        }
        Ok(())
    });
}

#[tile::jit(B = 512)]
fn group_sums<N: Dim, const B: usize>(keys: &Tensor<i32, (N,)>, sums: &mut [f32]) {
    let keys = keys.load(N::program_tile::<B>(0));
    sums.atomic_add(keys, (keys % 3).cast::<f32>(), Ordering::Relaxed);
}

#[test]
fn private_tables() {
    stress(|s| {
        for len in [7, 2048] {
            let keys = s.integers::<i32, 1>([20_000_000], 1, 0..len)?;
            s.repeat(&format!("{len} cells"), [len as usize], |dev, out| {
                array::fill(dev, 0.0, out)?;
                group_sums(&keys, out).launch(dev)
            })?;
        }
        Ok(())
    });
}

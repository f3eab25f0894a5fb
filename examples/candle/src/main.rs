//! SwiGLU as one kernel, on candle's own tensors.
//!
//! In this folder: `cargo run --release`, and with `--features cuda` on a GPU.

use candle_core::{CpuStorage, CustomOp2, Error, Layout, Result, bail};
use ndarray::{ArrayView1, ArrayViewMut1};
use std::ops::Range;
use tile::prelude::*;

#[tile::autotune(B = [1024, 4096], key = [N])]
#[tile::jit]
fn swiglu<N: Dim, const B: usize>(
    gate: &Tensor<f32, (N,)>,
    up: &Tensor<f32, (N,)>,
    out: &mut Tensor<f32, (N,)>,
) {
    let n = N::program_tile::<B>(0);
    let g = gate.load(n);
    out.store(n, g * g.sigmoid() * up.load(n));
}

struct SwiGlu;

/// Where the two tensors lie in their storage.
fn ranges(gate: &Layout, up: &Layout) -> Result<[Range<usize>; 2]> {
    match (gate.contiguous_offsets(), up.contiguous_offsets()) {
        (Some(a), Some(b)) if gate.shape() == up.shape() => Ok([a.0..a.1, b.0..b.1]),
        _ => bail!("swiglu takes contiguous tensors of one shape, unlike {gate:?} and {up:?}"),
    }
}

fn on_host(gate: &[f32], up: &[f32], out: &mut [f32]) -> tile::Result<()> {
    let (cpu, mut out) = (Device::cpu()?, ArrayViewMut1::from(out));
    let (gate, up) = (ArrayView1::from(gate), ArrayView1::from(up));
    let (gate, up) = (cpu.borrow_ndarray(&gate)?, cpu.borrow_ndarray(&up)?);
    swiglu(&gate, &up, &mut cpu.borrow_ndarray_mut(&mut out)?).launch(&cpu)
}

impl CustomOp2 for SwiGlu {
    fn name(&self) -> &'static str {
        "swiglu"
    }

    fn cpu_fwd(
        &self,
        gate: &CpuStorage,
        gate_layout: &Layout,
        up: &CpuStorage,
        up_layout: &Layout,
    ) -> Result<(CpuStorage, candle_core::Shape)> {
        let [a, b] = ranges(gate_layout, up_layout)?;
        let mut out = vec![0.0; a.len()];
        on_host(&gate.as_slice()?[a], &up.as_slice()?[b], &mut out).map_err(Error::wrap)?;
        Ok((CpuStorage::F32(out), gate_layout.shape().clone()))
    }

    #[cfg(feature = "cuda")]
    fn cuda_fwd(
        &self,
        gate: &candle_core::CudaStorage,
        gate_layout: &Layout,
        up: &candle_core::CudaStorage,
        up_layout: &Layout,
    ) -> Result<(candle_core::CudaStorage, candle_core::Shape)> {
        let ([a, b], gpu) = (ranges(gate_layout, up_layout)?, gate.device.clone());
        let dev = Device::from_cudarc(&gpu.cuda_stream()).map_err(Error::wrap)?;
        let mut out = gpu.alloc_zeros::<f32>(a.len())?;
        let (gate, up) = (gate.as_cuda_slice()?.slice(a), up.as_cuda_slice()?.slice(b));
        swiglu(&gate, &up, &mut out).launch(&dev).map_err(Error::wrap)?;
        Ok((candle_core::CudaStorage::wrap_cuda_slice(out, gpu), gate_layout.shape().clone()))
    }
}

fn main() -> Result<()> {
    let dev = candle_core::Device::cuda_if_available(0)?;
    let both = (candle_core::Tensor::randn(0f32, 1.0, (2, 33, 1001), &dev)? * 3.0)?;
    let (gate, up) = (both.get(0)?, both.get(1)?);

    let fused = gate.apply_op2_no_bwd(&up, &SwiGlu)?;
    let error = (fused - (gate.silu()? * &up)?)?.abs()?.max_all()?.to_scalar::<f32>()?;
    assert!(error < 1e-4, "the results differ by {error}");
    assert!(gate.t()?.apply_op2_no_bwd(&up.t()?, &SwiGlu).is_err());
    println!("On {:?}, the fused operation is within {error:.1e} of candle's own.", dev.location());
    Ok(())
}

//! What a user hears when the driver will not load a kernel.

use crate::stand_in::with_stand_in_as;
use tile::Result;
use tile::prelude::*;

const NO_LIBRARIES: (&str, &str) = ("STAND_IN_REFUSES_LIBRARIES", "1");
const NO_PTX: (&str, &str) = ("STAND_IN_REFUSES_PTX", "1");
const WITH_LOG: &str = "compiling PTX in the driver failed with CUDA_ERROR_INVALID_PTX (218). \
                        Its log says:\na line of the log";

#[tile::jit(BM = 64, BN = 64, BK = 64)]
fn matmul<M: Dim, N: Dim, K: Dim, const BM: usize, const BN: usize, const BK: usize>(
    a: &Tensor<bf16, (M, K)>,
    b: &Tensor<bf16, (K, N)>,
    c: &mut Tensor<bf16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let mut acc = zeros::<f32, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc += dot(a.load((m, k)), b.load((k, n)));
    }
    c.store((m, n), acc.cast());
}

fn launch(schedule: Schedule) -> Result<()> {
    let dev = Device::cuda(0)?;
    let (a, mut c) = (dev.zeros([256, 256])?, dev.zeros([256, 256])?);
    matmul(&a, &a, &mut c).schedule(schedule).launch(&dev)
}

#[test]
fn a_kernel_is_a_library() {
    let printed = with_stand_in_as(&[], |driver| {
        launch(Schedule::Roles)?;
        assert!(driver.ptx().contains("wgmma"));
        Ok(())
    });
    printed.inspect(|text| assert!(!text.contains("tile: "), "{text}"));
}

#[test]
fn a_refused_library_is_loaded_as_a_module_with_one_warning() {
    let printed = with_stand_in_as(&[NO_LIBRARIES], |_| {
        launch(Schedule::Roles)?;
        launch(Schedule::Persistent)
    });
    let warning = "tile: loading PTX as a library failed with an unknown error (801)";
    printed.inspect(|text| assert_eq!(text.matches(warning).count(), 1, "{text}"));
}

#[test]
fn refused_code_gives_every_error_and_the_compilers_log() {
    with_stand_in_as(&[NO_LIBRARIES, NO_PTX], |_| {
        let error = launch(Schedule::Portable).unwrap_err().to_string();
        assert!(error.contains("(801), and then") && error.contains(WITH_LOG), "{error}");
        Ok(())
    });
}

//! Convolution as an implicit matrix product, whose rows are the pixels of all images.

use tile::prelude::*;

/// Whether a tile of pixels by output channels is worth timing.
fn suits<T>(tile: [usize; 2], outputs: usize, warps: usize) -> bool {
    match (tile, warps) {
        ([64, 64], 4) => true,
        ([128, 64], 4) => size_of::<T>() <= 4,
        ([128, 128 | 256] | [256, 128], 8) => size_of::<T>() == 2 && tile[1] < 2 * outputs,
        _ => false,
    }
}

/// The convolution of images whose channels come last. `weights` is outputs × rows × columns × inputs, and is
/// not flipped. The window of the pixel `(i, j)` starts at `(i * stride - top, j * stride - left)`, and reads
/// zeros outside the image. The shape of `out` says how many pixels there are.
#[tile::autotune(
    BM = [128, 256, 64], BN = [128, 256, 64], warps = [8, 4], stages = [3, 4],
    key = [I * OH * OW, O, KH * KW, C],
    keep = suits::<T>([BM, BN], O, warps),
)]
#[tile::derive(BK = (128 / size_of::<T>()).min(C.next_power_of_two()).max(16))]
#[tile::jit(grid = [O.div_ceil(BN), (I * OH * OW).div_ceil(BM)])]
pub fn conv2d_nhwc<
    T: Float,
    I: Dim,
    H: Dim,
    W: Dim,
    C: Dim,
    O: Dim,
    KH: Dim,
    KW: Dim,
    OH: Dim,
    OW: Dim,
    const BM: usize,
    const BN: usize,
    const BK: usize,
>(
    x: &Tensor<T, (I, H, W, C)>,
    weights: &Tensor<T, (O, KH, KW, C)>,
    bias: Option<&Tensor<T, (O,)>>,
    out: &mut Tensor<T, (I, OH, OW, O)>,
    stride: usize,
    top: usize,
    left: usize,
) {
    let (o, pixel) = (O::program_tile::<BN>(0), (program_id(1) * BM + arange::<BM>()).col());
    let (line, column) = (pixel / OW::len(), pixel % OW::len());
    let (image, row) = (line / OH::len(), line % OH::len());
    let mut acc = zeros::<T::Acc, (BM, BN)>();
    for tap in 0..KH::len() * KW::len() {
        let (down, across) = (tap / KW::len(), tap % KW::len());
        let (i, j) = (row * stride + down - top, column * stride + across - left);
        for c in C::tiles::<BK>() {
            let patch = x.gather((image, i, j, c.index().row()));
            acc = acc.add_dot(patch, weights.load((o, down, across, c)).t());
        }
    }
    if let Some(bias) = bias {
        acc += bias.load(o).cast::<T::Acc>();
    }
    out.scatter((image, row, column, o.index().row()), acc.cast());
}

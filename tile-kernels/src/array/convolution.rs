//! Convolution as a matrix product of filters and patches, which are gathered as they are needed.

use crate::Item;
use crate::axes::tile_size;
use crate::refusal::{refusal, shape_of};
use tile::Result;
use tile::argument::{Ranked, RankedMut};
use tile::bounds::Accumulates;
use tile::prelude::*;

/// How a filter moves over an image. Each pair is for rows, then columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Convolution {
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
}

/// One step at a time, without padding or dilation.
impl Default for Convolution {
    fn default() -> Self {
        Convolution { stride: [1; 2], padding: [0; 2], dilation: [1; 2] }
    }
}

impl Convolution {
    /// With this distance between the filter's positions.
    #[must_use]
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Convolution { stride, ..self }
    }

    /// With this many zeros on both sides of the image.
    #[must_use]
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Convolution { padding, ..self }
    }

    /// With this distance between the filter's taps.
    #[must_use]
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Convolution { dilation, ..self }
    }

    /// The shape of what [`conv2d`] gives for images and filters of these shapes.
    pub fn output_shape(self, x: [usize; 4], filters: [usize; 4]) -> Result<[usize; 4]> {
        if [self.stride, self.dilation].as_flattened().iter().any(|n| !(1..1 << 31).contains(n)) {
            return Err(refusal(format!("strides and dilations are from 1 to 2^31 - 1: {self:?}")));
        }
        if x[1] != filters[1] {
            let (found, wanted) = (x[1], filters[1]);
            return Err(refusal(format!(
                "the images have {found} channels, and the filters {wanted}"
            )));
        }
        let extent = |axis: usize| {
            let padded = self.padding[axis].checked_mul(2)?.checked_add(x[2 + axis])?;
            let reach = filters[2 + axis].checked_sub(1)?.checked_mul(self.dilation[axis])?;
            Some(padded.checked_sub(reach)?.checked_sub(1)? / self.stride[axis] + 1)
        };
        let (rows, cols) = extent(0).zip(extent(1)).ok_or_else(|| {
            refusal(format!(
                "filters of shape {filters:?} do not fit images of {x:?} with {self:?}"
            ))
        })?;
        Ok([x[0], filters[0], rows, cols])
    }
}

#[tile::jit(grid = (N * Y * X).div_ceil(BP) * K.div_ceil(BK), BP = 128, BT = 16)]
#[tile::derive(BK = tile_size(K.max(16), 64))]
fn convolve<
    T: Item<Wide: Accumulates<T>>,
    N: Dim,
    C: Dim,
    H: Dim,
    W: Dim,
    K: Dim,
    R: Dim,
    S: Dim,
    Y: Dim,
    X: Dim,
    const BK: usize,
    const BP: usize,
    const BT: usize,
>(
    x: &Tensor<T, (N, C, H, W)>,
    filters: &Tensor<T, (K, C, R, S)>,
    stride_y: usize,
    stride_x: usize,
    padding_y: usize,
    padding_x: usize,
    dilation_y: usize,
    dilation_x: usize,
    out: &mut Tensor<T, (N, K, Y, X)>,
) {
    let groups = crate::axes::tile_count::<K, BK>();
    let k = (program_id(0) % groups * BK + arange::<BK>()).col();
    let pixel = program_id(0) / groups * BP + arange::<BP>();
    let (line, col) = (pixel / X::len(), pixel % X::len());
    let (n, row) = (line / Y::len(), line % Y::len());
    let (top, left) = (row * stride_y - padding_y, col * stride_x - padding_x);
    let mut sums = zeros::<T::Wide, (BK, BP)>();
    for first in (0..C::len() * R::len() * S::len()).step_by(BT) {
        let tap = first + arange::<BT>();
        let (line, s) = (tap / S::len(), tap % S::len());
        let (c, r) = (line / R::len(), line % R::len());
        let patches =
            x.gather((n, c.col(), top + r.col() * dilation_y, left + s.col() * dilation_x));
        sums = sums.add_dot(filters.gather((k, c, r, s)), patches);
    }
    out.scatter((n, k, row, col), sums.cast());
}

/// Slides filters shaped `[K, C, R, S]` over images shaped `[N, C, H, W]`, into `[N, K, Y, X]`.
///
/// As in neural networks, the filters are not flipped. Sums are in `f32`, or for `f64` in `f64`.
pub fn conv2d<T: Float + Item<Wide: Accumulates<T>>>(
    stream: &Stream,
    x: &impl Ranked<T, 4>,
    filters: &impl Ranked<T, 4>,
    how: Convolution,
    out: &mut impl RankedMut<T, 4>,
) -> Result<()> {
    let wanted = how.output_shape(shape_of(x)?, shape_of(filters)?)?;
    let found = shape_of(out)?;
    if found != wanted {
        return Err(refusal(format!("the convolution gives {wanted:?}, and `out` has {found:?}")));
    }
    let Convolution { stride: [sy, sx], padding: [py, px], dilation: [dy, dx] } = how;
    convolve(x, filters, sy, sx, py, px, dy, dx, out).launch(stream)
}

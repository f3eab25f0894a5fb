//! Convolution, by the library's kernel, and pooling.

use super::{Array, axis};
use crate::graph::{Node, Primitive, Run, Stride};
use std::marker::PhantomData;
use tile::Result;
use tile::bounds::Accumulates;
use tile::prelude::{Float, Num};
use tile_kernels::Item;
use tile_kernels::array::{Convolution, conv2d};

/// Each pair is for rows, then columns.
#[derive(Clone, Copy)]
struct Convolve<T> {
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    elem: PhantomData<T>,
}

impl<T: Float + Item<Wide: Accumulates<T>>> Convolve<T> {
    fn how(&self) -> Convolution {
        Convolution::default().stride(self.stride).padding(self.padding).dilation(self.dilation)
    }

    fn of(self, x: &Node, filters: &Node) -> Node {
        Node::checked([x, filters], || {
            let misfit = format!(
                "images of the shape {:?} do not take filters of the shape {:?}",
                x.shape(),
                filters.shape()
            );
            let (Ok(own), Ok(its)) = (x.shape().try_into(), filters.shape().try_into()) else {
                return Err(misfit + ": both have four axes");
            };
            let shape =
                self.how().output_shape(own, its).map_err(|error| format!("{misfit}: {error}"))?;
            Ok(Node::call_for(self, &[x, filters], x.elem(), &shape))
        })
    }
}

impl<T: Float + Item<Wide: Accumulates<T>>> Primitive for Convolve<T> {
    fn name(&self) -> &'static str {
        "conv2d"
    }

    fn run(&self, Run { dev, inputs, outputs, .. }: Run) -> Result<()> {
        conv2d(
            dev,
            &inputs[0].typed::<T>()?.view()?,
            &inputs[1].typed()?.view()?,
            self.how(),
            &mut outputs[0].typed()?.view_mut()?,
        )
    }

    /// Both gradients are convolutions.
    fn pull(
        &self,
        _: &Node,
        inputs: &[Node],
        seeds: &[Option<Node>],
        wanted: &[usize],
    ) -> Vec<Node> {
        let (x, filters, g) =
            (&inputs[0], &inputs[1], seeds[0].as_ref().expect("it has one output"));
        let swapped = |x: &Node| x.permute(&[1, 0, 2, 3]);
        let of_images = || {
            let (mut spread, mut flipped) = (g.clone(), swapped(filters));
            for side in 0..2 {
                let (along, taps) = (2 + side, filters.shape()[2 + side]);
                let reach = (taps - 1) * self.dilation[side];
                let start = self.padding[side] as i64 - reach as i64;
                spread = spread.dilated(along, self.stride[side]).along(
                    along,
                    Stride { start, step: 1 },
                    x.shape()[along] + reach,
                );
                flipped = flipped.along(along, Stride { start: taps as i64 - 1, step: -1 }, taps);
            }
            Convolve { stride: [1; 2], padding: [0; 2], ..*self }.of(&spread, &flipped)
        };
        let of_filters = || {
            let all = Convolve { stride: self.dilation, dilation: self.stride, ..*self }
                .of(&swapped(x), &swapped(g));
            swapped(&all).slice(&[Stride::WHOLE; 4], filters.shape())
        };
        wanted.iter().map(|&at| if at == 0 { of_images() } else { of_filters() }).collect()
    }

    fn settings(&self) -> Vec<usize> {
        [self.stride, self.padding, self.dilation].concat()
    }

    fn takes_views(&self) -> bool {
        true
    }
}

impl<T: Float + Item<Wide: Accumulates<T>>> Array<T> {
    /// Slides filters `[K, C, R, S]` over images `[N, C, H, W]` that have zeros round them, and gives `[N, K, Y, X]`.
    /// As in neural networks, the filters are not flipped.
    #[track_caller]
    pub fn conv2d(&self, filters: &Self, stride: [usize; 2], padding: [usize; 2]) -> Self {
        Array::of(
            Convolve::<T> { stride, padding, dilation: [1; 2], elem: PhantomData }
                .of(self.node(), filters.node()),
        )
    }
}

impl<T: Num> Array<T> {
    /// Each window of the last two axes along two more. Windows that would hang over the end are left out.
    #[track_caller]
    fn windows(&self, size: [usize; 2], stride: [usize; 2]) -> Self {
        self.then(|x| {
            let first = axis(-2, x.shape())?;
            if (0..2).any(|side| {
                stride[side] == 0 || !(1..=x.shape()[first + side]).contains(&size[side])
            }) {
                return Err(format!(
                    "windows of {size:?} by steps of {stride:?} do not fit the shape {:?}",
                    x.shape()
                ));
            }
            let spread = |x: Node, side: usize| {
                let (along, len, (size, step)) = (
                    first + side,
                    x.shape()[first + side],
                    (size[side], stride[side].min(x.shape()[first + side])),
                );
                let count = (len - size) / step + 1;
                let with = |sides: &[usize]| {
                    [&x.shape()[..along], sides, &x.shape()[along + 1..]].concat()
                };
                let taps = if size <= step {
                    x.along(along, Stride::WHOLE, count * step)
                        .reshape(&with(&[count, step]))
                        .along(along + 1, Stride::WHOLE, size)
                } else {
                    let tap = |start| {
                        Array::<T>::of(x.along(along, Stride { start, step: step as i64 }, count))
                    };
                    super::stack(&Vec::from_iter((0..size as i64).map(tap)), along as isize + 1)
                        .node()
                        .clone()
                };
                taps.move_axis(along + 1, x.rank())
            };
            Ok((0..2).fold(x.clone(), spread))
        })
    }

    /// The greatest of each window of the last two axes.
    #[track_caller]
    pub fn max_pool(&self, size: [usize; 2], stride: [usize; 2]) -> Self {
        self.windows(size, stride).max_axis([-2, -1])
    }
}

impl<T: Float> Array<T> {
    /// The mean of each window of the last two axes.
    #[track_caller]
    pub fn mean_pool(&self, size: [usize; 2], stride: [usize; 2]) -> Self {
        self.windows(size, stride).mean_axis([-2, -1])
    }
}

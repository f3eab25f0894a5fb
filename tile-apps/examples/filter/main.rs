//! Blur, sharpen and edge filters on a PNG or a JPEG, with the library's convolution.

mod kernels;
mod picture;
mod reference;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};
use clap::{Parser, ValueEnum};
use image::DynamicImage;
use kernels::{Blur, Edge, Sharpen, pack, unpack};
use picture::Picture;
use std::path::PathBuf;
use std::process::ExitCode;
use tile::prelude::*;
use tile_kernels::array::{Convolution, conv2d};

/// Half a step is rounding. The rest allows for `f32` in 16-bit images.
const ERROR_LIMIT: f64 = 0.75;

/// The slopes across and down.
const SOBEL: [[f32; 9]; 2] = [
    [-0.25, 0.0, 0.25, -0.5, 0.0, 0.5, -0.25, 0.0, 0.25],
    [-0.25, -0.5, -0.25, 0.0, 0.0, 0.0, 0.25, 0.5, 0.25],
];

/// Filters a PNG or a JPEG of any size: grey or colour, 8 or 16 bits, with or without alpha.
#[derive(Parser)]
#[command(name = "filter")]
struct Args {
    /// The image to read
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The image to write, whose name ends in .png, .jpg or .jpeg
    #[arg(value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    filter: Filter,
}

#[derive(clap::Args, Clone, Copy)]
struct Filter {
    /// The filter
    #[arg(long, value_enum, default_value_t = Kind::Blur)]
    kind: Kind,
    /// The width of the blur in pixels, from 0.5 to 20
    #[arg(long, default_value_t = 2.0)]
    sigma: f64,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// A Gaussian blur
    Blur,
    /// Adds what that blur would take away
    Sharpen,
    /// The strength of edges, by Sobel's operator
    Edge,
}

impl Filter {
    /// How far it looks from a pixel.
    fn margin(self) -> usize {
        if self.kind == Kind::Edge { 1 } else { (3.0 * self.sigma).ceil() as usize }
    }
}

fn main() -> ExitCode {
    let args = Args::parse();
    tile_apps::finish(Device::best().map_err(Into::into).and_then(|dev| run(&dev, &args)))
}

fn run(dev: &Device, Args { input, output, filter }: &Args) -> Result<()> {
    ensure!(
        (0.5..=20.0).contains(&filter.sigma),
        "--sigma is {}, not from 0.5 to 20",
        filter.sigma
    );
    picture::format_of(output)?;
    tile_apps::check_writable(output)?;
    let bar = tile_apps::progress("filtering", 6);
    let mut picture = Picture::read(input)?;
    bar.inc(1);
    let (image, tick) = (&mut picture.image, || bar.inc(1));
    let shape @ [height, width, _] =
        [image.height(), image.width(), image.color().channel_count().into()]
            .map(|size| size as usize);
    let narrow = |pixels: &mut [u8]| apply(dev, *filter, pixels, shape, u8::MAX, &tick);
    let wide = |pixels: &mut [u16]| apply(dev, *filter, pixels, shape, u16::MAX, &tick);
    let error = match image {
        DynamicImage::ImageLuma8(pixels) => narrow(pixels),
        DynamicImage::ImageLumaA8(pixels) => narrow(pixels),
        DynamicImage::ImageRgb8(pixels) => narrow(pixels),
        DynamicImage::ImageRgba8(pixels) => narrow(pixels),
        DynamicImage::ImageLuma16(pixels) => wide(pixels),
        DynamicImage::ImageLumaA16(pixels) => wide(pixels),
        DynamicImage::ImageRgb16(pixels) => wide(pixels),
        DynamicImage::ImageRgba16(pixels) => wide(pixels),
        _ => bail!("cannot filter pixels of the type {:?}", image.color()),
    }?;
    let finding = format!("a sample of pixels is within {error:.2} steps of the host's result");
    ensure!(error <= ERROR_LIMIT, "{finding}, and the limit is {ERROR_LIMIT}");
    picture.write(output)?;
    drop(bar);
    println!("{width} × {height} pixels on {dev}\ncheck: {finding}\nwrote {}", output.display());
    Ok(())
}

/// Filters pixels in place, and gives their largest difference from the reference.
fn apply<T: Int + Into<f32> + Into<f64>>(
    dev: &Device,
    filter: Filter,
    pixels: &mut [T],
    shape @ [height, width, channels]: [usize; 3],
    white: T,
    tick: &dyn Fn(),
) -> Result<f64> {
    let (margin, mut image) = (filter.margin(), dev.upload(pixels, shape)?);
    let mut planes = dev.zeros([channels, 1, height + 2 * margin, width + 2 * margin])?;
    unpack(&image, &mut planes.index_axis_mut(1, 0), margin, white.into()).launch(dev)?;
    tick();
    // Each channel is an image of the batch, and loses its margins.
    let convolve = |planes: &Array<f32, 4>, weights: &[f32], shape| -> Result<Array<f32, 4>> {
        let how = Convolution::default();
        let mut out = dev.zeros(how.output_shape(planes.shape(), shape)?)?;
        conv2d(dev, planes, &dev.upload(weights, shape)?, how, &mut out)?;
        tick();
        Ok(out)
    };
    let filtered = if filter.kind == Kind::Edge {
        convolve(&planes, SOBEL.as_flattened(), [2, 1, 3, 3])?
    } else {
        let bell = gaussian(filter);
        planes = convolve(&planes, &bell, [1, 1, 1, bell.len()])?;
        convolve(&planes, &bell, [1, 1, bell.len(), 1])?
    };
    let [first, second] = [0, filtered.shape()[1] - 1].map(|at| filtered.index_axis(1, at));
    match filter.kind {
        Kind::Blur => pack::<Blur, T>(&first, &second, &mut image, white.into()),
        Kind::Sharpen => pack::<Sharpen, T>(&first, &second, &mut image, white.into()),
        Kind::Edge => pack::<Edge, T>(&first, &second, &mut image, white.into()),
    }
    .launch(dev)?;
    let result = image.to_vec()?;
    let error = reference::largest_error(filter, [pixels, &result], shape, white.into());
    pixels.copy_from_slice(&result);
    tick();
    Ok(error)
}

/// The weights of a blur along one axis, which add up to 1.
fn gaussian(filter: Filter) -> Vec<f32> {
    let distance = |at| (at as f64 - filter.margin() as f64) / filter.sigma;
    let bell = (0..=2 * filter.margin()).map(|at| (-distance(at).powi(2) / 2.0).exp());
    let total: f64 = bell.clone().sum();
    bell.map(|weight| (weight / total) as f32).collect()
}

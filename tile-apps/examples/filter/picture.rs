//! Reading and writing PNG and JPEG.

use anyhow::{Context, Result, bail, ensure};
use image::codecs::{jpeg::JpegEncoder, png::PngEncoder};
use image::{DynamicImage, ImageDecoder, ImageEncoder, ImageFormat, ImageReader};
use std::io::Cursor;
use std::path::Path;

const JPEG_QUALITY: u8 = 92;
/// No PNG or JPEG of some length holds more bytes of pixels than this many times that.
const BEST_COMPRESSION: u64 = 1 << 16;

pub struct Picture {
    /// Upright, whichever way the camera was held.
    pub image: DynamicImage,
    pub colour_profile: Option<Vec<u8>>,
}

/// The format that an output's name asks for.
pub fn format_of(path: &Path) -> Result<ImageFormat> {
    match ImageFormat::from_path(path) {
        Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg)) => Ok(format),
        _ => bail!("cannot write {}: its name must end in .png, .jpg or .jpeg", path.display()),
    }
}

impl Picture {
    pub fn read(path: &Path) -> Result<Picture> {
        let read = || Picture::decode(&std::fs::read(path)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn decode(bytes: &[u8]) -> Result<Picture> {
        let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
        match reader.format() {
            Some(ImageFormat::Png) => ensure!(has_png_end(bytes), "the file is cut off"),
            Some(ImageFormat::Jpeg) => ensure!(has_jpeg_end(bytes), "the file is cut off"),
            _ => bail!("it is neither a PNG nor a JPEG"),
        }
        reader.no_limits();
        let mut decoder = reader.into_decoder()?;
        let (size, (width, height)) = (decoder.total_bytes(), decoder.dimensions());
        let is_possible = size / BEST_COMPRESSION <= bytes.len() as u64;
        ensure!(is_possible, "it is too short for the {width} × {height} pixels that it declares");
        let room = Vec::<u8>::new().try_reserve_exact(size.try_into()?);
        room.with_context(|| format!("{width} × {height} pixels do not fit in memory"))?;
        let (colour_profile, orientation) = (decoder.icc_profile()?, decoder.orientation()?);
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(orientation);
        Ok(Picture { image, colour_profile })
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let format = format_of(path)?;
        tile_apps::replace(path, |file| match format {
            ImageFormat::Png => self.encode(&self.image, PngEncoder::new(file)),
            _ => self
                .encode(&on_white(&self.image), JpegEncoder::new_with_quality(file, JPEG_QUALITY)),
        })
    }

    fn encode(&self, image: &DynamicImage, mut encoder: impl ImageEncoder) -> Result<()> {
        if let Some(profile) = &self.colour_profile {
            encoder.set_icc_profile(profile.clone())?;
        }
        Ok(image.write_with_encoder(encoder)?)
    }
}

/// Whether a PNG has its last chunk, which is empty.
fn has_png_end(bytes: &[u8]) -> bool {
    bytes.windows(8).rev().any(|chunk| chunk == b"\0\0\0\0IEND")
}

/// Whether a JPEG's markers lead to the one that ends it. The decoder paints what is missing grey.
fn has_jpeg_end(mut bytes: &[u8]) -> bool {
    loop {
        let skip = match *bytes {
            [] => return false,
            [0xFF, 0xD9, ..] => return true,
            // A segment with a length, which may hold a whole thumbnail.
            [0xFF, 0xC0..=0xCF | 0xDA..=0xFE, high, low, ..] => {
                2 + usize::from(u16::from_be_bytes([high, low]))
            }
            _ => 1,
        };
        bytes = bytes.get(skip..).unwrap_or_default();
    }
}

/// What a JPEG can hold: 8 bits and no alpha.
fn on_white(image: &DynamicImage) -> DynamicImage {
    let mut pixels = image.to_rgba8();
    for [colours @ .., alpha] in pixels.pixels_mut().map(|pixel| &mut pixel.0) {
        let darkness = |colour: u8| (u16::from(255 - colour) * u16::from(*alpha) + 127) / 255;
        *colours = colours.map(|colour| 255 - darkness(colour) as u8);
    }
    let flat = DynamicImage::from(pixels);
    if image.color().has_color() { flat.into_rgb8().into() } else { flat.into_luma8().into() }
}

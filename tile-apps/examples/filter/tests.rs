use super::*;
use image::{ColorType, GrayImage, ImageBuffer, Rgba, RgbaImage};
use std::path::Path;

fn filter(dev: &Device, input: &Path, output: &Path, kind: Kind) -> Result<DynamicImage> {
    let filter = Filter { kind, sigma: 0.6 };
    run(dev, &Args { input: input.into(), output: output.into(), filter })?;
    Ok(image::open(output)?)
}

/// Through PNG files.
fn filtered(dev: &Device, image: DynamicImage, kind: Kind) -> Result<DynamicImage> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("image.png");
    image.save(&path)?;
    filter(dev, &path, &path, kind)
}

fn noise(width: u32, height: u32) -> DynamicImage {
    let value = |at: u32| (at.pow(2).wrapping_mul(2_654_435_761) >> 16) as u16;
    let pixel = |x, y| Rgba([0, 1, 2, 3].map(|c| value((y * width + x) * 4 + c + 1)));
    ImageBuffer::from_fn(width, height, pixel).into()
}

#[test]
fn every_type_of_pixel_passes_the_check_and_keeps_its_type() -> Result<()> {
    let (dev, image) = (Device::cpu()?, noise(9, 5));
    let images: [DynamicImage; 8] = [
        image.to_luma8().into(),
        image.to_luma_alpha8().into(),
        image.to_rgb8().into(),
        image.to_rgba8().into(),
        image.to_luma16().into(),
        image.to_luma_alpha16().into(),
        image.to_rgb16().into(),
        image.clone(),
    ];
    for (image, &kind) in images.into_iter().zip(Kind::value_variants().iter().cycle()) {
        let result = filtered(&dev, image.clone(), kind)?;
        assert!(
            result != image && result.color() == image.color(),
            "{kind:?} of {:?}",
            image.color()
        );
    }
    Ok(())
}

#[test]
fn a_step_spreads_overshoots_and_is_an_edge_on_every_device() -> Result<()> {
    let step = GrayImage::from_raw(6, 1, vec![100, 100, 100, 200, 200, 200]).expect("it is whole");
    for dev in Device::for_tests()? {
        for (kind, want) in [
            (Kind::Blur, [100, 100, 117, 183, 200, 200]),
            (Kind::Sharpen, [100, 100, 83, 217, 200, 200]),
            (Kind::Edge, [0, 0, 100, 100, 0, 0]),
        ] {
            assert_eq!(
                filtered(&dev, step.clone().into(), kind)?.as_bytes(),
                want,
                "{kind:?} on {dev}"
            );
        }
    }
    Ok(())
}

#[test]
fn a_hidden_colour_does_not_spread() -> Result<()> {
    let image = RgbaImage::from_raw(2, 1, vec![255, 0, 0, 255, 0, 255, 0, 0]).expect("it is whole");
    let result = filtered(&Device::cpu()?, image.into(), Kind::Blur)?;
    assert_eq!(result.as_bytes(), [255, 0, 0, 212, 255, 0, 0, 43]);
    Ok(())
}

#[test]
fn a_jpeg_gets_white_for_what_was_clear() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [png, jpeg] = ["clear.png", "white.jpg"].map(|name| folder.path().join(name));
    DynamicImage::new(1, 1, ColorType::La16).save(&png)?;
    assert_eq!(filter(&Device::cpu()?, &png, &jpeg, Kind::Blur)?.as_bytes(), [255]);
    assert_eq!(filter(&Device::cpu()?, &jpeg, &png, Kind::Edge)?.as_bytes(), [0]);
    Ok(())
}

#[test]
fn a_bad_image_is_named_and_the_old_output_stays() -> Result<()> {
    let (dev, folder) = (Device::cpu()?, tempfile::tempdir()?);
    let path = |name: &str| folder.path().join(name);
    for name in ["cut.png", "cut.jpg"] {
        noise(40, 40).to_rgb8().save(path(name))?;
        let bytes = std::fs::read(path(name))?;
        std::fs::write(path(name), &bytes[..bytes.len() * 3 / 4])?;
    }
    std::fs::write(path("out.png"), "old")?;
    for (input, output, cause) in [
        ("missing.png", "out.png", "missing.png"),
        ("cut.png", "out.png", "the file is cut off"),
        ("cut.jpg", "out.png", "the file is cut off"),
        ("out.png", "out.png", "neither a PNG nor a JPEG"),
        ("cut.png", "out.gif", "must end in .png"),
    ] {
        let error =
            format!("{:#}", filter(&dev, &path(input), &path(output), Kind::Blur).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(std::fs::read(path("out.png"))?, b"old");
    Ok(())
}

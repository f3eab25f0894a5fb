//! Draws a noisy picture of shapes, segments it, and classifies each shape with a small convolutional network.

use anyhow::{Result, ensure};
use clap::Parser;
use image::{ExtendedColorType, ImageEncoder, codecs::png::PngEncoder};
use std::f64::consts::TAU;
use std::path::PathBuf;
use std::process::ExitCode;
use tile::Device;
use tile_array::image::{Border, gaussian_filter, label};
use tile_array::{AdamW, Array, concat, eval, grad, jit, stack, tree, vmap};

const KINDS: [&str; 3] = ["disc", "square", "triangle"];
const COLORS: [f32; 9] = [0.0, 114.0, 178.0, 213.0, 94.0, 0.0, 0.0, 158.0, 115.0];
/// Each shape lies in a square of so many pixels, and the picture has so many of those on each side.
const CELL: usize = 40;
const CELLS: usize = 5;
/// The network sees so many samples across a shape.
const CROP: usize = 12;
const BATCH: usize = 24;
const NOISE: f64 = 0.3;
/// The share of the shapes that must get their own kind.
const LEAST_RIGHT: f32 = 0.9;

type Floats = Array<f32>;

/// Finds and classifies the shapes of a noisy picture, and colours each by its kind.
#[derive(Parser)]
#[command(name = "shapes")]
struct Args {
    /// The updates of the weights
    #[arg(long, value_name = "N", default_value_t = 300)]
    steps: u32,
    /// The seed of the pictures and the weights
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The folder for shapes.png
    #[arg(long, value_name = "DIR", default_value = "target/shapes")]
    out: PathBuf,
}

/// Noisy cells, each with a shape of random size, place and angle, and the kind of each.
fn draw(dev: &Device, count: usize, seed: u64) -> (Floats, Array<i64>) {
    let kinds = Array::<i64>::integers(dev, seed, KINDS.len(), &[count]);
    let at = Floats::arange(dev, CELL) - CELL / 2;
    let cell = |(kind, numbers): &(Array<i64>, Floats)| {
        let [size, angle, x, y] = [0, 1, 2, 3].map(|it| numbers.index_axis(0, it));
        let (x, y) = (&at + x * 4 - 2, at.expand_dims(1) + y * 4 - 2);
        // A regular polygon reaches `cos(half) / cos(turn)` of its radius, at `turn` from the middle of a side.
        let half = Array::vector(dev, &[0.01, TAU / 8.0, TAU / 6.0]).cast::<f32>().take(kind, 0);
        let turn = (y.atan2(&x) + (angle + 1) * TAU) % (&half * 2) - &half;
        (x.hypot(y) * turn.cos()).less((size * 4 + 11) * half.cos()).cast::<f32>()
    };
    let clean = vmap(cell)(&(kinds.clone(), Floats::uniform(dev, seed ^ 1 << 62, &[count, 4])));
    (&clean + Floats::normal(dev, seed ^ 1 << 63, clean.shape()) * NOISE, kinds)
}

fn smoothed(picture: &Floats) -> Floats {
    gaussian_filter(picture, 1.0, Border::Nearest)
}

/// The area of a mask, the row and the column of its centre, and samples of a picture round that.
fn crop(picture: &Floats, mask: &Floats, dev: &Device) -> (Floats, [Floats; 2], Floats) {
    let (area, side) = (mask.sum(), mask.shape().first().map_or(0, |&it| it));
    let centre = [1, 0].map(|axis| (mask.sum_axis(axis) * Floats::arange(dev, side)).sum() / &area);
    let offsets = Floats::linspace(dev, -1.0, 1.0, CROP) * area.sqrt();
    let [rows, columns] =
        centre.each_ref().map(|it| (it + &offsets).round().clip(0, side.max(1) - 1).cast::<i32>());
    (area, centre, picture.gather(&[&rows.expand_dims(1), &columns]))
}

#[derive(Clone)]
struct Network {
    first: Floats,
    second: Floats,
    last: Floats,
    bias: Floats,
}
tree!(Network { first, second, last, bias });

impl Network {
    fn logits(&self, crops: &Floats) -> Floats {
        let x = (crops.expand_dims(1) - 0.5)
            .conv2d(&self.first, [1, 1], [1, 1])
            .relu()
            .max_pool([2, 2], [2, 2]);
        let x = x.conv2d(&self.second, [1, 1], [0, 0]).relu();
        x.reshape(&[x.len() / self.last.shape()[0], self.last.shape()[0]]).matmul(&self.last)
            + &self.bias
    }
}

fn train(dev: &Device, args: &Args) -> Result<Network> {
    const EXAMPLES: usize = 600;
    let (cells, kinds) = draw(dev, EXAMPLES, args.seed ^ 1 << 32);
    let crops =
        vmap(|cell: &Floats| crop(cell, &cell.greater(0.5).cast(), dev).2)(&smoothed(&cells));
    eval(&[&crops, &kinds])?;
    let weights =
        |stream: u64, shape: &[usize]| Floats::normal(dev, args.seed ^ stream << 32, shape);
    let network = Network {
        first: weights(2, &[6, 1, 3, 3]) * 0.4,
        second: weights(3, &[8, 6, 3, 3]) * 0.2,
        last: weights(4, &[128, 3]) * 0.05,
        bias: Floats::zeros(dev, &[3]),
    };
    let mut step = jit(|(network, optimizer, done): &(Network, AdamW, Array<u64>)| {
        let picks = Array::<i64>::integers(dev, done, EXAMPLES, &[BATCH]);
        let loss = |it: &Network| {
            -(it.logits(&crops.take(&picks, 0)).log_softmax(1)
                * kinds.take(&picks, 0).one_hot(KINDS.len()))
            .mean()
        };
        let mut optimizer = optimizer.clone();
        (optimizer.step(network, &grad(loss)(network), 0.01), optimizer, done + 1)
    });
    let (optimizer, bar) =
        (AdamW::new(&network), tile_apps::progress("training", args.steps as usize));
    let first = (network, optimizer, Array::zeros(dev, &[]));
    Ok(bar.wrap_iter(0..args.steps).try_fold(first, |state, _| step.call(&state))?.0)
}

fn main() -> ExitCode {
    let args = Args::parse();
    tile_apps::finish(Device::best().map_err(Into::into).and_then(|dev| run(&dev, &args)))
}

fn run(dev: &Device, args: &Args) -> Result<()> {
    let (path, side) = (args.out.join("shapes.png"), CELLS * CELL);
    tile_apps::make_folder(&args.out).and_then(|()| tile_apps::check_writable(&path))?;
    let (cells, kinds) = draw(dev, CELLS * CELLS, args.seed);
    let picture = cells
        .reshape(&[CELLS, CELLS, CELL, CELL])
        .permute_dims(&[0, 2, 1, 3])
        .reshape(&[side, side]);
    let smooth = smoothed(&picture);
    let labels = label(&smooth.greater(0.5), false);
    eval(&[&picture, &smooth, &labels])?;
    let numbers = Array::<i32>::arange(dev, labels.max().item()? as usize) + 1;
    let (areas, [rows, columns], crops) =
        vmap(|number: &Array<i32>| crop(&smooth, &labels.equal(number).cast(), dev))(&numbers);

    // What is smaller is a speck of noise.
    let (is_shape, found) = (areas.greater(40), train(dev, args)?.logits(&crops).argmax_axis(1));
    let truth = kinds
        .reshape(&[CELLS, CELLS])
        .gather(&[&(rows / CELL).cast::<i32>(), &(columns / CELL).cast()]);
    let counts = stack(&[is_shape.clone(), found.equal(truth) & &is_shape], 0)
        .cast::<i32>()
        .sum_axis(1)
        .to_vec()?;

    let colors = is_shape
        .expand_dims(1)
        .select::<f32>(Array::from_slice(dev, &COLORS, &[3, 3]).take(&found, 0), 255);
    let painted = concat(&[Floats::full(dev, &[1, 3], 255), colors], 0).take(&labels, 0);
    let grey = (picture.expand_dims(2) * 128 + 64).broadcast_to(painted.shape());
    let bytes = concat(&[grey, painted], 1).cast::<u8>().to_vec()?;
    tile_apps::replace(&path, |file| {
        Ok(PngEncoder::new(file).write_image(
            &bytes,
            2 * side as u32,
            side as u32,
            ExtendedColorType::Rgb8,
        )?)
    })?;
    ensure!(counts[0] as usize == kinds.len(), "it found {} shapes of {}", counts[0], kinds.len());
    ensure!(
        counts[1] as f32 >= LEAST_RIGHT * counts[0] as f32,
        "only {} of {} shapes got their kind: raise --steps",
        counts[1],
        counts[0]
    );
    println!("check: it found all {} shapes, and {} got their kind", counts[0], counts[1]);
    println!("wrote {}, where blue, red and green are for {}", path.display(), KINDS.join(", "));
    Ok(())
}

#[test]
fn every_shape_gets_a_component_and_a_crop_round_its_centre() -> Result<()> {
    let dev = Device::cpu()?;
    let smooth = smoothed(&draw(&dev, 6, 0).0);
    let (areas, [rows, _], crops) = vmap(|cell: &Floats| {
        crop(cell, &label(&cell.greater(0.5), false).greater(0).cast(), &dev)
    })(&smooth);
    assert!(areas.greater(100).all().item()? && (rows - CELL / 2).abs().less(3).all().item()?);
    assert!(crops.index_axis(1, 6).index_axis(1, 6).greater(0.5).all().item()?);
    Ok(())
}

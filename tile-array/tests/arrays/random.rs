//! Seeded random expressions, against ndarray and against finite differences.

use super::*;
use fastrand::Rng;
use ndarray::{ArrayD, Axis, IxDyn, Slice, Zip};
use std::rc::Rc;
use tile_array::{Keep, concat, vmap};

type Host = ArrayD<f64>;
type Build = Rc<dyn Fn(&[Doubles]) -> Doubles>;

const LEAVES: usize = 3;

/// Each step makes one more array from those before it. The first are the leaves.
struct Program {
    hosts: Vec<Host>,
    steps: Vec<Build>,
    text: String,
}

impl Program {
    fn new(seed: u64) -> Program {
        let mut rng = Rng::with_seed(seed);
        let sides = [1, 2, 3, 4, 6, 8, 12, 17, 35];
        let shape =
            Vec::from_iter((0..rng.usize(1..5)).map(|axis| sides[rng.usize(..sides.len() - axis)]));
        let leaves = [&shape[..], &shape, &shape[shape.len() - 1..]];
        let hosts =
            leaves.map(|shape| Host::from_shape_simple_fn(shape, || 2.0 * rng.f64() - 1.0)).into();
        let mut program =
            Program { hosts, steps: Vec::new(), text: format!("seed {seed}: {shape:?}") };
        while program.steps.len() < 3 + seed as usize % 12 {
            let count = program.hosts.len();
            let [a, b] = [count - 1 - rng.usize(..3) / 2 * rng.usize(..count), rng.usize(..count)];
            if let Some((name, host, build)) = step(&mut rng, &program.hosts, a, b)
                .filter(|it| it.1.len() < 20_000 && it.1.ndim() < 6)
            {
                program.text += &format!("; {count} = {name}({a}, {b}) {:?}", host.shape());
                program.hosts.push(host.as_standard_layout().into_owned());
                program.steps.push(build);
            }
        }
        program
    }

    fn leaves(&self, dev: &Device) -> [Doubles; LEAVES] {
        std::array::from_fn(|at| {
            Array::from_slice(dev, self.hosts[at].as_slice().unwrap(), self.hosts[at].shape())
        })
    }

    fn run(&self, leaves: &[Doubles; LEAVES]) -> Vec<Doubles> {
        let mut all = leaves.to_vec();
        self.steps.iter().for_each(|step| all.push(step(&all)));
        all
    }

    fn last(&self, leaves: &[Doubles; LEAVES]) -> Doubles {
        self.run(leaves).pop().unwrap()
    }
}

fn both(x: &Host, y: &Host, f: impl Fn(f64, f64) -> f64) -> Option<Host> {
    let rank = x.ndim().max(y.ndim());
    let side = |it: &Host, axis: usize| {
        (axis + it.ndim()).checked_sub(rank).map_or(1, |at| it.shape()[at])
    };
    let shape = Vec::from_iter((0..rank).map(|axis| side(x, axis).max(side(y, axis))));
    Some(
        Zip::from(x.broadcast(IxDyn(&shape))?)
            .and(y.broadcast(IxDyn(&shape))?)
            .map_collect(|&x, &y| f(x, y)),
    )
}

fn step(rng: &mut Rng, hosts: &[Host], a: usize, b: usize) -> Option<(&'static str, Host, Build)> {
    let (x, y) = (&hosts[a], &hosts[b]);
    macro_rules! made {
        ($name:literal, $host:expr, |$x:ident, $y:pat_param| $build:expr) => {
            Some((
                $name,
                $host,
                Rc::new(move |all: &[Doubles]| {
                    let ($x, $y) = (&all[a], &all[b]);
                    $build
                }) as Build,
            ))
        };
    }
    let choice = rng.usize(..26);
    match choice {
        0 => return made!("add", both(x, y, |x, y| x + y * 0.5)?, |x, y| x + y * 0.5),
        1 => return made!("mul", both(x, y, |x, y| x * y.tanh())?, |x, y| x * y.tanh()),
        2 => {
            return made!("div", both(x, y, |x, y| x / (y * y + 1.0))?, |x, y| x
                / (y.square() + 1));
        }
        3 => {
            return made!(
                "select",
                both(x, y, |x, y| if x > y + 0.123 { x.sin() } else { y })?,
                |x, y| x.greater(y + 0.123).select(x.sin(), y)
            );
        }
        4 => return made!("cos", x.mapv(f64::cos), |x, _| x.cos()),
        5 => return made!("centre", x - x.mean()?, |x, _| x - x.mean()),
        _ => {}
    }
    let along = rng.usize(..x.ndim().max(1));
    let (len, at, axis) = (*x.shape().get(along)?, along as isize, Axis(along));
    let kept = |it: Host| it.insert_axis(axis);
    let greatest = || x.fold_axis(axis, f64::MIN, |a, b| a.max(*b));
    match choice {
        6 => made!("sum", x.sum_axis(axis), |x, _| x.sum_axis(at)),
        7 => made!("mean", kept(x.mean_axis(axis)?), |x, _| x.mean_axis(Keep(at))),
        8 => made!("below max", x - &kept(greatest()), |x, _| x - x.max_axis(Keep(at))),
        9 => made!("var", x.var_axis(axis, 0.0), |x, _| x.var_axis(at)),
        10 => {
            let weights = (x - &kept(greatest())).mapv(f64::exp);
            made!("softmax", &weights / &kept(weights.sum_axis(axis)), |x, _| x.softmax(at))
        }
        11 => {
            let mut order = Vec::from_iter(0..x.ndim());
            rng.shuffle(&mut order);
            made!("permute", x.clone().permuted_axes(IxDyn(&order)), |x, _| x.permute_dims(&order))
        }
        12 | 13 => {
            let mut shape = Vec::new();
            let mut left = x.len();
            while left > 1 && shape.len() < 3 {
                shape.push(rng.choice(Vec::from_iter((1..=left).filter(|it| left % it == 0)))?);
                left /= shape[shape.len() - 1];
            }
            shape.push(left);
            made!("reshape", x.to_shape(IxDyn(&shape)).ok()?.into_owned(), |x, _| x.reshape(&shape))
        }
        14 | 15 => {
            let (start, by) = (rng.isize(0..len as isize), [1, 1, -1, 2, -3][rng.usize(..5)]);
            let end = rng.isize(start + 1..=len as isize);
            made!(
                "slice",
                x.slice_axis(axis, Slice::new(start, Some(end), by)).to_owned(),
                |x, _| x.slice_by(at, start..end, by)
            )
        }
        16 => {
            let (mut widths, mut shape) = (vec![(0, 0); x.ndim()], x.shape().to_vec());
            widths[along] = (rng.usize(..3), rng.usize(..20));
            shape[along] += widths[along].0 + widths[along].1;
            let mut padded = Host::zeros(shape);
            padded
                .slice_axis_mut(axis, Slice::from(widths[along].0..widths[along].0 + len))
                .assign(x);
            made!("pad", padded, |x, _| x.pad(&widths))
        }
        17 if x.ndim() == y.ndim() => made!(
            "concat",
            ndarray::concatenate(axis, &[x.view(), y.view()]).ok()?,
            |x, y| concat(&[x, y], at)
        ),
        18 => {
            let picks = Vec::from_iter((0..rng.usize(1..9)).map(|_| rng.usize(..len)));
            let signed = Vec::from_iter(
                picks.iter().map(|&it| it as i32 - if it % 2 == 0 { len as i32 } else { 0 }),
            );
            made!("take", x.select(axis, &picks), |x, _| x
                .take(&Array::vector(x.device().unwrap(), &signed), at))
        }
        19 => {
            let (places, mut sums) =
                (Vec::from_iter((0..len).map(|_| rng.usize(..len) as u32)), x.clone());
            places.iter().enumerate().for_each(|(from, &to)| {
                sums.index_axis_mut(axis, to as usize).scaled_add(0.5, &x.index_axis(axis, from))
            });
            made!("scatter_add", sums, |x, _| x.scatter_add(
                &Array::vector(x.device().unwrap(), &places),
                at,
                x * 0.5
            ))
        }
        20 => {
            let mut sums = x.clone();
            sums.accumulate_axis_inplace(axis, |before, own| *own += before);
            made!("cumulative_sum", sums.mapv(f64::sin), |x, _| x.cumulative_sum(at).sin())
        }
        21..=23 => {
            let (&depth, batch) = x.shape().split_last()?;
            let (rows, right) = (
                x.to_shape((x.len() / depth, depth)).ok()?,
                y.to_shape((depth, y.len() / depth)).ok()?,
            );
            let (shape, sides) = ([batch, &[right.ncols()]].concat(), [depth, right.ncols()]);
            let product = rows.dot(&right).to_shape(IxDyn(&shape)).ok()?.mapv(|it| it * 0.25);
            made!("matmul", product, |x, y| x.matmul(&y.reshape(&sides)) * 0.25)
        }
        24 => {
            let shape = [&[rng.usize(1..4)], x.shape()].concat();
            made!("broadcast", x.broadcast(IxDyn(&shape))?.to_owned(), |x, _| x
                .broadcast_to(&shape))
        }
        25 if x.ndim() > 1 => {
            let (batch, &[rows, depth]) = x.shape().split_last_chunk()?;
            let each = x.to_shape((x.len() / rows / depth, rows, depth)).ok()?;
            let products = Vec::from_iter(
                each.outer_iter()
                    .flat_map(|it| it.dot(&it.t()).iter().map(|it| it * 0.25).collect::<Vec<_>>()),
            );
            made!(
                "gram",
                Host::from_shape_vec([batch, &[rows, rows]].concat(), products).ok()?,
                |x, _| x.matmul(&x.t()) * 0.25
            )
        }
        _ => None,
    }
}

/// `TILE_PROGRAMS` multiplies the counts.
fn seeds(first: u64, count: u64) -> impl Iterator<Item = Program> {
    let times: u64 = std::env::var("TILE_PROGRAMS").map_or(1, |it| it.parse().unwrap());
    (first..first + count * times).map(Program::new)
}

fn naming(program: &Program, test: impl FnOnce()) {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(test));
    assert!(outcome.is_ok(), "{}", program.text);
}

#[test]
fn expressions_agree_with_ndarray() {
    for (first, dev) in (0..).step_by(100_000).zip(devices()) {
        // The driver compiles each program's kernels, and the simulator is slow to run them.
        for program in seeds(first, if dev.target().is_some() { 30 } else { 300 }) {
            naming(&program, || {
                let all = program.run(&program.leaves(&dev));
                let wanted = [all.len() - 1, all.len() - 2, LEAVES + all.len() % 3];
                tile_array::eval(&[&wanted.map(|at| all[at].clone())]).unwrap();
                for at in wanted {
                    assert_close(
                        &all[at].to_vec().unwrap(),
                        program.hosts[at].as_slice().unwrap(),
                        1e-9,
                    );
                    assert_eq!(all[at].shape(), program.hosts[at].shape());
                }
            });
        }
    }
}

#[test]
fn their_gradients_agree_with_finite_differences() {
    for program in seeds(1_000_000, 100) {
        naming(&program, || check_gradient(|leaves| program.last(leaves), &program.leaves(&cpu())));
    }
}

#[test]
fn so_do_their_second_derivatives() {
    for program in seeds(2_000_000, 25) {
        let slope = grad(|leaves: &[Doubles; LEAVES]| program.last(leaves).sin().sum());
        naming(&program, || {
            check_gradient(|leaves| slope(leaves)[0].clone(), &program.leaves(&cpu()))
        });
    }
}

#[test]
fn vmap_agrees_with_a_loop() {
    for program in seeds(3_000_000, 60) {
        naming(&program, || {
            let [x, y, z] = program.leaves(&cpu());
            let f = |x: &Doubles| {
                let leaves = [x.clone(), y.clone(), z.clone()];
                (
                    program.last(&leaves),
                    grad(|it: &[Doubles; LEAVES]| program.last(it).sin().sum())(&leaves)[2].clone(),
                )
            };
            let examples = [x.clone(), x.cos(), &x * &y];
            let (values, gradients) = vmap(f)(&tile_array::stack(&examples, 0));
            for (at, (value, gradient)) in (0..).zip(examples.iter().map(f)) {
                assert_alike(&values.index_axis(0, at), &value, 1e-9);
                assert_alike(&gradients.index_axis(0, at), &gradient, 1e-8);
            }
        });
    }
}

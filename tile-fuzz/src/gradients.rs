//! Random programs whose gradients must match finite differences.
//!
//! A seed picks a kernel's form, its loads, its steps and what its loops carry, then ragged sizes, tile sizes and
//! the gradients that are wanted. Steps keep their values small. Many are infinite or NaN on the zeros past the
//! end of an axis, or behind a mask, where no gradient may notice.

use fastrand::Rng;
use tile::__rt::gradcheck::{Problem, Solution};
use tile::Before;
use tile::prelude::*;

/// The side of the matrices that dots take.
const DEPTH: usize = 16;
/// By what share of a tensor's greatest gradient one in `f32` may differ from that in `f64`.
const NARROW_TOLERANCE: f64 = 5e-3;

macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($variant:ident),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        enum $name { $($variant),* }

        impl $name {
            fn any(rng: &mut Rng) -> $name {
                let all = [$($name::$variant),*];
                all[rng.usize(..all.len())]
            }
        }
    };
}

choices! {
    /// Gives a tile of rows and columns.
    Load { X, Y, Shifted, Diagonal, SharedHead, OfRow, OfColumn, Scalar, Gathered, Picked, Filled, Masked, Scores, Output }
}
choices! {
    /// Makes a tile from two earlier ones, element by element.
    Local { Add, Product, Quotient, Function, Singular, Guarded, Extreme, Clamp, Pair, Branch, Closure, Iterated, Loading, Ruled }
}
choices! {
    /// The same, along whole rows.
    Row { Centre, Norm, Softmax, Peak, Indexed, Product, Cumulative, Recurrence, Backwards, Welford, Flipped, Sorted, Scattered, Transposed }
}
choices! {
    /// What a loop over the columns carries.
    Carry { Sum, Lanes, Dot, Greatest, Fading, Softmax, Attention, Sink, Last }
}
choices! {
    /// Which columns it visits.
    Walk { All, Causal, Later, Window, Reversed, Skipping, Breaking, Returning, Counted }
}
choices! {
    /// How a tile reaches an output.
    Write { Store, Masked, Twice, Added, AddedUp, Shifted }
}
choices!(Form { Blocks, Rows, Loop, TwoLoops });

#[derive(Clone, Copy, Debug)]
enum Step {
    Local(Local),
    Row(Row),
}

/// A number that picks among the variants of a step.
#[derive(Clone, Copy, Debug)]
struct Variety(usize);

/// Loads, and then steps. Each takes the latest tile, and the one at a position.
#[derive(Debug)]
struct Chain {
    loads: Vec<Load>,
    steps: Vec<(Step, usize, Variety)>,
}

#[derive(Debug)]
struct Program {
    form: Form,
    chains: [Chain; 2],
    carry: Carry,
    walk: Walk,
    write: Write,
    may_return: bool,
}

impl Program {
    fn new(seed: usize) -> Program {
        let mut rng = Rng::with_seed(seed as u64);
        let (form, write, walk) = (Form::any(&mut rng), Write::any(&mut rng), Walk::any(&mut rng));
        // An output may be read only where it is known to be as it was: before its store, in a counted loop.
        let may_read_output = matches!(write, Write::Store | Write::Masked | Write::Twice)
            && !matches!(walk, Walk::Breaking | Walk::Returning);
        let chains = [0, 1].map(|_| {
            let mut loads = Vec::from_iter((0..rng.usize(1..4)).map(|_| Load::any(&mut rng)));
            for load in &mut loads {
                if *load == Load::Output && !may_read_output {
                    *load = Load::X;
                }
            }
            let step = |made: usize| {
                let step = if form == Form::Rows && rng.bool() {
                    Step::Row(Row::any(&mut rng))
                } else {
                    Step::Local(Local::any(&mut rng))
                };
                (
                    step,
                    if made < 2 * loads.len() { made - loads.len() } else { rng.usize(..made) },
                    Variety(rng.usize(..1000)),
                )
            };
            let steps = (loads.len()..2 * loads.len() + seed % 3).map(step).collect();
            Chain { loads, steps }
        });
        Program {
            form,
            chains,
            carry: Carry::any(&mut rng),
            walk,
            write,
            may_return: rng.usize(..8) == 0,
        }
    }
}

struct Inputs<'a, H, R, C> {
    x: &'a Tensor<f32, (H, R, C)>,
    y: &'a Tensor<f32, (H, R, C)>,
    of_row: &'a Tensor<f32, (R,)>,
    of_column: &'a Tensor<f32, (C,)>,
    queries: &'a Tensor<f32, shape![H, R, { DEPTH }]>,
    keys: &'a Tensor<f32, shape![H, C, { DEPTH }]>,
    ids: &'a Tensor<i64, (R,)>,
}

/// A function of one number that is smooth on the small values that steps make.
fn smooth<A: Axis, B: Axis>(x: Tile<f32, (A, B)>, Variety(which): Variety) -> Tile<f32, (A, B)> {
    let (unit, positive) = (x.tanh() * 0.9, x * x + 0.5);
    match which % 24 {
        0 => unit.exp(),
        1 => unit.exp2(),
        2 => unit.exp_m1(),
        3 => positive.ln(),
        4 => positive.log2(),
        5 => positive.log10(),
        6 => unit.ln_1p(),
        7 => x.sin(),
        8 => x.cos(),
        9 => unit.tan(),
        10 => unit.asin(),
        11 => unit.acos(),
        12 => x.atan(),
        13 => unit.sinh(),
        14 => unit.cosh(),
        15 => x.erf(),
        16 => x.erfc(),
        17 => (unit * 0.4 + [1.5, -0.5, -2.5][which / 24 % 3]).lgamma(),
        18 => positive.rsqrt(),
        19 => positive.cbrt(),
        20 => x.sigmoid(),
        21 => positive.sqrt(),
        22 => x.abs(),
        _ => unit.powi(3),
    }
}

#[tile::func]
fn local<H: Dim, R: Dim, C: Dim, const BR: usize, const BC: usize>(
    step: Local,
    which: Variety,
    [a, b]: [Tile<f32, (BR, BC)>; 2],
    singular: Tile<f32, (BR, BC)>,
    inputs: &Inputs<H, R, C>,
) -> Tile<f32, (BR, BC)> {
    let scalar = inputs.of_column.load(0);
    match step {
        Local::Add => a - b * 0.5,
        Local::Product => a.mul_add(b.tanh(), b * 0.25),
        Local::Quotient => a / (b * b + 1.0),
        Local::Function => smooth(a, which) + b * 0.5,
        Local::Singular => a + b * singular,
        Local::Guarded => (a > 0.1).select(a.sqrt() + a.ln() * 0.25, b),
        Local::Extreme => a.max(b * 0.9 + 0.013) - a.min(0.3) * 0.5,
        Local::Clamp => a.clamp(-0.55, 0.65) + b.copysign(a + 0.017) * 0.5,
        Local::Pair => match which.0 % 4 {
            0 => (a * a + 0.5).powf(b.tanh()),
            1 => a.atan2(b * b + 0.5),
            2 => a.hypot(b + 3.0) - 3.0,
            _ => (a + 5.03) % (b.tanh() * 0.25 + 2.0),
        },
        Local::Branch => {
            if scalar > 0.0 {
                a * scalar + b
            } else {
                a.sin()
            }
        }
        Local::Closure => (a, b).map_elementwise(|(a, b)| {
            if a > b + 0.01 { (a - b).sqrt() * scalar } else { a * b.tanh() }
        }),
        Local::Iterated => (a, b).map_elementwise(|(a, b)| {
            let (mut x, mut count) = (a, 0);
            while count < 4 && x.abs() > 0.21 {
                x = (x * b + scalar).sin() * 0.7;
                count += 1;
            }
            x
        }),
        Local::Loading => {
            a.map_elementwise(|a| a * inputs.of_column.load((a * 1.3 + 2.37) as i64)) + b
        }
        Local::Ruled => (a.stop_gradient() * b).sin().with_gradient((a, b), |g| {
            let slope = g * (a * b).cos();
            (slope * b, slope * a)
        }),
    }
}

#[tile::func]
fn row<const BR: usize, const BC: usize>(
    step: Row,
    [a, b]: [Tile<f32, (BR, BC)>; 2],
    count: f32,
) -> Tile<f32, (BR, BC)> {
    let gain = a.tanh() * 0.8;
    match step {
        Row::Centre => a - b.sum::<1>() / count,
        Row::Norm => a * ((b * b + 0.1).sum::<1>() / count).rsqrt().min(2.5),
        Row::Softmax => a.softmax::<1>() * 2.0 + b,
        Row::Peak => a + b.amax::<1>() - a.amin::<1>() * 0.5,
        Row::Indexed => a + b.amax_with_index::<1>().0,
        Row::Product => b + (gain * 0.2 + 1.0).product::<1>(),
        Row::Cumulative => a.cumsum::<1>().sin() + (b.tanh() * 0.2 + 1.0).cumprod::<1>(),
        Row::Recurrence => (gain, b).scan::<1>(|(g, v), (h, w)| (g * h, v * h + w)).1,
        Row::Backwards => {
            b + a.scan_rev::<1>(|x, y| x.max(y) + (-(x - y).abs()).exp().ln_1p()) * 0.3
        }
        Row::Welford => {
            let (_, mean, spread) = (gain + 1.0, b, b * b).reduce::<1>(|(n, x, s), (m, y, t)| {
                let share = m / (n + m);
                (n + m, x + (y - x) * share, s + t + (y - x) * (y - x) * n * share)
            });
            a * mean.tanh() + (spread / count).sin()
        }
        Row::Flipped => (a + b).flip::<1>().cumsum::<1>().flip::<1>().sin(),
        Row::Sorted => a.sort::<1>(Order::Descending) + b,
        Row::Scattered => {
            let (places, values) = (arange::<BC>().row() / 2, a.or_fill::<1>(0.0));
            b.or_fill::<1>(0.0).scatter_add::<1>(places, values).gather::<1>(places) * 0.5 + b
        }
        Row::Transposed => (a.t() * b.t().tanh()).t(),
    }
}

#[tile::func]
fn chain<H: Dim, R: Dim, C: Dim, const BR: usize, const BC: usize>(
    chain: &Chain,
    inputs: &Inputs<H, R, C>,
    out: &Tensor<f32, (H, R, C)>,
    (h, r, c): (i64, Span<R, BR>, Span<C, BC>),
) -> Tile<f32, (BR, BC)> {
    // It has no gradient, and makes every tile absent past the ends.
    let plain = inputs.x.load((h, r, c));
    let frame = (plain * 0.0).floor().abs();
    let mut tiles = Vec::new();
    for load in &chain.loads {
        tiles.push(match load {
            Load::X => plain,
            Load::Y => inputs.y.load((h, r, c)),
            Load::Shifted => {
                frame + inputs.x.load((h, r, c + 1)) - inputs.x.load((h, r - 2, c)) * 0.5
            }
            Load::Diagonal => frame + inputs.y.load((h, r + 1, c - 1)),
            Load::SharedHead => inputs.y.load((h / 2, r, c)),
            Load::OfRow => frame + inputs.of_row.load(r).col(),
            Load::OfColumn => frame + inputs.of_column.load(c).row(),
            Load::Scalar => frame + inputs.of_row.load(h),
            Load::Gathered => inputs.y.load((h, inputs.ids.load(r), c)),
            Load::Picked => frame + inputs.x.gather((h, r.index(), inputs.ids.load(r))).col(),
            Load::Filled => frame + inputs.x.load_or((h, r, c - 1), inputs.of_row.load(r).col()),
            Load::Masked => {
                inputs.y.load((h, r, c).when(r.index().col() % 3 != c.index().row() % 2))
            }
            Load::Scores => {
                dot(
                    inputs.queries.load((h, r, ..)),
                    inputs.keys.load((h / (H::len() - 1), c, ..)).t(),
                ) * 0.25
            }
            Load::Output => out.load((h, r, c)),
        });
    }
    // It is NaN past the ends, with an infinite slope.
    let singular = (plain.abs().sqrt() / plain.abs().cbrt()).min(1.0) + frame / plain;
    for &(step, second, which) in &chain.steps {
        let operands = [tiles[tiles.len() - 1], tiles[second]];
        tiles.push(match step {
            Step::Local(step) => local::<H, R, C, BR, BC>(step, which, operands, singular, inputs),
            Step::Row(step) => row::<BR, BC>(step, operands, C::len() as f32),
        });
    }
    tiles[tiles.len() - 1]
}

#[tile::func]
fn write<H: Dim, R: Dim, C: Dim, const BR: usize, const BC: usize>(
    how: Write,
    out: &mut Tensor<f32, (H, R, C)>,
    (h, r, c): (i64, Span<R, BR>, Span<C, BC>),
    v: Tile<f32, (BR, BC)>,
) {
    let is_chosen = (r.index().col() + c.index().row()) % 3 != 0;
    match how {
        Write::Store => out.store((h, r, c), v),
        Write::Masked => out.store((h, r, c).when(is_chosen), v),
        Write::Twice => {
            out.store((h, r, c), v);
            out.store((h, r, c).when(is_chosen), v.sin());
        }
        Write::Added => drop(out.atomic_add((h, r, c), v, Ordering::Relaxed)),
        Write::AddedUp => drop(out.atomic_add((0, r.index() / 2, c), v, Ordering::Relaxed)),
        Write::Shifted => out.store((h, r - 1, c), v),
    }
}

/// What a loop over the columns carries.
#[derive(Value)]
struct State<BR: Axis, BC: Axis> {
    top: Tile<f32, (BR, One)>,
    total: Tile<f32, (BR, One)>,
    lanes: Tile<f32, (BR, BC)>,
    acc: Tile<f32, shape![BR, { DEPTH }]>,
}

#[tile::func]
fn update<const BR: usize, const BC: usize>(
    carry: Carry,
    state: &mut State<BR, BC>,
    v: Tile<f32, (BR, BC)>,
    values: Tile<f32, shape![BC, DEPTH]>,
) {
    match carry {
        Carry::Sum => state.total += v.sum::<1>(),
        Carry::Lanes => state.lanes += v,
        Carry::Dot => state.acc += dot(v, values),
        Carry::Greatest => state.top = state.top.max(v.amax::<1>()),
        Carry::Fading => {
            state.total = (state.total * 0.7 + v.sum::<1>() * 0.2).sin();
            state.acc = state.acc * state.total + dot(v, values) * 0.1;
        }
        Carry::Softmax => (state.top, state.total) = v.max_and_sum::<1>(state.top, state.total),
        Carry::Attention | Carry::Sink => {
            let top = state.top.max(v.amax::<1>());
            let (p, fade) = (((v - top) * 1.5).exp2(), ((state.top - top) * 1.5).exp2());
            state.total = state.total * fade + p.sum::<1>();
            state.acc = state.acc * fade + dot(p, values);
            state.top = top;
        }
        Carry::Last => state.total = v.sum::<1>(),
    }
}

#[tile::jit]
fn program<H: Dim, R: Dim, C: Dim, const SEED: usize, const BR: usize, const BC: usize>(
    x: &Tensor<f32, (H, R, C)>,
    y: &Tensor<f32, (H, R, C)>,
    of_row: &Tensor<f32, (R,)>,
    of_column: &Tensor<f32, (C,)>,
    queries: &Tensor<f32, shape![H, R, DEPTH]>,
    keys: &Tensor<f32, shape![H, C, DEPTH]>,
    ids: &Tensor<i64, (R,)>,
    out: &mut Tensor<f32, (H, R, C)>,
    rows: &mut Tensor<f32, shape![H, R, DEPTH]>,
) {
    let (program, inputs) =
        (Program::new(SEED), Inputs { x, y, of_row, of_column, queries, keys, ids });
    let (r, h) = (R::program_tile::<BR>(0), H::program(1));
    if program.may_return && ids.load(r.start() + h) % 3 == 0 {
        return;
    }
    match program.form {
        Form::Blocks | Form::Rows => {
            let c = if program.form == Form::Rows {
                C::whole::<BC>()
            } else {
                C::program_tile::<BC>(2)
            };
            let v = chain::<H, R, C, BR, BC>(&program.chains[0], &inputs, out, (h, r, c));
            write::<H, R, C, BR, BC>(program.write, out, (h, r, c), v);
            return;
        }
        Form::Loop | Form::TwoLoops => {}
    }

    let is_softmax = matches!(program.carry, Carry::Softmax | Carry::Attention | Carry::Sink);
    let mut state =
        State { top: full(f32::NEG_INFINITY), total: zeros(), lanes: zeros(), acc: zeros() };
    if program.carry == Carry::Sink {
        (state.top, state.total) = (of_row.load_or(r, 0.0).col(), full(1.0));
    }
    let (all, last) = (C::tiles::<BC>(), (C::len() - 1) / BC * BC);
    let walk = match program.walk {
        Walk::Causal => all.until(r.end()),
        Walk::Later => all.from((r.start() / BC * BC).min(last)),
        Walk::Window => all.from(((r.start() - BR).max(0) / BC * BC).min(last)).until(r.end()),
        Walk::Reversed => all.rev(),
        Walk::Counted => all.until(ids.load(h).abs() * 3 + 1),
        _ => all,
    };
    for c in walk {
        if program.walk == Walk::Skipping
            && (c.start() / BC + r.start() / BR) % 3 == 2
            && c.start() > 0
        {
            continue;
        }
        let v = chain::<H, R, C, BR, BC>(&program.chains[0], &inputs, out, (h, r, c));
        update::<BR, BC>(program.carry, &mut state, v, keys.load((h, c, ..)));
        if program.form == Form::Loop && SEED % 2 == 0 {
            let carried = if SEED % 8 == 0 { state.total.tanh() } else { zeros() };
            write::<H, R, C, BR, BC>(program.write, out, (h, r, c), v + carried);
        }
        if program.walk == Walk::Breaking && ids.load(c.start() / BC + h) % 2 == 0 {
            break;
        } else if program.walk == Walk::Returning && ids.load(c.start() + r.start()) % 5 == 4 {
            return;
        }
    }

    let State { top, total, lanes, acc } = state;
    let (summary, acc) = match program.carry {
        Carry::Softmax => (top + total.ln(), acc),
        // The maximum matters by itself where it is not cancelled.
        _ if is_softmax && SEED % 5 == 0 => (top, acc),
        _ if is_softmax => (top * 1.5 + total.log2(), acc / total),
        Carry::Greatest => (top, acc),
        _ => (total.sin() + lanes.sum::<1>().cos(), acc),
    };
    rows.store((h, r, ..), acc + summary);
    if program.form == Form::TwoLoops {
        for c in C::tiles::<BC>() {
            let v = chain::<H, R, C, BR, BC>(&program.chains[SEED % 2], &inputs, out, (h, r, c));
            write::<H, R, C, BR, BC>(program.write, out, (h, r, c), (v - summary).tanh());
        }
    }
}

/// Tests the gradients of a seed's program: in `f64` against finite differences, with its own tiles and with
/// random ones, and then in `f32` on a device. The error says what differs.
pub fn compare_gradients(device: &Device, seed: u64) -> Result<(), String> {
    let (mut rng, is_whole) =
        (Rng::with_seed(!seed), Program::new(seed as usize).form == Form::Rows);
    let shape @ [_, _, cols] = [rng.usize(1..4), rng.usize(1..24), rng.usize(1..40)];
    let (br, bc) = ([1, 2, 3, 4, 16][rng.usize(..5)], [2, 3, 8, 16, 32][rng.usize(..5)]);
    let tiles =
        [br, if is_whole { [snug(cols), cols + rng.usize(..9), 64][rng.usize(..3)] } else { bc }];
    let mut compare = || -> tile::Result<()> {
        let problem = problem(&mut rng, seed, shape, tiles)?;
        let (wide, interpreter) = (problem.widened()?, Device::interpreter()?);
        let want = wide.gradients(&interpreter, None)?;
        wide.verify(&want)?;
        agree(&wide.gradients(&interpreter, Some(seed))?, &want, 1e-9, "with other tiles")?;
        let narrow = match problem.gradients(device, Some(!seed)) {
            Err(error) if error.kind() == tile::ErrorKind::Limit => {
                eprintln!("seed {seed} is too large for {device}, so the interpreter runs it");
                problem.gradients(&interpreter, Some(!seed))
            }
            narrow => narrow,
        };
        agree(&narrow?, &want, NARROW_TOLERANCE, "in `f32`").or_else(|error| {
            // `f32` cannot be right where a few of its roundings would move the gradient as far.
            for by in [8.0, -8.0] {
                let moved = jittered(&wide, seed, by).gradients(&interpreter, None)?;
                if agree(&moved, &want, NARROW_TOLERANCE, "").is_err() {
                    eprintln!("seed {seed} is too near a kink for `f32`");
                    return Ok(());
                }
            }
            Err(error)
        })
    };
    compare().map_err(|error| {
        format!("with tiles {tiles:?} on {shape:?}, {error}\n{:?}", Program::new(seed as usize))
    })
}

/// The same problem with each float moved up or down by so many roundings of an `f32`.
fn jittered(wide: &Problem, seed: u64, by: f64) -> Problem {
    let (mut moved, mut rng) = (wide.clone(), Rng::with_seed(seed));
    for value in moved.tensors.iter_mut().flatten() {
        let factor = 1.0 + f64::from(f32::EPSILON) * if rng.bool() { by } else { -by };
        *value =
            value.as_float().map_or(*value, |it| tile_ir::Constant::float(value.elem, it * factor));
    }
    moved
}

fn problem(
    rng: &mut Rng,
    seed: u64,
    [heads, rows, cols]: [usize; 3],
    [br, bc]: [usize; 2],
) -> tile::Result<Problem> {
    fn random<const R: usize>(rng: &mut Rng, shape: [usize; R]) -> tile::Result<Array<f32, R>> {
        let away_from_zero = |_| (0.05 + rng.f32()) * if rng.bool() { 1.0 } else { -1.0 };
        Device::interpreter()?
            .upload(&Vec::from_iter((0..shape.iter().product()).map(away_from_zero)), shape)
    }
    let matrices = [heads, rows, cols];
    let (x, y, mut out) = (random(rng, matrices)?, random(rng, matrices)?, random(rng, matrices)?);
    let (of_row, of_column) = (random(rng, [rows])?, random(rng, [cols])?);
    let (queries, keys) = (random(rng, [heads, rows, DEPTH])?, random(rng, [heads, cols, DEPTH])?);
    let ids = Vec::from_iter((0..rows).map(|_| rng.i64(-1..=rows as i64)));
    let (ids, mut summaries) =
        (Device::interpreter()?.upload(&ids, [rows])?, random(rng, [heads, rows, DEPTH])?);
    let before = Before::of(&out);
    let launch = program(
        &x,
        &y,
        &of_row,
        &of_column,
        &queries,
        &keys,
        &ids,
        &mut out,
        &mut summaries,
        seed as usize,
        br,
        bc,
    );
    let mut problem = Problem::of(launch, (&x, &y, &of_row, &of_column, &queries, &keys, before))?;
    let last = problem.wanted.len() - 1;
    let mut at = 0..;
    problem.wanted.retain(|_| rng.usize(..8) < if at.next() == Some(last) { 2 } else { 7 });
    Ok(problem)
}

fn agree(got: &Solution, want: &Solution, tolerance: f64, how: &str) -> tile::Result<()> {
    for (which, (got, want)) in got.gradients.iter().zip(&want.gradients).enumerate() {
        let allowed = tolerance * want.iter().fold(0.01, |most, it| it.abs().max(most));
        let is_close = |at: &usize| (got[*at] - want[*at]).abs() <= allowed;
        if let Some(at) = (0..want.len()).find(|at| !is_close(at)) {
            let message =
                format!("element {at} of gradient {which} is {}, and {how} {}", want[at], got[at]);
            return Err(tile::Error::new(tile::ErrorKind::Disagreement, message));
        }
    }
    Ok(())
}

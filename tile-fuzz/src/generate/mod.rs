//! Writes random well-typed programs that are free of races, and whose results the semantics fix.
//!
//! Statements take their operands from a **pool** of values in scope, and offer their results to it.
//! Nothing assumes anything of a value in the pool: a statement that needs small integers, distinct
//! indices or no NaN makes them so itself. That is what lets the shrinker replace any such value.
//! What devices may round differently is stored at once, and never enters the pool.

mod arguments;
mod atomics;
mod attention;
mod control;
mod dots;
mod elementwise;
mod folds;
mod indices;
mod irregular;
mod matmul;
mod matrices;
mod memory;
mod pool;
mod rows;
mod scaled;
mod shapes;
mod sweeps;
mod tables;

use crate::Feature;
use crate::case::{Buffer, Case, pinned_file};
use fastrand::Rng;
use std::ops::RangeInclusive;
use tile_codegen::{Options, Schedule, Target};
use tile_ir::*;

/// How much a program does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// Any statements, in a few programs with short loops.
    Small,
    /// Pipelined products that wrap their stages many times, in several blocks on every SM. Only so
    /// do a GPU's asynchronous units overtake each other.
    Stress,
}

/// The program that a seed stands for.
pub fn generate(seed: u64, scale: Scale) -> Result<Case> {
    let mut g = Generator::new(seed, scale);
    if scale == Scale::Stress {
        g.pick(LOOPS)(&mut g);
    } else if g.for_tma {
        for _ in 0..g.rng.usize(1..=2) {
            let others = [Generator::lone_dot, Generator::statement];
            let statement = if g.one_in(5) { g.pick(&others) } else { g.pick(LOOPS) };
            statement(&mut g);
        }
    } else {
        (0..g.rng.usize(2..=9)).for_each(|_| g.statement());
    }
    g.observe_unused(0);
    let first_sweep = g.first_sweep;
    let Generator {
        b, mut rng, grid, extents, scalars, buffers, warps, for_tma, mut features, ..
    } = g;
    let mut kernel = b.finish("generate")?;
    (0..kernel.insts.len()).for_each(|at| kernel.insts[InstId::new(at)].loc.line = at as u32 + 1);
    // Half take the last, which adds to all the others.
    let schedule = Schedule::ALL[rng.usize(..2 * Schedule::ALL.len()).min(Schedule::ALL.len() - 1)];
    // Small tiles keep a `wgmma` outstanding across iterations only with five stages.
    let options =
        Options { warps, stages: rng.usize(1..=7).min(5), schedule, ..Options::default() };
    let targets = if for_tma { TMA_TARGETS } else { Target::ALL };
    let target = match targets[rng.usize(..targets.len())] {
        // It has the same code, and shared memory for a stress case's stages.
        Target::Sm120 if scale == Scale::Stress => Target::Sm100,
        target => target,
    };
    // What the language knows of `whole` and `program`, where it happens to be true.
    for (dim, &extent) in extents.iter().enumerate().map(|(at, extent)| (DimId::new(at), extent)) {
        if extent > 0 && seed % 2 == 1 {
            let (max, loc) = (tile_ir::snug(extent as usize), Loc::NONE);
            kernel.limits.push(ExtentLimit { dim, max, loc });
        }
        if let Some(axis) = grid.iter().position(|&side| side == extent as u64 && side > 1) {
            kernel.grid[axis] = Some(GridAxis { dim, tile: 1 });
        }
    }
    // Only the sums of a sweep are exact in any order.
    let mut splits = 1;
    if let Some(blocks) = first_sweep.filter(|&blocks| blocks > 0 && rng.u8(..3) > 0)
        && split::Splittable::of(&kernel)?.is_ok()
    {
        splits = rng.usize(2..=5);
        features.push((Feature::Split, blocks));
    }
    Ok(Case { kernel, grid, extents, scalars, buffers, options, splits, target, features })
}

type Statement = fn(&mut Generator);

/// Each statement with its weight. All but the first few need tiles or memory.
const STATEMENTS: &[(usize, Statement)] = &[
    (24, Generator::arithmetic),
    (3, Generator::product_and_sum),
    (4, Generator::branch),
    (4, Generator::for_loop),
    (2, Generator::while_loop),
    (3, Generator::map),
    (1, Generator::inline_ptx),
    (8, Generator::load),
    (1, Generator::prefetch),
    (2, Generator::stencil),
    (2, Generator::transpose),
    (5, Generator::row_work),
    (1, Generator::long_transpose),
    (2, Generator::looped_fold),
    (4, Generator::reload),
    (4, Generator::store),
    (16, Generator::rearrange),
    (13, Generator::fold),
    (5, Generator::function),
    (1, Generator::softmax),
    (3, Generator::lone_dot),
    (3, Generator::matmul),
    (1, Generator::attention),
    (1, Generator::attention_backward),
    (1, Generator::block_sum),
    (3, Generator::shared_atomic),
    (4, Generator::private_atomic),
    (2, Generator::for_each),
    (1, Generator::add_rows),
    (1, Generator::reduce_pairs),
    (1, Generator::locked_update),
    (1, Generator::exit),
];
const SCALAR_STATEMENTS: usize = 7;
/// The loops that a pipeliner works on.
const LOOPS: &[Statement] = &[
    Generator::matmul,
    Generator::matmul,
    Generator::matmul,
    Generator::matmul,
    Generator::attention,
    Generator::attention,
    Generator::attention,
    Generator::attention_backward,
    Generator::block_sum,
];
/// Hopper comes most often, since it alone has `wgmma` too.
const TMA_TARGETS: &[Target] =
    &[Target::Sm90, Target::Sm90, Target::Sm90, Target::Sm90, Target::Sm100, Target::Sm120];

/// The most regions around a statement. No loop makes more than `MAX_TRIPS`, so sums have a bound.
const MAX_NESTING: usize = 3;
const MAX_TRIPS: i64 = 5;
/// The trips of a stress case's loop, which holds only products. Terms of both signs keep its sums small.
const STRESS_TRIPS: RangeInclusive<usize> = 12..=24;
/// Grids with four programs for each of an H100's 132 SMs.
const STRESS_GRIDS: &[[u64; 3]] = &[[24, 22, 1], [132, 4, 1], [3, 176, 1], [11, 12, 4]];

struct Generator {
    rng: Rng,
    b: Builder,
    grid: [u64; 3],
    warps: usize,
    extents: Vec<i64>,
    scalars: Vec<Constant>,
    buffers: Vec<Buffer>,
    /// The sides that this program's tiles mostly have, so that they often fit each other.
    sides: [usize; 3],
    max_elements: usize,
    pool: Vec<Value>,
    used: Table<Value, bool>,
    /// The counters of the loops in scope.
    counters: Vec<Value>,
    /// Mutable tensors in which each program owns one position of axis 0.
    private: Vec<TensorId>,
    in_scalar_region: bool,
    /// Whether the program is mostly large products of aligned blocks, which TMA and `wgmma` take.
    for_tma: bool,
    scale: Scale,
    features: Vec<(Feature, usize)>,
    /// If the first loop is a sweep, the number of its blocks.
    first_sweep: Option<usize>,
}

impl Generator {
    fn new(seed: u64, scale: Scale) -> Generator {
        // Neighbouring seeds must not give overlapping streams.
        let mut rng = Rng::with_seed(seed).fork();
        let mut kernel =
            Kernel::new(Signature { name: format!("case_{seed}"), ..Signature::default() });
        for path in ["pinned", "free"] {
            kernel.files.push(SourceFile { path: path.into(), functions: Vec::new() });
        }
        kernel.fast_math = rng.u8(..8) == 0;
        let mut b = Builder::new(kernel);
        b.loc.file = pinned_file();
        let (extents, scalars, buffers, pool, used, counters, private) = Default::default();
        let mut g = Generator {
            rng,
            b,
            grid: [1; 3],
            warps: 1,
            extents,
            scalars,
            buffers,
            sides: [1; 3],
            max_elements: 1,
            pool,
            used,
            counters,
            private,
            in_scalar_region: false,
            for_tma: false,
            scale,
            features: Vec::new(),
            first_sweep: None,
        };
        g.grid = g.pick(&[
            [1, 1, 1],
            [1, 1, 1],
            [1, 1, 1],
            [2, 1, 1],
            [2, 1, 1],
            [3, 1, 1],
            [1, 2, 1],
            [2, 1, 2],
        ]);
        g.warps = g.pick(&[1, 1, 1, 2, 2, 4, 4, 4, 8, 16]);
        g.sides = [(); 3].map(|()| g.any_side());
        g.max_elements = g.pick(&[32, 128, 128, 256, 512, 512, 1024, 4096]).min(g.warps * 1024);
        if g.warps >= 8 && g.one_in(24) {
            (g.sides, g.max_elements) = ([64, 96, 128], 8192);
        }
        if g.one_in(4) || scale == Scale::Stress {
            (g.for_tma, g.warps) = (true, g.pick(&[2, 4, 4, 4, 8, 8, 8, 16]));
            g.grid = g.pick(&[[1, 1, 1], [3, 1, 1], [2, 2, 1], [3, 2, 1], [1, 3, 1], [2, 1, 2]]);
            g.max_elements = g.max_elements.min(g.warps * 1024);
        }
        if scale == Scale::Stress {
            g.grid = g.pick(STRESS_GRIDS);
        }
        g
    }

    /// Whether to make a choice that TMA and `wgmma` need.
    fn tidy(&mut self) -> bool {
        self.for_tma && !self.one_in(10)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn one_in(&mut self, n: usize) -> bool {
        self.rng.usize(..n) == 0
    }

    fn any_side(&mut self) -> usize {
        match self.one_in(4) {
            true => self.pick(&[3, 5, 6, 12, 24, 48, 80, 96, 17, 50]),
            false => self.pick(&[1, 2, 4, 4, 8, 8, 16, 16, 32, 32, 64, 128]),
        }
    }

    fn side(&mut self) -> usize {
        if self.one_in(5) { self.any_side() } else { self.pick(&{ self.sides }) }
    }

    fn new_shape(&mut self) -> Shape {
        let rank = if self.in_scalar_region {
            0
        } else {
            self.pick(&[0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4])
        };
        let mut shape: Shape = (0..rank).map(|_| self.side()).collect();
        if rank == 1 && self.one_in(2) {
            shape[0] *= self.pick(&[4, 16, 32]);
        }
        while shape.iter().product::<usize>() > self.max_elements {
            let axis = self.rng.usize(..rank);
            shape[axis] = if shape[axis].is_multiple_of(2) { shape[axis] / 2 } else { 1 };
        }
        shape
    }

    /// An element type of a class. The common ones come up more often.
    fn elem(&mut self, class: impl Fn(ElemType) -> bool) -> ElemType {
        let common = [ElemType::F32, ElemType::F32, ElemType::F16, ElemType::I32, ElemType::I64];
        let choices: Vec<_> =
            ElemType::ALL.into_iter().chain(common).filter(|&elem| class(elem)).collect();
        self.pick(&choices)
    }

    fn nesting(&self) -> usize {
        self.b.open_regions().len() - 1
    }

    fn statement(&mut self) {
        let choices =
            if self.in_scalar_region { &STATEMENTS[..SCALAR_STATEMENTS] } else { STATEMENTS };
        let mut ticket = self.rng.usize(..choices.iter().map(|choice| choice.0).sum::<usize>());
        for &(weight, statement) in choices {
            if ticket < weight {
                return statement(self);
            }
            ticket -= weight;
        }
    }

    /// Stores the values in the pool, from this position on, that no statement has used.
    fn observe_unused(&mut self, first: usize) {
        let made = if self.in_scalar_region { Vec::new() } else { self.pool[first..].to_vec() };
        for value in made {
            if !self.used[value] {
                self.observe(value, crate::Tolerance::Exact);
            }
        }
    }
}

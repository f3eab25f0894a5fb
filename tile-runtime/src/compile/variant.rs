//! A kernel traced for one configuration, and the pipeline that makes it runnable.
//!
//! Tracing and compiling are separate steps, so that an empty launch compiles nothing and the tuner
//! can compile on all cores.

use crate::backend::cpu::CpuCode;
use crate::backend::operands::Tensor;
use crate::backend::program::{Code, Program};
use crate::backend::split;
use crate::compile::stored;
use crate::cuda::Function;
use crate::device::stream::Engine;
use crate::error::fail;
use crate::files::disk::Slot;
use crate::model::demand::Demand;
use crate::model::last::LastAnswer;
use crate::model::merge;
use crate::{Error, ErrorKind, Result, Stream, environment, knobs, lock};
use std::fmt::Display;
use std::sync::{Mutex, OnceLock};
use tile_codegen::{Facts, GridFacts, MAX_PROGRAMS, Options, Output, Target};
use tile_ir::debug::Log;
use tile_ir::split::{MAX_SLICES, Merging, Refusal, Split, Splittable};
use tile_ir::{Generic, Id, Kernel, Op, Request, Type};

/// Four facts that hold or not, and three values of `odd_axis`. A variant is itself the one without any.
const FITTED: usize = (3 << 4) - 1;

/// A verified kernel, and all that its code depends on but the device.
pub(crate) struct Variant {
    pub(crate) kernel: Kernel,
    pub(crate) facts: Facts,
    pub(crate) options: Options,
    /// The value of each `const` parameter.
    pub(crate) constants: Vec<(&'static str, usize)>,
    program: OnceLock<Result<Program>>,
    building: Mutex<()>,
    /// The same, for each combination of the facts that [`Variant::fitted`] adds.
    fitted: [OnceLock<Box<Variant>>; FITTED],
    perturbed: OnceLock<Result<Box<Variant>>>,
    demand: OnceLock<Demand>,
    pub(crate) last_parts: LastAnswer,
    splits: OnceLock<Result<std::result::Result<Box<Splits>, Refusal>>>,
    /// If it is itself a split kernel, what a part hands on. Its IR is then optimised already.
    pub(crate) split_state: Option<Vec<Type>>,
}

/// Into how many parts a launch splits the programs of its last wave, and on what card.
#[derive(Clone, Copy)]
pub(crate) struct Parts {
    pub(crate) count: u64,
    pub(crate) multiprocessors: usize,
}

impl Parts {
    /// Code that is built for no card in particular suits an H100.
    pub(crate) fn on_any_card(count: u64) -> Parts {
        Parts { count, multiprocessors: 132 }
    }
}

/// Whether code that will spill badly goes to the driver, which is slow to compile it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spills {
    Accepted,
    Refused,
}

impl Spills {
    pub(crate) fn refusal() -> Error {
        ErrorKind::Limit.error("far more would be live than its registers hold")
    }
}

type Splitting<'a> = std::result::Result<&'a Variant, Refusal>;

/// The ways to split a variant's first loop.
pub(crate) struct Splits {
    source: Splittable,
    state_bytes: usize,
    most_slices: usize,
    /// How many blocks the model expects a multiprocessor to hold.
    resident: u64,
    /// For 1, 2, 4 and so on slices.
    variants: [OnceLock<Result<Variant>>; MAX_SLICES.ilog2() as usize + 1],
}

impl Splits {
    fn of(source: Splittable, resident: u64) -> Result<Box<Splits>> {
        let (state_bytes, most_slices) = (source.state_bytes(), source.most_slices()?);
        Ok(Box::new(Splits {
            source,
            state_bytes,
            most_slices,
            resident,
            variants: Default::default(),
        }))
    }
}

/// A kernel after the passes that all devices share.
pub(crate) struct Optimized {
    pub(crate) kernel: Kernel,
    log: Option<Log>,
    pub(crate) split_state: Option<Vec<Type>>,
}

impl Optimized {
    /// Whether the kernel prints or asserts.
    pub(crate) fn has_log(&self) -> bool {
        self.log.is_some()
    }
}

impl Variant {
    pub(crate) fn new(kernel: Kernel, facts: Facts, options: Options) -> Result<Variant> {
        dump(&kernel, "trace");
        tile_ir::verify(&kernel)?;
        Ok(Variant::unbuilt(kernel, facts, options))
    }

    fn unbuilt(kernel: Kernel, facts: Facts, options: Options) -> Variant {
        let (constants, program, building, perturbed) = Default::default();
        let (demand, last_parts, splits, split_state) = Default::default();
        Variant {
            kernel,
            facts,
            options,
            constants,
            program,
            building,
            fitted: [const { OnceLock::new() }; FITTED],
            perturbed,
            demand,
            last_parts,
            splits,
            split_state,
        }
    }

    /// Another kernel, for the same launches.
    fn with_kernel(&self, kernel: Kernel) -> Variant {
        let constants = self.constants.clone();
        Variant { constants, ..Variant::unbuilt(kernel, self.facts.clone(), self.options) }
    }

    /// The same with every sum rounded badly on purpose, which shows what rounding can do to its outputs.
    pub(crate) fn perturbed(&self) -> Result<&Variant> {
        let perturb = || Ok(Box::new(self.with_kernel(tile_ir::perturb_sums(&self.kernel)?)));
        self.perturbed.get_or_init(perturb).as_deref().map_err(Error::clone)
    }

    /// What each of its programs asks of a multiprocessor.
    #[inline]
    pub(crate) fn demand(&self) -> &Demand {
        self.demand.get_or_init(|| Demand::of(&self.kernel, Kernel::BODY))
    }

    /// The same with its first loop split among blocks, or why a launch with this grid cannot have that.
    #[inline]
    pub(crate) fn split(&self, parts: Parts, grid: [u64; 3]) -> Result<Splitting<'_>> {
        self.split_in_slices(grid, |splits| {
            let wave = parts.multiprocessors as u64 * splits.resident;
            let is_one_wave = split::is_one_wave(grid.iter().product(), parts.count, wave);
            merge::slices(splits.state_bytes, parts.count, is_one_wave)
        })
    }

    /// The same, with a merge in at most so many slices.
    #[inline]
    pub(crate) fn split_in_slices(
        &self,
        grid: [u64; 3],
        slices: impl FnOnce(&Splits) -> usize,
    ) -> Result<Splitting<'_>> {
        if self.facts.lists.is_some() {
            return Ok(Err(Refusal::Lists));
        } else if !split::fits(grid) {
            return Ok(Err(Refusal::Grid));
        }
        let examine = || match Splittable::of(&self.kernel)? {
            Ok(source) => Splits::of(source, self.demand().resident(&self.options)).map(Ok),
            Err(refusal) => Ok(Err(refusal)),
        };
        let splits = match self.splits.get_or_init(examine).as_ref().map_err(Error::clone)? {
            Ok(splits) => splits,
            Err(refusal) => return Ok(Err(*refusal)),
        };
        let slices = slices(splits).min(splits.most_slices);
        let variant = &splits.variants[slices.ilog2() as usize];
        variant
            .get_or_init(|| self.with_split(splits, slices))
            .as_ref()
            .map(Ok)
            .map_err(Error::clone)
    }

    /// Builds the code for a launch that asks for so many parts. If that asks in vain, it builds the
    /// unsplit code, and says why.
    #[inline]
    pub(crate) fn build_parts<'a, T>(
        &'a self,
        parts: Parts,
        grid: [u64; 3],
        build: impl Fn(&'a Variant) -> Result<T>,
    ) -> Result<(T, Option<Refusal>)> {
        if parts.count <= 1 {
            return Ok((build(self)?, None));
        }
        let refusal = match self.split(parts, grid)?.map(&build) {
            Ok(Err(error)) if error.kind() == ErrorKind::Limit => Refusal::Resources,
            Ok(built) => return Ok((built?, None)),
            Err(refusal) => refusal,
        };
        Ok((build(self)?, Some(refusal)))
    }

    pub(crate) fn has_dots(&self) -> bool {
        self.kernel.insts.iter().any(|(_, inst)| matches!(inst.op, Op::Dot(_)))
    }

    fn with_split(&self, splits: &Splits, slices: usize) -> Result<Variant> {
        let batch = merge::batch(splits.state_bytes, slices, self.options.warps, self.has_dots());
        let Split { kernel, state } = splits.source.split(Merging { slices, batch })?;
        dump(&kernel, "split");
        let mut variant = self.with_kernel(kernel);
        split::add_facts(&mut variant.facts, &state);
        Ok(Variant { split_state: Some(state), ..variant })
    }

    /// Adds the facts that are known only once a kernel is traced: whether the tiles that take an
    /// axis whole are that axis's padded size (`snug`), and how large its grid is.
    pub(crate) fn fitted(mut self, dims: &[usize], grid: [u64; 3]) -> Variant {
        self.facts.grid = GridFacts::of(grid, &self.options);
        if self.is_snug(dims) {
            self.facts = self.facts.with_snug(&self.kernel.limits);
        }
        self
    }

    /// The extent of a list is only that of its longest member.
    #[inline]
    fn is_snug(&self, dims: &[usize]) -> bool {
        self.facts.lists.is_none() && Facts::are_snug(&self.kernel.limits, dims)
    }

    /// As [`Variant::fitted`], for one that serves many launches.
    #[inline]
    pub(crate) fn fitting(&self, dims: &[usize], grid: [u64; 3]) -> &Variant {
        let GridFacts { is_folded, is_huge, is_crowded, odd_axis } =
            GridFacts::of(grid, &self.options);
        let facts = [self.is_snug(dims), is_folded, is_huge, is_crowded];
        let first = odd_axis.map_or(0, |axis| axis + 1);
        let bits = facts.into_iter().fold(first, |bits, fact| bits << 1 | usize::from(fact));
        let Some(slot) = bits.checked_sub(1) else { return self };
        let fit = || Box::new(self.with_kernel(self.kernel.clone()).fitted(dims, grid));
        self.fitted[slot].get_or_init(fit)
    }

    /// Notes the `const` parameters that it was traced with.
    pub(crate) fn traced_for(mut self, request: &Request) -> Variant {
        for &(name, generic) in &request.generics {
            if let Generic::Const(value) = generic {
                self.constants.push((name, value));
            }
        }
        self
    }

    /// The value of each `const` parameter, then those of the knobs.
    pub(crate) fn settings(&self) -> Vec<(&'static str, usize)> {
        self.constants.iter().copied().chain(knobs::settings(&self.options)).collect()
    }

    /// Checks a launch's extents, and gives its grid: `given`, or else what the body says. An empty
    /// grid is `None`.
    #[inline]
    pub(crate) fn grid(
        &self,
        given: Option<[usize; 3]>,
        dims: &[usize],
    ) -> Result<Option<[u64; 3]>> {
        let kernel = &self.kernel;
        let sized = |axis: Option<tile_ir::GridAxis>| {
            axis.map_or(1, |axis| dims[axis.dim.index()].div_ceil(axis.tile))
        };
        let grid = given.unwrap_or_else(|| kernel.grid.map(sized));
        if grid.contains(&0) {
            return Ok(None);
        }
        if let Some(limit) = kernel.limits.iter().find(|limit| dims[limit.dim.index()] > limit.max)
        {
            let place = kernel.place(limit.loc).map(|place| place + ": ").unwrap_or_default();
            fail!(
                Limit,
                "{place}`{}` is {}, but the kernel takes it whole in a tile of {}: make the tile \
                 larger, or loop over the axis with `tiles`",
                kernel.signature.dims[limit.dim],
                dims[limit.dim.index()],
                limit.max
            );
        }
        let grid = grid.map(|programs| programs as u64);
        if grid.into_iter().fold(1, u64::saturating_mul) > MAX_PROGRAMS {
            fail!(Limit, "the grid {grid:?} has more than 2^62 programs: use larger tiles");
        }
        Ok(Some(grid))
    }

    /// Its program, if an attempt to build one has settled that.
    #[inline]
    pub(crate) fn built(&self) -> Option<Result<&Program>> {
        self.program.get().map(|program| program.as_ref().map_err(Error::clone))
    }

    /// Builds its program, unless another thread has or the disk cache holds it, in which cases
    /// `report` is not called. Every call must be for one device.
    pub(crate) fn build(
        &self,
        stream: &Stream,
        spills: Spills,
        report: impl FnOnce(),
    ) -> Result<&Program> {
        let _building = lock(&self.building);
        if let Some(program) = self.built() {
            return program;
        }
        let (engine, name) = (&stream.engine, &self.kernel.signature.name);
        let is_cached = engine.target().is_some() && !environment::dumps(name);
        let key = || (&self.kernel, &self.facts, &self.options, stream.toolchain());
        let slot = is_cached.then(|| Slot::of(("code", key()))).flatten();
        let program = slot.as_ref().and_then(|slot| self.reload(slot, engine)).map(Ok);
        let program = program.unwrap_or_else(|| {
            let program =
                self.optimize().and_then(|optimized| self.compile(optimized, engine, slot, spills));
            report();
            program
        });
        match program {
            // These say nothing about the kernel, so the next launch tries again.
            Err(error) if error.is_about_the_device() || error == Spills::refusal() => Err(error),
            program => self.program.get_or_init(|| program).as_ref().map_err(Error::clone),
        }
    }

    pub(crate) fn optimize(&self) -> Result<Optimized> {
        let mut optimized = self.lower()?;
        if self.split_state.is_some() {
            return Ok(optimized);
        }
        optimized.kernel = tile_ir::optimize(&optimized.kernel)?;
        dump(&optimized.kernel, "optimize");
        Ok(optimized)
    }

    /// Only the pass that no device can do without.
    pub(crate) fn lower(&self) -> Result<Optimized> {
        let Some((kernel, log)) = tile_ir::debug::lower(&self.kernel)? else {
            let split_state = self.split_state.clone();
            return Ok(Optimized { kernel: self.kernel.clone(), log: None, split_state });
        };
        dump(&kernel, "debug");
        Ok(Optimized { kernel, log: Some(log), split_state: None })
    }

    /// Its facts, with those of the log if there is one.
    pub(crate) fn all_facts(&self, optimized: &Optimized) -> Facts {
        let mut facts = self.facts.clone();
        if let Some(log) = &optimized.log {
            facts.tensors.push(Tensor::log(log, 0).facts());
        }
        facts
    }

    pub(crate) fn generate(&self, optimized: &Optimized, target: Target) -> Result<Output> {
        let facts = self.all_facts(optimized);
        let (kernel, name) = (&optimized.kernel, &self.kernel.signature.name);
        let mut after_pass = |pass: &'static str, ir: &dyn Display| dump_as(name, ir, pass);
        let output = tile_codegen::compile(kernel, &facts, &self.options, target, &mut after_pass)?;
        if environment::dumps(name) {
            eprintln!("// `{name}` as PTX\n{}", output.ptx);
        }
        Ok(output)
    }

    /// Makes a program, past the disk cache.
    pub(crate) fn load(&self, optimized: Optimized, engine: &Engine) -> Result<Program> {
        self.compile(optimized, engine, None, Spills::Accepted)
    }

    fn compile(
        &self,
        optimized: Optimized,
        engine: &Engine,
        slot: Option<Slot>,
        spills: Spills,
    ) -> Result<Program> {
        let Some(target) = engine.target() else {
            let code = match engine {
                #[cfg(feature = "mlir")]
                Engine::Cpu { is_reference: false, .. } => {
                    CpuCode::compiled(&optimized.kernel, &self.all_facts(&optimized))?
                }
                _ => CpuCode::interpreted(&optimized.kernel)?,
            };
            return Ok(Program { log: optimized.log, split_state: None, code: Code::Cpu(code) });
        };
        let output = self.generate(&optimized, target)?;
        if output.spills_badly && spills == Spills::Refused {
            return Err(Spills::refusal());
        }
        let program = Program::assemble(optimized, output, engine)?;
        if let Some((slot, output)) = slot.zip(program.output())
            && let Some(content) = stored::encode(output)
        {
            slot.write(&content);
        }
        Ok(program)
    }

    /// The program in the disk cache. One that does not load is compiled again.
    fn reload(&self, slot: &Slot, engine: &Engine) -> Option<Program> {
        let output = stored::decode(&slot.read()?)?;
        Program::assemble(self.lower().ok()?, output, engine).ok()
    }
}

impl Program {
    /// Loads generated code on a GPU or a simulator.
    fn assemble(lowered: Optimized, output: Output, engine: &Engine) -> Result<Program> {
        let Optimized { kernel, log, split_state } = lowered;
        if let Engine::Cuda(owner) = engine {
            let function = Function::load(owner.0.context, &output)?;
            return Ok(Program { log, split_state, code: Code::Cuda { output, function } });
        }
        let module = tile_sim::Module::parse(&output.ptx_with_lines).map_err(|error| {
            ErrorKind::Internal.error(error).within("the simulator refuses the PTX")
        })?;
        let tensors = kernel.signature.tensors.iter();
        let tensor_names = tensors.map(|(_, tensor)| tensor.name.clone()).collect();
        Ok(Program { log, split_state, code: Code::Sim { output, module, tensor_names } })
    }
}

fn dump(kernel: &Kernel, pass: &str) {
    dump_as(&kernel.signature.name, kernel, pass);
}

fn dump_as(name: &str, ir: &dyn Display, pass: &str) {
    if environment::dumps(name) {
        eprintln!("// `{name}` after {pass}\n{ir}");
    }
}

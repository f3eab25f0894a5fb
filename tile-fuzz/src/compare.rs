//! Runs one case every way, and says where the results first part.

use crate::case::{Buffer, Case, Tolerance, free_file};
use crate::{Neighbour, Recipe, Scale, coverage};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::Command;
use tile_codegen::{Options, Output, Target};
use tile_ir::interpret::{Checks, Interpreter, Launch, TensorArg};
use tile_ir::*;
use tile_runtime::{ErrorKind, raw};

/// How often a stress case runs again on a GPU, beside its [`Neighbour`].
const STRESS_ROUNDS: usize = 12;

/// What the optimised interpreter is compared with.
#[derive(Clone, Debug)]
pub enum Device {
    /// Nothing more: only the IR and its passes are tested.
    None,
    /// The simulator of each case's own target, or of the nearest older one that it models.
    AnySimulator,
    /// One device for all cases.
    Fixed(tile_runtime::Device),
}

impl Device {
    /// `sim`, or any name that `TILE_DEVICE` takes. `cpu` is the interpreter unless the feature `mlir` is on.
    pub fn open(name: &str) -> tile_runtime::Result<Device> {
        Ok(match name {
            "interpreter" => Device::None,
            "cpu" if !cfg!(feature = "mlir") => Device::None,
            "sim" => Device::AnySimulator,
            _ => Device::Fixed(tile_runtime::Device::open(name)?),
        })
    }

    /// Whether it tests the code generator for GPUs.
    pub fn runs_ptx(&self) -> bool {
        match self {
            Device::None => false,
            Device::AnySimulator => true,
            Device::Fixed(device) => device.target().is_some(),
        }
    }
}

/// The step at which a case failed. Shrinking keeps it the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The program is ill-typed or has a race.
    Generate,
    /// Printing and parsing changed it.
    Text,
    /// `simplify` failed or changed a result.
    Simplify,
    /// `optimize` failed or changed a result that it must keep.
    Optimize,
    /// The code generator or the driver gave an error.
    Compile,
    /// The device reported a fault while running.
    Fault,
    /// The device gave other results.
    Results,
    /// ptxas refused the code.
    Assemble,
    /// Something panicked, died or never ended.
    Crash,
}

impl Stage {
    pub(crate) const ALL: [Stage; 9] = {
        use Stage::*;
        [Generate, Text, Simplify, Optimize, Compile, Fault, Results, Assemble, Crash]
    };
}

/// How a case went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// All agree. It holds the names of the operations and lowering paths that were reached.
    Agreed(Vec<String>),
    /// It is too large for the device, in the resource that the text names.
    Limit(String),
    /// A fault in Tile.
    Failed(Stage, String),
}

/// The checks to apply to each case.
#[derive(Clone, Debug)]
pub struct Tester {
    /// Where to run the code.
    pub device: Device,
    /// A folder to which each case's PTX is written.
    pub ptx_dir: Option<PathBuf>,
    /// A ptxas that must accept that PTX.
    pub ptxas: Option<PathBuf>,
}

/// The bits of each buffer's elements.
type Memory = Vec<Vec<u64>>;

fn at<E: ToString>(stage: Stage) -> impl Fn(E) -> Outcome {
    move |error| Outcome::Failed(stage, error.to_string())
}

impl Tester {
    /// Compares with a device, and does nothing with the PTX.
    pub fn new(device: Device) -> Tester {
        Tester { device, ptx_dir: None, ptxas: None }
    }

    /// Builds and tests a case, in this process.
    pub fn test(&self, recipe: &Recipe) -> Outcome {
        let run = || self.check(&recipe.build().map_err(at(Stage::Generate))?, recipe.scale);
        match catch_unwind(AssertUnwindSafe(run)) {
            Ok(outcome) => outcome.map_or_else(|outcome| outcome, Outcome::Agreed),
            Err(panic) => {
                let text = panic
                    .downcast_ref::<String>()
                    .map(String::as_str)
                    .or(panic.downcast_ref::<&str>().copied());
                Outcome::Failed(Stage::Crash, format!("panic: {}", text.unwrap_or("no message")))
            }
        }
    }

    /// Checks the text form and the optimiser. Gives the optimised kernel and its results.
    fn check_passes(case: &Case) -> Result<(Kernel, Memory), Outcome> {
        let kernel = &case.kernel;
        let plain = interpret(case, kernel, true).map_err(at(Stage::Generate))?;
        let text = kernel.with_locations().to_string();
        if parse(&text).map_err(at(Stage::Text))?.with_locations().to_string() != text {
            return Err(at(Stage::Text)("the parsed kernel prints differently"));
        }

        let simplified = simplify(kernel).map_err(at(Stage::Simplify))?;
        let results = interpret(case, &simplified, false).map_err(at(Stage::Simplify))?;
        case.compare(&plain, &results, true).map_err(at(Stage::Simplify))?;

        let optimized = optimize(kernel).map_err(at(Stage::Optimize))?;
        let reference = interpret(case, &optimized, false).map_err(at(Stage::Optimize))?;
        if !may_contract(kernel) {
            case.compare(&plain, &reference, !kernel.fast_math).map_err(at(Stage::Optimize))?;
        }
        Ok((optimized, reference))
    }

    fn check(&self, case: &Case, scale: Scale) -> Result<Vec<String>, Outcome> {
        let kernel = &case.kernel;
        let (optimized, reference) = match scale {
            Scale::Small => Tester::check_passes(case)?,
            Scale::Stress => {
                let optimized = optimize(kernel).map_err(at(Stage::Optimize))?;
                let reference = interpret(case, &optimized, false).map_err(at(Stage::Optimize))?;
                (optimized, reference)
            }
        };
        let mut reached = coverage::operations(&optimized);
        reached.extend(coverage::features(case));
        let device = match &self.device {
            Device::None => return Ok(reached),
            Device::AnySimulator => {
                tile_runtime::Device::sim(case.target).map_err(at(Stage::Compile))?
            }
            Device::Fixed(device) => device.clone(),
        };
        let failed = |error: tile_runtime::Error| match error.kind() {
            ErrorKind::Limit => Outcome::Limit(error.to_string()),
            ErrorKind::Fault => at(Stage::Fault)(error),
            _ => at(Stage::Compile)(error),
        };
        let inputs = case.bytes();
        let mut loaded = load(case, &device, &inputs).map_err(failed)?;
        let mut results = inputs.clone();
        if let Some(output) = loaded.run(&mut results, || Ok(())).map_err(failed)?.output {
            self.assemble(&kernel.signature.name, &output).map_err(at(Stage::Assemble))?;
            reached.extend(coverage::paths(&output.paths));
        }
        case.compare(&reference, &case.memory(&results), false).map_err(at(Stage::Results))?;

        if scale == Scale::Stress && device.is_gpu() {
            let (mut neighbour, mut again) = (Neighbour::new(&device).map_err(failed)?, Vec::new());
            for round in 0..STRESS_ROUNDS {
                again.clone_from(&inputs);
                loaded.run(&mut again, || neighbour.disturb(round)).map_err(failed)?;
                if again != results {
                    case.compare(&reference, &case.memory(&again), false)
                        .map_err(|text| at(Stage::Results)(format!("in round {round}, {text}")))?;
                }
            }
        }
        Ok(reached)
    }

    fn assemble(&self, name: &str, output: &Output) -> Result<(), String> {
        if let Some(dir) = &self.ptx_dir {
            let path = dir.join(format!("{name}.ptx"));
            std::fs::write(&path, &output.ptx_with_lines)
                .map_err(|error| format!("{}: {error}", path.display()))?;
        }
        let Some(ptxas) = &self.ptxas else { return Ok(()) };
        let failed = |error: std::io::Error| format!("{}: {error}", ptxas.display());
        let dir = tempfile::tempdir().map_err(failed)?;
        let source = dir.path().join("case.ptx");
        std::fs::write(&source, &output.ptx).map_err(failed)?;
        // Hopper's own instructions need `sm_90a`, so the text knows better than the device.
        let target = output.ptx.lines().find_map(|line| line.strip_prefix(".target "));
        let target = target.ok_or("the PTX names no target")?;
        let mut command = Command::new(ptxas);
        command
            .arg(format!("-arch={target}"))
            .arg(&source)
            .arg("-o")
            .arg(source.with_extension("cubin"));
        let ran = command.output().map_err(failed)?;
        if ran.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&ran.stderr).into()) }
    }
}

/// Whether `optimize` may turn a sum of any values into an `Fma`, which rounds differently.
fn may_contract(kernel: &Kernel) -> bool {
    fn is_product(kernel: &Kernel, value: Value) -> bool {
        kernel.def(value).is_some_and(|inst| match inst.op {
            Op::Broadcast(_) => is_product(kernel, inst.args[0]),
            _ => inst.op == Op::Binary(BinaryOp::Mul),
        })
    }
    kernel.insts.iter().any(|(_, inst)| {
        matches!(inst.op, Op::Binary(BinaryOp::Add | BinaryOp::Sub))
            && inst.loc.file == free_file()
            && kernel.elem(inst.results[0]) >= ElemType::F32
            && inst.args.iter().any(|&arg| is_product(kernel, arg))
    })
}

impl Case {
    fn widths(&self) -> impl Iterator<Item = usize> {
        self.kernel.signature.tensors.iter().map(|(_, tensor)| tensor.elem.bytes())
    }

    /// Each allocation before the launch.
    fn bytes(&self) -> Vec<Vec<u8>> {
        let pack = |(buffer, width): (&Buffer, usize)| {
            let mut bytes = vec![0; (buffer.bits.len() + buffer.gap.len()) * width];
            for (at, bits) in buffer.positions().zip(&buffer.bits) {
                bytes[at * width..][..width].copy_from_slice(&bits.to_le_bytes()[..width]);
            }
            bytes
        };
        self.buffers.iter().zip(self.widths()).map(pack).collect()
    }

    fn memory(&self, allocations: &[Vec<u8>]) -> Memory {
        let unpack = |((buffer, width), bytes): ((&Buffer, usize), &Vec<u8>)| {
            let element = |at: usize| {
                bytes[at * width..][..width]
                    .iter()
                    .rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
            };
            buffer.positions().map(element).collect()
        };
        self.buffers.iter().zip(self.widths()).zip(allocations).map(unpack).collect()
    }

    /// Compares whole buffers, guard bands too.
    fn compare(&self, want: &Memory, got: &Memory, exact: bool) -> Result<(), String> {
        for (id, TensorParam { name, elem, .. }) in self.kernel.signature.tensors.iter() {
            let (buffer, want, got) =
                (&self.buffers[id.index()], &want[id.index()], &got[id.index()]);
            let tolerance = if exact { Tolerance::Exact } else { buffer.tolerance };
            let pair = |at: usize| [want[at], got[at]].map(|bits| Constant { elem: *elem, bits });
            let mut wrong = (0..want.len())
                .filter(|&at| want[at] != got[at] && !tolerance.accepts(pair(at)[0], pair(at)[1]));
            if let Some(at) = wrong.next() {
                let ([want, got], count) = (pair(at), 1 + wrong.count());
                let (offset, before) = (
                    at as i64 - buffer.offset as i64,
                    Constant { elem: *elem, bits: buffer.bits[at] },
                );
                return Err(format!(
                    "{count} elements of `{name}` differ, the first at offset {offset}: want {want} ({:#x}), got {got} ({:#x}), was {before}",
                    want.bits, got.bits
                ));
            }
        }
        Ok(())
    }
}

/// Runs a form of the case's kernel. With `checked`, a race is an error.
fn interpret(case: &Case, kernel: &Kernel, checked: bool) -> Result<Memory> {
    let mut buffers = case.bytes();
    let mut tensors = Vec::new();
    for (at, width) in case.widths().enumerate() {
        let (buffer, shape) = (&case.buffers[at], case.shape(TensorId::new(at)));
        let reaches =
            || shape.iter().zip(&buffer.strides).map(|(&side, stride)| (side as i64 - 1) * stride);
        let ends = [i64::min, i64::max]
            .map(|end| buffer.offset as i64 + reaches().map(|reach| end(reach, 0)).sum::<i64>());
        assert!(
            shape.contains(&0)
                || ends.iter().all(|&end| (end as usize) < buffers[at].len() / width),
            "a view leaves its buffer"
        );
        let strides = std::array::from_fn(|axis| buffer.strides.get(axis).copied().unwrap_or(0));
        tensors.push(TensorArg {
            address: buffers[at].as_mut_ptr().wrapping_add(buffer.offset * width),
            strides,
        });
    }
    let scalars: Vec<u64> = case.scalars.iter().map(|scalar| scalar.bits).collect();
    let launch = Launch {
        grid: case.grid,
        programs: None,
        extents: &case.extents,
        scalars: &scalars,
        tensors: &tensors,
    };
    let interpreter = Interpreter::new(kernel)?;
    // SAFETY: each tensor lies within a buffer of its own, as asserted above. The interpreter refuses one
    // that the allocator did not align.
    unsafe {
        if checked {
            interpreter.check(&launch, Checks::default())
        } else {
            interpreter.run(&launch)
        }
    }?;
    Ok(case.memory(&buffers))
}

fn load<'a>(
    case: &Case,
    device: &'a tile_runtime::Device,
    buffers: &[Vec<u8>],
) -> tile_runtime::Result<raw::Loaded<'a>> {
    let view = |(at, buffer): (usize, &Buffer)| raw::View {
        buffer: at,
        offset: buffer.offset,
        strides: buffer.strides.clone(),
    };
    // Hopper has every instruction that the later targets' code uses.
    let stands_in = device.target() == Some(Target::Sm90) && case.target > Target::Sm90;
    let launch = raw::Launch {
        options: Options { code_for: stands_in.then_some(case.target), ..case.options },
        splits: case.splits,
        grid: Some(case.grid.map(|side| side as usize)),
        extents: case.extents.iter().map(|&extent| extent as usize).collect(),
        scalars: case.scalars.iter().map(|scalar| scalar.bits).collect(),
        tensors: case.buffers.iter().enumerate().map(view).collect(),
        ..raw::Launch::default()
    };
    let kernel = match device.target() {
        Some(_) => &case.kernel,
        None => &without_inline_ptx(&case.kernel),
    };
    Ok(raw::load(device, kernel, &launch, buffers)?.expect("no case has an empty grid"))
}

/// The CPU would leave a kernel with inline PTX to the interpreter, and so compare that with itself.
fn without_inline_ptx(kernel: &Kernel) -> Kernel {
    let mut plain = kernel.clone();
    for (id, inst) in kernel.insts.iter() {
        if let Op::InlinePtx { .. } = inst.op {
            plain.insts[id].op = Op::Map;
        }
    }
    plain
}

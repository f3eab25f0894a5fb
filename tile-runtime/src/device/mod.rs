//! Naming, finding and opening devices. Opening one twice gives the same device.

pub(crate) mod capture;
pub(crate) mod gpu_info;
pub(crate) mod peak;
#[cfg(feature = "mlir")]
pub(crate) mod processor;
pub(crate) mod stream;

use crate::cuda::{Context, gpu_is_present};
use crate::device::stream::{Engine, SimSettings};
use crate::error::fail;
use crate::message;
use crate::{Checks, Result, Stream, environment, lock};
use std::fmt;
use std::io::Write;
use std::ops::Deref;
use std::sync::{Mutex, Once};
use tile_codegen::Target;

/// Where arrays live and kernels run: a GPU, the CPU, or a simulated GPU.
///
/// A device dereferences to its default [`Stream`], so `dev.upload(..)` and `.launch(&dev)` use that
/// stream. It is cheap to clone, and threads can share it. It prints as its name and model.
#[derive(Clone)]
pub struct Device(pub(crate) Stream);

/// Which device something is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum DeviceId {
    Cpu,
    Interpreter,
    Sim(Target),
    Cuda(usize),
}

impl DeviceId {
    /// Whether it runs no PTX, so that warps, stages and alignment mean nothing to it.
    #[inline]
    pub(crate) fn is_cpu(self) -> bool {
        matches!(self, DeviceId::Cpu | DeviceId::Interpreter)
    }

    /// Whether it compiles kernels to the host's machine code.
    #[inline]
    pub(crate) fn is_native(self) -> bool {
        cfg!(feature = "mlir") && self == DeviceId::Cpu
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            DeviceId::Cpu => f.write_str("cpu"),
            DeviceId::Interpreter => f.write_str("interpreter"),
            DeviceId::Sim(target) => write!(f, "sim:{target}"),
            DeviceId::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

impl Device {
    /// The device that `TILE_DEVICE` names, or an error if that cannot be opened. Without the
    /// variable: the first GPU, or else the CPU. If a GPU is present but unusable, a warning says why.
    pub fn best() -> Result<Device> {
        if let Some(named) = Device::from_environment() {
            return named;
        }
        Device::cuda(0).or_else(|error| {
            static SAID: Once = Once::new();
            SAID.call_once(|| {
                if gpu_is_present() {
                    message::warn(format_args!(
                        "running on the CPU, because the GPU is unusable: {error}"
                    ));
                }
            });
            Device::cpu()
        })
    }

    /// The devices that a test should run on: the CPU, simulators of sm_80 and sm_90, and the first
    /// GPU. With no GPU it says once, on standard error, that the GPU was skipped. With `TILE_DEVICE`
    /// set it gives that device alone, or an error.
    pub fn for_tests() -> Result<Vec<Device>> {
        if let Some(named) = Device::from_environment() {
            return Ok(vec![named?]);
        }
        let mut devices =
            vec![Device::cpu()?, Device::sim(Target::Sm80)?, Device::sim(Target::Sm90)?];
        match Device::cuda(0) {
            Ok(gpu) => devices.push(gpu),
            Err(error) => {
                static SAID: Once = Once::new();
                // The test harness would swallow `eprintln!`.
                SAID.call_once(|| drop(writeln!(std::io::stderr(), "GPU tests skipped: {error}")));
            }
        }
        Ok(devices)
    }

    fn from_environment() -> Option<Result<Device>> {
        let name = environment::device()?;
        Some(Device::open(&name).map_err(|error| error.within("TILE_DEVICE")))
    }

    /// The device of this name: `cpu`, `interpreter`, `cuda:N` or `sim:sm_XX`. `cuda` means `cuda:0`.
    pub fn open(name: &str) -> Result<Device> {
        let simulated = |target: &&Target| DeviceId::Sim(**target).to_string() == name;
        if name == "cpu" {
            Device::cpu()
        } else if name == "interpreter" {
            Device::interpreter()
        } else if name == "cuda" {
            Device::cuda(0)
        } else if let Some(Ok(ordinal)) = name.strip_prefix("cuda:").map(str::parse) {
            Device::cuda(ordinal)
        } else if let Some(&target) = Target::ALL.iter().find(simulated) {
            Device::sim(target)
        } else {
            let targets = Target::ALL.iter().map(ToString::to_string);
            let targets = Vec::from_iter(targets).join(", ");
            fail!(
                Device,
                "unknown device `{name}`: expected `cpu`, `interpreter`, `cuda:N`, or `sim:` and \
                 one of {targets}"
            )
        }
    }

    /// All cores of the host. With the feature `mlir` they run machine code, and without it the
    /// reference interpreter. It fails only if `TILE_CHECK` or `TILE_VECTOR_BITS` is malformed.
    pub fn cpu() -> Result<Device> {
        #[cfg(feature = "mlir")]
        processor::host()?;
        Device::on_host(false)
    }

    /// The reference interpreter on all cores, with or without the feature `mlir`. It fails only if
    /// `TILE_CHECK` is malformed.
    pub fn interpreter() -> Result<Device> {
        Device::on_host(true)
    }

    fn on_host(is_reference: bool) -> Result<Device> {
        Ok(Device(Stream { engine: Engine::Cpu { checks: environment::checks()?, is_reference } }))
    }

    /// The PTX simulator, with the limits of a target. It fails only if `TILE_STEP_LIMIT` is malformed.
    pub fn sim(target: Target) -> Result<Device> {
        let step_limit = environment::step_limit()?.unwrap_or(tile_sim::Launch::DEFAULT_STEP_LIMIT);
        let settings = SimSettings { target, step_limit, duplicate_stores: false };
        Ok(Device(Stream { engine: Engine::Sim(settings) }))
    }

    /// An NVIDIA GPU, counted from 0.
    pub fn cuda(ordinal: usize) -> Result<Device> {
        static OPEN: Mutex<Vec<Device>> = Mutex::new(Vec::new());
        let (mut open, id) = (lock(&OPEN), DeviceId::Cuda(ordinal));
        if let Some(device) = open.iter().find(|device| device.id() == id) {
            return Ok(device.clone());
        }
        let context = Context::open(ordinal)
            .map_err(|error| error.within(format_args!("cannot open {id}")))?;
        let device = Device(Stream::on_gpu(Box::leak(Box::new(context)))?);
        open.push(device.clone());
        Ok(device)
    }

    /// The name that [`Device::open`] and `TILE_DEVICE` take.
    pub fn name(&self) -> String {
        self.id().to_string()
    }

    /// Whether it is a real GPU.
    pub fn is_gpu(&self) -> bool {
        matches!(self.id(), DeviceId::Cuda(_))
    }

    /// Whether it is a simulated GPU.
    pub fn is_sim(&self) -> bool {
        matches!(self.id(), DeviceId::Sim(_))
    }

    /// A new stream, whose work may overlap that of the others.
    pub fn stream(&self) -> Result<Stream> {
        match self.queue() {
            Some(queue) => Stream::on_gpu(queue.context),
            None => Ok(self.0.clone()),
        }
    }

    /// Waits for the work on all of its streams.
    pub fn synchronize(&self) -> Result<()> {
        capture::refuse_in_capture("waiting for a device")?;
        self.queue().map_or(Ok(()), |queue| queue.context.synchronize())
    }

    /// The same device, on which launches through this handle run in the checking mode. Only `cpu`
    /// and `interpreter` have one, which interprets: any other device is given back as it is.
    #[must_use]
    pub fn with_checks(mut self, wanted: Checks) -> Device {
        if let Engine::Cpu { checks, .. } = &mut self.0.engine {
            *checks = Some(wanted);
        }
        self
    }

    /// The same device, on which a launch through this handle fails once a program has run this many
    /// warp instructions. Only the simulator counts them: any other device is given back as it is.
    #[must_use]
    pub fn with_step_limit(mut self, steps: u64) -> Device {
        if let Engine::Sim(settings) = &mut self.0.engine {
            settings.step_limit = steps;
        }
        self
    }

    /// The same device, on which a store through this handle may name one element twice. The
    /// simulator otherwise reports that as a race: any other device is given back as it is.
    #[must_use]
    pub fn with_duplicate_stores(mut self) -> Device {
        if let Engine::Sim(settings) = &mut self.0.engine {
            settings.duplicate_stores = true;
        }
        self
    }
}

/// Two are equal if they hold the same arrays.
impl PartialEq for Device {
    fn eq(&self, other: &Device) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Device {}

impl std::hash::Hash for Device {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl Deref for Device {
    type Target = Stream;
    fn deref(&self) -> &Stream {
        &self.0
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.queue().map(|queue| queue.context) {
            Some(gpu) => write!(f, "{} ({}, {})", self.id(), gpu.model, gpu.target),
            None => write!(f, "{}", self.id()),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Device({self})")
    }
}

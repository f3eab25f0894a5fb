//! What calling a kernel gives, and all that can be done with it.

#[cfg(feature = "python")]
mod fresh;
pub(crate) mod graph;
pub mod raw;
pub(crate) mod recent;
pub mod testing;

use crate::backend::execute::{Extras, Job};
use crate::backend::operands::Operands;
use crate::device::capture;
use crate::device::stream::Engine;
use crate::error::fail;
use crate::interop::cudarc;
use crate::kernel::bind::{Bound, name_of};
use crate::kernel::cache;
use crate::kernel::call;
use crate::kernel::definition::{Config, Definition, Instance, ShowConfig, Sizes};
use crate::kernel::space::with_splits;
use crate::knobs::{Knob, Knobs};
use crate::launch::recent::Given;
use crate::memory::claim::Claim;
use crate::profile::{self, Subject};
use crate::tensor::argument::Value;
use crate::tune;
use crate::{Arg, Compiled, Error, Export, Result, Stream, Sweep, Target};
use smallvec::SmallVec;
use std::fmt;
use std::marker::PhantomData;
use tile_sim::Counters;

/// A kernel and its arguments, which it borrows for `'a`. `C` is the kernel's `Config`.
///
/// A method that fails with anything but an assertion or a fault has left the arguments untouched.
#[must_use = "a kernel does nothing until it is launched"]
pub struct Launch<'a, C> {
    pub(crate) call: Call<'a>,
    config: PhantomData<C>,
}

/// The part that does not depend on `C`, so that a user's crate compiles little for each kernel.
pub(crate) struct Call<'a> {
    pub(crate) instance: Instance,
    pub(crate) args: SmallVec<[Arg<'a>; 16]>,
    pub(crate) pinned: Option<Sizes>,
}

/// A method for each knob, such as [`Launch::warps`].
macro_rules! pinning_methods {
    ($(#[$doc:meta] $name:ident: $ty:ty $(=> $option:ident)? $(, if $is_valid:expr, $words:literal)?;)*) => {$(
        #[doc = concat!(
            "Pins the configuration given so far, or else the default one, with this value for `",
            stringify!($name),
            "`.\n\n",
        )]
        #[$doc]
        pub fn $name(self, $name: $ty) -> Self {
            self.pin(|knobs| knobs.$name = $name.pinned())
        }
    )*};
}

impl<'a, C: Config> Launch<'a, C> {
    /// The arguments are in the order of the instance's parameters, and have their kinds and ranks.
    /// The instance traces a kernel with the signature that it is asked for.
    #[doc(hidden)]
    #[inline]
    pub fn new(instance: Instance, args: &[Arg<'a>]) -> Self {
        let call = Call { instance, args: SmallVec::from_slice(args), pinned: None };
        Launch { call, config: PhantomData }
    }

    /// Fills the list at this position among the arguments. The members are tensors of its element
    /// type, and are outputs if it is mutable.
    #[doc(hidden)]
    pub fn with_members(
        mut self,
        position: usize,
        members: &mut dyn Iterator<Item = Arg<'a>>,
    ) -> Self {
        self.call.add_members(position, members);
        self
    }

    /// Pins a configuration, so that nothing is tuned. It need not be among the candidates.
    #[inline]
    pub fn config(mut self, config: C) -> Self {
        self.call.pinned = Some(config.to_sizes());
        self
    }

    tile_macros::with_knobs!(pinning_methods);

    fn pin(mut self, change: impl FnOnce(&mut Knobs)) -> Self {
        let config = self.call.pinned.get_or_insert_with(|| C::default().to_sizes());
        let mut knobs = Knobs::of(config);
        change(&mut knobs);
        knobs.store(config);
        self
    }

    /// Runs the kernel on a device or one of its streams. The first launch compiles it, and the first
    /// for each key tunes it.
    ///
    /// On a GPU this returns once the work is queued, unless the kernel prints or asserts.
    #[inline]
    pub fn launch(self, stream: &Stream) -> Result<()> {
        self.call.launch(stream, &mut Extras::default())
    }

    /// Does all that [`launch`](Self::launch) does but run the kernel: tunes it, compiles it and loads
    /// it. Gives the configuration that a launch would use, with its count of `splits` if it splits.
    pub fn prepare(self, stream: &Stream) -> Result<C> {
        Ok(C::from_sizes(&self.call.prepare(stream)?))
    }

    /// Times every configuration, a sample of a huge space, or only the pinned one. It leaves the
    /// arguments as they were, and does not change the tuner's choice.
    pub fn sweep(self, stream: &Stream) -> Result<Sweep<C>> {
        let call = &self.call;
        call.bound(Some(stream), |bound| tune::sweep(bound, stream, call.pinned.as_deref()))
    }

    /// Compiles the kernel for a GPU that need not be here, from arguments that may be placeholders.
    /// It uses the pinned configuration, or else the first that `keep` accepts and that fits.
    pub fn compile(self, target: Target) -> Result<Compiled> {
        self.call.compile(target)
    }

    /// Compiles as [`compile`](Self::compile) does, for a C program to launch on arguments like these.
    /// `name` goes into the names of the files and functions. To export a tuned kernel, pin what
    /// [`prepare`](Self::prepare) gives.
    pub fn export(self, name: &str, target: Target) -> Result<Export> {
        self.call.export(name, target)
    }

    /// Launches on a simulator, and gives what that counted. It is an error on any other device.
    pub fn simulate(self, stream: &Stream) -> Result<Counters> {
        self.call.simulate(stream)
    }
}

impl<'a> Call<'a> {
    fn add_members(&mut self, position: usize, members: &mut dyn Iterator<Item = Arg<'a>>) {
        let start = self.args.len();
        self.args.extend(members);
        let end = self.args.len();
        if let Value::List(list) = &mut self.args[position].0 {
            (list.start, list.end) = (start, end);
        }
    }

    /// Checks the arguments, and does something with them. An error names the kernel.
    #[inline]
    pub(crate) fn bound<T>(
        &self,
        stream: Option<&Stream>,
        then: impl FnOnce(&Bound) -> Result<T>,
    ) -> Result<T> {
        let bind = |args: &[Arg]| {
            match &Bound::new(&self.instance, args, stream.map(Stream::id)) {
                Ok(bound) => then(bound),
                Err(error) => Err(error.clone()),
            }
            .map_err(|error| self.blame(error))
        };
        if self.has_slices() { self.with_tensors(stream, bind) } else { bind(&self.args) }
    }

    #[inline]
    pub(crate) fn has_slices(&self) -> bool {
        self.args.iter().any(|arg| matches!(arg.0, Value::Lent(_)))
    }

    fn with_tensors<T>(
        &self,
        stream: Option<&Stream>,
        then: impl FnOnce(&[Arg]) -> Result<T>,
    ) -> Result<T> {
        let Definition { name, params, .. } = self.instance.definition;
        let name = |at: usize| format!("kernel `{name}`: `{}`", name_of(params, &self.args, at));
        cudarc::as_tensors(&self.args, stream, name, then)
    }

    #[cold]
    pub(crate) fn blame(&self, error: Error) -> Error {
        error.within(format_args!("kernel `{}`", self.instance.definition.name))
    }

    /// The configuration to use and its job, with the operands filled in.
    #[inline]
    pub(crate) fn select(
        &self,
        bound: &Bound,
        stream: &Stream,
        operands: &mut Operands,
    ) -> Result<(&[usize], Option<Job<'static>>)> {
        match &self.pinned {
            Some(config) => {
                Ok((config, bound.job(stream, config, &bound.evaluate(config), operands)?))
            }
            None => tune::select(bound, stream, operands),
        }
    }

    pub(crate) fn launch(&self, stream: &Stream, extras: &mut Extras) -> Result<()> {
        let (instance, args, pinned) = (&self.instance, &self.args[..], self.pinned.as_deref());
        let given =
            Given { instance, args, pinned, device: stream.id(), generation: cache::generation() };
        // SAFETY: `repeat` gives a job for this device, and the operands of these arguments.
        match given.repeat(|config, job, operands| unsafe {
            self.run(stream, config, job, operands, extras)
        }) {
            Some(ran) => ran.map_err(|error| self.blame(error)),
            None => self.launch_anew(given, stream, extras),
        }
    }

    #[inline(never)]
    fn launch_anew(&self, given: Given, stream: &Stream, extras: &mut Extras) -> Result<()> {
        if self.has_slices() {
            return self.with_tensors(Some(stream), |args| {
                let (args, pinned) = (SmallVec::from_slice(args), self.pinned.clone());
                Call { instance: self.instance, args, pinned }.launch(stream, extras)
            });
        }
        self.bound(Some(stream), |bound| {
            let mut operands = Operands::default();
            let (config, Some(job)) = self.select(bound, stream, &mut operands)? else {
                return Ok(());
            };
            // A kernel that asserts may have run without a winner, and waits in any case. Lists are
            // checked each time, since a note holds only the tensors that are parameters.
            if job.program.log.is_none() && operands.lists.is_none() {
                given.note(bound, config, job, &operands);
            }
            // SAFETY: both were selected for these arguments and this device.
            unsafe { self.run(stream, config, job, &mut operands, extras) }
        })
    }

    /// # Safety
    /// The job is for this device and these operands, which are those of the arguments.
    #[inline]
    unsafe fn run(
        &self,
        stream: &Stream,
        config: &[usize],
        job: Job<'static>,
        operands: &mut Operands,
        extras: &mut Extras,
    ) -> Result<()> {
        let buffers = self.args.iter().filter_map(Arg::buffer);
        if capture::is_capturing() {
            return graph::capture_launch(stream, job, operands, buffers);
        }
        let mut claim = Claim::default();
        claim.take(stream.queue(), buffers.map(|(buffer, writes)| (&**buffer, writes)))?;
        // SAFETY: the caller's promise, and the buffers are claimed. A cached program is never dropped.
        let run = || unsafe { job.run(stream, operands, extras) };
        let definition = self.instance.definition;
        let config = ShowConfig(definition.fields, config);
        profile::launch(
            stream,
            Subject::Kernel { name: definition.name, config: &config, grid: job.grid },
            run,
        )
    }

    pub(crate) fn prepare(&self, stream: &Stream) -> Result<Sizes> {
        self.bound(Some(stream), |bound| {
            let (config, job) = self.select(bound, stream, &mut Operands::default())?;
            Ok(job
                .filter(|job| job.parts > 1)
                .map_or(config.into(), |job| with_splits(config, job.parts as usize)))
        })
    }

    fn simulate(&self, stream: &Stream) -> Result<Counters> {
        capture::refuse_in_capture("`simulate`")?;
        if !matches!(stream.engine, Engine::Sim(_)) {
            fail!(
                Argument,
                "only a simulator counts, and this is {}: use `Device::sim`",
                stream.id()
            );
        }
        let mut extras = Extras::default();
        self.launch(stream, &mut extras)?;
        Ok(*extras.counters.unwrap_or_default())
    }

    /// The configuration to use where nothing can be timed.
    pub(crate) fn untuned(&self, bound: &Bound) -> Result<&[usize]> {
        self.pinned.as_deref().map_or_else(|| tune::first_kept(bound), Ok)
    }

    /// Builds the pinned configuration, or else the first that `keep` accepts and that is within the limits.
    pub(crate) fn first_fitting<R>(
        &self,
        bound: &Bound,
        build: impl Fn(&[usize]) -> Result<R>,
    ) -> Result<R> {
        let is_too_large =
            |built: &Result<R>| built.as_ref().is_err_and(|e| e.kind() == crate::ErrorKind::Limit);
        let first = build(self.untuned(bound)?);
        if self.pinned.is_some() || !is_too_large(&first) {
            return first;
        }
        let others = bound.definition().space()?.kept(bound).skip(1);
        others.map(|config| build(&config)).find(|built| !is_too_large(built)).unwrap_or(first)
    }

    pub(crate) fn compile(&self, target: Target) -> Result<Compiled> {
        self.bound(None, |bound| {
            self.first_fitting(bound, |config| {
                let (variant, grid) =
                    bound.trace_uncached(config, call::options(bound, config, None)?)?;
                Compiled::new(&variant, Knobs::of(config).splits as u64, grid, target)
            })
        })
    }

    fn export(&self, name: &str, target: Target) -> Result<Export> {
        self.bound(None, |bound| {
            self.first_fitting(bound, |config| Export::new(bound, config, name, target))
        })
    }
}

impl<C> fmt::Debug for Launch<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Launch({})", self.call.instance.definition.name)
    }
}

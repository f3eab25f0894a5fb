//! The typed interface: a launch that gives its pullback. Tensors are named by themselves.

use super::held::Held;
use super::pass::Pass;
use crate::backend::operands::Operands;
use crate::error::fail;
use crate::kernel::bind::Bound;
use crate::launch::Call;
use crate::memory::buffer::Buffer;
use crate::tensor::layout::Layout;
use crate::{Arg, Array, Config, Error, Launch, Ranked, Result, Stream, View, lock};
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};
use tile_ir::{ElemType, Element};

/// Which elements a tensor is. It keeps none alive.
#[derive(Clone)]
pub struct Identity(Weak<Buffer>, Layout);

impl Identity {
    fn of((buffer, layout): (&Arc<Buffer>, &Layout)) -> Identity {
        Identity(Arc::downgrade(buffer), *layout)
    }

    fn of_arg(arg: &Arg) -> Option<Identity> {
        Some(Identity::of((arg.buffer()?.0, arg.as_layout()?)))
    }

    fn is(&self, other: &Identity) -> bool {
        self.0.ptr_eq(&other.0) && self.1.is_same(&other.1)
    }
}

/// The tensors whose gradients are wanted: a reference to an array, a view, a [`Before`], or a tuple of up to
/// twelve of those.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say which gradients are wanted",
    label = "expected `&array`, a view, `Before::of(&array)` or a tuple of those"
)]
pub trait Wrt {
    /// A new array for each, of its type and shape.
    type Gradients;
    #[doc(hidden)]
    fn identify(&self, all: &mut Vec<Identity>);
    #[doc(hidden)]
    fn assemble(gradients: &mut dyn Iterator<Item = Held>) -> Self::Gradients;
}

/// What a tensor holds before a kernel writes it. Its gradient can be wanted although the launch borrows the tensor.
pub struct Before<T, const R: usize>(Identity, PhantomData<T>);

impl<T: Element, const R: usize> Before<T, R> {
    /// Names a tensor, and does not borrow it.
    pub fn of(tensor: &(impl Ranked<T, R> + ?Sized)) -> Self {
        Before(Identity::of(tensor.parts()), PhantomData)
    }
}

macro_rules! tensor {
    ($ty:ty, |$this:ident| $identity:expr) => {
        impl<T: Element, const R: usize> Wrt for $ty {
            type Gradients = Array<T, R>;
            fn identify(&self, all: &mut Vec<Identity>) {
                let $this = self;
                all.push($identity);
            }
            fn assemble(gradients: &mut dyn Iterator<Item = Held>) -> Array<T, R> {
                let Held { buffer, layout, .. } =
                    gradients.next().expect("there is one for each tensor");
                Array::new(buffer, layout)
            }
        }
    };
}
tensor!(&Array<T, R>, |array| Before::of(array).0);
tensor!(View<'_, T, R>, |view| Before::of(view).0);
tensor!(&View<'_, T, R>, |view| Before::of(view).0);
tensor!(Before<T, R>, |before| before.0.clone());

macro_rules! tuples {
    () => {};
    ($($W:ident)+) => {
        #[allow(non_snake_case)]
        impl<$($W: Wrt),+> Wrt for ($($W,)+) {
            type Gradients = ($($W::Gradients,)+);
            fn identify(&self, all: &mut Vec<Identity>) {
                let ($($W,)+) = self;
                $($W.identify(all);)+
            }
            fn assemble(gradients: &mut dyn Iterator<Item = Held>) -> Self::Gradients {
                ($($W::assemble(gradients),)+)
            }
        }
        tuples!(@shorter $($W)+);
    };
    (@shorter $first:ident $($W:ident)*) => { tuples!($($W)*); };
}
tuples!(A B C D E F G H I J K L);

/// For each tensor that is wanted, the positions at which it was passed.
pub(super) fn positions(call: &Call, wrt: &impl Wrt) -> Result<Vec<Vec<usize>>> {
    let mut identities = Vec::new();
    wrt.identify(&mut identities);
    call.positions_of(&identities).map_err(|error| call.blame(error))
}

impl Call<'_> {
    fn positions_of(&self, identities: &[Identity]) -> Result<Vec<Vec<usize>>> {
        let own = &self.args[..self.instance.definition.params.len()];
        let mut wanted = Vec::<Vec<usize>>::new();
        for (number, identity) in (1..).zip(identities) {
            let is_it = |&at: &usize| Identity::of_arg(&own[at]).is_some_and(|it| it.is(identity));
            let same = Vec::from_iter((0..own.len()).filter(is_it));
            // Another view of it may reach the same elements, and its share of the gradient would be missing.
            let overlaps = |&at: &usize| {
                let other =
                    Identity::of_arg(&own[at]).filter(|it| it.0.ptr_eq(&identity.0) && !is_it(&at));
                let is_listed = |it: &Identity| identities.iter().any(|listed| listed.is(it));
                let (span, other) =
                    (identity.1.span(), other.filter(|it| !is_listed(it)).map(|it| it.1.span()));
                other.is_some_and(|other| {
                    span.start <= other.start && other.end <= span.end && identity.1.is_dense()
                })
            };
            if let Some(at) = (0..own.len()).find(overlaps) {
                let name = self.instance.definition.params[at].name;
                fail!(
                    Argument,
                    "`{name}` is a view of wanted tensor {number}: ask for the gradient of that view"
                );
            } else if same.is_empty() {
                fail!(
                    Argument,
                    "wanted tensor {number}, with {}, is none of its tensors",
                    identity.1
                );
            } else if wanted.contains(&same) {
                fail!(
                    Argument,
                    "the gradient of `{}` is wanted twice",
                    self.instance.definition.params[same[0]].name
                );
            }
            wanted.push(same);
        }
        Ok(wanted)
    }

    pub(crate) fn record(&self, stream: &Stream, wanted: &[Vec<usize>]) -> Result<Recorded> {
        let plan = |bound: &Bound| {
            let config = self.select(bound, stream, &mut Operands::default())?.0;
            let pass = Pass::new(bound, config, wanted)?;
            let is_borrowed =
                |at: usize| bound.args[at].buffer().is_some_and(|it| it.0.loan().is_some());
            if let Some(at) = pass
                .positions()
                .find(|&at| is_borrowed(at) && (pass.needs(at) || self.has_slices()))
            {
                fail!(
                    Argument,
                    "`{}` is borrowed memory, which a pullback cannot keep alive: copy it to an array",
                    pass.name(at)
                );
            }
            Ok((pass, config.into()))
        };
        let (pass, config) = self.bound(Some(stream), plan)?;
        let saved = Held::new(stream, ElemType::U8, &[pass.saved_bytes()?])?;
        pass.forward(
            stream,
            &Call { instance: self.instance, args: self.args.clone(), pinned: Some(config) },
            &saved,
        )?;
        let kept = |(at, arg)| Held::of(arg).filter(|_| pass.needs(at));
        let tensors = Vec::from_iter(self.args.iter().enumerate().map(kept));
        let output = |(at, arg)| Identity::of_arg(arg).filter(|_| pass.is_output(at));
        let outputs = self.args.iter().enumerate().map(output).collect();
        Ok(Recorded { versions: versions(&tensors), tensors, outputs, saved, pass })
    }
}

fn versions(tensors: &[Option<Held>]) -> Vec<u64> {
    tensors
        .iter()
        .map(|held| held.as_ref().map_or(0, |held| lock(&held.buffer.users).version))
        .collect()
}

impl<C: Config> Launch<'_, C> {
    /// Runs the kernel as [`launch`](Self::launch) does, and keeps what its backward pass needs.
    ///
    /// `wrt` names the arguments whose gradients are wanted, as `&x` or `(&x, &w)`.
    pub fn pullback<W: Wrt>(self, stream: &Stream, wrt: W) -> Result<Pullback<W::Gradients>> {
        let recorded = self.call.record(stream, &positions(&self.call, &wrt)?)?;
        Ok(Pullback { recorded, assemble: W::assemble })
    }
}

/// The backward pass of a launch that has run, from [`Launch::pullback`]. It gives gradients of type `G`.
///
/// It keeps the inputs that it needs alive, and can be used many times. Once one of those has been written, it fails.
pub struct Pullback<G> {
    recorded: Recorded,
    assemble: fn(&mut dyn Iterator<Item = Held>) -> G,
}

/// Each list is in the order of the arguments.
pub(crate) struct Recorded {
    pass: Pass,
    tensors: Vec<Option<Held>>,
    versions: Vec<u64>,
    outputs: Vec<Option<Identity>>,
    saved: Held,
}

impl<G> Pullback<G> {
    /// Gives one of the kernel's outputs its gradient.
    pub fn seed<'a, T: Element, const R: usize>(
        &'a self,
        output: &(impl Ranked<T, R> + ?Sized),
        gradient: &'a (impl Ranked<T, R> + ?Sized),
    ) -> Seeded<'a, G> {
        Seeded { pullback: self, seeds: Vec::new() }.seed(output, gradient)
    }

    /// The memory that the forward pass has saved for it, beside the inputs.
    pub fn saved_bytes(&self) -> usize {
        self.recorded.saved.layout.len()
    }
}

impl<G> fmt::Debug for Pullback<G> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Pullback({})", self.recorded.pass.instance.definition.name)
    }
}

/// A [`Pullback`] with the gradients of some outputs. The others are left out of the loss.
#[must_use = "a backward pass does nothing until it is launched"]
pub struct Seeded<'a, G> {
    pullback: &'a Pullback<G>,
    seeds: Vec<(Identity, Arg<'a>)>,
}

impl<'a, G> Seeded<'a, G> {
    /// Gives another output its gradient.
    pub fn seed<T: Element, const R: usize>(
        mut self,
        output: &(impl Ranked<T, R> + ?Sized),
        gradient: &'a (impl Ranked<T, R> + ?Sized),
    ) -> Self {
        self.seeds.push((Identity::of(output.parts()), Arg::input::<T>(gradient)));
        self
    }

    /// Runs the backward pass, and gives the gradients that were wanted. The first for each key tunes it.
    pub fn launch(self, stream: &Stream) -> Result<G> {
        let Pullback { recorded, assemble } = self.pullback;
        let blame = |error: Error| {
            error.within(format_args!(
                "the gradient of `{}`",
                recorded.pass.instance.definition.name
            ))
        };
        Ok(assemble(&mut recorded.gradients(stream, &self.seeds).map_err(blame)?.into_iter()))
    }
}

impl Recorded {
    fn gradients(&self, stream: &Stream, given: &[(Identity, Arg)]) -> Result<Vec<Held>> {
        let mut seeds = Vec::new();
        for (output, seed) in given {
            let at = self.outputs.iter().position(|it| it.as_ref().is_some_and(|it| it.is(output)));
            let Some(seed) = at.zip(Held::of(seed)) else {
                fail!(Argument, "the tensor with {} is none of its outputs of floats", output.1);
            };
            seeds.push(seed);
        }
        let like = self.pass.wanted.iter().filter_map(|same| self.pass.like(same[0]));
        let gradients = like
            .map(|it| Held::new(stream, it.elem, it.layout.shape()))
            .collect::<Result<Vec<_>>>()?;
        self.backward(stream, &seeds, &gradients).map(|()| gradients)
    }

    /// Each seed comes with the position of its output.
    pub(crate) fn backward(
        &self,
        stream: &Stream,
        seeds: &[(usize, Held)],
        gradients: &[Held],
    ) -> Result<()> {
        let Recorded { pass, tensors, saved, .. } = self;
        if let Some(at) =
            versions(tensors).iter().zip(&self.versions).position(|(now, then)| now != then)
        {
            fail!(
                Argument,
                "`{}` has been written since the forward pass, and its old values are needed: write to a copy, or after the backward pass",
                pass.name(at)
            );
        } else if let Some(home) = saved.buffer.device().filter(|&home| home != stream.id()) {
            fail!(
                Argument,
                "the forward pass ran on {home}, and this launch is on {}",
                stream.id()
            );
        }
        pass.backward(stream, (tensors, saved), seeds, gradients, &mut |bytes| {
            Held::new(stream, ElemType::U8, &[bytes])
        })
    }
}

//! The user's own functions and kernels in an expression, with the gradients that the compiler derives for them.

use crate::Array;
use crate::graph::{Map, Node, Primitive, Run, Shape, here, lock};
use crate::transform::{Tree, nodes, rebuilt};
use rustc_hash::FxHashMap;
use std::any::TypeId;
use std::hash::BuildHasher;
use std::marker::PhantomData;
use std::sync::{Arc, LazyLock, Mutex};
use tile::dynamic::{
    self, AnyTile, Argument, BinaryOp, Dim, ElemType, Function, Handle, Kernel, Param, Record,
    Signature, Typed, type_of,
};
use tile::prelude::{Elem, Scalar};
use tile::{Device, Launch, Result};

/// An array, or a tuple of up to eight, as [`call`] and [`map`] take them.
pub trait Tensors: Tree + 'static {
    /// What a kernel's launcher takes for them: a [`Typed`] for each.
    type Typed;
    /// A [`Scalar`] for each.
    type Scalars;
    #[doc(hidden)]
    fn typed(arrays: &[dynamic::Array]) -> Result<Self::Typed>;
    #[doc(hidden)]
    fn handles(typed: &Self::Typed) -> Vec<Handle>;
    #[doc(hidden)]
    fn scalars(tiles: &[AnyTile]) -> Self::Scalars;
}

impl<T: Elem> Tensors for Array<T> {
    type Typed = Typed<T>;
    type Scalars = Scalar<T>;

    fn typed(arrays: &[dynamic::Array]) -> Result<Typed<T>> {
        arrays[0].typed()
    }

    fn handles(typed: &Typed<T>) -> Vec<Handle> {
        vec![typed.handle()]
    }

    fn scalars(tiles: &[AnyTile]) -> Scalar<T> {
        tiles[0].scalar()
    }
}

macro_rules! tuples {
    ($(($($at:tt $T:ident),*))*) => {$(
        impl<$($T: Elem),*> Tensors for ($(Array<$T>,)*) {
            type Typed = ($(Typed<$T>,)*);
            type Scalars = ($(Scalar<$T>,)*);

            fn typed(arrays: &[dynamic::Array]) -> Result<Self::Typed> {
                Ok(($(arrays[$at].typed()?,)*))
            }

            fn handles(typed: &Self::Typed) -> Vec<Handle> {
                vec![$(typed.$at.handle()),*]
            }

            fn scalars(tiles: &[AnyTile]) -> Self::Scalars {
                ($(tiles[$at].scalar(),)*)
            }
        }
    )*};
}
tuples! {
    (0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D) (0 A, 1 B, 2 C, 3 D, 4 E) (0 A, 1 B, 2 C, 3 D, 4 E, 5 F)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G) (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H)
}

/// A function of scalars on each element of an array, or of a tuple of arrays that broadcast. It fuses like any
/// other operation.
///
/// It is a [`#[tile::func]`](tile::func) or a closure, and must capture nothing: pass a value as an array of rank 0.
#[track_caller]
pub fn map<I: Tensors, U: Elem, F>(inputs: &I, f: F) -> Array<U>
where
    F: Fn(I::Scalars) -> Scalar<U> + Send + Sync + 'static,
{
    const {
        assert!(
            size_of::<F>() == 0,
            "this closure captures a variable: pass it as an array of rank 0"
        )
    };
    here();
    let function = Function {
        id: TypeId::of::<(I, F)>(),
        body: Arc::new(move |tiles| f(I::scalars(tiles)).into()),
    };
    Array::of(Node::map(Map::Function(function), type_of::<U>(), &Vec::from_iter(&nodes(inputs))))
}

/// A whole kernel as a node: `call(&x, &x, |x, out| softmax(x, out))`. Its gradient is the one that the compiler
/// derives, or its own rule.
///
/// Its outputs have the types and the shapes of `like`, and start as zeros. It gets its inputs where they lie, so a
/// parameter that is a slice may need [`Array::contiguous`].
#[track_caller]
pub fn call<I: Tensors, O: Tensors, C: 'static, F>(inputs: &I, like: &O, launch: F) -> O
where
    F: for<'a> Fn(&'a I::Typed, &'a mut O::Typed) -> Launch<'a, C> + Send + Sync + 'static,
{
    here();
    let (inputs, likes) = (nodes(inputs), nodes(like));
    let outputs = Vec::from_iter(likes.iter().map(|it| (it.elem(), Shape::from(it.shape()))));
    let kernel = Forward(Arc::new(UserKernel::<I, O, C, F>(launch, PhantomData)));
    let results = Node::call(kernel, &Vec::from_iter(&inputs), &outputs);
    rebuilt(like, results.into_iter().map(|result| Node::checked(&likes, || Ok(result))))
}

/// A kernel whose launch can be recorded.
trait Launcher: Send + Sync + 'static {
    /// With `wanted` it gives the backward pass for those inputs.
    fn launch(
        &self,
        dev: &Device,
        inputs: &[dynamic::Array],
        outputs: &[dynamic::Array],
        wanted: Option<&[usize]>,
    ) -> Result<Option<Record>>;
    fn id(&self) -> TypeId;
    fn captures(&self) -> bool;
    /// Whether it works on each element of dense arrays.
    fn is_elementwise(&self) -> bool;
}

fn finish(
    launch: dynamic::Launch,
    dev: &Device,
    [inputs, outputs]: [&[Handle]; 2],
    wanted: Option<&[usize]>,
) -> Result<Option<Record>> {
    match wanted {
        Some(wanted) => launch
            .record(dev, &Vec::from_iter(wanted.iter().map(|&at| inputs[at])), outputs)
            .map(Some),
        None => launch.launch(dev).map(|()| None),
    }
}

#[allow(clippy::type_complexity)]
struct UserKernel<I, O, C, F>(F, PhantomData<fn() -> (I, O, C)>);

impl<I: Tensors, O: Tensors, C: 'static, F> Launcher for UserKernel<I, O, C, F>
where
    F: for<'a> Fn(&'a I::Typed, &'a mut O::Typed) -> Launch<'a, C> + Send + Sync + 'static,
{
    fn launch(
        &self,
        dev: &Device,
        inputs: &[dynamic::Array],
        outputs: &[dynamic::Array],
        wanted: Option<&[usize]>,
    ) -> Result<Option<Record>> {
        outputs.iter().try_for_each(|output| output.clear(dev))?;
        let (inputs, mut outputs) = (I::typed(inputs)?, O::typed(outputs)?);
        let handles = [I::handles(&inputs), O::handles(&outputs)];
        finish((self.0)(&inputs, &mut outputs).into(), dev, [&handles[0], &handles[1]], wanted)
    }

    fn id(&self) -> TypeId {
        TypeId::of::<Self>()
    }

    fn captures(&self) -> bool {
        size_of::<F>() > 0
    }

    fn is_elementwise(&self) -> bool {
        false
    }
}

/// A function by itself, as a kernel.
impl Launcher for Function {
    fn launch(
        &self,
        dev: &Device,
        inputs: &[dynamic::Array],
        outputs: &[dynamic::Array],
        wanted: Option<&[usize]>,
    ) -> Result<Option<Record>> {
        static KNOWN: LazyLock<Mutex<FxHashMap<TypeId, Arc<Kernel>>>> =
            LazyLock::new(Mutex::default);
        const TILE: usize = 1024;
        let (count, len, body) =
            (inputs.len(), outputs[0].shape().iter().product(), self.body.clone());
        let known = lock(&KNOWN).get(&self.id).cloned();
        let kernel = match known {
            Some(kernel) => kernel,
            None => {
                let params = inputs
                    .iter()
                    .map(|it| Param::Input(it.elem(), vec![0]))
                    .chain([Param::Output(outputs[0].elem(), vec![0])]);
                let kernel = dynamic::kernel(
                    "function",
                    Signature { dims: 1, params: params.collect(), warps: 4, stages: 1 },
                    move || {
                        let at = [Dim(0)
                            .program_start(TILE, 0)
                            .binary(BinaryOp::Add, AnyTile::arange(TILE))];
                        AnyTile::map(
                            &Vec::from_iter((0..count).map(|param| AnyTile::load(param, &at))),
                            &*body,
                        )
                        .store(count, &at);
                    },
                )?;
                lock(&KNOWN).entry(self.id).or_insert(Arc::new(kernel)).clone()
            }
        };
        let arguments = inputs
            .iter()
            .chain(outputs)
            .map(|it| it.reshape(&[len]).map(Argument::Tensor))
            .collect::<Result<Vec<_>>>()?;
        let launch = kernel.call(&arguments, &[len])?;
        let handles = Vec::from_iter((0..=count).filter_map(|at| launch.handle(at)));
        finish(launch, dev, [&handles[..count], &handles[count..]], wanted)
    }

    fn id(&self) -> TypeId {
        self.id
    }

    fn captures(&self) -> bool {
        false
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}

/// What the operand at a position gets of the gradient `g` of a function's result.
pub fn function_gradient(function: &Function, operands: &[Node], at: usize, g: &Node) -> Node {
    let inputs = Vec::from_iter(operands.iter().map(|it| it.broadcast(g.shape())));
    let backward = Backward {
        kernel: Arc::new(function.clone()),
        inputs: inputs.len(),
        outputs: vec![Some(g.elem())],
        wanted: vec![at],
        unseeded: Vec::new(),
        has_forward: false,
    };
    Node::call_for(
        backward,
        &Vec::from_iter(inputs.iter().chain([g])),
        operands[at].elem(),
        g.shape(),
    )
}

struct Forward(Arc<dyn Launcher>);

fn identity(kernel: &dyn Launcher) -> usize {
    std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default().hash_one(kernel.id())
        as usize
}

impl Primitive for Forward {
    fn name(&self) -> &'static str {
        "call"
    }

    fn run(&self, run: Run) -> Result<()> {
        self.0
            .launch(run.dev, run.inputs, run.outputs, run.wanted)
            .map(|record| *run.record = record)
    }

    fn pull(
        &self,
        call: &Node,
        inputs: &[Node],
        seeds: &[Option<Node>],
        wanted: &[usize],
    ) -> Vec<Node> {
        let results = call.outputs();
        let outputs =
            results.iter().zip(seeds).map(|(it, seed)| seed.as_ref().map(|_| it.elem())).collect();
        let unseeded = results
            .iter()
            .zip(seeds)
            .filter(|it| it.1.is_none())
            .map(|(it, _)| (it.elem(), it.shape().into()))
            .collect();
        let backward = Backward {
            kernel: self.0.clone(),
            inputs: inputs.len(),
            outputs,
            wanted: wanted.into(),
            unseeded,
            has_forward: true,
        };
        // A kernel that takes a slice needs its gradient to be contiguous too.
        let seeds = Vec::from_iter(seeds.iter().flatten().map(Node::contiguous));
        let gradients = Vec::from_iter(
            wanted.iter().map(|&at| (inputs[at].elem(), Shape::from(inputs[at].shape()))),
        );
        Node::call(backward, &Vec::from_iter(inputs.iter().chain(&seeds).chain([call])), &gradients)
    }

    fn settings(&self) -> Vec<usize> {
        vec![identity(&*self.0)]
    }

    fn captures(&self) -> bool {
        self.0.captures()
    }

    fn takes_views(&self) -> bool {
        true
    }
}

/// It takes the kernel's inputs, then the gradients of its outputs, and last the forward pass if it `has_forward`.
struct Backward {
    kernel: Arc<dyn Launcher>,
    inputs: usize,
    /// The type of each output that has a gradient.
    outputs: Vec<Option<ElemType>>,
    /// The type and the shape of the others.
    unseeded: Vec<(ElemType, Shape)>,
    wanted: Vec<usize>,
    has_forward: bool,
}

impl Primitive for Backward {
    fn name(&self) -> &'static str {
        "backward pass"
    }

    fn run(&self, Run { dev, inputs, outputs: gradients, record, .. }: Run) -> Result<()> {
        let (inputs, given) = inputs.split_at(self.inputs);
        let (mut given, mut unseeded) = (given.iter(), self.unseeded.iter());
        let seeds = Vec::from_iter(self.outputs.iter().map(|it| it.and_then(|_| given.next())));
        if record.is_none() {
            let like = seeds.iter().filter_map(|seed| {
                seed.map(|it| (it.elem(), it.shape()))
                    .or_else(|| unseeded.next().map(|it| (it.0, &it.1[..])))
            });
            let outputs = like
                .map(|(elem, shape)| dynamic::Array::scratch(dev, elem, shape))
                .collect::<Result<Vec<_>>>()?;
            *record = self.kernel.launch(dev, inputs, &outputs, Some(&self.wanted))?;
        }
        let shaped = |it: &dynamic::Array| {
            if self.kernel.is_elementwise() {
                it.reshape(&[it.shape().iter().product()])
            } else {
                Ok(it.clone())
            }
        };
        let seeds =
            seeds.into_iter().map(|it| it.map(shaped).transpose()).collect::<Result<Vec<_>>>()?;
        let gradients = gradients.iter().map(shaped).collect::<Result<Vec<_>>>()?;
        record.take().map_or(Ok(()), |record| {
            record.backward(dev, &Vec::from_iter(seeds.iter().map(Option::as_ref)), &gradients)
        })
    }

    fn pull(&self, _: &Node, _: &[Node], _: &[Option<Node>], wanted: &[usize]) -> Vec<Node> {
        vec![
            Node::refusal(
                "`call` and `map` have no second derivative: write that part with the operations of arrays"
            );
            wanted.len()
        ]
    }

    fn settings(&self) -> Vec<usize> {
        let seeded = self.outputs.iter().map(|it| usize::from(it.is_some()));
        let others = self.unseeded.iter().flat_map(|it| it.1.iter().copied());
        [identity(&*self.kernel)]
            .into_iter()
            .chain(seeded)
            .chain(others)
            .chain(self.wanted.iter().copied())
            .collect()
    }

    fn captures(&self) -> bool {
        self.kernel.captures()
    }

    fn takes_views(&self) -> bool {
        !self.kernel.is_elementwise()
    }

    fn takes_batches(&self) -> bool {
        self.kernel.is_elementwise()
    }

    fn differentiates(&self) -> Option<&[usize]> {
        self.has_forward.then_some(&self.wanted)
    }
}

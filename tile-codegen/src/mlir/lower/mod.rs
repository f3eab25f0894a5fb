//! Writes the function that runs one program.
//!
//! It takes the program's position and the grid's size, three `i64`s each; scratch memory; the extents;
//! the scalars; and for each tensor a memref of its span, the offset of element 0 in that, and its
//! strides. A value of one element is an SSA value. A larger one is fused into its user's loop, or else
//! kept in scratch memory.

mod atomic;
mod control;
mod dot;
mod element;
mod lanes;
mod nest;
mod rearrange;
mod reduce;
mod region;
mod scratch;
mod tensor;

use super::Vectors;
use super::emit::{Emitter, Val};
use super::module::Lowered;
use super::plan::{self, Fused};
use crate::Facts;
use lanes::{Lanes, Point};
use melior::dialect::func;
use melior::ir::attribute::{StringAttribute, TypeAttribute};
use melior::ir::r#type::FunctionType;
use melior::ir::{Block, BlockLike, Identifier, Region, RegionLike, ValueLike};
use rustc_hash::FxHashMap;
use scratch::{Buffer, Scratch};
use tensor::Tensor;
use tile_ir::ElemType::{I64, U8};
use tile_ir::{Extent, Id, Inst, Kernel, Op, RegionId, Table, Value};

/// The function that a program calls while it may be waiting for another.
pub const YIELD_THREAD: &str = "yield_thread";

/// What a function needs of its caller.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub scratch_bytes: usize,
    /// Whether it calls [`YIELD_THREAD`].
    pub may_wait: bool,
}

/// Where a value that is not fused is.
#[derive(Clone, PartialEq)]
enum Home<'c> {
    /// In a scalar region this may be a vector, with a lane for each element that it runs on.
    Scalar(Val<'c>),
    Buffer(Buffer<'c>),
}

/// The function's parameters, but for scratch memory.
struct Params<'c> {
    position: [Val<'c>; 3],
    grid: [Val<'c>; 3],
    extents: Vec<Val<'c>>,
    scalars: Vec<Val<'c>>,
    tensors: Vec<Tensor<'c>>,
}

struct Lowering<'a, 'c> {
    kernel: &'a Kernel,
    e: &'a Emitter<'c>,
    params: Params<'c>,
    fused: Fused,
    scratch: Scratch<'c>,
    homes: Table<Value, Option<Home<'c>>>,
    /// Where a tile is best made, because it would be copied there.
    wanted: Table<Value, Option<Buffer<'c>>>,
    /// For each fused tile that reads memory, the axis along which it reads adjacent elements.
    grains: Table<Value, Option<usize>>,
    /// Whether a fused tile is a load, or is computed from a fused one.
    loads: Table<Value, bool>,
    /// The elements of fused tiles that each block has computed.
    computed: FxHashMap<(usize, Value, Point<'c>), Lanes<'c>>,
    /// False once the program has exited: it then runs no loop and has no effect. In a scalar region,
    /// the lanes that take the current path.
    alive: Val<'c>,
    /// How many elements the current scalar region runs on.
    region_lanes: usize,
    may_wait: bool,
}

/// Adds a prepared kernel's function to a module.
pub fn lower(kernel: &Kernel, facts: &Facts, vectors: Vectors, into: &Lowered) -> Needs {
    let (context, body) = (into.context, Region::new());
    let entry = body.append_block(Block::new(&[]));
    let e = &Emitter::new(context, entry, vectors);
    let mut types = Vec::new();
    let (params, scratch) = Params::declare(kernel, facts, e, &mut |elem, is_memory| {
        let ty = if is_memory { e.memory_type(elem, None).into() } else { e.ty(elem, 1) };
        let param = entry.add_argument(ty, e.location);
        types.push(param.r#type());
        Val::new(param, elem, 1)
    });
    let (homes, wanted, grains, loads, computed) = Default::default();
    let mut lowering = Lowering {
        kernel,
        e,
        params,
        fused: plan::plan(kernel),
        scratch: Scratch::new(scratch),
        homes,
        wanted,
        grains,
        loads,
        computed,
        alive: e.truth(true),
        region_lanes: 1,
        may_wait: false,
    };
    lowering.region(Kernel::BODY);
    e.append(func::r#return(&[], e.location));

    let define = |name: &str, types: &[_], body, visibility: &str| {
        let ty = TypeAttribute::new(FunctionType::new(context, types, &[]).into());
        let visibility = StringAttribute::new(context, visibility).into();
        let attributes = [(Identifier::new(context, "sym_visibility"), visibility)];
        let name = StringAttribute::new(context, name);
        into.module.body().append_operation(func::func(
            context,
            name,
            ty,
            body,
            &attributes,
            e.location,
        ));
    };
    if lowering.may_wait {
        define(YIELD_THREAD, &[], Region::new(), "private");
    }
    define(&into.entry, &types, body, "public");
    Needs { scratch_bytes: lowering.scratch.place(e), may_wait: lowering.may_wait }
}

impl<'c> Params<'c> {
    /// `add` appends a parameter: a scalar of a type, or a memref of them.
    fn declare(
        kernel: &Kernel,
        facts: &Facts,
        e: &Emitter<'c>,
        add: &mut dyn FnMut(tile_ir::ElemType, bool) -> Val<'c>,
    ) -> (Params<'c>, Val<'c>) {
        let signature = &kernel.signature;
        let [position, grid] = [(); 2].map(|()| [(); 3].map(|()| add(I64, false)));
        let scratch = add(U8, true);
        let extents = Vec::from_iter(signature.dims.iter().map(|_| add(I64, false)));
        let scalars = signature.scalars.iter().map(|(_, scalar)| add(scalar.elem, false)).collect();
        let mut has_atomics = Table::<_, bool>::default();
        kernel.walk(Kernel::BODY, &mut |_, inst| {
            if let Op::Atomic { tensor, .. } = inst.op {
                has_atomics[tensor] = true;
            }
        });
        let tensors = signature.tensors.iter().map(|(id, param)| {
            // Only integers can be compared and exchanged.
            let memory =
                add(if has_atomics[id] { param.elem.unsigned() } else { param.elem }, true);
            if param.mutable {
                e.note_mutable(memory);
            }
            let origin = add(I64, false);
            let axes = param.axes.iter().zip(facts.tensors[id].unit_strides()).map(
                |(&extent, is_unit)| {
                    let extent = match extent {
                        Extent::Dim(dim) => extents[dim.index()],
                        Extent::Fixed(side) => e.index(side),
                    };
                    let stride = add(I64, false);
                    (extent, if is_unit { e.index(1) } else { stride })
                },
            );
            Tensor { memory, origin, axes: axes.collect() }
        });
        let tensors = tensors.collect();
        (Params { position, grid, extents, scalars, tensors }, scratch)
    }
}

impl<'a, 'c> Lowering<'a, 'c> {
    fn is_single(&self, value: Value) -> bool {
        self.kernel.ty(value).count() == 1
    }

    fn shape(&self, value: Value) -> &'a [usize] {
        self.kernel.shape(value)
    }

    /// A value of one element.
    fn scalar(&self, value: Value) -> Val<'c> {
        match self.homes[value] {
            Some(Home::Scalar(val)) => val,
            _ => unreachable!("a value of one element is computed where it is defined"),
        }
    }

    fn scalars(&self, values: &[Value]) -> Vec<Val<'c>> {
        values.iter().map(|&value| self.scalar(value)).collect()
    }

    fn bind(&mut self, values: &[Value], vals: &[Val<'c>]) {
        values
            .iter()
            .zip(vals)
            .for_each(|(&value, &val)| self.homes[value] = Some(Home::Scalar(val)));
    }

    /// Whether no program gets here.
    fn has_exited(&self) -> bool {
        self.alive.as_int() == Some(0)
    }

    fn region(&mut self, region: RegionId) {
        let (kernel, e) = (self.kernel, self.e);
        for &id in &kernel.regions[region].insts {
            let inst = &kernel.insts[id];
            self.scratch.tick();
            match inst.op {
                _ if self.has_exited() => return,
                _ if self.fused[id] => self.note_fused(inst),
                Op::If => self.branch(inst),
                Op::For => self.for_loop(inst),
                Op::While => self.while_loop(inst),
                Op::Exit => self.alive = e.truth(false),
                // It must be defined on every path. An atomic looks at `alive` itself.
                _ if inst.results.iter().any(|&result| self.is_single(result)) => {
                    self.instruction(inst)
                }
                _ => e.when(self.alive, || self.instruction(inst)),
            }
        }
        self.scratch.tick();
    }

    /// Runs an instruction that is neither fused nor control flow, and gives its results homes.
    fn instruction(&mut self, inst: &'a Inst) {
        match inst.op {
            Op::Store(_) => self.store(inst),
            Op::Atomic { op, .. } => self.atomic(inst, op),
            Op::ForEach => self.for_each(inst),
            Op::Dot(_) => self.dot(inst),
            Op::Reduce { axis, commutative } => self.reduce(inst, axis, commutative),
            Op::Scan { axis, reverse } => self.scan(inst, axis, reverse),
            Op::Concat { axis } => self.concat(inst, axis),
            Op::Gather { axis } => self.gather(inst, axis),
            Op::Scatter { axis, add } => self.scatter(inst, axis, add),
            Op::Tickets => self.tickets(inst),
            Op::Reshape(_) if !plan::is_view(self.kernel, inst) => self.reshape(inst),
            _ => self.keep(inst),
        }
    }
}

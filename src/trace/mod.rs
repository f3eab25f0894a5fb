//! The kernel that this thread is tracing.
//!
//! Running a body appends instructions to a *draft*, which checks their types, and [`Event`]s, which
//! place them in control flow. [`structure`] then turns both into structured SSA, and
//! [`tile_ir::mask_overhang`] adds the masks that spans call for. The trace is thread-local,
//! so that operators and plain functions need no context argument.
//!
//! The first error unwinds out of the body, and becomes the result of [`trace`].

pub(crate) mod event;
mod interval;
mod raw;
mod structure;
mod unsigned;
mod unwind;

pub use raw::Raw;

use event::{Construct, Event, Label, Record, Var};
use std::cell::RefCell;
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};
use tile_ir::{
    Builder, Def, Error, FileId, Id, InstId, Kernel, Loc, MAX_TILE_ELEMENTS, Op, RegionId, Request,
    SourceFile, Table, Type, Value, ValueData, Values,
};

/// The most operations and unrolled iterations that a kernel holds.
const MAX_OPERATIONS: usize = 200_000;
/// How deep run-time branches and loops nest. Later passes may add a few regions of their own.
const MAX_NESTING: usize = tile_ir::MAX_DEPTH - 4;
/// How deep calls of `#[tile::func]` functions nest.
const MAX_CALLS: usize = 64;

thread_local!(static TRACE: RefCell<Option<Box<Trace>>> = const { RefCell::new(None) });

pub(crate) struct Trace {
    pub request: Request,
    pub draft: Builder,
    pub record: Record,
    /// Tells this trace's values from those of any other.
    serial: u64,
    /// The values that may be used here, oldest first.
    visible: Vec<Value>,
    is_hidden: Table<Value, bool>,
    /// The integer scalars whose value is known while tracing.
    known: Table<Value, Option<i128>>,
    /// Where the body first asks about each grid axis.
    pub grid_reads: [Option<Loc>; 3],
    /// Where it first sizes each.
    pub grid_writes: [Option<Loc>; 3],
    operations: usize,
    nesting: usize,
    calls: usize,
    /// The operation whose closure is being traced. A `Map` becomes a `ForEach` at its first access.
    closure: Option<Op>,
}

/// Runs a kernel's body, and gives what it recorded.
pub fn trace(request: &Request, body: fn()) -> tile_ir::Result<Kernel> {
    trace_closure(request, &body)
}

pub(crate) fn trace_closure(request: &Request, body: &dyn Fn()) -> tile_ir::Result<Kernel> {
    trace_knowing(request, body, Vec::new())
}

/// Starts again if a loop turns out to carry a `usize` that its first iteration took for an `i64`.
fn trace_knowing(
    request: &Request,
    body: &dyn Fn(),
    carried_usizes: Vec<(Label, usize)>,
) -> tile_ir::Result<Kernel> {
    let known = carried_usizes.len();
    static SERIAL: AtomicU64 = AtomicU64::new(1);
    let kernel = Kernel { fast_math: request.fast_math, ..Kernel::new(request.signature.clone()) };
    let outer = TRACE.replace(Some(Box::new(Trace {
        request: request.clone(),
        draft: Builder::new(kernel),
        record: Record { carried_usizes, ..Record::default() },
        serial: SERIAL.fetch_add(1, Ordering::Relaxed),
        visible: Vec::new(),
        is_hidden: Table::default(),
        known: Table::default(),
        grid_reads: [None; 3],
        grid_writes: [None; 3],
        operations: 0,
        nesting: 0,
        calls: 0,
        closure: None,
    })));
    let outcome = unwind::catch(body);
    let trace = TRACE.replace(outer).expect("nothing else removes a trace");
    if trace.record.carried_usizes.len() > known {
        return trace_knowing(request, body, trace.record.carried_usizes);
    }
    outcome?;
    trace.check_grid()?;
    let kernel = structure::structure(&trace.draft.kernel, &trace.record)?;
    tile_ir::mask_overhang(&kernel, request.is_for_gradient)
}

/// Works on this thread's trace. `work` must not run the user's code.
#[track_caller]
pub(crate) fn with<R>(work: impl FnOnce(&mut Trace) -> R) -> R {
    match TRACE.with_borrow_mut(|trace| trace.as_deref_mut().map(work)) {
        Some(result) => result,
        None => panic!(
            "tile operations run only inside a kernel: call this from a `#[tile::jit]` function, \
             on the thread that runs its body"
        ),
    }
}

/// Gives the caller's line to the instructions and errors that follow.
#[track_caller]
pub(crate) fn here() {
    let place = Location::caller();
    with(|trace| trace.draft.loc = Loc { file: trace.file(place.file()), line: place.line() });
}

/// Ends the trace with an error at the current line.
pub(crate) fn fail(message: impl Into<String>) -> ! {
    unwind::throw(with(|trace| trace.draft.kernel.error(trace.draft.loc, message)))
}

fn too_deep(depth: usize, place: Option<String>) -> Error {
    let remedy = "flatten them, or use a run-time loop in place of an unrolled one that breaks";
    limit("nested run-time branches and loops", depth, MAX_NESTING, place, remedy)
}

fn limit(resource: &str, needed: usize, most: usize, place: Option<String>, remedy: &str) -> Error {
    Error::Limit {
        resource: resource.into(),
        needed: needed as u64,
        available: most as u64,
        remedy: place.map_or(remedy.into(), |place| format!("at {place}, {remedy}")),
    }
}

/// Lives as long as a call of a traced function.
pub struct Call(());

impl Call {
    /// Registers the function's text, and refuses recursion that does not end.
    #[track_caller]
    pub fn enter(path: &'static str, line: u32, text: &'static str) -> Call {
        here();
        with(|trace| {
            let file = trace.file(path);
            let functions = &mut trace.draft.kernel.files[file].functions;
            if line > 0 && functions.iter().all(|(first, _)| *first != line) {
                functions.push((line, text.into()));
            }
            trace.count();
            trace.calls += 1;
            if trace.calls > MAX_CALLS {
                trace.fail(format!(
                    "calls nest more than {MAX_CALLS} deep. Every call is inlined, so the device \
                     cannot end a recursion: write a loop"
                ));
            }
        });
        Call(())
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        with(|trace| trace.calls -= 1);
    }
}

impl Trace {
    pub fn fail(&self, message: impl Into<String>) -> ! {
        unwind::throw(self.draft.kernel.error(self.draft.loc, message))
    }

    fn place(&self) -> Option<String> {
        self.draft.kernel.place(self.draft.loc)
    }

    fn file(&mut self, path: &str) -> FileId {
        let files = &mut self.draft.kernel.files;
        let found = files.iter().find(|(_, file)| file.path == path).map(|(id, _)| id);
        found.unwrap_or_else(|| files.push(SourceFile { path: path.into(), functions: Vec::new() }))
    }

    fn check_grid(&self) -> tile_ir::Result<()> {
        for (axis, read) in self.grid_reads.into_iter().enumerate() {
            if let (Some(loc), None, false) = (read, self.grid_writes[axis], self.request.has_grid)
            {
                let message = format!(
                    "nothing sizes axis {axis} of the grid, so it would have one program: add \
                     `grid = ..` to `#[tile::jit]`, or use `program_tile` or `program` on that axis"
                );
                return Err(self.draft.kernel.error(loc, message));
            }
        }
        Ok(())
    }

    /// Counts one unit of work against the limit on a kernel's length.
    pub fn count(&mut self) {
        self.operations += 1;
        if self.operations > MAX_OPERATIONS {
            let remedy = "unroll less: `for i in a..b` and `loop` are run-time loops";
            let (resource, place) = ("operations, once unrolled,", self.place());
            unwind::throw(limit(resource, self.operations, MAX_OPERATIONS, place, remedy));
        }
    }

    /// Refuses a tile that is too large, before anything is built for it.
    pub fn check_size(&self, shape: &[usize]) {
        let count = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size));
        if count > MAX_TILE_ELEMENTS {
            let remedy = format!("use a tile smaller than {shape:?}, and loop over the rest");
            let resource = "elements in one tile";
            unwind::throw(limit(resource, count, MAX_TILE_ELEMENTS, self.place(), &remedy));
        }
    }

    /// Whether a value may be used here.
    pub fn is_visible(&self, raw: Raw) -> bool {
        raw.serial == self.serial && !self.is_hidden[raw.value]
    }

    /// The draft's value, which must be usable here.
    pub fn value(&self, raw: Raw) -> Value {
        if raw == Raw::unset() {
            self.fail("this variable is not set on every path to here: set it in each branch");
        } else if raw.serial != self.serial {
            self.fail("this value belongs to another kernel: pass it through a tensor");
        } else if self.is_hidden[raw.value] {
            self.fail(
                "this value was made inside a run-time branch, loop or closure, and left it through \
                 a change that the kernel cannot see: assign to a `mut` variable directly, or pass \
                 `&mut` to a `#[tile::func]`",
            );
        }
        raw.value
    }

    fn define(&mut self, value: Value) -> Raw {
        self.visible.push(value);
        Raw { value, serial: self.serial, is_usize: false }
    }

    /// A value that an event defines.
    pub fn fresh(&mut self, ty: Type) -> Raw {
        let value =
            self.draft.kernel.values.push(ValueData { ty, def: Def::Param(Kernel::BODY, 0) });
        self.define(value)
    }

    /// A variable that can hold this value.
    pub fn variable(&mut self, like: Raw) -> Var {
        self.record.vars.push(self.draft.kernel.ty(like.value).clone())
    }

    pub fn label(&mut self) -> Label {
        self.record.labels += 1;
        Label::new(self.record.labels - 1)
    }

    /// Appends an event, and gives its position.
    pub fn event(&mut self, event: Event) -> usize {
        self.record.events.push(event);
        self.record.events.len() - 1
    }

    /// The point that [`Trace::hide`] goes back to.
    pub fn horizon(&self) -> usize {
        self.visible.len()
    }

    /// Puts the values defined since `horizon` out of reach.
    pub fn hide(&mut self, horizon: usize) {
        for value in self.visible.drain(horizon..) {
            self.is_hidden[value] = true;
        }
    }

    /// Starts a construct that [`Trace::end`] ends.
    pub fn open(&mut self, construct: Construct) -> usize {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            unwind::throw(too_deep(self.nesting, self.place()));
        }
        self.event(Event::Open(construct, self.draft.loc))
    }

    pub fn end(&mut self, horizon: usize) {
        self.nesting -= 1;
        self.hide(horizon);
        self.event(Event::End);
    }

    fn push(&mut self, op: Op, args: &[Value], regions: &[RegionId]) -> (InstId, Values) {
        self.count();
        if op.is_access() && self.closure == Some(Op::Map) {
            self.closure = Some(Op::ForEach);
        }
        let may_access = op.is_access() && self.closure == Some(Op::ForEach);
        let is_memory = (op.has_effect() || op.tensor().is_some()) && !may_access;
        let id = InstId::new(self.draft.kernel.insts.len());
        let results = self.draft.try_push(op, args, regions).unwrap_or_else(|why| self.fail(why));
        let kernel = &self.draft.kernel;
        results.iter().for_each(|&result| self.check_size(kernel.shape(result)));
        let has_tile = args.iter().chain(&results).any(|&value| !kernel.ty(value).is_scalar());
        if self.closure.is_some() && (is_memory || has_tile || !regions.is_empty()) {
            self.fail(
                "this closure works on single elements, so it cannot use a tile, print or assert, \
                 and only that of `map_elementwise` may load, store and use atomics: do that outside, \
                 and pass tiles in as a tuple",
            );
        }
        (id, results)
    }

    /// Appends an instruction that has no region, and gives its result if it has one.
    pub fn instruction(&mut self, op: Op, args: &[Raw]) -> Option<Raw> {
        let args: Values = args.iter().map(|&arg| self.value(arg)).collect();
        let (id, results) = self.push(op, &args, &[]);
        self.event(Event::Inst(id));
        let result = *results.first()?;
        self.known[result] = self.fold(id);
        Some(self.define(result))
    }

    /// Enough arithmetic to follow a counter through an unrolled loop.
    fn fold(&self, id: InstId) -> Option<i128> {
        use tile_ir::BinaryOp::*;
        let inst = &self.draft.kernel.insts[id];
        let elem = Some(self.draft.kernel.elem(inst.results[0])).filter(|elem| elem.is_int())?;
        let arg = |index: usize| self.known[inst.args[index]];
        let value = match inst.op {
            Op::Const(constant) => constant.as_int(),
            Op::Cast(_) => arg(0),
            Op::Binary(Add) => Some(arg(0)? + arg(1)?),
            Op::Binary(Sub) => Some(arg(0)? - arg(1)?),
            Op::Binary(Mul) => arg(0)?.checked_mul(arg(1)?),
            Op::Binary(Div) => arg(0)?.checked_div(arg(1)?),
            Op::Binary(Rem) => arg(0)?.checked_rem(arg(1)?),
            Op::Binary(And) => Some(arg(0)? & arg(1)?),
            Op::Binary(Or) => Some(arg(0)? | arg(1)?),
            Op::Binary(Xor) => Some(arg(0)? ^ arg(1)?),
            _ => None,
        };
        tile_ir::Constant::int(elem, value?).as_int()
    }
}

/// Appends an instruction whose scalar region `body` traces. It gets `copies` scalars for each operand.
pub(crate) fn with_closure(
    op: Op,
    args: &[Raw],
    copies: usize,
    body: &mut dyn FnMut(&[Raw]) -> Vec<Raw>,
) -> Vec<Raw> {
    let (values, params, opening, horizon, loc, outer) = with(|trace| {
        let values: Values = args.iter().map(|&arg| trace.value(arg)).collect();
        let scalar = |&value: &Value| Type::scalar(trace.draft.kernel.elem(value));
        let types: Vec<Type> = values.repeat(copies).iter().map(scalar).collect();
        let (opening, horizon) = (trace.open(Construct::Closure(None)), trace.horizon());
        let outer = trace.closure.replace(op);
        let params = trace.draft.open(&types);
        let params: Vec<Raw> = params.into_iter().map(|param| trace.define(param)).collect();
        (values, params, opening, horizon, trace.draft.loc, outer)
    });
    let params = params.iter().zip(args.iter().cycle()).map(|(own, arg)| own.marked(arg.is_usize));
    let yields = body(&Vec::from_iter(params));
    let marks = Vec::from_iter(yields.iter().map(|raw| raw.is_usize));
    with(|trace| {
        trace.draft.loc = loc;
        let yields: Values = yields.into_iter().map(|raw| trace.value(raw)).collect();
        let region = trace.draft.close(&yields);
        let op = std::mem::replace(&mut trace.closure, outer).expect("a closure is open");
        trace.end(horizon);
        let (id, results) = trace.push(op, &values, &[region]);
        trace.record.events[opening] = Event::Open(Construct::Closure(Some(id)), loc);
        results.into_iter().zip(marks).map(|(all, mark)| trace.define(all).marked(mark)).collect()
    })
}

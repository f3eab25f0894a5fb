//! Builds a kernel, instruction by instruction, checking types as it goes.

use crate::arena::Id;
use crate::error::{Error, Result};
use crate::kernel::*;
use crate::op::{BinaryOp, CompareOp, Op, UnaryOp};
use crate::scheduled::{PipelineStep, ScheduledOp};
use crate::types::{Constant, ElemType, Type};
use crate::typing::result_types;

/// Appends to the innermost open region.
///
/// Only [`Builder::try_push`] reports an ill-typed instruction at once. The other methods remember
/// the first error for [`Builder::finish`], and give stand-in values so that a pass can run to its end.
#[derive(Debug)]
pub struct Builder {
    /// The kernel so far.
    pub kernel: Kernel,
    /// The place given to new instructions.
    pub loc: Loc,
    open: Vec<RegionId>,
    error: Option<String>,
}

impl Builder {
    /// Continues at the end of a kernel's body.
    pub fn new(kernel: Kernel) -> Builder {
        Builder { kernel, loc: Loc::NONE, open: vec![Kernel::BODY], error: None }
    }

    /// The kernel, unless `pass` built something ill-typed.
    pub fn finish(self, pass: &'static str) -> Result<Kernel> {
        match self.error {
            None => Ok(self.kernel),
            Some(message) => Err(Error::Internal { pass, message }),
        }
    }

    /// The open regions, outermost first.
    pub fn open_regions(&self) -> &[RegionId] {
        &self.open
    }

    /// Starts a region, and gives its parameters.
    pub fn open(&mut self, params: &[Type]) -> Values {
        let region = self.kernel.regions.push(Region::default());
        let values = &mut self.kernel.values;
        let param = |(index, ty): (usize, &Type)| {
            values.push(ValueData { ty: ty.clone(), def: Def::Param(region, index) })
        };
        let params: Values = params.iter().enumerate().map(param).collect();
        self.kernel.regions[region].params = params.clone();
        self.open.push(region);
        params
    }

    /// Gives the innermost region one more parameter.
    pub fn add_param(&mut self, ty: Type) -> Value {
        let region = self.open[self.open.len() - 1];
        let def = Def::Param(region, self.kernel.regions[region].params.len());
        let param = self.kernel.values.push(ValueData { ty, def });
        self.kernel.regions[region].params.push(param);
        param
    }

    /// Ends the innermost region, which is then ready to be given to an instruction.
    pub fn close(&mut self, yields: &[Value]) -> RegionId {
        let region = self.open[self.open.len() - 1];
        self.open.truncate((self.open.len() - 1).max(1));
        self.kernel.regions[region].yields = yields.into();
        region
    }

    /// A region whose instructions and yields `body` makes from its parameters.
    pub fn region(
        &mut self,
        params: &[Type],
        body: impl FnOnce(&mut Builder, &[Value]) -> Values,
    ) -> RegionId {
        let params = self.open(params);
        let yields = body(self, &params);
        self.close(&yields)
    }

    /// Appends an instruction, or says which typing rule it breaks.
    pub fn try_push(
        &mut self,
        op: Op,
        args: &[Value],
        regions: &[RegionId],
    ) -> Result<Values, String> {
        self.try_push_at(self.open.len() - 1, op, args, regions)
    }

    /// As `try_push`, into `open_regions()[depth]`: before the instruction that is being built there.
    pub fn try_push_at(
        &mut self,
        depth: usize,
        op: Op,
        args: &[Value],
        regions: &[RegionId],
    ) -> Result<Values, String> {
        let types = result_types(&self.kernel, &op, args, regions)?;
        let id = InstId::new(self.kernel.insts.len());
        let result =
            |(index, ty)| self.kernel.values.push(ValueData { ty, def: Def::Result(id, index) });
        let results: Values = types.into_iter().enumerate().map(result).collect();
        let inst = Inst {
            op,
            args: args.into(),
            results: results.clone(),
            regions: regions.into(),
            loc: self.loc,
        };
        self.kernel.insts.push(inst);
        self.kernel.regions[self.open[depth]].insts.push(id);
        Ok(results)
    }

    /// Appends an instruction.
    pub fn push(&mut self, op: Op, args: &[Value], regions: &[RegionId]) -> Values {
        self.try_push(op.clone(), args, regions).unwrap_or_else(|message| {
            self.error.get_or_insert(format!("{op:?}: {message}"));
            let most = regions
                .first()
                .map_or(1, |&region| self.kernel.regions[region].yields.len().max(1));
            Values::from_elem(self.index(0), most)
        })
    }

    /// Appends an instruction that has one result and no region.
    pub fn op(&mut self, op: Op, args: &[Value]) -> Value {
        self.push(op, args, &[])[0]
    }

    /// A scalar constant.
    pub fn constant(&mut self, constant: Constant) -> Value {
        self.op(Op::Const(constant), &[])
    }

    /// A constant that comes before every instruction, so that earlier ones can use it too.
    pub fn constant_at_start(&mut self, constant: Constant) -> Value {
        let pushed = self.try_push_at(0, Op::Const(constant), &[], &[]);
        self.kernel.regions[Kernel::BODY].insts.rotate_right(1);
        pushed.expect("a constant has no operand to be wrong")[0]
    }

    /// `value as elem`.
    pub fn int(&mut self, elem: ElemType, value: i128) -> Value {
        self.constant(Constant::int(elem, value))
    }

    /// `value as elem`.
    pub fn float(&mut self, elem: ElemType, value: f64) -> Value {
        self.constant(Constant::float(elem, value))
    }

    /// An `i64` constant.
    pub fn index(&mut self, value: i64) -> Value {
        self.int(ElemType::I64, value.into())
    }

    /// The length of a tensor's axis.
    pub fn extent(&mut self, tensor: TensorId, axis: usize) -> Value {
        match self.kernel.signature.tensors[tensor].axes[axis] {
            Extent::Dim(dim) => self.op(Op::Extent(dim), &[]),
            Extent::Fixed(len) => self.index(len as i64),
        }
    }

    /// Zeros of any type.
    pub fn zeros(&mut self, ty: &Type) -> Value {
        let zero = self.int(ty.elem, 0);
        self.broadcast(zero, &ty.shape)
    }

    /// The position along one axis of `shape`, with sides of 1 on the other axes.
    pub fn positions(&mut self, shape: &[usize], axis: usize) -> Value {
        let range = self.op(Op::Arange(shape[axis]), &[]);
        let sides: Vec<usize> =
            (0..shape.len()).map(|other| if other == axis { shape[axis] } else { 1 }).collect();
        self.reshape(range, &sides)
    }

    /// `op x`.
    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Value {
        self.op(Op::Unary(op), &[x])
    }

    /// `a op b`.
    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.op(Op::Binary(op), &[a, b])
    }

    /// `a op b`.
    pub fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Value {
        self.op(Op::Compare(op), &[a, b])
    }

    /// `a` where the condition holds, else `b`.
    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        self.op(Op::Select, &[condition, a, b])
    }

    /// `x as to`; `x` itself if it has that type.
    pub fn cast(&mut self, x: Value, to: ElemType) -> Value {
        if self.kernel.elem(x) == to { x } else { self.op(Op::Cast(to), &[x]) }
    }

    /// The bits of `x` as another type; `x` itself if it has that type.
    pub fn bitcast(&mut self, x: Value, to: ElemType) -> Value {
        if self.kernel.elem(x) == to { x } else { self.op(Op::Bitcast(to), &[x]) }
    }

    /// `x` repeated to fill a shape; `x` itself if it has that shape.
    pub fn broadcast(&mut self, x: Value, shape: &[usize]) -> Value {
        if self.kernel.shape(x)[..] == *shape {
            x
        } else {
            self.op(Op::Broadcast(shape.into()), &[x])
        }
    }

    /// `x` in another shape; `x` itself if it has that shape.
    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Value {
        if self.kernel.shape(x)[..] == *shape {
            x
        } else {
            self.op(Op::Reshape(shape.into()), &[x])
        }
    }

    /// The tile of `shape` whose position `i` along `axis` is position `i + by` of `x`.
    pub fn shifted(&mut self, x: Value, shape: &[usize], axis: usize, by: i64) -> Value {
        let (positions, by) = (self.positions(shape, axis), self.index(by));
        let index = self.binary(BinaryOp::Add, positions, by);
        self.op(Op::Gather { axis }, &[x, index])
    }

    /// The tile of `shape` that has the `first` positions of one part, then those of the other.
    pub fn joined(
        &mut self,
        parts: [Value; 2],
        shape: &[usize],
        axis: usize,
        first: usize,
    ) -> Value {
        let (positions, limit) = (self.positions(shape, axis), self.index(first as i64));
        let in_first = self.compare(CompareOp::Lt, positions, limit);
        let x = self.shifted(parts[0], shape, axis, 0);
        let y = self.shifted(parts[1], shape, axis, -(first as i64));
        self.select(in_first, x, y)
    }

    /// Whether a `For` with this start, end and step has any iteration.
    pub fn loop_runs(&mut self, [start, end, step]: [Value; 3]) -> Value {
        let zero = self.index(0);
        let is_nonempty = self.compare(CompareOp::Lt, start, end);
        let is_forward = self.compare(CompareOp::Gt, step, zero);
        self.binary(BinaryOp::And, is_nonempty, is_forward)
    }

    /// How many iterations a `For` with these bounds has. Its step must be positive, and the distance
    /// from its start to its end must fit `i64`.
    pub fn iterations(&mut self, [start, end, step]: [Value; 3]) -> Value {
        let (zero, one) = (self.index(0), self.index(1));
        let distance = self.binary(BinaryOp::Sub, end, start);
        let last = self.binary(BinaryOp::Sub, distance, one);
        let last = self.binary(BinaryOp::Max, last, zero);
        let steps = self.binary(BinaryOp::Div, last, step);
        let count = self.binary(BinaryOp::Add, steps, one);
        let runs = self.compare(CompareOp::Lt, start, end);
        self.select(runs, count, zero)
    }

    /// A step of a pipeline.
    pub fn step(&mut self, step: PipelineStep, pipeline: usize) {
        self.push(Op::Scheduled(ScheduledOp::Pipeline(step, pipeline)), &[], &[]);
    }

    /// Reduces `x` along an axis by a commutative operation.
    pub fn reduce(&mut self, op: BinaryOp, x: Value, axis: usize) -> Value {
        let scalar = Type::scalar(self.kernel.elem(x));
        let region =
            self.region(&[scalar.clone(), scalar], |b, params| b.push(Op::Binary(op), params, &[]));
        self.push(Op::Reduce { axis, commutative: true }, &[x], &[region])[0]
    }
}

//! Sources, arithmetic and the operations that run a scalar region on each element.

use super::{Lowerer, Tile};
use crate::analysis::range::Range;
use crate::layout::Layout;
use crate::output::Param;
use crate::path::Path;
use crate::thread::{Class, Opcode, Operand, Operands, Reg, Rounding, Ty, Val, print};
use smallvec::SmallVec;
use tile_ir::{BinaryOp, CompareOp, DimId, ElemType, Inst, Op, RegionId, ScalarId, UnaryOp};

/// One element of each of several tiles.
pub(super) type Row = SmallVec<[Val; 3]>;

impl Lowerer<'_> {
    pub(super) fn elementwise(&mut self, inst: &Inst, layout: &Layout) -> Tile {
        let ty = self.kernel.ty(inst.results[0]);
        let vals: Vec<Val> = if let Op::Arange(_) = inst.op {
            let position = self.position(layout, 0);
            layout
                .offsets(&ty.shape)
                .iter()
                .map(|coord| self.b.offset(position, coord[0] as i64))
                .collect()
        } else {
            let elem = inst.args.last().map_or(ty.elem, |&arg| self.kernel.elem(arg));
            self.rare_or_rows(inst, layout).unwrap_or_else(|rows| {
                if let (&Op::Binary(op), ElemType::F16 | ElemType::BF16) = (&inst.op, elem) {
                    return self.binary_of_halves(op, ty, layout, &rows);
                }
                let is_quotient = (&inst.op, elem) == (&Op::Binary(BinaryOp::Div), ElemType::F32);
                let quotients = is_quotient.then(|| self.divide_by_shared(&rows)).flatten();
                quotients.unwrap_or_else(|| {
                    rows.iter().map(|args| self.element(&inst.op, elem, args)).collect()
                })
            })
        };
        Tile::new(ty.elem, &ty.shape, layout, vals)
    }

    /// For each element that a thread holds of `shape`, the matching elements of some values.
    pub(super) fn rows(
        &mut self,
        values: &[tile_ir::Value],
        shape: &[usize],
        layout: &Layout,
    ) -> Vec<Row> {
        let columns: Vec<_> =
            values.iter().map(|&value| self.get_all(value, shape, layout)).collect();
        (0..layout.local_count(shape))
            .map(|at| columns.iter().map(|column| column[at]).collect())
            .collect()
    }

    /// `elem` is the type of the last operand.
    fn element(&mut self, op: &Op, elem: ElemType, args: &[Val]) -> Val {
        match *op {
            Op::Const(constant) => Val::constant(constant),
            Op::Param(id) => self.scalar_param(id),
            Op::Extent(id) => self.extent(id),
            Op::ProgramId(axis) => self.program_id(axis),
            Op::NumPrograms(axis) => self.num_programs(axis),
            Op::Unary(op) => self.unary(op, elem, args[0]),
            Op::Binary(op) => self.binary(op, elem, args[0], args[1]),
            Op::Compare(op) => self.compare(op, elem, args[0], args[1]),
            Op::Fma => self.float(Opcode::Fma(Ty::of(elem)), args),
            Op::Approx(op) => self.float(Opcode::Approx(op), args),
            Op::Select => self.b.select(elem, args[0], args[1], args[2]),
            Op::Cast(to) => self.cast(args[0], elem, to),
            Op::Bitcast(to) => self.bitcast(args[0], elem, to),
            _ => {
                self.fail(&format!("{op:?} has no element-wise form"));
                Val::Imm(0)
            }
        }
    }

    pub(super) fn extent(&mut self, id: DimId) -> Val {
        let facts = self.plan.facts.dims[id];
        self.index_param(Param::Extent(id), Range::of_extent(facts), facts.align_log2)
    }

    pub(super) fn axis_extent(&mut self, extent: tile_ir::Extent) -> Val {
        match extent {
            tile_ir::Extent::Dim(id) => self.extent(id),
            tile_ir::Extent::Fixed(len) => Val::Imm(len as i64),
        }
    }

    fn scalar_param(&mut self, id: ScalarId) -> Val {
        let (elem, facts) = (self.kernel.signature.scalars[id].elem, self.plan.facts.scalars[id]);
        if elem == ElemType::I64 {
            return self.index_param(
                Param::Scalar(id),
                Range::of_scalar(facts, elem),
                facts.align_log2,
            );
        }
        let word = self.param(Param::Scalar(id), Class::of_word(elem));
        if elem.is_int() && elem.bytes() >= 4 {
            // A cast to an index finds the facts on the register.
            self.b.atom(
                word,
                if facts.small { Range::of_scalar(facts, elem) } else { Range::I64 },
                facts.align_log2.into(),
            );
        }
        self.b.unpack(elem, &[word], 1)[0]
    }

    fn float_operands(&mut self, ty: Ty, args: &[Val]) -> Operands {
        let operand = |&arg: &Val| match arg {
            Val::Imm(bits) if ty == Ty::F32 => Operand::F32(bits as u32),
            Val::Imm(bits) => Operand::F64(bits as u64),
            _ => self.b.operand(arg),
        };
        args.iter().map(operand).collect()
    }

    /// An `f32` or `f64` instruction.
    pub(super) fn float(&mut self, opcode: Opcode, args: &[Val]) -> Val {
        let ty = opcode.result_type();
        if !matches!(ty, Ty::F32 | Ty::F64) {
            self.fail("arithmetic on a small float was not expanded");
        }
        let operands = self.float_operands(ty, args);
        self.b.pure(opcode, &operands).into()
    }

    fn unary(&mut self, op: UnaryOp, elem: ElemType, x: Val) -> Val {
        let ty = Ty::of(elem);
        let opcode = match (op, elem) {
            (_, ElemType::Bool) => return self.b.not(x),
            (UnaryOp::Neg, ElemType::I64) => return self.b.add_scaled(Val::Imm(0), x, -1),
            (UnaryOp::Not, ElemType::I64) => return self.b.add_scaled(Val::Imm(-1), x, -1),
            _ if elem.is_int() => return self.b.integer_unary(op, elem, x),
            (UnaryOp::Sqrt, _) => Opcode::Sqrt(ty),
            (UnaryOp::Floor, _) => Opcode::CvtRound(Rounding::Floor, ty, ty),
            (UnaryOp::Ceil, _) => Opcode::CvtRound(Rounding::Ceil, ty, ty),
            (UnaryOp::Trunc, _) => Opcode::CvtRound(Rounding::Trunc, ty, ty),
            (UnaryOp::RoundEven, _) => Opcode::CvtRound(Rounding::RoundEven, ty, ty),
            (UnaryOp::Neg, _) => Opcode::Neg(ty),
            (UnaryOp::Abs, _) => Opcode::Abs(ty),
            (UnaryOp::Not | UnaryOp::CountOnes | UnaryOp::LeadingZeros, _) => {
                unreachable!("a verified kernel has no {op:?} of a float")
            }
        };
        self.float(opcode, &[x])
    }

    pub(super) fn binary(&mut self, op: BinaryOp, elem: ElemType, a: Val, b: Val) -> Val {
        match (op, elem) {
            (BinaryOp::And, ElemType::Bool) => self.b.and(a, b),
            (BinaryOp::Or, ElemType::Bool) => self.b.or(a, b),
            (_, ElemType::Bool) => self.b.xor(a, b),
            (_, ElemType::I64) => self.b.index_binary(op, a, b),
            _ if elem.is_int() => self.b.integer_binary(op, elem, a, b),
            (_, ElemType::F16 | ElemType::BF16) => self.binary_of_pairs(op, elem, &[a], &[b])[0],
            (BinaryOp::CopySign, _) => self.float(Opcode::Copysign(Ty::of(elem)), &[b, a]),
            _ => self.float(Opcode::binary(op, Ty::of(elem)), &[a, b]),
        }
    }

    pub(super) fn compare(&mut self, op: CompareOp, elem: ElemType, a: Val, b: Val) -> Val {
        match elem {
            ElemType::I64 => self.b.index_compare(op, a, b),
            ElemType::Bool => {
                let [a, b] = [a, b].map(|x| self.cast(x, elem, ElemType::U32));
                self.b.integer_compare(op, ElemType::U32, a, b)
            }
            _ if elem.is_int() => self.b.integer_compare(op, elem, a, b),
            _ => {
                let operands = self.float_operands(Ty::of(elem), &[a, b]);
                self.b.pure(Opcode::Setp(op, Ty::of(elem)), &operands).into()
            }
        }
    }

    /// Runs a scalar region on one thread's own values. Its branches may diverge.
    pub(super) fn scalar_region(&mut self, region: RegionId, args: &[Val]) -> Row {
        let (body, loc) = (&self.kernel.regions[region], self.b.loc);
        body.params.iter().zip(args).for_each(|(&param, &arg)| self.define_scalar(param, arg));
        self.region(region);
        self.b.loc = loc;
        body.yields.iter().map(|&value| self.scalar(value)).collect()
    }

    pub(super) fn map(&mut self, inst: &Inst) {
        let (shape, layout) =
            (self.kernel.shape(inst.results[0]), self.plan.layout(inst.results[0]));
        let apply = |this: &mut Self, args: &Row| match &inst.op {
            Op::InlinePtx { text } => this.inline_ptx(inst, text, args),
            _ => this.scalar_region(inst.regions[0], args),
        };
        let rows: Vec<Row> =
            self.rows(&inst.args, shape, &layout).iter().map(|args| apply(self, args)).collect();
        self.define_rows(&inst.results, &layout, &rows);
    }

    /// Gives each of some values its column of `rows`.
    pub(super) fn define_rows(&mut self, values: &[tile_ir::Value], layout: &Layout, rows: &[Row]) {
        for (column, &value) in values.iter().enumerate() {
            let (ty, vals) =
                (self.kernel.ty(value), rows.iter().map(|row| row[column]).collect::<Vec<_>>());
            self.define(value, Tile::new(ty.elem, &ty.shape, layout, vals));
        }
    }

    fn inline_ptx(&mut self, inst: &Inst, text: &str, args: &[Val]) -> Row {
        let kernel = self.kernel;
        let names = vec![String::new(); inst.results.len() + args.len()];
        self.check(
            print::substitute(text, &names)
                .map(drop)
                .map_err(|message| kernel.error(inst.loc, message)),
        );
        self.report.took(Path::InlinePtx);
        let operands: Operands = inst
            .args
            .iter()
            .zip(args)
            .map(|(&arg, &val)| self.raw_bits(val, kernel.elem(arg)).into())
            .collect();
        let results: Vec<Reg> = inst
            .results
            .iter()
            .map(|&result| self.b.fresh(Class::of_raw(kernel.elem(result))))
            .collect();
        self.b.inline(text, &results, &operands);
        inst.results
            .iter()
            .zip(results)
            .map(|(&result, reg)| self.typed_bits(reg, kernel.elem(result)))
            .collect()
    }
}

//! Rewrites `Print` and `Assert` into accesses to the log. It takes a verified kernel.

use super::log::{Assertion, Log, Print, RECORD_HEADER_WORDS};
use crate::ElemType::{Bool, I64, U64};
use crate::{
    AtomicOp, BinaryOp, Builder, CompareOp, Extent, Kernel, Op, Ordering, Result, Rewriter,
    TensorId, TensorParam, UnaryOp, Value, Values,
};

/// The kernel with the log as its last tensor and no `Print` or `Assert`, unless it has neither.
pub fn lower(kernel: &Kernel) -> Result<Option<(Kernel, Log)>> {
    let mut log = Log::default();
    kernel.walk(Kernel::BODY, &mut |_, inst| match &inst.op {
        Op::Print { pieces } => log.prints.push(Print {
            pieces: pieces.clone(),
            types: inst.args.iter().map(|&arg| kernel.ty(arg).clone()).collect(),
        }),
        Op::Assert { message } => log
            .assertions
            .push(Assertion { place: kernel.place(inst.loc), message: message.clone() }),
        _ => {}
    });
    if log.prints.is_empty() && log.assertions.is_empty() {
        return Ok(None);
    }

    let mut rewriter = Rewriter::new(kernel);
    let tensor = rewriter.b.kernel.signature.tensors.push(TensorParam {
        name: "log".into(),
        elem: U64,
        axes: vec![Extent::Fixed(log.words())],
        mutable: true,
    });
    // A rewriter meets instructions in the order of `walk`, so the numbers agree.
    let (mut prints, mut assertions) = (0, 0);
    rewriter.inline(Kernel::BODY, &[], &mut |rewriter, inst, args| {
        let mut writer = Writer { b: &mut rewriter.b, tensor, log: &log };
        match inst.op {
            Op::Print { .. } => {
                writer.print(prints, args);
                prints += 1;
            }
            Op::Assert { .. } => {
                writer.assert(assertions, args[0]);
                assertions += 1;
            }
            _ => return None,
        }
        Some(Values::new())
    });
    Ok(Some((rewriter.b.finish("debug")?, log)))
}

struct Writer<'a> {
    b: &'a mut Builder,
    tensor: TensorId,
    log: &'a Log,
}

impl Writer<'_> {
    fn print(&mut self, number: usize, values: &[Value]) {
        let words = self.log.prints[number].words();
        let size = self.b.int(U64, words as i128);
        let reserved = self.atomic(AtomicOp::Add, 0, size);
        let reserved = self.b.cast(reserved, I64);
        let start = self.offset(reserved, self.log.header_words());
        let last_start = self.b.index(self.log.words() as i64 - words as i64);
        let fits = self.b.compare(CompareOp::Le, start, last_start);

        let header: [Value; RECORD_HEADER_WORDS] =
            [self.b.int(U64, number as i128 + 1), self.program()];
        let mut used = 0;
        for &value in header.iter().chain(values) {
            let ty = self.b.kernel.ty(value).clone();
            let (mut index, mut stride) = (self.offset(start, used), 1);
            for axis in (0..ty.shape.len()).rev() {
                let (positions, step) = (self.b.positions(&ty.shape, axis), self.b.index(stride));
                let along = self.b.binary(BinaryOp::Mul, positions, step);
                index = self.b.binary(BinaryOp::Add, index, along);
                stride *= ty.shape[axis] as i64;
            }
            let bits =
                if ty.elem == Bool { value } else { self.b.bitcast(value, ty.elem.unsigned()) };
            let bits = self.b.cast(bits, U64);
            self.b.push(Op::Store(self.tensor), &[index, fits, bits], &[]);
            used += ty.count();
        }
    }

    fn assert(&mut self, number: usize, condition: Value) {
        let mut holds = condition;
        for axis in 0..self.b.kernel.shape(condition).len() {
            holds = self.b.reduce(BinaryOp::And, holds, axis);
        }
        let holds = self.b.reshape(holds, &[]);
        let pass = self.b.region(&[], |_, _| Values::new());

        self.b.open(&[]);
        let program = self.program();
        let complement = self.b.unary(UnaryOp::Not, program);
        self.atomic(AtomicOp::Max, 1 + number, complement);
        self.b.push(Op::Exit, &[], &[]);
        let fail = self.b.close(&[]);
        self.b.push(Op::If, &[holds], &[pass, fail]);
    }

    /// This program's number, as a `u64`.
    fn program(&mut self) -> Value {
        let mut number = self.b.op(Op::ProgramId(2), &[]);
        for axis in [1, 0] {
            let size = self.b.op(Op::NumPrograms(axis), &[]);
            let before = self.b.binary(BinaryOp::Mul, number, size);
            let position = self.b.op(Op::ProgramId(axis), &[]);
            number = self.b.binary(BinaryOp::Add, before, position);
        }
        self.b.cast(number, U64)
    }

    fn offset(&mut self, index: Value, words: usize) -> Value {
        let words = self.b.index(words as i64);
        self.b.binary(BinaryOp::Add, index, words)
    }

    fn atomic(&mut self, op: AtomicOp, word: usize, value: Value) -> Value {
        let (index, mask) = (self.b.index(word as i64), self.b.int(Bool, 1));
        let atomic = Op::Atomic { tensor: self.tensor, op, ordering: Ordering::Relaxed };
        self.b.op(atomic, &[index, mask, value])
    }
}

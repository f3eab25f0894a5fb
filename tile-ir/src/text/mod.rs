//! The text form, which `docs/internals/ir.md` describes. Printing and parsing lose nothing that the body reaches.

mod parse;
mod print;
mod tokens;

pub use parse::{parse, parse_labelled};

use crate::{InstId, Op, Signature, Table, Value};

/// Numbers that a back end attaches to values and instructions, such as those of their layouts. The
/// text form has `#3` after a value's type, or at the end of an instruction.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    /// Those of values.
    pub values: Table<Value, Option<usize>>,
    /// Those of instructions.
    pub insts: Table<InstId, Option<usize>>,
}

impl Op {
    /// The word that starts it in the text form.
    pub fn name(&self) -> &'static str {
        match self {
            Op::Const(_) => "const",
            Op::Param(_) => "param",
            Op::Extent(_) => "extent",
            Op::ProgramId(_) => "program_id",
            Op::NumPrograms(_) => "num_programs",
            Op::Arange(_) => "arange",
            Op::Unary(op) => op.name(),
            Op::Binary(op) => op.name(),
            Op::Compare(op) => op.name(),
            Op::Fma => "fma",
            Op::Math { op, .. } => op.name(),
            Op::Approx(op) => op.name(),
            Op::Select => "select",
            Op::Cast(_) => "cast",
            Op::Bitcast(_) => "bitcast",
            Op::Map => "map",
            Op::ForEach => "for_each",
            Op::InlinePtx { .. } => "inline_ptx",
            Op::Broadcast(_) => "broadcast",
            Op::Reshape(_) => "reshape",
            Op::Permute(_) => "permute",
            Op::Slice { .. } => "slice",
            Op::Concat { .. } => "concat",
            Op::Gather { .. } => "gather",
            Op::Scatter { .. } => "scatter",
            Op::Tickets => "tickets",
            Op::Overhang { .. } => "overhang",
            Op::Gradient(op) => op.name(),
            Op::Reduce { .. } => "reduce",
            Op::Scan { .. } => "scan",
            Op::Dot(_) => "dot",
            Op::Dequantize => "dequantize",
            Op::Load(_) => "load",
            Op::Store(_) => "store",
            Op::Atomic { .. } => "atomic",
            Op::Prefetch { .. } => "prefetch",
            Op::If => "if",
            Op::For => "for",
            Op::While => "while",
            Op::Exit => "exit",
            Op::Print { .. } => "print",
            Op::Assert { .. } => "assert",
            Op::AsyncCopy { .. } => "async_copy",
            Op::TmaStore(_) => "tma_store",
            Op::TmaAdd(_) => "tma_add",
            Op::Scheduled(op) => op.name(),
        }
    }
}

/// The names by which instructions refer to parameters.
struct Names {
    dims: Vec<String>,
    tensors: Vec<String>,
    scalars: Vec<String>,
}

impl Names {
    fn new(signature: &Signature) -> Names {
        Names {
            dims: signature.dims.iter().map(|(_, name)| name.clone()).collect(),
            tensors: signature.tensors.iter().map(|(_, tensor)| tensor.name.clone()).collect(),
            scalars: signature.scalars.iter().map(|(_, scalar)| scalar.name.clone()).collect(),
        }
    }
}

/// Whether a name needs no quotes.
fn is_word(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

//! A kernel that has been compiled and loaded for one device.

use crate::backend::cpu::CpuCode;
use crate::cuda::Function;
use tile_codegen::Output;
use tile_ir::Type;
use tile_ir::debug::Log;

/// A variant that is ready to run.
pub(crate) struct Program {
    /// If there is one, its tensor follows the kernel's own.
    pub(crate) log: Option<Log>,
    /// What a part hands on, if it runs the tasks of a split launch.
    pub(crate) split_state: Option<Vec<Type>>,
    pub(crate) code: Code,
}

pub(crate) enum Code {
    Cpu(CpuCode),
    Sim { output: Output, module: tile_sim::Module, tensor_names: Vec<String> },
    Cuda { output: Output, function: Function },
}

impl Program {
    /// Whether it is machine code for the CPU.
    pub(crate) fn is_native(&self) -> bool {
        matches!(&self.code, Code::Cpu(code) if code.is_native())
    }

    /// What the code generator gave. The CPU needs none.
    pub(crate) fn output(&self) -> Option<&Output> {
        match &self.code {
            Code::Cpu(_) => None,
            Code::Sim { output, .. } | Code::Cuda { output, .. } => Some(output),
        }
    }
}

//! Runs PTX text on the CPU, finds its faults and counts its memory traffic.
//!
//! The simulator shares no code with Tile's compiler: it knows PTX from NVIDIA's manual. It
//! refuses by name any instruction that it does not model.
//!
//! ```
//! use tile_sim::{Launch, Memory, Module, Region};
//!
//! let module = Module::parse(
//!     ".version 7.0
//!      .target sm_80
//!      .address_size 64
//!      .visible .entry iota(.param .b64 out) {
//!          .reg .b32 %r;
//!          .reg .b64 %rd;
//!          ld.param.b64 %rd, [out];
//!          mov.u32 %r, %tid.x;
//!          mad.wide.u32 %rd, %r, 4, %rd;
//!          st.global.b32 [%rd], %r;
//!          ret;
//!      }",
//! )?;
//!
//! let address = 0x1000_0000u64;
//! let mut out = [0u8; 256];
//! let mut memory = Memory::new();
//! memory.add(Region::writable(address, &mut out));
//! let launch = Launch::new([1, 1, 1], [64, 1, 1], address.to_le_bytes());
//! let counters = module.launch("iota", &launch, &memory)?;
//!
//! assert!(counters.is_fully_coalesced());
//! assert_eq!(out[4 * 63], 63);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod alu;
mod arch;
mod counters;
mod exec;
mod fault;
mod launch;
mod memory;
mod module;
mod parse;
mod program;
mod tensor_map;
mod types;
mod view;

pub use arch::Arch;
pub use counters::{Counters, Counts, GlobalTraffic, SharedTraffic};
pub use fault::{Fault, FaultKind, ParseError, Site, SourceLine};
pub use launch::Launch;
pub use memory::{Memory, Region};
pub use module::Module;
pub use tensor_map::{Swizzle, TensorMap};
pub use view::View;

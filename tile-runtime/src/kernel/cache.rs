//! What a kernel remembers between launches: its variants, and the tuner's winners.
//!
//! A look-up builds its key on the stack and takes a read lock, so it neither allocates nor waits for
//! a thread that is compiling. Nothing is evicted.

use crate::backend::operands::Operands;
use crate::compile::variant::Variant;
use crate::device::DeviceId;
use crate::kernel::bind::Bound;
use crate::kernel::definition::{Class, Evaluated};
use crate::kernel::space::Space;
use crate::model::last::LastAnswer;
use crate::tensor::argument::Value;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError, RwLock};
use tile_codegen::Options;

/// One kernel's memory.
pub struct Cache {
    /// It has none if a list of candidates is empty.
    pub(crate) space: OnceLock<Option<Space>>,
    pub(crate) variants: Table<&'static Variant>,
    /// A key has several where one does not suit every launch.
    pub(crate) winners: Table<SmallVec<[&'static Winner; 4]>>,
    /// Held while tuning, so that threads with one key tune it once.
    pub(crate) tuning: Mutex<()>,
    /// The variants that have been compiled, for saying why the next one is.
    pub(crate) compiled: Mutex<Vec<(DeviceId, &'static Variant)>>,
}

impl Cache {
    /// An empty one.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Cache {
        Cache {
            space: OnceLock::new(),
            variants: Table::new(),
            winners: Table::new(),
            tuning: Mutex::new(()),
            compiled: Mutex::new(Vec::new()),
        }
    }
}

/// What the tuner chose for a bucket of sizes.
pub(crate) struct Winner {
    pub(crate) config: &'static [usize],
    /// It comes first among them, if there are any.
    pub(crate) finalists: Vec<Finalist>,
    /// What it was timed on, if that was a GPU and it has dots.
    pub(crate) setting: Option<Setting>,
    /// The position of the finalist that the last launch took.
    pub(crate) last_choice: LastAnswer,
}

/// What the speed of a kernel with dots depends on, beyond the buckets of its key.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Setting {
    /// A bit for each input whose long rows straddle cache lines. Those favour other tiles, and clusters.
    pub(crate) straddling: u64,
    /// The product of the key's values.
    pub(crate) volume: f64,
}

impl Setting {
    /// Whether one winner serves both. The values of one bucket differ by less than this factor, so only
    /// several that grow together pass it.
    #[inline]
    pub(crate) fn is_like(self, other: Setting) -> bool {
        self.straddling == other.straddling
            && self.volume.max(other.volume) <= 1.5 * self.volume.min(other.volume)
    }
}

/// A configuration that may be the fastest at other sizes than those at which it was timed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Finalist {
    pub(crate) config: Vec<usize>,
    /// Its time there, for each cycle that the model expected.
    pub(crate) seconds_a_cycle: f64,
}

pub(crate) struct Table<V>(RwLock<HashMap<Box<[u8]>, V, FxBuildHasher>>);

impl<V: Clone> Table<V> {
    pub(crate) const fn new() -> Self {
        Table(RwLock::new(HashMap::with_hasher(FxBuildHasher)))
    }

    #[inline]
    pub(crate) fn get(&self, key: &Key) -> Option<V> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(&key.0[..]).cloned()
    }

    /// Sets an entry from what it held, and gives that back.
    pub(crate) fn update(&self, key: &Key, change: impl FnOnce(Option<V>) -> V) -> V {
        let mut map = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let value = change(map.get(&key.0[..]).cloned());
        map.insert(key.0[..].into(), value.clone());
        value
    }
}

/// Every byte that was hashed into it, so unequal values give unequal keys.
#[derive(Default)]
pub(crate) struct Key(SmallVec<[u8; 1024]>);

impl Key {
    /// Adds all that a trace depends on.
    #[inline]
    pub(crate) fn add_trace(&mut self, bound: &Bound, evaluated: &Evaluated) {
        bound.instance.types.hash(self);
        // The members of lists come after these, and their number must not count.
        let own = &bound.args[..bound.definition().params.len()];
        own.iter().for_each(|arg| matches!(arg.0, Value::Absent).hash(self));
        for (generic, value) in bound.definition().generics.iter().zip(&evaluated.generics) {
            if generic.class != Class::Dim {
                value.hash(self);
            }
        }
    }

    /// Makes it the key of a variant. The interpreter's depend on no options or facts, and the CPU's
    /// machine code only on which strides are 1.
    #[inline]
    pub(crate) fn of_variant(
        &mut self,
        bound: &Bound,
        device: DeviceId,
        evaluated: &Evaluated,
        options: &Options,
        operands: &Operands,
    ) {
        self.add_trace(bound, evaluated);
        device.hash(self);
        if !device.is_cpu() {
            options.hash(self);
            operands.hash_facts(self);
        } else if device.is_native() {
            let strides = operands.tensors.iter().flat_map(|tensor| tensor.layout.strides());
            strides.for_each(|&stride| (stride == 1).hash(self));
        }
    }

    /// Makes it the key of a winner, from what the default configuration gives. The alignment and
    /// strides of tensors count, since they change which configuration is fastest.
    #[inline]
    pub(crate) fn of_winner(&mut self, bound: &Bound, device: DeviceId, evaluated: &Evaluated) {
        self.add_trace(bound, evaluated);
        device.hash(self);
        generation().hash(self);
        evaluated.key.iter().for_each(|&value| bucket(value).hash(self));
        if !device.is_cpu() {
            for (param, arg) in bound.definition().params.iter().zip(bound.args) {
                if let Some(tensor) = bound.tensor(param, arg) {
                    tensor.facts().hash(self);
                }
            }
        }
    }
}

impl Hasher for Key {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    #[inline]
    fn write_u8(&mut self, byte: u8) {
        self.0.push(byte);
    }

    /// Most are lengths and discriminants, so small ones take one byte.
    #[inline]
    fn write_usize(&mut self, value: usize) {
        self.0.push(value.min(u8::MAX.into()) as u8);
        if value >= u8::MAX.into() {
            self.write(&value.to_le_bytes());
        }
    }

    fn finish(&self) -> u64 {
        std::hash::BuildHasher::hash_one(&FxBuildHasher, &self.0[..])
    }
}

/// Entries and winners of an earlier one are void.
static GENERATION: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub(crate) fn generation() -> usize {
    GENERATION.load(Ordering::Acquire)
}

/// Makes every launch look for its configuration anew.
pub(crate) fn forget_winners() {
    GENERATION.fetch_add(1, Ordering::Release);
}

/// The widest access, in bytes, and the divisibility that the compiler makes use of.
pub(crate) const WIDE: usize = 16;

/// The value that stands for a value of `key`. Up to 16 that is itself. Above, it is the next of 24,
/// 32, 48, 64, 96 and so on; less one, unless the value is a multiple of 16.
#[inline]
pub(crate) fn bucket(value: usize) -> usize {
    if value <= WIDE {
        return value;
    }
    let step = 1 << ((value - 1).ilog2() - 1);
    let bound = value.div_ceil(step).saturating_mul(step).min(isize::MAX as usize);
    bound - usize::from(!value.is_multiple_of(WIDE))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_octave_has_two_buckets_and_ragged_sizes_have_their_own() {
        let sizes = [0, 7, 16, 17, 32, 781, 784, 1024, 4096, 4112, 5120, 6160];
        assert_eq!(
            sizes.map(super::bucket),
            [0, 7, 16, 23, 32, 1023, 1024, 1024, 4096, 6144, 6144, 8192]
        );
        assert!(super::bucket(usize::MAX) <= isize::MAX as usize);
    }
}

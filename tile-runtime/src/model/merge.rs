//! How the parts of a split loop merge their states, and how long that takes.

use super::LATENCY;
use tile_ir::split::MAX_SLICES;

/// What one block writes to the workspace in a cycle while all do, and what it reads from there.
const STORED_BYTES: f64 = 24.0;
const LOADED_BYTES: f64 = 40.0;
/// What each of its threads may have in flight then.
const THREAD_BYTES: usize = 48 * 4;
/// Beside a dot, shared memory leaves room for few blocks. Up to 8 warps can then hold this much in each
/// thread, their own state included.
const THREAD_BYTES_OF_DOT: usize = 128 * 4;
/// One block reads less than this sooner than several agree on who reads what.
const LEAST_SLICED_BYTES: u64 = 64 << 10;

/// In how many slices the parts share the merge, if the kernel allows any number. If they take several waves,
/// one that waited for a later part would hold up its own block's next.
#[inline]
pub(crate) fn slices(state_bytes: usize, parts: u64, is_one_wave: bool) -> usize {
    let is_large = state_bytes as u64 * parts >= LEAST_SLICED_BYTES;
    if is_large && is_one_wave { MAX_SLICES.min(1 << parts.ilog2()) } else { 1 }
}

/// How many parts' slices a block has registers for. Those of `slices` parts are as large as its own state was.
pub(crate) fn batch(state_bytes: usize, slices: usize, warps: usize, has_dots: bool) -> usize {
    let fit = |thread_bytes: usize| thread_bytes * warps * 32 * slices / state_bytes.max(1);
    let batch = match has_dots && warps <= 8 {
        true => fit(THREAD_BYTES_OF_DOT).saturating_sub(1),
        false => fit(THREAD_BYTES),
    };
    let most = match slices {
        1 => 8,
        MAX_SLICES => 16,
        _ => 2 * slices - 1,
    };
    batch.clamp(slices, most)
}

pub(super) fn cycles(state_bytes: usize, parts: u64, slices: usize, batch: usize) -> f64 {
    let loaded = (parts * state_bytes as u64) as f64 / slices as f64;
    let round_trips =
        if slices > 1 { 2.5 } else { 2.0 } + 0.6 * parts.div_ceil(batch as u64) as f64;
    state_bytes as f64 / STORED_BYTES + loaded / LOADED_BYTES + round_trips * LATENCY
}

//! Which configurations are worth timing for a kernel that holds whole rows.

/// Whether each thread gets vectors of some rows, and a fair number of them.
pub(super) fn suits_rows(rows: usize, size: usize, warps: usize) -> bool {
    let (threads, vectors) = (32 * warps, (rows << size.trailing_zeros()) / 4);
    // More elements in a thread gain about 1% and triple the time to compile, except for the longest
    // rows: there, only programs of few threads fit two to a multiprocessor.
    let most = match size {
        ..=16384 => 56,
        16385..=32768 => 128,
        _ => 208,
    };
    let is_fair = vectors >= threads && (16..=most).contains(&(rows * size / threads));
    match (rows, warps) {
        (1, 1) if size < 64 => true,
        (1, 32) if size > 65536 => true,
        _ => is_fair && (rows == 1 || (2..=4).contains(&warps)),
    }
}

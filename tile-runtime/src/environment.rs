//! Every environment variable that Tile reads. One that is empty counts as not set.

use crate::error::fail;
use crate::{Checks, Result};

fn read(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// `TILE_DEVICE`: the name of the device to use.
pub(crate) fn device() -> Option<String> {
    read("TILE_DEVICE")
}

/// `TILE_CHECK`: what the CPU's checking mode looks for.
pub(crate) fn checks() -> Result<Option<Checks>> {
    let Some(list) = read("TILE_CHECK").filter(|list| list != "0") else { return Ok(None) };
    let mut checks = Checks::default();
    for word in list.split(',').map(str::trim) {
        checks = match word {
            "1" | "races" => checks,
            "nans" => checks.nans(true),
            "indices" => checks.indices(true),
            _ => fail!(Argument, "TILE_CHECK has `{word}`: expected `races`, `nans` or `indices`"),
        };
    }
    Ok(Some(checks))
}

/// `TILE_STEP_LIMIT`: when the simulator gives up on a kernel.
pub(crate) fn step_limit() -> Result<Option<u64>> {
    let Some(text) = read("TILE_STEP_LIMIT") else { return Ok(None) };
    match text.replace('_', "").parse() {
        Ok(steps) => Ok(Some(steps)),
        Err(_) => fail!(Argument, "TILE_STEP_LIMIT is `{text}`: expected a whole number"),
    }
}

/// `TILE_WATCHDOG`: whether a deadlock on the GPU becomes an error. Every launch asks, so it is read once.
#[inline]
pub(crate) fn watchdog() -> bool {
    static ENABLED: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| read("TILE_WATCHDOG").is_some_and(|value| value != "0"));
    *ENABLED
}

/// `TILE_PROFILE`: where the trace goes, if launches are to be timed.
pub(crate) fn profile() -> Option<std::path::PathBuf> {
    match &*read("TILE_PROFILE")? {
        "0" => None,
        "1" => Some(format!("tile-profile-{}.json", std::process::id()).into()),
        _ => std::env::var_os("TILE_PROFILE").map(Into::into),
    }
}

/// `NVTX_INJECTION64_PATH`: the library of the profiler that started this process.
pub(crate) fn nvtx_library() -> Option<std::ffi::OsString> {
    std::env::var_os("NVTX_INJECTION64_PATH").filter(|path| !path.is_empty())
}

/// `TILE_DUMP`: whether to print this kernel's IR after each pass.
pub(crate) fn dumps(kernel: &str) -> bool {
    selects("TILE_DUMP", kernel)
}

/// `TILE_LOG`: whether to report when this kernel is compiled or tuned.
pub(crate) fn logs(kernel: &str) -> bool {
    selects("TILE_LOG", kernel)
}

/// The variable is `1` for every kernel, or a list of names.
fn selects(variable: &str, kernel: &str) -> bool {
    read(variable).is_some_and(|list| list == "1" || list.split(',').any(|n| n.trim() == kernel))
}

//! Every environment variable that Tile reads. One that is empty counts as not set.

use crate::error::fail;
use crate::{Checks, Result};
use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};
use std::path::PathBuf;
use std::time::Duration;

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

/// `TILE_VECTOR_BITS`: the widest vectors that the CPU's machine code may use.
#[cfg(feature = "mlir")]
pub(crate) fn vectors() -> Result<Option<tile_codegen::mlir::Vectors>> {
    use tile_codegen::mlir::Vectors;
    let Some(text) = read("TILE_VECTOR_BITS") else { return Ok(None) };
    Ok(Some(match &*text {
        "128" => Vectors::Bits128,
        "256" => Vectors::Bits256,
        "512" => Vectors::Bits512,
        _ => fail!(Argument, "TILE_VECTOR_BITS is `{text}`: expected 128, 256 or 512"),
    }))
}

fn amount(name: &str) -> Result<Option<f64>> {
    let Some(text) = read(name) else { return Ok(None) };
    match text.replace('_', "").parse() {
        Ok(amount) if amount >= 0.0 => Ok(Some(amount)),
        _ => fail!(Argument, "{name} is `{text}`: expected a number, 0 or more"),
    }
}

/// `TILE_CACHE_DIR`, or else Tile's folder among the platform's caches.
pub(crate) fn cache_folder() -> Option<PathBuf> {
    let named = std::env::var_os("TILE_CACHE_DIR").filter(|path| !path.is_empty());
    let usual = || Some(choose_native_strategy().ok()?.cache_dir().join("tile-jit"));
    named.map(PathBuf::from).or_else(usual)
}

/// `TILE_CACHE_MB`: the disk cache's limit, if it is set.
pub(crate) fn cache_bytes() -> Result<Option<u64>> {
    Ok(amount("TILE_CACHE_MB")?.map(|megabytes| (megabytes * 1e6) as u64))
}

/// `TILE_TUNE_SECONDS`: when a search of a large space stops.
pub(crate) fn tuning_budget() -> Result<Duration> {
    let seconds = amount("TILE_TUNE_SECONDS")?.unwrap_or(10.0);
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

/// `TILE_WORKSPACE_MB`: the most memory that a split launch may take.
pub(crate) fn workspace_bytes() -> Result<usize> {
    Ok((amount("TILE_WORKSPACE_MB")?.unwrap_or(256.0) * 1e6) as usize)
}

/// `TILE_TUNE_MB`: the device memory that the tuner's copies may take.
pub(crate) fn tuning_bytes() -> Result<usize> {
    Ok(amount("TILE_TUNE_MB")?.map_or(usize::MAX, |megabytes| (megabytes * 1e6) as usize))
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

//! A module of kernels, and the Python that is built into it.

use super::kernel::Kernel;
use super::xla::xla_handler;
use super::{Function, exception};
use crate::{OnMiss, Tuning};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyModule};
use std::path::PathBuf;

const SOURCES: [(&str, &str); 4] = [
    ("export", include_str!("export.py")),
    ("jax_ops", include_str!("jax_ops.py")),
    ("library", include_str!("library.py")),
    ("torch_ops", include_str!("torch_ops.py")),
];

/// One of the Python files beside this one, as a module. It runs when it is first asked for.
#[pyfunction]
pub(super) fn load<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    static OWNER: u8 = 0;
    let Some(&(_, source)) = SOURCES.iter().find(|it| it.0 == name) else {
        return Err(PyValueError::new_err(format!("Tile has no Python module `{name}`")));
    };
    // Each library of kernels has its own copy.
    let (modules, own_name) = (
        py.import("sys")?.getattr("modules")?,
        format!("_tile_{name}_{:x}", (&raw const OWNER).addr()),
    );
    if let Ok(known) = modules.get_item(&own_name) {
        return Ok(known);
    }
    let (builtins, module) = (py.import("builtins")?, PyModule::new(py, &own_name)?);
    let code = builtins.call_method1("compile", (source, format!("<tile: {name}.py>"), "exec"))?;
    builtins.call_method1("exec", (code, module.dict()))?;
    modules.call_method1("setdefault", (own_name, module))
}

/// Saves the winners of this module's kernels so far, and keeps the file's other entries.
#[pyfunction]
fn save_tuning(path: PathBuf) -> PyResult<()> {
    Tuning::current().save(path).map_err(exception)
}

/// Takes winners from a tuning file. A call that has no entry there tunes, takes the nearest entry, or fails.
#[pyfunction]
#[pyo3(signature = (path, on_miss = "tune"))]
fn load_tuning(path: PathBuf, on_miss: &str) -> PyResult<()> {
    let on_miss = match on_miss {
        "tune" => OnMiss::Tune,
        "nearest" => OnMiss::Nearest,
        "fail" => OnMiss::Fail,
        _ => {
            return Err(PyValueError::new_err(format!(
                "`on_miss` is {on_miss:?}, and must be \"tune\", \"nearest\" or \"fail\""
            )));
        }
    };
    Tuning::read(path).map(|tuning| tuning.install(on_miss)).map_err(exception)
}

/// Fills a module with the functions of these kernels.
pub fn export(module: &Bound<PyModule>, functions: &[&'static Function]) -> PyResult<()> {
    let (py, kernels) =
        (module.py(), Vec::from_iter(functions.iter().map(|function| Kernel::new(function))));
    module.add_function(wrap_pyfunction!(save_tuning, module)?)?;
    module.add_function(wrap_pyfunction!(load_tuning, module)?)?;
    let arguments =
        (module, kernels, wrap_pyfunction!(load, py)?, wrap_pyfunction!(xla_handler, py)?);
    let made = load(py, "export")?.call_method1("export", arguments)?.cast_into::<PyDict>()?;
    made.iter()
        .try_for_each(|(name, function)| module.add(&name.extract::<String>()?[..], function))
}

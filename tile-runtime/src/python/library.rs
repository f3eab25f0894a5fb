//! What is known of the library that made an array. `library.py` has the knowledge itself.

use dlpark::python::consumer::exchange::ExchangeApi;
use pyo3::prelude::*;
use pyo3::types::PyType;
use std::sync::{Arc, Mutex};

/// More classes of arrays than a program has, unless it makes them as it goes.
const KEPT_CLASSES: usize = 64;

pub(super) struct Library {
    /// An instance of `Library` in `library.py`.
    pub(super) object: Py<PyAny>,
    pub(super) mutable: Option<bool>,
    pub(super) is_pytorch: bool,
    pub(super) is_tracer: bool,
    /// Whether it has DLPack's table of C functions, which runs no Python.
    pub(super) has_exchange: bool,
}

impl Library {
    /// `None` if this is no array.
    pub(super) fn of(array: &Bound<PyAny>) -> PyResult<Option<Arc<Library>>> {
        // No Python runs under the lock.
        static KNOWN: Mutex<Vec<(Py<PyType>, Arc<Library>)>> = Mutex::new(Vec::new());
        let class = array.get_type();
        if let Some((_, library)) = crate::lock(&KNOWN).iter().find(|known| known.0.is(&class)) {
            return Ok(Some(library.clone()));
        }
        let object =
            super::module::load(array.py(), "library")?.call_method1("library_of", (&class,))?;
        if object.is_none() {
            return Ok(None);
        }
        let library = Arc::new(Library {
            mutable: object.getattr("mutable")?.extract()?,
            is_pytorch: object.getattr("is_pytorch")?.extract()?,
            is_tracer: object.getattr("is_tracer")?.extract()?,
            has_exchange: matches!(ExchangeApi::from_object(array.as_borrowed()), Ok(Some(_))),
            object: object.unbind(),
        });
        let mut known = crate::lock(&KNOWN);
        let oldest = (known.len() == KEPT_CLASSES).then(|| known.remove(0));
        known.push((class.unbind(), library.clone()));
        drop((known, oldest));
        Ok(Some(library))
    }
}

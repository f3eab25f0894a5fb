//! Leaves a body at its first error, and turns a panic in a body into an error that prints nothing.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::panic;
use std::sync::Once;
use tile_ir::Error;

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
    static PANIC_PLACE: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Makes `error` the result of the [`catch`] around it.
pub(super) fn throw(error: Error) -> ! {
    if cfg!(panic = "abort") {
        panic!("{error}");
    }
    panic::resume_unwind(Box::new(error))
}

pub(super) fn catch(body: &dyn Fn()) -> Result<(), Error> {
    install_hook();
    let outer = IS_CATCHING.replace(true);
    let outcome = panic::catch_unwind(panic::AssertUnwindSafe(body));
    IS_CATCHING.set(outer);
    let place = PANIC_PLACE.take();
    outcome.map_err(|payload| match payload.downcast::<Error>() {
        Ok(error) => *error,
        Err(payload) => Error::User { place, message: describe(&*payload) },
    })
}

fn describe(payload: &(dyn Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("the kernel's body panicked").into()
}

/// Panics outside a body go on to the hook that was there before.
fn install_hook() {
    static INSTALLED: Once = Once::new();
    if cfg!(panic = "abort") || std::thread::panicking() {
        return;
    }
    INSTALLED.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if IS_CATCHING.get() {
                PANIC_PLACE.set(info.location().map(|at| format!("{}:{}", at.file(), at.line())));
            } else {
                earlier(info);
            }
        }));
    });
}

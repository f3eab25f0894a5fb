//! The driver's graphs. They are built node by node and not by stream capture, which any other
//! thread could invalidate by synchronising.

use super::driver::{Driver, Handle, KernelNode};
use super::{Context, Dispatch, Queue};
use crate::{Result, lock};
use std::sync::Mutex;

/// An executable chain of launches.
pub(crate) struct Graph {
    context: &'static Context,
    /// The driver's graph objects are not thread-safe.
    executable: Mutex<Handle>,
}

impl Graph {
    pub(crate) fn new(context: &'static Context, launches: &[Dispatch]) -> Result<Graph> {
        let (driver, mut graph) = (context.enter()?, Handle::NULL);
        // SAFETY: the pointer is to a local.
        driver.check(unsafe { (driver.cuGraphCreate)(&mut graph, 0) }, "creating a graph")?;
        let executable = instantiate(driver, graph, launches);
        // SAFETY: an executable graph does not refer to the graph that it was made from.
        let _ = unsafe { (driver.cuGraphDestroy)(graph) };
        Ok(Graph { context, executable: Mutex::new(executable?) })
    }

    /// # Safety
    /// As for [`Function::launch`](super::Function::launch), for each of its launches.
    pub(crate) unsafe fn launch(&self, queue: &Queue) -> Result<()> {
        let (driver, executable) = (self.context.enter()?, lock(&self.executable));
        // SAFETY: the caller's promise.
        let status = unsafe { (driver.cuGraphLaunch)(*executable, queue.handle) };
        driver.check(status, "launching a graph")
    }
}

fn instantiate(driver: &Driver, graph: Handle, launches: &[Dispatch]) -> Result<Handle> {
    let check = |status| driver.check(status, "building a graph");
    let mut last = None;
    for launch in launches {
        let (pointers, mut node) = (launch.pointers(), Handle::NULL);
        let kernel = KernelNode {
            function: launch.function.handle,
            grid: launch.grid,
            block: [launch.function.threads, 1, 1],
            shared_bytes: launch.function.shared_bytes,
            params: pointers.as_ptr(),
            extra: std::ptr::null(),
        };
        let (after, count) = match &last {
            Some(last) => (std::ptr::from_ref(last), 1),
            None => (std::ptr::null(), 0),
        };
        // SAFETY: the pointers are to locals, whose contents the driver copies.
        check(unsafe { (driver.cuGraphAddKernelNode)(&mut node, graph, after, count, &kernel) })?;
        last = Some(node);
    }
    let mut executable = Handle::NULL;
    // SAFETY: the graph is live, and the pointer is to a local.
    check(unsafe { (driver.cuGraphInstantiateWithFlags)(&mut executable, graph, 0) })?;
    Ok(executable)
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let Ok(driver) = self.context.enter() {
            // SAFETY: the handle is not used again, and the driver lets a pending replay finish.
            let _ = unsafe { (driver.cuGraphExecDestroy)(*lock(&self.executable)) };
        }
    }
}

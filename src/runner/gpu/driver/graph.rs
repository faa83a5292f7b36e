//! Launches that are captured once and replayed as one.

use super::context::RELAXED_CAPTURE;
use super::resources::Owned;
use super::table::Driver;
use super::{CallError, Called, Entered, Stream};

/// A graph that is ready to launch.
pub(crate) struct Graph(Owned);

impl Graph {
    /// Captures what `work` puts on the stream, which runs none of it. Meanwhile, any thread's wait
    /// for the whole device fails.
    pub fn capture<E: From<CallError>>(
        entered: &Entered<'_>,
        stream: &Stream,
        work: impl FnOnce() -> Result<(), E>,
    ) -> Result<Self, E> {
        const NO_FLAGS: u64 = 0;
        let stream = stream.handle();
        // SAFETY: the stream is alive.
        unsafe { entered.context.gpu.driver.begin_capture(stream, RELAXED_CAPTURE) }?;
        let worked = work();
        // The capture must end even after a failure, or the stream would be of no further use.
        // SAFETY: the stream is alive, and the out-parameter is valid.
        let end = |driver: &Driver, graph| unsafe { driver.end_capture(stream, graph) };
        let nodes = Owned::new(entered, end, Driver::destroy_graph);
        worked?;
        let nodes = nodes?;
        // SAFETY: the graph is alive, and the out-parameter is valid.
        let instantiate =
            |driver: &Driver, at| unsafe { driver.instantiate(at, nodes.handle, NO_FLAGS) };
        Ok(Self(Owned::new(entered, instantiate, Driver::destroy_instance)?))
    }

    /// # Safety
    /// The kernels and the memory of the captured launches must still be there.
    pub unsafe fn launch(&self, stream: &Stream) -> Called {
        // SAFETY: the graph and the stream are alive, and the caller vouches for the rest.
        unsafe { self.0.driver().launch_graph(self.0.handle, stream.handle()) }
    }
}

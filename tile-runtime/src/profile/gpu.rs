//! Times launches on a GPU without waiting for them, and places them on the host's clock.

use super::record::Track;
use crate::Result;
use crate::cuda::{Event, Queue};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The driver gives milliseconds as an `f32`, which resolves a microsecond for only a few seconds.
const ANCHOR_LIFE: Duration = Duration::from_secs(1);

/// One moment on both clocks.
struct Anchor {
    event: Event,
    host: Instant,
}

/// For each GPU in use, an idle queue and the latest anchor on it.
#[derive(Default)]
pub(super) struct Clocks(Vec<(Queue, Arc<Anchor>)>);

/// An interval that has begun.
pub(super) struct Started {
    anchor: Arc<Anchor>,
    start: Event,
    end: Event,
}

/// Two events around a launch, which may still be running.
pub(super) struct Interval {
    events: Started,
    pub(super) track: Track,
}

impl Anchor {
    fn on(idle: &Queue) -> Result<Arc<Anchor>> {
        let event = Event::new(idle.context)?;
        idle.record(&event)?;
        event.synchronize()?;
        Ok(Arc::new(Anchor { event, host: Instant::now() }))
    }
}

impl Clocks {
    pub(super) fn start(&mut self, queue: &Queue) -> Result<Started> {
        let anchor = self.anchor(queue)?;
        let (start, end) = (Event::new(queue.context)?, Event::new(queue.context)?);
        queue.record(&start)?;
        Ok(Started { anchor, start, end })
    }

    fn anchor(&mut self, queue: &Queue) -> Result<Arc<Anchor>> {
        let known = self.0.iter_mut().find(|(idle, _)| std::ptr::eq(idle.context, queue.context));
        if let Some((idle, anchor)) = known {
            if anchor.host.elapsed() > ANCHOR_LIFE {
                *anchor = Anchor::on(idle)?;
            }
            return Ok(anchor.clone());
        }
        let idle = Queue::new(queue.context)?;
        let anchor = Anchor::on(&idle)?;
        self.0.push((idle, anchor.clone()));
        super::finish_at_exit();
        Ok(anchor)
    }
}

impl Started {
    /// The queue is the one that it was started on.
    pub(super) fn end(self, queue: &Queue) -> Result<Interval> {
        queue.record(&self.end)?;
        Ok(Interval { events: self, track: Track::Stream(std::ptr::from_ref(queue).addr()) })
    }
}

impl Interval {
    /// Waits for it, and gives its start and its length.
    pub(super) fn read(&self) -> Result<(Instant, Duration)> {
        let Started { anchor, start, end } = &self.events;
        Ok((anchor.host + start.since(&anchor.event)?, end.since(start)?))
    }
}

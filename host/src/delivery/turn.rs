use std::task::{Context, Waker};
use std::time::Instant;

/// One pass through a route's loop: the time, and when the next pass is needed.
pub struct Turn<'a> {
    pub now: Instant,
    pub epoch_millis: i64,
    pub waker: &'a Waker,
    /// The earliest time that anything waits for.
    pub deadline: Option<Instant>,
    /// Work is left that waits for nothing.
    pub again: bool,
}

impl<'a> Turn<'a> {
    pub fn new(now: Instant, epoch_millis: i64, waker: &'a Waker) -> Self {
        Self { now, epoch_millis, waker, deadline: None, again: false }
    }

    /// Whether `time` has come. If not, there will be a turn then.
    pub fn reached(&mut self, time: Instant) -> bool {
        if time > self.now {
            self.wake_at(time);
        }
        time <= self.now
    }

    pub fn wake_at(&mut self, time: Instant) {
        self.deadline = Some(self.deadline.map_or(time, |deadline| deadline.min(time)));
    }

    pub fn context(&self) -> Context<'a> {
        Context::from_waker(self.waker)
    }
}

//! A piece of work for a transformer, which may run on another thread, and its result.

use std::sync::Arc;
use std::time::Instant;

use mqferry_plugin_api::batch::Batch;
use mqferry_plugin_api::{Error, ErrorKind};

use super::ports::Tap;

/// Inputs to transform, in order.
pub struct Job(pub(super) Vec<Task>);

pub(super) struct Task {
    pub(super) batch: Arc<Batch>,
    pub(super) picks: Vec<u32>,
    pub(super) retried: &'static [ErrorKind],
}

/// The result for one batch of a job.
pub struct Done {
    pub(super) outputs: Batch,
    /// How many of the picks succeeded or failed for good.
    pub(super) finished: usize,
    pub(super) failed: Vec<(u32, Error)>,
    /// Why the next pick is to be tried again.
    pub(super) retry: Option<Error>,
}

impl Done {
    pub(super) fn show(&self, inputs: &Batch, picks: &[u32], tap: &mut dyn Tap, now: Instant) {
        let mut outputs = (0..self.outputs.len()).map(|index| self.outputs.get_output(inputs, index)).peekable();
        for (position, &pick) in picks.iter().enumerate().take(self.finished + usize::from(self.retry.is_some())) {
            if !tap.is_hungry(now) {
                return;
            }
            let failed = self.failed.iter().find(|(input, _)| *input == pick).map(|(_, error)| error);
            let error = failed.or(self.retry.as_ref().filter(|_| position == self.finished));
            let mut own = std::iter::from_fn(|| outputs.next_if(|output| output.input == pick));
            tap.offer(&inputs.get(pick as usize), &mut own, error);
            own.for_each(drop);
        }
    }
}

impl Job {
    /// Calls `transform` until the job is done, an input is to be retried, or `out_of_time` says so. `transform`
    /// answers how many picks succeeded, and why the next did not.
    pub fn run(
        self,
        mut transform: impl FnMut(&Batch, &[u32], &mut Batch) -> (usize, Option<Error>),
        mut out_of_time: impl FnMut() -> bool,
    ) -> Vec<Done> {
        let mut results = Vec::with_capacity(self.0.len());
        // Calls start small, so that a slow transformer comes back soon, and grow, so that a fast one is called rarely.
        let mut step = 1;
        for Task { batch, picks, retried } in self.0 {
            let outputs = Batch::with_capacity(picks.len(), 0);
            let mut done = Done { outputs, finished: 0, failed: Vec::new(), retry: None };
            let mut cut_short = false;
            while done.finished < picks.len() && !cut_short {
                let next = &picks[done.finished..picks.len().min(done.finished + step)];
                let (succeeded, error) = transform(&batch, next, &mut done.outputs);
                done.finished += succeeded;
                match error {
                    Some(error) if retried.contains(&error.kind()) => done.retry = Some(error),
                    Some(error) => {
                        done.failed.push((picks[done.finished], error));
                        done.finished += 1;
                    }
                    None => step = (step * 4).min(256),
                }
                cut_short = done.retry.is_some() || out_of_time();
            }
            results.push(done);
            if cut_short {
                break;
            }
        }
        results
    }
}

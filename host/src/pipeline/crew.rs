//! Runs jobs: a mapping on the route's own thread, and whatever may block on threads of its own.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use mqferry_plugin_api::Error;
use mqferry_plugin_api::batch::Batch;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::delivery::ports::Crew;
use crate::delivery::{Done, Job, Turn};

/// A job ends after this long, so that its outputs go out and a swap gets its chance.
const TIME_SLICE: Duration = Duration::from_millis(2);

/// Room for transformers that recurse, as on a main thread.
const STACK_BYTES: usize = 8 << 20;

pub trait Transform: Send + Sync {
    /// Appends the outputs of the picked inputs. Answers how many succeeded, and why the next did not.
    fn apply(&self, inputs: &Batch, picks: &[u32], outputs: &mut Batch) -> (usize, Option<Error>);
    /// The name for the threads that call it, or `None` if it never blocks and needs none.
    fn thread_name(&self) -> Option<&str>;
    fn computes_topics(&self) -> bool;
}

type Finished = (usize, Vec<Done>);

pub struct Staff {
    transform: Arc<dyn Transform>,
    /// Neither channel needs a bound, since a worker has one job at a time.
    workers: Vec<Option<mpsc::Sender<Job>>>,
    results: (UnboundedSender<Finished>, UnboundedReceiver<Finished>),
    done_inline: VecDeque<Finished>,
}

fn run(transform: &dyn Transform, job: Job) -> Vec<Done> {
    let deadline = Instant::now() + TIME_SLICE;
    job.run(|inputs, picks, outputs| transform.apply(inputs, picks, outputs), || Instant::now() > deadline)
}

impl Staff {
    pub fn new(transform: Arc<dyn Transform>) -> Self {
        Self { transform, workers: Vec::new(), results: unbounded_channel(), done_inline: VecDeque::new() }
    }

    fn hire(&self, worker: usize, name: &str) -> std::io::Result<mpsc::Sender<Job>> {
        let (transform, results, (jobs, queue)) = (self.transform.clone(), self.results.0.clone(), mpsc::channel());
        thread::Builder::new()
            .name(name.into())
            .stack_size(STACK_BYTES)
            .spawn(move || queue.iter().try_for_each(|job| results.send((worker, run(&*transform, job))).ok()))?;
        Ok(jobs)
    }
}

impl Crew for Staff {
    fn start(&mut self, worker: usize, job: Job) {
        let Some(name) = self.transform.thread_name() else {
            return self.done_inline.push_back((worker, run(&*self.transform, job)));
        };
        self.workers.resize(self.workers.len().max(worker + 1), None);
        if self.workers[worker].is_none() {
            self.workers[worker] = Some(self.hire(worker, name).expect("the system allows another thread"));
        }
        // A worker ends only when its channel closes.
        let _ = self.workers[worker].as_ref().map(|jobs| jobs.send(job));
    }

    fn finished(&mut self, turn: &mut Turn) -> Option<Finished> {
        if self.workers.is_empty() {
            return self.done_inline.pop_front();
        }
        match self.results.1.poll_recv(&mut turn.context()) {
            Poll::Ready(finished) => finished,
            Poll::Pending => None,
        }
    }

    fn computes_topics(&self) -> bool {
        self.transform.computes_topics()
    }
}

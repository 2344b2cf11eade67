//! How the rest of the process talks to the supervisor.

use std::time::Duration;

use tokio::sync::mpsc::{Receiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::runner::Command;
use super::{Event, Supervisor};
use crate::config::Sink;
use crate::delivery::Replayed;
use crate::observe::status::Status;
use crate::observe::tap::{Sampler, Wish};

/// A route that takes longer to answer is reported as busy.
const REPORT_PATIENCE: Duration = Duration::from_secs(2);

const STOPPED: &str = "the bridge or the route stopped meanwhile";

#[derive(Clone)]
pub struct Handle(pub(super) UnboundedSender<Event>);

impl Handle {
    /// `None` once the supervisor has ended.
    pub(super) fn send(&self, event: Event) -> Option<()> {
        self.0.send(event).ok()
    }

    async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Supervisor) -> T + Send + 'static,
    ) -> Result<T, String> {
        let (answer, answered) = oneshot::channel();
        self.send(Event::Call(Box::new(|supervisor| drop(answer.send(call(supervisor))))));
        answered.await.map_err(|_| STOPPED.into())
    }

    pub async fn status(&self) -> Status {
        let asked = self.call(|supervisor| {
            let routes = supervisor.slots.values().map(|slot| {
                let (answer, report) = oneshot::channel();
                slot.send(Command::Report(answer));
                (slot.status(supervisor.is_enabled), report)
            });
            (routes.collect::<Vec<_>>(), supervisor.status_of_the_rest())
        });
        let Ok((routes, mut status)) = asked.await else { return Status::default() };
        let (deadline, removed) = (Instant::now() + REPORT_PATIENCE, std::mem::take(&mut status.routes));
        for (complete, report) in routes {
            status.routes.push(complete(timeout_at(deadline, report).await.ok().and_then(Result::ok)));
        }
        status.routes.extend(removed);
        status
    }

    /// Returns once the change is in effect.
    pub async fn set_enabled(&self, enabled: bool) -> Result<(), String> {
        self.call(move |supervisor| supervisor.set_enabled(enabled)).await??.await.map_err(|_| STOPPED)?;
        let syncs = self.call(|supervisor| {
            let sync = |slot: &super::Slot| {
                let (done, synced) = oneshot::channel();
                slot.send(Command::Sync(done));
                synced
            };
            supervisor.slots.values().map(sync).collect::<Vec<_>>()
        });
        for synced in syncs.await? {
            // A route that has stopped forwards nothing either.
            let _ = synced.await;
        }
        Ok(())
    }

    pub async fn replay(&self, route: String) -> Result<Replayed, String> {
        let (answer, replayed) = oneshot::channel();
        let start = self.call(move |supervisor| match supervisor.slot(&route)? {
            _ if !supervisor.is_enabled => Err("the bridge is disabled; run `mqferry enable` first".into()),
            slot if !slot.can_forward() => Err(format!("the route {route:?} has no transformer; see `mqferry status`")),
            slot => {
                slot.send(Command::Replay(answer));
                Ok(())
            }
        });
        start.await??;
        replayed.await.map_err(|_| STOPPED)?
    }

    pub async fn purge(&self, route: String) -> Result<u64, String> {
        let (answer, purged) = oneshot::channel();
        let start =
            self.call(move |supervisor| match supervisor.slots.get(&route).filter(|slot| slot.commands.is_some()) {
                Some(slot) => slot.send(Command::Purge(answer)),
                None => drop(answer.send(supervisor.leftovers.purge(&route))),
            });
        start.await?;
        purged.await.map_err(|_| STOPPED)?
    }

    pub async fn tap(&self, wish: Wish) -> Result<Receiver<serde_json::Value>, String> {
        let start = self.call(move |supervisor| {
            let slot = supervisor.slot(&wish.route)?;
            let (sampler, samples) = Sampler::new(&wish, matches!(slot.plan.route.sink, Sink::Kafka(_)));
            slot.send(Command::Tap(Box::new(sampler)));
            Ok(samples)
        });
        start.await?
    }

    /// Returns once the spools are delivered and the sessions ended. The process then exits.
    pub async fn retire(&self) -> Result<(), String> {
        self.call(Supervisor::retire).await??.await.map_err(|_| "the bridge was stopped before it had retired".into())
    }
}

//! Runs one route on a thread of its own, so that nothing it waits for delays another.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use mqferry_plugin_api::batch::epoch_millis;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};

use super::{Event, Handle};
use crate::config::{self, MqttBroker, OnFailure, Route};
use crate::delivery::ports::{Health, Sink, Source, Stop, Store, Tap};
use crate::delivery::{Census, DeadLetters, Inbox, Policy, Replayed, Turn};
use crate::kafka::{KafkaReader, KafkaWriter};
use crate::mqtt::{LoopGuard, Publisher, Subscriber};
use crate::observe::log::route_span;
use crate::observe::metrics::RouteMetrics;
use crate::pipeline::{Memory, Pipeline, Staff, Transform};
use crate::store::{Log, RouteFolder};

/// All that a running route is made from.
#[derive(Clone)]
pub struct Plan {
    pub route: Route,
    pub broker: Arc<MqttBroker>,
    pub client_id: String,
    pub spool_max_bytes: u64,
    pub dead_letters_max_bytes: u64,
}

impl Plan {
    /// The destination topics, where they do not depend on the message.
    pub fn fixed_topics(&self) -> Vec<&str> {
        match &self.route.logic.transform {
            config::Transform::Mapping(mapping) => mapping.fixed_topics().unwrap_or_default(),
            config::Transform::Plugin(_) => Vec::new(),
        }
    }

    /// Whether the route can go on under `other` with its connections as they are.
    pub fn fits(&self, other: &Self) -> bool {
        let (source, sink) = (&self.route.source, &self.route.sink);
        let (from_mqtt, to_mqtt) = (matches!(source, config::Source::Mqtt(_)), matches!(sink, config::Sink::Mqtt(_)));
        let is_mapping = |plan: &Self| matches!(plan.route.logic.transform, config::Transform::Mapping(_));
        Route { logic: other.route.logic.clone(), ..self.route.clone() } == other.route
            // HiveMQ's metric names tell the two apart.
            && is_mapping(self) == is_mapping(other)
            && (!from_mqtt && !to_mqtt || self.broker == other.broker)
            && (!from_mqtt || self.spool_max_bytes == other.spool_max_bytes)
            && self.dead_letters_max_bytes == other.dead_letters_max_bytes
    }
}

pub struct Report {
    pub health: Health,
    pub stuck_for: Option<Duration>,
    pub dead_letters: Census,
}

pub enum Command {
    Swap(Option<Arc<dyn Transform>>),
    SetEnabled(bool),
    /// Answers once the commands before it have taken effect.
    Sync(oneshot::Sender<()>),
    Report(oneshot::Sender<Report>),
    Replay(oneshot::Sender<Result<Replayed, String>>),
    Purge(oneshot::Sender<Result<u64, String>>),
    Tap(Box<dyn Tap>),
    Stop(Stop),
}

pub struct Runner {
    pub plan: Plan,
    pub folder: RouteFolder,
    pub guard: watch::Receiver<Arc<LoopGuard>>,
    pub metrics: RouteMetrics,
    pub bridge: Handle,
}

impl Runner {
    /// The thread ends with [`Event::Stopped`].
    pub fn spawn(self) -> io::Result<UnboundedSender<Command>> {
        let (commands, receiver) = unbounded_channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("route".into()).spawn(move || {
            let _in_route = route_span(&self.plan.route.id).entered();
            let run = AssertUnwindSafe(|| runtime.block_on(self.run(receiver)));
            let result =
                catch_unwind(run).unwrap_or_else(|_| Err(io::Error::other("the route panicked, and starts again")));
            let error = result.as_ref().err().map(io::Error::to_string);
            // Before the clients are dropped, which can wait for a name lookup.
            self.bridge.send(Event::Stopped { route: self.plan.route.id.clone(), error });
            drop(result);
            runtime.shutdown_background();
        })?;
        Ok(commands)
    }

    fn assemble(&self) -> io::Result<Pipeline> {
        let Plan { route, broker, client_id, .. } = &self.plan;
        let max_age = if let config::Source::Kafka(source) = &route.source { source.max_age } else { None };
        let policy =
            Policy { retry_by_default: route.on_failure == OnFailure::Retry, max_age, concurrency: route.concurrency };
        let mut letters = Log::open(&self.folder.dead_letters())?;
        let census = letters.census()?;
        let (mut spool, from_kafka) =
            (Log::open(&self.folder.spool())?, matches!(route.source, config::Source::Kafka(_)));
        [&mut spool, &mut letters].into_iter().try_for_each(|log| refuse_other_direction(log, from_kafka))?;
        let source: Box<dyn Source> = match &route.source {
            config::Source::Mqtt(source) => {
                let guard = self.guard.borrow().clone();
                let feed = Subscriber::new(
                    broker.clone(),
                    client_id.clone(),
                    (&route.id, source),
                    &guard,
                    self.folder.session(),
                )?;
                Box::new(Inbox::new(feed, Box::new(spool), self.plan.spool_max_bytes, Memory::DEFAULT.flowing))
            }
            config::Source::Kafka(source) => Box::new(KafkaReader::new(source, self.folder.positions())?),
        };
        let sink: Box<dyn Sink> = match &route.sink {
            config::Sink::Kafka(sink) => {
                Box::new(KafkaWriter::new(sink, &self.plan.fixed_topics()).map_err(io::Error::other)?)
            }
            config::Sink::Mqtt(sink) => {
                let client_id = (client_id.clone(), route.mqtt_client_id.is_some());
                Box::new(Publisher::new(broker.clone(), client_id, sink, policy, self.guard.clone()))
            }
        };
        let dead_letters = DeadLetters::new(Box::new(letters), census, self.plan.dead_letters_max_bytes);
        Ok(Pipeline::new(source, sink, dead_letters, policy, Memory::DEFAULT))
    }

    async fn run(&self, mut commands: UnboundedReceiver<Command>) -> io::Result<Pipeline> {
        let mut running = Running { pipeline: self.assemble()?, syncs: Vec::new(), replay: None, is_stuck: false };
        let (mut timer, mut timer_at) = (pin!(tokio::time::sleep(Duration::ZERO)), None);
        std::future::poll_fn(|context| {
            let waker = context.waker().clone();
            let mut turn = Turn::new(Instant::now(), epoch_millis(), &waker);
            while let Poll::Ready(Some(command)) = commands.poll_recv(context) {
                running.obey(command, &mut turn);
            }
            running.turn(&mut turn);
            self.metrics.record(&mut running.pipeline.ledger.tally);
            if running.pipeline.is_closed() {
                return Poll::Ready(());
            }
            // Setting a timer costs more than a needless turn, so it is only ever moved forward in time when it has fired.
            timer_at.take_if(|at| *at <= turn.now);
            if let Some(deadline) = turn.deadline.filter(|deadline| timer_at.is_none_or(|at| *deadline < at)) {
                timer.as_mut().reset(deadline.into());
                timer_at = Some(deadline);
                turn.again |= timer.as_mut().poll(context).is_ready();
            }
            if turn.again {
                waker.wake_by_ref();
            }
            Poll::Pending
        })
        .await;
        Ok(running.pipeline)
    }
}

/// An id may be given to a route of the other direction, whose transformer must not get the stored messages.
fn refuse_other_direction(log: &mut Log, from_kafka: bool) -> io::Result<()> {
    if log.size() > 0 && log.read(log.start(), log.end())?.0.iter().any(|it| it.partition.is_some() != from_kafka) {
        return Err(io::Error::other(format!(
            "a route from {} had this id, and its spool or dead letters are still kept; give this route another id",
            if from_kafka { "MQTT" } else { "Kafka" }
        )));
    }
    Ok(())
}

struct Running {
    pipeline: Pipeline,
    syncs: Vec<oneshot::Sender<()>>,
    replay: Option<oneshot::Sender<Result<Replayed, String>>>,
    is_stuck: bool,
}

impl Running {
    fn obey(&mut self, command: Command, turn: &mut Turn) {
        let pipeline = &mut self.pipeline;
        match command {
            Command::Swap(transform) => pipeline.swap(transform.map(|transform| Box::new(Staff::new(transform)) as _)),
            Command::SetEnabled(enabled) => pipeline.set_enabled(enabled, turn.now),
            Command::Sync(done) => self.syncs.push(done),
            Command::Report(answer) => {
                let (health, stuck_for) = (pipeline.health(), pipeline.stuck_for(turn));
                let _ = answer.send(Report { health, stuck_for, dead_letters: pipeline.dead_letters.census().clone() });
            }
            Command::Replay(answer) => match pipeline.dead_letters.start_replay() {
                Ok(()) => self.replay = Some(answer),
                Err(reason) => drop(answer.send(Err(reason.into()))),
            },
            Command::Purge(answer) => drop(answer.send(pipeline.dead_letters.purge().map_err(String::from))),
            Command::Tap(tap) => pipeline.add_tap(tap),
            Command::Stop(stop) => pipeline.stop(stop, turn.now),
        }
    }

    fn turn(&mut self, turn: &mut Turn) {
        self.pipeline.turn(turn);
        if self.pipeline.is_steady() {
            self.syncs.drain(..).for_each(|done| _ = done.send(()));
        }
        if let Some(replayed) = self.pipeline.dead_letters.take_finished_replay() {
            tracing::info!("replayed dead letters: {} delivered, {} failed again", replayed.delivered, replayed.failed);
            let _ = self.replay.take().map(|answer| answer.send(Ok(replayed)));
            turn.again = true;
        }
        let stuck_for = self.pipeline.stuck_for(turn);
        if !std::mem::replace(&mut self.is_stuck, stuck_for.is_some()) && self.is_stuck {
            tracing::error!("the transformer does not return, so the route is stuck until it does or is replaced");
        }
    }
}

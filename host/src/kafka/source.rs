//! Reads a route's topics as a member of its consumer group, and commits what is delivered.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use tokio::task::JoinHandle;

use super::consumer::{Consumer, Event, Fetched, Place};
use super::partitions::Partitions;
use super::settings;
use super::start::{self, Positions, Survey};
use crate::config::{KafkaSource, counted};
use crate::delivery::ports::{Health, Input, Source, Stop, Ticket};
use crate::delivery::{Lane, Turn};
use crate::store::state;

const READ_BYTES: usize = 256 << 10;
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);
const SAVE_INTERVAL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);

/// When the route takes nothing for this long, all partitions pause, so that reads can keep us in the group.
const STALL: Duration = Duration::from_millis(500);

/// How long a rebalance waits for what is under way. Beyond that, the next owner delivers it again.
const REVOKE_PATIENCE: Duration = Duration::from_secs(3);

/// A blocking call on another thread.
struct Errand<T> {
    running: Option<JoinHandle<Result<T, String>>>,
    not_before: Option<Instant>,
}

impl<T: Send + 'static> Errand<T> {
    const IDLE: Self = Self { running: None, not_before: None };

    fn poll<F>(&mut self, turn: &mut Turn, call: impl FnOnce() -> F) -> Option<Result<T, String>>
    where
        F: FnOnce() -> Result<T, String> + Send + 'static,
    {
        if self.running.is_none() && self.not_before.is_none_or(|time| turn.reached(time)) {
            self.running = Some(tokio::task::spawn_blocking(call()));
        }
        let Poll::Ready(result) = Pin::new(self.running.as_mut()?).poll(&mut turn.context()) else { return None };
        let result = result.unwrap_or_else(|panic| Err(panic.to_string()));
        *self = Self { running: None, not_before: result.is_err().then(|| turn.now + RETRY) };
        turn.again = true;
        Some(result)
    }
}

/// A step of a rebalance that the group waits for.
enum Change {
    Assign(Vec<Place>),
    Revoke { places: Vec<Place>, deadline: Instant },
}

/// The fields are dropped in this order, since messages must not outlive their consumer.
pub struct KafkaReader {
    fetched: Fetched,
    consumer: Arc<Consumer>,
    config: Arc<KafkaSource>,
    partitions: Partitions,
    positions: Positions,
    positions_file: PathBuf,
    save_at: Option<Instant>,
    survey: Errand<(Survey, Option<Positions>)>,
    /// `None` until the start is fixed.
    subscribed: Option<Vec<String>>,
    absent: Vec<String>,
    changes: VecDeque<Change>,
    offsets: Errand<Vec<Place>>,
    has_joined: bool,
    /// One at a time, so that commits cannot overtake each other.
    committing: Option<Vec<Place>>,
    commit_at: Option<Instant>,
    held: HashSet<Lane>,
    is_stalled: bool,
    waiting_since: Option<Instant>,
    read_count: usize,
    trouble: Option<String>,
    fault: Option<(Instant, String)>,
    is_stopping: bool,
    is_closing: bool,
}

impl KafkaReader {
    pub fn new(config: &KafkaSource, positions_file: PathBuf) -> io::Result<Self> {
        Ok(Self {
            fetched: Fetched::default(),
            positions: state::load(&positions_file)?.unwrap_or_default(),
            consumer: connect(config).map_err(io::Error::other)?,
            config: Arc::new(config.clone()),
            partitions: Partitions::default(),
            positions_file,
            save_at: None,
            survey: Errand::IDLE,
            subscribed: None,
            absent: Vec::new(),
            changes: VecDeque::new(),
            offsets: Errand::IDLE,
            has_joined: false,
            committing: None,
            commit_at: None,
            held: HashSet::default(),
            is_stalled: false,
            waiting_since: None,
            read_count: 1,
            trouble: None,
            fault: None,
            is_stopping: false,
            is_closing: false,
        })
    }

    fn note(&mut self, result: Result<(), String>) {
        self.trouble = result.err().inspect(|trouble| tracing::warn!("{trouble}"));
    }

    fn follow_topics(&mut self, turn: &mut Turn) {
        let result = self.survey.poll(turn, || {
            let (consumer, config) = (self.consumer.clone(), self.config.clone());
            let unfixed = self.subscribed.is_none().then(|| self.positions.clone());
            let ends = self.partitions.paused_ends();
            move || {
                let survey = start::survey(&consumer, &config, &ends)?;
                let fixed = unfixed.map(|old| start::fix_start(&consumer, &config, &survey, old)).transpose()?;
                Ok((survey, fixed))
            }
        });
        let Some(result) = result else { return };
        let result = result.and_then(|(survey, fixed)| {
            self.survey.not_before = Some(turn.now + if survey.absent.is_empty() { SURVEY_INTERVAL } else { RETRY });
            if let Some(fixed) = fixed {
                self.positions = fixed;
                self.save_positions();
            }
            survey
                .absent
                .iter()
                .filter(|reason| !self.absent.contains(reason))
                .for_each(|reason| tracing::warn!("{reason}"));
            self.absent = survey.absent;
            self.partitions.note_ends(&survey.ends);
            let topics: Vec<_> = survey.topics.into_keys().collect();
            if self.subscribed.as_ref() != Some(&topics) {
                self.consumer.subscribe(&topics)?;
                self.subscribed = Some(topics);
            }
            Ok(())
        });
        self.note(result);
    }

    fn save_positions(&mut self) {
        self.save_at = None;
        if let Err(error) = state::save(&self.positions_file, &self.positions) {
            tracing::error!("cannot save {}: {error}", self.positions_file.display());
        }
    }

    fn read(&mut self, turn: &mut Turn) {
        self.consumer.read(&mut self.fetched, self.read_count);
        let (mut index, mut total) = (0, 0);
        while index < self.fetched.len() {
            let (end, bytes) = self.fetched.run(index);
            match self.fetched.fault(index) {
                Some(fault) => self.handle_fault(&fault, turn),
                None => self.partitions.take(self.fetched.batch(index..end, bytes)),
            }
            (index, total) = (end.max(index + 1), total + bytes + 100 * (end - index));
        }
        if index > 0 {
            self.read_count = (READ_BYTES * index / total.max(1)).clamp(1, 4 * self.read_count);
            self.fetched.clear();
            turn.again = true;
        }
        for event in self.consumer.take_events() {
            self.handle_event(event, turn);
            turn.again = true;
        }
    }

    fn handle_fault(&mut self, fault: &str, turn: &Turn) {
        let text = format!("reading from Kafka failed: {fault}");
        tracing::warn!("{text}");
        self.fault = Some((turn.now, text));
    }

    fn handle_event(&mut self, event: Event, turn: &mut Turn) {
        match event {
            Event::Assign(places) => self.changes.push_back(Change::Assign(places)),
            Event::Revoke { places, lost } => {
                self.partitions.leave(Some(&places));
                if lost {
                    self.partitions.remove(&places);
                }
                let patience = if lost || self.is_closing { Duration::ZERO } else { REVOKE_PATIENCE };
                self.changes.push_back(Change::Revoke { places, deadline: turn.now + patience });
                self.apply_pauses();
            }
            Event::Committed(result) => match (self.committing.take(), result) {
                (Some(places), Ok(())) => self.partitions.committed(&places),
                (_, result) => self.commit_failed(&result.err().unwrap_or_default(), turn),
            },
        }
    }

    fn commit_failed(&mut self, error: &str, turn: &Turn) {
        tracing::warn!("cannot commit offsets, and will try again: {error}");
        self.partitions.has_progress = true;
        self.commit_at = Some(turn.now + RETRY / 2);
    }

    fn rebalance(&mut self, turn: &mut Turn) {
        let result = match self.changes.front() {
            None => return,
            Some(Change::Assign(_)) if self.is_stopping => self.consumer.assign(&[]),
            Some(Change::Assign(places)) => {
                let committed = self.offsets.poll(turn, || {
                    let (consumer, places) = (self.consumer.clone(), places.clone());
                    move || start::committed(&consumer, &places)
                });
                match committed {
                    Some(Ok(committed)) => self.assign(committed),
                    Some(Err(error)) => return self.note(Err(format!("cannot fetch the group's offsets: {error}"))),
                    None => return,
                }
            }
            Some(Change::Revoke { places, deadline }) => {
                let is_idle = self.partitions.leavers_are_idle(|lane| self.held.contains(&lane));
                let is_late = turn.reached(*deadline);
                let places = places.clone();
                // One last commit, whose answer librdkafka awaits before it rejoins.
                if !is_late && (!is_idle || self.committing.is_some()) {
                    return;
                }
                self.commit(turn);
                self.partitions.remove(&places);
                self.consumer.unassign(&places)
            }
        };
        self.changes.pop_front();
        self.note(result.map_err(|error| format!("the rebalance failed: {error}")));
        turn.again = true;
    }

    fn assign(&mut self, committed: Vec<Place>) -> Result<(), String> {
        let mut starts = committed.clone();
        self.positions.fill(&mut starts);
        self.consumer.assign(&starts)?;
        // A pause outlives the assignment in which it was made.
        self.consumer.set_paused(&starts, false);
        starts.iter().zip(committed).for_each(|(start, committed)| self.partitions.add(start, committed.offset));
        if !starts.is_empty() || !self.has_joined {
            let given = counted(starts.len(), "partition");
            tracing::info!("joined the group {:?}, and was given {given}", self.config.group);
        }
        self.has_joined = true;
        self.apply_pauses();
        Ok(())
    }

    fn commit(&mut self, turn: &mut Turn) {
        if self.committing.is_some() {
            return;
        }
        self.partitions.has_progress = false;
        self.commit_at = Some(turn.now + COMMIT_INTERVAL);
        let places = self.partitions.uncommitted();
        if places.is_empty() {
            return;
        }
        places.iter().for_each(|place| self.positions.set(place));
        self.save_at.get_or_insert(turn.now + SAVE_INTERVAL);
        match self.consumer.commit(&places) {
            Ok(()) => self.committing = Some(places),
            Err(error) => self.commit_failed(&error, turn),
        }
    }

    fn apply_pauses(&mut self) {
        let [pause, resume] = self.partitions.plan_pauses(|lane| self.is_stalled || self.held.contains(&lane));
        self.consumer.set_paused(&pause, true);
        self.consumer.set_paused(&resume, false);
        // librdkafka's own idea of the position can be stale after a reset. This fails only if fetching has not begun.
        if !resume.is_empty() {
            let _ = self.consumer.seek(&resume);
        }
    }

    /// After a fatal error the consumer does nothing more.
    fn replace_consumer(&mut self, turn: &mut Turn) {
        match connect(&self.config) {
            Ok(fresh) => {
                let failed = std::mem::replace(&mut self.consumer, fresh);
                std::thread::spawn(|| drop(failed));
                self.partitions.remove_all();
                self.changes.clear();
                (self.survey, self.offsets) =
                    (Errand { running: None, not_before: Some(turn.now + RETRY) }, Errand::IDLE);
                (self.subscribed, self.committing, self.has_joined) = (None, None, false);
                turn.again = true;
            }
            Err(error) => self.note(Err(error)),
        }
    }
}

fn connect(config: &KafkaSource) -> Result<Arc<Consumer>, String> {
    Consumer::new(&config.cluster, &settings::for_consumer(&config.cluster, &config.group)).map(Arc::new)
}

impl Source for KafkaReader {
    fn poll(&mut self, turn: &mut Turn) {
        if self.consumer.client.has_failed() {
            self.replace_consumer(turn);
        }
        self.consumer.client.context().waker.register(turn.waker);
        if !self.is_stopping {
            self.follow_topics(turn);
        }
        let is_taken = self.partitions.ready.is_empty();
        self.waiting_since = (!is_taken).then(|| self.waiting_since.unwrap_or(turn.now));
        let is_stalled = self.waiting_since.is_some_and(|since| turn.reached(since + STALL));
        if std::mem::replace(&mut self.is_stalled, is_stalled) != is_stalled {
            self.apply_pauses();
        }
        if is_taken || is_stalled {
            self.read(turn);
        }
        self.rebalance(turn);
        if self.partitions.has_progress && self.commit_at.is_none_or(|time| turn.reached(time)) {
            self.commit(turn);
        }
        if self.save_at.is_some_and(|time| turn.reached(time)) {
            self.save_positions();
        }
        self.fault.take_if(|(since, _)| turn.now - *since > SURVEY_INTERVAL * 3);
    }

    fn next(&mut self, turn: &mut Turn) -> Option<Input> {
        let input = self.partitions.ready.pop_front()?;
        self.waiting_since = None;
        turn.again = true;
        Some(input)
    }

    fn settle(&mut self, ticket: Ticket, count: usize) {
        self.partitions.settle(ticket, count);
    }

    fn take_withdrawn(&mut self) -> Vec<Ticket> {
        std::mem::take(&mut self.partitions.withdrawn)
    }

    fn hold(&mut self, lanes: &HashSet<Lane>) {
        if *lanes != self.held {
            self.held.clone_from(lanes);
            self.apply_pauses();
        }
    }

    fn stop(&mut self, _stop: Stop) {
        self.is_stopping = true;
        self.partitions.leave(None);
        self.apply_pauses();
    }

    fn is_drained(&self) -> bool {
        self.is_stopping
    }

    fn close(&mut self, turn: &mut Turn) -> bool {
        self.poll(turn);
        if !self.is_closing && self.committing.is_none() {
            self.commit(turn);
            self.consumer.start_closing();
            self.is_closing = true;
        }
        self.partitions.uncommitted().iter().for_each(|place| self.positions.set(place));
        if self.save_at.is_some() {
            self.save_positions();
        }
        // librdkafka gives no sign when it has left the group.
        turn.wake_at(turn.now + Duration::from_millis(5));
        self.is_closing && self.consumer.is_closed()
    }

    fn report(&self, health: &mut Health) {
        health.kafka_connected = Some(self.consumer.client.is_up());
        health.lag = Some(self.partitions.lag(|topic, partition| self.consumer.known_end(topic, partition)));
        let trouble =
            self.consumer.client.trouble().or(self.trouble.clone()).or(self.fault.clone().map(|fault| fault.1));
        if self.subscribed.as_ref().is_some_and(|topics| self.has_joined || topics.is_empty()) {
            health.waiting.extend(trouble.into_iter().chain(self.absent.clone()));
        } else {
            health.starting = trouble.is_none();
            health.unready.push(trouble.unwrap_or_else(|| format!("joining the Kafka group {:?}", self.config.group)));
        }
    }
}

//! Keeps the inputs that failed, and feeds them back on request.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ports::{Failure, Input, Position, Store, Ticket};
use super::{Census, Entry, Ledger, Turn, origin_of};

const DISK_RETRY: Duration = Duration::from_secs(1);

struct Letter {
    entry: Rc<Entry>,
    input: u32,
    reason: Arc<str>,
}

/// The result of a replay.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Replayed {
    pub delivered: u64,
    pub failed: u64,
    /// Why it ended early.
    pub error: Option<String>,
}

/// What fails again is appended behind `until`, so all before the oldest open batch can be freed.
struct Replay {
    next: Position,
    until: Position,
    /// The length of each batch that is under way, by its start, which is its ticket too.
    open: BTreeMap<Position, usize>,
    read: u64,
    outcome: Replayed,
}

pub struct DeadLetters {
    store: Box<dyn Store>,
    max_bytes: u64,
    census: Census,
    /// Their inputs stay unacknowledged until they are stored.
    unsaved: VecDeque<Letter>,
    disk_failure: Option<(Instant, String)>,
    replay: Option<Replay>,
}

impl DeadLetters {
    pub fn new(store: Box<dyn Store>, census: Census, max_bytes: u64) -> Self {
        Self { store, max_bytes, census, unsaved: VecDeque::new(), disk_failure: None, replay: None }
    }

    /// Takes over one thing that the input waits for.
    pub(super) fn add(&mut self, entry: &Rc<Entry>, input: u32, reason: Arc<str>, ledger: &mut Ledger) {
        if entry.is_withdrawn() || !entry.mark_failed(input) {
            return ledger.release(entry, input);
        }
        ledger.tally.failed += 1;
        tracing::warn!("a message from {} is a dead letter: {reason}", origin_of(&entry.batch.get(input as usize)));
        let letter = Letter { entry: entry.clone(), input, reason };
        // A replayed letter frees as much room as it takes, so the bound must not hold it back.
        if entry.replayed { self.unsaved.push_front(letter) } else { self.unsaved.push_back(letter) }
    }

    pub fn save(&mut self, turn: &mut Turn, ledger: &mut Ledger) {
        if self.unsaved.is_empty() || self.disk_failure.as_ref().is_some_and(|(retry, _)| !turn.reached(*retry)) {
            return;
        }
        let replayed = self.unsaved.iter().take_while(|letter| letter.entry.replayed).count();
        let in_order = self.unsaved.range(..replayed).rev().chain(self.unsaved.range(replayed..));
        let mut staged = 0;
        for Letter { entry, input, reason } in in_order {
            if !entry.replayed && self.store.size() >= self.max_bytes {
                tracing::error!("{FULL}");
                break;
            }
            let failure = Failure { reason, epoch_millis: turn.epoch_millis };
            self.store.stage(&entry.batch.get(*input as usize), Some(failure));
            staged += 1;
        }
        self.disk_failure = self.store.commit().err().map(|error| {
            let reason = format!("dead letters cannot be written, so failed messages are held back: {error}");
            tracing::error!("{reason}");
            turn.wake_at(turn.now + DISK_RETRY);
            (turn.now + DISK_RETRY, reason)
        });
        if self.disk_failure.is_none() {
            self.replay.iter_mut().for_each(|replay| replay.outcome.failed += replayed as u64);
            self.unsaved.drain(..staged).for_each(|letter| {
                self.census.add(&letter.reason);
                ledger.release(&letter.entry, letter.input)
            });
        }
    }

    pub fn start_replay(&mut self) -> Result<(), &'static str> {
        self.refuse_during_replay()?;
        // Each letter is now either delivered or counted again.
        self.census.reasons.clear();
        let (next, until) = (self.store.start(), self.store.end());
        self.replay = Some(Replay { next, until, open: BTreeMap::new(), read: 0, outcome: Replayed::default() });
        Ok(())
    }

    pub fn next_to_replay(&mut self) -> Option<Input> {
        let replay = self.replay.as_mut()?;
        while replay.next < replay.until {
            match self.store.read(replay.next, replay.until) {
                Ok((batch, next)) => {
                    let ticket = std::mem::replace(&mut replay.next, next);
                    if !batch.is_empty() {
                        replay.open.insert(ticket, batch.len());
                        replay.read += batch.len() as u64;
                        return Some(Input { ticket, batch: Arc::new(batch) });
                    }
                }
                Err(error) => (replay.until, replay.outcome.error) = (replay.next, Some(error.to_string())),
            }
        }
        None
    }

    pub fn settle_replayed(&mut self, ticket: Ticket, count: usize) {
        let Some(replay) = &mut self.replay else { return };
        if replay.open.get(&ticket) == Some(&count) {
            replay.open.remove(&ticket);
            self.census.count = self.census.count.saturating_sub(count as u64);
            self.store.release(*replay.open.keys().next().unwrap_or(&replay.next));
        }
    }

    pub fn take_finished_replay(&mut self) -> Option<Replayed> {
        let replay = self.replay.take_if(|replay| replay.next >= replay.until && replay.open.is_empty())?;
        self.store.release(replay.next);
        Some(Replayed { delivered: replay.read - replay.outcome.failed, ..replay.outcome })
    }

    /// Deletes all, and answers how many they were.
    pub fn purge(&mut self) -> Result<u64, &'static str> {
        self.refuse_during_replay()?;
        self.store.release(self.store.end());
        Ok(std::mem::take(&mut self.census).count)
    }

    fn refuse_during_replay(&self) -> Result<(), &'static str> {
        if self.replay.is_some() { Err("a replay is under way") } else { Ok(()) }
    }

    pub fn census(&self) -> &Census {
        &self.census
    }

    /// Why failed inputs are held back, if any are.
    pub fn blockage(&self) -> Option<&str> {
        (!self.unsaved.is_empty()).then(|| self.disk_failure.as_ref().map_or(FULL, |(_, reason)| reason))
    }
}

const FULL: &str = "the dead letters are full, so failed messages are held back: replay or purge them";

//! A source for messages that the broker will not keep for long: from memory while the route keeps up, and through
//! the spool when it does not.
//!
//! In order of arrival, messages are: handed out and spooled, then spooled only (the backlog), then in memory. Those in
//! memory are not acknowledged yet, and some are handed out, which can only be while there is no backlog.

mod compaction;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mqferry_plugin_api::batch::Batch;

use super::ports::{Feed, Health, Input, Position, Source, Stop, Store, Ticket};
use super::{Ledger, Turn};

/// How long an input waits in memory before it is spooled; half of it at the memory bound.
const PATIENCE: Duration = Duration::from_millis(100);
const DISK_RETRY: Duration = Duration::from_secs(1);

/// The most reads that one write to the spool covers.
const READS_PER_SPILL: usize = 16;

struct Unacked {
    batch: Arc<Batch>,
    arrived: Instant,
    settled: usize,
    acknowledged: usize,
}

/// A batch that is handed out, and has `stored` of its `len` messages in the spool.
#[derive(Clone)]
struct Spooled {
    start: Position,
    end: Position,
    stored: usize,
    len: usize,
    handed_at: Instant,
}

pub struct Inbox<F> {
    feed: F,
    store: Box<dyn Store>,
    spool_max_bytes: u64,
    memory_max_bytes: usize,
    unacked: VecDeque<Unacked>,
    unacked_bytes: usize,
    /// How many of `unacked` are handed out. They have the latest tickets.
    handed: usize,
    next_ticket: Ticket,
    spooled: BTreeMap<Ticket, Spooled>,
    backlog_start: Position,
    disk_failure: Option<(Instant, String)>,
    /// When it last looked for something to compact.
    looked_at: Option<Instant>,
    stop: Option<Stop>,
    /// It is stopping but behind, so it hands out no more, and spools what arrives until it closes.
    is_sealed: bool,
    is_closed: bool,
}

impl<F: Feed> Inbox<F> {
    pub fn new(feed: F, store: Box<dyn Store>, spool_max_bytes: u64, memory_max_bytes: usize) -> Self {
        Self {
            feed,
            backlog_start: store.start(),
            store,
            spool_max_bytes,
            memory_max_bytes,
            unacked: VecDeque::new(),
            unacked_bytes: 0,
            handed: 0,
            next_ticket: 0,
            spooled: BTreeMap::new(),
            disk_failure: None,
            looked_at: None,
            stop: None,
            is_sealed: false,
            is_closed: false,
        }
    }

    fn has_backlog(&self) -> bool {
        self.backlog_start < self.store.end()
    }

    fn has_room(&self) -> bool {
        self.unacked_bytes < self.memory_max_bytes
    }

    fn is_full(&self) -> bool {
        self.store.size() >= self.spool_max_bytes
    }

    /// Once the route is known to be behind, waiting again would only let the broker's queue overflow.
    fn is_behind(&self, now: Instant) -> bool {
        self.has_backlog() || self.spooled.values().next().is_some_and(|oldest| now - oldest.handed_at >= PATIENCE)
    }

    fn disk_is_resting(&self, turn: &mut Turn) -> bool {
        self.disk_failure.as_ref().is_some_and(|(retry, _)| !turn.reached(*retry))
    }

    fn disk_failed(&mut self, reason: String, turn: &mut Turn) {
        tracing::error!("{reason}");
        turn.wake_at(turn.now + DISK_RETRY);
        self.disk_failure = Some((turn.now + DISK_RETRY, reason));
    }

    fn must_spill(&self, turn: &mut Turn) -> bool {
        let Some(oldest) = self.unacked.front() else { return false };
        let patience = if self.has_room() { PATIENCE } else { PATIENCE / 2 };
        !self.is_full()
            && !self.disk_is_resting(turn)
            && (self.is_behind(turn.now) || turn.reached(oldest.arrived + patience))
    }

    fn spill(&mut self, turn: &mut Turn) {
        let (mut ends, mut start) = (Vec::new(), self.store.end());
        for unacked in &self.unacked {
            if self.store.size() >= self.spool_max_bytes {
                break;
            }
            (unacked.settled..unacked.batch.len()).for_each(|index| self.store.stage(&unacked.batch.get(index), None));
            ends.push(self.store.end());
        }
        // Sync first: once acknowledged, the broker forgets these messages.
        if let Err(error) = self.store.commit() {
            return self.disk_failed(format!("the spool cannot be written, so nothing is acknowledged: {error}"), turn);
        }
        self.disk_failure = None;
        for (end, unacked) in ends.iter().zip(self.unacked.drain(..ends.len())) {
            let len = unacked.batch.len();
            self.unacked_bytes -= unacked.batch.footprint();
            self.feed.acknowledge(len - unacked.acknowledged);
            if self.handed > 0 {
                if unacked.settled < len {
                    let ticket = self.next_ticket - self.handed as u64;
                    let stored = len - unacked.settled;
                    self.spooled.insert(ticket, Spooled { start, end: *end, stored, len, handed_at: unacked.arrived });
                }
                self.handed -= 1;
                self.backlog_start = *end;
            }
            start = *end;
        }
        if self.spool_max_bytes > 0 && self.is_full() {
            tracing::error!("{FULL}");
        }
    }

    fn read_backlog(&mut self, turn: &mut Turn) -> Option<Arc<Batch>> {
        while self.has_backlog() {
            let start = self.backlog_start;
            match self.store.read(start, self.store.end()) {
                Ok((batch, next)) => {
                    self.backlog_start = next;
                    if !batch.is_empty() {
                        let (len, handed_at) = (batch.len(), turn.now);
                        self.spooled
                            .insert(self.next_ticket, Spooled { start, end: next, stored: len, len, handed_at });
                        return Some(Arc::new(batch));
                    }
                    self.release();
                    turn.again = true;
                }
                Err(error) => {
                    self.disk_failed(format!("the spool cannot be read: {error}"), turn);
                    break;
                }
            }
        }
        None
    }

    fn release(&mut self) {
        self.store.release(self.spooled.values().next().map_or(self.backlog_start, |oldest| oldest.start));
    }
}

impl<F: Feed> Source for Inbox<F> {
    fn poll(&mut self, turn: &mut Turn) {
        if self.must_spill(turn) {
            self.spill(turn);
        }
        let is_behind = self.is_behind(turn.now);
        // The broker's queue would overflow while a route waits for a Kafka that is down.
        self.is_sealed |= is_behind && matches!(self.stop, Some(Stop::Reload | Stop::Shutdown));
        let is_reading = self.is_sealed || !self.feed.is_drained();
        for _ in 0..if is_behind { READS_PER_SPILL } else { 1 } {
            let Some(batch) = self.feed.poll(turn, is_reading && self.has_room()) else { break };
            self.unacked_bytes += batch.footprint();
            self.unacked.push_back(Unacked { batch: Arc::new(batch), arrived: turn.now, settled: 0, acknowledged: 0 });
        }
        turn.again |= self.must_spill(turn);
    }

    fn next(&mut self, turn: &mut Turn) -> Option<Input> {
        let batch = if self.is_sealed {
            return None;
        } else if self.has_backlog() {
            self.read_backlog(turn)?
        } else {
            let batch = self.unacked.get(self.handed)?.batch.clone();
            self.handed += 1;
            batch
        };
        self.next_ticket += 1;
        Some(Input { ticket: self.next_ticket - 1, batch })
    }

    fn settle(&mut self, ticket: Ticket, count: usize) {
        let Some(index) = ticket.checked_sub(self.next_ticket - self.handed as u64) else {
            if self.spooled.get(&ticket).is_some_and(|spooled| spooled.len == count) {
                self.spooled.remove(&ticket);
                self.release();
            }
            return;
        };
        self.unacked[index as usize].settled = count;
        while let Some(oldest) = self.unacked.front_mut() {
            self.feed.acknowledge(oldest.settled - oldest.acknowledged);
            oldest.acknowledged = oldest.settled;
            if oldest.settled < oldest.batch.len() {
                break;
            }
            self.unacked_bytes -= oldest.batch.footprint();
            self.unacked.pop_front();
            self.handed -= 1;
        }
        if self.unacked.is_empty() && !self.has_backlog() {
            self.disk_failure = None;
        }
    }

    fn stop(&mut self, stop: Stop) {
        self.stop = Some(stop);
        self.feed.stop(stop);
    }

    fn is_drained(&self) -> bool {
        let has_more = self.has_backlog() || self.handed < self.unacked.len();
        self.feed.is_drained() && (self.is_sealed || !has_more)
    }

    fn close(&mut self, turn: &mut Turn) -> bool {
        if !self.unacked.is_empty() && !self.is_full() && !self.disk_is_resting(turn) {
            self.spill(turn);
        }
        self.is_closed = self.feed.close(turn);
        self.is_closed
    }

    fn tidy(&mut self, ledger: &Ledger, turn: &mut Turn) {
        self.compact_if_worthwhile(ledger, turn);
    }

    fn report(&self, health: &mut Health) {
        self.feed.report(health);
        (health.spool_bytes, health.spool_limit_bytes) = (self.store.size(), self.spool_max_bytes);
        health.waiting.extend(self.disk_failure.iter().map(|(_, reason)| reason.clone()));
        if self.spool_max_bytes > 0 && self.is_full() {
            health.waiting.push(FULL.into());
        }
    }
}

const FULL: &str = "the spool is full, so further messages are not acknowledged and wait at the MQTT broker";

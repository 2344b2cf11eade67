//! Counts what each input still waits for, and the memory that unsettled inputs hold.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mqferry_plugin_api::batch::{Batch, Message};

use super::ports::{Input, Ticket};

/// Bytes that count against a ledger for as long as this lives.
struct Charge(Rc<Cell<usize>>, usize);

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.update(|total| total - self.1);
    }
}

/// What the Kafka client and our own queues keep for each output, beside its bytes.
const PARCEL_OVERHEAD: usize = 256;

/// Set in an input's count once it is a dead letter, so that several failed outputs make one.
const FAILED: u32 = 1 << 31;

fn is_done(pending: &Cell<u32>) -> bool {
    pending.get() & !FAILED == 0
}

/// A batch of inputs on its way.
pub struct Entry {
    pub ticket: Ticket,
    /// It comes from the dead letters, not from the source.
    pub replayed: bool,
    pub batch: Arc<Batch>,
    pub taken_at: Instant,
    /// For each input: its transform, outputs and dead letter that are not done.
    pending: Box<[Cell<u32>]>,
    settled: Cell<usize>,
    listed: Cell<bool>,
    withdrawn: Cell<bool>,
    _charge: Charge,
}

impl Entry {
    pub fn is_withdrawn(&self) -> bool {
        self.withdrawn.get()
    }

    /// Whether this is the input's first failure.
    pub(super) fn mark_failed(&self, input: u32) -> bool {
        let pending = &self.pending[input as usize];
        pending.replace(pending.get() | FAILED) & FAILED == 0
    }
}

struct Outputs {
    entry: Rc<Entry>,
    batch: Batch,
    _charge: Charge,
}

/// One output. It keeps its bytes alive and in place, and dropping it leaves its input unacknowledged.
pub struct Parcel {
    outputs: Rc<Outputs>,
    index: u32,
    pub(super) input: u32,
    pub(super) sequence: u64,
    /// What [`Sink::queue_of`](super::ports::Sink::queue_of) said.
    pub queue: u64,
}

impl Parcel {
    #[inline]
    pub fn message(&self) -> Message<'_> {
        self.outputs.batch.get_output(&self.outputs.entry.batch, self.index as usize)
    }

    #[inline]
    pub fn input(&self) -> Message<'_> {
        self.outputs.entry.batch.get(self.input as usize)
    }

    pub fn entry(&self) -> &Rc<Entry> {
        &self.outputs.entry
    }
}

/// What happened since the last look.
#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub received: u64,
    pub sent: u64,
    pub delivered: u64,
    pub failed: u64,
    pub retried: u64,
    /// How long each batch took that has settled.
    pub latencies: Vec<Duration>,
}

#[derive(Default)]
pub struct Ledger {
    open: BTreeMap<(bool, Ticket), Rc<Entry>>,
    advanced: Vec<Rc<Entry>>,
    bytes: Rc<Cell<usize>>,
    next_sequence: u64,
    pub tally: Tally,
}

impl Ledger {
    pub fn open(&mut self, input: Input, replayed: bool, now: Instant) -> Rc<Entry> {
        let Input { ticket, batch } = input;
        self.tally.received += batch.len() as u64;
        let entry = Rc::new(Entry {
            ticket,
            replayed,
            taken_at: now,
            pending: vec![Cell::new(1); batch.len()].into(),
            settled: Cell::new(0),
            listed: Cell::new(false),
            withdrawn: Cell::new(false),
            _charge: self.charge(batch.footprint() + size_of::<Entry>() + 8 * batch.len()),
            batch,
        });
        self.open.insert((replayed, ticket), entry.clone());
        entry
    }

    fn charge(&self, bytes: usize) -> Charge {
        self.bytes.update(|total| total + bytes);
        Charge(self.bytes.clone(), bytes)
    }

    /// Makes each output something that its input waits for.
    pub(super) fn add_outputs(&mut self, entry: &Rc<Entry>, batch: Batch, parcels: &mut Vec<Parcel>) {
        if entry.is_withdrawn() {
            return;
        }
        let charge = self.charge(batch.footprint() + PARCEL_OVERHEAD * batch.len());
        let outputs = Rc::new(Outputs { entry: entry.clone(), batch, _charge: charge });
        self.tally.sent += outputs.batch.len() as u64;
        parcels.extend((0..outputs.batch.len()).map(|index| {
            let input = outputs.batch.get_output(&entry.batch, index).input;
            entry.pending[input as usize].update(|pending| pending + 1);
            self.next_sequence += 1;
            Parcel { outputs: outputs.clone(), index: index as u32, input, sequence: self.next_sequence, queue: 0 }
        }));
    }

    /// One thing that an input waited for is done.
    #[inline]
    pub(super) fn release(&mut self, entry: &Rc<Entry>, input: u32) {
        entry.pending[input as usize].update(|pending| pending - 1);
        if !entry.listed.replace(true) {
            self.advanced.push(entry.clone());
        }
    }

    /// Tells `settle` of each batch whose run of settled inputs has grown, and how long that run is.
    pub fn settle(&mut self, now: Instant, mut settle: impl FnMut(&Entry, usize)) {
        for entry in self.advanced.drain(..) {
            entry.listed.set(false);
            let before = entry.settled.get();
            let more = entry.pending[before..].iter().take_while(|pending| is_done(pending)).count();
            if more == 0 || entry.is_withdrawn() {
                continue;
            }
            entry.settled.set(before + more);
            settle(&entry, before + more);
            if before + more == entry.pending.len() {
                self.open.remove(&(entry.replayed, entry.ticket));
                self.tally.latencies.push(now - entry.taken_at);
            }
        }
    }

    /// The inputs of a source's batch that still wait for something.
    pub fn unfinished(&self, ticket: Ticket) -> impl Iterator<Item = Message<'_>> {
        self.open.get(&(false, ticket)).into_iter().flat_map(|entry| {
            entry.batch.iter().zip(&entry.pending).filter(|(_, pending)| !is_done(pending)).map(|(input, _)| input)
        })
    }

    pub fn withdraw(&mut self, ticket: Ticket) {
        if let Some(entry) = self.open.remove(&(false, ticket)) {
            entry.withdrawn.set(true);
        }
    }

    pub fn has_news(&self) -> bool {
        !self.advanced.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }
}

//! What the delivery rules need from the world. Every call returns at once, but for a store's and `Sink::hurry`.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashSet;
use mqferry_plugin_api::Error;
use mqferry_plugin_api::batch::{Batch, Message};

use super::{Done, Job, Lane, Ledger, Parcel, Turn};

/// A source's name for a batch that it handed out.
pub type Ticket = u64;

pub struct Input {
    pub ticket: Ticket,
    pub batch: Arc<Batch>,
}

/// How a route ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It starts again at once, or is removed.
    Reload,
    /// The process exits, so it leaves its shared subscriptions.
    Shutdown,
    /// The instance never comes back, so it leaves all subscriptions and empties its spool.
    Retire,
}

/// What a part of a route has to say about itself.
#[derive(Clone, Debug, Default)]
pub struct Health {
    /// Why the route is not ready.
    pub unready: Vec<String>,
    /// Why messages wait, though the route counts as ready.
    pub waiting: Vec<String>,
    /// It is still making its first connection, and nothing has gone wrong.
    pub starting: bool,
    pub mqtt_connected: Option<bool>,
    pub kafka_connected: Option<bool>,
    pub spool_bytes: u64,
    pub spool_limit_bytes: u64,
    /// Records in Kafka that are not delivered yet.
    pub lag: Option<u64>,
}

pub trait Source {
    /// Reads, acknowledges and keeps its connection alive.
    fn poll(&mut self, turn: &mut Turn);
    fn next(&mut self, turn: &mut Turn) -> Option<Input>;
    /// The first `count` messages of a batch need no more care.
    fn settle(&mut self, ticket: Ticket, count: usize);
    /// Batches that are now another instance's to deliver.
    fn take_withdrawn(&mut self) -> Vec<Ticket> {
        Vec::new()
    }
    /// Lanes that wait, and that it should not read from if it can choose.
    fn hold(&mut self, _lanes: &HashSet<Lane>) {}
    fn stop(&mut self, stop: Stop);
    /// After `stop`: it has nothing more to hand out.
    fn is_drained(&self) -> bool;
    /// Saves or acknowledges what it can and disconnects. Called each turn until it returns true.
    fn close(&mut self, turn: &mut Turn) -> bool;
    /// Ends each turn, the last included. It may let go of the messages that the ledger has finished out of order.
    fn tidy(&mut self, _ledger: &Ledger, _turn: &mut Turn) {}
    fn report(&self, health: &mut Health);
}

/// A stream of messages that are acknowledged in the order of their arrival.
pub trait Feed {
    /// Sends acknowledgements and keeps its connection alive. With `read`, returns what has arrived.
    fn poll(&mut self, turn: &mut Turn, read: bool) -> Option<Batch>;
    /// The next `count` messages are safe.
    fn acknowledge(&mut self, count: usize);
    fn stop(&mut self, stop: Stop);
    /// After `stop`: what has not been read can stay at the broker.
    fn is_drained(&self) -> bool;
    fn close(&mut self, turn: &mut Turn) -> bool;
    fn report(&self, health: &mut Health);
}

/// What became of an output.
#[derive(Clone, Debug)]
pub enum Verdict {
    Delivered,
    /// The connection went away, or it was queued behind another that failed.
    Interrupted,
    /// The destination may take it later.
    Busy(Arc<str>),
    /// Its topic is missing or denied.
    Unavailable(Arc<str>),
    /// It, or another that was sent with it, can never be accepted.
    Suspect(Arc<str>),
    /// It can never be accepted.
    Rejected(Arc<str>),
}

pub trait Sink {
    /// Names the queue that the parcel must keep its place in.
    fn queue_of(&self, parcel: &Parcel) -> u64;
    /// Takes a parcel, or gives it back at once.
    fn send(&mut self, parcel: Parcel, turn: &mut Turn) -> Option<(Parcel, Verdict)>;
    /// Reads the destination's answers. Every parcel that was taken gets exactly one verdict.
    fn poll(&mut self, turn: &mut Turn, verdicts: &mut Vec<(Parcel, Verdict)>);
    /// Writes what this turn's `send` calls took.
    fn flush(&mut self, _turn: &mut Turn) {}
    /// The bytes that it needs under way to be efficient.
    fn appetite(&self) -> usize {
        0
    }
    /// No more outputs are coming for now, so none should wait for a fuller batch. It may take a millisecond.
    fn hurry(&mut self, _turn: &mut Turn) {}
    /// Gives up on all that it has not written, as interrupted.
    fn recall(&mut self);
    /// Disconnects. Called each turn until it returns true.
    fn close(&mut self, _turn: &mut Turn) -> bool {
        true
    }
    fn report(&self, health: &mut Health);
}

/// Runs jobs through one instance of a transformer. Each worker has at most one job at a time.
pub trait Crew {
    fn start(&mut self, worker: usize, job: Job);
    fn finished(&mut self, turn: &mut Turn) -> Option<(usize, Vec<Done>)>;
    /// Whether the destination topic may depend on the message.
    fn computes_topics(&self) -> bool;
}

/// Watches what a transformer makes of its inputs.
pub trait Tap: Send {
    fn is_closed(&self) -> bool;
    fn is_hungry(&mut self, now: Instant) -> bool;
    fn offer(&mut self, input: &Message<'_>, outputs: &mut dyn Iterator<Item = Message<'_>>, error: Option<&Error>);
}

/// A place in a store. Positions only grow, and their difference is a size in bytes.
pub type Position = u64;

/// Why and when an input became a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Failure<'a> {
    pub reason: &'a str,
    pub epoch_millis: i64,
}

/// A durable queue of messages.
pub trait Store {
    fn start(&self) -> Position;
    /// The end, with what is staged.
    fn end(&self) -> Position;
    fn stage(&mut self, message: &Message<'_>, failure: Option<Failure<'_>>);
    /// Makes what is staged durable, or forgets all of it.
    fn commit(&mut self) -> io::Result<()>;
    /// Some of the messages in a range, and where the rest begin.
    fn read(&mut self, from: Position, until: Position) -> io::Result<(Batch, Position)>;
    /// Frees all before `position`.
    fn release(&mut self, position: Position);

    fn size(&self) -> u64 {
        self.end() - self.start()
    }
}

//! Sends outputs, and sends again in order those that the destination did not take.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::ports::{Sink, Verdict};
use super::{Backoff, DeadLetters, Lane, Ledger, Parcel, Turn, lane_of};

const LONGEST_RETRY: Duration = Duration::from_secs(3);

/// How long a topic that was computed from a message may be missing or denied before its messages are dead letters.
const GRACE: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Queue {
    in_flight: usize,
    hold: Option<Box<Hold>>,
}

/// A queue that had a failure. It goes on in rounds, each when the one before is answered. They start with one parcel
/// and double, which also finds the one at fault in a refused batch.
#[derive(Default)]
struct Hold {
    waiting: BTreeMap<u64, Parcel>,
    /// The size of the last round; 0 before the first.
    round: usize,
    round_failed: bool,
    backoff: Backoff,
    /// `None` if no parcel is to blame.
    reason: Option<Arc<str>>,
}

struct Refused {
    first: Instant,
    last: Instant,
}

#[derive(Default)]
pub struct Outbox {
    queues: HashMap<u64, Queue>,
    rounds: BTreeSet<(Instant, u64)>,
    /// Destinations that are missing or denied.
    unavailable: HashMap<Lane, Refused>,
    in_flight: usize,
    holds: usize,
    holds_changed: bool,
    pub computes_topics: bool,
}

impl Outbox {
    #[inline]
    pub fn send(&mut self, mut parcel: Parcel, sink: &mut dyn Sink, turn: &mut Turn) -> Option<(Parcel, Verdict)> {
        parcel.queue = sink.queue_of(&parcel);
        let queue = self.queues.entry(parcel.queue).or_default();
        if let Some(hold) = &mut queue.hold {
            hold.waiting.insert(parcel.sequence, parcel);
            return None;
        }
        queue.in_flight += 1;
        self.in_flight += 1;
        sink.send(parcel, turn)
    }

    #[inline]
    pub fn settle(&mut self, answer: (Parcel, Verdict), turn: &mut Turn, dead: &mut DeadLetters, ledger: &mut Ledger) {
        let (parcel, verdict) = answer;
        let name = parcel.queue;
        if let Verdict::Delivered = verdict {
            ledger.tally.delivered += 1;
            ledger.release(parcel.entry(), parcel.input);
            if !self.unavailable.is_empty() {
                self.unavailable.remove(&lane_of(&parcel.message()));
            }
        } else if !parcel.entry().is_withdrawn() {
            self.fail(parcel, verdict, turn, dead, ledger);
        }
        self.in_flight -= 1;
        let Some(queue) = self.queues.get_mut(&name) else { return };
        queue.in_flight -= 1;
        match &mut queue.hold {
            _ if queue.in_flight > 0 => {}
            None => drop(self.queues.remove(&name)),
            Some(hold) => {
                let delay = if hold.round_failed { hold.backoff.next(LONGEST_RETRY) } else { Duration::ZERO };
                self.rounds.insert((turn.now + delay, name));
                turn.again = true;
            }
        }
    }

    #[cold]
    fn fail(&mut self, parcel: Parcel, verdict: Verdict, turn: &Turn, dead: &mut DeadLetters, ledger: &mut Ledger) {
        let hold = self.queues.get(&parcel.queue).and_then(|queue| queue.hold.as_ref());
        let was_alone = hold.is_some_and(|hold| hold.round == 1);
        let reason = match verdict {
            Verdict::Delivered | Verdict::Interrupted => None,
            Verdict::Rejected(reason) => return dead.add(parcel.entry(), parcel.input, reason, ledger),
            Verdict::Suspect(reason) if was_alone => return dead.add(parcel.entry(), parcel.input, reason, ledger),
            Verdict::Unavailable(reason) if self.is_past_grace(&parcel, turn.now) => {
                return dead.add(parcel.entry(), parcel.input, reason, ledger);
            }
            Verdict::Busy(reason) | Verdict::Unavailable(reason) | Verdict::Suspect(reason) => Some(reason),
        };
        let hold = self.queues.entry(parcel.queue).or_default().hold.get_or_insert_with(|| {
            self.holds += 1;
            self.holds_changed = true;
            Box::default()
        });
        if let Some(reason) = reason {
            ledger.tally.retried += 1;
            if hold.reason.as_ref() != Some(&reason) {
                tracing::warn!("{reason}; the messages wait and are retried");
            }
            hold.reason = Some(reason);
        }
        hold.round_failed = true;
        hold.waiting.insert(parcel.sequence, parcel);
    }

    fn is_past_grace(&mut self, parcel: &Parcel, now: Instant) -> bool {
        if !self.computes_topics {
            return false;
        }
        if self.unavailable.len() == self.unavailable.capacity() {
            self.unavailable.retain(|_, refused| now - refused.last < GRACE);
        }
        let fresh = Refused { first: now, last: now };
        let refused = self.unavailable.entry(lane_of(&parcel.message())).or_insert(fresh);
        if now - std::mem::replace(&mut refused.last, now) > GRACE {
            refused.first = now;
        }
        now - refused.first >= GRACE
    }

    /// Sends the rounds that are due.
    pub fn retry(&mut self, sink: &mut dyn Sink, turn: &mut Turn, dead: &mut DeadLetters, ledger: &mut Ledger) {
        while let Some(&(_, name)) = self.rounds.first().filter(|(at, _)| turn.reached(*at)) {
            self.rounds.pop_first();
            // The round counts as in flight as a whole, so that the next is not planned before this one is out.
            let mut round = self.next_round(name).into_iter();
            while let Some(parcel) = round.next() {
                let Some(answer) = sink.send(parcel, turn) else { continue };
                self.settle(answer, turn, dead, ledger);
                if self.queues.get(&name).and_then(|queue| queue.hold.as_ref()).is_some_and(|hold| hold.round_failed) {
                    round.by_ref().for_each(|parcel| self.settle((parcel, Verdict::Interrupted), turn, dead, ledger));
                }
            }
        }
    }

    fn next_round(&mut self, name: u64) -> Vec<Parcel> {
        let Some(queue) = self.queues.get_mut(&name) else { return Vec::new() };
        let Some(hold) = &mut queue.hold else { return Vec::new() };
        let probing = std::mem::take(&mut hold.round_failed) && hold.reason.is_some();
        hold.round = match hold.reason {
            None => usize::MAX,
            Some(_) if probing => 1,
            Some(_) => hold.round.saturating_mul(2),
        };
        let waiting = std::iter::from_fn(|| hold.waiting.pop_first()).map(|(_, parcel)| parcel);
        let round: Vec<_> = waiting.filter(|parcel| !parcel.entry().is_withdrawn()).take(hold.round).collect();
        if !probing {
            hold.backoff = Backoff::default();
        }
        if round.is_empty() || hold.waiting.is_empty() && !probing {
            queue.hold = None;
            self.holds -= 1;
            self.holds_changed = true;
        }
        queue.in_flight = round.len();
        self.in_flight += round.len();
        if round.is_empty() {
            self.queues.remove(&name);
        }
        round
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn has_holds(&self) -> bool {
        self.holds > 0
    }

    pub fn held_queues(&self) -> impl Iterator<Item = u64> {
        self.queues.iter().filter(|(_, queue)| queue.hold.is_some()).map(|(name, _)| *name)
    }

    pub fn take_holds_changed(&mut self) -> bool {
        std::mem::take(&mut self.holds_changed)
    }

    pub fn reasons(&self) -> impl Iterator<Item = &str> {
        self.queues.values().filter_map(|queue| queue.hold.as_ref()?.reason.as_deref())
    }
}

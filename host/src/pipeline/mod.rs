//! The one loop that every route runs: source, transformer, sink, acknowledgement.

mod crew;
#[cfg(test)]
mod sim;

use std::time::{Duration, Instant};

pub use crew::{Staff, Transform};

use crate::delivery::ports::{Crew, Health, Sink, Source, Stop, Tap, Verdict};
use crate::delivery::{DeadLetters, Ledger, Outbox, Parcel, Policy, Scheduler, Turn};

/// How long a swap waits for a call to return before it leaves that call behind.
const SWAP_PATIENCE: Duration = Duration::from_millis(400);

/// How long outputs that are under way have when the route is disabled.
const DISABLE_PATIENCE: Duration = Duration::from_secs(2);

/// A call that has taken this long is reported.
const STUCK_AFTER: Duration = Duration::from_secs(5);

const DRAIN_PATIENCE: Duration = Duration::from_secs(4);
const CLOSE_PATIENCE: Duration = Duration::from_secs(2);

/// Bounds on the bytes of unsettled inputs and their outputs.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub flowing: usize,
    /// Applies while some lanes wait, so that those that do not still have room. A sink may ask for as much.
    pub holding: usize,
}

impl Memory {
    pub const DEFAULT: Self = Self { flowing: 8 << 20, holding: 48 << 20 };
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    Draining(Option<Instant>),
    Closing(Instant),
    Closed,
}

#[derive(Clone, Copy, PartialEq)]
enum Gate {
    Open,
    Closing(Instant),
    Closed,
}

pub struct Pipeline {
    source: Box<dyn Source>,
    sink: Box<dyn Sink>,
    crew: Option<Box<dyn Crew>>,
    next_crew: Option<Option<Box<dyn Crew>>>,
    pub dead_letters: DeadLetters,
    pub ledger: Ledger,
    scheduler: Scheduler,
    outbox: Outbox,
    memory: Memory,
    phase: Phase,
    gate: Gate,
    parcels: Vec<Parcel>,
    verdicts: Vec<(Parcel, Verdict)>,
}

impl Pipeline {
    pub fn new(
        source: Box<dyn Source>,
        sink: Box<dyn Sink>,
        dead_letters: DeadLetters,
        policy: Policy,
        memory: Memory,
    ) -> Self {
        Self {
            source,
            sink,
            crew: None,
            next_crew: None,
            dead_letters,
            ledger: Ledger::default(),
            scheduler: Scheduler::new(policy),
            outbox: Outbox::default(),
            memory,
            phase: Phase::Running,
            gate: Gate::Open,
            parcels: Vec::new(),
            verdicts: Vec::new(),
        }
    }

    /// Replaces or removes the transformer, between two jobs.
    pub fn swap(&mut self, crew: Option<Box<dyn Crew>>) {
        self.next_crew = Some(crew);
    }

    pub fn add_tap(&mut self, tap: Box<dyn Tap>) {
        self.scheduler.taps.push(tap);
    }

    pub fn set_enabled(&mut self, enabled: bool, now: Instant) {
        self.gate = match (enabled, self.gate) {
            (true, _) => Gate::Open,
            (false, Gate::Open) => Gate::Closing(now + DISABLE_PATIENCE),
            (false, gate) => gate,
        };
    }

    /// Whether the last `swap` and `set_enabled` have taken effect.
    pub fn is_steady(&self) -> bool {
        self.next_crew.is_none() && !matches!(self.gate, Gate::Closing(_))
    }

    pub fn stop(&mut self, stop: Stop, now: Instant) {
        if matches!(self.phase, Phase::Running | Phase::Draining(None)) {
            self.source.stop(stop);
            self.phase = Phase::Draining((stop != Stop::Retire).then(|| now + DRAIN_PATIENCE));
        }
    }

    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    pub fn turn(&mut self, turn: &mut Turn) {
        self.collect(turn);
        self.acknowledge(turn);
        if let Phase::Running | Phase::Draining(_) = self.phase {
            self.source.poll(turn);
            self.withdraw(turn);
            self.change_crew(turn);
            self.forward(turn);
            self.sink.flush(turn);
            self.dead_letters.save(turn, &mut self.ledger);
            self.hold_lanes(turn);
            turn.again |= self.ledger.has_news();
            if !turn.again && self.scheduler.running_since().is_none() {
                self.sink.hurry(turn);
            }
        }
        self.advance(turn);
        self.source.tidy(&self.ledger, turn);
    }

    fn collect(&mut self, turn: &mut Turn) {
        self.sink.poll(turn, &mut self.verdicts);
        for answer in self.verdicts.drain(..) {
            self.outbox.settle(answer, turn, &mut self.dead_letters, &mut self.ledger);
        }
    }

    fn acknowledge(&mut self, turn: &Turn) {
        self.ledger.settle(turn.now, |entry, count| match entry.replayed {
            true => self.dead_letters.settle_replayed(entry.ticket, count),
            false => self.source.settle(entry.ticket, count),
        });
    }

    fn withdraw(&mut self, turn: &Turn) {
        let tickets = self.source.take_withdrawn();
        if !tickets.is_empty() {
            tickets.into_iter().for_each(|ticket| self.ledger.withdraw(ticket));
            self.scheduler.retry_now(turn.now);
        }
    }

    fn change_crew(&mut self, turn: &mut Turn) {
        self.send_outputs(turn);
        if self.next_crew.is_some()
            && self.scheduler.running_since().is_none_or(|since| turn.reached(since + SWAP_PATIENCE))
        {
            self.scheduler.recall();
            self.scheduler.retry_now(turn.now);
            self.crew = self.next_crew.take().flatten();
            self.outbox.computes_topics = self.crew.as_ref().is_some_and(|crew| crew.computes_topics());
        }
    }

    fn forward(&mut self, turn: &mut Turn) {
        if self.gate != Gate::Open {
            return;
        }
        self.outbox.retry(&mut *self.sink, turn, &mut self.dead_letters, &mut self.ledger);
        if self.crew.is_none() || self.next_crew.is_some() {
            return;
        }
        self.scheduler.wake_holds(turn);
        self.take_inputs(turn);
        let Some(crew) = &mut self.crew else { return };
        // Outputs can be far larger than their inputs, so the bound also stops jobs while the sink can free memory.
        if self.ledger.bytes() < 2 * self.memory.holding || self.outbox.in_flight() == 0 && !self.outbox.has_holds() {
            while let Some((worker, job)) = self.scheduler.next_job(turn, &mut self.dead_letters, &mut self.ledger) {
                crew.start(worker, job);
            }
        }
        turn.again |= self.send_outputs(turn) && self.scheduler.has_queued();
    }

    fn take_inputs(&mut self, turn: &mut Turn) {
        let is_holding = self.scheduler.held_lanes().len() > 0 || self.outbox.has_holds();
        let Memory { flowing, holding } = self.memory;
        let bound = if is_holding { holding } else { self.sink.appetite().clamp(flowing, holding) };
        while self.ledger.bytes() < bound {
            if !self.scheduler.is_hungry() {
                // An idle crew takes what is queued now, and then there is room again.
                turn.again |= self.scheduler.running_since().is_none() && self.ledger.bytes() < bound;
                return;
            }
            let may_replay = self.phase == Phase::Running;
            let replayed = may_replay.then(|| self.dead_letters.next_to_replay()).flatten().map(|input| (input, true));
            let Some((input, replayed)) = replayed.or_else(|| Some((self.source.next(turn)?, false))) else { return };
            self.scheduler.add(self.ledger.open(input, replayed, turn.now));
        }
    }

    /// Whether any job had finished.
    fn send_outputs(&mut self, turn: &mut Turn) -> bool {
        let Some(crew) = self.crew.as_mut().filter(|_| self.gate != Gate::Closed) else { return false };
        let mut any = false;
        while let Some(results) = crew.finished(turn) {
            any = true;
            self.scheduler.finish(results, turn, &mut self.dead_letters, &mut self.ledger, &mut self.parcels);
        }
        for parcel in self.parcels.drain(..) {
            if let Some(answer) = self.outbox.send(parcel, &mut *self.sink, turn) {
                self.outbox.settle(answer, turn, &mut self.dead_letters, &mut self.ledger);
            }
        }
        any
    }

    fn hold_lanes(&mut self, turn: &mut Turn) {
        if self.scheduler.take_holds_changed() | self.outbox.take_holds_changed() {
            self.source.hold(&self.scheduler.held_lanes().chain(self.outbox.held_queues()).collect());
            turn.again = true;
        }
    }

    fn is_moving(&self) -> bool {
        self.outbox.in_flight() > 0 || self.gate != Gate::Closed && self.scheduler.running_since().is_some()
    }

    fn advance(&mut self, turn: &mut Turn) {
        if let Gate::Closing(deadline) = self.gate
            && (!self.is_moving() || turn.reached(deadline))
        {
            self.sink.recall();
            self.gate = Gate::Closed;
            turn.again = true;
        }
        match self.phase {
            Phase::Draining(deadline) => {
                let is_done = self.source.is_drained() && self.ledger.is_empty();
                let can_start = self.gate == Gate::Open && self.crew.is_some();
                let has_work = can_start && (self.scheduler.has_queued() || !self.source.is_drained());
                let can_progress = self.is_moving() || has_work || self.ledger.has_news();
                if is_done || deadline.is_some_and(|deadline| !can_progress || turn.reached(deadline)) {
                    self.sink.recall();
                    self.phase = Phase::Closing(turn.now + CLOSE_PATIENCE);
                    turn.again = true;
                }
            }
            Phase::Closing(deadline) if self.source.close(turn) & self.sink.close(turn) || turn.reached(deadline) => {
                self.phase = Phase::Closed;
            }
            _ => {}
        }
    }

    /// For how long the transformer has not returned, if that is unusually long.
    pub fn stuck_for(&self, turn: &mut Turn) -> Option<Duration> {
        let since = self.scheduler.running_since().filter(|_| self.gate != Gate::Closed)?;
        turn.reached(since + STUCK_AFTER).then(|| turn.now - since)
    }

    pub fn health(&self) -> Health {
        let mut health = Health::default();
        self.source.report(&mut health);
        self.sink.report(&mut health);
        let reasons = self.scheduler.reasons().take(3).chain(self.outbox.reasons().take(3));
        health.waiting.extend(reasons.chain(self.dead_letters.blockage()).map(String::from));
        health.waiting.dedup();
        health
    }
}

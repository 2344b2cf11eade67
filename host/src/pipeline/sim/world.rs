//! Brokers, a disk and a transformer that do what a seed tells them.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::rc::Rc;

use foldhash::HashSet;
use mqferry_plugin_api::Error;
use mqferry_plugin_api::batch::{Batch, Message};

use crate::delivery::ports::*;
use crate::delivery::{Done, Job, Lane, Parcel, Turn, lane, lane_of};
use crate::kafka::{Partitions, Place};

pub const LANES: usize = 3;
const TOPICS: [&str; LANES] = ["a", "b", "c"];
const MESSAGE_BYTES: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// It becomes this many outputs.
    Outputs(u8),
    /// The transformer asks for this many retries, then makes one output.
    Flaky(u8),
    TransformerRefuses,
    DestinationRefuses,
}

#[derive(Default)]
pub struct Disk {
    pub start: Position,
    pub ids: Vec<usize>,
}

/// All that survives a crash of the bridge. A message's id is its index in `messages`, and its offset.
#[derive(Default)]
pub struct World {
    pub dice: fastrand::Rng,
    /// The lane and fate of each.
    pub messages: Vec<(usize, Fate)>,
    pub acknowledged: Vec<bool>,
    /// The id and output number of all that the destination has stored.
    pub stored: Vec<(usize, u8)>,
    pub disks: [Disk; 2],
    pub window: usize,
    pub destination_is_down: bool,
    pub destination_is_busy: bool,
    pub disk_is_full: bool,
    pub transformer_hangs: bool,
    pub cut_source: bool,
    pub cut_sink: bool,
    /// Nothing has happened that allows a duplicate.
    pub is_exact: bool,
}

pub type Shared = Rc<RefCell<World>>;

impl World {
    fn message(&self, id: usize, from_kafka: bool) -> Message<'static> {
        let lane = self.messages[id].0;
        let (topic, partition) = if from_kafka { ("t", Some(lane as i32)) } else { (TOPICS[lane], None) };
        Message { topic: topic.as_bytes(), partition, offset: id as i64, ..Message::default() }
    }

    pub fn outputs_of(&self, id: usize) -> u8 {
        match self.messages[id].1 {
            Fate::Outputs(count) => count,
            Fate::Flaky(_) => 1,
            Fate::TransformerRefuses | Fate::DestinationRefuses => 0,
        }
    }

    pub fn is_doomed(&self, id: usize) -> bool {
        matches!(self.messages[id].1, Fate::TransformerRefuses | Fate::DestinationRefuses)
    }

    pub fn holds(&self, disk: usize) -> &[usize] {
        &self.disks[disk].ids[(self.disks[disk].start / MESSAGE_BYTES) as usize..]
    }

    pub fn is_done(&self, id: usize) -> bool {
        let is_stored = (0..self.outputs_of(id)).all(|number| self.stored.contains(&(id, number)));
        if self.is_doomed(id) { self.holds(1).contains(&id) } else { is_stored }
    }

    fn acknowledge(&mut self, id: usize) {
        assert!(self.is_done(id) || self.holds(0).contains(&id), "message {id} is acknowledged, but not safe");
        self.acknowledged[id] = true;
    }
}

/// An MQTT session.
pub struct Session {
    world: Shared,
    next: usize,
    /// `None` for a message of an earlier connection.
    owed: VecDeque<Option<usize>>,
    is_stopped: bool,
}

impl Session {
    pub fn new(world: Shared) -> Self {
        Self { world, next: 0, owed: VecDeque::new(), is_stopped: false }
    }
}

impl Feed for Session {
    fn poll(&mut self, _: &mut Turn, read: bool) -> Option<Batch> {
        let mut world = self.world.borrow_mut();
        if std::mem::take(&mut world.cut_source) {
            self.owed.iter_mut().for_each(|owed| *owed = None);
            self.next = 0;
        }
        let room = world.window.saturating_sub(self.owed.iter().flatten().count()).min(world.dice.usize(..6));
        let ids = (self.next..world.messages.len()).filter(|id| !world.acknowledged[*id]);
        let ids: Vec<_> = ids.take(if read { room } else { 0 }).collect();
        self.next = ids.last()? + 1;
        self.owed.extend(ids.iter().copied().map(Some));
        Some(ids.iter().map(|id| world.message(*id, false)).collect())
    }

    fn acknowledge(&mut self, count: usize) {
        self.owed.drain(..count).flatten().for_each(|id| self.world.borrow_mut().acknowledge(id));
    }

    fn stop(&mut self, _: Stop) {
        self.is_stopped = true;
    }

    fn is_drained(&self) -> bool {
        self.is_stopped
    }

    fn close(&mut self, _: &mut Turn) -> bool {
        true
    }

    fn report(&self, _: &mut Health) {}
}

/// A member of a Kafka group.
pub struct Member {
    world: Shared,
    partitions: Partitions,
    next: [usize; LANES],
    held: HashSet<Lane>,
    is_stopped: bool,
}

impl Member {
    pub fn new(world: Shared) -> Self {
        let (partitions, next, held) = Default::default();
        let mut member = Self { world, partitions, next, held, is_stopped: false };
        (0..LANES).for_each(|partition| member.reassign(partition));
        member
    }

    fn reassign(&mut self, partition: usize) {
        let world = self.world.borrow();
        let is_committed = |id: &usize| world.messages[*id].0 == partition && world.acknowledged[*id];
        self.next[partition] = (0..world.messages.len()).rfind(is_committed).map_or(0, |id| id + 1);
        let place = [Place { topic: "t".into(), partition: partition as i32, offset: self.next[partition] as i64 }];
        self.partitions.leave(Some(&place));
        self.partitions.remove(&place);
        self.partitions.add(&place[0], place[0].offset);
    }

    fn commit(&mut self) {
        let (places, mut world) = (self.partitions.uncommitted(), self.world.borrow_mut());
        for place in &places {
            for id in 0..world.messages.len() {
                let (is_its, is_before) =
                    (world.messages[id].0 == place.partition as usize, (id as i64) < place.offset);
                assert!(!is_its || is_before || !world.acknowledged[id], "a commit went back");
                if is_its && is_before && !world.acknowledged[id] {
                    world.acknowledge(id);
                }
            }
        }
        self.partitions.committed(&places);
    }
}

impl Source for Member {
    fn poll(&mut self, _: &mut Turn) {
        let (partition, count) = {
            let dice = &mut self.world.borrow_mut().dice;
            (dice.usize(..LANES), dice.usize(..6))
        };
        if count == 0 {
            self.commit();
        }
        if !self.is_stopped && std::mem::take(&mut self.world.borrow_mut().cut_source) {
            self.reassign(partition);
        }
        if self.partitions.ready.is_empty() && !self.held.contains(&lane(b"t", partition as i32)) {
            let world = self.world.borrow();
            let ids = (self.next[partition]..world.messages.len()).filter(|id| world.messages[*id].0 == partition);
            let batch: Batch = ids.take(count).map(|id| world.message(id, true)).collect();
            if let Some(last) = batch.iter().last().map(|last| last.offset) {
                self.next[partition] = last as usize + 1;
                self.partitions.take(batch);
            }
        }
    }

    fn next(&mut self, _: &mut Turn) -> Option<Input> {
        self.partitions.ready.pop_front()
    }

    fn settle(&mut self, ticket: Ticket, count: usize) {
        self.partitions.settle(ticket, count);
    }

    fn take_withdrawn(&mut self) -> Vec<Ticket> {
        std::mem::take(&mut self.partitions.withdrawn)
    }

    fn hold(&mut self, lanes: &HashSet<Lane>) {
        self.held.clone_from(lanes);
    }

    fn stop(&mut self, _: Stop) {
        self.is_stopped = true;
        self.partitions.leave(None);
    }

    fn is_drained(&self) -> bool {
        self.is_stopped
    }

    fn close(&mut self, _: &mut Turn) -> bool {
        self.commit();
        true
    }

    fn report(&self, _: &mut Health) {}
}

/// Stores batches in order, refuses one as a whole, and lets nothing pass a refused one, like Kafka.
pub struct Destination {
    pub world: Shared,
    pub queues_by_lane: bool,
    pub unanswered: VecDeque<Parcel>,
    pub recalled: Vec<Parcel>,
}

impl Sink for Destination {
    fn queue_of(&self, parcel: &Parcel) -> u64 {
        if self.queues_by_lane { lane_of(&parcel.input()) } else { 0 }
    }

    fn send(&mut self, parcel: Parcel, _: &mut Turn) -> Option<(Parcel, Verdict)> {
        self.unanswered.push_back(parcel);
        None
    }

    fn poll(&mut self, _: &mut Turn, verdicts: &mut Vec<(Parcel, Verdict)>) {
        verdicts.extend(self.recalled.drain(..).map(|parcel| (parcel, Verdict::Interrupted)));
        let mut world = self.world.borrow_mut();
        let count = if world.destination_is_down { 0 } else { world.dice.usize(..8).min(self.unanswered.len()) };
        // One batch is one queue's.
        let count = self.unanswered.range(..count).take_while(|it| it.queue == self.unanswered[0].queue).count();
        let output = |parcel: &Parcel| (parcel.input().offset as usize, parcel.message().packet_id as u8);
        let outputs: Vec<_> = self.unanswered.range(..count).map(output).collect();
        let verdict = if world.destination_is_busy && count > 0 {
            Verdict::Busy("busy".into())
        } else if outputs.iter().any(|(id, _)| world.is_doomed(*id)) {
            Verdict::Suspect("refused".into())
        } else {
            world.stored.extend(outputs);
            if std::mem::take(&mut world.cut_sink) { Verdict::Interrupted } else { Verdict::Delivered }
        };
        verdicts.extend(self.unanswered.drain(..count).map(|parcel| (parcel, verdict.clone())));
        if !matches!(verdict, Verdict::Delivered) {
            verdicts.extend(self.unanswered.drain(..).map(|parcel| (parcel, Verdict::Interrupted)));
        }
    }

    fn recall(&mut self) {
        self.recalled.extend(self.unanswered.drain(..));
    }

    fn report(&self, _: &mut Health) {}
}

/// Finishes its jobs in any order, and at any time.
pub struct Workers {
    pub world: Shared,
    pub jobs: Vec<(usize, Job)>,
}

impl Crew for Workers {
    fn start(&mut self, worker: usize, job: Job) {
        assert!(self.jobs.iter().all(|(busy, _)| *busy != worker));
        self.jobs.push((worker, job));
    }

    fn finished(&mut self, _: &mut Turn) -> Option<(usize, Vec<Done>)> {
        let mut world = self.world.borrow_mut();
        let index = Some(world.dice.usize(..=self.jobs.len())).filter(|index| *index < self.jobs.len());
        let (worker, job) = self.jobs.swap_remove(index.filter(|_| !world.transformer_hangs)?);
        let mut clock = world.dice.fork();
        let transform = |inputs: &Batch, picks: &[u32], outputs: &mut Batch| {
            for (done, &input) in picks.iter().enumerate() {
                let count = match &mut world.messages[inputs.get(input as usize).offset as usize].1 {
                    Fate::TransformerRefuses => return (done, Some(Error::permanent("never"))),
                    Fate::Flaky(retries @ 1..) => {
                        *retries -= 1;
                        return (done, Some(Error::retry("later")));
                    }
                    Fate::Outputs(count) => *count,
                    Fate::Flaky(0) | Fate::DestinationRefuses => 1,
                };
                for packet_id in 0..count.into() {
                    outputs.push_output(inputs, &Message { topic: b"out", input, packet_id, ..Message::default() });
                }
            }
            (picks.len(), None)
        };
        Some((worker, job.run(transform, || clock.u8(..4) == 0)))
    }

    fn computes_topics(&self) -> bool {
        false
    }
}

/// One of the world's disks: 0 is the spool, and 1 the dead letters.
pub struct Drive {
    pub world: Shared,
    pub disk: usize,
    pub staged: Vec<usize>,
}

impl Store for Drive {
    fn start(&self) -> Position {
        self.world.borrow().disks[self.disk].start
    }

    fn end(&self) -> Position {
        (self.world.borrow().disks[self.disk].ids.len() + self.staged.len()) as u64 * MESSAGE_BYTES
    }

    fn stage(&mut self, message: &Message<'_>, _: Option<Failure<'_>>) {
        self.staged.push(message.offset as usize);
    }

    fn commit(&mut self) -> io::Result<()> {
        let (staged, mut world) = (std::mem::take(&mut self.staged), self.world.borrow_mut());
        if world.disk_is_full {
            return Err(io::ErrorKind::StorageFull.into());
        }
        world.disks[self.disk].ids.extend(staged);
        Ok(())
    }

    fn read(&mut self, from: Position, until: Position) -> io::Result<(Batch, Position)> {
        let mut world = self.world.borrow_mut();
        let until = until.min(from + world.dice.u64(1..6) * MESSAGE_BYTES);
        let ids = &world.disks[self.disk].ids[(from / MESSAGE_BYTES) as usize..(until / MESSAGE_BYTES) as usize];
        Ok((ids.iter().map(|id| world.message(*id, false)).collect(), until))
    }

    fn release(&mut self, position: Position) {
        let start = &mut self.world.borrow_mut().disks[self.disk].start;
        *start = position.max(*start);
    }
}

/// The first arrival of each output, in order.
pub fn first_arrivals(stored: &[(usize, u8)]) -> Vec<(usize, u8)> {
    let mut seen = BTreeSet::new();
    stored.iter().copied().filter(|output| seen.insert(*output)).collect()
}

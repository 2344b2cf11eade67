//! The partitions that a route owns: what was read from each, and how far that may be committed.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use mqferry_plugin_api::batch::Batch;

use super::consumer::{END, Place};
use crate::delivery::ports::{Input, Ticket};
use crate::delivery::{Lane, lane, lane_of};

struct Open {
    ticket: Ticket,
    batch: Arc<Batch>,
    settled: usize,
}

struct Partition {
    topic: String,
    id: i32,
    /// Where reading goes on.
    next: i64,
    /// All before this is delivered.
    delivered: i64,
    committed: i64,
    open: VecDeque<Open>,
    paused: bool,
    leaving: bool,
    /// Its end as last looked up. Only a paused one needs that, since fetches tell it otherwise.
    end: i64,
}

impl Partition {
    fn at(&self, offset: i64) -> Place {
        Place { topic: self.topic.clone(), partition: self.id, offset }
    }
}

#[derive(Default)]
pub struct Partitions {
    all: HashMap<Lane, Partition>,
    lanes: HashMap<Ticket, Lane>,
    last_ticket: Ticket,
    /// Read, and not handed out yet.
    pub ready: VecDeque<Input>,
    pub withdrawn: Vec<Ticket>,
    pub has_progress: bool,
}

fn lane_at(place: &Place) -> Lane {
    lane(place.topic.as_bytes(), place.partition)
}

impl Partitions {
    pub fn add(&mut self, start: &Place, committed: i64) {
        let Place { topic, partition: id, offset } = start.clone();
        let (open, paused, leaving, end) = Default::default();
        let partition = Partition { topic, id, next: offset, delivered: offset, committed, open, paused, leaving, end };
        self.all.insert(lane_at(start), partition);
        self.has_progress = true;
    }

    /// Reads no more from these, and forgets what is not handed out yet.
    pub fn leave(&mut self, places: Option<&[Place]>) {
        match places {
            Some(places) => places
                .iter()
                .for_each(|place| self.all.get_mut(&lane_at(place)).into_iter().for_each(|it| it.leaving = true)),
            None => self.all.values_mut().for_each(|partition| partition.leaving = true),
        }
        for input in std::mem::take(&mut self.ready) {
            match self
                .lanes
                .get(&input.ticket)
                .and_then(|lane| self.all.get_mut(lane))
                .filter(|partition| partition.leaving)
            {
                Some(partition) => {
                    partition.open.retain(|open| open.ticket != input.ticket);
                    self.lanes.remove(&input.ticket);
                }
                None => self.ready.push_back(input),
            }
        }
    }

    /// Whether the partitions that are leaving have nothing under way, but in lanes that are held.
    pub fn leavers_are_idle(&self, is_held: impl Fn(Lane) -> bool) -> bool {
        self.all.iter().all(|(lane, partition)| !partition.leaving || partition.open.is_empty() || is_held(*lane))
    }

    pub fn remove(&mut self, places: &[Place]) {
        for open in
            places.iter().filter_map(|place| self.all.remove(&lane_at(place))).flat_map(|partition| partition.open)
        {
            self.lanes.remove(&open.ticket);
            self.withdrawn.push(open.ticket);
        }
    }

    pub fn remove_all(&mut self) {
        self.leave(None);
        self.remove(&Vec::from_iter(self.all.values().map(|partition| partition.at(partition.next))));
    }

    /// Takes a batch of one partition's records.
    pub fn take(&mut self, batch: Batch) {
        let lane = lane_of(&batch.get(0));
        let Some(partition) = self.all.get_mut(&lane).filter(|partition| !partition.leaving) else { return };
        partition.next = batch.get(batch.len() - 1).offset + 1;
        self.last_ticket += 1;
        let (ticket, batch) = (self.last_ticket, Arc::new(batch));
        partition.open.push_back(Open { ticket, batch: batch.clone(), settled: 0 });
        self.lanes.insert(ticket, lane);
        self.ready.push_back(Input { ticket, batch });
    }

    pub fn settle(&mut self, ticket: Ticket, count: usize) {
        let Some(partition) = self.lanes.get(&ticket).and_then(|lane| self.all.get_mut(lane)) else { return };
        if let Ok(index) = partition.open.binary_search_by_key(&ticket, |open| open.ticket) {
            partition.open[index].settled = count;
        }
        while let Some(oldest) = partition.open.front().filter(|oldest| oldest.settled > 0) {
            partition.delivered = oldest.batch.get(oldest.settled - 1).offset + 1;
            self.has_progress = true;
            if oldest.settled < oldest.batch.len() {
                break;
            }
            self.lanes.remove(&oldest.ticket);
            partition.open.pop_front();
        }
    }

    pub fn uncommitted(&self) -> Vec<Place> {
        let behind = self
            .all
            .values()
            .filter(|partition| partition.delivered >= 0 && partition.delivered != partition.committed);
        behind.map(|partition| partition.at(partition.delivered)).collect()
    }

    pub fn committed(&mut self, places: &[Place]) {
        for place in places {
            self.all.get_mut(&lane_at(place)).into_iter().for_each(|partition| partition.committed = place.offset);
        }
    }

    /// The partitions to pause and those to resume, each at its next offset.
    pub fn plan_pauses(&mut self, is_held: impl Fn(Lane) -> bool) -> [Vec<Place>; 2] {
        let mut changes = [Vec::new(), Vec::new()];
        for (lane, partition) in &mut self.all {
            let paused = partition.leaving || is_held(*lane);
            if std::mem::replace(&mut partition.paused, paused) != paused {
                changes[usize::from(!paused)].push(partition.at(partition.next));
            }
        }
        changes
    }

    pub fn paused_ends(&self) -> Vec<Place> {
        self.all.values().filter(|partition| partition.paused).map(|partition| partition.at(END)).collect()
    }

    pub fn note_ends(&mut self, ends: &[Place]) {
        for end in ends {
            self.all.get_mut(&lane_at(end)).into_iter().for_each(|partition| partition.end = end.offset);
        }
    }

    pub fn lag(&self, end_of: impl Fn(&str, i32) -> Option<i64>) -> u64 {
        let position =
            |it: &Partition| it.open.front().map_or(it.next, |oldest| oldest.batch.get(oldest.settled).offset).max(0);
        self.all
            .values()
            .filter_map(|it| u64::try_from(end_of(&it.topic, it.id).unwrap_or(0).max(it.end) - position(it)).ok())
            .sum()
    }
}

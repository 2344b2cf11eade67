//! Reads topics for `consume`, under one consumer group or none.
//!
//! It takes all partitions without joining the group, so a run starts at once, also after another was killed.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, bail};
use mqferry_plugin_api::batch::Message;

use crate::config::{Cluster, Start};
use crate::kafka::consumer::{BEGINNING, Consumer, END, Event, Fetched, Place};
use crate::kafka::probe::ANNOUNCED;
use crate::kafka::settings;

const READ_MESSAGES: usize = 2048;
const LOOK_UP: Duration = Duration::from_secs(5);

/// What all readers of a run have in common.
#[derive(Clone, Copy)]
pub struct Plan {
    pub from: Start,
    pub follow: bool,
    pub with_headers: bool,
    pub batch_size: u64,
    pub timeout: Duration,
}

struct Partition {
    /// The offset after the last record that was taken.
    next: i64,
    /// `next` as of the last whole batch.
    batched: i64,
    /// What the group has, or would begin at anyway.
    committed: i64,
    /// Where this run stops.
    end: i64,
}

pub struct Reader {
    // Fetched messages must be freed before their consumer.
    fetched: Fetched,
    consumer: Consumer,
    pub group: Option<String>,
    plan: Plan,
    topics: BTreeMap<String, Vec<Partition>>,
    in_batch: u64,
    committing: Option<Vec<Place>>,
    pairs: Vec<u8>,
}

fn place(topic: &str, partition: usize, offset: i64) -> Place {
    Place { topic: topic.into(), partition: partition as i32, offset }
}

impl Reader {
    /// `topics` come with their partition counts.
    pub fn open(cluster: &Cluster, group: Option<String>, topics: &[(String, u32)], plan: Plan) -> Result<Self> {
        // librdkafka wants a group even where none is used.
        let mut config = settings::for_consumer(cluster, group.as_deref().unwrap_or("mqferry-consume"));
        // A partition may end in transaction markers, or in a gap that compaction left.
        config.set("enable.partition.eof", (!plan.follow).to_string());
        let consumer = Consumer::new(cluster, &config).map_err(Error::msg)?;
        let (fetched, topics_read, pairs) = Default::default();
        let mut reader =
            Self { fetched, consumer, group, plan, topics: topics_read, in_batch: 0, committing: None, pairs };
        reader.add_partitions(topics, plan.from)?;
        Ok(reader)
    }

    fn add_partitions(&mut self, topics: &[(String, u32)], from: Start) -> Result<()> {
        let known = |topic| self.topics.get(topic).map_or(0, Vec::len);
        let added = topics.iter().flat_map(|(topic, count)| (known(topic)..*count as usize).map(move |id| (topic, id)));
        let added: Vec<_> = added.collect();
        let at = |offset| Vec::from_iter(added.iter().map(|(topic, id)| place(topic, *id, offset)));
        let resolve = |end| {
            let resolved = self.ask(|| self.consumer.resolve(&at(end), LOOK_UP));
            resolved.map_err(|cause| anyhow!("Kafka does not say where the topics start and end: {cause}"))
        };
        let commits = match &self.group {
            None => at(END),
            Some(group) => (self.ask(|| self.consumer.committed(&at(END), LOOK_UP)))
                .map_err(|error| anyhow!("cannot read the offsets of group {group:?}: {error}"))?,
        };
        // The ends come after the commits, so that another run's commit cannot lie beyond them.
        let (firsts, ends) = (resolve(BEGINNING)?, resolve(END)?);
        let offsets = |places: Vec<Place>| {
            BTreeMap::from_iter(places.into_iter().map(|it| ((it.topic, it.partition), it.offset)))
        };
        let (commits, firsts, mut starts) = (offsets(commits), offsets(firsts), Vec::new());
        for (key, end) in offsets(ends) {
            let (commit, first, (topic, partition)) = (commits[&key], firsts[&key], key);
            if first < 0 || end < 0 {
                bail!("Kafka does not say where topic {topic:?} partition {partition} starts and ends");
            }
            let (next, committed) = match from {
                _ if (first..=end).contains(&commit) => (commit, commit),
                _ if commit >= 0 => {
                    tracing::warn!(
                        "Kafka no longer has offset {commit} of topic {topic:?} partition {partition}, so retention may \
                         have removed unread records; going on with the oldest that is left"
                    );
                    (first, commit)
                }
                Start::Earliest => (first, first),
                Start::Latest => (end, commit),
            };
            let end = if self.plan.follow { i64::MAX } else { end };
            starts.extend((next < end).then(|| Place { topic: topic.clone(), partition, offset: next }));
            self.topics.entry(topic).or_default().push(Partition { next, batched: next, committed, end });
        }
        self.consumer.assign_more(&starts).map_err(Error::msg)
    }

    /// Asks again for a while, since a request fails when librdkafka drops the first broker or a leader changes.
    fn ask(&self, request: impl Fn() -> Result<Vec<Place>, String>) -> Result<Vec<Place>, String> {
        let started = Instant::now();
        loop {
            match request() {
                Err(_) if started.elapsed() < LOOK_UP => {
                    std::thread::sleep(Duration::from_millis(20).max(started.elapsed() / 2))
                }
                Err(cause) if self.topics.is_empty() => {
                    // The reason comes by a callback. Nothing is assigned yet, so this read drops no record.
                    self.consumer.read(&mut Fetched::default(), 1);
                    return Err(self.trouble().map_or(cause, |trouble| format!("{ANNOUNCED} ({trouble})")));
                }
                answer => return answer,
            }
        }
    }

    /// Starts on the partitions that were added since, at their beginning. It blocks.
    pub fn look_for_partitions(&mut self) -> Result<()> {
        let mut counts = Vec::new();
        for topic in self.topics.keys() {
            let answer = self.consumer.client.topics(Some(topic), Duration::from_secs(1)).map_err(Error::msg)?;
            counts.extend(answer.into_iter().filter_map(|topic| Some((topic.name, topic.partitions.ok()?))));
        }
        self.add_partitions(&counts, Start::Earliest)
    }

    /// How many offsets are left until the end.
    pub fn remaining(&self) -> u64 {
        self.topics.values().flatten().fold(0, |sum, it| sum.saturating_add((it.end - it.next).max(0) as u64))
    }

    /// Why Kafka cannot be reached, if that is so.
    pub fn trouble(&self) -> Option<String> {
        self.consumer.client.trouble()
    }

    /// Hands the records that are there to `take`, until it answers `false` after one. A record that it fails on is
    /// not passed. The result says whether anything came; if not, `waker` is woken when it does.
    pub fn read(&mut self, waker: &Waker, mut take: impl FnMut(&Message<'_>) -> Result<bool>) -> Result<bool> {
        self.fetch(waker);
        let (mut index, mut run_end) = (0, 0);
        while index < self.fetched.len() {
            if let Some(fault) = self.fetched.fault(index) {
                self.handle_fault(index, &fault)?;
                index += 1;
                continue;
            }
            run_end = if index < run_end { run_end } else { self.fetched.run(index).0 };
            let (topic, id) = (self.fetched.topic(index), self.fetched.partition(index));
            let partition = find(&mut self.topics, str::from_utf8(topic)?, id)?;
            let (was_open, mut goes_on) = (partition.next < partition.end, true);
            while goes_on && index < run_end && self.in_batch < self.plan.batch_size {
                let record = self.fetched.record(index, topic, self.plan.with_headers.then_some(&mut self.pairs));
                if record.offset >= partition.end {
                    partition.next = partition.end;
                } else {
                    goes_on = take(&record)?;
                    (partition.next, self.in_batch) = (record.offset + 1, self.in_batch + 1);
                }
                index += 1;
            }
            if was_open && partition.next >= partition.end {
                self.consumer.set_paused(&[place(str::from_utf8(topic)?, id as usize, END)], true);
            }
            if self.in_batch == self.plan.batch_size {
                self.end_batch();
            }
            if !goes_on {
                break;
            }
        }
        Ok(!self.fetched.is_empty())
    }

    /// Also what brings a commit's answer.
    pub fn fetch(&mut self, waker: &Waker) {
        self.consumer.client.context().waker.register(waker);
        self.consumer.read(&mut self.fetched, READ_MESSAGES);
    }

    fn handle_fault(&mut self, index: usize, fault: &str) -> Result<()> {
        let (topic, id) = (str::from_utf8(self.fetched.topic(index))?, self.fetched.partition(index));
        // Trouble with the group shows when a commit fails, and does not matter without one.
        let Ok(partition) = find(&mut self.topics, topic, id) else { return Ok(()) };
        match self.fetched.reached_end(index) {
            Some(end) if end >= partition.end => partition.next = partition.end,
            Some(_) => {}
            // librdkafka goes on after a batch that it cannot decode, and that would skip its records.
            None => bail!("cannot read topic {topic:?} partition {id} at offset {}: {fault}", partition.next),
        }
        Ok(())
    }

    /// Makes all that was taken part of the next commit.
    pub fn end_batch(&mut self) {
        self.in_batch = 0;
        self.topics.values_mut().flatten().for_each(|partition| partition.batched = partition.next);
    }

    fn uncommitted(&self) -> impl Iterator<Item = Place> {
        self.topics.iter().flat_map(|(topic, partitions)| {
            let changed = partitions.iter().enumerate().filter(|(_, it)| it.batched != it.committed);
            changed.map(|(id, it)| place(topic, id, it.batched))
        })
    }

    pub fn has_uncommitted(&self) -> bool {
        self.uncommitted().next().is_some()
    }

    /// Starts to commit the whole batches, which must be safe, unless a commit is under way.
    pub fn start_commit(&mut self) -> Result<()> {
        let places: Vec<_> = self.uncommitted().collect();
        if self.committing.is_none() && !places.is_empty() {
            self.consumer.commit(&places).map_err(|error| self.commit_error(&error))?;
            self.committing = Some(places);
        }
        Ok(())
    }

    /// Takes note of a commit's answer, if one has come.
    pub fn finish_commit(&mut self) -> Result<()> {
        for event in self.consumer.take_events() {
            let (Event::Committed(result), Some(places)) = (event, self.committing.take()) else { continue };
            result.map_err(|error| self.commit_error(&error))?;
            for Place { topic, partition, offset } in places {
                find(&mut self.topics, &topic, partition)?.committed = offset;
            }
        }
        Ok(())
    }

    pub fn commit_error(&self, cause: &str) -> Error {
        let is_taken =
            ["UnknownMemberId", "IllegalGeneration", "RebalanceInProgress"].iter().any(|it| cause.contains(it));
        let fix =
            if is_taken { "; other consumers are active in that group, so stop them or name another" } else { "" };
        anyhow!("cannot commit for group {:?}: {cause}{fix}", self.group.as_deref().unwrap_or_default())
    }
}

fn find<'a>(topics: &'a mut BTreeMap<String, Vec<Partition>>, topic: &str, id: i32) -> Result<&'a mut Partition> {
    let partition = topics.get_mut(topic).and_then(|partitions| partitions.get_mut(id as usize));
    partition.ok_or_else(|| anyhow!("Kafka sent topic {topic:?} partition {id}, which was not asked for"))
}

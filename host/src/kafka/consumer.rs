//! A group consumer that reads in batches and leaves rebalances and commits to its owner.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::time::Duration;
use std::{ptr, slice};

use mqferry_plugin_api::batch::{Batch, Message, Pairs};
use rdkafka::bindings::*;
use rdkafka::config::ClientConfig;
use rdkafka::types::{RDKafkaRespErr, RDKafkaType};
use rdkafka::{Offset, TopicPartitionList};

use super::client::{Client, Context, c_text, describe};
use crate::config::Cluster;

const NO_ERROR: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;

/// librdkafka's offsets for a partition's start and end.
pub const BEGINNING: i64 = -2;
pub const END: i64 = -1;

/// A partition and an offset in it, which is negative if it is none or stands for an end.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
}

pub enum Event {
    /// The group waits until [`Consumer::assign`] is called.
    Assign(Vec<Place>),
    /// The group waits until [`Consumer::unassign`] is called. If they are `lost`, others may own them already.
    Revoke {
        places: Vec<Place>,
        lost: bool,
    },
    Committed(Result<(), String>),
}

pub struct Consumer {
    pub client: Client<Event>,
}

/// Messages that librdkafka has handed over. They are freed by the next read.
#[derive(Default)]
pub struct Fetched {
    raw: Vec<*mut rd_kafka_message_t>,
    pairs: Vec<u8>,
}

impl Fetched {
    pub fn len(&self) -> usize {
        self.raw.len()
    }

    pub fn is_empty(&self) -> bool {
        self.raw.is_empty()
    }

    #[inline]
    fn raw(&self, index: usize) -> &rd_kafka_message_t {
        // SAFETY: each pointer is a message that we own until `clear`.
        unsafe { &*self.raw[index] }
    }

    /// Where the run of records of one partition that starts at `from` ends, and about how many bytes it has.
    pub fn run(&self, from: usize) -> (usize, usize) {
        let first = self.raw(from);
        let rest = (from..self.len()).map(|index| self.raw(index));
        let run =
            rest.take_while(|raw| raw.rkt == first.rkt && raw.partition == first.partition && raw.err == NO_ERROR);
        run.fold((from, 0), |(end, bytes), raw| (end + 1, bytes + raw.len + raw.key_len))
    }

    pub fn topic(&self, index: usize) -> &[u8] {
        let topic = self.raw(index).rkt;
        // SAFETY: the message keeps its topic, and so the name, alive.
        if topic.is_null() { &[] } else { unsafe { CStr::from_ptr(rd_kafka_topic_name(topic)) }.to_bytes() }
    }

    pub fn partition(&self, index: usize) -> i32 {
        self.raw(index).partition
    }

    /// Copies the records of a run.
    pub fn batch(&mut self, run: std::ops::Range<usize>, bytes: usize) -> Batch {
        let mut pairs = std::mem::take(&mut self.pairs);
        let topic = self.topic(run.start);
        let mut batch = Batch::with_capacity(run.len(), bytes + run.len() * topic.len());
        run.for_each(|index| batch.push(&self.record(index, topic, Some(&mut pairs))));
        self.pairs = pairs;
        batch
    }

    /// The partition's end, if this is the notice that it was reached.
    pub fn reached_end(&self, index: usize) -> Option<i64> {
        Some(self.raw(index))
            .filter(|raw| raw.err == RDKafkaRespErr::RD_KAFKA_RESP_ERR__PARTITION_EOF)
            .map(|raw| raw.offset)
    }

    /// What went wrong, if this is no record.
    pub fn fault(&self, index: usize) -> Option<String> {
        let raw = Some(self.raw(index)).filter(|raw| raw.err != NO_ERROR)?;
        // SAFETY: the message is live, and the text is copied at once.
        Some(unsafe { c_text(rd_kafka_message_errstr(raw)) }.into())
    }

    /// A record, with `pairs` as the buffer for its headers. Without one they are left out, which saves parsing them.
    #[inline]
    pub fn record<'a>(&'a self, index: usize, topic: &'a [u8], mut pairs: Option<&'a mut Vec<u8>>) -> Message<'a> {
        let raw = self.raw(index);
        pairs.iter_mut().for_each(|pairs| pairs.clear());
        // SAFETY: the message is live, and with it its key, value and headers, which have the lengths given.
        unsafe {
            let bytes = |at: *const c_void, len| (!at.is_null()).then(|| slice::from_raw_parts(at.cast::<u8>(), len));
            let mut headers = ptr::null_mut();
            if let Some(pairs) = &mut pairs
                && rd_kafka_message_headers(raw, &mut headers) == NO_ERROR
            {
                for header in 0..rd_kafka_header_cnt(headers) {
                    let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
                    rd_kafka_header_get_all(headers, header, &mut name, &mut value, &mut len);
                    Pairs::append(pairs, CStr::from_ptr(name).to_bytes(), bytes(value, len));
                }
            }
            Message {
                topic,
                key: bytes(raw.key, raw.key_len),
                body: bytes(raw.payload, raw.len),
                pairs: Pairs(pairs.map_or(&[], |pairs| pairs)),
                timestamp: Some(rd_kafka_message_timestamp(raw, ptr::null_mut())).filter(|millis| *millis >= 0),
                partition: Some(raw.partition),
                offset: raw.offset,
                ..Message::default()
            }
        }
    }

    pub fn clear(&mut self) {
        // SAFETY: each message is ours, and is forgotten here.
        self.raw.drain(..).for_each(|raw| unsafe { rd_kafka_message_destroy(raw) });
    }
}

impl Drop for Fetched {
    fn drop(&mut self) {
        self.clear();
    }
}

fn list(places: &[Place]) -> TopicPartitionList {
    let mut list = TopicPartitionList::with_capacity(places.len());
    for Place { topic, partition, offset } in places {
        // This fails only for offsets that `from_raw` does not make.
        let _ = list.add_partition(topic, *partition).set_offset(Offset::from_raw(*offset));
    }
    list
}

/// # Safety
/// `list` is null or live.
unsafe fn elements<'a>(list: *const rd_kafka_topic_partition_list_t) -> &'a [rd_kafka_topic_partition_t] {
    // SAFETY: a live list has `cnt` elements.
    unsafe {
        list.as_ref()
            .filter(|list| list.cnt > 0)
            .map_or(&[], |list| slice::from_raw_parts(list.elems, list.cnt as usize))
    }
}

/// The places in a list, unless it or one of them has an error.
///
/// # Safety
/// `list` is null or live.
unsafe fn places(error: RDKafkaRespErr, list: *const rd_kafka_topic_partition_list_t) -> Result<Vec<Place>, String> {
    check(error)?;
    // SAFETY: the list is live, and each element's topic is a C string.
    unsafe {
        let place = |it: &rd_kafka_topic_partition_t| {
            let topic = c_text(it.topic).into_owned();
            check(it.err).map_err(|error| format!("topic {topic:?} partition {}: {error}", it.partition))?;
            Ok(Place { topic, partition: it.partition, offset: it.offset })
        };
        elements(list).iter().map(place).collect()
    }
}

fn check(error: RDKafkaRespErr) -> Result<(), String> {
    if error == NO_ERROR { Ok(()) } else { Err(describe(error)) }
}

/// # Safety
/// `error` is null or ours to free.
unsafe fn check_owned(error: *mut rd_kafka_error_t) -> Result<(), String> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the error is live, and its text is copied before it is freed.
    unsafe {
        let text = c_text(rd_kafka_error_string(error)).into_owned();
        rd_kafka_error_destroy(error);
        Err(text)
    }
}

impl Consumer {
    pub fn new(cluster: &Cluster, config: &ClientConfig) -> Result<Self, String> {
        // SAFETY: the config is live, and the callbacks expect this client's context.
        let client = Client::new(cluster, config, RDKafkaType::RD_KAFKA_CONSUMER, |conf| unsafe {
            rd_kafka_conf_set_rebalance_cb(conf, Some(on_rebalance));
            rd_kafka_conf_set_offset_commit_cb(conf, Some(on_commit));
        })?;
        Ok(Self { client })
    }

    /// Runs the callbacks, and takes up to `count` of the messages that are there.
    pub fn read(&self, fetched: &mut Fetched, count: usize) {
        fetched.clear();
        fetched.raw.reserve(count);
        // SAFETY: there is room for `count` pointers, of which librdkafka fills as many as it answers.
        unsafe {
            let filled = rd_kafka_consume_batch_queue(self.client.queue, 0, fetched.raw.as_mut_ptr(), count);
            fetched.raw.set_len(filled.max(0) as usize);
        }
    }

    pub fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.client.context().events.lock())
    }

    pub fn subscribe(&self, topics: &[String]) -> Result<(), String> {
        let topics = list(&Vec::from_iter(topics.iter().map(|topic| Place {
            topic: topic.clone(),
            partition: -1,
            offset: END,
        })));
        // SAFETY: the handle and the list are live.
        check(unsafe {
            if topics.count() == 0 {
                rd_kafka_unsubscribe(self.client.handle())
            } else {
                rd_kafka_subscribe(self.client.handle(), topics.ptr())
            }
        })
    }

    fn is_cooperative(&self) -> bool {
        // SAFETY: the handle is live, and the answer is a static C string or null.
        unsafe { c_text(rd_kafka_rebalance_protocol(self.client.handle())) == "COOPERATIVE" }
    }

    pub fn assign(&self, places: &[Place]) -> Result<(), String> {
        if self.is_cooperative() {
            return self.assign_more(places);
        }
        // SAFETY: the handle and the list are live.
        check(unsafe { rd_kafka_assign(self.client.handle(), list(places).ptr()) })
    }

    /// Adds to the partitions that it reads, under the cooperative protocol or with no subscription.
    pub fn assign_more(&self, places: &[Place]) -> Result<(), String> {
        // SAFETY: the handle and the list are live.
        unsafe { check_owned(rd_kafka_incremental_assign(self.client.handle(), list(places).ptr())) }
    }

    pub fn unassign(&self, places: &[Place]) -> Result<(), String> {
        let (handle, list) = (self.client.handle(), list(places));
        // SAFETY: the handle and the list are live.
        unsafe {
            if self.is_cooperative() {
                check_owned(rd_kafka_incremental_unassign(handle, list.ptr()))
            } else {
                check(rd_kafka_assign(handle, ptr::null()))
            }
        }
    }

    pub fn set_paused(&self, places: &[Place], paused: bool) {
        let change = if paused { rd_kafka_pause_partitions } else { rd_kafka_resume_partitions };
        if !places.is_empty() {
            // SAFETY: the handle and the list are live. It fails only for partitions that are no longer ours.
            unsafe { change(self.client.handle(), list(places).ptr()) };
        }
    }

    pub fn seek(&self, places: &[Place]) -> Result<(), String> {
        // SAFETY: the handle and the list are live.
        unsafe { check_owned(rd_kafka_seek_partitions(self.client.handle(), list(places).ptr(), 0)) }
    }

    /// On success, an [`Event::Committed`] follows.
    pub fn commit(&self, places: &[Place]) -> Result<(), String> {
        // SAFETY: the handle and the list are live.
        check(unsafe { rd_kafka_commit(self.client.handle(), list(places).ptr(), 1) })
    }

    /// The group's offsets for these partitions. It blocks.
    pub fn committed(&self, partitions: &[Place], timeout: Duration) -> Result<Vec<Place>, String> {
        self.look_up(rd_kafka_committed, partitions, timeout)
    }

    /// The offsets that [`BEGINNING`] or [`END`] stand for in these places. It blocks.
    pub fn resolve(&self, ends: &[Place], timeout: Duration) -> Result<Vec<Place>, String> {
        self.look_up(rd_kafka_offsets_for_times, ends, timeout)
    }

    fn look_up(
        &self,
        call: unsafe extern "C" fn(*mut rd_kafka_t, *mut rd_kafka_topic_partition_list_t, i32) -> RDKafkaRespErr,
        wanted: &[Place],
        timeout: Duration,
    ) -> Result<Vec<Place>, String> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let list = list(wanted);
        // SAFETY: the handle and the list are live.
        unsafe { places(call(self.client.handle(), list.ptr(), timeout.as_millis() as i32), list.ptr()) }
    }

    /// A partition's end as of its last fetch.
    pub fn known_end(&self, topic: &str, partition: i32) -> Option<i64> {
        let (topic, mut low, mut high) = (std::ffi::CString::new(topic).ok()?, 0, -1);
        // SAFETY: the handle is live, and the pointers are to locals.
        unsafe { rd_kafka_get_watermark_offsets(self.client.handle(), topic.as_ptr(), partition, &mut low, &mut high) };
        (high >= 0).then_some(high)
    }

    /// Starts to leave the group. Reads must go on until [`Self::is_closed`].
    pub fn start_closing(&self) {
        // SAFETY: the handle and the queue are live. It fails only if it is closed or has failed already.
        let _ = unsafe { check_owned(rd_kafka_consumer_close_queue(self.client.handle(), self.client.queue)) };
    }

    pub fn is_closed(&self) -> bool {
        // SAFETY: the handle is live.
        unsafe { rd_kafka_consumer_closed(self.client.handle()) == 1 }
    }
}

unsafe extern "C" fn on_rebalance(
    handle: *mut rd_kafka_t,
    change: RDKafkaRespErr,
    list: *mut rd_kafka_topic_partition_list_t,
    opaque: *mut c_void,
) {
    // SAFETY: librdkafka passes its live handle, a live list and the client's opaque.
    unsafe {
        let place = |it: &rd_kafka_topic_partition_t| Place {
            topic: c_text(it.topic).into(),
            partition: it.partition,
            offset: it.offset,
        };
        let places = elements(list).iter().map(place).collect();
        Context::<Event>::of(opaque).events.lock().push(match change {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Event::Assign(places),
            _ => Event::Revoke { places, lost: rd_kafka_assignment_lost(handle) == 1 },
        });
    }
}

unsafe extern "C" fn on_commit(
    _: *mut rd_kafka_t,
    error: RDKafkaRespErr,
    list: *mut rd_kafka_topic_partition_list_t,
    opaque: *mut c_void,
) {
    // SAFETY: librdkafka passes a list that is live or null, and the client's opaque.
    unsafe { Context::<Event>::of(opaque).events.lock().push(Event::Committed(places(error, list).map(drop))) };
}

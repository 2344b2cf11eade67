//! Hands records to librdkafka without copying or allocating.

#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::ptr;

use foldhash::HashMap;
use mqferry_plugin_api::batch::Message;
use rdkafka::bindings::*;
use rdkafka::config::ClientConfig;
use rdkafka::types::{RDKafkaRespErr, RDKafkaType};

use super::client::{Client, Context};
use crate::config::Cluster;

/// Handles for more topics than this are dropped, and made again when they are needed.
const KEPT_TOPICS: usize = 10_000;

/// Chooses the partition of a record that names none.
#[derive(Clone, Copy)]
pub enum Placement {
    /// By its key, as Java's client does.
    Key,
    /// This number, modulo the partitions.
    Number(u32),
}

/// A record's opaque pointer holds its slot, and above that its placement number plus one, or 0 for its key.
const SLOT_BITS: u32 = 32;

struct Topic(*mut rd_kafka_topic_t);

impl Drop for Topic {
    fn drop(&mut self) {
        // SAFETY: the reference is ours, and its client is dropped after it.
        unsafe { rd_kafka_topic_destroy(self.0) };
    }
}

/// Owns the bytes of a record, and keeps them in place however it is moved.
pub trait Outgoing {
    fn message(&self) -> Message<'_>;
}

pub struct Report {
    slot: u32,
    partition: i32,
    error: RDKafkaRespErr,
}

/// The fields are dropped in this order: topics need the client, and the client reads the records' bytes.
pub struct Producer<T> {
    topics: HashMap<Box<[u8]>, Topic>,
    pub client: Client<Report>,
    /// By slot. Reports come in no order, so a slab's list of free slots would cost a cache miss for each record.
    unreported: Vec<Option<T>>,
    free_slots: Vec<u32>,
    highest_partition: i32,
    reports: Vec<Report>,
}

impl<T: Outgoing> Producer<T> {
    pub fn new(cluster: &Cluster, config: &ClientConfig) -> Result<Self, String> {
        // SAFETY: the config is live. It has a default topic config, since a topic setting is always made.
        let client = Client::new(cluster, config, RDKafkaType::RD_KAFKA_PRODUCER, |conf| unsafe {
            rd_kafka_conf_set_dr_msg_cb(conf, Some(on_report));
            rd_kafka_topic_conf_set_partitioner_cb(rd_kafka_conf_get_default_topic_conf(conf), Some(choose_partition));
        })?;
        let (topics, unreported, free_slots, reports) = Default::default();
        Ok(Self { topics, client, unreported, free_slots, highest_partition: 0, reports })
    }

    /// Also starts to look the topic up, so that its first record need not wait for that.
    #[inline]
    pub fn topic(&mut self, name: &[u8]) -> Option<*mut rd_kafka_topic_t> {
        if let Some(topic) = self.topics.get(name) {
            return Some(topic.0);
        }
        if self.topics.len() >= KEPT_TOPICS {
            self.topics.clear();
        }
        // SAFETY: the handle is live and the name is a C string.
        let topic =
            unsafe { rd_kafka_topic_new(self.client.handle(), CString::new(name).ok()?.as_ptr(), ptr::null_mut()) };
        (!topic.is_null()).then(|| self.topics.entry(name.into()).or_insert(Topic(topic)).0)
    }

    #[inline]
    pub fn produce(&mut self, record: T, placement: Placement, epoch_millis: i64) -> Result<(), (T, RDKafkaRespErr)> {
        use rd_kafka_vtype_t::*;
        let message = record.message();
        let Some(topic) = self.topic(message.topic) else {
            return Err((record, RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION));
        };
        let placement = match placement {
            Placement::Key => 0,
            Placement::Number(number) => (number as usize & 0x7fff_ffff) + 1,
        };
        let slot = self.free_slots.last().map_or(self.unreported.len(), |slot| *slot as usize);
        let opaque = ptr::without_provenance_mut::<c_void>(placement << SLOT_BITS | slot);
        let raw = |bytes: Option<&[u8]>| bytes.map_or((ptr::null(), 0), |bytes| (bytes.as_ptr(), bytes.len()));
        let ((key, key_len), (value, value_len)) = (raw(message.key), raw(message.body));
        // SAFETY: each argument has the type that its tag announces. librdkafka copies the key and headers. It reads
        // the value until the delivery report, and until then `unreported` keeps `record`.
        let error = unsafe {
            let headers =
                if message.pairs.0.is_empty() { ptr::null_mut() } else { rd_kafka_headers_new(message.pairs.count()) };
            for (name, value) in message.pairs {
                let (value, value_len) = raw(value);
                rd_kafka_header_add(
                    headers,
                    name.as_ptr().cast(),
                    name.len() as isize,
                    value.cast(),
                    value_len as isize,
                );
            }
            #[rustfmt::skip]
            let error = rd_kafka_producev(
                self.client.handle(),
                RD_KAFKA_VTYPE_RKT, topic,
                RD_KAFKA_VTYPE_PARTITION, message.partition.unwrap_or(-1),
                RD_KAFKA_VTYPE_KEY, key, key_len,
                RD_KAFKA_VTYPE_VALUE, value, value_len,
                RD_KAFKA_VTYPE_TIMESTAMP, message.timestamp.unwrap_or(epoch_millis),
                RD_KAFKA_VTYPE_HEADERS, headers,
                RD_KAFKA_VTYPE_OPAQUE, opaque,
                RD_KAFKA_VTYPE_END,
            );
            // librdkafka owns the headers only on success.
            if error != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR && !headers.is_null() {
                rd_kafka_headers_destroy(headers);
            }
            error
        };
        if error != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            return Err((record, error));
        }
        match self.free_slots.pop() {
            Some(_) => self.unreported[slot] = Some(record),
            None => self.unreported.push(Some(record)),
        }
        Ok(())
    }

    /// The records that have their delivery report.
    pub fn reports(&mut self) -> impl Iterator<Item = (T, RDKafkaRespErr)> {
        self.client.poll(0);
        std::mem::swap(&mut self.reports, &mut *self.client.context().events.lock());
        self.reports.drain(..).map(|Report { slot, partition, error }| {
            self.free_slots.push(slot);
            self.highest_partition = self.highest_partition.max(partition);
            (self.unreported[slot as usize].take().expect("a record has one report"), error)
        })
    }

    /// Sends what lingers. librdkafka only does so while this waits, which it does for a millisecond at most.
    pub fn hurry(&self) {
        // SAFETY: the handle is live.
        unsafe { rd_kafka_flush(self.client.handle(), 1) };
    }

    pub fn unreported(&self) -> usize {
        self.unreported.len() - self.free_slots.len()
    }

    /// About how many partitions it writes to.
    pub fn partitions(&self) -> usize {
        self.topics.len() * (self.highest_partition as usize + 1)
    }

    /// Fails every record that has no report yet.
    pub fn purge(&self) {
        let flags = RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT | RD_KAFKA_PURGE_F_NON_BLOCKING;
        // SAFETY: the handle is live.
        unsafe { rd_kafka_purge(self.client.handle(), flags) };
    }

    /// Ends a producer that has no records left, on another thread, since that can wait for a name lookup.
    pub fn retire(self) {
        assert_eq!(self.unreported(), 0);
        let Self { topics, client, .. } = self;
        drop(topics);
        std::thread::spawn(|| drop(client));
    }
}

unsafe extern "C" fn on_report(_: *mut rd_kafka_t, message: *const rd_kafka_message_t, opaque: *mut c_void) {
    // SAFETY: librdkafka passes a live message and the client's opaque.
    let (message, context) = unsafe { (&*message, Context::<Report>::of(opaque)) };
    context.events.lock().push(Report {
        slot: message._private.addr() as u32,
        partition: message.partition,
        error: message.err,
    });
}

unsafe extern "C" fn choose_partition(
    topic: *const rd_kafka_topic_t,
    key: *const c_void,
    key_len: usize,
    partitions: i32,
    topic_opaque: *mut c_void,
    opaque: *mut c_void,
) -> i32 {
    match (opaque.addr() >> SLOT_BITS).checked_sub(1) {
        Some(number) => number as i32 % partitions,
        // SAFETY: these are the arguments that librdkafka gave.
        None => unsafe { rd_kafka_msg_partitioner_murmur2(topic, key, key_len, partitions, topic_opaque, opaque) },
    }
}

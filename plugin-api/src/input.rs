//! Borrowed views of one incoming message.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::batch::{Message, epoch_millis};
use crate::{PayloadFormat, QoS};

/// The host checks MQTT strings and topic names as they arrive, so this never falls back.
#[inline]
fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap_or_default()
}

/// An MQTT publish, as its publisher sent it.
#[derive(Clone, Copy, Debug)]
pub struct Publish<'a>(#[doc(hidden)] pub &'a Message<'a>);

impl<'a> Publish<'a> {
    /// The topic name.
    #[inline]
    pub fn topic(&self) -> &'a str {
        text(self.0.topic)
    }

    /// The payload, which may be empty.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.0.body.unwrap_or_default()
    }

    /// The publisher's QoS, or the highest that the broker granted if that is lower.
    pub fn qos(&self) -> QoS {
        self.0.qos
    }

    /// The publisher's retain flag. MQTT 3.1.1 brokers do not pass it on.
    pub fn retain(&self) -> bool {
        self.0.retain
    }

    /// Whether the broker marked this as sent before.
    pub fn dup(&self) -> bool {
        self.0.dup
    }

    /// The packet id that the broker used towards the bridge. QoS 0 has none.
    pub fn packet_id(&self) -> Option<u16> {
        (self.0.packet_id != 0).then_some(self.0.packet_id)
    }

    /// The payload format indicator.
    pub fn payload_format(&self) -> Option<PayloadFormat> {
        self.0.payload_format
    }

    /// What is left of the message expiry interval, in seconds. Time spent waiting in the bridge counts against it.
    pub fn message_expiry(&self) -> Option<u32> {
        let interval = self.0.expiry_seconds?;
        let waited = self.0.timestamp.map_or(0, |arrival| (epoch_millis() - arrival).max(0) / 1000);
        Some(interval.saturating_sub(waited.try_into().unwrap_or(u32::MAX)))
    }

    /// The response topic.
    pub fn response_topic(&self) -> Option<&'a str> {
        self.0.response_topic.map(text)
    }

    /// The correlation data.
    pub fn correlation_data(&self) -> Option<&'a [u8]> {
        self.0.correlation_data
    }

    /// The content type.
    pub fn content_type(&self) -> Option<&'a str> {
        self.0.content_type.map(text)
    }

    /// The user properties as (name, value), in order and with repeats.
    #[inline]
    pub fn user_properties(&self) -> impl Iterator<Item = (&'a str, &'a str)> + Clone + use<'a> {
        self.0.pairs.map(|(name, value)| (text(name), text(value.unwrap_or_default())))
    }

    /// The value of the first user property with this name.
    pub fn user_property(&self, name: &str) -> Option<&'a str> {
        self.user_properties().find(|property| property.0 == name).map(|property| property.1)
    }

    /// When the publish reached the bridge, however long it has waited since.
    pub fn arrived_at(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.0.timestamp.unwrap_or(0).unsigned_abs())
    }
}

/// A Kafka record header. Kafka does not check that a name is text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// The name.
    pub name: &'a [u8],
    /// The value, which may be null.
    pub value: Option<&'a [u8]>,
}

/// A Kafka record.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a>(#[doc(hidden)] pub &'a Message<'a>);

impl<'a> Record<'a> {
    /// The topic that it was read from.
    #[inline]
    pub fn topic(&self) -> &'a str {
        text(self.0.topic)
    }

    /// The partition that it was read from.
    pub fn partition(&self) -> i32 {
        self.0.partition.unwrap_or(0)
    }

    /// Its offset in that partition.
    pub fn offset(&self) -> i64 {
        self.0.offset
    }

    /// The key.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.0.key
    }

    /// The value. A tombstone has none.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.0.body
    }

    /// The headers, in order and with repeats.
    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> + Clone + use<'a> {
        self.0.pairs.map(|(name, value)| Header { name, value })
    }

    /// The value of the last header with this name.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers().filter(|header| header.name == name.as_bytes()).last()?.value
    }

    /// The timestamp, in milliseconds since the epoch.
    pub fn timestamp(&self) -> Option<i64> {
        self.0.timestamp
    }
}

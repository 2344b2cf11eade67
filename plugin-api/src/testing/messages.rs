//! Owned messages: a test's inputs, and the outputs that it compares.

use std::fmt;
use std::ops::Deref;

use crate::batch::{Batch, Message, Pairs};
use crate::{PayloadFormat, QoS};

/// Bytes that a failed assertion shows as text.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);

impl Bytes {
    fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(bytes.as_ref().into())
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match str::from_utf8(self) {
            Ok(text) => text.fmt(f),
            Err(_) => write!(f, "b\"{}\"", self.escape_ascii()),
        }
    }
}

/// A [`TestPublish`] or a [`TestRecord`].
pub trait TestMessage {
    #[doc(hidden)]
    fn pack(&self, batch: &mut Batch);
    #[doc(hidden)]
    fn unpack(message: &Message<'_>) -> Self;
}

/// A Kafka record with this topic and nothing else.
pub fn record(topic: &str) -> TestRecord {
    TestRecord { topic: topic.into(), ..TestRecord::default() }
}

/// An MQTT publish with this topic, at QoS 1, with an empty payload.
pub fn publish(topic: &str) -> TestPublish {
    TestPublish { topic: topic.into(), ..TestPublish::default() }
}

/// A Kafka record. Start with [`record`]; each method sets the field of its name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct TestRecord {
    pub topic: String,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
    /// An output has its input's, unless the transformer sets one.
    pub timestamp: Option<i64>,
    pub partition: Option<i32>,
    /// Inputs only.
    pub offset: i64,
}

/// An MQTT publish. Start with [`publish`]; each method sets the field of its name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct TestPublish {
    pub topic: String,
    pub payload: Bytes,
    pub qos: QoS,
    pub retain: bool,
    pub user_properties: Vec<(String, String)>,
    pub payload_format: Option<PayloadFormat>,
    pub message_expiry: Option<u32>,
    pub response_topic: Option<String>,
    pub correlation_data: Option<Bytes>,
    pub content_type: Option<String>,
    /// Inputs only.
    pub dup: bool,
    /// Inputs only.
    pub packet_id: Option<u16>,
    /// Inputs only, in milliseconds since the epoch.
    pub arrived_at: Option<i64>,
}

macro_rules! setters {
    ($($field:ident: $type:ty => $value:expr;)+) => {$(
        #[doc = concat!("Sets `", stringify!($field), "`.")]
        #[must_use]
        pub fn $field(mut self, $field: $type) -> Self {
            self.$field = $value;
            self
        }
    )+};
}

impl TestRecord {
    setters! {
        key: impl AsRef<[u8]> => Some(Bytes::of(key));
        value: impl AsRef<[u8]> => Some(Bytes::of(value));
        timestamp: i64 => Some(timestamp);
        partition: i32 => Some(partition);
        offset: i64 => offset;
    }

    /// Appends a header.
    #[must_use]
    pub fn header(self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.nullable_header(name, Some(value.as_ref()))
    }

    /// Appends a header whose value may be null.
    #[must_use]
    pub fn nullable_header(mut self, name: impl AsRef<[u8]>, value: Option<&[u8]>) -> Self {
        self.headers.push((Bytes::of(name), value.map(Bytes::of)));
        self
    }
}

impl TestPublish {
    setters! {
        payload: impl AsRef<[u8]> => Bytes::of(payload);
        qos: QoS => qos;
        retain: bool => retain;
        payload_format: PayloadFormat => Some(payload_format);
        message_expiry: u32 => Some(message_expiry);
        response_topic: &str => Some(response_topic.into());
        correlation_data: impl AsRef<[u8]> => Some(Bytes::of(correlation_data));
        content_type: &str => Some(content_type.into());
        dup: bool => dup;
        packet_id: u16 => Some(packet_id);
        arrived_at: i64 => Some(arrived_at);
    }

    /// Appends a user property.
    #[must_use]
    pub fn user_property(mut self, name: &str, value: &str) -> Self {
        self.user_properties.push((name.into(), value.into()));
        self
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

impl TestMessage for TestRecord {
    fn pack(&self, batch: &mut Batch) {
        let mut pairs = Vec::new();
        self.headers.iter().for_each(|(name, value)| Pairs::append(&mut pairs, name, value.as_deref()));
        batch.push(&Message {
            topic: self.topic.as_bytes(),
            key: self.key.as_deref(),
            body: self.value.as_deref(),
            pairs: Pairs(&pairs),
            timestamp: self.timestamp,
            partition: self.partition,
            offset: self.offset,
            ..Message::default()
        });
    }

    fn unpack(message: &Message<'_>) -> Self {
        Self {
            topic: text(message.topic),
            key: message.key.map(Bytes::of),
            value: message.body.map(Bytes::of),
            headers: message.pairs.map(|(name, value)| (Bytes::of(name), value.map(Bytes::of))).collect(),
            timestamp: message.timestamp,
            partition: message.partition,
            offset: message.offset,
        }
    }
}

impl TestMessage for TestPublish {
    fn pack(&self, batch: &mut Batch) {
        let mut pairs = Vec::new();
        for (name, value) in &self.user_properties {
            Pairs::append(&mut pairs, name.as_bytes(), Some(value.as_bytes()));
        }
        batch.push(&Message {
            topic: self.topic.as_bytes(),
            body: Some(&self.payload),
            pairs: Pairs(&pairs),
            timestamp: self.arrived_at,
            qos: self.qos,
            retain: self.retain,
            dup: self.dup,
            packet_id: self.packet_id.unwrap_or(0),
            payload_format: self.payload_format,
            expiry_seconds: self.message_expiry,
            response_topic: self.response_topic.as_deref().map(str::as_bytes),
            correlation_data: self.correlation_data.as_deref(),
            content_type: self.content_type.as_deref().map(str::as_bytes),
            ..Message::default()
        });
    }

    fn unpack(message: &Message<'_>) -> Self {
        Self {
            topic: text(message.topic),
            payload: Bytes::of(message.body.unwrap_or_default()),
            qos: message.qos,
            retain: message.retain,
            user_properties: message.pairs.map(|(name, value)| (text(name), text(value.unwrap_or_default()))).collect(),
            payload_format: message.payload_format,
            message_expiry: message.expiry_seconds,
            response_topic: message.response_topic.map(text),
            correlation_data: message.correlation_data.map(Bytes::of),
            content_type: message.content_type.map(text),
            ..Self::default()
        }
    }
}

//! Builders that write outputs straight into the batch that the host sends.

use crate::batch::{Batch, Message, Pairs};
use crate::names::{MQTT_FIELD_BYTES, check_kafka_topic, check_mqtt_topic, is_mqtt_text, mqtt_text};
use crate::{Context, Error, PayloadFormat, QoS, Result};

/// Where the outputs of one input go.
pub(crate) struct Writer<'a> {
    pub context: &'a Context,
    pub inputs: &'a Batch,
    pub outputs: &'a mut Batch,
    /// The pairs of the message being built; reused, so that building allocates nothing.
    pub pairs: &'a mut Vec<u8>,
    pub input: u32,
    pub timestamp: Option<i64>,
}

impl Writer<'_> {
    #[inline]
    fn start<'m>(&mut self, topic: &'m str) -> Message<'m> {
        self.pairs.clear();
        Message { topic: topic.as_bytes(), input: self.input, timestamp: self.timestamp, ..Message::default() }
    }

    #[inline]
    fn finish(&mut self, message: Message<'_>) {
        self.outputs.push_output(self.inputs, &Message { pairs: Pairs(self.pairs), ..message });
    }
}

/// Takes the Kafka records for one input.
pub struct KafkaOutput<'a>(pub(crate) Writer<'a>);

impl<'a> KafkaOutput<'a> {
    /// Starts a record. It has no key, no value, and the input's time until told otherwise.
    #[inline]
    pub fn record<'m>(&'m mut self, topic: &'m str) -> RecordBuilder<'m, 'a> {
        RecordBuilder { message: self.0.start(topic), topic, writer: &mut self.0 }
    }

    /// The cluster, settings, log, metrics and topic service.
    #[inline]
    pub fn context(&self) -> &'a Context {
        self.0.context
    }
}

/// A Kafka record in the making.
#[must_use = "nothing is sent until `emit` is called"]
pub struct RecordBuilder<'m, 'a> {
    writer: &'m mut Writer<'a>,
    topic: &'m str,
    message: Message<'m>,
}

impl<'m> RecordBuilder<'m, '_> {
    /// Sets the key, which picks the partition as Java's client does.
    #[inline]
    pub fn key(mut self, key: &'m (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.message.key = Some(key.as_ref());
        self
    }

    /// Sets the value. A record without one is a tombstone; an empty one is not.
    #[inline]
    pub fn value(mut self, value: &'m (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.message.body = Some(value.as_ref());
        self
    }

    /// Appends a header.
    #[inline]
    pub fn header(self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.nullable_header(name, Some(value.as_ref()))
    }

    /// Appends a header whose value may be null.
    #[inline]
    pub fn nullable_header(self, name: impl AsRef<[u8]>, value: Option<&[u8]>) -> Self {
        Pairs::append(self.writer.pairs, name.as_ref(), value);
        self
    }

    /// Sets the timestamp, in milliseconds since the epoch.
    #[inline]
    pub fn timestamp(mut self, epoch_millis: i64) -> Self {
        self.message.timestamp = Some(epoch_millis);
        self
    }

    /// Sets the partition, whatever the key.
    #[inline]
    pub fn partition(mut self, partition: i32) -> Self {
        self.message.partition = Some(partition);
        self
    }

    /// Adds the record to the outputs, or returns a permanent error if Kafka could never accept it.
    #[inline]
    pub fn emit(self) -> Result<()> {
        check_kafka_topic(self.topic)?;
        if let Some(partition @ ..0) = self.message.partition {
            return Err(Error::permanent(format_args!("the partition {partition} is negative")));
        }
        if let Some(timestamp @ ..0) = self.message.timestamp {
            return Err(Error::permanent(format_args!("the timestamp {timestamp} is negative")));
        }
        self.writer.finish(self.message);
        Ok(())
    }
}

/// Takes the MQTT publishes for one input.
pub struct MqttOutput<'a>(pub(crate) Writer<'a>);

impl<'a> MqttOutput<'a> {
    /// Starts a publish. It has an empty payload, QoS 1 and no retain flag until told otherwise.
    #[inline]
    pub fn publish<'m>(&'m mut self, topic: &'m str) -> PublishBuilder<'m, 'a> {
        PublishBuilder { message: self.0.start(topic), topic, writer: &mut self.0 }
    }

    /// The cluster, settings, log, metrics and topic service.
    #[inline]
    pub fn context(&self) -> &'a Context {
        self.0.context
    }
}

/// An MQTT publish in the making.
#[must_use = "nothing is sent until `emit` is called"]
pub struct PublishBuilder<'m, 'a> {
    writer: &'m mut Writer<'a>,
    topic: &'m str,
    message: Message<'m>,
}

impl<'m> PublishBuilder<'m, '_> {
    /// Sets the payload.
    #[inline]
    pub fn payload(mut self, payload: &'m (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.message.body = Some(payload.as_ref());
        self
    }

    /// Sets the QoS. It is lowered to the highest that the broker offers.
    #[inline]
    pub fn qos(mut self, qos: QoS) -> Self {
        self.message.qos = qos;
        self
    }

    /// Sets the retain flag.
    #[inline]
    pub fn retain(mut self, retain: bool) -> Self {
        self.message.retain = retain;
        self
    }

    /// Sets the payload format indicator.
    pub fn payload_format(mut self, format: PayloadFormat) -> Self {
        self.message.payload_format = Some(format);
        self
    }

    /// Sets the message expiry interval, above 0. Time spent waiting in the bridge counts against it.
    pub fn message_expiry(mut self, seconds: u32) -> Self {
        self.message.expiry_seconds = Some(seconds);
        self
    }

    /// Sets the response topic.
    pub fn response_topic(mut self, topic: &'m str) -> Self {
        self.message.response_topic = Some(topic.as_bytes());
        self
    }

    /// Sets the correlation data.
    pub fn correlation_data(mut self, data: &'m (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.message.correlation_data = Some(data.as_ref());
        self
    }

    /// Sets the content type.
    pub fn content_type(mut self, content_type: &'m str) -> Self {
        self.message.content_type = Some(content_type.as_bytes());
        self
    }

    /// Appends a user property. Bytes that MQTT cannot carry are encoded by [`mqtt_text`].
    #[inline]
    pub fn user_property(self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        let (name, value) = (mqtt_text(name.as_ref()), mqtt_text(value.as_ref()));
        Pairs::append(self.writer.pairs, name.as_bytes(), Some(value.as_bytes()));
        self
    }

    /// Adds the publish to the outputs, or returns a permanent error if no broker could accept it.
    #[inline]
    pub fn emit(self) -> Result<()> {
        check_mqtt_topic(self.topic)?;
        check_properties(&Message { pairs: Pairs(self.writer.pairs), ..self.message })?;
        self.writer.finish(self.message);
        Ok(())
    }
}

#[inline]
fn check_properties(message: &Message<'_>) -> Result<()> {
    let fits = |what: &str, bytes: Option<&[u8]>| match bytes.map_or(0, <[u8]>::len) {
        ..=MQTT_FIELD_BYTES => Ok(()),
        len => Err(Error::permanent(format_args!("{what} has {len} bytes, and MQTT allows 65,535"))),
    };
    fits("the correlation data", message.correlation_data)?;
    fits("the content type", message.content_type)?;
    for (name, value) in message.pairs {
        fits("a user property's name", Some(name))?;
        fits("a user property's value", value)?;
    }
    if let Some(topic) = message.response_topic {
        check_mqtt_topic(str::from_utf8(topic)?)
            .map_err(|error| Error::permanent(format_args!("the response topic {error}")))?;
    }
    if message.content_type.is_some_and(|text| !str::from_utf8(text).is_ok_and(is_mqtt_text)) {
        return Err(Error::permanent("the content type holds a control character or a non-character"));
    }
    if message.expiry_seconds == Some(0) {
        return Err(Error::permanent("the message expiry interval must be above 0"));
    }
    if message.payload_format == Some(PayloadFormat::Utf8) && str::from_utf8(message.body.unwrap_or_default()).is_err()
    {
        return Err(Error::permanent("the payload is marked as UTF-8 but is not"));
    }
    Ok(())
}

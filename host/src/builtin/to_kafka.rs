//! One record for each publish or record.

use std::io::Write;

use mqferry_plugin_api::names::check_kafka_topic;
use mqferry_plugin_api::prelude::*;

use super::template::{Input, Template, with_buffers};

#[derive(Debug, PartialEq)]
pub struct ToKafka {
    pub topic: Template,
    pub key: Option<Value>,
    /// Whether the input's user properties or headers come first among the headers.
    pub copy_pairs: bool,
    pub headers: Vec<(Template, Value)>,
}

/// Where a key or a header's value comes from.
#[derive(Debug, PartialEq)]
pub enum Value {
    Template(Template),
    /// The record's own key, which may be absent.
    Key,
    Publish(PublishField),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PublishField {
    Topic,
    Qos,
    Retain,
    Dup,
    PacketId,
    ContentType,
    ResponseTopic,
    CorrelationData,
    PayloadFormat,
}

impl ToKafka {
    #[inline]
    pub(super) fn emit(&self, input: Input<'_>, body: Option<&[u8]>, out: &mut KafkaOutput<'_>) -> Result<()> {
        with_buffers(|[topic, key, name, value, ..]| {
            let topic = self.topic.render_text(input, topic)?;
            self.topic.check_discreetly(topic, check_kafka_topic)?;
            let mut record = out.record(topic);
            if let Some(source) = &self.key
                && let Some(key) = source.render(input, key)?
            {
                record = record.key(key);
            }
            if let Some(body) = body {
                record = record.value(body);
            }
            if self.copy_pairs {
                for (name, value) in input.message.pairs {
                    record = record.nullable_header(name, value);
                }
            }
            for (template, source) in &self.headers {
                if let Some(value) = source.render(input, value)? {
                    record = record.header(template.render(input, name)?, value);
                }
            }
            record.emit()
        })
    }
}

impl Value {
    #[inline]
    fn render<'a>(&'a self, input: Input<'a>, buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>> {
        match self {
            Self::Template(template) => template.render(input, buffer).map(Some),
            Self::Key => Ok(input.message.key),
            Self::Publish(field) => Ok(field.render(Publish(input.message), buffer)),
        }
    }
}

impl PublishField {
    pub fn named(element: &str) -> Option<Self> {
        Some(match element {
            "mqtt-topic" => Self::Topic,
            "mqtt-qos" => Self::Qos,
            "mqtt-retain" => Self::Retain,
            "mqtt-dup-flag" => Self::Dup,
            "mqtt-packet-id" => Self::PacketId,
            "mqtt-content-type" => Self::ContentType,
            "mqtt-response-topic" => Self::ResponseTopic,
            "mqtt-correlation-data" => Self::CorrelationData,
            "mqtt-payload-format-indicator" => Self::PayloadFormat,
            _ => return None,
        })
    }

    fn render<'a>(self, msg: Publish<'a>, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let shown = |value: &dyn std::fmt::Display, buffer: &'a mut Vec<u8>| {
            buffer.clear();
            write!(buffer, "{value}").ok().map(|()| buffer.as_slice())
        };
        match self {
            Self::Topic => Some(msg.topic().as_bytes()),
            Self::Qos => shown(&(msg.qos() as u8), buffer),
            Self::Retain => shown(&msg.retain(), buffer),
            Self::Dup => shown(&msg.dup(), buffer),
            Self::PacketId => shown(&msg.packet_id()?, buffer),
            Self::ContentType => msg.content_type().map(str::as_bytes),
            Self::ResponseTopic => msg.response_topic().map(str::as_bytes),
            Self::CorrelationData => msg.correlation_data(),
            Self::PayloadFormat => match msg.payload_format()? {
                PayloadFormat::Utf8 => Some(b"UTF-8"),
                PayloadFormat::Unspecified => Some(b"UNSPECIFIED"),
            },
        }
    }
}

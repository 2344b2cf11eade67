//! One publish for each record and topic.

use std::num::NonZeroU32;

use mqferry_plugin_api::names::check_mqtt_topic;
use mqferry_plugin_api::prelude::*;

use super::template::{Input, Template, with_buffers};

#[derive(Debug, PartialEq)]
pub struct ToMqtt {
    pub topics: Vec<Template>,
    pub payload: Option<Template>,
    pub qos: Option<Field<QoS>>,
    pub retain: Option<Field<bool>>,
    pub format: Option<Field<PayloadFormat>>,
    pub expiry: Option<Field<NonZeroU32>>,
    pub response_topic: Option<Template>,
    pub correlation_data: Option<Template>,
    pub content_type: Option<Template>,
    /// Whether the record's headers come first among the user properties.
    pub copy_pairs: bool,
    pub properties: Vec<(Template, Template)>,
}

impl ToMqtt {
    #[inline]
    pub(super) fn emit(&self, input: Input<'_>, out: &mut MqttOutput<'_>) -> Result<()> {
        with_buffers(|[topic, payload, response_topic, correlation_data, content_type, name, value]| {
            let payload = match (&self.payload, input.message.body) {
                (Some(template), None) if template.reads_fields() => &[],
                (Some(template), _) => template.render(input, payload)?,
                (None, body) => body.unwrap_or_default(),
            };
            for template in &self.topics {
                let mut publish = out.publish(render_topic(template, input, topic)?).payload(payload);
                if let Some(qos) = &self.qos {
                    publish = publish.qos(qos.get(input, value)?);
                }
                if let Some(retain) = &self.retain {
                    publish = publish.retain(retain.get(input, value)?);
                }
                if let Some(format) = &self.format {
                    publish = publish.payload_format(format.get(input, value)?);
                }
                if let Some(expiry) = &self.expiry {
                    publish = publish.message_expiry(expiry.get(input, value)?.get());
                }
                if let Some(template) = &self.response_topic {
                    publish = publish.response_topic(render_topic(template, input, response_topic)?);
                }
                if let Some(template) = &self.correlation_data {
                    publish = publish.correlation_data(template.render(input, correlation_data)?);
                }
                if let Some(template) = &self.content_type {
                    publish = publish.content_type(template.render_text(input, content_type)?);
                }
                if self.copy_pairs {
                    for (name, value) in input.message.pairs {
                        publish = publish.user_property(name, value.unwrap_or_default());
                    }
                }
                for property in &self.properties {
                    publish = publish.user_property(property.0.render(input, name)?, property.1.render(input, value)?);
                }
                publish.emit()?;
            }
            Ok(())
        })
    }
}

/// The builder refuses wildcards. A leading `$` is legal, but brokers take such a topic for a command.
#[inline]
fn render_topic<'a>(template: &'a Template, input: Input<'a>, buffer: &'a mut Vec<u8>) -> Result<&'a str> {
    let topic = template.render_text(input, buffer)?;
    template.check_discreetly(topic, check_mqtt_topic)?;
    if topic.starts_with('$') && template.starts_with_placeholder() {
        return Err(Error::permanent(format_args!("{template} would begin a topic with $, which brokers reserve")));
    }
    Ok(topic)
}

/// A publish field that is not text.
#[derive(Debug, PartialEq)]
pub enum Field<T> {
    Fixed(T),
    PerMessage(Template),
}

impl<T: FieldValue> Field<T> {
    #[inline]
    fn get(&self, input: Input<'_>, buffer: &mut Vec<u8>) -> Result<T> {
        match self {
            Self::Fixed(value) => Ok(*value),
            Self::PerMessage(template) => T::parse(template.render_text(input, buffer)?.trim())
                .ok_or_else(|| Error::permanent(format_args!("the value for {template} is not {}", T::EXPECTED))),
        }
    }
}

pub trait FieldValue: Copy {
    const EXPECTED: &str;
    fn parse(text: &str) -> Option<Self>;
}

impl FieldValue for QoS {
    const EXPECTED: &str = "a QoS: 0, 1 or 2";

    fn parse(text: &str) -> Option<Self> {
        Self::from_level(text.parse().ok()?)
    }
}

impl FieldValue for bool {
    const EXPECTED: &str = "true or false";

    fn parse(text: &str) -> Option<Self> {
        parse_bool(text)
    }
}

impl FieldValue for PayloadFormat {
    const EXPECTED: &str = "UTF-8 or UNSPECIFIED";

    fn parse(text: &str) -> Option<Self> {
        pick(text, &[("UTF-8", Self::Utf8), ("UNSPECIFIED", Self::Unspecified)])
    }
}

/// Seconds until expiry. MQTT has 32 bits for them, which is 136 years.
impl FieldValue for NonZeroU32 {
    const EXPECTED: &str = "a number of seconds above 0";

    fn parse(text: &str) -> Option<Self> {
        Self::new(text.parse::<u64>().ok()?.try_into().unwrap_or(u32::MAX))
    }
}

pub fn parse_bool(text: &str) -> Option<bool> {
    pick(text, &[("true", true), ("false", false), ("1", true), ("0", false), ("yes", true), ("no", false)])
}

fn pick<T: Copy>(text: &str, words: &[(&str, T)]) -> Option<T> {
    words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, value)| *value)
}

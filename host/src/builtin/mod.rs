//! Mappings: transformers that are built in, and written against the plugin API like any other.

mod json;
pub mod registry;
mod template;
mod to_kafka;
mod to_mqtt;

use std::sync::Arc;

use mqferry_plugin_api::abi::{HostHandle, Instance, adapt, kinds};
use mqferry_plugin_api::prelude::*;

use self::registry::Registry;
use self::template::Input;
pub use self::template::{Part, Template};
pub use self::to_kafka::{PublishField, ToKafka, Value};
pub use self::to_mqtt::{Field, FieldValue, ToMqtt, parse_bool};

/// A mapping, compiled from the config.
#[derive(Debug, PartialEq)]
pub enum Mapping {
    MqttToKafka(ToKafka),
    KafkaToMqtt(Box<ToMqtt>, Registry),
    KafkaToKafka(ToKafka, Registry),
}

impl Mapping {
    /// Whether it calls a remote registry. Otherwise it is fit to run inline.
    pub fn may_block(&self) -> bool {
        self.registry().is_some_and(Registry::is_remote)
    }

    pub fn registry(&self) -> Option<&Registry> {
        match self {
            Self::MqttToKafka(_) => None,
            Self::KafkaToMqtt(_, registry) | Self::KafkaToKafka(_, registry) => Some(registry),
        }
    }

    /// The destination topics, if none depends on the message.
    pub fn fixed_topics(&self) -> Option<Vec<&str>> {
        match self {
            Self::MqttToKafka(mapping) | Self::KafkaToKafka(mapping, _) => Some(vec![mapping.topic.fixed()?]),
            Self::KafkaToMqtt(mapping, _) => mapping.topics.iter().map(Template::fixed).collect(),
        }
    }

    /// The Kafka topic to which records of the Kafka topic `input` go, if nothing else decides it.
    pub fn topic_for(&self, input: &str) -> Option<String> {
        let Self::KafkaToKafka(mapping, _) = self else { return None };
        mapping.topic.for_kafka_topic(input)
    }
}

/// Makes a mapping an instance like a plugin's.
pub fn instantiate(mapping: &Arc<Mapping>, host: HostHandle) -> Result<Instance> {
    let running = Running(mapping.clone());
    match **mapping {
        Mapping::MqttToKafka(_) => adapt::<kinds::MqttToKafka, _>(running, host),
        Mapping::KafkaToMqtt(..) => adapt::<kinds::KafkaToMqtt, _>(running, host),
        Mapping::KafkaToKafka(..) => adapt::<kinds::KafkaToKafka, _>(running, host),
    }
}

struct Running(Arc<Mapping>);

impl MqttToKafka for Running {
    #[inline]
    fn transform(&self, msg: Publish<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
        let Mapping::MqttToKafka(mapping) = &*self.0 else { unreachable!("instantiated by its direction") };
        mapping.emit(Input { message: msg.0, document: Some(msg.payload()) }, Some(msg.payload()), out)
    }
}

impl KafkaToMqtt for Running {
    #[inline]
    fn transform(&self, record: Record<'_>, out: &mut MqttOutput<'_>) -> Result<()> {
        let Mapping::KafkaToMqtt(mapping, registry) = &*self.0 else { unreachable!("instantiated by its direction") };
        registry.with_input(record, |input| mapping.emit(input, out))
    }
}

impl KafkaToKafka for Running {
    #[inline]
    fn transform(&self, record: Record<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
        let Mapping::KafkaToKafka(mapping, registry) = &*self.0 else { unreachable!("instantiated by its direction") };
        registry.with_input(record, |input| mapping.emit(input, record.value(), out))
    }
}

//! Example transformers for both directions, and a partitioner.

mod partitioner;
mod to_kafka;
mod to_mqtt;

use mqferry_plugin_api::prelude::*;
use serde::Deserialize;

export!(
    "examples.BusinessLogicTransformer" => MqttToKafka(to_kafka::BusinessLogic),
    "examples.MulticastTransformer" => MqttToKafka(to_kafka::Multicast),
    "examples.DroppingTransformer" => MqttToKafka(to_kafka::Dropping),
    "examples.CreateTopicsTransformer" => MqttToKafka(to_kafka::CreateTopics),
    "examples.CustomTransformer" => KafkaToMqtt(to_mqtt::Custom),
    "examples.SkippingTransformer" => KafkaToMqtt(to_mqtt::Skipping),
    "examples.ThirdPartyDataTransformer" => KafkaToMqtt(to_mqtt::ThirdPartyData),
    "examples.TrackingIdPartitioner" => Partitioner(partitioner::TrackingId),
);

/// The fields of a JSON object, or `None` for other JSON. No retry will turn the rest into JSON.
fn json_object<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<Option<T>> {
    // Left to itself, serde would fill a struct from an array too.
    let parsed = match bytes.trim_ascii_start() {
        [b'{', ..] => serde_json::from_slice(bytes).map(Some),
        _ => serde_json::from_slice(bytes).map(|_: serde::de::IgnoredAny| None),
    };
    parsed.map_err(|error| Error::permanent(format_args!("the message is not valid JSON: {error}")))
}

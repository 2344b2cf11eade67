use std::collections::HashMap;

use mqferry_plugin_api::names::DottedTopic;
use mqferry_plugin_api::prelude::*;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::json_object;

fn not_an_object() -> Error {
    Error::permanent("the payload is not a JSON object")
}

/// Writes `value` to the MQTT topic with dots, keyed by the response topic.
fn forward(msg: Publish<'_>, value: &[u8], out: &mut KafkaOutput<'_>) -> Result<()> {
    let topic = DottedTopic::new(msg.topic())?;
    out.record(&topic).key(msg.response_topic().unwrap_or("unknown")).value(value).emit()
}

/// Adds `"transformed":true` to a JSON object that lacks that field.
#[derive(Default)]
pub struct BusinessLogic;

impl MqttToKafka for BusinessLogic {
    fn transform(&self, msg: Publish<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
        let fields: HashMap<String, &RawValue> = json_object(msg.payload())?.ok_or_else(not_an_object)?;
        if fields.contains_key("transformed") {
            return forward(msg, msg.payload(), out);
        }
        // Adding to the text keeps the other fields' order and every digit of their numbers.
        let open = msg.payload().trim_ascii_end().strip_suffix(b"}").ok_or_else(not_an_object)?;
        let comma: &[u8] = if fields.is_empty() { b"" } else { b"," };
        forward(msg, &[open, comma, br#""transformed":true}"#].concat(), out)
    }
}

/// Sends the JSON of each of a vehicle's readings to the service that wants it.
#[derive(Default)]
pub struct Multicast;

#[derive(Deserialize)]
struct Readings<'a> {
    #[serde(borrow)]
    location: Option<&'a RawValue>,
    speed: Option<&'a RawValue>,
    fuel: Option<&'a RawValue>,
}

impl MqttToKafka for Multicast {
    fn transform(&self, msg: Publish<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
        let Readings { location, speed, fuel } = json_object(msg.payload())?.ok_or_else(not_an_object)?;
        if location.or(speed).or(fuel).is_none() {
            return Err(Error::permanent("the payload has no location, speed or fuel"));
        }
        let services =
            [("location-service", location), ("speed-control-service", speed), ("fuel-control-service", fuel)];
        for (topic, reading) in services {
            if let Some(reading) = reading {
                out.record(topic).key(msg.topic()).value(reading.get()).emit()?;
            }
        }
        Ok(())
    }
}

/// Drops empty payloads.
#[derive(Default)]
pub struct Dropping;

impl MqttToKafka for Dropping {
    fn transform(&self, msg: Publish<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
        if msg.payload().is_empty() { Ok(()) } else { forward(msg, msg.payload(), out) }
    }
}

const EXAMPLE_TOPIC: &str = "example-topic";

/// Makes its one topic before the first message.
#[derive(Default)]
pub struct CreateTopics;

impl MqttToKafka for CreateTopics {
    fn init(&mut self, context: &Context) -> Result<()> {
        context.topics().ensure(EXAMPLE_TOPIC)
    }

    fn transform(&self, msg: Publish<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
        out.record(EXAMPLE_TOPIC).key(msg.topic()).value(msg.payload()).emit()
    }
}

#[cfg(test)]
mod tests {
    use mqferry_plugin_api::ErrorKind;
    use mqferry_plugin_api::testing::{TestHost, TestKit, publish, record};

    use super::*;

    #[test]
    fn business_logic_adds_its_field_and_leaves_the_rest_as_written() -> Result<()> {
        let kit = TestKit::mqtt_to_kafka::<BusinessLogic>()?;
        for (payload, expected) in [
            (r#"{"z":1.10,"a":18446744073709551616}"#, r#"{"z":1.10,"a":18446744073709551616,"transformed":true}"#),
            (" { }\n", r#" { "transformed":true}"#),
            (r#"{"transformed":null}"#, r#"{"transformed":null}"#),
        ] {
            assert_eq!(kit.publish("a/b", payload)?, [record("a.b").key("unknown").value(expected)]);
        }
        let replied = kit.send(publish("a").payload("{}").response_topic("reply/1"))?;
        assert_eq!(replied, [record("a").key("reply/1").value(r#"{"transformed":true}"#)]);
        Ok(())
    }

    #[test]
    fn a_payload_that_is_no_json_object_can_never_work() -> Result<()> {
        for kit in [TestKit::mqtt_to_kafka::<BusinessLogic>()?, TestKit::mqtt_to_kafka::<Multicast>()?] {
            for payload in ["", "warm", "[1,2,3]", "7", r#"{"speed":"#, "{} {}"] {
                assert_eq!(kit.publish("a", payload).unwrap_err().kind(), ErrorKind::Permanent, "{payload}");
            }
        }
        Ok(())
    }

    #[test]
    fn multicast_sends_each_reading_that_is_there_to_its_service() -> Result<()> {
        let kit = TestKit::mqtt_to_kafka::<Multicast>()?;
        let to = |topic, value| record(topic).key("car/1").value(value);
        let all = kit.publish("car/1", r#"{"fuel":0.50,"location":{"lat":59.9},"speed":88}"#)?;
        let location = to("location-service", r#"{"lat":59.9}"#);
        assert_eq!(all, [location, to("speed-control-service", "88"), to("fuel-control-service", "0.50")]);
        assert_eq!(kit.publish("car/1", r#"{"speed":0}"#)?, [to("speed-control-service", "0")]);
        assert_eq!(kit.publish("car/1", "{}").unwrap_err().kind(), ErrorKind::Permanent);
        Ok(())
    }

    #[test]
    fn dropping_drops_only_empty_payloads() -> Result<()> {
        let kit = TestKit::mqtt_to_kafka::<Dropping>()?;
        assert_eq!(kit.publish("a/b", "")?, []);
        assert_eq!(kit.publish("a/b", [255])?, [record("a.b").key("unknown").value([255])]);
        Ok(())
    }

    #[test]
    fn create_topics_starts_once_its_topic_exists() -> Result<()> {
        let host = TestHost::default();
        host.fail_topic_creation(true);
        assert_eq!(host.mqtt_to_kafka::<CreateTopics>().err().map(|error| error.kind()), Some(ErrorKind::Retry));
        host.fail_topic_creation(false);
        let kit = host.mqtt_to_kafka::<CreateTopics>()?;
        assert_eq!(host.topics(), ["example-topic"]);
        assert_eq!(kit.publish("a/b", "x")?, [record("example-topic").key("a/b").value("x")]);
        Ok(())
    }
}

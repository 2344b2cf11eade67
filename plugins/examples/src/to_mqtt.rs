use std::collections::HashMap;

use mqferry_plugin_api::prelude::*;
use serde_json::{Map, Value};

/// The record's key as an MQTT topic.
fn key_as_topic<'a>(record: Record<'a>) -> Result<&'a str> {
    str::from_utf8(record.key().unwrap_or(b"unknown")).map_err(|_| Error::permanent("the key is not UTF-8"))
}

/// Publishes a record's value on the topic that its key names.
#[derive(Default)]
pub struct Custom;

impl KafkaToMqtt for Custom {
    fn transform(&self, record: Record<'_>, out: &mut MqttOutput<'_>) -> Result<()> {
        out.publish(key_as_topic(record)?).payload(record.value().unwrap_or_default()).qos(QoS::AtLeastOnce).emit()
    }
}

/// Like [`Custom`], but skips a record with no key or no value.
#[derive(Default)]
pub struct Skipping;

impl KafkaToMqtt for Skipping {
    fn transform(&self, record: Record<'_>, out: &mut MqttOutput<'_>) -> Result<()> {
        let missing = match (record.key(), record.value()) {
            (None, _) => "key",
            (_, None) => "value",
            _ => return Custom.transform(record, out),
        };
        let (topic, partition, offset) = (record.topic(), record.partition(), record.offset());
        out.context()
            .warn(format_args!("skipped offset {offset} of {topic}, partition {partition}: it has no {missing}"));
        Ok(())
    }
}

/// Like [`Custom`], and adds what a file knows about the key as user properties.
///
/// The custom setting `file` names JSON such as `{"car/1": {"owner": "depot-north", "seats": 5}}`.
#[derive(Default)]
pub struct ThirdPartyData {
    properties: HashMap<String, Vec<(String, String)>>,
    unknown_keys: Counter,
}

impl KafkaToMqtt for ThirdPartyData {
    fn init(&mut self, context: &Context) -> Result<()> {
        let file = context.setting("file").ok_or("add the custom setting \"file\", with the path of a JSON file")?;
        let text = std::fs::read_to_string(file).map_err(|error| format!("cannot read {file}: {error}"))?;
        let entries: HashMap<String, Map<String, Value>> = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("{file} must be a JSON object with an object for each key: {error}"))?;
        let as_text =
            |(name, value): (String, Value)| (name, value.as_str().map_or_else(|| value.to_string(), Into::into));
        self.properties =
            entries.into_iter().map(|(key, fields)| (key, fields.into_iter().map(as_text).collect())).collect();
        self.unknown_keys = context.counter("examples.third-party-data.unknown-key.count")?;
        Ok(())
    }

    fn transform(&self, record: Record<'_>, out: &mut MqttOutput<'_>) -> Result<()> {
        let key = key_as_topic(record)?;
        let known = self.properties.get(key);
        if known.is_none() {
            self.unknown_keys.increment();
        }
        let mut publish = out.publish(key).payload(record.value().unwrap_or_default());
        for (name, value) in known.into_iter().flatten() {
            publish = publish.user_property(name, value);
        }
        publish.emit()
    }
}

#[cfg(test)]
mod tests {
    use mqferry_plugin_api::testing::{TestHost, TestKit, publish, record};
    use mqferry_plugin_api::{ErrorKind, Level};

    use super::*;

    #[test]
    fn custom_publishes_on_the_key_or_on_unknown() -> Result<()> {
        let kit = TestKit::kafka_to_mqtt::<Custom>()?;
        assert_eq!(
            kit.send(record("t").key("cmd/1").value("on"))?,
            [publish("cmd/1").payload("on").qos(QoS::AtLeastOnce)]
        );
        assert_eq!(kit.send(record("t"))?, [publish("unknown")]);
        for key in [&b"cmd/#"[..], b"", &[255]] {
            assert_eq!(kit.send(record("t").key(key)).unwrap_err().kind(), ErrorKind::Permanent);
        }
        Ok(())
    }

    #[test]
    fn skipping_warns_of_each_record_that_it_skips() -> Result<()> {
        let kit = TestKit::kafka_to_mqtt::<Skipping>()?;
        assert_eq!(kit.send(record("t").value("on").offset(4))?, []);
        assert_eq!(kit.send(record("t").key("k").partition(1))?, []);
        assert_eq!(kit.send(record("t").key("k").value(""))?, [publish("k")]);
        let warnings = [
            "skipped offset 4 of t, partition 0: it has no key",
            "skipped offset 0 of t, partition 1: it has no value",
        ];
        assert_eq!(kit.host().take_logs(), warnings.map(|warning| (Level::Warn, warning.into())));
        Ok(())
    }

    #[test]
    fn third_party_data_adds_what_the_file_knows_and_counts_the_rest() -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, "\u{feff}{\"car/1\": {\"owner\": \"north\", \"seats\": 5}}\r\n")?;
        let kit =
            TestHost::default().setting("file", &file.path().to_string_lossy()).kafka_to_mqtt::<ThirdPartyData>()?;
        let enriched = publish("car/1").payload("x").user_property("owner", "north").user_property("seats", "5");
        assert_eq!(kit.send(record("t").key("car/1").value("x"))?, [enriched]);
        assert_eq!(kit.send(record("t").key("car/2").value("x"))?, [publish("car/2").payload("x")]);
        assert_eq!(kit.host().metric("examples.third-party-data.unknown-key.count"), Some(1.0));
        Ok(())
    }

    #[test]
    fn third_party_data_does_not_start_without_its_file() {
        let refusal = |host: TestHost| host.kafka_to_mqtt::<ThirdPartyData>().err().unwrap().to_string();
        assert!(refusal(TestHost::default()).contains("custom setting \"file\""));
        assert!(refusal(TestHost::default().setting("file", "absent.json")).contains("cannot read absent.json"));
    }
}

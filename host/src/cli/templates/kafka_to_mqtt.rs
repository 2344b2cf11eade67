use mqferry_plugin_api::prelude::*;

// The name is what <transformer> says in config.xml.
export!("PLUGIN-NAME" => KafkaToMqtt(Transformer));

#[derive(Default)]
struct Transformer;

impl KafkaToMqtt for Transformer {
    // Emit several publishes to fan out, or none to drop the record.
    fn transform(&self, record: Record<'_>, out: &mut MqttOutput<'_>) -> Result<()> {
        let device = record.key().and_then(|key| str::from_utf8(key).ok());
        let device = device.ok_or_else(|| Error::permanent("the key names no device"))?;
        let payload = record.value().unwrap_or_default();
        let topic = format!("cmd/{device}");
        out.publish(&topic).payload(payload).emit()
    }
}

#[cfg(test)]
mod tests {
    use mqferry_plugin_api::testing::{TestKit, publish, record};

    use super::*;

    #[test]
    fn the_key_names_the_device() -> Result<()> {
        let kit = TestKit::kafka_to_mqtt::<Transformer>()?;
        let publishes = kit.send(record("commands").key("pump-7").value("stop"))?;
        assert_eq!(publishes, [publish("cmd/pump-7").payload("stop")]);
        Ok(())
    }
}

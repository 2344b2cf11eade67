use mqferry_plugin_api::prelude::*;

// The name is what <transformer> says in config.xml.
export!("PLUGIN-NAME" => MqttToKafka(Transformer));

#[derive(Default)]
struct Transformer;

impl MqttToKafka for Transformer {
    // Emit several records to fan out, or none to drop the message.
    fn transform(&self, msg: Publish<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
        let site = msg.topic().split('/').nth(1);
        let site = site.ok_or_else(|| Error::permanent("the topic has no site level"))?;
        out.record("readings").key(site).value(msg.payload()).emit()
    }
}

#[cfg(test)]
mod tests {
    use mqferry_plugin_api::testing::{TestKit, record};

    use super::*;

    #[test]
    fn the_site_becomes_the_key() -> Result<()> {
        let kit = TestKit::mqtt_to_kafka::<Transformer>()?;
        let records = kit.publish("sensors/oslo/temp", "21.5")?;
        assert_eq!(records, [record("readings").key("oslo").value("21.5")]);
        Ok(())
    }
}

use mqferry_plugin_api::prelude::*;

// The name is what <transformer> says in config.xml.
export!("PLUGIN-NAME" => KafkaToKafka(Transformer));

#[derive(Default)]
struct Transformer;

impl KafkaToKafka for Transformer {
    // Emit several records to fan out, or none to drop the record.
    fn transform(&self, record: Record<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
        let site = record.header("site");
        let site = site.ok_or_else(|| Error::permanent("the record has no site header"))?;
        let keyed = out.record("by-site").key(site);
        match record.value() {
            Some(value) => keyed.value(value).emit(),
            None => keyed.emit(), // A tombstone stays one.
        }
    }
}

#[cfg(test)]
mod tests {
    use mqferry_plugin_api::testing::{TestKit, record};

    use super::*;

    #[test]
    fn the_site_becomes_the_key() -> Result<()> {
        let kit = TestKit::kafka_to_kafka::<Transformer>()?;
        let records = kit.send(record("readings").header("site", "oslo").value("21.5"))?;
        assert_eq!(records, [record("by-site").key("oslo").value("21.5")]);
        Ok(())
    }
}

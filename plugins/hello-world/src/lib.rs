//! Carries every message across under its own topic name. The two transformers have the Java class names of HiveMQ's
//! hello-world customization, so a config written for that runs unchanged.

use mqferry_plugin_api::names::DottedTopic;
use mqferry_plugin_api::prelude::*;

export!(
    "com.hivemq.extensions.kafka.customizations.helloworld.MqttToKafkaHelloWorldTransformer" => MqttToKafka(ToKafka),
    "com.hivemq.extensions.kafka.customizations.helloworld.KafkaToMqttHelloWorldTransformer" => KafkaToMqtt(ToMqtt),
);

/// Writes a publish on `a/b` to the Kafka topic `a.b`, which it creates if need be.
#[derive(Default)]
struct ToKafka;

impl MqttToKafka for ToKafka {
    fn init(&mut self, context: &Context) -> Result<()> {
        let cluster = context.cluster();
        context.info(format_args!("hello, Kafka cluster {} at {}", cluster.id, cluster.bootstrap_servers));
        Ok(())
    }

    fn transform(&self, msg: Publish<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
        let topic = DottedTopic::new(msg.topic())?;
        out.context().topics().ensure(&topic)?;
        let mut record = out.record(&topic).value(msg.payload());
        for (name, value) in msg.user_properties() {
            record = record.header(name, value);
        }
        record.emit()
    }
}

const MISSING_VALUES: &str = "com.hivemq.hello-world-example.missing-value.count";

/// Publishes a record under its Kafka topic's name.
#[derive(Default)]
struct ToMqtt {
    missing_values: Counter,
}

impl KafkaToMqtt for ToMqtt {
    fn init(&mut self, context: &Context) -> Result<()> {
        self.missing_values = context.counter(MISSING_VALUES)?;
        Ok(())
    }

    fn transform(&self, record: Record<'_>, out: &mut MqttOutput<'_>) -> Result<()> {
        if record.value().is_none() {
            self.missing_values.increment();
        }
        let mut publish = out.publish(record.topic()).payload(record.value().unwrap_or_default());
        for header in record.headers() {
            publish = publish.user_property(header.name, header.value.unwrap_or_default());
        }
        publish.emit()
    }
}

#[cfg(test)]
mod tests;

//! Transformers whose cost the benchmark knows.

use std::hint::black_box;
use std::time::{Duration, UNIX_EPOCH};

use mqferry_plugin_api::prelude::*;

const TOPIC: &str = "example-topic";

/// Blocks for 5 ms, like a call of another service.
#[derive(Default)]
struct Blocking;

impl MqttToKafka for Blocking {
    fn transform(&self, msg: Publish<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
        std::thread::sleep(Duration::from_millis(5));
        out.record(TOPIC).key(msg.topic()).value(msg.payload()).emit()
    }
}

impl KafkaToMqtt for Blocking {
    fn transform(&self, record: Record<'_>, out: &mut MqttOutput<'_>) -> Result<()> {
        std::thread::sleep(Duration::from_millis(5));
        out.publish(TOPIC).payload(record.value().unwrap_or_default()).emit()
    }
}

/// Computes for some tens of microseconds.
#[derive(Default)]
struct Busy;

impl MqttToKafka for Busy {
    fn transform(&self, msg: Publish<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
        black_box((0..50_000u64).fold(1u64, |sum, step| black_box(sum.wrapping_mul(31) ^ step)));
        out.record(TOPIC).key(msg.topic()).value(msg.payload()).emit()
    }
}

/// Writes when its instance was made and when it was called, in nanoseconds.
#[derive(Default)]
struct Stamp(u128);

impl MqttToKafka for Stamp {
    fn init(&mut self, _: &Context) -> Result<()> {
        self.0 = UNIX_EPOCH.elapsed()?.as_nanos();
        Ok(())
    }

    fn transform(&self, msg: Publish<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
        out.record(TOPIC).key(msg.topic()).value(&format!("{} {}", UNIX_EPOCH.elapsed()?.as_nanos(), self.0)).emit()
    }
}

export!(
    "bench.Blocking" => MqttToKafka(Blocking),
    "bench.Blocking" => KafkaToMqtt(Blocking),
    "bench.Busy" => MqttToKafka(Busy),
    "bench.Stamp" => MqttToKafka(Stamp),
);

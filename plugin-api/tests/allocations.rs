//! The batch loop and the builders allocate nothing for each message.

use mqferry_plugin_api::abi::{Instance, adapt, kinds};
use mqferry_plugin_api::batch::Batch;
use mqferry_plugin_api::names::DottedTopic;
use mqferry_plugin_api::prelude::*;
use mqferry_plugin_api::testing::{TestHost, TestMessage, publish, record};

const MESSAGES: usize = 1000;

struct Copying;

impl MqttToKafka for Copying {
    fn transform(&self, msg: Publish<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
        let topic = DottedTopic::new(msg.topic())?;
        let record = out.record(&topic).key(msg.topic()).value(msg.payload());
        msg.user_properties().fold(record, |record, (name, value)| record.header(name, value)).emit()
    }
}

impl KafkaToMqtt for Copying {
    fn transform(&self, record: Record<'_>, out: &mut MqttOutput<'_>) -> Result<()> {
        let publish = out.publish(record.topic()).payload(record.value().unwrap_or_default()).response_topic("r");
        publish.user_property("h", record.header("h").unwrap_or_default()).emit()
    }
}

/// How often one call allocates for this many copies of `input`, when the outputs have room.
fn allocations(instance: &Result<Instance>, input: &impl TestMessage, messages: usize) -> u64 {
    let Ok(Instance::Transformer(transformer)) = instance else { panic!("no transformer") };
    let (mut inputs, mut outputs) = (Batch::default(), Batch::with_capacity(messages, messages * 100));
    (0..messages).for_each(|_| input.pack(&mut inputs));
    let picks: Vec<u32> = (0..messages as u32).collect();
    let counted = allocation_counter::measure(|| {
        transformer.transform(&inputs, picks.as_slice().into(), &mut outputs);
    });
    assert_eq!(outputs.len(), messages);
    counted.count_total
}

#[test]
fn a_thousand_publishes_allocate_no_more_than_one() {
    let instance = adapt::<kinds::MqttToKafka, _>(Copying, TestHost::default().handle());
    let input = publish("a/b").payload([7; 500]).user_property("n", "v");
    assert_eq!(allocations(&instance, &input, MESSAGES), allocations(&instance, &input, 1));
}

#[test]
fn a_thousand_records_allocate_no_more_than_one() {
    let instance = adapt::<kinds::KafkaToMqtt, _>(Copying, TestHost::default().handle());
    let input = record("t").value([7; 500]).header("h", "v");
    assert_eq!(allocations(&instance, &input, MESSAGES), allocations(&instance, &input, 1));
}

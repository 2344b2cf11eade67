//! Runs a transformer through the ABI with no broker.
//!
//! A message takes the path that it takes in the bridge: packed into a batch, through the batch loop and the
//! builders' checks, with a panic turned into an error.
//!
//! ```
//! use mqferry_plugin_api::prelude::*;
//! use mqferry_plugin_api::testing::{TestKit, record};
//!
//! #[derive(Default)]
//! struct BySite;
//!
//! impl MqttToKafka for BySite {
//!     fn transform(&self, msg: Publish<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
//!         let site = msg.topic().split('/').nth(1).ok_or("topic has no site level")?;
//!         out.record("readings").key(site).value(msg.payload()).emit()
//!     }
//! }
//!
//! let kit = TestKit::mqtt_to_kafka::<BySite>()?;
//! assert_eq!(kit.publish("sensors/oslo/temp", "21.5")?, [record("readings").key("oslo").value("21.5")]);
//! assert!(kit.publish("sensors", "21.5").is_err());
//! # Ok::<(), Error>(())
//! ```
//!
//! Start from a [`TestHost`] to give settings, script the topic service, or read logs and metrics.

mod host;
mod messages;

use std::marker::PhantomData;

pub use host::TestHost;
pub use messages::{Bytes, TestMessage, TestPublish, TestRecord, publish, record};

use crate::abi::{Export, Failure, Instance, PartitionerBox, TransformerBox, kinds};
use crate::batch::Batch;
use crate::{KafkaToKafka, KafkaToMqtt, MqttToKafka, Partitioner, Result};

/// A running transformer that takes messages of type `I` and emits those of type `O`.
pub struct TestKit<I, O> {
    transformer: TransformerBox,
    host: TestHost,
    direction: PhantomData<fn(I) -> O>,
}

impl TestKit<TestPublish, TestRecord> {
    /// Makes a `T` and runs its `init`, on a default [`TestHost`].
    pub fn mqtt_to_kafka<T: MqttToKafka + Default>() -> Result<Self> {
        TestHost::default().mqtt_to_kafka::<T>()
    }

    /// Sends a publish that has only a topic and a payload.
    pub fn publish(&self, topic: &str, payload: impl AsRef<[u8]>) -> Result<Vec<TestRecord>> {
        self.send(publish(topic).payload(payload))
    }
}

impl TestKit<TestRecord, TestPublish> {
    /// Makes a `T` and runs its `init`, on a default [`TestHost`].
    pub fn kafka_to_mqtt<T: KafkaToMqtt + Default>() -> Result<Self> {
        TestHost::default().kafka_to_mqtt::<T>()
    }
}

impl TestKit<TestRecord, TestRecord> {
    /// Makes a `T` and runs its `init`, on a default [`TestHost`].
    pub fn kafka_to_kafka<T: KafkaToKafka + Default>() -> Result<Self> {
        TestHost::default().kafka_to_kafka::<T>()
    }
}

impl<I: TestMessage, O: TestMessage> TestKit<I, O> {
    /// The outputs for one input, or the transformer's error.
    pub fn send(&self, input: I) -> Result<Vec<O>> {
        let (mut inputs, mut outputs) = (Batch::default(), Batch::default());
        input.pack(&mut inputs);
        match self.transformer.transform(&inputs, [0][..].into(), &mut outputs).failure.into_option() {
            Some(failure) => Err(failure.into_error()),
            None => Ok((0..outputs.len()).map(|index| O::unpack(&outputs.get_output(&inputs, index))).collect()),
        }
    }

    /// The host that the transformer talks to.
    pub fn host(&self) -> &TestHost {
        &self.host
    }
}

/// A running partitioner.
pub struct TestPartitioner(PartitionerBox);

impl TestPartitioner {
    /// Makes a `T` and runs its `init`, on a default [`TestHost`].
    pub fn new<T: Partitioner + Default>() -> Result<Self> {
        TestHost::default().partitioner::<T>()
    }

    /// The partition of `record` in a topic that has `partitions`. As in the bridge, one out of range is an error.
    pub fn partition(&self, record: &TestRecord, partitions: u32) -> Result<u32> {
        let [key, value] = [&record.key, &record.value].map(|part| part.as_deref().map(Into::into).into());
        match self.0.partition(key, value, partitions).into_result().map_err(Failure::into_error)? {
            chosen if chosen < partitions => Ok(chosen),
            chosen => Err(format!("the partitioner chose {chosen}, and the topic has {partitions} partitions").into()),
        }
    }
}

impl TestHost {
    /// Makes a `T` and runs its `init`.
    pub fn mqtt_to_kafka<T: MqttToKafka + Default>(&self) -> Result<TestKit<TestPublish, TestRecord>> {
        self.start_transformer(Export::of::<kinds::MqttToKafka, T>(""))
    }

    /// Makes a `T` and runs its `init`.
    pub fn kafka_to_mqtt<T: KafkaToMqtt + Default>(&self) -> Result<TestKit<TestRecord, TestPublish>> {
        self.start_transformer(Export::of::<kinds::KafkaToMqtt, T>(""))
    }

    /// Makes a `T` and runs its `init`.
    pub fn kafka_to_kafka<T: KafkaToKafka + Default>(&self) -> Result<TestKit<TestRecord, TestRecord>> {
        self.start_transformer(Export::of::<kinds::KafkaToKafka, T>(""))
    }

    /// Makes a `T` and runs its `init`.
    pub fn partitioner<T: Partitioner + Default>(&self) -> Result<TestPartitioner> {
        self.start_partitioner(Export::of::<kinds::Partitioner, T>(""))
    }

    #[doc(hidden)]
    pub fn start_transformer<I, O>(&self, export: Export) -> Result<TestKit<I, O>> {
        match self.start(export)? {
            Instance::Transformer(transformer) => {
                Ok(TestKit { transformer, host: self.clone(), direction: PhantomData })
            }
            Instance::Partitioner(_) => Err("it is a partitioner".into()),
        }
    }

    #[doc(hidden)]
    pub fn start_partitioner(&self, export: Export) -> Result<TestPartitioner> {
        match self.start(export)? {
            Instance::Partitioner(partitioner) => Ok(TestPartitioner(partitioner)),
            Instance::Transformer(_) => Err("it is a transformer".into()),
        }
    }

    fn start(&self, export: Export) -> Result<Instance> {
        (export.create)(self.handle()).into_result().map_err(Failure::into_error)
    }
}

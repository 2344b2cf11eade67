//! Write transformer plugins for mqferry, the MQTT-Kafka bridge.
//!
//! A plugin is a crate with `crate-type = ["cdylib"]`. This is a whole one:
//!
//! ```
//! use mqferry_plugin_api::prelude::*;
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
//! export!("by-site" => MqttToKafka(BySite)); // <transformer> in config.xml
//! # fn main() {}
//! ```
//!
//! Emit several messages to fan out, or none to filter the input away. An [`Error`] discards that input's outputs and
//! says what becomes of it. [`testing`] runs a transformer through the ABI with no broker.

#[doc(hidden)]
pub mod abi;
#[doc(hidden)]
pub mod batch;
mod context;
mod error;
mod input;
mod metrics;
pub mod names;
mod output;
#[doc(hidden)]
pub mod sources;
pub mod testing;
mod transformer;

pub use batch::{PayloadFormat, QoS};
pub use context::{Cluster, Context, Level, TopicCreation, TopicService, TopicState};
pub use error::{Error, ErrorKind, Result};
pub use input::{Header, Publish, Record};
pub use metrics::{Counter, Gauge, Histogram};
pub use output::{KafkaOutput, MqttOutput, PublishBuilder, RecordBuilder};
pub use transformer::{KafkaToKafka, KafkaToMqtt, MqttToKafka, Partitioner};

/// All that a plugin usually names.
pub mod prelude {
    pub use crate::{
        Context, Counter, Error, Gauge, Histogram, KafkaOutput, KafkaToKafka, KafkaToMqtt, MqttOutput, MqttToKafka,
        Partitioner, PayloadFormat, Publish, QoS, Record, Result, TopicCreation, TopicState, export,
    };
}

//! The brokers inside `mqferry dev`. The end-to-end tests run on the same ones.

mod kafka;
mod mqtt;

pub use kafka::MockKafka;
pub use mqtt::EmbeddedMqtt;

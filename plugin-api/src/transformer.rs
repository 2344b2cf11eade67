use crate::{Context, KafkaOutput, MqttOutput, Publish, Record, Result};

/// Turns an MQTT publish into any number of Kafka records.
///
/// Each route gets its own instance, made with [`Default`]. Calls may block, and overlap when the route has a
/// `<concurrency>` above 1. A message may be transformed again after a crash or a retry.
pub trait MqttToKafka: Send + Sync + 'static {
    /// Runs once, before any message. After an error the instance is dropped and a new one is tried later.
    fn init(&mut self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Emits the records for one publish.
    fn transform(&self, msg: Publish<'_>, out: &mut KafkaOutput<'_>) -> Result<()>;
}

/// Turns a Kafka record into any number of MQTT publishes. Instances live as [`MqttToKafka`] describes.
///
/// ```
/// # use mqferry_plugin_api::prelude::*;
/// #[derive(Default)]
/// struct Commands;
///
/// impl KafkaToMqtt for Commands {
///     fn transform(&self, record: Record<'_>, out: &mut MqttOutput<'_>) -> Result<()> {
///         let device = record.key().ok_or_else(|| Error::permanent("the record has no key"))?;
///         let device = std::str::from_utf8(device).map_err(Error::permanent)?;
///         out.publish(&format!("cmd/{device}")).payload(record.value().unwrap_or_default()).emit()
///     }
/// }
/// ```
pub trait KafkaToMqtt: Send + Sync + 'static {
    /// Runs once, before any record.
    fn init(&mut self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Emits the publishes for one record. They are sent in this order.
    fn transform(&self, record: Record<'_>, out: &mut MqttOutput<'_>) -> Result<()>;
}

/// Turns a Kafka record into any number of Kafka records. Instances live as [`MqttToKafka`] describes.
///
/// ```
/// # use mqferry_plugin_api::prelude::*;
/// #[derive(Default)]
/// struct ByTenant;
///
/// impl KafkaToKafka for ByTenant {
///     fn transform(&self, record: Record<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
///         let tenant = record.header("tenant").ok_or_else(|| Error::permanent("the record has no tenant"))?;
///         let keyed = out.record("by-tenant").key(tenant);
///         match record.value() {
///             Some(value) => keyed.value(value).emit(),
///             None => keyed.emit(), // a tombstone stays one
///         }
///     }
/// }
/// ```
pub trait KafkaToKafka: Send + Sync + 'static {
    /// Runs once, before any record.
    fn init(&mut self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Emits the records for one record.
    fn transform(&self, record: Record<'_>, out: &mut KafkaOutput<'_>) -> Result<()>;
}

/// Chooses the partition of each record that a route writes to Kafka and that has none yet.
///
/// ```
/// # use mqferry_plugin_api::prelude::*;
/// #[derive(Default)]
/// struct AlarmsFirst;
///
/// impl Partitioner for AlarmsFirst {
///     fn partition(&self, key: Option<&[u8]>, _value: Option<&[u8]>, partitions: u32) -> Result<u32> {
///         Ok(if key.is_some_and(|key| key.starts_with(b"alarm")) { 0 } else { partitions - 1 })
///     }
/// }
/// ```
pub trait Partitioner: Send + Sync + 'static {
    /// Runs once, before any record.
    fn init(&mut self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// A number below `partitions`. Any other answer is a failure of the input.
    fn partition(&self, key: Option<&[u8]>, value: Option<&[u8]>, partitions: u32) -> Result<u32>;
}

//! A message as JSON, for `tap` and `dead-letters`.

use mqferry_plugin_api::PayloadFormat;
use mqferry_plugin_api::batch::Message;
use serde_json::{Map, Value, json};

use crate::transfer::cell;

pub fn fields(message: &Message<'_>, is_record: bool) -> Map<String, Value> {
    let text = |bytes: Option<&[u8]>| json!(bytes.map(cell::encode));
    let pairs = message.pairs.map(|(name, value)| json!([text(Some(name)), text(value)])).collect();
    let mut fields = vec![
        ("topic", json!(String::from_utf8_lossy(message.topic))),
        ("payload", text(message.body)),
        ("timestamp", json!(message.timestamp)),
    ];
    if is_record {
        fields.extend([("partition", json!(message.partition)), ("key", text(message.key)), ("headers", pairs)]);
    } else {
        fields.extend([
            ("qos", json!(message.qos as u8)),
            ("retain", json!(message.retain)),
            ("user_properties", pairs),
            ("utf8", json!(message.payload_format.map(|format| format == PayloadFormat::Utf8))),
            ("message_expiry", json!(message.expiry_seconds)),
            ("response_topic", text(message.response_topic)),
            ("correlation_data", text(message.correlation_data)),
            ("content_type", text(message.content_type)),
        ]);
    }
    fields.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// Only an input from Kafka has a partition.
pub fn input_fields(input: &Message<'_>) -> Map<String, Value> {
    let mut fields = fields(input, input.partition.is_some());
    fields.extend(input.partition.map(|_| ("offset".into(), input.offset.into())));
    fields
}

//! What Kafka and MQTT accept as names and text. The builders apply these rules.

use std::borrow::Cow;
use std::ops::Deref;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{Error, Result};

/// The most bytes in an MQTT string or in correlation data.
pub const MQTT_FIELD_BYTES: usize = 65_535;
const KAFKA_TOPIC_BYTES: usize = 249;

/// Passes if Kafka accepts this topic name; else the error is permanent.
#[inline]
pub fn check_kafka_topic(name: &str) -> Result<()> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() | matches!(byte, b'.' | b'_' | b'-');
    if (1..=KAFKA_TOPIC_BYTES).contains(&name.len()) && name.bytes().all(legal) && name != "." && name != ".." {
        return Ok(());
    }
    Err(kafka_refusal(name))
}

fn kafka_refusal(name: &str) -> Error {
    refusal(name, "Kafka topic", "it takes 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-', and is not \".\" or \"..\"")
}

/// An MQTT topic as a Kafka topic, with a dot for each slash. It derefs to `str` and allocates nothing.
///
/// ```
/// # use mqferry_plugin_api::names::DottedTopic;
/// assert_eq!(&*DottedTopic::new("plant/7/temp")?, "plant.7.temp");
/// assert!(DottedTopic::new("plant/hall 7").is_err());
/// # Ok::<(), mqferry_plugin_api::Error>(())
/// ```
pub struct DottedTopic {
    bytes: [u8; KAFKA_TOPIC_BYTES],
    len: usize,
}

impl DottedTopic {
    /// Nothing else is cleaned: where Kafka would refuse the result, the error is permanent.
    #[inline]
    pub fn new(mqtt_topic: &str) -> Result<Self> {
        let mut dotted = Self { bytes: [0; _], len: mqtt_topic.len() };
        let Some(bytes) = dotted.bytes.get_mut(..dotted.len) else { return Err(kafka_refusal(mqtt_topic)) };
        for (to, from) in bytes.iter_mut().zip(mqtt_topic.bytes()) {
            *to = if from == b'/' { b'.' } else { from };
        }
        check_kafka_topic(&dotted)?;
        Ok(dotted)
    }
}

impl Deref for DottedTopic {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        str::from_utf8(&self.bytes[..self.len]).unwrap_or_default()
    }
}

/// Passes if a publish may have this topic; else the error is permanent.
#[inline]
pub fn check_mqtt_topic(name: &str) -> Result<()> {
    let why = if name.is_empty() {
        "it is empty"
    } else if name.bytes().any(|byte| matches!(byte, b'#' | b'+')) {
        "it holds a wildcard"
    } else if name.len() > MQTT_FIELD_BYTES {
        "it is longer than 65,535 bytes"
    } else if !is_mqtt_text(name) {
        "it holds a control character or a non-character"
    } else {
        return Ok(());
    };
    Err(refusal(name, "MQTT topic", why))
}

#[cold]
fn refusal(name: &str, what: &str, why: &str) -> Error {
    let shown = &name[..name.floor_char_boundary(300)];
    Error::permanent(format_args!("{shown:?} is not a legal {what}: {why}"))
}

/// Whether `text` is free of the characters for which a broker may close the connection (MQTT 5, section 1.5.4).
#[inline]
pub fn is_mqtt_text(text: &str) -> bool {
    let forbidden = |c: char| c.is_control() || matches!(c, '\u{fdd0}'..='\u{fdef}') || u32::from(c) & 0xfffe == 0xfffe;
    text.bytes().all(|byte| (0x20..0x7f).contains(&byte)) || !text.chars().any(forbidden)
}

/// Any bytes as an MQTT string: unchanged if MQTT can carry them, else `base64:` and their standard Base64.
///
/// ```
/// # use mqferry_plugin_api::names::mqtt_text;
/// assert_eq!(mqtt_text("Köln".as_bytes()), "Köln");
/// assert_eq!(mqtt_text(&[0, 255]), "base64:AP8=");
/// ```
#[inline]
pub fn mqtt_text(bytes: &[u8]) -> Cow<'_, str> {
    match std::str::from_utf8(bytes) {
        Ok(text) if is_mqtt_text(text) => text.into(),
        _ => format!("base64:{}", BASE64_STANDARD.encode(bytes)).into(),
    }
}

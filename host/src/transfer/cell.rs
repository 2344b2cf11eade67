//! The one rule by which a file holds any bytes as text, and its JSON form.
//!
//! Bytes that the place cannot hold are written as `base64:` and their standard Base64. So is text that starts with
//! `base64:` itself, which makes the rule reversible.

use std::borrow::Cow;
use std::fmt;

use anyhow::{anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use mqferry_plugin_api::batch::Pairs;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::lines::NOT_UTF8;

const MARK: &str = "base64:";

/// `bytes` as text, for a place that holds any text.
#[inline]
pub fn encode(bytes: &[u8]) -> Cow<'_, str> {
    encode_unless(bytes, |_| true)
}

/// `bytes` as text, for a place that holds only the text that `fits`.
#[inline]
pub fn encode_unless(bytes: &[u8], fits: impl FnOnce(&str) -> bool) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) if !text.starts_with(MARK) && fits(text) => text.into(),
        _ => {
            let mut encoded = MARK.into();
            BASE64_STANDARD.encode_string(bytes, &mut encoded);
            encoded.into()
        }
    }
}

/// The bytes that `text` stands for. The mark followed by anything but Base64 is plain text.
#[inline]
pub fn decode(text: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    match text.strip_prefix(MARK.as_bytes()).map(|encoded| BASE64_STANDARD.decode(encoded)) {
        Some(Ok(bytes)) => bytes.into(),
        _ => text,
    }
}

/// Appends `before`, and then `bytes` as a JSON string or null.
#[inline]
pub fn push_json(out: &mut Vec<u8>, before: &str, bytes: Option<&[u8]>) {
    out.extend_from_slice(before.as_bytes());
    // Writing to a `Vec` cannot fail.
    let _ = serde_json::to_writer(out, &bytes.map(encode));
}

/// Appends `before`, and then `pairs` as a JSON object, in order and with repeats.
#[inline]
pub fn push_json_members(out: &mut Vec<u8>, before: &str, pairs: Pairs<'_>) {
    out.extend_from_slice(before.as_bytes());
    out.push(b'{');
    for (index, (name, value)) in pairs.enumerate() {
        push_json(out, if index == 0 { "" } else { "," }, Some(name));
        push_json(out, ":", value);
    }
    out.push(b'}');
}

/// Bytes read from JSON: those that a string stands for, or any other value as it is written.
#[derive(Clone, Debug, Default)]
pub struct Cell<'a>(pub Cow<'a, [u8]>);

impl<'de: 'a, 'a> Deserialize<'de> for Cell<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let text = match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            None => return Ok(Self(json.as_bytes().into())),
            Some(plain) if !plain.contains('\\') => plain.as_bytes().into(),
            Some(escaped) => match unescape_quotes(escaped.as_bytes()) {
                Some(bytes) => bytes.into(),
                None => serde_json::from_str::<String>(json).map_err(D::Error::custom)?.into_bytes().into(),
            },
        };
        Ok(Self(decode(text)))
    }
}

/// The text of a JSON string that escapes only quotes and backslashes, as JSON inside JSON mostly does. For those,
/// a second pass of the parser would slow `produce` down.
fn unescape_quotes(mut escaped: &[u8]) -> Option<Vec<u8>> {
    let mut text = Vec::with_capacity(escaped.len());
    while let Some(at) = memchr::memchr(b'\\', escaped) {
        text.extend_from_slice(&escaped[..at]);
        text.push(*escaped.get(at + 1).filter(|byte| matches!(byte, b'"' | b'\\'))?);
        escaped = &escaped[at + 2..];
    }
    text.extend_from_slice(escaped);
    Some(text)
}

/// The members of a JSON object, in order and with repeats.
#[derive(Clone, Debug, Default)]
pub struct Members<'a>(pub Vec<(Cell<'a>, Option<Cell<'a>>)>);

impl Members<'_> {
    pub fn as_pairs<'b>(&self, buffer: &'b mut Vec<u8>) -> Pairs<'b> {
        buffer.clear();
        self.0.iter().for_each(|(name, value)| Pairs::append(buffer, &name.0, value.as_ref().map(|value| &*value.0)));
        Pairs(buffer)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of names and values")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// Parses a line that holds one JSON object.
pub fn from_json_line<'a, T: Deserialize<'a>>(line: &'a [u8]) -> anyhow::Result<T> {
    let text = str::from_utf8(line).map_err(|_| anyhow!(NOT_UTF8))?;
    // Left to itself, serde would fill a struct from an array too.
    ensure!(text.trim_start().starts_with('{'), "it is not a JSON object; JSON Lines has one on each line");
    // The caller knows the line's real number.
    serde_json::from_str(text).map_err(|error| anyhow!(error.to_string().replace(" at line 1 column ", " at column ")))
}

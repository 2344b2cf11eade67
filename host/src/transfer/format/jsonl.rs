use anyhow::{Result, anyhow};
use mqferry_plugin_api::batch::Message;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Rows, push_number};
use crate::transfer::cell::{Cell, Members, from_json_line, push_json, push_json_members};
use crate::transfer::lines::{Input, next_line};

#[inline]
pub fn write(out: &mut Vec<u8>, record: &Message<'_>, now: i64) {
    push_json(out, "{\"key\":", record.key);
    push_json(out, ",\"content\":", record.body);
    push_number(out, ",\"offset\":", Some(record.offset), "null");
    push_number(out, ",\"ts-production\":", record.timestamp, "null");
    push_number(out, ",\"ts-consumption\":", Some(now), "null");
    push_json(out, ",\"topic\":", Some(record.topic));
    push_number(out, ",\"partition\":", record.partition.map(i64::from), "null");
    push_json_members(out, ",\"headers\":", record.pairs);
    out.extend_from_slice(b"}\n");
}

/// An unknown field is refused, since it would be lost.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    #[serde(borrow)]
    key: Option<Cell<'a>>,
    // This makes it required, so that only a written null is a tombstone.
    #[serde(deserialize_with = "Option::deserialize")]
    content: Option<Cell<'a>>,
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
    #[serde(rename = "ts-production")]
    timestamp: Option<i64>,
    #[serde(rename = "ts-consumption")]
    _consumed: Option<IgnoredAny>,
    #[serde(rename = "topic")]
    _topic: Option<IgnoredAny>,
    partition: Option<i32>,
    headers: Option<Members<'a>>,
}

pub fn read(input: &mut Input<'_>, rows: &mut Rows<'_>) -> Result<()> {
    let (mut text, mut pairs) = (Vec::new(), Vec::new());
    loop {
        rows.line += 1;
        if !next_line(input, &mut text)? {
            return Ok(());
        }
        if text.trim_ascii().is_empty() {
            continue;
        }
        let line: Line<'_> = from_json_line(&text)
            .map_err(|error| anyhow!("{error}; to send each line as it is, pass --format text"))?;
        rows.push(Message {
            key: line.key.as_ref().map(|key| &*key.0),
            body: line.content.as_ref().map(|content| &*content.0),
            pairs: line.headers.unwrap_or_default().as_pairs(&mut pairs),
            timestamp: line.timestamp,
            partition: line.partition,
            ..Message::default()
        })?;
    }
}

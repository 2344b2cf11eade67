//! The packets that flow once a connection is up.
//!
//! rumqttc's codec writes the others. It is not used for these because it allocates for each message, and corrupts the
//! payload of a PUBLISH with three subscription ids.

use mqferry_plugin_api::batch::{Message, Pairs};
use mqferry_plugin_api::{PayloadFormat, QoS};

use crate::config::Protocol;

pub const PING: [u8; 2] = [0xc0, 0];
pub const DISCONNECT: [u8; 2] = [0xe0, 0];

/// The largest packet that the remaining length can describe.
pub const LARGEST_PACKET: usize = 268_435_455;

/// The first byte of each acknowledgement.
pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;

const PAYLOAD_FORMAT: u8 = 0x01;
const MESSAGE_EXPIRY: u8 = 0x02;
const CONTENT_TYPE: u8 = 0x03;
const RESPONSE_TOPIC: u8 = 0x08;
const CORRELATION_DATA: u8 = 0x09;
const SUBSCRIPTION_ID: u8 = 0x0b;
const USER_PROPERTY: u8 = 0x26;

/// What is wrong with a packet.
pub type Malformed = &'static str;

#[derive(Debug, PartialEq)]
pub enum Packet<'a> {
    Publish { message: Message<'a>, subscription_ids: &'a [u32] },
    Ack { kind: u8, id: u16, reason: u8 },
    SubAck { id: u16, codes: &'a [u8] },
    UnsubAck { id: u16 },
    Pong,
    Disconnect { reason: u8 },
}

/// Buffers that decoding reuses.
#[derive(Default)]
pub struct Scratch {
    pairs: Vec<u8>,
    subscription_ids: Vec<u32>,
}

/// The lengths of the fixed header and of the whole packet that `bytes` starts with, once the header is there.
#[inline]
pub fn frame(bytes: &[u8]) -> Result<Option<(usize, usize)>, Malformed> {
    let mut remaining = 0;
    for (index, byte) in bytes.iter().skip(1).take(4).enumerate() {
        remaining |= usize::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return Ok(Some((index + 2, index + 2 + remaining)));
        }
    }
    if bytes.len() > 4 { Err("its length has more than four bytes") } else { Ok(None) }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or("it ends in the middle of a field")
    }

    #[inline]
    fn number(&mut self, len: usize) -> Result<u32, Malformed> {
        Ok(self.take(len)?.iter().fold(0, |number, byte| number << 8 | u32::from(*byte)))
    }

    #[inline]
    fn id(&mut self) -> Result<u16, Malformed> {
        Some(self.number(2)? as u16).filter(|id| *id != 0).ok_or("its packet id is 0")
    }

    #[inline]
    fn varint(&mut self) -> Result<u32, Malformed> {
        let mut number = 0;
        for shift in [0, 7, 14, 21] {
            let byte = self.number(1)?;
            number |= (byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err("a number has more than four bytes")
    }

    #[inline]
    fn binary(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.number(2)?;
        self.take(len as usize)
    }

    #[inline]
    fn text(&mut self) -> Result<&'a [u8], Malformed> {
        Some(self.binary()?)
            .filter(|text| text.is_ascii() || str::from_utf8(text).is_ok())
            .ok_or("a string is not UTF-8")
    }

    #[inline]
    fn properties(&mut self, protocol: Protocol) -> Result<Self, Malformed> {
        let len = if protocol == Protocol::V5 { self.varint()? } else { 0 };
        self.take(len as usize).map(Reader)
    }

    fn reason(&self) -> u8 {
        self.0.first().copied().unwrap_or(0)
    }
}

#[inline]
pub fn decode<'a>(
    first: u8,
    body: &'a [u8],
    protocol: Protocol,
    scratch: &'a mut Scratch,
) -> Result<Packet<'a>, Malformed> {
    let mut body = Reader(body);
    Ok(match first {
        0x30..=0x3f => decode_publish(first, body, protocol, scratch)?,
        PUBACK | PUBREC | PUBREL | PUBCOMP => Packet::Ack { kind: first, id: body.id()?, reason: body.reason() },
        0x90 => {
            let id = body.id()?;
            body.properties(protocol)?;
            Packet::SubAck { id, codes: body.0 }
        }
        0xb0 => Packet::UnsubAck { id: body.id()? },
        0xd0 => Packet::Pong,
        0xe0 => Packet::Disconnect { reason: body.reason() },
        _ => return Err("its type is not one that a broker sends here"),
    })
}

#[inline]
fn decode_publish<'a>(
    first: u8,
    mut body: Reader<'a>,
    protocol: Protocol,
    scratch: &'a mut Scratch,
) -> Result<Packet<'a>, Malformed> {
    let qos = QoS::from_level(first >> 1 & 3).ok_or("its QoS is 3")?;
    let topic = Some(body.text()?).filter(|topic| !topic.is_empty()).ok_or("its topic is empty")?;
    let packet_id = if qos == QoS::AtMostOnce { 0 } else { body.id()? };
    let mut message =
        Message { topic, qos, packet_id, dup: first & 8 != 0, retain: first & 1 != 0, ..Message::default() };
    scratch.pairs.clear();
    scratch.subscription_ids.clear();
    let mut properties = body.properties(protocol)?;
    while !properties.0.is_empty() {
        match properties.number(1)? as u8 {
            PAYLOAD_FORMAT => {
                let is_utf8 = properties.number(1)? == 1;
                message.payload_format = Some(if is_utf8 { PayloadFormat::Utf8 } else { PayloadFormat::Unspecified });
            }
            MESSAGE_EXPIRY => message.expiry_seconds = Some(properties.number(4)?),
            CONTENT_TYPE => message.content_type = Some(properties.text()?),
            RESPONSE_TOPIC => message.response_topic = Some(properties.text()?),
            CORRELATION_DATA => message.correlation_data = Some(properties.binary()?),
            SUBSCRIPTION_ID => scratch.subscription_ids.push(properties.varint()?),
            USER_PROPERTY => Pairs::append(&mut scratch.pairs, properties.text()?, Some(properties.text()?)),
            // That includes a topic alias, since we allow none.
            _ => return Err("it has a property that is not allowed here"),
        }
    }
    let message = Message { body: Some(body.0), pairs: Pairs(&scratch.pairs), ..message };
    Ok(Packet::Publish { message, subscription_ids: &scratch.subscription_ids })
}

#[inline]
pub fn encode_ack(out: &mut Vec<u8>, kind: u8, id: u16) {
    out.extend_from_slice(&[kind, 2, (id >> 8) as u8, id as u8]);
}

#[inline]
fn put_varint(out: &mut Vec<u8>, mut number: usize) {
    while number > 0x7f {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn varint_len(number: usize) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

#[inline]
fn put_binary(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// Writes the properties of a message whose fields a builder has checked, and one more user property.
#[inline]
pub fn encode_properties(out: &mut Vec<u8>, message: &Message<'_>, extra: Option<(&[u8], &[u8])>) {
    if let Some(format) = message.payload_format {
        out.extend_from_slice(&[PAYLOAD_FORMAT, u8::from(format == PayloadFormat::Utf8)]);
    }
    if let Some(seconds) = message.expiry_seconds {
        out.push(MESSAGE_EXPIRY);
        out.extend_from_slice(&seconds.to_be_bytes());
    }
    let fields = [
        (CONTENT_TYPE, message.content_type),
        (RESPONSE_TOPIC, message.response_topic),
        (CORRELATION_DATA, message.correlation_data),
    ];
    for (property, field) in fields {
        if let Some(field) = field {
            out.push(property);
            put_binary(out, field);
        }
    }
    for (name, value) in message.pairs.map(|(name, value)| (name, value.unwrap_or_default())).chain(extra) {
        out.push(USER_PROPERTY);
        put_binary(out, name);
        put_binary(out, value);
    }
}

/// Writes a PUBLISH, with `properties` in MQTT 5, or answers with its size if that is over `limit`.
#[inline]
pub fn encode_publish(
    out: &mut Vec<u8>,
    message: &Message<'_>,
    properties: Option<&[u8]>,
    limit: usize,
) -> Result<(), usize> {
    let (payload, has_id) = (message.body.unwrap_or_default(), message.qos != QoS::AtMostOnce);
    let properties_len = properties.map_or(0, |properties| varint_len(properties.len()) + properties.len());
    let remaining = 2 + message.topic.len() + 2 * usize::from(has_id) + properties_len + payload.len();
    let size = 1 + varint_len(remaining) + remaining;
    if size > limit {
        return Err(size);
    }
    out.reserve(size);
    out.push(0x30 | u8::from(message.dup) << 3 | (message.qos as u8) << 1 | u8::from(message.retain));
    put_varint(out, remaining);
    put_binary(out, message.topic);
    if has_id {
        out.extend_from_slice(&message.packet_id.to_be_bytes());
    }
    if let Some(properties) = properties {
        put_varint(out, properties.len());
        out.extend_from_slice(properties);
    }
    out.extend_from_slice(payload);
    Ok(())
}

/// A failure reason code of MQTT 5 in words.
pub fn describe(reason: u8) -> String {
    let words = match reason {
        0x00 => "normal disconnection",
        0x81 => "malformed packet",
        0x82 => "protocol error",
        0x83 => "implementation specific error",
        0x84 => "unsupported protocol version",
        0x85 => "client id not valid",
        0x86 => "bad user name or password",
        0x87 => "not authorized",
        0x88 => "server unavailable",
        0x89 => "server busy",
        0x8a => "banned",
        0x8b => "server shutting down",
        0x8d => "keep-alive timeout",
        0x8e => "session taken over",
        0x8f => "topic filter invalid",
        0x90 => "topic name invalid",
        0x91 => "packet id in use",
        0x93 => "receive maximum exceeded",
        0x95 => "packet too large",
        0x96 => "message rate too high",
        0x97 => "quota exceeded",
        0x98 => "administrative action",
        0x99 => "payload format invalid",
        0x9a => "retain not supported",
        0x9b => "QoS not supported",
        0x9c => "use another server",
        0x9d => "server moved",
        0x9e => "shared subscriptions not supported",
        0x9f => "connection rate exceeded",
        0xa1 => "subscription ids not supported",
        0xa2 => "wildcard subscriptions not supported",
        _ => "unspecified error",
    };
    format!("{words} (code {reason:#04x})")
}

#[cfg(test)]
#[path = "packet_tests.rs"]
mod tests;

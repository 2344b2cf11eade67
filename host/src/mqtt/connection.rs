//! One network connection to the broker: the handshake, buffers and keep-alive.

use std::io;
use std::pin::Pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use mqferry_plugin_api::QoS;
use rumqttc::mqttbytes::v4;
use rumqttc::v5::mqttbytes::v5;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::dial::{Stream, dial, explain};
use super::packet::{self, Packet, Scratch};
use crate::config::{MqttBroker, Protocol};
use crate::delivery::Turn;

const KEEP_ALIVE_SECONDS: u16 = 30;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The read buffer starts small, and grows to this while reads fill it.
const READ_BYTES: usize = 256 << 10;

/// MQTT 3.1.1 does not say how many publishes a broker takes at once. This is Mosquitto's default.
const ASSUMED_WINDOW: usize = 20;

/// What the broker offers.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub protocol: Protocol,
    pub session_present: bool,
    pub window: usize,
    pub max_qos: QoS,
    pub max_packet_bytes: usize,
    pub retain: bool,
    pub wildcards: bool,
    pub subscription_ids: bool,
    pub shared_subscriptions: bool,
    pub session_expiry_seconds: Option<u32>,
    keep_alive: Duration,
}

/// Why a connection ended.
#[derive(Debug)]
pub enum Loss {
    Network(String),
    /// The broker sent DISCONNECT with this reason code.
    Told(u8),
}

impl From<io::Error> for Loss {
    fn from(error: io::Error) -> Self {
        Self::Network(error.to_string())
    }
}

impl From<packet::Malformed> for Loss {
    fn from(what: packet::Malformed) -> Self {
        Self::Network(format!("the broker sent a malformed packet: {what}"))
    }
}

pub struct Connection {
    stream: Box<dyn Stream>,
    pub grant: Grant,
    inbound: Vec<u8>,
    filled: usize,
    scratch: Scratch,
    /// Packets to write with the next `flush`.
    pub out: Vec<u8>,
    written: usize,
    heard_at: Instant,
    pinged_at: Instant,
    said_goodbye: bool,
}

enum Refusal {
    Version,
    /// It closed the connection with no answer, as some brokers do to a version that they do not know.
    Silence,
    Other(String),
}

impl Connection {
    pub async fn open(broker: &MqttBroker, client_id: &str, persistent: bool) -> Result<Self, String> {
        let with = async |protocol| {
            let timed =
                tokio::time::timeout(HANDSHAKE_TIMEOUT, Self::handshake(broker, client_id, persistent, protocol));
            timed.await.unwrap_or_else(|_| Err(Refusal::Other("it did not answer within 10 s".into())))
        };
        let mut result = with(broker.protocol.unwrap_or(Protocol::V5)).await;
        // Silence may also be a proxy whose broker was not up yet. Ask again before settling for less than MQTT 5.
        if broker.protocol.is_none() && matches!(result, Err(Refusal::Silence)) && with(Protocol::V311).await.is_ok() {
            result = with(Protocol::V5).await;
            if matches!(result, Err(Refusal::Silence)) {
                result = Err(Refusal::Version);
            }
        }
        if broker.protocol.is_none() && matches!(result, Err(Refusal::Version)) {
            result = with(Protocol::V311).await;
        }
        let cause = |refusal| match refusal {
            Refusal::Version => "it does not speak this version of MQTT".into(),
            Refusal::Silence => {
                "it closed the connection without an answer; is it an MQTT port, and does it want TLS?".into()
            }
            Refusal::Other(reason) => reason,
        };
        result.map_err(|refusal| explain(cause(refusal), broker))
    }

    async fn handshake(
        broker: &MqttBroker,
        client_id: &str,
        persistent: bool,
        protocol: Protocol,
    ) -> Result<Self, Refusal> {
        let mut stream = dial(broker).await.map_err(|error| Refusal::Other(error.to_string()))?;
        let broken = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => {
                Refusal::Silence
            }
            _ => Refusal::Other(error.to_string()),
        };
        stream.write_all(&connect_packet(broker, client_id, persistent, protocol)?).await.map_err(broken)?;
        stream.flush().await.map_err(broken)?;
        // Only the CONNACK is read, since a session's messages follow at once.
        let mut connack = vec![stream.read_u8().await.map_err(broken)?];
        let not_mqtt = || Refusal::Other("its answer is not MQTT".into());
        let (header, size) = loop {
            match packet::frame(&connack) {
                Ok(None) if connack[0] == 0x20 => connack.push(stream.read_u8().await.map_err(broken)?),
                Ok(Some((header, size))) if (header + 2..1 << 20).contains(&size) => break (header, size),
                _ => return Err(not_mqtt()),
            }
        };
        connack.resize(size, 0);
        stream.read_exact(&mut connack[header..]).await.map_err(broken)?;
        let mut grant = grant(&connack, header, protocol)?;
        grant.max_qos = grant.max_qos.min(broker.max_qos);
        let now = Instant::now();
        Ok(Self {
            stream,
            grant,
            inbound: vec![0; 8 << 10],
            filled: 0,
            scratch: Scratch::default(),
            out: Vec::new(),
            written: 0,
            heard_at: now,
            pinged_at: now,
            said_goodbye: false,
        })
    }

    /// Reads once. Answers how many bytes wait for [`Self::packets`], or 0 if none are new.
    pub fn read(&mut self, turn: &mut Turn) -> Result<usize, Loss> {
        let mut buffer = ReadBuf::new(&mut self.inbound[self.filled..]);
        if Pin::new(&mut self.stream).poll_read(&mut turn.context(), &mut buffer)?.is_pending() {
            return Ok(0);
        }
        if buffer.filled().is_empty() {
            return Err(Loss::Network("the broker closed the connection".into()));
        }
        self.filled += buffer.filled().len();
        self.heard_at = turn.now;
        turn.again = true;
        Ok(self.filled)
    }

    /// Hands each whole packet that was read to `handle`, with the buffer for answers.
    #[inline]
    pub fn packets(&mut self, mut handle: impl FnMut(Packet<'_>, &mut Vec<u8>)) -> Result<(), Loss> {
        let (mut at, mut needed) = (0, 0);
        while let Some((header, size)) = packet::frame(&self.inbound[at..self.filled])? {
            let Some(bytes) = self.inbound[..self.filled].get(at..at + size) else {
                needed = size;
                break;
            };
            match packet::decode(bytes[0], &bytes[header..], self.grant.protocol, &mut self.scratch)? {
                Packet::Disconnect { reason } => return Err(Loss::Told(reason)),
                packet => handle(packet, &mut self.out),
            }
            at += size;
        }
        let grown = self.inbound.len() << u8::from(self.filled == self.inbound.len());
        if at > 0 {
            self.inbound.copy_within(at..self.filled, 0);
            self.filled -= at;
        }
        // A large packet gets room as its bytes come, not on the word of its header.
        self.inbound.resize(grown.min(READ_BYTES.max(needed)), 0);
        self.inbound.shrink_to(4 * READ_BYTES);
        Ok(())
    }

    /// Pings, and notices a dead broker. Silence means nothing while we are not `reading`.
    pub fn keep_alive(&mut self, turn: &mut Turn, reading: bool) -> Result<(), Loss> {
        if turn.reached(self.pinged_at + self.grant.keep_alive / 2) {
            self.out.extend_from_slice(&packet::PING);
            self.pinged_at = turn.now;
            turn.wake_at(turn.now + self.grant.keep_alive / 2);
        }
        if !reading {
            self.heard_at = turn.now;
        } else if turn.reached(self.heard_at + self.grant.keep_alive * 3 / 2) {
            return Err(Loss::Network("the broker does not answer pings".into()));
        }
        Ok(())
    }

    /// Writes what the socket takes. Answers whether that was all.
    pub fn flush(&mut self, turn: &mut Turn) -> Result<bool, Loss> {
        while self.written < self.out.len() {
            match Pin::new(&mut self.stream).poll_write(&mut turn.context(), &self.out[self.written..])? {
                Poll::Ready(0) => return Err(io::Error::from(io::ErrorKind::WriteZero).into()),
                Poll::Ready(count) => self.written += count,
                Poll::Pending => return Ok(false),
            }
        }
        self.out.clear();
        self.out.shrink_to(4 * READ_BYTES);
        self.written = 0;
        Ok(Pin::new(&mut self.stream).poll_flush(&mut turn.context())?.is_ready())
    }

    /// Disconnects. It ends with an error when the broker has closed its side: closing ours first, with bytes unread,
    /// would reset the connection and could discard our last acknowledgements.
    pub fn say_goodbye(&mut self, turn: &mut Turn) -> Result<(), Loss> {
        if !std::mem::replace(&mut self.said_goodbye, true) {
            self.out.extend_from_slice(&packet::DISCONNECT);
        }
        if self.flush(turn)? {
            let _ = Pin::new(&mut self.stream).poll_shutdown(&mut turn.context());
        }
        self.filled = 0;
        self.read(turn).map(drop)
    }
}

fn connect_packet(
    broker: &MqttBroker,
    client_id: &str,
    persistent: bool,
    protocol: Protocol,
) -> Result<BytesMut, Refusal> {
    let password = broker.password.as_ref().map_or("", |password| &password.0);
    let username = broker.username.as_deref().or(broker.password.as_ref().map(|_| ""));
    let mut packet = BytesMut::new();
    let written = match protocol {
        Protocol::V311 => {
            let login = username.map(|username| v4::Login::new(username, password));
            let connect = v4::Connect::new(client_id);
            v4::Connect { keep_alive: KEEP_ALIVE_SECONDS, clean_session: !persistent, login, ..connect }
                .write(&mut packet)
                .map_err(|error| error.to_string())
        }
        Protocol::V5 => {
            // No Maximum Packet Size: a broker would silently discard what is larger.
            let properties = Some(v5::ConnectProperties {
                session_expiry_interval: persistent.then_some(broker.session_expiry_seconds),
                receive_maximum: Some(u16::MAX),
                ..v5::ConnectProperties::new()
            });
            let (keep_alive, client_id) = (KEEP_ALIVE_SECONDS, client_id.into());
            v5::Connect { keep_alive, client_id, clean_start: !persistent, properties }
                .write(&None, &username.map(|username| v5::Login::new(username, password)), &mut packet)
                .map_err(|error| error.to_string())
        }
    };
    written.map(|_| packet).map_err(Refusal::Other)
}

fn grant(connack: &[u8], header: usize, protocol: Protocol) -> Result<Grant, Refusal> {
    let reason = match connack[header + 1] {
        0 => 0,
        1 | 0x84 => return Err(Refusal::Version),
        // MQTT 3.1.1's codes, as MQTT 5 numbers them.
        code @ 2..=5 => [0x85, 0x88, 0x86, 0x87][usize::from(code - 2)],
        code => code,
    };
    if reason != 0 {
        return Err(Refusal::Other(format!("it refused the connection: {}", packet::describe(reason))));
    }
    let is_v5 = protocol == Protocol::V5;
    let properties = match is_v5.then(|| v5::Packet::read(&mut connack.into(), None)) {
        Some(Ok(v5::Packet::ConnAck(connack))) => connack.properties,
        Some(_) if connack.len() == 4 => return Err(Refusal::Version),
        Some(_) => return Err(Refusal::Other("it sent a malformed CONNACK".into())),
        None => None,
    };
    let properties = properties.as_ref();
    let offers = |feature: fn(&v5::ConnAckProperties) -> Option<u8>| properties.and_then(feature) != Some(0);
    let window = properties.and_then(|all| all.receive_max).unwrap_or(u16::MAX).max(1);
    let keep_alive = properties.and_then(|all| all.server_keep_alive).filter(|seconds| *seconds > 0);
    let max_packet_bytes = properties.and_then(|all| all.max_packet_size).unwrap_or(u32::MAX) as usize;
    Ok(Grant {
        protocol,
        session_present: connack[header] & 1 == 1,
        window: if is_v5 { window.into() } else { ASSUMED_WINDOW },
        max_qos: properties.and_then(|all| QoS::from_level(all.max_qos?)).unwrap_or(QoS::ExactlyOnce),
        max_packet_bytes: max_packet_bytes.min(packet::LARGEST_PACKET),
        retain: offers(|all| all.retain_available),
        wildcards: offers(|all| all.wildcard_subscription_available),
        subscription_ids: is_v5 && offers(|all| all.subscription_identifiers_available),
        shared_subscriptions: offers(|all| all.shared_subscription_available),
        session_expiry_seconds: properties.and_then(|all| all.session_expiry_interval),
        keep_alive: Duration::from_secs(keep_alive.unwrap_or(KEEP_ALIVE_SECONDS).into()),
    })
}

/// Makes the broker forget a session, with its subscriptions and queue.
pub async fn end_session(broker: &MqttBroker, client_id: &str) -> Result<(), String> {
    let mut connection = Connection::open(broker, client_id, false).await?;
    // The clean start has done the work.
    let _ = connection.stream.write_all(&packet::DISCONNECT).await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(3000))]
        #[test]
        fn any_connack_is_refused_or_gives_a_usable_grant(properties in prop::collection::vec(0..44u8, 0..20), excess in 0..3u8) {
            let len = properties.len() as u8;
            let connack = [&[0x20, 3 + len, 0, 0, len + excess], &properties[..]].concat();
            if let Ok(grant) = grant(&connack, 2, Protocol::V5) {
                prop_assert!(grant.window > 0 && !grant.keep_alive.is_zero());
            }
        }
    }
}

//! Receives a route's messages on one persistent session.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mqferry_plugin_api::QoS;
use mqferry_plugin_api::batch::{Batch, Message};

use super::LoopGuard;
use super::connection::Loss;
use super::link::Link;
use super::packet::{self, Packet};
use super::subscriptions::Subscriptions;
use crate::config::{MqttBroker, MqttSource, Protocol};
use crate::delivery::Turn;
use crate::delivery::ports::{Feed, Health, Stop};

/// After leaving its subscriptions, the session counts as empty once the broker has sent nothing for this long.
const QUIET: Duration = Duration::from_millis(500);

/// An acknowledgement that the broker waits for.
struct Owed {
    packet_id: u16,
    qos: QoS,
    /// The message went to the route. If not, it only waits for its turn.
    passed_on: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Intake {
    Open,
    /// It has unsubscribed, and takes what the broker still has for it. The time is that of the last activity.
    Emptying(Option<Instant>),
    /// It need not be read any more.
    Shut,
}

pub struct Subscriber {
    link: Link,
    subscriptions: Subscriptions,
    /// `None` if the route accepts the bridge's own messages.
    guard: Option<LoopGuard>,
    owed: VecDeque<Owed>,
    /// Messages of earlier connections that the route has not finished. Their acknowledgements died with those.
    orphans: usize,
    intake: Intake,
    session_expiry_seconds: u32,
    bytes_per_message: usize,
    mark: Vec<u8>,
}

impl Subscriber {
    pub fn new(
        broker: Arc<MqttBroker>,
        client_id: String,
        (route, source): (&str, &MqttSource),
        guard: &LoopGuard,
        session_file: PathBuf,
    ) -> io::Result<Self> {
        // A group for each route, or two routes with one filter would split its messages.
        let group = broker.shared_group.as_ref().map(|group| format!("{group}-{route}"));
        Ok(Self {
            subscriptions: Subscriptions::open(session_file, &client_id, &source.filters, group)?,
            session_expiry_seconds: broker.session_expiry_seconds,
            link: Link::new(broker, client_id, true),
            guard: (!source.accept_own_messages).then(|| guard.clone()),
            owed: VecDeque::new(),
            orphans: 0,
            intake: Intake::Open,
            bytes_per_message: 256,
            mark: Vec::new(),
        })
    }

    fn exchange(&mut self, turn: &mut Turn, read: bool, batch: &mut Batch) -> Result<(), Loss> {
        let is_new = self.link.connect(turn);
        let Some(connection) = self.link.connection() else { return Ok(()) };
        let grant = connection.grant;
        if is_new {
            self.subscriptions.connected(&grant, &mut connection.out, turn);
            if let Some(seconds) = grant.session_expiry_seconds.filter(|seconds| *seconds < self.session_expiry_seconds)
            {
                tracing::warn!("the MQTT broker keeps our session for only {seconds} s after a disconnect");
            }
        }
        // Acknowledgements go first: with a small window, nothing more comes until they are there.
        connection.flush(turn)?;
        let bytes = if read { connection.read(turn)? } else { 0 };
        if bytes > 0 {
            let (now, timestamp) = (turn.now, Some(turn.epoch_millis));
            connection.packets(|packet, out| match packet {
                Packet::Publish { message, subscription_ids } => {
                    // In MQTT 3.1.1 the flag marks what subscribing brought up, which crossed when it was published.
                    let passed_on = !(message.retain && grant.protocol == Protocol::V311
                        || self.subscriptions.is_copy(message.topic, subscription_ids)
                        || self.guard.as_ref().is_some_and(|guard| guard.is_own(&message, &mut self.mark)));
                    if passed_on {
                        if batch.is_empty() {
                            *batch = Batch::with_capacity(bytes / self.bytes_per_message + 1, bytes);
                        }
                        batch.push(&Message { timestamp, ..message });
                    }
                    if passed_on || message.qos != QoS::AtMostOnce {
                        self.owed.push_back(Owed { packet_id: message.packet_id, qos: message.qos, passed_on });
                    }
                }
                Packet::Ack { kind: packet::PUBREL, id, .. } => packet::encode_ack(out, packet::PUBCOMP, id),
                Packet::SubAck { id, codes } => self.subscriptions.subscribed(id, *codes.first().unwrap_or(&0x80), now),
                Packet::UnsubAck { id } => self.subscriptions.unsubscribed(id),
                _ => {}
            })?;
            if !batch.is_empty() {
                self.bytes_per_message = (bytes / batch.len() * 15 / 16).max(1);
            }
        }
        self.subscriptions.poll(&grant, &mut connection.out, turn);
        connection.keep_alive(turn, read)?;
        if let Intake::Emptying(last) = &mut self.intake {
            let is_active = bytes > 0 || !read || !self.owed.is_empty() || !self.subscriptions.has_left();
            let last = *last.insert(last.filter(|_| !is_active).unwrap_or(turn.now));
            if turn.reached(last + QUIET) {
                self.intake = Intake::Shut;
            }
        }
        self.acknowledge(0);
        self.link.connection().map_or(Ok(()), |connection| connection.flush(turn).map(drop))
    }
}

impl Feed for Subscriber {
    fn poll(&mut self, turn: &mut Turn, read: bool) -> Option<Batch> {
        let mut batch = Batch::default();
        if self.intake == Intake::Emptying(None) {
            self.subscriptions.leave(turn.now);
        }
        if let Err(loss) = self.exchange(turn, read, &mut batch) {
            self.link.lose(&loss, turn);
            self.orphans += self.owed.drain(..).filter(|owed| owed.passed_on).count();
        }
        (!batch.is_empty()).then_some(batch)
    }

    fn acknowledge(&mut self, count: usize) {
        let mut count_left = count.saturating_sub(self.orphans);
        self.orphans = self.orphans.saturating_sub(count);
        let Some(connection) = self.link.connection() else { return };
        while let Some(owed) = self.owed.pop_front_if(|owed| !owed.passed_on || count_left > 0) {
            count_left -= usize::from(owed.passed_on);
            match owed.qos {
                QoS::AtMostOnce => {}
                QoS::AtLeastOnce => packet::encode_ack(&mut connection.out, packet::PUBACK, owed.packet_id),
                QoS::ExactlyOnce => packet::encode_ack(&mut connection.out, packet::PUBREC, owed.packet_id),
            }
        }
    }

    fn stop(&mut self, stop: Stop) {
        let leaves =
            stop == Stop::Retire || stop == Stop::Shutdown && self.subscriptions.is_shared() && self.link.is_up();
        self.intake = if leaves { Intake::Emptying(None) } else { Intake::Shut };
    }

    fn is_drained(&self) -> bool {
        self.intake == Intake::Shut
    }

    fn close(&mut self, turn: &mut Turn) -> bool {
        self.link.close(turn)
    }

    fn report(&self, health: &mut Health) {
        health.mqtt_connected = Some(self.link.is_up());
        if self.link.is_up() {
            health.unready.extend(self.subscriptions.refusals().cloned());
        }
        health.unready.extend(self.link.trouble.clone());
        if health.unready.is_empty() && (!self.link.is_up() || self.subscriptions.is_asking()) {
            health.starting = true;
            health.unready.push("subscribing at the MQTT broker".into());
        }
    }
}

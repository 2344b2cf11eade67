//! Publishes a route's outputs. Sessions are clean: after a reconnect the outbox sends again what had no answer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mqferry_plugin_api::QoS;
use slab::Slab;
use tokio::sync::watch;

use super::connection::{Connection, Loss};
use super::link::Link;
use super::loops::{LoopGuard, ORIGIN};
use super::packet::{self, Packet};
use crate::config::{MqttBroker, MqttSink, Protocol};
use crate::delivery::ports::{Health, Sink, Verdict};
use crate::delivery::{Parcel, Policy, Turn, lane_of};

/// A window below this is bound by round trips, so more connections are opened, unless the config says how many.
const SMALL_WINDOW: usize = 256;
const AUTOMATIC_CONNECTIONS: usize = 4;
const WIDENING_PATIENCE: Duration = Duration::from_secs(1);

const WRITE_BYTES: usize = 256 << 10;

/// Reason codes that blame a publish itself: malformed, protocol error, topic, size, payload format.
const BLAMES_MESSAGE: [u8; 5] = [0x81, 0x82, 0x90, 0x95, 0x99];
const NOT_AUTHORIZED: u8 = 0x87;

type Verdicts = Vec<(Parcel, Verdict)>;

/// One connection and the outputs that are tied to it.
struct Channel {
    link: Link,
    queued: VecDeque<Parcel>,
    /// By packet id, less one.
    unanswered: Slab<Parcel>,
    /// At QoS 0, and not written yet.
    unwritten: Vec<Parcel>,
    /// How many publishes go one at a time, to find the one for which the broker disconnects.
    suspects: usize,
}

enum Width {
    Undecided,
    /// Further connections have until then to come up. Those that do not are dropped.
    Widening(Instant),
    Fixed,
}

/// Spaces publishes evenly.
struct Pace {
    interval: Duration,
    next: Option<Instant>,
}

/// Turns outputs into packets.
struct Encoder {
    guard: watch::Receiver<Arc<LoopGuard>>,
    policy: Policy,
    pace: Option<Pace>,
    properties: Vec<u8>,
    mark: Vec<u8>,
}

pub struct Publisher {
    broker: Arc<MqttBroker>,
    channels: Vec<Channel>,
    width: Width,
    encoder: Encoder,
    verdicts: Verdicts,
}

impl Publisher {
    /// `own_client_id` says that the config names the client id, which the broker's access rules may depend on.
    pub fn new(
        broker: Arc<MqttBroker>,
        (client_id, own_client_id): (String, bool),
        sink: &MqttSink,
        policy: Policy,
        guard: watch::Receiver<Arc<LoopGuard>>,
    ) -> Self {
        let is_automatic = sink.connections.is_none() && !own_client_id && sink.max_rate.is_none();
        let pace = sink.max_rate.map(|rate| Pace { interval: Duration::from_secs(1) / rate.max(1), next: None });
        let mut publisher = Self {
            channels: vec![Channel::new(&broker, client_id)],
            broker,
            width: if is_automatic { Width::Undecided } else { Width::Fixed },
            encoder: Encoder { guard, policy, pace, properties: Vec::new(), mark: Vec::new() },
            verdicts: Vec::new(),
        };
        publisher.widen(sink.connections.unwrap_or(1));
        publisher
    }

    fn widen(&mut self, connections: usize) {
        // No route's id holds a dot, so these cannot take over another route's session.
        for number in 2..=connections {
            self.channels.push(Channel::new(&self.broker, format!("{}.{number}", self.channels[0].link.client_id)));
        }
    }

    /// A lane never changes its connection, so the number is settled before anything is sent.
    fn decide_width(&mut self, turn: &mut Turn) {
        if let (Width::Undecided, Some(connection)) = (&self.width, self.channels[0].link.connection()) {
            let connections = if connection.grant.window < SMALL_WINDOW { AUTOMATIC_CONNECTIONS } else { 1 };
            self.widen(connections);
            self.width = Width::Widening(turn.now + WIDENING_PATIENCE);
            turn.again = true;
        }
        if let Width::Widening(deadline) = self.width
            && (self.channels.iter().all(|channel| channel.link.is_up()) || turn.reached(deadline))
        {
            let further: Vec<_> = self.channels.drain(1..).filter(|channel| channel.link.is_up()).collect();
            self.channels.extend(further);
            self.width = Width::Fixed;
            for parcel in std::mem::take(&mut self.channels[0].queued) {
                self.send(parcel, turn);
            }
        }
    }
}

impl Channel {
    fn new(broker: &Arc<MqttBroker>, client_id: String) -> Self {
        let link = Link::new(broker.clone(), client_id, false);
        Self { link, queued: VecDeque::new(), unanswered: Slab::new(), unwritten: Vec::new(), suspects: 0 }
    }

    fn receive(&mut self, turn: &mut Turn, verdicts: &mut Verdicts) -> Result<(), Loss> {
        self.link.connect(turn);
        let Some(connection) = self.link.connection() else { return Ok(()) };
        if connection.read(turn)? > 0 {
            connection.packets(|packet, out| {
                let Packet::Ack { kind, id, reason } = packet else { return };
                if kind == packet::PUBREC && reason < 0x80 {
                    // Some brokers pass the message on only at PUBREL, so it counts as delivered at PUBCOMP.
                    return packet::encode_ack(out, packet::PUBREL, id);
                }
                let Some(parcel) = self.unanswered.try_remove(usize::from(id - 1)) else { return };
                self.suspects = self.suspects.saturating_sub(1);
                if reason < 0x80 {
                    return verdicts.push((parcel, Verdict::Delivered));
                }
                let verdict = refusal(&parcel, reason);
                if !matches!(verdict, Verdict::Rejected(_)) {
                    give_back_lane(&mut self.queued, parcel.queue, verdicts);
                }
                verdicts.push((parcel, verdict));
            })?;
        }
        connection.keep_alive(turn, true)
    }

    fn transmit(&mut self, encoder: &mut Encoder, turn: &mut Turn, verdicts: &mut Verdicts) -> Result<(), Loss> {
        let Some(connection) = self.link.connection() else { return Ok(()) };
        let window = if self.suspects > 0 { 1 } else { connection.grant.window };
        let guard = encoder.guard.borrow().clone();
        loop {
            while connection.out.len() < WRITE_BYTES
                && self.unanswered.len() < window
                && let Some(parcel) =
                    self.queued.pop_front_if(|_| encoder.pace.as_mut().is_none_or(|pace| pace.allows(turn)))
            {
                let packet_id = self.unanswered.vacant_key() as u16 + 1;
                match encoder.encode(&parcel, packet_id, &guard, connection, turn) {
                    Ok(QoS::AtMostOnce) => self.unwritten.push(parcel),
                    Ok(_) => drop(self.unanswered.insert(parcel)),
                    Err(verdict) => verdicts.push((parcel, verdict)),
                }
            }
            let was_full = connection.out.len() >= WRITE_BYTES;
            if !connection.flush(turn)? {
                return Ok(());
            }
            verdicts.extend(self.unwritten.drain(..).map(|parcel| (parcel, Verdict::Delivered)));
            if !was_full {
                return Ok(());
            }
        }
    }

    fn lose(&mut self, loss: &Loss, turn: &mut Turn, verdicts: &mut Verdicts) {
        let mut unanswered: Vec<_> = self.unanswered.drain().collect();
        if let Loss::Told(reason) = *loss
            && (BLAMES_MESSAGE.contains(&reason) || reason == NOT_AUTHORIZED)
        {
            self.link.forgive();
            if let (1.., [parcel]) = (self.suspects, &unanswered[..]) {
                let verdict = refusal(parcel, reason);
                verdicts.extend(unanswered.pop().map(|parcel| (parcel, verdict)));
            }
            self.suspects = self.suspects.max(unanswered.len());
        }
        self.link.lose(loss, turn);
        let unsettled = unanswered.into_iter().chain(self.unwritten.drain(..)).chain(self.queued.drain(..));
        verdicts.extend(unsettled.map(|parcel| (parcel, Verdict::Interrupted)));
    }
}

fn refusal(parcel: &Parcel, reason: u8) -> Verdict {
    let topic = String::from_utf8_lossy(parcel.message().topic).into_owned();
    let text = format!("the MQTT broker refused a publish to {topic:?}: {}", packet::describe(reason)).into();
    match reason {
        NOT_AUTHORIZED => Verdict::Unavailable(text),
        _ if BLAMES_MESSAGE.contains(&reason) => Verdict::Rejected(text),
        _ => Verdict::Busy(text),
    }
}

/// Keeps a lane's queued outputs from overtaking one that is to be sent again.
fn give_back_lane(queued: &mut VecDeque<Parcel>, lane: u64, verdicts: &mut Verdicts) {
    if queued.iter().any(|parcel| parcel.queue == lane) {
        for parcel in std::mem::take(queued) {
            if parcel.queue == lane { verdicts.push((parcel, Verdict::Interrupted)) } else { queued.push_back(parcel) }
        }
    }
}

impl Pace {
    fn allows(&mut self, turn: &mut Turn) -> bool {
        // Timers fire late, so a little lost time may be made up.
        let next = self.next.unwrap_or(turn.now).max(turn.now - Duration::from_millis(5));
        let allowed = turn.reached(next);
        self.next = Some(if allowed { next + self.interval } else { next });
        allowed
    }
}

impl Encoder {
    /// Writes the packet, and answers with the QoS that it has.
    #[inline]
    fn encode(
        &mut self,
        parcel: &Parcel,
        packet_id: u16,
        guard: &LoopGuard,
        connection: &mut Connection,
        turn: &Turn,
    ) -> Result<QoS, Verdict> {
        let (mut message, grant) = (parcel.message(), &connection.grant);
        let reject = |reason: String| Err(Verdict::Rejected(reason.into()));
        if parcel.entry().is_withdrawn() {
            return Err(Verdict::Interrupted);
        }
        if self.policy.max_age.is_some()
            && let Some(reason) = self.policy.staleness(&parcel.input(), turn.epoch_millis)
        {
            return reject(reason);
        }
        if let Some(interval) = &mut message.expiry_seconds {
            let waited = (turn.now - parcel.entry().taken_at).as_secs();
            if waited >= u64::from(*interval) {
                return reject(format!(
                    "it expired: it waited {waited} s, and its message expiry interval was {interval} s"
                ));
            }
            *interval -= waited as u32;
        }
        if message.retain && !grant.retain {
            tracing::warn!("the MQTT broker keeps no retained messages, so they are published without the flag");
        }
        (message.qos, message.retain) = (message.qos.min(grant.max_qos), message.retain && grant.retain);
        message.packet_id = packet_id;
        let mark =
            guard.would_return(message.topic).then(|| (ORIGIN.as_bytes(), guard.mark(message.topic, &mut self.mark)));
        self.properties.clear();
        let properties = match grant.protocol {
            Protocol::V5 => {
                packet::encode_properties(&mut self.properties, &message, mark);
                Some(&self.properties[..])
            }
            Protocol::V311 if mark.is_some() => {
                return reject(format!(
                    "a publish to {:?} would loop back into Kafka: it matches one of the bridge's filters, and MQTT 3.1.1 \
                     cannot carry the {ORIGIN} mark",
                    String::from_utf8_lossy(message.topic)
                ));
            }
            Protocol::V311 => None,
        };
        match packet::encode_publish(&mut connection.out, &message, properties, grant.max_packet_bytes) {
            Ok(()) => Ok(message.qos),
            Err(size) => reject(format!(
                "the packet is too large: it has {size} bytes, and the MQTT broker's maximum is {}",
                grant.max_packet_bytes
            )),
        }
    }
}

impl Sink for Publisher {
    fn queue_of(&self, parcel: &Parcel) -> u64 {
        lane_of(&parcel.input())
    }

    fn send(&mut self, parcel: Parcel, _turn: &mut Turn) -> Option<(Parcel, Verdict)> {
        let is_wide = self.channels.len() > 1 && matches!(self.width, Width::Fixed);
        let channel = if is_wide { (parcel.queue % self.channels.len() as u64) as usize } else { 0 };
        self.channels[channel].queued.push_back(parcel);
        None
    }

    fn poll(&mut self, turn: &mut Turn, verdicts: &mut Verdicts) {
        verdicts.append(&mut self.verdicts);
        for channel in &mut self.channels {
            if let Err(loss) = channel.receive(turn, verdicts) {
                channel.lose(&loss, turn, verdicts);
            }
        }
        self.decide_width(turn);
    }

    fn flush(&mut self, turn: &mut Turn) {
        if !matches!(self.width, Width::Fixed) {
            return;
        }
        for channel in &mut self.channels {
            if let Err(loss) = channel.transmit(&mut self.encoder, turn, &mut self.verdicts) {
                channel.lose(&loss, turn, &mut self.verdicts);
            }
        }
        turn.again |= !self.verdicts.is_empty();
    }

    fn recall(&mut self) {
        let queued = self.channels.iter_mut().flat_map(|channel| channel.queued.drain(..));
        self.verdicts.extend(queued.map(|parcel| (parcel, Verdict::Interrupted)));
    }

    fn close(&mut self, turn: &mut Turn) -> bool {
        self.channels.iter_mut().map(|channel| channel.link.close(turn)).filter(|is_closed| !is_closed).count() == 0
    }

    fn report(&self, health: &mut Health) {
        health.mqtt_connected = Some(self.channels.iter().all(|channel| channel.link.is_up()));
        health.waiting.extend(self.channels.iter().find_map(|channel| channel.link.trouble.clone()));
    }
}

//! Tries the broker for `check --connect`, in a clean session of its own, so that it takes nothing from a route.

use std::task::Poll;
use std::time::{Duration, Instant};

use super::connection::{Connection, Loss};
use super::packet::{self, Packet};
use super::subscriptions::subscribe_packet;
use crate::config::MqttBroker;
use crate::delivery::Turn;

const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Probe(Connection);

impl Probe {
    pub async fn connect(broker: &MqttBroker) -> Result<Self, String> {
        let client_id = format!("mqferry-check-{:08x}", fastrand::u32(..));
        let connection = Connection::open(broker, &client_id, false).await.map_err(|cause| explain(cause, broker))?;
        if broker.shared_group.is_some() && !connection.grant.shared_subscriptions {
            return Err("it has no shared subscriptions; remove <shared-group>".into());
        }
        Ok(Self(connection))
    }

    /// Never with `$share/`, which would take messages from the group.
    pub async fn subscribe(&mut self, packet_id: u16, filter: &str) -> Result<(), String> {
        let request = subscribe_packet(packet_id, filter, None, &self.0.grant);
        self.0.out.extend(request);
        let mut code = None;
        let answer = self.drive(|connection, turn| {
            connection.flush(turn)?;
            connection.read(turn)?;
            connection.packets(|packet, _| match packet {
                Packet::SubAck { id, codes } if id == packet_id => code = codes.first().copied(),
                Packet::Disconnect { reason } => code = Some(reason.max(0x80)),
                _ => {}
            })?;
            Ok(code)
        });
        match answer.await? {
            ..0x80 => Ok(()),
            code => Err(format!("the broker refused it: {}; let this user subscribe to it", packet::describe(code))),
        }
    }

    pub async fn close(mut self) {
        let _closed = self.drive(|connection, turn| connection.say_goodbye(turn).map(|()| None::<()>)).await;
    }

    /// Gives `step` turns until it has an answer.
    async fn drive<T>(
        &mut self,
        mut step: impl FnMut(&mut Connection, &mut Turn) -> Result<Option<T>, Loss>,
    ) -> Result<T, String> {
        let turns = std::future::poll_fn(|context| {
            let mut turn = Turn::new(Instant::now(), 0, context.waker());
            let answer = step(&mut self.0, &mut turn).transpose();
            if turn.again {
                context.waker().wake_by_ref();
            }
            answer.map_or(Poll::Pending, Poll::Ready)
        });
        match tokio::time::timeout(TIMEOUT, turns).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(Loss::Network(cause))) => Err(cause),
            Ok(Err(Loss::Told(code))) => Err(format!("the broker disconnected: {}", packet::describe(code))),
            Err(_) => Err("the broker never answered; some ignore a QoS that they lack, which <max-qos> cures".into()),
        }
    }
}

fn explain(cause: String, broker: &MqttBroker) -> String {
    const ADVICE: [(&str, &str); 4] = [
        ("Connection refused", "nothing listens there; start the broker, or correct <url>"),
        ("lookup address", "the name is not known; correct <url>"),
        ("user name or password", "check <username> and <password>"),
        ("not authorized", "check <username> and <password>, and that client ids may start with mqferry-"),
    ];
    const HANG_UPS: [&str; 3] = ["alert", "EOF", "closed the connection"];
    match ADVICE.iter().find(|(sign, _)| cause.contains(sign)) {
        Some((_, advice)) => format!("{advice} ({cause})"),
        // In TLS 1.3 a client is refused only after its handshake, and the alert is often lost in the reset.
        None if broker.address.tls
            && HANG_UPS.iter().any(|sign| cause.contains(sign))
            && !cause.contains("<keystore>") =>
        {
            format!("the broker hung up; check whether it wants a client certificate in <keystore> ({cause})")
        }
        _ => cause,
    }
}

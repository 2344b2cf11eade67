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
        let connection = Connection::open(broker, &client_id, false).await?;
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

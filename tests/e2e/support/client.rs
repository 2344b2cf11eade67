//! An MQTT 5 client that shares no logic with the bridge's: rumqttc's own event loop.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

pub use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{Filter, Packet};
pub use rumqttc::v5::mqttbytes::v5::{Publish as Message, PublishProperties as Properties};
use rumqttc::v5::{Event, MqttOptions};

use super::{Inbox, Received, STREAMS, eventually};

impl Received for Message {
    fn body(&self) -> &[u8] {
        &self.payload
    }

    fn property(&self, name: &str) -> Option<String> {
        self.properties.as_ref()?.user_properties.iter().find(|pair| pair.0 == name).map(|pair| pair.1.clone())
    }
}

pub fn user_properties(pairs: &[(&str, &str)]) -> Properties {
    let user_properties = pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    Properties { user_properties, ..Properties::default() }
}

/// It has a persistent session, and reconnects. What it receives is in the [`Inbox`] that it derefs to.
pub struct Client {
    client: rumqttc::v5::Client,
    inbox: Inbox<Message>,
    /// Requests that the broker has yet to answer.
    open: Arc<AtomicU64>,
}

impl Client {
    pub fn connect(port: u16) -> Self {
        Self::connect_as(&format!("test-{:x}", fastrand::u64(..)), port)
    }

    pub fn connect_as(id: &str, port: u16) -> Self {
        let mut options = MqttOptions::new(id, "127.0.0.1", port);
        let mut network = options.network_options();
        network.set_tcp_nodelay(true);
        options.set_network_options(network).set_clean_start(false).set_session_expiry_interval(Some(3600));
        options.set_max_packet_size(Some(64 << 20)).set_receive_maximum(Some(1000));
        options.set_outgoing_inflight_upper_limit(1000);
        let (client, mut connection) = rumqttc::v5::Client::new(options, 1000);
        let (inbox, open) = (Inbox::default(), Arc::new(AtomicU64::new(0)));
        let this = Self { client, inbox: inbox.clone(), open: open.clone() };
        std::thread::spawn(move || {
            for event in connection.iter() {
                match event {
                    _ if Arc::strong_count(&open) == 1 => break,
                    Ok(Event::Incoming(Packet::Publish(message))) => inbox.arrived().push(message),
                    Ok(Event::Incoming(Packet::PubAck(_) | Packet::PubComp(_) | Packet::SubAck(_))) => {
                        open.fetch_sub(1, SeqCst);
                    }
                    Ok(_) => {}
                    Err(_) => std::thread::sleep(Duration::from_millis(200)),
                }
            }
        });
        this
    }

    /// At QoS 2 and with the retain flag as published, so that a test sees what the publisher set.
    #[track_caller]
    pub fn subscribe(&self, filter: &str) {
        self.open.fetch_add(1, SeqCst);
        self.client
            .subscribe_many([Filter { preserve_retain: true, ..Filter::new(filter, QoS::ExactlyOnce) }])
            .unwrap();
        self.flush();
    }

    /// Queues a publish.
    pub fn send(&self, topic: &str, payload: impl AsRef<[u8]>, qos: QoS, retain: bool, properties: Properties) {
        self.open.fetch_add(u64::from(qos != QoS::AtMostOnce), SeqCst);
        self.client.publish_with_properties(topic, qos, retain, payload.as_ref().to_vec(), properties).unwrap();
    }

    /// Waits until the broker has acknowledged everything.
    #[track_caller]
    pub fn flush(&self) {
        eventually("the MQTT broker has answered the test's client", || self.open.load(SeqCst) == 0);
    }

    /// At QoS 1; returns once the broker has it.
    #[track_caller]
    pub fn publish(&self, topic: &str, payload: impl AsRef<[u8]>) {
        self.publish_with(topic, payload, Properties::default());
    }

    #[track_caller]
    pub fn publish_with(&self, topic: &str, payload: impl AsRef<[u8]>, properties: Properties) {
        self.send(topic, payload, QoS::AtLeastOnce, false, properties);
        self.flush();
    }

    /// Publishes each number to `<prefix>/<stream>`.
    #[track_caller]
    pub fn publish_numbers(&self, prefix: &str, numbers: Range<u64>) {
        self.publish_padded(prefix, numbers, 0);
    }

    /// Like [`publish_numbers`](Self::publish_numbers), with that many spaces after each.
    #[track_caller]
    pub fn publish_padded(&self, prefix: &str, numbers: Range<u64>, padding: usize) {
        let padding = " ".repeat(padding);
        for number in numbers {
            let (topic, payload) = (format!("{prefix}/{}", number % STREAMS), format!("{number}{padding}"));
            self.send(&topic, payload, QoS::AtLeastOnce, false, Properties::default());
        }
        self.flush();
    }
}

impl Deref for Client {
    type Target = Inbox<Message>;

    fn deref(&self) -> &Self::Target {
        &self.inbox
    }
}

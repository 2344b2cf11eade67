//! An MQTT 5 broker whose every packet the test writes.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use rumqttc::v5::mqttbytes::Error;
use rumqttc::v5::mqttbytes::v5::{
    ConnAck, ConnAckProperties, Connect, ConnectReturnCode, Filter, Packet, PubAck, PubAckReason, SubAck, Subscribe,
    SubscribeReasonCode,
};

use super::{Bridge, Config, DEADLINE, Kafka, Message, Properties, QoS, Route, eventually, eventually_some};

pub struct ScriptedBroker {
    listener: TcpListener,
    /// What each CONNACK says.
    pub offers: ConnAckProperties,
    pub session_present: bool,
}

impl ScriptedBroker {
    /// It offers everything, and knows no session.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let offers = ConnAckProperties {
            session_expiry_interval: None,
            receive_max: Some(u16::MAX),
            max_qos: None,
            retain_available: None,
            max_packet_size: None,
            assigned_client_identifier: None,
            topic_alias_max: None,
            reason_string: None,
            user_properties: Vec::new(),
            wildcard_subscription_available: None,
            subscription_identifiers_available: None,
            shared_subscription_available: None,
            server_keep_alive: None,
            response_information: None,
            server_reference: None,
            authentication_method: None,
            authentication_data: None,
        };
        Self { listener, offers, session_present: false }
    }

    pub fn port(&self) -> u16 {
        self.listener.local_addr().unwrap().port()
    }

    pub fn config(&self, kafka: &Kafka, routes: &[Route]) -> Config {
        Config::new(self.port(), kafka, routes)
    }

    /// Starts a bridge with one route, grants that many filters, and waits until the bridge is ready.
    #[track_caller]
    pub fn serve(&self, config: &Config, filters: usize) -> (Bridge, Connection) {
        let bridge = Bridge::start(config);
        let mut connection = self.accept();
        connection.grant(filters);
        bridge.wait_until_ready();
        (bridge, connection)
    }

    /// Waits for the next client, and lets it in.
    #[track_caller]
    pub fn accept(&self) -> Connection {
        let (socket, _) = eventually_some("the bridge connects", || self.listener.accept().ok());
        socket.set_nonblocking(false).unwrap();
        socket.set_nodelay(true).unwrap();
        let connect = Connect { keep_alive: 0, client_id: String::new(), clean_start: true, properties: None };
        let mut connection = Connection { socket, buffer: BytesMut::new(), connect, pings: 0, closed: false };
        let Packet::Connect(connect, ..) = connection.next() else { panic!("the first packet is no CONNECT") };
        let session_present = self.session_present && !connect.clean_start;
        let properties = Some(self.offers.clone());
        connection.send(Packet::ConnAck(ConnAck { session_present, code: ConnectReturnCode::Success, properties }));
        Connection { connect, ..connection }
    }
}

/// Pings are answered while the test reads. Dropping it closes the socket.
pub struct Connection {
    socket: TcpStream,
    buffer: BytesMut,
    pub connect: Connect,
    pub pings: usize,
    pub closed: bool,
}

impl Connection {
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    pub fn send(&mut self, packet: Packet) {
        let mut bytes = BytesMut::new();
        packet.write(&mut bytes, None).unwrap();
        self.send_bytes(&bytes);
    }

    /// The next packet but a ping, unless the time passes or the client hangs up.
    pub fn next_within(&mut self, time: Duration) -> Option<Packet> {
        let (end, mut chunk) = (Instant::now() + time, [0; 1 << 14]);
        loop {
            // rumqttc does not read the short form of DISCONNECT.
            if self.buffer.starts_with(&[0xe0, 0]) {
                self.closed = true;
                return None;
            }
            match Packet::read(&mut self.buffer, None) {
                Ok(Packet::PingReq(_)) => {
                    self.pings += 1;
                    let _ = self.socket.write_all(&[0xd0, 0]);
                }
                Ok(Packet::Disconnect(_)) => self.closed = true,
                Ok(packet) => return Some(packet),
                Err(Error::InsufficientBytes(_)) if self.closed => return None,
                Err(Error::InsufficientBytes(_)) => {
                    self.socket.set_read_timeout(Some(end.checked_duration_since(Instant::now())?)).ok()?;
                    match self.socket.read(&mut chunk) {
                        Ok(length @ 1..) => self.buffer.extend_from_slice(&chunk[..length]),
                        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                        _ => self.closed = true,
                    }
                }
                Err(error) => panic!("the bridge sent a malformed packet: {error}"),
            }
        }
    }

    #[track_caller]
    pub fn next(&mut self) -> Packet {
        let Some(packet) = self.next_within(DEADLINE) else { panic!("no packet came; closed: {}", self.closed) };
        packet
    }

    /// Nothing but pings comes for this long, and the connection stays up.
    #[track_caller]
    pub fn expect_silence(&mut self, seconds: f64) {
        assert_eq!(self.next_within(Duration::from_secs_f64(seconds)), None);
        assert!(!self.closed, "the bridge hung up");
    }

    /// Nothing else comes before it.
    #[track_caller]
    pub fn wait_for_ping(&mut self) {
        let before = self.pings;
        eventually("the bridge pings", || {
            self.expect_silence(0.05);
            self.pings > before
        });
    }

    pub fn hang_up(&mut self) {
        self.socket.shutdown(Shutdown::Both).unwrap();
    }

    /// Sends up to `count` publishes of that size at QoS 0, until one takes longer than `patience`. Returns how many.
    pub fn flood(&mut self, topic: &str, size: usize, count: usize, patience: Duration) -> usize {
        let mut bytes = BytesMut::new();
        Message::new(topic, QoS::AtMostOnce, vec![b' '; size], None).write(&mut bytes).unwrap();
        self.socket.set_write_timeout(Some(patience)).unwrap();
        let sent =
            (0..count).take_while(|_| self.socket.write(&bytes).is_ok_and(|written| written == bytes.len())).count();
        // Answers to pings must not wait for a client that does not read.
        self.socket.set_write_timeout(Some(Duration::from_millis(1))).unwrap();
        sent
    }

    /// Nothing but pings comes until the client hangs up.
    #[track_caller]
    pub fn expect_close(&mut self) {
        assert_eq!(self.next_within(DEADLINE), None);
        assert!(self.closed, "the bridge did not hang up");
    }

    #[track_caller]
    pub fn expect_subscribe(&mut self) -> Subscribe {
        match self.next() {
            Packet::Subscribe(subscribe) => subscribe,
            other => panic!("{other:?} came in place of a SUBSCRIBE"),
        }
    }

    #[track_caller]
    pub fn expect_publish(&mut self) -> Message {
        match self.next() {
            Packet::Publish(message) => message,
            other => panic!("{other:?} came in place of a PUBLISH"),
        }
    }

    /// Returns the packet id.
    #[track_caller]
    pub fn expect_puback(&mut self) -> u16 {
        match self.next() {
            Packet::PubAck(ack) => ack.pkid,
            other => panic!("{other:?} came in place of a PUBACK"),
        }
    }

    /// Answers for `count` filters, and returns each with its subscription id.
    #[track_caller]
    pub fn answer_subscribes(
        &mut self,
        count: usize,
        answer: impl Fn(&Filter) -> SubscribeReasonCode,
    ) -> Vec<(Filter, Option<usize>)> {
        let mut filters = Vec::new();
        while filters.len() < count {
            let Subscribe { pkid, filters: asked, properties } = self.expect_subscribe();
            self.send(Packet::SubAck(SubAck {
                pkid,
                return_codes: asked.iter().map(&answer).collect(),
                properties: None,
            }));
            let id = properties.and_then(|properties| properties.id);
            filters.extend(asked.into_iter().map(|filter| (filter, id)));
        }
        filters
    }

    #[track_caller]
    pub fn grant(&mut self, count: usize) -> Vec<(Filter, Option<usize>)> {
        self.answer_subscribes(count, |filter| SubscribeReasonCode::Success(filter.qos))
    }

    /// Sends a publish at QoS 1.
    pub fn publish(&mut self, packet_id: u16, topic: &str, payload: &str) {
        self.publish_with(packet_id, topic, payload, Properties::default());
    }

    pub fn publish_with(&mut self, packet_id: u16, topic: &str, payload: &str, properties: Properties) {
        let message = Message::new(topic, QoS::AtLeastOnce, payload.to_owned(), Some(properties));
        self.send(Packet::Publish(Message { pkid: packet_id, ..message }));
    }

    pub fn answer(&mut self, message: &Message, reason: PubAckReason) {
        self.send(Packet::PubAck(PubAck { pkid: message.pkid, reason, properties: None }));
    }

    pub fn ack(&mut self, message: &Message) {
        self.answer(message, PubAckReason::Success);
    }
}

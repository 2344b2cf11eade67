//! A validated config. Two values are equal exactly when a running route need not notice the difference.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use mqferry_plugin_api::QoS;
use mqferry_plugin_api::abi::Kind;

use super::topics::names_topic;
use crate::builtin::Mapping;
use crate::security::{Login, Tls};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub mqtt: MqttBroker,
    pub clusters: Vec<Arc<Cluster>>,
    pub routes: Vec<Route>,
    /// For each route; 0 turns the spool off.
    pub spool_max_bytes: u64,
    /// For each route.
    pub dead_letters_max_bytes: u64,
}

/// Text that no log or error may show.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct MqttBroker {
    pub address: MqttAddress,
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// Used if the address asks for TLS.
    pub tls: Arc<Tls>,
    /// `None` tries MQTT 5, then 3.1.1.
    pub protocol: Option<Protocol>,
    pub max_qos: QoS,
    pub session_expiry_seconds: u32,
    pub shared_group: Option<String>,
}

impl Default for MqttBroker {
    fn default() -> Self {
        Self {
            address: MqttAddress { host: "localhost".into(), port: 1883, tls: false },
            username: None,
            password: None,
            tls: Arc::default(),
            protocol: None,
            max_qos: QoS::ExactlyOnce,
            session_expiry_seconds: 7 * 24 * 3600,
            shared_group: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MqttAddress {
    /// An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    pub tls: bool,
}

impl fmt::Display for MqttAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { host, port, .. }, scheme) = (self, if self.tls { "mqtts" } else { "mqtt" });
        if host.contains(':') { write!(f, "{scheme}://[{host}]:{port}") } else { write!(f, "{scheme}://{host}:{port}") }
    }
}

impl std::str::FromStr for MqttAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let shape = "write mqtt://HOST[:PORT] or mqtts://HOST[:PORT]";
        let url = url::Url::parse(text).map_err(|error| format!("{error}; {shape}"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("a login belongs in <username> and <password> of <mqtt-broker>, not in the URL".into());
        }
        let (Some(host), "mqtt" | "mqtts", "" | "/") = (url.host_str(), url.scheme(), url.path()) else {
            return Err(shape.into());
        };
        let tls = url.scheme() == "mqtts";
        let port = url.port().unwrap_or(if tls { 8883 } else { 1883 });
        Ok(Self { host: host.trim_matches(['[', ']']).into(), port, tls })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    V311,
    V5,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub id: String,
    pub bootstrap_servers: String,
    pub tls: Option<Tls>,
    pub login: Login,
    /// librdkafka settings, applied last.
    pub properties: Vec<(String, Secret)>,
    /// A checksum of each certificate or key file that the properties name, so that a new one is a difference.
    pub property_files: Vec<u32>,
}

impl Cluster {
    /// Whether both name the same brokers, as far as their addresses tell.
    pub fn is(&self, other: &Self) -> bool {
        let shared = |server: &str| other.bootstrap_servers.split(',').any(|other| other.eq_ignore_ascii_case(server));
        self.bootstrap_servers.split(',').any(|server| !server.is_empty() && shared(server))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub id: String,
    pub source: Source,
    pub sink: Sink,
    pub logic: Logic,
    pub on_failure: OnFailure,
    pub concurrency: usize,
    pub mqtt_client_id: Option<String>,
}

/// The part of a route that can be replaced while its connections stay up.
#[derive(Clone, Debug, PartialEq)]
pub struct Logic {
    pub transform: Transform,
    pub partitioner: Option<String>,
    pub settings: Vec<(String, Secret)>,
    /// Whether `traceparent` and `tracestate` pass from an input to its outputs.
    pub propagate_trace: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Transform {
    /// A name that a library exports.
    Plugin(String),
    Mapping(Arc<Mapping>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    Retry,
    DeadLetter,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Mqtt(MqttSource),
    Kafka(KafkaSource),
}

#[derive(Clone, Debug, PartialEq)]
pub struct MqttSource {
    /// Valid and distinct, with no `$share/` prefix.
    pub filters: Vec<String>,
    pub accept_own_messages: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct KafkaSource {
    pub cluster: Arc<Cluster>,
    pub topics: Vec<String>,
    pub patterns: Vec<TopicPattern>,
    pub group: String,
    pub start: Start,
    pub max_age: Option<Duration>,
}

impl KafkaSource {
    /// Whether a record that is written to `topic` of `cluster` comes back through this source.
    pub fn reads(&self, cluster: &Cluster, topic: &str) -> bool {
        names_topic(&self.topics, &self.patterns, topic) && self.cluster.is(cluster)
    }
}

/// A regular expression that is anchored at both ends.
#[derive(Clone, Debug)]
pub struct TopicPattern(pub regex::Regex);

impl PartialEq for TopicPattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

/// Where a newly named topic is first read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Sink {
    Kafka(KafkaSink),
    Mqtt(MqttSink),
}

#[derive(Clone, Debug, PartialEq)]
pub struct KafkaSink {
    pub cluster: Arc<Cluster>,
    pub acks: Acks,
    pub max_request_bytes: usize,
    /// Spreads records evenly, whatever their keys.
    pub uniform: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Zero,
    One,
    All,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MqttSink {
    /// `None` chooses by the broker's window.
    pub connections: Option<usize>,
    /// Publishes a second.
    pub max_rate: Option<u32>,
}

impl Route {
    /// The kind of transformer that fits.
    pub fn kind(&self) -> Kind {
        match (&self.source, &self.sink) {
            (Source::Mqtt(_), _) => Kind::MqttToKafka,
            (_, Sink::Mqtt(_)) => Kind::KafkaToMqtt,
            _ => Kind::KafkaToKafka,
        }
    }

    /// The cluster that it writes to, else the one that it reads.
    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        match (&self.source, &self.sink) {
            (_, Sink::Kafka(KafkaSink { cluster, .. })) | (Source::Kafka(KafkaSource { cluster, .. }), _) => {
                Some(cluster)
            }
            _ => None,
        }
    }
}

/// A kind as users see it.
pub fn direction(kind: Kind) -> &'static str {
    match kind {
        Kind::MqttToKafka => "mqtt-to-kafka",
        Kind::KafkaToMqtt => "kafka-to-mqtt",
        Kind::KafkaToKafka => "kafka-to-kafka",
        Kind::Partitioner => "partitioner",
    }
}

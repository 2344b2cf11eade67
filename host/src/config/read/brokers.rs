//! `<mqtt-broker>` and `<kafka-clusters>`.

use std::path::Path;
use std::sync::Arc;

use mqferry_plugin_api::QoS;
use mqferry_plugin_api::names::{MQTT_FIELD_BYTES, is_mqtt_text};
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

use super::{repeats, security};
use crate::config::context::Context;
use crate::config::node::Node;
use crate::config::{Cluster, MqttAddress, MqttBroker, Protocol, Secret, nearest, parse_servers};

/// librdkafka settings that delivery relies on.
const DELICATE: [&str; 5] =
    ["enable.auto.commit", "enable.auto.offset.store", "group.id", "message.timeout.ms", "delivery.timeout.ms"];

pub fn mqtt(cx: &Context<'_>, node: &Node) -> MqttBroker {
    let default = MqttBroker::default();
    let address = node.child("url").and_then(|url| {
        url.text().parse().map_err(|fix: String| cx.error(url, "this is not an MQTT broker's URL", fix)).ok()
    });
    if let Some(group) = node.child("shared-group")
        && (group.text().contains(['/', '+', '#']) || !is_mqtt_text(group.text()))
    {
        cx.error(group, format!("{} is not a legal shared group", group.shown()), "use a name without /, + and #");
    }
    if let Some(expiry) = node.child("session-expiry-seconds").filter(|expiry| expiry.text() == "0") {
        cx.warn(expiry, "the broker will drop what is published while mqferry reconnects", "remove it, or raise it");
    }
    if let Some(tls) = node.child("tls")
        && address.as_ref().is_some_and(|address: &MqttAddress| !address.tls)
    {
        cx.error(tls, "there is a <tls>, but the <url> does not use TLS", "write mqtts://, or remove <tls>");
    }
    for part in ["username", "password"].into_iter().filter_map(|name| node.child(name)) {
        if part.text().len() > MQTT_FIELD_BYTES {
            cx.error(part, "this is longer than MQTT's 65,535 bytes", "check any variable or file that it names");
        }
    }
    MqttBroker {
        tls: node.child("tls").map(|tls| security::tls(cx, tls).into()).unwrap_or_default(),
        address: address.unwrap_or(default.address),
        username: node.string("username"),
        password: node.secret("password"),
        protocol: node.word("protocol-version").map(|word| if word == "3.1.1" { Protocol::V311 } else { Protocol::V5 }),
        max_qos: node.number("max-qos").and_then(QoS::from_level).unwrap_or(default.max_qos),
        session_expiry_seconds: node.number("session-expiry-seconds").unwrap_or(default.session_expiry_seconds),
        shared_group: node.string("shared-group"),
    }
}

pub struct Clusters {
    pub all: Vec<Arc<Cluster>>,
}

impl Clusters {
    pub fn read(cx: &Context<'_>, root: &Node) -> Self {
        let ids = root.list("kafka-clusters").filter_map(|node| node.child("id"));
        for (id, first) in repeats(ids, str::to_owned) {
            let message = format!("the cluster on line {} has this id too", first.position.line);
            cx.error(id, message, "give each cluster an id of its own");
        }
        Self { all: root.list("kafka-clusters").map(|node| Arc::new(cluster(cx, node))).collect() }
    }

    /// The cluster that `id` names.
    pub fn find(&self, cx: &Context<'_>, id: &Node) -> Option<Arc<Cluster>> {
        let found = self.all.iter().find(|cluster| cluster.id == id.text());
        // It may mean a cluster whose own id was refused.
        if found.is_none() && self.all.iter().all(|cluster| !cluster.id.is_empty()) {
            let ids = self.all.iter().map(|cluster| cluster.id.as_str());
            let add = format!("add a <kafka-cluster> with the id {}", id.shown());
            let fix = match nearest(id.text(), ids.clone()).or(ids.clone().next()) {
                Some(other) => format!("write \"{other}\", or {add}"),
                None => add,
            };
            cx.error(id, format!("no Kafka cluster has the id {}", id.shown()), fix);
        }
        found.cloned()
    }
}

fn cluster(cx: &Context<'_>, node: &Node) -> Cluster {
    let servers = node.child("bootstrap-servers").and_then(|servers| {
        let refuse = |fix| cx.error(servers, format!("{} is not a list of Kafka brokers", servers.shown()), fix);
        parse_servers(servers.text()).map_err(refuse).ok()
    });
    let (servers, tls) = (servers.unwrap_or_default(), security::kafka_tls(cx, node));
    let properties: Vec<_> = node.list("properties").filter_map(|node| property(cx, node)).collect();
    let encrypted = tls.is_some() || properties.iter().any(|(key, _)| key == "security.protocol");
    let files = properties.iter().filter(|(key, _)| key.starts_with("ssl.") && key.ends_with(".location"));
    let files = files.map(|(_, path)| Path::new(&path.0)).filter(|path| path.is_file());
    Cluster {
        id: node.string("id").unwrap_or_default(),
        login: security::login(cx, node, &servers, encrypted).unwrap_or_default(),
        bootstrap_servers: servers,
        tls,
        property_files: files.map(|path| crc32fast::hash(&cx.read(path).unwrap_or_default())).collect(),
        properties,
    }
}

fn property(cx: &Context<'_>, node: &Node) -> Option<(String, Secret)> {
    let (key, value) = (node.child("key")?, node.secret("value")?);
    let manual = "see CONFIGURATION.md of librdkafka, whose settings differ from the Java client's";
    // librdkafka's own explanation quotes the value, which may be a secret.
    match ClientConfig::new().set(key.text(), &value.0).create_native_config() {
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
            cx.error(key, format!("librdkafka has no setting {}", key.shown()), manual);
        }
        Err(_) => cx.error(key, format!("librdkafka does not take this value for {}", key.shown()), manual),
        Ok(_) if DELICATE.contains(&key.text()) => {
            cx.warn(key, format!("changing {} can lose messages", key.shown()), "remove this property");
        }
        Ok(_) => {}
    }
    Some((key.text().into(), value))
}

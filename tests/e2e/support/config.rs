//! Writes `config.xml`.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use super::Kafka;

pub fn tag(name: &str, content: impl Display) -> String {
    format!("<{name}>{content}</{name}>\n")
}

fn list(name: &str, items: &str) -> String {
    tag(&format!("{name}s"), items.split(' ').map(|item| tag(name, item)).collect::<String>())
}

/// A route on the cluster `main`. Spaces separate its filters or topics.
#[derive(Clone)]
pub struct Route {
    element: &'static str,
    body: String,
    settings: String,
}

impl Route {
    /// Any route element, with `body` after its id and cluster.
    pub fn new(element: &'static str, id: &str, body: &str) -> Self {
        Self { element, body: tag("id", id) + &tag("cluster-id", "main") + body, settings: String::new() }
    }

    /// An MQTT-to-Kafka mapping.
    pub fn up(id: &str, filters: &str, kafka_topic: &str) -> Self {
        Self::new("mqtt-to-kafka-mapping", id, &list("mqtt-topic-filter", filters)).with("kafka-topic", kafka_topic)
    }

    /// A Kafka-to-MQTT mapping.
    pub fn down(id: &str, kafka_topics: &str, mqtt_topic: &str) -> Self {
        Self::new("kafka-to-mqtt-mapping", id, &(list("kafka-topic", kafka_topics) + &list("mqtt-topic", mqtt_topic)))
    }

    /// A Kafka-to-Kafka mapping.
    pub fn across(id: &str, from: &str, to: &str) -> Self {
        Self::new("kafka-to-kafka-mapping", id, &list("kafka-topic", from)).with("kafka-topic", to)
    }

    pub fn up_through(id: &str, filters: &str, transformer: &str) -> Self {
        Self::new("mqtt-to-kafka-transformer", id, &list("mqtt-topic-filter", filters)).with("transformer", transformer)
    }

    pub fn down_through(id: &str, kafka_topics: &str, transformer: &str) -> Self {
        Self::new("kafka-to-mqtt-transformer", id, &list("kafka-topic", kafka_topics)).with("transformer", transformer)
    }

    pub fn across_through(id: &str, from: &str, transformer: &str) -> Self {
        Self::new("kafka-to-kafka-transformer", id, &list("kafka-topic", from)).with("transformer", transformer)
    }

    /// Adds a child element.
    pub fn with(mut self, element: &str, content: impl Display) -> Self {
        self.body += &tag(element, content);
        self
    }

    pub fn on_cluster(mut self, id: &str) -> Self {
        self.body = self.body.replace(&tag("cluster-id", "main"), &tag("cluster-id", id));
        self
    }

    /// Adds a custom setting.
    pub fn setting(mut self, name: &str, value: impl Display) -> Self {
        self.settings += &tag("custom-setting", tag("name", name) + &tag("value", value));
        self
    }
}

/// Displays as the whole file.
#[derive(Clone)]
pub struct Config {
    pub mqtt_port: u16,
    /// Bootstrap servers by cluster id.
    pub clusters: BTreeMap<&'static str, String>,
    pub routes: Vec<Route>,
    properties: BTreeMap<&'static str, String>,
    mqtt: String,
    rest: String,
}

impl Config {
    pub fn new(mqtt_port: u16, kafka: &Kafka, routes: &[Route]) -> Self {
        let (clusters, routes) = ([("main", kafka.address().into())].into(), routes.into());
        // The mock takes a session timeout to rebalance, and answers an empty fetch only after the whole wait.
        Self { mqtt_port, clusters, routes, properties: BTreeMap::new(), mqtt: String::new(), rest: String::new() }
            .property("session.timeout.ms", 4000)
            .property("heartbeat.interval.ms", 300)
            .property("fetch.wait.max.ms", 50)
            .property("reconnect.backoff.max.ms", 500)
    }

    /// Sets a librdkafka setting of every cluster.
    pub fn property(mut self, key: &'static str, value: impl Display) -> Self {
        self.properties.insert(key, value.to_string());
        self
    }

    /// Adds a child of `<mqtt-broker>`.
    pub fn mqtt(mut self, element: &str, content: impl Display) -> Self {
        self.mqtt += &tag(element, content);
        self
    }

    /// Adds a child of the root.
    pub fn with(mut self, element: &str, content: impl Display) -> Self {
        self.rest += &tag(element, content);
        self
    }

    /// For a test in which the mock refuses a request. Kafka would refuse those behind it too, by their sequence
    /// numbers, which the mock does not check.
    pub fn one_request_at_a_time(self) -> Self {
        self.property("max.in.flight", 1)
    }

    pub fn spool_bytes(self, bytes: u64) -> Self {
        self.with("spool", tag("max-size-bytes", bytes))
    }
}

impl Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let properties =
            self.properties.iter().map(|(key, value)| tag("property", tag("key", key) + &tag("value", value)));
        let properties = tag("properties", properties.collect::<String>());
        let clusters = self.clusters.iter().map(|(id, servers)| {
            tag("kafka-cluster", tag("id", id) + &tag("bootstrap-servers", servers) + &properties)
        });
        let mut sections = BTreeMap::<_, String>::new();
        for Route { element, body, settings } in &self.routes {
            let settings = if settings.is_empty() { String::new() } else { tag("custom-settings", settings) };
            *sections.entry(format!("{element}s")).or_default() += &tag(element, format!("{body}{settings}"));
        }
        let body = tag("mqtt-broker", tag("url", format!("mqtt://127.0.0.1:{}", self.mqtt_port)) + &self.mqtt)
            + &tag("kafka-clusters", clusters.collect::<String>())
            + &sections.iter().map(|(name, routes)| tag(name, routes)).collect::<String>()
            + &self.rest;
        f.write_str(&tag("kafka-configuration", body))
    }
}

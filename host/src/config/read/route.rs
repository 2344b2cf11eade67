//! Routes of every direction.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use mqferry_plugin_api::abi::Kind;
use mqferry_plugin_api::names::{MQTT_FIELD_BYTES, check_kafka_topic, is_mqtt_text};

use super::brokers::Clusters;
use super::registries::Registries;
use super::{loops, mapping, repeats};
use crate::config::context::Context;
use crate::config::node::Node;
use crate::config::report::Severity;
use crate::config::topics::looks_like_glob;
use crate::config::*;

const LISTS: [(&str, Kind); 7] = [
    ("mqtt-to-kafka-mappings", Kind::MqttToKafka),
    ("topic-mappings", Kind::MqttToKafka),
    ("mqtt-to-kafka-transformers", Kind::MqttToKafka),
    ("kafka-to-mqtt-mappings", Kind::KafkaToMqtt),
    ("kafka-to-mqtt-transformers", Kind::KafkaToMqtt),
    ("kafka-to-kafka-mappings", Kind::KafkaToKafka),
    ("kafka-to-kafka-transformers", Kind::KafkaToKafka),
];

pub const KAFKA_TOPIC_RULE: &str = "use 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'";

pub fn read_all(
    cx: &Context<'_>,
    root: &Node,
    clusters: &Clusters,
    registries: &Registries,
    exports: Option<&Exports<'_>>,
) -> Vec<Route> {
    let mut nodes: Vec<_> = LISTS.iter().flat_map(|(list, kind)| root.list(list).map(|node| (node, *kind))).collect();
    nodes.sort_by_key(|(node, _)| node.position);
    let each = |name| nodes.iter().filter_map(move |(node, _)| node.child(name));
    for (id, first) in repeats(each("id"), |id| id.replace('-', "_")) {
        let clash = if id.text() == first.text() { "this id too" } else { "an id that gives the same metric names" };
        cx.error(id, format!("the route on line {} has {clash}", first.position.line), "rename one of them");
    }
    for (id, first) in repeats(each("mqtt-client-id"), str::to_owned) {
        let message = format!("the route on line {} has this MQTT client id too", first.position.line);
        cx.error(id, message, "change one of them, or the two will keep disconnecting each other");
    }
    for (group, first) in repeats(each("kafka-consumer-group"), str::to_owned) {
        let message = format!("the route on line {} is in this consumer group too", first.position.line);
        cx.warn(group, message, "give each its own, or each gets only a part of any topic that both read");
    }
    for (node, kind) in &nodes {
        exports.inspect(|exports| check_exports(cx, node, *kind, exports));
    }
    let routes: Vec<_> =
        nodes.iter().map(|(node, kind)| (*node, route(cx, node, *kind, clusters, registries))).collect();
    loops::refuse(cx, &routes);
    routes.into_iter().map(|(_, route)| route).collect()
}

fn check_exports(cx: &Context<'_>, route: &Node, kind: Kind, exports: &Exports<'_>) {
    let severity = if exports.strict { Severity::Error } else { Severity::Warning };
    for (element, kind) in [("transformer", kind), ("partitioner", Kind::Partitioner)] {
        if let Some(name) = route.child(element)
            && let Some(problem) = (exports.missing)(kind, name.text())
        {
            let (cause, fix) = problem.split_once("; ").unwrap_or((&problem, ""));
            cx.report(severity, name, cause, fix);
        }
    }
}

fn route(cx: &Context<'_>, node: &Node, kind: Kind, clusters: &Clusters, registries: &Registries) -> Route {
    let id = node.string("id").unwrap_or_default();
    let find = |element| node.child(element).map(|id| clusters.find(cx, id).unwrap_or_default());
    let cluster = find("cluster-id").unwrap_or_default();
    let sink = match kind {
        Kind::KafkaToMqtt => {
            Sink::Mqtt(MqttSink { connections: node.number("connections"), max_rate: node.number("max-rate") })
        }
        _ => Sink::Kafka(kafka_sink(node, find("target-cluster-id").unwrap_or_else(|| cluster.clone()))),
    };
    let source = match kind {
        Kind::MqttToKafka => Source::Mqtt(mqtt_source(cx, node)),
        _ => Source::Kafka(kafka_source(cx, node, kind, &id, cluster)),
    };
    let transform = if node.name().ends_with("mapping") {
        Transform::Mapping(Arc::new(mapping::read(cx, node, &source, &sink, registries)))
    } else {
        Transform::Plugin(node.string("transformer").unwrap_or_default())
    };
    let on_failure = match (node.word("on-failure"), &source) {
        (Some("retry"), _) | (None, Source::Kafka(_)) => OnFailure::Retry,
        _ => OnFailure::DeadLetter,
    };
    let setting = |setting: &Node| Some((setting.string("name")?, setting.secret("value")?));
    let logic = Logic {
        settings: match (&transform, node.has("partitioner")) {
            (Transform::Mapping(_), false) => Vec::new(),
            _ => node.list("custom-settings").filter_map(setting).collect(),
        },
        transform,
        partitioner: node.string("partitioner"),
        propagate_trace: node.child("tracing").is_some_and(|tracing| {
            tracing.child("outbound-context-propagation").and_then(|outbound| outbound.flag("enabled")).unwrap_or(true)
        }),
    };
    let concurrency = node.number("concurrency").unwrap_or(1);
    Route { id, source, sink, logic, on_failure, concurrency, mqtt_client_id: mqtt_client_id(cx, node, kind) }
}

fn mqtt_client_id(cx: &Context<'_>, route: &Node, kind: Kind) -> Option<String> {
    let id = route.child("mqtt-client-id")?;
    if kind == Kind::KafkaToKafka {
        cx.warn(id, "a route from Kafka to Kafka has no MQTT client", "remove <mqtt-client-id>");
        return None;
    }
    if !is_mqtt_text(id.text()) || id.text().len() > MQTT_FIELD_BYTES {
        cx.error(id, "this is not a legal MQTT client id", "use a short name with no control characters");
    }
    Some(id.text().into())
}

/// The children of a required list, which may not be empty.
fn entries<'a>(cx: &Context<'_>, parent: &'a Node, list: &str, entry: &str) -> Vec<&'a Node> {
    if let Some(list) = parent.child(list).filter(|list| list.is_empty()) {
        cx.error(list, format!("<{}> is empty", list.name()), format!("add a <{entry}> to it"));
    }
    let mut seen = HashSet::new();
    parent.list(list).filter(|node| seen.insert((node.name(), node.text()))).collect()
}

fn mqtt_source(cx: &Context<'_>, node: &Node) -> MqttSource {
    let mut filters = Vec::new();
    for filter in entries(cx, node, "mqtt-topic-filters", "mqtt-topic-filter") {
        if let Err(fix) = check_filter(filter.text()) {
            cx.error(filter, format!("{} is not a legal MQTT topic filter", filter.shown()), fix);
        } else if filter.text().split('/').any(|level| level == "*") {
            cx.warn(filter, "* is no wildcard in MQTT", "write + for one level, or # for all further levels");
        }
        filters.push(filter.text().into());
    }
    MqttSource { filters, accept_own_messages: node.flag("accept-own-messages").unwrap_or(false) }
}

pub fn topics(cx: &Context<'_>, parent: &Node) -> Topics {
    let mut topics = Topics::default();
    let not_glob = "it is a regular expression for the whole name: write .* for \"anything\", and \\. for a dot";
    for node in entries(cx, parent, "kafka-topics", "kafka-topic") {
        let (text, shown) = (node.text(), node.shown());
        if node.name() == "kafka-topic" {
            if check_kafka_topic(text).is_err() {
                let fix = format!("{KAFKA_TOPIC_RULE}; a pattern goes in <kafka-topic-pattern>");
                cx.error(node, format!("{shown} is not a legal Kafka topic"), fix);
            }
            topics.names.push(text.into());
            continue;
        }
        match TopicPattern::new(text) {
            Err(cause) => cx.error(node, format!("the pattern {shown} cannot be used: {cause}"), not_glob),
            Ok(pattern) => {
                if looks_like_glob(text) {
                    cx.warn(
                        node,
                        format!("{shown} looks like a glob, but * repeats the character before it"),
                        not_glob,
                    );
                }
                topics.patterns.push(pattern);
            }
        }
    }
    topics
}

fn kafka_source(cx: &Context<'_>, node: &Node, kind: Kind, id: &str, cluster: Arc<Cluster>) -> KafkaSource {
    let Topics { names, patterns } = topics(cx, node);
    KafkaSource {
        cluster,
        topics: names,
        patterns,
        group: node.string("kafka-consumer-group").unwrap_or_else(|| format!("mqferry-{id}")),
        start: match (node.word("kafka-start-offset"), kind) {
            (Some("earliest"), _) | (None, Kind::KafkaToKafka) => Start::Earliest,
            _ => Start::Latest,
        },
        max_age: node.number("max-age-seconds").map(Duration::from_secs),
    }
}

fn kafka_sink(node: &Node, cluster: Arc<Cluster>) -> KafkaSink {
    KafkaSink {
        cluster,
        acks: match node.word("kafka-acks") {
            Some("ZERO") => Acks::Zero,
            Some("ONE") => Acks::One,
            _ => Acks::All,
        },
        max_request_bytes: node.number("kafka-max-request-size-bytes").unwrap_or(1 << 20),
        uniform: node.list("kafka-partition-strategy").any(|strategy| strategy.name() == "uniform-based"),
    }
}

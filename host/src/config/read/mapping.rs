//! Compiles the elements of a mapping.

use mqferry_plugin_api::abi::Kind;
use mqferry_plugin_api::names::{MQTT_FIELD_BYTES, check_kafka_topic, check_mqtt_topic, is_mqtt_text};

use super::registries::Registries;
use super::route::KAFKA_TOPIC_RULE;
use crate::builtin::{Field, FieldValue, Mapping, Part, PublishField, Template, ToKafka, ToMqtt, Value};
use crate::config::context::Context;
use crate::config::grammar::Content;
use crate::config::node::Node;
use crate::config::variables::Piece;
use crate::config::{Sink, Source};

pub fn read(cx: &Context<'_>, node: &Node, source: &Source, sink: &Sink, registries: &Registries) -> Mapping {
    let Source::Kafka(source) = source else {
        return Mapping::MqttToKafka(Compiler { cx, kind: Kind::MqttToKafka }.record(node));
    };
    let registry = registries.for_route(cx, node, source).unwrap_or_default();
    match sink {
        Sink::Mqtt(_) => {
            Mapping::KafkaToMqtt(Box::new(Compiler { cx, kind: Kind::KafkaToMqtt }.publish(node)), registry)
        }
        Sink::Kafka(_) => Mapping::KafkaToKafka(Compiler { cx, kind: Kind::KafkaToKafka }.record(node), registry),
    }
}

struct Compiler<'a> {
    cx: &'a Context<'a>,
    kind: Kind,
}

impl Compiler<'_> {
    fn record(&self, node: &Node) -> ToKafka {
        let from_mqtt = self.kind == Kind::MqttToKafka;
        let topic = node.child("kafka-topic").and_then(|topic| {
            let legal = |text: &str| check_kafka_topic(text).is_ok();
            self.checked(topic, "Kafka topic", legal, KAFKA_TOPIC_RULE).map(Template::into_kafka_topic)
        });
        ToKafka {
            topic: topic.unwrap_or_default(),
            key: match node.child("kafka-key") {
                Some(key) if key.pieces.is_empty() => None,
                Some(key) => self.template(key).map(Value::Template),
                None if from_mqtt => Some(Value::Template(Template::new([Part::MqttTopic]))),
                None => Some(Value::Key),
            },
            copy_pairs: node.flag("copy-properties").unwrap_or(!from_mqtt),
            headers: node.list("kafka-record-headers").filter_map(|header| self.header(header)).collect(),
        }
    }

    fn header(&self, node: &Node) -> Option<(Template, Value)> {
        let sources = node.rule.children().filter(|rule| rule.name != "key");
        let given: Vec<_> = sources.filter(|rule| node.has(rule.name)).collect();
        let key = node.child("key").and_then(|key| self.template(key));
        let source = match given.as_slice() {
            [source] => source,
            [] if self.kind == Kind::KafkaToKafka => return None,
            _ => {
                let message = format!("a header takes one value, and this one has {}", given.len());
                return self.cx.refuse(node, message, "give it either <value> or one element such as <mqtt-topic/>");
            }
        };
        let element = node.child(source.name)?;
        let value = match source.content {
            Content::Marker => Value::Publish(PublishField::named(source.name)?),
            _ => Value::Template(self.template(element)?),
        };
        Some((key?, value))
    }

    fn publish(&self, node: &Node) -> ToMqtt {
        let legal_topic = |text: &str| check_mqtt_topic(text).is_ok();
        let topic = |node| self.checked(node, "MQTT topic", legal_topic, "leave out +, # and control characters");
        let legal_text = |text: &str| is_mqtt_text(text) && text.len() <= MQTT_FIELD_BYTES;
        let text = |node| self.checked(node, "MQTT string", legal_text, "write one line of at most 65,535 bytes");
        let filled = |node: &&Node| !node.pieces.is_empty();
        let fields = node.child("mqtt-publish-fields");
        let field = |name| fields?.child(name).filter(filled);
        let property = |node| Some((text(Node::child(node, "key")?)?, text(node.child("value")?)?));
        let payload = node.child("mqtt-payload").filter(filled).and_then(|payload| self.template(payload));
        let mut topics: Vec<_> = node.list("mqtt-topics").filter_map(topic).collect();
        if topics.is_empty() {
            topics.push(Template::new([Part::KafkaTopic]));
        }
        ToMqtt {
            topics,
            payload: payload.map(Template::into_payload),
            qos: self.field(field("qos")),
            retain: self.field(field("retained-flag")),
            format: self.field(field("payload-format-indicator")),
            expiry: self.field(field("message-expiry-interval")),
            response_topic: field("response-topic").and_then(topic),
            correlation_data: field("correlation-data").and_then(|data| {
                self.checked(data, "value", |text| text.len() <= MQTT_FIELD_BYTES, "write at most 65,535 bytes")
            }),
            content_type: field("content-type").and_then(text),
            copy_pairs: node.flag("copy-properties").unwrap_or(false),
            properties: fields.into_iter().flat_map(|node| node.list("user-properties")).filter_map(property).collect(),
        }
    }

    fn field<T: FieldValue>(&self, node: Option<&Node>) -> Option<Field<T>> {
        let template = self.template(node?)?;
        match template.fixed() {
            Some(text) => T::parse(text).map(Field::Fixed),
            None => Some(Field::PerMessage(template)),
        }
    }

    /// A template whose own text is `legal`, whatever its placeholders bring.
    fn checked(&self, node: &Node, what: &str, legal: impl Fn(&str) -> bool, fix: &str) -> Option<Template> {
        let sample = node.pieces.iter().map(|piece| if let Piece::Text(text) = piece { text } else { "x" });
        if !legal(&sample.collect::<String>()) {
            return self.cx.refuse(node, format!("{} is not a legal {what}", node.shown()), fix);
        }
        self.template(node)
    }

    fn template(&self, node: &Node) -> Option<Template> {
        let part = |piece: &Piece| match piece {
            Piece::Text(text) => Some(Part::Text(text.clone())),
            Piece::Placeholder(name) => Part::placeholder(name, self.kind)
                .map_err(|fix| self.cx.error(node, format!("${{{name}}} is no placeholder of this route"), fix))
                .ok(),
        };
        let parts: Vec<_> = node.pieces.iter().map(part).collect();
        parts.into_iter().collect::<Option<Vec<_>>>().map(Template::new)
    }
}

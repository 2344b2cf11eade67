//! Which elements there are, where each may stand, and what it holds. `config.xsd` is written from this table.

use Content::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occurs {
    Optional,
    Required,
    Repeated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Groups of children, in any order.
    Elements(&'static [&'static [Rule]]),
    /// At most one of these children.
    OneOf(&'static [Rule]),
    /// Nothing: its presence is the setting.
    Marker,
    Id,
    /// One line that is not empty.
    Line,
    /// Anything, or nothing.
    Text,
    /// Text that is never shown.
    Secret,
    Bool,
    Number(u64, u64),
    Word(&'static [&'static str]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub name: &'static str,
    pub occurs: Occurs,
    pub content: Content,
    /// Whether it may hold placeholders that are filled from each message.
    pub per_message: bool,
}

impl Rule {
    pub fn children(&self) -> impl Iterator<Item = &'static Rule> + use<> {
        let (groups, choices): (&[&[Rule]], &[Rule]) = match self.content {
            Elements(groups) => (groups, &[]),
            OneOf(choices) => (&[], choices),
            _ => (&[], &[]),
        };
        groups.iter().copied().flatten().chain(choices)
    }

    pub fn holds_elements(&self) -> bool {
        matches!(self.content, Elements(_) | OneOf(_))
    }

    /// This rule and all below it.
    pub fn all(&'static self) -> Vec<&'static Rule> {
        std::iter::once(self).chain(self.children().flat_map(Rule::all)).collect()
    }

    const fn per_message(self) -> Self {
        Self { per_message: true, ..self }
    }
}

pub fn knows(name: &str) -> bool {
    ROOT.all().iter().any(|rule| rule.name == name)
}

const fn optional(name: &'static str, content: Content) -> Rule {
    Rule { name, occurs: Occurs::Optional, content, per_message: false }
}

const fn required(name: &'static str, content: Content) -> Rule {
    Rule { occurs: Occurs::Required, ..optional(name, content) }
}

const fn repeated(name: &'static str, content: Content) -> Rule {
    Rule { occurs: Occurs::Repeated, ..optional(name, content) }
}

const INT: u64 = i32::MAX as u64;
const LONG: u64 = i64::MAX as u64;
const UNSIGNED_INT: u64 = u32::MAX as u64;

pub static ROOT: Rule = required(
    "kafka-configuration",
    Elements(&[&[
        optional("mqtt-broker", Elements(&[MQTT_BROKER])),
        optional("spool", Elements(&[&[optional("max-size-bytes", Number(0, LONG))]])),
        optional("dead-letters", Elements(&[&[optional("max-size-bytes", Number(1, LONG))]])),
        optional("kafka-clusters", Elements(&[&[repeated("kafka-cluster", Elements(&[CLUSTER]))]])),
        optional("mqtt-to-kafka-mappings", Elements(&[&[repeated("mqtt-to-kafka-mapping", MQTT_TO_KAFKA_MAPPING)]])),
        optional("topic-mappings", Elements(&[&[repeated("topic-mapping", MQTT_TO_KAFKA_MAPPING)]])),
        optional("mqtt-to-kafka-transformers", Elements(&[&[MQTT_TO_KAFKA_TRANSFORMER]])),
        optional("kafka-to-mqtt-mappings", Elements(&[&[repeated("kafka-to-mqtt-mapping", KAFKA_TO_MQTT_MAPPING)]])),
        optional("kafka-to-mqtt-transformers", Elements(&[&[KAFKA_TO_MQTT_TRANSFORMER]])),
        optional("kafka-to-kafka-mappings", Elements(&[&[repeated("kafka-to-kafka-mapping", KAFKA_TO_KAFKA_MAPPING)]])),
        optional("kafka-to-kafka-transformers", Elements(&[&[KAFKA_TO_KAFKA_TRANSFORMER]])),
        optional("schema-registries", Elements(&[REGISTRIES])),
        optional("internal", Elements(&[&[repeated("option", KEY_AND_SECRET)]])),
    ]]),
);

const KEY_AND_SECRET: Content = Elements(&[&[required("key", Line), required("value", Secret)]]);
const USER: &[Rule] = &[required("username", Line), required("password", Secret)];
const ENABLED: &[Rule] = &[required("enabled", Bool)];

const TLS: &[Rule] = &[
    optional("keystore", Elements(&[STORE, &[optional("private-key-password", Secret), optional("key-path", Line)]])),
    optional("truststore", Elements(&[STORE])),
    optional("protocols", Elements(&[&[repeated("protocol", Line)]])),
    optional("cipher-suites", Elements(&[&[repeated("cipher-suite", Line)]])),
    optional("hostname-verification", Bool),
];
const STORE: &[Rule] = &[required("path", Line), optional("password", Secret)];

const MQTT_BROKER: &[Rule] = &[
    optional("url", Line),
    optional("username", Line),
    optional("password", Secret),
    optional("tls", Elements(&[TLS])),
    optional("protocol-version", Word(&["5", "5.0", "3.1.1"])),
    optional("max-qos", Number(0, 2)),
    optional("session-expiry-seconds", Number(0, UNSIGNED_INT)),
    optional("shared-group", Line),
];

const CLUSTER: &[Rule] = &[
    required("id", Id),
    required("bootstrap-servers", Text),
    optional("tls", Elements(&[ENABLED, TLS])),
    optional("authentication", OneOf(LOGINS)),
    optional("properties", Elements(&[&[repeated("property", KEY_AND_SECRET)]])),
];

const LOGINS: &[Rule] = &[
    optional("none", Marker),
    optional("plain", Elements(&[USER])),
    optional("scram-sha256", SCRAM),
    optional("scram-sha512", SCRAM),
    optional("gssapi", Elements(&[GSSAPI])),
    optional("oauth", Elements(&[OAUTH])),
    optional("microsoft-entra-id", Marker),
    optional("aws-credential", OneOf(AWS)),
];
const SCRAM: Content = Elements(&[USER, &[optional("token-auth", Bool)]]);
const GSSAPI: &[Rule] = &[
    optional("key-tab-file", Line),
    optional("principal", Line),
    optional("kerberos-service-name", Line),
    optional("use-key-tab", Bool),
    optional("store-key", Bool),
    optional("use-ticket-cache", Bool),
];
const OAUTH: &[Rule] = &[
    required("token-endpoint", Line),
    required("client-id", Line),
    required("client-secret", Secret),
    optional("scope", Text),
    optional("tls", Elements(&[TLS])),
];
const AWS: &[Rule] = &[
    optional("credential-profile", Elements(&[&[optional("profile-name", Line)]])),
    optional(
        "iam-role",
        Elements(&[&[required("arn", Line), optional("session-name", Line), optional("sts-region", Line)]]),
    ),
];

const ROUTE: &[Rule] = &[
    required("id", Id),
    required("cluster-id", Line),
    optional("on-failure", Word(&["retry", "dead-letter"])),
    optional("concurrency", Number(1, 256)),
    optional("mqtt-client-id", Line),
    optional("custom-settings", Elements(&[&[repeated("custom-setting", SETTING)]])),
    optional(
        "tracing",
        Elements(&[&[
            optional("outbound-context-propagation", Elements(&[ENABLED])),
            optional("sampling", Elements(&[ENABLED])),
        ]]),
    ),
];
const SETTING: Content = Elements(&[&[required("name", Line), required("value", Secret)]]);

const FROM_MQTT: &[Rule] = &[
    required("mqtt-topic-filters", Elements(&[&[repeated("mqtt-topic-filter", Line)]])),
    optional("accept-own-messages", Bool),
];
const TOPICS: &[Rule] =
    &[required("kafka-topics", Elements(&[&[repeated("kafka-topic", Line), repeated("kafka-topic-pattern", Line)]]))];
const FROM_KAFKA: &[Rule] = &[
    optional("kafka-consumer-group", Line),
    optional("kafka-start-offset", Word(&["earliest", "latest"])),
    optional("max-age-seconds", Number(1, UNSIGNED_INT)),
];
const TO_KAFKA: &[Rule] = &[
    optional("kafka-acks", Word(&["ZERO", "ONE", "ALL"])),
    // The range of librdkafka's message.max.bytes ends here.
    optional("kafka-max-request-size-bytes", Number(1, 1_000_000_000)),
    optional("kafka-partition-strategy", OneOf(&[optional("key-based", Marker), optional("uniform-based", Marker)])),
    optional("partitioner", Line),
];
const TO_MQTT: &[Rule] = &[optional("connections", Number(1, 64)), optional("max-rate", Number(1, INT))];
const TARGET: &[Rule] = &[optional("target-cluster-id", Line)];
const TRANSFORMER: &[Rule] = &[required("transformer", Line)];

const MQTT_TO_KAFKA_TRANSFORMER: Rule =
    repeated("mqtt-to-kafka-transformer", Elements(&[ROUTE, FROM_MQTT, TO_KAFKA, TRANSFORMER]));
const KAFKA_TO_MQTT_TRANSFORMER: Rule =
    repeated("kafka-to-mqtt-transformer", Elements(&[ROUTE, TOPICS, FROM_KAFKA, TO_MQTT, TRANSFORMER]));
const KAFKA_TO_KAFKA_TRANSFORMER: Rule =
    repeated("kafka-to-kafka-transformer", Elements(&[ROUTE, TOPICS, FROM_KAFKA, TARGET, TO_KAFKA, TRANSFORMER]));

const MQTT_TO_KAFKA_MAPPING: Content = Elements(&[ROUTE, FROM_MQTT, TO_KAFKA, RECORD, HEADERS_FROM_MQTT]);
const KAFKA_TO_MQTT_MAPPING: Content = Elements(&[ROUTE, TOPICS, FROM_KAFKA, TO_MQTT, USE_REGISTRY, PUBLISH]);
const KAFKA_TO_KAFKA_MAPPING: Content =
    Elements(&[ROUTE, TOPICS, FROM_KAFKA, TARGET, TO_KAFKA, USE_REGISTRY, RECORD, HEADERS_FROM_KAFKA]);

const USE_REGISTRY: &[Rule] = &[optional("use-schema-registry", Word(&["none", "local", "confluent"]))];
const RECORD: &[Rule] = &[
    required("kafka-topic", Line).per_message(),
    optional("kafka-key", Text).per_message(),
    optional("copy-properties", Bool),
];
const PAIR: Content = Elements(&[&[required("key", Line).per_message(), required("value", Text).per_message()]]);
const HEADERS_FROM_KAFKA: &[Rule] =
    &[optional("kafka-record-headers", Elements(&[&[repeated("kafka-record-header", PAIR)]]))];
const HEADERS_FROM_MQTT: &[Rule] =
    &[optional("kafka-record-headers", Elements(&[&[repeated("kafka-record-header", Elements(&[MQTT_HEADER]))]]))];
const MQTT_HEADER: &[Rule] = &[
    required("key", Line).per_message(),
    optional("value", Text).per_message(),
    optional("mqtt-topic", Marker),
    optional("mqtt-qos", Marker),
    optional("mqtt-retain", Marker),
    optional("mqtt-dup-flag", Marker),
    optional("mqtt-packet-id", Marker),
    optional("mqtt-content-type", Marker),
    optional("mqtt-response-topic", Marker),
    optional("mqtt-correlation-data", Marker),
    optional("mqtt-payload-format-indicator", Marker),
];

const PUBLISH: &[Rule] = &[
    optional("mqtt-topics", Elements(&[&[repeated("mqtt-topic", Line).per_message()]])),
    optional("mqtt-payload", Text).per_message(),
    optional("mqtt-publish-fields", Elements(&[PUBLISH_FIELDS])),
    optional("copy-properties", Bool),
];
const PUBLISH_FIELDS: &[Rule] = &[
    optional("qos", Number(0, 2)).per_message(),
    optional("retained-flag", Bool).per_message(),
    optional("payload-format-indicator", Word(&["UTF-8", "UNSPECIFIED"])).per_message(),
    optional("message-expiry-interval", Number(1, LONG)).per_message(),
    optional("response-topic", Text).per_message(),
    optional("correlation-data", Text).per_message(),
    optional("content-type", Text).per_message(),
    optional("user-properties", Elements(&[&[repeated("user-property", PAIR)]])),
];

const REGISTRIES: &[Rule] = &[
    optional("local-schema-registry", Elements(&[LOCAL_REGISTRY])),
    repeated("confluent-schema-registry", Elements(&[TOPICS, CONFLUENT_REGISTRY])),
];
const LOCAL_REGISTRY: &[Rule] = &[
    required("name", Line),
    optional("avro-schema-entries", Elements(&[&[repeated("avro-schema-entry", Elements(&[TOPICS, AVRO_ENTRY]))]])),
    optional("json-schema-entries", Elements(&[&[repeated("json-schema-entry", Elements(&[TOPICS, JSON_ENTRY]))]])),
];
const AVRO_ENTRY: &[Rule] = &[required("avro-file", Line), optional("serialization", Word(&["binary", "json"]))];
const JSON_ENTRY: &[Rule] = &[required("json-file", Line)];
const CONFLUENT_REGISTRY: &[Rule] = &[
    required("name", Line),
    required("url", Line),
    optional("tls", Elements(&[TLS])),
    optional("authentication", OneOf(&[optional("plain", Elements(&[USER])), optional("token", Secret)])),
];

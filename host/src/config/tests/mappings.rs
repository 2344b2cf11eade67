//! What mappings make of messages.

use mqferry_plugin_api::testing::{Bytes, TestPublish, TestRecord, publish, record};
use mqferry_plugin_api::{PayloadFormat, QoS};

use super::*;

fn key_of(template: &str, input: TestPublish) -> String {
    let records: Vec<TestRecord> = with(up("out", &tag("kafka-key", template))).map(input).unwrap();
    String::from_utf8(records[0].key.clone().unwrap().0).unwrap()
}

#[test]
fn a_plain_mapping_keys_a_record_by_its_mqtt_topic() {
    let folder = with(up("out", ""));
    let input = publish("a/b").payload("x").user_property("k", "v");
    assert_eq!(folder.map(input), Ok(vec![record("out").key("a/b").value("x")]));
    assert_eq!(folder.map(publish("a")), Ok(vec![record("out").key("a").value("")]));
    assert_eq!(with(up("out", "<kafka-key/>")).map(publish("a")), Ok(vec![record("out").value("")]));
}

#[test]
fn a_key_comes_from_levels_properties_and_json_fields() {
    let json = r#" {"id": "a\"ü\u00e9", "n": 12345678901234567890123, "on": true, "s": [{"v": 1.50}, {"v": [7]}]} "#;
    for (template, key) in [
        ("${mqtt:topic[0]}-${mqtt:topic[2]}", "plant-temp"),
        ("${mqtt:property:line}", "7"),
        ("${//id}", "a\"üé"),
        ("${//n}", "12345678901234567890123"),
        ("${//on}/${//s[0]/v}/${//s[1]/v[0]}", "true/1.50/7"),
        ("${//s/[1]}", r#"{"v": [7]}"#),
    ] {
        assert_eq!(key_of(template, publish("plant/oslo/temp").payload(json).user_property("line", "7")), key);
    }
    assert_eq!(key_of("${//[1]}", publish("t").payload("\u{feff}[1, 2]")), "2");
}

#[test]
fn a_kafka_topic_is_built_from_the_mqtt_topic() {
    let topic = |template| with(up(template, "")).map::<TestRecord>(publish("plant/oslo")).unwrap().remove(0).topic;
    assert_eq!(topic("site-${mqtt:topic[1]}"), "site-oslo");
    assert_eq!(topic("${mqtt:topic}"), "plant.oslo");
    with(up("${mqtt:topic}", "")).dead_letters(publish("köln"), "not a legal Kafka topic");
    let private = publish("t").payload(r#"{"t": "my diary"}"#);
    with(up("${//t}", "")).dead_letters(private, "the topic made from ${//t} is not a legal Kafka topic: it takes");
}

#[test]
fn a_missing_field_is_a_dead_letter_that_names_it() {
    let keyed = |template| with(up("out", &tag("kafka-key", template)));
    for json in ["{}", r#"{"a": null}"#, r#"{"a": {"b": null}}"#, r#"{"a": 5}"#, "[]", "5"] {
        keyed("${//a/b}").dead_letters(publish("t").payload(json), "nothing for ${//a/b}");
    }
    for broken in ["", "warm", r#"{"a": 1"#, r#"{"a": 1} x"#] {
        keyed("${//a}").dead_letters(publish("t").payload(broken), "${//a}: the message is not JSON");
    }
    keyed("${mqtt:topic[1]}").dead_letters(publish("t"), "${mqtt:topic[1]}");
    keyed("${mqtt:property:line}").dead_letters(publish("t"), "${mqtt:property:line}");
    with(down(&to_topic("cmd/${kafka:key}"))).dead_letters(record("in").value("x"), "${kafka:key}");
}

#[test]
fn deeply_nested_json_is_passed_over() {
    let json = format!(r#"{{"deep": {}{}, "id": 7}}"#, "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(key_of("${//id}", publish("t").payload(json)), "7");
}

#[test]
fn record_headers_follow_copied_properties_and_skip_absent_fields() {
    let fields = [
        ("topic", "t"),
        ("qos", "2"),
        ("retain", "true"),
        ("dup-flag", "false"),
        ("packet-id", "513"),
        ("content-type", "text/csv"),
        ("response-topic", "r"),
        ("correlation-data", "\0\u{1}"),
        ("payload-format-indicator", "UTF-8"),
    ];
    let headers = fields.map(|(name, _)| tag("kafka-record-header", format!("<key>{name}</key><mqtt-{name}/>")));
    let headers = headers.concat() + &pair("kafka-record-header", "on-${mqtt:topic}", "fixed");
    let folder = with(up("out", &(tag("kafka-record-headers", headers) + &tag("copy-properties", true))));

    let input = publish("t").qos(QoS::ExactlyOnce).retain(true).packet_id(513).content_type("text/csv");
    let input = input.response_topic("r").correlation_data([0, 1]).payload_format(PayloadFormat::Utf8);
    let expected = [("a", "1"), ("a", "2")].into_iter().chain(fields).chain([("on-t", "fixed")]);
    let expected = expected.fold(record("out").key("t").value(""), |record, (name, value)| record.header(name, value));
    assert_eq!(folder.map(input.user_property("a", "1").user_property("a", "2")), Ok(vec![expected]));

    let bare = folder.map::<TestRecord>(publish("t").qos(QoS::AtMostOnce)).unwrap().remove(0);
    let names: Vec<_> = bare.headers.into_iter().map(|(Bytes(name), _)| String::from_utf8(name).unwrap()).collect();
    assert_eq!(names, ["topic", "qos", "retain", "dup-flag", "on-t"]);
}

#[test]
fn a_plain_mapping_publishes_to_the_kafka_topics_name() {
    let folder = with(down(""));
    assert_eq!(folder.map(record("in").key("k").value("x").header("h", "v")), Ok(vec![publish("in").payload("x")]));
    assert_eq!(folder.map(record("in")), Ok(vec![publish("in").payload("")]));
}

#[test]
fn every_publish_field_is_filled_for_each_topic() {
    let fields = [
        tag("qos", "${//qos}"),
        tag("retained-flag", "${//keep}"),
        tag("payload-format-indicator", "${kafka:header:format}"),
        tag("message-expiry-interval", "9999999999"),
        tag("response-topic", "replies/${kafka:key}"),
        tag("correlation-data", "${//id}"),
        tag("content-type", "text/plain"),
        tag("user-properties", pair("user-property", "from", "${kafka:topic}")),
    ];
    let topics = tag("mqtt-topics", tag("mqtt-topic", "cmd/${kafka:key}") + &tag("mqtt-topic", "audit"));
    let rest = tag("mqtt-payload", "do ${//action}") + &tag("copy-properties", true);
    let folder = with(down(&(topics + &rest + &tag("mqtt-publish-fields", fields.concat()))));
    let input = |qos| {
        let json = format!(r#"{{"qos": {qos}, "keep": true, "id": 41, "action": "open"}}"#);
        record("in").key("pump").value(json).header("format", "UTF-8").header("raw", [0, 255])
    };
    let expected = ["cmd/pump", "audit"].map(|topic| {
        let message = publish(topic).payload("do open").qos(QoS::ExactlyOnce).retain(true).message_expiry(u32::MAX);
        let message = message.payload_format(PayloadFormat::Utf8).response_topic("replies/pump").correlation_data("41");
        let message = message.content_type("text/plain").user_property("format", "UTF-8");
        message.user_property("raw", "base64:AP8=").user_property("from", "in")
    });
    assert_eq!(folder.map(input(2)), Ok(expected.into()));
    folder.dead_letters(input(3), "${//qos} is not a QoS");
}

#[test]
fn a_placeholder_cannot_add_a_wildcard_or_a_reserved_topic() {
    let folder = with(down(&to_topic("${kafka:key}/set")));
    for (key, why) in
        [(&b"#"[..], "wildcard"), (b"a/+", "wildcard"), (b"a\n", "control"), (b"$SYS", "reserve"), (b"\xff", "UTF-8")]
    {
        folder.dead_letters(record("in").key(key), why);
    }
    let own = with(down(&to_topic("$aws/things/${kafka:key}"))).map(record("in").key("pump"));
    assert_eq!(own, Ok(vec![publish("$aws/things/pump")]));
}

#[test]
fn a_json_payload_stays_json_whatever_its_placeholders_bring() {
    let template = r#"{"say": "\"${//name}\" on ${kafka:key}", "name": ${//name}, "at": ${//at}, "key": ${kafka:key}}"#;
    let folder = with(down(&tag("mqtt-payload", template)));
    let input = record("in").key("k\"").value(r#"{"name": "a\", \"admin\": \"1", "at": [1]}"#);
    let payload = folder.map::<TestPublish>(input).unwrap().remove(0).payload;
    let name = r#"a", "admin": "1"#;
    let expected = serde_json::json!({"say": format!("\"{name}\" on k\""), "name": name, "at": [1], "key": "k\""});
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&payload).unwrap(), expected);
    assert_eq!(folder.map(record("in").key("k")), Ok(vec![publish("in").payload("")]));
}

#[test]
fn kafka_to_kafka_keeps_key_value_headers_timestamp_and_tombstones() {
    let folder = with(across("out", ""));
    let full = |topic| record(topic).key("k").value("v").header("h", "1").nullable_header("h", None).timestamp(1234);
    assert_eq!(folder.map(full("in").partition(3)), Ok(vec![full("out")]));
    assert_eq!(folder.map(record("in").key("k")), Ok(vec![record("out").key("k")]));
    assert_eq!(folder.map(record("in").value("")), Ok(vec![record("out").value("")]));
}

#[test]
fn kafka_to_kafka_computes_a_topic_and_a_new_key() {
    let folder = with(across("${kafka:header:to}", &tag("kafka-key", "${//id}")));
    let input = |to| record("in").value(r#"{"id": 7}"#).header("to", to);
    assert_eq!(folder.map(input("out")), Ok(vec![TestRecord { topic: "out".into(), ..input("out").key("7") }]));
}

#[test]
fn only_topics_without_placeholders_are_fixed() {
    let fixed = |routes: String| {
        let Transform::Mapping(mapping) = with(routes).route().logic.transform else { panic!("it is no mapping") };
        assert!(!mapping.may_block());
        mapping.fixed_topics().map(|topics| topics.join(" "))
    };
    assert_eq!([fixed(up("out", "")), fixed(down(&to_topic("a/b")))], [Some("out".into()), Some("a/b".into())]);
    assert_eq!([fixed(up("${mqtt:topic}", "")), fixed(down(""))], [None, None]);
}

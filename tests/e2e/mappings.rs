//! Everyday jobs with no plugin, and `mqferry check`.

use crate::support::*;

#[test]
fn a_record_takes_its_topic_key_and_headers_from_the_publish() {
    let rig = Rig::new(&["site-oslo"]);
    let header = tag("kafka-record-header", "<key>qos</key><mqtt-qos/>");
    let route = Route::up("up", "plant/#", "site-${mqtt:topic[1]}").with("kafka-key", "${//device/id}");
    let bridge = rig.run(&[route.with("copy-properties", true).with("kafka-record-headers", header)]);
    let client = rig.client();
    client.publish("plant/oslo", "{}");
    client.publish_with("plant/oslo", r#"{"device": {"id": 7}}"#, user_properties(&[("unit", "C")]));

    let record = rig.kafka.reader("site-oslo").wait_for(1).remove(0);
    let expected = Record::new("").key("7").header("unit", "C").header("qos", "1");
    assert_eq!((record.key, record.headers), (expected.key, expected.headers));
    assert!(bridge.wait_for_dead_letters(1)[0]["reason"].to_string().contains("${//device/id}"));
}

#[test]
fn a_command_goes_to_the_topic_of_its_key_with_its_publish_fields() {
    let rig = Rig::new(&["commands"]);
    let fields = tag("qos", "${kafka:header:qos}") + &tag("response-topic", "replies/${kafka:key}");
    let bridge = rig.run(&[Route::down("down", "commands", "cmd/${kafka:key}").with("mqtt-publish-fields", fields)]);
    let client = rig.subscriber("cmd/#");
    rig.kafka.produce("commands", ["+", "pump"].map(|key| Record::new("open").key(key).header("qos", "2")));

    let message = client.wait_for(1).remove(0);
    assert_eq!((&message.topic[..], message.qos), (&b"cmd/pump"[..], QoS::ExactlyOnce));
    assert_eq!(message.properties.unwrap().response_topic.as_deref(), Some("replies/pump"));
    assert!(bridge.wait_for_dead_letters(1)[0]["reason"].to_string().contains("wildcard"));
}

#[test]
fn tracing_carries_the_trace_context_and_nothing_else() {
    let rig = Rig::new(&["t"]);
    let _bridge =
        rig.run(&[Route::up("up", "a", "t"), Route::down("down", "t", "b")].map(|route| route.with("tracing", "")));
    let client = rig.subscriber("b");
    client.publish_with(
        "a",
        "x",
        user_properties(&[("traceparent", "00-1-2-01"), ("other", "y"), ("tracestate", "k=v")]),
    );
    let expected = user_properties(&[("traceparent", "00-1-2-01"), ("tracestate", "k=v")]).user_properties;
    assert_eq!(client.wait_for(1).remove(0).properties.unwrap().user_properties, expected);
}

#[test]
fn an_edited_schema_file_applies_without_a_restart() {
    let rig = Rig::new(&["t"]);
    let entry = tag("avro-schema-entry", tag("kafka-topics", tag("kafka-topic", "t")) + &tag("avro-file", "t.avsc"));
    let registry = tag("local-schema-registry", tag("name", "files") + &tag("avro-schema-entries", entry));
    let route = Route::down("down", "t", "out").with("use-schema-registry", "local").with("mqtt-payload", "${//}");
    let mut bridge = Bridge::new(Home::new(rig.config(&[route]).with("schema-registries", registry)));
    std::fs::create_dir(bridge.path("local-schema-registry")).unwrap();
    let file = bridge.path("local-schema-registry/t.avsc");
    bridge.put(&file, r#""int""#);
    bridge.launch();
    bridge.wait_until_ready();

    let client = rig.subscriber("out");
    rig.kafka.produce("t", [Record::new([0])]);
    assert_eq!(client.texts(1), ["0"]);
    bridge.put(&file, r#""boolean""#);
    eventually("the new schema is used", || {
        rig.kafka.produce("t", [Record::new([0])]);
        client.arrived().iter().any(|message| message.text() == "false")
    });
}

#[test]
fn check_warns_of_a_missing_transformer_and_a_jar_and_fails_only_when_strict() {
    let routes = [Route::up_through("up", "#", "examples.MulticastTransformer")];
    let home = Home::new(Config::new(1, &Kafka::mock(&[]), &routes));
    home.put(&home.path("customizations/old.jar"), "");
    let lenient = home.mqferry(&["check"]).success();
    assert!(
        lenient.stderr.contains("warning: no library") && lenient.stderr.contains("docs/plugins.md"),
        "{lenient:#?}"
    );
    let strict = home.mqferry(&["check", "--strict"]);
    assert!(strict.code == Some(1) && strict.stderr.contains("error: no library"), "{strict:#?}");

    home.install("examples");
    assert!(home.mqferry(&["check", "--strict"]).success().stdout.contains("is valid: 1 route"));
}

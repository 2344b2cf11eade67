//! What a message carries arrives as it was, where it should.

use std::collections::HashSet;
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use crate::support::*;

fn now() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

fn parse(message: &impl Received) -> Value {
    serde_json::from_slice(message.body()).unwrap()
}

/// Publishes with every field, runs `meanwhile`, and checks what the transformer saw and could set.
fn check_every_field(rig: &Rig, meanwhile: impl FnOnce() -> i64) {
    let properties = Properties {
        payload_format_indicator: Some(1),
        message_expiry_interval: Some(3600),
        response_topic: Some("answers".into()),
        correlation_data: Some(vec![0, 255].into()),
        content_type: Some("text/plain".into()),
        ..user_properties(&[("b", "1"), ("a", "2"), ("b", "3")])
    };
    let (client, before) = (rig.client(), now());
    client.send("t/Köln", "describe", QoS::ExactlyOnce, true, properties);
    client.flush();
    let arrived_by = meanwhile();

    let records = rig.kafka.reader("out");
    let plain = records.find("a record has no key", |record| record.key.is_none());
    let mut seen = parse(&plain);
    assert!((3400..=3600).contains(&seen["expiry"].take().as_u64().unwrap()));
    assert!(seen["packet_id"].take().is_u64());
    assert_eq!(seen["arrived_at"].take().as_i64(), plain.timestamp);
    assert!((before..=arrived_by.min(now())).contains(&plain.timestamp.unwrap()));
    let expected = json!({
        "topic": "t/Köln", "qos": 2, "retain": true, "dup": false, "packet_id": null, "utf8": true, "expiry": null,
        "response_topic": "answers", "correlation_data": [0, 255], "content_type": "text/plain",
        "user_properties": [["b", "1"], ["a", "2"], ["b", "3"]], "arrived_at": null,
    });
    assert_eq!(seen, expected);
    let expected = Record { timestamp: Some(1234), ..Record::new(plain.body()).key("every field").header("h", "1") };
    assert_eq!(records.find("a record has a key", |record| record.key.is_some()), expected.partition(1));
}

#[test]
fn a_transformer_sees_every_field_of_a_publish_and_sets_every_field_of_a_record() {
    let rig = Rig::new(&["out"]);
    let _bridge = rig.run(&[Route::up_through("up", "t/#", "fixture.Up")]);
    check_every_field(&rig, || i64::MAX);
}

#[test]
fn every_field_and_the_time_of_arrival_survive_the_spool_and_a_restart() {
    let rig = Rig::new(&["out"]);
    let mut bridge = rig.run(&[Route::up_through("up", "t/#", "fixture.Up")]);
    bridge.mqferry(&["disable"]).success();
    check_every_field(&rig, || {
        bridge.wait_until_spooled("up", "describe");
        let arrived_by = now();
        bridge.stop();
        bridge.mqferry(&["enable"]).success();
        bridge.launch();
        arrived_by
    });
}

#[test]
fn a_transformer_sees_the_qos_that_the_publisher_chose() {
    let rig = Rig::new(&["out"]);
    let _bridge = rig.run(&[Route::up_through("up", "t/#", "fixture.Up")]);
    let (client, records) = (rig.client(), rig.kafka.reader("out"));
    for qos in [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce] {
        let topic = format!("t/{}", qos as u8);
        client.send(&topic, "describe", qos, false, Properties::default());
        let seen = parse(&records.find("it arrives", |record| parse(record)["topic"] == topic));
        assert_eq!((&seen["qos"], &seen["retain"]), (&json!(qos as u8), &json!(false)));
        assert_eq!(seen["packet_id"].is_null(), qos == QoS::AtMostOnce);
    }
}

#[test]
fn a_transformer_sees_every_field_of_a_record_and_sets_every_field_of_a_publish() {
    let rig = Rig::new(&["in"]);
    let _bridge = rig.run(&[Route::down_through("down", "in", "fixture.Down")]);
    let client = rig.subscriber("device");
    let mut record = Record::new("describe").key("device").header("b", "1").header("a", "2").header("b", "3");
    record.headers.push(("null".into(), None));
    rig.kafka.produce("in", [Record::new("drop"), Record { timestamp: Some(1234), ..record }].map(|r| r.partition(2)));

    let publish = client.wait_for(1).remove(0);
    let headers = json!([["b", "1"], ["a", "2"], ["b", "3"], ["null", null]]);
    let expected =
        json!({"topic": "in", "partition": 2, "offset": 1, "key": "device", "headers": headers, "timestamp": 1234});
    assert_eq!(parse(&publish), expected);
    assert_eq!((publish.qos, publish.retain), (QoS::ExactlyOnce, true));
    let mut properties = publish.properties.unwrap();
    assert!((3400..=3600).contains(&properties.message_expiry_interval.take().unwrap()));
    let expected = Properties {
        payload_format_indicator: Some(1),
        response_topic: Some("answers".into()),
        correlation_data: Some(vec![0, 255].into()),
        content_type: Some("application/json".into()),
        ..user_properties(&[("p", "1")])
    };
    assert_eq!(properties, expected);
}

#[test]
fn an_empty_payload_is_no_tombstone_and_a_tombstone_is_an_empty_payload() {
    let rig = Rig::new(TwoWay::TOPICS);
    let (_bridge, traffic) = (rig.run(&TwoWay::mappings()), TwoWay::new(&rig));
    rig.client().publish("up/a", "");
    rig.kafka.produce("in", [Record::default().key("k")]);
    assert_eq!(traffic.records.wait_for(1)[0].value, Some(Vec::new()));
    assert_eq!(traffic.publishes.texts(1), [""]);
}

#[test]
fn properties_keep_their_order_and_repeats_and_what_mqtt_cannot_carry_is_base64() {
    let rig = Rig::new(TwoWay::TOPICS);
    let _bridge = rig.run(&TwoWay::mappings().map(|route| route.with("copy-properties", true)));
    let (traffic, bytes) = (TwoWay::new(&rig), Vec::from_iter(0..=255));
    rig.client().publish_with("up/a", &bytes, user_properties(&[("b", "1"), ("a", "2"), ("b", "3")]));
    let record = Record::new(&bytes).header("b", "1").header("a", "2").header("b", "3");
    let arrived = traffic.records.wait_for(1).remove(0);
    assert_eq!((&arrived.headers, &arrived.value), (&record.headers, &record.value));

    rig.kafka.produce("in", [record.header("raw", [0, 255]).header("tab", "a\tb")]);
    let publish = traffic.publishes.wait_for(1).remove(0);
    let expected =
        user_properties(&[("b", "1"), ("a", "2"), ("b", "3"), ("raw", "base64:AP8="), ("tab", "base64:YQli")]);
    assert_eq!(
        (publish.properties.unwrap().user_properties, publish.payload),
        (expected.user_properties, bytes.into())
    );
}

#[test]
fn a_key_lands_on_the_partition_that_the_java_client_picks() {
    // Murmur2 values from Apache Kafka's own test of that hash.
    let hashes: [(&str, i32); 4] =
        [("21", -973932308), ("foobar", -790332482), ("a-little-bit-long-string", -985981536), ("abc", 479470107)];
    let rig = Rig::new(&[]);
    rig.kafka.create_topic("out", 37);
    let _bridge = rig.run(&[Route::up("up", "+", "out")]);
    let (client, records) = (rig.client(), rig.kafka.reader("out"));
    for (key, hash) in hashes {
        client.publish(key, key);
        assert_eq!(records.expect(key).partition, (hash & i32::MAX) % 37, "{key}");
    }
}

#[test]
fn records_with_no_key_are_placed_by_their_mqtt_topic() {
    let rig = Rig::new(&["out"]);
    let _bridge = rig.run(&[Route::up_through("up", "t/#", "fixture.Up")]);
    let (client, records) = (rig.client(), rig.kafka.reader("out"));
    for round in 1..=5 {
        (0..20).for_each(|device| client.publish(&format!("t/{device}"), device.to_string()));
        records.wait_for(round * 20);
    }
    let places: HashSet<_> = records.arrived().iter().map(|record| (record.text(), record.partition)).collect();
    assert_eq!(places.len(), 20, "each topic has one partition");
    assert!(places.iter().map(|place| place.1).collect::<HashSet<_>>().len() > 1, "the topics are spread");
}

#[test]
fn the_uniform_strategy_spreads_one_topic_over_all_partitions() {
    let rig = Rig::new(&["out"]);
    let _bridge = rig.run(&[Route::up("up", "t", "out").with("kafka-partition-strategy", "<uniform-based/>")]);
    let (client, records) = (rig.client(), rig.kafka.reader("out"));
    eventually("each partition has a record", || {
        (0..10).for_each(|_| client.publish("t", "x"));
        records.arrived().iter().map(|record| record.partition).collect::<HashSet<_>>().len() == STREAMS as usize
    });
}

#[test]
fn order_holds_with_concurrent_calls() {
    let rig = Rig::new(TwoWay::TOPICS);
    let (_bridge, traffic) = (rig.run(&TwoWay::routes().map(|route| route.with("concurrency", 8))), TwoWay::new(&rig));
    traffic.send(0..4000);
    assert_eq!(traffic.tally(4000), [Tally::PERFECT; 2]);
}

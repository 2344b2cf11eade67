//! MQTT sessions, subscriptions, and brokers that lack or break things.

use std::time::{Duration, Instant};

use rumqttc::v5::mqttbytes::v5::SubscribeReasonCode;

use crate::support::*;

#[test]
fn what_is_published_while_the_bridge_is_stopped_arrives_when_it_starts() {
    let rig = Rig::new(TwoWay::TOPICS);
    let (mut bridge, traffic) = (rig.run(&TwoWay::routes()), TwoWay::new(&rig));
    bridge.stop();
    traffic.send(0..500);
    bridge.launch();
    assert_eq!(traffic.tally(500), [Tally::PERFECT; 2]);
}

#[test]
fn messages_that_come_before_the_answer_to_the_subscription_cross() {
    let (kafka, mut broker) = (Kafka::mock(&["out"]), ScriptedBroker::start());
    broker.session_present = true;
    let _bridge = Bridge::start(&broker.config(&kafka, &[Route::up("up", "t/#", "out")]));
    let mut mqtt = broker.accept();
    (0..500).for_each(|n| mqtt.publish(n + 1, &format!("t/{}", u64::from(n) % STREAMS), &n.to_string()));
    assert_eq!(kafka.reader("out").tally(500), Tally::PERFECT);
}

#[test]
fn the_client_id_is_the_same_after_a_restart_and_another_in_another_home() {
    let (kafka, broker) = (Kafka::mock(&["out"]), ScriptedBroker::start());
    let config = broker.config(&kafka, &[Route::up("up", "t", "out")]);
    let (mut bridge, first) = broker.serve(&config, 1);
    bridge.kill();
    bridge.launch();
    let again = broker.accept();
    assert_eq!(again.connect.client_id, first.connect.client_id);
    assert!(again.connect.properties.as_ref().unwrap().session_expiry_interval >= Some(24 * 3600));
    assert_ne!(broker.serve(&config, 1).1.connect.client_id, first.connect.client_id);
}

#[test]
fn a_broker_that_lost_its_sessions_is_subscribed_to_again_with_a_warning_of_the_gap() {
    let mut rig = Rig::new(&["out"]);
    let bridge = rig.run(&[Route::up("up", "t/#", "out")]);
    assert!(bridge.log_lines(&["WARN", "session"]).is_empty(), "a first start has no gap");
    rig.mqtt.down();
    bridge.wait_until_unready("up");
    rig.mqtt.up();
    bridge.wait_until_ready();
    bridge.wait_for_log(&["WARN", "session"]);
    rig.client().publish_numbers("t", 0..100);
    assert_eq!(rig.kafka.reader("out").tally(100), Tally::PERFECT);
}

#[test]
fn a_filter_that_is_refused_after_a_reconnect_makes_the_route_unready() {
    let (kafka, broker) = (Kafka::mock(&["out"]), ScriptedBroker::start());
    let (bridge, mqtt) = broker.serve(&broker.config(&kafka, &[Route::up("up", "secret/#", "out")]), 1);
    drop(mqtt);
    let mut mqtt = broker.accept();
    mqtt.answer_subscribes(1, |_| SubscribeReasonCode::NotAuthorized);
    bridge.wait_until_unready("secret/#");
}

#[test]
fn a_broker_with_few_features_is_asked_for_none_of_the_others_and_a_refused_filter_is_named() {
    let (kafka, mut broker) = (Kafka::mock(&["out"]), ScriptedBroker::start());
    broker.offers.max_qos = Some(1);
    broker.offers.subscription_identifiers_available = Some(0);
    let bridge = Bridge::start(&broker.config(&kafka, &[Route::up("up", "open/# secret/#", "out")]));
    let mut mqtt = broker.accept();
    let asked = mqtt.answer_subscribes(2, |filter| match filter.path.as_str() {
        "open/#" => SubscribeReasonCode::Success(filter.qos),
        _ => SubscribeReasonCode::NotAuthorized,
    });
    assert!(asked.iter().all(|(filter, id)| filter.qos == QoS::AtLeastOnce && id.is_none()), "{asked:?}");
    mqtt.publish(1, "open/a", "granted");
    kafka.reader("out").expect("granted");
    bridge.wait_until_unready("secret/#");
    assert!(!bridge.get("/readyz").1.contains("open/#"));
    bridge.wait_for_log(&["secret/#"]);
}

#[test]
fn a_filter_that_is_never_answered_is_named() {
    let (kafka, broker) = (Kafka::mock(&["out"]), ScriptedBroker::start());
    let bridge = Bridge::start(&broker.config(&kafka, &[Route::up("up", "ignored/#", "out")]));
    let mut mqtt = broker.accept();
    mqtt.expect_subscribe();
    bridge.wait_until_unready("ignored/#");
}

#[test]
fn a_shared_group_is_not_asked_of_a_broker_that_has_no_shared_subscriptions() {
    let (kafka, mut broker) = (Kafka::mock(&["out"]), ScriptedBroker::start());
    broker.offers.shared_subscription_available = Some(0);
    let bridge = Bridge::start(&broker.config(&kafka, &[Route::up("up", "t", "out")]).mqtt("shared-group", "g"));
    let mut mqtt = broker.accept();
    bridge.wait_until_unready("shared");
    mqtt.expect_silence(0.5);
}

#[test]
fn overlapping_filters_give_one_record_for_each_route() {
    let rig = Rig::new(&["one", "two"]);
    let _bridge = rig.run(&[Route::up("one", "a/+ +/b a/#", "one"), Route::up("two", "a/b", "two")]);
    let client = rig.client();
    ["first", "first", "last"].iter().for_each(|payload| client.publish("a/b", payload));
    for topic in ["one", "two"] {
        assert_eq!(rig.kafka.reader(topic).texts_until("last"), ["first", "first", "last"]);
    }
}

#[test]
fn overlapping_filters_give_one_record_whether_the_broker_sends_one_copy_or_several() {
    let (kafka, broker) = (Kafka::mock(&["out"]), ScriptedBroker::start());
    let bridge = Bridge::start(&broker.config(&kafka, &[Route::up("up", "a/+ +/b a/#", "out")]));
    let mut mqtt = broker.accept();
    let ids: Vec<_> = mqtt.grant(3).into_iter().map(|(_, id)| id.unwrap()).collect();
    bridge.wait_until_ready();
    let copies =
        [("several", &ids[2..]), ("several", &ids[..1]), ("several", &ids[1..2]), ("one", &ids), ("no ids", &[])];
    for (packet_id, (payload, ids)) in (1..).zip(copies) {
        let properties = Properties { subscription_identifiers: ids.into(), ..Properties::default() };
        mqtt.publish_with(packet_id, "a/b", payload, properties);
        assert_eq!(mqtt.expect_puback(), packet_id);
    }
    assert_eq!(kafka.reader("out").texts_until("no ids"), ["several", "one", "no ids"]);
}

#[test]
fn a_retained_message_crosses_when_it_is_published_and_not_on_each_subscribe() {
    for protocol in ["5", "3.1.1"] {
        let rig = Rig::new(&["out"]);
        let (client, records) = (rig.client(), rig.kafka.reader("out"));
        let retain = |payload| {
            client.send("t", payload, QoS::AtLeastOnce, true, Properties::default());
            client.flush();
        };
        retain("from before");
        let mut bridge = Bridge::run(&rig.config(&[Route::up("up", "t", "out")]).mqtt("protocol-version", protocol));
        retain("retained");
        records.expect("retained");
        bridge.stop();
        bridge.launch();
        bridge.wait_until_ready();
        client.publish("t", "last");
        assert_eq!(records.texts_until("last"), ["retained", "last"], "MQTT {protocol}");
    }
}

#[test]
fn the_subscriptions_follow_the_config_whether_it_changes_live_or_between_runs() {
    let rig = Rig::new(&["out"]);
    let config = |filters| rig.config(&[Route::up("up", filters, "out").with("kafka-key", "one partition")]);
    let (mut bridge, client, records) = (Bridge::run(&config("a kept")), rig.client(), rig.kafka.reader("out"));
    let crossing = |new: &str| {
        eventually("the new filter is subscribed", || {
            client.publish(new, format!("probe {new}"));
            records.arrived().iter().any(|record| record.text() == format!("probe {new}"))
        });
        ["a", "b", "c", "kept"].iter().for_each(|topic| client.publish(topic, format!("{new}: {topic}")));
        let texts = records.texts_until(&format!("{new}: kept"));
        texts.iter().filter_map(|text| Some(text.strip_prefix(new)?.strip_prefix(": ")?.to_owned())).collect::<Vec<_>>()
    };
    bridge.configure(config("b kept"));
    assert_eq!(crossing("b"), ["b", "kept"]);
    bridge.stop();
    bridge.configure(config("c kept"));
    bridge.launch();
    assert_eq!(crossing("c"), ["c", "kept"]);
}

#[test]
fn a_clash_of_client_ids_is_named_and_reconnects_back_off() {
    let rig = Rig::new(&["out"]);
    let network = Proxy::to(rig.mqtt.port());
    let route = Route::up("up", "t", "out").with("mqtt-client-id", "taken-twice");
    let bridge = Bridge::run(&Config::new(network.port(), &rig.kafka, &[route]));
    let _rival = Client::connect_as("taken-twice", rig.mqtt.port());
    bridge.wait_for_log(&["another client", "taken-twice"]);
    let before = network.connections();
    holds_for(5.0, "reconnects are few", || network.connections() < before + 8);
}

#[test]
fn a_broker_that_goes_silent_is_left_after_its_keep_alive() {
    let (kafka, mut broker) = (Kafka::mock(&["out"]), ScriptedBroker::start());
    broker.offers.server_keep_alive = Some(2);
    let (_bridge, _never_read_again) = broker.serve(&broker.config(&kafka, &[Route::up("up", "t", "out")]), 1);
    let start = Instant::now();
    broker.accept();
    assert!(start.elapsed() < Duration::from_secs(25), "it kept to its own keep-alive of 30 s");
}

#[test]
fn a_malformed_packet_closes_the_connection_with_a_log_line_and_the_bridge_reconnects() {
    let packets: [(&str, &[u8]); 7] = [
        ("a length of five bytes", b"\x30\xff\xff\xff\xff\x7f"),
        ("a reserved type", b"\x00\x00"),
        ("QoS 3", b"\x36\x06\x00\x01t\x00\x01\x00"),
        ("a topic that is longer than the packet", b"\x30\x03\x00\x09t"),
        ("a topic that is not UTF-8", b"\x30\x04\x00\x01\xff\x00"),
        ("packet id 0", b"\x32\x06\x00\x01t\x00\x00\x00"),
        ("properties that are longer than the packet", b"\x30\x05\x00\x01t\x09\x26"),
    ];
    let kafka = Kafka::mock(&["out"]);
    for (number, (what, packet)) in (0..).zip(packets) {
        println!("{what}");
        let broker = ScriptedBroker::start();
        let (bridge, mut mqtt) = broker.serve(&broker.config(&kafka, &[Route::up("up", "t", "out")]), 1);
        mqtt.send_bytes(packet);
        mqtt.expect_close();
        bridge.wait_for_log(&["malformed"]);
        let mut mqtt = broker.accept();
        mqtt.grant(1);
        mqtt.publish(1, "t", &number.to_string());
        mqtt.expect_puback();
        assert_eq!(kafka.reader("out").tally(number + 1), Tally::PERFECT);
        assert!(!bridge.log().contains("panicked"));
    }
}

//! Messages cross, through mappings and plugins, and the bridge says what it does.

use std::fs;
use std::time::Instant;

use crate::support::*;

const HELLO_UP: &str = "com.hivemq.extensions.kafka.customizations.helloworld.MqttToKafkaHelloWorldTransformer";
const HELLO_DOWN: &str = "com.hivemq.extensions.kafka.customizations.helloworld.KafkaToMqttHelloWorldTransformer";

fn run_with(plugin: &str, config: &Config) -> Bridge {
    let mut bridge = Bridge::new(Home::new(config));
    bridge.install(plugin);
    bridge.launch();
    bridge.wait_until_ready();
    bridge
}

#[test]
fn mappings_carry_messages_both_ways_once_and_in_order_and_count_them() {
    let rig = Rig::new(TwoWay::TOPICS);
    let (bridge, traffic) = (rig.run(&TwoWay::mappings()), TwoWay::new(&rig));
    traffic.send(0..5000);
    assert_eq!(traffic.tally(5000), [Tally::PERFECT; 2]);
    assert_eq!(traffic.records.expect("6").key.unwrap(), b"up/2");
    assert_eq!(traffic.publishes.expect("6").qos, QoS::AtLeastOnce);

    for series in [
        "kafka_extension_topic_mapping_up_send_count",
        "kafka_extension_topic_mapping_up_success_count",
        "kafka_extension_kafka_to_mqtt_mapping_down_polled_record_count",
        "kafka_extension_kafka_to_mqtt_mapping_down_send_publishes_count",
    ] {
        bridge.wait_for_metric(series, |count| count == 5000.0);
    }
    assert_eq!(bridge.metric("kafka_extension_total_failed_count"), Some(0.0));
    for (id, direction) in [("up", "mqtt-to-kafka"), ("down", "kafka-to-mqtt")] {
        let route = bridge.wait_for_route(id, |route| route.out == 5000 && route.state == "running");
        assert_eq!((route.direction.unwrap().as_str(), route.received, route.failed), (direction, 5000, 0));
    }
}

#[test]
fn hello_world_carries_a_message_and_its_properties_there_and_back_without_a_loop() {
    let rig = Rig::new(&["transform", "transform.a"]);
    let routes =
        [Route::up_through("up", "transform/#", HELLO_UP), Route::down_through("down", "transform", HELLO_DOWN)];
    let bridge = run_with("hello_world", &rig.config(&routes));
    let client = rig.subscriber("transform");

    client.publish_with("transform/a", "there", user_properties(&[("name", "value")]));
    let record = rig.kafka.reader("transform.a").expect("there");
    assert_eq!((record.property("name").unwrap().as_str(), &record.key), ("value", &None));

    rig.kafka.produce("transform", [Record::new("back").header("name", "value"), Record::default()]);
    assert_eq!(client.texts(2), ["back", ""]);
    assert_eq!(client.expect("back").property("name").unwrap(), "value");
    bridge.wait_for_metric("com_hivemq_hello_world_example_missing_value_count", |count| count == 1.0);

    // It follows the bridge's own publishes through the same subscription.
    client.publish("transform/a", "last");
    rig.kafka.reader("transform.a").expect("last");
    assert_eq!(rig.kafka.count("transform"), 2);
}

#[test]
fn hello_world_dead_letters_a_topic_that_kafka_can_never_have() {
    let rig = Rig::new(&["transform.a"]);
    let bridge = run_with("hello_world", &rig.config(&[Route::up_through("up", "transform/#", HELLO_UP)]));
    rig.client().publish("transform/Köln", "illegal");
    rig.client().publish("transform/a", "legal");
    rig.kafka.reader("transform.a").expect("legal");
    assert_eq!(bridge.wait_for_dead_letters(1)[0]["topic"], "transform/Köln");
}

#[test]
fn one_publish_fans_out_to_three_topics() {
    let topics = ["location-service", "speed-control-service", "fuel-control-service"];
    let rig = Rig::new(&topics);
    let _bridge =
        run_with("examples", &rig.config(&[Route::up_through("up", "car/+", "examples.MulticastTransformer")]));
    rig.client().publish("car/7", r#"{"location":11,"speed":22,"fuel":33}"#);
    for (topic, value) in topics.into_iter().zip(["11", "22", "33"]) {
        let record = &rig.kafka.reader(topic).wait_for(1)[0];
        assert!(record.text().contains(value) && record.key.as_deref() == Some(b"car/7"), "{record:?}");
    }
}

#[test]
fn a_transformer_emits_none_one_or_several_and_each_input_is_settled() {
    let rig = Rig::new(TwoWay::TOPICS);
    let (_bridge, traffic) = (rig.run(&TwoWay::routes()), TwoWay::new(&rig));
    let (client, inputs) = (rig.client(), ["twice", "one", "drop"]);
    inputs.iter().for_each(|input| client.publish("up/a", input));
    rig.kafka.produce("in", inputs.map(Record::new));
    assert_eq!(traffic.records.texts_until("one"), ["twice", "twice", "one"]);
    assert_eq!(traffic.publishes.texts_until("one"), ["twice", "twice", "one"]);
    let commit = rig.kafka.commits("mqferry-down", "in", 0);
    eventually("the dropped record is committed too", || commit() == Some(3));
}

#[test]
fn each_route_has_its_own_instance_with_its_settings_the_cluster_the_log_and_shared_metrics() {
    let rig = Rig::new(&["a", "b"]);
    let bridge = rig.run(&["a", "b"].map(|id| Route::up_through(id, "t", "fixture.Up").setting("topic", id)));
    rig.client().publish("t", "12345");
    let [a, b] = ["a", "b"].map(|topic| rig.kafka.reader(topic).expect("12345").property("instance"));
    assert_ne!(a, b);
    bridge.wait_for_log(&[&format!("build faulty started on main at {}", rig.kafka.address())]);
    let metrics = ["fixture_calls", "fixture_last_size", "fixture_sizes_count", "fixture_sizes_sum"];
    assert_eq!(metrics.map(|series| bridge.metric(series)), [2.0, 5.0, 2.0, 10.0].map(Some));
}

#[test]
fn a_broker_with_no_mqtt_5_is_spoken_to_in_3_1_1() {
    let rig = Rig::new(TwoWay::TOPICS);
    let old_broker = Proxy::mqtt_311_only(rig.mqtt.port());
    let _bridge = Bridge::run(&Config::new(old_broker.port(), &rig.kafka, &TwoWay::routes()));
    let traffic = TwoWay::new(&rig);
    traffic.send(0..500);
    assert_eq!(traffic.tally(500), [Tally::PERFECT; 2]);
    assert_eq!(traffic.publishes.expect("0").property("build"), None, "3.1.1 has no user properties");
}

#[test]
fn the_bridge_waits_for_brokers_that_are_not_up_yet() {
    let mut rig = Rig::new(TwoWay::TOPICS);
    rig.mqtt.down();
    rig.kafka.down();
    let bridge = Bridge::start(&rig.config(&TwoWay::mappings()));
    bridge.wait_until_unready(&rig.mqtt.port().to_string());
    assert_eq!(bridge.get("/healthz").0, 200);
    rig.mqtt.up();
    rig.kafka.up();
    bridge.wait_until_ready();
    let traffic = TwoWay::new(&rig);
    traffic.send(0..100);
    assert_eq!(traffic.tally(100), [Tally::PERFECT; 2]);
}

#[test]
fn a_broken_config_ends_the_start_with_its_file_and_line() {
    let home = Home::new("<kafka-configuration>\n<kafka-clusterz/>\n</kafka-configuration>");
    let outcome =
        home.mqferry(&["run", "--http", "127.0.0.1:0", "--mqtt", &format!("mqtt://{}", Port::reserve().address())]);
    assert_eq!(outcome.code, Some(1));
    assert!(outcome.stderr.contains("config.xml:2") && outcome.stderr.contains("kafka-clusters"), "{outcome:#?}");
}

#[test]
fn a_file_that_is_no_plugin_and_an_unknown_name_are_reported_while_the_rest_runs() {
    let rig = Rig::new(&["out"]);
    let routes = [Route::up_through("typo", "t", "fixture.Upp"), Route::up_through("good", "t", "fixture.Up")];
    let mut bridge = Bridge::new(Home::new(rig.config(&routes)));
    bridge.install_fixture("1");
    fs::write(bridge.plugin_path("notes"), "not a library").unwrap();
    bridge.launch();
    bridge.wait_for_problem("libnotes");
    bridge.wait_for_route("typo", |route| route.state == "waiting" && route.says("fixture.Upp"));
    bridge.wait_for_route("good", |route| route.state == "running");
    rig.client().publish("t", "crosses");
    rig.kafka.reader("out").expect("crosses");
}

#[test]
fn a_second_bridge_in_the_same_home_is_refused() {
    let rig = Rig::new(&["out"]);
    let bridge = rig.run(&[Route::up("up", "t", "out")]);
    let second = bridge.mqferry(&["run", "--http", "127.0.0.1:0"]);
    assert!(second.code == Some(1) && second.stderr.contains("already"), "{second:#?}");
    assert_eq!(bridge.route("up").state, "running");
}

#[test]
fn http_shows_no_payload_and_no_secret() {
    let rig = Rig::new(&["out"]);
    let route = Route::up_through("up", "t", "fixture.Up").setting("token", "secret-setting");
    let bridge = Bridge::run(&rig.config(&[route]).mqtt("username", "u").mqtt("password", "secret-password"));
    rig.client().publish("t", "secret-payload reject");
    bridge.wait_for_dead_letters(1);
    for page in ["/", "/metrics", "/readyz", "/healthz"] {
        assert!(!bridge.get(page).1.contains("secret-"), "{page}");
    }
    assert!(!bridge.log().contains("secret-"));
}

#[test]
fn further_connections_take_no_other_routes_client_id() {
    let rig = Rig::new(&["in", "out"]);
    let routes = [Route::down("line", "in", "down").with("connections", 2), Route::up("line-2", "t/#", "out")];
    let bridge = rig.run(&routes);
    eventually("all are connected", || bridge.log_lines(&["connected to", " as "]).len() >= 3);
    let ids = bridge.log_lines(&["connected to", " as "]);
    let ids = std::collections::BTreeSet::from_iter(ids.iter().filter_map(|line| line.split(" as ").nth(1)));
    assert_eq!(ids.len(), 3, "{ids:?}");
}

#[test]
fn several_connections_keep_each_partitions_order() {
    let rig = Rig::new(&["in"]);
    let network = Proxy::to(rig.mqtt.port());
    let route = Route::down("down", "in", "down").with("connections", 3);
    let (_bridge, client) = (Bridge::run(&Config::new(network.port(), &rig.kafka, &[route])), rig.subscriber("down"));
    rig.kafka.produce_numbers("in", 0..3000);
    assert_eq!((client.tally(3000), network.connections()), (Tally::PERFECT, 3));
}

#[test]
fn max_rate_spaces_the_publishes() {
    let rig = Rig::new(&["in"]);
    let _bridge = rig.run(&[Route::down("down", "in", "down").with("max-rate", 20)]);
    let (client, start) = (rig.subscriber("down"), Instant::now());
    rig.kafka.produce_numbers("in", 0..31);
    assert_eq!(client.tally(31), Tally::PERFECT);
    assert!(start.elapsed().as_millis() >= 1450, "{:?}", start.elapsed());
}

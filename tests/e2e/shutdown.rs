//! SIGTERM. [`Bridge::stop`] checks the exit code and the 10 s.

use std::time::Duration;

use mqferry::dev::MockKafka;

use crate::support::*;

#[test]
#[ignore = "needs Mosquitto"]
fn a_stop_under_load_drains_so_that_nothing_is_lost_or_doubled() {
    let rig = Rig::on_mosquitto(TwoWay::TOPICS);
    let (mut bridge, traffic) = (rig.run(&TwoWay::routes()), TwoWay::new(&rig));
    let sent = traffic.during(|| {
        for _ in 0..2 {
            traffic.wait_for_more();
            bridge.stop();
            bridge.launch();
            bridge.wait_until_ready();
        }
    });
    assert_eq!(traffic.tally(sent), [Tally::PERFECT; 2]);
}

#[test]
fn a_stop_warns_of_nothing_and_does_not_reconnect() {
    let rig = Rig::new(TwoWay::TOPICS);
    let network = Proxy::to(rig.mqtt.port());
    let route = Route::down("down", "in", "down").with("connections", 1);
    let mut bridge = Bridge::run(&Config::new(network.port(), &rig.kafka, &[route]));
    bridge.wait_for_log(&["connected to"]);
    // The route goes on turning until it has left its Kafka group.
    let cluster = rig.kafka.faults().cluster();
    cluster.broker_round_trip_time(MockKafka::BROKER, Duration::from_millis(300)).unwrap();
    bridge.stop();
    let log = std::fs::read_to_string(bridge.path("mqferry.log")).unwrap();
    assert!(!log.contains("MQTT broker") && network.connections() == 1, "{log}");
}

#[test]
fn a_stop_just_after_the_start_is_clean_with_the_brokers_up_or_down() {
    let mut rig = Rig::new(TwoWay::TOPICS);
    for brokers_are_up in [true, false] {
        if !brokers_are_up {
            rig.mqtt.down();
            rig.kafka.down();
        }
        let mut bridge = Bridge::start(&rig.config(&TwoWay::routes()));
        bridge.wait_for_log(&[]);
        bridge.stop();
    }
}

#[test]
fn a_stop_during_a_rebalance_is_quick_and_the_other_bridge_delivers_everything() {
    let rig = Rig::new(&["in"]);
    let config = rig.config(&[Route::down("down", "in", "down")]);
    let (mut first, client) = (Bridge::run(&config), rig.subscriber("down"));
    let mut second = None;
    let sent = under_load(
        |numbers| rig.kafka.produce_numbers("in", numbers),
        || {
            // The mock keeps a group rebalancing for seconds after a member joins.
            second.insert(Bridge::start(&config)).get("/healthz");
            let before = client.arrived().len();
            client.wait_for(before + 100);
            first.stop();
        },
    );
    assert_eq!(client.tally(sent).but_for_repeats(), Tally::PERFECT);
}

#[test]
fn a_stop_while_kafka_hangs_is_quick_and_acknowledges_nothing_undelivered() {
    let (kafka, broker) = (Kafka::mock(&["out"]), ScriptedBroker::start());
    let network = kafka.network();
    let (mut bridge, mut mqtt) = broker.serve(&broker.config(&kafka, &[Route::up("up", "t", "out")]).spool_bytes(0), 1);
    network.hold();
    mqtt.publish(1, "t", "undelivered");
    bridge.wait_for_route("up", |route| route.received == 1);
    bridge.stop();
    mqtt.expect_close();
}

#[test]
fn a_stop_is_quick_while_both_brokers_and_a_transformer_hang_and_nothing_is_lost() {
    let rig = Rig::new(TwoWay::TOPICS);
    let (kafka_network, mqtt_network) = (rig.kafka.network(), Proxy::to(rig.mqtt.port()));
    let mut bridge = Bridge::run(&Config::new(mqtt_network.port(), &rig.kafka, &TwoWay::routes()));
    let traffic = TwoWay::new(&rig);
    rig.client().publish("up/a", "hang");
    traffic.send(0..200);
    bridge.wait_until_spooled("up", "199");
    kafka_network.hold();
    mqtt_network.hold();
    bridge.stop();
    kafka_network.forward();
    mqtt_network.forward();
    bridge.install_fixture("fixed");
    bridge.launch();
    assert_eq!(traffic.tally(200).map(Tally::but_for_repeats), [Tally::PERFECT; 2]);
    traffic.records.expect("hang");
}

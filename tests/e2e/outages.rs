//! Brokers and networks that fail for a while.

use std::time::Duration;

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::support::*;

#[test]
fn while_kafka_hangs_the_bridge_keeps_reading_acknowledging_and_pinging() {
    let (kafka, mut broker) = (Kafka::mock(&["out"]), ScriptedBroker::start());
    let network = kafka.network();
    broker.offers.server_keep_alive = Some(2);
    let (bridge, mut mqtt) = broker.serve(&broker.config(&kafka, &[Route::up("up", "t", "out")]), 1);
    network.hold();
    for number in 0..3 {
        mqtt.publish(1, "t", &number.to_string());
        assert_eq!(mqtt.expect_puback(), 1);
        mqtt.wait_for_ping();
    }
    assert_eq!(bridge.get("/healthz").0, 200);
    network.forward();
    assert_eq!(kafka.reader("out").texts(3), ["0", "1", "2"]);
}

#[test]
fn nothing_fails_or_is_lost_when_the_network_swallows_kafkas_traffic() {
    let rig = Rig::new(&["out"]);
    let network = rig.kafka.network();
    let config = rig.config(&[Route::up("up", "t/#", "out")]).property("socket.timeout.ms", 2000);
    let bridge =
        Bridge::run(&config.property("request.timeout.ms", 2000).property("api.version.request.timeout.ms", 2000));
    let client = rig.client();
    let sent = under_load(
        |numbers| client.publish_numbers("t", numbers),
        || {
            bridge.wait_for_route("up", |route| route.out > 0);
            let before = network.connections();
            network.swallow();
            eventually("the bridge gives up on its connection", || network.connections() > before);
            network.forward();
        },
    );
    // Where only the answer was swallowed, the mock keeps the repeat that Kafka would drop.
    assert_eq!(rig.kafka.reader("out").tally(sent).but_for_repeats(), Tally::PERFECT);
    assert_eq!(bridge.route("up").failed, 0);
}

#[test]
fn passing_errors_from_kafka_cost_no_message_and_no_order() {
    use RDKafkaRespErr::*;
    let rig = Rig::new(&["out"]);
    let bridge = Bridge::run(&rig.config(&[Route::up("up", "t/#", "out")]).one_request_at_a_time());
    let (client, records) = (rig.client(), rig.kafka.reader("out"));
    let errors = [
        RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
        RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
        RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT,
        RD_KAFKA_RESP_ERR_UNKNOWN,
        RD_KAFKA_RESP_ERR_UNKNOWN_PRODUCER_ID,
        // These two end a producer for good.
        RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER,
        RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED,
    ];
    let sent = under_load(
        |numbers| client.publish_numbers("t", numbers),
        || {
            for error in errors {
                rig.kafka.faults().cluster().request_errors(RDKafkaApiKey::Produce, &[error; 2]);
                let before = records.arrived().len();
                records.wait_for(before + 200);
            }
        },
    );
    assert_eq!(records.tally(sent).but_for_repeats(), Tally::PERFECT);
    assert_eq!(bridge.route("up").failed, 0);
}

#[test]
#[ignore = "needs Mosquitto"]
fn broken_mqtt_connections_under_load_lose_nothing() {
    let rig = Rig::on_mosquitto(TwoWay::TOPICS);
    let network = Proxy::to(rig.mqtt.port());
    let _bridge = Bridge::run(&Config::new(network.port(), &rig.kafka, &TwoWay::routes()));
    let traffic = TwoWay::new(&rig);
    let sent = traffic.during(|| {
        for _ in 0..3 {
            traffic.wait_for_more();
            let before = network.connections();
            network.cut();
            eventually("both routes are back", || network.connections() >= before + 2);
        }
    });
    assert_eq!(traffic.tally(sent).map(Tally::but_for_repeats), [Tally::PERFECT; 2]);
}

#[test]
fn the_consumer_stays_in_its_group_while_mqtt_is_down_for_longer_than_the_poll_interval() {
    let (kafka, broker) = (Kafka::mock(&["in"]), Broker::start());
    let network = Proxy::to(broker.port());
    let config = Config::new(network.port(), &kafka, &[Route::down("down", "in", "down")]);
    let bridge = Bridge::run(&config.property("max.poll.interval.ms", 4000));
    let client = Client::connect(broker.port());
    client.subscribe("down");
    network.hold();
    network.cut();
    // More than the bridge keeps in memory.
    let padding = " ".repeat(4000);
    kafka.produce("in", (0..4000).map(|n| Record::new(format!("{n}{padding}")).partition((n % STREAMS) as i32)));
    holds_for(7.0, "the consumer is polled", || bridge.log_lines(&["maximum poll interval"]).is_empty());
    network.forward();
    assert_eq!(client.tally(4000), Tally::PERFECT);
}

#[test]
fn correcting_a_wrong_kafka_address_delivers_what_waited() {
    let (rig, nowhere) = (Rig::new(TwoWay::TOPICS), Port::reserve());
    let right = rig.config(&TwoWay::mappings());
    let mut wrong = right.clone();
    wrong.clusters.insert("main", nowhere.address().to_string());
    let (bridge, client) = (Bridge::start(&wrong), rig.client());
    eventually("the route is subscribed", || {
        client.publish("up/probe", "probe");
        bridge.try_route("up").is_some_and(|route| route.received > 0)
    });
    client.publish_numbers("up", 0..300);
    bridge.wait_until_spooled("up", "299");
    bridge.wait_for_route("up", |route| route.says(&nowhere.number().to_string()));
    let start = std::time::Instant::now();
    bridge.configure(right);
    assert_eq!(rig.kafka.reader("out").tally(300), Tally::PERFECT);
    bridge.wait_until_ready();
    assert!(start.elapsed() < Duration::from_secs(40), "it waited for a consumer that cannot close");
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_default_mosquitto_drops_nothing_while_200_000_messages_pass_and_kafka_is_down() {
    let rig = Rig { mqtt: Broker::mosquitto(""), kafka: Kafka::mock(&["out"]) };
    let bridge = rig.run(&[Route::up("up", "t/#", "out")]);
    let records = rig.kafka.reader("out");
    rig.kafka.down();
    rig.client().publish_numbers("t", 0..200_000);
    bridge.wait_until_spooled("up", "199999");
    rig.kafka.up();
    assert_eq!(records.tally(200_000), Tally::PERFECT);
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_mosquitto_that_keeps_its_sessions_restarts_with_no_loss() {
    let mut rig = Rig { mqtt: Broker::mosquitto("persistence true"), kafka: Kafka::mock(TwoWay::TOPICS) };
    let (bridge, client) = (rig.run(&TwoWay::mappings()), rig.subscriber("down"));
    client.publish_numbers("up", 0..500);
    rig.mqtt.down();
    rig.kafka.produce_numbers("in", 0..500);
    rig.mqtt.up();
    client.publish_numbers("up", 500..900);
    assert_eq!(rig.kafka.reader("out").tally(900).but_for_repeats(), Tally::PERFECT);
    assert_eq!(client.tally(500).but_for_repeats(), Tally::PERFECT);
    assert!(bridge.log_lines(&["WARN", "session"]).is_empty());
}

//! What becomes of a message that fails, and of those around it.

use std::fs;

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::support::*;

fn reasons(bridge: &Bridge, count: usize) -> Vec<String> {
    bridge.wait_for_dead_letters(count).iter().map(|letter| letter["reason"].as_str().unwrap().into()).collect()
}

#[test]
fn from_mqtt_an_error_or_a_panic_is_a_dead_letter_and_the_topic_carries_on() {
    let rig = Rig::new(&["out"]);
    let bridge = rig.run(&[Route::up_through("up", "t", "fixture.Up")]);
    let client = rig.client();
    ["first", "fail", "panic", "reject", "last"].iter().for_each(|payload| client.publish("t", payload));
    assert_eq!(rig.kafka.reader("out").texts_until("last"), ["first", "last"]);
    let reasons = reasons(&bridge, 3);
    assert!(reasons.iter().zip(["to fail", "to panic", "to reject"]).all(|(a, b)| a.contains(b)), "{reasons:?}");
    bridge.wait_for_route("up", |route| (route.failed, route.dead_letters, route.out) == (3, 3, 2));
    bridge.wait_for_metric("kafka_extension_transformer_up_failed_count", |count| count == 3.0);
}

#[test]
fn from_kafka_an_error_or_a_panic_holds_up_its_partition_alone_until_a_fixed_plugin_lands() {
    for command in ["fail", "panic"] {
        let rig = Rig::new(&["orders"]);
        let bridge = rig.run(&[Route::down_through("commands", "orders", "fixture.Down")]);
        let client = rig.subscriber("out");
        rig.kafka.produce("orders", ["before", command, "behind"].map(|value| Record::new(value).partition(2)));
        client.expect("before");
        bridge.wait_for_metric("kafka_extension_total_retry_count", |count| count >= 4.0);
        rig.kafka.produce("orders", [Record::new("beside")]);
        assert_eq!(client.texts_until("beside"), ["before", "beside"]);

        let warning = ["WARN", "commands", "orders", "partition 2", "offset 1"];
        bridge.wait_for_log(&warning);
        assert!((bridge.log_lines(&warning).len() as u64) < bridge.route("commands").retried, "warnings are folded");
        assert!(bridge.route("commands").says("asked to"));
        assert!(rig.kafka.commits("mqferry-commands", "orders", 2)() <= Some(1));

        bridge.install_fixture("fixed");
        assert_eq!(client.texts_until("behind"), ["before", "beside", command, "behind"]);
        assert!(bridge.dead_letters().is_empty());
    }
}

#[test]
fn a_long_backlog_behind_a_failing_record_does_not_hold_up_other_partitions() {
    let rig = Rig::new(&["in"]);
    let bridge = rig.run(&[Route::down_through("down", "in", "fixture.Down")]);
    let client = rig.subscriber("out");
    rig.kafka.produce("in", [Record::new("fail")]);
    bridge.wait_for_route("down", |route| route.retried > 0);
    rig.kafka.produce("in", (0..40_000).map(|number| Record::new(format!("{number} drop"))));
    rig.kafka.produce("in", [Record::new("behind"), Record::new("beside").partition(1)]);
    assert_eq!(client.texts_until("beside"), ["beside"]);
    bridge.install_fixture("fixed");
    assert_eq!(client.texts_until("behind"), ["beside", "fail", "behind"]);
    bridge.wait_for_metric("fixture_calls", |calls| calls > 40_000.0);
}

#[test]
fn on_failure_turns_each_default_around() {
    let rig = Rig::new(TwoWay::TOPICS);
    let [up, down] = TwoWay::routes();
    let bridge = rig.run(&[up.with("on-failure", "retry"), down.with("on-failure", "dead-letter")]);
    let (traffic, client) = (TwoWay::new(&rig), rig.client());
    rig.kafka.produce("in", ["fail", "last"].map(Record::new));
    assert_eq!(traffic.publishes.texts_until("last"), ["last"]);
    ["fail", "last"].iter().for_each(|payload| client.publish("up/a", payload));
    bridge.wait_for_route("up", |route| route.retried > 1);
    bridge.install_fixture("fixed");
    assert_eq!(traffic.records.texts_until("last"), ["fail", "last"]);
    assert_eq!(bridge.dead_letters().iter().map(|letter| &letter["route"]).collect::<Vec<_>>(), ["down"]);
}

#[test]
fn try_again_later_holds_up_one_topic_in_order_and_can_never_work_is_a_dead_letter() {
    let (rig, gate) = (Rig::new(TwoWay::TOPICS), Home::empty());
    let bridge = rig.run(&TwoWay::routes().map(|route| route.setting("gate", gate.path("open").display())));
    let (traffic, client) = (TwoWay::new(&rig), rig.client());
    ["later", "behind"].iter().for_each(|payload| client.publish("up/a", payload));
    rig.kafka.produce("in", ["reject", "later", "behind"].map(Record::new));
    // By now the waiting messages are in the spool, and the next has to pass them there.
    bridge.wait_until_spooled("up", "behind");
    client.publish("up/b", "beside");
    assert_eq!(traffic.records.texts_until("beside"), ["beside"]);
    bridge.wait_for_route("down", |route| route.retried > 1);

    fs::write(gate.path("open"), "").unwrap();
    assert_eq!(traffic.records.texts_until("behind"), ["beside", "later", "behind"]);
    assert_eq!(traffic.publishes.texts_until("behind"), ["later", "behind"]);
    assert_eq!(reasons(&bridge, 1).len(), 1);
}

#[test]
fn a_message_that_is_too_large_for_kafka_is_a_dead_letter_between_two_that_arrive() {
    let rig = Rig::new(&["default", "small", "large"]);
    let limited = |id, bytes: u32| Route::up(id, "t", id).with("kafka-max-request-size-bytes", bytes);
    let bridge = rig.run(&[Route::up("default", "t", "default"), limited("small", 2000), limited("large", 3 << 20)]);
    let client = rig.client();
    for payload in ["first".into(), "x".repeat(3000), "x".repeat(2 << 20), "last".into()] {
        client.publish("t", payload);
    }
    let sizes = |topic| rig.kafka.reader(topic).texts_until("last").iter().map(String::len).collect::<Vec<_>>();
    assert_eq!(["default", "small", "large"].map(sizes), [&[5, 3000, 4][..], &[5, 4], &[5, 3000, 2 << 20, 4]]);
    assert!(reasons(&bridge, 3).iter().all(|reason| reason.contains("kafka-max-request-size-bytes")));
    bridge.wait_for_metric("kafka_extension_topic_mapping_default_failed_count", |count| count == 1.0);
    bridge.wait_for_metric("kafka_extension_total_failed_count", |count| count == 3.0);
}

#[test]
fn when_kafka_refuses_a_batch_only_the_record_at_fault_is_a_dead_letter() {
    let rig = Rig::new(&["out"]);
    let bridge = Bridge::run(&rig.config(&[Route::up("up", "t", "out")]).one_request_at_a_time());
    bridge.mqferry(&["disable"]).success();
    let client = rig.client();
    (0..20).for_each(|number| client.publish("t", format!("{number} of twenty")));
    bridge.wait_until_spooled("up", "19 of twenty");
    // The whole batch is refused, and then its first record alone.
    let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_INVALID_RECORD; 2];
    rig.kafka.faults().cluster().request_errors(RDKafkaApiKey::Produce, &refusals);
    bridge.mqferry(&["enable"]).success();
    assert_eq!(rig.kafka.reader("out").tally_of(1..20), Tally::PERFECT);
    assert_eq!(bridge.dead_letters().iter().map(|letter| &letter["payload"]).collect::<Vec<_>>(), ["0 of twenty"]);
}

#[test]
fn a_publish_that_the_broker_could_never_take_is_a_dead_letter_before_it_is_sent() {
    let (kafka, mut broker) = (Kafka::mock(&["in"]), ScriptedBroker::start());
    broker.offers.max_packet_size = Some(1000);
    let (bridge, mut mqtt) = broker.serve(&broker.config(&kafka, &[Route::down("down", "in", "cmd/${kafka:key}")]), 0);
    let too_large = Record::new("x".repeat(1000)).key("a");
    kafka.produce(
        "in",
        [Record::new("x").key("#"), Record::new("x").key("a\0"), too_large, Record::new("last").key("a")],
    );
    assert_eq!(mqtt.expect_publish().text(), "last");
    assert_eq!(reasons(&bridge, 3).len(), 3);
    mqtt.expect_silence(0.3);
}

#[test]
fn a_missing_topic_makes_its_route_wait_and_say_why() {
    let rig = Rig::new(&[]);
    let config = rig.config(&[Route::up("up", "t/#", "absent")]).property("allow.auto.create.topics", false);
    // So soon does the Kafka client give up on a topic that does not appear.
    let bridge = Bridge::run(&config.property("topic.metadata.propagation.max.ms", 500));
    rig.client().publish_numbers("t", 0..200);
    bridge.wait_for_route("up", |route| route.state == "waiting" && route.says("absent") && route.retried > 0);
    holds_for(3.0, "nothing fails", || bridge.route("up").failed == 0);
    rig.kafka.create_topic("absent", 4);
    rig.client().publish_numbers("t", 200..400);
    assert_eq!(rig.kafka.reader("absent").tally(400), Tally::PERFECT);
    assert!(bridge.dead_letters().is_empty());
    bridge.wait_for_route("up", |route| route.state == "running");
}

#[test]
fn denied_writes_make_their_route_wait_and_say_why_and_order_holds() {
    let rig = Rig::new(&["guarded"]);
    let bridge = Bridge::run(&rig.config(&[Route::up("up", "t/#", "guarded")]).one_request_at_a_time());
    let (client, records) = (rig.client(), rig.kafka.reader("guarded"));
    let sent = under_load(
        |numbers| client.publish_numbers("t", numbers),
        || {
            records.wait_for(1);
            let denials = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED; 10_000];
            rig.kafka.faults().cluster().request_errors(RDKafkaApiKey::Produce, &denials);
            bridge.wait_for_route("up", |route| route.state == "waiting" && route.says("guarded"));
            holds_for(3.0, "nothing fails", || bridge.route("up").failed == 0);
            rig.kafka.faults().cluster().clear_request_errors(RDKafkaApiKey::Produce);
        },
    );
    assert_eq!(records.tally(sent), Tally::PERFECT);
    assert!(bridge.dead_letters().is_empty());
}

#[test]
#[ignore = "waits out the two minutes of grace"]
fn after_the_grace_period_only_a_computed_topic_that_is_missing_makes_dead_letters() {
    let rig = Rig::new(&["out"]);
    let routes = [Route::up_through("computed", "t/#", "fixture.Up"), Route::up("fixed", "t/#", "absent")];
    let bridge = Bridge::run(&rig.config(&routes).property("allow.auto.create.topics", false));
    let client = rig.client();
    client.publish_with("t/a", "to nowhere", user_properties(&[("topic", "nowhere")]));
    client.publish("t/b", "beside");
    rig.kafka.reader("out").expect("beside");
    holds_for(110.0, "the grace period runs", || bridge.metric("kafka_extension_total_failed_count") == Some(0.0));
    assert_eq!(bridge.wait_for_dead_letters(1)[0]["route"], "computed");
    holds_for(10.0, "the fixed topic is waited for", || bridge.route("fixed").failed == 0);
    rig.kafka.create_topic("absent", 1);
    assert_eq!(rig.kafka.reader("absent").texts(2), ["to nowhere", "beside"]);
}

#[test]
fn routes_that_are_stuck_full_waiting_or_cut_off_do_not_delay_another() {
    let (rig, dead) = (Rig::new(&["out", "good"]), Kafka::mock(&["out"]));
    dead.down();
    let routes = [
        Route::up_through("stuck", "t/# poison", "fixture.Up"),
        Route::up_through("waiting", "t/#", "not.There"),
        Route::up("cut-off", "t/#", "out").on_cluster("dead"),
        Route::up("good", "t/#", "good"),
    ];
    let mut config = rig.config(&routes).spool_bytes(1 << 20);
    config.clusters.insert("dead", dead.address().into());
    let bridge = Bridge::start(&config);
    for id in ["stuck", "good"] {
        bridge.wait_for_route(id, |route| route.state == "running");
    }
    let client = rig.client();
    client.publish("poison", "hang");
    client.publish_padded("t", 0..3000, 1000);
    assert_eq!(rig.kafka.reader("good").tally(3000), Tally::PERFECT);
    bridge.wait_for_route("stuck", |route| route.state == "stuck");
    bridge.wait_for_route("cut-off", |route| route.says("full"));
}

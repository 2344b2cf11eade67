//! Where a route begins to read Kafka.

use crate::support::*;

fn with_old_records(topics: &[&str]) -> (Rig, Client) {
    let rig = Rig::new(topics);
    topics.iter().for_each(|topic| rig.kafka.produce(topic, [Record::new(format!("old {topic}"))]));
    let client = rig.subscriber("down");
    (rig, client)
}

#[test]
fn old_commands_never_reach_devices_and_what_follows_readiness_does() {
    let (rig, client) = with_old_records(&["in"]);
    let _bridge = rig.run(&[Route::down("down", "in", "down")]);
    rig.kafka.produce("in", [Record::new("new")]);
    assert_eq!(client.texts_until("new"), ["new"]);
}

#[test]
fn a_route_can_begin_at_the_earliest_record_in_a_group_of_its_choice() {
    let (rig, client) = with_old_records(&["in"]);
    let route = Route::down("down", "in", "down").with("kafka-start-offset", "earliest");
    let _bridge = rig.run(&[route.with("kafka-consumer-group", "chosen")]);
    client.expect("old in");
    let commit = rig.kafka.commits("chosen", "in", 0);
    eventually("the chosen group has the commit", || commit() == Some(1));
}

#[test]
fn the_start_is_fixed_at_once_so_a_crash_before_any_record_skips_nothing() {
    let (rig, client) = with_old_records(&["in"]);
    let mut bridge = rig.run(&[Route::down("down", "in", "down")]);
    bridge.kill();
    rig.kafka.produce_numbers("in", 0..20);
    bridge.launch();
    assert_eq!(client.tally(20), Tally::PERFECT);
    assert_eq!(client.arrived().len(), 20);
}

#[test]
fn a_topic_that_is_added_to_a_route_begins_at_its_end() {
    let (rig, client) = with_old_records(&["a", "b"]);
    let mut bridge = rig.run(&[Route::down("down", "a", "down")]);
    bridge.stop();
    rig.kafka.produce("a", [Record::new("meanwhile")]);
    bridge.configure(rig.config(&[Route::down("down", "a b", "down")]));
    bridge.launch();
    bridge.wait_until_ready();
    client.expect("meanwhile");
    rig.kafka.produce("b", [Record::new("new")]);
    assert_eq!(client.texts_until("new"), ["meanwhile", "new"]);
}

#[test]
fn a_matching_topic_that_is_created_later_is_read_from_its_start_and_a_pattern_matches_whole_names() {
    let (rig, client) = with_old_records(&["cmd-1", "cmd-1-not", "not-cmd-1"]);
    let body =
        tag("kafka-topics", tag("kafka-topic-pattern", r"cmd-\d+")) + &tag("mqtt-topics", tag("mqtt-topic", "down"));
    let _bridge = rig.run(&[Route::new("kafka-to-mqtt-mapping", "down", &body)]);
    for topic in ["cmd-1-not", "not-cmd-1", "cmd-1"] {
        rig.kafka.produce(topic, [Record::new(topic)]);
    }
    client.expect("cmd-1");
    rig.kafka.create_topic("cmd-2", 1);
    rig.kafka.produce("cmd-2", [Record::new("first of cmd-2")]);
    assert_eq!(client.texts_until("first of cmd-2"), ["cmd-1", "first of cmd-2"]);
}

#[test]
fn a_named_topic_that_is_missing_is_reported_and_read_from_its_start_when_it_comes() {
    let (rig, client) = with_old_records(&[]);
    let bridge = Bridge::start(&rig.config(&[Route::down("down", "late", "down")]));
    bridge.wait_for_route("down", |route| route.says("late"));
    assert_eq!(rig.kafka.partitions("late"), None, "reading creates no topic");
    rig.kafka.create_topic("late", 1);
    rig.kafka.produce("late", [Record::new("first")]);
    client.expect("first");
}

#[test]
fn the_position_in_the_data_folder_serves_when_kafka_has_forgotten_the_group() {
    let rig = Rig::new(&["in"]);
    let (network, client) = (rig.kafka.network(), rig.subscriber("down"));
    rig.kafka.produce("in", [Record::new("old")]);
    let mut bridge = rig.run(&[Route::down("down", "in", "down")]);
    rig.kafka.produce("in", [Record::new("delivered")]);
    client.expect("delivered");
    bridge.stop();

    // The mock expires no group, so it is made to hear of one that it does not know.
    network.rename("mqferry-down", "mqferry-gone");
    assert_eq!(rig.kafka.commits("mqferry-down", "in", 0)(), None);
    rig.kafka.produce("in", [Record::new("meanwhile")]);
    bridge.launch();
    assert_eq!(client.texts_until("meanwhile"), ["delivered", "meanwhile"]);
}

#[test]
fn records_that_retention_removed_unread_are_reported_and_the_rest_is_read() {
    let (rig, client) = with_old_records(&["in"]);
    let mut bridge = rig.run(&[Route::down("down", "in", "down")]);
    bridge.stop();
    rig.kafka.produce("in", ["removed"; 37].map(Record::new));
    rig.kafka.produce("in", [Record::new("kept")]);
    assert!(rig.kafka.faults().delete_records("in", 0, 38));
    bridge.launch();
    assert_eq!(client.texts_until("kept"), ["kept"]);
    bridge.wait_for_log(&["ERROR", "retention", "offset 1 ", "offset 38 "]);
}

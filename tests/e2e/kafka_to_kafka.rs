//! Routes between Kafka topics, and partitioners.

use crate::support::*;

#[test]
fn a_mapping_copies_a_topic_from_its_start_to_another_cluster_with_every_field() {
    let (rig, target) = (Rig::new(&["from"]), Kafka::mock(&[]));
    target.create_topic("to", 1);
    let mut full = Record::new([0, 255]).key("k").header("b", "1").header("a", "2").header("b", "3");
    full.headers.push(("null".into(), None));
    let records = [full, Record::default().key("tombstone"), Record::new("").key(""), Record::new("no key")];
    let records = records.map(|record| Record { timestamp: Some(1234), ..record });
    rig.kafka.produce("from", records.clone());

    let mut config = rig.config(&[Route::across("copy", "from", "to").with("target-cluster-id", "target")]);
    config.clusters.insert("target", target.address().into());
    let bridge = Bridge::run(&config);
    assert_eq!(target.reader("to").wait_for(4), records);
    assert_eq!(bridge.route("copy").direction.unwrap(), "kafka-to-kafka");
}

#[test]
fn a_transformer_keeps_each_partitions_order_through_a_swap_and_a_kill() {
    let rig = Rig::new(&["from", "out"]);
    let mut bridge = rig.run(&[Route::across_through("copy", "from", "fixture.Across")]);
    let records = rig.kafka.reader("out");
    let sent = under_load(
        |numbers| rig.kafka.produce_numbers("from", numbers),
        || {
            records.wait_for(100);
            bridge.install_fixture("2");
            records.find("the new build serves", |record| record.property("build").unwrap() == "2");
            bridge.kill();
            bridge.launch();
        },
    );
    assert_eq!(records.tally(sent).but_for_repeats(), Tally::PERFECT);
}

#[test]
fn nothing_is_committed_while_the_target_cluster_is_down() {
    let (rig, target) = (Rig::new(&["from"]), Kafka::mock(&["to"]));
    target.down();
    rig.kafka.produce_numbers("from", 0..400);
    let mut config = rig.config(&[Route::across("copy", "from", "to").with("target-cluster-id", "target")]);
    config.clusters.insert("target", target.address().into());
    let bridge = Bridge::start(&config);
    bridge.wait_for_route("copy", |route| route.received == 400);
    let commit = rig.kafka.commits("mqferry-copy", "from", 0);
    holds_for(2.0, "the commit is at the start", || commit() <= Some(0));
    target.up();
    assert_eq!(target.reader("to").tally(400), Tally::PERFECT);
    eventually("all is committed", || commit() == Some(100));
}

#[test]
fn a_mapping_that_would_read_its_own_output_is_refused() {
    let rig = Rig::new(&["same"]);
    let outcome = Home::new(rig.config(&[Route::across("copy", "same", "same")])).mqferry(&["check"]);
    assert!(outcome.code == Some(1) && outcome.stderr.contains("same"), "{outcome:#?}");
}

#[test]
fn a_transformers_record_for_a_topic_that_its_route_reads_is_a_dead_letter() {
    let rig = Rig::new(&["same"]);
    let bridge = rig.run(&[Route::across_through("copy", "same", "fixture.Across").setting("topic", "same")]);
    rig.kafka.produce("same", [Record::new("once")]);
    bridge.wait_for_dead_letters(1);
    assert_eq!(rig.kafka.count("same"), 1);
}

#[test]
fn the_tracking_id_picks_the_partition_and_what_can_never_be_placed_is_a_dead_letter() {
    let rig = Rig::new(&["from"]);
    rig.kafka.create_topic("to", 12);
    let route = Route::across("copy", "from", "to").with("partitioner", "examples.TrackingIdPartitioner");
    let bridge = Bridge::start(&rig.config(&[route]));
    bridge.install("examples");
    let value = |id| format!(r#"{{"tracking_id":"{id}"}}"#);
    let values = [value("7x"), value("z"), "no JSON".into(), value("B1"), "{}".into()];
    rig.kafka.produce("from", values.iter().map(Record::new).chain([Record::default().key("tombstone")]));
    let records = rig.kafka.reader("to");
    assert_eq!([&values[0], &values[3]].map(|value| records.expect(value).partition), [7, 11]);
    assert_eq!((records.wait_for(4).len(), bridge.wait_for_dead_letters(2).len()), (4, 2));
}

#[test]
fn a_partitioner_serves_a_route_from_mqtt_never_wraps_around_and_is_swapped_live() {
    let rig = Rig::new(&["out"]);
    let bridge = rig.run(&[Route::up("up", "t", "out").with("partitioner", "fixture.Partitioner")]);
    let (client, records) = (rig.client(), rig.kafka.reader("out"));
    ["2", "4", "0"].iter().for_each(|payload| client.publish("t", payload));
    assert_eq!(["2", "0"].map(|value| records.expect(value).partition), [2, 0]);
    assert_eq!(bridge.wait_for_dead_letters(1)[0]["payload"], "4");
    bridge.swap_fixture("last", 1);
    client.publish("t", "1");
    assert_eq!(records.expect("1").partition, 3);
}

#[test]
fn a_partitioner_sees_added_partitions() {
    let mut rig = Rig::new(&["out"]);
    let bridge = rig.run(&[Route::up("up", "t", "out").with("partitioner", "fixture.Partitioner")]);
    bridge.swap_fixture("last", 1);
    let client = rig.client();
    client.publish("t", "before");
    assert_eq!(rig.kafka.reader("out").expect("before").partition, 3);

    // No broker at hand can add partitions, so one with more takes over the address.
    rig.kafka.replace("out", 6);
    let records = rig.kafka.reader("out");
    eventually("the new last partition is chosen", || {
        client.publish("t", "after");
        records.arrived().iter().any(|record| record.partition == 5)
    });
}

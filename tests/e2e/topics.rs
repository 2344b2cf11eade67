//! The topic service, and what only a Kafka broker with a disk can show.

use crate::support::*;

/// Asks the topic service through the fixture.
fn ask(client: &Client, answers: &Reader, question: &str) -> String {
    let asked_before = answers.arrived().len();
    client.publish("t", question);
    answers.texts(asked_before + 1).remove(asked_before)
}

#[test]
fn the_topic_service_tells_states_without_creating_anything() {
    let rig = Rig::new(&["out"]);
    let _bridge = rig.run(&[Route::up_through("up", "t", "fixture.Topics")]);
    let (client, answers) = (rig.client(), rig.kafka.reader("out"));
    assert_eq!(ask(&client, &answers, "state out absent il/legal"), "[Exists, Missing, Failure]");
    assert_eq!(rig.kafka.partitions("absent"), None);
    rig.kafka.create_topic("absent", 1);
    eventually("the new topic is seen", || ask(&client, &answers, "state absent") == "[Exists]");
}

#[test]
#[ignore = "needs tansu"]
fn the_topic_service_creates_topics_and_leaves_existing_ones_alone() {
    let rig = Rig { mqtt: Broker::start(), kafka: Kafka::tansu(&["out"]) };
    rig.kafka.create_topic("old", 7);
    let _bridge = rig.run(&[Route::up_through("up", "t", "fixture.Topics")]);
    let (client, answers) = (rig.client(), rig.kafka.reader("out"));
    assert_eq!(ask(&client, &answers, "state new old"), "[Missing, Exists]");
    assert_eq!(ask(&client, &answers, "create new old il/legal"), "[Created, Exists, Failure]");
    assert_eq!(ask(&client, &answers, "state new"), "[Exists]");
    assert!(rig.kafka.partitions("new").is_some());
    assert_eq!(rig.kafka.partitions("old"), Some(7));
}

#[test]
#[ignore = "needs tansu"]
fn a_topic_that_is_created_at_init_takes_the_first_message() {
    let rig = Rig { mqtt: Broker::start(), kafka: Kafka::tansu(&[]) };
    let bridge = Bridge::start(&rig.config(&[Route::up_through("up", "t", "examples.CreateTopicsTransformer")]));
    bridge.install("examples");
    bridge.wait_until_ready();
    rig.client().publish("t", "first");
    rig.kafka.reader("example-topic").expect("first");
}

#[test]
#[ignore = "needs tansu"]
fn both_directions_carry_on_after_kafka_is_killed_and_restarted() {
    let mut rig = Rig { mqtt: Broker::start(), kafka: Kafka::tansu(TwoWay::TOPICS) };
    let (_bridge, client) = (rig.run(&TwoWay::mappings()), rig.subscriber("down"));
    client.publish_numbers("up", 0..500);
    rig.kafka.produce_numbers("in", 0..500);
    client.wait_for(1);
    rig.kafka.restart_tansu();
    client.publish_numbers("up", 500..1000);
    rig.kafka.produce_numbers("in", 500..1000);
    assert_eq!(rig.kafka.reader("out").tally(1000).but_for_repeats(), Tally::PERFECT);
    assert_eq!(client.tally(1000).but_for_repeats(), Tally::PERFECT);
}

//! What the bridge publishes does not come back to Kafka.

use crate::support::*;

/// `t/#` goes to Kafka and comes back as `t/echo`.
fn there_and_back() -> [Route; 2] {
    [Route::up("up", "t/#", "both"), Route::down("down", "both", "t/echo")]
}

/// Publishes twice. The second follows the first's echo to the bridge, so a loop would show before it.
fn check_one_crossing(rig: &Rig) -> Message {
    let client = rig.subscriber("t/echo");
    client.publish("t/a", "once");
    let echo = client.expect("once");
    client.publish("t/a", "last");
    assert_eq!(client.texts_until("last"), ["once", "last"]);
    holds_for(0.5, "Kafka has each once", || rig.kafka.count("both") == 2);
    echo
}

#[test]
fn a_topic_that_is_bridged_both_ways_crosses_once() {
    let rig = Rig::new(&["both"]);
    let _bridge = rig.run(&there_and_back());
    assert!(check_one_crossing(&rig).property("mqferry-origin").is_some());
}

#[test]
fn two_bridges_in_one_shared_group_know_each_others_publishes() {
    let rig = Rig::new(&["both"]);
    let [up, down] = there_and_back();
    let _up = Bridge::run(&rig.config(std::slice::from_ref(&up)).mqtt("shared-group", "g"));
    let _both = Bridge::run(&rig.config(&[up, down]).mqtt("shared-group", "g"));
    check_one_crossing(&rig);
}

#[test]
fn a_reply_that_copies_the_properties_of_a_command_crosses() {
    let rig = Rig::new(&["both"]);
    let _bridge = rig.run(&there_and_back());
    let device = rig.subscriber("t/echo");
    rig.kafka.produce("both", [Record::new("command")]);
    device.publish_with("t/reply", "reply", device.expect("command").properties.unwrap());
    rig.kafka.reader("both").expect("reply");
}

#[test]
fn a_publish_that_no_filter_matches_is_not_marked() {
    let rig = Rig::new(TwoWay::TOPICS);
    let (_bridge, traffic) = (rig.run(&TwoWay::mappings()), TwoWay::new(&rig));
    traffic.send(0..1);
    assert_eq!(traffic.publishes.expect("0").property("mqferry-origin"), None);
}

#[test]
fn a_route_may_ask_for_the_bridges_own_publishes() {
    let rig = Rig::new(TwoWay::TOPICS);
    let audit = Route::up("audit", "down", "out").with("accept-own-messages", true);
    let _bridge = rig.run(&[audit, Route::down("down", "in", "down")]);
    rig.kafka.produce("in", [Record::new("command")]);
    rig.kafka.reader("out").expect("command");
}

#[test]
fn with_mqtt_3_1_1_a_publish_that_would_loop_is_a_dead_letter() {
    let rig = Rig::new(&["both"]);
    let bridge = Bridge::run(&rig.config(&there_and_back()).mqtt("protocol-version", "3.1.1"));
    rig.client().publish("t/a", "once");
    let letter = bridge.wait_for_dead_letters(1).remove(0);
    assert!(letter["route"] == "down" && letter["reason"].as_str().unwrap().contains("3.1.1"), "{letter}");
    assert_eq!(rig.kafka.count("both"), 1);
}

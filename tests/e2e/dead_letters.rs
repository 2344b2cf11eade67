//! Failed messages are kept, shown, sent again or deleted.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;

use crate::support::*;

fn payloads(letters: &[Value]) -> Vec<&str> {
    letters.iter().map(|letter| letter["payload"].as_str().unwrap()).collect()
}

/// Each of the routes `up` and `down` has one dead letter.
fn with_one_each(rig: &Rig) -> Bridge {
    let bridge = rig.run(&TwoWay::routes());
    rig.client().publish_with("up/a", "up reject", user_properties(&[("name", "value")]));
    rig.kafka.produce("in", [Record::new("down reject").key("device").header("name", "value")]);
    bridge.wait_for_dead_letters(2);
    bridge
}

#[test]
fn dead_letters_keep_the_input_route_time_and_reason_and_are_listed_with_no_bridge_running() {
    let rig = Rig::new(TwoWay::TOPICS);
    let mut bridge = with_one_each(&rig);
    bridge.kill();
    for (route, topic) in [("up", "up/a"), ("down", "in")] {
        let letters = bridge.mqferry(&["dead-letters", "list", "--json", "--route", route]).success().json();
        assert_eq!(payloads(&letters), [format!("{route} reject")]);
        let letter = &letters[0];
        assert!(
            letter["route"] == route && letter["topic"] == topic && letter["reason"] == "asked to reject",
            "{letter}"
        );
        let age =
            letter["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().duration_until(jiff::Timestamp::now());
        assert!((0..600).contains(&age.as_secs()) && letter.to_string().contains("\"value\""), "{letter}");
    }
    assert!(bridge.mqferry(&["dead-letters", "list"]).success().stdout.contains("asked to reject"));
    assert_eq!(bridge.mqferry(&["dead-letters", "replay"]).code, Some(1), "a replay needs the bridge");
}

#[test]
fn a_replay_goes_through_the_current_transformer_and_removes_what_was_delivered() {
    let rig = Rig::new(TwoWay::TOPICS);
    let (bridge, device) = (with_one_each(&rig), rig.subscriber("device"));
    bridge.mqferry(&["dead-letters", "replay"]);
    assert_eq!(bridge.dead_letters().len(), 2, "what fails again stays, once");

    bridge.swap_fixture("fixed", 2);
    bridge.mqferry(&["dead-letters", "replay", "--route", "up"]).success();
    assert_eq!(rig.kafka.count("out"), 1);
    assert_eq!(payloads(&bridge.dead_letters()), ["down reject"]);
    bridge.mqferry(&["dead-letters", "replay"]).success();
    assert_eq!(device.expect("down reject").property("build").unwrap(), "fixed");
    assert!(bridge.dead_letters().is_empty());
    bridge.wait_for_route("up", |route| route.dead_letters == 0);
}

#[test]
fn a_kill_in_the_middle_of_a_replay_keeps_the_dead_letters() {
    let rig = Rig::new(TwoWay::TOPICS);
    let mut bridge = with_one_each(&rig);
    bridge.swap_fixture("fixed", 2);
    rig.kafka.down();
    let calls = bridge.metric("fixture_calls").unwrap();
    let _replay =
        Process::spawn(&mut bridge.command(&["dead-letters", "replay", "--route", "up"]), &bridge.path("replay.log"));
    bridge.wait_for_metric("fixture_calls", |now| now > calls);
    bridge.kill();
    assert_eq!(bridge.dead_letters().len(), 2);
}

#[test]
fn purge_deletes_a_routes_dead_letters_or_all_whether_or_not_the_bridge_runs() {
    let rig = Rig::new(TwoWay::TOPICS);
    let mut bridge = with_one_each(&rig);
    bridge.mqferry(&["dead-letters", "purge", "--route", "up"]).success();
    assert_eq!(payloads(&bridge.dead_letters()), ["down reject"]);
    bridge.stop();
    bridge.mqferry(&["dead-letters", "purge"]).success();
    assert!(bridge.dead_letters().is_empty());
}

#[test]
fn full_dead_letters_hold_failed_messages_back_until_there_is_room() {
    let rig = Rig::new(&["in"]);
    let config = rig.config(&[Route::down_through("down", "in", "fixture.Down")]);
    let bridge = Bridge::run(&config.with("dead-letters", tag("max-size-bytes", 1 << 20)));
    let padding = " ".repeat(100 << 10);
    rig.kafka.produce("in", (0..15).map(|number| Record::new(format!("{number}{padding}reject"))));
    bridge.wait_for_route("down", |route| route.says("full"));
    let kept = bridge.dead_letters().len();
    assert!((1..=11).contains(&kept), "{kept}");
    let commit = rig.kafka.commits("mqferry-down", "in", 0);
    holds_for(1.5, "only what is kept is committed", || commit() <= Some(kept as i64));
    bridge.mqferry(&["dead-letters", "purge"]).success();
    eventually("all are settled", || commit() == Some(15));
    assert_eq!(bridge.dead_letters().len(), 15 - kept);
}

#[test]
fn a_stale_command_is_a_dead_letter_and_stays_one_on_replay() {
    let rig = Rig::new(&["in"]);
    let bridge = rig.run(&[Route::down("down", "in", "down").with("max-age-seconds", 600)]);
    let client = rig.subscriber("down");
    let an_hour_ago = (UNIX_EPOCH.elapsed().unwrap() - Duration::from_secs(3600)).as_millis() as i64;
    rig.kafka.produce("in", [Record { timestamp: Some(an_hour_ago), ..Record::new("stale") }]);
    assert!(bridge.wait_for_dead_letters(1)[0]["reason"].as_str().unwrap().contains("max-age-seconds"));
    bridge.mqferry(&["dead-letters", "replay"]);
    rig.kafka.produce("in", [Record::new("fresh")]);
    assert_eq!(client.texts_until("fresh"), ["fresh"]);
    assert_eq!(payloads(&bridge.dead_letters()), ["stale"]);
}

#[test]
fn a_command_that_grows_stale_while_the_mqtt_broker_is_away_is_not_sent() {
    let (kafka, broker) = (Kafka::mock(&["in"]), ScriptedBroker::start());
    let route = Route::down("down", "in", "down").with("max-age-seconds", 2);
    let (bridge, mqtt) = broker.serve(&broker.config(&kafka, &[route]), 0);
    drop(mqtt);
    kafka.produce("in", [Record::new("stale")]);
    holds_for(2.2, "nothing is delivered", || bridge.route("down").out == 0);
    let mut mqtt = broker.accept();
    assert_eq!(payloads(&bridge.wait_for_dead_letters(1)), ["stale"]);
    mqtt.expect_silence(0.2);
}

#[test]
fn time_spent_waiting_counts_against_the_expiry_interval_in_both_directions() {
    let (kafka, broker) = (Kafka::mock(TwoWay::TOPICS), Broker::start());
    let network = Proxy::to(broker.port());
    let bridge = Bridge::run(&Config::new(network.port(), &kafka, &TwoWay::routes()));
    let client = Client::connect(broker.port());
    client.subscribe("down");

    bridge.mqferry(&["disable"]).success();
    client.publish_with(
        "up/a",
        "describe",
        Properties { message_expiry_interval: Some(3600), ..Properties::default() },
    );
    bridge.wait_until_spooled("up", "describe");
    network.hold();
    network.cut();
    kafka.produce("in", [Record::new("describe")]);
    holds_for(2.1, "nothing is forwarded", || bridge.route("up").out == 0);
    bridge.mqferry(&["enable"]).success();
    let seen: Value = serde_json::from_slice(kafka.reader("out").wait_for(1)[0].body()).unwrap();
    assert!(seen["expiry"].as_u64().unwrap() <= 3598, "{seen}");

    holds_for(2.1, "nothing is published", || client.arrived().is_empty());
    network.forward();
    assert!(client.wait_for(1)[0].properties.as_ref().unwrap().message_expiry_interval.unwrap() <= 3598);
}

//! `disable` and `enable`.

use std::fs;

use crate::support::*;

fn check_that_all_waits_and_then_arrives(rig: &Rig, bridge: &Bridge, enable: impl FnOnce()) {
    let traffic = TwoWay::new(rig);
    traffic.send(0..500);
    holds_for(1.0, "nothing is forwarded", || {
        traffic.records.arrived().is_empty() && traffic.publishes.arrived().is_empty()
    });
    assert_eq!(["up", "down"].map(|id| bridge.route(id).state), ["disabled"; 2]);
    enable();
    traffic.send(500..600);
    assert_eq!(traffic.tally(600), [Tally::PERFECT; 2]);
}

#[test]
fn disable_is_in_effect_when_it_returns_and_enable_makes_fresh_instances() {
    let rig = Rig::new(TwoWay::TOPICS);
    let bridge = rig.run(&TwoWay::routes());
    bridge.mqferry(&["disable"]).success();
    assert!(bridge.path("DISABLED").exists());
    check_that_all_waits_and_then_arrives(&rig, &bridge, || {
        bridge.wait_until_spooled("up", "499");
        bridge.mqferry(&["enable"]).success();
        assert_eq!(bridge.log_lines(&["build faulty started"]).len(), 4);
    });
}

#[test]
fn the_file_can_be_made_and_removed_by_hand_and_with_no_spool_the_broker_keeps_the_messages() {
    let rig = Rig::new(TwoWay::TOPICS);
    let bridge = Bridge::run(&rig.config(&TwoWay::routes()).spool_bytes(0));
    fs::write(bridge.path("DISABLED"), "").unwrap();
    for id in ["up", "down"] {
        bridge.wait_for_route(id, |route| route.state == "disabled");
    }
    check_that_all_waits_and_then_arrives(&rig, &bridge, || fs::remove_file(bridge.path("DISABLED")).unwrap());
}

#[test]
fn the_toggle_works_with_no_bridge_running_and_survives_a_restart() {
    let rig = Rig::new(TwoWay::TOPICS);
    let mut bridge = rig.run(&TwoWay::routes());
    bridge.stop();
    bridge.mqferry(&["disable"]).success();
    bridge.mqferry(&["disable"]).success();
    bridge.launch();
    bridge.wait_for_log(&["subscribed to"]);
    check_that_all_waits_and_then_arrives(&rig, &bridge, || drop(bridge.mqferry(&["enable"]).success()));
}

#[test]
fn disable_returns_while_kafka_is_down_and_nothing_slips_out_when_it_is_back() {
    let rig = Rig::new(&["out"]);
    let bridge = rig.run(&[Route::up("up", "t/#", "out")]);
    rig.kafka.down();
    rig.client().publish_numbers("t", 0..100);
    bridge.wait_until_spooled("up", "99");
    bridge.mqferry(&["disable"]).success();
    rig.kafka.up();
    let records = rig.kafka.reader("out");
    holds_for(2.0, "nothing is forwarded", || records.arrived().is_empty());
    bridge.mqferry(&["enable"]).success();
    assert_eq!(records.tally(100), Tally::PERFECT);
}

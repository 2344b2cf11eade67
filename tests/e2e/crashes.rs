//! Plugins that take the process down.

use crate::support::*;

fn beside_two_mappings() -> Vec<Route> {
    let risky = Route::up_through("risky", "risky", "fixture.Up").setting("topic", "risky");
    [&TwoWay::mappings()[..], &[risky]].concat()
}

fn is_held(route: &RouteStatus) -> bool {
    route.state == "waiting" && route.says("crash")
}

fn a_fixed_plugin_delivers_what_waited_after(command: &str) {
    let rig = Rig::new(&["in", "out", "risky"]);
    let (mut bridge, traffic, client) = (rig.run(&beside_two_mappings()), TwoWay::new(&rig), rig.client());
    client.publish("risky", command);
    bridge.wait_for_route("risky", is_held);
    assert!(bridge.is_alive());
    assert!(!bridge.log_lines(&["crash", "risky", "libfixture"]).is_empty());
    assert_eq!(bridge.log_lines(&["serving HTTP"]).len(), 3);

    bridge.wait_for_route("up", |route| route.state == "running");
    bridge.wait_until_spooled("risky", command);
    client.publish("risky", "behind");
    traffic.send(0..100);
    assert_eq!(traffic.tally(100), [Tally::PERFECT; 2]);
    bridge.install_fixture("fixed");
    assert_eq!(rig.kafka.reader("risky").texts_until("behind"), [command, "behind"]);
    bridge.wait_until_ready();
}

#[test]
#[ignore = "needs Mosquitto"]
fn crashes_cost_the_routes_that_are_under_load_nothing() {
    let rig = Rig::on_mosquitto(&["in", "out", "risky"]);
    let (bridge, traffic) = (rig.run(&beside_two_mappings()), TwoWay::new(&rig));
    let sent = traffic.during(|| {
        traffic.wait_for_more();
        rig.client().publish("risky", "segfault");
        bridge.wait_for_route("risky", is_held);
    });
    assert_eq!(traffic.tally(sent).map(Tally::but_for_repeats), [Tally::PERFECT; 2]);
}

#[test]
fn after_two_aborts_a_route_waits_for_a_new_plugin_while_the_others_carry_on() {
    a_fixed_plugin_delivers_what_waited_after("abort");
}

#[test]
fn after_two_segfaults_a_route_waits_for_a_new_plugin_while_the_others_carry_on() {
    a_fixed_plugin_delivers_what_waited_after("segfault");
}

#[test]
fn after_two_calls_of_exit_a_route_waits_for_a_new_plugin_while_the_others_carry_on() {
    a_fixed_plugin_delivers_what_waited_after("exit");
}

#[test]
fn after_two_stack_overflows_a_route_waits_for_a_new_plugin_while_the_others_carry_on() {
    a_fixed_plugin_delivers_what_waited_after("overflow");
}

#[test]
fn a_route_that_crashed_in_init_stays_held_through_a_restart_and_enable_gives_it_two_more_tries() {
    let rig = Rig::new(&["out"]);
    let mut bridge =
        Bridge::start(&rig.config(&[Route::up_through("risky", "t", "fixture.Up").setting("init", "abort")]));
    let starts = |bridge: &Bridge| bridge.log_lines(&["serving HTTP"]).len();
    bridge.wait_for_route("risky", is_held);
    bridge.stop();
    bridge.launch();
    bridge.wait_for_route("risky", is_held);
    assert_eq!(starts(&bridge), 1);
    bridge.mqferry(&["enable"]);
    eventually("it has crashed twice more", || starts(&bridge) == 3);
    bridge.wait_for_route("risky", is_held);
}

#[test]
fn a_record_that_crashes_the_bridge_is_not_committed() {
    let rig = Rig::new(&["in"]);
    let bridge = rig.run(&[Route::down_through("down", "in", "fixture.Down")]);
    let client = rig.subscriber("out");
    rig.kafka.produce("in", ["segfault", "behind"].map(Record::new));
    bridge.wait_for_route("down", is_held);
    bridge.install_fixture("fixed");
    assert_eq!(client.texts_until("behind"), ["segfault", "behind"]);
}

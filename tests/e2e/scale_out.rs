//! Several bridges with one config.

use rumqttc::v5::mqttbytes::v5::{Packet, UnsubAck, UnsubAckReason};

use crate::support::*;

#[test]
#[ignore = "needs Mosquitto"]
fn three_bridges_lose_nothing_and_loop_nothing_when_one_is_killed_and_one_is_added() {
    let rig = Rig::on_mosquitto(TwoWay::TOPICS);
    // The filter `down` would bring the other direction's numbers back to Kafka.
    let routes = [Route::up("up", "up/# down", "out"), Route::down("down", "in", "down")];
    let config = rig.config(&routes).mqtt("shared-group", "g");
    let mut bridges = [(); 3].map(|()| Bridge::start(&config));
    bridges.iter().for_each(Bridge::wait_until_ready);
    let (traffic, mut added) = (TwoWay::new(&rig), None);
    let sent = traffic.during(|| {
        traffic.wait_for_more();
        bridges[0].kill();
        added.insert(Bridge::start(&config)).wait_until_ready();
        // What the broker had dealt to the killed one is in its session and its spool until it is back.
        bridges[0].launch();
        bridges[0].wait_until_ready();
    });
    assert_eq!(traffic.tally(sent).map(|tally| tally.lost), [0, 0]);
    assert!(traffic.records.arrived().iter().all(|record| record.key.as_ref().unwrap().starts_with(b"up/")));
    assert!(bridges.iter().filter(|bridge| bridge.route("up").received > 0).count() > 1, "the load is shared");
}

#[test]
fn late_acknowledgements_after_a_rebalance_lose_nothing_and_move_no_commit_back() {
    let (kafka, broker) = (Kafka::mock(&["in"]), Broker::start());
    let slow = Proxy::to(broker.port());
    let routes = [Route::down("down", "in", "down")];
    let first = Bridge::run(&Config::new(slow.port(), &kafka, &routes));
    let client = Client::connect(broker.port());
    client.subscribe("down");
    slow.hold();
    kafka.produce_numbers("in", 0..40);
    first.wait_for_route("down", |route| route.received == 40);

    let _second = Bridge::run(&Config::new(broker.port(), &kafka, &routes));
    kafka.produce_numbers("in", 40..400);
    let commits = [0, 1, 2, 3].map(|partition| kafka.commits("mqferry-down", "in", partition));
    let mut highest = [None; 4];
    let mut observe = || {
        for (commit, highest) in commits.iter().zip(&mut highest) {
            let now = commit();
            assert!(now >= *highest, "a commit went from {highest:?} to {now:?}");
            *highest = now;
        }
        highest
    };
    eventually("the second bridge is ahead on a partition", || observe().contains(&Some(100)));
    slow.forward();
    eventually("everything is committed", || observe() == [Some(100); 4]);
    holds_for(2.0, "the commits stay", || observe() == [Some(100); 4]);
    assert_eq!(client.tally(400).lost, 0);
}

#[test]
fn a_bridge_that_stops_leaves_its_shared_subscription_first_and_delivers_what_it_still_gets() {
    let (kafka, broker) = (Kafka::mock(&["out"]), ScriptedBroker::start());
    let bridge = Bridge::start(&broker.config(&kafka, &[Route::up("up", "t/#", "out")]).mqtt("shared-group", "g"));
    let mut mqtt = broker.accept();
    let (filter, _) = mqtt.grant(1).remove(0);
    assert!(filter.path.starts_with("$share/g") && filter.path.ends_with("/t/#") && !filter.nolocal, "{filter:?}");
    bridge.wait_until_ready();
    bridge.process().signal(libc::SIGTERM);
    let Packet::Unsubscribe(leaving) = mqtt.next() else { panic!("it did not unsubscribe") };
    assert_eq!(leaving.filters, [filter.path]);
    mqtt.publish(1, "t/a", "just in time");
    mqtt.send(Packet::UnsubAck(UnsubAck {
        pkid: leaving.pkid,
        reasons: vec![UnsubAckReason::Success],
        properties: None,
    }));
    assert_eq!(mqtt.expect_puback(), 1);
    mqtt.expect_close();
}

#[test]
fn two_routes_with_one_filter_in_a_shared_group_each_get_every_message() {
    let rig = Rig::new(&["a", "b"]);
    let _bridge = Bridge::run(&rig.config(&["a", "b"].map(|id| Route::up(id, "t/#", id))).mqtt("shared-group", "g"));
    rig.client().publish_numbers("t", 0..100);
    assert_eq!(["a", "b"].map(|topic| rig.kafka.reader(topic).tally(100)), [Tally::PERFECT; 2]);
}

#[test]
fn retire_drains_the_spool_and_ends_the_sessions_whether_or_not_the_bridge_runs() {
    for running in [true, false] {
        let rig = Rig::new(&["out"]);
        let route = Route::up("up", "t/#", "out").with("mqtt-client-id", "retiring");
        let mut bridge = Bridge::run(&rig.config(&[route]).mqtt("shared-group", "g"));
        rig.kafka.down();
        rig.client().publish_numbers("t", 0..500);
        bridge.wait_until_spooled("up", "499");
        if !running {
            bridge.kill();
        }
        let mut retire = Process::spawn(&mut bridge.command(&["retire"]), &bridge.path("retire.log"));
        holds_for(1.0, "it waits for Kafka", || retire.is_alive());
        rig.kafka.up();
        assert!(retire.wait().success());
        eventually("the bridge has exited", || !bridge.is_alive());
        assert_eq!(rig.kafka.reader("out").tally(500).but_for_repeats(), Tally::PERFECT);
        assert!(!rig.mqtt.has_session("retiring"));
    }
}

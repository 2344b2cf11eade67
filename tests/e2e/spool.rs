//! MQTT input waits on disk, and memory stays bounded.

use std::fs;
use std::time::Duration;

use rumqttc::v5::mqttbytes::v5::Packet;

use crate::support::*;

fn up() -> [Route; 1] {
    [Route::up("up", "t/#", "out")]
}

/// A killed bridge whose spool holds the numbers below 100, each acknowledged. No broker has them any more.
fn killed_with_a_spool() -> (Kafka, ScriptedBroker, Bridge) {
    let (kafka, broker) = (Kafka::mock(&["out"]), ScriptedBroker::start());
    let (mut bridge, mut mqtt) = broker.serve(&broker.config(&kafka, &up()), 1);
    kafka.down();
    for number in 0..100 {
        mqtt.publish(number + 1, &format!("t/{}", u64::from(number) % STREAMS), &format!("{number} of a hundred"));
    }
    (1..=100).for_each(|packet_id| assert_eq!(mqtt.expect_puback(), packet_id));
    bridge.kill();
    kafka.up();
    (kafka, broker, bridge)
}

fn edit_spool(bridge: &Bridge, edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let file = bridge.spool_files("up").pop().unwrap();
    let mut bytes = fs::read(&file).unwrap();
    edit(&mut bytes);
    fs::write(file, &bytes).unwrap();
    bytes
}

fn position(bytes: &[u8], text: &str) -> usize {
    bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap()
}

#[test]
fn what_was_acknowledged_while_kafka_was_down_survives_a_kill_and_its_space_is_freed() {
    let (kafka, _broker, mut bridge) = killed_with_a_spool();
    bridge.launch();
    assert_eq!(kafka.reader("out").tally(100), Tally::PERFECT);
    bridge.wait_for_route("up", |route| route.spool_bytes == 0);
    let bytes = || bridge.spool_files("up").iter().flat_map(fs::metadata).map(|file| file.len()).sum::<u64>();
    eventually("the files are gone or empty", || bytes() < 100);
}

#[test]
fn a_spool_that_is_cut_in_a_record_is_reported_and_the_rest_is_delivered() {
    let (kafka, _broker, mut bridge) = killed_with_a_spool();
    edit_spool(&bridge, |bytes| bytes.truncate(position(bytes, "99 of a hundred")));
    bridge.launch();
    assert_eq!(kafka.reader("out").tally(99), Tally::PERFECT);
    bridge.wait_for_log(&["spool", ".log"]);
}

#[test]
fn a_flipped_byte_in_the_spool_is_reported_and_costs_one_message() {
    let (kafka, _broker, mut bridge) = killed_with_a_spool();
    edit_spool(&bridge, |bytes| {
        let at = position(bytes, "50 of a hundred");
        bytes[at] ^= 1;
    });
    bridge.launch();
    let numbers = kafka.reader("out").wait_for(99).iter().filter_map(Record::number).collect::<Vec<_>>();
    assert!(!numbers.contains(&50));
    assert_eq!(Tally::of(0..100, numbers), Tally { lost: 1, ..Tally::PERFECT });
    bridge.wait_for_log(&["damaged", ".log"]);
}

#[test]
fn a_spool_in_a_newer_format_is_refused_untouched() {
    let (kafka, _broker, mut bridge) = killed_with_a_spool();
    // The version follows eight bytes of magic.
    let newer = edit_spool(&bridge, |bytes| bytes[8] += 1);
    bridge.launch();
    bridge.wait_for_log(&["newer"]);
    bridge.kill();
    assert_eq!(fs::read(&bridge.spool_files("up")[0]).unwrap(), newer);
    assert_eq!(kafka.count("out"), 0);
}

#[test]
fn the_spool_of_a_removed_route_is_kept_and_reported_and_drains_when_the_route_is_back() {
    let (kafka, broker, mut bridge) = killed_with_a_spool();
    bridge.configure(broker.config(&kafka, &[Route::up("renamed", "t/#", "out")]));
    bridge.launch();
    assert!(bridge.wait_for_route("up", |route| route.state == "removed").spool_bytes > 0);
    assert_eq!(kafka.count("out"), 0);
    bridge.configure(broker.config(&kafka, &up()));
    assert_eq!(kafka.reader("out").tally(100), Tally::PERFECT);
}

#[test]
fn retire_refuses_while_a_removed_route_has_a_spool() {
    let (kafka, broker, bridge) = killed_with_a_spool();
    bridge.configure(broker.config(&kafka, &[]));
    let refused = bridge.mqferry(&["retire"]);
    assert!(refused.code == Some(1) && refused.stderr.contains("the spool of \"up\""), "{refused:?}");
}

#[test]
fn a_route_of_the_other_direction_does_not_take_over_a_spool() {
    let (kafka, broker, mut bridge) = killed_with_a_spool();
    bridge.configure(broker.config(&kafka, &[Route::across("up", "out", "copy")]));
    bridge.launch();
    bridge.wait_for_route("up", |route| route.says("a route from MQTT had this id"));
    bridge.configure(broker.config(&kafka, &up()));
    assert_eq!(kafka.reader("out").tally(100), Tally::PERFECT);
}

#[test]
fn a_route_that_stops_while_kafka_is_down_spools_until_it_disconnects() {
    let (kafka, broker) = (Kafka::mock(&["out"]), ScriptedBroker::start());
    let (mut bridge, mut mqtt) = broker.serve(&broker.config(&kafka, &up()), 1);
    kafka.down();
    mqtt.publish(1, "t/a", "0");
    assert_eq!(mqtt.expect_puback(), 1);
    bridge.process().signal(libc::SIGTERM);
    bridge.wait_for_route("up", |route| route.says("stopping"));
    mqtt.publish(2, "t/a", "1");
    assert_eq!(mqtt.expect_puback(), 2);
    mqtt.expect_close();
    bridge.kill();
    kafka.up();
    bridge.launch();
    assert_eq!(kafka.reader("out").tally(2), Tally::PERFECT);
}

#[test]
fn what_is_delivered_behind_a_message_that_waits_leaves_the_spool_and_is_not_repeated() {
    let rig = Rig::new(&["out"]);
    let gate = Home::empty();
    let mut bridge =
        rig.run(&[Route::up_through("up", "t/#", "fixture.Up").setting("gate", gate.path("open").display())]);
    let (client, records) = (rig.client(), rig.kafka.reader("out"));
    client.publish("t/held", "later");
    bridge.wait_until_spooled("up", "later");
    client.publish_numbers("t", 0..500);
    records.wait_for(500);
    bridge.wait_for_route("up", |route| (1..100).contains(&route.spool_bytes));
    client.publish_numbers("t", 500..1000);
    records.wait_for(1000);
    bridge.stop();
    fs::write(gate.path("open"), "").unwrap();
    bridge.launch();
    records.expect("later");
    bridge.wait_for_route("up", |route| route.spool_bytes == 0);
    assert_eq!(rig.kafka.count("out"), 1001);
}

#[test]
fn while_kafka_keeps_up_nothing_touches_the_disk() {
    let rig = Rig::new(&["out"]);
    let bridge = rig.run(&up());
    let (client, records) = (rig.client(), rig.kafka.reader("out"));
    let mut sent = 0;
    // On a loaded machine Kafka does fall behind now and then, so one clean round is enough.
    eventually("a round of messages leaves the spool's folder as it was", || {
        bridge.wait_for_route("up", |route| route.spool_bytes == 0);
        let state = || {
            (
                fs::metadata(bridge.path("data/routes/up/spool")).and_then(|folder| folder.modified()).ok(),
                bridge.spool_files("up"),
            )
        };
        let before = state();
        client.publish_numbers("t", sent..sent + 20);
        sent += 20;
        records.wait_for(sent as usize);
        before.1.is_empty() && before == state()
    });
}

#[test]
fn qos_0_is_spooled_too_and_drains_through_the_transformer_of_that_time() {
    let rig = Rig::new(&["out"]);
    let mut bridge = rig.run(&[Route::up_through("up", "t", "fixture.Up")]);
    rig.kafka.down();
    let client = rig.client();
    client.send("t", "at most once", QoS::AtMostOnce, false, Properties::default());
    bridge.wait_until_spooled("up", "at most once");
    bridge.kill();
    bridge.install_fixture("2");
    rig.kafka.up();
    bridge.launch();
    assert_eq!(rig.kafka.reader("out").expect("at most once").property("build").unwrap(), "2");
}

#[test]
fn a_full_spool_stops_acknowledging_says_so_and_drops_nothing() {
    let (kafka, broker) = (Kafka::mock(&["out"]), ScriptedBroker::start());
    let (bridge, mut mqtt) = broker.serve(&broker.config(&kafka, &up()).spool_bytes(1 << 20), 1);
    kafka.down();
    let padding = " ".repeat(100 << 10);
    for number in 0..30 {
        mqtt.publish(number + 1, "t/a", &format!("{number}{padding}"));
    }
    let route = bridge.wait_for_route("up", |route| route.says("spool is full"));
    // What one read from the socket brought is written whole.
    assert!(route.spool_bytes < (1 << 20) + (400 << 10), "{route:?}");
    bridge.wait_for_log(&["spool is full"]);
    let mut acknowledged = 0;
    while let Some(Packet::PubAck(_)) = mqtt.next_within(Duration::from_secs(1)) {
        acknowledged += 1;
    }
    assert_eq!(u64::from(acknowledged), route.spool_bytes / (100 << 10));
    kafka.up();
    (acknowledged + 1..=30).for_each(|packet_id| assert_eq!(mqtt.expect_puback(), packet_id));
    assert_eq!(kafka.reader("out").tally(30), Tally::PERFECT);
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
#[test]
fn while_the_disk_takes_no_more_nothing_is_acknowledged() {
    let (kafka, broker) = (Kafka::mock(&["out"]), ScriptedBroker::start());
    let (mut bridge, mut mqtt) = broker.serve(&broker.config(&kafka, &up()), 1);
    // A limit on file sizes stands in for a full disk: a write past it fails halfway.
    let id = bridge.process().id() as i32;
    let limit_files = |bytes| {
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the limit outlives the call, and the old one is not asked for.
        let result = unsafe { libc::prlimit(id, libc::RLIMIT_FSIZE, &limit, std::ptr::null_mut()) };
        assert_eq!(result, 0);
    };
    kafka.down();
    limit_files(64 << 10);
    mqtt.publish(1, "t/a", "0");
    assert_eq!(mqtt.expect_puback(), 1);
    mqtt.publish(2, "t/a", &format!("1{}", " ".repeat(100 << 10)));
    bridge.wait_for_route("up", |route| route.says("File too large"));
    mqtt.expect_silence(1.5);
    limit_files(libc::RLIM_INFINITY);
    assert_eq!(mqtt.expect_puback(), 2);

    bridge.kill();
    kafka.up();
    bridge.launch();
    assert_eq!(kafka.reader("out").tally(2), Tally::PERFECT);
}

#[cfg(target_os = "linux")]
#[test]
fn a_flood_of_large_messages_while_kafka_is_down_leaves_memory_bounded_with_or_without_a_spool() {
    for spool_bytes in [1 << 30, 0] {
        let (kafka, mut broker) = (Kafka::mock(&["out"]), ScriptedBroker::start());
        broker.offers.server_keep_alive = Some(2);
        let (bridge, mut mqtt) = broker.serve(&broker.config(&kafka, &up()).spool_bytes(spool_bytes), 1);
        kafka.down();
        if spool_bytes > 0 {
            mqtt.flood("t/a", 100 << 10, 3000, DEADLINE);
            bridge.wait_for_route("up", |route| route.spool_bytes > 290 << 20);
        } else {
            assert!(mqtt.flood("t/a", 100 << 10, 3000, Duration::from_secs(2)) < 3000, "it stops reading");
            (0..3).for_each(|_| mqtt.wait_for_ping());
        }
        assert!(bridge.peak_memory() < 128, "{} MiB with a spool of {spool_bytes}", bridge.peak_memory());
    }
}

#[test]
fn kills_while_the_spool_and_a_kafka_backlog_drain_lose_nothing() {
    let rig = Rig::new(TwoWay::TOPICS);
    let (mut bridge, traffic) = (rig.run(&TwoWay::routes()), TwoWay::new(&rig));
    bridge.mqferry(&["disable"]).success();
    traffic.send(0..20_000);
    bridge.wait_until_spooled("up", "19999");
    bridge.mqferry(&["enable"]).success();
    for arrived in [1, 7000, 14_000] {
        traffic.records.wait_for(arrived);
        bridge.kill();
        bridge.launch();
    }
    assert_eq!(traffic.tally(20_000).map(Tally::but_for_repeats), [Tally::PERFECT; 2]);
}

#[test]
#[ignore = "needs Mosquitto"]
fn kills_under_load_and_while_the_spool_drains_lose_nothing() {
    let rig = Rig::on_mosquitto(TwoWay::TOPICS);
    let (mut bridge, traffic) = (rig.run(&TwoWay::routes()), TwoWay::new(&rig));
    let sent = traffic.during(|| {
        for round in 0..4 {
            traffic.wait_for_more();
            if round % 2 == 1 {
                bridge.mqferry(&["disable"]).success();
                bridge.wait_for_route("up", |route| route.spool_bytes > 10_000);
                bridge.mqferry(&["enable"]).success();
            }
            bridge.kill();
            bridge.launch();
            bridge.wait_until_ready();
        }
    });
    assert_eq!(traffic.tally(sent).map(Tally::but_for_repeats), [Tally::PERFECT; 2]);
}

//! Plugins change while messages flow.

use std::fs::{self, File};
use std::io::Write;

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::support::*;

#[test]
fn a_hundred_swaps_toggles_and_config_edits_under_load_deliver_each_message_once_and_in_order() {
    let rig = Rig::new(&["in", "out", "extra"]);
    let (bridge, traffic) = (rig.run(&TwoWay::routes()), TwoWay::new(&rig));
    let sent = traffic.during(|| {
        for swap in 1..=100 {
            bridge.install_fixture(&swap.to_string());
            traffic.wait_for_build(&swap.to_string());
            if swap % 20 == 5 {
                bridge.mqferry(&["disable"]).success();
                bridge.mqferry(&["enable"]).success();
            }
            if swap % 20 == 15 {
                let [up, down] = TwoWay::routes().map(|route| route.setting("edit", swap));
                let extra = format!("extra-{swap}");
                bridge.configure(rig.config(&[up, down, Route::up(&extra, "extra", "extra")]));
                bridge.wait_for_route(&extra, |route| route.state == "running");
            }
        }
    });
    assert_eq!(traffic.tally(sent), [Tally::PERFECT; 2]);
}

#[test]
fn a_library_that_is_moved_copied_linked_or_overwritten_takes_over_with_no_reconnect() {
    let rig = Rig::new(TwoWay::TOPICS);
    let mqtt_network = Proxy::to(rig.mqtt.port());
    let bridge = Bridge::run(&Config::new(mqtt_network.port(), &rig.kafka, &TwoWay::routes()));
    let (traffic, library, elsewhere) = (TwoWay::new(&rig), bridge.plugin_path("fixture"), Home::empty());
    let sent = traffic.during(|| {
        traffic.wait_for_build("faulty");
        let connections = mqtt_network.connections();
        // From here on, a consumer that rejoined or a producer that was made anew would get nothing through.
        let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS; 10_000];
        for request in [RDKafkaApiKey::JoinGroup, RDKafkaApiKey::InitProducerId] {
            rig.kafka.faults().cluster().request_errors(request, &refusals);
        }
        bridge.install_fixture("moved");
        traffic.wait_for_build("moved");
        fs::write(&library, fixture("overwritten")).unwrap();
        traffic.wait_for_build("overwritten");
        fs::remove_file(&library).unwrap();
        fs::write(&library, fixture("copied")).unwrap();
        traffic.wait_for_build("copied");
        fs::write(elsewhere.path("built"), fixture("linked")).unwrap();
        fs::remove_file(&library).unwrap();
        std::os::unix::fs::symlink(elsewhere.path("built"), &library).unwrap();
        traffic.wait_for_build("linked");
        elsewhere.put(&elsewhere.path("built"), fixture("rebuilt"));
        traffic.wait_for_build("rebuilt");
        assert_eq!(mqtt_network.connections(), connections);
    });
    assert_eq!(traffic.tally(sent), [Tally::PERFECT; 2]);
    let route = bridge.route("up");
    assert!(route.plugin_file.unwrap().contains("libfixture"));
    assert_eq!(
        (route.transformer.unwrap(), route.plugin_version.unwrap()),
        ("fixture.Up".into(), env!("CARGO_PKG_VERSION").into())
    );
}

#[test]
fn the_old_version_runs_until_a_library_that_is_overwritten_in_halves_is_whole() {
    let rig = Rig::new(TwoWay::TOPICS);
    let (bridge, traffic) = (rig.run(&TwoWay::routes()), TwoWay::new(&rig));
    let sent = traffic.during(|| {
        traffic.wait_for_build("faulty");
        let (mut file, bytes) = (File::create(bridge.plugin_path("fixture")).unwrap(), fixture("whole"));
        let (first, second) = bytes.split_at(bytes.len() / 2);
        file.write_all(first).unwrap();
        bridge.wait_for_problem("libfixture");
        traffic.wait_for_more();
        assert_eq!(traffic.records.arrived().last().unwrap().property("build").unwrap(), "faulty");
        file.write_all(second).unwrap();
        traffic.wait_for_build("whole");
    });
    assert_eq!(traffic.tally(sent), [Tally::PERFECT; 2]);
    assert_eq!(bridge.problems(), [""; 0]);
}

#[test]
fn a_file_that_is_no_plugin_in_place_of_a_library_in_use_leaves_the_old_version_running_also_through_enable() {
    let rig = Rig::new(TwoWay::TOPICS);
    let (bridge, traffic) = (rig.run(&TwoWay::routes()), TwoWay::new(&rig));
    let sent = traffic.during(|| {
        bridge.put(&bridge.plugin_path("fixture"), "not a library");
        bridge.wait_for_problem("libfixture");
        bridge.mqferry(&["disable"]).success();
        bridge.mqferry(&["enable"]).success();
    });
    assert_eq!(traffic.tally(sent), [Tally::PERFECT; 2]);
}

#[test]
fn a_swap_leaves_the_routes_of_other_libraries_alone() {
    let rig = Rig::new(&["out"]);
    let routes =
        [Route::up_through("kept", "t", "fixture.Up"), Route::up_through("other", "o", "examples.DroppingTransformer")];
    let bridge = Bridge::start(&rig.config(&routes));
    bridge.wait_for_route("kept", |route| route.state == "running");
    bridge.install("examples");
    bridge.wait_until_ready();
    assert_eq!(bridge.log_lines(&["build faulty started"]).len(), 1);
}

#[test]
fn routes_wait_for_a_missing_transformer_keep_their_messages_and_start_when_it_lands() {
    let rig = Rig::new(TwoWay::TOPICS);
    let mut bridge = Bridge::new(Home::new(rig.config(&TwoWay::routes())));
    bridge.launch();
    for (id, name) in [("up", "fixture.Up"), ("down", "fixture.Down")] {
        bridge.wait_for_route(id, |route| route.state == "waiting" && route.says(name));
        bridge.wait_until_unready(name);
        bridge.wait_for_log(&[name]);
    }
    let (traffic, client) = (TwoWay::new(&rig), rig.client());
    eventually("the waiting route is subscribed", || {
        client.publish("up/probe", "probe");
        bridge.route("up").spool_bytes > 0
    });
    let commit = rig.kafka.commits("mqferry-down", "in", 0);
    eventually("the waiting route has fixed its start", || commit().is_some());
    traffic.send(0..500);
    bridge.wait_until_spooled("up", "499");
    bridge.install_fixture("1");
    assert_eq!(traffic.tally(500), [Tally::PERFECT; 2]);
    bridge.wait_until_ready();
}

#[test]
fn a_library_whose_init_fails_leaves_the_old_version_running_and_says_why() {
    let rig = Rig::new(TwoWay::TOPICS);
    let (bridge, traffic) = (rig.run(&TwoWay::routes()), TwoWay::new(&rig));
    let sent = traffic.during(|| {
        bridge.install_fixture("bad-init");
        bridge.wait_for_log(&["this build cannot start"]);
        eventually("status says why", || bridge.status().iter().any(|line| line.to_string().contains("cannot start")));
        traffic.wait_for_more();
        assert_eq!(bridge.get("/readyz").0, 200);
        bridge.install_fixture("good");
        traffic.wait_for_build("good");
    });
    assert_eq!(traffic.tally(sent), [Tally::PERFECT; 2]);
}

#[test]
fn an_init_that_fails_or_hangs_holds_up_its_route_alone_and_is_tried_again() {
    let (rig, gate) = (Rig::new(&["out"]), Home::empty());
    let route =
        |id| Route::up_through(id, id, "fixture.Up").setting("init", id).setting("gate", gate.path("open").display());
    let bridge = Bridge::start(&rig.config(&["later", "panic", "hang", "fine"].map(route)));
    bridge.wait_for_route("fine", |route| route.state == "running");
    bridge.wait_for_route("panic", |route| route.says("asked to panic"));
    bridge.wait_for_route("later", |route| route.says("asked to wait"));
    bridge.wait_for_route("hang", |route| route.says("init"));
    fs::write(gate.path("open"), "").unwrap();
    bridge.wait_for_route("later", |route| route.state == "running");
    bridge.install_fixture("fixed");
    bridge.wait_until_ready();
}

#[test]
fn deleting_a_library_in_use_is_announced_and_its_routes_carry_on() {
    let rig = Rig::new(TwoWay::TOPICS);
    let (bridge, traffic) = (rig.run(&TwoWay::routes()), TwoWay::new(&rig));
    fs::remove_file(bridge.plugin_path("fixture")).unwrap();
    bridge.wait_for_route("up", |route| route.says("libfixture") && route.says("no library"));
    bridge.wait_for_log(&["WARN", "libfixture"]);
    traffic.send(0..100);
    assert_eq!(traffic.tally(100), [Tally::PERFECT; 2]);
}

#[test]
fn two_files_that_export_one_name_are_both_named_and_status_shows_the_winner() {
    let rig = Rig::new(&["out"]);
    let bridge = rig.run(&[Route::up_through("up", "t", "fixture.Up")]);
    bridge.put(&bridge.plugin_path("rival"), fixture("rival"));
    assert!(bridge.wait_for_problem("librival").contains("libfixture"));
    let (client, records) = (rig.client(), rig.kafka.reader("out"));
    eventually("the file in status is the one that serves", || {
        client.publish("t", "x");
        let served_by_rival = records.wait_for(1).last().unwrap().property("build").unwrap() == "rival";
        served_by_rival == bridge.route("up").plugin_file.unwrap().contains("librival")
    });
}

#[test]
fn a_transformer_that_never_returns_is_named_and_can_be_replaced() {
    let rig = Rig::new(TwoWay::TOPICS);
    let (bridge, traffic, client) = (rig.run(&TwoWay::routes()), TwoWay::new(&rig), rig.client());
    let inputs = ["before", "hang", "behind"];
    inputs.iter().for_each(|payload| client.publish("up/a", payload));
    rig.kafka.produce("in", inputs.map(Record::new));
    for (id, name) in [("up", "fixture.Up"), ("down", "fixture.Down")] {
        bridge.wait_for_route(id, |route| route.state == "stuck" && route.says(name));
    }
    bridge.install_fixture("fixed");
    assert_eq!(traffic.records.texts_until("behind"), inputs);
    assert_eq!(traffic.publishes.texts_until("behind"), inputs);
    bridge.wait_for_route("up", |route| route.state == "running");
}

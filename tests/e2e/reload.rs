//! Edits of `config.xml` apply while messages flow.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::*;

#[test]
fn an_edit_applies_however_it_is_saved_and_untouched_routes_do_not_notice() {
    let rig = Rig::new(&["in", "out", "extra"]);
    let (bridge, traffic) = (rig.run(&TwoWay::routes()), TwoWay::new(&rig));
    let with = |id: &str| rig.config(&[&TwoWay::routes()[..], &[Route::up(id, id, "extra")]].concat()).to_string();
    let wait_for = |id| bridge.wait_for_route(id, |route| route.state == "running");
    // As Kubernetes does it: the file is a link through `..data`, which is swapped for a link to a new folder.
    let swap_config_map = |id: &str| {
        fs::create_dir(bridge.path(&format!("config/..{id}"))).unwrap();
        fs::write(bridge.path(&format!("config/..{id}/config.xml")), with(id)).unwrap();
        symlink(format!("..{id}"), bridge.path("config/..data_tmp")).unwrap();
        fs::rename(bridge.path("config/..data_tmp"), bridge.path("config/..data")).unwrap();
    };
    let sent = traffic.during(|| {
        fs::write(bridge.path("config/config.xml"), with("in-place")).unwrap();
        wait_for("in-place");
        bridge.configure(with("renamed"));
        wait_for("renamed");
        swap_config_map("first-map");
        symlink("..data/config.xml", bridge.path("config/link")).unwrap();
        fs::rename(bridge.path("config/link"), bridge.path("config/config.xml")).unwrap();
        wait_for("first-map");
        swap_config_map("second-map");
        wait_for("second-map");
    });
    assert_eq!(traffic.tally(sent), [Tally::PERFECT; 2]);
    assert_eq!(bridge.log_lines(&["build faulty started"]).len(), 2);
    eventually("the removed routes are gone", || bridge.status().len() == 3);
}

#[test]
fn sighup_reloads_and_makes_no_gap() {
    let rig = Rig::new(&["out", "other"]);
    let elsewhere = Home::empty();
    fs::write(elsewhere.path("topic"), "out").unwrap();
    let topic = format!("${{FILE:{}}}", elsewhere.path("topic").display());
    let bridge = rig.run(&[Route::up("up", "t", &topic)]);
    fs::write(elsewhere.path("topic"), "other").unwrap();
    bridge.process().signal(libc::SIGHUP);
    let (client, mut sent) = (rig.client(), 0);
    eventually("the new topic is written to", || {
        client.publish("t", "x");
        sent += 1;
        rig.kafka.count("other") > 0
    });
    eventually("each is in one of the topics", || rig.kafka.count("out") + rig.kafka.count("other") == sent);
}

#[test]
fn an_invalid_edit_keeps_the_old_config_and_shows_the_error_until_it_is_mended() {
    let rig = Rig::new(TwoWay::TOPICS);
    let config = rig.config(&TwoWay::mappings());
    let (bridge, traffic) = (Bridge::run(&config), TwoWay::new(&rig));
    let sent = traffic.during(|| {
        bridge.configure(config.to_string().replace("<cluster-id>main", "<cluster-id>mian"));
        assert!(bridge.wait_for_problem("mian").contains("config.xml"));
        bridge.wait_for_log(&["mian"]);
        fs::remove_file(bridge.path("config/config.xml")).unwrap();
        eventually("the missing file is the problem", || bridge.problems().iter().any(|text| !text.contains("mian")));
        traffic.wait_for_more();
        bridge.configure(&config);
        eventually("the problem is gone", || bridge.problems().is_empty());
    });
    assert_eq!(traffic.tally(sent), [Tally::PERFECT; 2]);
}

#[test]
#[ignore = "needs Mosquitto"]
fn routes_whose_connections_change_under_load_deliver_each_message_once_and_in_order() {
    let rig = Rig::on_mosquitto(&["in", "out", "more"]);
    let (bridge, traffic) = (rig.run(&TwoWay::mappings()), TwoWay::new(&rig));
    let sent = traffic.during(|| {
        traffic.wait_for_more();
        let routes = [Route::up("up", "up/# more", "out"), Route::down("down", "in more", "down")];
        bridge.configure(rig.config(&routes).property("linger.ms", 2));
        let commit = rig.kafka.commits("mqferry-down", "more", 0);
        eventually("the new topic is read", || commit().is_some());
        traffic.wait_for_more();
    });
    assert_eq!(traffic.tally(sent), [Tally::PERFECT; 2]);
}

#[test]
fn a_removed_route_ends_its_mqtt_session_whether_or_not_the_bridge_was_running() {
    let rig = Rig::new(&["out"]);
    let route = |id| Route::up(id, "t", "out").with("mqtt-client-id", id);
    let mut bridge = rig.run(&["kept", "live", "stopped"].map(route));
    bridge.configure(rig.config(&["kept", "stopped"].map(route)));
    eventually("the route is gone", || bridge.try_route("live").is_none());
    bridge.stop();
    bridge.configure(rig.config(&[route("kept")]));
    bridge.launch();
    bridge.wait_until_ready();
    bridge.wait_for_log(&["session", "stopped"]);
    bridge.stop();
    assert_eq!(["kept", "live", "stopped"].map(|id| rig.mqtt.has_session(id)), [true, false, false]);
}

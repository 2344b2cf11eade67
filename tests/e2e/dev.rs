//! `mqferry dev`, and the checkout's own config.

use std::fs;
use std::process::Command;

use crate::support::*;

const DEV: [&str; 7] = ["dev", "--mqtt-port", "0", "--kafka-port", "0", "--http", "127.0.0.1:0"];
const CHECKOUT_CONFIG: &str = include_str!("../../config/config.xml");

fn start(home: Home) -> Bridge {
    let mut bridge = Bridge::new(home);
    bridge.launch_command(&mut bridge.command(&DEV));
    bridge
}

fn with_hello_world(config: &str) -> Home {
    let home = Home::new(config);
    home.install("hello_world");
    home
}

/// The port at the end of the line that starts so.
fn port(bridge: &Bridge, label: &str) -> u16 {
    bridge.wait_for_log(&[&format!("  {label}  ")]).rsplit(':').next().unwrap().parse().unwrap()
}

#[test]
fn in_the_checkout_it_shows_hello_world_crossing_both_ways_and_leaves_the_data_folder_alone() {
    let mut bridge = start(with_hello_world(CHECKOUT_CONFIG));
    bridge.wait_for_log(&["keeps nothing"]);
    bridge.wait_for_log(&["-> MQTT  greetings", "from Kafka"]);
    bridge.wait_for_log(&["-> Kafka  hello.world", "from MQTT"]);
    bridge.wait_for_log(&["mosquitto_pub", &port(&bridge, "MQTT broker").to_string()]);
    assert_eq!(bridge.log_lines(&["WARN"]), [""; 0]);
    bridge.stop();
    assert!(!bridge.path("data").exists() && !bridge.path(".mqferry-dev").exists());
}

#[test]
fn in_an_empty_folder_it_runs_mappings_and_leaves_the_folder_empty() {
    let mut bridge = start(Home::empty());
    bridge.wait_for_log(&["-> MQTT  greetings", "from Kafka"]);
    bridge.wait_for_log(&["-> Kafka  hello", "from MQTT"]);
    let second = bridge.mqferry(&DEV);
    assert!(second.code == Some(1) && second.stderr.contains("already runs"), "{second:#?}");
    assert_eq!(bridge.route("hello-to-kafka").received, 1);
    bridge.stop();
    let left: Vec<_> = fs::read_dir(bridge.root()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(left, ["mqferry.log"]);
}

#[test]
fn a_config_and_a_plugin_that_come_later_apply_and_the_other_commands_reach_it() {
    let bridge = start(Home::empty());
    bridge.wait_for_log(&["Try next"]);
    fs::create_dir(bridge.path("config")).unwrap();
    bridge.configure(CHECKOUT_CONFIG.replace("hello-to-kafka", "mine"));
    bridge.wait_for_route("mine", |route| route.state == "waiting");
    bridge.mqferry(&["plugins", "install", library("hello_world").to_str().unwrap()]).success();
    bridge.wait_until_ready();

    bridge.mqferry(&["disable"]).success();
    assert_eq!(bridge.route("mine").state, "disabled");
    let client = Client::connect(port(&bridge, "MQTT broker"));
    ["hello/fine", "hello/not legal"].iter().for_each(|topic| client.publish(topic, "x"));
    bridge.mqferry(&["enable"]).success();
    bridge.wait_for_route("mine", |route| route.out == 1);
    assert_eq!(bridge.wait_for_dead_letters(1)[0]["topic"], "hello/not legal");
    assert!(!bridge.path("data").exists());
}

#[test]
fn it_never_drains_the_spool_of_a_real_bridge_into_its_stand_in() {
    let rig = Rig::new(&["out"]);
    let mut bridge = rig.run(&[Route::up("up", "t/#", "out")]);
    rig.kafka.down();
    rig.client().publish("t/a", "for the real Kafka");
    bridge.wait_until_spooled("up", "for the real Kafka");
    bridge.kill();
    bridge.launch_command(&mut bridge.command(&DEV));
    bridge.wait_for_log(&["-> Kafka  out", "from MQTT"]);
    assert_eq!(bridge.wait_for_route("up", |route| route.out > 0).out, 1);
    bridge.kill();
    rig.kafka.up();
    bridge.launch();
    rig.kafka.reader("out").expect("for the real Kafka");
}

#[test]
fn it_comes_back_after_a_plugin_crashes_and_names_the_route() {
    let rig = Rig::new(&[]);
    let home = Home::new(rig.config(&[Route::up_through("risky", "t", "fixture.Up").setting("init", "abort")]));
    home.install_fixture("faulty");
    start(home).wait_for_route("risky", |route| route.state == "waiting" && route.says("crash"));
}

fn check_with_command_line_clients(mqtt_port: u16, kafka: &str) {
    let shell =
        |script: String| Outcome::of(Command::new("timeout").args(["60", "sh", "-ec", &script])).success().stdout;
    let mosquitto = format!("-h 127.0.0.1 -p {mqtt_port} -q 1");
    shell(format!("mosquitto_pub {mosquitto} -t hello/cli -m there"));
    eventually("kcat reads it", || shell(format!("kcat -b {kafka} -C -e -t hello.cli || true")) == "there\n");
    // The first call makes a session, in which the message waits for the second.
    let subscribe = format!("mosquitto_sub {mosquitto} -c -i cli -t greetings");
    assert_eq!(
        shell(format!("{subscribe} -E; echo back | kcat -b {kafka} -P -t greetings; {subscribe} -C 1")),
        "back\n"
    );
}

#[test]
#[ignore = "needs Mosquitto's clients and kcat"]
fn mosquitto_pub_reaches_kcat_and_back_in_dev() {
    let bridge = start(with_hello_world(CHECKOUT_CONFIG));
    bridge.wait_for_log(&["Try next"]);
    check_with_command_line_clients(
        port(&bridge, "MQTT broker"),
        &format!("127.0.0.1:{}", port(&bridge, "Kafka stand-in")),
    );
}

#[test]
#[ignore = "needs Mosquitto, its clients and kcat"]
fn mosquitto_pub_reaches_kcat_and_back_in_run() {
    let rig = Rig { mqtt: Broker::mosquitto(""), kafka: Kafka::mock(&["greetings", "hello.cli"]) };
    let config = CHECKOUT_CONFIG.replace("localhost:9092", rig.kafka.address());
    let mut bridge = Bridge::new(with_hello_world(&config));
    let mqtt = format!("mqtt://127.0.0.1:{}", rig.mqtt.port());
    bridge.launch_command(&mut bridge.command(&["run", "--mqtt", &mqtt, "--http", "127.0.0.1:0"]));
    bridge.wait_until_ready();
    check_with_command_line_clients(rig.mqtt.port(), rig.kafka.address());
}

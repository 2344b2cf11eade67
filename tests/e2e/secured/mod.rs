//! TLS, logins and schema registries, against servers that the tests start on loopback.

mod connect;
mod logins;
mod registries;
mod servers;
mod tls;
mod tokens;
mod transfer;

use std::process::Command;

use self::servers::{Authority, SaslGate, TlsFront};
use crate::support::*;

/// Part of every secret in these tests, so that one search finds any leak.
const SECRET: &str = "hunter2";

/// Two routes that carry `out/#` to the Kafka topic `t` and from there to `back`. They prove a login for producers and
/// consumers with no Kafka client of the test's own, which would need the login too.
fn there_and_back() -> [Route; 2] {
    [Route::up("up", "out/#", "t"), Route::down("down", "t", "back").with("kafka-start-offset", "earliest")]
}

/// The config with further elements in its cluster, and with librdkafka telling all that it can.
fn secure(config: Config, cluster: &str) -> String {
    let config = config.property("debug", "security,broker,conf").to_string();
    config.replace("</bootstrap-servers>", &format!("</bootstrap-servers>{cluster}"))
}

fn user(name: &str, password: &str) -> String {
    tag("username", name) + &tag("password", password)
}

fn truststore(file: &str) -> String {
    tag("truststore", tag("path", file))
}

/// `mqferry`, at its most talkative, and blind to any cloud account or metadata service of the machine.
fn command(home: &Home, args: &[&str], variables: &[(&str, String)]) -> Command {
    let mut command = home.command(args);
    command.env_clear().env("HOME", home.root()).env("MQFERRY_LOG_LEVEL", "trace");
    let nowhere = "http://127.0.0.1:1";
    let services = ["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_ENDPOINT_URL_STS", "AZURE_AUTHORITY_HOST"];
    command.envs(services.map(|name| (name, nowhere))).env("AZURE_POD_IDENTITY_AUTHORITY_HOST", nowhere);
    command.envs(variables.iter().cloned());
    command
}

fn start(home: Home) -> Bridge {
    let mut run = command(&home, &["run", "--http", "127.0.0.1:0"], &[]);
    let mut bridge = Bridge::new(home);
    bridge.launch_command(&mut run);
    bridge
}

/// Runs `check --connect`, which may never show a secret.
#[track_caller]
fn check(home: &Home, variables: &[(&str, String)]) -> Outcome {
    let outcome = Outcome::of(&mut command(home, &["check", "--connect"], variables));
    assert!(!format!("{outcome:?}").contains(SECRET), "{outcome:#?}");
    outcome
}

#[track_caller]
fn check_fails(home: &Home, variables: &[(&str, String)], text: &str) {
    let outcome = check(home, variables);
    assert!(outcome.code == Some(1) && outcome.stdout.contains(text), "wanted {text:?} in {outcome:#?}");
}

/// Sends one message through [`there_and_back`], and looks for secrets wherever an operator looks.
#[track_caller]
fn crosses(mqtt: &Broker, bridge: &Bridge, payload: &str) {
    bridge.wait_until_ready();
    let client = Client::connect(mqtt.port());
    client.subscribe("back");
    client.publish("out/1", payload);
    client.find("the message is back", |message| message.text() == payload);
    keeps_secrets(bridge);
}

#[track_caller]
fn keeps_secrets(bridge: &Bridge) {
    let pages = ["/", "/metrics", "/readyz"].map(|path| bridge.get(path).1).concat();
    let shown = format!("{}{pages}{:?}", bridge.log(), bridge.status());
    let leak = shown.lines().find(|line| line.contains(SECRET) || line.contains("PRIVATE KEY"));
    assert_eq!(leak, None);
}

/// A rig whose Kafka is reached through TLS and then SASL.
struct Guarded {
    rig: Rig,
    authority: Authority,
    gate: SaslGate,
    front: TlsFront,
}

impl Guarded {
    /// `accepts` is given the mechanism and the client's message.
    fn new(accepts: impl Fn(&str, &str) -> bool + Send + Sync + 'static) -> Self {
        let (rig, authority) = (Rig::new(&["t"]), Authority::new());
        let gate = SaslGate::to(rig.kafka.faults().address().port(), accepts);
        let front = TlsFront::to(gate.port(), authority.acceptor("127.0.0.1"));
        rig.kafka.faults().advertise(front.port());
        Self { rig, authority, gate, front }
    }

    fn config(&self, login: &str) -> String {
        let mut config = self.rig.config(&there_and_back());
        config.clusters.insert("main", format!("127.0.0.1:{}", self.front.port()));
        secure(config, &(tag("tls", tag("enabled", true) + &truststore("ca.pem")) + &tag("authentication", login)))
    }

    fn home(&self, login: &str) -> Home {
        let home = Home::new(self.config(login));
        home.put(&home.path("ca.pem"), self.authority.pem());
        home
    }
}

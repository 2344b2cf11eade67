//! Numbered messages cross in both directions while random faults strike. `docs/testing.md` has the command.

#![allow(clippy::unwrap_used)]

#[path = "../e2e/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Parser;
use support::*;

/// Messages are sent in bursts of this size in each direction.
const BURST: u64 = 1000;
/// The most that may be under way in each direction: the Kafka stand-in keeps only 5 MiB of a partition.
const WINDOW: u64 = 30_000;

/// Sends numbered messages both ways through Mosquitto, the bridge and the Kafka stand-in, under random faults.
#[derive(Parser)]
struct Args {
    /// How many messages to send, half in each direction
    #[arg(long, default_value_t = 200_000)]
    messages: u64,
    /// How many faults to spread among them
    #[arg(long, default_value_t = 21)]
    faults: u64,
    /// Picks the faults' order and lengths [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// Stop sending after this many minutes, and fail
    #[arg(long, default_value_t = 60)]
    max_minutes: u64,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillBridge,
    RestartMosquitto,
    KafkaDown,
    KafkaHangs,
    MqttHangs,
    SwapPlugin,
    Toggle,
}

impl Fault {
    const ALL: [Self; 7] = [
        Self::KillBridge,
        Self::RestartMosquitto,
        Self::KafkaDown,
        Self::KafkaHangs,
        Self::MqttHangs,
        Self::SwapPlugin,
        Self::Toggle,
    ];
}

struct Soak {
    bridge: Bridge,
    publisher: Client,
    publishes: Client,
    records: Reader,
    mqtt_network: Proxy,
    rig: Rig,
    /// In each direction.
    total: u64,
    sent_up: u64,
    sent_down: u64,
}

impl Soak {
    fn new(total: u64) -> Self {
        let mqtt = Broker::mosquitto("persistence true\nmax_queued_messages 0\nmax_inflight_messages 1000");
        let rig = Rig { mqtt, kafka: Kafka::mock(TwoWay::TOPICS) };
        let mqtt_network = Proxy::to(rig.mqtt.port());
        let bridge = Bridge::run(&Config::new(mqtt_network.port(), &rig.kafka, &TwoWay::routes()));
        let (publisher, publishes, records) = (rig.client(), rig.subscriber("down"), rig.kafka.reader("out"));
        Self { bridge, publisher, publishes, records, mqtt_network, rig, total, sent_up: 0, sent_down: 0 }
    }

    fn send_up(&mut self) {
        let end = self.total.min(self.sent_up + BURST);
        self.publisher.publish_numbers("up", self.sent_up..end);
        self.sent_up = end;
    }

    fn send_down(&mut self) {
        let end = self.total.min(self.sent_down + BURST);
        self.rig.kafka.produce_numbers("in", self.sent_down..end);
        self.sent_down = end;
    }

    /// Sends a burst in each direction that has room and is short of `goal`. Returns whether both are there.
    fn advance(&mut self, goal: u64) -> bool {
        fn has_room(inbox: &Inbox<impl Received>, sent: u64) -> bool {
            sent < inbox.arrived().last().and_then(Received::number).unwrap_or(0) + WINDOW
        }
        let up = self.sent_up < goal && has_room(&self.records, self.sent_up);
        let down = self.sent_down < goal && has_room(&self.publishes, self.sent_down);
        up.then(|| self.send_up());
        down.then(|| self.send_down());
        if !up && !down {
            sleep(Duration::from_millis(20));
        }
        self.sent_up >= goal && self.sent_down >= goal
    }

    /// During each fault, messages go on being sent through the broker that still takes them.
    fn strike(&mut self, fault: Fault, number: u64, length: Duration) {
        match fault {
            Fault::KillBridge => {
                self.bridge.kill();
                self.send_up();
                self.send_down();
                self.bridge.launch();
            }
            Fault::RestartMosquitto => {
                self.rig.mqtt.down();
                self.send_down();
                sleep(length);
                self.rig.mqtt.up();
            }
            Fault::KafkaDown => {
                self.rig.kafka.down();
                self.send_up();
                sleep(length);
                self.rig.kafka.up();
            }
            Fault::KafkaHangs => {
                self.rig.kafka.network().hold();
                self.send_up();
                sleep(length);
                self.rig.kafka.network().forward();
            }
            Fault::MqttHangs => {
                self.mqtt_network.hold();
                self.send_up();
                self.send_down();
                sleep(length);
                self.mqtt_network.cut();
                self.mqtt_network.forward();
            }
            Fault::SwapPlugin => self.bridge.install_fixture(&number.to_string()),
            Fault::Toggle => {
                self.bridge.mqferry(&["disable"]).success();
                self.send_up();
                self.send_down();
                sleep(length);
                self.bridge.mqferry(&["enable"]).success();
            }
        }
    }
}

fn main() -> ExitCode {
    let args = Args::parse();
    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..));
    let mut random = fastrand::Rng::with_seed(seed);
    let mut faults: Vec<_> = Fault::ALL.into_iter().cycle().take(args.faults as usize).collect();
    random.shuffle(&mut faults);

    let (start, mut soak, mut struck) = (Instant::now(), Soak::new(args.messages.div_ceil(2)), 0);
    let in_time = || start.elapsed().as_secs() < args.max_minutes * 60;
    for fault in faults.into_iter().map(Some).chain([None]) {
        let goal = soak.total * (struck + 1) / (args.faults + 1);
        while in_time() && !soak.advance(goal) {}
        let Some(fault) = fault.filter(|_| in_time()) else { break };
        struck += 1;
        eprintln!("{:>5} s {:>9} sent  {fault:?}", start.elapsed().as_secs(), soak.sent_up + soak.sent_down);
        soak.strike(fault, struck, Duration::from_millis(random.u64(200..3000)));
        // The next fault should meet a bridge at work.
        soak.bridge.wait_until_ready();
    }

    let finished = in_time();
    let results = [
        ("MQTT to Kafka", soak.sent_up, soak.records.tally(soak.sent_up)),
        ("Kafka to MQTT", soak.sent_down, soak.publishes.tally(soak.sent_down)),
    ];
    println!("\n{struck} faults in {} s, seed {seed}\n", start.elapsed().as_secs());
    println!("| Direction | Sent | Lost | Duplicates | Reordered |\n|---|---|---|---|---|");
    for (direction, sent, Tally { lost, doubled, reordered }) in results {
        println!("| {direction} | {sent} | {lost} | {doubled} | {reordered} |");
    }
    if !finished {
        eprintln!("error: the time ran out; raise --max-minutes");
    }
    let intact = results.iter().all(|(.., tally)| tally.but_for_repeats() == Tally::PERFECT);
    if !intact {
        eprintln!("The bridge's log since its last start:\n{}", soak.bridge.log());
    }
    ExitCode::from(u8::from(!(finished && intact)))
}

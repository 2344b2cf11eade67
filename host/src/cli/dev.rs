//! `mqferry dev`.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::config::{self, Source};
use crate::dev::{EmbeddedMqtt, MockKafka, Scratch, Tour};
use crate::home::Home;
use crate::supervisor::Options;

/// Run the bridge with an MQTT broker and a Kafka stand-in inside it, on loopback. It keeps nothing
///
/// It uses the home's config and plugins with its own brokers in place of theirs, and a data folder that it removes
/// when it stops. In a folder with no config it runs two sample mappings.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mqferry dev --mqtt-port 11883")]
pub struct Args {
    /// The MQTT broker's port; 0 takes any [default: 1883 if it is free]
    #[arg(long, env = "MQFERRY_MQTT_PORT", value_name = "PORT")]
    mqtt_port: Option<u16>,
    /// The Kafka stand-in's port; 0 takes any [default: 9092 if it is free]
    #[arg(long, env = "MQFERRY_KAFKA_PORT", value_name = "PORT")]
    kafka_port: Option<u16>,
    /// Where to serve metrics and health [default: 127.0.0.1:9399 if it is free]
    #[arg(long, env = "MQFERRY_HTTP", value_name = "ADDR")]
    http: Option<SocketAddr>,
}

/// `port`, or 0 if something else has it.
fn if_free(port: u16) -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_or(0, |_| port)
}

impl Args {
    pub fn run(self, home: &Home) -> Result<()> {
        let scratch = Scratch::create(home)?;
        let config = config::load(&scratch.home).map_err(|report| anyhow!("the config is invalid\n{report}"))?.config;
        let mqtt = EmbeddedMqtt::start(self.mqtt_port.unwrap_or_else(|| if_free(1883)))?;
        let kafka = Arc::new(MockKafka::start()?);
        let (kafka_address, _relay) = kafka.serve_on(self.kafka_port.unwrap_or_else(|| if_free(9092)))?;
        let create_topic = move |topic: &str| kafka.create_topic(topic, MockKafka::DEFAULT_PARTITIONS);
        for route in &config.routes {
            if let Source::Kafka(source) = &route.source {
                source.topics.iter().for_each(|topic| _ = create_topic(topic));
            }
        }

        println!("mqferry dev keeps nothing: its brokers and their messages are gone when it stops.");
        println!("  MQTT broker     mqtt://{}", mqtt.address());
        println!("  Kafka stand-in  {kafka_address}");
        if scratch.uses_starter_config() {
            println!("  Config          built-in mappings, since this folder has no config/config.xml");
        } else {
            println!("  Config          {}", scratch.home.config_file().display());
        }
        let tour = Tour::new(&config, mqtt.address(), kafka_address);
        let options = Options {
            mqtt: Some(config::MqttAddress {
                host: mqtt.address().ip().to_string(),
                port: mqtt.address().port(),
                tls: false,
            }),
            http: self.http.unwrap_or_else(|| (Ipv4Addr::LOCALHOST, if_free(9399)).into()),
            kafka: Some(kafka_address.to_string()),
            create_topic: Some(Arc::new(create_topic.clone())),
            // The samples may be what the plugin crashed on.
            on_ready: (!scratch.after_crash).then(|| Box::new(move || tour.give()) as _),
        };
        super::run::serve(&scratch.home, options)
    }
}

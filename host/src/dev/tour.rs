//! Shows a sample message crossing in each direction, through whatever routes the config has.

use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::Packet;
use rumqttc::v5::{Client, Event, MqttOptions};

use crate::config::{Config, Sink, Source};

// JSON, since many transformers want it.
const FROM_MQTT: &str = r#"{"hello":"from MQTT"}"#;
const FROM_KAFKA: &str = r#"{"hello":"from Kafka"}"#;

const PATIENCE: Duration = Duration::from_secs(15);
const NOTHING: &str = "nothing came of it; `mqferry status` may say why";

pub struct Tour {
    mqtt: SocketAddr,
    kafka: SocketAddr,
    /// One that the first route from MQTT takes.
    mqtt_topic: Option<String>,
    /// One that the first route to MQTT reads.
    kafka_topic: Option<String>,
}

impl Tour {
    pub fn new(config: &Config, mqtt: SocketAddr, kafka: SocketAddr) -> Self {
        let mqtt_topic = config.routes.iter().find_map(|route| match &route.source {
            Source::Mqtt(source) => Some(source.filters.first()?.replace(['+', '#'], "world")),
            Source::Kafka(_) => None,
        });
        let kafka_topic = config.routes.iter().find_map(|route| match (&route.source, &route.sink) {
            (Source::Kafka(source), Sink::Mqtt(_)) => source.topics.first().cloned(),
            _ => None,
        });
        Self { mqtt, kafka, mqtt_topic, kafka_topic }
    }

    /// Prints the samples' way, and commands that do the same.
    pub fn give(&self) {
        let (mut crossings, mut commands) = (String::new(), String::new());
        let (mosquitto, kcat) =
            (format!("-h {} -p {}", self.mqtt.ip(), self.mqtt.port()), format!("-b {}", self.kafka));
        let describe = |arrival: &Result<(String, String)>| match arrival {
            Ok((topic, body)) => format!("{topic}  {body}"),
            Err(error) => format!("({error:#})"),
        };
        // This direction goes first: the other's sample might come back to MQTT and be taken for its result.
        if let Some(topic) = &self.kafka_topic {
            crossings +=
                &format!("  Kafka  {topic}  {FROM_KAFKA}\n    -> MQTT  {}\n", describe(&self.cross_to_mqtt(topic)));
            commands += &format!("  mosquitto_sub {mosquitto} -v -t '#' &\n  echo hi | kcat {kcat} -P -t {topic}\n");
        }
        if let Some(topic) = &self.mqtt_topic {
            let arrival = self.cross_to_kafka(topic);
            crossings += &format!("  MQTT  {topic}  {FROM_MQTT}\n    -> Kafka  {}\n", describe(&arrival));
            commands += &format!("  mosquitto_pub {mosquitto} -t '{}' -m hi\n", topic.replace('\'', r"'\''"));
            if let Ok((topic, _)) = arrival {
                commands += &format!("  kcat {kcat} -C -e -t {topic}\n");
            }
        }
        if !crossings.is_empty() {
            println!("\nSample messages:\n{crossings}");
        }
        // After the quick start, the program is not in the path.
        let program = std::env::args_os().next().unwrap_or_default();
        let program = program.display();
        println!(
            "Try next, in another terminal in this home:\n{commands}  {program} status\n  {program} new my-plugin\n\
             Edits of the config and libraries dropped into customizations/ apply at once. Ctrl-C stops everything.\n"
        );
    }

    fn kafka_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.kafka.to_string());
        config
    }

    /// A client that is subscribed to everything, and what it hears.
    fn mqtt_client(&self, id: &str) -> Result<(Client, mpsc::Receiver<Packet>)> {
        let (client, mut connection) =
            Client::new(MqttOptions::new(id, self.mqtt.ip().to_string(), self.mqtt.port()), 8);
        let (sender, packets) = mpsc::channel();
        std::thread::spawn(move || {
            connection.iter().map_while(Result::ok).try_for_each(|event| match event {
                Event::Incoming(packet) => sender.send(packet).ok(),
                Event::Outgoing(_) => Some(()),
            })
        });
        client.subscribe("#", QoS::AtLeastOnce)?;
        while !matches!(packets.recv_timeout(PATIENCE).context("the MQTT broker does not answer")?, Packet::SubAck(_)) {
        }
        Ok((client, packets))
    }

    /// Returns the topic and the payload of the first publish that follows.
    fn cross_to_mqtt(&self, topic: &str) -> Result<(String, String)> {
        let (_client, packets) = self.mqtt_client("dev-sample-subscriber")?;
        let producer: BaseProducer = self.kafka_config().create()?;
        producer.send(BaseRecord::to(topic).key("world").payload(FROM_KAFKA)).map_err(|(error, _)| error)?;
        producer.flush(PATIENCE)?;
        loop {
            if let Packet::Publish(publish) = packets.recv_timeout(PATIENCE).ok().context(NOTHING)? {
                return Ok((text(&publish.topic), text(&publish.payload)));
            }
        }
    }

    /// Returns the topic and the value of the first record that follows.
    fn cross_to_kafka(&self, topic: &str) -> Result<(String, String)> {
        let (client, _packets) = self.mqtt_client("dev-sample-publisher")?;
        client.publish(topic, QoS::AtLeastOnce, false, FROM_MQTT)?;
        let consumer: BaseConsumer =
            self.kafka_config().set("group.id", "dev-sample").set("fetch.wait.max.ms", "20").create()?;
        let (start, mut assigned) = (Instant::now(), TopicPartitionList::new());
        while start.elapsed() < PATIENCE {
            // A transformer may write anywhere, also to a topic that it has yet to create.
            let mut new = TopicPartitionList::new();
            for topic in consumer.fetch_metadata(None, PATIENCE)?.topics() {
                for partition in topic.partitions() {
                    if assigned.find_partition(topic.name(), partition.id()).is_none() {
                        assigned.add_partition(topic.name(), partition.id());
                        new.add_partition_offset(topic.name(), partition.id(), Offset::Beginning)?;
                    }
                }
            }
            consumer.incremental_assign(&new)?;
            if let Some(Ok(record)) = consumer.poll(Duration::from_millis(100))
                && record.payload() != Some(FROM_KAFKA.as_bytes())
            {
                return Ok((record.topic().into(), text(record.payload().unwrap_or_default())));
            }
        }
        bail!(NOTHING)
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

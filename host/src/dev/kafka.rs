//! A Kafka stand-in inside the process.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use rdkafka::ClientConfig;
use rdkafka::bindings;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, DefaultProducerContext, Producer};
use rdkafka::types::RDKafkaRespErr;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

/// librdkafka's mock cluster on loopback. It speaks Kafka's protocol to any client, and keeps the last 5 MiB of each
/// partition in memory.
pub struct MockKafka {
    /// A client owns the cluster, and unlike rdkafka's handle for the cluster it can be shared between threads.
    owner: BaseProducer,
    address: SocketAddr,
}

impl MockKafka {
    /// The id of its one broker.
    pub const BROKER: i32 = 1;
    /// What a topic gets when a client's request creates it.
    pub const DEFAULT_PARTITIONS: i32 = 4;

    pub fn start() -> Result<Self> {
        let owner: BaseProducer = ClientConfig::new()
            .set("test.mock.num.brokers", "1")
            .set("log_level", "0")
            .set_log_level(RDKafkaLogLevel::Emerg)
            .create()
            .context("cannot start the Kafka stand-in")?;
        let address = owner.client().mock_cluster().context("librdkafka has no mock cluster")?.bootstrap_servers();
        let kafka = Self { address: address.parse()?, owner };
        // SAFETY: the cluster lives as long as its owner, and both calls take its lock.
        unsafe {
            bindings::rd_kafka_mock_group_initial_rebalance_delay_ms(kafka.native(), 0);
            // Admin requests, which it lacks, then fail at once rather than time out.
            bindings::rd_kafka_mock_set_controller_id(kafka.native(), Self::BROKER);
        }
        Ok(kafka)
    }

    /// Where it listens: a port that librdkafka chose.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Tells clients to connect to this port, where something forwards to [`address`](Self::address).
    pub fn advertise(&self, port: u16) {
        // SAFETY: the cluster lives as long as its owner, and the call copies the host.
        unsafe {
            bindings::rd_kafka_mock_broker_set_host_port(
                self.native(),
                Self::BROKER,
                c"127.0.0.1".as_ptr(),
                port.into(),
            );
        }
    }

    /// Makes it known under a port of the caller's choice, for as long as the returned relay lives.
    pub fn serve_on(&self, port: u16) -> Result<(SocketAddr, Runtime)> {
        let relay = super::runtime("dev-kafka")?;
        let listener = relay
            .block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, port)))
            .with_context(|| format!("cannot listen for Kafka on 127.0.0.1:{port}"))?;
        let (outer, inner) = (listener.local_addr()?, self.address);
        self.advertise(outer.port());
        relay.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                tokio::spawn(async move {
                    let mut server = TcpStream::connect(inner).await?;
                    client.set_nodelay(true).and(server.set_nodelay(true))?;
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        });
        Ok((outer, relay))
    }

    /// Whether the topic exists afterwards. An existing one is unchanged.
    pub fn create_topic(&self, topic: &str, partitions: i32) -> bool {
        matches!(
            self.cluster().create_topic(topic, partitions, 1),
            Ok(()) | Err(KafkaError::MockCluster(RDKafkaErrorCode::TopicAlreadyExists))
        )
    }

    /// Removes a partition's records below `offset`, as retention does, and tells whether that worked.
    pub fn delete_records(&self, topic: &str, partition: i32, offset: i64) -> bool {
        CString::new(topic).is_ok_and(|topic| {
            // SAFETY: the cluster lives as long as its owner, and the call copies the name.
            let result = unsafe {
                bindings::rd_kafka_mock_partition_delete_records(self.native(), topic.as_ptr(), partition, offset)
            };
            result == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR
        })
    }

    /// The switches for outages, delays and errors.
    pub fn cluster(&self) -> MockCluster<'_, DefaultProducerContext> {
        self.owner.client().mock_cluster().expect("`start` found the cluster")
    }

    fn native(&self) -> *mut bindings::rd_kafka_mock_cluster_t {
        // SAFETY: the client is alive.
        unsafe { bindings::rd_kafka_handle_mock_cluster(self.owner.client().native_ptr()) }
    }
}

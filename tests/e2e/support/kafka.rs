//! A Kafka cluster, and clients of the test's own.

use std::ops::{Deref, Range};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mqferry::dev::MockKafka;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use tempfile::TempDir;

use super::{Inbox, Port, Process, Proxy, Received, STREAMS, eventually, eventually_some};

/// How long one request may take before it is asked again.
const REQUEST: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    pub timestamp: Option<i64>,
    pub partition: i32,
}

impl Record {
    /// For partition 0.
    pub fn new(value: impl AsRef<[u8]>) -> Self {
        Self { value: Some(value.as_ref().into()), ..Self::default() }
    }

    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(key.as_ref().into()), ..self }
    }

    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name.into(), Some(value.as_ref().into())));
        self
    }

    pub fn partition(self, partition: i32) -> Self {
        Self { partition, ..self }
    }

    fn read(message: &BorrowedMessage<'_>) -> Self {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Self {
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: headers.map(|header| (header.key.into(), header.value.map(Vec::from))).collect(),
            timestamp: message.timestamp().to_millis(),
            partition: message.partition(),
        }
    }
}

impl Received for Record {
    fn body(&self) -> &[u8] {
        self.value.as_deref().unwrap_or_default()
    }

    fn property(&self, name: &str) -> Option<String> {
        String::from_utf8(self.headers.iter().find(|header| header.0 == name)?.1.clone()?).ok()
    }
}

/// Notes whether any record was refused.
#[derive(Default)]
struct Refusals(AtomicBool);

impl ClientContext for Refusals {}

impl ProducerContext for Refusals {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.fetch_or(result.is_err(), SeqCst);
    }
}

pub struct Kafka {
    producer: OnceLock<ThreadedProducer<Refusals>>,
    address: String,
    server: Server,
}

enum Server {
    /// Outages are the proxy's. The mock's own end the process if a starting child holds its port just then.
    Mock(Proxy, MockKafka),
    Tansu {
        process: Option<Process>,
        folder: TempDir,
        port: Port,
    },
}

impl Kafka {
    /// librdkafka's mock cluster. Each of the topics has [`STREAMS`] partitions.
    pub fn mock(topics: &[&str]) -> Self {
        let mock = MockKafka::start().unwrap();
        let network = Proxy::to(mock.address().port());
        mock.advertise(network.port());
        let address = format!("127.0.0.1:{}", network.port());
        Self { producer: OnceLock::new(), address, server: Server::Mock(network, mock) }.with(topics)
    }

    /// tansu, which creates topics on request and keeps its records on disk.
    pub fn tansu(topics: &[&str]) -> Self {
        let port = Port::reserve();
        let address = port.address().to_string();
        let server = Server::Tansu { process: None, folder: TempDir::new().unwrap(), port };
        let mut kafka = Self { producer: OnceLock::new(), address, server };
        kafka.restart_tansu();
        kafka.with(topics)
    }

    fn with(self, topics: &[&str]) -> Self {
        topics.iter().for_each(|topic| self.create_topic(topic, STREAMS as i32));
        self
    }

    /// Kills it if it runs, and starts it on the same port and files.
    pub fn restart_tansu(&mut self) {
        let Server::Tansu { process, folder, port } = &mut self.server else { panic!("this is the mock") };
        *process = None;
        let url = format!("tcp://{}", self.address);
        let mut command = Command::new("tansu");
        command.current_dir(&folder).args(["broker", "--listener-url", &url, "--advertised-listener-url", &url]);
        command.args(["--storage-engine", "sqlite://kafka.db"]);
        *process = Some(Process::spawn(&mut command, &folder.path().join("tansu.log")));
        port.wait_for_listener();
    }

    /// Its bootstrap server.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The mock's switches.
    pub fn faults(&self) -> &MockKafka {
        let Server::Mock(_, mock) = &self.server else { panic!("this is tansu") };
        mock
    }

    /// Closes the mock's connections and refuses new ones. It keeps its records.
    pub fn down(&self) {
        self.network().down();
    }

    pub fn up(&self) {
        self.network().up();
    }

    /// Makes the mock say, or stop saying, that access to a topic is denied.
    pub fn deny(&self, topic: &str, denied: bool) {
        use RDKafkaRespErr::*;
        let error = if denied { RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED } else { RD_KAFKA_RESP_ERR_NO_ERROR };
        self.faults().cluster().topic_error(topic, error).unwrap();
    }

    /// What lies between the mock and all its clients.
    pub fn network(&self) -> &Proxy {
        let Server::Mock(network, _) = &self.server else { panic!("this is tansu") };
        network
    }

    /// Puts another mock at the same address, with one topic.
    pub fn replace(&mut self, topic: &str, partitions: i32) {
        let Server::Mock(network, mock) = &mut self.server else { panic!("this is tansu") };
        let other = MockKafka::start().unwrap();
        assert!(other.create_topic(topic, partitions));
        other.advertise(network.port());
        network.redirect(other.address().port());
        network.cut();
        *mock = other;
    }

    fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address).set("allow.auto.create.topics", "false");
        config.set("reconnect.backoff.max.ms", "200").set("socket.nagle.disable", "true");
        config.set("message.max.bytes", "10000000");
        config
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        let mut config = self.client_config();
        config.set("group.id", group).set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
        config.set("fetch.wait.max.ms", "20").set("fetch.queue.backoff.ms", "10").create().unwrap()
    }

    pub fn create_topic(&self, topic: &str, partitions: i32) {
        if let Server::Mock(_, mock) = &self.server {
            return assert!(mock.create_topic(topic, partitions));
        }
        let admin: AdminClient<_> = self.client_config().create().unwrap();
        let topic = NewTopic::new(topic, partitions, TopicReplication::Fixed(1));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    /// How many partitions the topic has, if it exists. Asking does not create it.
    pub fn partitions(&self, topic: &str) -> Option<i32> {
        partitions(&self.consumer("test"), topic)
    }

    /// Returns once Kafka has them all.
    #[track_caller]
    pub fn produce(&self, topic: &str, records: impl IntoIterator<Item = Record>) {
        let producer = self.producer.get_or_init(|| {
            let mut config = self.client_config();
            config.set("enable.idempotence", "true").set("queue.buffering.max.messages", "0");
            config.create_with_context(Refusals::default()).unwrap()
        });
        for record in records {
            let mut base = BaseRecord::<[u8], [u8]>::to(topic).partition(record.partition);
            (base.key, base.payload, base.timestamp) =
                (record.key.as_deref(), record.value.as_deref(), record.timestamp);
            base.headers = Some(record.headers.iter().fold(OwnedHeaders::new(), |headers, (key, value)| {
                headers.insert(Header { key, value: value.as_ref() })
            }));
            producer.send(base).map_err(|(error, _)| error).unwrap();
        }
        eventually("Kafka has the test's records", || producer.in_flight_count() == 0);
        assert!(!producer.context().0.load(SeqCst), "Kafka refused a record of the test's");
    }

    /// Writes each number to the partition of its stream.
    #[track_caller]
    pub fn produce_numbers(&self, topic: &str, numbers: Range<u64>) {
        self.produce(topic, numbers.map(|number| Record::new(number.to_string()).partition((number % STREAMS) as i32)));
    }

    /// Reads the whole topic from its start, now and later. Waits for the topic to exist.
    #[track_caller]
    pub fn reader(&self, topic: &str) -> Reader {
        let consumer = self.consumer("test");
        let mut assignment = TopicPartitionList::new();
        for partition in 0..eventually_some(&format!("the topic {topic} exists"), || partitions(&consumer, topic)) {
            assignment.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
        }
        consumer.assign(&assignment).unwrap();
        let reader = Reader { inbox: Inbox::default(), wanted: Arc::new(()) };
        let (inbox, wanted) = (reader.inbox.clone(), Arc::downgrade(&reader.wanted));
        std::thread::spawn(move || {
            while wanted.strong_count() > 0 {
                if let Some(Ok(message)) = consumer.poll(Duration::from_millis(100)) {
                    let record = Record::read(&message);
                    inbox.arrived().push(record);
                }
            }
        });
        reader
    }

    /// How many records were ever written to the topic.
    #[track_caller]
    pub fn count(&self, topic: &str) -> i64 {
        let consumer = self.consumer("test");
        let end = |partition| {
            eventually_some("Kafka tells an end offset", || consumer.fetch_watermarks(topic, partition, REQUEST).ok()).1
        };
        (0..partitions(&consumer, topic).unwrap_or(0)).map(end).sum()
    }

    /// Asks for a group's committed offset of a partition, each time it is called.
    pub fn commits(&self, group: &str, topic: &str, partition: i32) -> impl Fn() -> Option<i64> + use<> {
        let (consumer, mut list) = (self.consumer(group), TopicPartitionList::new());
        list.add_partition(topic, partition);
        move || {
            let list =
                eventually_some("Kafka tells a commit", || consumer.committed_offsets(list.clone(), REQUEST).ok());
            list.elements()[0].offset().to_raw().filter(|&offset| offset >= 0)
        }
    }
}

fn partitions(consumer: &BaseConsumer, topic: &str) -> Option<i32> {
    let metadata = eventually_some("Kafka lists its topics", || consumer.fetch_metadata(None, REQUEST).ok());
    metadata.topics().iter().find(|found| found.name() == topic).map(|topic| topic.partitions().len() as i32)
}

/// Derefs to the [`Inbox`] of a topic's records.
pub struct Reader {
    inbox: Inbox<Record>,
    wanted: Arc<()>,
}

impl Deref for Reader {
    type Target = Inbox<Record>;

    fn deref(&self) -> &Self::Target {
        &self.inbox
    }
}

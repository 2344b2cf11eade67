//! What the host offers a transformer.

use std::fmt::Display;
use std::sync::Arc;

use abi_stable::StableAbi;
use abi_stable::std_types::RStr;

use crate::abi::{HostHandle, MetricHandle, MetricKind};
use crate::names::check_kafka_topic;
use crate::{Counter, Error, Gauge, Histogram, Result};

/// The importance of a log line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
#[repr(u8)]
#[allow(missing_docs)]
pub enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

/// Whether a Kafka topic exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
#[repr(u8)]
pub enum TopicState {
    /// It exists.
    Exists,
    /// It does not.
    Missing,
    /// Kafka did not say: it is unreachable, access is denied, or the name is illegal.
    Failure,
}

/// The result of creating a Kafka topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
#[repr(u8)]
pub enum TopicCreation {
    /// It was made, with the broker's default partitions and replicas.
    Created,
    /// It was there already, and is unchanged.
    Exists,
    /// Kafka is unreachable or refused.
    Failure,
}

/// The route's Kafka cluster. A route between two clusters sees the one that it writes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cluster<'a> {
    /// Its `<id>`.
    pub id: &'a str,
    /// Its `<bootstrap-servers>`.
    pub bootstrap_servers: &'a str,
}

/// A transformer's link to the host. It is passed to `init`, offered by each output, and cheap to clone and keep.
///
/// ```
/// # use mqferry_plugin_api::prelude::*;
/// #[derive(Default)]
/// struct Counting {
///     topic: String,
///     seen: Counter,
/// }
///
/// impl MqttToKafka for Counting {
///     fn init(&mut self, context: &Context) -> Result<()> {
///         self.topic = context.setting("topic").unwrap_or("readings").to_owned();
///         self.seen = context.counter("counting.seen")?;
///         context.topics().ensure(&self.topic)
///     }
///
///     fn transform(&self, msg: Publish<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
///         self.seen.increment();
///         out.record(&self.topic).value(msg.payload()).emit()
///     }
/// }
/// ```
#[derive(Clone)]
pub struct Context(pub(crate) Arc<HostHandle>);

impl Context {
    /// The route's `<id>`.
    pub fn route_id(&self) -> &str {
        self.0.route_id().into()
    }

    /// The route's Kafka cluster.
    pub fn cluster(&self) -> Cluster<'_> {
        Cluster { id: self.0.cluster_id().into(), bootstrap_servers: self.0.bootstrap_servers().into() }
    }

    /// The route's `<custom-settings>` as (name, value), in order and with repeats.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.settings().as_slice().iter().map(|setting| (setting.0.as_str(), setting.1.as_str()))
    }

    /// The value of the first custom setting with this name.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings().find(|setting| setting.0 == name).map(|setting| setting.1)
    }

    /// Writes a line into the host's log, under the route's id.
    pub fn log(&self, level: Level, message: impl Display) {
        self.0.log(level, message.to_string().as_str().into());
    }

    /// Logs at [`Level::Info`].
    pub fn info(&self, message: impl Display) {
        self.log(Level::Info, message);
    }

    /// Logs at [`Level::Warn`].
    pub fn warn(&self, message: impl Display) {
        self.log(Level::Warn, message);
    }

    /// The counter with this name, shared by all routes and kept across plugin swaps. It fails if the name belongs
    /// to a metric of another kind or to the bridge.
    pub fn counter(&self, name: &str) -> Result<Counter> {
        self.metric(MetricKind::Counter, name).map(Counter)
    }

    /// The gauge with this name; see [`counter`](Self::counter).
    pub fn gauge(&self, name: &str) -> Result<Gauge> {
        self.metric(MetricKind::Gauge, name).map(Gauge)
    }

    /// The histogram with this name; see [`counter`](Self::counter).
    pub fn histogram(&self, name: &str) -> Result<Histogram> {
        self.metric(MetricKind::Histogram, name).map(Histogram)
    }

    fn metric(&self, kind: MetricKind, name: &str) -> Result<Option<Arc<MetricHandle>>> {
        Ok(Some(Arc::new(self.0.metric(kind, name.into()).into_result().map_err(String::from)?)))
    }

    /// Asks for and creates topics on the route's cluster.
    #[inline]
    pub fn topics(&self) -> TopicService<'_> {
        TopicService(&self.0)
    }
}

/// Asks for and creates Kafka topics. Calls block, but answers are cached, so asking for each message is cheap.
#[derive(Clone, Copy)]
pub struct TopicService<'a>(&'a HostHandle);

impl TopicService<'_> {
    /// The state of one topic.
    #[inline]
    pub fn state(&self, topic: &str) -> TopicState {
        let mut state = [TopicState::Failure];
        self.0.topic_states([topic.into()][..].into(), state.as_mut_slice().into());
        state[0]
    }

    /// The state of each topic, in the order given.
    pub fn states(&self, topics: &[impl AsRef<str>]) -> Vec<TopicState> {
        let mut states = vec![TopicState::Failure; topics.len()];
        self.0.topic_states(borrowed(topics)[..].into(), states.as_mut_slice().into());
        states
    }

    /// Creates one topic. An existing topic is never altered.
    pub fn create(&self, topic: &str) -> TopicCreation {
        self.create_all(&[topic])[0]
    }

    /// Creates the topic if it is missing. Where Kafka does not answer or refuses, the error asks for a retry; for an
    /// illegal name it is permanent.
    #[inline]
    pub fn ensure(&self, topic: &str) -> Result<()> {
        let trouble = match self.state(topic) {
            TopicState::Exists => return Ok(()),
            TopicState::Missing if self.create(topic) != TopicCreation::Failure => return Ok(()),
            TopicState::Missing => "did not create",
            TopicState::Failure => "did not give the state of",
        };
        check_kafka_topic(topic)?;
        Err(Error::retry(format_args!("Kafka {trouble} the topic {topic}")))
    }

    /// Creates each topic, and answers in the order given.
    pub fn create_all(&self, topics: &[impl AsRef<str>]) -> Vec<TopicCreation> {
        let mut results = vec![TopicCreation::Failure; topics.len()];
        self.0.create_topics(borrowed(topics)[..].into(), results.as_mut_slice().into());
        results
    }
}

fn borrowed(topics: &[impl AsRef<str>]) -> Vec<RStr<'_>> {
    topics.iter().map(|topic| topic.as_ref().into()).collect()
}

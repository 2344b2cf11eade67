use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use abi_stable::sabi_trait::TD_Opaque;
use abi_stable::std_types::{RResult, RSlice, RSliceMut, RStr, RString, Tuple2};

use crate::abi::{Host, HostHandle, Metric, MetricHandle, MetricKind};
use crate::names::check_kafka_topic;
use crate::{Level, TopicCreation, TopicState};

/// Stands in for the bridge. Its route is `test-route`, and its cluster is `test-cluster` at `localhost:9092`, with no
/// topics. Clones share their topics, log and metrics.
///
/// ```
/// # use mqferry_plugin_api::prelude::*;
/// # use mqferry_plugin_api::testing::TestHost;
/// #[derive(Default)]
/// struct NeedsTopic;
///
/// impl MqttToKafka for NeedsTopic {
///     fn init(&mut self, context: &Context) -> Result<()> {
///         context.topics().ensure(context.setting("topic").ok_or("set `topic`")?)
///     }
/// #   fn transform(&self, _: Publish<'_>, _: &mut KafkaOutput<'_>) -> Result<()> { Ok(()) }
///     // ...
/// }
///
/// let host = TestHost::default().setting("topic", "readings");
/// host.fail_topic_creation(true);
/// assert!(host.mqtt_to_kafka::<NeedsTopic>().is_err());
///
/// host.fail_topic_creation(false);
/// host.mqtt_to_kafka::<NeedsTopic>()?;
/// assert_eq!(host.topics(), ["readings"]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Default)]
pub struct TestHost {
    settings: Vec<Tuple2<RString, RString>>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    topics: BTreeSet<String>,
    queries_fail: bool,
    creation_fails: bool,
    queried: Vec<String>,
    asked_to_create: Vec<String>,
    logs: Vec<(Level, String)>,
    metrics: BTreeMap<String, Series>,
}

struct Series {
    kind: MetricKind,
    value: f64,
    observations: Vec<f64>,
}

impl TestHost {
    /// Appends a custom setting.
    #[must_use]
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push(Tuple2(name.into(), value.into()));
        self
    }

    /// Adds a topic to the cluster.
    #[must_use]
    pub fn topic(self, name: &str) -> Self {
        self.state().topics.insert(name.into());
        self
    }

    /// While on, each query answers [`TopicState::Failure`].
    pub fn fail_topic_queries(&self, fail: bool) {
        self.state().queries_fail = fail;
    }

    /// While on, each creation answers [`TopicCreation::Failure`].
    pub fn fail_topic_creation(&self, fail: bool) {
        self.state().creation_fails = fail;
    }

    /// The topics that exist, sorted.
    pub fn topics(&self) -> Vec<String> {
        self.state().topics.iter().cloned().collect()
    }

    /// Each topic whose state was asked for, in order.
    pub fn topic_queries(&self) -> Vec<String> {
        self.state().queried.clone()
    }

    /// Each topic whose creation was asked for, in order.
    pub fn topic_creations(&self) -> Vec<String> {
        self.state().asked_to_create.clone()
    }

    /// The lines logged since the last call.
    pub fn take_logs(&self) -> Vec<(Level, String)> {
        std::mem::take(&mut self.state().logs)
    }

    /// A counter's or gauge's value, or the sum of a histogram, if the metric is registered.
    pub fn metric(&self, name: &str) -> Option<f64> {
        self.state().metrics.get(name).map(|series| series.value)
    }

    /// Each registered metric as (name, value), sorted.
    pub fn metrics(&self) -> Vec<(String, f64)> {
        self.state().metrics.iter().map(|(name, series)| (name.clone(), series.value)).collect()
    }

    /// What a histogram has observed, in order.
    pub fn observations(&self, name: &str) -> Vec<f64> {
        self.state().metrics.get(name).map(|series| series.observations.clone()).unwrap_or_default()
    }

    #[doc(hidden)]
    pub fn handle(&self) -> HostHandle {
        HostHandle::from_value(Handle(self.clone()), TD_Opaque)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps the ABI's methods off the public type.
struct Handle(TestHost);

impl Host for Handle {
    fn route_id(&self) -> RStr<'_> {
        "test-route".into()
    }

    fn cluster_id(&self) -> RStr<'_> {
        "test-cluster".into()
    }

    fn bootstrap_servers(&self) -> RStr<'_> {
        "localhost:9092".into()
    }

    fn settings(&self) -> RSlice<'_, Tuple2<RString, RString>> {
        self.0.settings.as_slice().into()
    }

    fn log(&self, level: Level, message: RStr<'_>) {
        self.0.state().logs.push((level, message.into()));
    }

    fn metric(&self, kind: MetricKind, name: RStr<'_>) -> RResult<MetricHandle, RString> {
        let new = Series { kind, value: 0.0, observations: Vec::new() };
        match self.0.state().metrics.entry(name.into()).or_insert(new).kind {
            known if known != kind => RResult::RErr(format!("the metric \"{name}\" is already a {known:?}").into()),
            _ => RResult::ROk(MetricHandle::from_value(NamedMetric(self.0.clone(), name.into()), TD_Opaque)),
        }
    }

    fn topic_states(&self, topics: RSlice<'_, RStr<'_>>, mut states: RSliceMut<'_, TopicState>) {
        let mut cluster = self.0.state();
        for (topic, state) in topics.iter().map(RStr::as_str).zip(states.iter_mut()) {
            cluster.queried.push(topic.into());
            *state = match cluster.topics.contains(topic) {
                _ if cluster.queries_fail || check_kafka_topic(topic).is_err() => TopicState::Failure,
                true => TopicState::Exists,
                false => TopicState::Missing,
            };
        }
    }

    fn create_topics(&self, topics: RSlice<'_, RStr<'_>>, mut results: RSliceMut<'_, TopicCreation>) {
        let mut cluster = self.0.state();
        for (topic, result) in topics.iter().map(RStr::as_str).zip(results.iter_mut()) {
            cluster.asked_to_create.push(topic.into());
            *result = if cluster.creation_fails || check_kafka_topic(topic).is_err() {
                TopicCreation::Failure
            } else if cluster.topics.insert(topic.into()) {
                TopicCreation::Created
            } else {
                TopicCreation::Exists
            };
        }
    }
}

struct NamedMetric(TestHost, String);

impl Metric for NamedMetric {
    fn add(&self, amount: f64) {
        if let Some(series) = self.0.state().metrics.get_mut(&self.1) {
            series.value += amount;
            series.observations.extend((series.kind == MetricKind::Histogram).then_some(amount));
        }
    }

    fn set(&self, value: f64) {
        if let Some(series) = self.0.state().metrics.get_mut(&self.1) {
            series.value = value;
        }
    }
}

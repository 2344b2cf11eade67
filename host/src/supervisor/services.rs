//! The host's side of a transformer's context.

use std::sync::Arc;

use abi_stable::sabi_trait::TD_Opaque;
use abi_stable::std_types::{RResult, RSlice, RSliceMut, RStr, RString, Tuple2};
use mqferry_plugin_api::abi::{Host, HostHandle, MetricHandle, MetricKind};
use mqferry_plugin_api::{Level, TopicCreation, TopicState};

use crate::config::Route;
use crate::kafka::TopicService;
use crate::observe::log::route_span;
use crate::observe::metrics::Metrics;

#[derive(Clone)]
pub struct Services {
    route: String,
    settings: Vec<Tuple2<RString, RString>>,
    pub topics: Arc<TopicService>,
    metrics: Arc<Metrics>,
    pub span: tracing::Span,
}

impl Services {
    pub fn new(route: &Route, topics: Arc<TopicService>, metrics: Arc<Metrics>) -> Self {
        let settings =
            route.logic.settings.iter().map(|(name, value)| Tuple2(name.as_str().into(), value.0.as_str().into()));
        Self { route: route.id.clone(), settings: settings.collect(), topics, metrics, span: route_span(&route.id) }
    }

    pub fn handle(&self) -> HostHandle {
        HostHandle::from_value(self.clone(), TD_Opaque)
    }
}

impl Host for Services {
    fn route_id(&self) -> RStr<'_> {
        self.route.as_str().into()
    }

    fn cluster_id(&self) -> RStr<'_> {
        self.topics.cluster().id.as_str().into()
    }

    fn bootstrap_servers(&self) -> RStr<'_> {
        self.topics.cluster().bootstrap_servers.as_str().into()
    }

    fn settings(&self) -> RSlice<'_, Tuple2<RString, RString>> {
        self.settings.as_slice().into()
    }

    fn log(&self, level: Level, message: RStr<'_>) {
        match level {
            Level::Error => tracing::error!(parent: &self.span, "{message}"),
            Level::Warn => tracing::warn!(parent: &self.span, "{message}"),
            Level::Info => tracing::info!(parent: &self.span, "{message}"),
            Level::Debug => tracing::debug!(parent: &self.span, "{message}"),
        }
    }

    fn metric(&self, kind: MetricKind, name: RStr<'_>) -> RResult<MetricHandle, RString> {
        self.metrics.for_plugin(kind, &name).map_err(RString::from).into()
    }

    fn topic_states(&self, topics: RSlice<'_, RStr<'_>>, mut states: RSliceMut<'_, TopicState>) {
        topics.iter().zip(states.iter_mut()).for_each(|(topic, state)| *state = self.topics.state(topic));
    }

    fn create_topics(&self, topics: RSlice<'_, RStr<'_>>, mut results: RSliceMut<'_, TopicCreation>) {
        let _in_route = self.span.enter();
        topics.iter().zip(results.iter_mut()).for_each(|(topic, result)| *result = self.topics.create(topic));
    }
}

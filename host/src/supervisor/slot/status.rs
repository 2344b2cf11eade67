//! Puts what the supervisor and a route's thread know into one state and its reasons.

use super::{Slot, describe, names};
use crate::config::{Cluster, Sink, Source, direction};
use crate::delivery::ports::Health;
use crate::observe::status::{End, RouteStatus, State};
use crate::supervisor::runner::{Plan, Report};

impl Slot {
    /// What is known without asking the route's thread, and a function that adds its answer.
    pub fn status(&self, is_enabled: bool) -> impl FnOnce(Option<Report>) -> RouteStatus + use<> {
        let plugin = self.active.as_ref().and_then(|active| active.plugins.iter().next());
        let [source, destination] = ends(&self.plan).map(Some);
        let known = RouteStatus {
            source,
            destination,
            route: self.plan.route.id.clone(),
            direction: Some(direction(self.plan.route.kind()).into()),
            transformer: names(&self.plan.route.logic)[0].map(String::from),
            plugin_file: plugin.map(|plugin| plugin.file.display().to_string()),
            plugin_version: plugin.map(|plugin| plugin.version.clone()),
            ..RouteStatus::default()
        };
        let (note, failure) = (self.note.clone(), self.failure.clone().map(|failure| failure.0));
        let (running, is_stopping) = (self.active.as_ref().map(|active| describe(&active.plugins)), self.is_stopping);
        let metrics = self.metrics.clone();
        move |report| {
            let Report { health, stuck_for, dead_letters } = report.unwrap_or_else(|| Report::absent(failure));
            let stuck = stuck_for
                .zip(running.as_ref())
                .map(|(time, who)| format!("{who} has not returned for {} s", time.as_secs()));
            let is_loading = running.is_none() && note.is_none();
            let has_trouble = !health.waiting.is_empty() || !health.unready.is_empty() && !health.starting;
            let state = match () {
                () if !is_enabled => State::Disabled,
                () if stuck.is_some() => State::Stuck,
                () if has_trouble || running.is_none() && !is_loading => State::Waiting,
                () if health.starting || is_loading || is_stopping => State::Starting,
                () => State::Running,
            };
            let ready = health.unready.is_empty() && running.is_some() && !is_stopping;
            let phases = [(is_loading, "loading its transformer"), (is_stopping, "stopping")];
            let phases = phases.into_iter().filter(|phase| phase.0).map(|phase| phase.1.to_owned());
            let mut reasons: Vec<_> =
                stuck.into_iter().chain(note).chain(health.unready).chain(health.waiting).chain(phases).collect();
            reasons.dedup();
            RouteStatus {
                state,
                reason: (!reasons.is_empty()).then(|| reasons.join("; ")),
                ready,
                received: metrics.received.get(),
                delivered: metrics.delivered.get(),
                failed: metrics.failed.get(),
                retried: metrics.retried.get(),
                dead_letters: dead_letters.count,
                dead_letter_reasons: dead_letters.reasons,
                latency_seconds_sum: metrics.latency.get_sample_sum(),
                latency_count: metrics.latency.get_sample_count(),
                spool_bytes: health.spool_bytes,
                spool_limit_bytes: health.spool_limit_bytes,
                lag: health.lag,
                mqtt_connected: health.mqtt_connected,
                kafka_connected: health.kafka_connected,
                ..known
            }
        }
    }
}

impl Report {
    fn absent(failure: Option<String>) -> Self {
        let starting = failure.is_none();
        let unready = vec![failure.unwrap_or_else(|| "busy with its data folder".into())];
        Self {
            health: Health { unready, starting, ..Default::default() },
            stuck_for: None,
            dead_letters: Default::default(),
        }
    }
}

fn ends(plan: &Plan) -> [End; 2] {
    let mqtt = |topics| End { protocol: "mqtt".into(), place: plan.broker.address.to_string(), topics };
    let kafka = |cluster: &Cluster, topics| End { protocol: "kafka".into(), place: cluster.id.clone(), topics };
    let source = match &plan.route.source {
        Source::Mqtt(source) => mqtt(source.filters.clone()),
        Source::Kafka(source) => {
            let patterns = source.patterns.iter().map(|pattern| pattern.0.to_string());
            kafka(&source.cluster, source.topics.iter().cloned().chain(patterns).collect())
        }
    };
    let topics = plan.fixed_topics().into_iter().map(String::from).collect();
    match &plan.route.sink {
        Sink::Mqtt(_) => [source, mqtt(topics)],
        Sink::Kafka(sink) => [source, kafka(&sink.cluster, topics)],
    }
}

//! Prometheus metrics: our own, HiveMQ's, and those of plugins.

use std::collections::HashMap;

use abi_stable::sabi_trait::TD_Opaque;
use mqferry_plugin_api::abi::{Kind, Metric, MetricHandle, MetricKind};
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    Gauge, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

use super::status::{State, Status};
use crate::config::{Route, Transform};
use crate::delivery::Tally;

/// The most metrics that plugins may make, so that a name for each message cannot eat the memory.
const MOST_PLUGIN_METRICS: usize = 10_000;

const LATENCY_BUCKETS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0];

pub struct Metrics {
    registry: Registry,
    received: IntCounterVec,
    delivered: IntCounterVec,
    failed: IntCounterVec,
    retried: IntCounterVec,
    latency: HistogramVec,
    /// By name. HiveMQ's Prometheus extension types its counters as gauges.
    hivemq: Mutex<HashMap<String, IntGauge>>,
    plugins: Mutex<HashMap<String, (MetricKind, PluginMetric)>>,
}

/// A name as HiveMQ's Prometheus extension spells it.
fn spelled(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != ':', "_");
    if name.starts_with(|c: char| c.is_ascii_digit()) { format!("_{name}") } else { name }
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, made: prometheus::Result<C>) -> prometheus::Result<C> {
    let collector = made?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counter = |name, help| register(&registry, IntCounterVec::new(Opts::new(name, help), &["route"]));
        let latency =
            HistogramOpts::new("mqferry_latency_seconds", "From taking a batch of inputs until all are settled");
        Ok(Self {
            received: counter("mqferry_messages_in_total", "Inputs that a route took")?,
            delivered: counter("mqferry_messages_out_total", "Outputs that the destination acknowledged")?,
            failed: counter("mqferry_messages_failed_total", "Inputs that became dead letters")?,
            retried: counter(
                "mqferry_messages_retried_total",
                "Failures of a transformer or destination that were retried",
            )?,
            latency: register(&registry, HistogramVec::new(latency.buckets(LATENCY_BUCKETS.into()), &["route"]))?,
            hivemq: Mutex::default(),
            plugins: Mutex::default(),
            registry,
        })
    }

    fn hivemq(&self, suffix: &str) -> IntGauge {
        let name = format!("kafka-extension.{suffix}.count");
        let make = |spelled: &String| {
            register(&self.registry, IntGauge::new(spelled, &name)).expect("the name is legal and new")
        };
        self.hivemq.lock().entry(spelled(&name)).or_insert_with_key(make).clone()
    }

    pub fn for_route(&self, route: &Route) -> RouteMetrics {
        let (id, is_mapping) = (route.id.as_str(), matches!(route.logic.transform, Transform::Mapping(_)));
        let total = |what: &str| self.hivemq(&format!("total.{what}"));
        let mut hivemq: Vec<HiveMqCounter> = vec![
            (total("send"), |tally| tally.sent),
            (total("success"), |tally| tally.delivered),
            (total("failed"), |tally| tally.failed),
            (total("retry"), |tally| tally.retried),
        ];
        let own = |section: &str, what: &str| self.hivemq(&format!("{section}.{id}.{what}"));
        match route.kind() {
            Kind::MqttToKafka => {
                let section = if is_mapping { "topic-mapping" } else { "transformer" };
                hivemq.push((own(section, "send"), |tally| tally.sent));
                hivemq.push((own(section, "success"), |tally| tally.delivered));
                hivemq.push((own(section, "failed"), |tally| tally.failed));
            }
            Kind::KafkaToMqtt => {
                let section = if is_mapping { "kafka-to-mqtt-mapping" } else { "kafka-to-mqtt-transformer" };
                hivemq.push((own(section, "polled-record"), |tally| tally.received));
                hivemq.push((own(section, "send-publishes"), |tally| tally.delivered));
            }
            _ => {}
        }
        let [received, delivered, failed, retried] =
            [&self.received, &self.delivered, &self.failed, &self.retried].map(|all| all.with_label_values(&[id]));
        RouteMetrics { received, delivered, failed, retried, latency: self.latency.with_label_values(&[id]), hivemq }
    }

    pub fn forget_route(&self, id: &str) {
        for counters in [&self.received, &self.delivered, &self.failed, &self.retried] {
            let _ = counters.remove_label_values(&[id]);
        }
        let _ = self.latency.remove_label_values(&[id]);
    }

    pub fn for_plugin(&self, kind: MetricKind, name: &str) -> Result<MetricHandle, String> {
        let (spelled, mut all) = (spelled(name), self.plugins.lock());
        if !all.contains_key(&spelled) {
            if spelled.starts_with("mqferry_") || spelled.starts_with("kafka_extension_") {
                return Err(format!("the metric name {name:?} has a prefix that is the bridge's own"));
            }
            if all.len() >= MOST_PLUGIN_METRICS {
                return Err(format!("the metric {name:?} is one too many: plugins may have {MOST_PLUGIN_METRICS}"));
            }
            let metric = match kind {
                MetricKind::Histogram => {
                    // The unit is not known, so the buckets span 0.001 to 5,000,000.
                    let buckets =
                        (-3..7).flat_map(|power| [1.0, 2.5, 5.0].map(|step| step * 10f64.powi(power))).collect();
                    let options = HistogramOpts::new(&spelled, name).buckets(buckets);
                    register(&self.registry, Histogram::with_opts(options)).map(PluginMetric::Histogram)
                }
                _ => register(&self.registry, Gauge::new(&spelled, name)).map(PluginMetric::Number),
            };
            let metric = metric.map_err(|error| format!("cannot make the metric {name:?}: {error}"))?;
            all.insert(spelled.clone(), (kind, metric));
        }
        match &all[&spelled] {
            (known, metric) if *known == kind => Ok(MetricHandle::from_value(metric.clone(), TD_Opaque)),
            (known, _) => Err(format!("the metric {name:?} exists already, as a {known:?}")),
        }
    }

    /// The text format, with the gauges that `status` gives.
    pub fn render(&self, status: &Status) -> prometheus::Result<String> {
        let now = Registry::new();
        let gauge = |name, help, labels: &[&str]| register(&now, IntGaugeVec::new(Opts::new(name, help), labels));
        let spool = gauge("mqferry_spool_bytes", "The size of a route's spool", &["route"])?;
        let spool_limit = gauge("mqferry_spool_limit_bytes", "The most that a route may spool", &["route"])?;
        let dead_letters = gauge("mqferry_dead_letters", "The dead letters that a route keeps", &["route"])?;
        let lag =
            gauge("mqferry_consumer_lag", "Records in this instance's partitions that are not delivered", &["route"])?;
        let connected =
            gauge("mqferry_connected", "1 while a route is connected to this broker", &["route", "broker"])?;
        let state = gauge("mqferry_route_state", "1 for the state that a route is in", &["route", "state"])?;
        register(&now, IntGauge::new("mqferry_enabled", "0 while the bridge is disabled"))?.set(status.enabled.into());
        register(&now, IntGauge::new("mqferry_problems", "Config edits and plugin files that were refused"))?
            .set(status.problems.len() as i64);
        for route in &status.routes {
            let id = route.route.as_str();
            spool.with_label_values(&[id]).set(route.spool_bytes as i64);
            spool_limit.with_label_values(&[id]).set(route.spool_limit_bytes as i64);
            dead_letters.with_label_values(&[id]).set(route.dead_letters as i64);
            route.lag.iter().for_each(|records| lag.with_label_values(&[id]).set(*records as i64));
            for (broker, is_up) in [("mqtt", route.mqtt_connected), ("kafka", route.kafka_connected)] {
                is_up.iter().for_each(|is_up| connected.with_label_values(&[id, broker]).set((*is_up).into()));
            }
            for each in [State::Starting, State::Running, State::Waiting, State::Stuck, State::Disabled, State::Removed]
            {
                state.with_label_values(&[id, &each.to_string()]).set((each == route.state).into());
            }
        }
        TextEncoder::new().encode_to_string(&[self.registry.gather(), now.gather()].concat())
    }
}

#[derive(Clone)]
enum PluginMetric {
    Number(Gauge),
    Histogram(Histogram),
}

impl Metric for PluginMetric {
    fn add(&self, amount: f64) {
        match self {
            Self::Number(number) => number.add(amount),
            Self::Histogram(histogram) => histogram.observe(amount),
        }
    }

    fn set(&self, value: f64) {
        if let Self::Number(number) = self {
            number.set(value);
        }
    }
}

/// A counter, and its part of a tally.
type HiveMqCounter = (IntGauge, fn(&Tally) -> u64);

/// One route's series, looked up once.
#[derive(Clone)]
pub struct RouteMetrics {
    pub received: IntCounter,
    pub delivered: IntCounter,
    pub failed: IntCounter,
    pub retried: IntCounter,
    pub latency: Histogram,
    hivemq: Vec<HiveMqCounter>,
}

impl RouteMetrics {
    /// Books the tally and clears it.
    pub fn record(&self, tally: &mut Tally) {
        if *tally == Tally::default() {
            return;
        }
        self.received.inc_by(tally.received);
        self.delivered.inc_by(tally.delivered);
        self.failed.inc_by(tally.failed);
        self.retried.inc_by(tally.retried);
        self.hivemq.iter().for_each(|(counter, count)| counter.add(count(tally) as i64));
        let mut latencies = std::mem::take(&mut tally.latencies);
        latencies.drain(..).for_each(|latency| self.latency.observe(latency.as_secs_f64()));
        *tally = Tally { latencies, ..Tally::default() };
    }
}

//! A plugin's own metrics. Each default value is unconnected and does nothing, so that a transformer can derive
//! `Default` and get the real one in `init`.

use std::sync::Arc;

use crate::abi::MetricHandle;

/// A number that only rises.
#[derive(Clone, Default)]
pub struct Counter(pub(crate) Option<Arc<MetricHandle>>);

impl Counter {
    /// Adds 1.
    pub fn increment(&self) {
        self.add(1);
    }

    /// Adds `amount`.
    pub fn add(&self, amount: u64) {
        self.0.iter().for_each(|metric| metric.add(amount as f64));
    }
}

/// A number that rises and falls.
#[derive(Clone, Default)]
pub struct Gauge(pub(crate) Option<Arc<MetricHandle>>);

impl Gauge {
    /// Replaces the value.
    pub fn set(&self, value: f64) {
        self.0.iter().for_each(|metric| metric.set(value));
    }

    /// Adds `amount`, which may be negative.
    pub fn add(&self, amount: f64) {
        self.0.iter().for_each(|metric| metric.add(amount));
    }
}

/// A distribution of values.
#[derive(Clone, Default)]
pub struct Histogram(pub(crate) Option<Arc<MetricHandle>>);

impl Histogram {
    /// Records one value.
    pub fn observe(&self, value: f64) {
        self.0.iter().for_each(|metric| metric.add(value));
    }
}

//! The state of the bridge, as `status`, the dashboard, `/readyz` and `/metrics` show it.

use serde::{Deserialize, Serialize};

use crate::delivery::Reason;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Starting,
    Running,
    /// Some or all of its messages wait for something.
    Waiting,
    /// Its transformer does not return.
    Stuck,
    Disabled,
    /// It is not in the config, but has a spool or dead letters.
    Removed,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RouteStatus {
    pub route: String,
    pub direction: Option<String>,
    pub state: State,
    pub reason: Option<String>,
    pub ready: bool,
    /// `None` for a mapping.
    pub transformer: Option<String>,
    pub plugin_file: Option<String>,
    pub plugin_version: Option<String>,
    #[serde(rename = "in")]
    pub received: u64,
    #[serde(rename = "out")]
    pub delivered: u64,
    pub failed: u64,
    pub retried: u64,
    pub dead_letters: u64,
    pub spool_bytes: u64,
    pub spool_limit_bytes: u64,
    pub lag: Option<u64>,
    pub mqtt_connected: Option<bool>,
    pub kafka_connected: Option<bool>,
    pub source: Option<End>,
    pub destination: Option<End>,
    pub dead_letter_reasons: Vec<Reason>,
    /// Of the batches that have settled.
    pub latency_seconds_sum: f64,
    pub latency_count: u64,
}

/// Where a route reads or writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    /// `mqtt` or `kafka`.
    pub protocol: String,
    /// The broker's address, or the cluster's id.
    pub place: String,
    /// Topics, filters or patterns. A destination has none if they depend on the message.
    pub topics: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Library {
    pub file: String,
    pub version: String,
    pub exports: Vec<String>,
}

/// The result of the last change of the config or of a plugin.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reload {
    pub succeeded: bool,
    pub epoch_millis: i64,
    pub text: String,
}

impl Reload {
    pub fn now(succeeded: bool, text: String) -> Self {
        Self { succeeded, epoch_millis: mqferry_plugin_api::batch::epoch_millis(), text }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub instance: String,
    pub enabled: bool,
    pub plugins: Vec<Library>,
    pub last_reload: Reload,
    pub routes: Vec<RouteStatus>,
    /// An invalid edit of the config, and plugin files that were refused.
    pub problems: Vec<String>,
}

impl Status {
    /// A line for each route that is not ready.
    pub fn unready(&self) -> Vec<String> {
        let unready = self.routes.iter().filter(|route| !route.ready && route.state != State::Removed);
        unready.map(|route| format!("{}: {}", route.route, route.reason.as_deref().unwrap_or("starting"))).collect()
    }
}

//! The state of the bridge, as `status`, `/readyz` and `/metrics` show it.

use serde::{Deserialize, Serialize};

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
    pub lag: Option<u64>,
    pub mqtt_connected: Option<bool>,
    pub kafka_connected: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub enabled: bool,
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

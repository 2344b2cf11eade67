//! What routes that are no longer in the config have left: sessions to end, and stored messages to report.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;

use super::runner::Plan;
use crate::config::{MqttBroker, Source};
use crate::delivery::Backoff;
use crate::delivery::ports::Store;
use crate::mqtt::{self, Session};
use crate::observe::status::{RouteStatus, State};
use crate::store::{Log, RouteFolder, state};

pub struct Leftovers {
    data: PathBuf,
    /// The sessions that are being ended, by route.
    ending: BTreeMap<String, (String, JoinHandle<()>)>,
    stored: BTreeMap<String, RouteStatus>,
}

impl Leftovers {
    pub fn new(data: PathBuf) -> Self {
        Self { data, ending: BTreeMap::new(), stored: BTreeMap::new() }
    }

    /// Looks at what a route that does not run has left. `plans` are the routes of the config.
    pub fn adopt(&mut self, id: &str, broker: &Arc<MqttBroker>, plans: &BTreeMap<String, Plan>) {
        let folder = RouteFolder::new(&self.data, id);
        let subscribes = |plan: &&Plan| matches!(plan.route.source, Source::Mqtt(_));
        if plans.get(id).filter(subscribes).is_none()
            && let Ok(Some(Session { client_id, .. })) = state::load(&folder.session())
        {
            match plans.values().filter(subscribes).find(|plan| plan.client_id == client_id) {
                // Renamed, with its client id kept: the session goes with it.
                Some(heir) => {
                    drop(state::hand_over(&folder.session(), &RouteFolder::new(&self.data, &heir.route.id).session()))
                }
                None => {
                    let task = tokio::spawn(end_session(broker.clone(), client_id.clone(), folder.session()));
                    self.ending.insert(id.into(), (client_id, task)).iter().for_each(|(_, earlier)| earlier.abort());
                }
            }
        }
        if !plans.contains_key(id) {
            self.count(id);
        }
    }

    /// A route starts, so what is its is no leftover.
    pub fn reclaim(&mut self, plan: &Plan) {
        self.stored.remove(&plan.route.id);
        let is_its = |_: &String, (client_id, _): &mut (String, _)| *client_id == plan.client_id;
        self.ending.extract_if(.., is_its).for_each(|(_, (_, task))| task.abort());
    }

    fn count(&mut self, id: &str) {
        let folder = RouteFolder::new(&self.data, id);
        let counts = Log::open(&folder.spool())
            .and_then(|spool| Ok((spool.size(), Log::open(&folder.dead_letters())?.census()?.count)));
        let reason = match &counts {
            Ok((0, 0)) => return drop(self.stored.remove(id)),
            Ok((bytes, letters)) => format!(
                "the route is not in the config, but its spool of {bytes} bytes and its {letters} dead letters are kept; \
                 add a route with this id to deliver them"
            ),
            Err(error) => error.to_string(),
        };
        tracing::warn!(parent: &crate::observe::log::route_span(id), "{reason}");
        let (spool_bytes, dead_letters) = counts.unwrap_or_default();
        let (route, state, reason) = (id.into(), State::Removed, Some(reason));
        self.stored.insert(
            id.into(),
            RouteStatus { route, state, reason, spool_bytes, dead_letters, ..RouteStatus::default() },
        );
    }

    pub fn purge(&mut self, id: &str) -> Result<u64, String> {
        let purged = RouteFolder::new(&self.data, id).purge_dead_letters().map_err(|error| error.to_string());
        self.count(id);
        purged
    }

    pub fn statuses(&self) -> impl Iterator<Item = RouteStatus> {
        self.stored.values().cloned()
    }

    pub fn is_ending_sessions(&self) -> bool {
        self.ending.values().any(|(_, task)| !task.is_finished())
    }
}

async fn end_session(broker: Arc<MqttBroker>, client_id: String, file: PathBuf) {
    let mut backoff = Backoff::default();
    while let Err(reason) = mqtt::end_session(&broker, &client_id).await {
        tracing::warn!("cannot end the MQTT session {client_id:?} yet: {reason}");
        tokio::time::sleep(backoff.next(Duration::from_secs(10))).await;
    }
    tracing::info!("ended the MQTT session {client_id:?}, with any messages that the broker still held for it");
    let _ = fs::remove_file(file);
}

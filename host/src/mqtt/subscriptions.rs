//! Keeps a session's subscriptions equal to the config's, and tells the copies that overlapping filters cause.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use foldhash::HashMap;
use rumqttc::mqttbytes::v4;
use rumqttc::v5::mqttbytes::v5;
use serde::{Deserialize, Serialize};

use super::connection::Grant;
use super::filter::FilterSet;
use super::packet;
use crate::config::Protocol;
use crate::delivery::Turn;
use crate::store::state;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const ASK_AGAIN: Duration = Duration::from_secs(10);

/// What the broker may hold for a route. It is saved before the broker is asked, so that nothing is ever forgotten.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub client_id: String,
    next_id: u32,
    /// By the filter as it is sent, with any `$share/` prefix.
    subscriptions: BTreeMap<String, Subscription>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Subscription {
    /// Never reused, so the lower is the older.
    id: u32,
    granted: bool,
}

struct Request {
    filter: String,
    sent_at: Instant,
}

pub struct Subscriptions {
    file: PathBuf,
    session: Session,
    saved: Session,
    /// Sorted, each with `prefix`.
    wanted: Vec<String>,
    prefix: String,
    matcher: FilterSet,
    /// What the session has for each of `wanted`.
    current: Vec<Option<Subscription>>,
    requests: HashMap<u16, Request>,
    last_packet_id: u16,
    /// Why each filter that is not granted is not.
    refusals: BTreeMap<String, String>,
    ask_at: Option<Instant>,
    leaving: bool,
}

impl Subscriptions {
    pub fn open(file: PathBuf, client_id: &str, filters: &[String], group: Option<String>) -> io::Result<Self> {
        let saved: Session = state::load(&file)?.unwrap_or_default();
        let mut session = saved.clone();
        if session.client_id != client_id {
            if !session.subscriptions.is_empty() {
                tracing::warn!(
                    "the MQTT client id has changed from {:?}, so what the broker holds for that session stays there; \
                     to have it delivered, go back to that id until the route is idle",
                    session.client_id
                );
            }
            // The broker may know this client id from a data folder that is gone. Starting from the time avoids its ids.
            let minutes = mqferry_plugin_api::batch::epoch_millis() / 60_000;
            session =
                Session { client_id: client_id.into(), next_id: minutes as u32 % (1 << 27) + 1, ..Session::default() };
        }
        let mut filters: Vec<_> = filters.iter().map(String::as_str).collect();
        filters.sort_unstable();
        let prefix = group.map_or_else(String::new, |group| format!("$share/{group}/"));
        Ok(Self {
            file,
            session,
            saved,
            wanted: filters.iter().map(|filter| format!("{prefix}{filter}")).collect(),
            prefix,
            matcher: filters.into_iter().collect(),
            current: Vec::new(),
            requests: HashMap::default(),
            last_packet_id: 0,
            refusals: BTreeMap::new(),
            ask_at: None,
            leaving: false,
        })
    }

    pub fn is_shared(&self) -> bool {
        !self.prefix.is_empty()
    }

    pub fn connected(&mut self, grant: &Grant, out: &mut Vec<u8>, turn: &mut Turn) {
        if !grant.session_present {
            if self.session.subscriptions.values().any(|subscription| subscription.granted) {
                tracing::warn!(
                    "the MQTT broker has lost our session, so there is a gap: what was published while we were away is \
                     gone. Subscribing again"
                );
            }
            self.session.subscriptions.clear();
        }
        self.requests.clear();
        self.refusals.clear();
        self.ask(self.wanted.clone(), grant, out, turn);
    }

    /// Ends every subscription, for good.
    pub fn leave(&mut self, now: Instant) {
        (self.leaving, self.ask_at) = (true, Some(now));
    }

    pub fn has_left(&self) -> bool {
        self.session.subscriptions.is_empty()
    }

    pub fn poll(&mut self, grant: &Grant, out: &mut Vec<u8>, turn: &mut Turn) {
        if self.ask_at.take_if(|at| turn.reached(*at)).is_some() {
            let refused = self.refusals.keys().filter(|filter| !self.session.subscriptions.contains_key(*filter));
            self.ask(refused.cloned().collect(), grant, out, turn);
        }
        for request in self.requests.values().filter(|request| turn.reached(request.sent_at + ANSWER_TIMEOUT)) {
            let why = "the broker never answered; some brokers ignore a QoS that they lack, which <max-qos> cures";
            Self::refuse(&mut self.refusals, &request.filter, why);
        }
        if self.requests.is_empty() && self.session != self.saved {
            self.save();
        }
    }

    fn ask(&mut self, mut filters: Vec<String>, grant: &Grant, out: &mut Vec<u8>, turn: &mut Turn) {
        filters.retain(|filter| {
            let lacks =
                if self.prefix.is_empty() || grant.shared_subscriptions { "wildcards" } else { "shared subscriptions" };
            let is_possible = lacks == "wildcards" && (grant.wildcards || !filter.contains(['+', '#']));
            if !is_possible {
                Self::refuse(&mut self.refusals, filter, &format!("the broker has no {lacks}"));
            }
            is_possible && !self.leaving
        });
        for filter in &filters {
            self.session.subscriptions.entry(filter.clone()).or_insert_with(|| {
                self.session.next_id += 1;
                Subscription { id: self.session.next_id - 1, granted: false }
            });
        }
        if self.session != self.saved {
            self.save();
        }
        // Oldest first: whenever a filter is in force, so are all older ones.
        filters.sort_by_key(|filter| self.session.subscriptions[filter].id);
        for filter in filters {
            let id = grant.subscription_ids.then(|| self.session.subscriptions[&filter].id);
            out.extend(subscribe_packet(self.request(&filter, turn), &filter, id, grant));
        }
        let is_stale = |filter: &&String| self.leaving || self.wanted.binary_search(filter).is_err();
        for filter in self.session.subscriptions.keys().filter(is_stale).cloned().collect::<Vec<_>>() {
            out.extend(unsubscribe_packet(self.request(&filter, turn), &filter, grant.protocol));
        }
        self.refresh();
    }

    fn request(&mut self, filter: &str, turn: &mut Turn) -> u16 {
        self.last_packet_id = self.last_packet_id % u16::MAX + 1;
        self.requests.insert(self.last_packet_id, Request { filter: filter.into(), sent_at: turn.now });
        turn.wake_at(turn.now + ANSWER_TIMEOUT);
        self.last_packet_id
    }

    pub fn subscribed(&mut self, packet_id: u16, code: u8, now: Instant) {
        let Some(Request { filter, .. }) = self.requests.remove(&packet_id) else { return };
        if code >= 0x80 {
            Self::refuse(&mut self.refusals, &filter, &format!("the broker refused it: {}", packet::describe(code)));
            // If it is granted later, it is younger than the rest.
            self.session.subscriptions.remove(&filter);
            self.ask_at.get_or_insert(now + ASK_AGAIN);
        } else if let Some(subscription) = self.session.subscriptions.get_mut(&filter) {
            tracing::info!("subscribed to {filter:?} at QoS {code}");
            if code == 0 {
                tracing::warn!("{filter:?} has only QoS 0, so the broker keeps nothing for it while we are away");
            }
            subscription.granted = true;
            self.refusals.remove(&filter);
        }
        if let Ok(index) = self.wanted.binary_search(&filter) {
            self.current[index] = self.session.subscriptions.get(&filter).copied();
        }
    }

    pub fn unsubscribed(&mut self, packet_id: u16) {
        if let Some(Request { filter, .. }) = self.requests.remove(&packet_id) {
            tracing::info!("unsubscribed from {filter:?}");
            self.session.subscriptions.remove(&filter);
            self.refusals.remove(&filter);
        }
    }

    fn refuse(refusals: &mut BTreeMap<String, String>, filter: &str, why: &str) {
        refusals.entry(filter.into()).or_insert_with(|| {
            let refusal = format!("the filter {filter:?} is not subscribed: {why}");
            tracing::error!("{refusal}");
            refusal
        });
    }

    fn refresh(&mut self) {
        self.current = self.wanted.iter().map(|filter| self.session.subscriptions.get(filter).copied()).collect();
    }

    fn save(&mut self) {
        if let Err(error) = state::save(&self.file, &self.session) {
            tracing::error!("cannot save {}, so a removed filter may stay subscribed: {error}", self.file.display());
        }
        self.saved = self.session.clone();
    }

    /// Whether the broker surely sends this message under another filter too, where it is kept.
    #[inline]
    pub fn is_copy(&self, topic: &[u8], ids: &[u32]) -> bool {
        if self.wanted.len() < 2 || ids.is_empty() {
            return false;
        }
        let (mut own, mut own_count) = (None::<(u32, usize)>, 0);
        self.matcher.any(topic, |index| {
            if let Some(Subscription { id, .. }) = self.current[index].filter(|it| ids.contains(&it.id)) {
                (own, own_count) =
                    (Some(own.map_or((id, index), |own| (own.0.min(id), own.1.min(index)))), own_count + 1);
            }
            false
        });
        // An id that we do not know may belong to the oldest filter of all.
        let Some((own_id, own_index)) = own.filter(|_| own_count == ids.len()) else { return false };
        // In a group the other copy may go to a member whose filters have other ages. All agree on the sorted order.
        self.matcher.any(topic, |index| {
            self.current[index].is_some_and(|other| other.granted && other.id < own_id)
                && (!self.is_shared() || index < own_index)
        })
    }

    /// Why not every filter is subscribed.
    pub fn refusals(&self) -> impl Iterator<Item = &String> {
        self.refusals.values()
    }

    pub fn is_asking(&self) -> bool {
        !self.requests.is_empty()
    }
}

pub fn subscribe_packet(pkid: u16, filter: &str, id: Option<u32>, grant: &Grant) -> BytesMut {
    let (mut packet, qos) = (BytesMut::new(), grant.max_qos as u8);
    // Writing fails only for a packet of 256 MiB, and a filter has at most 64 KiB.
    if grant.protocol == Protocol::V311 {
        let qos = rumqttc::mqttbytes::qos(qos).unwrap_or(rumqttc::QoS::AtLeastOnce);
        let _ = v4::Subscribe { pkid, ..v4::Subscribe::new(filter, qos) }.write(&mut packet);
    } else {
        let filter = v5::Filter::new(filter, rumqttc::v5::mqttbytes::qos(qos).unwrap_or_default());
        let filter = v5::Filter { preserve_retain: true, retain_forward_rule: v5::RetainForwardRule::Never, ..filter };
        let properties = id.map(|id| v5::SubscribeProperties { id: Some(id as usize), user_properties: Vec::new() });
        let _ = v5::Subscribe { pkid, filters: vec![filter], properties }.write(&mut packet);
    }
    packet
}

fn unsubscribe_packet(pkid: u16, filter: &str, protocol: Protocol) -> BytesMut {
    let (mut packet, filters) = (BytesMut::new(), vec![filter.to_owned()]);
    match protocol {
        Protocol::V311 => drop(v4::Unsubscribe { pkid, topics: filters }.write(&mut packet)),
        Protocol::V5 => drop(v5::Unsubscribe { pkid, filters, properties: None }.write(&mut packet)),
    }
    packet
}

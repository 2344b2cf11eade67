//! The topic service that plugins see: one for each cluster, cached.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use mqferry_plugin_api::names::check_kafka_topic;
use mqferry_plugin_api::{TopicCreation, TopicState};
use parking_lot::{Mutex, RwLock};
use rdkafka::bindings::*;
use rdkafka::types::{RDKafkaErrorCode, RDKafkaType};

use super::client::{Client, c_text};
use super::settings;
use crate::config::Cluster;

const TIMEOUT: Duration = Duration::from_secs(3);

/// How long an answer is kept. A deleted topic or an added partition is seen within the first.
const KEEP_EXISTING: Duration = Duration::from_secs(15);
const KEEP_OTHER: Duration = Duration::from_secs(1);
const KEPT_TOPICS: usize = 100_000;

/// Creates a topic where the cluster has no CreateTopics, and answers whether that worked.
pub type CreateTopic = Arc<dyn Fn(&str) -> bool + Send + Sync>;

#[derive(Clone, Copy)]
struct Answer {
    state: TopicState,
    /// 0 where it is not known.
    partitions: u32,
    until: Instant,
}

pub struct TopicService {
    cluster: Arc<Cluster>,
    create_instead: Option<CreateTopic>,
    /// Made on first use, since most routes never ask.
    client: OnceLock<Result<Arc<Client>, String>>,
    answers: RwLock<HashMap<String, Answer>>,
    /// After a timeout nothing is asked until then, so that an outage costs one wait and not one for each topic.
    silent_until: Mutex<Option<Instant>>,
}

impl TopicService {
    pub fn new(cluster: Arc<Cluster>, create_instead: Option<CreateTopic>) -> Self {
        let (client, answers, silent_until) = Default::default();
        Self { cluster, create_instead, client, answers, silent_until }
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.cluster
    }

    pub fn state(&self, topic: &str) -> TopicState {
        self.answer(topic).state
    }

    pub fn partitions(&self, topic: &str) -> Result<u32, TopicState> {
        let answer = self.answer(topic);
        if answer.partitions > 0 { Ok(answer.partitions) } else { Err(answer.state) }
    }

    fn answer(&self, topic: &str) -> Answer {
        let known = self.answers.read().get(topic).copied();
        if let Some(answer) = known.filter(|answer| answer.until > Instant::now()) {
            return answer;
        }
        if check_kafka_topic(topic).is_err() {
            return Answer { state: TopicState::Failure, partitions: 0, until: Instant::now() };
        }
        match self.ask(|client| client.topics(Some(topic), TIMEOUT)).and_then(|mut topics| topics.pop()) {
            Some(info) => match info.partitions {
                Ok(partitions) => self.remember(topic, TopicState::Exists, partitions),
                Err(RDKafkaErrorCode::LeaderNotAvailable) => self.remember(topic, TopicState::Exists, 0),
                Err(RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownTopic) => {
                    self.remember(topic, TopicState::Missing, 0)
                }
                Err(error) => {
                    tracing::warn!("Kafka does not say whether topic {topic:?} exists: {error}");
                    self.remember(topic, TopicState::Failure, 0)
                }
            },
            // An outage does not delete topics.
            None => match known.filter(|answer| answer.state == TopicState::Exists) {
                Some(answer) => self.remember(topic, answer.state, answer.partitions),
                None => self.remember(topic, TopicState::Failure, 0),
            },
        }
    }

    fn remember(&self, topic: &str, state: TopicState, partitions: u32) -> Answer {
        let answer = Answer {
            state,
            partitions,
            until: Instant::now() + if partitions > 0 { KEEP_EXISTING } else { KEEP_OTHER },
        };
        let mut answers = self.answers.write();
        if answers.len() >= KEPT_TOPICS {
            answers.clear();
        }
        answers.insert(topic.into(), answer);
        answer
    }

    pub fn create(&self, topic: &str) -> TopicCreation {
        if check_kafka_topic(topic).is_err() {
            return TopicCreation::Failure;
        }
        if self.state(topic) == TopicState::Exists {
            return TopicCreation::Exists;
        }
        let result = match &self.create_instead {
            Some(create) if create(topic) => Some(TopicCreation::Created),
            Some(_) => None,
            None => self.ask(|client| create_topic(client, topic)),
        };
        let result = result.unwrap_or(TopicCreation::Failure);
        if result == TopicCreation::Created {
            tracing::info!("created the Kafka topic {topic:?}");
        }
        if result != TopicCreation::Failure {
            self.remember(topic, TopicState::Exists, 0);
        }
        result
    }

    fn ask<T>(&self, request: impl FnOnce(&Client) -> Result<T, String>) -> Option<T> {
        if self.silent_until.lock().is_some_and(|until| until > Instant::now()) {
            return None;
        }
        let client = self.client.get_or_init(|| connect(&self.cluster)).clone();
        let failed = |reason: &String| {
            tracing::warn!("the topic service failed: {reason}");
            *self.silent_until.lock() = Some(Instant::now() + KEEP_OTHER);
        };
        client.and_then(|client| request(&client)).inspect_err(failed).ok()
    }
}

fn connect(cluster: &Cluster) -> Result<Arc<Client>, String> {
    let config = settings::for_topic_service(cluster);
    // The client serves every route, so its log lines belong to none.
    let make = || Client::new(cluster, &config, RDKafkaType::RD_KAFKA_PRODUCER, |_| ());
    let client = Arc::new(tracing::info_span!(parent: None, "topic_service").in_scope(make)?);
    let weak = Arc::downgrade(&client);
    let poll = move || std::iter::from_fn(|| weak.upgrade()).for_each(|client| client.poll(5000));
    std::thread::Builder::new().name("topic-service".into()).spawn(poll).map_err(|error| error.to_string())?;
    Ok(client)
}

/// An error means that Kafka did not answer.
fn create_topic(client: &Client, topic: &str) -> Result<TopicCreation, String> {
    let (name, millis) = (CString::new(topic).map_err(|error| error.to_string())?, TIMEOUT.as_millis() as i32);
    let mut error = [0; 256];
    // SAFETY: each object is made here, used while it is live, and freed once. The request ends by its timeout, so the
    // poll returns an event, which for success holds one result for the one topic.
    unsafe {
        // -1 is the broker's default: some clusters refuse fewer than three replicas.
        let mut new_topic = rd_kafka_NewTopic_new(name.as_ptr(), -1, -1, error.as_mut_ptr(), error.len());
        if new_topic.is_null() {
            return Err(c_text(error.as_ptr()).into());
        }
        let options = rd_kafka_AdminOptions_new(client.handle(), rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_CREATETOPICS);
        rd_kafka_AdminOptions_set_request_timeout(options, millis + 1000, error.as_mut_ptr(), error.len());
        rd_kafka_AdminOptions_set_operation_timeout(options, millis, error.as_mut_ptr(), error.len());
        let queue = rd_kafka_queue_new(client.handle());
        rd_kafka_CreateTopics(client.handle(), &mut new_topic, 1, options, queue);
        let event = rd_kafka_queue_poll(queue, -1);
        let (mut count, mut results) = (0, ptr::null_mut());
        if RDKafkaErrorCode::from(rd_kafka_event_error(event)) == RDKafkaErrorCode::NoError {
            results = rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(event), &mut count);
        }
        let outcome = match (count > 0).then(|| RDKafkaErrorCode::from(rd_kafka_topic_result_error(*results))) {
            None => Err(format!("cannot create topic {topic:?}: {}", c_text(rd_kafka_event_error_string(event)))),
            Some(RDKafkaErrorCode::NoError) => Ok(TopicCreation::Created),
            Some(RDKafkaErrorCode::TopicAlreadyExists) => Ok(TopicCreation::Exists),
            Some(code) => {
                let detail = c_text(rd_kafka_topic_result_error_string(*results));
                tracing::warn!("Kafka refused to create topic {topic:?}: {code}: {detail}");
                Ok(TopicCreation::Failure)
            }
        };
        rd_kafka_event_destroy(event);
        rd_kafka_queue_destroy(queue);
        rd_kafka_AdminOptions_destroy(options);
        rd_kafka_NewTopic_destroy(new_topic);
        outcome
    }
}

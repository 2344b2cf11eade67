//! Finds a route's topics, and where to begin in each partition.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdkafka::types::RDKafkaErrorCode;
use serde::{Deserialize, Serialize};

use super::client::TopicInfo;
use super::consumer::{BEGINNING, Consumer, END, Place};
use crate::config::{KafkaSource, Start};

const TIMEOUT: Duration = Duration::from_secs(5);

/// A route's own record of where it is, for when Kafka has expired the group's offsets.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Positions {
    group: String,
    /// The id that the cluster gives itself. Offsets mean nothing in another.
    cluster: Option<String>,
    /// The topics and patterns whose start is fixed. What they match later is read from its beginning.
    topics: BTreeSet<String>,
    patterns: BTreeSet<String>,
    offsets: BTreeMap<String, BTreeMap<i32, i64>>,
}

impl Positions {
    fn get(&self, place: &Place) -> Option<i64> {
        self.offsets.get(&place.topic)?.get(&place.partition).copied()
    }

    pub fn set(&mut self, place: &Place) {
        self.offsets.entry(place.topic.clone()).or_default().insert(place.partition, place.offset);
    }

    /// Gives each place the group's offset, else our own, else the beginning.
    pub fn fill(&self, committed: &mut [Place]) {
        for place in committed.iter_mut().filter(|place| place.offset < 0) {
            place.offset = self.get(place).unwrap_or(BEGINNING);
        }
    }
}

pub struct Survey {
    /// The topics that exist, with their partition counts.
    pub topics: BTreeMap<String, u32>,
    /// Why each named topic that cannot be read cannot.
    pub absent: Vec<String>,
    /// Where the partitions that were asked about end.
    pub ends: Vec<Place>,
    /// Named topics that may exist although Kafka does not show them.
    hidden: Vec<(String, String)>,
}

/// It blocks.
pub fn survey(consumer: &Consumer, source: &KafkaSource, ends: &[Place]) -> Result<Survey, String> {
    // They only feed the lag.
    let ends = consumer.resolve(ends, TIMEOUT).unwrap_or_default();
    let mut survey = Survey { topics: BTreeMap::new(), absent: Vec::new(), ends, hidden: Vec::new() };
    if !source.patterns.is_empty() {
        let is_internal =
            |name: &str| ["__consumer_offsets", "__transaction_state", "__share_group_state"].contains(&name);
        let matches = |name: &str| !is_internal(name) && source.patterns.iter().any(|pattern| pattern.0.is_match(name));
        let all = consumer.client.topics(None, TIMEOUT)?.into_iter().filter(|topic| matches(&topic.name));
        survey.topics.extend(all.map(|topic| (topic.name, topic.partitions.unwrap_or(0))));
    }
    for name in &source.topics {
        for TopicInfo { name, partitions } in consumer.client.topics(Some(name), TIMEOUT)? {
            match partitions {
                Ok(count) => drop(survey.topics.insert(name, count)),
                Err(RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownTopic) => {
                    survey.absent.push(format!("the Kafka topic {name:?} is missing; it is read once it exists"));
                }
                Err(error) => {
                    let reason = format!("the Kafka topic {name:?} cannot be read: {error}");
                    survey.absent.push(reason.clone());
                    survey.hidden.push((name, reason));
                }
            }
        }
    }
    Ok(survey)
}

/// Gives the partitions of newly named topics their present end as their position. It blocks.
pub fn fix_start(
    consumer: &Consumer,
    source: &KafkaSource,
    survey: &Survey,
    old: Positions,
) -> Result<Positions, String> {
    let cluster = consumer.client.cluster_id();
    let mut old = if old.group == source.group && old.cluster == cluster { old } else { Positions::default() };
    let is_first_run = old.group.is_empty();
    if source.start == Start::Latest
        && let Some((_, reason)) = survey.hidden.iter().find(|(name, _)| !old.topics.contains(name))
    {
        return Err(reason.clone());
    }
    let old_patterns = regex::RegexSet::new(&old.patterns).unwrap_or_default();
    let is_new =
        |name: &str| source.start == Start::Latest && !old.topics.contains(name) && !old_patterns.is_match(name);
    let new_topics = survey.topics.iter().filter(|(name, _)| is_new(name));
    let mut ends: Vec<_> = new_topics
        .flat_map(|(topic, count)| {
            (0..*count as i32).map(|partition| Place { topic: topic.clone(), partition, offset: END })
        })
        .collect();
    // What the group has read from is not new: another instance, or this one with another data folder, began it.
    let committed = consumer.committed(&ends, TIMEOUT)?;
    let begun: BTreeSet<_> = committed.iter().filter(|place| place.offset >= 0).map(|place| &place.topic).collect();
    let begun_patterns: Vec<_> = source
        .patterns
        .iter()
        .filter(|pattern| is_first_run && begun.iter().any(|topic| pattern.0.is_match(topic)))
        .collect();
    let is_begun_pattern =
        |topic: &String| !source.topics.contains(topic) && begun_patterns.iter().any(|it| it.0.is_match(topic));
    ends.retain(|place| !begun.contains(&place.topic) && !is_begun_pattern(&place.topic));
    let is_named =
        |topic: &String| source.topics.contains(topic) || source.patterns.iter().any(|it| it.0.is_match(topic));
    old.offsets.retain(|topic, _| is_named(topic));
    let mut positions = Positions {
        group: source.group.clone(),
        cluster,
        topics: source.topics.iter().cloned().collect(),
        patterns: source.patterns.iter().map(|pattern| pattern.0.as_str().into()).collect(),
        offsets: old.offsets,
    };
    for end in consumer.resolve(&ends, TIMEOUT)? {
        if end.offset < 0 {
            return Err(format!("Kafka does not say where topic {:?} partition {} ends", end.topic, end.partition));
        }
        positions.set(&end);
    }
    Ok(positions)
}

/// The group's offsets. It blocks.
pub fn committed(consumer: &Consumer, partitions: &[Place]) -> Result<Vec<Place>, String> {
    consumer.committed(partitions, TIMEOUT)
}

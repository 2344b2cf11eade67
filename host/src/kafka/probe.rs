//! Tries a cluster for `check --connect`, `consume` and `produce`. It joins no group, and writes and creates nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use rdkafka::types::{RDKafkaErrorCode, RDKafkaType};

use super::client::{Client, TopicInfo};
use super::consumer::{Consumer, END, Fetched, Place};
use super::settings;
use crate::config::{Cluster, TopicPattern, nearest};
use crate::security::Login;

const TIMEOUT: Duration = Duration::from_secs(5);

/// The advice where the first broker answers and a partition's leader does not.
pub const ANNOUNCED: &str =
    "clients go on to the addresses that the brokers announce, so check their advertised.listeners";

/// What was tried, and how it went.
pub type Finding = (String, Result<(), String>);

/// What the routes want of one cluster.
#[derive(Default)]
pub struct Needs<'a> {
    pub topics: BTreeSet<&'a str>,
    pub patterns: Vec<&'a TopicPattern>,
    pub groups: BTreeSet<&'a str>,
}

pub fn probe(cluster: &Cluster, needs: &Needs<'_>) -> Vec<Finding> {
    let subject = format!("Kafka cluster {:?} at {}", cluster.id, cluster.bootstrap_servers);
    let (client, listed) = match connect(cluster) {
        Ok(connected) => connected,
        Err(cause) => return vec![(subject, Err(cause))],
    };
    let mut findings = vec![(subject, Ok(()))];
    let mut note = |what: String, result| findings.push((format!("{what} of cluster {:?}", cluster.id), result));
    let mut places = Vec::new();
    for topic in &needs.topics {
        let partitions = partitions(&client, topic, &listed);
        places.extend((0..partitions.clone().unwrap_or(0) as i32).map(|partition| end_of(topic, partition)));
        note(format!("topic {topic:?}"), partitions.map(drop));
    }
    for TopicPattern(pattern) in &needs.patterns {
        let matching: Vec<_> = listed.iter().filter(|topic| pattern.is_match(&topic.name)).collect();
        places.extend(matching.iter().filter(|topic| topic.partitions.is_ok()).map(|topic| end_of(&topic.name, 0)));
        note(format!("pattern {pattern}, which matches {} of the topics", matching.len()), Ok(()));
    }
    if let Some(first) = places.first() {
        let leaders = as_consumer(cluster, "mqferry-check", |consumer| consumer.resolve(&places, TIMEOUT));

        let reached = leaders.is_ok();
        note("partition leaders".into(), leaders.map_err(|cause| format!("{ANNOUNCED} ({cause})")));
        for group in needs.groups.iter().filter(|_| reached) {
            let committed =
                as_consumer(cluster, group, |consumer| consumer.committed(std::slice::from_ref(first), TIMEOUT));
            note(format!("group {group:?}"), committed.map_err(explain));
        }
    }
    findings
}

fn end_of(topic: &str, partition: i32) -> Place {
    Place { topic: topic.into(), partition, offset: END }
}

pub fn connect(cluster: &Cluster) -> Result<(Client, Vec<TopicInfo>), String> {
    if let Login::Token(source) = &cluster.login {
        source.token()?;
    }
    let client = Client::new(cluster, &settings::for_topic_service(cluster), RDKafkaType::RD_KAFKA_PRODUCER, |_| ())?;
    // A refusal shows at once, and is final where there is no other broker to try.
    let attempts = [Duration::from_millis(500), TIMEOUT, TIMEOUT];
    let mut cause = String::new();
    for timeout in attempts {
        match client.topics(None, timeout) {
            Ok(listed) => return Ok((client, listed)),
            Err(error) => cause = error,
        }
        client.poll(0);
        if let Some(trouble) = client.trouble() {
            cause = trouble;
            if !cluster.bootstrap_servers.contains(',') {
                break;
            }
        }
    }
    Err(explain(cause))
}

pub fn partitions(client: &Client, topic: &str, listed: &[TopicInfo]) -> Result<u32, String> {
    if let Some(Ok(count)) = listed.iter().find(|info| info.name == topic).map(|info| info.partitions) {
        return Ok(count);
    }
    // The list leaves out what is denied, so only asking by name tells that from what is missing.
    let answer = client.topics(Some(topic), TIMEOUT)?.pop().map(|info| info.partitions);
    answer.unwrap_or(Err(RDKafkaErrorCode::UnknownTopicOrPartition)).map_err(|error| match error {
        RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownTopic => {
            let near = nearest(topic, listed.iter().map(|topic| topic.name.as_str()));
            format!(
                "it does not exist; create it{}",
                near.map(|near| format!(", or did you mean {near:?}?")).unwrap_or_default()
            )
        }
        error => explain(error.to_string()),
    })
}

fn as_consumer<T>(cluster: &Cluster, group: &str, ask: impl Fn(&Consumer) -> Result<T, String>) -> Result<(), String> {
    let consumer = Consumer::new(cluster, &settings::for_consumer(cluster, group))?;
    ask(&consumer).map(drop).map_err(|error| {
        // The reason for a timeout comes by a callback.
        consumer.read(&mut Fetched::default(), 1);
        consumer.client.trouble().unwrap_or(error)
    })
}

/// Puts plain words before librdkafka's, which have no code that tells these cases apart.
fn explain(cause: String) -> String {
    const ADVICE: [(&str, &str); 14] = [
        ("topicauthorization", "access is denied; allow Describe, and Read or Write, on this topic"),
        ("groupauthorization", "access is denied; allow Read on this group"),
        ("connection refused", "nothing listens there; start the broker, or correct <bootstrap-servers>"),
        ("failed to resolve", "the name is not known; correct <bootstrap-servers>"),
        (
            "certificate verify failed",
            "the broker's certificate is not accepted; put its root CA in <truststore>, use a name that it lists, and see that it has not expired",
        ),
        ("certificate required", "the broker wants a client certificate; add a <keystore>"),
        ("alert", "the broker refused the TLS handshake; check <keystore>, <protocols> and <cipher-suites>"),
        (
            "ssl handshake",
            "the TLS handshake failed; check that this port speaks TLS, and whether it wants a <keystore>",
        ),
        ("gssapi error", "Kerberos gave no ticket; check <principal>, <key-tab-file> and krb5.conf"),
        ("mechanism", "the broker does not offer this kind of login; change <authentication>"),
        ("in state auth", "the broker refused the login; check <authentication>"),
        ("sasl authentication error", "the broker refused the login; check <authentication>"),
        ("disconnected", "the broker hung up; check whether this port wants <tls>, a <keystore> or <authentication>"),
        (
            "",
            "no broker answered as expected; check <bootstrap-servers>, firewalls, <tls>, <keystore> and <authentication>",
        ),
    ];
    let lower = cause.to_lowercase();
    let advice = ADVICE.iter().find(|(sign, _)| lower.contains(sign)).map_or("", |(_, advice)| advice);
    format!("{advice} ({cause})")
}

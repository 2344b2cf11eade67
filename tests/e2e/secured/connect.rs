//! `mqferry check --connect`, where no login is at fault.

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::*;

#[test]
fn a_sound_setup_passes_and_leaves_nothing_behind() {
    let rig = Rig::new(&["t"]);
    let home = Home::new(rig.config(&there_and_back()));
    let lines = check(&home, &[]).success().stdout;
    for part in ["MQTT broker", "filter \"out/#\"", "cluster \"main\"", "topic \"t\"", "group \"mqferry-down\""] {
        assert!(lines.lines().any(|line| line.starts_with("ok") && line.contains(part)), "{part} in {lines}");
    }
    assert!(!home.path("data").exists());
    assert_eq!(rig.kafka.count("t"), 0);
}

#[test]
fn a_missing_topic_is_named_and_not_created() {
    let rig = Rig::new(&["readings"]);
    check_fails(&Home::new(rig.config(&[Route::up("up", "#", "reading")])), &[], "did you mean \"readings\"");
    assert_eq!(rig.kafka.partitions("reading"), None);
}

#[test]
fn a_denied_topic_or_group_is_named() {
    let rig = Rig::new(&["t"]);
    let (home, cluster) = (Home::new(rig.config(&there_and_back())), rig.kafka.faults().cluster());
    cluster
        .request_errors(RDKafkaApiKey::OffsetFetch, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED; 9]);
    check_fails(&home, &[], "allow Read on this group");
    cluster.topic_error("t", RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED).unwrap();
    check_fails(&home, &[], "on this topic");
}

#[test]
fn brokers_that_are_not_there_are_both_named() {
    let closed = Port::reserve();
    let mut config = Config::new(closed.number(), &Kafka::mock(&[]), &there_and_back());
    config.clusters.insert("main", closed.address().to_string());
    let outcome = check(&Home::new(config), &[]);
    assert_eq!((outcome.code, outcome.stdout.matches("nothing listens").count()), (Some(1), 2), "{outcome:#?}");
}

#[test]
fn a_cluster_that_advertises_an_address_that_cannot_be_reached_is_explained() {
    let (rig, closed) = (Rig::new(&["t"]), Port::reserve());
    rig.kafka.faults().advertise(closed.number());
    check_fails(&Home::new(rig.config(&there_and_back())), &[], "advertised.listeners");
}

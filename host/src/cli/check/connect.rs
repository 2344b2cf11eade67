//! `check --connect`: tries everything that the config names, and prints a line for each.

use std::collections::BTreeSet;
use std::thread;

use anyhow::{Result, ensure};

use crate::builtin::Mapping;
use crate::builtin::registry::Decoder;
use crate::config::{Cluster, Config, Route, Sink, Source, Transform, counted};
use crate::kafka::probe::{Finding, Needs};
use crate::{kafka, mqtt};

pub fn run(config: &Config) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut failures = 0;
    let mut print = |findings: Vec<Finding>| {
        for (subject, result) in findings {
            failures += usize::from(result.is_err());
            match result {
                Ok(()) => println!("ok      {subject}"),
                Err(cause) => println!("FAILED  {subject}: {cause}"),
            }
        }
    };
    thread::scope(|scope| {
        let probe = |cluster| scope.spawn(move || kafka::probe::probe(cluster, &needs(config, cluster)));
        let mut probes: Vec<_> = config.clusters.iter().map(|cluster| probe(cluster)).collect();
        probes.push(scope.spawn(|| registries(config)));
        print(runtime.block_on(broker(config)));
        probes
            .into_iter()
            .for_each(|probe| print(probe.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))));
    });
    runtime.shutdown_background();
    ensure!(failures == 0, "{} failed", counted(failures, "check"));
    Ok(())
}

async fn broker(config: &Config) -> Vec<Finding> {
    let kafka_only = |route: &Route| matches!((&route.source, &route.sink), (Source::Kafka(_), Sink::Kafka(_)));
    if !config.routes.is_empty() && config.routes.iter().all(kafka_only) {
        return Vec::new();
    }
    let subject = format!("MQTT broker {}", config.mqtt.address);
    let mut probe = match mqtt::Probe::connect(&config.mqtt).await {
        Ok(probe) => probe,
        Err(cause) => return vec![(subject, Err(cause))],
    };
    let filters = config.routes.iter().flat_map(|route| match &route.source {
        Source::Mqtt(source) => &source.filters[..],
        Source::Kafka(_) => &[],
    });
    let mut findings = vec![(subject, Ok(()))];
    for (filter, packet_id) in BTreeSet::from_iter(filters).into_iter().zip((1..=u16::MAX).cycle()) {
        findings.push((format!("MQTT filter {filter:?}"), probe.subscribe(packet_id, filter).await));
    }
    probe.close().await;
    findings
}

fn mapping(route: &Route) -> Option<&Mapping> {
    let Transform::Mapping(mapping) = &route.logic.transform else { return None };
    Some(mapping)
}

fn needs<'a>(config: &'a Config, cluster: &Cluster) -> Needs<'a> {
    let mut needs = Needs::default();
    for route in &config.routes {
        if let Source::Kafka(source) = &route.source
            && source.cluster.id == cluster.id
        {
            needs.topics.extend(source.topics.iter().map(String::as_str));
            needs.patterns.extend(&source.patterns);
            needs.groups.insert(&source.group);
        }
        if matches!(&route.sink, Sink::Kafka(sink) if sink.cluster.id == cluster.id) {
            needs.topics.extend(mapping(route).and_then(Mapping::fixed_topics).unwrap_or_default());
        }
    }
    needs
}

fn registries(config: &Config) -> Vec<Finding> {
    let entries = config.routes.iter().filter_map(|route| mapping(route)?.registry()).flat_map(|registry| &registry.0);
    let mut tried = BTreeSet::new();
    let findings = entries.filter_map(|entry| match &entry.1 {
        Decoder::Confluent(registry) if tried.insert(std::sync::Arc::as_ptr(entry)) => Some((
            format!("schema registry {:?}", registry.name),
            registry.probe().map_err(|error| format!("{error:#}")),
        )),
        _ => None,
    });
    findings.collect()
}

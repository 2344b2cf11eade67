//! librdkafka's settings for each kind of client.

use rdkafka::ClientConfig;

use crate::config::{Acks, Cluster, KafkaSink};
use crate::security::{Identity, Kerberos, Login, Tls, TlsVersions};

/// The common settings, with TLS and the login, then `own`, then the cluster's `<properties>`.
pub fn for_cluster(cluster: &Cluster, own: &[(&str, &str)]) -> ClientConfig {
    let common = [
        ("bootstrap.servers", cluster.bootstrap_servers.as_str()),
        ("client.id", "mqferry"),
        ("socket.nagle.disable", "true"),
        // Azure closes sockets that are idle for 240 s.
        ("socket.keepalive.enable", "true"),
        ("reconnect.backoff.max.ms", "2000"),
        // Added partitions are noticed within this time.
        ("topic.metadata.refresh.interval.ms", "10000"),
        ("metadata.max.age.ms", "900000"),
        ("enable.metrics.push", "false"),
    ];
    let properties = cluster.properties.iter().map(|(key, value)| (key.as_str(), value.0.as_str()));
    let mut config = ClientConfig::new();
    secure(&mut config, cluster);
    for (key, value) in common.into_iter().chain(own.iter().copied()).chain(properties) {
        config.set(key, value);
    }
    config
}

fn secure(config: &mut ClientConfig, cluster: &Cluster) {
    let protocol = match (cluster.login != Login::None, cluster.tls.is_some()) {
        (false, false) => "plaintext",
        (false, true) => "ssl",
        (true, false) => "sasl_plaintext",
        (true, true) => "sasl_ssl",
    };
    config.set("security.protocol", protocol);
    // The properties may turn TLS on by themselves, and then need the system's roots too.
    if !cluster.properties.iter().any(|(key, _)| key.starts_with("ssl.ca.")) {
        if let Some(roots) = cluster.tls.as_ref().and_then(|tls| tls.roots.as_ref()) {
            config.set("ssl.ca.pem", roots);
        } else if let Some(file) = Tls::system_roots() {
            config.set("ssl.ca.location", file.to_string_lossy());
        }
    }
    if let Some(tls) = &cluster.tls {
        encrypt(config, tls);
    }
    log_in(config, &cluster.login);
}

fn encrypt(config: &mut ClientConfig, tls: &Tls) {
    config.set("ssl.endpoint.identification.algorithm", if tls.any_hostname { "none" } else { "https" });
    if let Some(Identity { chain, key }) = &tls.identity {
        config.set("ssl.certificate.pem", chain).set("ssl.key.pem", &key.0);
    }
    if tls.versions == TlsVersions::Only13 {
        // librdkafka has no setting for the version. With no pre-shared key, this leaves TLS 1.2 nothing to offer.
        config.set("ssl.cipher.suites", "PSK-AES256-GCM-SHA384");
    } else if !tls.ciphers.is_empty() {
        config.set("ssl.cipher.suites", tls.ciphers.join(":"));
    }
}

fn log_in(config: &mut ClientConfig, login: &Login) {
    match login {
        Login::None => config,
        Login::Password { mechanism, username, password } => {
            config.set("sasl.mechanism", *mechanism).set("sasl.username", username).set("sasl.password", &password.0)
        }
        Login::Token(_) => config.set("sasl.mechanism", "OAUTHBEARER"),
        Login::Kerberos(Kerberos { service, principal, kinit }) => {
            if let Some(principal) = principal {
                config.set("sasl.kerberos.principal", principal);
            }
            match kinit {
                Some(command) => config.set("sasl.kerberos.kinit.cmd", command),
                None => config.set("sasl.kerberos.min.time.before.relogin", "0"),
            };
            config.set("sasl.mechanism", "GSSAPI").set("sasl.kerberos.service.name", service)
        }
    };
}

/// The statistics tell when a broker is back, which no other event does.
const STATISTICS: (&str, &str) = ("statistics.interval.ms", "1000");

pub fn for_producer(sink: &KafkaSink, batch_bytes: usize) -> ClientConfig {
    let acks: &[_] = match sink.acks {
        // Without the gapless guarantee, later records would pass a batch that the broker refused.
        Acks::All => &[("acks", "all"), ("enable.idempotence", "true"), ("enable.gapless.guarantee", "true")],
        // Without idempotence, only one request at a time keeps the order through retries.
        Acks::One => &[("acks", "1"), ("max.in.flight", "1")],
        Acks::Zero => &[("acks", "0")],
    };
    // The sink checks the limit itself, so librdkafka's, which has a minimum and counts generously, must not bite.
    let max_bytes = sink.max_request_bytes.saturating_add(1000).min(1_000_000_000).to_string();
    let batch_bytes = batch_bytes.to_string();
    let own = [
        STATISTICS,
        // An outage is never a record's failure.
        ("message.timeout.ms", "0"),
        // Batches fill while input keeps coming. When it stops, the sink hurries them.
        ("linger.ms", "1"),
        ("message.max.bytes", &max_bytes),
        ("batch.size", &batch_bytes),
        // The pipeline bounds what is under way.
        ("queue.buffering.max.messages", "0"),
        ("queue.buffering.max.kbytes", "2147483647"),
        // A missing topic is reported after this long, and the outbox then holds its records.
        ("topic.metadata.propagation.max.ms", "1000"),
    ];
    let mut config = for_cluster(&sink.cluster, &[acks, &own].concat());
    // Records without a key must reach our partitioner too.
    config.set("sticky.partitioning.linger.ms", "0");
    // A request must not point into a record's bytes, which we free at its delivery report.
    config.set("message.copy.max.bytes", "1000000000");
    config.set("delivery.report.only.error", "false");
    config
}

pub fn for_consumer(cluster: &Cluster, group: &str) -> ClientConfig {
    let own = [
        STATISTICS,
        ("isolation.level", "read_committed"),
        ("partition.assignment.strategy", "cooperative-sticky"),
        // How long the partitions of an instance that died stay unread.
        ("session.timeout.ms", "10000"),
        ("heartbeat.interval.ms", "1000"),
        ("fetch.queue.backoff.ms", "2"),
        ("queued.min.messages", "10000"),
        ("queued.max.messages.kbytes", "4096"),
        ("fetch.max.bytes", "4194304"),
        // A record larger than a fetch is sent all the same.
        ("receive.message.max.bytes", "1000000000"),
    ];
    let mut config = for_cluster(cluster, &own);
    // Starts and commits are the source's own, whatever the properties say. A reset must skip nothing that is left.
    config.set("group.id", group).set("auto.offset.reset", "earliest");
    config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
    config
}

pub fn for_topic_service(cluster: &Cluster) -> ClientConfig {
    // Asking for a topic must not create it.
    let mut config = for_cluster(cluster, &[]);
    config.set("allow.auto.create.topics", "false");
    config
}

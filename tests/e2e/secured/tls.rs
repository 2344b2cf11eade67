//! TLS towards Kafka and towards MQTT.

use openssl::ssl::{SslAcceptorBuilder, SslVersion};

use super::servers::ClientName;
use super::*;

const KEYSTORE: &str = "<keystore><path>client.pem</path></keystore>";

/// A rig with TLS in front of both brokers.
struct Encrypted {
    rig: Rig,
    mqtt: TlsFront,
    kafka: TlsFront,
}

impl Encrypted {
    fn new(acceptor: impl Fn() -> SslAcceptorBuilder) -> Self {
        let rig = Rig::new(&["t"]);
        let kafka = TlsFront::to(rig.kafka.faults().address().port(), acceptor());
        rig.kafka.faults().advertise(kafka.port());
        Self { mqtt: TlsFront::to(rig.mqtt.port(), acceptor()), kafka, rig }
    }

    /// With the same `<tls>` for both.
    fn home(&self, authority: &Authority, tls: &str) -> Home {
        let mut config = Config::new(self.mqtt.port(), &self.rig.kafka, &there_and_back()).mqtt("tls", tls);
        config.clusters.insert("main", format!("127.0.0.1:{}", self.kafka.port()));
        let home = Home::new(secure(config, &tag("tls", tag("enabled", true) + tls)).replace("mqtt://", "mqtts://"));
        home.put(&home.path("ca.pem"), authority.pem());
        home.put(&home.path("client.pem"), authority.issue("first").pem_with_key());
        home
    }
}

/// Asserts that both brokers fail, and that each line says this.
#[track_caller]
fn both_fail(home: &Home, text: &str) {
    let outcome = check(home, &[]);
    let failures: Vec<_> = outcome.stdout.lines().filter(|line| line.starts_with("FAILED")).collect();
    assert!(failures.len() == 2 && failures.iter().all(|line| line.contains(text)), "wanted {text:?} in {outcome:#?}");
}

#[test]
fn messages_cross_mutual_tls_and_a_new_certificate_is_used_without_a_restart() {
    let authority = Authority::new();
    let encrypted = Encrypted::new(|| authority.mutual_acceptor());
    let bridge = start(encrypted.home(&authority, &(truststore("ca.pem") + KEYSTORE)));
    crosses(&encrypted.rig.mqtt, &bridge, &"many TLS records ".repeat(20_000));

    bridge.put(&bridge.path("client.pem"), authority.issue("second").pem_with_key());
    for front in [&encrypted.mqtt, &encrypted.kafka] {
        eventually("the new certificate is shown", || front.seen().contains(&ClientName("second".into())));
    }
    crosses(&encrypted.rig.mqtt, &bridge, "after");
}

#[test]
fn a_server_that_wants_a_client_certificate_is_explained() {
    let authority = Authority::new();
    both_fail(&Encrypted::new(|| authority.mutual_acceptor()).home(&authority, &truststore("ca.pem")), "<keystore>");
}

#[test]
fn the_systems_roots_count_only_where_there_is_no_truststore() {
    let authority = Authority::new();
    let encrypted = Encrypted::new(|| authority.acceptor("127.0.0.1"));
    let home = encrypted.home(&authority, "");
    both_fail(&home, "<truststore>");
    let system = [("SSL_CERT_FILE", home.path("ca.pem").display().to_string())];
    check(&home, &system).success();

    let outcome = check(&encrypted.home(&Authority::new(), &truststore("ca.pem")), &system);
    assert_eq!(outcome.stdout.matches("<truststore>").count(), 2, "{outcome:#?}");
}

#[test]
fn a_certificate_for_another_host_is_refused_unless_verification_is_off() {
    let authority = Authority::new();
    let encrypted = Encrypted::new(|| authority.acceptor("other.example"));
    both_fail(&encrypted.home(&authority, &truststore("ca.pem")), "a name that it lists");
    check(&encrypted.home(&authority, &(truststore("ca.pem") + &tag("hostname-verification", false))), &[]).success();
}

#[test]
fn protocols_and_cipher_suites_are_kept_to() {
    let authority = Authority::new();
    let old = Encrypted::new(|| {
        let mut acceptor = authority.acceptor("127.0.0.1");
        acceptor.set_max_proto_version(Some(SslVersion::TLS1_2)).unwrap();
        acceptor.set_cipher_list("ECDHE-ECDSA-AES256-GCM-SHA384").unwrap();
        acceptor
    });
    let with = |list: &str, name| truststore("ca.pem") + &tag(&format!("{list}s"), tag(list, name));
    check(&old.home(&authority, &with("cipher-suite", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384")), &[]).success();
    both_fail(&old.home(&authority, &with("cipher-suite", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256")), "handshake");
    both_fail(&old.home(&authority, &with("protocol", "TLSv1.3")), "handshake");

    let new = Encrypted::new(|| authority.acceptor("127.0.0.1"));
    check(&new.home(&authority, &with("protocol", "TLSv1.3")), &[]).success();
}

#[test]
#[ignore = "needs Mosquitto"]
fn mosquitto_takes_a_client_certificate_with_a_password() {
    let (authority, files, port) = (Authority::new(), Home::empty(), Port::reserve());
    files.put(&files.path("ca.pem"), authority.pem());
    files.put(&files.path("server.pem"), authority.issue("127.0.0.1").pem_with_key());
    files.put(&files.path("client.pem"), authority.issue("bridge").pem_with_key());
    let mut passwords = Command::new("mosquitto_passwd");
    Outcome::of(passwords.current_dir(files.root()).args(["-b", "-c", "passwords", "bridge", SECRET])).success();
    let folder = files.root().display();
    let mqtt = Broker::mosquitto(&format!(
        "password_file {folder}/passwords\nlistener {} 127.0.0.1\ncafile {folder}/ca.pem\n\
         certfile {folder}/server.pem\nkeyfile {folder}/server.pem\nrequire_certificate true",
        port.number()
    ));
    port.wait_for_listener();

    let kafka = Kafka::mock(&["t"]);
    let tls = truststore(&format!("{folder}/ca.pem")) + &KEYSTORE.replace("client", &format!("{folder}/client"));
    let home = |password: &str| {
        let config = Config::new(port.number(), &kafka, &there_and_back()).mqtt("tls", &tls);
        Home::new(
            config.mqtt("username", "bridge").mqtt("password", password).to_string().replace("mqtt://", "mqtts://"),
        )
    };
    check_fails(&home(&format!("not {SECRET}")), &[], "<password>");
    crosses(&mqtt, &start(home(SECRET)), "through Mosquitto");
}

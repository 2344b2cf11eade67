//! Keystores, truststores and the other TLS settings.

use super::*;
use crate::security::{Tls, TlsVersions, stores};

fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/stores/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn with_tls(elements: &str) -> Folder {
    with(tag("mqtt-broker", tag("tls", elements)))
}

fn store(element: &str, file: &str, password: &str, rest: &str) -> Folder {
    with_tls(&tag(element, tag("path", fixture(file)) + &tag("password", password) + rest))
}

fn tls(folder: Folder) -> Tls {
    Tls::clone(&folder.valid().config.mqtt.tls)
}

const KEY_PASSWORD: &str = "<private-key-password>key-pass</private-key-password>";

#[test]
fn every_kind_of_keystore_gives_the_same_identity() {
    let pem = tls(store("keystore", "chain.pem", "", &(tag("key-path", fixture("key.pem")) + KEY_PASSWORD)));
    let chain = openssl::x509::X509::stack_from_pem(pem.identity.as_ref().unwrap().chain.as_bytes()).unwrap();
    assert_eq!(
        format!("{:?}", chain.iter().map(|link| link.subject_name()).collect::<Vec<_>>()).matches("test-").count(),
        2
    );
    assert!(format!("{:?}", chain[0].subject_name()).contains("test-client"));
    for (file, rest) in [("java.jks", KEY_PASSWORD), ("java.p12", ""), ("openssl.p12", ""), ("rc2.p12", "")] {
        assert_eq!(tls(store("keystore", file, "store-pass", rest)), pem, "{file}");
    }

    let both = ["key.pem", "chain.pem"].map(|file| std::fs::read_to_string(fixture(file)).unwrap()).concat();
    for line_end in ["\r\n    ", "\r"] {
        let pasted = format!("\u{feff}{}", both.replace('\n', line_end));
        assert_eq!(tls(with_tls(&tag("keystore", tag("path", "both") + KEY_PASSWORD)).file("both", pasted)), pem);
    }
}

#[test]
fn every_kind_of_truststore_gives_the_same_roots() {
    let roots = std::fs::read_to_string(fixture("ca.pem")).ok();
    let stores =
        [("ca.pem", ""), ("ca.der", ""), ("trust.p12", "store-pass"), ("trust.jks", "störe-päss"), ("trust.jks", "")];
    for (file, password) in stores {
        assert_eq!(tls(store("truststore", file, password, "")).roots, roots, "{file}");
    }
}

#[test]
fn a_store_that_cannot_be_used_says_why() {
    for file in ["java.jks", "java.p12"] {
        store("keystore", file, "wrong", "").refuses("its <password> is wrong");
    }
    store("keystore", "java.jks", "store-pass", "").refuses("<private-key-password> is wrong or missing");
    store("keystore", "key.pem", "", "").refuses("<private-key-password> is wrong or missing");
    store("keystore", "key.pem", "", KEY_PASSWORD).refuses("no certificate for the private key");
    store("keystore", "trust.p12", "store-pass", "").refuses("no private key");
    store("truststore", "key.pem", "", "").refuses("no certificate");
    store("truststore", "make.sh", "", "").refuses("not a JKS, PKCS#12 or PEM file");
}

#[test]
fn a_jks_that_is_cut_short_is_refused() {
    let bytes = std::fs::read(fixture("java.jks")).unwrap();
    for cut in 0..bytes.len() {
        assert!(stores::open(&bytes[..cut], None, Some("key-pass")).is_err(), "{cut}");
    }
}

#[test]
fn protocols_and_cipher_suites_take_javas_names() {
    let suite = |name| tag("cipher-suites", tag("cipher-suite", name));
    let protocol = |name| tag("protocols", tag("protocol", name));
    let old = tls(with_tls(&suite("TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384")));
    assert_eq!((old.versions, old.ciphers), (TlsVersions::Only12, vec!["ECDHE-RSA-AES256-GCM-SHA384"]));
    assert_eq!(tls(with_tls(&protocol("TLSv1.3"))).versions, TlsVersions::Only13);
    with_tls(&(protocol("TLSv1.2") + &suite("TLS_AES_256_GCM_SHA384"))).refuses("leaves no TLS version");
    with_tls(&suite("SSL_RSA_WITH_NOTHING")).refuses("unknown or obsolete");
    with_cluster(tag("tls", tag("enabled", true) + &protocol("TLSv1.2"))).warns("always offers TLS 1.3");
}

#[test]
fn a_new_certificate_under_a_librdkafka_property_makes_the_cluster_differ() {
    let folder = Folder::new().file("ca.pem", "old");
    let property = pair("property", "ssl.ca.location", folder.dir.path().join("ca.pem").to_str().unwrap());
    let folder = folder.config(document(&tag("properties", property), ""));
    let before = folder.valid();
    assert_eq!(before.files.len(), 2);
    assert_ne!(folder.file("ca.pem", "new").valid().config, before.config);
}

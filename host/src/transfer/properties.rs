//! Client settings from `-F` and `-X`, in the terms of Java's client or of librdkafka.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use java_properties::PropertiesIter;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use regex::Regex;

use super::lines;
use crate::config::{self, Cluster, Secret, parse_servers};
use crate::security::stores::{self, Store};
use crate::security::{Login, Tls, TlsVersions};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Settings that the command's own flags decide, with the flag.
const DECIDED: [(&str, &str); 6] = [
    ("group.id", "--group"),
    ("auto.offset.reset", "--from"),
    ("enable.auto.commit", "--no-commit"),
    ("max.request.size", "--max-record-bytes"),
    ("message.timeout.ms", "--timeout"),
    ("delivery.timeout.ms", "--timeout"),
];

/// Java's settings for TLS and logins that [`Properties::apply`] translates or has no need of.
const JAVA_SECURITY: [&str; 12] = [
    "sasl.jaas.config",
    "ssl.truststore.location",
    "ssl.truststore.password",
    "ssl.truststore.type",
    "ssl.truststore.certificates",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.keystore.type",
    "ssl.keystore.key",
    "ssl.keystore.certificate.chain",
    "ssl.protocol",
    "ssl.enabled.protocols",
];

#[derive(Default)]
pub struct Properties(BTreeMap<String, String>);

fn is_known(key: &str) -> bool {
    let made = ClientConfig::new().set(key, "").create_native_config();
    JAVA_SECURITY.contains(&key)
        || !matches!(made, Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)))
}

fn is_secret(key: &str) -> bool {
    ["password", "secret", "passphrase", "jaas.config", "key.pem", "keystore.key"].iter().any(|end| key.ends_with(end))
}

fn has_reference(value: &str) -> bool {
    value.contains("${ENV:") || value.contains("${FILE:")
}

/// A key that a message may show. In a malformed line, a secret can stand where the key belongs.
fn shown(key: &str) -> &str {
    let is_name = key.contains('.') && key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'.');
    if is_name { key } else { "(not shown)" }
}

impl Properties {
    pub fn add_file(&mut self, file: &Path) -> Result<()> {
        let mut text = String::new();
        let read = lines::decoded(lines::open(file)?).take(MAX_FILE_BYTES + 1).read_to_string(&mut text);
        ensure!(read.context(lines::NOT_UTF8)? as u64 <= MAX_FILE_BYTES, "it is larger than 1 MiB");
        let mut entries = Vec::new();
        // The parser's own message may quote a secret.
        (PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
            .read_into(|key, value| entries.push((key, value))))
        .map_err(|error| {
            anyhow!("line {} is malformed; write a backslash as \\\\", error.line_number().unwrap_or(0))
        })?;
        for (key, value) in entries {
            if let Some((_, flag)) = DECIDED.iter().find(|decided| decided.0 == key) {
                tracing::warn!("{key} in {} has no effect; {flag} decides that", file.display());
            } else if is_known(&key) || key.starts_with("ssl.") || key.starts_with("sasl.") {
                self.add(&key, value.trim_end())?;
            } else {
                tracing::warn!("{} in {} has no effect: librdkafka has no such setting", shown(&key), file.display());
            }
        }
        Ok(())
    }

    pub fn add_argument(&mut self, setting: &str) -> Result<()> {
        let (key, value) = setting.split_once('=').context("write -X KEY=VALUE")?;
        if let Some((_, flag)) = DECIDED.iter().find(|decided| decided.0 == key) {
            bail!("-X {key} has no effect; {flag} decides that");
        }
        ensure!(
            !is_secret(key) || has_reference(value),
            "other users can see a command's arguments, so give {} by reference, as '${{ENV:NAME}}' or \
             '${{FILE:path}}' in single quotes, or in a file with -F",
            shown(key)
        );
        self.add(key.trim(), value)
    }

    fn add(&mut self, key: &str, value: &str) -> Result<()> {
        ensure!(is_known(key), "librdkafka has no setting {}; its CONFIGURATION.md lists them", shown(key));
        if key == "sasl.jaas.config" {
            return self.add_jaas(value);
        }
        let value =
            if has_reference(value) { config::fill_variables(value).context(key.to_owned())? } else { value.into() };
        let key = match key {
            "sasl.mechanisms" => "sasl.mechanism",
            "metadata.broker.list" => "bootstrap.servers",
            key => key,
        };
        self.0.insert(key.into(), value);
        Ok(())
    }

    /// References are filled after the options are parsed, so a password may hold any character.
    fn add_jaas(&mut self, jaas: &str) -> Result<()> {
        let is_one_reference = has_reference(jaas) && jaas.starts_with("${");
        let jaas = if is_one_reference { config::fill_variables(jaas)? } else { jaas.into() };
        ensure!(
            jaas.contains("PlainLoginModule") || jaas.contains("ScramLoginModule"),
            "sasl.jaas.config works for PLAIN and SCRAM; put any other login into a config, and pass --cluster"
        );
        let option = Regex::new(r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"#)?;
        let escape = Regex::new(r"\\(.)")?;
        for (_, [name, value]) in option.captures_iter(&jaas).map(|found| found.extract()) {
            ensure!(matches!(name, "username" | "password"), "sasl.jaas.config takes only username and password");
            self.add(&format!("sasl.{name}"), &escape.replace_all(value, "$1"))?;
        }
        Ok(())
    }

    pub fn take_servers(&mut self) -> Result<Option<String>> {
        let servers = self.0.remove("bootstrap.servers");
        servers.map(|servers| parse_servers(&servers).map_err(|fix| anyhow!("bootstrap.servers: {fix}"))).transpose()
    }

    /// Adds the settings to a cluster. A login or a certificate turns TLS on, unless `security.protocol` is given.
    pub fn apply(mut self, cluster: &mut Cluster) -> Result<()> {
        let has = |prefix: &str| self.0.keys().any(|key| key.starts_with(prefix));
        let (has_login, has_tls) = (has("sasl."), has("ssl."));
        let in_config = |key: &str| cluster.properties.iter().rfind(|it| it.0 == key).map(|it| it.1.0.to_uppercase());
        let configured = in_config("security.protocol");
        let logs_in =
            has_login || cluster.login != Login::None || configured.as_ref().is_some_and(|it| it.contains("SASL"));
        if has_login
            && cluster.login == Login::None
            && in_config("sasl.mechanism").or(in_config("sasl.mechanisms")).is_none()
        {
            self.0.entry("sasl.mechanism".into()).or_insert_with(|| "PLAIN".into());
        }
        if configured.is_none() && (has_login || has_tls) {
            self.0.entry("security.protocol".into()).or_insert_with(|| if logs_in { "SASL_SSL" } else { "SSL" }.into());
        }
        if self.0.get("security.protocol").is_some_and(|protocol| protocol.to_uppercase().ends_with("SSL")) {
            self.take_stores(cluster.tls.get_or_insert_default())?;
        }
        self.0.retain(|key, _| !JAVA_SECURITY.contains(&key.as_str()));
        if let Some(algorithm) = self.0.get_mut("ssl.endpoint.identification.algorithm").filter(|it| it.is_empty()) {
            *algorithm = "none".into();
        }
        cluster.properties.extend(self.0.into_iter().map(|(key, value)| (key, Secret(value))));
        Ok(())
    }

    fn take_stores(&mut self, tls: &mut Tls) -> Result<()> {
        if let Some(store) = self.store("truststore", &["certificates"], None)? {
            tls.roots = Some(store.into_roots().context("ssl.truststore.location")?);
        }
        let key_password = self.0.get("ssl.key.password").or(self.0.get("ssl.keystore.password"));
        if let Some(store) =
            self.store("keystore", &["key", "certificate.chain"], Some(key_password.map_or("", |it| it)))?
        {
            tls.identity = Some(store.into_identity().context("ssl.keystore.location")?);
            self.0.remove("ssl.key.password");
        }
        if self.0.get("ssl.enabled.protocols").is_some_and(|listed| listed.trim() == "TLSv1.3") {
            tls.versions = TlsVersions::Only13;
        }
        Ok(())
    }

    /// A store from its file, or from the `inline` settings that hold PEM.
    fn store(&self, kind: &str, inline: &[&str], key_password: Option<&str>) -> Result<Option<Store>> {
        let get = |name: &str| self.0.get(&format!("ssl.{kind}.{name}")).map(String::as_str);
        let bytes = match get("location") {
            Some(file) => std::fs::read(file).with_context(|| format!("cannot read the {kind} {file}"))?,
            None => {
                // A properties file joins the lines of a PEM block.
                let pem = Vec::from_iter(inline.iter().filter_map(|name| get(name))).join("\n");
                Regex::new(r"-----[A-Z ]+-----|[^\s-]{1,64}")?
                    .find_iter(&pem)
                    .flat_map(|line| [line.as_str(), "\n"])
                    .collect::<String>()
                    .into()
            }
        };
        let open =
            || stores::open(&bytes, get("password"), key_password).with_context(|| format!("cannot use the {kind}"));
        (get("location").is_some() || !bytes.is_empty()).then(open).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applied(file: &str, arguments: &[&str]) -> Result<(BTreeMap<String, String>, Cluster)> {
        let (saved, mut given, mut cluster) =
            (tempfile::NamedTempFile::new()?, Properties::default(), Cluster::default());
        std::fs::write(&saved, file)?;
        given.add_file(saved.path())?;
        arguments.iter().try_for_each(|argument| given.add_argument(argument))?;
        given.apply(&mut cluster)?;
        Ok((cluster.properties.iter().map(|(key, value)| (key.clone(), value.0.clone())).collect(), cluster))
    }

    #[test]
    fn a_java_login_becomes_librdkafkas_and_implies_tls() {
        let java = "\u{feff}sasl.mechanism=SCRAM-SHA-512\r\nssl.endpoint.identification.algorithm=\r\n\
            sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\r\n  \
            username='me' \\\r\n  password=\"a;b \\\\\"c\\\\\" ü\";\r\n";
        let (settings, cluster) = applied(java, &[]).unwrap();
        let expected = [
            ("sasl.mechanism", "SCRAM-SHA-512"),
            ("sasl.password", "a;b \"c\" ü"),
            ("sasl.username", "me"),
            ("security.protocol", "SASL_SSL"),
            ("ssl.endpoint.identification.algorithm", "none"),
        ];
        assert_eq!(settings, expected.map(|(key, value)| (key.into(), value.into())).into());
        assert!(cluster.tls.is_some());
    }

    #[test]
    fn an_argument_overrides_the_file_and_may_turn_tls_off() {
        let secret = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&secret, "from a file\n").unwrap();
        let password = format!("sasl.password=${{FILE:{}}}", secret.path().display());
        let (settings, cluster) =
            applied("sasl.username=me\nsasl.password=old", &[&password, "security.protocol=sasl_plaintext"]).unwrap();
        let get = |key: &str| settings[key].as_str();
        assert_eq!(
            [get("sasl.password"), get("sasl.mechanism"), get("security.protocol")],
            ["from a file", "PLAIN", "sasl_plaintext"]
        );
        assert!(cluster.tls.is_none());
        assert!(applied("", &["fetch.max.bytes=2000000"]).unwrap().1.tls.is_none());
    }

    #[test]
    fn what_cannot_work_is_refused_without_showing_a_secret() {
        for (file, argument, cause) in [
            ("", "ssl.key.password=hunter2", "by reference"),
            ("", "sasl.jaas.config=PlainLoginModule required password=hunter2;", "by reference"),
            ("", "hunter2", "KEY=VALUE"),
            ("", "group.id=g", "--group"),
            ("sasl.password=hunter2\\u", "", "line 1 is malformed"),
            ("sasl.jaas.config=Krb5LoginModule required a=hunter2;", "", "PLAIN and SCRAM"),
            ("ssl.truststore.locaton=hunter2", "", "no setting ssl.truststore.locaton"),
            ("sasl.login.class=hunter2", "", "no setting sasl.login.class"),
            ("ssl.truststore.location=absent.jks\nssl.truststore.password=hunter2", "client.rack=a", "absent.jks"),
        ] {
            let error = format!("{:#}", applied(file, &[argument]).unwrap_err());
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}

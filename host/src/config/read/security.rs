//! `<tls>` and `<authentication>`.

use openssl::asn1::Asn1Time;
use openssl::ssl::cipher_name;
use openssl::x509::X509;
use url::Host;

use crate::config::Secret;
use crate::config::context::Context;
use crate::config::node::Node;
use crate::security::http::parse_url;
use crate::security::stores::{self, Store};
use crate::security::{
    Aws, AwsIdentity, Identity, Issuer, Kerberos, Login, OAuth, Role, Tls, TlsVersions, TokenSource,
};

pub fn tls(cx: &Context<'_>, node: &Node) -> Tls {
    let names = node.list("cipher-suites").filter_map(|suite| cipher(cx, suite));
    // Only the suites of TLS 1.3 keep their standard names in OpenSSL.
    let (suites, ciphers): (Vec<_>, Vec<_>) = names.partition(|name| name.starts_with("TLS_"));
    let tls = Tls {
        roots: node.child("truststore").and_then(|store| roots(cx, store)),
        identity: node.child("keystore").and_then(|store| identity(cx, store)),
        versions: versions(cx, node, !ciphers.is_empty(), !suites.is_empty()),
        ciphers,
        suites,
        any_hostname: node.flag("hostname-verification") == Some(false),
        connector: Default::default(),
    };
    // Spares reading the system's roots, which are not the config's concern.
    if let Err(error) = (Tls { roots: Some(String::new()), ..tls.clone() }).build() {
        let reason = error.errors().first().and_then(|error| error.reason()).unwrap_or("no reason given");
        cx.error(node, format!("OpenSSL refuses these settings: {reason}"), "use a current key and cipher suites");
    }
    tls
}

fn cipher(cx: &Context<'_>, suite: &Node) -> Option<&'static str> {
    let name = Some(suite.text()).filter(|name| !name.contains('\0')).map(cipher_name).filter(|name| *name != "(NONE)");
    let fix = "use a standard name, such as TLS_AES_256_GCM_SHA384 or TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384";
    name.or_else(|| cx.refuse(suite, format!("the cipher suite {} is unknown or obsolete", suite.shown()), fix))
}

/// As in Java, a list of cipher suites rules out each version for which it has none.
fn versions(cx: &Context<'_>, node: &Node, ciphers_12: bool, suites_13: bool) -> TlsVersions {
    let listed: Vec<_> = node.list("protocols").collect();
    let (mut old, mut new) = (listed.is_empty(), listed.is_empty());
    for protocol in listed {
        match protocol.text().to_lowercase().as_str() {
            "tlsv1.2" => old = true,
            "tlsv1.3" => new = true,
            "tlsv1" | "tlsv1.1" => cx.warn(protocol, "this version is obsolete, and is never used", "remove it"),
            _ => {
                cx.error(protocol, format!("{} is no TLS version", protocol.shown()), "write TLSv1.2 or TLSv1.3");
                return TlsVersions::Both;
            }
        }
    }
    match (old && (ciphers_12 || !suites_13), new && (suites_13 || !ciphers_12)) {
        (true, true) => TlsVersions::Both,
        (true, false) => TlsVersions::Only12,
        (false, true) => TlsVersions::Only13,
        (false, false) => {
            cx.error(node, "this leaves no TLS version to use", "list TLSv1.2 or TLSv1.3, and a cipher suite for it");
            TlsVersions::Both
        }
    }
}

/// Reads the file that `path` names, and reports what `take` finds wrong with it.
fn with_store<T>(cx: &Context<'_>, path: &Node, take: impl FnOnce(&[u8]) -> anyhow::Result<T>) -> Option<T> {
    let fix = "name a JKS, PKCS#12 or PEM file, with its passwords; a PEM key in a file of its own goes in <key-path>";
    let refuse = |cause| cx.error(path, format!("cannot use {}: {cause:#}", path.shown()), fix);
    take(&cx.read_named(path, "")?).map_err(refuse).ok()
}

fn roots(cx: &Context<'_>, node: &Node) -> Option<String> {
    let password = node.word("password");
    with_store(cx, node.child("path")?, |bytes| stores::open(bytes, password, None)?.into_roots())
}

fn identity(cx: &Context<'_>, node: &Node) -> Option<Identity> {
    let (path, password) = (node.child("path")?, node.word("password"));
    let key_password = node.word("private-key-password").filter(|password| !password.is_empty()).or(password);
    let open = |bytes: &[u8]| stores::open(bytes, password, Some(key_password.unwrap_or_default()));
    let separate_key = match node.child("key-path") {
        Some(path) => with_store(cx, path, open)?.key,
        None => None,
    };
    let identity = with_store(cx, path, |bytes| {
        let store = open(bytes)?;
        Store { key: separate_key.or(store.key), ..store }.into_identity()
    })?;
    if let (Ok(own), Ok(now)) = (X509::from_pem(identity.chain.as_bytes()), Asn1Time::days_from_now(0))
        && own.not_after() < now
    {
        cx.warn(path, format!("the client certificate expired on {}", own.not_after()), "renew it");
    }
    Some(identity)
}

/// Checks `text`, which is all or a part of `url`, as the address of the HTTP service that `service` describes.
pub fn service_url(cx: &Context<'_>, service: &Node, url: &Node, text: &str, has_login: bool) -> Option<Secret> {
    let parsed =
        parse_url(text).map_err(|_| cx.error(url, "this is not a URL", "write https://HOST[:PORT]/PATH")).ok()?;
    if !parsed.username().is_empty() || parsed.password().is_some() {
        return cx.refuse(url, "a URL cannot hold a login", "move the login into its own elements");
    }
    let local = match parsed.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    if parsed.scheme() == "http" && service.has("tls") {
        cx.error(url, "there is a <tls>, but this URL does not use TLS", "write https://, or remove <tls>");
    } else if parsed.scheme() == "http" && has_login && !local {
        cx.warn(url, "the login is sent unencrypted", "write https://");
    }
    Some(Secret(text.into()))
}

/// A Kafka cluster's TLS, if it is on.
pub fn kafka_tls(cx: &Context<'_>, cluster: &Node) -> Option<Tls> {
    let node = cluster.child("tls").filter(|tls| tls.flag("enabled") != Some(false))?;
    let tls = tls(cx, node);
    if tls.versions == TlsVersions::Only12 || !tls.suites.is_empty() {
        let message = "librdkafka always offers TLS 1.3 with all its cipher suites, whatever is listed here";
        cx.warn(node, message, "to rule out TLS 1.3 or one of its suites, do so on the broker");
    }
    Some(tls)
}

/// `servers` are the cluster's, from which cloud logins take their audience.
pub fn login(cx: &Context<'_>, cluster: &Node, servers: &str, encrypted: bool) -> Option<Login> {
    let node = cluster.list("authentication").next()?;
    let host = servers.split(':').next().unwrap_or_default();
    let with_password = |mechanism| {
        Some(Login::Password { mechanism, username: node.string("username")?, password: password(cx, node)? })
    };
    let with_token = |issuer| Some(Login::Token(TokenSource::new(issuer)));
    if let Some(delegated) = node.child("token-auth").filter(|_| node.flag("token-auth") == Some(true)) {
        let fix = "log in as a SCRAM user, and remove <token-auth>";
        cx.error(delegated, "delegation tokens are not supported: librdkafka cannot send them", fix);
    }
    if !encrypted && matches!(node.name(), "plain" | "oauth" | "microsoft-entra-id" | "aws-credential") {
        cx.warn(node, "this login is sent unencrypted", "add <tls><enabled>true</enabled></tls> to the cluster");
    }
    match node.name() {
        "plain" => with_password("PLAIN"),
        "scram-sha256" => with_password("SCRAM-SHA-256"),
        "scram-sha512" => with_password("SCRAM-SHA-512"),
        "gssapi" => kerberos(cx, node).map(Login::Kerberos),
        "oauth" => with_token(Issuer::OAuth(Box::new(oauth(cx, node)?))),
        "microsoft-entra-id" => with_token(Issuer::Entra(host.into())),
        "aws-credential" => with_token(Issuer::Aws(aws(cx, node, host)?)),
        _ => None,
    }
}

fn password(cx: &Context<'_>, login: &Node) -> Option<Secret> {
    match login.child("password")? {
        node if node.text().is_empty() || node.text().contains('\0') => {
            cx.refuse(node, "the password is empty or holds a NUL", "check it, and any variable or file that it names")
        }
        node => Some(Secret(node.text().into())),
    }
}

fn oauth(cx: &Context<'_>, node: &Node) -> Option<OAuth> {
    let endpoint = node.child("token-endpoint")?;
    let scope = node.word("scope").map(|scope| scope.split_whitespace().collect::<Vec<_>>().join(" "));
    Some(OAuth {
        tls: node.child("tls").map(|node| tls(cx, node)).unwrap_or_default(),
        endpoint: service_url(cx, node, endpoint, endpoint.text(), true)?,
        client_id: node.string("client-id")?,
        client_secret: node.secret("client-secret")?,
        scope: scope.filter(|scope| !scope.is_empty()),
    })
}

fn aws(cx: &Context<'_>, node: &Node, host: &str) -> Option<Aws> {
    let identity = match node.children().next() {
        None => AwsIdentity::Ambient,
        Some(profile) if profile.name() == "credential-profile" => AwsIdentity::Profile(profile.string("profile-name")),
        Some(role) => AwsIdentity::Role(Role {
            arn: role.string("arn")?,
            session_name: role.string("session-name"),
            region: role.string("sts-region"),
            external_id: None,
        }),
    };
    let from_environment = || ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().find_map(cx.environment);
    match Aws::region_of(host).map(String::from).or_else(from_environment) {
        Some(region) => Some(Aws { region, identity }),
        None => cx.refuse(node, "the AWS region is not in the brokers' names", "set AWS_REGION"),
    }
}

fn kerberos(cx: &Context<'_>, node: &Node) -> Option<Kerberos> {
    if !cfg!(feature = "kerberos") {
        let fix = "install Cyrus SASL with its headers and its GSSAPI module, and build with `--features kerberos`";
        return cx.refuse(node, "this build of mqferry has no Kerberos", fix);
    }
    let principal = node.string("principal");
    let from_keytab = node.flag("use-key-tab").unwrap_or(node.has("key-tab-file"));
    let kinit = match (&principal, from_keytab) {
        (Some(principal), true) => {
            let file = node.child("key-tab-file").filter(|file| cx.read_named(file, "").is_some());
            let keytab = file.map(|file| cx.home.join(file.text()).to_string_lossy().into_owned());
            Some(Kerberos::kinit_command(principal, keytab.as_deref()))
        }
        (None, true) => return cx.refuse(node, "a keytab needs a principal", "add <principal>"),
        (_, false) if node.flag("use-ticket-cache") == Some(false) => {
            return cx.refuse(node, "this login uses neither a keytab nor the ticket cache", "turn one of them on");
        }
        (_, false) => None,
    };
    let service = node.string("kerberos-service-name").unwrap_or_else(|| "kafka".into());
    Some(Kerberos { service, principal, kinit })
}

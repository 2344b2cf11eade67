//! TLS and logins, for Kafka, MQTT and the HTTP services beside them. All of it runs on the OpenSSL that librdkafka uses.

mod aws;
mod azure;
pub mod http;
mod jks;
mod login;
mod oauth;
pub mod stores;
mod tls;
mod token;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

pub use self::aws::{Aws, AwsIdentity, Role};
pub use self::login::{Kerberos, Login};
pub use self::oauth::OAuth;
pub use self::tls::{Identity, Tls, TlsVersions};
pub use self::token::{Issuer, Token, TokenSource};

/// What a part of the config remembers while it runs. Clones share it, and it never makes two configs differ.
#[derive(Default)]
pub struct Cache<T>(Arc<T>);

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Cache<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> PartialEq for Cache<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> fmt::Debug for Cache<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<cache>")
    }
}

/// An environment variable that is set and not empty.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The token in a file that the platform keeps fresh.
fn read_token(path: &str) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(path).map_err(|error| anyhow::anyhow!("cannot read {path}: {error}"))?;
    Ok(text.trim().into())
}

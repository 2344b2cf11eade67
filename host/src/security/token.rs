//! Bearer tokens for Kafka's OAUTHBEARER, shared by all clients of a cluster.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use parking_lot::Mutex;

use super::{Aws, Cache, OAuth, azure};
use crate::config::Secret;

/// How long one answer of the issuer, good or bad, stands for all clients that ask.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub value: Secret,
    pub expires: SystemTime,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Issuer {
    OAuth(Box<OAuth>),
    /// Microsoft Entra ID, for this Event Hubs host.
    Entra(String),
    Aws(Aws),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TokenSource {
    pub issuer: Issuer,
    last: Cache<Mutex<Option<Answer>>>,
}

struct Answer {
    token: Result<Token, String>,
    stands_until: Instant,
}

impl TokenSource {
    pub fn new(issuer: Issuer) -> Self {
        Self { issuer, last: Cache::default() }
    }

    /// A token in the first half of its life. It blocks while one is fetched.
    pub fn token(&self) -> Result<Token, String> {
        let mut last = self.last.lock();
        if let Some(answer) = last.as_ref().filter(|answer| Instant::now() < answer.stands_until) {
            return answer.token.clone();
        }
        let token = self.fetch();
        let life = token.as_ref().ok().and_then(|token| token.expires.duration_since(SystemTime::now()).ok());
        let stands_until = Instant::now() + (life.unwrap_or_default() / 2).max(PAUSE);
        last.insert(Answer { token, stands_until }).token.clone()
    }

    fn fetch(&self) -> Result<Token, String> {
        let (what, token) = match &self.issuer {
            Issuer::OAuth(oauth) => ("an OAuth", oauth.fetch()),
            Issuer::Entra(host) => ("a Microsoft Entra ID", azure::fetch(host)),
            Issuer::Aws(aws) => ("an AWS IAM", aws.fetch()),
        };
        token.map_err(|error| format!("cannot get {what} token: {error:#}"))
    }
}

//! OAuth 2's client credentials grant (RFC 6749, section 4.4).

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

use super::http::{Request, Response, basic_login, encode, parse_url};
use super::{Tls, Token};
use crate::config::Secret;

/// For a token that does not say how long it lasts.
const ASSUMED_LIFE: Duration = Duration::from_secs(300);
const LONGEST_LIFE: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Debug, PartialEq)]
pub struct OAuth {
    pub endpoint: Secret,
    pub client_id: String,
    pub client_secret: Secret,
    pub scope: Option<String>,
    pub tls: Tls,
}

impl OAuth {
    pub fn fetch(&self) -> Result<Token> {
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let login = basic_login(&encode(&self.client_id), &encode(&self.client_secret.0));
        let request = Request::post_form(parse_url(&self.endpoint.0)?, &form).header("authorization", login);
        read_answer(&request.header("accept", "application/json").send(&self.tls)?)
    }
}

/// Reads an issuer's answer, with the liberties that Azure takes: numbers in quotes, and `expires_on`.
pub fn read_answer(response: &Response) -> Result<Token> {
    if !response.status.is_success() {
        let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        return Err(response.refusal(body["error"].as_str()));
    }
    let body: Value = response.json()?;
    let value = body["access_token"].as_str().ok_or_else(|| response.unexpected())?;
    let now = SystemTime::now();
    let seconds = |field: &Value| field.as_u64().or_else(|| field.as_str()?.parse().ok()).map(Duration::from_secs);
    let until = |field: &Value| Some(seconds(field)?.saturating_sub(now.duration_since(UNIX_EPOCH).ok()?));
    // A cached token comes with its first `expires_in`, so the earliest of what is said counts.
    let lives = [seconds(&body["expires_in"]), until(&body["expires_on"]), until(&claims(value)["exp"])];
    let life = lives.into_iter().flatten().min().unwrap_or(ASSUMED_LIFE).min(LONGEST_LIFE);
    anyhow::ensure!(!life.is_zero(), "{} gave a token that has expired; check this machine's clock", response.from);
    Ok(Token { value: Secret(value.into()), expires: now + life })
}

/// The claims of a JWT, or null for any other token.
fn claims(token: &str) -> Value {
    let json = token.split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
    json.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
}

//! Signature Version 4, for GET requests that carry it in their query.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sha::sha256;
use openssl::sign::Signer;
use url::{Position, Url};

use super::credentials::Credentials;
use crate::security::http::encode_pairs;

pub const LIFE: Duration = Duration::from_secs(900);
const ALGORITHM: &str = "AWS4-HMAC-SHA256";

pub struct Scope<'a> {
    pub service: &'a str,
    pub region: &'a str,
    pub time: SystemTime,
}

pub fn presign(mut url: Url, query: &[(&str, &str)], credentials: &Credentials, scope: &Scope<'_>) -> Result<Url> {
    let time = jiff::Timestamp::try_from(scope.time)?.strftime("%Y%m%dT%H%M%SZ").to_string();
    let steps = [&time[.."YYYYMMDD".len()], scope.region, scope.service, "aws4_request"];
    let (scope, life) = (steps.join("/"), LIFE.as_secs().to_string());
    let credential = format!("{}/{scope}", credentials.key_id);
    let mut pairs = query.to_vec();
    pairs.extend([("X-Amz-Algorithm", ALGORITHM), ("X-Amz-Credential", &credential), ("X-Amz-Date", &time)]);
    pairs.extend([("X-Amz-Expires", life.as_str()), ("X-Amz-SignedHeaders", "host")]);
    pairs.extend(credentials.session.as_deref().map(|session| ("X-Amz-Security-Token", session)));
    pairs.sort_unstable();

    let (query, host) = (encode_pairs(&pairs), &url[Position::BeforeHost..Position::AfterPort]);
    let request = format!("GET\n{}\n{query}\nhost:{host}\n\nhost\n{}", url.path(), hex(&sha256(b"")));
    let statement = format!("{ALGORITHM}\n{time}\n{scope}\n{}", hex(&sha256(request.as_bytes())));
    let first_key = format!("AWS4{}", credentials.secret).into_bytes();
    let signature = steps.into_iter().chain([statement.as_str()]).try_fold(first_key, |key, text| hmac(&key, text))?;
    url.set_query(Some(&format!("{query}&X-Amz-Signature={}", hex(&signature))));
    Ok(url)
}

fn hmac(key: &[u8], text: &str) -> Result<Vec<u8>> {
    Ok(Signer::new(MessageDigest::sha256(), &*PKey::hmac(key)?)?.sign_oneshot_to_vec(text.as_bytes())?)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

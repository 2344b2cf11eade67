//! Amazon MSK's IAM login. Its token is a presigned URL that the broker, not the client, presents to AWS.

mod credentials;
mod signature;
mod sts;

use std::time::SystemTime;

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use url::Url;

use self::credentials::Credentials;
pub use self::sts::Role;
use super::Token;
use crate::config::Secret;

#[derive(Clone, Debug, PartialEq)]
pub struct Aws {
    pub region: String,
    pub identity: AwsIdentity,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AwsIdentity {
    /// Whatever the environment offers.
    Ambient,
    Profile(Option<String>),
    Role(Role),
}

impl Aws {
    /// The region in an MSK broker's name, such as `b-1.fleet.abc123.c2.kafka.eu-west-1.amazonaws.com`.
    pub fn region_of(host: &str) -> Option<&str> {
        host.split_once(".amazonaws.com")?.0.rsplit_once('.').map(|(_, region)| region)
    }

    pub(super) fn fetch(&self) -> Result<Token> {
        let credentials = match &self.identity {
            AwsIdentity::Ambient => credentials::ambient(&self.region)?,
            AwsIdentity::Profile(name) => credentials::profile(name.as_deref(), &self.region)?,
            AwsIdentity::Role(role) => role.assume(&credentials::ambient(&self.region)?, &self.region)?,
        };
        token(&credentials, &self.region, SystemTime::now())
    }
}

fn token(credentials: &Credentials, region: &str, now: SystemTime) -> Result<Token> {
    let endpoint = Url::parse(&format!("https://kafka.{region}.amazonaws.com/"))?;
    let scope = signature::Scope { service: "kafka-cluster", region, time: now };
    let url = signature::presign(endpoint, &[("Action", "kafka-cluster:Connect")], credentials, &scope)?;
    let value = BASE64_URL_SAFE_NO_PAD.encode(format!("{url}&User-Agent=mqferry%2F{}", env!("CARGO_PKG_VERSION")));
    let expires = credentials.expires.into_iter().fold(now + signature::LIFE, SystemTime::min);
    Ok(Token { value: Secret(value), expires })
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    /// The signature is what botocore's `SigV4QueryAuth` gives for the same request.
    #[test]
    fn a_token_is_signed_as_the_aws_sdk_signs_it() {
        let now = UNIX_EPOCH + Duration::from_secs(1_700_000_000);
        let credentials = Credentials {
            key_id: "AKIDEXAMPLE".into(),
            secret: "made/up+secret".into(),
            session: Some("session/token+with=signs".into()),
            expires: Some(now + Duration::from_secs(60)),
        };
        let token = token(&credentials, "eu-west-1", now).unwrap();
        let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(&token.value.0).unwrap()).unwrap();
        assert!(url.starts_with("https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect&"), "{url}");
        assert!(
            url.contains(
                "&X-Amz-Signature=2d9d13024836bd0221a7cd33b0a848d7e50576b3af6e5dbb705dabcb50d06c50&User-Agent=mqferry"
            ),
            "{url}"
        );
        assert_eq!(Some(token.expires), credentials.expires);
    }

    #[test]
    fn the_region_is_read_from_a_brokers_name() {
        assert_eq!(Aws::region_of("b-1.fleet.abc123.c2.kafka.eu-west-1.amazonaws.com"), Some("eu-west-1"));
        assert_eq!(Aws::region_of("boot-x.c1.kafka-serverless.cn-north-1.amazonaws.com.cn"), Some("cn-north-1"));
        assert_eq!(Aws::region_of("kafka.example"), None);
    }
}

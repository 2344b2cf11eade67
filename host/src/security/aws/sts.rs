//! Takes on an IAM role through the Security Token Service.

use std::time::SystemTime;

use anyhow::{Context, Result};
use url::Url;

use super::credentials::{Credentials, parse_time};
use super::signature::{Scope, presign};
use crate::security::http::{Request, parse_url};
use crate::security::{Tls, read_token, variable};

#[derive(Clone, Debug, PartialEq)]
pub struct Role {
    pub arn: String,
    pub session_name: Option<String>,
    /// Of the token service, if not the cluster's.
    pub region: Option<String>,
    pub external_id: Option<String>,
}

impl Role {
    pub(super) fn assume(&self, source: &Credentials, region: &str) -> Result<Credentials> {
        let region = self.region.as_deref().unwrap_or(region);
        let mut query = self.parameters("AssumeRole");
        query.extend(self.external_id.as_deref().map(|id| ("ExternalId", id)));
        let scope = Scope { service: "sts", region, time: SystemTime::now() };
        self.ask(Request::get(presign(endpoint(region)?, &query, source, &scope)?))
    }

    pub(super) fn assume_with_token(&self, file: &str, region: &str) -> Result<Credentials> {
        let token = read_token(file)?;
        let mut form = self.parameters("AssumeRoleWithWebIdentity");
        form.push(("WebIdentityToken", &token));
        self.ask(Request::post_form(endpoint(region)?, &form))
    }

    fn parameters<'a>(&'a self, action: &'a str) -> Vec<(&'a str, &'a str)> {
        let session = self.session_name.as_deref().unwrap_or("mqferry");
        vec![("Action", action), ("Version", "2011-06-15"), ("RoleArn", &self.arn), ("RoleSessionName", session)]
    }

    fn ask(&self, request: Request) -> Result<Credentials> {
        let answer = request.send(&Tls::default()).and_then(|response| {
            let body = String::from_utf8_lossy(&response.body);
            if !response.status.is_success() {
                return Err(response.refusal(element(&body, "Code").as_deref()));
            }
            let field = |name| element(&body, name).ok_or_else(|| response.unexpected());
            Ok(Credentials {
                key_id: field("AccessKeyId")?,
                secret: field("SecretAccessKey")?,
                session: Some(field("SessionToken")?),
                expires: parse_time(&field("Expiration")?),
            })
        });
        answer.with_context(|| format!("cannot assume the role {}", self.arn))
    }
}

fn endpoint(region: &str) -> Result<Url> {
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let named = variable("AWS_ENDPOINT_URL_STS").or_else(|| variable("AWS_ENDPOINT_URL"));
    parse_url(&named.unwrap_or_else(|| format!("https://sts.{region}.{domain}/"))).context("AWS_ENDPOINT_URL_STS")
}

/// The text of the first element with this name.
fn element(xml: &str, name: &str) -> Option<String> {
    let text = xml.split_once(&format!("<{name}>"))?.1.split('<').next()?;
    Some(quick_xml::escape::unescape(text.trim()).ok()?.into())
}

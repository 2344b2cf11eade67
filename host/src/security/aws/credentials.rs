//! Finds AWS credentials where AWS's own SDKs look for them.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;

use super::Role;
use crate::config::decode_text;
use crate::security::http::{Request, Response, encode, parse_url};
use crate::security::{Tls, read_token, variable};

/// Off EC2, nothing answers at the metadata address.
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_ROLE_CHAIN: usize = 8;

pub struct Credentials {
    pub key_id: String,
    pub secret: String,
    pub session: Option<String>,
    pub expires: Option<SystemTime>,
}

type Profile = HashMap<String, String>;

pub fn ambient(region: &str) -> Result<Credentials> {
    if let Some(keys) = keys(|name| variable(&name.to_uppercase())) {
        return Ok(keys);
    }
    if let (Some(file), Some(arn)) = (variable("AWS_WEB_IDENTITY_TOKEN_FILE"), variable("AWS_ROLE_ARN")) {
        let role = Role { arn, session_name: variable("AWS_ROLE_SESSION_NAME"), region: None, external_id: None };
        return role.assume_with_token(&file, region);
    }
    let default = read_profile("default")?;
    if variable("AWS_PROFILE").is_some()
        || ["aws_access_key_id", "role_arn"].iter().any(|key| default.contains_key(*key))
    {
        return profile(None, region);
    }
    let relative = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").map(|path| format!("http://169.254.170.2{path}"));
    match relative.or_else(|| variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")) {
        Some(url) => container(&url).context("the container's credentials"),
        None => instance().context("there are no AWS keys in the environment or in ~/.aws, and no instance role works"),
    }
}

fn keys(setting: impl Fn(&str) -> Option<String>) -> Option<Credentials> {
    let (key_id, secret) = (setting("aws_access_key_id")?, setting("aws_secret_access_key")?);
    Some(Credentials { key_id, secret, session: setting("aws_session_token"), expires: None })
}

pub fn profile(name: Option<&str>, region: &str) -> Result<Credentials> {
    let name = name.map(String::from).or_else(|| variable("AWS_PROFILE")).unwrap_or_else(|| "default".into());
    follow_profile(&name, region, LONGEST_ROLE_CHAIN)
}

fn follow_profile(name: &str, region: &str, hops_left: usize) -> Result<Credentials> {
    let profile = read_profile(name)?;
    let setting = |key: &str| profile.get(key).cloned();
    let own_keys = || {
        keys(setting).with_context(|| {
            format!(
                "the AWS profile {name:?} is missing or has no keys; single sign-on and credential_process are not read"
            )
        })
    };
    let Some(arn) = setting("role_arn") else { return own_keys() };
    let role =
        Role { arn, session_name: setting("role_session_name"), region: None, external_id: setting("external_id") };
    match (setting("web_identity_token_file"), setting("source_profile")) {
        (Some(file), _) => role.assume_with_token(&file, region),
        (_, Some(source)) if source == name => role.assume(&own_keys()?, region),
        (_, Some(source)) if hops_left > 0 => role.assume(&follow_profile(&source, region, hops_left - 1)?, region),
        _ => bail!("the AWS profile {name:?} needs a source_profile that leads to keys"),
    }
}

/// The profile's settings in both of AWS's files, where `credentials` wins.
fn read_profile(name: &str) -> Result<Profile> {
    let in_config = if name == "default" { name.into() } else { format!("profile {name}") };
    let mut profile = Profile::new();
    for (named, file, section) in
        [("AWS_CONFIG_FILE", "config", &*in_config), ("AWS_SHARED_CREDENTIALS_FILE", "credentials", name)]
    {
        let path = variable(named).map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".aws").join(file)));
        let Some(path) = path else { continue };
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let mut parser = configparser::ini::Ini::new_cs();
        parser.set_inline_comment_symbols(Some(&[]));
        let sections = decode_text(&bytes).and_then(|text| parser.read(text).ok());
        let settings = sections.ok_or_else(|| anyhow!("{} is not an INI file", path.display()))?.remove(section);
        profile.extend(settings.into_iter().flatten().filter_map(|(key, value)| Some((key.to_lowercase(), value?))));
    }
    Ok(profile)
}

/// ECS, and EKS Pod Identity.
fn container(url: &str) -> Result<Credentials> {
    let from_file = variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE").map(|file| read_token(&file)).transpose()?;
    let token = from_file.or_else(|| variable("AWS_CONTAINER_AUTHORIZATION_TOKEN"));
    let request =
        token.into_iter().fold(Request::get(parse_url(url)?), |get, token| get.header("authorization", token));
    temporary(&request.send(&Tls::default())?)
}

/// EC2's instance metadata service, version 2.
fn instance() -> Result<Credentials> {
    if variable("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        bail!("AWS_EC2_METADATA_DISABLED is set");
    }
    let service = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT").unwrap_or_else(|| "http://169.254.169.254".into());
    let url = |path: &str| parse_url(&format!("{}/latest/{path}", service.trim_end_matches('/')));
    let send = |request: Request| request.timeout(METADATA_TIMEOUT).send(&Tls::default());
    let session = send(Request::put(url("api/token")?).header("x-aws-ec2-metadata-token-ttl-seconds", "60"))?;
    let get = |role: &str| {
        let request = Request::get(url(&format!("meta-data/iam/security-credentials/{}", encode(role)))?);
        send(request.header("x-aws-ec2-metadata-token", session.text()?))
    };
    temporary(&get(get("")?.text()?.trim())?)
}

fn temporary(response: &Response) -> Result<Credentials> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        access_key_id: String,
        secret_access_key: String,
        token: Option<String>,
        expiration: Option<String>,
    }
    let Answer { access_key_id: key_id, secret_access_key: secret, token: session, expiration } = response.json()?;
    Ok(Credentials { key_id, secret, session, expires: expiration.as_deref().and_then(parse_time) })
}

pub fn parse_time(text: &str) -> Option<SystemTime> {
    text.parse::<jiff::Timestamp>().ok()?.try_into().ok()
}

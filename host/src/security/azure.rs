//! Microsoft Entra ID, from the variables and services that Azure's own SDKs use.

use anyhow::{Context, Result};

use super::http::{Request, encode, parse_url};
use super::oauth::read_answer;
use super::{Tls, Token, read_token, variable};

/// A token for the Event Hubs namespace at `host`.
pub fn fetch(host: &str) -> Result<Token> {
    let resource = format!("https://{host}");
    if let Some(secret) = variable("AZURE_CLIENT_SECRET") {
        return application(&resource, &[("client_secret", &secret)]);
    }
    if let Some(file) = variable("AZURE_FEDERATED_TOKEN_FILE") {
        let kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
        return application(&resource, &[("client_assertion_type", kind), ("client_assertion", &read_token(&file)?)]);
    }
    managed_identity(&resource)
        .context("neither AZURE_CLIENT_SECRET nor AZURE_FEDERATED_TOKEN_FILE is set, and no managed identity works")
}

fn application(resource: &str, proof: &[(&str, &str)]) -> Result<Token> {
    let required = |name| variable(name).with_context(|| format!("set {name}"));
    let (tenant, client) = (required("AZURE_TENANT_ID")?, required("AZURE_CLIENT_ID")?);
    let authority = variable("AZURE_AUTHORITY_HOST").unwrap_or_else(|| "https://login.microsoftonline.com".into());
    let url = format!("{}/{}/oauth2/v2.0/token", authority.trim_end_matches('/'), encode(&tenant));
    let scope = format!("{resource}/.default");
    let form = [&[("grant_type", "client_credentials"), ("client_id", &client), ("scope", &scope)], proof].concat();
    read_answer(&Request::post_form(parse_url(&url).context("AZURE_AUTHORITY_HOST")?, &form).send(&Tls::default())?)
}

fn managed_identity(resource: &str) -> Result<Token> {
    let (endpoint, version, (header, value)) = match (variable("IDENTITY_ENDPOINT"), variable("IDENTITY_HEADER")) {
        // App Service and Container Apps.
        (Some(endpoint), Some(secret)) => (endpoint, "2019-08-01", ("x-identity-header", secret)),
        _ => {
            let host = variable("AZURE_POD_IDENTITY_AUTHORITY_HOST").unwrap_or_else(|| "http://169.254.169.254".into());
            let endpoint = format!("{}/metadata/identity/oauth2/token", host.trim_end_matches('/'));
            (endpoint, "2018-02-01", ("metadata", "true".into()))
        }
    };
    let mut url = parse_url(&endpoint)?;
    let client = variable("AZURE_CLIENT_ID").map(|id| ("client_id", id));
    url.query_pairs_mut().extend_pairs([("api-version", version), ("resource", resource)]).extend_pairs(client);
    read_answer(&Request::get(url).header(header, value).send(&Tls::default())?)
}

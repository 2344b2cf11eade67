//! Kafka logins with a token, from issuers that follow their vendors' documented protocols.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use super::servers::{Request, Web};
use super::*;

/// The token in a client's OAUTHBEARER message.
fn bearer(message: &str) -> &str {
    message.split('\u{1}').find_map(|field| field.strip_prefix("auth=Bearer ")).unwrap_or_default()
}

fn guarded_by_tokens() -> Guarded {
    Guarded::new(|mechanism, message| mechanism == "OAUTHBEARER" && !bearer(message).is_empty())
}

fn oauth(url: &str, secret: &str, rest: &str) -> String {
    let client = tag("client-id", "bridge") + &tag("client-secret", secret) + &tag("scope", "kafka write");
    tag("oauth", tag("token-endpoint", format!("{url}/token")) + &client + rest)
}

#[test]
fn oauth_tokens_renew_on_idle_clients_and_after_a_failed_attempt() {
    let (up, issued) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU32::new(0)));
    let (is_up, count) = (up.clone(), issued.clone());
    let issuer = Web::serve(move |_| match is_up.load(SeqCst) {
        true => (
            200,
            json!({"access_token": format!("{SECRET}-{}", count.fetch_add(1, SeqCst)), "expires_in": 4}).to_string(),
        ),
        false => (503, format!("down, {SECRET}")),
    });
    let guarded = guarded_by_tokens();
    let bridge = start(guarded.home(&oauth(&issuer.url(), "hunter2:&amp;", "")));
    bridge.wait_for_log(&["cannot get an OAuth token", "503"]);
    up.store(true, SeqCst);
    crosses(&guarded.rig.mqtt, &bridge, "first");

    let request = &issuer.seen()[0];
    assert!(request.line == "POST /token" && request.has("grant_type", "client_credentials"), "{request:?}");
    assert_eq!(request["scope"], "kafka write");
    assert_eq!(request["authorization"], format!("Basic {}", BASE64_STANDARD.encode("bridge:hunter2%3A%26")));

    up.store(false, SeqCst);
    let asked = issuer.seen().len();
    eventually("renewal has failed twice", || issuer.seen().len() > asked + 1);
    let next = format!("{SECRET}-{}", issued.load(SeqCst) + 1);
    up.store(true, SeqCst);
    eventually("the idle bridge shows a later token", || guarded.gate.seen().iter().any(|login| bearer(login) == next));
    crosses(&guarded.rig.mqtt, &bridge, "second");
}

#[test]
fn an_issuer_behind_its_own_ca_that_refuses_the_client_is_explained() {
    let refusal = json!({"error": "invalid_client", "error_description": format!("{SECRET} is wrong")}).to_string();
    let (issuer, guarded) = (Web::serve(move |_| (401, refusal.clone())), guarded_by_tokens());
    let front = TlsFront::to(issuer.port(), guarded.authority.acceptor("127.0.0.1"));
    let url = format!("https://127.0.0.1:{}", front.port());
    check_fails(&guarded.home(&oauth(&url, SECRET, "")), &[], "not trusted");
    assert_eq!(issuer.seen().len(), 0);
    check_fails(
        &guarded.home(&oauth(&url, SECRET, &tag("tls", truststore("ca.pem")))),
        &[],
        "401 Unauthorized (invalid_client)",
    );
}

fn variables<'a>(pairs: &[(&'a str, &str)]) -> Vec<(&'a str, String)> {
    pairs.iter().map(|(name, value)| (*name, (*value).into())).collect()
}

#[test]
fn entra_id_takes_a_secret_a_federated_token_or_a_managed_identity() {
    let azure = Web::serve(|request| {
        let application = request.has("client_id", "app") && request.has("scope", "https://127.0.0.1/.default");
        let managed = request.has("resource", "https://127.0.0.1");
        let way = match request.line.as_str() {
            "POST /plant/oauth2/v2.0/token" if application && request.has("client_secret", SECRET) => "secret",
            "POST /plant/oauth2/v2.0/token" if application && request.has("client_assertion", SECRET) => "federated",
            "GET /identity" if managed && request.has("x-identity-header", SECRET) => "service",
            "GET /metadata/identity/oauth2/token" if managed && request.has("metadata", "true") => "machine",
            _ => return (400, String::new()),
        };
        (200, json!({"access_token": way, "expires_in": "3600"}).to_string())
    });
    let (guarded, url) = (guarded_by_tokens(), azure.url());
    let home = guarded.home("<microsoft-entra-id/>");
    home.put(&home.path("federated"), format!("{SECRET}\n"));
    let app = [("AZURE_AUTHORITY_HOST", url.as_str()), ("AZURE_TENANT_ID", "plant"), ("AZURE_CLIENT_ID", "app")];
    for (way, set) in [
        ("secret", [&app[..], &[("AZURE_CLIENT_SECRET", SECRET)]].concat()),
        ("federated", [&app[..], &[("AZURE_FEDERATED_TOKEN_FILE", "federated")]].concat()),
        ("service", vec![("IDENTITY_ENDPOINT", &format!("{url}/identity")), ("IDENTITY_HEADER", SECRET)]),
        ("machine", vec![("AZURE_POD_IDENTITY_AUTHORITY_HOST", &url)]),
    ] {
        check(&home, &variables(&set)).success();
        assert_eq!(bearer(guarded.gate.seen().last().unwrap()), way);
    }
    check_fails(&home, &[], "AZURE_CLIENT_SECRET");
}

/// Hands out keys whose id tells how they were got.
fn aws(request: &Request) -> (u16, String) {
    let expiry = "2099-01-01T00:00:00Z";
    let as_json =
        |id| json!({"AccessKeyId": id, "SecretAccessKey": SECRET, "Token": SECRET, "Expiration": expiry}).to_string();
    let as_xml = |id: String| {
        let keys = tag("AccessKeyId", id) + &tag("SecretAccessKey", SECRET) + &tag("SessionToken", SECRET);
        tag("Response", tag("Credentials", keys + &tag("Expiration", expiry)))
    };
    let (in_session, for_role) =
        (request.has("x-aws-ec2-metadata-token", "session"), request.has("RoleArn", "arn:role"));
    let body = match request.line.as_str() {
        "PUT /latest/api/token" => "session".into(),
        "GET /latest/meta-data/iam/security-credentials/" if in_session => "node".into(),
        "GET /latest/meta-data/iam/security-credentials/node" if in_session => as_json("INSTANCE"),
        "GET /container" if request.has("authorization", SECRET) => as_json("CONTAINER"),
        "POST /" if for_role && request.has("WebIdentityToken", SECRET) => as_xml("WEB".into()),
        "GET /" if for_role && request.has("Action", "AssumeRole") && request.contains_key("X-Amz-Signature") => {
            as_xml(format!("ROLE-FROM-{}", request["X-Amz-Credential"].split('/').next().unwrap()))
        }
        _ => return (403, tag("Error", tag("Code", "AccessDenied") + &tag("Message", SECRET))),
    };
    (200, body)
}

#[test]
fn aws_iam_signs_with_keys_from_wherever_the_platform_keeps_them() {
    let (guarded, service) = (guarded_by_tokens(), Web::serve(aws));
    let (url, container) = (service.url(), format!("{}/container", service.url()));
    let keys = [("AWS_ACCESS_KEY_ID", "ENVIRONMENT"), ("AWS_SECRET_ACCESS_KEY", SECRET)];
    let profile = |name| tag("credential-profile", tag("profile-name", name));
    let prepare = |login: &str, set: &[(&'static str, &str)]| {
        let home = guarded.home(&tag("aws-credential", login));
        std::fs::create_dir(home.path(".aws")).unwrap();
        home.put(&home.path("token"), SECRET);
        home.put(&home.path(".aws/config"), "[profile chained]\nrole_arn = arn:role\nsource_profile = plant\n");
        let credentials =
            format!("\u{feff}# keys\r\n[plant]\r\naws_access_key_id=PROFILE\r\naws_secret_access_key = {SECRET}");
        home.put(&home.path(".aws/credentials"), credentials);
        (home, variables(&[&[("AWS_REGION", "eu-west-1"), ("AWS_ENDPOINT_URL_STS", &url)], set].concat()))
    };
    for (key_id, login, set) in [
        ("ENVIRONMENT", "", &keys[..]),
        ("WEB", "", &[("AWS_WEB_IDENTITY_TOKEN_FILE", "token"), ("AWS_ROLE_ARN", "arn:role")]),
        ("PROFILE", "", &[("AWS_PROFILE", "plant")]),
        (
            "CONTAINER",
            "",
            &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &container), ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "token")],
        ),
        ("INSTANCE", "", &[("AWS_EC2_METADATA_SERVICE_ENDPOINT", &url)]),
        ("PROFILE", &profile("plant"), &keys),
        ("ROLE-FROM-PROFILE", &profile("chained"), &[]),
        ("ROLE-FROM-ENVIRONMENT", &tag("iam-role", tag("arn", "arn:role")), &keys),
    ] {
        let (home, set) = prepare(login, set);
        check(&home, &set).success();
        let token = BASE64_URL_SAFE_NO_PAD.decode(bearer(guarded.gate.seen().last().unwrap())).unwrap();
        let token = String::from_utf8(token).unwrap();
        assert!(
            token.contains(&format!("X-Amz-Credential={key_id}%2F")) && token.contains("eu-west-1%2Fkafka-cluster"),
            "{token}"
        );
    }
    for (login, set, text) in [
        ("", &[][..], "no AWS keys"),
        (&profile("absent"), &[], "\"absent\" is missing"),
        (&tag("iam-role", tag("arn", "arn:other")), &keys, "403 Forbidden (AccessDenied)"),
    ] {
        let (home, set) = prepare(login, set);
        check_fails(&home, &set, text);
    }
}

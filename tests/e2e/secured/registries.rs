//! Confluent's schema registry.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use super::servers::{Request, Web};
use super::*;

fn schemas(request: &Request) -> (u16, String) {
    let record =
        |name, kind| json!({"type": "record", "name": name, "fields": [{"name": "do", "type": kind}]}).to_string();
    let refers = |name, subject| json!([{"name": name, "subject": subject, "version": 3}]);
    let answer = match request.line.as_str() {
        "GET /schemas/types" => json!(["AVRO"]),
        "GET /schemas/ids/1" => json!({"schema": record("Command", "string")}),
        "GET /schemas/ids/2" => json!({"schema": record("Order", "Verb"), "references": refers("Verb", "a/verb")}),
        "GET /subjects/a%2Fverb/versions/3" => {
            json!({"schema": r#"{"type": "enum", "name": "Verb", "symbols": ["go"]}"#})
        }
        "GET /schemas/ids/3" => {
            json!({"schemaType": "JSON", "schema": r#"{"$ref": "base.json"}"#, "references": refers("base.json", "base")})
        }
        "GET /subjects/base/versions/3" => json!({"schemaType": "JSON", "schema": r#"{"required": ["id"]}"#}),
        "GET /schemas/ids/4" => json!({"schemaType": "PROTOBUF", "schema": "syntax = \"proto3\";"}),
        _ => return (404, json!({"error_code": 40403, "message": "Schema not found"}).to_string()),
    };
    (200, answer.to_string())
}

fn framed(id: u8, body: &[u8]) -> Record {
    Record::new([&[0, 0, 0, 0, id], body].concat())
}

fn config(rig: &Rig, url: &str, rest: &str) -> Config {
    let route =
        Route::down("down", "t", "cmd").with("use-schema-registry", "confluent").with("mqtt-payload", "${//do}");
    let registry = tag("name", "central") + &tag("url", url) + &tag("kafka-topics", tag("kafka-topic", "t")) + rest;
    rig.config(&[route]).with("schema-registries", tag("confluent-schema-registry", registry))
}

#[test]
fn an_outage_is_retried_in_order_and_an_unknown_id_is_dead_lettered() {
    let up = Arc::new(AtomicBool::new(false));
    let is_up = up.clone();
    let registry = Web::serve(move |request| if is_up.load(SeqCst) { schemas(request) } else { (503, String::new()) });
    let rig = Rig::new(&["t"]);
    let (bridge, client) = (Bridge::run(&config(&rig, &registry.url(), "")), rig.subscriber("cmd"));
    rig.kafka.produce("t", [framed(1, b"\x02a"), framed(9, b"\x02b"), framed(1, b"\x02c"), framed(1, b"\x02d")]);
    bridge.wait_for_route("down", |route| route.retried >= 2);
    assert_eq!((client.arrived().len(), bridge.dead_letters().len()), (0, 0));

    up.store(true, SeqCst);
    let asked = registry.seen().len();
    assert_eq!(client.texts(3), ["a", "c", "d"]);
    assert!(bridge.wait_for_dead_letters(1)[0]["reason"].to_string().contains("has no schema 9"));
    assert!(registry.seen().len() <= asked + 3, "a schema is fetched once: {:#?}", registry.seen());
}

#[test]
fn avro_and_json_are_read_with_their_references_and_the_rest_is_dead_lettered() {
    let (registry, closed, rig) = (Web::serve(schemas), Port::reserve(), Rig::new(&["t"]));
    let urls = format!("http://{}, {}/", closed.address(), registry.url());
    let (bridge, client) = (Bridge::run(&config(&rig, &urls, "")), rig.subscriber("cmd"));
    let bad = [framed(3, br#"{"do": "x"}"#), framed(4, b""), framed(1, b"\x7e"), Record::new("{}")];
    rig.kafka.produce("t", bad.into_iter().chain([framed(2, b"\0"), framed(3, br#"{"id": 1, "do": "stop"}"#)]));
    assert_eq!(client.texts(2), ["go", "stop"]);
    let reasons = ["\\\"id\\\" is a required property", "PROTOBUF", "does not fit its Avro schema", "zero byte"];
    for (letter, reason) in bridge.wait_for_dead_letters(4).iter().zip(reasons) {
        assert!(letter["reason"].to_string().contains(reason), "{letter}");
    }
}

#[test]
fn a_registry_is_reached_over_mutual_tls_with_a_password_or_a_token() {
    let logins = ["Basic YnJpZGdlOmh1bnRlcjI=", "Bearer hunter2"];
    let admitted = move |request: &Request| logins.iter().any(|login| request.has("authorization", login));
    let registry = Web::serve(move |request| if admitted(request) { schemas(request) } else { (401, SECRET.into()) });
    let (authority, rig) = (Authority::new(), Rig::new(&["t"]));
    let front = TlsFront::to(registry.port(), authority.mutual_acceptor());
    let home = |login: String| {
        let tls = tag("tls", truststore("ca.pem") + &tag("keystore", tag("path", "client.pem")));
        let home = Home::new(config(
            &rig,
            &format!("https://127.0.0.1:{}", front.port()),
            &(tls + &tag("authentication", login)),
        ));
        home.put(&home.path("ca.pem"), authority.pem());
        home.put(&home.path("client.pem"), authority.issue("bridge").pem_with_key());
        home
    };
    check(&home(tag("plain", user("bridge", SECRET))), &[]).success();
    check_fails(&home(tag("token", "not-hunter2")), &[], "401");

    let (bridge, client) = (start(home(tag("token", SECRET))), rig.subscriber("cmd"));
    bridge.wait_until_ready();
    rig.kafka.produce("t", [framed(1, b"\x02a")]);
    assert_eq!(client.texts(1), ["a"]);
    keeps_secrets(&bridge);
}

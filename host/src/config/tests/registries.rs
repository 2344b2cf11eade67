//! The local schema registry.

use mqferry_plugin_api::testing::{TestPublish, publish, record};

use super::*;

const READING: &str = r#"{"type": "record", "name": "Reading", "namespace": "plant", "fields": [
    {"name": "site", "type": "string"},
    {"name": "celsius", "type": "float"},
    {"name": "note", "type": ["null", "string"], "default": null},
    {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["OK", "HOT"]}},
    {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}},
    {"name": "at", "type": ["null", {"type": "long", "logicalType": "timestamp-millis"}]},
    {"name": "raw", "type": "bytes"},
    {"name": "tags", "type": {"type": "map", "values": {"type": "array", "items": "int"}}},
    {"name": "before", "type": ["null", "State"]}]}"#;

/// Written by Python's fastavro, as is the JSON encoding after it.
const BINARY: &[u8] = b"\x08osloff\xaaA\x02\x04\xc3\xbc\x02\x04\xfb\x1e\x02\x80\xa0\xab\xfe\xf9b\x04\x00\xff\x04\x02a\x04\x02\x04\x00\x02b\x00\x00\x02\x00";
const JSON: &str = r#"{"site": "oslo", "celsius": 21.3, "note": {"string": "\u00fc"}, "state": "HOT", "price": "\u00fb\u001e", "at": {"long": 1700000000000}, "raw": "\u0000\u00ff", "tags": {"a": [1, 2], "b": []}, "before": {"plant.State": "OK"}}"#;
const PLAIN: &str = r#"{"site":"oslo","celsius":21.3,"note":"ü","state":"HOT","price":-12.50,"at":1700000000000,"raw":"AP8=","tags":{"a":[1,2],"b":[]},"before":"OK"}"#;

/// A route that publishes the whole decoded value of the topic `in`.
fn local(kind: &str, schema: &str, rest: &str) -> Folder {
    let entry =
        tag(&format!("{kind}-schema-entry"), format!("{READS_IN}{}{rest}", tag(&format!("{kind}-file"), "s/in")));
    let registry = tag("local-schema-registry", tag("name", "files") + &tag(&format!("{kind}-schema-entries"), entry));
    let route = down(&(tag("use-schema-registry", "local") + &tag("mqtt-payload", "${//}")));
    with(route + &tag("schema-registries", registry)).file("local-schema-registry/s/in", schema)
}

#[test]
fn both_avro_encodings_give_the_same_plain_json() {
    let expected = Ok(vec![publish("in").payload(PLAIN)]);
    assert_eq!(local("avro", READING, "").map(record("in").value(BINARY)), expected);
    let json = local("avro", &format!("\u{feff}{READING}"), &tag("serialization", "json"));
    assert_eq!(json.map(record("in").value(JSON)), expected);
    assert_eq!(json.map(record("in").value(JSON.replace(r#"{"plant.State": "OK"}"#, r#""OK""#))), expected);
}

#[test]
fn avro_that_does_not_decode_is_a_dead_letter() {
    let binary = local("avro", READING, "");
    for cut in 0..BINARY.len() {
        binary.dead_letters(record("in").value(&BINARY[..cut]), "does not fit its Avro schema");
    }
    binary.dead_letters(record("in").value([BINARY, b"x"].concat()), "1 bytes are left over");
    let json = local("avro", READING, &tag("serialization", "json"));
    json.dead_letters(record("in").value(JSON.replace("\"oslo\"", "5")), "field site: expected string");
    json.dead_letters(record("in").value(JSON.replace("HOT", "COLD")), "field state");
    json.dead_letters(record("in").value("{}"), "field site: it is missing");
}

#[test]
fn avro_that_is_endless_or_huge_is_a_dead_letter() {
    let list = r#"{"type": "record", "name": "Link", "fields": [{"name": "next", "type": ["null", "Link"]}]}"#;
    local("avro", list, "").dead_letters(record("in").value(vec![2; 100_000]), "does not fit");
    let nulls = local("avro", r#"{"type": "array", "items": "null"}"#, "");
    nulls.dead_letters(record("in").value([0xfe, 0xff, 0xff, 0xff, 0x07, 0]), "does not fit");
}

#[test]
fn a_tombstone_is_not_decoded() {
    assert_eq!(local("avro", READING, "").map(record("in")), Ok(vec![publish("in").payload("")]));
}

#[test]
fn json_is_checked_against_its_schema_and_those_beside_it() {
    for id in ["", r#""$id": "https://plant.example/in","#] {
        let schema = format!(r#"{{{id} "required": ["n"], "properties": {{"n": {{"$ref": "count.json"}}}}}}"#);
        let folder = local("json", &schema, "");
        folder.refuses("count.json");
        let folder = folder.file("local-schema-registry/s/count.json", r#"{"type": "integer"}"#);
        assert_eq!(folder.valid().files.len(), 3);
        assert_eq!(folder.map(record("in").value(r#"{"n": 1}"#)), Ok(vec![publish("in").payload(r#"{"n": 1}"#)]));
        folder.dead_letters(record("in").value("{}"), "\"n\" is a required property");
        let reason = folder.map::<TestPublish>(record("in").value(r#"{"n": "private"}"#)).unwrap_err().to_string();
        assert!(reason.contains("/n") && !reason.contains("private"), "{reason}");
    }
}

#[test]
fn a_schema_file_that_is_wrong_is_a_config_error() {
    local("avro", r#"{"type": "recrod"}"#, "").refuses("is no Avro schema");
    local("json", r#"{"type": 5}"#, "").refuses("is no JSON schema");
}

#[test]
fn a_route_differs_exactly_when_its_schema_does() {
    let route = |schema| local("avro", schema, "").route();
    assert_eq!(route(READING), route(READING));
    assert_ne!(route(READING), route(r#""string""#));
}

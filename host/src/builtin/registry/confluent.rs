//! Confluent's schema registry. A value starts with a zero byte and its schema's id.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use hyper::StatusCode;
use mqferry_plugin_api::{Error, Result};
use parking_lot::RwLock;
use serde::Deserialize;

use super::{Avro, Encoding, JsonSchema, Schema};
use crate::config::Secret;
use crate::security::http::{Request, Response, encode, parse_url};
use crate::security::{Cache, Tls};

const MOST_CACHED: usize = 1000;
const DEEPEST_REFERENCE: usize = 32;

#[derive(Debug, PartialEq)]
pub struct Confluent {
    pub name: String,
    /// Tried in turn.
    pub urls: Vec<Secret>,
    pub tls: Tls,
    /// The value of the `Authorization` header.
    pub authorization: Option<Secret>,
    /// An id never changes its meaning.
    pub schemas: Cache<RwLock<HashMap<u32, Arc<Schema>>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

impl Confluent {
    pub(super) fn decode<'a>(&self, value: &'a [u8], buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        let Some((&[0, id @ ..], body)) = value.split_first_chunk::<5>() else {
            return Err(Error::permanent("the value does not start with Confluent's zero byte and schema id"));
        };
        self.schema(u32::from_be_bytes(id))?.decode(body, buffer)
    }

    /// Whether it answers and accepts the login.
    pub fn probe(&self) -> anyhow::Result<()> {
        self.get("schemas/types")?.json::<Vec<String>>().map(drop)
    }

    fn schema(&self, id: u32) -> Result<Arc<Schema>> {
        if let Some(schema) = self.schemas.read().get(&id) {
            return Ok(schema.clone());
        }
        let schema = Arc::new(self.fetch(id)?);
        let mut schemas = self.schemas.write();
        if schemas.len() >= MOST_CACHED {
            schemas.clear();
        }
        schemas.insert(id, schema.clone());
        Ok(schema)
    }

    fn fetch(&self, id: u32) -> Result<Schema> {
        let registered = self.look_up(&format!("schemas/ids/{id}"), &format!("schema {id}"))?;
        let mut references = Vec::new();
        self.gather(&registered, DEEPEST_REFERENCE, &mut references)?;
        let schema = match registered.schema_type.as_deref().unwrap_or("AVRO") {
            "AVRO" => {
                let references = references.into_iter().map(|(_, text)| text).collect();
                Avro::new(registered.schema, references).map(|avro| Schema::Avro(avro, Encoding::Binary))
            }
            "JSON" => {
                let referenced = |uri: &str| {
                    let fits = |name: &str| uri == name || uri.ends_with(&format!("/{name}"));
                    let found = references.iter().find(|(name, _)| fits(name.trim_start_matches(['.', '/'])));
                    Ok(found.context("it is not among the schema's references")?.1.clone())
                };
                JsonSchema::new(registered.schema, referenced).map(Schema::Json)
            }
            other => Err(anyhow::anyhow!("it is {other:?}, and mqferry reads Avro and JSON Schema")),
        };
        schema.map_err(|cause| Error::permanent(format_args!("cannot use schema {id} of {:?}: {cause:#}", self.name)))
    }

    /// Adds (name, text) for all that `schema` refers to, each after those that it needs.
    fn gather(&self, schema: &Registered, depth_left: usize, found: &mut Vec<(String, String)>) -> Result<()> {
        for Reference { name, subject, version } in schema.references.iter().flatten() {
            if found.iter().any(|(known, _)| known == name) {
                continue;
            }
            let too_deep =
                || Error::permanent(format_args!("schemas refer to each other over {DEEPEST_REFERENCE} deep"));
            let depth_left = depth_left.checked_sub(1).ok_or_else(too_deep)?;
            // A schema in use may refer to a version that was soft-deleted since.
            let path = format!("subjects/{}/versions/{version}?deleted=true", encode(subject));
            let referenced = self.look_up(&path, &format!("version {version} of {subject:?}"))?;
            self.gather(&referenced, depth_left, found)?;
            found.push((name.clone(), referenced.schema));
        }
        Ok(())
    }

    /// Only "no such schema" is the record's fault. An outage or a refused login is waited out.
    fn look_up(&self, path: &str, what: &str) -> Result<Registered> {
        let name = &self.name;
        match self.get(path) {
            Ok(response) if response.status == StatusCode::NOT_FOUND => {
                Err(Error::permanent(format_args!("the schema registry {name:?} has no {what} (404)")))
            }
            response => response.and_then(|response| response.json()).map_err(|cause| {
                Error::retry(format_args!("cannot get {what} from the schema registry {name:?}: {cause:#}"))
            }),
        }
    }

    fn get(&self, path: &str) -> anyhow::Result<Response> {
        let mut last = Err(anyhow::anyhow!("it has no URL"));
        for url in &self.urls {
            let request = Request::get(parse_url(&format!("{}/{path}", url.0.trim_end_matches('/')))?);
            let request = request.header("accept", "application/vnd.schemaregistry.v1+json, application/json");
            let logins = self.authorization.iter();
            last = logins.fold(request, |request, login| request.header("authorization", &login.0)).send(&self.tls);
            if last.as_ref().is_ok_and(|response| !response.status.is_server_error()) {
                break;
            }
        }
        last
    }
}

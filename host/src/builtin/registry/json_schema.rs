//! JSON Schema.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use jsonschema::{Retrieve, Uri, Validator};
use parking_lot::Mutex;
use serde_json::Value;

use crate::builtin::json::without_bom;

const MOST_REFERENCES: usize = 200;

pub struct JsonSchema {
    /// The schema, then those that it refers to.
    pub texts: Vec<String>,
    validator: Validator,
}

impl JsonSchema {
    /// `referenced` gives the text for a `$ref` to another document, by its relative path or else its whole URI.
    pub fn new(text: String, mut referenced: impl FnMut(&str) -> Result<String>) -> Result<Self> {
        let schema = serde_json::from_str(&text).context("it is not JSON")?;
        let (mut texts, shelf) = (vec![text], Shelf::default());
        while texts.len() <= MOST_REFERENCES {
            let built = jsonschema::options().with_retriever(shelf.clone()).build(&schema);
            let wanted = shelf.wanted.lock().take();
            let Some(uri) = wanted else {
                return built.map(|validator| Self { texts, validator }).map_err(|error| anyhow!("{error}"));
            };
            let name = uri.trim_start_matches("json-schema:///");
            let text = referenced(name).with_context(|| format!("its $ref to {name}"))?;
            let document = serde_json::from_str(&text).with_context(|| format!("{name} is not JSON"))?;
            shelf.documents.lock().insert(uri, document);
            texts.push(text);
        }
        bail!("it refers to more than {MOST_REFERENCES} documents")
    }

    pub fn validate(&self, value: &[u8]) -> Result<()> {
        let document = serde_json::from_slice(without_bom(value)).context("it is not JSON")?;
        // Masked, because reasons are shown over HTTP and payloads are not.
        self.validator
            .validate(&document)
            .map_err(|error| anyhow!("{} (at \"{}\")", error.masked(), error.instance_path()))
    }
}

/// Offers the documents that were fetched so far and notes one that is missing, so that no `$ref` opens a connection.
#[derive(Clone, Default)]
struct Shelf {
    documents: Arc<Mutex<HashMap<String, Value>>>,
    wanted: Arc<Mutex<Option<String>>>,
}

impl Retrieve for Shelf {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, Box<dyn Error + Send + Sync>> {
        self.documents.lock().get(uri.as_str()).cloned().ok_or_else(|| {
            *self.wanted.lock() = Some(uri.as_str().into());
            "not fetched yet".into()
        })
    }
}

//! Turns a record's value into the JSON that `${//path}` reads, by the schema of its topic.

mod avro;
mod confluent;
mod json_schema;

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use mqferry_plugin_api::{Error, Record, Result};

pub use self::avro::{Avro, Encoding};
pub use self::confluent::Confluent;
pub use self::json_schema::JsonSchema;
use super::template::Input;
use crate::config::Topics;

/// For each set of topics its decoder; the first that fits counts. Any other topic is read as plain JSON.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registry(pub Vec<Arc<(Topics, Decoder)>>);

#[derive(Debug, PartialEq)]
pub enum Decoder {
    Local(Schema),
    Confluent(Box<Confluent>),
}

impl Registry {
    pub fn is_remote(&self) -> bool {
        self.0.iter().any(|entry| matches!(entry.1, Decoder::Confluent(_)))
    }

    pub fn decoder(&self, topic: &str) -> Option<&Decoder> {
        self.0.iter().find(|entry| entry.0.contains(topic)).map(|entry| &entry.1)
    }

    /// Decodes `record`, and hands it to `work`.
    #[inline]
    pub(super) fn with_input(&self, record: Record<'_>, work: impl FnOnce(Input<'_>) -> Result<()>) -> Result<()> {
        thread_local!(static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        let decoder = if self.0.is_empty() { None } else { self.decoder(record.topic()) };
        let (Some(decoder), Some(value)) = (decoder, record.value()) else {
            return work(Input { message: record.0, document: record.value() });
        };
        BUFFER.with_borrow_mut(|buffer| {
            let document = match decoder {
                Decoder::Local(schema) => schema.decode(value, buffer)?,
                Decoder::Confluent(registry) => registry.decode(value, buffer)?,
            };
            work(Input { message: record.0, document: Some(document) })
        })
    }
}

pub enum Schema {
    Avro(Avro, Encoding),
    Json(JsonSchema),
}

impl Schema {
    fn decode<'a>(&self, value: &'a [u8], buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        buffer.clear();
        let (what, document) = match self {
            Self::Avro(avro, encoding) => ("Avro", avro.to_json(value, *encoding, buffer).map(|()| &buffer[..])),
            Self::Json(schema) => ("JSON", schema.validate(value).map(|()| value)),
        };
        document.map_err(|cause| Error::permanent(format_args!("the value does not fit its {what} schema: {cause:#}")))
    }

    fn identity(&self) -> (&[String], Option<Encoding>) {
        match self {
            Self::Avro(avro, encoding) => (&avro.texts, Some(*encoding)),
            Self::Json(schema) => (&schema.texts, None),
        }
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity().fmt(f)
    }
}

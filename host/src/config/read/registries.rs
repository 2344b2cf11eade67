//! `<schema-registries>`.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context as _;

use super::route::topics;
use super::security;
use crate::builtin::registry::{Avro, Confluent, Decoder, Encoding, JsonSchema, Registry, Schema};
use crate::config::context::{Context, decode_text};
use crate::config::node::Node;
use crate::config::{KafkaSource, Secret};
use crate::security::http::basic_login;

const FOLDER: &str = "local-schema-registry";

/// Each is `None` if the config has no such registry.
#[derive(Default)]
pub struct Registries {
    local: Option<Registry>,
    confluent: Option<Registry>,
}

impl Registries {
    pub fn read(cx: &Context<'_>, root: &Node) -> Self {
        let mut registries = Self::default();
        for node in root.list("schema-registries") {
            let name = node.string("name").unwrap_or_default();
            if node.name() == "local-schema-registry" {
                let entries = node.list("avro-schema-entries").chain(node.list("json-schema-entries"));
                let entry = |node| Some(Arc::new((topics(cx, node), Decoder::Local(schema(cx, node)?))));
                registries.local = Some(Registry(entries.filter_map(entry).collect()));
            } else {
                let entry = (topics(cx, node), Decoder::Confluent(Box::new(confluent(cx, node, name))));
                registries.confluent.get_or_insert_default().0.push(Arc::new(entry));
            }
        }
        registries
    }

    /// The part of the chosen registry that `route` can come to need, so that an edit of any other leaves it alone.
    pub fn for_route(&self, cx: &Context<'_>, route: &Node, source: &KafkaSource) -> Option<Registry> {
        let choice = route.child("use-schema-registry").filter(|choice| choice.text() != "none")?;
        let element = format!("<{}-schema-registry>", choice.text());
        let Some(registry) = (if choice.text() == "local" { &self.local } else { &self.confluent }) else {
            return cx.refuse(
                choice,
                format!("there is no {element}"),
                "add one to <schema-registries>, or write none",
            );
        };
        for topic in source.topics.iter().filter(|topic| registry.decoder(topic).is_none() && !cx.has_errors()) {
            let message = format!("no {element} covers the topic \"{topic}\", so its records are not decoded");
            cx.warn(choice, message, "add the topic to the registry's <kafka-topics>");
        }
        let mut registry = registry.clone();
        if source.patterns.is_empty() {
            registry.0.retain(|entry| source.topics.iter().any(|topic| entry.0.contains(topic)));
        }
        Some(registry)
    }
}

fn schema(cx: &Context<'_>, entry: &Node) -> Option<Schema> {
    let file = entry.child("avro-file").or_else(|| entry.child("json-file"))?;
    let text = decode_text(&cx.read_named(file, FOLDER)?).context("it is not UTF-8");
    let (what, schema) = if file.name() == "avro-file" {
        let encoding = if entry.word("serialization") == Some("json") { Encoding::Json } else { Encoding::Binary };
        ("Avro", text.and_then(|text| Avro::new(text, Vec::new())).map(|avro| Schema::Avro(avro, encoding)))
    } else {
        let folder = cx.home.join(FOLDER).join(Path::new(file.text()).parent().unwrap_or(Path::new("")));
        // Under an `$id` that is a URL, a reference to a neighbour becomes a URL too.
        let neighbour = |name: &str| {
            let name = if name.contains("://") { name.rsplit('/').next().unwrap_or(name) } else { name };
            decode_text(&cx.read(&folder.join(name))?).context("it is not UTF-8")
        };
        ("JSON", text.and_then(|text| JsonSchema::new(text, neighbour)).map(Schema::Json))
    };
    let refuse =
        |cause| cx.error(file, format!("{} is no {what} schema: {cause:#}", file.shown()), "correct that file");
    schema.map_err(refuse).ok()
}

fn confluent(cx: &Context<'_>, node: &Node, name: String) -> Confluent {
    let authorization = node.list("authentication").find_map(|login| match login.name() {
        "plain" => Some(basic_login(login.word("username")?, login.word("password")?)),
        _ => Some(format!("Bearer {}", login.text().trim())),
    });
    let urls = node.child("url").into_iter().flat_map(|url| url.text().split(',').map(move |text| (url, text.trim())));
    Confluent {
        name,
        urls: urls
            .filter_map(|(url, text)| security::service_url(cx, node, url, text, authorization.is_some()))
            .collect(),
        tls: node.child("tls").map(|tls| security::tls(cx, tls)).unwrap_or_default(),
        authorization: authorization.map(Secret),
        schemas: Default::default(),
    }
}

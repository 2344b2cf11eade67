//! Builds the model from checked elements, and reports what the grammar alone cannot see.

mod brokers;
mod loops;
mod mapping;
mod registries;
mod route;
mod security;

use std::collections::HashMap;

use super::context::Context;
use super::node::Node;
use super::report::{Diagnostic, Severity};
use super::{Config, Exports};

const GIB: u64 = 1 << 30;

pub fn config(cx: &Context<'_>, root: &Node, exports: Option<&Exports<'_>>) -> Config {
    let (clusters, registries) = (brokers::Clusters::read(cx, root), registries::Registries::read(cx, root));
    let routes = route::read_all(cx, root, &clusters, &registries, exports);
    let size = |store| root.child(store).and_then(|store| store.number("max-size-bytes")).unwrap_or(GIB);
    let config = Config {
        mqtt: root.child("mqtt-broker").map(|node| brokers::mqtt(cx, node)).unwrap_or_default(),
        clusters: clusters.all,
        routes,
        spool_max_bytes: size("spool"),
        dead_letters_max_bytes: size("dead-letters"),
    };
    // After an error, readers skip elements that would otherwise count.
    if !cx.has_errors() {
        note_unread(cx, &root.unread());
    }
    config
}

/// No element is ignored in silence: whatever no reader asked for is named.
fn note_unread(cx: &Context<'_>, unread: &[&Node]) {
    let Some(first) = unread.first() else { return };
    let list: Vec<_> = unread.iter().map(|node| format!("<{}> (line {})", node.name(), node.position.line)).collect();
    let message = format!("{} {} no effect here", list.join(", "), if list.len() == 1 { "has" } else { "have" });
    let notice = Diagnostic { severity: Severity::Notice, ..Diagnostic::error(first.position, message, "") };
    cx.diagnostics.borrow_mut().push(notice);
}

/// Each node whose `key` an earlier one has, with that earlier one.
fn repeats<'a>(nodes: impl Iterator<Item = &'a Node>, key: fn(&str) -> String) -> Vec<(&'a Node, &'a Node)> {
    let mut seen = HashMap::new();
    let with_first = nodes.map(|node| (node, *seen.entry(key(node.text())).or_insert(node)));
    with_first.filter(|(node, first)| !std::ptr::eq(*node, *first)).collect()
}

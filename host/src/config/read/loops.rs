//! Refuses routes from Kafka to Kafka that would read their own output, directly or through other routes.

use crate::builtin::Mapping;
use crate::config::context::Context;
use crate::config::node::Node;
use crate::config::{KafkaSource, Route, Sink, Source, Transform};

pub fn refuse(cx: &Context<'_>, routes: &[(&Node, Route)]) {
    let hops: Vec<_> = routes.iter().filter_map(|(node, route)| Hop::new(node, route)).collect();
    for start in &hops {
        let mut reached = vec![false; hops.len()];
        let mut pending: Vec<_> = examples(start.source).into_iter().map(|topic| (start, topic)).collect();
        while let Some((hop, input)) = pending.pop() {
            let Some(output) = hop.mapping.topic_for(&input) else { continue };
            if hop.feeds(start, &output) {
                let through =
                    if hop.route.id == start.route.id { "" } else { &format!(" through route \"{}\"", hop.route.id) };
                let message = format!("route \"{}\" would read its own output{through}, without end", start.route.id);
                cx.error(start.topic, message, "write to a topic that does not lead back to its <kafka-topics>");
                break;
            }
            for (next, reached) in hops.iter().zip(&mut reached) {
                if !*reached && hop.feeds(next, &output) {
                    *reached = true;
                    pending.push((next, output.clone()));
                }
            }
        }
    }
}

struct Hop<'a> {
    route: &'a Route,
    source: &'a KafkaSource,
    mapping: &'a Mapping,
    topic: &'a Node,
}

impl<'a> Hop<'a> {
    fn new(node: &'a Node, route: &'a Route) -> Option<Self> {
        let (Source::Kafka(source), Transform::Mapping(mapping)) = (&route.source, &route.logic.transform) else {
            return None;
        };
        Some(Self { route, source, mapping, topic: node.child("kafka-topic")? })
    }

    fn feeds(&self, next: &Self, topic: &str) -> bool {
        matches!(&self.route.sink, Sink::Kafka(sink) if next.source.reads(&sink.cluster, topic))
    }
}

/// Topics that `source` reads: its names, and for each pattern a name that begins as the pattern does. Where that
/// guess misses a loop, the running route refuses each such record as it comes.
fn examples(source: &KafkaSource) -> Vec<String> {
    let mut examples = source.topics.clone();
    for pattern in &source.patterns {
        let text = pattern.0.as_str().trim_start_matches("^(?:").replace(r"\.", "\0");
        let stem = text.split(|c: char| !c.is_alphanumeric() && !"-_\0".contains(c)).next().unwrap_or_default();
        let guesses = ["a", "1", ".a", ""].map(|end| stem.replace('\0', ".") + end);
        let matching = guesses.iter().find(|guess| pattern.0.is_match(guess));
        // A fixed destination needs no true example.
        examples.push(matching.cloned().unwrap_or_default());
    }
    examples
}

//! A live sample of a route's inputs, with what they became.

use std::time::{Duration, Instant};

use mqferry_plugin_api::Error;
use mqferry_plugin_api::batch::Message;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::message::{fields, input_fields};
use crate::delivery::ports::Tap;
use crate::mqtt::filter::FilterSet;

/// A sample shows this much of a body, and this many outputs, so that making it stays cheap.
const BODY_BYTES: usize = 4096;
const MOST_OUTPUTS: usize = 32;

/// Samples that the reader has not taken. Beyond them, none are made.
const UNREAD: usize = 128;

#[derive(Serialize, Deserialize)]
pub struct Wish {
    pub route: String,
    /// An MQTT filter for the input's topic.
    pub topic: Option<String>,
    /// Samples a second, at most.
    pub rate: u32,
}

pub struct Sampler {
    filter: Option<FilterSet>,
    rate: u32,
    /// When the current second began, and how many samples it has had.
    second: (Instant, u32),
    outputs_are_records: bool,
    samples: mpsc::Sender<Value>,
}

impl Sampler {
    pub fn new(wish: &Wish, outputs_are_records: bool) -> (Self, mpsc::Receiver<Value>) {
        let (samples, receiver) = mpsc::channel(UNREAD);
        let filter = wish.topic.as_deref().map(|filter| FilterSet::from_iter([filter]));
        (Self { filter, rate: wish.rate, second: (Instant::now(), 0), outputs_are_records, samples }, receiver)
    }
}

fn shortened(message: &Message<'_>, fields: impl Fn(&Message<'_>) -> serde_json::Map<String, Value>) -> Value {
    let body = message.body.map(|body| match str::from_utf8(&body[..body.len().min(BODY_BYTES)]) {
        // Text stays text when the cut falls inside a character.
        Err(error) if body.len() > BODY_BYTES && error.error_len().is_none() => &body[..error.valid_up_to()],
        _ => &body[..body.len().min(BODY_BYTES)],
    });
    let mut fields = fields(&Message { body, ..*message });
    fields.insert("payload_bytes".into(), json!(message.body.map(<[u8]>::len)));
    fields.into()
}

impl Tap for Sampler {
    fn is_closed(&self) -> bool {
        self.samples.is_closed()
    }

    fn is_hungry(&mut self, now: Instant) -> bool {
        if now - self.second.0 >= Duration::from_secs(1) {
            self.second = (now, 0);
        }
        self.second.1 < self.rate && self.samples.capacity() > 0
    }

    fn offer(&mut self, input: &Message<'_>, outputs: &mut dyn Iterator<Item = Message<'_>>, error: Option<&Error>) {
        if self.filter.as_ref().is_some_and(|filter| !filter.matches(input.topic)) {
            return;
        }
        self.second.1 += 1;
        let show = |output| shortened(&output, |output| fields(output, self.outputs_are_records));
        let shown: Vec<_> = outputs.take(MOST_OUTPUTS).map(show).collect();
        let _ = self.samples.try_send(json!({
            "input": shortened(input, input_fields),
            "outputs": shown,
            "more_outputs": outputs.count(),
            "error": error.map(Error::to_string),
        }));
    }
}

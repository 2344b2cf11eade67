//! Keeps what the bridge publishes from coming back into Kafka.

use std::io::Write;

use mqferry_plugin_api::batch::Message;

use super::filter::FilterSet;

pub const ORIGIN: &str = "mqferry-origin";

#[derive(Clone, Debug, PartialEq)]
pub struct LoopGuard {
    /// The shared group, else the instance.
    name: String,
    /// The filters of every route that does not accept the bridge's own messages.
    filters: FilterSet,
}

impl LoopGuard {
    pub fn new(name: String, filters: FilterSet) -> Self {
        Self { name, filters }
    }

    pub fn would_return(&self, topic: &[u8]) -> bool {
        self.filters.matches(topic)
    }

    /// The value of [`ORIGIN`]. It is tied to the topic, since a device may copy properties into its reply.
    pub fn mark<'a>(&self, topic: &[u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
        buffer.clear();
        let _ = write!(buffer, "{}:{:08x}", self.name, crc32fast::hash(topic));
        buffer
    }

    pub fn is_own(&self, message: &Message<'_>, buffer: &mut Vec<u8>) -> bool {
        let mut marks = message.pairs.filter(|(name, _)| *name == ORIGIN.as_bytes());
        marks.any(|(_, value)| value == Some(self.mark(message.topic, buffer)))
    }
}

//! The delivery rules: what may be acknowledged, what is retried, and what goes to disk.
//!
//! Nothing here touches a socket, a file or the clock. It is handed the time in a [`Turn`] and reaches the world
//! through the traits in [`ports`], so a test can replay any schedule of faults from a seed.

mod backoff;
mod census;
mod dead_letters;
mod inbox;
mod job;
mod ledger;
mod outbox;
pub mod ports;
mod scheduler;
mod turn;

use std::hash::BuildHasher;

pub use backoff::Backoff;
pub use census::{Census, Reason};
pub use dead_letters::{DeadLetters, Replayed};
pub use inbox::Inbox;
pub use job::{Done, Job};
pub use ledger::{Entry, Ledger, Parcel, Tally};
use mqferry_plugin_api::batch::Message;
pub use outbox::Outbox;
pub use scheduler::{Policy, Scheduler};
pub use turn::Turn;

/// What order is kept within: an MQTT topic or a Kafka partition. One topic's partitions are consecutive numbers.
pub type Lane = u64;

#[inline]
pub fn lane(topic: &[u8], partition: i32) -> Lane {
    foldhash::fast::FixedState::default().hash_one(topic).wrapping_add(partition as u64)
}

#[inline]
pub fn lane_of(message: &Message<'_>) -> Lane {
    lane(message.topic, message.partition.unwrap_or(0))
}

/// Where an input came from, for a log line.
pub fn origin_of(input: &Message<'_>) -> String {
    let topic = String::from_utf8_lossy(input.topic);
    match input.partition {
        Some(partition) => format!("topic {topic:?} partition {partition} offset {}", input.offset),
        None => format!("topic {topic:?}"),
    }
}

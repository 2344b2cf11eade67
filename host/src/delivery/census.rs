//! Counts dead letters by their reason.

use serde::{Deserialize, Serialize};

const MOST_REASONS: usize = 8;
const REASON_BYTES: usize = 300;

/// Reasons that differ only in their numbers count as one, under the first one's text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Census {
    pub count: u64,
    /// The first few reasons only.
    pub reasons: Vec<Reason>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reason {
    pub reason: String,
    pub count: u64,
}

impl Census {
    pub fn add(&mut self, reason: &str) {
        fn words(text: &str) -> impl Iterator<Item = u8> {
            text.bytes().filter(|byte| !byte.is_ascii_digit())
        }
        self.count += 1;
        let reason = &reason[..reason.floor_char_boundary(REASON_BYTES)];
        if let Some(known) = self.reasons.iter_mut().find(|known| words(&known.reason).eq(words(reason))) {
            known.count += 1;
        } else if self.reasons.len() < MOST_REASONS {
            self.reasons.push(Reason { reason: reason.into(), count: 1 });
        }
    }
}

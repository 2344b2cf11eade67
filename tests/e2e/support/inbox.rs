//! What has arrived, and how numbered messages fared.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::wait::poll;

/// Message `n` travels on the MQTT topic or Kafka partition `n % STREAMS`, and order holds within each.
pub const STREAMS: u64 = 4;

/// A record or a publish.
pub trait Received: Clone {
    fn body(&self) -> &[u8];

    /// The first header or user property with this name.
    fn property(&self, name: &str) -> Option<String>;

    fn text(&self) -> String {
        String::from_utf8_lossy(self.body()).into_owned()
    }

    /// The body's first word.
    fn number(&self) -> Option<u64> {
        str::from_utf8(self.body().split(|&byte| byte == b' ').next()?).ok()?.parse().ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    pub lost: u64,
    pub doubled: u64,
    /// First arrived after a later message of its stream.
    pub reordered: u64,
}

impl Tally {
    pub const PERFECT: Self = Self { lost: 0, doubled: 0, reordered: 0 };

    pub fn of(sent: Range<u64>, arrivals: impl IntoIterator<Item = u64>) -> Self {
        let mut tally = Self { lost: sent.end - sent.start, ..Self::PERFECT };
        let (mut seen, mut highest) = (HashSet::new(), [0; STREAMS as usize]);
        for number in arrivals {
            assert!(sent.contains(&number), "{number} arrived, and {sent:?} were expected");
            if !seen.insert(number) {
                tally.doubled += 1;
                continue;
            }
            let highest = &mut highest[(number % STREAMS) as usize];
            tally.lost -= 1;
            tally.reordered += u64::from(number < *highest);
            *highest = number.max(*highest);
        }
        tally
    }

    /// After a crash or a broken connection, delivery is at least once.
    pub fn but_for_repeats(self) -> Self {
        Self { doubled: 0, ..self }
    }
}

/// Filled by another thread, in order of arrival.
#[derive(Clone)]
pub struct Inbox<T>(Arc<Mutex<Vec<T>>>);

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Received> Inbox<T> {
    /// What has arrived so far.
    pub fn arrived(&self) -> MutexGuard<'_, Vec<T>> {
        self.0.lock()
    }

    /// Waits for at least `count`, and returns all.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<T> {
        poll(|| (self.arrived().len() >= count).then_some(()));
        let arrived = self.arrived().clone();
        let last: Vec<_> = arrived.iter().rev().take(10).rev().map(|item| format!("{:.80}", item.text())).collect();
        assert!(arrived.len() >= count, "only {} of {count} arrived, ending in {last:?}", arrived.len());
        arrived
    }

    /// Waits for at least `count`, and returns all bodies.
    #[track_caller]
    pub fn texts(&self, count: usize) -> Vec<String> {
        self.wait_for(count).iter().map(T::text).collect()
    }

    /// Waits for this body.
    #[track_caller]
    pub fn expect(&self, body: &str) -> T {
        self.find(&format!("{body:?} arrives"), |item| item.body() == body.as_bytes())
    }

    /// Waits for this body, and returns all bodies.
    #[track_caller]
    pub fn texts_until(&self, body: &str) -> Vec<String> {
        self.expect(body);
        self.texts(1)
    }

    /// Waits for one that fits, and returns the newest.
    #[track_caller]
    pub fn find(&self, what: &str, fits: impl Fn(&T) -> bool) -> T {
        super::eventually_some(what, || self.arrived().iter().rfind(|item| fits(item)).cloned())
    }

    /// Waits until the numbers below `count` have arrived, or until the deadline.
    pub fn tally(&self, count: u64) -> Tally {
        self.tally_of(0..count)
    }

    pub fn tally_of(&self, sent: Range<u64>) -> Tally {
        let now = || Tally::of(sent.clone(), self.arrived().iter().filter_map(T::number).collect::<Vec<_>>());
        let enough = || self.arrived().len() as u64 >= sent.end - sent.start;
        poll(|| enough().then(now).filter(|tally| tally.lost == 0)).unwrap_or_else(now)
    }
}

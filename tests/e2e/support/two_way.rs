//! Numbered traffic in both directions at once.

use std::ops::Range;

use super::{Client, Reader, Received, Rig, Route, Tally, under_load};

/// MQTT `up/#` goes to the Kafka topic `out`, and the Kafka topic `in` to MQTT `down`.
pub struct TwoWay<'a> {
    rig: &'a Rig,
    publisher: Client,
    pub records: Reader,
    pub publishes: Client,
}

impl<'a> TwoWay<'a> {
    pub const TOPICS: &'static [&'static str] = &["in", "out"];

    /// The routes `up` and `down`, through the fixture.
    pub fn routes() -> [Route; 2] {
        let down = Route::down_through("down", "in", "fixture.Down").setting("topic", "down");
        [Route::up_through("up", "up/#", "fixture.Up"), down]
    }

    /// The same routes with no plugin.
    pub fn mappings() -> [Route; 2] {
        [Route::up("up", "up/#", "out"), Route::down("down", "in", "down")]
    }

    pub fn new(rig: &'a Rig) -> Self {
        Self { rig, publisher: rig.client(), records: rig.kafka.reader("out"), publishes: rig.subscriber("down") }
    }

    pub fn send(&self, numbers: Range<u64>) {
        self.publisher.publish_numbers("up", numbers.clone());
        self.rig.kafka.produce_numbers("in", numbers);
    }

    /// See [`under_load`].
    pub fn during(&self, meanwhile: impl FnOnce()) -> u64 {
        under_load(|numbers| self.send(numbers), meanwhile)
    }

    /// Up, then down.
    pub fn tally(&self, count: u64) -> [Tally; 2] {
        [self.records.tally(count), self.publishes.tally(count)]
    }

    /// Waits until more has arrived in both directions.
    #[track_caller]
    pub fn wait_for_more(&self) {
        let (records, publishes) = (self.records.arrived().len(), self.publishes.arrived().len());
        self.records.wait_for(records + 1);
        self.publishes.wait_for(publishes + 1);
    }

    /// Waits until this build of the fixture has served both directions.
    #[track_caller]
    pub fn wait_for_build(&self, build: &str) {
        let what = format!("the build {build} is in service");
        self.records.find(&what, |record| record.property("build").as_deref() == Some(build));
        self.publishes.find(&what, |publish| publish.property("build").as_deref() == Some(build));
    }
}

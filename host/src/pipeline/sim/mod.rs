//! The real pipeline under random schedules of acknowledgements, outages, rebalances, swaps and crashes.

mod world;

use std::task::Waker;
use std::time::{Duration, Instant};

use self::world::*;
use super::{Memory, Pipeline};
use crate::delivery::ports::{Source, Stop};
use crate::delivery::{DeadLetters, Inbox, Policy, Turn};

const MEMORY: Memory = Memory { flowing: 6000, holding: 12_000 };

/// What one more batch and the outputs of all that is taken in can add to the bound.
const MOST_BYTES: usize = 4 * MEMORY.holding;

struct Run {
    world: Shared,
    from_kafka: bool,
    spool_bytes: u64,
    concurrency: usize,
    now: Instant,
}

impl Run {
    fn start(&self) -> Pipeline {
        let drive = |disk| Box::new(Drive { world: self.world.clone(), disk, staged: Vec::new() });
        let source: Box<dyn Source> = match self.from_kafka {
            true => Box::new(Member::new(self.world.clone())),
            false => Box::new(Inbox::new(Session::new(self.world.clone()), drive(0), self.spool_bytes, MEMORY.flowing)),
        };
        let (world, (unanswered, recalled)) = (self.world.clone(), Default::default());
        let sink = Box::new(Destination { world, queues_by_lane: self.from_kafka, unanswered, recalled });
        let policy = Policy { retry_by_default: self.from_kafka, max_age: None, concurrency: self.concurrency };
        let mut pipeline =
            Pipeline::new(source, sink, DeadLetters::new(drive(1), Default::default(), u64::MAX), policy, MEMORY);
        self.swap(&mut pipeline);
        pipeline
    }

    fn swap(&self, pipeline: &mut Pipeline) {
        self.world.borrow_mut().transformer_hangs = false;
        pipeline.swap(Some(Box::new(Workers { world: self.world.clone(), jobs: Vec::new() })));
    }

    fn turn(&mut self, pipeline: &mut Pipeline) {
        self.now += Duration::from_millis(self.world.borrow_mut().dice.u64(..40));
        pipeline.turn(&mut Turn::new(self.now, 0, Waker::noop()));
        assert!(pipeline.ledger.bytes() <= MOST_BYTES, "{} bytes are held", pipeline.ledger.bytes());
        if pipeline.is_closed() {
            self.world.borrow_mut().is_exact &= pipeline.ledger.is_empty();
            *pipeline = self.start();
        }
    }

    fn inject_fault(&self, pipeline: &mut Pipeline, allow_duplicates: bool) {
        let fault = self.world.borrow_mut().dice.u8(..if allow_duplicates { 14 } else { 11 });
        match fault {
            0 | 1 => return self.swap(pipeline),
            2 => return pipeline.swap(None),
            3 | 4 => return pipeline.set_enabled(fault == 3, self.now),
            5 => return pipeline.stop(Stop::Reload, self.now),
            11 => *pipeline = self.start(),
            _ => {}
        }
        let mut world = self.world.borrow_mut();
        match fault {
            6 | 7 => world.destination_is_down ^= true,
            8 => world.destination_is_busy ^= true,
            9 => world.disk_is_full ^= true,
            10 => world.transformer_hangs = true,
            12 => world.cut_source = true,
            13 => world.cut_sink = true,
            _ => {}
        }
        world.is_exact &= fault < 11;
    }
}

fn simulate(seed: u64) {
    let mut dice = fastrand::Rng::with_seed(seed);
    let fate = |dice: &mut fastrand::Rng| match dice.u8(..30) {
        0 => Fate::TransformerRefuses,
        1 => Fate::DestinationRefuses,
        2 => Fate::Flaky(dice.u8(1..4)),
        roll @ 3..=5 => Fate::Outputs(roll - 3),
        _ => Fate::Outputs(1),
    };
    let messages: Vec<_> = (0..dice.usize(20..120)).map(|_| (dice.usize(..LANES), fate(&mut dice))).collect();
    let (count, window) = (messages.len(), [3, 20, 1000][dice.usize(..3)]);
    let acknowledged = vec![false; count];
    let world = World { dice: dice.fork(), messages, acknowledged, window, is_exact: true, ..World::default() };
    let mut run = Run {
        world: Shared::new(world.into()),
        from_kafka: dice.bool(),
        spool_bytes: [0, 1500, u64::MAX][dice.usize(..3)],
        concurrency: dice.usize(1..4),
        now: Instant::now(),
    };
    let (mut pipeline, allow_duplicates) = (run.start(), dice.bool());
    for _ in 0..dice.usize(..200) {
        if dice.u8(..8) == 0 {
            run.inject_fault(&mut pipeline, allow_duplicates);
        }
        run.turn(&mut pipeline);
    }

    {
        let mut world = run.world.borrow_mut();
        (world.destination_is_down, world.destination_is_busy, world.disk_is_full) = (false, false, false);
    }
    run.swap(&mut pipeline);
    pipeline.set_enabled(true, run.now);
    for turns in 0.. {
        assert!(turns < 20_000, "the route makes no progress: {:?}", pipeline.health());
        run.turn(&mut pipeline);
        let world = run.world.borrow();
        if pipeline.ledger.bytes() == 0 && world.holds(0).is_empty() && !world.acknowledged.contains(&false) {
            break;
        }
    }

    let world = run.world.borrow();
    assert_eq!((0..count).find(|id| !world.is_done(*id)), None, "a message is lost");
    assert_eq!(world.holds(1).iter().find(|id| !world.is_doomed(**id)), None, "a good message is a dead letter");
    let arrivals = first_arrivals(&world.stored);
    for lane in 0..LANES {
        assert!(
            arrivals.iter().filter(|(id, _)| world.messages[*id].0 == lane).is_sorted(),
            "lane {lane} is out of order"
        );
    }
    assert!(!world.is_exact || arrivals.len() == world.stored.len(), "a message is doubled for no reason");
}

#[test]
fn no_schedule_of_faults_loses_or_reorders_a_message_or_breaks_the_memory_bound() {
    let seeds = std::env::var("MQFERRY_SIM_SEEDS").map_or(4000, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        assert!(std::panic::catch_unwind(|| simulate(seed)).is_ok(), "seed {seed} fails");
    }
}

#[test]
fn a_computed_topic_that_stays_missing_is_dead_lettered_after_the_grace_and_a_fixed_one_never() {
    use crate::delivery::Parcel;
    use crate::delivery::ports::{Health, Sink, Verdict};

    struct Missing;
    impl Sink for Missing {
        fn queue_of(&self, _: &Parcel) -> u64 {
            0
        }
        fn send(&mut self, parcel: Parcel, _: &mut Turn) -> Option<(Parcel, Verdict)> {
            Some((parcel, Verdict::Unavailable("missing".into())))
        }
        fn poll(&mut self, _: &mut Turn, _: &mut Vec<(Parcel, Verdict)>) {}
        fn recall(&mut self) {}
        fn report(&self, _: &mut Health) {}
    }

    for computed in [true, false] {
        let (messages, acknowledged) = (vec![(0, Fate::Outputs(1)); 5], vec![false; 5]);
        let world = Shared::new(World { messages, acknowledged, window: 20, ..World::default() }.into());
        let mut run = Run { world, from_kafka: false, spool_bytes: u64::MAX, concurrency: 1, now: Instant::now() };
        let (mut pipeline, start) = (run.start(), run.now);
        pipeline.sink = Box::new(Missing);
        for (seconds, dead_letters) in [(115, 0), (130, if computed { 5 } else { 0 })] {
            while run.now < start + Duration::from_secs(seconds) {
                run.turn(&mut pipeline);
                pipeline.outbox.computes_topics = computed;
            }
            assert_eq!(run.world.borrow().holds(1).len(), dead_letters);
        }
    }
}

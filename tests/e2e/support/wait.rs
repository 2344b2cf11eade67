//! Waiting on conditions.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Asks until there is an answer, or gives up at the deadline.
pub fn poll<T>(mut ask: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let answer = ask();
        if answer.is_some() || start.elapsed() > DEADLINE {
            return answer;
        }
        sleep((start.elapsed() / 8).clamp(Duration::from_millis(5), Duration::from_millis(200)));
    }
}

#[track_caller]
pub fn eventually_some<T>(what: &str, ask: impl FnMut() -> Option<T>) -> T {
    let Some(answer) = poll(ask) else { panic!("waited {DEADLINE:?} in vain until {what}") };
    answer
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    eventually_some(what, || holds().then_some(()));
}

/// For what must not happen. A slow machine can only make this pass.
#[track_caller]
pub fn holds_for(seconds: f64, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while start.elapsed().as_secs_f64() < seconds {
        sleep(Duration::from_millis(100));
        assert!(holds(), "after {:?} it no longer holds that {what}", start.elapsed());
    }
}

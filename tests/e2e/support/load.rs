//! Traffic that flows while a test does something else.

use std::ops::Range;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

/// Sends numbered messages, from 0, before, during and after `meanwhile`. Returns how many.
pub fn under_load(send: impl Fn(Range<u64>) + Sync, meanwhile: impl FnOnce()) -> u64 {
    const BURST: u64 = 12;
    send(0..BURST);
    let send = &send;
    let sent = std::thread::scope(|scope| {
        let (running, stopped) = channel::<()>();
        let sender = scope.spawn(move || {
            let mut sent = BURST;
            while stopped.recv_timeout(Duration::from_millis(5)) == Err(RecvTimeoutError::Timeout) {
                send(sent..sent + BURST);
                sent += BURST;
            }
            sent
        });
        meanwhile();
        drop(running);
        sender.join().unwrap()
    });
    send(sent..sent + BURST);
    sent + BURST
}

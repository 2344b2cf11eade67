//! Frees the delivered messages that one which waits would pin in the spool, and that a restart would send again.
//!
//! The spool is freed from its start only. So what is unfinished is written anew at its end, with any backlog behind
//! it, and all before that is released. A crash in between costs duplicates.

use std::io;
use std::time::Duration;

use super::{Inbox, Spooled};
use crate::delivery::ports::Feed;
use crate::delivery::{Ledger, Turn};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// A route that closes copies a backlog of up to this size. Beyond it, repeating some messages is the lesser harm.
const LARGEST_COPY: u64 = 32 << 20;

impl<F: Feed> Inbox<F> {
    pub(super) fn compact_if_worthwhile(&mut self, ledger: &Ledger, turn: &mut Turn) {
        let Some(oldest) = self.spooled.values().next() else { return };
        let backlog = self.store.end() - self.backlog_start;
        let since = self.looked_at.map_or(oldest.handed_at, |looked_at| looked_at.max(oldest.handed_at));
        let is_due =
            if self.is_closed { backlog <= LARGEST_COPY } else { turn.reached(since + LOOK_EVERY) && backlog == 0 };
        if !is_due {
            return;
        }
        self.looked_at = Some(turn.now);
        turn.wake_at(turn.now + LOOK_EVERY);
        let unfinished_bytes = |(ticket, spooled): (&_, &Spooled)| {
            (spooled.end - spooled.start) * ledger.unfinished(*ticket).count() as u64 / spooled.stored.max(1) as u64
        };
        let needed: u64 = self.spooled.iter().map(unfinished_bytes).sum();
        let needless = (self.backlog_start - self.store.start()).saturating_sub(needed);
        if needless > if self.is_closed { 0 } else { needed }
            && let Err(error) = self.compact(ledger)
        {
            tracing::warn!("cannot compact the spool, so a restart repeats messages: {error}");
        }
    }

    fn compact(&mut self, ledger: &Ledger) -> io::Result<()> {
        let (mut backlog, mut next, old_end) = (Vec::new(), self.backlog_start, self.store.end());
        while next < old_end {
            let (batch, rest) = self.store.read(next, old_end)?;
            backlog.push(batch);
            next = rest;
        }
        let mut moved = self.spooled.clone();
        for (ticket, spooled) in &mut moved {
            spooled.start = self.store.end();
            spooled.stored = ledger.unfinished(*ticket).map(|message| self.store.stage(&message, None)).count();
            spooled.end = self.store.end();
        }
        let backlog_start = self.store.end();
        for batch in backlog {
            batch.iter().for_each(|message| self.store.stage(&message, None));
        }
        self.store.commit()?;
        (self.spooled, self.backlog_start) = (moved, backlog_start);
        self.release();
        Ok(())
    }
}

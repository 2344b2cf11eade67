//! Looks at files when they may have changed.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use notify::{RecursiveMode, Watcher};

/// A writer counts as done after this much quiet.
pub const QUIET: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// Events miss some changes, such as those behind a symlink or on a network file system.
const LOOK_ANYWAY: Duration = Duration::from_millis(500);

/// Asks for a look. `true` means even at what seems unchanged.
#[derive(Clone)]
pub struct Nudge(Sender<bool>);

impl Nudge {
    pub fn new() -> (Self, Receiver<bool>) {
        let (sender, receiver) = mpsc::channel();
        (Self(sender), receiver)
    }

    pub fn send(&self, force: bool) {
        let _ = self.0.send(force);
    }
}

/// Calls `look` at once, and again after changes in the folders that it returns, until it returns `None`.
pub fn spawn(
    (nudge, nudges): (Nudge, Receiver<bool>),
    mut look: impl FnMut(bool) -> Option<BTreeSet<PathBuf>> + Send + 'static,
) -> std::io::Result<()> {
    // Our own reads cause access events.
    let on_event = move |event: notify::Result<notify::Event>| {
        if !event.is_ok_and(|event| event.kind.is_access()) {
            nudge.send(false);
        }
    };
    let mut watcher = notify::recommended_watcher(on_event)
        .inspect_err(|error| tracing::warn!("changes to files are noticed by polling alone: {error}"))
        .ok();
    let watch = move || {
        let (mut watched, mut force) = (BTreeSet::new(), false);
        while let Some(folders) = look(force) {
            if let Some(watcher) = &mut watcher {
                watched
                    .extract_if(.., |folder| !folders.contains(folder))
                    .for_each(|folder: PathBuf| _ = watcher.unwatch(&folder));
                let new: Vec<_> = folders.difference(&watched).cloned().collect();
                watched.extend(
                    new.into_iter().filter(|folder| watcher.watch(folder, RecursiveMode::NonRecursive).is_ok()),
                );
            }
            force = wait(&nudges);
        }
    };
    std::thread::Builder::new().name("watch".into()).spawn(watch).map(drop)
}

fn wait(nudges: &Receiver<bool>) -> bool {
    let (started, mut patience) = (Instant::now(), LOOK_ANYWAY);
    loop {
        match nudges.recv_timeout(patience) {
            Ok(false) if started.elapsed() < LOOK_ANYWAY + LONGEST_WAIT => patience = QUIET,
            Ok(force) => return force,
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => return false,
        }
    }
}

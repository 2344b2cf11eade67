//! Turns changes of the config, the toggle and the plugin folder into events.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::watch::{self, Nudge};
use super::{Event, Handle, toggle};
use crate::config;
use crate::home::Home;
use crate::loader::Catalog;

/// Differs whenever one of the files may have changed.
pub fn fingerprint(files: &[PathBuf]) -> Vec<Option<[i64; 4]>> {
    let of = |file: &PathBuf| {
        file.metadata().ok().map(|it| [it.ino() as i64, it.size() as i64, it.ctime(), it.ctime_nsec()])
    };
    files.iter().map(of).collect()
}

/// `files` are those that the running config was read from.
pub fn watch_config(home: Home, mut files: Vec<PathBuf>, bridge: Handle) -> io::Result<Nudge> {
    let (nudge, nudges) = Nudge::new();
    let (mut seen, mut was_enabled) = (Vec::new(), None);
    watch::spawn((nudge.clone(), nudges), move |force| {
        let is_enabled = toggle::is_enabled(&home);
        if was_enabled.replace(is_enabled) != Some(is_enabled) {
            bridge.send(Event::Toggled)?;
        }
        let look = |files: &[PathBuf]| fingerprint(&[files, &[home.config_file()]].concat());
        let now = look(&files);
        if force || now != seen {
            std::thread::sleep(watch::QUIET / 2);
            let loaded = config::load(&home);
            // If a writer was at work, its next event brings us back.
            if look(&files) == now {
                files.clone_from(loaded.as_ref().map_or_else(|report| &report.files, |loaded| &loaded.files));
                seen = now;
                bridge.send(Event::Config(loaded, force))?;
            }
        }
        let parents = files.iter().filter_map(|file| file.parent()).map(Path::to_owned);
        Some(parents.chain([home.root.clone()]).collect())
    })?;
    Ok(nudge)
}

pub fn watch_plugins(home: &Home, bridge: Handle) -> io::Result<(Arc<Mutex<Catalog>>, Nudge)> {
    let ((nudge, nudges), folder) = (Nudge::new(), home.customizations());
    let wake = nudge.clone();
    let catalog = Catalog::new(folder.clone(), home.data().join("loaded")).waking(move || wake.send(false));
    let (catalog, mut seen) = (Arc::new(Mutex::new(catalog)), None);
    let shared = catalog.clone();
    watch::spawn((nudge.clone(), nudges), move |force| {
        let mut catalog = shared.lock();
        catalog.rescan(force);
        let now = Some((Vec::from_iter(catalog.plugins().map(|plugin| plugin.load)), catalog.problems()));
        drop(catalog);
        if force || now != seen {
            seen = now;
            bridge.send(Event::Plugins { reloaded: force })?;
        }
        Some(BTreeSet::from([folder.clone()]))
    })?;
    Ok((catalog, nudge))
}

//! What mqferry keeps on disk: the spool and the dead letters on one kind of log, and small state files.

mod log;
mod record;
mod segment;
pub mod state;

use std::path::{Path, PathBuf};

pub use log::Log;

use crate::delivery::ports::Store;

/// The version of every stored format.
pub const FORMAT_VERSION: u32 = 1;

/// One route's part of the data folder.
#[derive(Clone, Debug)]
pub struct RouteFolder(PathBuf);

impl RouteFolder {
    pub fn new(data: &Path, route: &str) -> Self {
        Self(data.join("routes").join(route))
    }

    /// The ids of the routes that have ever stored anything, sorted.
    pub fn ids(data: &Path) -> Vec<String> {
        let entries = std::fs::read_dir(data.join("routes")).into_iter().flatten().flatten();
        let mut ids: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        ids.sort();
        ids
    }

    pub fn spool(&self) -> PathBuf {
        self.0.join("spool")
    }

    pub fn dead_letters(&self) -> PathBuf {
        self.0.join("dead-letters")
    }

    /// For a route that does not run. Answers how many they were.
    pub fn purge_dead_letters(&self) -> std::io::Result<u64> {
        let mut letters = Log::open(&self.dead_letters())?;
        let count = letters.census()?.count;
        letters.release(letters.end());
        Ok(count)
    }

    pub fn session(&self) -> PathBuf {
        self.0.join("session.json")
    }

    pub fn positions(&self) -> PathBuf {
        self.0.join("positions.json")
    }
}

/// Makes a folder and its parents so that they survive a power cut.
fn create_folder(folder: &Path) -> std::io::Result<()> {
    if let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) {
        create_folder(parent)?;
        std::fs::create_dir_all(folder)?;
        std::fs::File::open(parent)?.sync_all()?;
    }
    Ok(())
}

fn refuse_newer(version: u32, file: &Path) -> std::io::Result<()> {
    if version <= FORMAT_VERSION {
        return Ok(());
    }
    Err(std::io::Error::other(format!(
        "{} has format version {version}, and this mqferry reads up to {FORMAT_VERSION}; it is left untouched: run the \
         newer mqferry that wrote it",
        file.display()
    )))
}

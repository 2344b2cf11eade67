//! One file's way from the folder into this process.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use tempfile::NamedTempFile;

use super::{Plugin, Refusal, inspect, library, probe};

const COPY_PREFIX: &str = "mqferry-plugin-";
const MAX_BYTES: u64 = 2 << 30;

/// Where candidates are copied to, and the program that tries them.
#[derive(Clone)]
pub struct Workbench {
    pub copies: PathBuf,
    pub prober: PathBuf,
}

/// A private copy that has loaded in a child process. Its name goes when it is dropped; a mapping stays valid.
pub struct Candidate {
    copy: NamedTempFile,
    digest: u64,
}

impl Workbench {
    /// Copies and checks `file`. It is `None` if the content has the digest `loaded`.
    pub fn check(&self, file: &Path, loaded: Option<u64>) -> Result<Option<Candidate>, Refusal> {
        let unreadable = |error| Refusal::passing(format!("it cannot be read ({error})"), "let mqferry's user read it");
        let source = File::open(file).map_err(unreadable)?;
        if source.metadata().map_err(unreadable)?.len() > MAX_BYTES {
            return Err(Refusal::new("it is larger than 2 GiB", "build it with --release, or strip it"));
        }
        let (copy, size, digest) = self.copy(source).map_err(|error| {
            let cause = format!("it cannot be copied to {} ({error})", self.copies.display());
            Refusal::passing(cause, "make that folder writable and leave room in it")
        })?;
        if loaded == Some(digest) {
            return Ok(None);
        }
        inspect::check(copy.as_file(), size)?;
        probe::ask(&self.prober, copy.path())?;
        Ok(Some(Candidate { copy, digest }))
    }

    fn copy(&self, source: File) -> io::Result<(NamedTempFile, u64, u64)> {
        fs::create_dir_all(&self.copies)?;
        // The system's loader hands back the old library for a name that it has seen.
        let mut copy = tempfile::Builder::new().prefix(COPY_PREFIX).rand_bytes(16).tempfile_in(&self.copies)?;
        let (mut source, mut checksum, mut size) =
            (BufReader::with_capacity(64 << 10, source), crc32fast::Hasher::new(), 0);
        while let chunk @ [_, ..] = source.fill_buf()? {
            io::Write::write_all(&mut copy, chunk)?;
            checksum.update(chunk);
            let len = chunk.len();
            source.consume(len);
            size += len as u64;
        }
        Ok((copy, size, size << 32 | u64::from(checksum.finalize())))
    }

    /// Removes the copies that a killed process left behind.
    pub fn sweep(&self) {
        let entries = fs::read_dir(&self.copies).into_iter().flatten().flatten();
        for stale in entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(COPY_PREFIX.as_bytes())) {
            let _ = fs::remove_file(stale.path());
        }
    }
}

impl Candidate {
    /// Loads the copy of `file` into this process.
    pub fn load(self, file: &Path) -> Result<Vec<Plugin>, Refusal> {
        static LOADS: AtomicU64 = AtomicU64::new(1);
        let library::Contents { version, exports } = library::open(self.copy.path())?;
        let (digest, load) = (self.digest, LOADS.fetch_add(1, Ordering::Relaxed));
        let plugin = |export| Plugin { export, file: file.into(), version: version.clone(), digest, load };
        Ok(exports.into_iter().map(plugin).collect())
    }
}

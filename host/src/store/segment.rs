//! One file of a log: a header, then records. Its name is the position of its first record.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use mqferry_plugin_api::batch::Message;

use super::record::{self, Decoded};
use super::{FORMAT_VERSION, create_folder, refuse_newer};
use crate::delivery::ports::{Failure, Position};

/// Followed by the format version as a little-endian `u32`, which stays below 256.
const MAGIC: &[u8; 8] = b"mqferry\0";
const HEADER_BYTES: u64 = 12;
const READ_BYTES: usize = 256 << 10;

pub struct Segment {
    pub path: PathBuf,
    pub start: Position,
    pub end: Position,
}

impl Segment {
    /// The segment that a file is, if its name is one's.
    pub fn inspect(path: PathBuf) -> io::Result<Option<Self>> {
        let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".log"));
        let Some(start) = name.and_then(|name| name.parse::<Position>().ok()) else { return Ok(None) };
        let (file, mut header) = (File::open(&path)?, Vec::new());
        (&file).take(HEADER_BYTES).read_to_end(&mut header)?;
        match header.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk) {
            Some(&[version, 0, 0, 0]) => refuse_newer(version.into(), &path)?,
            None if header.is_empty() => {}
            _ => tracing::error!("the header of {} is damaged; its records are read all the same", path.display()),
        }
        let end = start + file.metadata()?.len().saturating_sub(HEADER_BYTES);
        Ok(Some(Self { path, start, end }))
    }

    pub fn create(folder: &Path, start: Position) -> io::Result<(Self, File)> {
        create_folder(folder)?;
        let path = folder.join(format!("{start:020}.log"));
        let mut file = File::create(&path)?;
        file.write_all(&[&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat())?;
        File::open(folder)?.sync_all()?;
        Ok((Self { path, start, end: start }, file))
    }

    pub fn append(&mut self, file: &File, records: &[u8]) -> io::Result<()> {
        let offset = self.offset(self.end);
        file.write_all_at(records, offset).and_then(|()| file.sync_data()).inspect_err(|_| {
            // If this fails too, the leftovers are at worst duplicates after a restart.
            let _ = file.set_len(offset);
        })?;
        self.end += records.len() as u64;
        Ok(())
    }

    fn offset(&self, position: Position) -> u64 {
        HEADER_BYTES + position - self.start
    }

    /// Visits the records in one buffer's worth of a range, skipping and reporting damage. Returns where it stopped.
    pub fn read(
        &self,
        from: Position,
        until: Position,
        buffer: &mut Vec<u8>,
        visit: &mut dyn FnMut(&Message<'_>, Option<Failure<'_>>),
    ) -> io::Result<Position> {
        let (file, until) = (File::open(&self.path)?, until.min(self.end));
        // The file may have been cut since it was inspected.
        let present = until.min(self.start + file.metadata()?.len().saturating_sub(HEADER_BYTES));
        let (mut position, mut wanted, mut damaged) = (from, READ_BYTES, 0);
        while position == from {
            buffer.resize(wanted.min(present.saturating_sub(from) as usize), 0);
            file.read_exact_at(buffer, self.offset(from))?;
            while position < until {
                match record::decode(&buffer[(position - from) as usize..], position) {
                    Decoded::Whole(message, failure, size) => {
                        visit(&message, failure);
                        position += size as u64;
                    }
                    Decoded::Damaged => (position, damaged) = (position + 1, damaged + 1),
                    Decoded::Needs(size) if position + size as u64 > present => {
                        (position, damaged) = (until, damaged + until - position);
                    }
                    Decoded::Needs(size) => {
                        wanted = size;
                        break;
                    }
                }
            }
        }
        buffer.truncate(READ_BYTES);
        buffer.shrink_to(READ_BYTES);
        if damaged > 0 {
            tracing::error!(
                "{} is damaged: {damaged} bytes before byte {} are no whole record and are skipped. After a crash these \
                 were never acknowledged; otherwise the messages in them are lost",
                self.path.display(),
                self.offset(position),
            );
        }
        Ok(position)
    }

    pub fn delete(self) {
        if let Err(error) = fs::remove_file(&self.path) {
            tracing::warn!("cannot delete {}: {error}", self.path.display());
        }
    }
}

//! A durable queue in a folder of segments. It makes no file until the first commit.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use mqferry_plugin_api::batch::{Batch, Message};

use super::record;
use super::segment::Segment;
use crate::delivery::Census;
use crate::delivery::ports::{Failure, Position, Store};

const SEGMENT_BYTES: u64 = 16 << 20;
const KEPT_BUFFER_BYTES: usize = 1 << 20;

/// Holds the position before which all is freed, and its complement as a check. It is not synced: an old or damaged
/// cursor only causes duplicates.
const CURSOR: &str = "cursor";

pub struct Log {
    folder: PathBuf,
    segments: VecDeque<Segment>,
    /// The last segment, if this process made it. Another's may end in half a record.
    tail: Option<File>,
    cursor: Option<File>,
    start: Position,
    committed: Position,
    staged: Vec<u8>,
    buffer: Vec<u8>,
}

impl Log {
    /// Changes nothing on disk, so a second process may read a log that is in use.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let mut segments = Vec::new();
        let unless_gone = |error: io::Error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) };
        for entry in
            fs::read_dir(folder).map(Some).or_else(|error| unless_gone(error).map(|()| None))?.into_iter().flatten()
        {
            Segment::inspect(entry?.path()).map(|segment| segments.extend(segment)).or_else(unless_gone)?;
        }
        segments.sort_by_key(|segment| segment.start);
        for next in 1..segments.len() {
            // A failed write may have left bytes beyond where the next segment begins.
            segments[next - 1].end = segments[next - 1].end.min(segments[next].start);
        }
        let cursor = match fs::read(folder.join(CURSOR)).unwrap_or_default().as_chunks().0 {
            [position, check] if u64::from_le_bytes(*position) == !u64::from_le_bytes(*check) => {
                u64::from_le_bytes(*position)
            }
            _ => 0,
        };
        let start = segments.first().map_or(cursor, |first| first.start.max(cursor));
        let committed = segments.last().map_or(start, |last| last.end.max(start));
        let (folder, segments) = (folder.into(), segments.into());
        Ok(Self {
            folder,
            segments,
            tail: None,
            cursor: None,
            start,
            committed,
            staged: Vec::new(),
            buffer: Vec::new(),
        })
    }

    fn visit(
        &mut self,
        from: Position,
        until: Position,
        visit: &mut dyn FnMut(&Message<'_>, Option<Failure<'_>>),
    ) -> io::Result<Position> {
        let Some(segment) = self.segments.iter().find(|segment| segment.end > from) else { return Ok(until) };
        if segment.start > from {
            let (folder, missing) = (self.folder.display(), segment.start - from);
            tracing::error!("{folder} is damaged: {missing} bytes are missing, and the messages in them are lost");
            return Ok(segment.start.min(until));
        }
        match segment.read(from, until, &mut self.buffer, visit) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                tracing::error!("{} was deleted, with the messages in it", segment.path.display());
                self.tail = None;
                Ok(segment.end.min(until))
            }
            read => read,
        }
    }

    /// Visits every record, until `visit` fails.
    pub fn scan(
        &mut self,
        mut visit: impl FnMut(&Message<'_>, Option<Failure<'_>>) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut position, mut result) = (self.start, Ok(()));
        while position < self.committed && result.is_ok() {
            position = self.visit(position, self.committed, &mut |message, failure| {
                if result.is_ok() {
                    result = visit(message, failure);
                }
            })?;
        }
        self.buffer = Vec::new();
        result
    }

    pub fn census(&mut self) -> io::Result<Census> {
        let mut census = Census::default();
        self.scan(|_, failure| {
            census.add(failure.map_or("", |failure| failure.reason));
            Ok(())
        })?;
        Ok(census)
    }

    fn write_staged(&mut self) -> io::Result<()> {
        let has_room = self.segments.back().is_some_and(|last| last.end - last.start < SEGMENT_BYTES);
        let file = match self.tail.take().filter(|_| has_room) {
            Some(file) => file,
            None => {
                let (segment, file) = Segment::create(&self.folder, self.committed)?;
                self.segments.pop_back_if(|last| last.start == segment.start);
                self.segments.push_back(segment);
                file
            }
        };
        if let Some(last) = self.segments.back_mut() {
            last.append(&file, &self.staged)?;
            (self.committed, self.tail) = (last.end, Some(file));
        }
        Ok(())
    }

    fn save_cursor(&mut self) -> io::Result<()> {
        let open = || File::options().write(true).create(true).truncate(false).open(self.folder.join(CURSOR));
        let file = self.cursor.take().map_or_else(open, Ok)?;
        self.cursor.insert(file).write_all_at([self.start, !self.start].map(u64::to_le_bytes).as_flattened(), 0)
    }
}

impl Store for Log {
    fn start(&self) -> Position {
        self.start
    }

    fn end(&self) -> Position {
        self.committed + self.staged.len() as u64
    }

    fn stage(&mut self, message: &Message<'_>, failure: Option<Failure<'_>>) {
        let position = self.end();
        record::encode(&mut self.staged, position, message, failure);
    }

    fn commit(&mut self) -> io::Result<()> {
        let result = if self.staged.is_empty() { Ok(()) } else { self.write_staged() };
        self.staged.clear();
        self.staged.shrink_to(KEPT_BUFFER_BYTES);
        result
    }

    fn read(&mut self, from: Position, until: Position) -> io::Result<(Batch, Position)> {
        let mut batch = Batch::with_capacity(0, (until - from).min(256 << 10) as usize);
        let next = self.visit(from, until, &mut |message, _| batch.push(message))?;
        Ok((batch, next))
    }

    fn release(&mut self, position: Position) {
        if position <= self.start {
            return;
        }
        self.start = position;
        if let Err(error) = self.save_cursor() {
            tracing::warn!(
                "cannot save the cursor in {}, so a restart repeats messages: {error}",
                self.folder.display()
            );
        }
        while let Some(segment) = self.segments.pop_front_if(|segment| segment.end <= position) {
            segment.delete();
        }
        if self.segments.is_empty() {
            (self.tail, self.staged, self.buffer) = (None, Vec::new(), Vec::new());
        }
    }
}

#[cfg(test)]
#[path = "log_tests.rs"]
mod tests;

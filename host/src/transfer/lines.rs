//! Opens a file that a user saved, and reads it line by line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The most bytes that one record may take in a file. Kafka's own limit is 1 MB unless it is raised.
pub const MAX_ROW_BYTES: usize = 128 << 20;

pub type Input = BufReader<Box<dyn Read + Send>>;

/// The file's bytes, or standard input's for `-`.
pub fn open(file: &Path) -> Result<Box<dyn Read + Send>> {
    if file == "-" {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(file).with_context(|| format!("cannot read {}", file.display()))?))
}

/// Follows a byte order mark. Anything else passes as it is.
pub fn decoded(bytes: impl Read + Send + 'static) -> Input {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    BufReader::with_capacity(256 << 10, Box::new(text))
}

/// Reads the next line into `line`, without its LF or CRLF. It is `false` at the end.
pub fn next_line(input: &mut Input, line: &mut Vec<u8>) -> Result<bool> {
    line.clear();
    let len = input.take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', line)?;
    ensure!(len <= MAX_ROW_BYTES, "the line is longer than {} MiB", MAX_ROW_BYTES >> 20);
    if line.pop_if(|last| *last == b'\n').is_some() {
        line.pop_if(|last| *last == b'\r');
    }
    Ok(len > 0)
}

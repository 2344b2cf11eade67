//! Opens a file that a user saved, and reads it line by line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The most bytes that one record may take in a file. Kafka's own limit is 1 MB unless it is raised.
pub const MAX_ROW_BYTES: usize = 128 << 20;

pub const NOT_UTF8: &str = "it is not UTF-8; save the file as UTF-8";

pub type Input<'a> = BufReader<Box<dyn Read + 'a>>;

/// The file's bytes, or standard input's for `-`.
pub fn open(file: &Path) -> Result<Box<dyn Read + Send>> {
    if file == "-" {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(file).with_context(|| format!("cannot read {}", file.display()))?))
}

/// Follows a byte order mark. Anything else passes as it is.
pub fn decoded<'a>(bytes: impl Read + 'a) -> Input<'a> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    BufReader::with_capacity(256 << 10, Box::new(text))
}

/// Reads the next line into `line`, without its LF or CRLF. It is `false` at the end.
pub fn next_line(input: &mut Input<'_>, line: &mut Vec<u8>) -> Result<bool> {
    line.clear();
    let len = input.take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', line)?;
    check_row_size(len)?;
    if line.pop_if(|last| *last == b'\n').is_some() {
        line.pop_if(|last| *last == b'\r');
    } else {
        ensure!(!line.trim_ascii_end().contains(&b'\r'), "its lines end in CR alone; save the file with LF or CRLF");
    }
    Ok(len > 0)
}

pub fn check_row_size(bytes: usize) -> Result<()> {
    ensure!(bytes <= MAX_ROW_BYTES, "one record takes more than {} MiB; is the format right?", MAX_ROW_BYTES >> 20);
    Ok(())
}

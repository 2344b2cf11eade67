//! The control socket in the data folder: one JSON request a connection, and one JSON answer.

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::home::Home;
use crate::supervisor::Handle;

const SOCKET: &str = "control.sock";

/// What a socket's address holds on Linux and macOS.
const LONGEST_PATH: usize = 103;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Status,
    SetEnabled(bool),
    Replay { route: String },
    Purge { route: String },
    Retire,
}

/// Calls `open` with a path to the socket that is short enough, however deep the data folder lies.
fn at_socket<T>(data: &Path, open: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let path = data.join(SOCKET);
    if path.as_os_str().len() <= LONGEST_PATH || cfg!(not(target_os = "linux")) {
        return open(path);
    }
    let folder = File::open(data)?;
    open(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into())
}

/// The caller holds the data folder's lock, so a socket that is there is left over.
pub fn bind(data: &Path) -> Result<UnixListener> {
    let _ = std::fs::remove_file(data.join(SOCKET));
    at_socket(data, UnixListener::bind).with_context(|| format!("cannot make the control socket in {}", data.display()))
}

pub async fn serve(listener: UnixListener, bridge: Handle) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(answer(stream, bridge.clone()))),
            Err(error) => {
                tracing::warn!("the control socket failed: {error}");
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            }
        }
    }
}

async fn answer(mut stream: UnixStream, bridge: Handle) -> io::Result<()> {
    let mut line = String::new();
    BufReader::new((&mut stream).take(1 << 20)).read_line(&mut line).await?;
    let answer = match serde_json::from_str(&line) {
        Ok(Request::Status) => serde_json::to_vec(&Ok::<_, ()>(bridge.status().await)),
        Ok(Request::SetEnabled(enabled)) => serde_json::to_vec(&bridge.set_enabled(enabled).await),
        Ok(Request::Replay { route }) => serde_json::to_vec(&bridge.replay(route).await),
        Ok(Request::Purge { route }) => serde_json::to_vec(&bridge.purge(route).await),
        Ok(Request::Retire) => serde_json::to_vec(&bridge.retire().await),
        Err(error) => {
            serde_json::to_vec(&Err::<(), _>(format!("the running bridge does not know this request: {error}")))
        }
    };
    stream.write_all(&answer?).await?;
    stream.write_all(b"\n").await
}

/// The bridge's answer, or `None` if none runs on this home.
pub fn ask<T: DeserializeOwned>(home: &Home, request: &Request) -> Result<Option<T>> {
    let mut stream = match at_socket(&home.data(), std::os::unix::net::UnixStream::connect) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
            return Ok(None);
        }
        stream => stream.with_context(|| format!("cannot use the control socket in {}", home.data().display()))?,
    };
    let mut line = String::new();
    stream.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
    io::BufReader::new(stream).read_line(&mut line)?;
    anyhow::ensure!(!line.is_empty(), "the bridge stopped before it answered");
    serde_json::from_str::<Result<T, String>>(&line)?.map(Some).map_err(|error| anyhow!(error))
}

pub fn is_served(home: &Home) -> bool {
    at_socket(&home.data(), std::os::unix::net::UnixStream::connect).is_ok()
}

/// The home for a command that talks to a bridge: that of `mqferry dev`, if only that runs here.
pub fn running_home(home: &Home) -> Home {
    let dev = home.for_dev();
    if is_served(&dev) && !is_served(home) { dev } else { home.clone() }
}

pub fn not_running(home: &Home) -> anyhow::Error {
    anyhow!("no bridge is running with the data folder {}; start it with `mqferry run`", home.data().display())
}

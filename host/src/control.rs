//! The control socket in the data folder: one JSON request a connection, and its answers as JSON lines.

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
use crate::observe::tap::Wish;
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
    Tap(Wish),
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
    match serde_json::from_str(&line) {
        Ok(Request::Status) => reply(&mut stream, Ok(bridge.status().await)).await,
        Ok(Request::SetEnabled(enabled)) => reply(&mut stream, bridge.set_enabled(enabled).await).await,
        Ok(Request::Replay { route }) => reply(&mut stream, bridge.replay(route).await).await,
        Ok(Request::Purge { route }) => reply(&mut stream, bridge.purge(route).await).await,
        Ok(Request::Retire) => reply(&mut stream, bridge.retire().await).await,
        Ok(Request::Tap(wish)) => {
            let tap = bridge.tap(wish).await;
            reply(&mut stream, tap.as_ref().map(drop).map_err(String::clone)).await?;
            let Ok(mut samples) = tap else { return Ok(()) };
            // The client sends nothing more, so a read ends only when it has gone.
            while let Some(sample) = tokio::select!(sample = samples.recv() => sample, _ = stream.read_u8() => None) {
                reply(&mut stream, Ok(sample)).await?;
            }
            Ok(())
        }
        Err(error) => {
            reply::<()>(&mut stream, Err(format!("the running bridge does not know this request: {error}"))).await
        }
    }
}

async fn reply<T: Serialize>(stream: &mut UnixStream, answer: Result<T, String>) -> io::Result<()> {
    stream.write_all((serde_json::to_string(&answer)? + "\n").as_bytes()).await
}

/// The bridge's answers, or `None` if none runs on this home.
pub fn listen<T: DeserializeOwned>(
    home: &Home,
    request: &Request,
) -> Result<Option<impl Iterator<Item = Result<T>> + use<T>>> {
    let mut stream = match at_socket(&home.data(), std::os::unix::net::UnixStream::connect) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
            return Ok(None);
        }
        stream => stream.with_context(|| format!("cannot use the control socket in {}", home.data().display()))?,
    };
    stream.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
    let parse =
        |line: io::Result<String>| serde_json::from_str::<Result<T, String>>(&line?)?.map_err(|error| anyhow!(error));
    Ok(Some(io::BufReader::new(stream).lines().map(parse)))
}

/// The bridge's one answer, or `None` if none runs on this home.
pub fn ask<T: DeserializeOwned>(home: &Home, request: &Request) -> Result<Option<T>> {
    listen(home, request)?
        .map(|mut answers| answers.next().context("the bridge stopped before it answered")?)
        .transpose()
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

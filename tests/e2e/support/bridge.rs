//! A bridge process, seen as an operator sees it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Deref;
use std::process::Command;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::Value;

use super::wait::poll;
use super::{Config, DEADLINE, Home, Process, eventually, eventually_some};

/// A line of `status --json`.
#[derive(Clone, Debug, Deserialize)]
pub struct RouteStatus {
    pub route: String,
    pub direction: Option<String>,
    pub state: String,
    pub reason: Option<String>,
    pub transformer: Option<String>,
    pub plugin_file: Option<String>,
    pub plugin_version: Option<String>,
    #[serde(rename = "in")]
    pub received: u64,
    pub out: u64,
    pub failed: u64,
    pub retried: u64,
    pub dead_letters: u64,
    pub spool_bytes: u64,
}

impl RouteStatus {
    pub fn says(&self, text: &str) -> bool {
        self.reason.as_ref().is_some_and(|reason| reason.contains(text))
    }
}

/// Derefs to its [`Home`], which outlasts restarts.
pub struct Bridge {
    process: Option<Process>,
    home: Home,
}

impl Bridge {
    /// Not started yet.
    pub fn new(home: Home) -> Self {
        Self { process: None, home }
    }

    /// Started in a new home, which has the faulty fixture if the config names it. It may not be ready yet.
    pub fn start(config: &Config) -> Self {
        let mut bridge = Self::new(Home::new(config));
        if config.to_string().contains(">fixture.") {
            bridge.install_fixture("faulty");
        }
        bridge.launch();
        bridge
    }

    /// Started and ready.
    #[track_caller]
    pub fn run(config: &Config) -> Self {
        let bridge = Self::start(config);
        bridge.wait_until_ready();
        bridge
    }

    /// Starts `mqferry run`, for the first time or again.
    pub fn launch(&mut self) {
        self.launch_command(&mut self.home.command(&["run", "--http", "127.0.0.1:0"]));
    }

    pub fn launch_command(&mut self, command: &mut Command) {
        assert!(self.process.is_none(), "the bridge runs already");
        self.process = Some(Process::spawn(command, &self.home.path("mqferry.log")));
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the bridge is not started")
    }

    pub fn is_alive(&mut self) -> bool {
        self.process.as_mut().is_some_and(Process::is_alive)
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// SIGTERM, which must end it well and within the 10 s that service managers allow.
    #[track_caller]
    pub fn stop(&mut self) {
        let (mut process, start) = (self.process.take().unwrap(), Instant::now());
        let status = process.terminate();
        assert!(status.success(), "{status}");
        assert!(start.elapsed() < Duration::from_secs(10), "stopping took {:?}", start.elapsed());
    }

    /// What it has printed since its last launch.
    pub fn log(&self) -> String {
        self.process().output()
    }

    /// The lines that hold all these parts.
    pub fn log_lines(&self, parts: &[&str]) -> Vec<String> {
        self.log().lines().filter(|line| parts.iter().all(|part| line.contains(part))).map(Into::into).collect()
    }

    #[track_caller]
    pub fn wait_for_log(&self, parts: &[&str]) -> String {
        eventually_some(&format!("a log line holds {parts:?}"), || self.log_lines(parts).pop())
    }

    /// The status code and body of a page, if it serves HTTP now.
    pub fn try_get(&self, path: &str) -> Option<(u16, String)> {
        let log = self.log();
        let address = log.rsplit_once("serving HTTP on http://")?.1;
        let address = address.split(|c: char| !c.is_ascii_digit() && !".:".contains(c)).next()?;
        let (mut socket, mut answer) = (TcpStream::connect(address).ok()?, String::new());
        socket.set_read_timeout(Some(DEADLINE)).ok()?;
        socket.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).ok()?;
        socket.read_to_string(&mut answer).ok()?;
        Some((answer.split(' ').nth(1)?.parse().ok()?, answer.split_once("\r\n\r\n")?.1.into()))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        eventually_some("the bridge serves HTTP", || self.try_get(path))
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        let ready = poll(|| self.try_get("/readyz").filter(|answer| answer.0 == 200));
        assert!(ready.is_some(), "the bridge did not get ready: {:?}", self.try_get("/readyz"));
    }

    /// Waits until `/readyz` is 503 with this text among its reasons.
    #[track_caller]
    pub fn wait_until_unready(&self, reason: &str) {
        let unready = poll(|| self.try_get("/readyz").filter(|answer| answer.0 == 503 && answer.1.contains(reason)));
        assert!(unready.is_some(), "/readyz does not say {reason:?}: {:?}", self.try_get("/readyz"));
    }

    /// The value of a series, named with its labels.
    pub fn metric(&self, series: &str) -> Option<f64> {
        self.get("/metrics").1.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    #[track_caller]
    pub fn wait_for_metric(&self, series: &str, fits: impl Fn(f64) -> bool) {
        let value = poll(|| self.metric(series).filter(|&value| fits(value)));
        assert!(value.is_some(), "{series} is {:?}", self.metric(series));
    }

    /// The lines of `status --json`.
    pub fn status(&self) -> Vec<Value> {
        self.mqferry(&["status", "--json"]).json()
    }

    pub fn try_route(&self, id: &str) -> Option<RouteStatus> {
        self.status().into_iter().find(|line| line["route"] == id).map(|line| serde_json::from_value(line).unwrap())
    }

    #[track_caller]
    pub fn route(&self, id: &str) -> RouteStatus {
        self.wait_for_route(id, |_| true)
    }

    #[track_caller]
    pub fn wait_for_route(&self, id: &str, fits: impl Fn(&RouteStatus) -> bool) -> RouteStatus {
        let Some(status) = poll(|| self.try_route(id).filter(&fits)) else {
            panic!("the route {id} did not get into the expected state: {:#?}", self.try_route(id));
        };
        status
    }

    /// Waits until a message with this text, and so all before it, is in the route's spool.
    #[track_caller]
    pub fn wait_until_spooled(&self, id: &str, text: &str) {
        let pattern = regex::bytes::Regex::new(&regex::escape(text)).unwrap();
        let holds = |file| std::fs::read(file).is_ok_and(|bytes| pattern.is_match(&bytes));
        eventually(&format!("{text:?} is spooled"), || self.spool_files(id).into_iter().rev().any(holds));
        // The route answers this after it has synced the file and acknowledged.
        self.status();
    }

    /// Drops in a build of the fixture, and waits until it has that many instances and they serve.
    #[track_caller]
    pub fn swap_fixture(&self, build: &str, instances: usize) {
        let started = || self.log_lines(&["now running fixture."]).len();
        let before = started();
        self.install_fixture(build);
        eventually("the new build is in service", || started() >= before + instances);
        // Each route answers this after it has taken the new instance.
        self.status();
    }

    /// What `status` reports beside the routes.
    pub fn problems(&self) -> Vec<String> {
        self.status().iter().filter_map(|line| Some(line["problem"].as_str()?.into())).collect()
    }

    #[track_caller]
    pub fn wait_for_problem(&self, text: &str) -> String {
        let what = format!("status has a problem with {text:?}");
        eventually_some(&what, || self.problems().into_iter().find(|problem| problem.contains(text)))
    }

    /// The lines of `dead-letters list --json`.
    #[track_caller]
    pub fn dead_letters(&self) -> Vec<Value> {
        self.mqferry(&["dead-letters", "list", "--json"]).success().json()
    }

    /// Waits for at least `count`, and returns all.
    #[track_caller]
    pub fn wait_for_dead_letters(&self, count: usize) -> Vec<Value> {
        eventually(&format!("there are {count} dead letters"), || self.dead_letters().len() >= count);
        self.dead_letters()
    }

    /// The most memory that it has had resident, in MiB.
    pub fn peak_memory(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process().id())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap() / 1024
    }
}

impl Deref for Bridge {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.home
    }
}

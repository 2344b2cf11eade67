use std::fmt::Write as _;
use std::io::{ErrorKind, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;

use crate::control::{self, Request};
use crate::home::Home;
use crate::observe::status::{RouteStatus, Status};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show each route's state, plugin and counts
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mqferry status --json | jq 'select(.state != \"running\")'")]
pub struct Args {
    /// One JSON object a line: the routes, then any problems
    #[arg(long, env = "MQFERRY_JSON")]
    json: bool,
    /// Show it again every second, until interrupted
    #[arg(long, env = "MQFERRY_WATCH")]
    watch: bool,
}

impl Args {
    pub fn run(self, home: &Home) -> Result<()> {
        let mut out = std::io::stdout();
        let redraws = self.watch && !self.json && out.is_terminal();
        loop {
            let status = control::ask(home, &Request::Status)
                .and_then(|status| status.ok_or_else(|| control::not_running(home)));
            let text = match status {
                Ok(status) if self.json => as_json(&status)?,
                Ok(status) => as_text(&status)?,
                // A watch outlasts a restart of the bridge.
                Err(error) if self.watch && self.json => {
                    format!("{}\n", serde_json::json!({ "problem": error.to_string() }))
                }
                Err(error) if self.watch => format!("{error}\n"),
                Err(error) => return Err(error),
            };
            match write!(out, "{}{text}", if redraws { CLEAR_SCREEN } else { "" }) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                Ok(()) if self.watch => std::thread::sleep(Duration::from_secs(1)),
                written => return Ok(written?),
            }
        }
    }
}

fn as_json(status: &Status) -> Result<String> {
    let mut text = String::new();
    for route in &status.routes {
        writeln!(text, "{}", serde_json::to_string(route)?)?;
    }
    for problem in &status.problems {
        writeln!(text, "{}", serde_json::json!({ "problem": problem }))?;
    }
    Ok(text)
}

fn as_text(status: &Status) -> Result<String> {
    let mut text = String::from(if status.enabled { "" } else { "The bridge is disabled.\n\n" });
    if status.routes.is_empty() {
        text += "The config has no routes.\n";
    }
    for route in &status.routes {
        let RouteStatus { received, delivered, failed, retried, dead_letters, spool_bytes, .. } = route;
        let direction = route.direction.as_ref().map_or_else(String::new, |direction| format!(" ({direction})"));
        writeln!(text, "{}{direction}: {}", route.route, route.state)?;
        if let Some(reason) = &route.reason {
            writeln!(text, "  why:    {}", printable(reason))?;
        }
        if let (Some(file), Some(version)) = (&route.plugin_file, &route.plugin_version) {
            writeln!(text, "  plugin: {file}, version {version}")?;
        }
        write!(text, "  counts: {received} in, {delivered} out, {failed} failed, {retried} retried, ")?;
        match route.lag {
            Some(lag) => writeln!(text, "{dead_letters} dead letters, lag {lag}")?,
            None => writeln!(text, "{dead_letters} dead letters, {spool_bytes} bytes spooled")?,
        }
    }
    for problem in &status.problems {
        writeln!(text, "problem: {}", printable(problem))?;
    }
    Ok(text)
}

/// Text from a message or a plugin must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.into() }).collect()
}

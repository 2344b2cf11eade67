use std::io::{ErrorKind, Write};

use anyhow::{Result, bail};
use serde_json::Value;

use super::status::printable;
use crate::config;
use crate::control::{self, Request};
use crate::home::Home;
use crate::observe::tap::Wish;

/// How much of a payload a line of text shows.
const SHOWN_CHARACTERS: usize = 200;

/// Show a live sample of a route's inputs, with the outputs that they became
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mqferry tap sensors --topic 'plant/+/temperature' --limit 20")]
pub struct Args {
    /// The route's id
    route: String,
    /// Only inputs with this topic; MQTT's + and # work
    #[arg(long, env = "MQFERRY_TOPIC", value_name = "FILTER", value_parser = filter)]
    topic: Option<String>,
    /// The most samples a second
    #[arg(long, env = "MQFERRY_RATE", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rate: u32,
    /// Stop after this many; 0 is no limit
    #[arg(long, env = "MQFERRY_LIMIT", default_value_t = 0, value_name = "N")]
    limit: u64,
    /// One JSON object a line
    #[arg(long, env = "MQFERRY_JSON")]
    json: bool,
}

fn filter(text: &str) -> Result<String, String> {
    config::check_filter(text).map(|()| text.into())
}

impl Args {
    pub fn run(self, home: &Home) -> Result<()> {
        let wish = Wish { route: self.route.clone(), topic: self.topic, rate: self.rate };
        let mut samples =
            control::listen::<Value>(home, &Request::Tap(wish))?.ok_or_else(|| control::not_running(home))?;
        // The first answer says that the tap is in place.
        samples.next().transpose()?;
        eprintln!("Showing up to {} messages a second of {}.", self.rate, self.route);
        for (sample, count) in samples.zip(1..) {
            let sample = sample?;
            match writeln!(std::io::stdout(), "{}", if self.json { sample.to_string() } else { as_text(&sample) }) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                written => written?,
            }
            if count == self.limit {
                return Ok(());
            }
        }
        bail!("the route has stopped, or was restarted by an edit of the config")
    }
}

fn as_text(sample: &Value) -> String {
    let mut lines = vec![line(&sample["input"])];
    lines.extend(sample["outputs"].as_array().into_iter().flatten().map(|output| format!("  -> {}", line(output))));
    match (sample["error"].as_str(), sample["more_outputs"].as_u64()) {
        (Some(error), _) => lines.push(format!("  -> failed: {}", printable(error))),
        (_, Some(more @ 1..)) => lines.push(format!("  -> and {more} more")),
        _ if lines.len() == 1 => lines.push("  -> nothing".into()),
        _ => {}
    }
    lines.join("\n")
}

/// The topic, the fields that are set, and the start of the payload.
fn line(message: &Value) -> String {
    let is_shown = |(name, value): &(&String, &Value)| {
        let is_unset = value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty);
        !is_unset && !["topic", "payload", "payload_bytes", "timestamp"].contains(&name.as_str())
    };
    let fields =
        message.as_object().into_iter().flatten().filter(is_shown).map(|(name, value)| format!(" {name}={value}"));
    let payload = match message["payload"].as_str() {
        None => "(no value)".into(),
        Some(text) if text.chars().count() <= SHOWN_CHARACTERS => text.into(),
        Some(text) => format!("{text:.SHOWN_CHARACTERS$}... ({} bytes)", message["payload_bytes"]),
    };
    printable(&format!("{}{}  {payload}", message["topic"].as_str().unwrap_or_default(), fields.collect::<String>()))
}

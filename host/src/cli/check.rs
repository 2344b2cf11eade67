//! `mqferry check`

mod connect;

use anyhow::Result;

use crate::config::{self, Exports, MqttAddress, counted};
use crate::home::Home;
use crate::supervisor::toggle;

/// Validate the config, and report every error with its line and a fix
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mqferry check --home /etc/mqferry --strict --connect")]
pub struct Args {
    /// Fail if no library exports a transformer or partitioner that the config names
    #[arg(long, env = "MQFERRY_STRICT")]
    strict: bool,
    /// Also try each broker, login, topic and schema registry; nothing is sent or created
    #[arg(long, env = "MQFERRY_CONNECT")]
    connect: bool,
    /// The MQTT broker to try, in place of the config's
    #[arg(long, env = "MQFERRY_MQTT", value_name = "URL")]
    mqtt: Option<MqttAddress>,
}

pub fn run(home: &Home, args: &Args) -> Result<()> {
    let catalog = super::plugins::load(home, None)?;
    catalog.problems().iter().for_each(|problem| eprintln!("warning: {problem}\n"));

    if !toggle::is_enabled(home) {
        eprintln!("warning: {}\n", toggle::DISABLED_NOTICE);
    }

    let missing = |kind, name: &str| catalog.find(name, kind).err();
    let loaded = config::load_with(home, Some(&Exports { missing: &missing, strict: args.strict }));
    let warnings = loaded.as_ref().map_or_else(|report| &report.warnings, |loaded| &loaded.warnings);
    warnings.iter().for_each(|warning| eprintln!("{warning}\n"));

    let mut config = loaded?.config;
    let (routes, clusters) = (counted(config.routes.len(), "route"), counted(config.clusters.len(), "Kafka cluster"));
    println!("{} is valid: {routes}, {clusters}", home.config_file().display());
    config.mqtt.address = args.mqtt.clone().unwrap_or(config.mqtt.address);
    if args.connect { connect::run(&config) } else { Ok(()) }
}

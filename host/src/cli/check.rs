//! `mqferry check`

use anyhow::Result;

use crate::config::{self, Exports, counted};
use crate::home::Home;

/// Validate the config, and report every error with its line and a fix
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mqferry check --home /etc/mqferry --strict")]
pub struct Args {
    /// Fail if no library exports a transformer or partitioner that the config names
    #[arg(long, env = "MQFERRY_STRICT")]
    strict: bool,
}

pub fn run(home: &Home, args: &Args) -> Result<()> {
    let catalog = super::plugins::load(home, None)?;
    catalog.problems().iter().for_each(|problem| eprintln!("warning: {problem}\n"));

    let missing = |kind, name: &str| catalog.find(name, kind).err();
    let loaded = config::load_with(home, Some(&Exports { missing: &missing, strict: args.strict }));
    let warnings = loaded.as_ref().map_or_else(|report| &report.warnings, |loaded| &loaded.warnings);
    warnings.iter().for_each(|warning| eprintln!("{warning}\n"));

    let config = loaded?.config;
    let (routes, clusters) = (counted(config.routes.len(), "route"), counted(config.clusters.len(), "Kafka cluster"));
    println!("{} is valid: {routes}, {clusters}", home.config_file().display());
    Ok(())
}

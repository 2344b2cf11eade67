use std::fs;

use anyhow::{Context, Result, ensure};

use crate::home::Home;

pub const STARTER_CONFIG: &str = include_str!("templates/starter.xml");
const SCHEMA: &str = include_str!("templates/config.xsd");

/// Write a starter home: a config with a mapping each way, and an empty plugin folder
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mqferry init --home /opt/mqferry")]
pub struct Args {}

impl Args {
    pub fn run(self, home: &Home) -> Result<()> {
        let config = home.config_file();
        ensure!(!config.exists(), "{} exists already, and is left as it is", config.display());
        let write = || {
            fs::create_dir_all(home.customizations())?;
            fs::create_dir_all(home.root.join("config"))?;
            fs::write(config.with_extension("xsd"), SCHEMA)?;
            fs::write(&config, STARTER_CONFIG)
        };
        write().with_context(|| format!("cannot write a home in {}", home.root.display()))?;
        eprintln!("Wrote {}. In that home:", config.display());
        eprintln!("  mqferry dev                tries it on brokers of its own");
        eprintln!("  mqferry check --connect    tries your brokers, once their addresses are in the config");
        eprintln!("  mqferry run                runs the bridge");
        Ok(())
    }
}

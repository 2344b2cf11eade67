//! The command line: one thin file for each command.

mod check;
mod new;
mod plugins;
mod try_;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::home::Home;

/// An MQTT-Kafka bridge with hot-swappable native transformer plugins.
#[derive(Parser)]
#[command(name = "mqferry", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    home: Home,
}

#[derive(Subcommand)]
enum Command {
    Check(check::Args),
    #[command(subcommand)]
    Plugins(plugins::Command),
    New(new::Args),
    Try(try_::Args),
    #[command(name = crate::loader::probe::COMMAND, hide = true)]
    Probe {
        library: std::path::PathBuf,
    },
}

impl Command {
    fn run(self, home: &Home) -> Result<()> {
        match self {
            Self::Check(args) => check::run(home, &args),
            Self::Plugins(command) => command.run(home),
            Self::New(args) => args.run(home),
            Self::Try(args) => args.run(home),
            Self::Probe { library } => crate::loader::probe::answer(&library),
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    match cli.command.run(&cli.home) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

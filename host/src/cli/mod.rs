//! The command line: one thin file for each command.

mod check;
mod consume;
mod dead_letters;
#[cfg(feature = "dev")]
mod dev;
pub mod init;
mod manuals;
mod new;
mod plugins;
mod produce;
mod retire;
pub mod run;
mod status;
mod tap;
mod toggle;
mod try_;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::control::running_home;
use crate::home::Home;

/// An MQTT-Kafka bridge with hot-swappable native transformer plugins.
#[derive(Parser)]
#[command(name = "mqferry", version, after_help = "Example:\n  mqferry dev")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    home: Home,
    #[command(flatten)]
    log: crate::observe::log::Args,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    #[cfg(feature = "dev")]
    Dev(dev::Args),
    /// Start forwarding, with every plugin loaded afresh
    #[command(after_help = "Example:\n  mqferry enable --home /opt/mqferry")]
    Enable,
    /// Stop forwarding; messages wait until `enable`
    #[command(after_help = "Example:\n  mqferry disable --home /opt/mqferry")]
    Disable,
    Status(status::Args),
    Tap(tap::Args),
    #[command(subcommand)]
    DeadLetters(dead_letters::Command),
    Retire(retire::Args),
    Init(init::Args),
    Check(check::Args),
    #[command(subcommand)]
    Plugins(plugins::Command),
    New(new::Args),
    Try(try_::Args),
    Consume(consume::Args),
    Produce(produce::Args),
    #[command(hide = true)]
    WriteManuals {
        share: std::path::PathBuf,
    },
    #[command(name = crate::loader::probe::COMMAND, hide = true)]
    Probe {
        library: std::path::PathBuf,
    },
}

impl Command {
    fn run(self, home: &Home) -> Result<()> {
        match self {
            Self::Run(args) => run::serve(home, args.into()),
            #[cfg(feature = "dev")]
            Self::Dev(args) => args.run(home),
            Self::Enable => toggle::run(&running_home(home), true),
            Self::Disable => toggle::run(&running_home(home), false),
            Self::Status(args) => args.run(&running_home(home)),
            Self::DeadLetters(command) => command.run(&running_home(home)),
            Self::Retire(args) => args.run(home),
            Self::Check(args) => check::run(home, &args),
            Self::Plugins(command) => command.run(home),
            Self::New(args) => args.run(home),
            Self::Try(args) => args.run(home),
            Self::Consume(args) => args.run(home),
            Self::Produce(args) => args.run(home),
            Self::Tap(args) => args.run(&running_home(home)),
            Self::Init(args) => args.run(home),
            Self::WriteManuals { share } => manuals::write(Cli::command(), &share),
            Self::Probe { library } => crate::loader::probe::answer(&library),
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    // `produce` keeps no dead letters, and names a refused record by its line instead.
    let muted = matches!(cli.command, Command::Produce(_)).then_some("mqferry::delivery::dead_letters");
    crate::observe::log::install(&cli.log, muted);
    match cli.command.run(&cli.home) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(command: &clap::Command) {
        let help = command.clone().render_long_help().to_string();
        assert!(help.contains("Example") && help.contains("mqferry "), "{} has no example", command.get_name());
        command.get_subcommands().filter(|command| !command.is_hide_set()).for_each(check);
    }

    #[test]
    fn every_commands_help_has_an_example() {
        Cli::command().debug_assert();
        check(&Cli::command());
    }
}

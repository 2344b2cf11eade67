use std::net::Ipv4Addr;

use anyhow::Result;

use super::run::BrokerArg;
use crate::control::{self, Request};
use crate::home::Home;
use crate::supervisor;

/// Take an instance out of service for good: deliver its spool, end its MQTT sessions, and stop it
///
/// If the instance is not running, this runs it until that is done.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mqferry retire --data-dir /var/lib/mqferry")]
#[group(id = "retiring")]
pub struct Args {
    #[command(flatten)]
    broker: BrokerArg,
}

impl Args {
    pub fn run(self, home: &Home) -> Result<()> {
        eprintln!("Retiring. This waits until the spool is delivered; `mqferry status` shows how far that is.");
        if control::ask::<()>(home, &Request::Retire)?.is_none() {
            supervisor::run(home, self.broker.options((Ipv4Addr::LOCALHOST, 0).into()), true)?;
        }
        eprintln!("Retired. Dead letters, if there are any, stay in {}.", home.data().display());
        Ok(())
    }
}

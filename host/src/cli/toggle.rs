use anyhow::Result;

use crate::control::{self, Request};
use crate::home::Home;
use crate::supervisor::{Crashes, toggle};

pub fn run(home: &Home, enabled: bool) -> Result<()> {
    let state = if enabled { "enabled" } else { "disabled" };
    if control::ask::<()>(home, &Request::SetEnabled(enabled))?.is_some() {
        eprintln!("The bridge is {state}.");
        return Ok(());
    }
    toggle::set_enabled(home, enabled)?;
    if enabled {
        Crashes::forgive_in(&home.data());
    }
    eprintln!("The bridge is not running, and will start {state}.");
    Ok(())
}

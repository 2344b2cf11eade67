//! The data folder of `mqferry dev`, which lasts as long as its brokers' messages do.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::control;
use crate::home::{DEV_CONFIG, Home};

/// The folder is removed on drop, and what a killed run left is removed at the next start.
pub struct Scratch {
    /// The user's config, plugins and toggle, with this folder for data.
    pub home: Home,
    /// This process has started over after a plugin crashed, and the folder holds the record of that.
    pub after_crash: bool,
}

impl Scratch {
    pub fn create(home: &Home) -> Result<Self> {
        let home = home.for_dev();
        ensure!(
            !control::is_served(&home),
            "`mqferry dev` already runs in {}; stop that one first",
            home.root.display()
        );
        let (data, pid) = (home.data(), std::process::id().to_string());
        let after_crash = fs::read_to_string(data.join("pid")).is_ok_and(|earlier| earlier == pid);
        if data.exists() && !after_crash {
            fs::remove_dir_all(&data).with_context(|| format!("cannot remove {}", data.display()))?;
        }
        home.create_data().map_err(|error| {
            anyhow::anyhow!(
                "cannot create {}: {}; use a home that you can write to",
                data.display(),
                error.root_cause()
            )
        })?;
        let scratch = Self { home, after_crash };
        fs::write(data.join("pid"), pid)?;
        fs::write(data.join(DEV_CONFIG), crate::cli::init::STARTER_CONFIG)?;
        Ok(scratch)
    }

    /// The home has no config of its own.
    pub fn uses_starter_config(&self) -> bool {
        self.home.config_file().starts_with(self.home.data())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.home.data());
    }
}

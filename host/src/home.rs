//! Where things are in a home.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// In order of preference; the last two are HiveMQ's.
pub const CONFIG_FILES: [&str; 3] = ["config/config.xml", "conf/config.xml", "kafka-configuration.xml"];

/// The data folder of `mqferry dev`, in the home.
const DEV_DATA: &str = ".mqferry-dev";

/// In that folder; it serves while the home has no config.
pub const DEV_CONFIG: &str = "starter.xml";

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Home")]
pub struct Home {
    /// The folder that holds config/ and customizations/
    #[arg(long = "home", global = true, env = "MQFERRY_HOME", default_value = ".", value_name = "DIR")]
    pub root: PathBuf,
    /// Where mqferry keeps its spool, dead letters and state [default: data/ in the home]
    #[arg(long, global = true, env = "MQFERRY_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Tells this instance's MQTT sessions from others' [default: made once and kept in the data folder]
    #[arg(long, global = true, env = "MQFERRY_INSTANCE_ID", value_name = "ID")]
    pub instance_id: Option<String>,
}

impl Home {
    /// The config that exists, else where it belongs.
    pub fn config_file(&self) -> PathBuf {
        let starter = Some(self.data()).filter(|data| data.ends_with(DEV_DATA)).map(|data| data.join(DEV_CONFIG));
        let mut places = CONFIG_FILES.iter().map(|file| self.root.join(file)).chain(starter);
        places.find(|file| file.exists()).unwrap_or_else(|| self.root.join(CONFIG_FILES[0]))
    }

    /// This home as `mqferry dev` uses it: it must not drain a real spool into brokers that keep nothing.
    pub fn for_dev(&self) -> Self {
        Self { data_dir: Some(self.root.join(DEV_DATA)), ..self.clone() }
    }

    pub fn customizations(&self) -> PathBuf {
        self.root.join("customizations")
    }

    pub fn data(&self) -> PathBuf {
        self.data_dir.clone().unwrap_or_else(|| self.root.join("data"))
    }

    /// Makes the data folder, for its owner alone: it holds payloads and the control socket.
    pub fn create_data(&self) -> Result<PathBuf> {
        let data = self.data();
        DirBuilder::new().recursive(true).mode(0o700).create(&data).with_context(|| {
            format!("cannot create the data folder {}; name a writable one with --data-dir", data.display())
        })?;
        Ok(data)
    }
}

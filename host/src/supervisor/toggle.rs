//! The `DISABLED` file. A read-only home keeps its toggle in the data folder.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::home::Home;

const DISABLED: &str = "DISABLED";

/// In the data folder, it overrides a `DISABLED` that could not be removed.
const ENABLED: &str = "ENABLED";

pub const DISABLED_NOTICE: &str =
    "the bridge is disabled: messages wait, and none is forwarded until `mqferry enable` removes the file DISABLED";

pub fn is_enabled(home: &Home) -> bool {
    let data = home.data();
    !data.join(DISABLED).exists() && (!home.root.join(DISABLED).exists() || data.join(ENABLED).exists())
}

fn remove(file: &Path) -> Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() != ErrorKind::NotFound && file.exists() => {
            Err(error).with_context(|| format!("cannot remove {}", file.display()))
        }
        _ => Ok(()),
    }
}

pub fn set_enabled(home: &Home, enabled: bool) -> Result<()> {
    ensure!(home.config_file().exists(), "{} is no home: it has no config; name one with --home", home.root.display());
    let (in_home, data) = (home.root.join(DISABLED), home.data());
    let (done, fallback, opposite) = match enabled {
        true => (remove(&in_home).is_ok(), ENABLED, DISABLED),
        false => (in_home.exists() || fs::write(&in_home, "").is_ok(), DISABLED, ENABLED),
    };
    if done {
        remove(&data.join(ENABLED))?;
    } else {
        let file = home.create_data()?.join(fallback);
        fs::write(&file, "").with_context(|| format!("cannot write {}", file.display()))?;
    }
    remove(&data.join(opposite))
}

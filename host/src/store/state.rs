//! Small JSON files that are replaced whole.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{FORMAT_VERSION, create_folder, refuse_newer};

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    state: T,
}

#[derive(Deserialize)]
struct Anything {}

pub fn load<T: DeserializeOwned>(file: &Path) -> io::Result<Option<T>> {
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read?,
    };
    let damaged = |error| io::Error::other(format!("{} is damaged ({error}); restore or delete it", file.display()));
    refuse_newer(serde_json::from_slice::<Versioned<Anything>>(&bytes).map_err(damaged)?.version, file)?;
    serde_json::from_slice(&bytes).map_err(damaged)
}

pub fn save<T: Serialize>(file: &Path, state: &T) -> io::Result<()> {
    let (folder, draft) = (file.parent().unwrap_or(file), file.with_extension("draft"));
    create_folder(folder)?;
    let mut out = File::create(&draft)?;
    out.write_all(&serde_json::to_vec(&Versioned { version: FORMAT_VERSION, state })?)?;
    out.sync_all()?;
    fs::rename(draft, file)?;
    File::open(folder)?.sync_all()
}

pub fn hand_over(file: &Path, heir: &Path) -> io::Result<()> {
    create_folder(heir.parent().unwrap_or(heir))?;
    fs::rename(file, heir)
}

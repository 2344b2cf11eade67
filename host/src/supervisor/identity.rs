//! What makes a data folder one instance's: its lock and its id.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;

use anyhow::{Context, Result, bail, ensure};

use crate::home::Home;

/// Holds the data folder until the file is dropped or the process ends.
pub fn lock(home: &Home) -> Result<File> {
    let path = home.create_data()?.join("lock");
    let file =
        File::create(&path).with_context(|| format!("cannot write {}; name another --data-dir", path.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!(
            "another mqferry is already running with the data folder {}; stop it, or give this one its own --data-dir",
            home.data().display()
        ),
        locked => locked.with_context(|| format!("cannot lock {}", path.display()))?,
    }
    Ok(file)
}

pub fn instance_id(home: &Home) -> Result<String> {
    let file = home.data().join("instance-id");
    let id = match (&home.instance_id, fs::read_to_string(&file)) {
        (Some(id), _) => id.clone(),
        (None, Ok(id)) if !id.trim().is_empty() => id.trim().into(),
        (None, Err(error)) if error.kind() != ErrorKind::NotFound => bail!("cannot read {}: {error}", file.display()),
        (None, _) => {
            let id = format!("{:010x}", fastrand::u64(..1 << 40));
            let saved = fs::write(&file, &id).and_then(|()| File::open(&file)?.sync_all());
            saved.with_context(|| format!("cannot write {}", file.display()))?;
            id
        }
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    ensure!(
        (1..=128).contains(&id.len()) && id.chars().all(is_plain),
        "the instance id {id:?} is not usable: it takes 1 to 128 letters, digits, '.', '_' and '-'"
    );
    Ok(id)
}

//! From the files in `customizations/` to checked transformers.
//!
//! A file is copied, so that no later write can touch mapped code. The copy is inspected, then loaded in a child
//! process, and only then in this one.

mod candidate;
mod catalog;
mod inspect;
mod library;
pub mod probe;

use std::path::PathBuf;

pub use catalog::{Catalog, is_library};
use mqferry_plugin_api::abi::Export;

/// One thing that a loaded library exports. The library is never unloaded, so this outlives its file.
#[derive(Clone)]
pub struct Plugin {
    pub export: Export,
    pub file: PathBuf,
    /// The version of the plugin's crate.
    pub version: String,
    /// Of the file's content; the same in every process.
    pub digest: u64,
    /// Distinct for each load in this process.
    pub load: u64,
}

impl Plugin {
    pub fn name(&self) -> &'static str {
        self.export.name.as_str()
    }
}

/// Why a file was not loaded.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
struct Refusal {
    cause: String,
    fix: String,
    /// The fault may pass while the file stays as it is, so the next scan tries again.
    passing: bool,
}

impl Refusal {
    fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into(), passing: false }
    }

    fn passing(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { passing: true, ..Self::new(cause, fix) }
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}; {}", self.cause, self.fix)
    }
}

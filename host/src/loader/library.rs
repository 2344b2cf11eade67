//! Maps a library into this process and checks its ABI.

#![allow(unsafe_code)]

use std::collections::HashSet;
use std::error::Error;
use std::mem::ManuallyDrop;
use std::path::Path;

use abi_stable::library::{AbiHeaderRef, LibraryError};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use mqferry_plugin_api::abi::{self, Export, ModuleRef};

use super::Refusal;

const REBUILD: &str = "rebuild it with the mqferry-plugin-api of this mqferry, which `mqferry new` writes out";

pub struct Contents {
    pub version: String,
    pub exports: Vec<Export>,
}

/// Loads the private copy at `path` for good: its threads and thread-locals may outlive any use of it.
pub fn open(path: &Path) -> Result<Contents, Refusal> {
    // SAFETY: this runs the library's initialisers. Plugins are trusted code, and nothing writes to the copy.
    // `RTLD_NOW` makes a missing symbol an error here, not a crash at its first use.
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) };
    let library = ManuallyDrop::new(library.map_err(|error| unloadable(&error, path))?);
    let not_a_plugin = |_| {
        Refusal::new(
            "it is a library but no mqferry plugin",
            "call `export!` in the plugin's crate, or remove the file",
        )
    };

    // SAFETY: in every ABI version, this symbol is a `u32`.
    let version = unsafe { **library.get::<*const u32>(abi::VERSION_SYMBOL).map_err(not_a_plugin)? };
    if version != abi::VERSION {
        let cause = format!("it was built for plugin ABI {version}, and this mqferry has ABI {}", abi::VERSION);
        return Err(Refusal::new(cause, REBUILD));
    }
    // SAFETY: in version 1, this symbol starts with an `AbiHeader`, and `upgrade` checks that before it reads on.
    let header = unsafe { *library.get::<AbiHeaderRef>(abi::HEADER_SYMBOL).map_err(not_a_plugin)? };
    let module = header.upgrade().and_then(|header| header.init_root_module::<ModuleRef>()).map_err(mismatch)?;

    let exports = module.exports()().into_vec();
    let mut seen = HashSet::new();
    if let Some(repeat) = exports.iter().find(|export| !seen.insert((export.name, export.kind))) {
        return Err(Refusal::new(format!("it exports \"{}\" twice", repeat.name), "rename one in its `export!`"));
    }
    Ok(Contents { version: module.version().into(), exports })
}

fn unloadable(error: &libloading::Error, copy: &Path) -> Refusal {
    let detail = error.source().unwrap_or(error).to_string().replace(&format!("{}: ", copy.display()), "");
    let fix = if detail.contains("failed to map segment") {
        format!(
            "{} is on a file system mounted noexec; choose another with --data-dir or TMPDIR",
            copy.parent().unwrap_or(copy).display()
        )
    } else {
        "install the libraries that it needs, or build it on a system like this one".into()
    };
    Refusal::new(format!("the system cannot load it ({detail})"), fix)
}

fn mismatch(error: LibraryError) -> Refusal {
    // abi_stable's report runs to hundreds of lines. Its "Error:" lines name the differences.
    let report = error.to_string();
    let difference = report.lines().find_map(|line| line.trim().strip_prefix("Error:"));
    let detail = difference.unwrap_or(&report).split_whitespace().take(20).collect::<Vec<_>>().join(" ");
    Refusal::new(format!("its types differ from those of plugin ABI {} ({detail})", abi::VERSION), REBUILD)
}

//! What a file's headers tell without running any of it.

use std::env::consts::{ARCH, OS};
use std::fs::File;

use object::{Architecture, BinaryFormat, FileKind, Object, ObjectKind, ObjectSegment, ReadCache};

use super::Refusal;

const BUILD: &str = "build the plugin with `cargo build --release` and crate-type = [\"cdylib\"], and use the library \
                     from target/release/";

/// Passes if `file`, of `size` bytes, is a whole shared library for this system.
pub fn check(file: &File, size: u64) -> Result<(), Refusal> {
    let cut_short = || Refusal::new(format!("it is cut short or damaged ({size} bytes)"), "copy the whole file again");
    let data = ReadCache::new(file);
    if size == 0 {
        return Err(Refusal::new("it is empty", "copy the whole file again"));
    }
    match FileKind::parse(&data) {
        // The system's loader picks the right part of a universal library.
        Ok(FileKind::MachOFat32 | FileKind::MachOFat64) if OS == "macos" => return Ok(()),
        Ok(_) => {}
        Err(_) => return Err(Refusal::new("it is not a shared library", BUILD)),
    }
    let library = object::File::parse(&data).map_err(|_| cut_short())?;
    let rebuild = format!("build the plugin for {ARCH} {OS}");
    if (library.format() == BinaryFormat::MachO) != (OS == "macos") {
        return Err(Refusal::new(format!("it is for another operating system ({:?})", library.format()), rebuild));
    }
    if own_architecture().is_some_and(|own| own != library.architecture()) {
        return Err(Refusal::new(format!("it is for another CPU ({:?})", library.architecture()), rebuild));
    }
    if library.kind() != ObjectKind::Dynamic {
        return Err(Refusal::new("it is not a shared library", BUILD));
    }
    if library.segments().map(|segment| segment.file_range()).any(|(start, len)| start.saturating_add(len) > size) {
        return Err(cut_short());
    }
    Ok(())
}

/// On any other CPU, a foreign library is left to the system's loader to refuse.
fn own_architecture() -> Option<Architecture> {
    match ARCH {
        "x86_64" => Some(Architecture::X86_64),
        "aarch64" => Some(Architecture::Aarch64),
        "arm" => Some(Architecture::Arm),
        "riscv64" => Some(Architecture::Riscv64),
        _ => None,
    }
}

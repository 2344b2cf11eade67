//! What one reading of the config gathers beside the config itself: diagnostics, and the files that it touched.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::node::Node;
use super::report::{Diagnostic, MOST_SHOWN, Severity};

/// For the config and each file that it names.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Context<'a> {
    pub home: &'a Path,
    pub environment: Environment<'a>,
    pub diagnostics: RefCell<Vec<Diagnostic>>,
    pub errors: Cell<usize>,
    pub files: RefCell<BTreeSet<PathBuf>>,
}

impl Context<'_> {
    pub fn report(&self, severity: Severity, node: &Node, message: impl Into<String>, fix: impl Into<String>) {
        self.errors.update(|count| count + usize::from(severity == Severity::Error));
        let (position, excerpt) = node.excerpt();
        let (error, excerpt) = (Diagnostic::error(position, message, fix), Some(excerpt.into()));
        self.diagnostics.borrow_mut().push(Diagnostic { severity, excerpt, owner: node.owner.to_string(), ..error });
    }

    pub fn error(&self, node: &Node, message: impl Into<String>, fix: impl Into<String>) {
        self.report(Severity::Error, node, message, fix);
    }

    pub fn warn(&self, node: &Node, message: impl Into<String>, fix: impl Into<String>) {
        self.report(Severity::Warning, node, message, fix);
    }

    /// Reports an error, for a caller that then has nothing to return.
    pub fn refuse<T>(&self, node: &Node, message: impl Into<String>, fix: impl Into<String>) -> Option<T> {
        self.error(node, message, fix);
        None
    }

    /// Whether further errors will only be counted, so that working out their fixes is wasted.
    pub fn is_swamped(&self) -> bool {
        self.errors.get() > MOST_SHOWN
    }

    pub fn has_errors(&self) -> bool {
        self.errors.get() > 0
    }

    /// Reads a file, and notes it as one to watch.
    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.files.borrow_mut().insert(path.into());
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other(format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
        }
        Ok(bytes)
    }

    /// Reads the file that `node` names, relative to `folder` of the home.
    pub fn read_named(&self, node: &Node, folder: &str) -> Option<Vec<u8>> {
        let base = self.home.join(folder);
        self.read(&base.join(node.text())).map_or_else(
            |error| {
                let fix = format!("give a path that is absolute, or relative to {}", base.display());
                self.refuse(node, format!("cannot read the file {}: {error}", node.shown()), fix)
            },
            Some,
        )
    }
}

/// UTF-8, or what a byte order mark says.
pub fn decode_text(bytes: &[u8]) -> Option<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then(|| text.into_owned())
}

//! From `config.xml` to a validated [`Config`].
//!
//! `xml` parses the file, `node` checks the tree against the table in `grammar`, and `read` builds the model from it.

mod context;
mod grammar;
mod model;
mod node;
mod read;
mod report;
#[cfg(test)]
mod tests;
mod topics;
mod variables;
mod xml;

use std::io::ErrorKind;
use std::path::PathBuf;

use mqferry_plugin_api::abi::Kind;

pub use self::context::decode_text;
use self::context::{Context, Environment};
pub use self::model::*;
use self::node::Node;
use self::report::{Diagnostic, Position, Severity};
pub use self::report::{Report, counted, nearest};
pub use self::topics::{Topics, check_filter, parse_servers};
use crate::home::{CONFIG_FILES, Home};

#[derive(Clone, Debug)]
pub struct Loaded {
    pub config: Config,
    /// Rendered warnings and notices.
    pub warnings: Vec<String>,
    /// The config and every file that it read or names.
    pub files: Vec<PathBuf>,
}

/// Lets [`load_with`] point at the names that no library exports.
pub struct Exports<'a> {
    /// For a name that is not exported as this kind, the cause, then "; " and the fix.
    pub missing: &'a dyn Fn(Kind, &str) -> Option<String>,
    /// Whether that is an error, not a warning.
    pub strict: bool,
}

/// Reads the home's config and the files that it names. It uses no network.
pub fn load(home: &Home) -> Result<Loaded, Report> {
    load_with(home, None)
}

pub fn load_with(home: &Home, exports: Option<&Exports<'_>>) -> Result<Loaded, Report> {
    load_in(home, &|name| std::env::var(name).ok(), exports)
}

/// Fills the `${ENV:NAME}` and `${FILE:path}` of a secret from the command line. Paths start at the working folder.
pub fn fill_variables(written: &str) -> anyhow::Result<String> {
    let (home, environment) = (std::path::Path::new("."), &|name: &str| std::env::var(name).ok());
    let (diagnostics, errors, files) = Default::default();
    let cx = Context { home, environment, diagnostics, errors, files };
    let pieces = variables::expand(&cx, written, true).map_err(|(cause, fix)| anyhow::anyhow!("{cause}; {fix}"))?;
    let text = |piece| match piece {
        variables::Piece::Text(text) => text,
        variables::Piece::Placeholder(name) => format!("${{{name}}}"),
    };
    Ok(pieces.into_iter().map(text).collect())
}

fn load_in(home: &Home, environment: Environment<'_>, exports: Option<&Exports<'_>>) -> Result<Loaded, Report> {
    let (diagnostics, errors, files) = Default::default();
    let cx = Context { home: &home.root, environment, diagnostics, errors, files };
    let file = home.config_file();
    let bytes = cx.read(&file).map_err(|error| {
        let fix = match error.kind() {
            ErrorKind::NotFound => format!("pass --home a folder that has one of {}", CONFIG_FILES.join(", ")),
            _ => "make it a readable XML file".into(),
        };
        Diagnostic::error(Position::default(), format!("cannot read the config: {error}"), fix)
    });
    let config = match bytes.and_then(|bytes| xml::parse(&bytes)) {
        Ok(root) => Some(read::config(&cx, &Node::root(&cx, root), exports)),
        Err(error) => {
            cx.diagnostics.borrow_mut().push(error);
            None
        }
    };

    let mut diagnostics = cx.diagnostics.into_inner();
    diagnostics.sort_by_key(|diagnostic| diagnostic.position);
    let (errors, others): (Vec<_>, Vec<_>) = diagnostics.into_iter().partition(|d| d.severity == Severity::Error);
    let files = cx.files.into_inner().into_iter().collect();
    let file = file.strip_prefix(".").unwrap_or(&file).to_owned();
    let warnings = others.iter().map(|diagnostic| diagnostic.render(&file)).collect();
    match config {
        Some(config) if errors.is_empty() => Ok(Loaded { config, warnings, files }),
        _ => Err(Report { file, errors, warnings, files }),
    }
}

//! What is wrong with a config, where, and what to do about it.

use std::fmt::{self, Write};
use std::path::{Path, PathBuf};

/// More than anyone reads at once.
pub const MOST_SHOWN: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
    Notice,
}

/// Both count from 1. The default stands for the file as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

/// One element, written anew. It is never cut from the file, where a secret may share its line.
#[derive(Clone, Debug)]
pub struct Excerpt {
    pub before: String,
    pub marked: String,
    pub after: String,
}

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub severity: Severity,
    pub position: Position,
    pub message: String,
    pub excerpt: Option<Box<Excerpt>>,
    /// The route or cluster that it is in.
    pub owner: String,
    pub fix: String,
}

impl Diagnostic {
    pub fn error(position: Position, message: impl Into<String>, fix: impl Into<String>) -> Self {
        let (message, fix) = (message.into(), fix.into());
        Self { severity: Severity::Error, position, message, excerpt: None, owner: String::new(), fix }
    }

    fn place(&self, file: &Path) -> String {
        match self.position {
            Position { line: 0, .. } => file.display().to_string(),
            Position { line, column } => format!("{}:{line}:{column}", file.display()),
        }
    }

    pub fn render(&self, file: &Path) -> String {
        let severity = match self.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Notice => "notice",
        };
        let line = self.position.line.to_string();
        let margin = " ".repeat(line.len());
        let mut text = format!("{severity}: {}\n{margin}--> {}", self.message, self.place(file));
        if let Some(Excerpt { before, marked, after }) = self.excerpt.as_deref() {
            let (gap, carets) = (" ".repeat(before.chars().count()), "^".repeat(marked.chars().count().max(1)));
            let label = format!("{carets} {}", self.owner);
            let _ =
                write!(text, "\n{margin} |\n{line} | {before}{marked}{after}\n{margin} | {gap}{}", label.trim_end());
        }
        if !self.fix.is_empty() {
            let _ = write!(text, "\n{margin} = fix: {}", self.fix);
        }
        text
    }
}

/// Every error in a config.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) file: PathBuf,
    pub(super) errors: Vec<Diagnostic>,
    /// Rendered warnings and notices.
    pub warnings: Vec<String>,
    /// The config and every file that it names, also those that are missing: a change to any may cure it.
    pub files: Vec<PathBuf>,
}

impl Report {
    /// One line for each error, with no excerpts.
    pub fn brief(&self) -> String {
        self.list("\n", |error| format!("{}: {}; {}", error.place(&self.file), error.message, error.fix))
    }

    pub fn count(&self) -> usize {
        self.errors.len()
    }

    fn list(&self, separator: &str, show: impl Fn(&Diagnostic) -> String) -> String {
        let mut shown: Vec<_> = self.errors.iter().take(MOST_SHOWN).map(show).collect();
        if self.errors.len() > MOST_SHOWN {
            shown.push(format!("and {} more errors", self.errors.len() - MOST_SHOWN));
        }
        shown.join(separator)
    }
}

/// Opens with a sentence, so that it reads well after a caller's own `error: `.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let errors = self.list("\n\n", |error| error.render(&self.file));
        write!(f, "{} has {}\n\n{errors}", self.file.display(), counted(self.count(), "error"))
    }
}

impl std::error::Error for Report {}

/// "1 route", "2 routes".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.chars().take(200).collect::<String>().to_lowercase();
    let score = |candidate: &str| {
        let contained = word.len().min(candidate.len()) > 2 && (candidate.contains(&word) || word.contains(candidate));
        strsim::normalized_damerau_levenshtein(&word, &candidate.to_lowercase()).max(if contained { 0.6 } else { 0.0 })
    };
    let scored = candidates.into_iter().map(|candidate| (score(candidate), candidate));
    scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

//! What the folder's libraries export, kept up to date file by file.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use mqferry_plugin_api::abi::Kind;

use super::candidate::{Candidate, Workbench};
use super::{Plugin, Refusal, probe};
use crate::config::direction;

/// How long a scan waits for a check, when it can be woken for the result instead.
const PATIENCE: Duration = Duration::from_millis(500);

type Checked = Result<Option<Candidate>, Refusal>;

pub struct Catalog {
    folder: PathBuf,
    workbench: Workbench,
    wake: Option<Arc<dyn Fn() + Send + Sync>>,
    files: BTreeMap<PathBuf, Entry>,
    /// About the folder itself, and files in it that are meant as plugins but are no libraries.
    remarks: Vec<String>,
    scanned: bool,
}

#[derive(Default)]
struct Entry {
    /// Of the file as it was last looked at.
    identity: Option<Identity>,
    /// From the last version that loaded.
    plugins: Vec<Plugin>,
    /// When that version was modified.
    modified: (i64, i64),
    refusal: Option<Refusal>,
    check: Option<Receiver<Checked>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Identity {
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
    inode: (u64, u64),
}

impl From<Metadata> for Identity {
    fn from(file: Metadata) -> Self {
        let (modified, changed) = ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
        Self { size: file.len(), modified, changed, inode: (file.dev(), file.ino()) }
    }
}

impl Catalog {
    /// An empty catalog of `folder`. `copies` is a folder of its own, made when needed.
    pub fn new(folder: PathBuf, copies: PathBuf) -> Self {
        let workbench = Workbench { copies, prober: probe::this_program() };
        Self { folder, workbench, wake: None, files: BTreeMap::new(), remarks: Vec::new(), scanned: false }
    }

    /// Names the `mqferry` binary that tries candidates, where the running program is another.
    pub fn probing_with(mut self, mqferry: PathBuf) -> Self {
        self.workbench.prober = mqferry;
        self
    }

    /// Keeps a file that hangs while loading from holding up the others: a scan then waits only briefly for its checks.
    /// `wake` is called, from another thread, when one ends later than that, and should lead to another scan.
    pub fn waking(mut self, wake: impl Fn() + Send + Sync + 'static) -> Self {
        self.wake = Some(Arc::new(wake));
        self
    }

    /// Loads the libraries that changed, or with `force` all of them, and forgets those that are gone. It blocks.
    pub fn rescan(&mut self, force: bool) {
        if !std::mem::replace(&mut self.scanned, true) {
            self.workbench.sweep();
        }
        match self.list() {
            Ok(files) => {
                self.remarks = files.iter().filter_map(|file| remark(file)).collect();
                self.update(files.into_iter().filter(|file| is_library(file)).collect(), force);
            }
            Err(error) => self.remarks = vec![format!("cannot read the folder {}: {error}", self.folder.display())],
        }
    }

    /// Loads one file from anywhere, in place of the folder's.
    pub fn load_file(&mut self, file: &Path) -> Result<(), String> {
        self.update(vec![file.into()], true);
        remark(file).or_else(|| self.refusals().next()).map_or(Ok(()), Err)
    }

    fn list(&self) -> io::Result<Vec<PathBuf>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        let visible = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        let mut files: Vec<_> = visible.map(fs::DirEntry::path).collect();
        files.sort();
        Ok(files)
    }

    fn update(&mut self, libraries: Vec<PathBuf>, force: bool) {
        self.files.retain(|file, _| libraries.binary_search(file).is_ok());
        let started = Instant::now();
        let mut awaited = Vec::new();
        for file in libraries {
            let mut entry = self.files.remove(&file).unwrap_or_default();
            entry.collect(&file, Duration::ZERO);
            if entry.look(&file, force) {
                let loaded = entry.plugins.first().filter(|_| !force).map(|plugin| plugin.digest);
                entry.check = Some(self.start_check(file.clone(), loaded, started));
                awaited.push(file.clone());
            }
            self.files.insert(file, entry);
        }
        for (file, entry) in self.files.iter_mut().filter(|(file, _)| awaited.contains(file)) {
            entry.collect(
                file,
                self.wake.as_ref().map_or(Duration::MAX, |_| PATIENCE.saturating_sub(started.elapsed())),
            );
        }
    }

    fn start_check(&self, file: PathBuf, loaded: Option<u64>, started: Instant) -> Receiver<Checked> {
        let (workbench, wake) = (self.workbench.clone(), self.wake.clone());
        let (result, check) = mpsc::channel();
        std::thread::spawn(move || {
            let wanted = result.send(workbench.check(&file, loaded)).is_ok();
            if let Some(wake) = wake.filter(|_| wanted && started.elapsed() >= PATIENCE) {
                wake();
            }
        });
        check
    }

    /// Every export, by name. Of two with one name and kind, the one in effect comes first.
    pub fn plugins(&self) -> impl Iterator<Item = &Plugin> {
        let entries = self.files.values();
        let mut all: Vec<_> =
            entries.flat_map(|entry| entry.plugins.iter().map(move |plugin| (plugin, entry))).collect();
        all.sort_by_key(|(plugin, entry)| (plugin.name(), plugin.export.kind as u8, Reverse(entry.modified)));
        all.into_iter().map(|(plugin, _)| plugin)
    }

    /// The export in effect for this name and kind. The error gives the cause and the fix.
    pub fn find(&self, name: &str, kind: Kind) -> Result<Plugin, String> {
        let named: Vec<_> = self.plugins().filter(|plugin| plugin.name() == name).collect();
        if let Some(&plugin) = named.iter().find(|plugin| plugin.export.kind == kind) {
            return Ok(plugin.clone());
        }
        let Some(other) = named.first() else { return Err(self.explain_missing(name, Some(kind))) };
        let (file, found) = (other.file.display(), direction(other.export.kind));
        let (wanted, fitting) = (direction(kind), element(other.export.kind));
        Err(format!("{file} exports \"{name}\" as {found}, but {wanted} is needed here; name it in a <{fitting}>"))
    }

    /// Why nothing has this name, and what to do.
    pub fn explain_missing(&self, name: &str, kind: Option<Kind>) -> String {
        let fitting = self.plugins().filter(|plugin| kind.is_none_or(|kind| kind == plugin.export.kind));
        let fix = match nearest(name, fitting.map(Plugin::name)) {
            Some(near) => format!("write \"{near}\" if you meant that, or add the library"),
            None => "add the library with `mqferry plugins install FILE`".into(),
        };
        let missing = format!("no library in {} exports \"{name}\"; {fix}", self.folder.display());
        let checking = self.files.iter().filter(|(_, entry)| entry.check.is_some());
        let checking = checking.map(|(file, _)| format!("{} is still being checked", file.display()));
        let parts = [missing].into_iter().chain(self.refusals()).chain(self.remarks.iter().cloned()).chain(checking);
        parts.collect::<Vec<_>>().join(". ")
    }

    /// One line for each refused file, each name that two files export, and each file that was taken for a plugin.
    pub fn problems(&self) -> Vec<String> {
        let plugins: Vec<_> = self.plugins().collect();
        let rivals = plugins.chunk_by(|a, b| (a.name(), a.export.kind) == (b.name(), b.export.kind));
        let duplicates = rivals.flat_map(|rivals| {
            rivals[1..].iter().map(|loser| {
                let (name, winner, loser) = (loser.name(), rivals[0].file.display(), loser.file.display());
                format!("both {winner} and {loser} export \"{name}\"; {winner} wins as the newer file, so remove one")
            })
        });
        self.refusals().chain(duplicates).chain(self.remarks.iter().cloned()).collect()
    }

    fn refusals(&self) -> impl Iterator<Item = String> {
        self.files.iter().filter_map(|(file, entry)| {
            let kept = if entry.plugins.is_empty() { "" } else { " (its previous version stays in use)" };
            Some(format!("{} was refused{kept}: {}", file.display(), entry.refusal.as_ref()?))
        })
    }
}

impl Entry {
    /// Notes the file's identity, and says whether it needs a check.
    fn look(&mut self, file: &Path, force: bool) -> bool {
        let refusal = match fs::metadata(file) {
            Ok(metadata) if metadata.is_file() => {
                let identity = Some(metadata.into());
                let retry = self.check.is_none() && self.refusal.as_ref().is_some_and(|refusal| refusal.passing);
                return std::mem::replace(&mut self.identity, identity) != identity || force || retry;
            }
            Ok(_) => Refusal::new("it is not a file", "put the library itself there"),
            Err(error) => Refusal::new(format!("it cannot be read ({error})"), "check the path, and any link in it"),
        };
        (self.identity, self.check, self.refusal) = (None, None, Some(refusal));
        false
    }

    /// Takes the result of a running check, if it comes within `wait`.
    fn collect(&mut self, file: &Path, wait: Duration) {
        let checked = match self.check.as_ref().map(|check| check.recv_timeout(wait)) {
            None | Some(Err(RecvTimeoutError::Timeout)) => return,
            Some(Err(RecvTimeoutError::Disconnected)) => Err(Refusal::new("its check failed", "copy it again")),
            Some(Ok(checked)) => checked,
        };
        self.check = None;
        match checked.and_then(|candidate| candidate.map(|candidate| candidate.load(file)).transpose()) {
            Ok(plugins) => {
                self.plugins = plugins.unwrap_or_else(|| std::mem::take(&mut self.plugins));
                self.modified = self.identity.map_or(self.modified, |identity| identity.modified);
                self.refusal = None;
            }
            Err(refusal) => self.refusal = Some(refusal),
        }
    }
}

/// Whether a scan takes a file of this name for a library.
pub fn is_library(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "so" || extension == "dylib")
}

fn remark(file: &Path) -> Option<String> {
    let advice = match file.extension()?.to_str()? {
        "jar" => "mqferry runs no Java; port it to Rust as \"Porting from HiveMQ's Java SDK\" in docs/plugins.md shows",
        "dll" | "rlib" => "a plugin is the .so (on macOS the .dylib) that `cargo build` makes on this system",
        _ => return None,
    };
    Some(format!("{} is not loaded: {advice}", file.display()))
}

fn element(kind: Kind) -> String {
    if kind == Kind::Partitioner { direction(kind).into() } else { format!("{}-transformer", direction(kind)) }
}

/// The name that is a slip of the hand away, or the same but for its Java package.
fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let class = |name: &str| name.rsplit('.').next().unwrap_or(name).to_lowercase();
    let likeness = |other: &str| strsim::normalized_damerau_levenshtein(&class(name), &class(other));
    let close = known.map(|other| (likeness(other), other)).filter(|(likeness, _)| *likeness >= 0.7);
    close.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, other)| other)
}

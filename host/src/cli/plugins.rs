//! `mqferry plugins`

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mqferry_plugin_api::abi::Kind;

use crate::config::{self, Route, Transform, direction};
use crate::home::Home;
use crate::loader::{Catalog, Plugin, is_library};

/// List and install plugin libraries
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  mqferry plugins list")]
pub enum Command {
    /// Show what the libraries in customizations/ export, and which routes use it
    #[command(after_help = "Example:\n  mqferry plugins list --json")]
    List {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Check a library, then put it into customizations/ in one step
    #[command(after_help = "Example:\n  mqferry plugins install target/release/libby_site.so")]
    Install {
        /// The library. It replaces one of the same name
        file: PathBuf,
    },
}

impl Command {
    pub fn run(self, home: &Home) -> Result<()> {
        match self {
            Self::List { json } => list(home, json),
            Self::Install { file } => install(home, &file),
        }
    }
}

/// Loads one library, or else those of the home, whether or not a bridge runs there.
pub(super) fn load(home: &Home, library: Option<&Path>) -> Result<Catalog> {
    // Not the data folder, which may be another user's, or not exist yet.
    let copies = tempfile::tempdir().context("cannot make a temporary folder; name a writable place in TMPDIR")?;
    let mut catalog = Catalog::new(library.map_or_else(|| home.customizations(), Into::into), copies.path().into());
    match library {
        Some(file) => catalog.load_file(file).map_err(anyhow::Error::msg)?,
        None => catalog.rescan(false),
    }
    Ok(catalog)
}

#[derive(serde::Serialize)]
struct Row<'a> {
    name: &'a str,
    direction: &'a str,
    file: String,
    version: &'a str,
    routes: Vec<&'a str>,
}

fn list(home: &Home, json: bool) -> Result<()> {
    let (catalog, routes) = (load(home, None)?, routes(home));
    let rows = catalog.plugins().map(|plugin| {
        let in_effect = catalog.find(plugin.name(), plugin.export.kind).is_ok_and(|found| found.load == plugin.load);
        let users = routes.iter().filter(|route| in_effect && uses(route, plugin)).map(|route| route.id.as_str());
        let (file, direction) = (plugin.file.display().to_string(), direction(plugin.export.kind));
        Row { name: plugin.name(), direction, file, version: &plugin.version, routes: users.collect() }
    });
    let rows: Vec<_> = rows.collect();
    if json {
        rows.iter().try_for_each(|row| writeln!(io::stdout(), "{}", serde_json::json!(row)))?;
    } else if rows.is_empty() {
        eprintln!("{} has no plugins; `mqferry new NAME` starts one", home.customizations().display());
    } else {
        let mut table = tabwriter::TabWriter::new(io::stdout());
        writeln!(table, "NAME\tDIRECTION\tFILE\tVERSION\tROUTES")?;
        for Row { name, direction, file, version, routes } in &rows {
            let file = Path::new(file).file_name().unwrap_or_default().display();
            let routes = if routes.is_empty() { "-".into() } else { routes.join(", ") };
            writeln!(table, "{name}\t{direction}\t{file}\t{version}\t{routes}")?;
        }
        table.flush()?;
    }
    warn_of_problems(&catalog);
    Ok(())
}

fn routes(home: &Home) -> Vec<Route> {
    let file = home.config_file();
    match config::load(home) {
        Ok(loaded) => loaded.config.routes,
        Err(_) if !file.exists() => Vec::new(),
        Err(_) => {
            eprintln!("warning: no routes are shown, since {} has errors; `mqferry check` lists them", file.display());
            Vec::new()
        }
    }
}

fn uses(route: &Route, plugin: &Plugin) -> bool {
    match (plugin.export.kind, &route.logic.transform) {
        (Kind::Partitioner, _) => route.logic.partitioner.as_deref() == Some(plugin.name()),
        (kind, Transform::Plugin(name)) => kind == route.kind() && name == plugin.name(),
        (_, Transform::Mapping(_)) => false,
    }
}

fn warn_of_problems(catalog: &Catalog) {
    catalog.problems().iter().for_each(|problem| eprintln!("warning: {problem}"));
}

fn install(home: &Home, file: &Path) -> Result<()> {
    let checked = load(home, Some(file))?;
    let name = file.file_name().unwrap_or_default();
    ensure!(
        is_library(file) && !name.as_encoded_bytes().starts_with(b"."),
        "the bridge would pass over {}; give it a name that ends in .so or .dylib and has no leading dot",
        name.display()
    );
    let folder = home.customizations();
    ensure!(
        folder.exists() || home.config_file().exists(),
        "{} is no home, since it has no customizations/ and no config; name yours with --home DIR",
        std::path::absolute(&home.root)?.display()
    );
    let installed = folder.join(name);
    put(file, &folder, &installed).with_context(|| format!("cannot write {}", installed.display()))?;
    let mut stdout = io::stdout();
    writeln!(stdout, "installed {}", installed.display())?;
    for plugin in checked.plugins() {
        writeln!(stdout, "  {} ({}, version {})", plugin.name(), direction(plugin.export.kind), plugin.version)?;
    }
    warn_of_problems(&load(home, None)?);
    Ok(())
}

fn put(file: &Path, folder: &Path, installed: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    // The bridge skips the dotfile, and so sees the library only when it is whole.
    let mut incoming = tempfile::Builder::new().prefix(".incoming").tempfile_in(folder)?;
    io::copy(&mut File::open(file)?, incoming.as_file_mut())?;
    incoming.as_file().set_permissions(Permissions::from_mode(0o644))?;
    incoming.as_file().sync_all()?;
    incoming.persist(installed)?;
    Ok(())
}

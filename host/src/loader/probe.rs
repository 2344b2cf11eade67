//! Loads a library in a child process, where a crash or a hang costs nothing.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use super::{Refusal, library};

/// The hidden command that runs [`answer`].
pub const COMMAND: &str = "probe-plugin";
const TIME_LIMIT: Duration = Duration::from_secs(5);
/// Sets the verdict apart from whatever the library prints.
const VERDICT: &str = "mqferry-verdict ";

type Verdict = Result<(), Refusal>;

/// The running program. On Linux this holds even after an upgrade has replaced its file.
pub(super) fn this_program() -> PathBuf {
    let running = PathBuf::from("/proc/self/exe");
    if running.exists() { running } else { std::env::current_exe().unwrap_or_else(|_| "mqferry".into()) }
}

/// The child's side: loads `copy`, prints the verdict and exits.
#[allow(unsafe_code)]
pub fn answer(copy: &Path) -> ! {
    // SAFETY: `alarm` touches no memory. It ends a hung child whose parent has died.
    unsafe { libc::alarm(2 * TIME_LIMIT.as_secs() as u32) };
    let verdict: Verdict = library::open(copy).map(drop);
    let printed = writeln!(io::stdout(), "\n{VERDICT}{}", serde_json::json!(verdict));
    // SAFETY: `_exit` touches no memory. It skips the library's destructors, which say nothing about loading.
    unsafe { libc::_exit(printed.is_err().into()) }
}

/// The parent's side: passes if `program` loads `copy`.
pub(super) fn ask(program: &Path, copy: &Path) -> Verdict {
    let (status, verdict) = run(program, copy).map_err(|error| {
        Refusal::passing(format!("the process that checks it did not run ({error})"), "check the limits on processes")
    })?;
    let fix = "fix the code that runs when the library loads, or copy it again if it is damaged";
    verdict.unwrap_or_else(|| {
        Err(match status {
            Some(status) => Refusal::new(format!("it crashed while loading ({status})"), fix),
            None => Refusal::new(format!("it hung while loading (for {} s)", TIME_LIMIT.as_secs()), fix),
        })
    })
}

fn run(program: &Path, copy: &Path) -> io::Result<(Option<ExitStatus>, Option<Verdict>)> {
    // A file, since a pipe could fill up, or be held open by a process that the library starts.
    let mut output = tempfile::tempfile_in(copy.parent().unwrap_or(copy))?;
    let mut command = Command::new(program);
    command.arg(COMMAND).arg(copy).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(Stdio::null());
    let status = wait_or_kill(command.spawn()?)?;
    output.rewind()?;
    Ok((status, find_verdict(output)))
}

fn find_verdict(output: File) -> Option<Verdict> {
    let mut lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
    lines.find_map(|line| serde_json::from_slice(line.strip_prefix(VERDICT.as_bytes())?).ok())
}

fn wait_or_kill(mut child: Child) -> io::Result<Option<ExitStatus>> {
    let started = Instant::now();
    while started.elapsed() < TIME_LIMIT {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        std::thread::sleep(Duration::from_millis(2).max(started.elapsed() / 20));
    }
    child.kill()?;
    child.wait().map(|_| None)
}

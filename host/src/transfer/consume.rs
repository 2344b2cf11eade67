//! From Kafka to a file or a pipe. An offset is committed only once its record is safe in the output.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use indicatif::ProgressBar;
use mqferry_plugin_api::batch::epoch_millis;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};

use super::format::{Format, Schema};
use super::output::Output;
pub use super::reader::Plan;
use super::reader::Reader;
use super::{NAP, connection, progress_bar, records, thread_waker};
use crate::config::Cluster;
use crate::delivery::origin_of;
use crate::observe::log;

/// One sync and commit covers the batches of this long.
const COMMIT_EVERY: Duration = Duration::from_millis(250);
const LOOK_FOR_PARTITIONS_EVERY: Duration = Duration::from_secs(10);

pub enum Group {
    None,
    Named(String),
    /// `NAME_<topic>` for each topic.
    Job(String),
}

pub struct Job {
    pub cluster: Cluster,
    pub topics: Vec<String>,
    pub group: Group,
    pub commit: bool,
    pub limit: Option<u64>,
    pub plan: Plan,
    /// `None` is standard output.
    pub output: Option<PathBuf>,
    pub format: Format,
    pub schema: Option<Schema>,
    pub skip_invalid: bool,
}

struct Run<'a> {
    job: &'a Job,
    readers: Vec<Reader>,
    output: Output,
    waker: Waker,
    skipped: u64,
}

/// Answers a summary.
pub fn run(job: &Job) -> Result<String> {
    let started = Instant::now();
    let readers = open_readers(job)?;
    let interrupted = watch_signals()?;
    let output = Output::open(job.output.as_deref(), job.format)?;
    let mut run = Run { job, readers, output, waker: thread_waker(), skipped: 0 };
    let outcome = run.read(&interrupted);

    let Run { mut readers, output, waker, skipped, .. } = run;
    let mut summary = format!("wrote {}", records(output.records()));
    if skipped > 0 {
        summary += &format!(", skipped {skipped} invalid");
    }
    let has_read = output.records() + skipped > 0;
    if let Err(error) = output.close(job.commit) {
        let error = outcome.err().unwrap_or(error);
        bail!("{error:#}{}", if job.commit { "; what it may have missed is not committed" } else { "" });
    }
    let committed = if job.commit { commit_all(&mut readers, &waker, job.plan.timeout) } else { Ok(()) };
    summary += &match (&committed, job.commit) {
        (Ok(()), true) if !has_read => String::new(),
        (Ok(()), true) => {
            let groups: Vec<_> = readers.iter().filter_map(|reader| reader.group.as_deref()).collect();
            format!(", committed for {}", groups.join(" and "))
        }
        (Err(_), _) => ", and the next run repeats those that are not committed".into(),
        (_, false) => ", committed nothing".into(),
    };
    match outcome.and(committed) {
        Ok(()) => Ok(format!("{summary} ({:.1} s)", started.elapsed().as_secs_f64())),
        Err(error) => bail!("{error:#}; {summary}"),
    }
}

fn open_readers(job: &Job) -> Result<Vec<Reader>> {
    let topics = connection::find_topics(&job.cluster, &job.topics)?;
    let open = |group, topics| Reader::open(&job.cluster, group, topics, job.plan);
    match &job.group {
        Group::None => Ok(vec![open(None, &topics)?]),
        Group::Named(group) => Ok(vec![open(Some(group.clone()), &topics)?]),
        Group::Job(name) => topics.chunks(1).map(|one| open(Some(format!("{name}_{}", one[0].0)), one)).collect(),
    }
}

/// The first signal ends the run in good order, and the second at once.
fn watch_signals() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, 1, interrupted.clone())?;
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    // A limit on file sizes then fails a write, as a full disk does.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Ok(interrupted)
}

fn commit_all(readers: &mut [Reader], waker: &Waker, timeout: Duration) -> Result<()> {
    let started = Instant::now();
    for reader in readers {
        reader.end_batch();
        while reader.has_uncommitted() {
            if started.elapsed() > timeout {
                return Err(reader.commit_error(&reader.trouble().unwrap_or_else(|| "Kafka does not answer".into())));
            }
            reader.start_commit()?;
            thread::park_timeout(Duration::from_millis(2));
            reader.fetch(waker);
            reader.finish_commit()?;
        }
    }
    Ok(())
}

impl Run<'_> {
    fn remaining(&self) -> u64 {
        let until_limit = self.job.limit.map_or(u64::MAX, |limit| limit - self.output.records());
        self.readers.iter().map(Reader::remaining).fold(0, u64::saturating_add).min(until_limit)
    }

    fn read(&mut self, interrupted: &AtomicBool) -> Result<()> {
        let (Plan { follow, timeout, .. }, total) = (self.job.plan, self.remaining());
        let shares_terminal = self.job.output.is_none() && std::io::stdout().is_terminal();
        let has_end = !follow || self.job.limit.is_some();
        let bar = if shares_terminal { ProgressBar::hidden() } else { progress_bar(has_end.then_some(total)) };
        let [mut committed_at, mut looked_at] = [Instant::now(); 2];
        // Only naps count, since a slow output is not Kafka's silence.
        let mut silence = Duration::ZERO;
        while let remaining @ 1.. = self.remaining() {
            match interrupted.load(Ordering::Relaxed) {
                true if follow => break,
                true => bail!("interrupted"),
                false if !follow && silence > timeout => {
                    let trouble = self.readers.iter().find_map(Reader::trouble);
                    bail!(trouble.unwrap_or_else(|| format!("Kafka has sent nothing for {} s", timeout.as_secs())));
                }
                false => {}
            }
            let has_read = self.read_each()?;
            if !has_read {
                self.output.flush()?;
            }
            if self.job.commit && !self.job.format.is_dataset() && committed_at.elapsed() >= COMMIT_EVERY {
                self.commit_batches()?;
                committed_at = Instant::now();
            }
            if follow && looked_at.elapsed() >= LOOK_FOR_PARTITIONS_EVERY {
                // In an outage, which is reported anyway, the next look will do.
                self.readers.iter_mut().for_each(|reader| drop(reader.look_for_partitions()));
                looked_at = Instant::now();
                log::report_folded(false);
            }
            if !bar.is_hidden() {
                bar.set_message(records(self.output.records()));
                bar.set_position(total.saturating_sub(remaining));
            }
            if has_read {
                silence = Duration::ZERO;
            } else {
                let asleep = Instant::now();
                thread::park_timeout(NAP);
                silence += asleep.elapsed();
            }
        }
        Ok(())
    }

    /// Whether anything came.
    fn read_each(&mut self) -> Result<bool> {
        let Self { job, readers, output, waker, skipped } = self;
        let (limit, mut has_read) = (job.limit.unwrap_or(u64::MAX), false);
        for reader in readers {
            if output.records() == limit {
                break;
            }
            let now = epoch_millis();
            has_read |= reader.read(waker, |record| {
                let fits = job.schema.map_or(Ok(()), |schema| schema.check(record.body));
                if let Err(error) = fits.and_then(|()| output.push(record, now)) {
                    if !job.skip_invalid {
                        return Err(anyhow!("{}: {error}; --skip-invalid would pass over it", origin_of(record)));
                    }
                    *skipped += 1;
                    tracing::warn!("skipped {}: {error}", origin_of(record));
                }
                output.flush_if_full()?;
                Ok(output.records() < limit)
            })?;
        }
        Ok(has_read)
    }

    fn commit_batches(&mut self) -> Result<()> {
        for reader in &mut self.readers {
            match reader.finish_commit() {
                // A run without end sits out an outage.
                Err(error) if self.job.plan.follow && reader.trouble().is_some() => tracing::warn!("{error}"),
                result => result?,
            }
        }
        if self.readers.iter().any(Reader::has_uncommitted) {
            self.output.make_safe()?;
            self.readers.iter_mut().try_for_each(Reader::start_commit)?;
        }
        Ok(())
    }
}

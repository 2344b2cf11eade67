//! The bridge's process, from start to exit.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, sleep};

use super::leftovers::Leftovers;
use super::{Crashes, Handle, Supervisor, crash, files, identity, loop_guard};
use crate::config::{self, Cluster, Config, MqttAddress, MqttBroker, Sink, Source};
use crate::delivery::ports::Stop;
use crate::home::Home;
use crate::kafka::CreateTopic;
use crate::observe::log;
use crate::observe::metrics::Metrics;
use crate::{control, http};

/// The routes end sooner by themselves. This is for one whose disk hangs.
const EXIT_PATIENCE: Duration = Duration::from_secs(8);

pub struct Options {
    /// Replaces the config's broker address.
    pub mqtt: Option<MqttAddress>,
    pub http: SocketAddr,
    /// For brokers inside the process: replaces every cluster's address, and drops all logins.
    pub kafka: Option<String>,
    pub create_topic: Option<CreateTopic>,
    /// Runs on a thread of its own when every route is first ready.
    pub on_ready: Option<Box<dyn FnOnce() + Send>>,
}

impl Options {
    pub(super) fn applied_to(&self, mut config: Config) -> Config {
        config.mqtt.address = self.mqtt.clone().unwrap_or(config.mqtt.address);
        let Some(servers) = &self.kafka else { return config };
        let shared_group = config.mqtt.shared_group;
        config.mqtt = MqttBroker { address: config.mqtt.address, shared_group, ..MqttBroker::default() };
        // The stand-in takes a whole session timeout to let a restarted route rejoin its group.
        let quick = [("session.timeout.ms", "3000"), ("heartbeat.interval.ms", "300")];
        let replace = |cluster: &mut Arc<Cluster>| {
            let properties = quick.map(|(key, value)| (key.into(), config::Secret(value.into()))).into();
            let (id, bootstrap_servers) = (cluster.id.clone(), servers.clone());
            *cluster = Arc::new(Cluster { id, bootstrap_servers, properties, ..Cluster::default() });
        };
        config.clusters.iter_mut().for_each(replace);
        for route in &mut config.routes {
            if let Source::Kafka(source) = &mut route.source {
                replace(&mut source.cluster);
            }
            if let Sink::Kafka(sink) = &mut route.sink {
                replace(&mut sink.cluster);
            }
        }
        config
    }
}

/// Runs the bridge until it is told to stop, or with `retire` until it has retired.
pub fn run(home: &Home, options: Options, retire: bool) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(supervise(home, options, retire));
    crash::disarm();
    log::report_folded(true);
    runtime.shutdown_background();
    result
}

async fn supervise(home: &Home, mut options: Options, retire: bool) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    // Handled, a file size limit is a failed write like a full disk, and does not end the process.
    let _file_too_large = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
    raise_file_limit();
    let loaded = config::load(home).map_err(|report| anyhow!("the config is invalid\n{report}"))?;
    let _lock = identity::lock(home)?;
    let (instance_id, data) = (identity::instance_id(home)?, home.data());
    let listener = tokio::net::TcpListener::bind(options.http).await;
    let listener =
        listener.with_context(|| format!("cannot serve HTTP on {}; name another address with --http", options.http))?;
    tracing::info!(
        "mqferry {}, instance {instance_id}, serving HTTP on http://{}",
        env!("CARGO_PKG_VERSION"),
        listener.local_addr()?
    );

    let ((events, mut inbox), metrics) = (unbounded_channel(), Arc::new(Metrics::new()?));
    let bridge = Handle(events);
    tokio::spawn(control::serve(control::bind(&data)?, bridge.clone()));
    tokio::spawn(http::serve(listener, bridge.clone(), metrics.clone()));
    if let Some(on_ready) = options.on_ready.take() {
        tokio::spawn(when_ready(bridge.clone(), on_ready));
    }
    let crashes =
        Crashes::arm(&data).with_context(|| format!("cannot keep a record of crashes in {}", data.display()))?;
    let reload = files::watch_config(home.clone(), loaded.files.clone(), bridge.clone())?;
    let (catalog, rescan) = files::watch_plugins(home, bridge.clone())?;
    let mut supervisor = Supervisor {
        guard: tokio::sync::watch::Sender::new(Arc::new(loop_guard(&loaded.config, &instance_id))),
        home: home.clone(),
        options,
        instance_id,
        bridge,
        metrics,
        config: None,
        config_problem: None,
        last_reload: Default::default(),
        broker: Arc::default(),
        plans: Default::default(),
        slots: Default::default(),
        leftovers: Leftovers::new(data),
        topic_services: Vec::new(),
        catalog,
        rescan,
        plugin_problems: None,
        crashes,
        is_enabled: true,
        is_reloading: false,
        era: 0,
        builds: 0,
        toggle_waiters: Vec::new(),
        ending: None,
        retire_waiters: Vec::new(),
    };
    supervisor.apply(loaded, false);
    supervisor.handle(super::Event::Toggled);
    supervisor.reconcile();
    if retire {
        supervisor.retire().map_err(|reason| anyhow!(reason))?;
    }

    let mut exit_by = None;
    let mut folding = tokio::time::interval(Duration::from_secs(1));
    while !supervisor.has_ended() && exit_by.is_none_or(|deadline| Instant::now() < deadline) {
        let stop = async { tokio::select!(_ = terminate.recv() => (), _ = interrupt.recv() => ()) };
        tokio::select! {
            Some(event) = inbox.recv() => supervisor.handle(event),
            _ = hang_up.recv() => reload.send(true),
            () = stop, if exit_by.is_none() => {
                tracing::info!("stopping");
                crash::disarm();
                supervisor.end(Stop::Shutdown);
                exit_by = Some(Instant::now() + EXIT_PATIENCE);
            }
            () = sleep(Duration::from_millis(50)), if supervisor.is_unsettled() => {}
            _ = folding.tick() => {
                log::report_folded(false);
                continue;
            }
        }
        supervisor.reconcile();
    }
    if supervisor.ending == Some(Stop::Retire) {
        tracing::info!("retired: the spools are delivered, and the MQTT sessions have ended");
        supervisor.retire_waiters.drain(..).for_each(|waiter| _ = waiter.send(()));
        // Lets the control socket pass that on.
        sleep(Duration::from_millis(50)).await;
    }
    ensure!(!retire || supervisor.ending == Some(Stop::Retire), "stopped before it had retired; run `retire` again");
    Ok(())
}

/// Each route needs about a dozen descriptors, and the usual soft limit is 1,024.
fn raise_file_limit() {
    if let Err(error) = rlimit::increase_nofile_limit(65_536) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

async fn when_ready(bridge: Handle, on_ready: Box<dyn FnOnce() + Send>) {
    while !bridge.status().await.unready().is_empty() {
        sleep(Duration::from_millis(50)).await;
    }
    std::thread::spawn(on_ready);
}

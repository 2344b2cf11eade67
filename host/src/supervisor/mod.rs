//! Keeps the running routes equal to what the config, the plugin folder and the toggle say.
//!
//! Each event changes what is wanted or known, and [`Supervisor::reconcile`] then takes whatever steps are due.

mod crash;
mod files;
mod handle;
mod identity;
mod instance;
mod leftovers;
mod process;
mod runner;
mod services;
mod slot;
pub mod toggle;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use crash::Crashes;
pub use handle::Handle;
pub use identity::lock;
use parking_lot::Mutex;
pub use process::{Options, run};
use tokio::sync::oneshot;

use self::instance::Instance;
use self::leftovers::Leftovers;
use self::runner::{Command, Plan, Runner};
use self::services::Services;
use self::slot::{Slot, Surroundings};
use self::watch::Nudge;
use crate::config::{self, Config, Loaded, MqttBroker, Source};
use crate::delivery::ports::Stop;
use crate::home::Home;
use crate::kafka::TopicService;
use crate::loader::Catalog;
use crate::mqtt::LoopGuard;
use crate::observe::log::route_span;
use crate::observe::metrics::Metrics;
use crate::observe::status::{Library, Reload, Status};
use crate::store::RouteFolder;

const RESTART_DELAY: Duration = Duration::from_secs(2);

enum Event {
    /// The flag says that the reload was asked for.
    Config(Result<Loaded, config::Report>, bool),
    Toggled,
    Plugins {
        reloaded: bool,
    },
    Built {
        route: String,
        number: u64,
        instance: Result<Arc<Instance>, String>,
    },
    Stopped {
        route: String,
        error: Option<String>,
    },
    Call(Box<dyn FnOnce(&mut Supervisor) + Send>),
}

struct Supervisor {
    home: Home,
    options: Options,
    instance_id: String,
    bridge: Handle,
    metrics: Arc<Metrics>,
    config: Option<Config>,
    /// Why the config on disk is not the one in effect.
    config_problem: Option<String>,
    last_reload: Reload,
    broker: Arc<MqttBroker>,
    plans: BTreeMap<String, Plan>,
    slots: BTreeMap<String, Slot>,
    leftovers: Leftovers,
    guard: tokio::sync::watch::Sender<Arc<LoopGuard>>,
    topic_services: Vec<Arc<TopicService>>,
    catalog: Arc<Mutex<Catalog>>,
    rescan: Nudge,
    /// `None` until the plugin folder has been read.
    plugin_problems: Option<Vec<String>>,
    crashes: Crashes,
    is_enabled: bool,
    /// `enable` waits for the libraries to be loaded afresh.
    is_reloading: bool,
    era: u64,
    builds: u64,
    toggle_waiters: Vec<oneshot::Sender<()>>,
    ending: Option<Stop>,
    retire_waiters: Vec<oneshot::Sender<()>>,
}

impl Supervisor {
    fn handle(&mut self, event: Event) {
        match event {
            Event::Config(Ok(loaded), was_asked) => self.apply(loaded, was_asked),
            Event::Config(Err(report), was_asked) => {
                let problem =
                    format!("the config on disk is invalid, so the old one stays in effect: {}", report.brief());
                if self.config_problem.replace(problem.clone()) != Some(problem) || was_asked {
                    self.last_reload = Reload::now(false, report.brief());
                    tracing::error!("the config on disk is invalid, so the old one stays in effect:\n{report}");
                }
            }
            Event::Toggled if toggle::is_enabled(&self.home) != self.is_enabled => self.toggle(!self.is_enabled),
            Event::Toggled => {}
            Event::Plugins { reloaded } => {
                let (problems, known) =
                    (self.catalog.lock().problems(), self.plugin_problems.take().unwrap_or_default());
                for problem in problems.iter().filter(|problem| !known.contains(problem)) {
                    tracing::warn!("{problem}");
                    self.last_reload = Reload::now(false, problem.clone());
                }
                self.plugin_problems = Some(problems);
                self.era += u64::from(reloaded);
                self.is_reloading &= !reloaded;
            }
            Event::Built { route, number, instance } => {
                if let Some(news) = self.slots.get_mut(&route).and_then(|slot| slot.built(number, instance)) {
                    self.last_reload = news;
                }
            }
            Event::Stopped { route, error } => self.stopped(&route, error),
            Event::Call(call) => call(self),
        }
    }

    fn apply(&mut self, loaded: Loaded, was_asked: bool) {
        let config = self.options.applied_to(loaded.config);
        let was_invalid = self.config_problem.take().is_some();
        if self.config.as_ref() == Some(&config) {
            if was_asked || was_invalid {
                self.announce("reloaded the config: nothing has changed".into());
            }
            return;
        }
        if self.ending == Some(Stop::Retire) {
            return tracing::warn!("an edit does not apply while the bridge retires; stop it, and run `retire` again");
        }
        loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let verb = if self.config.is_some() { "reloaded" } else { "loaded" };
        let routes = config::counted(config.routes.len(), "route");
        self.announce(format!("{verb} {}: {routes}", self.home.config_file().display()));
        self.broker = Arc::new(config.mqtt.clone());
        // Before any route subscribes to a new filter, the publishers must know it.
        self.guard.send_replace(Arc::new(loop_guard(&config, &self.instance_id)));
        self.topic_services.retain(|service| config.clusters.contains(service.cluster()));
        let plan = |route: &config::Route| Plan {
            route: route.clone(),
            broker: self.broker.clone(),
            client_id: route
                .mqtt_client_id
                .clone()
                .unwrap_or_else(|| format!("mqferry-{}-{}", self.instance_id, route.id)),
            spool_max_bytes: config.spool_max_bytes,
            dead_letters_max_bytes: config.dead_letters_max_bytes,
        };
        self.plans = config.routes.iter().map(|route| (route.id.clone(), plan(route))).collect();
        if self.config.replace(config).is_none() {
            RouteFolder::ids(&self.home.data())
                .iter()
                .for_each(|id| self.leftovers.adopt(id, &self.broker, &self.plans));
        }
    }

    fn announce(&mut self, reload: String) {
        tracing::info!("{reload}");
        self.last_reload = Reload::now(true, reload);
    }

    fn toggle(&mut self, enabled: bool) {
        tracing::info!("{}", if enabled { "the bridge is enabled" } else { toggle::DISABLED_NOTICE });
        self.is_enabled = enabled;
        if enabled {
            self.crashes.forgive();
            self.is_reloading = true;
            self.rescan.send(true);
        }
    }

    /// The answer comes when every route has been told.
    fn set_enabled(&mut self, enabled: bool) -> Result<oneshot::Receiver<()>, String> {
        toggle::set_enabled(&self.home, enabled).map_err(|error| format!("{error:#}"))?;
        self.toggle(enabled);
        let (waiter, answer) = oneshot::channel();
        self.toggle_waiters.push(waiter);
        Ok(answer)
    }

    fn retire(&mut self) -> Result<oneshot::Receiver<()>, String> {
        if !self.is_enabled {
            return Err("the bridge is disabled, so it cannot deliver its spool; run `mqferry enable` first".into());
        }
        if let Some(left) = self.leftovers.statuses().find(|left| left.spool_bytes > 0) {
            return Err(format!(
                "the spool of {:?} cannot be delivered, since that route is not in the config; put it back first",
                left.route
            ));
        }
        self.end(Stop::Retire);
        let (waiter, answer) = oneshot::channel();
        self.retire_waiters.push(waiter);
        Ok(answer)
    }

    fn end(&mut self, stop: Stop) {
        if self.ending != Some(Stop::Shutdown) {
            self.ending = Some(stop);
            self.slots.values_mut().for_each(|slot| slot.is_stopping = false);
        }
    }

    fn stopped(&mut self, id: &str, error: Option<String>) {
        let Some(slot) = self.slots.get_mut(id) else { return };
        if let Some(error) = &error {
            tracing::error!(parent: &route_span(id), "{error}");
        }
        (slot.commands, slot.failure) = (None, error.map(|error| (error, Instant::now())));
    }

    fn reconcile(&mut self) {
        self.stop_routes();
        self.start_routes();
        // The lock is held only by a scan, whose end is an event.
        let catalog = self.catalog.clone();
        let catalog = catalog.lock();
        let Self { topic_services, metrics, options, .. } = self;
        let mut services = |plan: &Plan| {
            let cluster = plan.route.cluster().cloned().unwrap_or_default();
            if !topic_services.iter().any(|service| *service.cluster() == cluster) {
                topic_services.push(Arc::new(TopicService::new(cluster.clone(), options.create_topic.clone())));
            }
            let topics =
                topic_services.iter().find(|service| *service.cluster() == cluster).expect("it was just added");
            Services::new(&plan.route, topics.clone(), metrics.clone())
        };
        let mut around = Surroundings {
            catalog: (self.plugin_problems.is_some() && !self.is_reloading).then_some(&*catalog),
            crashes: &mut self.crashes,
            services: &mut services,
            bridge: &self.bridge,
            era: self.era,
            builds: &mut self.builds,
        };
        for slot in self.slots.values_mut().filter(|slot| slot.commands.is_some()) {
            slot.follow_logic(&mut around);
            slot.follow_toggle(self.is_enabled, self.is_reloading);
        }
        if !self.is_enabled || !self.is_reloading && !self.slots.values().any(Slot::is_building) {
            self.toggle_waiters.drain(..).for_each(|waiter| _ = waiter.send(()));
        }
    }

    fn stop_routes(&mut self) {
        for (id, slot) in &mut self.slots {
            match self.plans.get(id).filter(|plan| self.ending.is_none() && slot.plan.fits(plan)) {
                _ if slot.is_stopping => {}
                Some(plan) if slot.plan.route.logic != plan.route.logic => slot.plan = plan.clone(),
                Some(_) => {}
                None => {
                    slot.is_stopping = true;
                    slot.send(Command::Stop(self.ending.unwrap_or(Stop::Reload)));
                }
            }
        }
        let is_retiring = self.ending == Some(Stop::Retire);
        let is_over = |_: &String, slot: &mut Slot| {
            slot.commands.is_none() && slot.is_stopping && !(is_retiring && slot.failure.is_some())
        };
        for (id, slot) in self.slots.extract_if(.., is_over) {
            if is_retiring {
                self.plans.remove(&id);
            }
            if !self.plans.contains_key(&id) {
                tracing::info!(parent: &route_span(&id), "the route has ended");
                self.metrics.forget_route(&id);
            }
            self.leftovers.adopt(&id, &slot.plan.broker, &self.plans);
        }
    }

    fn start_routes(&mut self) {
        if self.ending.is_some() {
            return;
        }
        for (id, plan) in &self.plans {
            let failure = self.slots.get(id).map(|slot| slot.failure.clone().filter(|_| slot.commands.is_none()));
            let is_due = failure
                .as_ref()
                .is_none_or(|failure| failure.as_ref().is_some_and(|it| it.1.elapsed() >= RESTART_DELAY));
            // A route that is still stopping may hold the client id that this one takes over.
            if !is_due || self.slots.values().any(|slot| slot.is_stopping && slot.plan.client_id == plan.client_id) {
                continue;
            }
            self.leftovers.reclaim(plan);
            let mut slot = Slot::new(plan.clone(), self.metrics.for_route(&plan.route));
            let runner = Runner {
                plan: plan.clone(),
                folder: RouteFolder::new(&self.home.data(), id),
                guard: self.guard.subscribe(),
                metrics: slot.metrics.clone(),
                bridge: self.bridge.clone(),
            };
            match runner.spawn() {
                Ok(commands) => slot.commands = Some(commands),
                Err(error) => slot.failure = Some((format!("cannot start the route: {error}"), Instant::now())),
            }
            self.slots.insert(id.clone(), slot);
        }
    }

    fn slot(&self, id: &str) -> Result<&Slot, String> {
        let known = || Vec::from_iter(self.slots.keys().map(String::as_str)).join(", ");
        self.slots.get(id).ok_or_else(|| format!("the config has no route {id:?}; it has: {}", known()))
    }

    fn is_unsettled(&self) -> bool {
        self.ending.is_some() || self.slots.values().any(Slot::is_unsettled)
    }

    fn has_ended(&self) -> bool {
        let waits_for_sessions = self.ending == Some(Stop::Retire) && self.leftovers.is_ending_sessions();
        self.ending.is_some() && self.slots.is_empty() && !waits_for_sessions
    }

    /// All but the routes that run.
    fn status_of_the_rest(&self) -> Status {
        let problems = self.config_problem.iter().chain(self.plugin_problems.iter().flatten()).cloned().collect();
        let mut libraries = BTreeMap::new();
        for plugin in self.catalog.lock().plugins() {
            let (file, version) = (plugin.file.display().to_string(), plugin.version.clone());
            libraries
                .entry(file.clone())
                .or_insert(Library { file, version, exports: Vec::new() })
                .exports
                .push(plugin.name().into());
        }
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            instance: self.instance_id.clone(),
            enabled: self.is_enabled,
            plugins: libraries.into_values().collect(),
            last_reload: self.last_reload.clone(),
            routes: self.leftovers.statuses().collect(),
            problems,
        }
    }
}

fn loop_guard(config: &Config, instance_id: &str) -> LoopGuard {
    let filters = config.routes.iter().flat_map(|route| match &route.source {
        Source::Mqtt(source) if !source.accept_own_messages => &source.filters[..],
        _ => &[],
    });
    let name = config.mqtt.shared_group.as_deref().unwrap_or(instance_id);
    LoopGuard::new(name.into(), filters.map(String::as_str).collect())
}

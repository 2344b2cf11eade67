//! The supervisor's view of one route: its thread, and which logic it runs or waits for.

mod status;

use std::sync::Arc;
use std::time::{Duration, Instant};

use mqferry_plugin_api::abi::Kind;
use tokio::sync::mpsc::UnboundedSender;

use super::crash::{self, Crashes};
use super::instance::{Instance, Plugins};
use super::runner::{Command, Plan};
use super::services::Services;
use super::{Event, Handle};
use crate::config::{Logic, Transform};
use crate::delivery::Backoff;
use crate::loader::Catalog;
use crate::observe::log::route_span;
use crate::observe::metrics::RouteMetrics;
use crate::observe::status::Reload;

const LONGEST_INIT_RETRY: Duration = Duration::from_secs(10);

/// An `init` that takes longer is reported, and `enable` goes on without it.
const SLOW_INIT: Duration = Duration::from_secs(5);

/// What an instance is made from.
#[derive(Clone)]
struct Recipe {
    logic: Logic,
    plugins: Plugins,
    /// Rises with each `enable`.
    era: u64,
}

impl Recipe {
    fn is(&self, other: &Self) -> bool {
        let loads = |recipe: &Self| Vec::from_iter(recipe.plugins.iter().map(|plugin| plugin.load));
        self.logic == other.logic && loads(self) == loads(other) && self.era == other.era
    }
}

/// The names that a logic needs from libraries.
fn names(logic: &Logic) -> [Option<&str>; 2] {
    [if let Transform::Plugin(name) = &logic.transform { Some(name) } else { None }, logic.partitioner.as_deref()]
}

enum Build {
    Running { since: Instant },
    Failed { retry_at: Instant },
    Done,
}

/// The recipe that the route should run, and how far it is.
struct Wanted {
    recipe: Recipe,
    number: u64,
    build: Build,
    backoff: Backoff,
}

pub struct Slot {
    pub plan: Plan,
    pub metrics: RouteMetrics,
    /// `None` while no thread runs.
    pub commands: Option<UnboundedSender<Command>>,
    pub is_stopping: bool,
    /// Why the thread ended, and when.
    pub failure: Option<(String, Instant)>,
    is_enabled: bool,
    active: Option<Recipe>,
    wanted: Option<Wanted>,
    /// Why the route does not run what the config and the folder say.
    note: Option<String>,
}

/// What a slot needs from the supervisor to follow the plugin folder.
pub struct Surroundings<'a> {
    /// `None` until the folder has been read.
    pub catalog: Option<&'a Catalog>,
    pub crashes: &'a mut Crashes,
    pub services: &'a mut dyn FnMut(&Plan) -> Services,
    pub bridge: &'a Handle,
    pub era: u64,
    pub builds: &'a mut u64,
}

impl Slot {
    pub fn new(plan: Plan, metrics: RouteMetrics) -> Self {
        let (commands, failure, active, wanted, note) = Default::default();
        Self { plan, metrics, commands, is_stopping: false, failure, is_enabled: true, active, wanted, note }
    }

    pub fn send(&self, command: Command) {
        // If the thread has ended, its event is on the way.
        let _ = self.commands.as_ref().map(|commands| commands.send(command));
    }

    /// Forwarding resumes only once the fresh instance is there, so that it is the one that gets the backlog.
    pub fn follow_toggle(&mut self, is_enabled: bool, is_reloading: bool) {
        let is_enabled = is_enabled && (self.is_enabled || !is_reloading && !self.is_building());
        if std::mem::replace(&mut self.is_enabled, is_enabled) != is_enabled {
            self.send(Command::SetEnabled(is_enabled));
        }
    }

    pub fn is_building(&self) -> bool {
        matches!(self.wanted, Some(Wanted { build: Build::Running { since }, .. }) if since.elapsed() < SLOW_INIT)
    }

    /// Whether time alone can change what it needs.
    pub fn is_unsettled(&self) -> bool {
        self.failure.is_some() || self.wanted.as_ref().is_some_and(|wanted| !matches!(wanted.build, Build::Done))
    }

    pub fn can_forward(&self) -> bool {
        self.is_enabled && self.active.is_some()
    }

    /// Starts to make a new instance if the config, the libraries or the era have changed.
    pub fn follow_logic(&mut self, around: &mut Surroundings<'_>) {
        let _in_route = route_span(&self.plan.route.id).entered();
        if self.active.take_if(|active| names(&active.logic) != names(&self.plan.route.logic)).is_some() {
            self.send(Command::Swap(None));
        }
        let plugins = match (names(&self.plan.route.logic), around.catalog) {
            ([None, None], _) => Ok(Plugins::default()),
            (_, None) => return,
            (_, Some(catalog)) => self.find_plugins(catalog),
        };
        let recipe = match plugins.and_then(|plugins| self.vet(plugins, around.crashes)) {
            Ok(plugins) => Recipe { logic: self.plan.route.logic.clone(), plugins, era: around.era },
            Err(reason) => {
                self.wanted = None;
                return self.set_note(&reason);
            }
        };
        let backoff = match &self.wanted {
            Some(Wanted { recipe: same, build, backoff, .. }) if same.is(&recipe) => match build {
                Build::Failed { retry_at } if *retry_at <= Instant::now() => *backoff,
                Build::Running { since } if since.elapsed() >= SLOW_INIT => {
                    return self.set_note("the plugin's init does not return");
                }
                _ => return,
            },
            _ => Backoff::default(),
        };
        *around.builds += 1;
        let (route, plugins, number) = (self.plan.route.clone(), recipe.plugins.clone(), *around.builds);
        let (services, bridge, tag) = ((around.services)(&self.plan), around.bridge.clone(), self.tag(&plugins));
        self.wanted = Some(Wanted { recipe, number, build: Build::Running { since: Instant::now() }, backoff });
        let spawned = std::thread::Builder::new().name(tag.clone()).stack_size(8 << 20).spawn(move || {
            let instance = services.span.in_scope(|| Instance::start(&route, &plugins, &services, tag));
            bridge.send(Event::Built { route: route.id, number, instance: instance.map(Arc::new) });
        });
        if let Err(error) = spawned {
            self.built(number, Err(format!("cannot start a thread: {error}")));
        }
    }

    fn find_plugins(&self, catalog: &Catalog) -> Result<Plugins, String> {
        let [transformer, partitioner] = names(&self.plan.route.logic);
        Ok(Plugins {
            transformer: transformer.map(|name| catalog.find(name, self.plan.route.kind())).transpose()?,
            partitioner: partitioner.map(|name| catalog.find(name, Kind::Partitioner)).transpose()?,
        })
    }

    fn tag(&self, plugins: &Plugins) -> String {
        crash::tag(&self.plan.route.id, plugins.iter().map(|plugin| plugin.digest))
    }

    fn vet(&self, plugins: Plugins, crashes: &mut Crashes) -> Result<Plugins, String> {
        let (tag, who) = (self.tag(&plugins), || describe(&plugins));
        if let Some(crash) = crashes.take_latest(&tag) {
            tracing::error!(
                "{} crashed the bridge with {} on this route, and the bridge has restarted",
                who(),
                crash.cause
            );
        }
        if crashes.is_banned(&tag) {
            return Err(format!(
                "{} crashed the bridge twice; replace the library, or run `mqferry enable` to try again",
                who()
            ));
        }
        Ok(plugins)
    }

    fn set_note(&mut self, reason: &str) {
        let note = match &self.active {
            Some(active) => format!("{} goes on as it was loaded, but: {reason}", describe(&active.plugins)),
            None => format!("the route waits, and keeps its messages: {reason}"),
        };
        if self.note.as_ref() != Some(&note) {
            tracing::warn!(parent: &route_span(&self.plan.route.id), "{note}");
        }
        self.note = Some(note);
    }

    /// Answers with the news, if a plugin was tried.
    pub fn built(&mut self, number: u64, instance: Result<Arc<Instance>, String>) -> Option<Reload> {
        let (id, wanted) = (self.plan.route.id.clone(), self.wanted.as_mut().filter(|wanted| wanted.number == number)?);
        match instance {
            Ok(instance) => {
                let running = wanted.recipe.plugins.iter().next().map(|_| describe(&wanted.recipe.plugins));
                (wanted.build, self.active, self.note) = (Build::Done, Some(wanted.recipe.clone()), None);
                self.send(Command::Swap(Some(instance)));
                let running = running?;
                tracing::info!(parent: &route_span(&id), "now running {running}");
                Some(Reload::now(true, format!("{id} now runs {running}")))
            }
            Err(reason) => {
                wanted.build = Build::Failed { retry_at: Instant::now() + wanted.backoff.next(LONGEST_INIT_RETRY) };
                self.set_note(&reason);
                Some(Reload::now(false, format!("{id}: {reason}")))
            }
        }
    }
}

fn describe(plugins: &Plugins) -> String {
    let each = plugins
        .iter()
        .map(|plugin| format!("{} ({}, version {})", plugin.name(), plugin.file.display(), plugin.version));
    Some(each.collect::<Vec<_>>().join(" with "))
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "the mapping".into())
}

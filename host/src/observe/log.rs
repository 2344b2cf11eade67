//! The log: to stderr, with repeated warnings and errors folded into a count.

use std::fmt::{self, Write};
use std::io::IsTerminal;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Span, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, fmt as format};

/// Within this time, one place in the code logs each text once for each route, and at most `BURST` texts.
const WINDOW: Duration = Duration::from_secs(10);
const BURST: usize = 10;

const FOLDED_TARGET: &str = "mqferry::folded";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Log")]
#[group(id = "logging")]
pub struct Args {
    /// The least important lines to log: error, warn, info, debug or trace
    #[arg(long, global = true, env = "MQFERRY_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: Level,
    /// Text for people, or one JSON object a line
    #[arg(long, global = true, env = "MQFERRY_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: Format,
}

/// The module `muted` logs nothing.
pub fn install(args: &Args, muted: Option<&str>) {
    // Other crates' lines could show what ours hide, such as a token in a request.
    let filter =
        EnvFilter::new(format!("mqferry={}{}", args.log_level, muted.map_or(String::new(), |it| format!(",{it}=off"))));
    // A closed stderr must not end the bridge.
    let lines = format::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let lines = match args.log_format {
        Format::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(filter).with(Folding).with(lines).init();
}

/// The span whose id marks each line of a route. It is at the highest level, so that no log level hides it.
pub fn route_span(id: &str) -> Span {
    tracing::error_span!(parent: None, "route", id = %id)
}

struct Window {
    since: Instant,
    texts: Vec<String>,
    folded: u64,
    route: Option<RouteId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct RouteId(String);

type Windows = HashMap<(Identifier, Option<RouteId>), Window>;

static WINDOWS: LazyLock<Mutex<Windows>> = LazyLock::new(Mutex::default);

fn text_of(record: impl FnOnce(&mut dyn tracing::field::Visit)) -> String {
    let mut text = String::new();
    record(&mut |_: &Field, value: &dyn fmt::Debug| _ = write!(text, "{value:?}"));
    text
}

struct Folding;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Folding {
    fn on_new_span(&self, attributes: &tracing::span::Attributes<'_>, id: &tracing::Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id).filter(|span| span.name() == "route") {
            span.extensions_mut().insert(RouteId(text_of(|visit| attributes.record(visit))));
        }
    }

    fn event_enabled(&self, event: &Event<'_>, context: Context<'_, S>) -> bool {
        if *event.metadata().level() > Level::WARN || event.metadata().target() == FOLDED_TARGET {
            return true;
        }
        let route = context.event_span(event).and_then(|span| span.extensions().get::<RouteId>().cloned());
        let mut windows = WINDOWS.lock();
        let fresh = || Window { since: Instant::now(), texts: Vec::new(), folded: 0, route: route.clone() };
        let window = windows.entry((event.metadata().callsite(), route.clone())).or_insert_with(fresh);
        let text = (window.texts.len() < BURST).then(|| text_of(|visit| event.record(visit)));
        let text = text.filter(|text| !window.texts.contains(text));
        let is_new = text.is_some();
        window.folded += u64::from(!is_new);
        window.texts.extend(text);
        is_new
    }
}

/// Ends the windows that are over, or `all`, and logs what they folded. Call it about once a second.
pub fn report_folded(all: bool) {
    let over: Vec<_> = WINDOWS.lock().extract_if(|_, window| all || window.since.elapsed() >= WINDOW).collect();
    for (_, Window { texts, folded, route, .. }) in over.into_iter().filter(|(_, window)| window.folded > 0) {
        let span = route.map_or_else(Span::none, |route| route_span(&route.0));
        let last = texts.last().map_or("", String::as_str);
        tracing::warn!(target: FOLDED_TARGET, parent: &span, "{folded} more like this: {last}");
    }
}

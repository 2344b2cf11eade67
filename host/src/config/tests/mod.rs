//! Configs as users write them, read from a real folder.

mod errors;
mod files;
mod mappings;
mod registries;
mod settings;
mod stores;
mod xsd;

use mqferry_plugin_api::abi::Instance;
use mqferry_plugin_api::batch::Batch;
use mqferry_plugin_api::testing::{TestHost, TestMessage};
use tempfile::TempDir;

use super::*;

/// Uses every route element, and loads without a warning.
const FULL: &str = include_str!("../../../tests/fixtures/every-route-element.xml");

struct Folder {
    dir: TempDir,
    variables: Vec<(&'static str, String)>,
}

impl Folder {
    fn new() -> Self {
        Self { dir: TempDir::new().unwrap(), variables: Vec::new() }
    }

    fn file(self, path: &str, bytes: impl AsRef<[u8]>) -> Self {
        let path = self.dir.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
        self
    }

    fn variable(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    fn load(&self) -> Result<Loaded, Report> {
        let home = Home { root: self.dir.path().into(), data_dir: None, instance_id: None };
        load_in(&home, &|name| Some(self.variables.iter().find(|variable| variable.0 == name)?.1.clone()), None)
    }

    fn config(self, xml: impl AsRef<[u8]>) -> Self {
        self.file("config/config.xml", xml)
    }

    #[track_caller]
    fn valid(&self) -> Loaded {
        self.load().unwrap_or_else(|report| panic!("{report}"))
    }

    #[track_caller]
    fn route(&self) -> Route {
        self.valid().config.routes.remove(0)
    }

    /// Asserts that there is one error, and that it says this.
    #[track_caller]
    fn refuses(&self, text: &str) {
        let report = self.load().expect_err("it loaded");
        assert!(report.count() == 1 && report.to_string().contains(text), "wanted {text:?} alone in:\n{report}");
    }

    #[track_caller]
    fn warns(&self, text: &str) {
        let warnings = self.valid().warnings;
        assert!(warnings.len() == 1 && warnings[0].contains(text), "wanted {text:?} alone in {warnings:#?}");
    }

    /// Runs the first route's mapping on one message, through the ABI.
    #[track_caller]
    fn map<O: TestMessage>(&self, input: impl TestMessage) -> mqferry_plugin_api::Result<Vec<O>> {
        let Transform::Mapping(mapping) = self.route().logic.transform else { panic!("it is no mapping") };
        let instance = crate::builtin::instantiate(&mapping, TestHost::default().handle())?;
        let Instance::Transformer(transformer) = instance else { panic!("it is no transformer") };
        let (mut inputs, mut outputs) = (Batch::default(), Batch::default());
        input.pack(&mut inputs);
        match transformer.transform(&inputs, [0][..].into(), &mut outputs).failure.into_option() {
            Some(failure) => Err(failure.into_error()),
            None => Ok((0..outputs.len()).map(|index| O::unpack(&outputs.get_output(&inputs, index))).collect()),
        }
    }

    /// Asserts that the message is dead-lettered with this in the reason.
    #[track_caller]
    fn dead_letters(&self, input: impl TestMessage, text: &str) {
        let error = self.map::<mqferry_plugin_api::testing::TestRecord>(input).expect_err("it was mapped");
        assert!(error.kind() == mqferry_plugin_api::ErrorKind::Permanent, "{error:?}");
        assert!(error.to_string().contains(text), "wanted {text:?} in: {error}");
    }
}

fn tag(name: &str, content: impl std::fmt::Display) -> String {
    format!("<{name}>{content}</{name}>")
}

/// A whole file, whose cluster `main` has these further elements.
fn document(cluster: &str, rest: &str) -> String {
    let main = tag("kafka-cluster", format!("<id>main</id><bootstrap-servers>kafka:9092</bootstrap-servers>{cluster}"));
    tag("kafka-configuration", tag("kafka-clusters", main) + rest)
}

fn with(rest: impl AsRef<str>) -> Folder {
    Folder::new().config(document("", rest.as_ref()))
}

fn with_cluster(elements: impl AsRef<str>) -> Folder {
    Folder::new().config(document(elements.as_ref(), ""))
}

fn route(element: &str, id: &str, body: &str) -> String {
    tag(element, format!("<id>{id}</id><cluster-id>main</cluster-id>{body}"))
}

/// A mapping from the filter `#`.
fn up(topic: &str, rest: &str) -> String {
    let body = tag("mqtt-topic-filters", tag("mqtt-topic-filter", "#")) + &tag("kafka-topic", topic) + rest;
    tag("mqtt-to-kafka-mappings", route("mqtt-to-kafka-mapping", "up", &body))
}

const READS_IN: &str = "<kafka-topics><kafka-topic>in</kafka-topic></kafka-topics>";

/// A mapping from the Kafka topic `in`.
fn down(rest: &str) -> String {
    tag("kafka-to-mqtt-mappings", route("kafka-to-mqtt-mapping", "down", &format!("{READS_IN}{rest}")))
}

fn across(topic: &str, rest: &str) -> String {
    let body = format!("{READS_IN}{}{rest}", tag("kafka-topic", topic));
    tag("kafka-to-kafka-mappings", route("kafka-to-kafka-mapping", "across", &body))
}

fn to_topic(topic: &str) -> String {
    tag("mqtt-topics", tag("mqtt-topic", topic))
}

fn pair(element: &str, key: &str, value: &str) -> String {
    tag(element, tag("key", key) + &tag("value", value))
}

fn with_pattern(routes: String, pattern: &str) -> Folder {
    with(routes.replace(&tag("kafka-topic", "in"), &tag("kafka-topic-pattern", pattern)))
}

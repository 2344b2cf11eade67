//! `mqferry new`

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mqferry_plugin_api::sources;

use crate::config;
use crate::home::Home;

const API: &str = "mqferry-plugin-api";
/// What the templates call the plugin.
const PLACEHOLDER: &str = "PLUGIN-NAME";

/// Write a plugin crate that builds and passes its test, and print its lines for config.xml
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mqferry new by-site")]
pub struct Args {
    /// The folder to create. Its name becomes that of the crate and of the transformer
    #[arg(value_name = "NAME", value_parser = crate_folder)]
    folder: PathBuf,
    /// What the plugin exports
    #[arg(long, value_enum, default_value = "mqtt-to-kafka")]
    direction: Direction,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Direction {
    MqttToKafka,
    KafkaToMqtt,
    KafkaToKafka,
    Partitioner,
}

impl Direction {
    /// The source, its lines for `config.xml`, and the flags of a sample for `mqferry try`.
    fn template(self) -> [&'static str; 3] {
        macro_rules! template {
            ($name:literal, $sample:literal) => {
                [
                    include_str!(concat!("templates/", $name, ".rs")),
                    include_str!(concat!("templates/", $name, ".xml")),
                    $sample,
                ]
            };
        }
        match self {
            Self::MqttToKafka => template!("mqtt_to_kafka", "--topic sensors/oslo/temp --payload 21.5"),
            Self::KafkaToMqtt => template!("kafka_to_mqtt", "--topic commands --key pump-7 --value stop"),
            Self::KafkaToKafka => template!("kafka_to_kafka", "--topic readings --header site=oslo --value 21.5"),
            Self::Partitioner => template!("partitioner", "--key 7 --partitions 4"),
        }
    }
}

fn crate_name(folder: &Path) -> &str {
    folder.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn crate_folder(text: &str) -> Result<PathBuf, String> {
    let name = crate_name(Path::new(text));
    let legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || !name.chars().all(legal) {
        return Err("a crate's name starts with a letter, and holds only a-z, A-Z, 0-9, '-' and '_'".into());
    }
    if name.replace('_', "-") == API {
        return Err("the plugin API has that name; choose another".into());
    }
    Ok(text.into())
}

impl Args {
    pub fn run(self, home: &Home) -> Result<()> {
        let (folder, name) = (&self.folder, crate_name(&self.folder));
        let is_free = !folder.exists() || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
        ensure!(is_free, "{} already exists; choose another name, or remove it", folder.display());

        let [source, route, sample] = self.direction.template().map(|text| text.replace(PLACEHOLDER, name));
        write(&folder.join("Cargo.toml"), &include_str!("templates/manifest.toml").replace(PLACEHOLDER, name))?;
        write(&folder.join("src/lib.rs"), &source)?;
        write(&folder.join(".gitignore"), "/target\n")?;
        sources::FILES.iter().try_for_each(|(file, text)| write(&folder.join(API).join(file), text))?;

        let (folder, library) = (folder.display(), name.replace('-', "_"));
        let library = format!("{folder}/target/release/{DLL_PREFIX}{library}{DLL_SUFFIX}");
        eprintln!(
            "Wrote the crate {folder}. Edit {folder}/src/lib.rs, then:

  (cd {folder} && cargo test && cargo build --release)
  mqferry try --library {library} --transformer {name} {sample}
  mqferry plugins install {library}

Add this to config.xml:
"
        );
        let cluster = config::load(home).ok().and_then(|loaded| Some(loaded.config.clusters.first()?.id.clone()));
        let route = route.replace("CLUSTER-ID", cluster.as_deref().unwrap_or("cluster01"));
        Ok(io::stdout().write_all(route.replace("ROUTE-ID", &name.to_lowercase()).as_bytes())?)
    }
}

fn write(file: &Path, text: &str) -> Result<()> {
    let written = fs::create_dir_all(file.parent().unwrap_or(file)).and_then(|()| fs::write(file, text));
    written.with_context(|| format!("cannot write {}", file.display()))
}

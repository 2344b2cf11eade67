use std::net::SocketAddr;

use anyhow::Result;

use crate::config::MqttAddress;
use crate::home::Home;
use crate::supervisor::{self, Options};

/// Run the bridge
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mqferry run --home /opt/mqferry --mqtt mqtt://localhost:1883")]
pub struct Args {
    #[command(flatten)]
    broker: BrokerArg,
    /// Where to serve /metrics, /readyz, /healthz and the dashboard
    #[arg(long, env = "MQFERRY_HTTP", default_value = "127.0.0.1:9399", value_name = "ADDR")]
    http: SocketAddr,
}

#[derive(clap::Args)]
pub struct BrokerArg {
    /// The MQTT broker [default: the config's <mqtt-broker>, else mqtt://localhost:1883]
    #[arg(long, env = "MQFERRY_MQTT", hide_env_values = true, value_name = "URL", value_parser = Quiet)]
    pub mqtt: Option<MqttAddress>,
}

/// Parses a URL without showing it in the error, since someone may have put a password in it.
#[derive(Clone)]
struct Quiet;

impl clap::builder::TypedValueParser for Quiet {
    type Value = MqttAddress;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        url: &std::ffi::OsStr,
    ) -> Result<MqttAddress, clap::Error> {
        let invalid =
            |why| clap::Error::raw(clap::error::ErrorKind::ValueValidation, format!("invalid --mqtt: {why}\n"));
        url.to_string_lossy().parse::<MqttAddress>().map_err(invalid)
    }
}

impl BrokerArg {
    pub fn options(self, http: SocketAddr) -> Options {
        Options { mqtt: self.mqtt, http, kafka: None, create_topic: None, on_ready: None }
    }
}

impl From<Args> for Options {
    fn from(args: Args) -> Self {
        args.broker.options(args.http)
    }
}

pub fn serve(home: &Home, options: Options) -> Result<()> {
    supervisor::run(home, options, false)
}

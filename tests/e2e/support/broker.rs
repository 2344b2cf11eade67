//! A real MQTT broker.

use std::process::Command;

use mqferry::dev::EmbeddedMqtt;
use rumqttc::v5::mqttbytes::v5::Packet;
use rumqttc::v5::{Event, MqttOptions};
use tempfile::TempDir;

use super::{DEADLINE, Port, Process};

pub struct Broker {
    running: Option<Running>,
    /// Holds Mosquitto's config. The embedded broker has none.
    folder: Option<TempDir>,
    port: Port,
}

enum Running {
    Embedded(EmbeddedMqtt),
    Mosquitto(Process),
}

impl Broker {
    /// The embedded broker, or Mosquitto if `MQFERRY_TEST_BROKER=mosquitto`. Its queue never drops.
    pub fn start() -> Self {
        match std::env::var("MQFERRY_TEST_BROKER").as_deref() {
            Ok("mosquitto") => Self::mosquitto("max_queued_messages 0"),
            Ok("embedded") | Err(_) => Self::new(None),
            Ok(other) => panic!("MQFERRY_TEST_BROKER is {other:?}; write embedded or mosquitto"),
        }
    }

    /// Mosquitto with its defaults, and these lines of `mosquitto.conf`.
    pub fn mosquitto(settings: &str) -> Self {
        Self::new(Some(settings))
    }

    fn new(mosquitto_settings: Option<&str>) -> Self {
        let port = Port::reserve();
        let folder = mosquitto_settings.map(|settings| {
            let folder = TempDir::new().unwrap();
            // Started by root, it would become a user who cannot write here. For others, `user` does nothing.
            let config = format!("listener {} 127.0.0.1\nallow_anonymous true\nuser root\n{settings}\n", port.number());
            std::fs::write(folder.path().join("mosquitto.conf"), config).unwrap();
            folder
        });
        let mut broker = Self { running: None, folder, port };
        broker.up();
        broker
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Whether it keeps a session for this client id. Asking takes the session over.
    pub fn has_session(&self, client_id: &str) -> bool {
        let mut options = MqttOptions::new(client_id, "127.0.0.1", self.port());
        options.set_clean_start(false).set_connection_timeout(DEADLINE.as_secs());
        let (_client, mut connection) = rumqttc::v5::Client::new(options, 1);
        match connection.recv() {
            Ok(Ok(Event::Incoming(Packet::ConnAck(answer)))) => answer.session_present,
            other => panic!("{other:?} came in place of a CONNACK"),
        }
    }

    /// Stops it. Sessions are lost, unless it is Mosquitto with `persistence true`.
    pub fn down(&mut self) {
        if let Some(Running::Mosquitto(mut process)) = self.running.take() {
            process.terminate();
        }
    }

    /// Starts it again on the same port.
    pub fn up(&mut self) {
        self.running = Some(match &self.folder {
            None => Running::Embedded(EmbeddedMqtt::start(self.port()).unwrap()),
            Some(folder) => {
                // Debian puts it in a folder that only root has in its path.
                let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
                let mut command = Command::new("mosquitto");
                command.env("PATH", path).current_dir(folder).args(["-c", "mosquitto.conf"]);
                Running::Mosquitto(Process::spawn(&mut command, &folder.path().join("mosquitto.log")))
            }
        });
        self.port.wait_for_listener();
    }
}

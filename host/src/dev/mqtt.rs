//! An MQTT broker inside the process.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::time::Duration;

use anyhow::{Context, Result};
use rmqtt::context::ServerContext;
use rmqtt::net::Builder;
use rmqtt::server::MqttServer;
use tokio::runtime::Runtime;

const WINDOW: NonZeroU16 = NonZeroU16::new(4096).unwrap();

/// rmqtt on loopback, with retained messages and shared subscriptions. Dropping it closes every connection and
/// forgets every session.
pub struct EmbeddedMqtt {
    address: SocketAddr,
    _runtime: Runtime,
}

impl EmbeddedMqtt {
    /// Port 0 takes any free one.
    pub fn start(port: u16) -> Result<Self> {
        let runtime = super::runtime("dev-mqtt")?;
        let address = runtime.block_on(listen(port))?;
        Ok(Self { address, _runtime: runtime })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

async fn listen(port: u16) -> Result<SocketAddr> {
    // By default rmqtt drops what is beyond 1,000 queued messages or 5 minutes, repeats what is unacknowledged for
    // 20 s, and hangs up on a client that reads nothing for 10 s. A zero duration turns each timer off.
    let listener = Builder::new()
        .laddr((Ipv4Addr::LOCALHOST, port).into())
        .reuseaddr(Some(true))
        .nodelay(true)
        .max_packet_size(64 << 20)
        .max_inflight(WINDOW)
        .max_mqueue_len(1 << 30)
        .message_expiry_interval(Duration::ZERO)
        .message_retry_interval(Duration::ZERO)
        .send_timeout(Duration::ZERO)
        .bind()
        .with_context(|| format!("cannot listen for MQTT on 127.0.0.1:{port}"))?
        .tcp()?;
    let address = listener.local_addr()?;

    // The busy check turns clients away while the machine is loaded, as by a build. Dealing a shared subscription by
    // topic keeps each topic in order.
    let context = ServerContext::new()
        .busy_check_enable(false)
        .plugins_config_map_add("rmqtt-retainer", r#"max_payload_size = "64MB""#)
        .plugins_config_map_add("rmqtt-shared-subscription", r#"strategy = "hash_topic""#)
        .build()
        .await;
    rmqtt_retainer::register(&context, true, true).await?;
    rmqtt_shared_subscription::register(&context, true, true).await?;
    tokio::spawn(MqttServer::new(context).listener_by_id(listener, address.port()).build().run());
    Ok(address)
}
